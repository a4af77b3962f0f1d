//! The page of a scorecard.

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::comparison::{DIFFERENCES, EQUAL_HARDWARE, differences};
use crate::report::format::capitalised;
use crate::report::scorecard::{self as text, CLAIMS, FACTS, INTEROPERATION, RANKINGS};
use crate::scenario::title;
use crate::study::{Claim, Ranking, ScoreTable, Scorecard, Unit};

pub fn page(card: &Scorecard) -> Page {
    let mut page = Page::new("Scorecard", vec![card.pod.clone(), text::method(card)], headline(card));
    page.finding.push(card.recommendation.clone());
    page.problems = card.problems().into();

    page.section("Recommendation", [Block::List(text::verdicts(card)), Block::Text(EQUAL_HARDWARE.into())]);

    let map = |name, ratios: fn(&Ranking) -> &Vec<Option<f64>>| {
        let series = card.rankings.iter().map(|own| Series::new(own.work, ratios(own).clone())).collect();
        Chart::new(
            name,
            "",
            Plot::Heat { unit: Unit::Ratio, x: "", columns: card.titles().map(String::from).collect(), series },
        )
    };
    let maps =
        vec![map("As configured", |own| &own.as_configured), map("On equal hardware", |own| &own.equal_hardware)];
    let line = |own: &Ranking| {
        format!("{}: {}. {}", capitalised(own.work), text::ranked(card, &own.as_configured), own.measure)
    };
    page.section(
        "Rankings",
        [Block::Text(RANKINGS.into()), Block::Charts(maps), Block::List(card.rankings.iter().map(line).collect())],
    );
    page.section(
        "Verdict",
        [Block::Text(CLAIMS.into())].into_iter().chain(card.claims.iter().flat_map(|own| claim(card, own))),
    );
    page.section(FACTS, [Block::Table(text::facts(card, &card.facts))]);

    for (number, section) in (1..).zip(&card.sections) {
        let (details, shown): (Vec<&ScoreTable>, Vec<&ScoreTable>) =
            section.tables.iter().partition(|own| own.is_detail);
        let (curves, tables): (Vec<&ScoreTable>, Vec<&ScoreTable>) =
            shown.into_iter().partition(|own| own.axis.is_some());
        let table = |own: &ScoreTable| {
            [Block::Heading(own.title.clone()), Block::Text(own.method.clone()), Block::Table(text::sheet(card, own))]
        };
        let mut blocks = Vec::from_iter(tables.into_iter().flat_map(table));
        blocks.extend(
            curves
                .first()
                .into_iter()
                .flat_map(|first| [Block::Heading("Against load".into()), Block::Text(first.method.clone())]),
        );
        blocks.push(Block::Charts(curves.iter().map(|own| curve(card, own)).collect()));
        blocks.extend(
            curves.iter().chain(&details).map(|own| Block::FoldedTable(own.title.clone(), text::sheet(card, own))),
        );
        page.section(format!("{number}. {}", section.title), blocks);
    }
    page.section(
        format!("{}. {INTEROPERATION}", card.sections.len() + 1),
        [Block::Table(text::facts(card, &card.interoperation))],
    );

    let columns = Vec::from_iter(card.titles().zip(&card.settings).map(|(name, own)| (name, &own[..])));
    let refusals = card.refusals.iter().map(|refusal| format!("A trial was refused by {refusal}"));
    let mut blocks = vec![
        Block::Text(assumptions::LIMITS.into()),
        Block::List(card.assumptions.iter().chain(card.warnings()).cloned().chain(refusals).collect()),
    ];
    blocks.extend((!card.differences.is_empty()).then(|| Block::Heading(DIFFERENCES.into())));
    blocks.extend([Block::Table(differences(&card.fabrics, &card.differences)), assumptions::assumed(&columns)]);
    page.section("Assumptions", blocks);
    page.section(
        "Scenario",
        columns.iter().zip(&card.scenarios).map(|((name, own), scenario)| assumptions::scenario(name, own, scenario)),
    );
    page
}

/// It names a fabric only if that is first at every kind of work, on equal hardware too.
fn headline(card: &Scorecard) -> String {
    let firsts = Vec::from_iter(card.rankings.iter().filter_map(|ranking| Some(&ranking.verdict.as_ref()?.first)));
    match firsts.first() {
        _ if card.partial => "The scorecard was stopped before its end".into(),
        None => "No fabric could be ranked".into(),
        Some(first) if first.len() == 1 && firsts.iter().all(|other| other == first) => {
            format!("{} is first at every kind of work", title(&first[0]))
        }
        Some(_) => "Which fabric for which work".into(),
    }
}

fn curve(card: &Scorecard, sheet: &ScoreTable) -> Chart {
    let line = |(index, name)| Series::new(name, sheet.rows.iter().filter_map(|row| Some((row.x?, row.values[index]))));
    let series = card.titles().enumerate().map(|(index, name)| line((index, name)));
    Chart::new(
        &sheet.title,
        "",
        Plot::curves(Axis::new("load", Unit::Share), Axis::new("round trip", Unit::Ns), series),
    )
}

fn claim(card: &Scorecard, claim: &Claim) -> Vec<Block> {
    let chart = |sheet: &ScoreTable| {
        let best = |values: &[Option<f64>]| values.iter().flatten().copied().reduce(f64::min);
        let line = |index: usize| {
            sheet.rows.iter().filter_map(move |row| {
                Some((row.x?, row.values[index].zip(best(&row.values)).map(|(own, best)| own / best)))
            })
        };
        let series = card.titles().enumerate().map(|(index, name)| Series::new(name, line(index)));
        let name = sheet.rows[1]
            .label
            .split_once(' ')
            .filter(|_| sheet.axis == Some(Unit::Count))
            .map_or("size", |(_, noun)| noun);
        let x = Axis::new(name, sheet.axis.unwrap_or(Unit::Count)).log(true);
        Chart::new(
            capitalised(&sheet.title),
            &sheet.method,
            Plot::curves(x, Axis::new("time over the best's", Unit::Ratio), series),
        )
    };
    let charts = claim.cases.iter().map(|case| chart(&case.tables[0])).collect();
    let mut all = text::sheet(card, &claim.cases[0].tables[0]);
    all.rows.truncate(1);
    for sheet in claim.cases.iter().flat_map(|case| &case.tables) {
        all.rows.push(vec![capitalised(&sheet.title)]);
        all.rows.extend(text::sheet(card, sheet).rows.into_iter().skip(1));
    }
    vec![
        Block::Heading(format!("\u{201C}{}\u{201D}", claim.claim)),
        Block::Text(claim.verdict.clone()),
        Block::Table(text::claim(claim)),
        Block::Charts(charts),
        Block::FoldedTable("The times behind it".into(), all),
    ]
}
