//! The scenario that an import produces.

use std::fmt;

use flitwise_base::config::AnyKey;
use flitwise_base::support::text::printable;
use flitwise_workload::keys as workload;

/// The tables that an import can fill, in the order in which it prints them.
const TABLES: [&str; 4] = ["pod", "link", "software", "workload"];

/// A scenario made from ASTRA-sim's files. It prints as TOML.
#[derive(Clone, Debug)]
pub struct Import {
    /// The names of the files that it was made from.
    pub(super) sources: Vec<String>,
    /// The name of each key, with its value as TOML.
    keys: Vec<(&'static str, String)>,
    warnings: Vec<String>,
}

impl Import {
    /// Lists what could not be carried over, or not exactly.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn empty() -> Self {
        Self { sources: Vec::new(), keys: Vec::new(), warnings: Vec::new() }
    }

    pub(super) fn set(&mut self, key: &dyn AnyKey, value: impl Into<toml::Value>) {
        debug_assert!(TABLES.iter().any(|table| key.name().starts_with(table)));
        self.keys.push((key.name(), value.into().to_string()));
    }

    pub(super) fn warn(&mut self, warning: impl AsRef<str>) {
        self.warnings.push(printable(warning.as_ref()));
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# From ASTRA-sim's {}.", self.sources.join(" and "))?;
        writeln!(f, "# It runs one all-reduce. For a trace, add `--set workload.path=PREFIX`.")?;
        if self.keys.iter().any(|(key, _)| key.starts_with("workload.") && *key != workload::ALGORITHM.name()) {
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
