//! Finds the rows of each micro-batch. A file repeats them `ga` times, and does not say where they begin.

use std::ops::Range;

use flitwise_base::support::text::counted;

use super::iteration::{Iteration, Pass, Row};

/// The most rows that stand before and after those of the micro-batches. AICB writes about 14.
const MAX_OTHER_ROWS: usize = 64;

/// The rows that belong to micro-batches, and how they divide.
pub struct MicroBatches {
    pub rows: Range<usize>,
    pub count: usize,
}

impl MicroBatches {
    /// Takes the longest run of names that repeats `ga` times. `notes` receives what is guessed if there is none.
    pub fn find(iteration: &Iteration, notes: &mut Vec<String>) -> Self {
        let rows = &iteration.rows;
        let count = iteration.header.micro_batches;
        if count == 1 {
            return Self { rows: rows_of_only_micro_batch(rows, iteration.header.is_inference), count };
        }
        if let Some(repeated) = repeated_rows(rows, count) {
            return Self { rows: repeated, count };
        }
        let count_that_fits = count.min(rows.len());
        notes.push(format!(
            "the names of its rows do not repeat for `ga: {count}`, so the rows are divided evenly into {}",
            match count_that_fits {
                1 => "1 micro-batch".into(),
                count => format!("{count} micro-batches"),
            }
        ));
        Self { rows: 0..rows.len(), count: count_that_fits }
    }

    /// Returns the number of virtual stages that a micro-batch's rows can be divided into, which is at most `wanted`.
    pub fn virtual_stages(&self, wanted: usize, notes: &mut Vec<String>) -> usize {
        let rows = self.rows.len() / self.count;
        if wanted > rows {
            notes.push(format!(
                "a micro-batch has only {}, so `vpp: {wanted}` is taken as {rows}",
                counted(rows, "row")
            ));
        }
        wanted.min(rows)
    }

    /// Returns the rows of one of the `chunks` of a micro-batch.
    pub fn rows_of(&self, micro_batch: usize, chunk: usize, chunks: usize) -> Range<usize> {
        part(part(self.rows.clone(), micro_batch, self.count), chunk, chunks)
    }
}

/// Returns one of so many parts of a range, which are as even as can be.
fn part(whole: Range<usize>, index: usize, parts: usize) -> Range<usize> {
    let start_of = |index: usize| whole.start + (index * whole.len() + parts / 2) / parts;
    start_of(index)..start_of(index + 1)
}

/// Returns the rows from the first that has a forward pass. In training, they end with the last that has a backward
/// pass. The rows before them reduce the gradients, and those after them stand for the optimiser.
fn rows_of_only_micro_batch(rows: &[Row], is_inference: bool) -> Range<usize> {
    let start = rows.iter().position(|row| !row.forward.is_placeholder()).unwrap_or(0);
    let has_backward_pass = |row: &Row| !row.input_gradient.is_placeholder() || !row.weight_gradient.is_placeholder();
    match rows[start..].iter().rposition(has_backward_pass) {
        Some(last) if !is_inference => start..start + last + 1,
        _ => start..rows.len(),
    }
}

/// Returns the longest range that consists of `count` runs of rows with the same names, if it holds at least half of
/// the compute. Only the names must repeat, since AICB gives some rows other times in the first micro-batch.
fn repeated_rows(rows: &[Row], count: usize) -> Option<Range<usize>> {
    let min_period = rows.len().saturating_sub(MAX_OTHER_ROWS).div_ceil(count).max(1);
    for period in (min_period..=rows.len() / count).rev() {
        let length = period * count;
        for start in 0..=rows.len() - length {
            let range = start..start + length;
            let candidate = &rows[range.clone()];
            let repeats = candidate.iter().zip(&candidate[period..]).all(|(earlier, later)| earlier.name == later.name);
            if repeats && 2.0 * compute(candidate) >= compute(rows) {
                return Some(range);
            }
        }
    }
    None
}

fn compute(rows: &[Row]) -> f64 {
    rows.iter().flat_map(|row| Pass::ALL.map(|pass| row.work(pass).compute.as_nanos())).sum()
}
