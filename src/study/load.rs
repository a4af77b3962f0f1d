//! Whether the fabric carries the load that a workload offers. `Load` is the JSON format.
//!
//! If more is offered than is carried, each operation waits for the excess that came before it. Latency then rises in a
//! straight line with the time at which an operation falls due, and the line's slope is offered / carried - 1.

use serde::Serialize;

use flitwise_base::units::{Picos, Time};
use flitwise_simulator::pod::{Outcome, Phase, Window};
use flitwise_workload::Offer;

/// The shares of the operations, in the order in which they fall due, that bound three windows. The first tenth meets
/// empty queues, and during the last tenth the senders finish one by one.
const WINDOW_BOUNDS: [f64; 4] = [0.1, 0.37, 0.63, 0.9];

/// A smaller slope is an excess of less than a thousandth, which no run of ordinary length can tell from chance.
const MIN_SLOPE: f64 = 0.001;
/// Even a queue that keeps up drifts like a random walk. Over the root of a sender's count, these are the slope that the
/// drift has on average near capacity, and three times its deviation for one sender.
const DRIFT: f64 = 0.7;
const DRIFT_SPREAD: f64 = 3.0;
/// A load counts as carried only if the backlog is less than this share of the time in which it arrives.
const MAX_BACKLOG: f64 = 0.01;

/// Latency must rise by this share from the first window to the last, and by more in a run of few operations.
const MIN_GROWTH: f64 = 0.05;
/// Divided by the root of the number of operations, this is the growth that chance alone rarely reaches.
const CHANCE_GROWTH: f64 = 10.0;
/// The last sender's arrivals rarely end more than so many standard deviations after the mean sender's.
const CHANCE_DEVIATIONS: f64 = 4.5;
/// Nor, if it has only a few operations, later by more than so many of its mean gaps.
const CHANCE_GAPS: f64 = 10.0;
/// Queues have had no time to settle in fewer round trips than this.
const MIN_ROUND_TRIPS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    /// Both are shares of the senders' port rates. What is carried is known only if `settled` is.
    pub offered: f64,
    pub carried: Option<f64>,
    /// Whether the queues have stopped growing. `None` if the run is too short, or too unsteady, to tell.
    pub settled: Option<bool>,
}

/// What one test finds.
#[derive(Clone, Copy)]
enum Finding {
    Settled,
    Unclear,
    /// So much more is offered than is carried, as a share of what is carried.
    Excess(f64),
}

impl Load {
    /// `operations` are those of one workload, which ended at `end`. `round_trip` is an estimate for an idle pod.
    /// It gives `None` if the workload did not do all its work.
    pub fn of(offer: Offer, operations: &Phase, end: Time, round_trip: Picos, outcome: &Outcome) -> Option<Self> {
        if outcome.stalled || outcome.halted || operations.failed() > 0 {
            return None;
        }
        let latencies = operations.latency.summary();
        let round_trip = latencies.map_or(round_trip, |[least, ..]| least);
        let backlog = latencies.map_or(0, |[least, mean, _]| (mean - least).0) as f64 / offer.duration.0.max(1) as f64;
        let by_end = judge_end(offer, end.0.saturating_sub(round_trip.0) as f64);
        let windows = operations.trend.windows(WINDOW_BOUNDS);
        let by_trend = windows.map(|windows| judge_trend(windows, offer, operations.completed));
        let finding = match (by_trend, by_end) {
            (Some(Finding::Excess(excess)), _) | (_, Finding::Excess(excess)) => Finding::Excess(excess),
            // No fabric carries more than its ports' rates, however short the run.
            _ if offer.load > 1.0 => Finding::Excess(0.0),
            _ if offer.duration < round_trip * MIN_ROUND_TRIPS || backlog > MAX_BACKLOG => Finding::Unclear,
            _ => by_trend.unwrap_or(by_end),
        };
        let (carried, settled) = match finding {
            Finding::Settled => (Some(offer.load), Some(true)),
            Finding::Unclear => (None, None),
            Finding::Excess(excess) => (Some((offer.load / (1.0 + excess)).min(1.0)), Some(false)),
        };
        Some(Self { offered: offer.load, carried, settled })
    }

    /// Says how much is carried, if that is less than is offered.
    pub fn shortfall(self) -> Option<String> {
        let carried = self.carried.filter(|_| self.settled == Some(false))?;
        let decimals = if carried < 0.1 { 4 } else { 3 };
        Some(format!("the load of {} is not carried, since only about {carried:.decimals$} gets through", self.offered))
    }

    pub fn warning(self, has_latencies: bool) -> Option<String> {
        let latencies =
            if has_latencies { "; the latencies have not settled, and grow with `workload.count`" } else { "" };
        Some(format!("{}{latencies}; for a steady state, lower `workload.load`", self.shortfall()?))
    }
}

/// Judges by the slope of latency against time.
fn judge_trend([first, middle, last]: [Window; 3], offer: Offer, operations: u64) -> Finding {
    let rise = last.latency - first.latency;
    let slope = rise / (last.due - first.due);
    // One burst of replays, or a late fault, lifts only one window.
    let is_steady = (middle.latency - first.latency).min(last.latency - middle.latency) > rise / 5.0;
    let is_beyond_chance = rise > MIN_GROWTH.max(CHANCE_GROWTH / (operations as f64).sqrt()) * first.latency;
    let drift = DRIFT / (offer.count as f64).sqrt() + DRIFT_SPREAD / (operations as f64).sqrt();
    if slope < MIN_SLOPE {
        Finding::Settled
    } else if is_steady && is_beyond_chance && slope > drift {
        Finding::Excess(slope)
    } else if is_beyond_chance || is_steady && slope > MAX_BACKLOG / 2.0 {
        Finding::Unclear
    } else {
        Finding::Settled
    }
}

/// Judges by the picoseconds that the last sender took, which needs no latencies.
fn judge_end(offer: Offer, taken: f64) -> Finding {
    let excess = taken / offer.duration.0.max(1) as f64 - 1.0;
    let count = offer.count as f64;
    if excess > CHANCE_DEVIATIONS / count.sqrt() + CHANCE_GAPS / count + MAX_BACKLOG {
        Finding::Excess(excess)
    } else if excess < MAX_BACKLOG {
        Finding::Settled
    } else {
        Finding::Unclear
    }
}
