//! What a comparison says beyond its table: what differs between the fabrics, and what a ranking rests on.

use std::collections::BTreeMap;
use std::fmt;

use super::format::{capitalised, time};
use super::grid::{Grid, wrapped};
use super::table;
use crate::scenario::title;
use crate::study::{Comparison, Difference, Measure, Move, Sensitivity, Standing, Valued};
use flitwise_base::support::text::{list, printable};

pub const EQUAL_HARDWARE: &str = "On equal hardware, every link has the same delay and no stack has any. Overheads that \
    we fitted to silicon, or assume beyond a protocol's own headers, are taken away. FEC, the switches, the endpoints and \
    the timers are the same where they can be.";

/// A value with a mark for its basis.
fn marked(Valued { value, basis }: &Valued) -> String {
    match *basis {
        "assumed" => format!("{value}?"),
        "fitted" => format!("{value}~"),
        _ => value.clone(),
    }
}

pub fn differences(fabrics: &[String], all: &[Difference]) -> Grid {
    let mut grid = Grid::new("", fabrics.iter().map(|fabric| title(fabric)));
    for Difference { name, values } in all {
        grid.row(name, values.iter().map(|own| own.as_ref().map_or("-".into(), marked)));
    }
    grid
}

pub const DIFFERENCES: &str = "Settings that differ (? marks what we assume, and ~ what we fitted to measurements)";

/// The figures behind a verdict.
pub fn standings(comparison: &Comparison) -> Grid {
    let all = &comparison.standings;
    let mut grid = Grid::new(&capitalised(comparison.measure.name()), all.iter().map(|own| title(&own.fabric)));
    let mut rows = |label: &str, figure: fn(&Standing) -> Option<f64>| {
        let Some(best) = all.iter().filter_map(figure).reduce(f64::min) else { return };
        let behind =
            |value: f64| if value == best { "best".into() } else { format!("+{:.1}%", 100.0 * (value / best - 1.0)) };
        grid.row(label, all.iter().map(|own| figure(own).map_or("-".into(), time)));
        grid.row("", all.iter().map(|own| figure(own).map_or("-".into(), behind)));
    };
    rows("  as configured", |own| own.as_configured_ns);
    rows("  on equal hardware", |own| own.equal_hardware_ns);
    grid
}

/// For a terminal. A setting that only some protocols have, with one value, goes in a sentence and not in a row of
/// dashes. If that value is specified or published it is simply part of the protocol, and is left to the page and the JSON.
pub fn brief_differences(fabrics: &[String], all: &[Difference]) -> String {
    let mut rows = Vec::new();
    let mut sentences: Vec<(Vec<&str>, Vec<String>)> = Vec::new();
    for difference in all {
        let present = fabrics.iter().zip(&difference.values).filter_map(|(fabric, own)| Some((fabric, own.as_ref()?)));
        let (owners, values): (Vec<&str>, Vec<&Valued>) = present.map(|(fabric, own)| (title(fabric), own)).unzip();
        if values.iter().any(|own| own.value != values[0].value) {
            rows.push(difference.clone());
        } else if let Some(own) = values.iter().find(|own| ["assumed", "fitted", "yours"].contains(&own.basis)) {
            let setting = format!("{}={}", difference.name, marked(own));
            match sentences.iter_mut().find(|(known, _)| *known == owners) {
                Some((_, settings)) => settings.push(setting),
                None => sentences.push((owners, vec![setting])),
            }
        }
    }
    let mut lines = vec![DIFFERENCES.to_owned()];
    if !rows.is_empty() {
        lines.push(differences(fabrics, &rows).to_string());
    }
    for (owners, settings) in sentences {
        lines.push(wrapped(&format!("Only {}: {}", list(owners), settings.join(", ")), "  "));
    }
    lines.join("\n")
}

/// The best first, as `a < b = c`.
pub fn order<'a>(ranked: impl IntoIterator<Item = (&'a str, f64)>, describe: impl Fn(f64) -> String) -> String {
    let mut ranked = Vec::from_iter(ranked);
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    // All that are tied are so with the first of them.
    let mut leader = None;
    let entry = |&(name, value): &(&str, f64)| {
        let is_tied = leader.is_some_and(|leader| Measure::order(leader, value).is_eq());
        let sign = leader.map_or("", |_| if is_tied { " = " } else { " < " });
        leader = leader.filter(|_| is_tied).or(Some(value));
        format!("{sign}{}{}", title(name), describe(value))
    };
    ranked.iter().map(entry).collect()
}

/// Its finding.
pub fn sensitivity(Sensitivity { measure, ranking, moves, .. }: &Sensitivity) -> Vec<String> {
    let Some(winner) = ranking.first().filter(|_| ranking.len() > 1) else {
        return vec!["Fewer than two fabrics did all their work, so there is no ranking to test.".into()];
    };
    let ranked = order(ranking.iter().map(|own| (&*own.fabric, own.value_ns)), |value| format!(" ({})", time(value)));
    let tried = Vec::from_iter(moves.iter().filter(|own| own.runs.iter().any(|run| run.value_ns.is_some())));
    let (changing, first) = (
        tried.iter().filter(|own| !own.changes.is_empty()).count(),
        tried.iter().filter(|own| own.changes_winner).count(),
    );
    vec![
        format!("By {}: {ranked}.", measure.name()),
        format!(
            "Of {} moves of assumed and fitted settings, {changing} would change that order, and {first} the place of {}.",
            tried.len(),
            title(&winner.fabric)
        ),
    ]
}

/// Those that change the ranking.
pub fn moves(sensitivity: &Sensitivity) -> Grid {
    let mut grid = Grid::new("Setting", ["Moved", "Largest effect", "What changes"]).prose();
    for own in sensitivity.moves.iter().filter(|own| !own.changes.is_empty()) {
        grid.row(&own.key, [how(own), format!("{:+.1}%", 100.0 * own.effect), own.changes.join("; ")]);
    }
    grid
}

/// Describes a move, as in `halved to 40ns`. The value is left out if the fabrics get different ones.
fn how(moved: &Move) -> String {
    let first = &moved.runs[0].setting;
    match moved.runs.iter().all(|run| run.setting == *first) {
        true => format!("{} to {}", moved.how, first.to_string().replace('"', "")),
        false => moved.how.into(),
    }
}

/// What the study could not try.
pub fn untried(Sensitivity { moves, not_moved, .. }: &Sensitivity) -> Vec<String> {
    let refused = moves.iter().filter(|own| own.runs.iter().any(|run| run.error.is_some()));
    let lists = [
        (
            "Refused by some fabric, or not run to the end",
            Vec::from_iter(refused.map(|own| format!("{} {}", own.key, how(own)))),
        ),
        ("Not moved, since they have no half or double", not_moved.clone()),
    ];
    lists
        .iter()
        .filter(|(_, keys)| !keys.is_empty())
        .map(|(why, keys)| format!("{why}: {}.", keys.join(", ")))
        .collect()
}

/// A sentence for each reason why some fabrics ran and are not ranked.
pub fn unranked(comparison: &Comparison) -> Vec<String> {
    let mut reasons = BTreeMap::<String, Vec<&str>>::new();
    for run in comparison.figures().into_iter().filter(|_| !comparison.partial) {
        if let Some(reason) = comparison.measure.obstacle(run) {
            reasons.entry(reason).or_default().push(run.title());
        }
    }
    let mut sentences =
        Vec::from_iter(reasons.iter().map(|(reason, fabrics)| format!("Not ranked: {} ({reason}).", list(fabrics))));
    if let ([only], false) = (&comparison.standings[..], sentences.is_empty()) {
        sentences.push(format!("That leaves only {}.", title(&only.fabric)));
    }
    sentences
}

pub fn refusals(comparison: &Comparison) -> impl Iterator<Item = String> {
    comparison
        .runs()
        .filter_map(|(fabric, run)| Some(format!("{} refused the scenario: {}", title(fabric), run.err()?.summary())))
}

pub fn render(comparison: &Comparison, f: &mut fmt::Formatter) -> fmt::Result {
    let (figures, all) = (comparison.figures(), comparison.differences());
    if comparison.partial {
        writeln!(f, "PARTIAL: the comparison was stopped before its end.")?;
    }
    if comparison.equal_hardware {
        writeln!(f, "{}", wrapped(EQUAL_HARDWARE, ""))?;
    }
    f.write_str(&table::render(&figures))?;
    if !all.is_empty() {
        write!(f, "\n\n{}", brief_differences(&Vec::from_iter(figures.iter().map(|run| run.fabric.clone())), &all))?;
    }
    if let Some(verdict) = &comparison.verdict {
        let sentences = wrapped(&format!("{}. {}", verdict.headline, verdict.detail), "");
        write!(f, "\n\n{}\n\n{sentences}", standings(comparison))?;
    }
    if let sentences @ [_, ..] = &unranked(comparison)[..] {
        write!(f, "\n\n{}", wrapped(&sentences.join(" "), ""))?;
    }
    if let Some(study) = &comparison.sensitivity {
        write!(f, "\n\nSensitivity")?;
        sensitivity(study).iter().try_for_each(|line| write!(f, "\n{}", wrapped(line, "  ")))?;
        Some(moves(study)).filter(|grid| grid.rows.len() > 1).iter().try_for_each(|grid| writeln!(f, "\n\n{grid}"))?;
        untried(study).iter().try_for_each(|line| write!(f, "\n{}", wrapped(line, "  ")))?;
    }
    for (index, refusal) in refusals(comparison).enumerate() {
        write!(f, "{}{}", if index == 0 { "\n\n" } else { "\n" }, printable(&refusal))?;
    }
    Ok(())
}
