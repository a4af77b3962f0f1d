//! Renders results as JSON, as tables for a terminal, and as pages, spreadsheets and timelines.

mod answer;
mod collective;
mod comparison;
mod explain;
mod file;
mod format;
mod grid;
mod html;
mod litmus;
mod perfetto;
mod scorecard;
mod search;
mod settings;
mod sweep;
mod systems;
mod table;
mod telemetry;
mod timeline;
mod validation;

use std::{fmt, io};

use serde_json::{Value, json};

pub use self::file::OutputFile;
pub(crate) use self::grid::wrapped;
pub use self::telemetry::Telemetry;
use crate::study::{
    Comparison, Description, Explanation, Litmus, Run, Scorecard, Search, Setting, SizeSweep, Sweep, SweepResults,
    SystemComparison, SystemResult, Validation,
};

impl Run {
    /// Returns the result in the format of `flitwise run --json`.
    pub fn to_json(&self) -> Value {
        serde_json::to_value(&self.0).expect("figures are plain data")
    }

    /// Returns the page of `flitwise run --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::runs::run_page(&self.0).into_html()
    }

    /// Returns the run as a Perfetto trace, if it ran [with a timeline](crate::Options::with_timeline).
    pub fn to_timeline(&self) -> Option<Vec<u8>> {
        timeline::render(&[&self.0])
    }

    /// Returns the counters of the run's ports.
    pub fn telemetry(&self) -> Telemetry<'_> {
        Telemetry(vec![&self.0])
    }
}

impl Comparison {
    /// Returns the results in the format of `flitwise compare --json`.
    pub fn to_json(&self) -> Value {
        let runs = self.runs().map(|(fabric, run)| match run {
            Ok(run) => run.to_json(),
            Err(error) => json!({ "fabric": fabric, "error": error.summary() }),
        });
        let fabrics = Vec::from_iter(self.figures().into_iter().map(|run| &run.fabric));
        json!({
            "format": 1,
            "partial": self.partial,
            "runs": runs.collect::<Value>(),
            "equal_hardware": self.equal_hardware,
            "differences": { "fabrics": fabrics, "rows": self.differences() },
            "measure": self.measure,
            "standings": self.standings,
            "verdict": self.verdict,
            "problems": self.problems(),
            "sensitivity": self.sensitivity,
        })
    }

    /// Returns the page of `flitwise compare --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::runs::comparison_page(self).into_html()
    }

    /// Returns one Perfetto trace of all the runs, if they ran [with a timeline](crate::Options::with_timeline).
    pub fn to_timeline(&self) -> Option<Vec<u8>> {
        timeline::render(&self.figures())
    }

    /// Returns the counters of each fabric's ports.
    pub fn telemetry(&self) -> Telemetry<'_> {
        Telemetry(self.figures())
    }
}

impl Search {
    /// Returns the result in the format of `flitwise search --json`.
    pub fn to_json(&self) -> Value {
        let evaluation = &self.evaluation;
        json!({
            "format": 1,
            "partial": evaluation.partial,
            "answer": search::answer(self),
            "settings": self.answer().map(|system| &system.settings),
            "run": self.run().map(Run::to_json),
            "least": self.least,
            "systems": Value::from_iter(evaluation.systems.iter().map(system_json)),
            "max_tpot_ns": evaluation.max_tpot_ns,
            "warnings": self.warnings(),
            "problems": self.problems(),
        })
    }

    /// Returns the page of `flitwise search --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::answer::search_page(self).into_html()
    }
}

impl SystemComparison {
    /// Returns the results in the format of `flitwise compare --systems --json`.
    pub fn to_json(&self) -> Value {
        let evaluation = &self.evaluation;
        let mut rows = Vec::from_iter(evaluation.systems.iter().map(system_json));
        for (row, guesses) in rows.iter_mut().zip(&self.guesses) {
            row["unmeasured"] = guesses.unmeasured.into();
            row["assumed_keys"] = guesses.assumed_keys.clone().into();
        }
        let runs = self.runs().map(|(system, run)| {
            let mut object = run.map_or_else(|error| json!({ "error": error.summary() }), Run::to_json);
            object["system"] = system.into();
            object
        });
        let ranking = evaluation.ranked_by(SystemResult::performance);
        json!({
            "format": 1,
            "partial": evaluation.partial,
            "answer": systems::answer(self),
            "accelerators": self.accelerators,
            "ranking": Vec::from_iter(ranking.iter().map(|(system, _)| &system.name)),
            "systems": rows,
            "runs": runs.collect::<Value>(),
            "max_tpot_ns": evaluation.max_tpot_ns,
            "sensitivity": self.sensitivity,
            "warnings": self.warnings(),
            "problems": self.problems(),
        })
    }

    /// Returns the page of `flitwise compare --systems --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::answer::systems_page(self).into_html()
    }
}

/// Returns one of the `systems` of a search or a comparison, with the main figures of its run.
fn system_json(system: &SystemResult) -> Value {
    let run = system.figures();
    json!({
        "name": system.name,
        "size": system.size,
        "error": system.refusal.as_ref().map(crate::Error::summary),
        "ranked": system.performance().is_some(),
        "completion_ns": run.map(|run| run.completion_ns),
        "step_ns": system.job().map(|job| job.step_ns),
        "tokens_per_s_per_accelerator": system.best_trial().map(|best| best.tokens_per_s_per_accelerator),
        "cost_usd": run.map(|run| run.hardware.bill.cost_usd),
        "power_w": run.map(|run| run.hardware.bill.power_w),
        "economics": run.and_then(|run| run.economics),
        "settings": system.settings,
        "stands_alone": system.stands_alone,
        "layouts": system.layouts,
    })
}

impl Scorecard {
    /// Returns the figures in the format of `flitwise scorecard --json`.
    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("figures are plain data")
    }

    /// Returns the page of `flitwise scorecard --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::scorecard::page(self).into_html()
    }
}

impl Sweep {
    /// Reads the points that are done, and writes their rows to `results.csv` in the sweep's folder.
    pub fn merge(&self) -> io::Result<SweepResults> {
        let results = self.results();
        self.write_results(&sweep::csv(&results))?;
        Ok(results)
    }
}

impl SweepResults {
    /// Returns the rows in the format of `flitwise sweep --json`.
    pub fn to_json(&self) -> Value {
        let curves = sweep::curves::Curves::of(self);
        let mut object = json!({
            "format": 1,
            "keys": self.keys,
            "headline": sweep::answer::headline(&curves),
            "knees": sweep::json_knees(&curves),
            "rows": null,
            "differences": self.differences,
            "missing": self.missing(),
            "warnings": self.warnings(),
            "problems": self.problems(),
        });
        // The rows are moved in afterwards, because the macro would copy them.
        object["rows"] = sweep::json_rows(self).into();
        object
    }

    /// Returns the page of `flitwise sweep --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::sweep::page(self).into_html()
    }
}

impl Description {
    /// Returns the settings in the format of `flitwise show --json`.
    pub fn to_json(&self) -> Value {
        let basis =
            |setting: &Setting| (setting.key.clone(), json!({ "basis": setting.basis, "from": setting.origin }));
        let bases: serde_json::Map<_, _> = self.settings.iter().map(basis).collect();
        json!({
            "format": 1,
            "scenario": self.scenario,
            "bases": bases,
            "hardware": self.hardware,
            "assumptions": self.assumptions,
            "warnings": self.warnings(),
        })
    }
}

impl Litmus {
    /// Returns the outcomes in the format of `flitwise litmus --json`.
    pub fn to_json(&self) -> Value {
        json!({
            "format": 1,
            "partial": self.partial,
            "results": self.results,
            "warnings": self.warnings(),
            "problems": self.problems(),
        })
    }
}

impl Explanation {
    /// Returns the steps in the format of `flitwise explain --json`.
    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("steps are plain data")
    }
}

impl SizeSweep {
    /// Returns the times in the format of `flitwise collective --json`.
    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("times are plain data")
    }
}

impl Validation {
    /// Returns the errors in the format of `flitwise validate --json`.
    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("errors are plain data")
    }

    /// Returns the page of `flitwise validate --report`, which needs no other file.
    pub fn to_html(&self) -> String {
        html::validation::page(self).into_html()
    }
}

/// Writes a line that starts with `prefix` and says that a study was stopped early, if it was.
fn write_partial_notice(f: &mut fmt::Formatter, is_partial: bool, prefix: &str) -> fmt::Result {
    if is_partial { writeln!(f, "{prefix}PARTIAL: the study was stopped before its end.") } else { Ok(()) }
}

impl fmt::Display for SizeSweep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_partial_notice(f, self.partial, "# ")?;
        collective::render(self, f)
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_partial_notice(f, self.partial, "")?;
        f.write_str(&validation::render(self))
    }
}

impl fmt::Display for Litmus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_partial_notice(f, self.partial, "")?;
        f.write_str(&litmus::render(self))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        explain::render(self, f)
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        settings::render(self, f)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&table::render(&[&self.0]))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        comparison::render(self, f)
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_partial_notice(f, self.evaluation.partial, "")?;
        search::render(self, f)
    }
}

impl fmt::Display for SystemComparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_partial_notice(f, self.evaluation.partial, "")?;
        systems::render(self, f)
    }
}

impl fmt::Display for Scorecard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_partial_notice(f, self.partial, "")?;
        scorecard::render(self, f)
    }
}

impl fmt::Display for SweepResults {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        sweep::render(self, f)
    }
}
