//! Whether a ranking rests on our guesses. These types are the JSON format, field for field.

use std::cmp::Ordering;
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::Value;

use super::measure::Measure;
use super::quantity::scaled;
use crate::scenario::{Layered, SCHEMA, title};
use crate::study::experiment::{Experiment, Sources};
use crate::study::{Figures, Options, Setting, parallel};

#[derive(Clone, Debug, Serialize)]
pub struct Sensitivity {
    pub measure: Measure,
    /// Those that did all their work, the best first.
    pub ranking: Vec<Ranked>,
    /// The largest effects first.
    pub moves: Vec<Move>,
    /// Assumed or fitted keys that have no other value to try.
    pub not_moved: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    pub fabric: String,
    pub value_ns: f64,
}

/// One key, moved at once on every fabric for which it is assumed or fitted.
#[derive(Clone, Debug, Serialize)]
pub struct Move {
    pub key: String,
    /// `halved`, `doubled`, `flipped`, or `changed` to another of its names.
    pub how: &'static str,
    pub runs: Vec<Moved>,
    /// The largest change of any fabric's figure, as a share.
    pub effect: f64,
    /// What becomes of the ranking, in words.
    pub changes: Vec<String>,
    pub changes_winner: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Moved {
    pub fabric: String,
    pub setting: Value,
    pub value_ns: Option<f64>,
    /// Why it has no figure.
    pub error: Option<String>,
}

/// The names that a key takes, if it is a choice among names.
fn choices(key: &str) -> Vec<Value> {
    static PARSED: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(SCHEMA).expect("the schema is JSON"));
    let definition = &PARSED["definitions"][key];
    let alternatives = definition["oneOf"].as_array().into_iter().flatten();
    let mut names = Vec::new();
    for part in alternatives.chain([definition]) {
        names.extend(part["enum"].as_array().into_iter().flatten().cloned());
        names.extend(part.get("const").cloned());
    }
    names
}

/// The other values to try for a setting, each with the word for the move.
fn other_values(Setting { key, value, .. }: &Setting) -> Vec<(&'static str, Value)> {
    let mut all = Vec::from_iter(choices(key).into_iter().map(|name| ("changed", name)));
    all.extend(scaled(value, 0.5).map(|half| ("halved", half)));
    all.extend(scaled(value, 2.0).map(|double| ("doubled", double)));
    all.extend(value.as_bool().map(|is_on| ("flipped", Value::from(!is_on))));
    all.retain(|(_, other)| other != value);
    all
}

/// One run of the study: one fabric with one setting moved.
struct Job<'a> {
    scenario: &'a Layered,
    baseline: &'a Figures,
    key: &'a str,
    how: &'static str,
    value: Value,
}

impl Job<'_> {
    fn run(&self, measure: Measure, sources: &Sources, options: &Options) -> Moved {
        let mut scenario = self.scenario.clone();
        let mut set = |key: &str, value: &Value| {
            scenario.choose(key, toml::Value::try_from(value).expect("a setting is TOML"), "the sensitivity study");
        };
        // Setting the tags would take away the default of their bytes.
        if self.key == "endpoint.outstanding"
            && let Some(bytes) = self.baseline.settings.iter().find(|own| own.key == "endpoint.outstanding_bytes")
        {
            set(&bytes.key, &bytes.value);
        }
        set(self.key, &self.value);
        let figure = Experiment::with(scenario, sources, false).map_err(|error| error.summary()).and_then(|ready| {
            let run = ready.run(options);
            measure
                .read(&run.0)
                .ok_or_else(|| run.problems().first().cloned().or(measure.obstacle(&run.0)).unwrap_or_default())
        });
        let fabric = self.scenario.name.clone();
        Moved { fabric, setting: self.value.clone(), value_ns: figure.clone().ok(), error: figure.err() }
    }

    /// A switch or a choice moves together only on the fabrics that it gives the same value. Otherwise two fabrics that
    /// differ in it would only swap their values.
    fn belongs_to(&self, other: &Move) -> bool {
        let is_quantity = ["halved", "doubled"].contains(&self.how);
        other.key == self.key && other.how == self.how && (is_quantity || other.runs[0].setting == self.value)
    }
}

impl Sensitivity {
    pub fn of(rows: &[(&Layered, &Figures)], measure: Measure, sources: &Sources, options: &Options) -> Self {
        let mut rows = Vec::from_iter(rows.iter().filter_map(|&(own, run)| Some((own, run, measure.read(run)?))));
        rows.sort_by(|a, b| a.2.total_cmp(&b.2));
        let mut jobs = Vec::new();
        let mut not_moved = Vec::new();
        for &(scenario, baseline, _) in &rows {
            // The rate is part of the question, even for a fabric that has no such port.
            for setting in baseline.settings.iter().filter(|own| own.is_guess() && own.key != "link.rate") {
                let values = other_values(setting);
                if values.is_empty() && !not_moved.contains(&setting.key) {
                    not_moved.push(setting.key.clone());
                }
                jobs.extend(values.into_iter().map(|(how, value)| Job {
                    scenario,
                    baseline,
                    key: &setting.key,
                    how,
                    value,
                }));
            }
        }
        let results = parallel::map(
            &jobs,
            options,
            |job| title(&job.scenario.name),
            |job, options| job.run(measure, sources, options),
        );

        let ranking =
            Vec::from_iter(rows.iter().map(|&(own, _, value_ns)| Ranked { fabric: own.name.clone(), value_ns }));
        let mut moves: Vec<Move> = Vec::new();
        for (job, moved) in jobs.iter().zip(results) {
            match moves.iter_mut().find(|known| job.belongs_to(known)) {
                Some(known) => known.runs.push(moved),
                None => moves.push(Move {
                    key: job.key.into(),
                    how: job.how,
                    runs: vec![moved],
                    effect: 0.0,
                    changes: Vec::new(),
                    changes_winner: false,
                }),
            }
        }
        moves.iter_mut().for_each(|own| own.judge(&ranking));
        moves.sort_by(|a, b| b.effect.abs().total_cmp(&a.effect.abs()));
        Self { measure, ranking, moves, not_moved }
    }
}

impl Move {
    /// A fabric that refuses the move keeps its figure.
    fn judge(&mut self, ranking: &[Ranked]) {
        let moved = |own: &Ranked| self.runs.iter().find(|run| run.fabric == own.fabric).and_then(|run| run.value_ns);
        let after: Vec<f64> = ranking.iter().map(|own| moved(own).unwrap_or(own.value_ns)).collect();
        let effects = ranking.iter().zip(&after).map(|(own, after)| after / own.value_ns - 1.0);
        self.effect = effects.fold(0.0, |most, effect| if effect.abs() > most.abs() { effect } else { most });
        for (a, b) in (0..ranking.len()).flat_map(|a| (a + 1..ranking.len()).map(move |b| (a, b))) {
            let (Ranked { fabric: ahead, value_ns: low }, Ranked { fabric: behind, value_ns: high }) =
                (&ranking[a], &ranking[b]);
            let (ahead, behind) = (title(ahead), title(behind));
            let change = match (Measure::order(*low, *high), Measure::order(after[a], after[b])) {
                // The gap has hardly moved, though it may have crossed the line.
                _ if Measure::order(low / high, after[a] / after[b]).is_eq() => continue,
                (Ordering::Less, Ordering::Equal) => format!("{behind} ties with {ahead}"),
                (Ordering::Equal, Ordering::Less) => format!("{ahead} leaves {behind} behind"),
                (_, Ordering::Greater) => format!("{behind} passes {ahead}"),
                _ => continue,
            };
            self.changes.push(change);
            self.changes_winner |= a == 0;
        }
    }
}
