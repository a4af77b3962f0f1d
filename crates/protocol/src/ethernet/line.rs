//! The timing of one direction of a link.

use super::control::ORDERED_SET_BYTES;
use crate::Usage;
use flitwise_base::units::Picos;

/// CBFC reports every VC once in this many bytes of wire time, whether or not anything has changed.
pub const CF_MAX_SPACING: u64 = 16_384;
/// Any two ordered sets are at least this far apart.
pub const ORDERED_SET_SPACING: u64 = 400;
/// Alignment markers take one byte in this many.
const MARKER_SPACING: u64 = 20_480;
/// A multiple of the spacings of all that is periodic.
const CYCLE: u64 = 81_920;

/// How often a port tells its partner of its state. Both spacings are in bytes of wire time.
#[derive(Clone, Copy, Debug)]
pub struct Spacing {
    /// LLR acknowledges once in this many, busy or idle. It divides `CYCLE`.
    pub ack: u64,
    /// CBFC reports changes at most once in this many.
    pub credits: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub spacing: Spacing,
    pub byte_time: Picos,
    /// From a bit entering one MAC to its leaving the other.
    pub delay: Picos,
    /// Bytes of ordered sets in each `CYCLE` that are sent whatever the traffic.
    periodic: u64,
    /// `byte_time`, stretched to make room for them and for markers, in 65,536ths of a picosecond.
    stretched: u64,
}

impl Line {
    /// `credit_updates` is the number of CF_Updates that it takes to report every VC.
    pub fn new(byte_time: Picos, delay: Picos, spacing: Spacing, llr: bool, credit_updates: u64) -> Self {
        let sets = u64::from(llr) * CYCLE / spacing.ack + credit_updates * CYCLE / CF_MAX_SPACING;
        let periodic = sets * u64::from(ORDERED_SET_BYTES);
        let stretched = ((byte_time.0 * CYCLE) << 16).div_ceil(CYCLE - periodic - CYCLE / MARKER_SPACING);
        Self { spacing, byte_time, delay, periodic, stretched }
    }

    /// With one in so many of its lanes, and so much longer to cross.
    #[must_use]
    pub fn narrowed(self, by: u64, later: Picos) -> Self {
        Self { byte_time: self.byte_time * by, delay: self.delay + later, stretched: self.stretched * by, ..self }
    }

    /// How long the line takes to pass `bytes` of frames.
    #[inline]
    pub fn time_for(&self, bytes: u16) -> Picos {
        Picos((u64::from(bytes) * self.stretched).div_ceil(1 << 16))
    }

    pub fn periodic_usage(&self, elapsed: Picos) -> Usage {
        let bytes = elapsed / self.byte_time;
        let flow_control = (u128::from(bytes) * u128::from(self.periodic) / u128::from(CYCLE)) as u64;
        Usage { link: bytes / MARKER_SPACING, flow_control, ..Usage::default() }
    }
}
