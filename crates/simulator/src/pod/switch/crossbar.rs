//! One port's connection to the rest of its switch: its routes, and the credits that it owes other ports.

use std::sync::Arc;

use flitwise_base::topology::Network;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Bytes, Picos, Time};
use flitwise_protocol::CreditReturn;

use crate::engine::Address;
use crate::pod::wiring;

/// A new credit return is compared with this many of the latest, in search of one that it can join.
const MAX_MERGE_DISTANCE: usize = 4;

/// A component on the far side of the crossbar, and the time that a message takes to reach it.
#[derive(Clone, Copy)]
pub struct CrossbarPath {
    pub to: Address,
    pub delay: Picos,
}

/// The credits of some units that leave at one time, which go back to their ingress port in one message.
pub struct OwedCredits {
    pub ingress: u16,
    pub leaves: Time,
    pub credit_return: CreditReturn,
}

/// What a cut-through port needs in a pod whose links have unequal rates.
///
/// A faster egress port would run out of bytes in the middle of a packet. So a packet for such a port crosses the
/// crossbar only once all of it has arrived.
pub struct StoreAndForward {
    pub network: Arc<Network>,
    pub ingress_rate: BitRate,
}

/// The part of a switch port that is the same for every fabric.
pub struct CrossbarPort {
    pub wiring: wiring::SwitchPortWiring,
    core_delay: Picos,
    /// The port's reducer, which takes the units that the port's accelerator addresses to itself.
    reducer: Option<CrossbarPath>,
    store_and_forward: Option<StoreAndForward>,
    /// The credits that have been freed at this instant. They are gathered so that one flit's worth makes few messages.
    pub owed: Vec<OwedCredits>,
    /// The number of units that were dropped because the routing table had no route for them.
    pub unroutable: u64,
    /// The number of units that were dropped because their destination is in another virtual pod.
    pub denied: u64,
}

impl CrossbarPort {
    pub fn new(
        wiring: wiring::SwitchPortWiring,
        core_delay: Picos,
        reducer: Option<CrossbarPath>,
        store_and_forward: Option<StoreAndForward>,
    ) -> Self {
        Self { wiring, core_delay, reducer, store_and_forward, owed: Vec::new(), unroutable: 0, denied: 0 }
    }

    /// The path to another port of the switch. This port's own number stands for its reducer, if it has one.
    #[inline(always)]
    pub fn path_to(&self, port: u16) -> CrossbarPath {
        match self.reducer {
            Some(reducer) if port == self.wiring.number => reducer,
            _ => CrossbarPath { to: self.wiring.switch.addresses[usize::from(port)], delay: self.core_delay },
        }
    }

    /// Returns how long a packet that has begun to arrive must wait before it crosses to the port `egress`.
    #[inline]
    pub fn wait_for_tail(&self, egress: u16, packet_size: impl FnOnce() -> u32) -> Picos {
        let Some(StoreAndForward { network, ingress_rate }) = &self.store_and_forward else { return Picos(0) };
        if network.link_class(self.wiring.switch.name.port(egress)).rate <= *ingress_rate {
            return Picos(0);
        }
        ingress_rate.time_to_send(Bytes(packet_size().into()))
    }

    /// The paths to the ports of the other accelerators on this switch that this port's accelerator can reach.
    pub fn paths_to_local_peers(&self) -> Vec<CrossbarPath> {
        let wiring::SwitchPortWiring { switch, number, ingress, .. } = &self.wiring;
        let ports = switch.table.locals().filter_map(|peer| switch.table.route(*ingress, peer, || None));
        ports.filter(|port| port != number).map(|port| self.path_to(port)).collect()
    }

    /// Counts a unit that has no route to `destination`. Returns the path by which its credits come back to this port.
    pub fn count_discard(&mut self, destination: EndpointId) -> CrossbarPath {
        let wiring::SwitchPortWiring { switch, number, .. } = &self.wiring;
        if switch.table.denies(destination) {
            self.denied += 1;
        } else {
            self.unroutable += 1;
        }
        CrossbarPath { to: switch.addresses[usize::from(*number)], delay: self.core_delay }
    }

    /// Notes that the port `ingress` is owed credits for a unit that `leaves` at that time.
    #[inline]
    pub fn owe(&mut self, ingress: u16, leaves: Time, credit_return: CreditReturn) {
        let can_join = |owed: &&mut OwedCredits| {
            owed.ingress == ingress
                && owed.leaves == leaves
                && owed.credit_return.account == credit_return.account
                && owed.credit_return.epoch == credit_return.epoch
        };
        match self.owed.iter_mut().rev().take(MAX_MERGE_DISTANCE).find(can_join) {
            Some(owed) => {
                owed.credit_return.units += credit_return.units;
                owed.credit_return.occupancy += credit_return.occupancy;
            }
            None => self.owed.push(OwedCredits { ingress, leaves, credit_return }),
        }
    }
}
