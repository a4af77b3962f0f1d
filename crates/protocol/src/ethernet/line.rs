//! The timing of one direction of a link.

use flitwise_base::units::Picos;

use super::control::ORDERED_SET_BYTES;
use crate::Usage;

/// CBFC reports every VC once in this many bytes of line time, whether or not anything has changed.
pub const CF_MAX_SPACING: u64 = 16_384;
/// Any two ordered sets are at least this many bytes apart.
pub const ORDERED_SET_SPACING: u64 = 400;
/// Alignment markers take one byte in this many.
const MARKER_SPACING: u64 = 20_480;
/// A common multiple, in bytes, of the spacings of everything periodic.
const CYCLE: u64 = 81_920;

/// How often a port reports its state to its link partner. Both spacings are in bytes of line time.
#[derive(Clone, Copy, Debug)]
pub struct Spacing {
    /// LLR sends one ACK in this many bytes, whether the link is busy or idle. The value divides `CYCLE`.
    pub ack: u64,
    /// CBFC reports freed credits at most once in this many bytes.
    pub credits: u64,
}

/// The rate and delay of a line. Periodic ordered sets and alignment markers are not simulated one by one: they lower
/// the rate that is left for frames.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub spacing: Spacing,
    pub byte_time: Picos,
    /// The delay from a bit entering one MAC to its leaving the other.
    pub delay: Picos,
    /// The bytes of ordered sets in each `CYCLE` that are sent whatever the traffic.
    periodic_bytes: u64,
    /// `byte_time`, lengthened to allow for those sets and for the markers, in units of 2^-16 ps.
    effective_byte_time: u64,
}

impl Line {
    /// Makes a line. `credit_updates` is the number of CF_Updates that it takes to report every VC.
    pub fn new(byte_time: Picos, delay: Picos, spacing: Spacing, llr: bool, credit_updates: u64) -> Self {
        let sets = u64::from(llr) * CYCLE / spacing.ack + credit_updates * CYCLE / CF_MAX_SPACING;
        let periodic_bytes = sets * u64::from(ORDERED_SET_BYTES);
        let effective_byte_time =
            ((byte_time.0 * CYCLE) << 16).div_ceil(CYCLE - periodic_bytes - CYCLE / MARKER_SPACING);
        Self { spacing, byte_time, delay, periodic_bytes, effective_byte_time }
    }

    /// Returns this line with its lanes divided by `factor`, and its delay increased by `extra_delay`.
    #[must_use]
    pub fn narrowed(self, factor: u64, extra_delay: Picos) -> Self {
        Self {
            byte_time: self.byte_time * factor,
            delay: self.delay + extra_delay,
            effective_byte_time: self.effective_byte_time * factor,
            ..self
        }
    }

    /// Returns how long the line takes to send `bytes` of frames.
    #[inline]
    pub fn time_for(&self, bytes: u16) -> Picos {
        Picos((u64::from(bytes) * self.effective_byte_time).div_ceil(1 << 16))
    }

    /// Returns the bytes of markers and periodic ordered sets that the line sends in `elapsed`.
    pub fn periodic_usage(&self, elapsed: Picos) -> Usage {
        let bytes = elapsed / self.byte_time;
        let flow_control = (u128::from(bytes) * u128::from(self.periodic_bytes) / u128::from(CYCLE)) as u64;
        Usage { link: bytes / MARKER_SPACING, flow_control, ..Usage::default() }
    }
}
