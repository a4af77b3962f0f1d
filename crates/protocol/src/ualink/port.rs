//! A TL and a DL on a line: a whole switch port, and the lower part of an accelerator's stack.
//!
//! A real link never stops sending NOP flits. One that would tell the partner nothing is skipped here.
//! That changes no result, which `skipping_quiet_nops_changes_nothing` holds it to.

mod lone;
mod ras;
#[cfg(test)]
mod tests;

use ras::Ras;

use super::Violation;
use super::dl::{self, Dl, Format, Packet, Replay, Sent};
use super::line::{Line, Slot};
use super::settings::Resolved;
use super::tl::{self, Tl};
use super::upli::{Channels, Transfer};
use crate::{
    Core, Counters, CreditReturn, End, Health, Identity, Inspect, Link, PortCounters, PortFault, Queues, SwitchPort,
    Transmission, Usage,
};
use flitwise_base::units::Time;

#[derive(Clone)]
pub struct Port<F: Format> {
    tl: Tl,
    dl: Dl<F>,
    line: Line,
    /// The first slot not yet used or skipped.
    slot: Slot,
    /// Only on a link that can fail.
    ras: Option<Box<Ras>>,
    epoch: u8,
    /// After a protocol error the link stays down (§3.1.3, §6.7.4).
    violation: Option<Box<Violation>>,
}

impl<F: Format> Port<F> {
    pub fn new(tl: tl::Config, dl: dl::Config, line: Line) -> Self {
        Self { tl: Tl::new(tl), dl: Dl::new(dl), line, slot: Slot::default(), ras: None, epoch: 0, violation: None }
    }

    /// An accelerator's and its partner's, at reset.
    pub fn pair(resolved: &Resolved, partner: End) -> [Self; 2] {
        [0, partner as usize].map(|end| Self::new(resolved.tl[end], resolved.dl, resolved.line))
    }

    /// Takes a link from reset to ready: NOP flits, channel negotiation, then the release of credits.
    pub fn start_up(a: &mut Self, b: &mut Self, mut watch: impl FnMut([&Packet<F>; 2])) {
        let nothing = &mut Channels::new(Default::default());
        a.dl.enable();
        b.dl.enable();
        while a.has_news(0) || b.has_news(0) {
            let [to_b, to_a] = [&mut *a, &mut *b].map(|port| port.fill_slot(nothing).0);
            watch([&to_b, &to_a]);
            a.receive(to_a, |_| true);
            b.receive(to_b, |_| true);
        }
        a.tl.take_usage();
        b.tl.take_usage();
    }

    /// Has the ends of a link exchange their Device ID and Port Number, and gives what each has heard.
    pub fn discover(mut ports: [Self; 2], ends: [Identity; 2]) -> Option<[Identity; 2]> {
        ports.iter_mut().zip(ends).for_each(|(port, own)| port.dl.with_messenger(|messenger| messenger.introduce(own)));
        let [a, b] = &mut ports;
        Self::start_up(a, b, |_| {});
        Some([a.dl.messenger().partner()?, b.dl.messenger().partner()?])
    }

    /// A copy of this port on a link.
    pub fn on(&self, link: Link, resolved: &Resolved) -> Self {
        let mut port = self.clone();
        if link.noise.is_lossy() {
            port.watch_over(link, resolved);
        }
        port
    }

    /// `deliver` says whether a transfer has left the receive buffer at once.
    #[inline(always)]
    pub fn receive(&mut self, packet: Packet<F>, deliver: impl FnMut(Transfer) -> bool) {
        let Self { dl, tl, .. } = self;
        if let Err(found) = dl.receive(packet, |train, sidebands| tl.receive(train, sidebands, deliver)) {
            self.fail(found);
        }
    }

    #[cold]
    pub fn fail(&mut self, violation: Box<Violation>) {
        self.violation.get_or_insert(violation);
        self.dl.shut();
    }

    #[inline(always)]
    fn has_news(&self, waiting: u8) -> bool {
        self.dl.has_news(self.tl.has_work(waiting))
    }

    #[inline(always)]
    fn fill_slot(&mut self, queues: &mut impl Queues<Transfer>) -> (Packet<F>, Sent) {
        let (now, has_work, tl) = (self.slot.start, self.tl.has_work(queues.waiting()), &mut self.tl);
        self.dl.transmit(
            self.line.group(self.slot),
            has_work,
            #[inline(always)]
            |train, flits| tl.fill(now, queues, train, flits),
        )
    }

    /// When the port next sends a flit that must be simulated. `transmit` must have seen the time.
    #[inline(always)]
    pub fn next_transmission(&mut self, waiting: u8) -> Time {
        match &self.ras {
            _ if self.has_news(waiting) => self.slot.start,
            None => Time::NEVER,
            Some(_) => self.next_for_ras(waiting),
        }
    }

    #[inline(always)]
    pub fn transmit(&mut self, now: Time, queues: &mut impl Queues<Transfer>) -> Option<Transmission<Packet<F>>> {
        if now > self.slot.start {
            let (slot, skipped) = self.line.catch_up(self.slot, now);
            self.slot = slot;
            self.dl.replay.skip(skipped);
        }
        if self.ras.is_some() {
            return self.transmit_with_ras(now, queues);
        }
        if now < self.slot.start || !self.has_news(queues.waiting()) {
            return None;
        }
        let (packet, sent) = self.fill_slot(queues);
        Some(self.launch(packet, sent))
    }

    /// In the slot that it has filled.
    #[inline(always)]
    fn launch(&mut self, packet: Packet<F>, sent: Sent) -> Transmission<Packet<F>> {
        let now = self.slot.start;
        self.slot = self.line.after(self.slot);
        let usage = match sent {
            Sent::Payload => Usage { link: F::NET_BYTES - 4 * F::SECTORS as u64, ..self.tl.take_usage() },
            Sent::Replay => Usage { retransmitted: F::NET_BYTES, ..Usage::default() },
            Sent::Nothing => Usage::default(),
        };
        Transmission {
            packet,
            ends: now + self.line.flit_time,
            arrives: now + self.line.delay,
            usage,
            epoch: self.epoch,
        }
    }

    /// What has happened since its last reset.
    fn count_layers(&self, counters: &mut Counters) {
        let (compressed, uncompressed) = self.tl.requests_sent();
        counters.add("replays", self.dl.replay.window().replays);
        counters.add("replayed_flits", self.dl.replay.window().replayed_flits);
        counters.add("bad_flits", self.dl.replay.window().bad_flits);
        counters.add("compressed_requests", compressed);
        counters.add("uncompressed_requests", uncompressed);
    }
}

impl<F: Format> SwitchPort for Port<F> {
    type Packet = Packet<F>;
    type Unit = Transfer;

    #[inline(always)]
    fn receive(&mut self, _now: Time, packet: Packet<F>, core: &mut impl Core<Packet<F>, Transfer>) -> Time {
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
    fn advance(&mut self, now: Time, core: &mut impl Core<Packet<F>, Transfer>) -> Time {
        if let Some(transmission) = self.transmit(now, core) {
            core.transmit(transmission);
        }
        self.next_transmission(core.waiting())
    }
}

impl<F: Format> Inspect for Port<F> {
    fn inject_fault(&mut self, now: Time, _port: usize, port_fault: PortFault) {
        self.suffer(now, port_fault);
    }

    fn health(&self) -> Health {
        let earlier = self.ras.as_ref().map_or(0, |ras| ras.counters.get("replays"));
        Health { is_down: self.dl.is_down(), replays: earlier + self.dl.replay.window().replays, ..Health::default() }
    }

    fn wind_down(&mut self, at: Time) {
        self.ras.iter_mut().for_each(|ras| ras.wind_down(at));
    }

    fn count(&self, counters: &mut Counters) {
        self.count_layers(counters);
        self.ras.iter().for_each(|ras| counters.merge(&ras.counters));
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        vec![self.tl.port_counters().with_replays(self.health().replays)]
    }

    fn audit(&self, findings: &mut Vec<String>) {
        if let Some(violation) = &self.violation {
            findings.push(format!("dropped all traffic after a protocol error: {violation}"));
        } else if !self.dl.is_up() && self.ras.is_none() {
            findings.push(format!("is down: no flit was acknowledged for {}", dl::WATCHDOG));
        } else if !self.dl.is_up() {
            // Its accelerator has been told, or times out.
        } else if self.dl.replay.window().unacknowledged() > 0 {
            findings.push(format!("waits for the Ack of {} flits", self.dl.replay.window().unacknowledged()));
        } else {
            self.tl.audit(findings);
        }
    }
}
