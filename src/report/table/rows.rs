//! Builds a table that has a column for each run.

use crate::report::grid::Grid;
use crate::study::Figures;

pub struct Rows<'a> {
    pub runs: &'a [&'a Figures],
    grid: Grid,
}

impl<'a> Rows<'a> {
    /// Starts a table whose header names the fabric of each run. There must be at least one run.
    pub fn new(runs: &'a [&'a Figures]) -> Self {
        Self { runs, grid: Grid::new("", runs.iter().map(|run| run.title())) }
    }

    /// Returns the first run. Its workloads, phases and faults are those of all the runs.
    pub fn first(&self) -> &'a Figures {
        self.runs[0]
    }

    pub fn any(&self, test: impl Fn(&Figures) -> bool) -> bool {
        self.runs.iter().any(|run| test(run))
    }

    pub fn section(&mut self, title: &str) {
        self.grid.section(title);
    }

    /// Adds a row with the `cell` of each run.
    pub fn row<T: ToString>(&mut self, label: &str, cell: impl Fn(&Figures) -> T) {
        self.grid.row(label, self.runs.iter().map(|run| cell(run).to_string()));
    }

    pub fn into_grid(self) -> Grid {
        self.grid
    }
}
