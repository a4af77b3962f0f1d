//! The further runs on equal hardware that a comparison's verdict needs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::equal::{EqualHardware, Factor};
use super::measure::Measure;
use super::terms::Terms;
use super::verdict::{Entry, Verdict};
use crate::scenario::FabricScenario;
use crate::study::experiment::{Experiment, Objection, Sources};
use crate::study::{Figures, Options};

/// One fabric's figures by the comparison's measure. This is the JSON format.
#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    pub fabric: String,
    /// The figure as the scenario configures the fabric. It is `None` if the comparison ran only on equal hardware.
    pub as_configured_ns: Option<f64>,
    pub equal_hardware_ns: Option<f64>,
}

/// The outcome of [`judge`].
pub struct Judgement {
    pub standings: Vec<Standing>,
    pub verdict: Option<Verdict>,
    /// The problems of the further runs, each after the name of its run.
    pub problems: Vec<String>,
    /// Why `auto` would not take `flow` for one of the further runs, though it did for the first.
    pub objection: Option<Objection>,
}

/// Ranks the fabrics that did all their work. Unless they already ran on equal hardware, they are run again on it.
pub fn judge(
    fabrics: &[(&FabricScenario, &Figures)],
    measure: Measure,
    terms: Terms,
    sources: &Sources,
    options: &Options,
) -> Judgement {
    let mut entries = Vec::new();
    for (index, (_, run)) in fabrics.iter().enumerate() {
        if let Some(figure) = measure.read(run) {
            let equal_hardware = terms.equal_hardware.then_some(figure);
            let port_gbps = run.hardware.port_gbps;
            entries.push(Entry {
                index,
                fabric: &run.fabric,
                port_gbps,
                assumptions: run.modelling_assumptions(),
                as_configured: figure,
                equal_hardware,
            });
        }
    }

    let mut reruns = Reruns { fabrics, measure, sources, problems: Vec::new(), objection: None };
    let verdict = if terms.equal_hardware {
        Verdict::on_equal_hardware(&entries)
    } else if entries.len() < 2 || options.stop.is_requested() {
        None
    } else {
        reruns.verdict(&mut entries, options)
    };
    let standing = |entry: &Entry| Standing {
        fabric: entry.fabric.into(),
        as_configured_ns: (!terms.equal_hardware).then_some(entry.as_configured),
        equal_hardware_ns: entry.equal_hardware,
    };
    Judgement {
        standings: entries.iter().map(standing).collect(),
        verdict,
        problems: reruns.problems,
        objection: reruns.objection,
    }
}

/// Runs the fabrics of a comparison again, with some or all of their hardware made equal.
struct Reruns<'a> {
    fabrics: &'a [(&'a FabricScenario, &'a Figures)],
    measure: Measure,
    sources: &'a Sources,
    problems: Vec<String>,
    objection: Option<Objection>,
}

impl Reruns<'_> {
    /// Fills in the figures of `entries` on equal hardware, and judges them.
    fn verdict(&mut self, entries: &mut [Entry], options: &Options) -> Option<Verdict> {
        let sources = self.sources;
        let scenarios = Vec::from_iter(self.fabrics.iter().map(|&(scenario, _)| scenario.clone()));
        let all_equal = EqualHardware::of(&scenarios, sources, &Factor::ALL);
        let share = 1.0 / entries.len() as f64;
        for (position, entry) in entries.iter_mut().enumerate() {
            let options = options.part(position as f64 * share, share);
            entry.equal_hardware = self.figure(entry.index, &all_equal[entry.index], &options);
        }

        let mut keys_by_factor = BTreeMap::new();
        let mut figures = BTreeMap::new();
        Verdict::of(entries, &mut |index, factor| {
            let keys =
                keys_by_factor.entry(factor).or_insert_with(|| EqualHardware::of(&scenarios, sources, &[factor]));
            *figures.entry((index, factor)).or_insert_with(|| self.figure(index, &keys[index], &options.unknown_part()))
        })
    }

    /// Runs one fabric again with `keys`, at the fidelity of its first run.
    fn figure(&mut self, index: usize, keys: &EqualHardware, options: &Options) -> Option<f64> {
        let (scenario, first_run) = self.fabrics[index];
        if keys.is_empty() {
            return self.measure.read(first_run);
        }
        if options.stop.is_requested() || self.objection.is_some() {
            return None;
        }
        let mut scenario = scenario.clone();
        keys.apply(&mut scenario);
        let stage = format!("{} on equal hardware", first_run.title());
        let run = match Experiment::with(scenario, self.sources) {
            Ok(experiment) if experiment.fidelity != first_run.fidelity => {
                self.objection = experiment.auto.and_then(|auto| auto.objection);
                return None;
            }
            Ok(mut experiment) => {
                experiment.stage = stage.clone();
                experiment.run(options)
            }
            Err(error) => Err(error),
        };
        let run = match run {
            Ok(run) => run,
            Err(error) => {
                self.problems.push(format!("{stage}: {}", error.summary()));
                return None;
            }
        };
        self.problems.extend(run.problems().iter().map(|problem| format!("{stage}: {problem}")));
        self.measure.read(&run.0)
    }
}
