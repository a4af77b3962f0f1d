//! The table of `flitwise collective`.

use flitwise::SizeSweep;

use super::writer::Log;
use super::{MIB, accepted, all_series, assert_warns, titles};
use crate::{assert_near, at, scenario};

fn sweep(settings: &str, sizes: &[u64]) -> SizeSweep {
    flitwise::sweep_sizes(&scenario(settings), sizes, &Default::default()).unwrap()
}

/// Splits the table's rows into cells, as a script would.
fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn the_table_has_the_heading_and_the_cells_of_nccl_tests() {
    for (collective, test) in [
        ("all-reduce", "all_reduce"),
        ("all-gather", "all_gather"),
        ("reduce-scatter", "reduce_scatter"),
        ("all-to-all", "alltoall"),
        ("send-recv", "sendrecv"),
        ("broadcast", "broadcast"),
        ("reduce", "reduce"),
        ("scatter", "scatter"),
    ] {
        let swept = sweep(&format!("pod.accelerators=4 fidelity=wire workload.collective={collective}"), &[4096]);
        let table = swept.to_string();
        let expected = Log { times: vec![(4096, 1.0)], ..Log::new(test, 4) }.to_string();
        // These lines are the name of the test and the three lines of the heading.
        for number in [0, 9, 10, 11] {
            let line = expected.lines().nth(number).unwrap().trim_end();
            assert!(table.lines().any(|printed| printed == line), "no {line:?} in\n{table}");
        }
        let row = &rows(&table)[0];
        assert_eq!(row.len(), 13, "{table}");
        assert_eq!(row[..5], rows(&expected)[0][..5], "{table}");
        assert_eq!(row[8], "0", "{table}");
        assert_eq!(row[5..8], row[9..12]);
        assert_near(row[5].parse().unwrap(), at(&swept.to_json(), "points.0.time_ns.mean") / 1e3, 0.005);
    }
}

#[test]
fn validate_reads_the_table_back_with_no_error_and_no_warning() {
    let pod = "pod.preset=dgx-h100 pod.accelerators=4 fidelity=flow";
    let workloads = [
        "workload.collective=all-reduce",
        "workload.collective=all-reduce workload.algorithm=tree",
        "workload.collective=all-to-all workload.data_type=bf16",
    ];
    let tables = workloads.map(|workload| format!("{}\n", sweep(&format!("{pod} {workload}"), &[8, MIB, 8192 * MIB])));
    assert_eq!(rows(&tables[0])[0][8], "N/A", "only `wire` checks values");
    let result = accepted(tables.concat(), "");
    assert_eq!(titles(&result), ["4 all-reduce auto", "4 all-reduce tree", "4 all-to-all auto"]);
    assert_warns(&result, &[]);
    for point in all_series(&result).iter().flat_map(|series| series["points"].as_array().unwrap()) {
        assert!(at(point, "error").abs() < 0.002, "{point}");
    }
}

#[test]
fn what_a_default_sweep_assumes_is_a_comment_and_no_warning() {
    let swept = sweep("", &[8, 8192 * MIB]);
    assert_eq!(swept.warnings(), [""; 0]);
    assert!(
        swept.to_string().contains("# Note: because of the large sizes, the whole sweep runs at `flow`"),
        "{swept}"
    );
    assert!(swept.to_json()["assumptions"].to_string().contains("UALink 2.0"));
}
