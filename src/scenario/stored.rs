//! A result that was saved as JSON, as the scenario that runs it again.

use std::path::Path;

use serde_json::Value;

use super::{Error, Place, Scenario};

impl Scenario {
    /// Of `run` or `show`, or of one point of a sweep.
    pub(super) fn of_result(text: &str, path: &Path) -> Result<Self, Error> {
        let place = Place::Result(path.display().to_string());
        let refusal = |cause: String, remedy: &str| Error::new(cause, place.clone(), remedy);
        let remedy = "a scenario is TOML, or what `run --json` prints; ASTRA-sim's JSON is for `flitwise import`";
        let result: Value =
            serde_json::from_str(text).map_err(|error| refusal(format!("it is not JSON: {error}"), remedy))?;
        let settings = match (result["format"].as_u64(), result.get("scenario").or(result.pointer("/result/scenario")))
        {
            (Some(1), Some(settings)) if settings.is_object() && result["points"].is_null() => settings,
            (Some(1), _) if result["vary"].is_array() => {
                return Err(refusal(
                    "it describes a sweep".into(),
                    "give one of its points, or its folder to `sweep --out`",
                ));
            }
            (Some(1), None) if result["runs"].is_array() => {
                return Err(refusal("it holds several runs".into(), "give one of them, as `jq '.runs[0]'` prints it"));
            }
            (Some(format @ 2..), _) => {
                return Err(refusal(format!("it has format {format}"), "use the later flitwise that wrote it"));
            }
            _ => return Err(refusal("it is JSON, and not the result of a run".into(), remedy)),
        };
        let text = toml::Table::try_from(with_store_size(settings.clone()))
            .map_err(|error| refusal(format!("its scenario is damaged: {error}"), remedy))?;
        let mut scenario = Self::parse_at(&text.to_string(), path).map_err(|error| error.at(place.clone()))?;
        scenario.entries.values_mut().for_each(|entry| entry.1 = place.clone());
        scenario.variants.iter_mut().for_each(|variant| variant.1 = place.clone());
        Ok(scenario)
    }

    /// A result has the defaults of its own fabric and pod filled in. On another, they would decide the figures unseen.
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        let Some((_, place)) = self.entries.values().find(|(_, place)| matches!(place, Place::Result(_))) else {
            return Ok(());
        };
        let cause = "a result has all its defaults filled in, so it can only be run again as it is";
        Err(Error::new(
            cause,
            place.clone(),
            "change or compare the scenario that it came from; `flitwise show` prints this one",
        ))
    }
}

/// A result of version 0.1 has no `endpoint.store_size`. It ran with 128 B on NVLink from generation 2, and otherwise 256 B.
fn with_store_size(mut settings: Value) -> Value {
    let size = if settings["nvlink"]["generation"].as_u64() >= Some(2) { "128B" } else { "256B" };
    if let Some(endpoint) = settings.get_mut("endpoint").and_then(Value::as_object_mut) {
        endpoint.entry("store_size").or_insert(size.into());
    }
    settings
}
