//! A quantity over time, in steps that double as the run grows. It merges exactly, in any order.

use flitwise_base::units::{Picos, Time};

#[derive(Clone, Debug)]
pub struct Series {
    doublings: u32,
    most_steps: u64,
    combine: fn(u64, u64) -> u64,
    pub values: Vec<u64>,
}

impl Default for Series {
    fn default() -> Self {
        Self::sums(128)
    }
}

impl Series {
    pub fn sums(most_steps: u64) -> Self {
        Self { doublings: 0, most_steps, combine: u64::saturating_add, values: Vec::new() }
    }

    pub fn peaks(most_steps: u64) -> Self {
        Self { combine: u64::max, ..Self::sums(most_steps) }
    }

    pub fn step(&self) -> Picos {
        Picos::from_nanos(125 << self.doublings)
    }

    pub fn record(&mut self, now: Time, value: u64) {
        while now.since_start() / self.step() >= self.most_steps {
            self.double();
        }
        let index = (now.since_start() / self.step()) as usize;
        self.values.resize(self.values.len().max(index + 1), 0);
        self.values[index] = (self.combine)(self.values[index], value);
    }

    #[must_use]
    pub fn in_steps_of_at_least(mut self, step: Picos) -> Self {
        while self.step() < step {
            self.double();
        }
        self
    }

    fn double(&mut self) {
        self.doublings += 1;
        self.values = self.values.chunks(2).map(|pair| pair.iter().copied().fold(0, self.combine)).collect();
    }

    pub fn merge(&mut self, other: &Self) {
        while self.doublings < other.doublings {
            self.double();
        }
        (0..).zip(&other.values).for_each(|(index, &value)| self.record(Time::ZERO + other.step() * index, value));
    }
}
