//! ASTRA-sim's system file: one JSON object with the settings of collectives and of compute.

use std::ops::RangeInclusive;

use flitwise_base::config::{Diagnostic, KeyRef, ValueType};
use flitwise_base::support::text::list;
use flitwise_workload::{keys as workload, software};
use serde_json::{Map, Value};

use crate::scenario::import::output::Import;
use crate::scenario::import::source::SourceFile;

pub const OPTIMIZATION: &str = "collective-optimization";
pub const SPLITS: &str = "preferred-dataset-splits";

/// A number that becomes a key of the scenario.
struct NumericKey {
    theirs: &'static str,
    ours: KeyRef,
    unit: &'static str,
    /// The range of our key, in that unit.
    range: RangeInclusive<f64>,
    /// Whether the number matters to ASTRA-sim's compute only when `roofline-enabled` is set.
    is_for_roofline: bool,
}

static NUMERIC_KEYS: [NumericKey; 3] = [
    NumericKey {
        theirs: "endpoint-delay",
        ours: &software::SIMPLE_STEP,
        unit: "ns",
        range: 0.0..=1e9,
        is_for_roofline: false,
    },
    NumericKey {
        theirs: "local-mem-bw",
        ours: &workload::ROOFLINE_BANDWIDTH,
        unit: "GB/s",
        range: 0.125..=125_000.0,
        is_for_roofline: true,
    },
    NumericKey {
        theirs: "peak-perf",
        ours: &workload::TFLOPS,
        unit: "TFLOP/s",
        range: 0.001..=1e9,
        is_for_roofline: true,
    },
];

/// A system file.
pub struct System<'a> {
    file: SourceFile<'a>,
    pub settings: Map<String, Value>,
}

impl<'a> System<'a> {
    pub fn parse(file: SourceFile<'a>) -> Result<Self, Diagnostic> {
        let settings: Map<String, Value> = serde_json::from_str(file.text).map_err(|error| malformed(file, &error))?;
        if !settings.is_empty() && !settings.keys().any(|key| is_known(key)) {
            let some = list(settings.keys().take(3).map(|key| format!("`{key}`")));
            let cause =
                format!("this JSON is not ASTRA-sim's system file: no key of it, such as {some}, was recognised");
            let remedy = "a system file has keys such as `all-reduce-implementation`, and a network file is YAML";
            return Err(file.error(1, cause, remedy));
        }
        Ok(Self { file, settings })
    }

    /// Sets the keys that have a counterpart, and warns of all that is lost. It leaves the algorithms, the phases and
    /// the slices of collectives to the module `collectives`.
    pub fn convert(&self, import: &mut Import) -> Result<(), Diagnostic> {
        for (key, value) in &self.settings {
            let is_off = ["replay-only", "boost-mode"].contains(&key.as_str()) && number(value) == Some(0.0);
            if is_off || is_about_collectives(key) {
                continue;
            }
            let loss = match NUMERIC_KEYS.iter().find(|numeric| numeric.theirs == key) {
                Some(numeric) => numeric.convert(value, self, import)?,
                None => Some(reason_to_drop(key).unwrap_or("it has no counterpart")),
            };
            if let Some(loss) = loss {
                import.warn(format!("`{key}` = {value}: {loss}"));
            }
        }
        Ok(())
    }

    /// Returns the error for a key of the file whose value cannot be used.
    pub fn refuse(&self, key: &str, remedy: impl Into<String>) -> Diagnostic {
        let quoted = format!("\"{key}\"");
        let line = self.file.text.lines().position(|line| line.contains(&quoted)).unwrap_or(0) + 1;
        self.file.error(line, format!("`{key}` cannot be {}", self.settings[key]), remedy)
    }

    fn uses_roofline(&self) -> bool {
        self.settings.get("roofline-enabled").and_then(number).is_some_and(|flag| flag != 0.0)
    }
}

/// Names the cause of a syntax error where it is a common one.
fn malformed(file: SourceFile, error: &serde_json::Error) -> Diagnostic {
    let line = file.text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
    if ["//", "/*", "#"].iter().any(|start| rest.starts_with(start)) {
        let cause = "this system file has a comment, which JSON does not allow and ASTRA-sim does not read either";
        return file.error(error.line(), cause, "remove the comment");
    }
    if error.is_data() {
        let remedy = "a system file is one object, with keys such as `all-reduce-implementation`";
        return file.error(error.line(), "this JSON is not ASTRA-sim's system file", remedy);
    }
    file.error(error.line(), format!("the system file is not JSON: {error}"), "correct it there")
}

/// Reads a number. Some files put their numbers in quotes, and some write flags as `true`.
pub fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => text.trim().parse().ok(),
        Value::Bool(flag) => Some(f64::from(u8::from(*flag))),
        _ => value.as_f64(),
    }
}

impl NumericKey {
    /// Sets our key, and returns what is lost in doing so, if anything is.
    fn convert(&self, value: &Value, system: &System, import: &mut Import) -> Result<Option<&'static str>, Diagnostic> {
        let Some(amount) = number(value).filter(|amount| self.range.contains(amount)) else {
            if self.is_for_roofline && !system.uses_roofline() {
                return Ok(Some("it is out of the roofline's range, and the file does not enable the roofline"));
            }
            let remedy = format!("give a number of {} from {} to {}", self.unit, self.range.start(), self.range.end());
            return Err(system.refuse(self.theirs, remedy));
        };
        match self.ours.declaration().value_type {
            ValueType::Number => import.set(self.ours, amount),
            _ => import.set(self.ours, format!("{}{}", (amount.abs() * 1e3).round() / 1e3, self.unit)),
        }
        let is_memory = self.ours.name() == workload::ROOFLINE_BANDWIDTH.name();
        Ok(is_memory.then_some("it sets the roofline only; for the pace of reductions, set `software.simple_rate`"))
    }
}

fn is_about_collectives(key: &str) -> bool {
    key.ends_with("-implementation") || key == OPTIMIZATION || key == SPLITS
}

fn is_known(key: &str) -> bool {
    is_about_collectives(key)
        || key == "boost-mode"
        || NUMERIC_KEYS.iter().any(|numeric| numeric.theirs == key)
        || reason_to_drop(key).is_some()
}

/// Says why one of ASTRA-sim's keys is not carried over.
fn reason_to_drop(key: &str) -> Option<&'static str> {
    Some(match key {
        "roofline-enabled" => "a compute node takes its duration if it has one, and else its roofline time",
        "replay-only" => "communication is always simulated",
        "active-chunks-per-dimension" => "flitwise decides for itself how the slices of a collective overlap",
        "scheduling-policy" => "each communicator runs its collectives in turn, and communicators share the ports",
        "trace-enabled" | "track-local-mem" | "local-mem-trace-filename" => "it is for ASTRA-sim's logs",
        _ if key.ends_with("-implementation-custom") || key.ends_with("-implementation-chakra") => {
            "run that trace, or its MSCCL file, as a workload of its own"
        }
        _ => return None,
    })
}
