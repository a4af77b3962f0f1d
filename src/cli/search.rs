//! The commands that choose layouts: `search`, and `compare --systems`.

use std::num::{NonZeroU32, NonZeroUsize};

use clap::Args;
use flitwise::{Least, SearchTerms};

use crate::console::{CommandError, Output};
use crate::outputs::ReportArgs;
use crate::study::{StudyArgs, as_strs};

#[derive(Args)]
#[group(id = "terms")]
pub struct TermArgs {
    /// Give the job this many accelerators, in as many pods as that takes [default: those of the scenario]
    #[arg(long, value_name = "N")]
    accelerators: Option<NonZeroU32>,
    /// In decode, the longest time for each output token [default: 50ms]
    #[arg(long, value_name = "TIME")]
    max_tpot: Option<String>,
    /// The most layouts to simulate for each system [default: 16, and 32 in decode]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct SearchArgs {
    #[command(flatten)]
    study: StudyArgs,
    /// Find the least value of a key that keeps the performance; pod.accelerators, pod.ports, link.rate and
    /// cluster.nic_rate need no values
    #[arg(long, value_name = "KEY[=A,B,...]")]
    least: Option<String>,
    /// The share of the best performance that the least value must keep [default: 0.95]
    #[arg(long, value_name = "SHARE", requires = "least")]
    keep: Option<f64>,
    #[command(flatten)]
    terms: TermArgs,
    #[command(flatten)]
    report: ReportArgs,
}

impl TermArgs {
    fn terms(&self) -> Result<SearchTerms, CommandError> {
        let mut terms = SearchTerms::default();
        if let Some(accelerators) = self.accelerators {
            terms = terms.accelerators(accelerators);
        }
        if let Some(time) = &self.max_tpot {
            terms = terms.max_tpot(time)?;
        }
        if let Some(runs) = self.runs {
            terms = terms.runs(runs);
        }
        Ok(terms)
    }
}

impl SearchArgs {
    pub fn run(&self) -> Result<Output, CommandError> {
        let mut scenario = self.study.input.scenario()?;
        let files = self.report.reserve(&mut scenario)?;
        let terms = self.terms.terms()?;
        let search = self.study.with_progress(|options| match self.least() {
            Some(least) => flitwise::search_least(&scenario, &least, terms, &options),
            None => flitwise::search(&scenario, terms, &options),
        })?;
        let errors = files.write_report(|| search.to_html());
        Ok(Output {
            errors,
            ..self.study.input.output(&search, search.to_json(), &search.warnings(), &search.problems())
        })
    }

    fn least(&self) -> Option<Least> {
        let text = self.least.as_deref()?;
        let least = match text.split_once('=') {
            Some((key, values)) => Least::new(key).among(&Vec::from_iter(values.split(','))),
            None => Least::new(text),
        };
        Some(match self.keep {
            Some(share) => least.keeping(share),
            None => least,
        })
    }
}

impl StudyArgs {
    pub fn compare_systems(
        &self,
        systems: &[String],
        terms: &TermArgs,
        sensitivity: bool,
        report: &ReportArgs,
    ) -> Result<Output, CommandError> {
        let mut scenario = self.input.scenario()?;
        let files = report.reserve(&mut scenario)?;
        let terms = terms.terms()?;
        let mut comparison =
            self.with_progress(|options| flitwise::compare_systems(&scenario, &as_strs(systems), terms, &options))?;
        if sensitivity {
            comparison = comparison.with_sensitivity()?;
        }
        let errors = files.write_report(|| comparison.to_html());
        Ok(Output {
            errors,
            ..self.input.output(&comparison, comparison.to_json(), &comparison.warnings(), &comparison.problems())
        })
    }
}
