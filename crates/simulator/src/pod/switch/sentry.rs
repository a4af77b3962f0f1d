//! A switch port in a pod where things can go wrong: the faults that befall it, and the tables that it is given.

use std::sync::Arc;

use super::Switch;
use crate::engine::{Address, Window};
use crate::pod::fault::journal::{Event, Journal};
use crate::pod::fault::schedule::{FaultEvent, FaultEvents, FaultPlan};
use crate::pod::node::{Inbox, Message, Node};
use crate::pod::wiring::PortAddress;
use crate::pod::{Audit, Plan};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Fabric, Health, Inspect, SwitchPort};

pub struct Sentry {
    schedule: Arc<FaultPlan>,
    address: Address,
    cues: FaultEvents,
    to_drop: u32,
    dropped: u64,
    health: Health,
    /// When the run winds down.
    stop: Time,
    journal: Journal,
}

impl Sentry {
    /// `None` for a port with no faults, unless noise could make it lose a posted write.
    pub fn new(address: Address, plan: &Plan) -> Option<Box<Self>> {
        let (schedule, cues) = (Arc::clone(&plan.schedule), plan.schedule.cues(address));
        let is_fragile = schedule.is_fragile(PortAddress { address, port: 0 })
            || plan.timeout.is_some() && plan.hardware.ber > 0.0 && plan.capabilities.posting.is_some();
        let (to_drop, dropped, health, journal) = Default::default();
        (is_fragile || !cues.is_empty())
            .then(|| Box::new(Self { schedule, address, cues, to_drop, dropped, health, stop: Time::NEVER, journal }))
    }

    pub fn wind_down(&mut self, at: Time) {
        self.stop = at;
        self.cues.retain(|&(time, _)| time < at);
    }

    pub fn inspect(&self, audit: &mut Audit) {
        audit.journal.merge(&self.journal);
        audit.counters.add("switch_drops", self.dropped);
    }
}

impl<F: Fabric> Switch<F> {
    /// An instant at a time, with the sentry's turn before and after each.
    #[inline(never)]
    pub(super) fn advance_with(
        &mut self,
        sentry: &mut Sentry,
        inbox: &mut Inbox<F>,
        window: &mut Window<Node<F>>,
    ) -> Time {
        let mut next = self.run_until(Time::ZERO, inbox, window);
        loop {
            let now = next.min(inbox.crossbar.next()).min(sentry.cues.front().map_or(Time::NEVER, |cue| cue.0));
            if now >= window.end {
                return now;
            }
            while let Some((_, cue)) = sentry.cues.pop_front_if(|cue| cue.0 <= now) {
                match cue {
                    FaultEvent::Port(_, port_fault) => {
                        self.port.inject_fault(now, 0, port_fault);
                        self.wake = now;
                    }
                    FaultEvent::Drop(count) => sentry.to_drop = sentry.to_drop.saturating_add(count),
                    FaultEvent::Table(chip) => self.state.wires.chip = chip,
                    _ => {}
                }
            }
            while let Some(forwarded) = inbox.crossbar.pop_due(now) {
                let lost = sentry.to_drop > 0;
                sentry.to_drop -= u32::from(lost);
                if self.port.screen(&forwarded.unit, lost) {
                    self.state.egress.push(now, forwarded);
                    self.wake = self.wake.min(self.port.ready_at().max(now));
                } else {
                    let (ingress, delay) = self.state.way_to(forwarded.ingress);
                    window.send(ingress, now + delay, Message::Freed(forwarded.credit_return));
                    sentry.dropped += 1;
                }
            }
            next = self.run_until(now + Picos(1), inbox, window);
            let (health, jack) = (self.port.health(), |port| PortAddress { address: sentry.address, port });
            for (event, count) in Event::between(std::mem::replace(&mut sentry.health, health), health) {
                let fault = sentry.schedule.latest_on(now, jack(0)..jack(1)).filter(|_| now < sentry.stop);
                sentry.journal.note(now, fault, event, count);
            }
        }
    }
}
