//! The result of one shortened run.

use crate::study::figures::{Figures, Load, Operations};

pub struct Sample {
    /// The share of each long workload's operations that the sample has, before rounding.
    pub scale: f64,
    /// The operations of each sender, for each workload that was shortened.
    pub counts: Vec<Option<u64>>,
    /// The mean time in which a sender's operations arrive, for each workload that has a load.
    pub arrivals_ns: Vec<Option<f64>>,
    pub figures: Figures,
}

/// What a sample has measured of one workload.
pub struct WorkloadSample<'a> {
    /// The operations of each sender, or 0 if the workload was not shortened.
    pub count: f64,
    pub completion_ns: f64,
    pub arrival_ns: Option<f64>,
    pub load: Option<Load>,
    pub operations: &'a Operations,
}

impl Sample {
    pub fn workload(&self, index: usize) -> WorkloadSample<'_> {
        let figures = &self.figures;
        // The figures of a single workload are at the top level.
        let in_mix = figures.workloads.get(index);
        WorkloadSample {
            count: self.counts[index].unwrap_or(0) as f64,
            completion_ns: in_mix.map_or(figures.completion_ns, |workload| workload.completion_ns),
            arrival_ns: self.arrivals_ns[index],
            load: in_mix.map_or(figures.load, |workload| workload.load),
            operations: in_mix.map_or(&figures.totals, |workload| &workload.whole),
        }
    }

    /// Returns whether nothing went wrong, and the pod had stopped reacting to its faults by the middle of the sample.
    pub fn is_steady(&self) -> bool {
        let figures = &self.figures;
        let mut events = figures.faults.iter().flat_map(|fault| &fault.events);
        figures.problems.is_empty()
            && !figures.aborted
            && figures.totals.operations.failed == 0
            && events.all(|event| event.last_ns < figures.completion_ns / 2.0)
    }
}

impl WorkloadSample<'_> {
    /// Returns whether the workload has a load and the fabric keeps up with it, or `None` if that is not known.
    pub fn is_carried(&self) -> Option<bool> {
        self.load?.settled
    }

    /// Returns the time that each further operation of a sender has taken, since an `earlier` and shorter sample.
    pub fn pace_ns(&self, earlier: &Self) -> f64 {
        (self.completion_ns - earlier.completion_ns) / (self.count - earlier.count)
    }
}
