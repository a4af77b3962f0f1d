//! Renders each port's counters as CSV and JSON.

use serde_json::{Value, json};

use super::grid::Grid;
use crate::study::Figures;

/// The counters of every port, by virtual channel (VC): what it sent, and what delayed it. A run at `flow` has none.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let run = flitwise::run(&scenario, &Default::default())?;
/// assert!(run.telemetry().to_csv().contains("credit_stalls"));
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Telemetry<'a>(pub(super) Vec<&'a Figures>);

const PORT_COLUMNS: [&str; 8] =
    ["device", "id", "port", "peer_device", "peer_id", "peer_port", "utilisation", "replays"];
const VC_COLUMNS: [&str; 8] =
    ["vc", "bytes", "queue_mean_bytes", "queue_max_bytes", "credit_stalls", "pauses", "held_ns", "ecn_marks"];

impl Telemetry<'_> {
    /// Returns whether only a sample of some run was simulated. Its counters and its timeline then cover that sample.
    pub fn has_sample(&self) -> bool {
        self.0.iter().any(|run| run.sample.is_some())
    }

    /// Returns the counters in the format of `--telemetry FILE.json`.
    pub fn to_json(&self) -> Value {
        let run = |run: &&Figures| {
            json!({
                "fabric": run.fabric,
                "partial": run.partial,
                "sample_share": run.sample.as_ref().map(|sample| sample.share),
                "completion_ns": run.sample.as_ref().map_or(run.completion_ns, |sample| sample.completion_ns),
                "ports": run.ports,
            })
        };
        json!({ "format": 1, "runs": self.0.iter().map(run).collect::<Value>() })
    }

    /// Returns the counters as CSV, with a row for each VC that was used, and one row for a port that used none.
    /// `utilisation` and `replays` belong to the whole port, and appear only on its first row.
    pub fn to_csv(&self) -> String {
        let mut grid = Grid::new("fabric", PORT_COLUMNS.into_iter().chain(VC_COLUMNS));
        for run in &self.0 {
            for port in &run.ports {
                let row_count = port.vcs.len().max(1);
                let mut port = json!(port);
                for index in 0..row_count {
                    let port_cells = PORT_COLUMNS.map(|name| cell(&port[name]));
                    let vc_cells = VC_COLUMNS.map(|name| cell(&port["vcs"][index][name]));
                    grid.row(&run.fabric, port_cells.into_iter().chain(vc_cells));
                    port["utilisation"] = Value::Null;
                    port["replays"] = Value::Null;
                }
            }
        }
        grid.to_csv()
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
