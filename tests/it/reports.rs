//! The files that commands write. `tests/python` opens the pages in a browser, and the timelines in Perfetto.
#![cfg(feature = "cli")]

use flitwise::Options;

use crate::command_line::flitwise;
use crate::{scenario, scratch_file};

#[test]
fn a_path_that_cannot_be_written_is_refused_before_a_run_that_would_take_hours() {
    let file = scratch_file("reports/scenario.toml", "");
    let below_a_file = file.join("out.csv");
    let below_a_file = below_a_file.to_str().unwrap();
    let folder = file.parent().unwrap().to_str().unwrap();
    let file = file.to_str().unwrap();
    let endless = ["--set", "workload.count=1000000000", "--set", "fidelity=flit", "--set", "pod.accelerators=1024"];
    let cases: [(&[&str], _); 11] = [
        (&["run", "--report", below_a_file], "cannot write"),
        (&["run", "--timeline", folder], "names a folder"),
        (&["run", "--telemetry", below_a_file], "cannot write"),
        (&["run", "--telemetry", "ports.xlsx"], "end its name with .csv or .json"),
        (&["run", file, "--report", file], "would replace"),
        (&["compare", "--report", "same.json", "--telemetry", "./same.json"], "named twice"),
        (&["compare", "--sensitivity", "--report", below_a_file], "cannot write"),
        (&["scorecard", "--report", below_a_file], "cannot write"),
        (&["validate", file, "--report", below_a_file], "cannot write"),
        (&["sweep", "--vary", "seed=1,2", "--out", below_a_file], "cannot write"),
        (&["sweep", "--vary", "seed=1,2", "--out", folder, "--report", "/no/such/folder/page.html"], "cannot write"),
    ];
    for (arguments, message) in cases {
        let (status, out, errors) = flitwise(&[arguments, &endless].concat());
        assert!(status == 2, "{arguments:?}: {errors}");
        assert!(out.is_empty(), "{arguments:?}: {errors}");
        assert!(errors.contains(message), "{arguments:?}: {errors}");
    }
    let (status, _, errors) =
        flitwise(&["run", "--set", "fidelity=flow", "--telemetry", &format!("{folder}/ports.csv")]);
    assert!(status == 2);
    assert!(errors.contains("fidelity=flit"));
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 1, "the checks leave nothing behind");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error_and_the_result_is_still_printed() {
    let (status, out, errors) = flitwise(&["run", "--set", "workload.count=9", "--report", "/dev/full"]);
    assert!(status == 1, "{errors}");
    assert!(out.contains("Bottleneck"), "{errors}");
    assert!(errors.contains("cannot write /dev/full"), "{errors}");
}

#[test]
fn a_timeline_changes_no_result_is_the_same_on_three_threads_and_has_a_bounded_size() {
    let record = |count: u32, threads: usize| {
        let options = Options::default().with_timeline().threads(threads.try_into().unwrap());
        let run = flitwise::run(
            &scenario(&format!("pod.fabric=eth-x workload.pattern=uniform workload.count={count}")),
            &options,
        )
        .unwrap();
        (run.to_json(), run.to_timeline().unwrap())
    };
    let plain =
        flitwise::run(&scenario("pod.fabric=eth-x workload.pattern=uniform workload.count=2000"), &Options::default())
            .unwrap();
    let short = record(2000, 1);
    let long = record(100_000, 1);
    assert!(plain.to_timeline().is_none());
    assert!(plain.to_json() == short.0);
    assert!(short == record(2000, 3));
    assert!(long.1.len() < 2 * short.1.len(), "{} and {}", short.1.len(), long.1.len());
    assert!(long.1.len() < 4 << 20, "{} and {}", short.1.len(), long.1.len());
}

#[test]
fn markup_in_a_file_name_is_escaped_in_a_report() {
    let mut with_markup = scenario("");
    let matrix = scratch_file("<img src=x onerror=alert(1)>.cm", "Nodes 2\nConnections 1\n0->1 start 0 size 4096\n");
    with_markup.set("workload.path", matrix.to_str().unwrap()).unwrap();
    let page = flitwise::compare(&with_markup, &[], &Options::default()).unwrap().to_html();
    assert!(page.contains("&#60;img src=x onerror=alert(1)&#62;"));
    assert!(!page.contains("<img src=x"));
}
