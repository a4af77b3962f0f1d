//! The scenario as the user gives it.

use std::path::Path;

use flitwise_base::config::{Diagnostic, KeyRef, Location, Role, Value, ValueType};
use flitwise_base::support::Inputs;
use flitwise_base::topology;
use flitwise_protocol::hardware::link;
use flitwise_workload as workload;

use super::check;
use super::entry::{Entries, Entry, Origin};
use super::error::{Error, check_outputs};
use super::registry::Registry;
use super::sections::{self, FAULT, MIX, Section, WORKLOAD, declared_name, table_of};
use super::stored;
use super::toml_file::{self, Item};
use super::variants::{self, VariantName};

/// The most workloads in a mix. Each has phases of its own, and all phases are numbered in one byte.
const MAX_WORKLOADS: usize = 16;

/// What to simulate. Every key has a default, so the default scenario runs.
///
/// The name and the type of each key are checked when the key is given. Whether the values are in range and fit
/// together is checked when the scenario is run.
///
/// ```
/// let mut scenario = flitwise::Scenario::parse("pod.fabric = 'sue'")?;
/// scenario.set("link.rate", "400G")?;
/// assert!(scenario.set("link.rate", "400").is_err());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(super) registry: &'static Registry,
    pub(super) entries: Entries,
    /// The variants, in the order of their first mention.
    pub(super) variants: Vec<VariantName>,
    /// The names of the workloads of a mix, in the order of their first mention.
    pub(super) mix: Vec<String>,
    /// The file that the scenario came from, and the outputs that its studies must not read.
    pub(crate) inputs: Inputs,
}

impl Default for Scenario {
    fn default() -> Self {
        Self::with_registry(Registry::built_in())
    }
}

impl Scenario {
    /// Reads a TOML file, whose paths are relative to that file. The file may instead be a result that was saved as
    /// JSON, which can only be run again as it is.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut scenario = Self::default();
        let text = scenario.inputs.read_text(path).map_err(|error| {
            let remedy = "check the path; `flitwise example` lists scenarios to start from";
            Diagnostic::new(format!("cannot read {}: {error}", path.display()), remedy)
        })?;
        if text.trim_start().starts_with('{') {
            scenario.read_result(&text, path)?;
        } else {
            scenario.read_toml(&text, path)?;
        }
        Ok(scenario)
    }

    /// Reads TOML text. Paths in it are relative to the working directory.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut scenario = Self::default();
        scenario.read_toml(text, Path::new("scenario"))?;
        Ok(scenario)
    }

    /// Sets one key, such as `link.rate`, over any earlier value. The value needs no quotes.
    ///
    /// Setting `pod.preset` replaces the pod and the links that the scenario's file describes.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.check_changeable()?;
        self.assign(key, value)?;
        if self.registry.canonical(key.trim()) == topology::keys::PRESET.name() {
            self.drop_wiring_of_file();
        }
        Ok(())
    }

    /// Returns an empty scenario that can name the fabrics and the workloads of `registry`.
    pub(crate) fn with_registry(registry: &'static Registry) -> Self {
        Self { registry, entries: Entries::new(), variants: Vec::new(), mix: Vec::new(), inputs: Inputs::default() }
    }

    /// Makes way for a preset that is named outside the file, by dropping what the file says of the pod and its links.
    /// Keys that were set one by one stay.
    pub(crate) fn drop_wiring_of_file(&mut self) {
        let is_wiring = |key: KeyRef| {
            let is_kept = key.declaration().roles.iter().any(|role| matches!(role, Role::KeptWithPreset));
            [topology::keys::TABLE.name, link::TABLE.name, topology::keys::UPLINK_TABLE.name]
                .contains(&table_of(key.name()))
                && !is_kept
        };
        self.entries.retain(|key, entry| {
            let is_from_file = matches!(entry.origin, Origin::User(Location::Line(_)));
            !(is_from_file && self.registry.key(key).is_some_and(is_wiring))
        });
    }

    /// Returns the keys and the values, as TOML, that [`set`](Self::set) must be given in turn to rebuild the scenario.
    pub(crate) fn assignments(&self) -> Vec<(String, String)> {
        let as_toml = |value: &Value| toml::Value::try_from(value).expect("an accepted value is TOML").to_string();
        let mut all = Vec::from_iter(self.entries.iter().map(|(key, entry)| (key.clone(), as_toml(&entry.value))));
        // A workload of a mix may have no key, and then needs one to be mentioned at all.
        for name in self.mix.iter().filter(|name| !self.has(&format!("{MIX}.{name}."))) {
            let default_kind = self.registry.kinds[0].name;
            all.push((Section::Mix(name).names().of(&workload::keys::KIND), as_toml(&default_kind.into())));
        }
        // Variants and the workloads of a mix must keep the order of their first mention.
        all.sort_by_key(|(key, _)| match Section::of(key) {
            Section::Variant(name) => (2, self.variants.iter().position(|variant| variant.name == name)),
            Section::Mix(name) => (1, self.mix.iter().position(|known| known == name)),
            _ => (0, None),
        });
        all
    }

    /// Adds the files that the scenario's keys name to `inputs`, whether or not a study will read them.
    pub(crate) fn watch_named_files(&self, inputs: &mut Inputs) {
        for (key, entry) in &self.entries {
            if let Some(declared) = self.registry.key(&declared_name(key))
                && let Some(path) = entry.value.as_str()
                && check::names_file(declared, path)
            {
                inputs.watch_file(Path::new(path));
            }
        }
    }

    /// Finds the declaration of a key as the user writes it.
    pub(crate) fn declaration(&self, key: &str) -> Option<KeyRef> {
        self.registry.key(&declared_name(&self.registry.canonical(key)))
    }

    /// Returns whether the value of a key can change which files a run reads.
    pub(crate) fn chooses_files(&self, key: &str) -> bool {
        let Some(key) = self.declaration(key) else { return false };
        let others = [workload::keys::KIND.name(), workload::MODEL.name(), workload::software::PROFILE.name()];
        key.declaration().value_type == ValueType::Path || others.contains(&key.name())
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

    /// Returns whether the scenario has a key that starts with `prefix`.
    pub(crate) fn has(&self, prefix: &str) -> bool {
        self.entries.keys().any(|key| key.starts_with(prefix))
    }

    /// Returns the scenario with further keys, or `None` if it already has one of them with another value.
    pub(crate) fn with(&self, keys: &[(&str, &str)]) -> Option<Self> {
        let mut extended = self.clone();
        for (key, value) in keys {
            extended.assign(key, value).ok()?;
            if self.entries.get(*key).is_some_and(|entry| entry.value != extended.entries[*key].value) {
                return None;
            }
        }
        Some(extended)
    }

    /// Returns the scenario with those of `keys` that it lacks. The keys and their values must be valid.
    pub(crate) fn or(&self, keys: &[(&str, &str)]) -> Self {
        let mut extended = self.clone();
        for (key, value) in keys.iter().filter(|(key, _)| !self.entries.contains_key(*key)) {
            extended.assign(key, value).expect("a study's own keys are valid");
        }
        extended
    }

    /// Returns the scenario without the keys that start with `prefix`.
    pub(crate) fn without(&self, prefix: &str) -> Self {
        let mut reduced = self.clone();
        reduced.entries.retain(|key, _| !key.starts_with(prefix));
        reduced.mix.retain(|name| !format!("{MIX}.{name}.").starts_with(prefix));
        reduced
    }

    /// Refuses to change or compare a saved result. It has the defaults of its own fabric and pod filled in, and on
    /// another fabric or pod those would decide the figures unseen.
    pub(crate) fn check_changeable(&self) -> Result<(), Diagnostic> {
        let Some(entry) = self.entries.values().find(|entry| matches!(entry.origin, Origin::SavedResult(_))) else {
            return Ok(());
        };
        let cause = "a result has all its defaults filled in, so it can only be run again as it is";
        let remedy = "change or compare the scenario that it came from; `flitwise show` prints this one";
        Err(Diagnostic::new(cause, remedy).at(entry.origin.location()))
    }

    /// Adds the keys of a TOML file, which was read from `path`.
    pub(super) fn read_toml(&mut self, text: &str, path: &Path) -> Result<(), Diagnostic> {
        let registry = self.registry;
        toml_file::read(registry, text, path, &mut |item| match item {
            Item::Name { name, at } => self.note_section(name, at),
            Item::Value { key, value, name_at, value_at } => {
                let declared =
                    check::find_key(registry, key, value.is_object()).map_err(|error| error.at(name_at()))?;
                if self.entries.contains_key(key) {
                    return Err(Diagnostic::new(format!("`{key}` is given twice"), "keep one of the two").at(name_at()));
                }
                let location = value_at();
                let value =
                    check::accept_value(registry, declared, key, value).map_err(|error| error.at(location.clone()))?;
                self.insert(declared, key, value, location, path.parent().unwrap_or(path));
                Ok(())
            }
        })
    }

    /// Adds the keys of a result that was saved as JSON at `path`.
    fn read_result(&mut self, text: &str, path: &Path) -> Result<(), Diagnostic> {
        let origin = Origin::SavedResult(path.display().to_string());
        let read = stored::scenario_as_toml(text).and_then(|toml| self.read_toml(&toml, path));
        read.map_err(|error| error.at(origin.location()))?;
        for entry in self.entries.values_mut() {
            entry.origin = origin.clone();
        }
        for variant in &mut self.variants {
            variant.origin = origin.clone();
        }
        Ok(())
    }

    /// Sets one key as `--set` does.
    fn assign(&mut self, key: &str, text: &str) -> Result<(), Diagnostic> {
        let text = text.trim();
        let location = Location::Flag(format!("--set {}={text}", key.trim()));
        let key = self.registry.canonical(key.trim());
        let locate = |error: Diagnostic| error.at(location.clone());
        if key == FAULT && text.starts_with('[') && text.parse::<toml::Value>().is_ok() {
            return self.replace_faults(text, &location).map_err(locate);
        }
        let declared = check::find_key(self.registry, &key, false).map_err(locate)?;
        let value = check::parse_value(declared, text);
        let value = check::accept_value(self.registry, declared, &key, &value).map_err(locate)?;
        self.note_section(&key, &|| location.clone())?;
        self.insert(declared, &key, value, location, Path::new(""));
        Ok(())
    }

    /// Replaces all the faults with those of `list`, which is a TOML array of tables.
    fn replace_faults(&mut self, list: &str, location: &Location) -> Result<(), Diagnostic> {
        let mut listed = Self::with_registry(self.registry);
        listed.read_toml(&format!("{FAULT} = {list}"), Path::new(""))?;
        self.entries.retain(|key, _| table_of(key) != FAULT);
        for (key, entry) in listed.entries {
            self.entries.insert(key, Entry { origin: Origin::User(location.clone()), ..entry });
        }
        Ok(())
    }

    /// Takes note of the variant or the workload of a mix that `key` is in, if this is its first mention.
    fn note_section(&mut self, key: &str, location: &dyn Fn() -> Location) -> Result<(), Diagnostic> {
        match Section::of(key) {
            Section::Mix(name) if self.mix.iter().all(|known| known != name) => {
                check_workload_name(name, self.mix.len()).map_err(|error| error.at(location()))?;
                self.mix.push(name.into());
            }
            Section::Variant(name) if self.variants.iter().all(|known| known.name != name) => {
                variants::check_name(self.registry, name, &self.variants).map_err(|error| error.at(location()))?;
                self.variants.push(VariantName { name: name.into(), origin: Origin::User(location()) });
            }
            _ => {}
        }
        Ok(())
    }

    /// Stores an accepted value. A path in it is taken as relative to `folder`.
    fn insert(&mut self, declared: KeyRef, key: &str, mut value: Value, location: Location, folder: &Path) {
        // The scenario of a result must run again from any directory.
        if let Value::String(path) = &mut value
            && check::names_file(declared, path)
        {
            let joined = folder.join(&*path);
            *path = std::path::absolute(&joined).unwrap_or(joined).display().to_string();
        }
        self.entries.insert(key.into(), Entry { value, origin: Origin::User(location) });
    }
}

/// Checks the name of a new workload of a mix that already has `others` workloads.
fn check_workload_name(name: &str, others: usize) -> Result<(), Diagnostic> {
    let refuse = |cause: &str, remedy: &str| Err(Diagnostic::new(format!("`{name}` {cause}"), remedy));
    if !sections::is_valid_name(name) {
        return refuse("cannot name a workload", sections::NAME_RULE);
    }
    if name == WORKLOAD || name == crate::program::TABLE.name {
        return refuse("names another part of a mix", "choose another name, such as `loads`");
    }
    if others == MAX_WORKLOADS {
        return refuse("is one workload too many", &format!("mix at most {MAX_WORKLOADS}"));
    }
    Ok(())
}
