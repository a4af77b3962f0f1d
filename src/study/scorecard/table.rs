//! The tables of a scorecard. The serialised types are the JSON format.

use serde::Serialize;

/// Each percentile is taken over at least this many operations, which leaves 20 of them beyond P99.9.
pub const SAMPLES: u64 = 20_000;

#[derive(Clone, Debug, Serialize)]
pub struct Section {
    pub title: &'static str,
    pub tables: Vec<ScoreTable>,
}

/// A table with a column for each fabric.
#[derive(Clone, Debug, Serialize)]
pub struct ScoreTable {
    pub title: String,
    /// The sentences that say how the figures were measured.
    pub method: String,
    /// The unit of the rows' `x`, if the rows are the points of a curve.
    pub axis: Option<Unit>,
    pub rows: Vec<Row>,
    /// Whether the table is only for reference. The terminal leaves such a table out, and a page folds it away.
    #[serde(skip)]
    pub is_detail: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub label: String,
    pub x: Option<f64>,
    pub unit: Unit,
    /// The figure of each fabric, or `None` if it has none.
    pub values: Vec<Option<f64>>,
}

/// The unit of a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Gbps,
    Bytes,
    Count,
    Share,
    Ratio,
    Ber,
    /// A large number that need not be whole, such as tokens a second.
    Number,
    /// Bytes of an accelerator's memory, which are shown in GiB.
    Memory,
    Usd,
    Watts,
}

impl ScoreTable {
    pub(super) fn new(
        title: impl Into<String>,
        method: impl Into<String>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Self {
        Self {
            title: title.into(),
            method: method.into(),
            axis: None,
            rows: rows.into_iter().collect(),
            is_detail: false,
        }
    }

    /// Makes the rows the points of a curve, with `points` as their `x`.
    pub(super) fn curve(self, axis: Unit, points: impl IntoIterator<Item = f64>) -> Self {
        let rows = self.rows.into_iter().zip(points).map(|(row, x)| Row { x: Some(x), ..row }).collect();
        Self { axis: Some(axis), rows, ..self }
    }

    pub(super) fn detail(self, is_detail: bool) -> Self {
        Self { is_detail, ..self }
    }
}
