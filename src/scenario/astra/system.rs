//! ASTRA-sim's system file: one JSON object with the settings of collectives and of compute.

use std::ops::RangeInclusive;

use flitwise_base::config::{Diagnostic, KeyRef, ValueType};
use flitwise_base::support::text::list;
use flitwise_workload::{Algorithm, keys as workload, software};
use serde_json::{Map, Value};

use super::output::Import;
use super::source::SourceFile;

const ALL_REDUCE: &str = "all-reduce-implementation";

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

/// What the rest of the import needs to know of a system file.
pub struct System {
    /// The value for `workload.algorithm`.
    pub algorithm: Option<Algorithm>,
    pub is_empty: bool,
}

/// Sets the keys that have a counterpart in a system file, and warns of all that is lost.
pub fn convert(file: SourceFile, import: &mut Import) -> Result<System, Diagnostic> {
    let text = file.text;
    let settings: Map<String, Value> = serde_json::from_str(text).map_err(|error| malformed(file, &error))?;
    if !settings.is_empty() && !settings.keys().any(|key| is_known(key)) {
        let some = list(settings.keys().take(3).map(|key| format!("`{key}`")));
        let cause = format!("this JSON is not ASTRA-sim's system file: no key of it, such as {some}, was recognised");
        let remedy = "a system file has keys such as `all-reduce-implementation`, and a network file is YAML";
        return Err(file.error(1, cause, remedy));
    }

    // One algorithm serves all collectives. It is the all-reduce's, or else the first that has a counterpart.
    let implementations = settings.iter().filter(|(key, _)| key.ends_with("-implementation")).map(|(_, value)| value);
    let mut candidates = settings.get(ALL_REDUCE).into_iter().chain(implementations);
    let chosen = candidates.find_map(|value| algorithm(algorithm_names(value).first()?));
    let uses_roofline = settings.get("roofline-enabled").and_then(number).is_some_and(|flag| flag != 0.0);

    for (key, value) in &settings {
        let loss = if let Some(numeric) = NUMERIC_KEYS.iter().find(|numeric| numeric.theirs == key) {
            numeric.convert(value, uses_roofline, file, import)?
        } else if key.ends_with("-implementation") {
            loss_of_implementation(value, chosen)
        } else if ["replay-only", "boost-mode"].contains(&key.as_str()) && number(value) == Some(0.0) {
            None
        } else {
            Some(reason_to_drop(key).unwrap_or("it has no counterpart"))
        };
        if let Some(loss) = loss {
            import.warn(format!("`{key}` = {value}: {loss}"));
        }
    }
    Ok(System { algorithm: chosen, is_empty: settings.is_empty() })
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
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => text.trim().parse().ok(),
        Value::Bool(flag) => Some(f64::from(u8::from(*flag))),
        _ => value.as_f64(),
    }
}

impl NumericKey {
    /// Sets our key, and returns what is lost in doing so, if anything is.
    fn convert(
        &self,
        value: &Value,
        uses_roofline: bool,
        file: SourceFile,
        import: &mut Import,
    ) -> Result<Option<&'static str>, Diagnostic> {
        let Some(amount) = number(value).filter(|amount| self.range.contains(amount)) else {
            if self.is_for_roofline && !uses_roofline {
                return Ok(Some("it is out of the roofline's range, and the file does not enable the roofline"));
            }
            let remedy = format!("give a number of {} from {} to {}", self.unit, self.range.start(), self.range.end());
            let quoted = format!("\"{}\"", self.theirs);
            let line = file.text.lines().position(|line| line.contains(&quoted)).unwrap_or(0) + 1;
            return Err(file.error(line, format!("`{}` cannot be {value}", self.theirs), remedy));
        };
        match self.ours.declaration().value_type {
            ValueType::Number => import.set(self.ours, amount),
            _ => import.set(self.ours, format!("{}{}", (amount.abs() * 1e3).round() / 1e3, self.unit)),
        }
        let is_memory = self.ours.name() == workload::ROOFLINE_BANDWIDTH.name();
        Ok(is_memory.then_some("it sets the roofline only; for the pace of reductions, set `software.simple_rate`"))
    }
}

fn is_known(key: &str) -> bool {
    key.ends_with("-implementation")
        || key == "boost-mode"
        || NUMERIC_KEYS.iter().any(|numeric| numeric.theirs == key)
        || reason_to_drop(key).is_some()
}

/// Says why one of ASTRA-sim's keys is not carried over.
fn reason_to_drop(key: &str) -> Option<&'static str> {
    Some(match key {
        "roofline-enabled" => "a compute node takes its duration if it has one, and else its roofline time",
        "replay-only" => "communication is always simulated",
        "preferred-dataset-splits" | "active-chunks-per-dimension" => {
            "slices follow from the size, or from `software.chunk`"
        }
        "scheduling-policy" => "each communicator runs its collectives in turn, and communicators share the ports",
        "collective-optimization" => {
            "a collective runs over all its ranks at once, not dimension by dimension, so on several dimensions it can \
             take several times as long as in ASTRA-sim"
        }
        "trace-enabled" | "track-local-mem" | "local-mem-trace-filename" => "it is for ASTRA-sim's logs",
        _ if key.ends_with("-implementation-custom") || key.ends_with("-implementation-chakra") => {
            "run that trace, or its MSCCL file, as a workload of its own"
        }
        _ => return None,
    })
}

/// Returns the algorithm of each dimension, in lower case. Older files join the names with underscores in one string.
fn algorithm_names(value: &Value) -> Vec<String> {
    let names: Vec<&str> = match value {
        Value::String(joined) => joined.split('_').collect(),
        _ => value.as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
    };
    names.into_iter().map(str::to_lowercase).collect()
}

/// Returns our nearest algorithm to one of ASTRA-sim's.
fn algorithm(name: &str) -> Option<Algorithm> {
    let known = [
        ("halvingdoubling", Algorithm::Tree),
        ("doublebinarytree", Algorithm::Tree),
        ("ring", Algorithm::Ring),
        ("direct", Algorithm::Direct),
    ];
    let name = name.trim_start_matches("one");
    known.into_iter().find(|(theirs, _)| name.starts_with(theirs)).map(|(_, ours)| ours)
}

/// Says what is lost of one collective's algorithms, when `chosen` runs in their place.
fn loss_of_implementation(value: &Value, chosen: Option<Algorithm>) -> Option<&'static str> {
    let names = algorithm_names(value);
    if names.is_empty() || names.iter().any(|name| algorithm(name).is_none()) {
        return Some("it has no counterpart");
    }
    if names.iter().any(|name| algorithm(name) != chosen) {
        return Some("one `workload.algorithm` serves every collective and dimension");
    }
    let is_exact = |name: &String| ["ring", "direct", "tree"].iter().any(|end| name.ends_with(end));
    (!names.iter().all(is_exact)).then_some("the nearest algorithm is taken")
}
