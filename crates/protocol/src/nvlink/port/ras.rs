//! A port on a link that can fail. After too many replays both ends go down, and drop everything until management
//! restores them. How NVIDIA does any of this is not public.

use std::collections::BTreeSet;

use super::{Config, Port};
use crate::nvlink::packet::{COPY, Command, Train, Transaction};
use crate::{Counters, PortFault, Queues, Repair, Transmission, Unit, Usage};
use flitwise_base::support::bits;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;

pub struct Ras {
    repair: Repair,
    /// With all its lanes.
    full_width: Config,
    pub unconfirmed: Losses,
    /// The port is to send an idle header once it has a signal again. A real one sends them throughout, and all are lost.
    owes_idle_header: bool,
    /// With those of the port before each reset.
    pub counters: Counters,
}

impl Ras {
    pub fn new(config: Config) -> Box<Self> {
        let (repair, (unconfirmed, counters)) = (Repair::new(config.recovery_delay), Default::default());
        Box::new(Self { repair, full_width: config, unconfirmed, owes_idle_header: false, counters })
    }
}

/// The posted writes that one request for a response confirms together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    source: EndpointId,
    /// A link between switches carries a source's writes to several targets.
    target: EndpointId,
    is_copy: bool,
}

/// The flows of which a switch port has lost a posted write. Nothing else would tell the source, so the port also drops
/// the request that is to confirm that write, which then times out.
#[derive(Default)]
pub struct Losses(BTreeSet<Flow>);

impl Losses {
    /// Says whether a transaction that is not `lost` may go on.
    pub fn screen(&mut self, transaction: &Transaction, lost: bool, copies_apart: bool) -> bool {
        let flow = Flow {
            source: transaction.requester,
            target: transaction.destination(),
            is_copy: copies_apart && transaction.code & COPY != 0,
        };
        match transaction.command {
            Command::POSTED_WRITE | Command::POSTED_ATOMIC if lost => _ = self.0.insert(flow),
            _ if transaction.confirms() && self.0.remove(&flow) => return false,
            _ => {}
        }
        !lost
    }
}

impl Port {
    pub(super) fn suffer(&mut self, now: Time, port_fault: PortFault) {
        let Some(ras) = &mut self.ras else { return };
        port_fault.apply(now, &mut self.noise);
        match port_fault {
            PortFault::Signal(present) => {
                ras.repair.on_signal(now, present);
                self.unsettled |= std::mem::take(&mut ras.owes_idle_header);
            }
            PortFault::Disable => self.sender.is_down = true,
            PortFault::Narrow(by, _) => {
                self.config = ras.full_width.narrowed(by);
                self.sender.config = self.config.replay;
            }
            _ => {}
        }
    }

    pub fn is_down(&self) -> bool {
        self.ras.as_ref().is_some_and(|ras| ras.repair.is_down())
    }

    /// Says whether a train is to be received. An empty one stands for the PHY's word that the partner has gone down.
    #[inline(never)]
    pub fn listens(&mut self, now: Time, train: &Train) -> bool {
        self.restart_if_due(now);
        if train.is_empty() {
            self.sender.is_down = true;
            self.ras.iter_mut().for_each(|ras| ras.repair.on_down(now));
        }
        !self.is_down()
    }

    fn restart_if_due(&mut self, now: Time) {
        let Some(mut ras) = self.ras.take() else { return };
        if ras.repair.poll(now) {
            self.count_own(&mut ras.counters);
            self.port_counters.close(now);
            let port_counters = std::mem::take(&mut self.port_counters);
            let fresh = Self::new(self.config, self.granted, std::mem::take(&mut self.noise));
            *self = Self { free_at: self.free_at, epoch: self.epoch.wrapping_add(1), unsettled: true, ..fresh };
            self.port_counters = port_counters;
            // The partner may have started already.
            self.receiver.hunting = true;
        }
        self.ras = Some(ras);
    }

    /// Sends what is due, and says when more will be.
    #[inline(never)]
    pub fn advance_with_ras(
        &mut self,
        now: Time,
        queues: &mut impl Queues<Transaction>,
        payload: impl Fn(&Transaction) -> u16,
    ) -> (Option<Transmission<Train>>, Time) {
        self.restart_if_due(now);
        let mut transmission = self.transmit(now, queues, payload);
        if let Some(ras) = self.ras.as_mut().filter(|ras| !ras.repair.has_signal()) {
            ras.owes_idle_header |= std::mem::take(&mut self.unsettled);
        }
        let Some(ras) = self.ras.as_mut().filter(|_| self.sender.is_down) else {
            return (transmission, self.next_transmission(queues.waiting()));
        };
        if !ras.repair.is_down() {
            ras.repair.on_down(now);
            let (arrives, usage) = (now + self.config.delay, Usage::default());
            transmission = Some(Transmission { packet: Train::new(), ends: now, arrives, usage, epoch: self.epoch });
        }
        let mut losses = Losses::default();
        self.sender.give_up().for_each(|transaction| _ = losses.screen(&transaction, true, self.config.copies_apart));
        while let Some(vc) = bits(queues.waiting()).next() {
            losses.screen(&queues.pop(vc, now), true, self.config.copies_apart);
            ras.counters.add("link_down_drops", 1);
        }
        ras.unconfirmed.0.append(&mut losses.0);
        (transmission, ras.repair.due())
    }
}
