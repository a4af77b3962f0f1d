//! Each port's counters, as CSV and JSON.

use serde_json::{Value, json};

use super::grid::Grid;
use crate::study::Figures;

/// What every port sent and what held it up, by VC. A run at `flow` has none.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let run = flitwise::run(&scenario, &Default::default())?;
/// assert!(run.telemetry().to_csv().contains("credit_stalls"));
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Telemetry<'a>(pub(super) Vec<&'a Figures>);

const OF_PORT: [&str; 8] = ["device", "id", "port", "peer_device", "peer_id", "peer_port", "utilisation", "replays"];
const OF_VC: [&str; 8] =
    ["vc", "bytes", "queue_mean_bytes", "queue_max_bytes", "credit_stalls", "pauses", "held_ns", "ecn_marks"];

impl Telemetry<'_> {
    /// In the format of `--telemetry FILE.json`.
    pub fn to_json(&self) -> Value {
        let run = |run: &&Figures| json!({ "fabric": run.fabric, "partial": run.partial, "completion_ns": run.completion_ns, "ports": run.ports });
        json!({ "format": 1, "runs": self.0.iter().map(run).collect::<Value>() })
    }

    /// A row for each VC that was used, or one for a port that used none. The port's own figures are on its first row.
    pub fn to_csv(&self) -> String {
        let mut grid = Grid::new("fabric", OF_PORT.into_iter().chain(OF_VC));
        for (fabric, mut port) in self.0.iter().flat_map(|run| run.ports.iter().map(|port| (&run.fabric, json!(port))))
        {
            for index in 0..port["vcs"].as_array().map_or(0, Vec::len).max(1) {
                let own = OF_VC.map(|name| cell(&port["vcs"][index][name]));
                grid.row(fabric, OF_PORT.map(|name| cell(&port[name])).into_iter().chain(own));
                (port["utilisation"], port["replays"]) = (Value::Null, Value::Null);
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
