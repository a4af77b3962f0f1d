//! The answer of a comparison of systems, and what it rests on.

use std::fmt;

use flitwise_base::support::text::{counted, list};

use super::answer::{Answer, lead, tables, words, write_notes, write_paragraph, write_table};
use super::format::{capitalised, time};
use super::grid::{Grid, wrapped};
use crate::study::{
    Criterion, Evaluation, PriceMove, PriceSensitivity, SizeOrigin, SystemComparison, SystemResult, is_tied,
};

/// Some systems in the order of a figure.
struct Ranking<'a> {
    /// Those that have the best figure or are tied with it, and that figure.
    leaders: Vec<&'a SystemResult>,
    best: f64,
    /// The best of the others, with its figure.
    next: Option<(&'a SystemResult, f64)>,
    /// The number of all that have the figure.
    count: usize,
}

impl<'a> Ranking<'a> {
    fn by(evaluation: &'a Evaluation, figure: impl Fn(&SystemResult) -> Option<f64>) -> Option<Self> {
        let ranked = evaluation.ranked_by(figure);
        let &(_, best) = ranked.first().filter(|&&(_, best)| best > 0.0)?;
        let leaders = ranked.iter().take_while(|&&(_, figure)| is_tied(best, figure)).map(|&(system, _)| system);
        let leaders = Vec::from_iter(leaders);
        Some(Self { best, next: ranked.get(leaders.len()).copied(), leaders, count: ranked.len() })
    }

    /// Names the runner-up, and says that it is the next best if there are others behind it.
    fn next_name(&self, next: &SystemResult) -> String {
        if self.count > self.leaders.len() + 1 { format!("the next best, {}", next.name) } else { next.name.clone() }
    }

    /// Says who makes the most of `things`, as in `a makes THINGS, 12% more than b`.
    fn clause(&self, things: &str) -> String {
        let names = words::names(self.leaders.iter().copied());
        let verb = if self.leaders.len() == 1 { "makes" } else { "tie for" };
        match self.next {
            Some((next, 0.0)) => format!("{names} {verb} {things}, since failures leave {} no useful time", next.name),
            Some((next, figure)) => {
                format!(
                    "{names} {verb} {things}, {} {}",
                    words::more_than(self.best / figure, ""),
                    self.next_name(next)
                )
            }
            None => format!("{names} {verb} {things}"),
        }
    }

    /// Returns the only leader and the runner-up, with the ratio of their figures.
    fn duel(&self) -> Option<(&'a SystemResult, &'a SystemResult, f64)> {
        let (next, figure) = self.next.filter(|&(_, figure)| self.leaders.len() == 1 && figure > 0.0)?;
        Some((self.leaders[0], next, self.best / figure))
    }
}

pub fn answer(comparison: &SystemComparison) -> Answer {
    let evaluation = &comparison.evaluation;
    let mut findings = Vec::new();
    if !evaluation.partial {
        findings.extend(why_the_winner_won(evaluation));
        findings.extend(cost_and_power(evaluation));
    }
    findings.extend(words::unranked(evaluation));
    findings.extend(words::what_was_tried(&evaluation.systems));
    findings.extend(comparison.sensitivity.as_ref().map(sensitivity_summary));
    let mut notes = vec![size_note(comparison)];
    if !comparison.shared_settings.is_empty() {
        notes.push(format!("The scenario gives every system {}.", list(&comparison.shared_settings)));
    }
    if let Some(shared) = &comparison.shared_profile {
        notes.push(format!(
            "No software is described for {}, so {} of {} stands in; `software.profile` sets another.",
            list(&shared.takers),
            shared.profile,
            shared.source
        ));
    }
    notes.extend(media_note(evaluation));
    for (system, guesses) in evaluation.systems.iter().zip(&comparison.guesses) {
        if !guesses.assumed_keys.is_empty() {
            notes.push(format!(
                "Assumed for {}, and not the same in all: {}.",
                system.name,
                guesses.assumed_keys.join(", ")
            ));
        }
    }
    notes.extend(words::notes(evaluation));
    let caveats = if evaluation.partial { String::new() } else { caveats(comparison) };
    Answer { headline: headline(comparison) + &caveats, caveats, findings, notes }
}

fn headline(comparison: &SystemComparison) -> String {
    let evaluation = &comparison.evaluation;
    if evaluation.partial {
        return "The comparison was stopped before its end, so it names no winner.".into();
    }
    let mut sizes = evaluation.systems.iter().filter_map(|system| system.size).map(|size| size.accelerators);
    let first_size = sizes.next().unwrap_or(comparison.accelerators);
    let place = match sizes.all(|size| size == first_size) {
        true => format!("on {}", counted(first_size, "accelerator")),
        false => "on systems of different sizes".into(),
    };
    let task = format!("For {} {place}", words::workload(evaluation));
    let Some(ranking) = Ranking::by(evaluation, SystemResult::performance) else {
        return format!("{task}, none of the systems will do.");
    };
    let mut text = match evaluation.mode {
        Some(_) => format!("{task}, {}", rate_clause(&ranking)),
        None => format!("{task}, {}", time_clause(&ranking)),
    };
    if ranking.count == 1 && evaluation.systems.len() > 1 {
        text += ", and no other system will do";
    }
    if let Some(by_cost) = Ranking::by(evaluation, |system| Criterion::Cost.read(system))
        && by_cost.count > 1
    {
        text += &match by_cost.duel() {
            Some((leader, next, _)) if by_cost.count == 2 && have_one_price(leader, next) => {
                "; the model gives the two the same price".into()
            }
            _ => format!("; at estimated prices, {}", by_cost.clause("the most tokens for each dollar")),
        };
    }
    text + "."
}

/// Says what the answer rests on, with a space before each sentence.
fn caveats(comparison: &SystemComparison) -> String {
    let evaluation = &comparison.evaluation;
    let mut text = String::new();
    if let names @ [_, ..] = &comparison.without_software()[..] {
        text += &format!(" The systems do not pay for the same software: there is no profile on {}.", list(names));
    }
    let systems = evaluation.systems.iter().zip(&comparison.guesses);
    let unmeasured = systems.filter(|(system, guesses)| guesses.unmeasured && system.performance().is_some());
    match words::names(unmeasured.map(|(system, _)| system)) {
        names if names.is_empty() => text,
        names => format!("{text} The speed of {names} rests on assumed values that no measurement backs."),
    }
}

fn rate_clause(ranking: &Ranking) -> String {
    let rate = words::rate(ranking.best);
    ranking.clause(&if ranking.leaders.len() == 1 { rate } else { format!("first place with {rate}") })
}

fn time_clause(ranking: &Ranking) -> String {
    let names = words::names(ranking.leaders.iter().copied());
    let verb = if ranking.leaders.len() == 1 { "takes" } else { "tie at" };
    let mut text = format!("{names} {verb} {}", time(1e9 / ranking.best));
    if let Some((next, figure)) = ranking.next {
        let ratio = ranking.best / figure;
        let longer = match ratio {
            ..1.995 => format!("{:.1}% longer", 100.0 * (ratio - 1.0)),
            _ => format!("{ratio:.1} times as long"),
        };
        text += &format!(", and it takes {longer} on {}", ranking.next_name(next));
    }
    text
}

fn why_the_winner_won(evaluation: &Evaluation) -> Option<String> {
    let ranking = Ranking::by(evaluation, SystemResult::performance)?;
    let mut sentences = Vec::new();
    if let Some((next, _)) = ranking.next {
        let winner = ranking.leaders[0];
        match (winner.best_trial(), next.best_trial()) {
            (Some(best), Some(other)) => sentences.push(lead::explain(&winner.name, best, &next.name, other)),
            _ => sentences.extend([winner, next].into_iter().filter_map(bottleneck)),
        }
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn have_one_price(one: &SystemResult, other: &SystemResult) -> bool {
    let price = |system: &SystemResult| Some(system.figures()?.hardware.bill.cost_usd);
    price(one).zip(price(other)).is_some_and(|(one, other)| is_tied(one, other))
}

/// Says how much dearer the best for each dollar could be, and who is the best for each watt.
fn cost_and_power(evaluation: &Evaluation) -> Option<String> {
    let mut sentences = Vec::new();
    let by_cost = Ranking::by(evaluation, |system| Criterion::Cost.read(system));
    if let Some((leader, next, ratio)) = by_cost.and_then(|ranking| ranking.duel()) {
        let pod_size = |system: &SystemResult| system.size.map(|size| size.pod_size);
        if have_one_price(leader, next) && pod_size(leader) != pod_size(next) {
            sentences.push(
                "The model charges nothing for the larger pod, so the tokens for each dollar only restate the speed."
                    .into(),
            );
        }
        let percent = 100.0 * (ratio - 1.0);
        let digits = usize::from(percent < 9.95);
        sentences.push(format!(
            "For each dollar, {} stays ahead of {} until it costs {percent:.digits$}% more to buy and to run than is \
             estimated here.",
            leader.name, next.name
        ));
    }
    if let Some(by_power) = Ranking::by(evaluation, |system| Criterion::Energy.read(system))
        && by_power.count > 1
    {
        sentences.push(format!("At estimated powers, {}.", by_power.clause("the most tokens for each watt")));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn bottleneck(system: &SystemResult) -> Option<String> {
    let found = system.figures()?.bottleneck.as_ref().filter(|found| found.is_known())?;
    Some(format!("The bottleneck on {}: {}.", system.name, found.kind.name()))
}

/// Names the media within each system's pods, if they differ. Active copper costs ten times as much as passive copper.
fn media_note(evaluation: &Evaluation) -> Option<String> {
    let media_of = |system: &SystemResult| {
        let media = &system.figures()?.hardware.bill.pod_media;
        (!media.is_empty()).then(|| (list(media.iter().map(|part| format!("{part}s"))), system.name.clone()))
    };
    let all = Vec::from_iter(evaluation.systems.iter().filter_map(media_of));
    let each = Vec::from_iter(all.iter().map(|(media, name)| format!("{media} on {name}"))).join("; ");
    all.iter().any(|(media, _)| *media != all[0].0).then(|| {
        format!(
            "The links within a pod are priced as different media, which follow from their lengths and can decide the \
             cost: {each}."
        )
    })
}

fn size_note(comparison: &SystemComparison) -> String {
    let origin = match comparison.size_origin {
        SizeOrigin::Flag => "as `--accelerators` says",
        SizeOrigin::Scenario => "as many as the scenario's own pods have",
        SizeOrigin::System => "as many as the first system that has a number of pods",
        SizeOrigin::Workload => "as many as it has ranks",
        SizeOrigin::Default => "by default; `--accelerators` sets another number",
    };
    let mut text = format!("The workload gets {}, {origin}.", counted(comparison.accelerators, "accelerator"));
    for system in &comparison.evaluation.systems {
        if let Some(size) = system.size.filter(|size| size.accelerators != comparison.accelerators) {
            text += &format!(" {} keeps its own {}.", system.name, size.accelerators);
        }
    }
    text
}

pub fn sensitivity_summary(PriceSensitivity { moves, .. }: &PriceSensitivity) -> String {
    if moves.is_empty() {
        return "Fewer than two systems are ranked, so no price, power or failure rate was changed.".into();
    }
    let tried = format!("{} to prices, powers and failure rates", counted(moves.len(), "change"));
    let mut effects = Vec::new();
    for criterion in Criterion::ALL {
        let changes_it = |change: &&PriceMove| change.changes.iter().any(|winners| winners.criterion == criterion);
        let count = moves.iter().filter(changes_it).count();
        if count > 0 {
            effects.push(format!("{count} would alter who makes the most useful tokens {}", criterion.words()));
        }
    }
    if effects.is_empty() {
        effects.push("none would alter who makes the most useful tokens for each accelerator, dollar or watt".into());
    }
    format!("Of {tried}, {}.", list(effects))
}

/// Builds a table of the changes to prices, powers and failure rates that alter a winner.
pub fn decisive_changes(sensitivity: &PriceSensitivity) -> Grid {
    let mut grid = Grid::new("Setting", ["Change", "Then first in useful tokens"]).prose();
    for change in sensitivity.moves.iter().filter(|change| !change.changes.is_empty()) {
        let place = change.system.as_ref().map_or("everywhere".into(), |system| format!("on {system}"));
        let winners = change.changes.iter().map(|new| format!("{}: {}", new.criterion.words(), list(&new.systems)));
        let winners = capitalised(&Vec::from_iter(winners).join("; "));
        grid.row(change.key, [format!("x {} {place}", change.factor), winners]);
    }
    grid
}

pub fn render(comparison: &SystemComparison, f: &mut fmt::Formatter) -> fmt::Result {
    let answer = answer(comparison);
    let systems = &comparison.evaluation.systems;
    f.write_str(&wrapped(&answer.headline, ""))?;
    write_table(f, &tables::systems(systems))?;
    for finding in &answer.findings {
        write_paragraph(f, finding)?;
    }
    if let Some(sensitivity) = &comparison.sensitivity {
        write_table(f, &decisive_changes(sensitivity))?;
    }
    write_notes(f, &answer, systems)
}
