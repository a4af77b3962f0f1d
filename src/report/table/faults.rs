//! The rows and the text charts of a run with faults.

use flitwise_base::config::Choice;
use flitwise_base::support::text::printable;
use flitwise_simulator::pod::FaultReaction;

use super::rows::Rows;
use crate::report::format::{gbps, time, time_or_dash};
use crate::study::{FaultFigures, Figures};

/// A table shows at most this many faults. The JSON has all of them.
const MAX_FAULTS: usize = 8;
/// The most characters in one chart.
const CHART_WIDTH: usize = 64;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The events that a table counts, with their labels.
const EVENTS: [(FaultReaction, &str); 9] = [
    (FaultReaction::Replay, "link replays"),
    (FaultReaction::LinkDown, "ports that went down"),
    (FaultReaction::Resend, "end-to-end retransmissions"),
    (FaultReaction::Failover, "failovers"),
    (FaultReaction::FailedConnection, "failed connections"),
    (FaultReaction::Error, "responses with an error"),
    (FaultReaction::Timeout, "transactions timed out"),
    (FaultReaction::Isolation, "stations isolated"),
    (FaultReaction::Recovery, "fabric-manager recoveries"),
];

/// Adds a section for each fault.
pub fn add_faults(rows: &mut Rows) {
    // The faults of a cluster hold from the start, so nothing reacts to them.
    if rows.first().cluster.is_some() {
        return;
    }
    for (index, FaultFigures { kind, at_ns, .. }) in rows.first().faults.iter().enumerate().take(MAX_FAULTS) {
        rows.section(&format!("Fault {}: {} at {}", index + 1, kind.name(), time(*at_ns)));
        rows.row("  time to detect", |run| time_or_dash(run.faults[index].time_to_detect_ns));
        rows.row("  time to recover", |run| match &run.faults[index] {
            FaultFigures { time_to_recover_ns: Some(nanos), .. } => time(*nanos),
            FaultFigures { time_to_detect_ns: Some(_), .. } => "not recovered".into(),
            _ => "-".into(),
        });
        for (event, label) in EVENTS {
            let count = |run: &Figures| Some(run.faults[index].events.iter().find(|seen| seen.event == event)?.count);
            if rows.any(|run| count(run).is_some()) {
                rows.row(&format!("  {label}"), |run| count(run).unwrap_or(0));
            }
        }
    }
}

/// Draws each run's goodput over time as one line of bars. The lines share the scale of goodput, but not that of time.
pub fn goodput_charts(runs: &[&Figures]) -> String {
    let charts = Vec::from_iter(
        runs.iter().filter_map(|run| Some((run, fit_to_chart(&run.goodput_over_time.as_ref()?.pod_gbps)))),
    );
    if charts.is_empty() {
        return String::new();
    }
    let name_width = runs.iter().map(|run| run.title().chars().count()).max().unwrap_or(0);
    let peak = charts.iter().flat_map(|(_, rates)| rates).copied().fold(0.0, f64::max);
    let bar = |&rate: &f64| if rate == 0.0 { '.' } else { BARS[(7.0 * rate / peak).round() as usize] };
    let mut text = format!("\n\nGoodput of the pod, up to {}, from the start to the end of each run", gbps(peak));
    for (run, rates) in charts {
        let name = printable(run.title());
        let bars: String = rates.iter().map(bar).collect();
        text += &format!("\n  {name:name_width$}  {bars:CHART_WIDTH$}  {}", time(run.completion_ns));
    }
    text
}

/// Averages neighbouring rates, so that there are no more than a chart can show.
fn fit_to_chart(rates: &[f64]) -> Vec<f64> {
    let per_bar = rates.len().div_ceil(CHART_WIDTH).max(1);
    rates.chunks(per_bar).map(|group| group.iter().sum::<f64>() / group.len() as f64).collect()
}
