//! Ends a stream of steady traffic early.

use flitwise_base::transaction::{Driver, DriverCapabilities, Operation, Signal, Status};
use flitwise_base::units::Time;

/// A driver of steady traffic that issues only its first operations.
pub struct Shortened {
    pub driver: Box<dyn Driver>,
    /// The number of operations that it may still issue.
    pub remaining: u64,
}

impl Driver for Shortened {
    fn capabilities(&self) -> DriverCapabilities {
        self.driver.capabilities()
    }

    fn next_deadline(&self) -> Time {
        if self.remaining == 0 { Time::NEVER } else { self.driver.next_deadline() }
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        let operation = self.driver.poll(now)?;
        self.remaining -= 1;
        Some(operation)
    }

    fn is_exhausted(&self) -> bool {
        self.remaining == 0 || self.driver.is_exhausted()
    }

    fn on_completed(&mut self, now: Time, label: u32, status: Status, signals: &mut Vec<Signal>) {
        self.driver.on_completed(now, label, status, signals);
    }
}
