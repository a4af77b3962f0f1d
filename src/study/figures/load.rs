//! Decides whether the fabric carries the load that a workload offers.
//!
//! If more is offered than is carried, each operation waits for the excess that came before it. Latency then rises
//! linearly with the time at which an operation is due, and the slope of that line is offered / carried - 1.

use flitwise_base::config::KeyNames;
use flitwise_base::units::{Picos, Time};
use flitwise_simulator::pod::{Outcome, Phase, TrendWindow};
use flitwise_workload::OfferedLoad;
use flitwise_workload::keys::{COUNT, LOAD};
use serde::Serialize;

/// The bounds of the three windows in which latency is averaged, as shares of the operations in the order in which they
/// are due. The first tenth meets empty queues, and during the last tenth the senders finish one by one.
const WINDOW_BOUNDS: [f64; 4] = [0.1, 0.37, 0.63, 0.9];

/// A smaller slope means an excess of less than a thousandth, which no run of ordinary length can tell from chance.
const MIN_SLOPE: f64 = 0.001;
/// Even a queue that keeps up drifts like a random walk. Near capacity, the mean slope of that drift is this constant
/// divided by the square root of one sender's operations.
const DRIFT: f64 = 0.7;
/// Three standard deviations of the drift's slope are this constant divided by the square root of all the operations.
const DRIFT_SPREAD: f64 = 3.0;
/// A load counts as carried only if the backlog is less than this share of the time over which the load arrives.
const MAX_BACKLOG: f64 = 0.01;

/// In an overload, latency must rise by at least this share from the first window to the last.
const MIN_GROWTH: f64 = 0.05;
/// Chance alone rarely makes latency rise by this constant divided by the square root of the number of operations. A
/// run of few operations must show that much growth as well.
const CHANCE_GROWTH: f64 = 10.0;
/// The last sender's arrivals rarely end more than this many standard deviations after the mean sender's.
const CHANCE_DEVIATIONS: f64 = 4.5;
/// A sender with only a few operations rarely ends late by more than this many mean gaps between its arrivals.
const CHANCE_GAPS: f64 = 10.0;
/// Queues have had no time to settle in fewer round trips than this.
const MIN_ROUND_TRIPS: u64 = 4;

/// The load that a workload offers and the load that the fabric carries, as shares of the senders' port rates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    pub offered: f64,
    /// The carried load, which is known only if `settled` is.
    pub carried: Option<f64>,
    /// Whether the queues have stopped growing. It is `None` if the run is too short or too unsteady to tell.
    pub settled: Option<bool>,
}

/// The conclusion of one test for overload.
#[derive(Clone, Copy)]
enum QueueTrend {
    Settled,
    Unclear,
    /// The queues grow. `excess` is offered / carried - 1.
    Growing {
        excess: f64,
    },
}

impl Load {
    /// Judges the `operations` of one workload, which ended at `end`. `round_trip` is an estimate for an idle pod.
    /// Returns `None` if the workload did not do all of its work.
    pub fn of(offer: OfferedLoad, operations: &Phase, end: Time, round_trip: Picos, outcome: &Outcome) -> Option<Self> {
        if outcome.stalled || outcome.halted || operations.failed() > 0 {
            return None;
        }
        let latencies = operations.latency.summary();
        let round_trip = latencies.map_or(round_trip, |summary| summary.min);
        let mean_wait = latencies.map_or(0, |summary| (summary.mean - summary.min).0);
        let backlog = mean_wait as f64 / offer.duration.0.max(1) as f64;
        let by_end = judge_by_end(offer, end.0.saturating_sub(round_trip.0) as f64);
        let windows = operations.trend.windows(WINDOW_BOUNDS);
        let by_slope = windows.map(|windows| judge_by_slope(windows, offer, operations.completed));
        let trend = match (by_slope, by_end) {
            (Some(growing @ QueueTrend::Growing { .. }), _) | (_, growing @ QueueTrend::Growing { .. }) => growing,
            // No fabric carries more than its ports' rates, however short the run.
            _ if offer.load > 1.0 => QueueTrend::Growing { excess: 0.0 },
            _ if offer.duration < round_trip * MIN_ROUND_TRIPS || backlog > MAX_BACKLOG => QueueTrend::Unclear,
            _ => by_slope.unwrap_or(by_end),
        };
        let offered = offer.load;
        Some(match trend {
            QueueTrend::Settled => Self { offered, carried: Some(offered), settled: Some(true) },
            QueueTrend::Unclear => Self { offered, carried: None, settled: None },
            QueueTrend::Growing { excess } => {
                Self { offered, carried: Some((offered / (1.0 + excess)).min(1.0)), settled: Some(false) }
            }
        })
    }

    /// Says how much is carried, if that is less than is offered.
    pub fn shortfall(self) -> Option<String> {
        if self.settled != Some(false) {
            return None;
        }
        let carried = self.carried?;
        let decimals = if carried < 0.1 { 4 } else { 3 };
        Some(format!("the load of {} is not carried, since only about {carried:.decimals$} gets through", self.offered))
    }

    /// Returns a warning with a remedy, if less is carried than is offered. `names` are those of the workload's keys.
    pub fn overload_warning(self, has_latencies: bool, names: &KeyNames) -> Option<String> {
        let mut warning = self.shortfall()?;
        if has_latencies {
            warning += &format!("; the latencies have not settled, and grow with `{}`", names.of(&COUNT));
        }
        Some(format!("{warning}; for a steady state, lower `{}`", names.of(&LOAD)))
    }
}

/// Tests for overload by the slope of latency against time.
fn judge_by_slope([first, middle, last]: [TrendWindow; 3], offer: OfferedLoad, operations: u64) -> QueueTrend {
    let rise = last.latency - first.latency;
    let slope = rise / (last.due - first.due);
    // One burst of replays, or a late fault, lifts only one window.
    let is_steady = (middle.latency - first.latency).min(last.latency - middle.latency) > rise / 5.0;
    let is_beyond_chance = rise > MIN_GROWTH.max(CHANCE_GROWTH / (operations as f64).sqrt()) * first.latency;
    let drift = DRIFT / (offer.count as f64).sqrt() + DRIFT_SPREAD / (operations as f64).sqrt();
    if slope < MIN_SLOPE {
        QueueTrend::Settled
    } else if is_steady && is_beyond_chance && slope > drift {
        QueueTrend::Growing { excess: slope }
    } else if is_beyond_chance || is_steady && slope > MAX_BACKLOG / 2.0 {
        QueueTrend::Unclear
    } else {
        QueueTrend::Settled
    }
}

/// Tests for overload by the time that the last sender took. This test needs no latencies.
fn judge_by_end(offer: OfferedLoad, taken_picos: f64) -> QueueTrend {
    let excess = taken_picos / offer.duration.0.max(1) as f64 - 1.0;
    let count = offer.count as f64;
    if excess > CHANCE_DEVIATIONS / count.sqrt() + CHANCE_GAPS / count + MAX_BACKLOG {
        QueueTrend::Growing { excess }
    } else if excess < MAX_BACKLOG {
        QueueTrend::Settled
    } else {
        QueueTrend::Unclear
    }
}
