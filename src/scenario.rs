//! Scenarios: the values that a user gives to keys, each with the place that it came from.
//!
//! A [`Scenario`] checks the name and the type of each key as it is given. A [`FabricScenario`] is that scenario as one
//! fabric sees it, with its presets and its variant applied, and hands out the resolvers that the model reads.

mod check;
mod entry;
mod error;
#[cfg(test)]
pub mod generated;
mod given;
mod import;
mod layers;
mod presets;
mod registry;
mod run_keys;
mod sections;
mod stored;
mod systems;
mod toml_file;
mod variants;
mod vendors;

pub use self::check::{numeric_value, parse_value, value_text};
pub use self::error::{Error, check_outputs, ignored_key_warning};
pub use self::given::Scenario;
pub use self::import::Import;
pub use self::layers::{FabricScenario, NamedResolver};
pub use self::presets::{Preset, presets};
pub use self::registry::{Registry, canonical, title};
pub use self::run_keys::{FIDELITY, FOLDING, Fidelity, SEED};
pub use self::sections::dotted_keys;
pub use self::vendors::{ACCELERATORS as VENDOR_ACCELERATORS, VendorKeys};

/// A JSON schema of scenario files, for editors. It has each name as we print it, and so is stricter than [`Scenario`].
///
/// ```
/// let schema: serde_json::Value = serde_json::from_str(flitwise::SCHEMA)?;
/// assert!(schema["properties"]["link"]["properties"]["rate"].is_object());
/// # Ok::<(), serde_json::Error>(())
/// ```
pub const SCHEMA: &str = include_str!("../assets/scenario.schema.json");
