//! The scenario as it runs, with every default filled in and without any key that has no part in the run.

use flitwise_base::config::{AnyKey, Basis, KeyNames, KeyRef, Resolver, Role, Value, Values};
use flitwise_protocol::hardware::switch;
use serde_json::{Map, json};

use super::hardware::PerLinkDefault;
use super::ready::Experiment;
use super::workloads::WorkloadInstance;
use crate::cost::is_cost_key;
use crate::scenario::ignored_key_warning;

/// One key that a run uses, with its value.
#[derive(Clone, Debug)]
pub struct Setting {
    /// The name of the key as a user writes it, such as `link.rate` or `mix.loads.op`.
    pub key: String,
    pub declared: KeyRef,
    pub value: Value,
    pub basis: Basis,
    /// Where the value came from, in a few words.
    pub origin: String,
}

impl Setting {
    /// Returns whether this is `key` itself, and not a vendor's or a mix's value of it.
    pub fn is(&self, key: &dyn AnyKey) -> bool {
        self.key == key.name()
    }

    /// Returns whether this is a key of the whole pod, with a role that `is_wanted` accepts.
    pub fn has_role(&self, is_wanted: fn(&Role) -> bool) -> bool {
        self.is(self.declared) && self.declared.declaration().roles.iter().any(is_wanted)
    }

    /// Returns the value as text, without quotes.
    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), Into::into)
    }
}

impl Experiment {
    /// Lists the keys that the run uses, apart from those of faults and the defaults of cost and reliability.
    pub fn settings(&self) -> Vec<Setting> {
        let mut settings = self.all_settings();
        settings.retain(|setting| setting.basis == Basis::Yours || !is_cost_key(&setting.key));
        settings
    }

    /// Lists the keys of cost and reliability that the run uses.
    pub fn cost_settings(&self) -> Vec<Setting> {
        let mut values = self.record.recorded_values().clone();
        values.retain(|name, _| is_cost_key(name));
        self.in_declared_order(self.record.names(), &values)
    }

    /// Lists every key that the run uses, apart from those of faults.
    pub fn all_settings(&self) -> Vec<Setting> {
        let mut settings = self.pod_and_workload_settings();
        settings.extend(self.vendor_settings());
        settings
    }

    /// Lists the keys whose defaults differ between the classes of link, each with words in place of a value.
    pub fn per_link_settings(&self) -> Vec<Setting> {
        let keys = self.per_link_defaults.iter().filter_map(|default| self.scenario.registry.key(default.key));
        keys.map(|key| self.setting(self.record.names(), key, &PerLinkDefault::VALUE.into())).collect()
    }

    /// Returns the JSON `scenario` of a result, which can be run again as it is.
    pub fn resolved_scenario(&self) -> Value {
        let mut scenario = Value::Object(Map::new());
        insert_all(&mut scenario, self.pod_and_workload_settings());
        let of_network = self.cluster.iter().flat_map(|cluster| &cluster.faults).map(|fault| &fault.record);
        let faults = Vec::from_iter(self.irregularities.faults.iter().chain(of_network));
        if !faults.is_empty() {
            scenario["fault"] = faults.into_iter().map(|fault| self.fault_table(fault)).collect();
        }
        insert_all(&mut scenario, self.vendor_settings());
        let protocol = self.scenario.protocol.name;
        if self.scenario.name != protocol {
            scenario["variant"] = json!({ &self.scenario.name: { "base": protocol } });
        }
        scenario
    }

    /// Returns a warning for each key that the user has set and nothing has read.
    pub fn ignored_key_warnings(&self) -> Vec<String> {
        let used = self.pod_and_workload_settings();
        self.scenario
            .user_keys()
            .filter(|key| used.iter().all(|setting| setting.key != *key))
            .map(ignored_key_warning)
            .collect()
    }

    fn pod_and_workload_settings(&self) -> Vec<Setting> {
        let mut values = self.record.recorded_values().clone();
        if self.pod.wiring.hops() == 0 {
            values.retain(|name, _| name.split_once('.').is_none_or(|(table, _)| table != switch::TABLE.name));
        }
        for workload in self.workloads.iter().filter(|workload| !workload.is_in_mix()) {
            values.extend(workload.record.recorded_values().clone());
        }
        let mut settings = self.in_declared_order(self.record.names(), &values);
        for WorkloadInstance { record, .. } in self.workloads.iter().filter(|workload| workload.is_in_mix()) {
            settings.extend(self.in_declared_order(record.names(), record.recorded_values()));
        }
        settings
    }

    fn in_declared_order(&self, names: &KeyNames, values: &Values) -> Vec<Setting> {
        let keys = self.scenario.registry.keys();
        keys.filter_map(|key| Some(self.setting(names, key, values.get(key.name())?))).collect()
    }

    /// Lists only the keys that the vendors set. Their other values follow from those and from the pod's.
    fn vendor_settings(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        for vendor in &self.irregularities.vendors {
            let names = vendor.names();
            settings.extend(vendor.values.iter().map(|(key, value)| self.setting(&names, *key, value)));
        }
        settings
    }

    fn setting(&self, names: &KeyNames, declared: KeyRef, value: &Value) -> Setting {
        let key = names.of(declared);
        let basis = self.scenario.basis(declared, &key);
        let origin = self.scenario.origin(&key);
        Setting { key, declared, value: value.clone(), basis, origin }
    }

    /// Returns one entry of the list of faults.
    fn fault_table(&self, fault: &Resolver) -> Value {
        let mut table = Map::new();
        for key in self.scenario.registry.keys() {
            if let Some(value) = fault.recorded_values().get(key.name())
                && let Some((_, name)) = key.name().split_once('.')
            {
                table.insert(name.into(), value.clone());
            }
        }
        table.into()
    }
}

/// Puts each setting into nested tables, by the dots in its name.
fn insert_all(scenario: &mut Value, settings: Vec<Setting>) {
    for Setting { key, value, .. } in settings {
        let mut place = &mut *scenario;
        for name in key.split('.') {
            place = &mut place[name];
        }
        *place = value;
    }
}
