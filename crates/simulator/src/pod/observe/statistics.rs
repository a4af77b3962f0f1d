//! What is measured of operations. Everything here merges exactly, in any order.

use flitwise_base::transaction::Status;
use flitwise_base::units::{Picos, Time};

use crate::pod::observe::distribution::Distribution;
use crate::pod::observe::split::LatencySplits;
use crate::pod::observe::trend::Trend;

/// The instants in the life of an operation that succeeded.
pub struct OperationTimes {
    pub due: Time,
    /// The time when the last of the operation's transactions left its port.
    pub departed: Time,
    /// The time when the last of the operation's transactions reached the target.
    pub delivered: Time,
    pub completed: Time,
}

/// The statistics of the operations in one phase of a workload.
#[derive(Clone)]
pub struct Phase {
    /// The number of operations that drivers have handed over.
    pub issued: u64,
    /// The number of operations that have succeeded.
    pub completed: u64,
    /// The number of operations that have failed with each status, in the order of `Status::FAILURES`.
    pub failures: [u64; Status::FAILURES.len()],
    pub transactions: u64,
    /// The bytes of the transactions that have succeeded.
    pub payload: u64,
    /// The time when the first operation fell due.
    pub start: Time,
    /// The time when the last operation ended.
    pub end: Time,
    /// The time when the last of the operations that succeeded fell due.
    pub last_due: Time,
    /// The time from when an operation falls due until it completes.
    pub latency: Distribution,
    /// The time from when an operation falls due until it has reached its target.
    pub delivery: Distribution,
    /// The part of the latency before the operation has left its source.
    pub source_wait: Distribution,
    /// The part of the latency after the operation has left its source.
    pub in_fabric: Distribution,
    pub splits: LatencySplits,
    pub trend: Trend,
}

impl Default for Phase {
    fn default() -> Self {
        Self {
            issued: 0,
            completed: 0,
            failures: [0; Status::FAILURES.len()],
            transactions: 0,
            payload: 0,
            start: Time::NEVER,
            end: Time::ZERO,
            last_due: Time::ZERO,
            latency: Distribution::default(),
            delivery: Distribution::default(),
            source_wait: Distribution::default(),
            in_fabric: Distribution::default(),
            splits: LatencySplits::default(),
            trend: Trend::default(),
        }
    }
}

impl Phase {
    /// Records an operation that has succeeded.
    #[inline(always)]
    pub fn record(&mut self, OperationTimes { due, departed, delivered, completed }: OperationTimes) {
        // A corrupted stream can bring a response with another's sideband, whose times may lie outside the operation's.
        let departed = departed.max(due).min(completed);
        let delivered = delivered.max(due).min(completed);
        self.completed += 1;
        self.last_due = self.last_due.max(due);
        self.latency.record(completed - due);
        self.trend.record(due, completed - due);
        self.delivery.record(delivered - due);
        self.source_wait.record(departed - due);
        self.in_fabric.record(completed - departed);
    }

    /// Records an operation that has succeeded and of which only the latency is known: a fence, or a posted write.
    pub fn record_latency(&mut self, latency: Picos) {
        self.completed += 1;
        self.latency.record(latency);
    }

    #[cold]
    pub fn record_failure(&mut self, status: Status) {
        if let Some(index) = Status::FAILURES.iter().position(|&(failure, _)| failure == status) {
            self.failures[index] += 1;
        }
    }

    /// The number of operations that have failed.
    pub fn failed(&self) -> u64 {
        self.failures.iter().sum()
    }

    pub fn merge(&mut self, other: &Self) {
        self.issued += other.issued;
        self.completed += other.completed;
        for (count, more) in self.failures.iter_mut().zip(other.failures) {
            *count += more;
        }
        self.transactions += other.transactions;
        self.payload += other.payload;
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.last_due = self.last_due.max(other.last_due);
        self.latency.merge(&other.latency);
        self.delivery.merge(&other.delivery);
        self.source_wait.merge(&other.source_wait);
        self.in_fabric.merge(&other.in_fabric);
        self.splits.merge(&other.splits);
        self.trend.merge(&other.trend);
    }
}
