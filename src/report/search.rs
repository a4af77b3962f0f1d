//! The answer of a search, and its tables.

use std::fmt;

use flitwise_base::support::text::{counted, list};

use super::answer::{Answer, lead, tables, words, write_notes, write_paragraph, write_table};
use super::format::{dollars, time, time_or_dash, with_suffix};
use super::grid::{Grid, wrapped};
use crate::study::{Evaluation, LeastValue, Search, SystemResult, is_tied};

/// The number of layouts that a terminal shows. The JSON has them all.
const SHOWN_TRIALS: usize = 8;

pub fn answer(search: &Search) -> Answer {
    let evaluation = &search.evaluation;
    let (headline, mut findings) = match &search.least {
        Some(found) => (least_headline(evaluation, found), least_findings(evaluation, found)),
        None => (layout_headline(evaluation), Vec::from_iter(layout_lead(&evaluation.systems[0]))),
    };
    findings.extend(words::what_was_tried(&evaluation.systems));
    Answer { headline, caveats: String::new(), findings, notes: words::notes(evaluation) }
}

fn layout_headline(evaluation: &Evaluation) -> String {
    let system = &evaluation.systems[0];
    let (Some(best), Some(size)) = (system.best_trial(), system.size) else {
        return "The search was stopped before it had simulated any layout.".into();
    };
    let task =
        format!("{} on {} of {}", words::workload(evaluation), counted(size.accelerators, "accelerator"), system.name);
    let description = &best.description;
    let step = time(best.job.step_ns);
    if !best.within_limit {
        return format!(
            "For {task}, no layout that was simulated is quick enough; the quickest takes {step}: {description}."
        );
    }
    let step = if evaluation.max_tpot_ns.is_some() { format!("{step} a token") } else { format!("{step} a step") };
    let found = if evaluation.partial { "so far" } else { "found" };
    format!(
        "For {task}, the best layout {found} makes {} at {step}: {description}.",
        words::rate(best.tokens_per_s_per_accelerator)
    )
}

/// Says which layouts are as good as the best, and why the best beats the next after those.
fn layout_lead(system: &SystemResult) -> Option<String> {
    let mut trials = system.layouts.as_ref()?.distinct();
    trials.retain(|trial| trial.within_limit);
    let (best, rivals) = trials.split_first()?;
    let rate = best.tokens_per_s_per_accelerator;
    let tied = rivals.iter().take_while(|rival| is_tied(rate, rival.tokens_per_s_per_accelerator)).count();
    let mut sentences = Vec::new();
    match tied {
        0 => {}
        1 => sentences.push(format!("One other layout is as good to within 0.5%: {}.", rivals[0].description)),
        _ => sentences.push(format!("{tied} other layouts are as good to within 0.5%.")),
    }
    if let Some(next) = rivals.get(tied) {
        let margin = words::more_than(rate / next.tokens_per_s_per_accelerator, " tokens");
        sentences.push(format!("The winner makes {margin} the next best: {}.", next.description));
        sentences.push(lead::explain("the winner", best, "that layout", next));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn percent(share: f64) -> String {
    // A share is rounded down, so that one which falls short never reads as if it were enough.
    format!("{}%", (1000.0 * share + 1e-9).floor() / 10.0)
}

fn least_headline(evaluation: &Evaluation, found: &LeastValue) -> String {
    let LeastValue { key, keep, values, shares, least, is_exact } = found;
    let workload = words::workload(evaluation);
    if evaluation.partial {
        return format!("The search was stopped before it had tried every value of `{key}`.");
    }
    let Some(least) = *least else { return format!("For {workload}, no value of `{key}` that was tried will do.") };
    let kept = shares[least].unwrap_or_default();
    let best = shares.iter().position(|share| *share == Some(1.0)).unwrap_or(least);
    let detail = match best == least {
        true => "which is also the best value".into(),
        false => format!("which has {} of the performance with {}", percent(kept), values[best]),
    };
    let scope = if *is_exact { "" } else { " of the values tried" };
    format!(
        "For {workload}, the least `{key}`{scope} that keeps {} of the best performance is {}, {detail}.",
        percent(*keep),
        values[least]
    )
}

fn least_findings(evaluation: &Evaluation, found: &LeastValue) -> Vec<String> {
    let LeastValue { keep, values, shares, .. } = found;
    let mut findings = Vec::new();
    if let Some(least) = found.least {
        let mut sentences = vec![format!("The values tried were {}.", list(values))];
        let is_smallest_possible = values[0] == "1" || values[0].trim_end_matches(char::is_alphabetic).trim() == "0";
        if least == 0 && !is_smallest_possible {
            sentences.push("A smaller value than any of those may do as well.".into());
        }
        let mut ranked = shares.iter().flatten().rev();
        if let (Some(&top), Some(&below)) = (ranked.next(), ranked.next())
            && top == 1.0
            && shares.last() == Some(&Some(top))
            && !is_tied(top, below)
        {
            sentences.push("The performance still rises at the largest, so a larger value may raise the best.".into());
        }
        let falls_short = |index: &usize| shares[*index].is_some_and(|share| share < *keep);
        let worse = Vec::from_iter((least..values.len()).filter(falls_short).map(|index| &values[index]));
        if !worse.is_empty() {
            sentences
                .push(format!("More is not always better: the performance falls short again with {}.", list(worse)));
        }
        findings.push(sentences.join(" "));
        findings.extend(why_less_falls_short(evaluation, found, least));
    }
    findings.extend(words::unranked(evaluation));
    findings
}

/// Compares the least value with the nearest smaller one that has a rank.
fn why_less_falls_short(evaluation: &Evaluation, found: &LeastValue, least: usize) -> Option<String> {
    let smaller = found.shares[..least].iter().rposition(Option::is_some)?;
    let [chosen, other] = [least, smaller].map(|index| &evaluation.systems[index]);
    let mut text = format!("{} keeps only {}.", other.name, percent(found.shares[smaller]?));
    if let (Some(winner), Some(loser)) = (chosen.best_trial(), other.best_trial())
        && winner.tokens_per_s_per_accelerator > loser.tokens_per_s_per_accelerator
    {
        text += &format!(" {}", lead::explain(&chosen.name, winner, &other.name, loser));
    }
    Some(text)
}

/// Builds a table that has a row for each value that was tried.
pub fn values(evaluation: &Evaluation, found: &LeastValue) -> Grid {
    let mut header = vec!["Share of the best", evaluation.mode.map_or("Time", tables::step_name), "Price"];
    if evaluation.mode.is_some() {
        header.extend(["Tokens/s each", "Tokens for a dollar"]);
    }
    header.push("");
    let mut grid = Grid::new(&found.key, header);
    let dash = || "-".to_owned();
    for (index, system) in evaluation.systems.iter().enumerate() {
        let run = system.figures();
        let mut cells = vec![
            found.shares[index].map_or_else(dash, percent),
            time_or_dash(system.job().map(|job| job.step_ns).or(run.map(|run| run.completion_ns))),
            run.map_or_else(dash, |run| dollars(run.hardware.bill.cost_usd)),
        ];
        if evaluation.mode.is_some() {
            cells.push(system.best_trial().map_or_else(dash, |best| with_suffix(best.tokens_per_s_per_accelerator)));
            cells.push(run.and_then(|run| run.economics).map_or_else(dash, |each| with_suffix(each.tokens_per_usd)));
        }
        let remark = match run {
            None => tables::outcome(system),
            Some(_) if found.least == Some(index) => "least",
            Some(_) if found.shares[index].is_none() => "not ranked",
            Some(_) => "",
        };
        cells.push(remark.into());
        grid.row(format!("  {}", found.values[index]), cells);
    }
    grid
}

pub fn render(search: &Search, f: &mut fmt::Formatter) -> fmt::Result {
    let answer = answer(search);
    f.write_str(&wrapped(&answer.headline, ""))?;
    if let Some(found) = &search.least {
        write_table(f, &values(&search.evaluation, found))?;
    }
    for finding in &answer.findings {
        write_paragraph(f, finding)?;
    }
    if let Some(system) = search.answer().filter(|system| system.run.is_some()) {
        if let Some(layouts) = system.layouts.as_ref().filter(|_| search.least.is_none()) {
            write_table(f, &tables::trials(layouts.distinct().into_iter().take(SHOWN_TRIALS)))?;
        }
        write_table(f, &tables::systems(std::slice::from_ref(system)))?;
        write_table(f, &tables::curve(system))?;
    }
    write_notes(f, &answer, search.answer())
}
