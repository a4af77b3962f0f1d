//! Reads the JSON that nccl-tests writes with `-J`.

use flitwise_base::config::Diagnostic;
use serde_json::Value;

use super::diagnostics::refusal;
use super::library::Variable;
use super::log::read_arguments;
use super::ranks::Rank;
use super::row::{Check, PrintedNumber, SizeRow};
use super::run::{TestFlags, TestRun};

/// No process drives this many GPUs. The limit bounds the work that a damaged file can ask for.
const MAX_GPUS_PER_PROCESS: u32 = 1024;

/// Returns whether a JSON value is a report of nccl-tests. One from a run that failed early has no results.
pub fn is_report(value: &Value) -> bool {
    value["config"]["devices"].is_array() || value["results"][0]["redop"].is_string()
}

/// Reads the one run of a report.
pub fn parse(report: &Value) -> TestRun {
    let mut run = TestRun::default();
    let arguments = Vec::from_iter(texts(&report["args"]).map(String::from));
    if let [program, options @ ..] = &arguments[..] {
        run.test = program.rsplit('/').next().map(String::from);
        read_arguments(options, None, &mut run);
    }
    for assignment in texts(&report["env"]).filter(|assignment| assignment.starts_with("NCCL_")) {
        if let Some((name, value)) = assignment.split_once('=').filter(|(_, value)| !value.is_empty()) {
            run.library.variables.insert(name.into(), Variable { value: value.into(), line: None });
        }
    }
    // From NCCL 2.9 on, the code is 10000 × major + 100 × minor + patch.
    if let Some(code) = as_u32(&report["nccl_version"]) {
        run.library.set_version(code / 10_000, code / 100 % 100);
    }

    let config = &report["config"];
    run.flags = TestFlags {
        gpus_per_thread: as_u32(&config["ngpus"]),
        aggregated_calls: as_u32(&config["aggregated_iterations"]),
        graph_launches: as_u32(&config["graph"]),
        is_blocking: as_bool(&config["blocking_collectives"]) == Some(true),
        ..run.flags
    };
    run.passed_checks = as_bool(&report["out_of_bounds"]["okay"]);
    if let Err(diagnostic) = read_devices(config, &mut run).and_then(|()| read_results(report, &mut run)) {
        run.refusal.get_or_insert(diagnostic);
    }
    run
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

fn as_u32(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// Reads a boolean, which nccl-tests writes as a string.
fn as_bool(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

fn damaged(list: &str, index: usize) -> Diagnostic {
    let cause = format!("`{list}[{index}]` lacks a field that nccl-tests writes, or has no number in one");
    refusal(None, cause, "give the file as the test wrote it, or give its log")
}

/// Reads `config.devices`, which has only the first rank of each process.
fn read_devices(config: &Value, run: &mut TestRun) -> Result<(), Diagnostic> {
    let mut listed = Vec::new();
    for (index, device) in items(&config["devices"]).enumerate() {
        let text = |field: &str| device[field].as_str().unwrap_or_default().to_owned();
        let number = |field: &str| as_u32(&device[field]).ok_or_else(|| damaged("config.devices", index));
        listed.push(Rank {
            number: number("rank")?,
            group: as_u32(&device["group"]),
            process: as_u32(&device["pid"]),
            host: text("hostname"),
            device: number("device")?,
            bus: text("device_hex"),
            gpu: text("device_info"),
        });
    }
    let threads = as_u32(&config["nthreads"]).unwrap_or(1);
    let gpus = threads.saturating_mul(run.flags.gpus_per_thread.unwrap_or(1)).clamp(1, MAX_GPUS_PER_PROCESS);
    let lists_first_ranks = listed.iter().all(|rank| rank.number.is_multiple_of(gpus));
    let ranks_per_entry = if lists_first_ranks { gpus } else { 1 };
    for first in listed {
        for offset in 0..ranks_per_entry {
            let number = first.number.saturating_add(offset);
            run.ranks.add(Rank { number, device: first.device.saturating_add(offset), ..first.clone() });
        }
    }
    Ok(())
}

fn read_results(report: &Value, run: &mut TestRun) -> Result<(), Diagnostic> {
    for (index, result) in items(&report["results"]).enumerate() {
        // A test that is interrupted closes its last result with no figures in it.
        let is_unfinished = result["out_of_place"].is_null() && result["in_place"].is_null();
        if result["size"] == 0 {
            continue;
        } else if is_unfinished {
            run.cut_rows.push(None);
        } else {
            run.rows.push(parse_row(result).ok_or_else(|| damaged("results", index))?);
        }
    }
    Ok(())
}

fn parse_row(result: &Value) -> Option<SizeRow> {
    let mut placements =
        [&result["out_of_place"], &result["in_place"]].into_iter().filter(|placement| !placement.is_null());
    let first = placements.next()?;
    let figure = |field: &str| PrintedNumber::parse(&first[field].to_string());
    let check = |placement: &Value| match placement["nwrong"].as_f64() {
        None => Check::Skipped,
        Some(0.0) => Check::Passed,
        Some(_) => Check::Failed,
    };
    let root = result["root"].as_i64().or_else(|| result["root"].as_str()?.trim().parse().ok());
    Some(SizeRow {
        line: None,
        size: result["size"].as_u64()?,
        count: result["count"].as_u64(),
        data_type: result["type"].as_str()?.into(),
        operator: result["redop"].as_str().filter(|operator| !operator.is_empty()).map(String::from),
        has_root: root >= Some(0),
        micros: if first["cpu_time"].is_null() { Some(figure("time")?) } else { None },
        algbw: figure("alg_bw")?,
        busbw: figure("bus_bw")?,
        check: check(first),
        in_place_check: placements.next().map(check),
        algorithm_and_protocol: None,
    })
}
