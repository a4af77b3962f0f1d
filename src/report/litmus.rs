//! Renders the results of the litmus tests, as one table for each test.

use std::collections::BTreeSet;

use comfy_table::{CellAlignment, Table, presets};
use flitwise_base::support::text::printable;

use crate::scenario::title;
use crate::study::{Litmus, Tally, Test};

const LEGEND: &str = "\
x@1 is the variable x in accelerator 1's memory, and starts at 0. Steps in [brackets] run only with fences, which forbid
every reordering. Each column counts the runs that had one outcome. UALink and ETH-X forbid `by-transaction`, so those
rows are hypothetical.";

pub fn render(Litmus { heading, results, .. }: &Litmus) -> String {
    let runs = results.first().map_or(0, |tally| tally.runs);
    let mut lines = vec![format!("Litmus tests, over {runs} seeds each")];
    lines.extend(heading.iter().map(|line| printable(line)));
    lines.push(format!("\n{LEGEND}"));
    for (test, tallies) in Test::ALL.into_iter().zip(results.chunk_by(|a, b| a.test == b.test)) {
        let description = test.description();
        lines.push(format!("\n{}: reordered if {}", description.name, description.reordered));
        for (id, program) in description.program.iter().enumerate() {
            lines.push(format!("  accelerator {id}: {program}"));
        }
        lines.push(format!("\n{}", table(tallies)));
    }
    lines.join("\n")
}

/// The columns for the runs without fences, or for those with them. There is one column for each outcome that was seen.
struct OutcomeColumns<'a>(BTreeSet<&'a str>);

impl<'a> OutcomeColumns<'a> {
    fn new(tallies: &'a [Tally], fenced: bool) -> Self {
        let tallies = tallies.iter().filter(|tally| tally.fenced == fenced);
        Self(tallies.flat_map(|tally| tally.outcomes.keys()).map(String::as_str).collect())
    }

    /// Returns cells that are empty but for `title` in the first.
    fn title(&self, title: &str) -> Vec<String> {
        (0..self.0.len()).map(|index| if index == 0 { title.into() } else { String::new() }).collect()
    }

    fn outcomes(&self) -> Vec<String> {
        self.0.iter().map(|&outcome| outcome.into()).collect()
    }

    fn counts(&self, tally: &Tally) -> Vec<String> {
        self.0.iter().map(|&outcome| tally.outcomes.get(outcome).map_or("-".into(), u32::to_string)).collect()
    }
}

/// Builds the table of one test. Each mode has two `tallies`: one without fences, and then one with them.
fn table(tallies: &[Tally]) -> String {
    let unfenced = OutcomeColumns::new(tallies, false);
    let fenced = OutcomeColumns::new(tallies, true);
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    let mut add_row = |fabric: &str, mode: &str, unfenced: Vec<String>, rule: &str, fenced: Vec<String>| {
        table.add_row([vec![fabric.into(), mode.into()], unfenced, vec![rule.into()], fenced].concat());
    };
    add_row("", "", unfenced.title("unfenced"), "reordering", fenced.title("fenced"));
    add_row("", "", unfenced.outcomes(), "unfenced", fenced.outcomes());
    for [without, with] in tallies.as_chunks().0 {
        let rule = match (without.allowed, without.reordered > 0) {
            (true, true) => "allowed, seen",
            (true, false) => "allowed",
            (false, false) => "forbidden",
            (false, true) => "FORBIDDEN, SEEN",
        };
        add_row(title(&without.fabric), without.mode, unfenced.counts(without), rule, fenced.counts(with));
    }
    let rule_column = 2 + unfenced.0.len();
    for (index, column) in table.column_iter_mut().enumerate() {
        let is_text = index < 2 || index == rule_column;
        column.set_padding((2, 0));
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}
