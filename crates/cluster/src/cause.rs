//! What time is spent on.

use std::ops::{Add, AddAssign, Index, Mul};

/// The thing that holds a transfer back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Software,
    /// The rate of the links within a pod, with the costs of its fabric.
    PodLinks,
    PodLatency,
    Nics,
    /// The rate of the links between the network's switches.
    Uplinks,
    NetworkLatency,
    /// Operations that arrive at a set rate have not arrived yet.
    Arrivals,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Software,
        Self::PodLinks,
        Self::PodLatency,
        Self::Nics,
        Self::Uplinks,
        Self::NetworkLatency,
        Self::Arrivals,
    ];
}

/// A time in picoseconds for each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Split([f64; Cause::ALL.len()]);

impl Split {
    pub fn of(cause: Cause, time: f64) -> Self {
        let mut split = Self::default();
        split.0[cause as usize] = time;
        split
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    /// Returns the split with the larger total. Of two things that overlap, the longer is the one that time is spent
    /// on.
    #[must_use]
    pub fn or_longer(self, other: Self) -> Self {
        if other.total() > self.total() { other } else { self }
    }

    /// Returns a split in the same proportions that adds up to `total`.
    #[must_use]
    pub fn scaled_to(self, total: f64) -> Self {
        if self.total() > 0.0 { self * (total / self.total()) } else { self }
    }

    /// Raises the time of one cause to at least `time`.
    pub fn raise(&mut self, cause: Cause, time: f64) {
        self.0[cause as usize] = self[cause].max(time);
    }

    /// Returns the cause with the longest time. Of equal ones, it is the first.
    pub fn largest(&self) -> Cause {
        let is_longer = |largest: Cause, cause: Cause| if self[cause] > self[largest] { cause } else { largest };
        Cause::ALL.into_iter().fold(Cause::ALL[0], is_longer)
    }
}

impl Index<Cause> for Split {
    type Output = f64;

    fn index(&self, cause: Cause) -> &f64 {
        &self.0[cause as usize]
    }
}

impl AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        for (time, added) in self.0.iter_mut().zip(other.0) {
            *time += added;
        }
    }
}

impl Add for Split {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Mul<f64> for Split {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|time| time * factor))
    }
}
