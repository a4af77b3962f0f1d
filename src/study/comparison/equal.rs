//! The keys that put the same hardware under every protocol.

use serde_json::Value;

use super::quantity::magnitude;
use crate::scenario::Layered;
use crate::study::Setting;
use crate::study::experiment::{Experiment, Sources};
use crate::study::figures::Parts;
use flitwise_base::units::{Bytes, Picos};

/// One kind of difference that equal hardware removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Factor {
    Paths,
    Devices,
    InNetwork,
    Stacks,
    Overheads,
    Links,
    Timers,
}

impl Factor {
    /// Every factor, in the order in which they are applied. The defaults of timers follow from all the others.
    pub const ALL: [Self; 7] =
        [Self::Paths, Self::Devices, Self::InNetwork, Self::Stacks, Self::Overheads, Self::Links, Self::Timers];

    /// Completes the sentence "The lead rests on ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Paths => "our building a port of several links where a fabric has none so fast",
            Self::Devices => "differences between the switches or the endpoints",
            Self::InNetwork => "which switches compute (`switch.in_network`)",
            Self::Stacks => "the delays of the Ethernet stacks",
            Self::Overheads => "overheads that we assume or fitted to silicon",
            Self::Links => "the assumed delays of links",
            Self::Timers => "assumed timers and windows",
        }
    }
}

/// What a variant or a switch's preset can make differ. Each row is given the first row's value.
const DEVICE_KEYS: [&str; 17] = [
    "pod.leaf_size",
    "pod.uplinks",
    "pod.spines",
    "link.cable",
    "link.medium",
    "link.module_latency",
    "switch.latency",
    "switch.buffer",
    "switch.cut_through",
    "switch.reduction_buffer",
    "switch.reduction_latency",
    "endpoint.latency",
    "endpoint.store_size",
    "endpoint.buffer",
    "endpoint.die_delays",
    "endpoint.memory_bandwidth",
    "endpoint.outstanding_bytes",
];

/// Keys that mean the same in different protocols. Where they are guesses, each row is given the largest.
const TIMER_KEYS: [&[&str]; 9] = [
    &["endpoint.timeout"],
    &["link.retrain_time"],
    &["sue.window", "ethlink.window"],
    &["sue.ack_delay", "ethlink.ack_delay"],
    &["sue.timeout", "ethlink.timeout"],
    &["sue.retries", "ethlink.retries"],
    &["sue.transmit_buffer", "eth-x.transmit_buffer", "ethlink.transmit_buffer"],
    &["ethernet.replay_timeout", "nvlink.replay_timeout"],
    &["ethernet.replay_limit", "nvlink.replay_limit"],
];

/// UALink is simulated as its specification allows at best. Where they are guesses, these keys take the values that
/// spare the other protocols what their public descriptions do not require.
fn without_overheads(transaction: u64) -> [(&'static str, Value); 8] {
    [
        (BEAT, beat_for(transaction)),
        ("nvlink.flit_overhead", "0B".into()),
        ("nvlink.extended_writes", "0B".into()),
        ("nvlink.extended_responses", "256B".into()),
        ("nvlink.ids_in_header", true.into()),
        ("eth-x.ucie_rate", "1000Tb/s".into()),
        ("sue.response_size", "8B".into()),
        ("ethlink.response_size", "8B".into()),
    ]
}

const BEAT: &str = "eth-x.beat";

/// ETH-X sends whole beats of 32 to 128 B. This is the widest that adds no padding to a transaction beyond the narrowest's.
fn beat_for(transaction: u64) -> Value {
    let width = 1 << transaction.max(1).next_multiple_of(32).trailing_zeros();
    Bytes(width).min(Bytes(128)).to_string().into()
}

/// The bytes of the smallest transactions that an experiment's workloads are made of.
pub fn transaction_size(experiment: &Experiment) -> u64 {
    experiment.plan.hardware.pod.transaction.0.min(experiment.plan.hardware.store_size)
}

/// The keys that give one fabric the common hardware.
#[derive(Clone, Default)]
pub struct EqualHardware(Vec<(&'static str, Value)>);

impl EqualHardware {
    /// Makes `factors` equal among `scenarios`. A scenario that is refused anyway gets no keys.
    pub fn of(scenarios: &[Layered], sources: &Sources, factors: &[Factor]) -> Vec<Self> {
        let mut rows = Vec::from_iter(scenarios.iter().map(|scenario| Row::new(scenario, sources)));
        let mut accepted = Vec::from_iter(rows.iter_mut().flatten());
        for factor in factors {
            match factor {
                Factor::Paths => equalise_paths(&mut accepted),
                Factor::Devices => equalise_devices(&mut accepted),
                Factor::InNetwork => set_if_different(&mut accepted, "switch.in_network", &true.into()),
                Factor::Stacks => accepted.iter_mut().for_each(|row| row.remove_stack_delays()),
                Factor::Overheads => accepted.iter_mut().for_each(|row| row.remove_overheads()),
                Factor::Links => equalise_links(&mut accepted),
                Factor::Timers => equalise_timers(&mut accepted),
            }
        }
        rows.into_iter().map(|row| row.map(|row| row.keys).unwrap_or_default()).collect()
    }

    pub fn apply(&self, scenario: &mut Layered) {
        for (key, value) in &self.0 {
            scenario.choose(key, toml::Value::try_from(value).expect("a setting is TOML"), "equal hardware");
        }
    }

    /// The same hardware for another workload. `transaction` is called only if the size of its transactions matters.
    pub fn for_workload(&self, transaction: impl FnOnce() -> Option<u64>) -> Self {
        let mut keys = self.0.clone();
        if let Some((_, beat)) = keys.iter_mut().find(|(key, _)| *key == BEAT)
            && let Some(size) = transaction()
        {
            *beat = beat_for(size);
        }
        Self(keys)
    }

    /// Whether the fabric has the common hardware already.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// One fabric, with the keys that it has been given so far and the settings that follow from them.
struct Row<'a> {
    scenario: &'a Layered,
    sources: &'a Sources,
    keys: EqualHardware,
    settings: Vec<Setting>,
    link_delay: Picos,
    transaction: u64,
    /// The keys that make each link a port, if this fabric waits at fences only because its ports are gangs of links.
    ungang: Option<Vec<(&'static str, Value)>>,
}

impl<'a> Row<'a> {
    fn new(scenario: &'a Layered, sources: &'a Sources) -> Option<Self> {
        Self::resolve(scenario, sources, EqualHardware::default())
    }

    fn resolve(scenario: &'a Layered, sources: &'a Sources, keys: EqualHardware) -> Option<Self> {
        let mut changed = scenario.clone();
        keys.apply(&mut changed);
        let experiment = Experiment::with(changed, sources, false).ok()?;
        let settings = Setting::all(&experiment);
        Some(Self {
            scenario,
            sources,
            keys,
            settings,
            link_delay: Parts::of(&experiment).link_delay,
            transaction: transaction_size(&experiment),
            ungang: keys_to_ungang(&experiment),
        })
    }

    /// This row with further keys, unless its fabric refuses them.
    fn with(&self, keys: &[(&'static str, Value)]) -> Option<Self> {
        Self::resolve(self.scenario, self.sources, EqualHardware([&self.keys.0, keys].concat()))
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.settings.iter().find(|setting| setting.key == key).map(|setting| &setting.value)
    }

    fn is_guess(&self, key: &str) -> bool {
        self.settings.iter().any(|setting| setting.key == key && setting.is_guess())
    }

    /// Sets the keys together. If the fabric refuses that, it takes those that it can. It keeps its own value of any
    /// other, which the comparison then lists as a difference.
    fn set(&mut self, keys: Vec<(&'static str, Value)>) {
        if keys.iter().all(|(key, value)| self.value(key) == Some(value)) {
            return;
        }
        match self.with(&keys) {
            Some(row) => *self = row,
            None if keys.len() > 1 => keys.into_iter().for_each(|key| self.set(vec![key])),
            None => {}
        }
    }

    /// The flit fabrics have no stack delay of their own.
    fn remove_stack_delays(&mut self) {
        self.set(self.scenario.protocol.delays.1.iter().map(|&key| (key, "0ns".into())).collect());
    }

    fn remove_overheads(&mut self) {
        // Where responses can come late, a tag needs the bytes that a short response lacks.
        let has_timeout = self.value("endpoint.timeout").is_some();
        let applies = |key: &str| self.is_guess(key) && !(has_timeout && key.ends_with(".response_size"));
        let keys = without_overheads(self.transaction).into_iter().filter(|(key, _)| applies(key)).collect();
        self.set(keys);
    }
}

/// The values of a key in the rows that have it, unless they are all the same.
fn differing_values(rows: &[&mut Row], key: &str) -> Option<Vec<Value>> {
    let values = Vec::from_iter(rows.iter().filter_map(|row| row.value(key).cloned()));
    values.iter().any(|value| *value != values[0]).then_some(values)
}

fn set_if_different(rows: &mut [&mut Row], key: &'static str, value: &Value) {
    if differing_values(rows, key).is_some() {
        rows.iter_mut().for_each(|row| row.set(vec![(key, value.clone())]));
    }
}

/// On a lone path order is free, but over a gang of links a signal must wait for its data. Faults name ports, so with
/// any of those the ports stay as they are.
fn keys_to_ungang(experiment: &Experiment) -> Option<Vec<(&'static str, Value)>> {
    let Experiment { settings, plan, members, hazards, .. } = experiment;
    let synchronises = members.iter().any(|member| !member.info.synchronisation.is_empty());
    if !synchronises || !experiment.spreads_over_a_lone_gang() || !hazards.faults.is_empty() {
        return None;
    }
    let ports = settings.pod.ports.filter(|_| settings.pod.links.is_none())? * plan.capabilities.links_per_port;
    Some(vec![("link.rate", plan.capabilities.coding.rate.to_string().into()), ("pod.ports", ports.into())])
}

/// Gives every fabric the links of the one whose ports are gangs. That must hold for all or none, or the rates would differ.
fn equalise_paths(rows: &mut [&mut Row]) {
    let Some(keys) = rows.iter().find_map(|row| row.ungang.clone()) else { return };
    // A variant with a rate or ports of its own is part of the question.
    if keys.iter().any(|(key, _)| differing_values(rows, key).is_some()) {
        return;
    }
    let Some(changed) = rows.iter().map(|row| row.with(&keys)).collect::<Option<Vec<_>>>() else { return };
    for (row, new) in rows.iter_mut().zip(changed) {
        **row = new;
    }
}

fn equalise_devices(rows: &mut [&mut Row]) {
    let mut keys = Vec::new();
    for key in DEVICE_KEYS {
        // A row without `endpoint.die_delays` has one die, which is no distance away.
        let absent = (key == "endpoint.die_delays").then(|| Value::from(["0ns"]));
        let values = Vec::from_iter(rows.iter().map(|row| row.value(key).or(absent.as_ref())));
        if let Some(&first) = values.iter().flatten().next()
            && values.iter().any(|&value| value != Some(first))
        {
            keys.push((key, first.clone()));
        }
    }
    if let Some(tags) = differing_values(rows, "endpoint.outstanding") {
        keys.extend(tags.into_iter().min_by_key(Value::as_u64).map(|fewest| ("endpoint.outstanding", fewest)));
        // Once the tags are set, the bytes have no default.
        let key = "endpoint.outstanding_bytes";
        keys.extend(rows.iter().find_map(|row| row.value(key)).map(|bytes| (key, bytes.clone())));
    }
    rows.iter_mut().for_each(|row| row.set(keys.clone()));
}

/// Part of a link's delay is the time to gather codewords, which no key can shorten. So all take the longest delay.
fn equalise_links(rows: &mut [&mut Row]) {
    set_if_different(rows, "link.fec", &"rs544".into());
    let longest = rows.iter().map(|row| row.link_delay).max().unwrap_or_default();
    for row in rows {
        let key = row.scenario.protocol.delays.0;
        if let Some(given) = row.value(key).and_then(magnitude) {
            let delay = Picos(given) + (longest - row.link_delay);
            row.set(vec![(key, delay.to_string().into())]);
        }
    }
}

fn equalise_timers(rows: &mut [&mut Row]) {
    let mut keys = vec![Vec::new(); rows.len()];
    for family in TIMER_KEYS {
        let guessed = |row: &Row| family.iter().copied().find(|key| row.is_guess(key));
        let values = rows.iter().filter_map(|row| row.value(guessed(row)?));
        let Some(largest) = values.max_by_key(|value| magnitude(value)) else { continue };
        for (row, keys) in rows.iter().zip(&mut keys) {
            keys.extend(guessed(row).map(|key| (key, largest.clone())));
        }
    }
    rows.iter_mut().zip(keys).for_each(|(row, keys)| row.set(keys));
}
