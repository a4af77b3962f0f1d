//! The tables that compare the simulator with published measurements. These tests need the folder `FLITWISE_DATA`.

mod experts;
mod jobs;

use std::fmt::Write;
use std::path::PathBuf;

use serde_json::Value;

use super::publish;
use crate::published::data;
use crate::{at, run, scratch_file};

/// The rows of the file are `system,tool,test,value,unit,source`.
#[test]
#[ignore = "needs the measurements"]
fn the_presets_are_within_5_to_10_percent_of_measured_rates_and_latencies() {
    let measured = std::fs::read_to_string(data("nvlink-p2p-measured.csv")).unwrap();
    let mut rows = String::new();
    for row in measured.lines().skip(1) {
        let [system, tool, test, theirs, unit, source] = row.split(',').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let preset = if system == "GB200" { "gb200-nvl72".into() } else { format!("dgx-{system}") };
        let pod = format!("pod.preset={preset} pod.accelerators=2");
        let both_ways = test.starts_with("bidirectional");
        let (ours, tolerance) = if test == "latency_sm" {
            let load =
                "workload.pattern=pair workload.op=read workload.size=8B workload.outstanding=1 workload.count=100";
            (at(&run(&format!("{pod} {load}")), "latency_ns.mean"), 0.10)
        } else {
            let result = run(&format!(
                "{pod} workload.pattern={} workload.op={} workload.engine={} workload.size=256MiB workload.count=1",
                if both_ways { "permutation" } else { "pair" },
                if test.contains("read") { "read" } else { "write" },
                if test.ends_with("_sm") { "cores" } else { "copy" },
            ));
            (at(&result, "goodput_gbps") / 8.0, if tool == "nvbandwidth" && !both_ways { 0.05 } else { 0.08 })
        };
        let theirs = theirs.parse::<f64>().unwrap();
        let publisher = source.split('/').nth(3).unwrap();
        let error = ours / theirs - 1.0;
        assert!(error.abs() <= tolerance, "{row}: {ours}");
        _ = writeln!(
            rows,
            "| {system} | {tool}, `{test}` | {theirs:.0} {unit} | {ours:.0} | {:+.1}% | [{publisher}]({source}) |",
            100.0 * error
        );
    }
    publish("pairs", "System | Test | Measured | Ours | Error | Source", &rows);
}

/// Returns whether a row is one of those that the built-in profiles were not fitted to.
fn is_held_out(row: &str) -> bool {
    let on_72 = ["1073741824", "2147483648", "8589934592"].map(|size| format!("GB200,72,all_reduce,auto,{size}"));
    let mut parts =
        ["H200", "GB200,4,", "reduce_scatter", "superbenchmark"].into_iter().chain(on_72.iter().map(String::as_str));
    parts.any(|part| row.contains(part))
}

/// The relative errors of the points in one band of sizes.
#[derive(Clone, Copy, Debug)]
struct BandErrors {
    /// The median of the absolute errors.
    median: f64,
    /// The error with the largest magnitude.
    worst: f64,
}

/// Returns the number of points, and the errors of each band of sizes that has any points.
fn by_band<'a>(series: impl Iterator<Item = &'a Value>) -> (usize, [Option<BandErrors>; 3]) {
    let mut bands = <[Vec<f64>; 3]>::default();
    for point in series.flat_map(|series| series["points"].as_array().unwrap()) {
        let size = at(point, "size_bytes");
        let band = [1 << 20, 64 << 20].into_iter().filter(|&limit| size > f64::from(limit)).count();
        bands[band].push(at(point, "simulated_us") / at(point, "measured_us") - 1.0);
    }
    let points = bands.iter().map(Vec::len).sum();
    let summarise = |mut errors: Vec<f64>| {
        if errors.is_empty() {
            return None;
        }
        let median = median(&mut errors);
        Some(BandErrors { median, worst: errors[errors.len() - 1] })
    };
    (points, bands.map(summarise))
}

#[test]
#[ignore = "needs the measurements"]
fn the_profiles_match_nccl_tests_on_fitted_and_on_held_out_series() {
    let measured = std::fs::read_to_string(data("nccl-measured.csv")).unwrap();
    let held = Vec::from_iter(measured.lines().filter(|row| row.starts_with("system") || is_held_out(row)));
    let series = |files: &[PathBuf]| {
        let validation = flitwise::validate(files, &[], &Default::default(), &Default::default()).unwrap();
        validation.to_json()["series"].as_array().unwrap().clone()
    };
    let all = series(&[data("nccl-measured.csv")]);
    let logs = series(&Vec::from_iter(data("nccl-logs").read_dir().unwrap().map(|file| file.unwrap().path())));
    let held = series(&[scratch_file("held-out.csv", held.join("\n"))]);

    let mut groups = Vec::new();
    for (name, selection, points) in [
        ("**All**", &all, 630),
        ("**Held out of the fit**", &held, 197),
        ("Three logs, read as nccl-tests printed them", &logs, 62),
    ] {
        let (count, bands) = by_band(selection.iter());
        assert_eq!(count, points, "{name}");
        for (band, max_median) in bands.iter().zip([0.075, 0.06, 0.035]) {
            assert!(band.is_none_or(|errors| errors.median <= max_median), "{name}: {bands:?}");
        }
        groups.push((name, (count, bands)));
    }
    for series in all.iter().chain(&logs) {
        let (_, bands) = by_band([series].into_iter());
        assert!(bands.iter().flatten().all(|errors| errors.median <= 0.25), "{series}");
    }
    for field in ["system", "collective"] {
        let names = std::collections::BTreeSet::from_iter(all.iter().map(|series| series[field].as_str().unwrap()));
        groups.extend(names.into_iter().map(|name| (name, by_band(all.iter().filter(|series| series[field] == name)))));
    }
    publish(
        "collectives",
        BANDS_HEADING,
        &String::from_iter(groups.into_iter().map(|(name, errors)| row(name, errors))),
    );
}

const BANDS_HEADING: &str = "Measurements | Points | Up to 1 MiB | 2 to 64 MiB | From 128 MiB";

/// Writes the row of a table for some points, with the errors of each band.
fn row(name: &str, (count, bands): (usize, [Option<BandErrors>; 3])) -> String {
    let cell = |BandErrors { median, worst }| format!("{:.1}% ({:+.0}%)", 100.0 * median, 100.0 * worst);
    format!("| {name} | {count} | {} |\n", bands.map(|band| band.map(cell).unwrap_or_default()).join(" | "))
}

const FITTED: &str = "fitted";
const HELD_OUT: &str = "held out";

/// Says how much of a series the costs between pods were fitted to.
fn role_in_fit(series: &Value) -> &'static str {
    let has_collective = ["all-reduce", "all-gather", "all-to-all"].iter().any(|&name| series["collective"] == name);
    match series["system"].as_str().unwrap() {
        "A100" => FITTED,
        "H100" if series["gpus"] != 80 && has_collective => FITTED,
        "GH200-mesh4" if at(series, "pods") <= 8.0 => "fitted up to 4 KiB",
        _ => HELD_OUT,
    }
}

#[test]
#[ignore = "needs the measurements"]
fn clusters_match_nccl_tests_on_series_that_were_held_out() {
    let files = [data("scale-out-measured.csv")];
    let validation = flitwise::validate(&files, &[], &Default::default(), &Default::default()).unwrap().to_json();
    let all = validation["series"].as_array().unwrap();
    let errors_of = |is_chosen: &dyn Fn(&Value) -> bool| by_band(all.iter().filter(|series| is_chosen(series)));
    let has_preset = |series: &Value| !series["system"].as_str().unwrap().ends_with("mesh4");

    let on_presets = errors_of(&|series| role_in_fit(series) == HELD_OUT && has_preset(series));
    for (band, max_median) in on_presets.1.iter().zip([0.2, 0.2, 0.1]) {
        assert!(band.unwrap().median <= max_median, "{on_presets:?}");
    }
    assert_eq!(errors_of(&|_| true).0, 550);

    let mut rows = row("**Fitted**", errors_of(&|series| role_in_fit(series) == FITTED));
    rows += &row("**Held out: all**", errors_of(&|series| role_in_fit(series) == HELD_OUT));
    rows += &row("**Held out: systems with a preset**", on_presets);
    let name = |series: &Value| {
        let [gpus, pods] = ["gpus", "pods"].map(|field| at(series, field));
        let role = role_in_fit(series);
        (series["system"].as_str().unwrap().to_owned(), pods as u32, (gpus / pods) as u32, role)
    };
    for group in std::collections::BTreeSet::from_iter(all.iter().map(name)) {
        let (system, pods, gpus, role) = &group;
        rows += &row(&format!("{system}, {pods} × {gpus}, {role}"), errors_of(&|series| name(series) == group));
    }
    publish("clusters", BANDS_HEADING, &rows);
}

/// If the rows that are held out had shaped a profile, a fit without them would move its times.
#[test]
#[ignore = "needs the measurements"]
fn a_fit_without_the_held_out_rows_moves_the_median_time_by_under_half_a_percent() {
    let measured = std::fs::read_to_string(data("nccl-measured.csv")).unwrap();
    let rows = Vec::from_iter(measured.lines().filter(|row| !is_held_out(row)));
    let files = [scratch_file("fitted.csv", rows.join("\n"))];
    let times = |validation: flitwise::Validation| {
        let series = validation.to_json()["series"].as_array().unwrap().clone();
        let points = series.iter().flat_map(|series| series["points"].as_array().unwrap());
        Vec::from_iter(points.map(|point| at(point, "simulated_us")))
    };
    for systems in [&["A100"][..], &["H100"], &["B200", "GB200"]] {
        let before = times(flitwise::validate(&files, systems, &Default::default(), &Default::default()).unwrap());
        let after = times(flitwise::fit(&files, systems, &Default::default(), &Default::default()).unwrap());
        let mut changes = Vec::from_iter(before.iter().zip(after).map(|(before, after)| after / before - 1.0));
        assert!(median(&mut changes) < 0.005, "{systems:?}: {changes:?}");
    }
}

/// Sorts `errors` by magnitude, and returns the median magnitude.
fn median(errors: &mut [f64]) -> f64 {
    errors.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    (errors[(errors.len() - 1) / 2].abs() + errors[errors.len() / 2].abs()) / 2.0
}
