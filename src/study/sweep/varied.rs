//! The keys that a sweep varies.

use serde::{Deserialize, Serialize};

use crate::scenario::{Error, Scenario, canonical};

/// A key and the values that a sweep gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VariedKey {
    pub key: String,
    /// The values as the user wrote them.
    pub values: Vec<String>,
    /// The same values as TOML that means the same in any working directory.
    pub resolved: Vec<String>,
}

impl VariedKey {
    /// Checks that `key` can take each of `values`.
    pub fn new(key: &str, values: &[String]) -> Result<Self, Error> {
        let mut resolved = Vec::new();
        for value in values {
            let mut scenario = Scenario::default();
            scenario.set(key, value).map_err(|error| error.in_flag("--vary"))?;
            // A list of faults sets many keys, none of them `key` itself. It holds no path, so it can stay as written.
            let assignment = scenario.assignments().into_iter().find(|(name, _)| *name == canonical(key));
            resolved.push(assignment.map_or_else(|| value.trim().into(), |(_, value)| value));
        }
        Ok(Self { key: key.into(), values: values.iter().map(|value| value.trim().into()).collect(), resolved })
    }
}
