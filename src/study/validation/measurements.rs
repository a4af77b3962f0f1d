//! Measured times of collectives, and which of them a model of the fabric can be held to.

use std::path::Path;

use super::{BANDS, log, table};
use crate::scenario::{Error, Place, Scenario, check_outputs};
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
    let plain = text::bare_name(name);
    let all = [AllReduce, AllGather, ReduceScatter, AllToAll, SendRecv, Broadcast, Reduce, Gather, Scatter];
    all.into_iter().find(|collective| plain.contains(&text::bare_name(collective.name())))
}

pub fn read(
    files: &[&Path],
    systems: &[&str],
    scenario: &Scenario,
    warnings: &mut Vec<String>,
) -> Result<Vec<Series>, Error> {
    let (mut all, given) = (Vec::new(), scenario.layered(None)?.settings().workload);
    let mut inputs = scenario.inputs.clone();
    for &path in files {
        let unreadable =
            |error| Error::new(format!("cannot read {}: {error}", path.display()), Place::Nowhere, "check the path");
        let text = inputs.read_text(path).map_err(unreadable)?;
        check_outputs(&inputs)?;
        all.extend(match table::heading(&text) {
            Some(heading) => table::parse(path, &text, heading, warnings)?,
            None => log::parse(path, &text, given.collective, warnings)?,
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
