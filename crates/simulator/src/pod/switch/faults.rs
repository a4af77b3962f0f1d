//! The faults of one switch port, the routing tables that the fabric manager gives it, and the journal of its
//! reactions.

use std::sync::Arc;

use flitwise_base::units::Time;
use flitwise_protocol::{Counter, Health, PortManagement};

use crate::engine::Address;
use crate::pod::audit::Audit;
use crate::pod::fault::journal::{FaultReaction, Journal};
use crate::pod::fault::schedule::{FaultEvent, FaultEvents, FaultPlan};
use crate::pod::wiring::{self, PortAddress};

/// Injects faults into one switch port, and records how the port reacts.
///
/// The port calls `inject_due` when `next_deadline` has come, `loses_next_unit` for each unit from the crossbar, and
/// `record_health` at the end of each instant.
pub struct FaultInjector {
    fault_plan: Arc<FaultPlan>,
    address: Address,
    /// The port's events that are still to come, in order of time.
    events: FaultEvents,
    /// How many of the next units the switch is to lose.
    units_to_lose: u32,
    dropped: u64,
    /// The port's health at the end of the previous instant.
    health: Health,
    /// The time when the run winds down. Later reactions are no part of the result.
    wind_down_at: Time,
    journal: Journal,
}

impl FaultInjector {
    /// Makes the injector of the switch port at `address`.
    pub fn new(address: Address, fault_plan: Arc<FaultPlan>) -> Self {
        Self {
            events: fault_plan.events(address),
            fault_plan,
            address,
            units_to_lose: 0,
            dropped: 0,
            health: Health::default(),
            wind_down_at: Time::NEVER,
            journal: Journal::default(),
        }
    }

    /// Returns the time when the next event is due.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.events.front().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Applies the events that are due. Returns true if `port` has been given a fault, and so must advance.
    pub fn inject_due(
        &mut self,
        now: Time,
        port: &mut dyn PortManagement,
        wiring: &mut wiring::SwitchPortWiring,
    ) -> bool {
        let mut must_advance = false;
        while let Some((_, event)) = self.events.pop_front_if(|(at, _)| *at <= now) {
            match event {
                FaultEvent::Port(_, fault) => {
                    port.inject_fault(now, 0, fault);
                    must_advance = true;
                }
                FaultEvent::Drop(count) => self.units_to_lose = self.units_to_lose.saturating_add(count),
                FaultEvent::Table(switch) => wiring.switch = switch,
                // The other events are for accelerators.
                _ => {}
            }
        }
        must_advance
    }

    /// Whether the switch loses the unit that has just crossed to this port.
    pub fn loses_next_unit(&mut self) -> bool {
        let is_lost = self.units_to_lose > 0;
        self.units_to_lose -= u32::from(is_lost);
        is_lost
    }

    /// Counts a unit that was lost in the switch, or that the port has refused to queue.
    pub fn count_drop(&mut self) {
        self.dropped += 1;
    }

    /// Journals what has happened to the port since the previous call.
    pub fn record_health(&mut self, now: Time, health: Health) {
        let before = std::mem::replace(&mut self.health, health);
        if health == before || now >= self.wind_down_at {
            return;
        }
        let port = |port| PortAddress { address: self.address, port };
        let fault = self.fault_plan.latest_on(now, port(0)..port(1));
        for (event, count) in FaultReaction::between(before, health) {
            self.journal.note(now, fault, event, count);
        }
    }

    /// Cancels the events from `at` on.
    pub fn wind_down(&mut self, at: Time) {
        self.wind_down_at = at;
        self.events.retain(|&(time, _)| time < at);
    }

    pub fn inspect(&self, audit: &mut Audit) {
        audit.journal.merge(&self.journal);
        audit.counters.add(Counter::SwitchDrops, self.dropped);
    }
}
