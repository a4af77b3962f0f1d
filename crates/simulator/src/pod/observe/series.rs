//! A quantity over time, in steps that double in length as the run grows. Series merge exactly, in any order.

use flitwise_base::units::{Picos, Time};

const FIRST_STEP_NANOS: u64 = 125;
const DEFAULT_MAX_STEPS: u64 = 128;

#[derive(Clone, Debug)]
pub struct Series {
    /// How often the length of a step has doubled.
    doublings: u32,
    max_steps: u64,
    /// Combines two values that fall into one step.
    combine: fn(u64, u64) -> u64,
    /// The value of each step, from time 0 on.
    pub values: Vec<u64>,
}

impl Default for Series {
    fn default() -> Self {
        Self::sums(DEFAULT_MAX_STEPS)
    }
}

impl Series {
    /// Makes a series in which each step holds the sum of its values.
    pub fn sums(max_steps: u64) -> Self {
        Self { doublings: 0, max_steps, combine: u64::saturating_add, values: Vec::new() }
    }

    /// Makes a series in which each step holds the largest of its values.
    pub fn peaks(max_steps: u64) -> Self {
        Self { combine: u64::max, ..Self::sums(max_steps) }
    }

    /// The length of each step.
    pub fn step(&self) -> Picos {
        Picos::from_nanos(FIRST_STEP_NANOS << self.doublings)
    }

    pub fn record(&mut self, now: Time, value: u64) {
        while now.since_start() / self.step() >= self.max_steps {
            self.double_step();
        }
        let index = (now.since_start() / self.step()) as usize;
        self.values.resize(self.values.len().max(index + 1), 0);
        self.values[index] = (self.combine)(self.values[index], value);
    }

    #[must_use]
    pub fn in_steps_of_at_least(mut self, step: Picos) -> Self {
        while self.step() < step {
            self.double_step();
        }
        self
    }

    pub fn merge(&mut self, other: &Self) {
        while self.doublings < other.doublings {
            self.double_step();
        }
        for (index, &value) in (0..).zip(&other.values) {
            self.record(Time::ZERO + other.step() * index, value);
        }
    }

    fn double_step(&mut self) {
        self.doublings += 1;
        self.values = self.values.chunks(2).map(|pair| pair.iter().copied().fold(0, self.combine)).collect();
    }
}
