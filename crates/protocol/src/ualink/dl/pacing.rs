//! Rate notification and pacing (§6.4.2.2, §6.5): an accelerator that slows its UPLI clock is sent fewer TL flits.

use flitwise_base::units::{Picos, Time};

use crate::FULL_RATE;

/// The reference clock, in units of 50 kHz.
const REFERENCE_RATE: u16 = 3125;
/// The time that the PLL takes to settle. The value is assumed.
const RETUNING: Picos = Picos::from_micros(10);

/// The UPLI clock rates of both ends, and the token bucket that holds the TL to the lower of them. Rates are in units
/// of 50 kHz.
#[derive(Clone)]
pub struct Pacing {
    /// The rate that this end last announced.
    local: u16,
    /// The rate that the partner last announced.
    partner: u16,
    /// The rate to which this end is changing.
    wanted: u16,
    step: Step,
    /// The level of the token bucket. One TL flit costs `64 * FULL_RATE` tokens.
    tokens: u64,
}

/// The steps of a change of rate, which always passes through the reference clock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Steady,
    /// The reference rate has been announced, and its Ack is awaited.
    Slowing,
    /// The PLL settles until this time.
    Retuning(Time),
    /// The new rate has been announced, and its Ack is awaited.
    Announcing,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { local: FULL_RATE, partner: FULL_RATE, wanted: FULL_RATE, step: Step::Steady, tokens: 0 }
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

    /// Returns when `poll` next has a rate to announce.
    pub fn next_deadline(&self) -> Time {
        match self.step {
            Step::Steady if self.local != self.wanted => Time::ZERO,
            Step::Retuning(until) => until,
            _ => Time::NEVER,
        }
    }

    /// Returns the rate to announce to the partner, if one is due.
    pub fn poll(&mut self, now: Time) -> Option<u16> {
        if self.next_deadline() > now {
            return None;
        }
        if self.step == Step::Steady {
            self.step = Step::Slowing;
            self.local = REFERENCE_RATE;
        } else {
            self.step = Step::Announcing;
            self.local = self.wanted;
        }
        Some(self.local)
    }

    /// Returns how many TL flits may start in the next DL flit, which lasts for `flit_bytes` bytes. The bucket carries
    /// over less than one TL flit.
    pub fn allowance(&mut self, flit_bytes: u64) -> u32 {
        const TOKENS_PER_TL_FLIT: u64 = 64 * FULL_RATE as u64;
        let rate = self.local.min(self.partner);
        self.tokens = self.tokens % TOKENS_PER_TL_FLIT + flit_bytes * u64::from(rate);
        if rate >= FULL_RATE { u32::MAX } else { (self.tokens / TOKENS_PER_TL_FLIT) as u32 }
    }
}
