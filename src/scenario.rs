//! Scenarios: settings from a TOML file and from single assignments, each with the place it came from.

mod astra;
mod basis;
mod error;
mod faults;
mod keys;
mod layers;
mod mix;
mod presets;
mod settings;
mod stored;
mod variants;
mod vendors;

use std::collections::BTreeMap;
use std::path::Path;

pub use astra::Import;
pub use error::{Error, Place, check_outputs};
pub use keys::{canonical, dotted_keys};
pub use layers::{Layered, reword};
pub use presets::{Preset, presets};
pub use settings::{Fidelity, PROTOCOLS, Protocol, Settings, title};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};
pub use vendors::Vendor;

use flitwise_base::support::Inputs;

/// A JSON schema of scenario files, for editors. It has each name as we print it, and so is stricter than [`Scenario`].
///
/// ```
/// let schema: serde_json::Value = serde_json::from_str(flitwise::SCHEMA)?;
/// assert!(schema["properties"]["link"]["properties"]["rate"].is_object());
/// # Ok::<(), serde_json::Error>(())
/// ```
pub const SCHEMA: &str = include_str!("../assets/scenario.schema.json");

/// By dotted key.
type Entries = BTreeMap<String, (Value, Place)>;

/// What to simulate. Every key has a default, so the default scenario runs.
///
/// Keys and values are checked as they are given; whether they fit together, when it is run.
///
/// ```
/// let mut scenario = flitwise::Scenario::parse("pod.fabric = 'sue'")?;
/// scenario.set("link.rate", "400G")?;
/// assert!(scenario.set("link.rate", "400").is_err());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    entries: Entries,
    /// Each with where it is first mentioned.
    variants: Vec<(String, Place)>,
    /// The names of the workloads of a mix, in the order of their first mention.
    mix: Vec<String>,
    /// The file that the scenario came from, and the outputs that its studies must not read.
    pub(crate) inputs: Inputs,
}

impl Scenario {
    /// Reads a TOML file, whose paths are relative to it; or a result that was saved as JSON, which can
    /// only be run again as it is.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut inputs = Inputs::default();
        let text = inputs.read_text(path).map_err(|error| {
            let remedy = "check the path; `flitwise example` lists scenarios to start from";
            Error::new(format!("cannot read {}: {error}", path.display()), Place::Nowhere, remedy)
        })?;
        let is_result = text.trim_start().starts_with('{');
        let scenario = if is_result { Self::of_result(&text, path)? } else { Self::parse_at(&text, path)? };
        Ok(Self { inputs, ..scenario })
    }

    /// Reads TOML text. Paths in it are relative to the working directory.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_at(text, Path::new("scenario"))
    }

    fn parse_at(text: &str, path: &Path) -> Result<Self, Error> {
        let syntax = |error: toml::de::Error| {
            let place = Place::in_text(path, text, error.span().unwrap_or(0..0));
            let remedy = match &place {
                Place::File { text, .. } if text.starts_with("Nodes ") => {
                    "give a connection matrix as `--set workload.path=FILE`"
                }
                Place::File { text, .. } if text.contains('\u{A0}') => {
                    "replace the no-break space in this line with a plain one"
                }
                _ if error.message().contains("recurs") => "nest at most 80 deep",
                _ => "a scenario is TOML: in a file, words and quantities need quotes, as in size = \"4KiB\"",
            };
            Error::new(error.message().trim_end().replace('\n', ": "), place, remedy)
        };
        let (spans, values) = (DeTable::parse(text).map_err(syntax)?, text.parse::<Table>().map_err(syntax)?);
        let mut scenario = Self::default();
        scenario.insert_table("", spans.get_ref(), values, (path, text))?;
        Ok(scenario)
    }

    fn insert_table(
        &mut self,
        prefix: &str,
        spans: &DeTable,
        mut values: Table,
        (path, text): (&Path, &str),
    ) -> Result<(), Error> {
        let mut in_order: Vec<_> = spans.iter().collect();
        in_order.sort_by_key(|(name, _)| name.span().start);
        for (name, spanned) in in_order {
            let key = keys::canonical(&format!("{prefix}{}", name.get_ref()));
            self.note_name(&key, || Place::in_text(path, text, name.span()))?;
            match (spanned.get_ref(), values.remove(name.get_ref().as_ref())) {
                (DeValue::Table(spans), Some(Value::Table(values))) if keys::is_table(&key) => {
                    self.insert_table(&format!("{key}."), spans, values, (path, text))?;
                }
                (DeValue::Array(spans), Some(Value::Array(tables)))
                    if key == faults::TABLE && tables.iter().all(Value::is_table) =>
                {
                    for (number, (spanned, values)) in (1..).zip(spans.iter().zip(tables)) {
                        let place = Place::in_text(path, text, spanned.span());
                        faults::check_number(number).map_err(|error| error.at(place.clone()))?;
                        match (spanned.get_ref(), values) {
                            (DeValue::Table(spans), Value::Table(values)) if !values.is_empty() => {
                                self.insert_table(&format!("{key}.{number}."), spans, values, (path, text))?;
                            }
                            _ => {
                                return Err(Error::new("this fault is empty", place, "give it a `kind`, or remove it"));
                            }
                        }
                    }
                }
                (_, Some(value)) => {
                    keys::check_name(&key, value.is_table())
                        .map_err(|e| e.at(Place::in_text(path, text, name.span())))?;
                    if self.entries.contains_key(&key) {
                        let place = Place::in_text(path, text, name.span());
                        return Err(Error::new(format!("`{key}` is given twice"), place, "keep one of the two"));
                    }
                    self.insert(key, value, Place::in_text(path, text, spanned.span()), path.parent().unwrap_or(path))?;
                }
                (_, None) => {}
            }
        }
        Ok(())
    }

    /// Sets one key, such as `link.rate`, over any earlier value. The value needs no quotes.
    ///
    /// Setting `pod.preset` replaces the pod and the links that the scenario's file describes.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.check_open()?;
        self.assign(key, value)?;
        if keys::canonical(key.trim()) == "pod.preset" {
            self.drop_wiring_of_file();
        }
        Ok(())
    }

    /// Makes way for a preset that is named outside the file. Keys that were set one by one stay.
    pub(crate) fn drop_wiring_of_file(&mut self) {
        self.entries.retain(|key, (_, place)| !(matches!(place, Place::File { .. }) && presets::is_wiring(key)));
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let (key, value) = (key.trim(), value.trim());
        let place = Place::Assignment(format!("--set {key}={value}"));
        let key = &keys::canonical(key);
        if key == faults::TABLE && value.starts_with('[') && value.parse::<Value>().is_ok() {
            let listed = Self::parse(&format!("{key} = {value}")).map_err(|error| error.at(place.clone()))?;
            *self = self.without("fault.");
            self.entries.extend(listed.entries.into_iter().map(|(key, (value, _))| (key, (value, place.clone()))));
            return Ok(());
        }
        keys::check_name(key, false).map_err(|error| error.at(place.clone()))?;
        let parsed = value.parse::<Value>().ok().filter(|parsed| parsed.is_str() || !keys::is_name(key));
        let value = parsed.unwrap_or_else(|| keys::unquoted(key, value));
        keys::check_value(key, value.clone()).map_err(|error| error.at(place.clone()))?;
        self.note_name(key, || place.clone())?;
        self.insert(key.into(), value, place, Path::new(""))
    }

    /// What [`set`](Self::set) must be given, in turn, to make it again. The values are TOML.
    pub(crate) fn assignments(&self) -> Vec<(String, String)> {
        let mut all: Vec<_> = self.entries.iter().map(|(key, (value, _))| (key.clone(), value.to_string())).collect();
        let bare = self.mix.iter().filter(|name| !self.has(&format!("mix.{name}.")));
        all.extend(bare.map(|name| (format!("mix.{name}.kind"), "\"traffic\"".into())));
        // Variants and the workloads of a mix are in the order of their first mention.
        all.sort_by_key(|(key, _)| {
            let variant = variants::split(key).and_then(|(name, _)| self.variants.iter().position(|own| own.0 == name));
            (variant, mix::split(key).and_then(|(name, _)| self.mix.iter().position(|own| own == name)))
        });
        all
    }

    /// Adds to a record the files that its keys name, whether or not a study will read them.
    pub(crate) fn watch_named_files(&self, inputs: &mut Inputs) {
        for (key, (value, _)) in &self.entries {
            if let Some(named) = value.as_str().filter(|text| keys::names_file(key, text)) {
                inputs.watch_file(Path::new(named));
            }
        }
    }

    /// Refuses an output that clashes with the scenario's own file, with a file that it names, or with another output.
    /// The files behind those names, such as a trace's ranks, are checked when a study reads them.
    pub(crate) fn reserve_output(&mut self, path: &Path) -> Result<(), Error> {
        let mut inputs = self.inputs.clone();
        self.watch_named_files(&mut inputs);
        inputs.reserve_output(path);
        check_outputs(&inputs)?;
        self.inputs = inputs;
        Ok(())
    }

    /// Whether it has a key that starts so.
    pub(crate) fn has(&self, start: &str) -> bool {
        self.entries.keys().any(|key| key.starts_with(start))
    }

    /// With more keys, which must be valid. `None` if it has one of them with another value.
    pub(crate) fn with(&self, keys: &[(&str, &str)]) -> Option<Self> {
        let mut more = self.clone();
        keys.iter().try_for_each(|(key, value)| more.assign(key, value)).ok()?;
        keys.iter()
            .all(|(key, _)| self.entries.get(*key).is_none_or(|own| own.0 == more.entries[*key].0))
            .then_some(more)
    }

    /// With those of some keys, which must be valid, that it lacks.
    pub(crate) fn or(&self, keys: &[(&str, &str)]) -> Self {
        let mut more = self.clone();
        for (key, value) in keys.iter().filter(|(key, _)| !self.entries.contains_key(*key)) {
            more.assign(key, value).expect("our own keys are valid");
        }
        more
    }

    /// Without the keys that start so.
    pub(crate) fn without(&self, start: &str) -> Self {
        let mut fewer = self.clone();
        fewer.entries.retain(|key, _| !key.starts_with(start));
        fewer.mix.retain(|name| !format!("mix.{name}.").starts_with(start));
        fewer
    }

    /// Of any variant or workload that `key` is in.
    fn note_name(&mut self, key: &str, place: impl Fn() -> Place) -> Result<(), Error> {
        if let Some((name, _)) = mix::split(key).filter(|(name, _)| self.mix.iter().all(|known| known != name)) {
            mix::check_name(name, &self.mix).map_err(|error| error.at(place()))?;
            self.mix.push(name.into());
        }
        let Some((name, _)) = variants::split(key) else { return Ok(()) };
        if self.variants.iter().all(|(known, _)| known != name) {
            let place = place();
            variants::check_name(name, &self.variants).map_err(|error| error.at(place.clone()))?;
            self.variants.push((name.into(), place));
        }
        Ok(())
    }

    fn insert(&mut self, key: String, value: Value, place: Place, folder: &Path) -> Result<(), Error> {
        let mut value = keys::check_value(&key, value).map_err(|error| error.at(place.clone()))?;
        // A result's scenario must rerun from anywhere.
        if let Value::String(path) = &mut value
            && keys::names_file(&key, path)
        {
            let joined = folder.join(&*path);
            *path = std::path::absolute(&joined).unwrap_or(joined).display().to_string();
        }
        self.entries.insert(key, (value, place));
        Ok(())
    }
}
