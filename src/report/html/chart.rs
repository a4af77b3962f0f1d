//! Describes charts. The page's script turns each description into options for ECharts that suit the screen's width.

use serde::Serialize;

use crate::study::Unit;

pub struct Chart {
    pub title: String,
    pub caption: String,
    /// Whether the chart takes the full width of the page, and not half of it.
    pub is_wide: bool,
    plot: Plot,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Plot {
    /// A bar for each label. The bars of a single series are coloured by their labels, and several series are stacked.
    Bars { unit: Unit, labels: Vec<String>, series: Vec<Series<Option<f64>>> },
    /// A line for each series.
    Lines { x: Axis, y: Axis, series: Vec<Series<(f64, Option<f64>)>>, has_dots: bool },
    /// Dots that can have labels. Those of one series share a colour, and a line if they `are_joined`.
    Dots { x: Axis, y: Axis, series: Vec<Series<Dot>>, are_joined: bool },
    /// A heat map with a row for each series. `x` says what the columns are.
    Heat { unit: Unit, x: &'static str, columns: Vec<String>, series: Vec<Series<Option<f64>>> },
}

#[derive(Serialize)]
pub struct Series<T> {
    pub name: String,
    pub data: Vec<T>,
}

#[derive(Serialize)]
pub struct Dot {
    pub x: f64,
    pub y: f64,
    /// The text beside the dot, which is left out where it would cover another.
    pub label: String,
    /// The text that the dot's tooltip starts with.
    pub note: String,
    /// Whether a ring picks the dot out.
    pub is_ringed: bool,
}

#[derive(Serialize)]
pub struct Axis {
    pub name: String,
    pub unit: Unit,
    pub is_log: bool,
    /// The positions that have a label, with those labels, if they are not to be round values of the unit.
    pub ticks: Vec<(f64, String)>,
    /// The named positions at which a dashed line crosses the axis.
    pub marks: Vec<(f64, String)>,
}

impl Axis {
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        Self { name: name.into(), unit, is_log: false, ticks: Vec::new(), marks: Vec::new() }
    }

    #[must_use]
    pub fn log(self, is_log: bool) -> Self {
        Self { is_log, ..self }
    }
}

impl<T> Series<T> {
    pub fn new(name: impl Into<String>, data: impl IntoIterator<Item = T>) -> Self {
        Self { name: name.into(), data: data.into_iter().collect() }
    }
}

impl Plot {
    /// Makes lines with a dot at each point, for points that were simulated one by one.
    pub fn curves(x: Axis, y: Axis, series: impl IntoIterator<Item = Series<(f64, Option<f64>)>>) -> Self {
        Self::Lines { x, y, series: series.into_iter().collect(), has_dots: true }
    }
}

impl Chart {
    pub fn new(title: impl Into<String>, caption: impl Into<String>, plot: Plot) -> Self {
        Self { title: title.into(), caption: caption.into(), is_wide: false, plot }
    }

    #[must_use]
    pub fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    pub fn json(&self) -> String {
        serde_json::to_string(&self.plot).expect("a plot is plain data")
    }
}
