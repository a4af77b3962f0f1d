//! A port is a TL and a DL on a line. It is a whole switch port, and the lower part of an accelerator's stack.
//!
//! A real link never stops sending NOP flits. This model skips those that would tell the partner nothing. That changes
//! no result, as the test `skipping_quiet_nops_changes_nothing` checks.

mod faults;
mod ras;
mod standalone;
#[cfg(test)]
mod tests;

use flitwise_base::units::Time;

use self::ras::Ras;
use super::Violation;
use super::dl::{self, Dl, Format, Packet, Replay, SlotUse};
use super::line::{Line, Slot};
use super::settings::UalinkConfig;
use super::tl::{self, Tl};
use super::upli::{Channels, Transfer};
use crate::{
    Counter, Counters, CreditReturn, DeviceKind, EgressQueues, Health, Identity, LinkEnd, PortCounters, PortFault,
    PortManagement, SwitchCore, SwitchPort, Transmission, Usage,
};

/// One end of a link.
///
/// At each instant the owner first calls `receive` for the flits that have arrived, then `transmit`, and then
/// `poll_timeout`, which says when to call `transmit` again.
#[derive(Clone)]
pub struct Port<F: Format> {
    tl: Tl,
    dl: Dl<F>,
    line: Line,
    /// The first slot that has not yet been used or skipped.
    slot: Slot,
    /// The state for reliability, availability and serviceability (RAS). Only a link that can fail has it.
    ras: Option<Box<Ras>>,
    /// The number of resets so far, which tells credits and flits from before a reset from later ones.
    epoch: u8,
    /// The first protocol error. After one, the link stays down (§3.1.3, §6.7.4).
    violation: Option<Box<Violation>>,
}

impl<F: Format> Port<F> {
    pub fn new(tl: tl::Config, dl: dl::Config, line: Line) -> Self {
        Self { tl: Tl::new(tl), dl: Dl::new(dl), line, slot: Slot::default(), ras: None, epoch: 0, violation: None }
    }

    /// Returns an accelerator's port and its partner's port, both in reset.
    pub fn pair(config: &UalinkConfig, partner: DeviceKind) -> [Self; 2] {
        [0, partner as usize].map(|end| Self::new(config.tl[end], config.dl, config.line))
    }

    /// Takes a link from reset to ready: NOP flits, channel negotiation, then the release of credits. `watch` sees the
    /// two flits of each flit time, the one from `a` first.
    pub fn start_up(a: &mut Self, b: &mut Self, mut watch: impl FnMut([&Packet<F>; 2])) {
        let no_traffic = &mut Channels::new(Default::default());
        a.dl.enable();
        b.dl.enable();
        while a.must_transmit(0) || b.must_transmit(0) {
            let to_b = a.fill_slot(no_traffic).0;
            let to_a = b.fill_slot(no_traffic).0;
            watch([&to_b, &to_a]);
            a.receive(to_a, |_| true);
            b.receive(to_b, |_| true);
        }
        a.tl.take_usage();
        b.tl.take_usage();
    }

    /// Makes the ends of a link exchange their Device ID and Port Number messages, and returns the identity that each
    /// has received.
    pub fn discover(mut ports: [Self; 2], ends: [Identity; 2]) -> Option<[Identity; 2]> {
        for (port, identity) in ports.iter_mut().zip(ends) {
            port.dl.with_message_handler(|message_handler| message_handler.introduce(identity));
        }
        let [a, b] = &mut ports;
        Self::start_up(a, b, |_| {});
        Some([a.dl.message_handler().partner()?, b.dl.message_handler().partner()?])
    }

    /// Returns a copy of this port that is attached to `link`.
    pub fn on(&self, link: LinkEnd, config: &UalinkConfig) -> Self {
        let mut port = self.clone();
        if link.noise.is_lossy() {
            port.enable_ras(link, config);
        }
        port
    }

    /// Handles a flit from the partner. `deliver` takes each complete transfer, and returns whether the transfer has
    /// already left the receive buffer.
    #[inline(always)]
    pub fn receive(&mut self, packet: Packet<F>, deliver: impl FnMut(Transfer) -> bool) {
        let Self { dl, tl, .. } = self;
        if let Err(found) = dl.receive(packet, |train, sidebands| tl.receive(train, sidebands, deliver)) {
            self.fail(found);
        }
    }

    /// Records a protocol error and shuts the link down.
    #[cold]
    pub fn fail(&mut self, violation: Box<Violation>) {
        self.violation.get_or_insert(violation);
        self.dl.shut();
    }

    /// Returns whether the next flit would tell the partner anything. `waiting` has a bit for each class that has a
    /// transfer queued.
    #[inline(always)]
    fn must_transmit(&self, waiting: u8) -> bool {
        self.dl.must_transmit(self.tl.has_work(waiting))
    }

    #[inline(always)]
    fn fill_slot(&mut self, queues: &mut impl EgressQueues<Transfer>) -> (Packet<F>, SlotUse) {
        let now = self.slot.start;
        let has_work = self.tl.has_work(queues.waiting());
        let tl = &mut self.tl;
        self.dl.transmit(
            self.line.group(self.slot),
            has_work,
            #[inline(always)]
            |train, flits| tl.fill(now, queues, train, flits),
        )
    }

    /// Returns when the port next sends a flit that must be simulated. `transmit` must have been called for the current
    /// time.
    #[inline(always)]
    pub fn poll_timeout(&mut self, waiting: u8) -> Time {
        match &self.ras {
            _ if self.must_transmit(waiting) => self.slot.start,
            None => Time::NEVER,
            Some(_) => self.ras_deadline(waiting),
        }
    }

    /// Returns the flit that starts at `now`, if there is one to simulate. NOP flits skipped since the last call are
    /// accounted for first.
    #[inline(always)]
    pub fn transmit(&mut self, now: Time, queues: &mut impl EgressQueues<Transfer>) -> Option<Transmission<Packet<F>>> {
        if now > self.slot.start {
            let (slot, skipped) = self.line.catch_up(self.slot, now);
            self.slot = slot;
            self.dl.replay.skip(skipped);
        }
        if self.ras.is_some() {
            return self.transmit_with_ras(now, queues);
        }
        if now < self.slot.start || !self.must_transmit(queues.waiting()) {
            return None;
        }
        let (packet, sent) = self.fill_slot(queues);
        Some(self.launch(packet, sent))
    }

    /// Puts `packet` on the line in the current slot, and moves on to the next slot.
    #[inline(always)]
    fn launch(&mut self, packet: Packet<F>, sent: SlotUse) -> Transmission<Packet<F>> {
        let now = self.slot.start;
        self.slot = self.line.after(self.slot);
        let usage = match sent {
            SlotUse::Payload => Usage { link: F::NET_BYTES - 4 * F::SECTORS as u64, ..self.tl.take_usage() },
            SlotUse::Replay => Usage { retransmitted: F::NET_BYTES, ..Usage::default() },
            SlotUse::Nothing => Usage::default(),
        };
        Transmission {
            packet,
            ends: now + self.line.flit_time,
            arrives: now + self.line.delay,
            usage,
            epoch: self.epoch,
        }
    }

    /// Adds what the TL and the DL have counted since the last reset.
    fn count_layers(&self, counters: &mut Counters) {
        counters.add(Counter::Replays, self.dl.replay.window().replays);
        counters.add(Counter::ReplayedFlits, self.dl.replay.window().replayed_flits);
        counters.add(Counter::BadFlits, self.dl.replay.window().bad_flits);
        counters.add(Counter::CompressedRequests, self.tl.compressed_requests());
        counters.add(Counter::UncompressedRequests, self.tl.uncompressed_requests());
    }
}

impl<F: Format> SwitchPort for Port<F> {
    type Packet = Packet<F>;
    type Unit = Transfer;

    #[inline(always)]
    fn receive(&mut self, _now: Time, packet: Packet<F>, core: &mut impl SwitchCore<Packet<F>, Transfer>) -> Time {
        let epoch = self.epoch;
        self.receive(
            packet,
            #[inline(always)]
            |transfer| {
                let credit_return =
                    CreditReturn { epoch, ..transfer.shape.account().credit_return(transfer.shape.cost()) };
                core.forward(transfer, credit_return);
                false
            },
        );
        self.slot.start
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        self.slot.start
    }

    #[inline(always)]
    fn release(&mut self, _now: Time, credit_return: CreditReturn) {
        if credit_return.epoch == self.epoch {
            self.tl.release(credit_return);
        }
    }

    #[inline(always)]
    fn advance(&mut self, now: Time, core: &mut impl SwitchCore<Packet<F>, Transfer>) -> Time {
        if let Some(transmission) = self.transmit(now, core) {
            core.transmit(transmission);
        }
        self.poll_timeout(core.waiting())
    }
}

impl<F: Format> PortManagement for Port<F> {
    fn inject_fault(&mut self, now: Time, _port: usize, port_fault: PortFault) {
        self.apply_fault(now, port_fault);
    }

    fn health(&self) -> Health {
        let before_reset = self.ras.as_ref().map_or(0, |ras| ras.counters.get(Counter::Replays));
        Health {
            is_down: self.dl.is_down(),
            replays: before_reset + self.dl.replay.window().replays,
            ..Health::default()
        }
    }

    fn wind_down(&mut self, at: Time) {
        if let Some(ras) = &mut self.ras {
            ras.wind_down(at);
        }
    }

    fn count(&self, counters: &mut Counters) {
        self.count_layers(counters);
        if let Some(ras) = &self.ras {
            counters.merge(&ras.counters);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        vec![self.tl.port_counters().with_replays(self.health().replays)]
    }

    fn audit(&self, findings: &mut Vec<String>) {
        if let Some(violation) = &self.violation {
            findings.push(format!("dropped all traffic after a protocol error: {violation}"));
        } else if !self.dl.is_up() && self.ras.is_none() {
            findings.push(format!("is down: no flit was acknowledged for {}", dl::ACK_TIMEOUT));
        } else if !self.dl.is_up() {
            // A link that can fail may end a run down. Its accelerator has been told, or has timed out.
        } else if self.dl.replay.window().unacknowledged() > 0 {
            findings.push(format!("waits for the Ack of {} flits", self.dl.replay.window().unacknowledged()));
        } else {
            self.tl.audit(findings);
        }
    }
}
