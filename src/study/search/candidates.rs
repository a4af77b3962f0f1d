//! Assesses the layouts of a job, and keeps those that may be worth a run.
//!
//! There are too many combinations to assess them all. So every shape is first assessed with a few choices of its other
//! keys, and the promising shapes are then assessed with all of them.

use flitwise_workload::Mode;

use super::layout::{
    CONTEXT, DATA, Layout, MICRO_BATCH, PIPELINE, PLACEMENT, POD_SHARE, RECOMPUTE, SCHEDULE, SHARDING, TENSOR,
    VIRTUAL_STAGES,
};
use super::merit::{Merit, varied};
use super::numbers::divisors;
use super::serving;
use super::space::{Candidate, Rejection, Space, Tally};
use crate::study::{Options, parallel};

/// The number of shapes that are assessed with every choice of the other keys.
const PROMISING_SHAPES: usize = 48;
const MAX_VIRTUAL_STAGES: u64 = 8;

/// How many choices of a shape's other keys are assessed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Few,
    All,
}

/// Returns the candidates, with the best estimate first.
pub fn candidates(space: &Space, stage: &str, tally: &mut Tally, options: &Options) -> Vec<Candidate> {
    let assess = |shapes: &[Layout], depth: Depth, options: &Options| {
        parallel::map_as(stage, shapes, options, |shape, _| {
            let mut tally = Tally::default();
            (of_shape(space, shape, depth, &mut tally), tally)
        })
    };
    let mut shapes = space.shapes();
    let mut candidates = Vec::new();
    if shapes.len() > PROMISING_SHAPES {
        let first_look = assess(&shapes, Depth::Few, &options.part(0.0, 0.5));
        let all = ranked(space, first_look.iter().flat_map(|(of_shape, _)| of_shape.clone()).collect());
        let promising = varied(space, &all, PROMISING_SHAPES);
        let is_promising = |shape: &Layout| promising.iter().any(|candidate| candidate.layout.has_shape_of(shape));
        // The other shapes stay candidates, in case the runs show that the estimates have flattered the promising ones.
        for (_, (of_shape, tally_of_shape)) in shapes.iter().zip(first_look).filter(|(shape, _)| !is_promising(shape)) {
            candidates.extend(of_shape);
            tally.add(tally_of_shape);
        }
        shapes.retain(is_promising);
    }
    for (of_shape, tally_of_shape) in assess(&shapes, Depth::All, &options.part(0.5, 0.5)) {
        candidates.extend(of_shape);
        tally.add(tally_of_shape);
    }
    ranked(space, candidates)
}

/// Returns the first candidate that it comes upon.
pub fn any_candidate(space: &Space) -> Option<Candidate> {
    space.shapes().iter().find_map(|shape| of_shape(space, shape, Depth::Few, &mut Tally::default()).pop())
}

fn ranked(space: &Space, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    // Among equal estimates, the simplest layout is run first.
    candidates.sort_by_cached_key(|candidate| candidate.layout.complexity());
    candidates.sort_by(|a, b| Merit::estimated(space, b).total_cmp(&Merit::estimated(space, a)));
    candidates
}

/// Assesses the layouts of one shape.
fn of_shape(space: &Space, shape: &Layout, depth: Depth, tally: &mut Tally) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for layout in variants(space, shape, depth) {
        if space.has_free_batch() {
            candidates.extend(serving::largest_batch(space, &layout, 1.0, u64::MAX, tally));
        } else if space.job.mode == Mode::Decode {
            candidates.extend(space.assess(&layout, tally));
        } else {
            candidates.extend(growing_micro_batches(space, &layout, depth, tally));
        }
    }
    candidates
}

/// Lists a shape with each choice of the keys that have no order among their values.
fn variants(space: &Space, shape: &Layout, depth: Depth) -> Vec<Layout> {
    let job = space.job;
    let stages = shape.count(PIPELINE);
    let mut layouts = vec![shape.clone()];
    let mut vary = |each: &dyn Fn(&Layout) -> Vec<Layout>| layouts = layouts.iter().flat_map(each).collect();
    if job.mode == Mode::Training {
        if stages > 1 {
            vary(&|layout| job.vary(layout, SCHEDULE, ["1f1b", "zero-bubble", "dualpipe"]));
        }
        if stages > 1 && depth == Depth::All {
            // The embedding and the output can each have a chunk to themselves.
            let max = MAX_VIRTUAL_STAGES.min((job.layers + 2) / stages);
            vary(&|layout| job.vary(layout, VIRTUAL_STAGES, 1..=max));
        }
        if shape.count(DATA) * shape.count(CONTEXT) > 1 {
            vary(&|layout| job.vary(layout, SHARDING, ["optimizer", "full"]));
        }
    }
    // A pod that has room for several ranks of a layer can hold either replicas or stages.
    let has_room = shape.count(POD_SHARE) > shape.count(TENSOR);
    let has_choice = has_room && stages > 1 && shape.count(DATA) * shape.count(CONTEXT) > 1 && space.size.pods > 1;
    if has_choice && depth == Depth::All && !job.is_given(PLACEMENT) {
        let stages_together = vec!["tensor", "pipeline", "data"];
        vary(&|layout| vec![layout.clone(), layout.with(PLACEMENT, stages_together.clone())]);
    }
    layouts
}

/// Assesses a layout with ever larger micro-batches, until they no longer fit or no longer help.
fn growing_micro_batches(space: &Space, layout: &Layout, depth: Depth, tally: &mut Tally) -> Vec<Candidate> {
    let replica_batch = (space.batch.unwrap_or(1) / layout.count(DATA).max(1)).max(1);
    let mut sizes = divisors(replica_batch);
    sizes.dedup_by(|size, smaller| 2 * *size < 3 * *smaller);
    if depth == Depth::Few {
        sizes.truncate(1);
    }
    let mut candidates: Vec<Candidate> = Vec::new();
    for layout in space.job.vary(layout, MICRO_BATCH, sizes) {
        let Some(candidate) = with_least_recomputation(space, &layout, tally) else { break };
        let helps = candidates.last().is_none_or(|smaller| candidate.estimate_ns < smaller.estimate_ns);
        candidates.push(candidate);
        if !helps {
            break;
        }
    }
    candidates
}

/// Assesses a layout with as little recomputation as lets it fit, since more is never quicker.
fn with_least_recomputation(space: &Space, layout: &Layout, tally: &mut Tally) -> Option<Candidate> {
    if space.job.mode != Mode::Training {
        return space.assess(layout, tally).ok();
    }
    let layouts = space.job.vary(layout, RECOMPUTE, ["none", "selective", "full"]);
    let mut outcomes = layouts.iter().map(|layout| space.assess(layout, tally));
    outcomes.find(|outcome| !matches!(outcome, Err(Rejection::TooLarge)))?.ok()
}
