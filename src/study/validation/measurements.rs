//! Measured times of collectives, and which of them a model of the fabric can be held to.

use std::path::Path;

use super::{BANDS, log};
use crate::scenario::{Error, Place, Scenario};
use crate::support::text;
use crate::workload::{Algorithm, Collective};

/// By a word of a system's name, with how many GPUs it has.
const PRESETS: [(&str, &str, u32); 5] = [
    ("GB200", "gb200-nvl72", 72),
    ("B200", "dgx-b200", 8),
    ("H200", "dgx-h200", 8),
    ("H100", "dgx-h100", 8),
    ("A100", "dgx-a100", 8),
];

/// With any of these keys, the scenario has a pod of its own.
const POD_KEYS: [&str; 5] = ["pod.preset", "pod.fabric", "pod.ports", "pod.topology", "pod.links"];

/// Publishers who drive all their GPUs from one thread, for a CSV that has no column `launch`.
const ONE_THREAD: [&str; 3] = ["superbenchmark", "AI-benchmarking-guide", "li-plus/playground"];

/// One collective on one system, over some sizes.
#[derive(Clone, PartialEq)]
pub struct Series {
    pub system: String,
    /// Unless the scenario gives the pod.
    pub preset: Option<&'static str>,
    pub gpus: u32,
    pub collective: Collective,
    pub algorithm: Algorithm,
    pub source: String,
    pub has_one_thread: bool,
    /// Bytes and microseconds.
    pub times: Vec<(u64, f64)>,
}

/// As nccl-tests names it, in a program, a file or a column.
pub fn collective_in(name: &str) -> Option<Collective> {
    use Collective::*;
    let plain = name.to_lowercase().replace(['_', '-'], "");
    let all = [AllReduce, AllGather, ReduceScatter, AllToAll, SendRecv, Broadcast, Reduce, Gather, Scatter];
    all.into_iter().find(|collective| plain.contains(&collective.name().replace('-', "")))
}

pub fn read(
    files: &[&Path],
    systems: &[&str],
    scenario: &Scenario,
    warnings: &mut Vec<String>,
) -> Result<Vec<Series>, Error> {
    let (mut all, given) = (Vec::new(), scenario.layered(None)?.settings().workload);
    for &path in files {
        let unreadable =
            |error| Error::new(format!("cannot read {}: {error}", path.display()), Place::Nowhere, "check the path");
        let text = text::read(path).map_err(unreadable)?;
        let is_table = text
            .lines()
            .find(|line| !line.trim().is_empty())
            .is_some_and(|line| line.contains(',') && !line.contains('#') && line.to_lowercase().contains("time_us"));
        all.extend(if is_table {
            table(path, &text, warnings)?
        } else {
            log::parse(path, &text, given.collective, warnings)?
        });
    }
    if let Some(name) = systems.iter().find(|name| !all.iter().any(|series| is_named(series, name))) {
        return Err(Error::new(
            format!("no measurement is of a system {name:?}"),
            Place::Nowhere,
            "give a name from the files, such as H100",
        ));
    }
    all.retain(|series| systems.is_empty() || systems.iter().any(|name| is_named(series, name)));

    let mut dropped = 0;
    for series in &mut all {
        let before = series.times.len();
        series.times.retain(|&(size, _)| !series.has_one_thread || size >= BANDS[2].1);
        series.algorithm = given.algorithm.filter(|_| series.algorithm == Algorithm::Auto).unwrap_or(series.algorithm);
        dropped += before - series.times.len();
        if !POD_KEYS.iter().any(|key| scenario.has(key)) {
            series.preset = Some(preset(series, warnings)?);
        }
    }
    if all.iter().any(|series| series.preset.is_none()) && !scenario.has("pod.preset") {
        warnings.push(
            "the scenario describes a pod, so no system's preset is used, and no software profile but the scenario's"
                .into(),
        );
    }
    let is_overruled = all.iter().any(|series| given.collective.is_some_and(|given| given != series.collective));
    let ignored = [("pod.accelerators", true), ("workload.size", true), ("workload.collective", is_overruled)];
    for (key, _) in ignored.into_iter().filter(|&(key, is_ignored)| is_ignored && scenario.has(key)) {
        warnings.push(format!("`{key}` is ignored where the measurements give it"));
    }
    if dropped > 0 {
        warnings.push(format!(
            "{dropped} times below 128 MiB are left out: one host thread drove all the GPUs, and set their pace"
        ));
    }
    all.retain(|series| !series.times.is_empty());
    if all.is_empty() {
        return Err(Error::new(
            "no measurement is left to compare with",
            Place::Nowhere,
            "measure with a process for each GPU, or from 128 MiB",
        ));
    }
    Ok(all)
}

fn is_named(series: &Series, name: &str) -> bool {
    series.system.split([' ', '-', '_']).any(|word| word.eq_ignore_ascii_case(name))
}

fn preset(series: &Series, warnings: &mut Vec<String>) -> Result<&'static str, Error> {
    let Series { system, gpus, source, .. } = series;
    // Cards for PCIe slots have no NVSwitch.
    let is_card = is_named(series, "PCIe") || is_named(series, "NVL");
    if let Some(&(_, preset, most)) = PRESETS.iter().find(|(name, ..)| is_named(series, name) && !is_card) {
        let cause = format!("{source}: {gpus} x {system} are more than the {most} of one {preset}");
        let too_many =
            || Error::new(cause, Place::Nowhere, "only one NVLink domain is modelled; give measurements within one");
        return (*gpus <= most).then_some(preset).ok_or_else(too_many);
    }
    if *gpus > 8 && system.contains("Graphics Device") {
        warnings.push(format!("{source} does not name its GPUs; {gpus} of them are taken for a GB200 NVL72"));
        return Ok(PRESETS[0].1);
    }
    let cause = format!("{source}: there is no preset for the system {system:?}");
    Err(Error::new(cause, Place::Nowhere, "name one with `--set pod.preset=NAME`, or describe the pod with --scenario"))
}

/// A CSV with the columns `system`, `gpus`, `collective`, `bytes` and `time_us`, and perhaps `algorithm`, `source` and `launch`.
fn table(path: &Path, text: &str, warnings: &mut Vec<String>) -> Result<Vec<Series>, Error> {
    let error = |position: Option<&csv::Position>, cause: String, remedy: &str| {
        let line = position.map_or(1, |position| position.line() as usize);
        Error::new(cause, Place::whole_line(path, line, text.lines().nth(line - 1).unwrap_or_default()), remedy)
    };
    let malformed =
        |found: csv::Error| error(found.position(), "the row is malformed".into(), "give it a value for each column");
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
    let (header, mut all, mut symmetric) = (reader.headers().map_err(malformed)?.clone(), Vec::<Series>::new(), 0);
    for row in reader.records() {
        let row = row.map_err(malformed)?;
        let cell = |name: &str| row.get(header.iter().position(|column| column.eq_ignore_ascii_case(name))?);
        let wrong = |name: &str, remedy: &str| match cell(name) {
            Some(value) => error(row.position(), format!("`{name}` cannot be {value:?}"), remedy),
            None => error(
                None,
                format!("there is no column `{name}`"),
                "a CSV needs system, gpus, collective, bytes and time_us",
            ),
        };
        let algorithm = match &*cell("algorithm").unwrap_or_default().to_lowercase() {
            "" | "auto" => Algorithm::Auto,
            "ring" => Algorithm::Ring,
            "tree" => Algorithm::Tree,
            "nvls" => Algorithm::InNetwork,
            "symmetric" => {
                symmetric += 1;
                continue;
            }
            _ => return Err(wrong("algorithm", "choose auto, ring, tree or nvls")),
        };
        let source = cell("source").map_or_else(|| path.display().to_string(), Into::into);
        let series = Series {
            system: cell("system").ok_or_else(|| wrong("system", ""))?.into(),
            preset: None,
            gpus: cell("gpus")
                .and_then(|gpus| gpus.parse().ok())
                .filter(|gpus| (2..=1024).contains(gpus))
                .ok_or_else(|| wrong("gpus", "give 2 to 1024"))?,
            collective: cell("collective")
                .and_then(collective_in)
                .ok_or_else(|| wrong("collective", "name it as nccl-tests does"))?,
            algorithm,
            has_one_thread: cell("launch")
                .map_or(ONE_THREAD.iter().any(|name| source.contains(name)), |launch| launch == "one-thread"),
            source,
            times: Vec::new(),
        };
        let size: u64 =
            cell("bytes").and_then(|size| size.parse().ok()).ok_or_else(|| wrong("bytes", "give a whole number"))?;
        let time =
            cell("time_us").and_then(|time| time.parse().ok()).filter(|time: &f64| time.is_normal() && *time > 0.0);
        let time = time.ok_or_else(|| wrong("time_us", "give a number above zero"))?;
        let place = all
            .iter()
            .rposition(|known| Series { times: Vec::new(), ..known.clone() } == series)
            .unwrap_or_else(|| {
                all.push(series);
                all.len() - 1
            });
        all[place].times.extend((size > 0).then_some((size, time)));
    }
    if symmetric > 0 {
        warnings.push(format!(
            "{symmetric} times of symmetric-memory kernels are left out: a software profile is of NCCL's usual ones"
        ));
    }
    Ok(all)
}
