//! Arranges a sweep's points as curves: one key runs along the x axis, and each combination of the others is a curve.

use std::collections::{BTreeMap, BTreeSet};

use super::columns::FigureColumn;
use super::knee;
use crate::scenario::{canonical, numeric_value, title};
use crate::study::{PointStatus, SweepResults, SweepRow};

const FABRIC: &str = "pod.fabric";
const BATCH_KEYS: [&str; 2] = ["workload.batch", "workload.micro_batch"];

/// The points of a sweep that did all their work.
pub struct Curves<'a> {
    pub sweep: &'a SweepResults,
    /// The index of the key on the x axis.
    pub x_key: usize,
    /// Each value of that key with its position, in ascending order. Values that are not numbers count from 0.
    pub ticks: Vec<(f64, &'a str)>,
    pub is_numeric: bool,
    /// Whether the points are a job's decode, and the key is its batch.
    pub is_batch_of_decode: bool,
    /// The figure by which the points are ranked.
    pub measure: FigureColumn,
    pub curves: Vec<Curve<'a>>,
}

pub struct Curve<'a> {
    /// The values of the other keys, or nothing if there are none.
    pub name: String,
    /// Each point with its position, in ascending order.
    pub points: Vec<(f64, &'a SweepRow)>,
    /// The index of the point at which the measure has its knee.
    pub knee: Option<usize>,
}

impl<'a> Curves<'a> {
    pub fn of(sweep: &'a SweepResults) -> Self {
        let complete = Vec::from_iter(sweep.rows.iter().filter(|row| row.status == PointStatus::Ok));
        let is_decode = !complete.is_empty() && complete.iter().all(|row| row.cell("mode").to_string() == "decode");
        let is_batch = |key: usize| is_decode && BATCH_KEYS.contains(&canonical(&sweep.keys[key]).as_str());
        // Fabrics are best told apart by colour, and only numbers can have a knee.
        let suitability = |&key: &usize| {
            let values = distinct_values(sweep, key);
            let is_numeric = positions(&sweep.keys[key], &values).is_some();
            (values.len() > 1, is_batch(key), sweep.keys[key] != FABRIC, is_numeric && values.len() > 2, values.len())
        };
        let x_key = (0..sweep.keys.len()).max_by_key(suitability).expect("a sweep varies a key");

        let values = distinct_values(sweep, x_key);
        let numbers = positions(&sweep.keys[x_key], &values);
        let is_numeric = numbers.is_some();
        let numbers = numbers.unwrap_or_else(|| (0..values.len()).map(|index| index as f64).collect());
        let mut ticks = Vec::from_iter(numbers.into_iter().zip(values));
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let position_of = BTreeMap::from_iter(ticks.iter().map(|&(position, value)| (value, position)));

        let mut curves = Vec::new();
        let mut index_of = BTreeMap::new();
        for row in complete {
            let name = label(sweep, row, Some(x_key));
            let index = *index_of.entry(name.clone()).or_insert(curves.len());
            if index == curves.len() {
                curves.push(Curve { name, points: Vec::new(), knee: None });
            }
            curves[index].points.push((position_of[row.values[x_key].as_str()], row));
        }
        let measure = FigureColumn::measure(sweep);
        for curve in &mut curves {
            curve.points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let points: Option<Vec<_>> = curve.points.iter().map(|&(x, row)| Some((x, measure.read(row)?))).collect();
            curve.knee = points.filter(|_| is_numeric).and_then(|points| knee::find(&points));
        }
        Self { sweep, x_key, ticks, is_numeric, is_batch_of_decode: is_batch(x_key), measure, curves }
    }

    pub fn x_name(&self) -> &'a str {
        &self.sweep.keys[self.x_key]
    }

    /// Returns the point of the knee, if the sweep is one curve and that has a knee.
    pub fn only_knee(&self) -> Option<&'a SweepRow> {
        if let [only] = &self.curves[..] { only.knee_row() } else { None }
    }

    pub fn rows(&self) -> impl Iterator<Item = &'a SweepRow> {
        self.curves.iter().flat_map(|curve| &curve.points).map(|&(_, row)| row)
    }
}

impl<'a> Curve<'a> {
    pub fn knee_row(&self) -> Option<&'a SweepRow> {
        self.knee.map(|index| self.points[index].1)
    }
}

/// Returns the values of a row's varied keys, without the key at `omitted`.
pub fn label(sweep: &SweepResults, row: &SweepRow, omitted: Option<usize>) -> String {
    let mut parts = Vec::new();
    for (index, (key, value)) in sweep.keys.iter().zip(&row.values).enumerate() {
        if Some(index) != omitted {
            parts.push(match key.as_str() {
                FABRIC => title(value).into(),
                "pod.preset" | "workload.model" => value.clone(),
                _ => format!("{key} = {value}"),
            });
        }
    }
    parts.join(", ")
}

/// Returns each value of a key once, in the order of the rows.
fn distinct_values(sweep: &SweepResults, key: usize) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    sweep.rows.iter().map(|row| row.values[key].as_str()).filter(|&value| seen.insert(value)).collect()
}

/// Returns the values as numbers, if they all are. A seed only names a run, so its order means nothing.
fn positions(key: &str, values: &[&str]) -> Option<Vec<f64>> {
    values.iter().map(|value| numeric_value(key, value).filter(|_| key != "seed")).collect()
}
