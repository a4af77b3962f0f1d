//! The `sweep` command. It runs a scenario once for each *point*, which is one combination of the varied values.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use flitwise::Sweep;

use crate::console::{CommandError, Output, print_to_stderr};
use crate::outputs::ReportArgs;
use crate::slurm::SlurmArgs;
use crate::study::StudyArgs;

#[derive(Args)]
pub struct SweepArgs {
    #[command(flatten)]
    study: StudyArgs,
    /// A key and its values; may be repeated. Without it, the sweep in DIR is resumed
    #[arg(long, value_name = "KEY=A,B,...", value_parser = values)]
    vary: Vec<(String, Vec<String>)>,
    /// The folder for the points and results.csv
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    slurm: SlurmArgs,
    /// Run only every Nth point, starting at point I, and do not merge; this is for schedulers other than Slurm
    #[arg(long, value_name = "I/N", value_parser = shard, conflicts_with_all = ["slurm", "report", "json"])]
    shard: Option<Shard>,
    #[command(flatten)]
    report: ReportArgs,
}

/// Parses the argument of `--vary`. A comma inside brackets or quotes does not separate values.
fn values(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (key, list) = text.split_once('=').ok_or("write KEY=A,B,..., such as link.rate=400Gb/s,800Gb/s")?;
    let mut depth = 0;
    let mut quote = None;
    let mut previous = ',';
    let parts = list.split(|letter| {
        match (letter, quote) {
            ('"' | '\'', None) if ",[{= ".contains(previous) => quote = Some(letter),
            (_, Some(open)) if letter == open => quote = None,
            (_, Some(_)) => {}
            ('[' | '{', _) => depth += 1,
            (']' | '}', _) => depth -= 1,
            _ => {}
        }
        previous = letter;
        letter == ',' && depth == 0 && quote.is_none()
    });
    let values: Vec<String> = parts.map(|value| value.trim().into()).collect();
    if values.iter().any(String::is_empty) { Err("one of its values is empty") } else { Ok((key.into(), values)) }
}

/// The points whose number leaves the remainder `index` when it is divided by `count`.
#[derive(Clone, Copy)]
struct Shard {
    index: usize,
    count: NonZeroUsize,
}

/// Parses the argument of `--shard`.
fn shard(text: &str) -> Result<Shard, &'static str> {
    let parse = |(index, count): (&str, &str)| Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? });
    match text.split_once('/').and_then(parse) {
        Some(shard) if shard.index < shard.count.get() => Ok(shard),
        _ => Err("write I/N, with I from 0 to N - 1"),
    }
}

impl SweepArgs {
    pub fn run(&self) -> Result<Output, CommandError> {
        let input = &self.study.input;
        let mut scenario = input.scenario()?;
        // The report's path is checked now, so that a bad one is refused before any point runs.
        let files = self.report.reserve_for_sweep(&self.out, &mut scenario)?;
        let resumes = self.vary.is_empty() && input.scenario.is_none() && input.set.is_empty();
        let sweep = if resumes { Sweep::open(&self.out)? } else { Sweep::create(&scenario, &self.vary, &self.out)? };
        if resumes {
            // No output may overwrite an input of the sweep. `Sweep::create` makes this check itself.
            sweep.check_outputs(&scenario)?;
        }
        if let Some(Shard { index, count }) = self.shard {
            self.study.with_progress(|options| sweep.run_shard(index, count, &options))?;
            return Ok(Output::plain(String::new()));
        }
        let missing = sweep.missing_points();
        if missing.len() < sweep.points() {
            print_to_stderr(&format!(
                "{} of {} points are done already",
                sweep.points() - missing.len(),
                sweep.points()
            ));
        }
        let outcome = if self.slurm.is_wanted && !missing.is_empty() {
            self.slurm.submit(&self.out, sweep.points(), &missing, self.study.threads)
        } else {
            self.study.with_progress(|options| sweep.run(&options))
        };
        let results = sweep.merge()?;
        // The JSON of a large sweep takes several times the memory of its rows, so it is made only if it is printed.
        let json = std::fmt::from_fn(|f| write!(f, "{:#}", results.to_json()));
        let mut output = input.output(&results, json, results.warnings(), results.problems());
        if let Err(error) = outcome {
            output.errors.push(error);
        }
        output.errors.extend(files.write_report(|| results.to_html()));
        if results.missing() > 0 {
            let message =
                format!("{} of {} points are missing; the same command runs them", results.missing(), sweep.points());
            output.errors.push(io::Error::other(message));
        }
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_quoted_text_keep_their_commas() {
        let parsed = values(r#"k=[0, "4,0ns"], 'a,b',it's,{a=1,b=2}"#).unwrap().1;
        assert_eq!(parsed, [r#"[0, "4,0ns"]"#, "'a,b'", "it's", "{a=1,b=2}"]);
    }
}
