//! Reads files of measured times, and keeps those that can be compared with a model of the fabric.

use std::path::Path;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::{counted, file_name};
use flitwise_base::topology::keys::PRESET;
use flitwise_cluster::keys::PODS;
use flitwise_workload::Algorithm;
use flitwise_workload::keys::{ALGORITHM, COLLECTIVE};
use serde_json::Value;

use super::csv_file::CsvFile;
use super::diagnostics::{in_file, line_of, refusal};
use super::errors::BANDS;
use super::run::TestRun;
use super::series::{Launch, PodChoice, Series, UserChoices, to_be};
use super::systems::is_named;
use super::{json, log, rccl, times_csv};
use crate::scenario::{Error, Scenario, check_outputs};

/// A scenario that sets any of these keys describes a pod of its own.
const POD_KEYS: [&str; 5] = ["pod.preset", "pod.fabric", "pod.ports", "pod.topology", "pod.links"];
/// If a scenario sets any of these keys, its preset may hold more accelerators than it was made for.
const SIZE_KEYS: [&str; 3] = ["pod.accelerators", "pod.topology", "pod.links"];

/// A scenario that sets any of these keys describes its NICs.
const NIC_KEYS: [&str; 3] = ["cluster.nics", "cluster.nics_per_accelerator", "cluster.nic_rate"];

const FORMATS: &str = "give the output of nccl-tests or rccl-tests, or a CSV with the columns system, gpus, \
                       collective, bytes and time_us";

/// What one run, or one series of a CSV, yields.
struct Entry {
    system: String,
    line: Option<usize>,
    outcome: Result<Vec<Series>, Diagnostic>,
}

/// Reads the series of the `systems` that are named, or of all if none is.
///
/// A file is refused if it has nothing to compare with. If only some of its runs are refused, each gets a warning.
/// `is_for_fit` leaves out more of the times that a software profile does not describe.
pub fn read(
    files: &[&Path],
    systems: &[&str],
    scenario: &Scenario,
    is_for_fit: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Series>, Error> {
    let keys = scenario.for_fabric(None)?.resolver();
    let given = UserChoices {
        collective: keys.peek(&COLLECTIVE),
        algorithm: keys.peek(&ALGORITHM),
        preset: keys.peek(&PRESET),
        pods: keys.peek(&PODS),
        has_nics: NIC_KEYS.iter().any(|key| scenario.has(key)),
        has_pod: POD_KEYS.iter().any(|key| scenario.has(key)),
        resizes_preset: SIZE_KEYS.iter().any(|key| scenario.has(key)),
    };
    let mut inputs = scenario.inputs.clone();
    let mut unseen_systems = systems.to_vec();
    let mut all = Vec::new();
    for &path in files {
        let unreadable = |error| Diagnostic::new(format!("cannot read {}: {error}", path.display()), "check the path");
        let text = inputs.read_text(path).map_err(unreadable)?;
        check_outputs(&inputs)?;
        let locate = |diagnostic| in_file(diagnostic, path, &text);

        let mut entries = read_file(path, &text, &given).map_err(locate)?;
        unseen_systems.retain(|name| !entries.iter().any(|entry| is_named(&entry.system, name)));
        entries.retain(|entry| systems.is_empty() || systems.iter().any(|name| is_named(&entry.system, name)));
        all.extend(accept(path, entries, warnings).map_err(locate)?);
    }
    if let Some(name) = unseen_systems.first() {
        let cause = format!("no measurement is of a system {name:?}");
        return Err(Diagnostic::new(cause, "give a name from the files, such as H100").into());
    }

    warn_of_settings(&all, scenario, &given, warnings);
    let mut reasons = Vec::new();
    let reason = "one host thread drove several GPUs, and set their pace";
    drop_small_sizes(&mut all, Launch::OneThread, reason, &mut reasons);
    if is_for_fit {
        let is_unmodelled = |series: &mut Series| series.launch == Launch::RegisteredBuffers || series.has_chain();
        if let dropped @ 1.. = all.extract_if(.., is_unmodelled).count() {
            reasons.push(format!(
                "the fit leaves out {dropped} series with registered buffers or NCCL's tree within one pod, \
                 whose kernels are not modelled"
            ));
        }
        drop_small_sizes(&mut all, Launch::Unusual, "a profile is fitted to single calls", &mut reasons);
    }
    if all.is_empty() {
        let cause = format!("no measurement is left to compare with: {}", reasons.join("; "));
        let remedy = "measure single calls with a process or a thread for each GPU, or measure from 128 MiB";
        return Err(Diagnostic::new(cause, remedy).into());
    }
    warnings.extend(reasons);
    Ok(all)
}

/// Recognises the format of a file by its text, and reads it.
fn read_file(path: &Path, text: &str, given: &UserChoices) -> Result<Vec<Entry>, Diagnostic> {
    let runs = if is_json(text) {
        read_json(text)?
    } else if let Some(csv_file) = CsvFile::with_columns(text, &["time_us"]) {
        let groups = times_csv::parse(&csv_file?, &path.display().to_string())?;
        let entry = |group: &times_csv::RowGroup| Entry {
            system: group.system().into(),
            line: Some(group.line()),
            outcome: group.series(given).map(|series| vec![series]),
        };
        return Ok(groups.iter().map(entry).collect());
    } else if let Some(csv_file) = CsvFile::with_columns(text, &["inplace", "algbw"]) {
        rccl::parse_csv(&csv_file?)?
    } else {
        log::parse(text)
    };
    if runs.is_empty() {
        return Err(unrecognised(text));
    }
    let source = file_name(path);
    let entry =
        |run: &TestRun| Entry { system: run.system().into(), line: run.line, outcome: run.series(&source, given) };
    Ok(runs.iter().map(entry).collect())
}

/// Returns whether a text starts as a JSON object or a list of them does. A log may start with `[1,0]<stdout>:`.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let object = text.strip_prefix('[').unwrap_or(text).trim_start();
    object.strip_prefix('{').is_some_and(|fields| fields.trim_start().starts_with(['"', '}']))
}

/// Reads one JSON value, or several in a row. Each is a report of nccl-tests, a record of rccl-tests, or a list of
/// those.
fn read_json(text: &str) -> Result<Vec<TestRun>, Diagnostic> {
    let mut values = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter() {
        match value {
            Ok(Value::Array(items)) => values.extend(items),
            Ok(value) => values.push(value),
            Err(error) if error.is_eof() => {
                let cause = "the JSON is cut short, as it is when the test is killed";
                return Err(refusal(None, cause, "give the run's log instead, whose rows are read up to its end"));
            }
            Err(error) => return Err(refusal(None, format!("the JSON is malformed: {error}"), FORMATS)),
        }
    }
    if values.iter().all(json::is_report) {
        Ok(values.iter().map(json::parse).collect())
    } else if values.iter().all(rccl::is_record) {
        rccl::parse_json(&values)
    } else {
        let cause = "the file is JSON, but not that of nccl-tests (-J) or of rccl-tests (-Z json)";
        Err(refusal(None, cause, FORMATS))
    }
}

/// Says what a file with no measurements is, as far as its text shows.
fn unrecognised(text: &str) -> Diagnostic {
    if text.trim().is_empty() {
        return refusal(None, "the file is empty", FORMATS);
    }
    if text.contains('\0') {
        let cause = "the file is not text; it may be compressed, or a spreadsheet's own format";
        return refusal(None, cause, "unpack it, or save it as CSV");
    }
    let cause = if text.contains("NCCL INFO") {
        "the file has NCCL's own messages, and no table of nccl-tests"
    } else {
        "the file has no table of nccl-tests, and is not a CSV with a column time_us"
    };
    refusal(Some(1), cause, FORMATS)
}

/// Takes the series of one file, and turns its refusals into warnings unless there is nothing else.
fn accept(path: &Path, entries: Vec<Entry>, warnings: &mut Vec<String>) -> Result<Vec<Series>, Diagnostic> {
    let place = |line: Option<usize>| match line {
        Some(line) => format!("{}:{line}", file_name(path)),
        None => file_name(path),
    };
    let mut accepted = Vec::new();
    let mut refusals = Vec::new();
    for entry in entries {
        match entry.outcome {
            Ok(all_series) => {
                for warning in all_series.iter().flat_map(|series| &series.warnings) {
                    warnings.push(format!("{}: {warning}", place(entry.line)));
                }
                accepted.extend(all_series);
            }
            Err(diagnostic) => refusals.push(diagnostic),
        }
    }
    if accepted.is_empty() && !refusals.is_empty() {
        let mut first = refusals.remove(0);
        if !refusals.is_empty() {
            first.cause += &format!(" (the file's {} cannot be used either)", counted(refusals.len(), "other run"));
        }
        return Err(first);
    }
    for diagnostic in refusals {
        warnings.push(format!("{}: a run is left out: {}", place(line_of(&diagnostic)), diagnostic.summary()));
    }
    Ok(accepted)
}

/// Warns of the user's keys that the measurements overrule, and of a pod that replaces their presets.
fn warn_of_settings(all: &[Series], scenario: &Scenario, given: &UserChoices, warnings: &mut Vec<String>) {
    if all.iter().any(|series| series.pod == PodChoice::Scenario) && given.preset.is_none() {
        warnings.push(
            "the scenario describes a pod, so no system's preset is used, and no software profile but the scenario's"
                .into(),
        );
    }
    let has_other_collective =
        |series: &Series| given.collective.is_some_and(|collective| collective != series.collective);
    let has_other_algorithm = |series: &Series| {
        given
            .algorithm
            .is_some_and(|wanted| wanted != Algorithm::Auto && series.algorithms().any(|used| used != wanted))
    };
    let ignored = [
        ("pod.accelerators", true),
        ("workload.size", true),
        ("workload.collective", all.iter().any(has_other_collective)),
        ("workload.algorithm", all.iter().any(has_other_algorithm)),
    ];
    for (key, is_ignored) in ignored {
        if is_ignored && scenario.has(key) {
            warnings.push(format!("`{key}` is ignored where the measurements give it"));
        }
    }
}

/// Drops the sizes below the last band from each series with the given `launch`, and warns of that with the `reason`.
fn drop_small_sizes(all: &mut Vec<Series>, launch: Launch, reason: &str, warnings: &mut Vec<String>) {
    let mut dropped = 0;
    for series in all.iter_mut().filter(|series| series.launch == launch) {
        let before = series.times.len();
        series.times.retain(|&(size, _)| size >= BANDS[2].min_size);
        dropped += before - series.times.len();
    }
    all.retain(|series| !series.times.is_empty());
    if dropped > 0 {
        warnings.push(format!("{} below 128 MiB {} left out: {reason}", counted(dropped, "time"), to_be(dropped)));
    }
}
