//! Renders a scorecard as tables. The page of a scorecard uses the same tables and sentences.

use std::fmt;

use super::comparison::{EQUAL_HARDWARE, brief_differences, order};
use super::format::{assumption, capitalised, quantity};
use super::grid::{Grid, wrapped};
use crate::scenario::title;
use crate::study::{Claim, Fact, Finding, Ranking, ScoreTable, Scorecard};

pub const INTEROPERATION_TITLE: &str = "What must match for vendors to interoperate";
pub const FACTS_TITLE: &str = "Facts that no simulation gives";
pub const RANKINGS_LEGEND: &str = "Each figure is a fabric's time divided by the fastest fabric's time.";
pub const CLAIMS_LEGEND: &str = "Each ratio is the best Ethernet fabric's time divided by the best flit fabric's time. \
    Ethernet is close if it is within 10%, and otherwise the flit fabric wins. A size at which that changes is \
    interpolated between the sizes that were simulated.";

/// Says how many simulations and samples the scorecard is based on.
pub fn sample_sizes(&Scorecard { runs, tail_samples, .. }: &Scorecard) -> String {
    let mut text = format!("The scorecard ran {runs} simulations.");
    if tail_samples != u64::MAX {
        text += &format!(" Each P99 and P99.9 is taken over at least {tail_samples} operations.");
    }
    text
}

/// Returns a paragraph for each kind of work, which says which fabric is first, by how much, and why.
pub fn verdicts(card: &Scorecard) -> Vec<String> {
    if card.partial {
        return Vec::new();
    }
    let paragraph = |ranking: &Ranking| {
        let verdict = ranking.verdict.as_ref()?;
        Some(format!("{}. {}. {}", capitalised(ranking.work), verdict.headline, verdict.detail))
    };
    card.rankings.iter().filter_map(paragraph).collect()
}

pub fn figures_grid(card: &Scorecard, table: &ScoreTable) -> Grid {
    let mut grid = Grid::new("", card.titles());
    for row in &table.rows {
        grid.row(&row.label, row.values.iter().map(|&value| quantity(row.unit, value)));
    }
    grid
}

pub fn facts_grid(card: &Scorecard, facts: &[Fact]) -> Grid {
    let mut grid = Grid::new("", card.titles()).prose();
    for fact in facts {
        grid.row(fact.label, fact.values.iter().copied());
    }
    grid
}

/// Writes the fabrics in the order of their `ratios`, each with its ratio.
pub fn ranked(card: &Scorecard, ratios: &[Option<f64>]) -> String {
    let known = card.fabrics.iter().zip(ratios).filter_map(|(fabric, ratio)| Some((&**fabric, (*ratio)?)));
    order(known, |ratio| format!(" {ratio:.2}"))
}

pub fn claim_grid(claim: &Claim) -> Grid {
    let mut grid = Grid::new("", ["Hardware", "Ethernet time / flit time", "Claim holds", "Ethernet is close"]).prose();
    for case in &claim.cases {
        let label = format!("{}, {}", capitalised(case.work), case.at);
        grid.row(label, finding_cells("as configured", case.as_configured.as_ref()));
        grid.row("", finding_cells("equal", case.equal_hardware.as_ref()));
    }
    grid
}

fn finding_cells(hardware: &str, finding: Option<&Finding>) -> [String; 4] {
    let Some(Finding { holds, flit, ethernet, ratio, crossover, .. }) = finding else {
        return [hardware, "-", "-", "-"].map(Into::into);
    };
    let ratio = format!("{ratio:.2}x ({}, {})", title(ethernet), title(flit));
    [hardware, &ratio, if *holds { "yes" } else { "no" }, crossover].map(Into::into)
}

pub fn render(card: &Scorecard, f: &mut fmt::Formatter) -> fmt::Result {
    writeln!(f, "{}", wrapped(&format!("Scorecard: {}", card.pod), ""))?;
    writeln!(f, "\nRECOMMENDATION\n{}\n", wrapped(&card.recommendation, ""))?;
    for verdict in verdicts(card) {
        writeln!(f, "{}", wrapped(&verdict, "    "))?;
    }
    writeln!(f, "\n{}\n{}", wrapped(EQUAL_HARDWARE, ""), sample_sizes(card))?;
    render_sections(card, f)?;
    render_caveats(card, f)?;
    writeln!(f, "\n\n{}\n\n{}", FACTS_TITLE.to_uppercase(), facts_grid(card, &card.facts))?;

    writeln!(f, "\n\nRANKINGS\n{}", wrapped(RANKINGS_LEGEND, ""))?;
    for Ranking { work, measure, as_configured, equal_hardware, .. } in &card.rankings {
        writeln!(f, "\n{}", wrapped(&format!("{}. {measure}", capitalised(work)), "    "))?;
        writeln!(f, "  as configured   {}", ranked(card, as_configured))?;
        writeln!(f, "  equal hardware  {}", ranked(card, equal_hardware))?;
    }

    write!(f, "\n\nVERDICT\n{}", wrapped(CLAIMS_LEGEND, ""))?;
    for claim in &card.claims {
        write!(f, "\n\n\"{}.\"\n{}\n\n{}", claim.claim, wrapped(&claim.verdict, ""), claim_grid(claim))?;
    }
    Ok(())
}

/// Writes the numbered sections.
fn render_sections(card: &Scorecard, f: &mut fmt::Formatter) -> fmt::Result {
    for (number, section) in (1..).zip(&card.sections) {
        writeln!(f, "\n\n{number}. {}", section.title.to_uppercase())?;
        let mut previous_method = "";
        for table in section.tables.iter().filter(|table| !table.is_detail) {
            let method = if table.method == previous_method { "" } else { &table.method };
            previous_method = &table.method;
            let caption = wrapped(format!("{}. {method}", table.title).trim_end(), "");
            writeln!(f, "\n{caption}\n{}", figures_grid(card, table))?;
        }
    }
    let number = card.sections.len() + 1;
    writeln!(f, "\n\n{number}. {}\n\n{}", INTEROPERATION_TITLE.to_uppercase(), facts_grid(card, &card.interoperation))
}

/// Writes the settings that differ, the assumptions, and the trials that could not run.
fn render_caveats(card: &Scorecard, f: &mut fmt::Formatter) -> fmt::Result {
    if !card.differences.is_empty() {
        writeln!(f, "\n\n{}", brief_differences(&card.fabrics, &card.differences))?;
    }
    for text in &card.assumptions {
        writeln!(f, "{}", wrapped(&assumption(text), "  "))?;
    }
    if !card.refusals.is_empty() {
        writeln!(f, "\n\nTrials that were refused")?;
    }
    for refusal in &card.refusals {
        writeln!(f, "  {}", wrapped(refusal, "    "))?;
    }
    Ok(())
}
