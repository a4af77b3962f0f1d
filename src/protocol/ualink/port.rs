//! A TL and a DL on a line: a whole switch port, and the lower part of an accelerator's stack.
//!
//! A real link never stops sending NOP flits. One that would tell the partner nothing is skipped here.
//! That changes no result, which `skipping_quiet_nops_changes_nothing` holds it to.

#[cfg(test)]
mod tests;

use super::Violation;
use super::dl::{self, Dl, Format, Packet, Replay, Sent};
use super::line::{Line, Slot};
use super::tl::{self, Tl};
use super::upli::{Channels, Transfer};
use crate::coding::Noise;
use crate::protocol::{Core, Counters, Inspect, Queues, Receipt, SwitchPort, Transmission, Usage};
use crate::support::mix;
use crate::units::Time;

/// NOP flits to send after a loss or a replay. They include an explicit header, which shows the
/// partner any gap, and a fresh Ack, and they outlast the 12 flits for which it ignores requests.
const LINGER: u32 = 16;

#[derive(Clone)]
pub struct Port<F: Format> {
    tl: Tl,
    dl: Dl<F>,
    line: Line,
    /// The first slot not yet used or skipped.
    slot: Slot,
    noise: Noise,
    linger: u32,
    /// The partner may be counting flits while it waits for a replay.
    troubled: bool,
    wind_down: Time,
    /// After a protocol error the TL drops everything (§3.1.3).
    violation: Option<Box<Violation>>,
}

impl<F: Format> Port<F> {
    pub fn new(tl: tl::Config, dl: dl::Config, line: Line) -> Self {
        let (tl, dl, slot, noise) = (Tl::new(tl), Dl::new(dl), Slot::default(), Noise::silent());
        Self { tl, dl, line, slot, noise, linger: 0, troubled: false, wind_down: Time::NEVER, violation: None }
    }

    /// Takes a link from reset to ready: NOP flits, channel negotiation, then the release of credits.
    pub fn start_up(a: &mut Self, b: &mut Self) {
        let nothing = &mut Channels::new(Default::default());
        a.dl.enable();
        b.dl.enable();
        while a.has_news(0) || b.has_news(0) {
            let [to_b, to_a] = [&mut *a, &mut *b].map(|port| port.fill_slot(nothing).0);
            a.receive(to_a, |_| true);
            b.receive(to_b, |_| true);
        }
        a.tl.take_usage();
        b.tl.take_usage();
    }

    /// A copy of this port on a line with these errors.
    pub fn on(&self, noise: Noise) -> Self {
        Self { noise, ..self.clone() }
    }

    /// `deliver` says whether a transfer has left the receive buffer at once.
    #[inline(always)]
    pub fn receive(&mut self, packet: Packet<F>, deliver: impl FnMut(Transfer) -> bool) {
        let Self { dl, tl, violation, .. } = self;
        let dropping = violation.is_some();
        if let Err(found) =
            dl.receive(packet, |train, stamps| if dropping { Ok(()) } else { tl.receive(train, stamps, deliver) })
        {
            self.fail(found);
        }
    }

    pub fn fail(&mut self, violation: Box<Violation>) {
        self.violation.get_or_insert(violation);
    }

    #[inline(always)]
    fn tl_has_work(&self, waiting: u8) -> bool {
        self.tl.has_work(waiting) && self.violation.is_none()
    }

    #[inline(always)]
    fn has_news(&self, waiting: u8) -> bool {
        self.dl.has_news(self.tl_has_work(waiting))
    }

    #[inline(always)]
    fn fill_slot(&mut self, queues: &mut impl Queues<Transfer>) -> (Packet<F>, Sent) {
        let (now, has_work, tl) = (self.slot.start, self.tl_has_work(queues.waiting()), &mut self.tl);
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
        if self.has_news(waiting) || self.linger > 0 || self.troubled {
            return self.slot.start;
        }
        // Even a lost NOP matters: for a while after it, the partner distrusts what arrives.
        let loss = self.noise.next_loss(self.slot.start);
        if loss < self.wind_down && self.dl.is_up() { loss } else { Time::NEVER }
    }

    #[inline(always)]
    pub fn transmit(&mut self, now: Time, queues: &mut impl Queues<Transfer>) -> Option<Transmission<Packet<F>>> {
        if now > self.slot.start {
            let (slot, skipped) = self.line.catch_up(self.slot, now);
            self.slot = slot;
            self.dl.replay.skip(skipped);
        }
        if now < self.slot.start || self.next_transmission(queues.waiting()) > now {
            return None;
        }

        let recovering = self.dl.replay.is_recovering();
        let (mut packet, sent) = self.fill_slot(queues);
        let lost = self.noise.next_loss(now) == now && now < self.wind_down && self.dl.is_up();
        if lost || recovering || self.troubled || self.linger > 0 {
            self.follow_errors(lost, recovering);
            if lost {
                packet.damage(mix(now.0));
            }
        }
        self.slot = self.line.after(self.slot);

        let usage = match sent {
            Sent::Payload => Usage { link: F::NET_BYTES - 4 * F::SECTORS as u64, ..self.tl.take_usage() },
            Sent::Replay => Usage { retransmitted: F::NET_BYTES, ..Usage::default() },
            Sent::Nothing => Usage::default(),
        };
        Some(Transmission { packet, ends: now + self.line.flit_time, arrives: now + self.line.delay, usage })
    }

    /// Keeps NOP flits coming for as long as the partner may need them.
    #[cold]
    fn follow_errors(&mut self, lost: bool, recovering: bool) {
        self.linger = self.linger.saturating_sub(1);
        if lost || recovering && self.dl.is_up() {
            (self.linger, self.troubled) = (self.linger.max(LINGER), true);
        } else if self.troubled && !self.dl.is_up() {
            // The watchdog has expired. The partner must see the Idle flits that follow.
            (self.linger, self.troubled) = (LINGER, false);
        } else if self.linger == 0 && self.dl.replay.window().unacknowledged() == 0 {
            self.troubled = false;
        }
    }
}

impl<F: Format> SwitchPort for Port<F> {
    type Packet = Packet<F>;
    type Unit = Transfer;

    #[inline(always)]
    fn receive(&mut self, _now: Time, packet: Packet<F>, core: &mut impl Core<Packet<F>, Transfer>) -> Time {
        self.receive(
            packet,
            #[inline(always)]
            |transfer| {
                let receipt = transfer.shape.account().receipt(transfer.shape.cost());
                core.forward(transfer, receipt);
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
    fn release(&mut self, _now: Time, receipt: Receipt) {
        self.tl.release(receipt);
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
    fn wind_down(&mut self, at: Time) {
        self.wind_down = at;
    }

    fn count(&self, counters: &mut Counters) {
        let (compressed, uncompressed) = self.tl.requests_sent();
        counters.add("replays", self.dl.replay.window().replays);
        counters.add("replayed_flits", self.dl.replay.window().replayed_flits);
        counters.add("bad_flits", self.dl.replay.window().bad_flits);
        counters.add("compressed_requests", compressed);
        counters.add("uncompressed_requests", uncompressed);
    }

    fn audit(&self, findings: &mut Vec<String>) {
        if let Some(violation) = &self.violation {
            findings.push(format!("dropped all traffic after a protocol error: {violation}"));
        } else if !self.dl.is_up() {
            findings.push(format!("is down: no flit was acknowledged for {}", dl::WATCHDOG));
        } else if self.dl.replay.window().unacknowledged() > 0 {
            findings.push(format!("waits for the Ack of {} flits", self.dl.replay.window().unacknowledged()));
        } else {
            self.tl.audit(findings);
        }
    }
}
