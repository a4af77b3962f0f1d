//! A scenario as one fabric sees it.
//!
//! Its values come from layers. From the bottom up, these are the pod's preset, the user's keys and a variant's keys.
//! The preset of an accelerator or of a switch chip, or a software profile, lies just under the layer that names it. A
//! key that no layer has takes its default when it is read.

use std::path::Path;

use flitwise_base::config::{
    AnyKey, Basis, Diagnostic, Key, KeyNames, KeyRef, KeyValue, Location, Resolver, Role, Value, Values,
};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::is_same_name;
use flitwise_base::topology::{Topology, keys as pod};
use flitwise_simulator::fabrics::Protocol;
use flitwise_workload::{accelerator, software};

use super::entry::{Entries, Entry, Origin};
use super::error::{Error, check_outputs};
use super::given::Scenario;
use super::presets::{self, Preset};
use super::registry::Registry;
use super::run_keys::Fidelity;
use super::sections::{Section, WORKLOAD, declared_name, table_of};
use super::variants::Variant;
use super::vendors::{self, VendorKeys};

/// A scenario for one fabric, with all its layers merged.
///
/// [`Scenario::for_fabric`] makes one. A study may then [`choose`](Self::choose) some values. An experiment reads the
/// values through [`resolver`](Self::resolver), [`workloads`](Self::workloads), [`faults`](Self::faults) and
/// [`vendors`](Self::vendors), and hands any refusal to [`locate`](Self::locate).
#[derive(Clone)]
pub struct FabricScenario {
    pub registry: &'static Registry,
    /// The name of the protocol, or of the variant.
    pub name: String,
    pub protocol: Protocol,
    entries: Entries,
    mix: Vec<String>,
    /// If the fabric is a variant, the scenario's values without it. They decide the size of the pod, which a variant
    /// must keep.
    pub without_variant: Option<Resolver>,
    /// The scenario's record of files, with any software profile that was read for this fabric.
    pub inputs: Inputs,
    /// The fidelity that a study of several runs wants `auto` to take in this one.
    pub preferred_fidelity: Option<Fidelity>,
}

/// The keys of one workload.
pub struct NamedResolver {
    /// The name of the workload, if it is part of a mix.
    pub name: Option<String>,
    pub resolver: Resolver,
}

impl Scenario {
    /// Returns the scenario for each of `fabrics` once. If none is named, it takes the protocols and then the variants.
    pub(crate) fn for_fabrics(&self, fabrics: &[&str]) -> Result<Vec<FabricScenario>, Error> {
        self.check_changeable()?;
        let names = if fabrics.is_empty() { self.fabric_names() } else { fabrics.to_vec() };
        let mut scenarios: Vec<FabricScenario> = Vec::new();
        for name in names {
            let scenario = self.for_fabric(Some(name))?;
            if scenarios.iter().all(|known| known.name != scenario.name) {
                scenarios.push(scenario);
            }
        }
        Ok(scenarios)
    }

    /// Returns the scenario for `fabric`, or else for the fabric that it names.
    pub(crate) fn for_fabric(&self, fabric: Option<&str>) -> Result<FabricScenario, Error> {
        let registry = self.registry;
        let mut user_layer = self.entries.clone();
        user_layer.retain(|key, _| !matches!(Section::of(key), Section::Variant(_)));
        let mut layers = vec![default_accelerator()];
        layers.extend(preset_named_in(&user_layer, pod::PRESET.name()));
        layers.push(user_layer);

        let named = layers.iter().rev().find_map(|layer| layer.get(pod::FABRIC.name()));
        let wanted = fabric.or(named.and_then(|entry| entry.value.as_str())).unwrap_or(registry.protocols[0].name);
        let variants = self.variants.iter().map(|variant| Variant::new(registry, variant, &self.entries));
        let variants = variants.collect::<Result<Vec<_>, _>>()?;
        let mut without_variant = None;
        let (name, protocol) = if let Some(protocol) = registry.protocol(wanted) {
            (protocol.name.into(), protocol)
        } else if let Some(variant) = variants.into_iter().find(|variant| is_same_name(&variant.name, wanted)) {
            without_variant = Some(resolver_of(registry, &merge(registry, &layers), Section::Main));
            layers.push(variant.entries);
            (variant.name, variant.base)
        } else {
            let cause = format!("{wanted:?} is neither a fabric nor a variant of this scenario");
            let error = Diagnostic::new(cause, format!("choose from {}", self.fabric_names().join(", ")));
            return Err(match (fabric, named) {
                (None, Some(entry)) => error.within("`pod.fabric`").at(entry.origin.location()).into(),
                _ => error.within("the fabrics to compare").into(),
            });
        };

        let mut inputs = self.inputs.clone();
        for key in presets::selecting_keys() {
            if key != pod::PRESET.name()
                && !registry.is_foreign(&protocol, key)
                && let Some(index) = layers.iter().rposition(|layer| layer.contains_key(key))
            {
                let preset = layer_named_by(key, &layers[index..], &mut inputs)?;
                layers.insert(index, preset);
            }
        }
        let entries = merge(registry, &layers);
        Ok(FabricScenario {
            registry,
            name,
            protocol,
            entries,
            mix: self.mix.clone(),
            without_variant,
            inputs,
            preferred_fidelity: None,
        })
    }

    /// Returns the names of the protocols, and then those of the scenario's variants.
    fn fabric_names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.registry.protocol_names();
        names.extend(self.variants.iter().map(|variant| variant.name.as_str()));
        names
    }
}

impl FabricScenario {
    /// Returns a resolver for the keys that are not part of a mix, a fault or a vendor.
    pub fn resolver(&self) -> Resolver {
        resolver_of(self.registry, &self.entries, Section::Main)
    }

    /// Returns the value that some layer gives a key.
    pub fn given<T: KeyValue>(&self, key: &Key<T>) -> Option<T> {
        T::from_value(&self.entries.get(key.name())?.value)
    }

    /// Returns whether some layer gives a value to the key with this name.
    pub fn is_set(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Returns the workloads that run. Beside a program or a mix, `[workload]` runs only if it has a key.
    pub fn workloads(&self, has_program: bool) -> Vec<NamedResolver> {
        let mut workloads = Vec::new();
        if self.entries.keys().any(|key| table_of(key) == WORKLOAD) || self.mix.is_empty() && !has_program {
            workloads.push(NamedResolver { name: None, resolver: self.resolver() });
        }
        for name in &self.mix {
            let resolver = resolver_of(self.registry, &self.entries, Section::Mix(name));
            workloads.push(NamedResolver { name: Some(name.clone()), resolver });
        }
        workloads
    }

    /// Returns a resolver for each fault, up to the highest number that has a key.
    pub fn faults(&self) -> Vec<Resolver> {
        let mut faults: Vec<Values> = Vec::new();
        for (key, entry) in &self.entries {
            if let Section::Fault(number) = Section::of(key)
                && let Some(declared) = self.registry.key(&declared_name(key))
            {
                faults.resize(faults.len().max(number), Values::new());
                faults[number - 1].insert(declared.name(), entry.value.clone());
            }
        }
        (1..).zip(faults).map(|(number, values)| Resolver::new(values, Section::Fault(number).names())).collect()
    }

    /// Returns the vendors in alphabetical order.
    pub fn vendors(&self) -> Vec<VendorKeys> {
        let mut all: Vec<VendorKeys> = Vec::new();
        for (key, entry) in &self.entries {
            let (Section::Vendor(name), inner) = Section::split(key) else { continue };
            if self.is_foreign(inner) {
                continue;
            }
            let value = (self.registry.key(inner).unwrap_or(&vendors::ACCELERATORS), entry.value.clone());
            match all.last_mut().filter(|last| last.name == name) {
                Some(vendor) => vendor.values.push(value),
                None => all.push(VendorKeys { name: name.into(), values: vec![value] }),
            }
        }
        all
    }

    /// Returns whether a key belongs only to other protocols.
    pub fn is_foreign(&self, key: &str) -> bool {
        self.registry.is_foreign(&self.protocol, key)
    }

    /// Returns the keys in the protocol's own tables that have a role which `is_wanted` accepts.
    pub fn protocol_keys_with(&self, is_wanted: fn(&Role) -> bool) -> impl Iterator<Item = KeyRef> + use<> {
        let keys = self.protocol.tables.iter().flat_map(|table| table.keys).copied();
        keys.filter(move |key| key.declaration().roles.iter().any(is_wanted))
    }

    /// Sets a key over any other value, as if the user had. A command does this with its own arguments.
    pub fn force<T: KeyValue>(&mut self, key: &Key<T>, value: T) {
        self.force_in(&KeyNames::default(), key, value);
    }

    /// Sets a key of the fault with this number as [`force`](Self::force) does.
    pub fn force_in_fault<T: KeyValue>(&mut self, number: usize, key: &Key<T>, value: T) {
        self.force_in(&Section::Fault(number).names(), key, value);
    }

    fn force_in<T: KeyValue>(&mut self, names: &KeyNames, key: &Key<T>, value: T) {
        self.entries.insert(names.of(key), Entry { value: value.to_value(), origin: Origin::User(Location::Nowhere) });
    }

    /// Sets a key over any other value, as the choice of `study`. Such a key draws no warning where it has no effect.
    pub fn choose(&mut self, key: &str, value: Value, study: &'static str) {
        self.entries.insert(key.into(), Entry { value, origin: Origin::Study(study) });
    }

    /// Returns the same scenario, in which `auto` prefers `fidelity`.
    pub fn preferring(&self, fidelity: Option<Fidelity>) -> Self {
        Self { preferred_fidelity: fidelity, ..self.clone() }
    }

    /// Chooses every key of another scenario, over all the layers and so over a variant's keys too.
    pub fn overlay(&mut self, keys: &Scenario, study: &'static str) {
        for (key, entry) in &keys.entries {
            self.choose(key, entry.value.clone(), study);
        }
    }

    /// Returns the keys that the user has set, except those of other protocols, of faults and of vendors.
    pub fn user_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.entries.iter().filter(|(_, entry)| entry.origin.is_user()).map(|(key, _)| key.as_str());
        keys.filter(|key| !self.is_foreign(key) && !matches!(Section::of(key), Section::Fault(_) | Section::Vendor(_)))
    }

    /// Returns what the value of a key rests on. `written` is the name under which the user would write the key.
    pub fn basis(&self, key: KeyRef, written: &str) -> Basis {
        match self.entries.get(written) {
            Some(entry) => entry.origin.basis(),
            None => self.protocol.basis_of(key.name()).unwrap_or(key.declaration().basis),
        }
    }

    /// Says in a few words where the value of a key came from.
    pub fn origin(&self, written: &str) -> String {
        self.entries.get(written).map_or_else(|| "default".into(), |entry| entry.origin.label())
    }

    /// Returns the name of the pod's preset, followed by what the user has changed of its hardware. Using only its
    /// first accelerators is no change, and a report names the fabric and the software elsewhere.
    pub fn describe_preset(&self) -> Option<String> {
        let name = self.given(&pod::PRESET)?;
        let preset = preset_named_in(&self.entries, pod::PRESET.name())?;
        let original = resolver_of(self.registry, &preset, Section::Main);
        let actual = self.resolver();
        let is_changed = |key: &KeyRef| {
            let is = |other: &dyn AnyKey| key.name() == other.name();
            let value_in = |resolver: &Resolver| match resolver.given_values().get(key.name()) {
                Some(value) => key.printed(value),
                None => key.default_value(),
            };
            if is(&pod::FABRIC) || is(&software::PROFILE) {
                false
            } else if is(&pod::ACCELERATORS) {
                actual.peek(&pod::ACCELERATORS) > original.peek(&pod::ACCELERATORS)
            } else if is(&pod::TOPOLOGY) {
                Topology::peek(&actual) != Topology::peek(&original)
            } else {
                let is_of_uplink = pod::UPLINK_TABLE.keys.iter().any(|&uplink_key| is(uplink_key));
                let is_described = original.is_given(*key) || is_of_uplink || is(&pod::LINKS) || is(&pod::LINK_MEDIUM);
                is_described && value_in(&actual) != value_in(&original)
            }
        };
        let changed = self.user_keys().filter_map(|key| self.registry.key(key)).filter(is_changed);
        let changed = Vec::from_iter(changed.map(|key| key.name()));
        Some(if changed.is_empty() { name } else { format!("a modified {name} ({})", changed.join(", ")) })
    }

    /// Points a diagnostic about a key at the place where the user wrote that key.
    pub fn locate(&self, diagnostic: Diagnostic) -> Error {
        self.locate_in(&KeyNames::default(), diagnostic)
    }

    /// Does as [`locate`](Self::locate) does for the workload, fault or vendor whose keys have these `names`. If a
    /// fault or a vendor lacks the key, the diagnostic points at another of its keys.
    pub fn locate_in(&self, names: &KeyNames, diagnostic: Diagnostic) -> Error {
        let Location::Key(key) = diagnostic.location else { return diagnostic.into() };
        let written = names.written(key);
        let location = match (self.entries.get(&written), Section::of(&written)) {
            (Some(entry), _) => entry.origin.location(),
            (None, section @ (Section::Fault(_) | Section::Vendor(_))) => {
                let sibling = self.entries.iter().find(|(key, _)| Section::of(key) == section);
                sibling.map_or(Location::Nowhere, |(_, entry)| entry.origin.location())
            }
            (None, _) => Location::Other(format!("the default of `{written}`")),
        };
        diagnostic.within(&format!("`{written}`")).at(location).into()
    }
}

/// Returns a resolver for the entries of one section.
fn resolver_of(registry: &Registry, entries: &Entries, section: Section) -> Resolver {
    let mut values = Values::new();
    for (key, entry) in entries.iter().filter(|(key, _)| Section::of(key) == section) {
        if let Some(declared) = registry.key(&declared_name(key)) {
            values.insert(declared.name(), entry.value.clone());
        }
    }
    Resolver::new(values, section.names())
}

/// Merges layers, of which the first is the lowest.
fn merge(registry: &Registry, layers: &[Entries]) -> Entries {
    let mut merged = Entries::new();
    for layer in layers {
        for role in layer.keys().filter_map(|key| registry.key(key)).flat_map(|key| key.declaration().roles) {
            if let Role::Overrides(hidden) = role {
                merged.remove(hidden.name());
            }
        }
        merged.extend(layer.clone());
    }
    merged
}

/// Returns the lowest layer, which names the accelerator of a scenario that has no other.
fn default_accelerator() -> Entries {
    let origin = Origin::Preset { name: accelerator::DEFAULT_MODEL, basis: Basis::Chosen };
    Entries::from([(accelerator::MODEL.name().into(), Entry { value: accelerator::DEFAULT_MODEL.into(), origin })])
}

/// Returns the entries of the built-in preset that `key` names in `layer`.
fn preset_named_in(layer: &Entries, key: &str) -> Option<Entries> {
    let preset = Preset::find(key, layer.get(key)?.value.as_str()?).ok()?;
    Some(entries_of(preset))
}

fn entries_of(preset: Preset) -> Entries {
    let mut scenario = Scenario::default();
    scenario.read_toml(preset.text(), Path::new(preset.name())).expect("a test reads every preset");
    for entry in scenario.entries.values_mut() {
        let Origin::User(Location::Line(excerpt)) = &entry.origin else { continue };
        let basis = preset.basis_at(excerpt.line).expect("a test finds a basis for every key of a preset");
        entry.origin = Origin::Preset { name: preset.name(), basis };
    }
    scenario.entries
}

/// Returns the layer that `key` names in the first of `layers`: a preset, or a file with a software profile.
fn layer_named_by(key: &str, layers: &[Entries], inputs: &mut Inputs) -> Result<Entries, Error> {
    match preset_named_in(&layers[0], key) {
        Some(_) if key == software::PROFILE.name() && layers.iter().any(is_whole_generic_profile) => Ok(Entries::new()),
        Some(preset) => Ok(preset),
        None => read_profile(&layers[0][key], inputs),
    }
}

/// Returns whether a layer has all the choices and costs of the `generic` library, and names no other library. Such
/// costs were fitted under that library's rules, so a built-in profile must not bring its own.
fn is_whole_generic_profile(layer: &Entries) -> bool {
    let is_part = |key: &&KeyRef| key.declaration().roles.iter().any(|role| matches!(role, Role::GenericProfile));
    let has_all = software::TABLE.keys.iter().filter(is_part).all(|key| layer.contains_key(key.name()));
    has_all && !layer.contains_key(software::LIBRARY.name())
}

/// Reads the table `[software]` of the file that the entry `profile` names.
fn read_profile(profile: &Entry, inputs: &mut Inputs) -> Result<Entries, Error> {
    let file = Scenario::load(profile.value.as_str().unwrap_or_default())?;
    inputs.include(file.inputs);
    check_outputs(inputs)?;
    let mut entries = file.entries;
    entries.retain(|key, _| table_of(key) == software::TABLE.name && key != software::PROFILE.name());
    if entries.is_empty() {
        let cause = format!("`{}`: {} sets no costs", software::PROFILE.name(), profile.value);
        return Err(Diagnostic::new(cause, "give it a table [software] of them").at(profile.origin.location()).into());
    }
    for entry in entries.values_mut() {
        entry.origin = Origin::Preset { name: "in `software.profile`", basis: Basis::Yours };
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_reads_and_gives_each_key_a_basis() {
        for preset in presets::presets() {
            assert!(entries_of(preset).values().all(|entry| matches!(entry.origin, Origin::Preset { .. })));
            assert!(Registry::built_in().key(preset.key()).is_some());
        }
    }
}
