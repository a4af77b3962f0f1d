//! The parts of a comparison's report below its main table: which settings differ between the fabrics, how the fabrics
//! rank, and what that ranking depends on.

use std::collections::BTreeMap;
use std::fmt;

use flitwise_base::config::Basis;
use flitwise_base::support::text::{list, printable};

use super::format::{capitalised, time, time_or_dash};
use super::grid::{Grid, wrapped};
use super::table;
use crate::scenario::title;
use crate::study::{Comparison, Difference, Measure, Sensitivity, SettingChange, Standing, ValueWithBasis};

pub const EQUAL_HARDWARE: &str = "On equal hardware, a link has the same delay on every fabric, unless a warning \
    says otherwise, and no protocol stack has any. Overheads that we fitted to silicon, or that we assume beyond a \
    protocol's own headers, are removed. The FEC, the switches, the endpoints and the timers are the same wherever the \
    protocols allow it.";

pub const DIFFERENCES: &str = "Settings that differ (? marks what we assume, and ~ what we fitted to measurements)";

/// Writes a value with the mark that [`DIFFERENCES`] explains.
fn marked(ValueWithBasis { value, basis }: &ValueWithBasis) -> String {
    match *basis {
        Basis::Assumed => format!("{value}?"),
        Basis::Fitted => format!("{value}~"),
        _ => value.clone(),
    }
}

/// Builds a table of all the settings that differ between the fabrics.
pub fn differences(fabrics: &[String], differences: &[Difference]) -> Grid {
    let mut grid = Grid::new("", fabrics.iter().map(|fabric| title(fabric)));
    for Difference { name, values } in differences {
        grid.row(name, values.iter().map(|value| value.as_ref().map_or("-".into(), marked)));
    }
    grid
}

/// Lists the settings that differ in a form that suits a terminal.
///
/// A setting that only some protocols have, all with the same value, goes in a sentence and not in a row of dashes. If
/// that value is specified or published, it is simply part of the protocol, and only the page and the JSON show it.
pub fn brief_differences(fabrics: &[String], all: &[Difference]) -> String {
    let mut rows = Vec::new();
    // Each group of fabrics, with the settings that only that group has.
    let mut exclusive: Vec<(Vec<&str>, Vec<String>)> = Vec::new();
    for difference in all {
        let mut owners = Vec::new();
        let mut values = Vec::new();
        for (fabric, value) in fabrics.iter().zip(&difference.values) {
            if let Some(value) = value {
                owners.push(title(fabric));
                values.push(value);
            }
        }
        if values.iter().any(|other| other.value != values[0].value) {
            rows.push(difference.clone());
        } else if let Some(value) = values.iter().find(|value| value.basis.is_estimate() || value.basis == Basis::Yours)
        {
            let setting = format!("{}={}", difference.name, marked(value));
            match exclusive.iter_mut().find(|(group, _)| *group == owners) {
                Some((_, settings)) => settings.push(setting),
                None => exclusive.push((owners, vec![setting])),
            }
        }
    }
    let mut lines = vec![DIFFERENCES.to_owned()];
    if !rows.is_empty() {
        lines.push(differences(fabrics, &rows).to_string());
    }
    for (owners, settings) in exclusive {
        lines.push(wrapped(&format!("Only {}: {}", list(owners), settings.join(", ")), "  "));
    }
    lines.join("\n")
}

/// Builds the table of the figures on which the verdict is based.
pub fn standings(Comparison { standings, measure, .. }: &Comparison) -> Grid {
    let mut grid = Grid::new(&capitalised(measure.name()), standings.iter().map(|standing| title(&standing.fabric)));
    let mut add_rows = |label: &str, figure: fn(&Standing) -> Option<f64>| {
        let Some(best) = standings.iter().filter_map(figure).reduce(f64::min) else { return };
        let gap = |standing| match figure(standing) {
            None => "-".into(),
            Some(value) if value == best => "best".into(),
            Some(value) => format!("+{:.1}%", 100.0 * (value / best - 1.0)),
        };
        grid.row(label, standings.iter().map(figure).map(time_or_dash));
        grid.row("", standings.iter().map(gap));
    };
    add_rows("  as configured", |standing| standing.as_configured_ns);
    add_rows("  on equal hardware", |standing| standing.equal_hardware_ns);
    grid
}

/// Writes fabrics in the order of their values, as in `a < b = c`. `describe` gives the text after each name.
pub fn order<'a>(values: impl IntoIterator<Item = (&'a str, f64)>, describe: impl Fn(f64) -> String) -> String {
    let mut ranked = Vec::from_iter(values);
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut text = String::new();
    // A fabric is tied if it is close to the first of its group, so that ties do not chain.
    let mut first_of_group = None;
    for (fabric, value) in ranked {
        if first_of_group.is_some_and(|first| Measure::order(first, value).is_eq()) {
            text += " = ";
        } else {
            if first_of_group.is_some() {
                text += " < ";
            }
            first_of_group = Some(value);
        }
        text += title(fabric);
        text += &describe(value);
    }
    text
}

/// Sums up a sensitivity study. The last sentence is its conclusion.
pub fn sensitivity_summary(Sensitivity { measure, ranking, moves, .. }: &Sensitivity) -> Vec<String> {
    let [winner, _, ..] = &ranking[..] else {
        return vec!["Fewer than two fabrics did all their work, so there is no ranking to test.".into()];
    };
    let values = ranking.iter().map(|entry| (&*entry.fabric, entry.value_ns));
    let ranked = order(values, |value| format!(" ({})", time(value)));
    let tried = Vec::from_iter(moves.iter().filter(|change| change.runs.iter().any(|run| run.value_ns.is_some())));
    let reordering = tried.iter().filter(|change| !change.changes.is_empty()).count();
    let displacing = tried.iter().filter(|change| change.changes_winner).count();
    vec![
        format!("By {}: {ranked}.", measure.name()),
        format!(
            "Of {} changes to assumed and fitted settings, {reordering} would alter that order, and {displacing} would \
             alter the place of {}.",
            tried.len(),
            title(&winner.fabric)
        ),
    ]
}

/// Builds a table of the changes to settings that alter the ranking.
pub fn decisive_changes(sensitivity: &Sensitivity) -> Grid {
    let mut grid = Grid::new("Setting", ["Change", "Largest effect", "Effect on the ranking"]).prose();
    for change in sensitivity.moves.iter().filter(|change| !change.changes.is_empty()) {
        let effect = format!("{:+.1}%", 100.0 * change.effect);
        grid.row(&change.key, [describe_change(change), effect, change.changes.join("; ")]);
    }
    grid
}

/// Describes a change to a setting, as in `halved to 40ns`. The value is left out if the fabrics get different ones.
fn describe_change(change: &SettingChange) -> String {
    let first = &change.runs[0].setting;
    if change.runs.iter().all(|run| run.setting == *first) {
        format!("{} to {}", change.how.name(), first.to_string().replace('"', ""))
    } else {
        change.how.name().into()
    }
}

/// Lists the changes that a sensitivity study could not try.
pub fn untried_changes(Sensitivity { moves, not_moved, .. }: &Sensitivity) -> Vec<String> {
    let refused = moves.iter().filter(|change| change.runs.iter().any(|run| run.error.is_some()));
    let refused = Vec::from_iter(refused.map(|change| format!("{} {}", change.key, describe_change(change))));
    let mut sentences = Vec::new();
    if !refused.is_empty() {
        sentences
            .push(format!("Some fabric refused these changes, or did not finish with them: {}.", refused.join(", ")));
    }
    if !not_moved.is_empty() {
        sentences.push(format!(
            "These settings cannot be halved or doubled, and were not tested: {}.",
            not_moved.join(", ")
        ));
    }
    sentences
}

/// Returns a sentence for each reason why some fabrics ran but are not ranked.
pub fn unranked(comparison: &Comparison) -> Vec<String> {
    if comparison.partial {
        return Vec::new();
    }
    let mut reasons = BTreeMap::<String, Vec<&str>>::new();
    for run in comparison.figures() {
        if let Some(reason) = comparison.measure.obstacle(run) {
            reasons.entry(reason).or_default().push(run.title());
        }
    }
    let mut sentences =
        Vec::from_iter(reasons.iter().map(|(reason, fabrics)| format!("Not ranked: {} ({reason}).", list(fabrics))));
    if !sentences.is_empty()
        && let [only] = &comparison.standings[..]
    {
        sentences.push(format!("That leaves only {}.", title(&only.fabric)));
    }
    sentences
}

/// Returns a sentence for each fabric that could not run the scenario.
pub fn refusals(comparison: &Comparison) -> impl Iterator<Item = String> {
    comparison
        .runs()
        .filter_map(|(fabric, run)| Some(format!("{} refused the scenario: {}", title(fabric), run.err()?.summary())))
}

pub fn render(comparison: &Comparison, f: &mut fmt::Formatter) -> fmt::Result {
    if comparison.partial {
        writeln!(f, "PARTIAL: the comparison was stopped before its end.")?;
    }
    if comparison.equal_hardware {
        writeln!(f, "{}", wrapped(EQUAL_HARDWARE, ""))?;
    }
    let runs = comparison.figures();
    f.write_str(&table::render(&runs))?;
    let differences = comparison.differences();
    if !differences.is_empty() {
        let fabrics = Vec::from_iter(runs.iter().map(|run| run.fabric.clone()));
        write!(f, "\n\n{}", brief_differences(&fabrics, &differences))?;
    }
    if let Some(verdict) = &comparison.verdict {
        let sentences = wrapped(&format!("{}. {}", verdict.headline, verdict.detail), "");
        write!(f, "\n\n{}\n\n{sentences}", standings(comparison))?;
    }
    let unranked = unranked(comparison);
    if !unranked.is_empty() {
        write!(f, "\n\n{}", wrapped(&unranked.join(" "), ""))?;
    }
    if let Some(sensitivity) = &comparison.sensitivity {
        render_sensitivity(sensitivity, f)?;
    }
    for (index, refusal) in refusals(comparison).enumerate() {
        let separator = if index == 0 { "\n\n" } else { "\n" };
        write!(f, "{separator}{}", printable(&refusal))?;
    }
    Ok(())
}

fn render_sensitivity(sensitivity: &Sensitivity, f: &mut fmt::Formatter) -> fmt::Result {
    write!(f, "\n\nSensitivity")?;
    for sentence in sensitivity_summary(sensitivity) {
        write!(f, "\n{}", wrapped(&sentence, "  "))?;
    }
    let changes = decisive_changes(sensitivity);
    if changes.has_body() {
        writeln!(f, "\n\n{changes}")?;
    }
    for sentence in untried_changes(sensitivity) {
        write!(f, "\n{}", wrapped(&sentence, "  "))?;
    }
    Ok(())
}
