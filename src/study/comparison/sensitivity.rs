//! Finds whether a ranking rests on our estimates, by moving each assumed or fitted setting in turn. The public types
//! here are the JSON format, field for field.

use std::cmp::Ordering;

use flitwise_base::topology::keys as pod;
use flitwise_protocol::hardware::endpoint;
use serde::Serialize;
use serde_json::Value;

use super::measure::Measure;
use super::quantity::scaled;
use crate::scenario::{FabricScenario, Registry, title};
use crate::study::experiment::{Experiment, Setting, Sources};
use crate::study::{Figures, Options, parallel};

#[derive(Clone, Debug, Serialize)]
pub struct Sensitivity {
    pub measure: Measure,
    /// The fabrics that did all their work, with the best first.
    pub ranking: Vec<Ranked>,
    /// The changes, with the largest effect first.
    pub moves: Vec<SettingChange>,
    /// The assumed or fitted keys that have no other value to try.
    pub not_moved: Vec<String>,
}

/// One fabric's figure before any setting is changed.
#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    pub fabric: String,
    pub value_ns: f64,
}

/// One key, changed at once on every fabric for which it is assumed or fitted.
#[derive(Clone, Debug, Serialize)]
pub struct SettingChange {
    pub key: String,
    pub how: Direction,
    pub runs: Vec<Moved>,
    /// The largest relative change in any fabric's figure.
    pub effect: f64,
    /// What becomes of the ranking, in words.
    pub changes: Vec<String>,
    pub changes_winner: bool,
}

/// How a setting is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Halved,
    Doubled,
    /// A boolean takes its other value.
    Flipped,
    /// A choice takes another of its names.
    Changed,
}

/// One fabric's run with a setting changed.
#[derive(Clone, Debug, Serialize)]
pub struct Moved {
    pub fabric: String,
    /// The value that the key was given.
    pub setting: Value,
    pub value_ns: Option<f64>,
    /// Why the run has no figure.
    pub error: Option<String>,
}

impl Sensitivity {
    /// Runs the study on fabrics, each of which is given by its scenario and the figures of its run.
    pub fn of(fabrics: &[(&FabricScenario, &Figures)], measure: Measure, sources: &Sources, options: &Options) -> Self {
        let mut baselines = Vec::new();
        for &(scenario, figures) in fabrics {
            if let Some(value_ns) = measure.read(figures) {
                baselines.push(Baseline { scenario, figures, value_ns });
            }
        }
        baselines.sort_by(|a, b| a.value_ns.total_cmp(&b.value_ns));

        let mut jobs = Vec::new();
        let mut not_moved = Vec::new();
        for baseline in &baselines {
            // One value for the whole pod cannot stand for a default that differs from link to link.
            for setting in baseline.figures.per_link_settings.iter().filter(|setting| setting.basis.is_estimate()) {
                if !not_moved.contains(&setting.key) {
                    not_moved.push(setting.key.clone());
                }
            }
            // The rate is part of the question, even for a fabric that has no such port.
            let is_varied = |setting: &&Setting| setting.basis.is_estimate() && !setting.is(&pod::LINK_RATE);
            for setting in baseline.figures.settings.iter().filter(is_varied) {
                let values = other_values(baseline.scenario.registry, setting);
                if values.is_empty() && !not_moved.contains(&setting.key) {
                    not_moved.push(setting.key.clone());
                }
                jobs.extend(values.into_iter().map(|(direction, value)| Job { baseline, setting, direction, value }));
            }
        }
        let results = parallel::map(
            &jobs,
            options,
            |job| title(&job.baseline.scenario.name),
            |job, options| job.run(measure, sources, options),
        );

        let mut moves: Vec<SettingChange> = Vec::new();
        for (job, changed) in jobs.iter().zip(results) {
            match moves.iter_mut().find(|known| job.belongs_to(known)) {
                Some(known) => known.runs.push(changed),
                None => moves.push(SettingChange::new(job, changed)),
            }
        }
        let ranked =
            |baseline: &Baseline| Ranked { fabric: baseline.scenario.name.clone(), value_ns: baseline.value_ns };
        let ranking = Vec::from_iter(baselines.iter().map(ranked));
        for change in &mut moves {
            change.judge(&ranking);
        }
        moves.sort_by(|a, b| b.effect.abs().total_cmp(&a.effect.abs()));
        Self { measure, ranking, moves, not_moved }
    }
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Halved => "halved",
            Self::Doubled => "doubled",
            Self::Flipped => "flipped",
            Self::Changed => "changed",
        }
    }
}

/// Returns the other values to try for a setting.
fn other_values(registry: &Registry, setting: &Setting) -> Vec<(Direction, Value)> {
    let Setting { declared, value, .. } = setting;
    let mut all = Vec::from_iter(registry.choices(*declared).into_iter().map(|name| (Direction::Changed, name.into())));
    for (direction, factor) in [(Direction::Halved, 0.5), (Direction::Doubled, 2.0)] {
        if let Some(scaled) = scaled(declared.declaration().value_type, value, factor) {
            all.push((direction, scaled));
        }
    }
    if let Some(is_on) = value.as_bool() {
        all.push((Direction::Flipped, Value::from(!is_on)));
    }
    all.retain(|(_, other)| other != value);
    all
}

/// One fabric's run before any setting is changed.
struct Baseline<'a> {
    scenario: &'a FabricScenario,
    figures: &'a Figures,
    value_ns: f64,
}

/// One run of the study: one fabric with one setting changed to `value`.
struct Job<'a> {
    baseline: &'a Baseline<'a>,
    setting: &'a Setting,
    direction: Direction,
    value: Value,
}

impl Job<'_> {
    fn run(&self, measure: Measure, sources: &Sources, options: &Options) -> Moved {
        let figure = self.figure(measure, sources, options);
        Moved {
            fabric: self.baseline.scenario.name.clone(),
            setting: self.value.clone(),
            value_ns: figure.as_ref().ok().copied(),
            error: figure.err(),
        }
    }

    /// Returns the run's figure, or why it has none.
    fn figure(&self, measure: Measure, sources: &Sources, options: &Options) -> Result<f64, String> {
        const STUDY: &str = "the sensitivity study";
        let mut scenario = self.baseline.scenario.clone();
        // Setting the transactions would take away the default limit on their bytes.
        if self.setting.is(&endpoint::OUTSTANDING)
            && let Some(bytes) =
                self.baseline.figures.settings.iter().find(|setting| setting.is(&endpoint::OUTSTANDING_BYTES))
        {
            scenario.choose(&bytes.key, bytes.value.clone(), STUDY);
        }
        scenario.choose(&self.setting.key, self.value.clone(), STUDY);
        let experiment = Experiment::with(scenario, sources).map_err(|error| error.summary())?;
        // A figure at another fidelity would pass for an effect of the setting.
        if experiment.fidelity != self.baseline.figures.fidelity
            && let Some(objection) = experiment.auto.as_ref().and_then(|auto| auto.objection.as_ref())
        {
            return Err(objection.describe());
        }
        let run = experiment.run(options).map_err(|error| error.summary())?;
        measure
            .read(&run.0)
            .ok_or_else(|| run.problems().first().cloned().or(measure.obstacle(&run.0)).unwrap_or_default())
    }

    /// Returns whether this run is part of a change. A boolean or a choice changes together only on the fabrics that it
    /// gives the same value. Otherwise two fabrics that differ in it would only swap their values.
    fn belongs_to(&self, other: &SettingChange) -> bool {
        let is_scaled = matches!(self.direction, Direction::Halved | Direction::Doubled);
        other.key == self.setting.key
            && other.how == self.direction
            && (is_scaled || other.runs[0].setting == self.value)
    }
}

impl SettingChange {
    fn new(job: &Job, first_run: Moved) -> Self {
        Self {
            key: job.setting.key.clone(),
            how: job.direction,
            runs: vec![first_run],
            effect: 0.0,
            changes: Vec::new(),
            changes_winner: false,
        }
    }

    /// Works out the effect of the change, and what becomes of `ranking`. A fabric that refuses the change keeps its
    /// figure.
    fn judge(&mut self, ranking: &[Ranked]) {
        let mut after = Vec::new();
        for ranked in ranking {
            let run = self.runs.iter().find(|run| run.fabric == ranked.fabric);
            let figure = run.and_then(|run| run.value_ns).unwrap_or(ranked.value_ns);
            let effect = figure / ranked.value_ns - 1.0;
            if effect.abs() > self.effect.abs() {
                self.effect = effect;
            }
            after.push(figure);
        }
        for ahead in 0..ranking.len() {
            for behind in ahead + 1..ranking.len() {
                if let Some(change) =
                    change_of_order([&ranking[ahead], &ranking[behind]], [after[ahead], after[behind]])
                {
                    self.changes.push(change);
                    self.changes_winner |= ahead == 0;
                }
            }
        }
    }
}

/// Describes how the order of two fabrics changes when their figures become `after`. The first was not behind.
fn change_of_order(before: [&Ranked; 2], after: [f64; 2]) -> Option<String> {
    let [ahead, behind] = before.map(|ranked| title(&ranked.fabric));
    let before = before.map(|ranked| ranked.value_ns);
    // A gap that has hardly moved is no change, even if it has crossed the limit of a tie.
    if Measure::order(before[0] / before[1], after[0] / after[1]).is_eq() {
        return None;
    }
    match (Measure::order(before[0], before[1]), Measure::order(after[0], after[1])) {
        (Ordering::Less, Ordering::Equal) => Some(format!("{behind} ties with {ahead}")),
        (Ordering::Equal, Ordering::Less) => Some(format!("{ahead} leaves {behind} behind")),
        (_, Ordering::Greater) => Some(format!("{behind} passes {ahead}")),
        _ => None,
    }
}
