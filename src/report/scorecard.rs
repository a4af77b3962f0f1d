//! A scorecard as tables.

use std::fmt;

use super::comparison::{EQUAL_HARDWARE, brief_differences, order};
use super::format::{assumption, capitalised, quantity};
use super::grid::{Grid, wrapped};
use crate::scenario::title;
use crate::study::{Claim, Fact, Finding, Ranking, ScoreTable, Scorecard};

pub const INTEROPERATION: &str = "What must match for vendors to interoperate";
pub const FACTS: &str = "What no simulation gives";
pub const RANKINGS: &str = "Each fabric's time over the best's.";
pub const CLAIMS: &str = "The best Ethernet fabric's time over the best flit fabric's. Within 10% is close; beyond it the flit fabric wins. A crossover is interpolated between the sizes tried.";

pub fn method(Scorecard { runs, tail_samples, .. }: &Scorecard) -> String {
    match tail_samples {
        &u64::MAX => format!("{runs} simulations."),
        _ => format!("{runs} simulations. Each P99 and P99.9 rests on at least {tail_samples} operations."),
    }
}

/// For each kind of work: who is first, by how much, and what that rests on.
pub fn verdicts(card: &Scorecard) -> Vec<String> {
    let sentences = |ranking: &Ranking| {
        let verdict = ranking.verdict.as_ref().filter(|_| !card.partial)?;
        Some(format!("{}. {}. {}", capitalised(ranking.work), verdict.headline, verdict.detail))
    };
    card.rankings.iter().filter_map(sentences).collect()
}

pub fn sheet(card: &Scorecard, sheet: &ScoreTable) -> Grid {
    let mut grid = Grid::new("", card.titles());
    sheet.rows.iter().for_each(|row| grid.row(&row.label, row.values.iter().map(|&value| quantity(row.unit, value))));
    grid
}

pub fn facts(card: &Scorecard, facts: &[Fact]) -> Grid {
    let mut grid = Grid::new("", card.titles()).prose();
    facts.iter().for_each(|fact| grid.row(fact.label, fact.values.iter().copied()));
    grid
}

pub fn ranked(card: &Scorecard, ratios: &[Option<f64>]) -> String {
    let known = card.fabrics.iter().zip(ratios).filter_map(|(fabric, ratio)| Some((&**fabric, (*ratio)?)));
    order(known, |ratio| format!(" {ratio:.2}"))
}

pub fn claim(claim: &Claim) -> Grid {
    let mut grid = Grid::new("", ["Hardware", "Ethernet over flit", "Holds", "Ethernet is close"]).prose();
    for case in &claim.cases {
        let label = format!("{}, {}", capitalised(case.work), case.at);
        for (label, hardware, finding) in
            [(&*label, "as configured", &case.as_configured), ("", "equal", &case.equal_hardware)]
        {
            let cells = |Finding { holds, flit, ethernet, ratio, crossover, .. }: &Finding| {
                [
                    format!("{ratio:.2}x ({}, {})", title(ethernet), title(flit)),
                    if *holds { "yes" } else { "no" }.into(),
                    crossover.clone(),
                ]
            };
            grid.row(
                label,
                [hardware.into()].into_iter().chain(finding.as_ref().map_or(["-"; 3].map(Into::into), cells)),
            );
        }
    }
    grid
}

pub fn render(card: &Scorecard, f: &mut fmt::Formatter) -> fmt::Result {
    writeln!(f, "{}", wrapped(&format!("Scorecard: {}", card.pod), ""))?;
    writeln!(f, "\nRECOMMENDATION\n{}\n", wrapped(&card.recommendation, ""))?;
    verdicts(card).iter().try_for_each(|verdict| writeln!(f, "{}", wrapped(verdict, "    ")))?;
    writeln!(f, "\n{}\n{}", wrapped(EQUAL_HARDWARE, ""), method(card))?;
    for (number, section) in (1..).zip(&card.sections) {
        writeln!(f, "\n\n{number}. {}", section.title.to_uppercase())?;
        let mut said = "";
        for own in section.tables.iter().filter(|own| !own.is_detail) {
            let method = if std::mem::replace(&mut said, &own.method) == own.method { "" } else { &own.method };
            writeln!(f, "\n{}\n{}", wrapped(format!("{}. {method}", own.title).trim_end(), ""), sheet(card, own))?;
        }
    }
    writeln!(
        f,
        "\n\n{}. {}\n\n{}",
        card.sections.len() + 1,
        INTEROPERATION.to_uppercase(),
        facts(card, &card.interoperation)
    )?;
    if !card.differences.is_empty() {
        writeln!(f, "\n\n{}", brief_differences(&card.fabrics, &card.differences))?;
    }
    card.assumptions.iter().try_for_each(|line| writeln!(f, "{}", wrapped(&assumption(line), "  ")))?;
    if !card.refusals.is_empty() {
        writeln!(f, "\n\nTrials that were refused")?;
        card.refusals.iter().try_for_each(|refusal| writeln!(f, "  {}", wrapped(refusal, "    ")))?;
    }
    writeln!(
        f,
        "\n\n{}\n\n{}\n\n\nRANKINGS\n{}",
        FACTS.to_uppercase(),
        facts(card, &card.facts),
        wrapped(RANKINGS, "")
    )?;
    for Ranking { work, measure, as_configured, equal_hardware, .. } in &card.rankings {
        writeln!(f, "\n{}", wrapped(&format!("{}. {measure}", capitalised(work)), "    "))?;
        writeln!(
            f,
            "  as configured   {}\n  equal hardware  {}",
            ranked(card, as_configured),
            ranked(card, equal_hardware)
        )?;
    }
    write!(f, "\n\nVERDICT\n{}", wrapped(CLAIMS, ""))?;
    for own in &card.claims {
        write!(f, "\n\n\"{}.\"\n{}\n\n{}", own.claim, wrapped(&own.verdict, ""), claim(own))?;
    }
    Ok(())
}
