//! ASTRA-sim's system file: one JSON object with the settings of collectives and of compute.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::{Import, Mistake};
use flitwise_base::support::text::list;

const ALL_REDUCE: &str = "all-reduce-implementation";

/// A number that becomes a key of the scenario.
struct Quantity {
    theirs: &'static str,
    ours: &'static str,
    unit: &'static str,
    /// The range of our key, in that unit.
    range: RangeInclusive<f64>,
    /// Whether it matters to ASTRA-sim's compute only when `roofline-enabled` is set.
    is_of_roofline: bool,
}

static QUANTITIES: [Quantity; 3] = [
    Quantity {
        theirs: "endpoint-delay",
        ours: "software.simple_step",
        unit: "ns",
        range: 0.0..=1e9,
        is_of_roofline: false,
    },
    Quantity {
        theirs: "local-mem-bw",
        ours: "workload.roofline_bandwidth",
        unit: "GB/s",
        range: 0.125..=125_000.0,
        is_of_roofline: true,
    },
    Quantity {
        theirs: "peak-perf",
        ours: "workload.tflops",
        unit: "TFLOP/s",
        range: 0.001..=1e9,
        is_of_roofline: true,
    },
];

/// What the rest of the import needs to know of a system file.
pub struct System {
    /// The value for `workload.algorithm`.
    pub algorithm: Option<&'static str>,
    pub is_empty: bool,
}

pub fn convert(text: &str, import: &mut Import) -> Result<System, Mistake> {
    let settings: Map<String, Value> = serde_json::from_str(text).map_err(|error| malformed(text, &error))?;
    if !settings.is_empty() && !settings.keys().any(|key| is_known(key)) {
        let some = list(settings.keys().take(3).map(|key| format!("`{key}`")));
        let cause = format!("this JSON is not ASTRA-sim's system file: no key of it, such as {some}, was recognised");
        let remedy = "a system file has keys such as `all-reduce-implementation`, and a network file is YAML";
        return Err(Mistake::new(1, cause, remedy));
    }

    // One algorithm serves all collectives. It is the all-reduce's, or else the first that has a counterpart.
    let implementations = settings.iter().filter(|(key, _)| key.ends_with("-implementation")).map(|(_, value)| value);
    let mut candidates = settings.get(ALL_REDUCE).into_iter().chain(implementations);
    let chosen = candidates.find_map(|value| algorithm(algorithm_names(value).first()?));
    let uses_roofline = settings.get("roofline-enabled").and_then(number).is_some_and(|flag| flag != 0.0);

    for (key, value) in &settings {
        let loss = if let Some(quantity) = QUANTITIES.iter().find(|quantity| quantity.theirs == key) {
            let line = text.lines().position(|line| line.contains(&format!("\"{key}\""))).unwrap_or(0) + 1;
            quantity.convert(value, uses_roofline, line, import)?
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
fn malformed(text: &str, error: &serde_json::Error) -> Mistake {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
    if ["//", "/*", "#"].iter().any(|start| rest.starts_with(start)) {
        let cause = "this system file has a comment, which JSON does not allow and ASTRA-sim does not read either";
        return Mistake::new(error.line(), cause, "remove the comment");
    }
    if error.is_data() {
        let remedy = "a system file is one object, with keys such as `all-reduce-implementation`";
        return Mistake::new(error.line(), "this JSON is not ASTRA-sim's system file", remedy);
    }
    Mistake::new(error.line(), format!("the system file is not JSON: {error}"), "correct it there")
}

/// Some files put their numbers in quotes, and some write flags as `true`.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => text.trim().parse().ok(),
        Value::Bool(flag) => Some(f64::from(u8::from(*flag))),
        _ => value.as_f64(),
    }
}

impl Quantity {
    /// Sets our key. Returns what is lost in doing so, if anything is.
    fn convert(
        &self,
        value: &Value,
        uses_roofline: bool,
        line: usize,
        import: &mut Import,
    ) -> Result<Option<&'static str>, Mistake> {
        let Some(amount) = number(value).filter(|amount| self.range.contains(amount)) else {
            if self.is_of_roofline && !uses_roofline {
                return Ok(Some("it is out of the roofline's range, and the file does not enable the roofline"));
            }
            let remedy = format!("give a number of {} from {} to {}", self.unit, self.range.start(), self.range.end());
            return Err(Mistake::new(line, format!("`{}` cannot be {value}", self.theirs), remedy));
        };
        match self.theirs {
            "peak-perf" => import.set(self.ours, amount),
            _ => import.set(self.ours, format!("{}{}", (amount.abs() * 1e3).round() / 1e3, self.unit)),
        }
        let is_memory = self.theirs == "local-mem-bw";
        Ok(is_memory.then_some("it sets the roofline only; for the pace of reductions, set `software.simple_rate`"))
    }
}

fn is_known(key: &str) -> bool {
    key.ends_with("-implementation")
        || key == "boost-mode"
        || QUANTITIES.iter().any(|quantity| quantity.theirs == key)
        || reason_to_drop(key).is_some()
}

/// Why one of ASTRA-sim's keys is not carried over.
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

/// The algorithm of each dimension, in lower case. Older files join the names with underscores in one string.
fn algorithm_names(value: &Value) -> Vec<String> {
    let names: Vec<&str> = match value {
        Value::String(joined) => joined.split('_').collect(),
        _ => value.as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
    };
    names.into_iter().map(str::to_lowercase).collect()
}

/// Our nearest algorithm to one of ASTRA-sim's.
fn algorithm(name: &str) -> Option<&'static str> {
    let known = [("halvingdoubling", "tree"), ("doublebinarytree", "tree"), ("ring", "ring"), ("direct", "direct")];
    let name = name.trim_start_matches("one");
    known.into_iter().find(|(theirs, _)| name.starts_with(theirs)).map(|(_, ours)| ours)
}

/// What is lost of one collective's algorithms, when `chosen` runs in their place.
fn loss_of_implementation(value: &Value, chosen: Option<&str>) -> Option<&'static str> {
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
