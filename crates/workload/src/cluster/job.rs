//! The interface between a workload and the run of a cluster.

use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Time;
use flitwise_cluster::Stage;

use super::model::ClusterModel;
use crate::report::WorkloadReport;
use crate::workload::WorkloadInfo;

/// A workload that is ready to run on a cluster.
pub trait ClusterWorkload {
    /// Describes the workload. The fabric within a pod is configured from this.
    fn info(&self) -> WorkloadInfo;

    /// Works out the stages of all the workload's communication, and returns the job for one run.
    fn job<'a>(&'a self, model: &mut ClusterModel) -> Result<Box<dyn Job + 'a>, Diagnostic>;
}

/// Communication that runs from its start to its end without waiting for anything else, such as a collective.
#[derive(Clone)]
pub struct Work {
    /// There is at least one stage.
    pub stages: Arc<[Stage]>,
    /// The number of ranks that take part.
    pub ranks: u32,
    /// The phase of the workload that it counts towards.
    pub phase: u8,
    pub operations: u64,
    /// The user's bytes that it delivers.
    pub payload: u64,
}

/// Work that is to start at a time that is not in the past.
pub struct Start {
    pub work: Work,
    /// A number of the job's choice, by which it is told of the end.
    pub label: u64,
    pub at: Time,
}

/// One run of a workload. It is polled at time zero, at each of its deadlines, and after any of its work has finished.
pub trait Job {
    /// Returns the number of ranks that issue operations.
    fn senders(&self) -> u32;

    /// Returns when the job next has something to do on its own, such as the end of some compute.
    fn next_deadline(&self) -> Time {
        Time::NEVER
    }

    fn poll(&mut self, now: Time) -> Vec<Start>;

    fn on_finished(&mut self, now: Time, label: u64);

    fn share_done(&self) -> f64;

    /// Returns what the job has measured, or why it cannot end. It is called once, when nothing is left to run.
    fn report(&mut self) -> Result<WorkloadReport, Diagnostic> {
        Ok(WorkloadReport::default())
    }
}

/// The job whose pieces of work run one after another.
pub struct WorkInTurn {
    work: Vec<Work>,
    started: usize,
    finished: usize,
}

impl WorkInTurn {
    pub fn new(work: Vec<Work>) -> Self {
        Self { work, started: 0, finished: 0 }
    }
}

impl Job for WorkInTurn {
    fn senders(&self) -> u32 {
        self.work.iter().map(|work| work.ranks).max().unwrap_or(0)
    }

    fn poll(&mut self, now: Time) -> Vec<Start> {
        let Some(work) = self.work.get(self.started).filter(|_| self.started == self.finished) else {
            return Vec::new();
        };
        self.started += 1;
        vec![Start { work: work.clone(), label: 0, at: now }]
    }

    fn on_finished(&mut self, _now: Time, _label: u64) {
        self.finished += 1;
    }

    fn share_done(&self) -> f64 {
        self.finished as f64 / self.work.len() as f64
    }
}
