//! The rows of a sweep. Each point's result is reduced to its row as it is read, so memory grows only with the rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use flitwise_protocol::Counter;
use serde::Serialize;
use serde_json::{Number, Value};

use super::point::PointFile;
use crate::cost::is_cost_key;
use crate::scenario::{Registry, canonical, dotted_keys};
use crate::study::Setting;
use crate::study::experiment::PerLinkDefault;

/// At most this many refused points get a warning each. The CSV has the message of every one.
const MAX_REFUSALS: usize = 20;
/// At most this many values are listed for a setting that differs between rows.
const MAX_VALUES: usize = 8;

/// Where a column's cell comes from.
enum CellSource {
    /// A JSON pointer into the result.
    Field(&'static str),
    /// A JSON pointer into the result's collective, if it has only one kind and size.
    Collective(&'static str),
    /// One of the result's counters.
    Counter(Counter),
    /// A transformer's degrees of parallelism.
    Layout,
}

/// The columns after the varied keys and `status`. New ones go at the end, so that scripts that count columns keep
/// working.
const COLUMNS: [(&str, CellSource); 37] = [
    ("fabric", CellSource::Field("/fabric")),
    ("fidelity", CellSource::Field("/fidelity")),
    ("completion_ns", CellSource::Field("/completion_ns")),
    ("goodput_gbps", CellSource::Field("/goodput_gbps")),
    ("payload_bytes", CellSource::Field("/payload_bytes")),
    ("operations_completed", CellSource::Field("/operations/completed")),
    ("operations_failed", CellSource::Field("/operations/failed")),
    ("latency_min_ns", CellSource::Field("/latency_ns/min")),
    ("latency_mean_ns", CellSource::Field("/latency_ns/mean")),
    ("latency_p50_ns", CellSource::Field("/latency_ns/p50")),
    ("latency_p99_ns", CellSource::Field("/latency_ns/p99")),
    ("latency_p999_ns", CellSource::Field("/latency_ns/p999")),
    ("latency_max_ns", CellSource::Field("/latency_ns/max")),
    ("replays", CellSource::Counter(Counter::Replays)),
    ("bottleneck", CellSource::Field("/bottleneck/kind")),
    ("message", CellSource::Field("/problems/0")),
    ("collective_time_ns", CellSource::Collective("/time_ns/mean")),
    ("algorithm", CellSource::Collective("/algorithm")),
    ("algbw_gbytes_per_s", CellSource::Collective("/algbw_gbytes_per_s")),
    ("busbw_gbytes_per_s", CellSource::Collective("/busbw_gbytes_per_s")),
    ("layout", CellSource::Layout),
    ("software", CellSource::Field("/scenario/software/profile")),
    ("carried_load", CellSource::Field("/load/carried")),
    ("sample_share", CellSource::Field("/sample/share")),
    ("mode", CellSource::Field("/job/mode")),
    ("step_ns", CellSource::Field("/job/step_ns")),
    ("tokens_per_s", CellSource::Field("/job/tokens_per_s")),
    ("tokens_per_s_per_accelerator", CellSource::Field("/job/tokens_per_s_per_accelerator")),
    ("tflops_per_accelerator", CellSource::Field("/job/tflops_per_accelerator")),
    ("mfu", CellSource::Field("/job/mfu")),
    ("memory_bytes", CellSource::Field("/job/memory_bytes")),
    ("accelerators", CellSource::Field("/hardware/accelerators")),
    ("cost_usd", CellSource::Field("/hardware/cost_usd")),
    ("power_w", CellSource::Field("/hardware/power_w")),
    ("useful_share", CellSource::Field("/economics/useful_share")),
    ("usd_per_million_tokens", CellSource::Field("/economics/usd_per_million_tokens")),
    ("tokens_per_s_per_kw", CellSource::Field("/economics/tokens_per_s_per_kw")),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Empty,
    Number(Number),
    Text(Box<str>),
}

impl Cell {
    fn of(value: Option<&Value>) -> Self {
        match value {
            Some(Value::Number(number)) => Self::Number(number.clone()),
            Some(Value::String(text)) => Self::Text(text.as_str().into()),
            _ => Self::Empty,
        }
    }

    pub fn number(&self) -> Option<f64> {
        if let Self::Number(number) = self { number.as_f64() } else { None }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// How the run of a point ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointStatus {
    Ok,
    /// Operations failed, or the job was aborted.
    Incomplete,
    /// The run stalled or failed a check.
    Broken,
    /// The point's scenario is not valid, so nothing ran.
    Refused,
}

impl PointStatus {
    fn of(point: &PointFile) -> Self {
        let Some(result) = &point.result else { return Self::Refused };
        if !result["problems"][0].is_null() {
            Self::Broken
        } else if result["aborted"] == true || result["operations"]["failed"].as_u64() > Some(0) {
            Self::Incomplete
        } else {
            Self::Ok
        }
    }

    /// Returns the value of the column `status`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Incomplete => "incomplete",
            Self::Broken => "broken",
            Self::Refused => "refused",
        }
    }
}

/// The results of one point that is done.
#[derive(Clone, Debug)]
pub struct SweepRow {
    pub point: usize,
    /// The values of the varied keys, as they were written.
    pub values: Vec<String>,
    pub status: PointStatus,
    cells: [Cell; COLUMNS.len()],
    /// A hash of the settings that the point ran with, unless it was refused.
    settings: Option<u64>,
}

impl SweepRow {
    pub fn columns() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|(name, _)| *name)
    }

    fn column_index(column: &str) -> usize {
        Self::columns().position(|name| name == column).expect("callers use the names in `COLUMNS`")
    }

    pub fn cell(&self, column: &str) -> &Cell {
        &self.cells[Self::column_index(column)]
    }

    fn of(point: &PointFile) -> Self {
        let result = point.result.as_ref().unwrap_or(&Value::Null);
        let collective =
            result["collectives"].as_array().filter(|collectives| collectives.len() == 1).map(|only| &only[0]);
        let mut cells = COLUMNS.each_ref().map(|(_, source)| match source {
            CellSource::Field(pointer) => Cell::of(result.pointer(pointer)),
            CellSource::Counter(counter) => Cell::of(result["counters"].get(counter.name())),
            CellSource::Collective(pointer) => Cell::of(collective.and_then(|figures| figures.pointer(pointer))),
            CellSource::Layout => layout(&result["scenario"]["workload"]),
        });
        if let Some(error) = &point.error {
            cells[Self::column_index("message")] = Cell::Text(error.as_str().into());
        }
        let settings = point.result.as_ref().map(|result| {
            let mut hasher = DefaultHasher::new();
            result["scenario"].to_string().hash(&mut hasher);
            hasher.finish()
        });
        Self { point: point.point, values: point.values.clone(), status: PointStatus::of(point), cells, settings }
    }
}

/// Writes a transformer's degrees of parallelism, as in `tensor 8, pipeline 2, data 4`.
fn layout(workload: &Value) -> Cell {
    let degree = |name: &str| Some(format!("{name} {}", workload[format!("{name}_parallel")].as_u64()?));
    let mut degrees =
        Vec::from_iter(["tensor", "context", "pipeline", "data", "expert"].into_iter().filter_map(degree));
    degrees.retain(|degree| degree != "context 1");
    if degrees.is_empty() { Cell::Empty } else { Cell::Text(degrees.join(", ").into()) }
}

/// A setting that is not the same in every row, though it is not varied.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RowDifference {
    pub name: String,
    /// The first few values, in the order of the rows. The last is `none` if some row lacks the setting.
    pub values: Vec<String>,
    /// Whether there are more values than those.
    pub has_more: bool,
    /// The number of rows that have the setting.
    #[serde(skip)]
    rows: usize,
}

/// The points of a sweep that are done. It prints as a table.
#[derive(Clone, Debug)]
pub struct SweepResults {
    /// The keys that are varied.
    pub(crate) keys: Vec<String>,
    pub(crate) rows: Vec<SweepRow>,
    pub(crate) differences: Vec<RowDifference>,
    /// The keys that all the points share, as TOML.
    pub(crate) scenario: String,
    /// The settings of the first point that ran.
    pub(crate) settings: Vec<Setting>,
    /// The lines that describe the workload and the system of that point.
    pub(crate) heading: Vec<String>,
    pub(super) warnings: Vec<String>,
    problems: Vec<String>,
    pub(super) missing: usize,
}

impl SweepResults {
    /// Returns what the user should know, such as points that were refused.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the reasons why some point cannot be trusted.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Returns how many points have not been run yet.
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// Reduces the points to rows. The caller fills in the fields that do not come from the points.
    pub(super) fn of(keys: Vec<String>, points: impl Iterator<Item = PointFile>) -> Self {
        let mut rows = Vec::new();
        let mut problems = Vec::new();
        let mut refusals = Vec::new();
        let mut warning_counts = BTreeMap::<String, usize>::new();
        let mut settings = BTreeMap::new();
        for point in points {
            rows.push(SweepRow::of(&point));
            let name = || {
                Vec::from_iter(keys.iter().zip(&point.values).map(|(key, value)| format!("{key}={value}"))).join(" ")
            };
            if let Some(error) = point.error.as_ref().filter(|_| refusals.len() < MAX_REFUSALS) {
                refusals.push(format!("{} is refused: {error}", name()));
            }
            let Some(result) = &point.result else { continue };
            if let Some(problem) = result["problems"][0].as_str() {
                problems.push(format!("{}: {problem}", name()));
            }
            for warning in result["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                *warning_counts.entry(warning.into()).or_default() += 1;
            }
            record_settings(result, &mut settings);
        }

        let refused = rows.iter().filter(|row| row.settings.is_none()).count();
        let differences = differences(settings, &keys, rows.len() - refused);
        let mut warnings = refusals;
        if refused > MAX_REFUSALS {
            warnings.push(format!("{} more points are refused; the column `message` says why", refused - MAX_REFUSALS));
        }
        for (warning, count) in warning_counts {
            warnings.push(format!("at {count} of {} points, {warning}", rows.len()));
        }
        warnings.extend(keys.iter().enumerate().filter_map(|(index, key)| ineffective_key_warning(&rows, index, key)));
        if let Some(warning) = unequal_software_warning(&differences) {
            warnings.push(warning);
        }
        Self {
            keys,
            rows,
            differences,
            scenario: String::new(),
            settings: Vec::new(),
            heading: Vec::new(),
            warnings,
            problems,
            missing: 0,
        }
    }
}

/// Adds the value of each key of one point's `result` to the values that have been `seen`.
fn record_settings(result: &Value, seen: &mut BTreeMap<String, RowDifference>) {
    let scenario = &result["scenario"];
    let mut values = Vec::new();
    for key in dotted_keys(scenario) {
        // The scenario of a sampled run has `auto`, though it ran at the same fidelity as the others.
        let table = if key == "fidelity" { result } else { scenario };
        let value = key.split('.').fold(table, |table, name| &table[name]);
        values.push((key, value.as_str().map_or_else(|| value.to_string(), Into::into)));
    }
    let assumptions = result["assumptions"].as_array().into_iter().flatten().filter_map(Value::as_str);
    for key in assumptions.filter_map(PerLinkDefault::key_described_by) {
        values.push((key.into(), PerLinkDefault::VALUE.into()));
    }
    for (key, text) in values {
        let known = seen.entry(key).or_default();
        known.rows += 1;
        if known.values.contains(&text) {
            continue;
        }
        if known.values.len() < MAX_VALUES {
            known.values.push(text);
        } else {
            known.has_more = true;
        }
    }
}

/// Picks out the settings that differ between the `rows` that ran, though they are not `varied`.
///
/// It is no difference if a protocol's own key is absent from the rows of other protocols. If the software profile
/// differs, it is listed in place of all its costs. Prices follow from the hardware, and are not listed.
fn differences(settings: BTreeMap<String, RowDifference>, varied: &[String], rows: usize) -> Vec<RowDifference> {
    let mut differences = Vec::new();
    for (name, mut setting) in settings {
        let is_of_one_protocol = Registry::built_in().is_protocol_specific(&name);
        if setting.rows < rows && !is_of_one_protocol && !setting.values.contains(&"none".into()) {
            setting.values.push("none".into());
        }
        if setting.values.len() > 1 && !is_cost_key(&name) {
            differences.push(RowDifference { name, ..setting });
        }
    }
    if differences.iter().any(|setting| setting.name == "software.profile") {
        differences.retain(|setting| setting.name == "software.profile" || !setting.name.starts_with("software."));
    }
    differences.retain(|setting| varied.iter().all(|key| canonical(key) != setting.name));
    differences
}

fn unequal_software_warning(differences: &[RowDifference]) -> Option<String> {
    let profiles = differences.iter().find(|setting| setting.name == "software.profile")?;
    profiles.values.contains(&"none".into()).then(|| {
        "some rows pay for software and others do not, so their times do not rank the hardware; set `software.profile` \
         to give every row the same"
            .into()
    })
}

/// Returns a warning if points that differ only in one key ran with the same settings.
fn ineffective_key_warning(rows: &[SweepRow], index: usize, key: &str) -> Option<String> {
    let mut alike = BTreeMap::<_, BTreeSet<&str>>::new();
    for SweepRow { values, settings, .. } in rows.iter().filter(|row| row.settings.is_some()) {
        let others = (&values[..index], &values[index + 1..], settings);
        alike.entry(others).or_default().insert(&values[index]);
    }
    let ineffective: usize = alike.values().map(BTreeSet::len).filter(|&count| count > 1).sum();
    let why = "it belongs to another fabric, a variant sets it, or its values mean the same";
    (ineffective > 0).then(|| format!("at {ineffective} of {} points, `{key}` changes no setting: {why}", rows.len()))
}
