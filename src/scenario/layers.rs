//! A scenario as one fabric sees it. From the bottom up: the defaults, the pod's preset, the user's keys,
//! and a variant's keys. A switch chip's preset, or a software profile, lies just under the layer that names it.

use serde_json::Value as Json;

use super::presets::Preset;
use super::settings::{PROTOCOLS, Protocol, Settings};
use super::variants::{self, Variant};
use super::vendors::{self, Vendor};
use super::{Entries, Error, Place, Scenario, basis, check_outputs, faults, keys, mix};
use flitwise_base::support::{Inputs, Invalid};
use flitwise_simulator::pod;
use flitwise_workload as workload;

#[derive(Clone)]
pub struct Layered {
    /// Of the protocol, or of the variant.
    pub name: String,
    pub protocol: &'static Protocol,
    entries: Entries,
    mix: Vec<String>,
    /// For a variant: the pod without it, whose size it must keep.
    pub shared_pod: Option<pod::Settings>,
    /// The scenario's record of files, with any software profile that was read for this fabric.
    pub inputs: Inputs,
}

/// Two ways to say one thing: where a layer has the first, the second no longer counts in the layers below.
const RIVALS: [(&str, &str); 4] = [
    ("switch.capacity", "switch.radix"),
    ("switch.radix", "switch.capacity"),
    ("pod.links", "pod.ports"),
    ("pod.links", "pod.accelerators"),
];

fn flatten(layers: &[Entries]) -> Entries {
    let mut flat = Entries::new();
    for layer in layers {
        RIVALS.iter().filter(|(key, _)| layer.contains_key(*key)).for_each(|(_, rival)| _ = flat.remove(*rival));
        flat.extend(layer.clone());
    }
    flat
}

fn settings_of(entries: &Entries) -> Settings {
    let entries = entries.iter().filter(|(key, _)| keys::plain(key) == **key);
    let entries = entries.map(|(key, (value, _))| (key.as_str(), value.clone()));
    keys::assemble(entries).expect("each entry was checked as it was set")
}

fn preset_in(entries: &Entries, key: &str) -> Option<Entries> {
    Some(Preset::find(key, entries.get(key)?.0.as_str()?)?.ok()?.entries())
}

const PROFILE: &str = "software.profile";

/// Whether a layer has all the choices and costs of the `generic` library, and names no other. Such costs were fitted
/// under that library's rules, so a bundled profile must not bring its own.
fn is_whole_generic_profile(layer: &Entries) -> bool {
    let choices = ["algorithms", "framing", "channels", "chunk"];
    let costs = ["launch", "ll_step", "ll_rate", "ll128_step", "ll128_rate", "simple_step", "simple_rate"];
    let has = |name: &str| layer.contains_key(&format!("software.{name}"));
    choices.into_iter().chain(costs).all(has) && !has("library")
}

/// The table `[software]` of the file that a layer names.
fn profile_in(entries: &Entries, inputs: &mut Inputs) -> Result<Entries, Error> {
    let (path, place) = &entries[PROFILE];
    let profile = Scenario::load(path.as_str().unwrap_or_default())?;
    inputs.include(profile.inputs);
    check_outputs(inputs)?;
    let mut own = profile.entries;
    own.retain(|key, _| key.starts_with("software.") && key != PROFILE);
    if own.is_empty() {
        return Err(Error::new(
            format!("`{PROFILE}`: {path} sets no costs"),
            place.clone(),
            "give it a table [software] of them",
        ));
    }
    own.values_mut().for_each(|entry| entry.1 = Place::Preset { name: "in `software.profile`", basis: "yours" });
    Ok(own)
}

impl Scenario {
    /// The six protocols, and then its own variants.
    fn fabrics(&self) -> Result<Vec<String>, Error> {
        let variants = Variant::all(&self.variants, &self.entries)?.into_iter().map(|variant| variant.name);
        Ok(PROTOCOLS.iter().map(|protocol| protocol.name.into()).chain(variants).collect())
    }

    /// For each of `fabrics` once, or with none named for all.
    pub(crate) fn on_each(&self, fabrics: &[&str]) -> Result<Vec<Layered>, Error> {
        self.check_open()?;
        let (all, mut scenarios) = (self.fabrics()?, Vec::<Layered>::new());
        for name in if fabrics.is_empty() { all.iter().map(String::as_str).collect() } else { fabrics.to_vec() } {
            let layered = self.layered(Some(name))?;
            scenarios.extend(Some(layered).filter(|new| scenarios.iter().all(|known| known.name != new.name)));
        }
        Ok(scenarios)
    }

    /// For `fabric`, or else for the one that it names.
    pub(crate) fn layered(&self, fabric: Option<&str>) -> Result<Layered, Error> {
        let mut own = self.entries.clone();
        own.retain(|key, _| variants::split(key).is_none());
        let mut layers: Vec<Entries> = preset_in(&own, "pod.preset").into_iter().chain([own]).collect();

        let named = layers.iter().rev().find_map(|layer| layer.get("pod.fabric"));
        let (wanted, place) = match (fabric, named) {
            (Some(fabric), _) => (fabric, Place::Nowhere),
            (None, Some((name, place))) => (name.as_str().unwrap_or_default(), place.clone()),
            (None, None) => (PROTOCOLS[0].name, Place::Nowhere),
        };
        let variant =
            Variant::all(&self.variants, &self.entries)?.into_iter().find(|variant| variant.is_called(wanted));
        let mut shared_pod = None;
        let (name, protocol) = match (Protocol::named(wanted), variant) {
            (Some(protocol), _) => (protocol.name.into(), protocol),
            (None, Some(Variant { name, base, entries })) => {
                shared_pod = Some(settings_of(&flatten(&layers)).pod);
                layers.push(entries);
                (name, base)
            }
            (None, None) => {
                let whose = if fabric.is_some() { "the fabrics to compare" } else { "`pod.fabric`" };
                let cause = format!("{whose}: {wanted:?} is neither a fabric nor a variant of this scenario");
                return Err(Error::new(cause, place, format!("choose from {}", self.fabrics()?.join(", "))));
            }
        };

        let key = "ethernet.switch";
        if let Some(layer) = layers.iter().rposition(|layer| layer.contains_key(key) && !protocol.is_foreign(key)) {
            layers.insert(layer, preset_in(&layers[layer], key).unwrap_or_default());
        }
        let mut inputs = self.inputs.clone();
        if let Some(layer) = layers.iter().rposition(|layer| layer.contains_key(PROFILE)) {
            let profile = match preset_in(&layers[layer], PROFILE) {
                Some(_) if layers[layer..].iter().any(is_whole_generic_profile) => Entries::new(),
                Some(bundled) => bundled,
                None => profile_in(&layers[layer], &mut inputs)?,
            };
            layers.insert(layer, profile);
        }
        Ok(Layered { name, protocol, entries: flatten(&layers), mix: self.mix.clone(), shared_pod, inputs })
    }
}

/// A message about `[workload]`, as it reads for the workload `name`.
pub fn reword(text: &str, name: Option<&str>) -> String {
    name.map_or_else(|| text.into(), |name| mix::reword(text, name))
}

impl Layered {
    pub fn settings(&self) -> Settings {
        settings_of(&self.entries)
    }

    /// Those that run, each with its name if it is from `[mix]`. Beside a program or a mix, `[workload]` runs only
    /// if it has a key.
    pub fn workloads(&self, program: bool) -> Vec<(Option<&str>, workload::Settings)> {
        let plain = self.entries.keys().any(|key| key.starts_with("workload.")) || self.mix.is_empty() && !program;
        let settings = |name: &str| {
            let own = self.entries.iter().filter(|(key, _)| mix::split(key).is_some_and(|parts| parts.0 == name));
            settings_of(&own.map(|(key, entry)| (keys::plain(key), entry.clone())).collect()).workload
        };
        let named = self.mix.iter().map(|name| (Some(name.as_str()), settings(name)));
        plain.then(|| (None, self.settings().workload)).into_iter().chain(named).collect()
    }

    pub fn faults(&self) -> Vec<pod::Fault> {
        let mut all: Vec<Entries> = Vec::new();
        for (key, entry) in &self.entries {
            if let Some((number, _)) = faults::split(key) {
                all.resize(all.len().max(number), Entries::new());
                all[number - 1].insert(keys::plain(key), entry.clone());
            }
        }
        all.iter().map(|own| settings_of(own).fault).collect()
    }

    /// Without the keys of other protocols.
    pub fn vendors(&self) -> Vec<Vendor> {
        let mut all: Vec<Vendor> = Vec::new();
        for (key, entry) in &self.entries {
            let Some((name, inner)) = vendors::split(key).filter(|(_, inner)| !self.protocol.is_foreign(inner)) else {
                continue;
            };
            match all.last_mut().filter(|last| last.name == name) {
                Some(vendor) => _ = vendor.entries.insert(inner.into(), entry.clone()),
                None => all.push(Vendor { name: name.into(), entries: [(inner.into(), entry.clone())].into() }),
            }
        }
        all
    }

    /// Over any value of the user's.
    pub fn force(&mut self, key: &str, value: toml::Value) {
        self.entries.insert(key.into(), (value, Place::Nowhere));
    }

    /// The same for a study's own choice, which draws no warning where it has no effect.
    pub fn choose(&mut self, key: &str, value: toml::Value, study: &'static str) {
        self.entries.insert(key.into(), (value, Place::Study(study)));
    }

    /// Lays another scenario's keys over all its layers, a variant's too.
    pub fn overlay(&mut self, keys: &Scenario, study: &'static str) {
        keys.entries.iter().for_each(|(key, (value, _))| self.choose(key, value.clone(), study));
    }

    /// The preset's name, followed by what the user has changed of its hardware. Taking its first so many accelerators
    /// is no change, and the fabric and the software are named elsewhere.
    pub fn describe_preset(&self) -> Option<String> {
        let name = self.entries.get("pod.preset")?.0.as_str()?;
        let preset = preset_in(&self.entries, "pod.preset")?;
        let as_json = |entries: &Entries| {
            let mut settings = settings_of(entries);
            settings.pod.topology = Some(settings.pod.topology_or_default());
            serde_json::to_value(settings).expect("settings are plain data")
        };
        let (original, actual) = (as_json(&preset), as_json(&self.entries));
        let is_changed = |key: &&str| {
            let pointer = format!("/{}", key.replace('.', "/"));
            let (original, actual) = (original.pointer(&pointer), actual.pointer(&pointer));
            match *key {
                "pod.fabric" | "software.profile" => false,
                "pod.accelerators" => actual.and_then(Json::as_u64) > original.and_then(Json::as_u64),
                "pod.links" | "pod.topology" | "link.medium" => actual != original,
                _ => preset.contains_key(*key) && actual != original,
            }
        };
        let changed = Vec::from_iter(self.own_keys().filter(is_changed));
        Some(if changed.is_empty() { name.into() } else { format!("a modified {name} ({})", changed.join(", ")) })
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// The keys that the user has set, but for those of other protocols, and of faults and vendors.
    pub fn own_keys(&self) -> impl Iterator<Item = &str> {
        let own =
            self.entries.iter().filter(|(_, (_, place))| !matches!(place, Place::Preset { .. } | Place::Study(_)));
        let is_apart = |key: &str| faults::split(key).is_some() || vendors::split(key).is_some();
        own.map(|(key, _)| key.as_str()).filter(move |key| !self.protocol.is_foreign(key) && !is_apart(key))
    }

    /// What a key's value rests on, and where it came from.
    pub fn basis(&self, key: &str) -> (&'static str, String) {
        match self.entries.get(key).map(|(_, place)| place) {
            Some(Place::Preset { name, basis }) => (basis, format!("preset {name}")),
            Some(Place::File { name, line, .. }) => ("yours", format!("{name}:{line}")),
            Some(Place::Study(study)) => ("chosen", (*study).into()),
            Some(Place::Result(name)) => ("yours", name.clone()),
            Some(_) => ("yours", "--set".into()),
            None => (basis::of_default(self.protocol.name, key), "default".into()),
        }
    }

    /// Points a bad setting at the place where it was written.
    pub fn locate(&self, error: Invalid) -> Error {
        self.locate_in(None, error)
    }

    /// The same for a key of the fault at `index`. One that it lacks is pointed at another of its keys.
    pub fn locate_fault(&self, index: usize, Invalid { key, cause, remedy }: Invalid) -> Error {
        let key = faults::reword(&format!("`{key}`"), index + 1);
        let any =
            || self.entries.iter().find(|(key, _)| faults::split(key).is_some_and(|(number, _)| number == index + 1));
        let entry = self.entries.get(key.trim_matches('`')).or_else(|| any().map(|(_, entry)| entry));
        Error::new(format!("{key}: {cause}"), entry.map_or(Place::Nowhere, |entry| entry.1.clone()), remedy)
    }

    /// The same for a workload's setting or file. `name` is that of the workload, if it is from `[mix]`.
    pub fn locate_in(&self, name: Option<&str>, error: impl Into<workload::Error>) -> Error {
        match error.into() {
            workload::Error::Setting(Invalid { key, cause, remedy }) => {
                let [key, cause, remedy] = [format!("`{key}`"), cause, remedy].map(|text| reword(&text, name));
                let key = key.trim_matches('`');
                let place = self.entries.get(key).map_or(Place::Default(key.into()), |(_, place)| place.clone());
                Error::new(format!("`{key}`: {cause}"), place, remedy)
            }
            workload::Error::File { path, line, text, cause, remedy } => {
                Error::new(cause, Place::whole_line(&path, line, &text), remedy)
            }
        }
    }
}
