//! The rows of a sweep. Each point's result is reduced to its row as it is read, so memory grows only with the rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;
use serde_json::{Number, Value};

use super::Point;
use crate::scenario::{PROTOCOLS, canonical, dotted_keys};
use crate::study::Setting;

/// The most refused points that draw a warning each. The CSV has the message of every one.
const MAX_REFUSALS: usize = 20;
/// The most values that are listed for a setting that differs between rows.
const MAX_VALUES: usize = 8;

/// Where a column's cell comes from.
enum Source {
    /// A JSON pointer into the result.
    Field(&'static str),
    /// A JSON pointer into the result's collective, if it has only one kind and size.
    Collective(&'static str),
    Layout,
}

/// The columns after the varied keys and `status`. New ones go at the end, where they move no script's columns.
const COLUMNS: [(&str, Source); 23] = [
    ("fabric", Source::Field("/fabric")),
    ("fidelity", Source::Field("/fidelity")),
    ("completion_ns", Source::Field("/completion_ns")),
    ("goodput_gbps", Source::Field("/goodput_gbps")),
    ("payload_bytes", Source::Field("/payload_bytes")),
    ("operations_completed", Source::Field("/operations/completed")),
    ("operations_failed", Source::Field("/operations/failed")),
    ("latency_min_ns", Source::Field("/latency_ns/min")),
    ("latency_mean_ns", Source::Field("/latency_ns/mean")),
    ("latency_p50_ns", Source::Field("/latency_ns/p50")),
    ("latency_p99_ns", Source::Field("/latency_ns/p99")),
    ("latency_p999_ns", Source::Field("/latency_ns/p999")),
    ("latency_max_ns", Source::Field("/latency_ns/max")),
    ("replays", Source::Field("/counters/replays")),
    ("bottleneck", Source::Field("/bottleneck/kind")),
    ("message", Source::Field("/problems/0")),
    ("collective_time_ns", Source::Collective("/time_ns/mean")),
    ("algorithm", Source::Collective("/algorithm")),
    ("algbw_gbytes_per_s", Source::Collective("/algbw_gbytes_per_s")),
    ("busbw_gbytes_per_s", Source::Collective("/busbw_gbytes_per_s")),
    ("layout", Source::Layout),
    ("software", Source::Field("/scenario/software/profile")),
    ("carried_load", Source::Field("/load/carried")),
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

/// One point that is done.
#[derive(Clone, Debug)]
pub struct Row {
    pub point: usize,
    /// The values of the varied keys, as they were written.
    pub values: Vec<String>,
    pub status: &'static str,
    cells: [Cell; COLUMNS.len()],
    /// A hash of the settings that the point ran with, unless it was refused.
    settings: Option<u64>,
}

impl Row {
    pub fn columns() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|(name, _)| *name)
    }

    fn place(column: &str) -> usize {
        Self::columns().position(|name| name == column).expect("a column is named as the CSV names it")
    }

    pub fn cell(&self, column: &str) -> &Cell {
        &self.cells[Self::place(column)]
    }

    fn of(point: &Point) -> Self {
        let result = point.result.as_ref().unwrap_or(&Value::Null);
        let collective = result["collectives"].as_array().filter(|all| all.len() == 1).map(|all| &all[0]);
        let mut cells = COLUMNS.each_ref().map(|(_, source)| match source {
            Source::Field(pointer) => Cell::of(result.pointer(pointer)),
            Source::Collective(pointer) => Cell::of(collective.and_then(|figures| figures.pointer(pointer))),
            Source::Layout => layout(&result["scenario"]["workload"]),
        });
        if let Some(error) = &point.error {
            cells[Self::place("message")] = Cell::Text(error.as_str().into());
        }
        let status = match () {
            () if point.result.is_none() => "refused",
            () if !result["problems"][0].is_null() => "broken",
            () if result["aborted"] == true || result["operations"]["failed"].as_u64() > Some(0) => "incomplete",
            () => "ok",
        };
        let settings = point.result.as_ref().map(|result| {
            let mut hasher = DefaultHasher::new();
            result["scenario"].to_string().hash(&mut hasher);
            hasher.finish()
        });
        Self { point: point.point, values: point.values.clone(), status, cells, settings }
    }
}

/// A transformer's degrees of parallelism, as `tensor 8, pipeline 2, data 4`.
fn layout(workload: &Value) -> Cell {
    let degree = |name: &str| Some(format!("{name} {}", workload[format!("{name}_parallel")].as_u64()?));
    let degrees = Vec::from_iter(["tensor", "pipeline", "data", "expert"].into_iter().filter_map(degree));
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
    #[serde(skip)]
    rows: usize,
}

/// The points of a sweep that are done. It prints as a table.
#[derive(Clone, Debug)]
pub struct SweepResults {
    pub(crate) keys: Vec<String>,
    pub(crate) rows: Vec<Row>,
    pub(crate) differences: Vec<RowDifference>,
    /// The keys that all its points share, as TOML; and the settings of the first that ran.
    pub(crate) scenario: String,
    pub(crate) settings: Vec<Setting>,
    pub(super) warnings: Vec<String>,
    problems: Vec<String>,
    pub(super) missing: usize,
}

impl SweepResults {
    /// What the user should know, such as points that were refused.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why some point cannot be trusted.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// How many points have not been run yet.
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// Leaves the fields that do not come from the points empty.
    pub(super) fn of(keys: Vec<String>, points: impl Iterator<Item = Point>) -> Self {
        let mut rows = Vec::new();
        let mut problems = Vec::new();
        let mut refusals = Vec::new();
        let mut warning_counts = BTreeMap::<String, usize>::new();
        let mut settings = BTreeMap::new();
        for point in points {
            rows.push(Row::of(&point));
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
            note_settings(&result["scenario"], &mut settings);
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
        warnings.extend(keys.iter().enumerate().filter_map(|(place, key)| idle_key(&rows, place, key)));
        warnings.extend(unequal_software(&differences));
        Self { keys, rows, differences, scenario: String::new(), settings: Vec::new(), warnings, problems, missing: 0 }
    }
}

fn note_settings(scenario: &Value, all: &mut BTreeMap<String, RowDifference>) {
    for key in dotted_keys(scenario) {
        let value = key.split('.').fold(scenario, |table, name| &table[name]);
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        let known = all.entry(key).or_default();
        known.rows += 1;
        match known.values.contains(&text) {
            true => {}
            false if known.values.len() < MAX_VALUES => known.values.push(text),
            false => known.has_more = true,
        }
    }
}

/// That a protocol's own key is absent from other protocols' rows is no difference. A profile stands for its costs.
fn differences(settings: BTreeMap<String, RowDifference>, varied: &[String], rows: usize) -> Vec<RowDifference> {
    let mut all = Vec::new();
    for (name, mut setting) in settings {
        let is_of_one_protocol = PROTOCOLS.iter().any(|protocol| protocol.is_foreign(&name));
        if setting.rows < rows && !is_of_one_protocol && !setting.values.contains(&"none".into()) {
            setting.values.push("none".into());
        }
        if setting.values.len() > 1 {
            all.push(RowDifference { name, ..setting });
        }
    }
    if all.iter().any(|setting| setting.name == "software.profile") {
        all.retain(|setting| setting.name == "software.profile" || !setting.name.starts_with("software."));
    }
    all.retain(|setting| varied.iter().all(|key| canonical(key) != setting.name));
    all
}

fn unequal_software(differences: &[RowDifference]) -> Option<String> {
    let profiles = differences.iter().find(|setting| setting.name == "software.profile")?;
    profiles.values.contains(&"none".into()).then(|| {
        "some rows pay for software and others do not, so their times do not rank the hardware; set `software.profile` \
         to give every row the same"
            .into()
    })
}

/// A warning, if points that differ only in one key ran with the same settings.
fn idle_key(rows: &[Row], place: usize, key: &str) -> Option<String> {
    let mut alike = BTreeMap::<_, BTreeSet<&str>>::new();
    for Row { values, settings, .. } in rows.iter().filter(|row| row.settings.is_some()) {
        let others = (&values[..place], &values[place + 1..], settings);
        alike.entry(others).or_default().insert(&values[place]);
    }
    let idle: usize = alike.values().map(BTreeSet::len).filter(|&count| count > 1).sum();
    let why = "it is another fabric's, a variant sets it, or its values mean the same";
    (idle > 0).then(|| format!("at {idle} of {} points, `{key}` changes no setting: {why}", rows.len()))
}
