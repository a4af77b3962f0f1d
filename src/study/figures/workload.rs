//! The figures of one workload and of its phases.

use flitwise_base::units::{Picos, Time};
use flitwise_simulator::pod::{Outcome, Phase, WorkloadEnd};
use flitwise_workload::{Breakdown, CollectiveFigures, JobFigures, TraceSummary, WorkloadReport};
use serde::Serialize;

use super::load::Load;
use super::operations::{Operations, goodput_gbps, merge_phases};
use crate::study::experiment::{Experiment, WorkloadInstance};

#[derive(Clone, Debug, Serialize)]
pub struct WorkloadFigures {
    pub name: String,
    pub completion_ns: f64,
    /// The mean goodput of one of the workload's senders.
    pub goodput_gbps: f64,
    pub load: Option<Load>,
    /// The operations of all its phases together, without fences and flags.
    #[serde(flatten)]
    pub whole: Operations,
    #[serde(flatten)]
    pub graph: GraphFigures,
    pub phases: Vec<PhaseFigures>,
}

/// The figures that only a graph of computation and communication has, such as a trace or a series of collectives.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GraphFigures {
    pub job: Option<JobFigures>,
    pub trace: Option<TraceSummary>,
    pub collectives: Vec<CollectiveFigures>,
    pub breakdown_ns: Option<Breakdown>,
    /// The completion time if no computation waited for communication. It is given only if the reader of the trace had
    /// to guess those dependencies.
    pub fully_overlapped_ns: Option<f64>,
    pub trace_notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PhaseFigures {
    pub name: &'static str,
    /// Whether the phase consists of fences or flags, which the totals of a workload leave out.
    pub synchronisation: bool,
    pub start_ns: f64,
    pub end_ns: f64,
    pub goodput_gbps: f64,
    #[serde(flatten)]
    pub totals: Operations,
}

/// One workload's share of a run's outcome.
pub struct WorkloadRun<'a> {
    pub instance: &'a WorkloadInstance,
    /// The workload's phases. Those that carry its data come first, and those of fences and flags follow.
    phases: &'a [Phase],
    /// The phases that carry its data, added up.
    pub operations: Phase,
    /// Whether any of its operations failed, including fences and flags.
    has_failures: bool,
    /// The workload's own report. It is empty after a failure, because the times of collectives that lost part of their
    /// data would mislead.
    pub report: WorkloadReport,
    /// The number of accelerators that issued operations for it.
    pub senders: usize,
    pub end: Time,
}

impl<'a> WorkloadRun<'a> {
    /// Picks out the workload with the given index in `experiment.workloads`.
    pub fn new(experiment: &'a Experiment, outcome: &'a Outcome, index: usize) -> Self {
        let instance = &experiment.workloads[index];
        let first_phase = usize::from(experiment.layout.placements[index].first_phase);
        let phases = &outcome.phases[first_phase..][..instance.info.all_phases()];
        let has_failures = phases.iter().any(|phase| phase.failed() > 0);
        let WorkloadEnd { at: end, senders } = outcome.workloads[index];
        Self {
            instance,
            phases,
            operations: merge_phases(&phases[..instance.info.counted_phases()]),
            has_failures,
            report: if has_failures { WorkloadReport::default() } else { instance.report() },
            senders,
            end,
        }
    }

    /// Returns the workload's operations. If it has moved all of its payload, only the user's data in that is counted.
    pub fn user_operations(&self) -> Phase {
        let info = &self.instance.info;
        let mut operations = self.operations.clone();
        let moved_all = info.payload.is_some_and(|payload| payload.0 == operations.payload);
        if moved_all && let Some(user_bytes) = info.user_bytes {
            operations.payload = user_bytes.delivered;
        }
        operations
    }

    /// Returns how many bytes of the user's data the workload issued.
    pub fn issued_user_bytes(&self) -> u64 {
        self.instance.info.user_bytes.map_or(self.operations.payload, |user_bytes| user_bytes.issued)
    }

    /// Describes the difference, if no operation failed and yet the delivered payload is not the workload's.
    pub fn payload_mismatch(&self) -> Option<String> {
        let expected = self.instance.info.payload?.0;
        let delivered = self.operations.payload;
        (!self.has_failures && delivered != expected)
            .then(|| format!("{delivered} B were delivered of the workload's {expected} B"))
    }

    /// Works out the workload's figures. `round_trip` is an estimate for an idle pod.
    pub fn figures(&self, round_trip: Picos, outcome: &Outcome) -> WorkloadFigures {
        let info = &self.instance.info;
        let operations = self.user_operations();
        let (data_phases, synchronisation_phases) = self.phases.split_at(info.counted_phases());
        let mut phases = Vec::new();
        let mut previous_end = Time::ZERO;
        for (index, (name, phase)) in info.phases.iter().zip(data_phases).enumerate() {
            let mut phase = phase.clone();
            if info.has_consecutive_phases {
                phase.start = previous_end;
                phase.end = data_phases.get(index + 1).map_or(self.end, |next| next.start.min(self.end));
                previous_end = phase.end;
            }
            phases.push(self.phase_figures(name, &phase, outcome));
        }
        for (name, phase) in info.synchronisation.iter().zip(synchronisation_phases) {
            phases.push(PhaseFigures { synchronisation: true, ..self.phase_figures(name, phase, outcome) });
        }
        WorkloadFigures {
            name: self.instance.name().into(),
            completion_ns: self.end.since_start().as_nanos(),
            goodput_gbps: goodput_gbps(operations.payload, self.end.since_start(), self.senders),
            load: info.offer.and_then(|offer| Load::of(offer, &operations, self.end, round_trip, outcome)),
            whole: Operations::of(&operations, outcome),
            graph: GraphFigures {
                job: info.job.as_ref().zip(self.report.split).map(|(plan, split)| plan.figures(split)),
                trace: info.trace.clone(),
                collectives: self.report.collectives.clone(),
                breakdown_ns: self.report.breakdown,
                fully_overlapped_ns: self.report.fully_overlapped.map(Picos::as_nanos),
                trace_notes: info.notes.clone(),
            },
            phases,
        }
    }

    fn phase_figures(&self, name: &'static str, phase: &Phase, outcome: &Outcome) -> PhaseFigures {
        // A phase without operations has no start.
        let start = phase.start.min(phase.end);
        PhaseFigures {
            name,
            synchronisation: false,
            start_ns: start.since_start().as_nanos(),
            end_ns: phase.end.since_start().as_nanos(),
            goodput_gbps: goodput_gbps(phase.payload, phase.end - start, self.senders),
            totals: Operations::of(phase, outcome),
        }
    }
}
