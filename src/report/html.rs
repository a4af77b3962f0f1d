//! Renders a report as one page that needs no other file. Text from the user reaches the page only through the
//! template, which escapes it, and as JSON.

pub mod answer;
mod assumptions;
mod chart;
mod job;
mod run_charts;
pub mod runs;
pub mod scorecard;
pub mod sweep;
pub mod validation;

use askama::Template;

use self::chart::Chart;
use super::grid::Grid;
use crate::scenario::title;
use crate::study::fabrics;

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    /// The kind of report, such as `Comparison`.
    kind: &'static str,
    /// The lines that say what was simulated.
    subject: Vec<String>,
    headline: String,
    /// The few figures that stand out below the headline, each with its label.
    key_figures: Vec<(String, &'static str)>,
    /// The paragraphs below the headline that sum up the result.
    findings: Vec<String>,
    problems: Vec<String>,
    sections: Vec<Section>,
}

struct Section {
    title: String,
    blocks: Vec<Block>,
}

enum Block {
    Heading(String),
    Text(String),
    List(Vec<String>),
    Charts(Vec<Chart>),
    Table(Grid),
    /// A table that is hidden behind a summary line until the reader clicks that line.
    FoldedTable(String, Grid),
    /// Preformatted text that is hidden in the same way.
    FoldedCode(String, String),
}

impl Page {
    fn new(kind: &'static str, subject: Vec<String>, headline: String) -> Self {
        Self {
            kind,
            subject,
            headline,
            key_figures: Vec::new(),
            findings: Vec::new(),
            problems: Vec::new(),
            sections: Vec::new(),
        }
    }

    /// Adds a section. Blocks that have nothing to show are dropped, and so is a section that is left without blocks.
    fn section(&mut self, title: impl Into<String>, blocks: impl IntoIterator<Item = Block>) {
        let has_content = |block: &Block| match block {
            Block::List(items) => !items.is_empty(),
            Block::Charts(charts) => !charts.is_empty(),
            Block::Table(grid) | Block::FoldedTable(_, grid) => grid.has_body(),
            _ => true,
        };
        let blocks: Vec<Block> = blocks.into_iter().filter(has_content).collect();
        if !blocks.is_empty() {
            self.sections.push(Section { title: title.into(), blocks });
        }
    }

    pub fn into_html(self) -> String {
        self.render().expect("the template only prints text")
    }
}

/// A longer headline is set in smaller type.
const MAX_SHORT_HEADLINE: usize = 110;
const VERSION: &str = env!("CARGO_PKG_VERSION");
const STYLE: &str = include_str!("../../assets/report.css");
const SCRIPT: &str = include_str!("../../assets/report.js");
const ECHARTS: &str = include_str!("../../assets/echarts/echarts.min.js");
const NOTICES: [&str; 2] =
    [include_str!("../../assets/echarts/NOTICE"), include_str!("../../assets/echarts/LICENSE-d3")];

/// Lists the titles of the built-in fabrics, to each of which the page's script gives a fixed colour.
fn fabric_titles() -> String {
    Vec::from_iter(fabrics().map(title)).join(",")
}

/// Returns how many levels a row's label is indented by.
fn depth(label: &str) -> usize {
    ((label.len() - label.trim_start().len()) / 2).min(3)
}
