//! ASTRA-sim's network and system files, as a scenario.

mod network;

use std::fmt;
use std::path::Path;

use network::Network;
use serde_json::Value;

use super::{Error, Place, Scenario};
use crate::support::Inputs;
use crate::support::text::printable;

/// A scenario made from ASTRA-sim's files. It prints as TOML.
#[derive(Clone, Debug)]
pub struct Import {
    sources: Vec<String>,
    /// Each a dotted key, and its value as TOML.
    keys: Vec<(&'static str, String)>,
    warnings: Vec<String>,
}

impl Import {
    /// What could not be carried over, or not exactly.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn set(&mut self, key: &'static str, value: impl Into<toml::Value>) {
        self.keys.push((key, value.into().to_string()));
    }

    fn system(&mut self, settings: serde_json::Map<String, Value>) {
        let mut chosen = None;
        // An all-reduce's algorithm is the one that is kept.
        let (first, rest): (Vec<_>, Vec<_>) =
            settings.into_iter().partition(|(key, _)| key == "all-reduce-implementation");
        for (key, value) in first.into_iter().chain(rest) {
            let number = value
                .as_f64()
                .or(value.as_str().and_then(|text| text.parse().ok()))
                .filter(|number| (0.0..1e9).contains(number));
            let why = match (&*key, number) {
                ("endpoint-delay", Some(nanos)) => {
                    self.set("software.simple_step", format!("{nanos:.3}ns"));
                    continue;
                }
                ("endpoint-delay", None) => "it is not a number of nanoseconds",
                ("local-mem-bw", Some(rate)) if rate >= 1.0 => {
                    self.set("workload.roofline_bandwidth", format!("{rate:.3}GB/s"));
                    "it sets the roofline only; for the pace of reductions, set `software.simple_rate`"
                }
                ("peak-perf", Some(peak)) if peak > 0.0 => {
                    self.set("workload.tflops", peak);
                    continue;
                }
                ("local-mem-bw" | "peak-perf", _) => "it is not a rate that compute could have",
                ("roofline-enabled", _) => {
                    "a compute node takes its duration if it has one, and else its roofline time"
                }
                ("replay-only" | "boost-mode", Some(0.0)) => continue,
                ("replay-only", _) => "communication is always simulated",
                ("preferred-dataset-splits" | "active-chunks-per-dimension", _) => {
                    "slices follow from the size, or from `software.chunk`"
                }
                ("scheduling-policy", _) => "collectives that are ready share the ports",
                ("collective-optimization", _) => {
                    "a collective runs over all its ranks at once, not dimension by dimension, so on several dimensions it can \
                     take several times as long as in ASTRA-sim"
                }
                ("trace-enabled" | "track-local-mem" | "local-mem-trace-filename", _) => "it is for ASTRA-sim's logs",
                _ if key.ends_with("-implementation-custom") => {
                    "run that trace, or its MSCCL file, as a workload of its own"
                }
                _ if key.ends_with("-implementation") => {
                    let names: Vec<&str> = value.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
                    chosen = chosen.or(names.first().copied().and_then(algorithm));
                    match names.iter().map(|name| (algorithm(name), name.to_lowercase())).find(|(own, name)| {
                        own.is_none()
                            || *own != chosen
                            || !(name.ends_with("ring") || name.ends_with("direct") || name.ends_with("tree"))
                    }) {
                        None if !names.is_empty() => continue,
                        Some((own @ Some(_), _)) if own == chosen => "the nearest algorithm is taken",
                        Some((None, _)) => "it has no counterpart",
                        _ => "one `workload.algorithm` serves every collective and dimension",
                    }
                }
                _ => "it has no counterpart",
            };
            self.warnings.push(printable(&format!("`{key}` = {value}: {why}")));
        }
        chosen.into_iter().for_each(|name| self.set("workload.algorithm", name));
    }
}

fn algorithm(name: &str) -> Option<&'static str> {
    let known = [("halvingdoubling", "tree"), ("doublebinarytree", "tree"), ("ring", "ring"), ("direct", "direct")];
    known
        .into_iter()
        .find(|(theirs, _)| name.to_lowercase().trim_start_matches("one").starts_with(theirs))
        .map(|(_, ours)| ours)
}

/// Converts ASTRA-sim's network file (YAML), its system file (JSON), or both, in either order.
///
/// ```
/// let file = std::env::temp_dir().join("flitwise-network.yml");
/// std::fs::write(&file, "topology: [ Switch ]\nnpus_count: [ 8 ]\nbandwidth: [ 50.0 ]\nlatency: [ 500.0 ]")?;
/// let import = flitwise::import(&[file])?;
/// import.warnings().iter().for_each(|warning| eprintln!("{warning}"));
/// let scenario = flitwise::Scenario::parse(&import.to_string())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn import(files: &[impl AsRef<Path>]) -> Result<Import, Error> {
    let (mut import, mut seen) = (Import { sources: Vec::new(), keys: Vec::new(), warnings: Vec::new() }, [false; 2]);
    for path in files.iter().map(AsRef::as_ref) {
        let unreadable =
            |error| Error::new(format!("cannot read {}: {error}", path.display()), Place::Nowhere, "check the path");
        let text = Inputs::default().read_text(path).map_err(unreadable)?;
        let at =
            |line: usize| Place::whole_line(path, line, text.lines().nth(line.saturating_sub(1)).unwrap_or_default());
        let is_system = text.trim_start().starts_with('{');
        if std::mem::replace(&mut seen[usize::from(is_system)], true) {
            let cause = format!("this is a second {} file", if is_system { "system" } else { "network" });
            return Err(Error::new(cause, at(1), "give one network file and one system file"));
        }
        if is_system {
            let malformed = |error: serde_json::Error| {
                Error::new(format!("it is not JSON: {error}"), at(error.line()), "correct it")
            };
            import.system(serde_json::from_str(&text).map_err(malformed)?);
        } else {
            let network = Network::parse(&text, &mut import.warnings);
            network.map_err(|(line, cause, remedy)| Error::new(cause, at(line), remedy))?.convert(&mut import);
        }
        import.sources.push(printable(&path.file_name().unwrap_or_default().display().to_string()));
    }
    if import.keys.iter().all(|(key, _)| *key != "workload.algorithm") {
        import.set("workload.algorithm", "auto");
    }
    import.keys.sort_by_key(|(key, _)| {
        ["pod.", "link.", "software.", "workload."].iter().position(|table| key.starts_with(table))
    });
    Scenario::parse(&import.to_string()).map(|_| import)
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# From ASTRA-sim's {}.", self.sources.join(" and "))?;
        writeln!(f, "# It runs one all-reduce. For a trace, add `--set workload.path=PREFIX`.")?;
        writeln!(f, "# Until then, a run warns that the keys for traces do not apply.")?;
        if !self.warnings.is_empty() {
            writeln!(f, "#\n# Not carried over, or not exactly:")?;
            self.warnings.iter().try_for_each(|warning| writeln!(f, "# - {warning}"))?;
        }
        let mut current = "";
        for ((table, name), value) in self.keys.iter().filter_map(|(key, value)| Some((key.split_once('.')?, value))) {
            if std::mem::replace(&mut current, table) != table {
                writeln!(f, "\n[{table}]")?;
            }
            writeln!(f, "{name} = {value}")?;
        }
        Ok(())
    }
}
