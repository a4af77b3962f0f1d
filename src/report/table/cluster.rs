//! The rows about a cluster: how its time and its bytes divide between the pods and the network.

use super::rows::Rows;
use crate::report::format::{share, significant, time_or_dash};
use crate::study::{ClusterFigures, CommunicationTimes, Figures};

/// Adds the sections of a cluster, if any run is on one.
pub fn add_cluster(rows: &mut Rows) {
    if !rows.any(|run| run.cluster.is_some()) {
        return;
    }
    rows.section("What communication waits for");
    for (index, name) in CommunicationTimes::NAMES.into_iter().enumerate() {
        let nanos = |run: &Figures| Some(run.cluster.as_ref()?.communication_ns.parts()[index]);
        if rows.any(|run| nanos(run) > Some(0.0)) {
            rows.row(&format!("  {name}"), |run| time_or_dash(nanos(run)));
        }
    }

    let row = |rows: &mut Rows, label, cell: fn(&ClusterFigures) -> String| {
        rows.row(label, |run| run.cluster.as_ref().map_or("-".into(), cell));
    };
    rows.section("Bytes sent");
    row(rows, "  within the pods", |cluster| decimal_size(cluster.pod_bytes));
    row(rows, "  over the network", |cluster| decimal_size(cluster.network_bytes));
    rows.section("Use of the busiest");
    row(rows, "  link of a pod", |cluster| share(cluster.utilisation.pod_links));
    row(rows, "  NIC", |cluster| share(cluster.utilisation.nics));
    row(rows, "  uplink", |cluster| share(cluster.utilisation.uplinks));
}

/// Writes a number of bytes with three digits.
fn decimal_size(bytes: u64) -> String {
    let units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
    let power = bytes.max(1).ilog10() / 3;
    match power {
        0 => format!("{bytes} B"),
        _ => format!("{} {}", significant(bytes as f64 / 1000f64.powi(power as i32)), units[power as usize]),
    }
}
