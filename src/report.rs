//! Results as JSON and as a table for a terminal.

mod table;

use std::fmt;

use serde_json::{Value, json};

use crate::study::{Comparison, Run};

impl Run {
    /// The result in the format of `flitwise run --json`.
    pub fn to_json(&self) -> Value {
        serde_json::to_value(&self.0).expect("figures are plain data")
    }
}

impl Comparison {
    /// The results in the format of `flitwise compare --json`.
    pub fn to_json(&self) -> Value {
        let runs = self.runs().map(|(fabric, run)| match run {
            Ok(run) => run.to_json(),
            Err(error) => json!({ "fabric": fabric, "error": error.summary() }),
        });
        json!({ "format": 1, "runs": runs.collect::<Value>() })
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&table::render(&[&self.0]))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let figures: Vec<_> = self.runs().filter_map(|(_, run)| Some(&*run.ok()?.0)).collect();
        f.write_str(&table::render(&figures))?;
        for (fabric, error) in self.runs().filter_map(|(fabric, run)| Some((fabric, run.err()?))) {
            write!(f, "\n\n{fabric} refused the scenario: {}", error.summary())?;
        }
        Ok(())
    }
}
