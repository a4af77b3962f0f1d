//! `flitwise sweep`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use flitwise::Sweep;

use crate::outputs::Report;
use crate::slurm::Slurm;
use crate::{Failure, Job, Output, tell};

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    job: Job,
    /// A key and its values; may be repeated. With none, the sweep in DIR goes on
    #[arg(long, value_name = "KEY=A,B,...", value_parser = values)]
    vary: Vec<(String, Vec<String>)>,
    /// The folder for the points and results.csv
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    slurm: Slurm,
    /// Run only every Nth point, from point I, and merge nothing: for other schedulers
    #[arg(long, value_name = "I/N", value_parser = shard, conflicts_with_all = ["slurm", "report", "json"])]
    shard: Option<(usize, NonZeroUsize)>,
    #[command(flatten)]
    report: Report,
}

/// A comma inside brackets or quotes parts nothing.
fn values(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (key, list) = text.split_once('=').ok_or("write KEY=A,B,..., such as link.rate=400Gb/s,800Gb/s")?;
    let (mut depth, mut quote, mut previous) = (0, None, ',');
    let parts = list.split(|letter| {
        match (letter, quote) {
            ('"' | '\'', None) if ",[{= ".contains(previous) => quote = Some(letter),
            (_, Some(open)) => quote = Some(open).filter(|&open| open != letter),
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

fn shard(text: &str) -> Result<(usize, NonZeroUsize), &'static str> {
    let parts = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    parts
        .filter(|&(index, count): &(usize, NonZeroUsize)| index < count.get())
        .ok_or("write I/N, with I from 0 to N - 1")
}

impl Command {
    pub fn run(&self) -> Result<Output, Failure> {
        let input = &self.job.input;
        let mut scenario = input.scenario()?;
        let files = self.report.reserve_for_sweep(&self.out, &mut scenario)?;
        let goes_on = self.vary.is_empty() && input.scenario.is_none() && input.set.is_empty();
        let sweep = if goes_on { Sweep::open(&self.out)? } else { Sweep::create(&scenario, &self.vary, &self.out)? };
        if goes_on {
            sweep.check_outputs(&scenario)?;
        }
        if let Some((index, count)) = self.shard {
            self.job.with_progress(|options| sweep.run_shard(index, count, &options))?;
            return Ok(Output::plain(String::new()));
        }
        let missing = sweep.missing_points();
        if missing.len() < sweep.points() {
            tell(&format!("{} of {} points are done already", sweep.points() - missing.len(), sweep.points()));
        }
        let outcome = match self.slurm.is_wanted && !missing.is_empty() {
            true => self.slurm.submit(&self.out, sweep.points(), &missing, self.job.threads),
            false => self.job.with_progress(|options| sweep.run(&options)),
        };
        let results = sweep.merge()?;
        // The JSON of a large sweep takes several times the memory of its rows, so it is made only if it is printed.
        let json = std::fmt::from_fn(|f| write!(f, "{:#}", results.to_json()));
        let mut output = input.output(&results, json, results.warnings(), results.problems());
        output.errors.extend(outcome.err().into_iter().chain(files.write_report(|| results.to_html())));
        let again =
            || format!("{} of {} points are missing; the same command runs them", results.missing(), sweep.points());
        output.errors.extend((results.missing() > 0).then(|| std::io::Error::other(again())));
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
