//! Chooses the batch of a layout in decode, where a larger batch gives more tokens a second and slower ones.

use super::layout::{BATCH, DATA, Layout, MICRO_BATCH, PIPELINE};
use super::numbers::powers_of_two;
use super::space::{Candidate, Space, Tally};

/// No micro-batch is larger than this.
const MAX_MICRO_BATCH: u64 = 1 << 16;
/// The most powers of two among the micro-batches of a curve.
const MAX_CURVE_POINTS: usize = 9;

/// Returns a layout in which each stage of each replica works on so many sequences.
pub fn with_micro_batch(layout: &Layout, micro_batch: u64) -> Layout {
    let batch = micro_batch * layout.count(DATA) * layout.count(PIPELINE);
    layout.with(MICRO_BATCH, micro_batch).with(BATCH, batch)
}

/// Gives a layout the largest micro-batch up to `max` that fits in memory, and whose estimate is within the limit once
/// it is multiplied by `correction`. If no micro-batch is within the limit, it takes the smallest. `tally` counts the
/// layout once, whatever the number of batches that it is assessed with.
pub fn largest_batch(
    space: &Space,
    layout: &Layout,
    correction: f64,
    max: u64,
    tally: &mut Tally,
) -> Option<Candidate> {
    let smallest = space.assess(&with_micro_batch(layout, 1), tally).ok()?;
    let is_quick_enough = |estimate_ns: f64| space.max_tpot_ns.is_none_or(|limit| correction * estimate_ns <= limit);
    if !is_quick_enough(smallest.estimate_ns) {
        return Some(smallest);
    }
    let mut largest = smallest;
    let mut too_large = max.min(MAX_MICRO_BATCH) + 1;
    loop {
        let known = largest.layout.count(MICRO_BATCH);
        if known + 1 >= too_large {
            return Some(largest);
        }
        // Halving the range on a logarithmic scale takes fewer steps, since most batches are small.
        let middle = (known * too_large).isqrt().max(known + 1);
        match space.assess(&with_micro_batch(layout, middle), &mut Tally::default()) {
            Ok(candidate) if is_quick_enough(candidate.estimate_ns) => largest = candidate,
            _ => too_large = middle,
        }
    }
}

/// Lists a layout with ever larger batches, of which the last is the largest that fits in memory.
pub fn growing_batches(space: &Space, layout: &Layout) -> Vec<Candidate> {
    let Some(largest) = largest_batch(space, layout, 0.0, u64::MAX, &mut Tally::default()) else { return Vec::new() };
    let powers = Vec::from_iter(powers_of_two(largest.layout.count(MICRO_BATCH) - 1));
    // The smallest batches differ least, so those after the first are left out of a long curve.
    let left_out = 1..=powers.len().saturating_sub(MAX_CURVE_POINTS);
    let sizes = powers.into_iter().enumerate().filter(|(index, _)| !left_out.contains(index));
    let assess = |(_, size)| space.assess(&with_micro_batch(layout, size), &mut Tally::default()).ok();
    sizes.filter_map(assess).chain([largest]).collect()
}
