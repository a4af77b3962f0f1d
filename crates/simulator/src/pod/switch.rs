//! One port of a switch, with its part of the core.
//!
//! A unit is charged to the buffer of its ingress port, crosses the crossbar in a fixed time, and waits
//! at its egress. Once it has left, word of the free room takes the same time to get back.

mod egress;
pub mod reducer;
mod sentry;

use sentry::Sentry;

use crate::engine::{Address, Window};
use crate::pod::node::{Forwarded, Inbox, Message, Node, UnitOf};
use crate::pod::observe::capture::Sniffer;
use crate::pod::observe::recording::Visit;
use crate::pod::observe::tap::{Notes, Tap};
use crate::pod::observe::telemetry::{History, Reading};
use crate::pod::switch::egress::Egress;
use crate::pod::{Audit, Gauged, Plan, Wiring, wiring};
use flitwise_base::support::prefetch;
use flitwise_base::transaction::{DelayBreakdown, Sideband};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{CLASSES, Core, CreditReturn, Fabric, Inspect, Queues, SwitchPort, Transmission, Unit};

pub struct Switch<F: Fabric> {
    port: F::SwitchPort,
    wake: Time,
    sentry: Option<Box<Sentry>>,
    state: State<F>,
}

struct State<F: Fabric> {
    wires: wiring::SwitchPort,
    core_delay: Picos,
    egress: Egress<UnitOf<F>>,
    /// Room freed at this instant, gathered so that one flit's worth makes few messages.
    freed: Vec<(u16, Time, CreditReturn)>,
    unroutable: u64,
    denied: u64,
    /// Where a unit goes that its accelerator addresses to itself, and how long that takes.
    reducer: Option<(Address, Picos)>,
    tap: Option<Box<Tap>>,
    recorder: Option<Box<Recorder>>,
    sniffer: Option<Box<Sniffer>>,
}

#[derive(Default)]
struct Recorder {
    history: History,
    /// Of followed transactions: when each was queued, and when it left.
    visits: Vec<(Sideband, Time, Time)>,
}

impl Recorder {
    #[cold]
    fn on_pop<U: Unit>(&mut self, now: Time, waited: Picos, unit: &U, egress: &Egress<U>) {
        let others: u64 = (0..CLASSES).map(|class| u64::from(egress.depth(class))).sum();
        self.history.depth.record(now, others + u64::from(unit.size()));
        let followed = unit.sidebands().into_iter().filter(|sideband| sideband.delays.source().is_some());
        self.visits.extend(followed.map(|sideband| (sideband, Time(now.0 - waited.0), now)));
    }
}

struct Crossbar<'a, 'w, F: Fabric> {
    now: Time,
    state: &'a mut State<F>,
    window: &'a mut Window<'w, Node<F>>,
}

impl<F: Fabric> State<F> {
    /// The component of another port of the chip, and the delay to it. A port's own number stands for its reducer.
    #[inline(always)]
    fn way_to(&self, port: u16) -> (Address, Picos) {
        match self.reducer {
            Some(reducer) if port == self.wires.number => reducer,
            _ => (self.wires.chip.addresses[usize::from(port)], self.core_delay),
        }
    }
}

impl<F: Fabric> Switch<F> {
    pub fn new(wires: wiring::SwitchPort, port: F::SwitchPort, plan: &Plan, reducer: Option<Address>) -> Self {
        let (core_delay, tap) = (plan.capabilities.core_delay, plan.tapped.map(|_| Box::default()));
        let reducer = reducer.map(|address| (address, plan.reducer_delay()));
        let address = wires.chip.addresses[usize::from(wires.number)];
        let (sentry, sniffer) = (Sentry::new(address, plan), Sniffer::all(plan, address).pop().map(Box::new));
        let (egress, freed, recorder) = (Egress::new(), Vec::new(), plan.followed.map(|_| Box::default()));
        let state =
            State { wires, core_delay, egress, freed, unroutable: 0, denied: 0, reducer, tap, recorder, sniffer };
        Self { port, wake: Time::ZERO, sentry, state }
    }

    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        prefetch::whole(self);
        let Some(mut sentry) = self.sentry.take() else { return self.run_until(window.end, inbox, window) };
        let next = self.advance_with(&mut sentry, inbox, window);
        self.sentry = Some(sentry);
        next
    }

    /// Says when there is more to do.
    #[inline(never)]
    fn run_until(&mut self, end: Time, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        let Inbox { links, crossbar, freed, .. } = inbox;
        let link = &mut links[0];
        F::prefetch(link.upcoming(0), link.upcoming(1));
        loop {
            let due = self.wake.min(crossbar.next().min(freed.next()).max(self.port.ready_at()));
            let now = due.min(link.next());
            if now >= end {
                return now;
            }
            let core = &mut Crossbar { now, state: &mut self.state, window };
            while let Some(packet) = link.pop_due(now) {
                F::prefetch(link.upcoming(0), link.upcoming(1));
                self.wake = self.wake.min(self.port.receive(now, packet, core));
            }
            if due.min(self.wake) > now {
                continue;
            }
            while let (since, Some(forwarded)) = (crossbar.next(), crossbar.pop_due(now)) {
                core.state.egress.push(since, forwarded);
            }
            while let Some(credit_return) = freed.pop_due(now) {
                self.port.release(now, credit_return);
            }
            self.wake = self.port.advance(now, core).max(now);

            for &(ingress, left, credit_return) in &self.state.freed {
                let (to, delay) = self.state.way_to(ingress);
                window.send(to, left + delay, Message::Freed(credit_return));
            }
            self.state.freed.clear();
        }
    }

    pub fn take_sniffers(&mut self) -> Vec<Sniffer> {
        Vec::from_iter(self.state.sniffer.take().map(|sniffer| *sniffer))
    }

    pub fn wind_down(&mut self, at: Time) {
        self.port.wind_down(at);
        self.sentry.iter_mut().for_each(|sentry| sentry.wind_down(at));
    }

    pub fn read_gauges(&self, wiring: &Wiring, gauged: &mut Gauged) {
        let State { wires, egress, recorder, .. } = &self.state;
        let far = wires.far_end.jack();
        let (own, partner, queues) =
            (wiring.identity(wiring.far(far)), wiring.identity(far), Some(egress.port_counters()));
        let history = recorder.as_ref().map(|recorder| recorder.history.clone());
        gauged.ports.extend(self.port.port_counters().pop().map(|port_counters| Reading {
            own,
            partner,
            port_counters,
            queues,
            history,
        }));
        let visits = recorder.iter().flat_map(|recorder| &recorder.visits);
        gauged.recording.visits.extend(visits.map(|&(sideband, queued, left)| Visit {
            sideband,
            port: own,
            queued,
            left,
        }));
    }

    pub fn inspect(&self, address: Address, audit: &mut Audit) {
        let State { wires, egress, unroutable, denied, tap, .. } = &self.state;
        if let Some(sentry) = &self.sentry {
            sentry.inspect(audit);
            audit.counters.add("denied", *denied);
        }
        let Audit { counters, findings, notes, .. } = audit;
        let mut own = Vec::new();
        self.port.count(counters);
        self.port.audit(&mut own);
        if *unroutable > 0 {
            own.push(format!("dropped {unroutable} units that had no route"));
        }
        if own.is_empty() && egress.waiting() != 0 {
            own.push("still has traffic queued".into());
        }
        let (switch, port) = (wires.chip.name, wires.number);
        findings.extend(own.iter().map(|finding| format!("switch {switch}, port {port}: {finding}")));
        let note =
            |tap| Notes { tap, address, name: format!("switch {switch}"), first_port: port.into(), die_delay: None };
        notes.extend(tap.as_deref().cloned().map(note));
    }
}

impl<F: Fabric> Crossbar<'_, '_, F> {
    /// A unit that has no route is dropped with no response.
    #[cold]
    fn discard(&mut self, unit: UnitOf<F>, credit_return: CreditReturn) {
        let State { wires, denied, unroutable, core_delay, .. } = self.state;
        *if wires.chip.table.denies(unit.destination()) { denied } else { unroutable } += 1;
        self.window.send(
            wires.chip.addresses[usize::from(wires.number)],
            self.now + *core_delay,
            Message::Freed(credit_return),
        );
    }
}

impl<F: Fabric> Queues<UnitOf<F>> for Crossbar<'_, '_, F> {
    #[inline(always)]
    fn waiting(&self) -> u8 {
        self.state.egress.waiting()
    }

    #[inline(always)]
    fn peek(&self, class: usize) -> Option<&UnitOf<F>> {
        self.state.egress.peek(class)
    }

    fn length(&self, class: usize) -> Option<usize> {
        Some(self.state.egress.length(class))
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, leaves: Time) -> UnitOf<F> {
        let (Forwarded { mut unit, credit_return, ingress }, waited) =
            self.state.egress.pop(self.now, class).expect("a port pops only what it has seen");
        unit.pass(DelayBreakdown::hop(waited));
        if let Some(recorder) = &mut self.state.recorder {
            recorder.on_pop(self.now, waited, &unit, &self.state.egress);
        }
        let same = |(id, at, other): &&mut (u16, Time, CreditReturn)| {
            (*id, *at, other.account, other.epoch) == (ingress, leaves, credit_return.account, credit_return.epoch)
        };
        match self.state.freed.iter_mut().rev().take(4).find(same) {
            Some((_, _, sum)) => {
                (sum.units, sum.room) = (sum.units + credit_return.units, sum.room + credit_return.room)
            }
            None => self.state.freed.push((ingress, leaves, credit_return)),
        }
        unit
    }
}

impl<F: Fabric> Core<F::Packet, UnitOf<F>> for Crossbar<'_, '_, F> {
    #[inline(always)]
    fn transmit(&mut self, transmission: Transmission<F::Packet>) {
        if let Some(sniffer) = &mut self.state.sniffer {
            sniffer.see(self.now, &transmission);
        }
        let Transmission { packet, ends, arrives, usage, .. } = transmission;
        if let Some(recorder) = &mut self.state.recorder {
            std::hint::cold_path();
            recorder.history.bytes.record(ends, usage.total());
        }
        let far = self.state.wires.far_end;
        if let Some(tap) = &mut self.state.tap {
            tap.send(self.now..arrives, 0, far.address, F::bytes(&packet));
        }
        self.window.send(far.address, arrives, Message::Link(far.port.into(), packet));
    }

    #[inline(always)]
    fn forward(&mut self, unit: UnitOf<F>, credit_return: CreditReturn) {
        if let Some(tap) = &mut self.state.tap {
            std::hint::cold_path();
            tap.passed.push(self.now);
        }
        let wiring::SwitchPort { chip, number, ingress, .. } = &self.state.wires;
        let Some(egress) = chip.table.route(*ingress, unit.destination(), || unit.flow()) else {
            return self.discard(unit, credit_return);
        };
        let message = Message::Crossbar(Forwarded { unit, credit_return, ingress: *number });
        let (to, delay) = self.state.way_to(egress);
        self.window.send(to, self.now + delay, message);
    }

    fn announce(&mut self, unit: &dyn Fn() -> UnitOf<F>) {
        let wiring::SwitchPort { chip, number, ingress, .. } = &self.state.wires;
        let ports = chip.table.locals().filter_map(|to| chip.table.route(*ingress, to, || None));
        for (to, delay) in ports.filter(|port| port != number).map(|port| self.state.way_to(port)) {
            let forwarded = Forwarded { unit: unit(), credit_return: CreditReturn::default(), ingress: *number };
            self.window.send(to, self.now + delay, Message::Crossbar(forwarded));
        }
    }

    #[inline(always)]
    fn depth(&self, class: usize) -> u32 {
        self.state.egress.depth(class)
    }
}
