//! How a MAC responds to line errors, and to the loss of the signal.
//!
//! LLR recovers from a short loss of signal. After a longer one both ends go down. Each resets its state and discards
//! the frames that it is given, so that a switch's other traffic does not wait behind them. Both ends start again as
//! soon as the signal returns.

use flitwise_base::coding::Noise;
use flitwise_base::support::bits;
use flitwise_base::units::Time;

use super::ras::Ras;
use super::{Frames, Mac};
use crate::ethernet::frame::Framing;
use crate::ethernet::packet::Packet;
use crate::{Counter, Health, PortFault};

impl<P: Framing> Mac<P> {
    pub fn inject_fault(&mut self, now: Time, port_fault: PortFault) {
        self.go_down_if_due(now);
        let Some(ras) = &mut self.ras else { return };
        port_fault.apply(now, &mut ras.noise);
        match port_fault {
            PortFault::Signal(false) if now + self.config.link_down_delay < ras.clean_from => {
                self.down_at = now + self.config.link_down_delay
            }
            PortFault::Signal(true) => {
                self.down_at = Time::NEVER;
                ras.is_down = false;
            }
            PortFault::Disable if !ras.is_down => self.down_at = now,
            PortFault::Narrow(factor, _) => {
                self.config = ras.full_width.narrowed(factor);
                self.reset(now);
            }
            _ => {}
        }
    }

    /// Ends line errors at `at`, so that the run can drain.
    pub fn wind_down(&mut self, at: Time) {
        let Some(ras) = &mut self.ras else { return };
        ras.noise.stop(at);
        ras.clean_from = at;
        if self.down_at >= at {
            self.down_at = Time::NEVER;
        }
    }

    pub fn health(&self) -> Health {
        let Some(ras) = &self.ras else { return Health::default() };
        let llr = self.llr.as_ref();
        let replays = ras.counters.get(Counter::Replays) + llr.map_or(0, |llr| llr.replays);
        Health {
            is_down: ras.is_down,
            replays,
            flushes: ras.flushes + llr.map_or(0, |llr| llr.flushes),
            ..Health::default()
        }
    }

    /// Replaces the MAC with a new one, and keeps only its counters and its fault state.
    fn reset(&mut self, now: Time) {
        let flushes = self.health().flushes;
        let Some(mut ras) = self.ras.take() else { return };
        self.count(&mut ras.counters);
        ras.counters.add(Counter::FlushedFrames, self.llr.as_ref().map_or(0, |llr| llr.outstanding() as u64));
        ras.flushes = flushes;
        ras.blocked_since = None;
        self.port_counters.close(now);
        let port_counters = std::mem::take(&mut self.port_counters);
        let fresh = Self::new(self.framing.clone(), self.config, Noise::default());
        *self = Self {
            ras: Some(ras),
            epoch: self.epoch.wrapping_add(1),
            credit_error: self.credit_error,
            port_counters,
            ..fresh
        };
    }

    fn go_down_if_due(&mut self, now: Time) {
        if self.down_at <= now {
            self.reset(now);
            if let Some(ras) = &mut self.ras {
                ras.is_down = true;
                ras.flushes += 1;
            }
        }
    }

    /// Discards the waiting frames if the link is down, or if LLR has been initialising for longer than a frame may
    /// live.
    #[inline(never)]
    pub(super) fn discard_if_down(&mut self, now: Time, frames: &mut impl Frames<P::Fields>) {
        self.go_down_if_due(now);
        let Some(ras) = &mut self.ras else { return };
        let is_blocked = self.llr.as_ref().is_some_and(|llr| llr.initialising().is_some());
        ras.blocked_since = is_blocked.then(|| ras.blocked_since.unwrap_or(now));
        let too_old = ras.blocked_since.zip(self.config.llr).is_some_and(|(since, llr)| since + llr.data_age <= now);
        if !ras.is_down && !too_old {
            return;
        }
        while let Some(class) = bits(frames.waiting()).next() {
            if frames.next_len(class).is_some() {
                frames.take(class, now);
                ras.counters.add(Counter::LinkDownDrops, 1);
            }
        }
    }

    /// Applies the line's errors to a packet of `len` bytes that starts at `now`. Returns whether it was damaged.
    #[inline(never)]
    pub(super) fn apply_line_errors(&mut self, now: Time, packet: &mut Packet<P::Fields>, len: u16) -> bool {
        let Some(Ras { noise, phy, .. }) = self.ras.as_deref_mut() else { return false };
        let block_time = self.config.line.byte_time * 8;
        let first = now.since_start() / block_time;
        // A frame has one more block, for its terminate character, which may hold none of its bytes.
        let count = u64::from(len / 8) + u64::from(packet.is_frame());
        let first_bad_block = match phy.as_mut().zip(packet.blocks()) {
            Some((phy, mut blocks)) => {
                phy.carry(noise, now, block_time, &mut blocks);
                packet.take_blocks(&blocks)
            }
            None => {
                let loss = noise.first_loss(now..Time::ZERO + block_time * (first + count));
                loss.map(|loss| (loss.since_start() / block_time - first) as usize)
            }
        };
        if let Some(block) = first_bad_block {
            packet.damage(8 * block.saturating_sub(1));
        }
        first_bad_block.is_some()
    }
}
