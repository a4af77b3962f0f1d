//! Whether the fabric carries the load that a workload offers. `Load` is the JSON format.
//!
//! If more is offered than is carried, each operation waits for the excess that came before it. Latency then rises in a
//! straight line with the time at which an operation falls due, and the line's slope is offered / carried - 1.

use serde::Serialize;

use crate::pod::{Outcome, Phase, Window};
use crate::units::{Picos, Time};
use crate::workload::Offer;

/// The shares of the operations, in the order in which they fall due, that bound three windows. The first tenth meets
/// empty queues, and during the last tenth the senders finish one by one.
const WINDOW_BOUNDS: [f64; 4] = [0.1, 0.37, 0.63, 0.9];

/// A smaller slope is an excess of less than a thousandth, which no run of ordinary length can tell from chance.
const MIN_SLOPE: f64 = 0.001;
/// Below this slope the fabric keeps up, even if a run is too short to show that the rise is chance.
const MAX_HARMLESS_SLOPE: f64 = 0.005;

/// Latency must rise by this share from the first window to the last, and by more in a run of few operations.
const MIN_GROWTH: f64 = 0.05;
/// Divided by the root of the number of operations, this is the growth that chance alone rarely reaches.
const CHANCE_GROWTH: f64 = 10.0;
/// The last sender's arrivals rarely end more than so many standard deviations after the mean sender's.
const CHANCE_DEVIATIONS: f64 = 4.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    /// Both are shares of the senders' port rates.
    pub offered: f64,
    pub carried: f64,
    /// Whether the queues have stopped growing. `None` if the run is too short to tell.
    pub settled: Option<bool>,
}

impl Load {
    /// `operations` are those of one workload, which ended at `end`. `round_trip` is an estimate for an idle pod.
    /// It gives `None` if the workload did not do all its work.
    pub fn of(offer: Offer, operations: &Phase, end: Time, round_trip: Picos, outcome: &Outcome) -> Option<Self> {
        if outcome.stalled || outcome.halted || operations.failed() > 0 {
            return None;
        }
        let (slope, settled) = match operations.trend.windows(WINDOW_BOUNDS) {
            Some(windows) => judge_trend(windows, operations.completed),
            None => judge_end(offer, end.0.saturating_sub(round_trip.0) as f64),
        };
        // No fabric carries more than its ports' rates, however short the run.
        let is_overloaded = settled == Some(false) || offer.load > 1.0;
        if !is_overloaded {
            return Some(Self { offered: offer.load, carried: offer.load, settled });
        }
        let carried = (offer.load / (1.0 + slope.max(0.0))).min(1.0);
        Some(Self { offered: offer.load, carried, settled: Some(false) })
    }

    /// Says how much is carried, unless all is.
    pub fn shortfall(self) -> Option<String> {
        let Self { offered, carried, settled } = self;
        let decimals = if carried < 0.1 { 4 } else { 3 };
        (settled == Some(false)).then(|| {
            format!("the load of {offered} is not carried, since only about {carried:.decimals$} gets through")
        })
    }

    pub fn warning(self, has_latencies: bool) -> Option<String> {
        let latencies =
            if has_latencies { "; the latencies have not settled, and grow with `workload.count`" } else { "" };
        Some(format!("{}{latencies}; for a steady state, lower `workload.load`", self.shortfall()?))
    }
}

/// The slope of latency against time, and whether it shows the queues to have settled.
fn judge_trend([first, middle, last]: [Window; 3], operations: u64) -> (f64, Option<bool>) {
    let rise = last.latency - first.latency;
    let slope = rise / (last.due - first.due);
    // One burst of replays, or a fault, lifts only one window.
    let is_steady = (middle.latency - first.latency).min(last.latency - middle.latency) > rise / 5.0;
    let beyond_chance = MIN_GROWTH.max(CHANCE_GROWTH / (operations as f64).sqrt());
    let settled = if !is_steady || slope < MIN_SLOPE {
        Some(true)
    } else if rise > beyond_chance * first.latency {
        Some(false)
    } else {
        (slope < MAX_HARMLESS_SLOPE).then_some(true)
    };
    (slope, settled)
}

/// The same for a run without latencies, from the picoseconds that its last sender took.
fn judge_end(offer: Offer, taken: f64) -> (f64, Option<bool>) {
    let excess = taken / offer.duration.0.max(1) as f64 - 1.0;
    let chance = CHANCE_DEVIATIONS / (offer.count as f64).sqrt();
    let settled =
        if excess > chance + MAX_HARMLESS_SLOPE { Some(false) } else { (excess < MIN_GROWTH).then_some(true) };
    (excess, settled)
}
