//! Rate notification and pacing (§6.4.2.2, §6.5): an accelerator that slows its UPLI clock is sent fewer TL flits.

use crate::FULL_RATE;
use flitwise_base::units::{Picos, Time};

/// The reference clock, in units of 50 kHz.
const REFERENCE_RATE: u16 = 3125;
/// Assumed, for the PLL to settle.
const RETUNING: Picos = Picos::from_micros(10);

#[derive(Clone)]
pub struct Pacing {
    own: u16,
    partner: u16,
    /// The rate that it is on its way to.
    wanted: u16,
    step: Step,
    /// In TL flits, times `FULL_RATE` and their 64 bytes.
    tokens: u64,
}

/// A change always passes through the reference clock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Steady,
    Slowing,
    Retuning(Time),
    Announcing,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { own: FULL_RATE, partner: FULL_RATE, wanted: FULL_RATE, step: Step::Steady, tokens: 0 }
    }
}

impl Pacing {
    pub fn change_clock(&mut self, rate: u16) {
        self.wanted = rate;
    }

    pub fn on_notification(&mut self, rate: u16) {
        self.partner = rate;
    }

    pub fn on_ack(&mut self, now: Time) {
        self.step = match self.step {
            Step::Slowing => Step::Retuning(now + RETUNING),
            Step::Announcing => Step::Steady,
            step => step,
        };
    }

    /// When `poll` next has a rate.
    pub fn due(&self) -> Time {
        match self.step {
            Step::Steady if self.own != self.wanted => Time::ZERO,
            Step::Retuning(until) => until,
            _ => Time::NEVER,
        }
    }

    /// The rate to notify now.
    pub fn poll(&mut self, now: Time) -> Option<u16> {
        let next =
            if self.step == Step::Steady { (Step::Slowing, REFERENCE_RATE) } else { (Step::Announcing, self.wanted) };
        (self.step, self.own) = Some(next).filter(|_| self.due() <= now)?;
        Some(self.own)
    }

    /// The TL flits that may start in the next DL flit, which takes the time of so many bytes. The bucket carries over
    /// less than one.
    pub fn allowance(&mut self, flit_bytes: u64) -> u32 {
        let (rate, one) = (self.own.min(self.partner), 64 * u64::from(FULL_RATE));
        self.tokens = self.tokens % one + flit_bytes * u64::from(rate);
        if rate >= FULL_RATE { u32::MAX } else { (self.tokens / one) as u32 }
    }
}
