//! The litmus tests, as a table for each.

use std::collections::BTreeSet;

use comfy_table::{CellAlignment, Table, presets};

use crate::scenario::title;
use crate::study::{Litmus, Tally, Test};
use flitwise_base::support::text::printable;

const LEGEND: &str = "\
x@1 is x in accelerator 1's memory, and starts at 0. Steps in [brackets] run only with fences, which forbid every
reordering. Each column counts the runs that had one outcome. UALink and ETH-X forbid `by-transaction`: it is a what-if.";

pub fn render(Litmus { heading, results, .. }: &Litmus) -> String {
    let runs = results.first().map_or(0, |tally| tally.runs);
    let mut lines = vec![format!("Litmus tests, over {runs} seeds each")];
    lines.extend(heading.iter().map(|line| printable(line)).chain([String::new(), LEGEND.into()]));
    for (test, tallies) in Test::ALL.into_iter().zip(results.chunk_by(|a, b| a.test == b.test)) {
        let text = test.description();
        lines.push(format!("\n{}: reordered if {}", text.name, text.reordered));
        lines.extend((0..).zip(text.program).map(|(id, part)| format!("  accelerator {id}: {part}")));
        lines.push(format!("\n{}", table(tallies)));
    }
    lines.join("\n")
}

fn table(tallies: &[Tally]) -> String {
    let seen = |fenced: bool| {
        tallies.iter().filter(move |tally| tally.fenced == fenced).flat_map(|tally| tally.outcomes.keys())
    };
    let outcomes = [false, true].map(|fenced| seen(fenced).cloned().collect::<BTreeSet<String>>());
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    let mut row = |start: [&str; 2], cell: &dyn Fn(usize, usize, &String) -> String, rule: &str| {
        let cells = |fenced: usize| {
            outcomes[fenced].iter().enumerate().map(move |(place, outcome)| cell(fenced, place, outcome))
        };
        table.add_row(start.map(String::from).into_iter().chain(cells(0)).chain([rule.into()]).chain(cells(1)));
    };
    row(
        ["", ""],
        &|fenced, place, _| if place == 0 { ["unfenced", "fenced"][fenced] } else { "" }.into(),
        "reordering",
    );
    row(["", ""], &|_, _, outcome| outcome.clone(), "unfenced");
    for pair in tallies.chunks(2) {
        let rule = match (pair[0].allowed, pair[0].reordered > 0) {
            (true, true) => "allowed, seen",
            (true, false) => "allowed",
            (false, false) => "forbidden",
            (false, true) => "FORBIDDEN, SEEN",
        };
        let count =
            |fenced: usize, _, outcome: &String| pair[fenced].outcomes.get(outcome).map_or("-".into(), u32::to_string);
        row([title(&pair[0].fabric), pair[0].mode], &count, rule);
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        let is_text = index < 2 || index == 2 + outcomes[0].len();
        column.set_padding((2, 0));
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}
