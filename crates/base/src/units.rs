//! Time in whole picoseconds, sizes, rates and lengths, and how they are written.

mod text;

use std::ops::{Add, AddAssign, Div, Mul, Sub};

pub use self::text::Quantity;

/// An instant, in picoseconds from the start of the workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

/// A length of time. The unit is a picosecond, because 64 bytes at 800 Gb/s last 640 of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Picos(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

/// A rate in bits per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BitRate(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millimetres(pub u64);

const PICOS_PER_SECOND: u128 = 1_000_000_000_000;

impl Time {
    pub const ZERO: Self = Self(0);
    /// The deadline of what is never due. It is later than every other time, and adding to it leaves it unchanged.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn since_start(self) -> Picos {
        Picos(self.0)
    }
}

impl Picos {
    /// The longest time that a scenario may name, 1000 s. Sums of such times stay far from the end of `Time`.
    pub const MAX: Self = Self::from_micros(1_000_000_000);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos * 1_000)
    }

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros * 1_000_000)
    }

    pub fn as_nanos(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

impl Bytes {
    pub const fn kib(kib: u64) -> Self {
        Self(kib << 10)
    }
}

impl BitRate {
    pub const fn gbps(gbps: u64) -> Self {
        Self(gbps * 1_000_000_000)
    }

    /// Returns the time that `bytes` take at this rate, rounded up to a whole picosecond.
    pub fn time_to_send(self, bytes: Bytes) -> Picos {
        let picos = (u128::from(bytes.0) * 8 * PICOS_PER_SECOND).div_ceil(self.0.into());
        Picos(picos.try_into().unwrap_or(u64::MAX))
    }

    /// Returns the whole bytes that are sent in `time`. For a round trip, that is the bandwidth-delay product.
    pub fn bytes_in(self, time: Picos) -> Bytes {
        let bytes = u128::from(self.0) * u128::from(time.0) / (8 * PICOS_PER_SECOND);
        Bytes(bytes.try_into().unwrap_or(u64::MAX))
    }

    pub fn bytes_per_pico(self) -> f64 {
        self.0 as f64 / 8e12
    }
}

impl Add<Picos> for Time {
    type Output = Self;
    #[inline]
    fn add(self, delay: Picos) -> Self {
        Self(self.0.saturating_add(delay.0))
    }
}

impl AddAssign<Picos> for Time {
    #[inline]
    fn add_assign(&mut self, delay: Picos) {
        *self = *self + delay;
    }
}

impl Sub for Time {
    type Output = Picos;
    #[inline]
    fn sub(self, earlier: Self) -> Picos {
        Picos(self.0 - earlier.0)
    }
}

impl Add for Picos {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Picos {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<u64> for Picos {
    type Output = Self;
    #[inline]
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Div<u64> for Picos {
    type Output = Self;
    #[inline]
    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

impl Div for Picos {
    type Output = u64;
    #[inline]
    fn div(self, period: Self) -> u64 {
        self.0 / period.0
    }
}
