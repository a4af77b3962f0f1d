//! Reliability, availability and serviceability (RAS) of a port whose link can fail. After too many replays both ends
//! go down, and they drop everything until the fabric manager restores them. How NVIDIA does any of this is not public.

use flitwise_base::support::bits;
use flitwise_base::units::Time;

use super::Port;
use super::ras::LostFlows;
use crate::nvlink::packet::{Train, Transaction};
use crate::{Counter, EgressQueues, PortFault, Transmission, Usage};

impl Port {
    pub(super) fn apply_fault(&mut self, now: Time, port_fault: PortFault) {
        let Some(ras) = &mut self.ras else { return };
        port_fault.apply(now, &mut self.noise);
        match port_fault {
            PortFault::Signal(present) => {
                ras.repair.on_signal(now, present);
                self.needs_resync_header |= std::mem::take(&mut ras.owes_idle_header);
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

    /// Returns whether a train is to be passed to `receive`. An empty train stands for the physical layer's signal that
    /// the partner has gone down.
    #[inline(never)]
    pub fn accepts_train(&mut self, now: Time, train: &Train) -> bool {
        self.restart_if_due(now);
        if train.is_empty() {
            self.sender.is_down = true;
            if let Some(ras) = &mut self.ras {
                ras.repair.on_down(now);
            }
        }
        !self.is_down()
    }

    /// Resets the port if the fabric manager's repair is due.
    fn restart_if_due(&mut self, now: Time) {
        let Some(mut ras) = self.ras.take() else { return };
        if ras.repair.poll(now) {
            self.count_since_reset(&mut ras.counters);
            self.port_counters.close(now);
            let port_counters = std::mem::take(&mut self.port_counters);
            let fresh = Self::new(self.config, self.granted, std::mem::take(&mut self.noise));
            *self =
                Self { free_at: self.free_at, epoch: self.epoch.wrapping_add(1), needs_resync_header: true, ..fresh };
            self.port_counters = port_counters;
            // The partner may have started to send already, so the receiver must first find its place.
            self.receiver.hunting = true;
        }
        self.ras = Some(ras);
    }

    /// Returns the train that is due, if any, and the time at which to call again. A port that is down drops all that
    /// is queued.
    #[inline(never)]
    pub fn advance_with_ras(
        &mut self,
        now: Time,
        queues: &mut impl EgressQueues<Transaction>,
        payload: impl Fn(&Transaction) -> u16,
    ) -> (Option<Transmission<Train>>, Time) {
        self.restart_if_due(now);
        let mut transmission = self.transmit(now, queues, payload);
        if let Some(ras) = self.ras.as_mut().filter(|ras| !ras.repair.has_signal()) {
            ras.owes_idle_header |= std::mem::take(&mut self.needs_resync_header);
        }
        let Some(ras) = self.ras.as_mut().filter(|_| self.sender.is_down) else {
            return (transmission, self.poll_timeout(queues.waiting()));
        };
        if !ras.repair.is_down() {
            ras.repair.on_down(now);
            let arrives = now + self.config.delay;
            let usage = Usage::default();
            transmission = Some(Transmission { packet: Train::new(), ends: now, arrives, usage, epoch: self.epoch });
        }
        let mut losses = LostFlows::default();
        for transaction in self.sender.give_up() {
            losses.screen(&transaction, true, self.config.confirms_copies_separately);
        }
        while let Some(vc) = bits(queues.waiting()).next() {
            losses.screen(&queues.pop(vc, now), true, self.config.confirms_copies_separately);
            ras.counters.add(Counter::LinkDownDrops, 1);
        }
        ras.unconfirmed.merge(losses);
        (transmission, ras.repair.poll_timeout())
    }
}
