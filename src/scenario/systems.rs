//! Puts the job of one scenario on a system, which is a preset or another scenario.

use std::path::Path;

use flitwise_base::config::{Diagnostic, Location, Value};
use flitwise_base::support::text::bare_name;
use flitwise_base::topology::keys::{ACCELERATORS, PRESET};
use flitwise_cluster::keys::PODS;

use super::entry::{Entry, Origin};
use super::error::{Error, check_outputs};
use super::given::Scenario;
use super::presets::{Preset, presets};

impl Scenario {
    /// Returns this scenario on the `system` that a preset's name or a file's path stands for.
    ///
    /// The system replaces this scenario's preset, its numbers of pods and accelerators, and the pod and the links of
    /// its file. A system's file overrides the rest of this scenario's file, and keys that were set one by one override
    /// both.
    pub(crate) fn on_system(&self, system: &str) -> Result<Self, Error> {
        self.check_changeable()?;
        let mut combined = self.clone();
        combined.drop_wiring_of_file();
        for key in [PRESET.name(), ACCELERATORS.name(), PODS.name()] {
            combined.entries.remove(key);
        }
        let flag = Location::Flag(format!("--systems {system}"));
        match Preset::find(PRESET.name(), system) {
            Ok(preset) => {
                let entry = Entry { value: preset.name().into(), origin: Origin::User(flag) };
                combined.entries.insert(PRESET.name().into(), entry);
            }
            Err(_) if Path::new(system).extension().is_some() || Path::new(system).exists() => {
                combined.add_system(Self::load(system)?)?;
            }
            Err(unknown) => {
                let nearest = nearest_preset(system);
                let remedy =
                    format!("the nearest is `{nearest}`; give the path of a scenario file, or {}", unknown.remedy);
                return Err(Diagnostic::new(unknown.cause, remedy).at(flag).into());
            }
        }
        Ok(combined)
    }

    fn add_system(&mut self, system: Self) -> Result<(), Error> {
        system.check_changeable()?;
        for (key, entry) in system.entries {
            if !self.is_set_by_flag(&key) {
                self.entries.insert(key, entry);
            }
        }
        for variant in system.variants {
            if self.variants.iter().all(|known| known.name != variant.name) {
                self.variants.push(variant);
            }
        }
        for name in system.mix {
            if !self.mix.contains(&name) {
                self.mix.push(name);
            }
        }
        self.inputs.include(system.inputs);
        check_outputs(&self.inputs)
    }

    /// Lists the keys that have been given, each with its value.
    pub(crate) fn given_keys(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, entry)| (key.as_str(), &entry.value))
    }

    /// Gives a key the value that a `study` has chosen. The value must be valid.
    pub(crate) fn choose(&mut self, key: &str, value: Value, study: &'static str) {
        self.entries.insert(key.into(), Entry { value, origin: Origin::Study(study) });
    }

    /// Says whether a key was set on its own, and not in a file.
    pub(crate) fn is_set_by_flag(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|entry| matches!(entry.origin, Origin::User(Location::Flag(_))))
    }
}

/// Finds the system whose name holds what was `written`, or else is spelt most like it.
fn nearest_preset(written: &str) -> &'static str {
    let written = bare_name(written);
    let distance = |name: &&str| {
        let name = bare_name(name);
        (!name.contains(&written), strsim::damerau_levenshtein(&written, &name))
    };
    let systems = presets().filter(|preset| preset.key() == PRESET.name());
    systems.map(|preset| preset.name()).min_by_key(distance).unwrap_or_default()
}
