//! The page of a scorecard.

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::comparison::{DIFFERENCES, EQUAL_HARDWARE, differences};
use crate::report::format::capitalised;
use crate::report::grid::Grid;
use crate::report::scorecard::{
    CLAIMS_LEGEND, FACTS_TITLE, INTEROPERATION_TITLE, RANKINGS_LEGEND, claim_grid, facts_grid, figures_grid, ranked,
    sample_sizes, verdicts,
};
use crate::scenario::title;
use crate::study::{Claim, Ranking, ScoreTable, Scorecard, Unit};

pub fn page(card: &Scorecard) -> Page {
    let mut page = Page::new("Scorecard", vec![card.pod.clone(), sample_sizes(card)], headline(card));
    page.findings.push(card.recommendation.clone());
    page.problems = card.problems().into();

    page.section("Recommendation", [Block::List(verdicts(card)), Block::Text(EQUAL_HARDWARE.into())]);
    page.section("Rankings", ranking_blocks(card));
    let mut claims = vec![Block::Text(CLAIMS_LEGEND.into())];
    claims.extend(card.claims.iter().flat_map(|claim| claim_blocks(card, claim)));
    page.section("Verdict", claims);
    page.section(FACTS_TITLE, [Block::Table(facts_grid(card, &card.facts))]);

    for (number, section) in (1..).zip(&card.sections) {
        page.section(format!("{number}. {}", section.title), table_blocks(card, &section.tables));
    }
    let number = card.sections.len() + 1;
    page.section(format!("{number}. {INTEROPERATION_TITLE}"), [Block::Table(facts_grid(card, &card.interoperation))]);
    add_assumptions(&mut page, card);
    page
}

/// Writes the headline, which names a fabric only if it is first at every kind of work, on equal hardware too.
fn headline(card: &Scorecard) -> String {
    if card.partial {
        return "The scorecard was stopped before its end".into();
    }
    let leaders = Vec::from_iter(card.rankings.iter().filter_map(|ranking| Some(&ranking.verdict.as_ref()?.first)));
    match leaders.first() {
        None => "No fabric could be ranked".into(),
        Some(first) if first.len() == 1 && leaders.iter().all(|other| other == first) => {
            format!("{} is first at every kind of work", title(&first[0]))
        }
        Some(_) => "Which fabric for which work".into(),
    }
}

fn ranking_blocks(card: &Scorecard) -> [Block; 3] {
    let heat_map = |title, ratios: fn(&Ranking) -> &Vec<Option<f64>>| {
        let series = card.rankings.iter().map(|ranking| Series::new(ranking.work, ratios(ranking).clone())).collect();
        let columns = card.titles().map(String::from).collect();
        Chart::new(title, "", Plot::Heat { unit: Unit::Ratio, x: "", columns, series })
    };
    let heat_maps = vec![
        heat_map("As configured", |ranking| &ranking.as_configured),
        heat_map("On equal hardware", |ranking| &ranking.equal_hardware),
    ];
    let summary = |ranking: &Ranking| {
        format!("{}: {}. {}", capitalised(ranking.work), ranked(card, &ranking.as_configured), ranking.measure)
    };
    let summaries = card.rankings.iter().map(summary).collect();
    [Block::Text(RANKINGS_LEGEND.into()), Block::Charts(heat_maps), Block::List(summaries)]
}

/// Lays out the tables of one section. A curve becomes a chart, and its table is folded away with the details.
fn table_blocks(card: &Scorecard, tables: &[ScoreTable]) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut curves = Vec::new();
    let mut details = Vec::new();
    for table in tables {
        if table.is_detail {
            details.push(table);
        } else if table.axis.is_some() {
            curves.push(table);
        } else {
            blocks.push(Block::Heading(table.title.clone()));
            blocks.push(Block::Text(table.method.clone()));
            blocks.push(Block::Table(figures_grid(card, table)));
        }
    }
    if let Some(first) = curves.first() {
        blocks.push(Block::Heading("Latency against load".into()));
        blocks.push(Block::Text(first.method.clone()));
        blocks.push(Block::Charts(curves.iter().map(|table| load_chart(card, table)).collect()));
    }
    for table in curves.into_iter().chain(details) {
        blocks.push(Block::FoldedTable(table.title.clone(), figures_grid(card, table)));
    }
    blocks
}

fn load_chart(card: &Scorecard, table: &ScoreTable) -> Chart {
    let points = |fabric: usize| table.rows.iter().filter_map(move |row| Some((row.x?, row.values[fabric])));
    let series = card.titles().enumerate().map(|(fabric, name)| Series::new(name, points(fabric)));
    let plot = Plot::curves(Axis::new("load", Unit::Share), Axis::new("round trip", Unit::Ns), series);
    Chart::new(&table.title, "", plot)
}

fn claim_blocks(card: &Scorecard, claim: &Claim) -> Vec<Block> {
    let charts = claim.cases.iter().map(|case| relative_time_chart(card, &case.tables[0])).collect();
    let mut times = Grid::new("", card.titles());
    for table in claim.cases.iter().flat_map(|case| &case.tables) {
        times.section(capitalised(&table.title));
        times.rows.extend(figures_grid(card, table).rows.into_iter().skip(1));
    }
    vec![
        Block::Heading(format!("\u{201C}{}\u{201D}", claim.claim)),
        Block::Text(claim.verdict.clone()),
        Block::Table(claim_grid(claim)),
        Block::Charts(charts),
        Block::FoldedTable("The times behind these ratios".into(), times),
    ]
}

/// Draws each fabric's time, divided by the fastest fabric's, against the size of the work.
fn relative_time_chart(card: &Scorecard, table: &ScoreTable) -> Chart {
    let relative = |times: &[Option<f64>], fabric: usize| {
        let best = times.iter().flatten().copied().reduce(f64::min)?;
        Some(times[fabric]? / best)
    };
    let points = |fabric: usize| table.rows.iter().filter_map(move |row| Some((row.x?, relative(&row.values, fabric))));
    let series = card.titles().enumerate().map(|(fabric, name)| Series::new(name, points(fabric)));
    let unit = table.axis.unwrap_or(Unit::Count);
    // The label of a count ends with what it counts, as in `8 tokens`. The first label may have the singular.
    let x_name = match table.rows[1].label.split_once(' ') {
        Some((_, noun)) if unit == Unit::Count => noun,
        _ => "size",
    };
    let plot =
        Plot::curves(Axis::new(x_name, unit).log(true), Axis::new("time relative to the fastest", Unit::Ratio), series);
    Chart::new(capitalised(&table.title), &table.method, plot)
}

fn add_assumptions(page: &mut Page, card: &Scorecard) {
    let mut notes = [&card.assumptions[..], card.warnings()].concat();
    notes.extend(card.refusals.iter().map(|refusal| format!("A trial was refused by {refusal}")));
    let mut blocks = vec![Block::Text(assumptions::LIMITS.into()), Block::List(notes)];
    if !card.differences.is_empty() {
        blocks.push(Block::Heading(DIFFERENCES.into()));
        blocks.push(Block::Table(differences(&card.fabrics, &card.differences)));
    }
    let columns = Vec::from_iter(card.titles().zip(card.settings.iter().map(Vec::as_slice)));
    blocks.push(assumptions::assumed(&columns));
    page.section("Assumptions", blocks);

    let scenarios = columns.iter().zip(&card.scenarios);
    page.section(
        "Scenario",
        scenarios.map(|((name, settings), scenario)| assumptions::scenario(name, settings, scenario)),
    );
}
