//! Finds the least value of a key that keeps a share of the best performance.

use flitwise_base::config::{Diagnostic, KeyRef, Location, Value, ValueType};
use flitwise_base::topology::keys::{ACCELERATORS, LINK_RATE, PORTS, PRESET};
use flitwise_base::units::BitRate;
use flitwise_cluster::keys::{NIC_RATE, PODS};
use serde::Serialize;

use super::evaluation::{Evaluation, System, SystemResult};
use super::numbers::{divisors, powers_of_two};
use super::size::SystemSize;
use super::terms::SearchTerms;
use crate::cost::is_cost_key;
use crate::scenario::{Error, FabricScenario, Scenario, canonical, ignored_key_warning, parse_value, value_text};
use crate::study::Options;
use crate::study::experiment::Sources;

const DEFAULT_SHARE: f64 = 0.95;
/// The share of the time that the usual sizes of pod take, roughly. The rest is for the sizes between two of them.
const SHARE_OF_USUAL_SIZES: f64 = 0.7;
/// The sizes of pod that are tried by default. The largest holds only if no preset says how large the pod can be.
const MIN_DEFAULT_POD: u64 = 4;
const MAX_DEFAULT_POD: u64 = 256;
const MAX_DEFAULT_PORTS: u64 = 16;
const DEFAULT_NIC_GBPS: [u64; 6] = [50, 100, 200, 400, 800, 1600];
const DEFAULT_LINK_GBPS: [u64; 4] = [100, 200, 400, 800];

/// A key whose least sufficient value is wanted, for [`search_least`](crate::search_least).
#[derive(Clone, Debug)]
pub struct Least {
    key: String,
    values: Vec<String>,
    share: f64,
}

impl Least {
    /// Asks for the least value of `key` that keeps 95% of the best performance. Only `pod.accelerators`, `pod.ports`,
    /// `link.rate` and `cluster.nic_rate` have values to try by default.
    pub fn new(key: &str) -> Self {
        Self { key: canonical(key.trim()), values: Vec::new(), share: DEFAULT_SHARE }
    }

    /// Lists the values to try, in any order. Each is written as for [`Scenario::set`].
    #[must_use]
    pub fn among(self, values: &[&str]) -> Self {
        Self { values: values.iter().map(|value| value.trim().into()).collect(), ..self }
    }

    /// Sets the share of the best performance that must be kept, which is above 0 and at most 1.
    #[must_use]
    pub fn keeping(self, share: f64) -> Self {
        Self { share, ..self }
    }
}

/// What a search has found out about the values of a key. Its lists are in ascending order of the values, as the
/// systems of its evaluation are.
#[derive(Clone, Debug, Serialize)]
pub struct LeastValue {
    pub key: String,
    /// The share of the best performance that had to be kept.
    pub keep: f64,
    pub values: Vec<String>,
    /// The performance with each value, as a share of the best. A value has none if it has no run that can be ranked.
    pub shares: Vec<Option<f64>>,
    /// The index of the least value that keeps the share. There is none if no value has a share, or if the search was
    /// stopped.
    pub least: Option<usize>,
    /// Whether every possible value between that one and the next smaller was tried.
    #[serde(skip)]
    pub is_exact: bool,
}

/// Runs the scenario with every value, since a larger one need not be better.
pub fn find(
    scenario: &Scenario,
    least: &Least,
    terms: SearchTerms,
    options: &Options,
) -> Result<(Evaluation, LeastValue), Error> {
    let Least { key, share, .. } = least;
    if !(*share > 0.0 && *share <= 1.0) {
        let refusal = Diagnostic::new(format!("a share cannot be {share}"), "choose above 0 and up to 1, such as 0.95");
        return Err(refusal.at(Location::Flag(format!("--keep {share}"))).into());
    }
    if is_cost_key(key) {
        let cause = format!("`{key}` bears only on cost or reliability, and changes no performance");
        return Err(refuse(key, &cause, "choose a key of the hardware; `flitwise sweep` shows what a price changes"));
    }
    let on_fabric = scenario.for_fabric(None)?;
    let mut accelerators = terms.accelerators.map(u32::from);
    if key == PODS.name() && accelerators.is_some() {
        return Err(refuse(key, "`--accelerators` fixes the number of pods", "remove one of the two"));
    }
    if key == ACCELERATORS.name() && accelerators.is_none() {
        accelerators = Some(SystemSize::of(&on_fabric, &Sources::open(&on_fabric)?)?.accelerators);
    }
    let listed = match &least.values[..] {
        [] => default_values(scenario, &on_fabric, key, accelerators)?,
        values => values.to_vec(),
    };
    let system = |value: &str, scenario: Scenario| System { name: format!("{key}={value}"), scenario, accelerators };
    let ordered = in_ascending_order(scenario, key, listed)?.into_iter();
    let (mut values, systems): (Vec<_>, Vec<_>) =
        ordered.map(|(value, scenario)| (value.clone(), system(&value, scenario))).unzip();
    // Whether a key of the workload or of its software applies may depend on the layout, and so only runs can tell.
    let is_of_hardware = !key.starts_with("workload.") && !key.starts_with("software.");
    if is_of_hardware && [0, systems.len() - 1].iter().all(|&index| systems[index].ignores(key, terms)) {
        return Err(refuse_unused(key));
    }
    let has_usual_sizes = key == ACCELERATORS.name() && least.values.is_empty();
    let first_part = if has_usual_sizes { SHARE_OF_USUAL_SIZES } else { 1.0 };
    let mut evaluation = Evaluation::of(&systems, terms, &options.part(0.0, first_part))?;
    let runs = Vec::from_iter(evaluation.systems.iter().filter_map(SystemResult::figures));
    if !runs.is_empty() && runs.iter().all(|run| run.warnings.contains(&ignored_key_warning(key))) {
        return Err(refuse_unused(key));
    }

    let first_answer = shares_and_least(&evaluation, *share).1.filter(|&place| has_usual_sizes && place > 0);
    if let Some(place) = first_answer {
        let [fails, passes] = [place - 1, place].map(|index| values[index].parse().unwrap_or(0));
        let mut sizes = divisors(accelerators.unwrap_or(1).into());
        sizes.retain(|&size| fails < size && size < passes);
        let sizes = Vec::from_iter(sizes.iter().map(u64::to_string));
        let mut between = Vec::new();
        for size in &sizes {
            between.push(system(size, with_value(scenario, key, size)?));
        }
        // If all those sizes refuse the workload, the answer stands.
        if !between.is_empty()
            && let Ok(further) = Evaluation::of(&between, terms, &options.part(first_part, 1.0 - first_part))
        {
            evaluation.partial |= further.partial;
            evaluation.systems.splice(place..place, further.systems);
            values.splice(place..place, sizes);
        }
    }
    for (system, value) in evaluation.systems.iter_mut().zip(&values) {
        let value = scenario.declaration(key).map_or(Value::Null, |declared| parse_value(declared, value));
        system.settings.entry(key).or_insert(value);
    }
    let (shares, least) = shares_and_least(&evaluation, *share);
    let is_exact = first_answer.is_some();
    Ok((evaluation, LeastValue { key: key.clone(), keep: *share, values, shares, least, is_exact }))
}

/// Returns each system's share of the best performance, and the index of the first that has the share to `keep`.
fn shares_and_least(evaluation: &Evaluation, keep: f64) -> (Vec<Option<f64>>, Option<usize>) {
    let performances = Vec::from_iter(evaluation.systems.iter().map(total_performance));
    let best = performances.iter().flatten().copied().fold(0.0, f64::max);
    let shares = Vec::from_iter(performances.iter().map(|performance| performance.map(|figure| figure / best)));
    let least = shares.iter().position(|kept| kept.is_some_and(|kept| kept >= keep)).filter(|_| !evaluation.partial);
    (shares, least)
}

fn with_value(scenario: &Scenario, key: &str, value: &str) -> Result<Scenario, Error> {
    let mut changed = scenario.clone();
    changed.set(key, value).map_err(|error| error.in_flag("--least"))?;
    Ok(changed)
}

fn refuse_unused(key: &str) -> Error {
    let remedy = "choose a key that `flitwise show` lists; those of `[cluster]` apply only with several pods";
    refuse(key, &format!("`{key}` has no effect with the other settings"), remedy)
}

/// Returns a system's performance with all its accelerators, since the key may change their number.
fn total_performance(system: &SystemResult) -> Option<f64> {
    let performance = system.performance()?;
    Some(system.job().map_or(performance, |job| job.tokens_per_s))
}

fn refuse(key: &str, cause: &str, remedy: &str) -> Error {
    Diagnostic::new(cause, remedy).at(Location::Flag(format!("--least {key}"))).into()
}

/// Returns each distinct value with the scenario that has it.
fn in_ascending_order(scenario: &Scenario, key: &str, values: Vec<String>) -> Result<Vec<(String, Scenario)>, Error> {
    let mut all = Vec::new();
    for value in values {
        let changed = with_value(scenario, key, &value)?;
        let Some(magnitude) = scenario.declaration(key).and_then(|declared| magnitude(declared, &value)) else {
            let remedy = "choose a key that is a number or a quantity; `flitwise sweep` tries the values of any key";
            return Err(refuse(key, &format!("the values of `{key}` have no order"), remedy));
        };
        all.push((magnitude, value, changed));
    }
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all.dedup_by_key(|(magnitude, ..)| *magnitude);
    if all.len() < 2 {
        let remedy = format!("list at least two values, as in `--least {key}=A,B`");
        return Err(refuse(key, "there is only one value to try", &remedy));
    }
    Ok(all.into_iter().map(|(_, value, scenario)| (value, scenario)).collect())
}

/// Reads a number, or a quantity as a count of its base unit.
fn magnitude(key: KeyRef, text: &str) -> Option<f64> {
    let value_type = key.declaration().value_type;
    let value = key.printed(&value_type.accept(&parse_value(key, text), None).ok()?)?;
    match value_type {
        ValueType::Integer { .. } | ValueType::Number => value.as_f64(),
        ValueType::Quantity(quantity) => Some(quantity.parse(value.as_str()?).ok()? as f64),
        _ => None,
    }
}

/// Returns the usual values of a key, together with the scenario's own.
fn default_values(
    scenario: &Scenario,
    on_fabric: &FabricScenario,
    key: &str,
    accelerators: Option<u32>,
) -> Result<Vec<String>, Error> {
    let rates = |all: &[u64]| Vec::from_iter(all.iter().map(|&gbps| BitRate::gbps(gbps).to_string()));
    let counts = |all: Vec<u64>| Vec::from_iter(all.iter().map(u64::to_string));
    let mut values = if key == ACCELERATORS.name() {
        return Ok(counts(pod_sizes(on_fabric, accelerators.unwrap_or(1).into())?));
    } else if key == PORTS.name() {
        counts(powers_of_two(MAX_DEFAULT_PORTS).collect())
    } else if key == NIC_RATE.name() {
        rates(&DEFAULT_NIC_GBPS)
    } else if key == LINK_RATE.name() {
        rates(&DEFAULT_LINK_GBPS)
    } else {
        // A misspelt key is refused here, with the nearest known one.
        if scenario.declaration(key).is_none() {
            scenario.clone().set(key, "1").map_err(|error| error.at(Location::Flag(format!("--least {key}"))))?;
        }
        let remedy = format!("list them, as in `--least {key}=A,B,C`");
        return Err(refuse(key, &format!("`{key}` has no values to try by default"), &remedy));
    };
    let own: Option<Value> = on_fabric.resolver().given_values().get(key).cloned();
    values.extend(own.as_ref().map(value_text));
    Ok(values)
}

/// Lists sizes of pod that share so many accelerators evenly: the powers of two, and beyond those the halves of the
/// largest pod.
fn pod_sizes(scenario: &FabricScenario, accelerators: u64) -> Result<Vec<u64>, Error> {
    let own = u64::from(SystemSize::of_hardware(scenario)?.pod_size);
    let limit = if scenario.is_set(PRESET.name()) { own } else { own.max(MAX_DEFAULT_POD) };
    let sizes_up_to_limit = (1..=limit).filter(|&size| accelerators.is_multiple_of(size));
    let mut sizes = Vec::from_iter(sizes_up_to_limit.clone().filter(|size| size.is_power_of_two()));
    let largest_power = sizes.last().copied().unwrap_or(1);
    let halves = std::iter::successors(sizes_up_to_limit.max(), |size| size.is_multiple_of(2).then_some(size / 2));
    sizes.extend(halves.take_while(|&size| 2 * size > 3 * largest_power));
    sizes.retain(|&size| size >= MIN_DEFAULT_POD);
    sizes.push(own.min(accelerators));
    Ok(sizes)
}
