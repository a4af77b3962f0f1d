//! The scenario that an import produces.

use std::fmt;

use flitwise_base::config::AnyKey;
use flitwise_base::support::text::printable;
use flitwise_workload::{Algorithm, keys as workload};

/// The tables that an import can fill, in the order in which it prints them.
const TABLES: [&str; 6] = ["pod", "link", "nvlink", "cluster", "software", "workload"];

/// A scenario made from another simulator's files. It prints as TOML.
#[derive(Clone, Debug)]
pub struct Import {
    /// The names of the files that it was made from.
    sources: Vec<String>,
    /// The simulator that the files are for.
    tool: &'static str,
    /// The sentences that say how to run the scenario.
    usage: &'static str,
    /// The name of each key, with its value as TOML.
    keys: Vec<(&'static str, String)>,
    warnings: Vec<String>,
}

impl Import {
    /// Lists what could not be carried over, or not exactly.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn new(sources: Vec<String>) -> Self {
        Self { sources, tool: "", usage: "", keys: Vec::new(), warnings: Vec::new() }
    }

    /// Names the simulator that the files are for, and says how to run the scenario.
    pub(super) fn describe(&mut self, tool: &'static str, usage: &'static str) {
        self.tool = tool;
        self.usage = usage;
    }

    pub(super) fn set(&mut self, key: &dyn AnyKey, value: impl Into<toml::Value>) {
        debug_assert!(TABLES.iter().any(|table| key.name().starts_with(table)));
        self.keys.push((key.name(), value.into().to_string()));
    }

    pub(super) fn warn(&mut self, warning: impl AsRef<str>) {
        self.warnings.push(printable(warning.as_ref()));
    }

    fn has(&self, key: &dyn AnyKey) -> bool {
        self.keys.iter().any(|(name, _)| *name == key.name())
    }

    /// Returns whether some key has an effect only on a trace.
    fn has_keys_for_traces(&self) -> bool {
        let hierarchical = toml::Value::from(Algorithm::Hierarchical.name()).to_string();
        let is_hierarchical = self.keys.contains(&(workload::ALGORITHM.name(), hierarchical));
        self.has(&workload::TFLOPS)
            || self.has(&workload::ROOFLINE_BANDWIDTH)
            || (self.has(&workload::DIMENSIONS) && !is_hierarchical)
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# From {}'s {}.", self.tool, self.sources.join(" and "))?;
        writeln!(f, "# {}", self.usage)?;
        if self.has_keys_for_traces() {
            writeln!(f, "# Until then, a run warns that the keys for traces do not apply.")?;
        }
        if !self.warnings.is_empty() {
            writeln!(f, "#\n# Not carried over, or not exactly:")?;
            for warning in &self.warnings {
                writeln!(f, "# - {warning}")?;
            }
        }
        for table in TABLES {
            let mut heading = Some(table);
            for (key, value) in &self.keys {
                let Some(name) = key.strip_prefix(table).and_then(|rest| rest.strip_prefix('.')) else { continue };
                if let Some(table) = heading.take() {
                    writeln!(f, "\n[{table}]")?;
                }
                writeln!(f, "{name} = {value}")?;
            }
        }
        Ok(())
    }
}
