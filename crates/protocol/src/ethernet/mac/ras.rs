//! A MAC on a link that can fail: its line's errors, and the loss of its signal.
//!
//! A short loss is left to LLR. After a longer one both ends are down: each forgets its state, and discards what it is
//! given, so that a switch's other traffic does not wait behind it. They start afresh as soon as the signal is back.

use super::{Config, Frames, Mac};
use crate::ethernet::frame::Framing;
use crate::ethernet::packet::Packet;
use crate::{Counters, Health, PortFault};
use flitwise_base::coding::{Noise, Phy};
use flitwise_base::support::bits;
use flitwise_base::units::Time;

pub struct Ras {
    noise: Noise,
    /// At `wire`, with a Reed-Solomon code.
    phy: Option<Phy>,
    full_width: Config,
    is_down: bool,
    /// Since when LLR has waited for the echo of its LLR_INIT.
    blocked_since: Option<Time>,
    /// With those of the MAC before each reset.
    pub counters: Counters,
    flushes: u64,
    /// From then on its line is clean, so it must not go down.
    stop: Time,
}

impl Ras {
    pub fn new(config: Config, noise: Noise) -> Box<Self> {
        let phy = config.pcs.filter(|_| config.wire).map(|mode| Phy::new(mode, &[]));
        let (is_down, blocked_since, counters, flushes) = Default::default();
        Box::new(Self { noise, phy, full_width: config, is_down, blocked_since, counters, flushes, stop: Time::NEVER })
    }
}

impl<P: Framing> Mac<P> {
    pub fn inject_fault(&mut self, now: Time, port_fault: PortFault) {
        self.go_down_if_due(now);
        let Some(ras) = &mut self.ras else { return };
        port_fault.apply(now, &mut ras.noise);
        match port_fault {
            PortFault::Signal(false) if now + self.config.hold < ras.stop => self.down_at = now + self.config.hold,
            PortFault::Signal(true) => (self.down_at, ras.is_down) = (Time::NEVER, false),
            PortFault::Disable if !ras.is_down => self.down_at = now,
            PortFault::Narrow(by, _) => {
                self.config = ras.full_width.narrowed(by);
                self.reset(now);
            }
            _ => {}
        }
    }

    pub fn wind_down(&mut self, at: Time) {
        let Some(ras) = &mut self.ras else { return };
        ras.noise.stop(at);
        (ras.stop, self.down_at) = (at, if self.down_at < at { self.down_at } else { Time::NEVER });
    }

    pub fn health(&self) -> Health {
        let (Some(ras), llr) = (&self.ras, self.llr.as_ref()) else { return Health::default() };
        let replays = ras.counters.get("replays") + llr.map_or(0, |llr| llr.replays);
        Health {
            is_down: ras.is_down,
            replays,
            flushes: ras.flushes + llr.map_or(0, |llr| llr.flushes),
            ..Health::default()
        }
    }

    fn reset(&mut self, now: Time) {
        let flushes = self.health().flushes;
        let Some(mut ras) = self.ras.take() else { return };
        self.count(&mut ras.counters);
        ras.counters.add("flushed_frames", self.llr.as_ref().map_or(0, |llr| llr.outstanding() as u64));
        (ras.flushes, ras.blocked_since) = (flushes, None);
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
            self.ras.iter_mut().for_each(|ras| (ras.is_down, ras.flushes) = (true, ras.flushes + 1));
        }
    }

    /// Discards what waits if the link is down, or if LLR has blocked it for as long as a frame may live.
    #[inline(never)]
    pub(super) fn discard_if_down(&mut self, now: Time, frames: &mut impl Frames<P::Fields>) {
        self.go_down_if_due(now);
        let Some(ras) = &mut self.ras else { return };
        let is_blocked = self.llr.as_ref().is_some_and(|llr| llr.initialising().is_some());
        ras.blocked_since = is_blocked.then(|| ras.blocked_since.unwrap_or(now));
        let too_old = ras.blocked_since.zip(self.config.llr).is_some_and(|(since, llr)| since + llr.data_age <= now);
        while let Some(class) = bits(frames.waiting()).next().filter(|_| ras.is_down || too_old) {
            if frames.next_len(class).is_some() {
                frames.take(class, now);
                ras.counters.add("link_down_drops", 1);
            }
        }
    }

    /// Does to a packet of `len` bytes what the line does. Says whether that spoils it.
    #[inline(never)]
    pub(super) fn pass_over_line(&mut self, now: Time, packet: &mut Packet<P::Fields>, len: u16) -> bool {
        let Some(Ras { noise, phy, .. }) = self.ras.as_deref_mut() else { return false };
        let step = self.config.line.byte_time * 8;
        let first = now.since_start() / step;
        // The block that ends a frame may have none of its bytes.
        let count = u64::from(len / 8) + u64::from(packet.is_frame());
        let spoilt = match phy.as_mut().zip(packet.blocks()) {
            Some((phy, mut blocks)) => {
                phy.carry(noise, now, step, &mut blocks);
                packet.take_blocks(&blocks)
            }
            None => {
                let loss = noise.first_loss(now..Time::ZERO + step * (first + count));
                loss.map(|loss| (loss.since_start() / step - first) as usize)
            }
        };
        spoilt.inspect(|block| packet.damage(8 * block.saturating_sub(1))).is_some()
    }
}
