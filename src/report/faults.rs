//! The rows and the charts of a run with faults.

use super::format::{significant, time};
use super::table::Rows;
use crate::study::{FaultFigures, Figures};
use flitwise_base::support::text::printable;
use flitwise_simulator::pod::Event;

/// The JSON has the rest.
const MAX_FAULTS: usize = 8;
const CHART_WIDTH: usize = 64;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

const EVENTS: [(Event, &str); 9] = [
    (Event::Replay, "link replays"),
    (Event::LinkDown, "ports that went down"),
    (Event::Resend, "frames resent from end to end"),
    (Event::Failover, "failovers"),
    (Event::FailedConnection, "failed connections"),
    (Event::Error, "responses with an error"),
    (Event::Timeout, "transactions timed out"),
    (Event::Isolation, "stations isolated"),
    (Event::Recovery, "management's calls"),
];

pub fn rows(rows: &mut Rows, runs: &[&Figures]) {
    for (index, FaultFigures { kind, at_ns, .. }) in runs[0].faults.iter().enumerate().take(MAX_FAULTS) {
        rows.section(&format!("Fault {}: {} at {}", index + 1, kind.name(), time(*at_ns)));
        rows.row("  time to detect", |run| run.faults[index].time_to_detect_ns.map_or("-".into(), time));
        rows.row("  time to recover", |run| match &run.faults[index] {
            FaultFigures { time_to_recover_ns: Some(nanos), .. } => time(*nanos),
            FaultFigures { time_to_detect_ns: Some(_), .. } => "not in the run".into(),
            _ => "-".into(),
        });
        for (event, label) in EVENTS {
            let count =
                |run: &Figures| run.faults[index].events.iter().find(|own| own.event == event).map(|own| own.count);
            if runs.iter().any(|run| count(run).is_some()) {
                rows.row(&format!("  {label}"), |run| count(run).unwrap_or(0).to_string());
            }
        }
    }
}

/// A line for each run. They share the scale of goodput, and not that of time.
pub fn charts(runs: &[&Figures]) -> String {
    let width = runs.iter().map(|run| run.title().chars().count()).max().unwrap_or(0);
    let mean = |steps: &[f64]| steps.iter().sum::<f64>() / steps.len() as f64;
    let coarse = |rates: &[f64]| Vec::from_iter(rates.chunks(rates.len().div_ceil(CHART_WIDTH).max(1)).map(mean));
    let all: Vec<_> =
        runs.iter().filter_map(|run| Some((run, coarse(&run.goodput_over_time.as_ref()?.pod_gbps)))).collect();
    let peak = all.iter().flat_map(|(_, rates)| rates).copied().fold(0.0, f64::max);
    let bar = |&rate: &f64| if rate == 0.0 { '.' } else { BARS[(7.0 * rate / peak).round() as usize] };
    let chart = |(run, rates): &(&&Figures, Vec<f64>)| {
        let (name, bars) = (printable(run.title()), rates.iter().map(bar).collect::<String>());
        format!("\n  {name:width$}  {bars:CHART_WIDTH$}  {}", time(run.completion_ns))
    };
    let lines: String = all.iter().map(chart).collect();
    if lines.is_empty() {
        lines
    } else {
        format!(
            "\n\nGoodput of the pod, up to {} Gb/s, from the start to the end of each run{lines}",
            significant(peak)
        )
    }
}
