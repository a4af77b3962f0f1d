//! Carries over how ASTRA-sim runs a collective: the algorithm of each dimension, the phases and the slices.

use flitwise_base::config::{Choice, Diagnostic};
use flitwise_base::support::text::{bare_name, counted};
use flitwise_workload::Algorithm;
use flitwise_workload::keys::{self as workload, Phases};
use serde_json::Value;

use super::network::Network;
use super::system::{OPTIMIZATION, SPLITS, System, number};
use crate::scenario::import::output::Import;

const ALL_REDUCE: &str = "all-reduce-implementation";
const ALL_TO_ALL: &str = "all-to-all-implementation";
/// The limit of `workload.slices`.
const MAX_SLICES: f64 = 65_536.0;

/// Sets `workload.algorithm` and, if collectives go through several dimensions, the keys of `hierarchical`.
pub fn convert(system: Option<&System>, network: Option<&Network>, import: &mut Import) -> Result<(), Diagnostic> {
    let settings = system.iter().flat_map(|system| &system.settings);
    let implementations = Vec::from_iter(settings.filter(|(key, _)| key.ends_with("-implementation")));

    // One list serves all collectives. It is the all-reduce's, or else the first that has a counterpart.
    let of_all_reduce = implementations.iter().filter(|(key, _)| *key == ALL_REDUCE);
    let mut lists = of_all_reduce.chain(&implementations).map(|(_, value)| algorithm_names(value));
    let names = lists.find(|names| names.first().is_some_and(|name| algorithm(name).is_some())).unwrap_or_default();
    let is_flat = names.first().is_some_and(|name| name.starts_with("one"));
    let grid = network.filter(|network| network.linked().len() > 1 && !is_flat);

    let count = grid.map_or(1, |network| network.dimensions.len());
    let chosen = Vec::from_iter((0..count).map(|index| algorithm_at(&names, index)));
    for (key, value) in implementations {
        if let Some(loss) = loss_of_implementation(&algorithm_names(value), &chosen) {
            import.warn(format!("`{key}` = {value}: {loss}"));
        }
    }
    if grid.is_none() {
        import.set(&workload::ALGORITHM, chosen[0].name());
        warn_of_unused_keys(system, import);
        return Ok(());
    }

    import.set(&workload::ALGORITHM, Algorithm::Hierarchical.name());
    if !names.is_empty() {
        import.set(&workload::DIMENSION_ALGORITHMS, Vec::from_iter(chosen.iter().map(|algorithm| algorithm.name())));
    }
    let Some(system) = system else {
        import.warn("with no system file, an all-reduce runs as with `localBWAware`, on the fastest algorithms");
        return Ok(());
    };
    let of_all_to_all = system.settings.get(ALL_TO_ALL).map(algorithm_names).unwrap_or_default();
    if of_all_to_all.iter().any(|name| algorithm(name) == Some(Algorithm::Ring)) {
        import.warn(format!(
            "`{ALL_TO_ALL}`: an all-to-all sends straight to each rank of a dimension, so it can be several times as \
             fast as on ASTRA-sim's ring, which passes the data from rank to rank"
        ));
    }
    convert_phases(system, import)?;
    convert_slices(system, import)
}

fn warn_of_unused_keys(system: Option<&System>, import: &mut Import) {
    for key in [OPTIMIZATION, SPLITS] {
        if let Some(value) = system.and_then(|system| system.settings.get(key)) {
            import.warn(format!(
                "`{key}` = {value}: it is carried over only where a collective goes through several dimensions of a \
                 network file"
            ));
        }
    }
}

fn convert_phases(system: &System, import: &mut Import) -> Result<(), Diagnostic> {
    let value = system.settings.get(OPTIMIZATION);
    let phases = match value.map(|value| bare_name(value.as_str().unwrap_or_default())).as_deref() {
        Some("localbwaware") => Phases::Scattered,
        Some("baseline") => Phases::Whole,
        Some(_) => return Err(system.refuse(OPTIMIZATION, "choose \"baseline\" or \"localBWAware\"")),
        None => {
            import.warn(format!("`{OPTIMIZATION}` is not given, so an all-reduce runs as with `baseline`"));
            Phases::Whole
        }
    };
    import.set(&workload::PHASES, phases.name());
    Ok(())
}

fn convert_slices(system: &System, import: &mut Import) -> Result<(), Diagnostic> {
    let Some(value) = system.settings.get(SPLITS) else {
        import.warn(format!("`{SPLITS}` is not given, so each collective takes the fastest number of slices"));
        return Ok(());
    };
    let Some(slices) = number(value).filter(|count| (1.0..=MAX_SLICES).contains(count) && count.fract() == 0.0) else {
        return Err(system.refuse(SPLITS, format!("give a whole number from 1 to {MAX_SLICES}")));
    };
    import.set(&workload::SLICES, slices as u32);
    Ok(())
}

/// Returns the algorithm of each dimension, in lower case. Older files join the names with underscores in one string.
fn algorithm_names(value: &Value) -> Vec<String> {
    let names: Vec<&str> = match value {
        Value::String(joined) => joined.split('_').collect(),
        _ => value.as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
    };
    names.into_iter().map(str::to_lowercase).collect()
}

/// Returns our nearest algorithm to one of ASTRA-sim's.
fn algorithm(name: &str) -> Option<Algorithm> {
    let known = [
        ("halvingdoubling", Algorithm::Tree),
        ("doublebinarytree", Algorithm::Tree),
        ("ring", Algorithm::Ring),
        ("direct", Algorithm::Direct),
    ];
    let name = name.trim_start_matches("one");
    known.into_iter().find(|(theirs, _)| name.starts_with(theirs)).map(|(_, ours)| ours)
}

/// Returns the algorithm for one dimension. The last of the `names` also serves the dimensions after it.
fn algorithm_at(names: &[String], index: usize) -> Algorithm {
    names.get(index).or(names.last()).and_then(|name| algorithm(name)).unwrap_or(Algorithm::Auto)
}

/// Says what is lost of one collective's algorithms, when those that are `chosen` run in their place. There is one of
/// those for each dimension, or a single one for all the ranks.
fn loss_of_implementation(names: &[String], chosen: &[Algorithm]) -> Option<String> {
    if names.is_empty() || names.iter().any(|name| algorithm(name).is_none()) {
        return Some("it has no counterpart".into());
    }
    if let [only] = chosen {
        if names.iter().any(|name| algorithm(name) != Some(*only)) {
            return Some("one `workload.algorithm` serves every collective and dimension".into());
        }
    } else if (0..chosen.len()).any(|index| algorithm_at(names, index) != chosen[index])
        || names.iter().any(|name| name.starts_with("one"))
    {
        return Some("every collective goes through the dimensions with `workload.dimension_algorithms`".into());
    } else if names.len() != chosen.len() {
        let remedy = if names.len() < chosen.len() { "the last serves the rest" } else { "the rest are left out" };
        let algorithms = counted(names.len(), "algorithm");
        return Some(format!("it has {algorithms} for {} dimensions, so {remedy}", chosen.len()));
    }
    let is_exact = |name: &String| ["ring", "direct", "tree"].iter().any(|end| name.ends_with(end));
    (!names.iter().all(is_exact)).then(|| "the nearest algorithm is taken".into())
}
