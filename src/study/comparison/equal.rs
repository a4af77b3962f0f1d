//! Works out the keys that put the same hardware under every protocol. The roles of the keys say which these are.

use flitwise_base::coding::Fec;
use flitwise_base::config::{AnyKey, Key, KeyRef, KeyValue, Role, Value};
use flitwise_base::topology::keys as pod;
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::hardware::{endpoint, link, switch};

use super::quantity::magnitude;
use crate::scenario::{FabricScenario, Fidelity, Registry, parse_value};
use crate::study::experiment::{Experiment, Setting, Sources};
use crate::study::figures::HardwareFigures;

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

    /// Returns the words that complete the sentence "The lead rests on ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Paths => "our building a port of several links where a fabric has none so fast",
            Self::Devices => "differences between the cables, the switches or the endpoints",
            Self::InNetwork => "which switches compute (`switch.in_network`)",
            Self::Stacks => "the delays of the Ethernet stacks",
            Self::Overheads => "overheads that we assume or fitted to silicon",
            Self::Links => "the assumed delays of links",
            Self::Timers => "assumed timers and windows",
        }
    }
}

/// The warning of a study in which the delays of links cannot be made equal. Each fabric has one key for all its links.
pub const LINK_DELAYS_STAY: &str = "links of unequal rates take unequal times in their physical layers, so equal hardware \
    cannot make the fabrics' link delays the same, and leaves them as they are";

/// A value that equal hardware gives to a key.
#[derive(Clone)]
struct Assignment {
    key: KeyRef,
    value: Value,
}

impl Assignment {
    fn new<T: KeyValue>(key: &'static Key<T>, value: T) -> Self {
        Self { key, value: value.to_value() }
    }
}

/// The keys that give one fabric the common hardware.
#[derive(Clone, Default)]
pub struct EqualHardware(Vec<Assignment>);

impl EqualHardware {
    /// Returns, for each of `scenarios`, the keys that make `factors` equal among them all. A scenario that is refused
    /// anyway gets no keys.
    pub fn of(scenarios: &[FabricScenario], sources: &Sources, factors: &[Factor]) -> Vec<Self> {
        let resolve = |scenario| Candidate::resolve(scenario, sources, Self::default());
        let mut candidates = Vec::from_iter(scenarios.iter().map(resolve));
        let mut accepted = Vec::from_iter(candidates.iter_mut().flatten());
        let registry = scenarios[0].registry;
        for factor in factors {
            match factor {
                Factor::Paths => equalise_paths(&mut accepted),
                Factor::Devices => equalise_devices(registry, &mut accepted),
                Factor::InNetwork => set_if_different(&mut accepted, &Assignment::new(&switch::IN_NETWORK, true)),
                Factor::Stacks => remove_stack_delays(&mut accepted),
                Factor::Overheads => remove_overheads(&mut accepted),
                Factor::Links => equalise_links(&mut accepted),
                Factor::Timers => equalise_timers(registry, &mut accepted),
            }
        }
        candidates.into_iter().map(|candidate| candidate.map(|candidate| candidate.keys).unwrap_or_default()).collect()
    }

    pub fn apply(&self, scenario: &mut FabricScenario) {
        for Assignment { key, value } in &self.0 {
            scenario.choose(key.name(), value.clone(), "equal hardware");
        }
    }

    /// Returns the same hardware for another workload. `transaction_size` gives the bytes of that workload's
    /// transactions, and is called only if they matter.
    pub fn for_workload(&self, transaction_size: impl Fn() -> Option<u64>) -> Self {
        let mut assignments = self.0.clone();
        for Assignment { key, value } in &mut assignments {
            for role in key.declaration().roles {
                if let Role::OverheadBySize(best) = role
                    && let Some(size) = transaction_size()
                {
                    *value = best(Bytes(size)).to_value();
                }
            }
        }
        Self(assignments)
    }

    /// Returns whether the fabric has the common hardware already.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Returns the bytes of the smallest transactions that an experiment's workloads are made of.
pub fn transaction_size(experiment: &Experiment) -> u64 {
    experiment.pod.main().hardware.pod.transaction.0.min(experiment.pod.main().hardware.store_size)
}

/// One fabric, with the keys that it has been given so far and the settings that follow from them.
struct Candidate<'a> {
    scenario: &'a FabricScenario,
    sources: &'a Sources,
    keys: EqualHardware,
    settings: Vec<Setting>,
    link_delay: Picos,
    has_unequal_link_delays: bool,
    transaction_size: Bytes,
    /// The keys that make each link a port, if this fabric waits at fences only because its ports have several links.
    port_per_link: Option<Vec<Assignment>>,
}

impl<'a> Candidate<'a> {
    /// Returns `None` if the fabric refuses the scenario with these keys.
    fn resolve(scenario: &'a FabricScenario, sources: &'a Sources, keys: EqualHardware) -> Option<Self> {
        // The hardware does not depend on the fidelity, so `auto` need not find out whether `flow` would answer.
        let mut changed = scenario.preferring(Some(Fidelity::Flit));
        keys.apply(&mut changed);
        let experiment = Experiment::with(changed, sources).ok()?;
        let hardware = HardwareFigures::of(&experiment);
        Some(Self {
            scenario,
            sources,
            keys,
            settings: experiment.settings(),
            link_delay: hardware.link_delay,
            has_unequal_link_delays: hardware.has_unequal_link_delays(),
            transaction_size: Bytes(transaction_size(&experiment)),
            port_per_link: keys_for_a_port_per_link(&experiment),
        })
    }

    /// Returns this candidate with further keys, unless its fabric refuses them.
    fn with(&self, more: &[Assignment]) -> Option<Self> {
        Self::resolve(self.scenario, self.sources, EqualHardware([&self.keys.0, more].concat()))
    }

    fn value(&self, key: &dyn AnyKey) -> Option<&Value> {
        self.settings.iter().find(|setting| setting.is(key)).map(|setting| &setting.value)
    }

    /// Returns whether the fabric uses a key, with a value that is assumed or fitted.
    fn is_estimate(&self, key: &dyn AnyKey) -> bool {
        self.settings.iter().any(|setting| setting.is(key) && setting.basis.is_estimate())
    }

    /// Sets the keys together. If the fabric refuses that, it takes those that it can. It keeps its own value of any
    /// other, which the comparison then lists as a difference.
    fn set(&mut self, assignments: &[Assignment]) {
        if assignments.iter().all(|assignment| self.value(assignment.key) == Some(&assignment.value)) {
            return;
        }
        if let Some(changed) = self.with(assignments) {
            *self = changed;
        } else if assignments.len() > 1 {
            for one in assignments.chunks(1) {
                self.set(one);
            }
        }
    }

    /// Returns the value that spares this fabric an overhead, if `role` is that of an overhead which can be spared.
    fn without_overhead(&self, key: KeyRef, role: &Role) -> Option<Value> {
        match role {
            Role::Overhead(text) => Some(parse_value(key, text)),
            Role::OverheadWithoutTimeouts(text) if self.value(&endpoint::TIMEOUT).is_none() => {
                Some(parse_value(key, text))
            }
            Role::OverheadBySize(best) => Some(best(self.transaction_size).to_value()),
            _ => None,
        }
    }
}

/// Returns the values of a key for the candidates that have it, unless those are all the same.
fn differing_values(candidates: &[&mut Candidate], key: &dyn AnyKey) -> Option<Vec<Value>> {
    let values = Vec::from_iter(candidates.iter().filter_map(|candidate| candidate.value(key).cloned()));
    values.iter().any(|value| *value != values[0]).then_some(values)
}

fn set_if_different(candidates: &mut [&mut Candidate], assignment: &Assignment) {
    if differing_values(candidates, assignment.key).is_some() {
        for candidate in candidates {
            candidate.set(std::slice::from_ref(assignment));
        }
    }
}

/// A single path keeps order at no cost, but over a port of several links a signal must wait for its data. Faults name
/// ports, so in a scenario with faults the ports stay as they are.
fn keys_for_a_port_per_link(experiment: &Experiment) -> Option<Vec<Assignment>> {
    let synchronises = experiment.workloads.iter().any(|workload| !workload.info.synchronisation.is_empty());
    let has_faults = !experiment.irregularities.faults.is_empty();
    if !synchronises || !experiment.spreads_within_one_port() || has_faults || experiment.value(&pod::LINKS).is_some() {
        return None;
    }
    let capabilities = &experiment.pod.main().capabilities;
    let links = experiment.value(&pod::PORTS)? * capabilities.links_per_port;
    Some(vec![Assignment::new(&pod::LINK_RATE, capabilities.coding.rate), Assignment::new(&pod::PORTS, links)])
}

/// Gives every fabric one port for each link of the fabric whose ports have several. That must hold for all or for
/// none, or their rates would differ.
fn equalise_paths(candidates: &mut [&mut Candidate]) {
    let Some(assignments) = candidates.iter().find_map(|candidate| candidate.port_per_link.clone()) else { return };
    // A variant's own rate or number of ports is part of the question.
    if assignments.iter().any(|assignment| differing_values(candidates, assignment.key).is_some()) {
        return;
    }
    let changed: Option<Vec<_>> = candidates.iter().map(|candidate| candidate.with(&assignments)).collect();
    for (candidate, changed) in candidates.iter_mut().zip(changed.unwrap_or_default()) {
        **candidate = changed;
    }
}

/// Removes what a variant or a switch's preset can make differ, by giving every fabric the first one's devices.
fn equalise_devices(registry: &Registry, candidates: &mut [&mut Candidate]) {
    let is_device = |key: &KeyRef| key.declaration().roles.iter().any(|role| matches!(role, Role::Device));
    let mut assignments = Vec::new();
    for key in registry.keys().filter(is_device) {
        // A fabric without `endpoint.die_delays` has one die, which is no distance away.
        let when_absent = (key.name() == endpoint::DIE_DELAYS.name()).then(|| [Picos(0)].to_value());
        let values = Vec::from_iter(candidates.iter().map(|candidate| candidate.value(key).or(when_absent.as_ref())));
        if let Some(&first) = values.iter().flatten().next()
            && values.iter().any(|&value| value != Some(first))
        {
            assignments.push(Assignment { key, value: first.clone() });
        }
    }
    // Not every fabric's tags can name as many transactions as the first one's, so all get the fewest.
    if let Some(min_outstanding) =
        differing_values(candidates, &endpoint::OUTSTANDING).and_then(|tags| tags.into_iter().min_by_key(Value::as_u64))
    {
        assignments.push(Assignment { key: &endpoint::OUTSTANDING, value: min_outstanding });
        // Setting the transactions takes away the default limit on their bytes.
        if let Some(bytes) = candidates.iter().find_map(|candidate| candidate.value(&endpoint::OUTSTANDING_BYTES)) {
            assignments.push(Assignment { key: &endpoint::OUTSTANDING_BYTES, value: bytes.clone() });
        }
    }
    for candidate in candidates {
        candidate.set(&assignments);
    }
}

fn remove_stack_delays(candidates: &mut [&mut Candidate]) {
    for candidate in candidates {
        let delays = candidate.scenario.protocol_keys_with(|role| matches!(role, Role::StackDelay));
        candidate.set(&Vec::from_iter(delays.map(|key| Assignment { key, value: Picos(0).to_value() })));
    }
}

/// Spares each protocol the assumed and fitted overheads that its public description does not require. A protocol with
/// a full specification is already simulated at the best that the specification allows.
fn remove_overheads(candidates: &mut [&mut Candidate]) {
    for candidate in candidates {
        let mut assignments = Vec::new();
        for key in candidate.scenario.registry.keys().filter(|&key| candidate.is_estimate(key)) {
            if let Some(value) = key.declaration().roles.iter().find_map(|role| candidate.without_overhead(key, role)) {
                assignments.push(Assignment { key, value });
            }
        }
        candidate.set(&assignments);
    }
}

/// Gives all fabrics the longest delay of a link. They cannot take the shortest, because part of a link's delay is the
/// time to gather codewords, which no key can shorten.
fn equalise_links(candidates: &mut [&mut Candidate]) {
    set_if_different(candidates, &Assignment::new(&link::FEC, Fec::Rs544));
    if candidates.iter().any(|candidate| candidate.has_unequal_link_delays) {
        return;
    }
    let longest = candidates.iter().map(|candidate| candidate.link_delay).max().unwrap_or_default();
    for candidate in candidates {
        if let Some(key) = candidate.scenario.protocol_keys_with(|role| matches!(role, Role::LinkDelay)).next()
            && let Some(delay) = candidate.value(key).and_then(Picos::from_value)
        {
            let raised = delay + (longest - candidate.link_delay);
            candidate.set(&[Assignment { key, value: raised.to_value() }]);
        }
    }
}

/// Within each family of timers, gives the largest assumed or fitted value to every fabric whose own value is such.
fn equalise_timers(registry: &Registry, candidates: &mut [&mut Candidate]) {
    let mut assignments = vec![Vec::new(); candidates.len()];
    for family in timer_families(registry) {
        let estimated_key = |candidate: &Candidate| family.iter().copied().find(|&key| candidate.is_estimate(key));
        let values = candidates.iter().filter_map(|candidate| candidate.value(estimated_key(candidate)?));
        let value_type = family[0].declaration().value_type;
        let Some(largest) = values.max_by_key(|value| magnitude(value_type, value)) else { continue };
        for (candidate, assignments) in candidates.iter().zip(&mut assignments) {
            if let Some(key) = estimated_key(candidate) {
                assignments.push(Assignment { key, value: largest.clone() });
            }
        }
    }
    for (candidate, assignments) in candidates.iter_mut().zip(assignments) {
        candidate.set(&assignments);
    }
}

/// Groups the keys that have the role of a timer by their families.
fn timer_families(registry: &Registry) -> Vec<Vec<KeyRef>> {
    let mut families: Vec<(&str, Vec<KeyRef>)> = Vec::new();
    for key in registry.keys() {
        for role in key.declaration().roles {
            let Role::Timer(name) = role else { continue };
            match families.iter_mut().find(|(family, _)| family == name) {
                Some((_, keys)) => keys.push(key),
                None => families.push((name, vec![key])),
            }
        }
    }
    families.into_iter().map(|(_, keys)| keys).collect()
}
