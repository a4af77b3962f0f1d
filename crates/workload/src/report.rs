//! What a workload of compute and collectives reports about a run.

use flitwise_base::units::{Picos, Time};
use flitwise_cluster::Rank;
use serde::Serialize;

use crate::collective::CollectivePlan;
use crate::collective_kind::Collective;
use crate::job::StepSplit;

/// Says where the time of a run went.
#[derive(Clone, Debug, Default)]
pub struct WorkloadReport {
    /// The figures of each kind of call, sorted by collective, number of ranks and size.
    pub collectives: Vec<CollectiveFigures>,
    /// The shares of compute, communication and waiting, if there was any compute.
    pub breakdown: Option<Breakdown>,
    /// What each kind of communication adds to the run, if its groups have purposes.
    pub split: Option<StepSplit>,
    /// The time that the run would take without the dependencies that a reader guessed, if it guessed any.
    pub fully_overlapped: Option<Picos>,
    /// The number of elements of results that were checked and found right. Only `wire` checks any.
    pub checked: u64,
    /// A message for each of the first few ranks that got a wrong result.
    pub problems: Vec<String>,
    /// What the ranks did, for the timeline. A long list is cut short. A pod then has only its lowest ranks, and
    /// a cluster has only the first activities of one rank of each class.
    pub activities: Vec<Activity>,
    /// The number of activities before the list was cut short.
    pub all_activities: usize,
}

/// A stretch of time in which a rank computed or took part in a collective.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub rank: Rank,
    /// The call that the rank took part in, or `None` for compute.
    pub call: Option<ReportedCall>,
    pub start: Time,
    pub end: Time,
}

/// The collective and the size under which a result lists a call.
#[derive(Clone, Copy, Debug)]
pub struct ReportedCall {
    pub collective: Collective,
    pub size_bytes: u64,
}

/// How a call is carried out, in the terms of a result.
#[derive(Clone, Copy, Debug)]
pub struct CallMethod {
    pub ranks: u32,
    pub algorithm: &'static str,
    pub framing: &'static str,
    pub slices: u32,
}

impl CallMethod {
    pub(crate) fn of(plan: &CollectivePlan) -> Self {
        Self {
            ranks: plan.shape.members,
            algorithm: plan.source.name(),
            framing: plan.framing.name(),
            slices: plan.slices,
        }
    }
}

/// The figures of all the calls that have one collective, number of ranks, size and algorithm.
#[derive(Clone, Debug, Serialize)]
pub struct CollectiveFigures {
    pub collective: Collective,
    pub ranks: u32,
    pub size_bytes: u64,
    pub algorithm: &'static str,
    pub framing: &'static str,
    pub slices: u32,
    pub count: u64,
    /// The time from when the last member starts a call until the last member ends it.
    pub time_ns: TimeSpread,
    pub algbw_gbytes_per_s: f64,
    pub busbw_gbytes_per_s: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimeSpread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

/// The mean times of the ranks, in nanoseconds. All but `overlap` add up to the time at which the last rank ends.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Breakdown {
    pub compute: f64,
    /// The communication that no compute overlaps.
    pub exposed_communication: f64,
    /// The communication that compute overlaps.
    pub overlap: f64,
    /// The time spent waiting for other ranks, as in the bubble of a pipeline.
    pub waiting: f64,
}
