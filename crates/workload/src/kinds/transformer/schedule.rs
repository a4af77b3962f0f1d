//! The order in which a stage of a pipeline runs its passes.

use std::collections::VecDeque;

use super::keys::Schedule;
use super::layout::Layout;
use crate::interleaving::Interleaving;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PassKind {
    Forward,
    Backward,
    /// The part of a backward pass that the stage before waits for.
    InputGradients,
    /// The rest of a backward pass.
    WeightGradients,
}

/// The pass of one micro-batch through one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pass {
    pub kind: PassKind,
    pub chunk: u32,
    /// Whether the micro-batch has entered the pipeline at its last stage, as half of DualPipe's do.
    pub is_mirrored: bool,
}

/// A pass, or a forward and a backward pass that do not depend on each other and so can run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    One(Pass),
    Two { forward: Pass, backward: Pass },
}

impl Turn {
    pub fn passes(self) -> impl Iterator<Item = Pass> {
        match self {
            Self::One(pass) => [Some(pass), None],
            Self::Two { forward, backward } => [Some(forward), Some(backward)],
        }
        .into_iter()
        .flatten()
    }
}

impl Pass {
    fn of(kind: PassKind, chunk: u32) -> Self {
        Self { kind, chunk, is_mirrored: false }
    }
}

/// Lists a stage's turns in a step of inference.
pub fn inference(stage: u32, micro_batches: u32) -> Vec<Turn> {
    vec![Turn::One(Pass::of(PassKind::Forward, stage)); micro_batches as usize]
}

/// Lists a stage's turns in a step of training with so many micro-batches. `pairs_passes` asks 1F1B for turns of two.
pub fn training(layout: &Layout, stage: u32, micro_batches: u32, pairs_passes: bool) -> Vec<Turn> {
    match layout.schedule {
        Schedule::OneForwardOneBackward => one_forward_one_backward(layout, stage, micro_batches, pairs_passes),
        Schedule::ZeroBubble => zero_bubble(layout, stage, micro_batches),
        Schedule::DualPipe => dual_pipe(layout, stage, micro_batches),
    }
}

/// Lists enough forward passes to fill the pipeline, then one forward and one backward pass in turn, and then the
/// remaining backward passes.
fn one_forward_one_backward(layout: &Layout, stage: u32, micro_batches: u32, pairs_passes: bool) -> Vec<Turn> {
    let chunks = layout.chunks_of(stage);
    let order =
        Interleaving { stages: layout.stages as usize, chunks: chunks.len(), micro_batches: micro_batches as usize };
    let mut forwards = Vec::new();
    let mut backwards = Vec::new();
    for visit in order.visits() {
        forwards.push(Pass::of(PassKind::Forward, chunks[visit.earlier_chunks]));
        backwards.push(Pass::of(PassKind::Backward, chunks[chunks.len() - 1 - visit.earlier_chunks]));
    }

    let warm_up = order.warm_up(stage as usize, pairs_passes);
    let (warm_up, steady) = forwards.split_at(warm_up.min(forwards.len()));
    let mut turns = Vec::from_iter(warm_up.iter().copied().map(Turn::One));
    for (&forward, &backward) in steady.iter().zip(&backwards) {
        if pairs_passes {
            turns.push(Turn::Two { forward, backward });
        } else {
            turns.extend([Turn::One(forward), Turn::One(backward)]);
        }
    }
    turns.extend(backwards[steady.len()..].iter().copied().map(Turn::One));
    turns
}

/// Lists the passes of 1F1B, but puts off the gradients of the weights by as many micro-batches as there are stages
/// before this one. Those gradients then fill the time in which the pipeline drains. This is the schedule ZB-H1 of
/// arXiv 2401.10241.
fn zero_bubble(layout: &Layout, stage: u32, micro_batches: u32) -> Vec<Turn> {
    let weight_gradients = Turn::One(Pass::of(PassKind::WeightGradients, stage));
    let mut turns = Vec::new();
    let mut put_off = 0;
    for pass in one_forward_one_backward(layout, stage, micro_batches, false).into_iter().flat_map(Turn::passes) {
        if pass.kind == PassKind::Forward {
            turns.push(Turn::One(pass));
            continue;
        }
        turns.push(Turn::One(Pass { kind: PassKind::InputGradients, ..pass }));
        if put_off < stage {
            put_off += 1;
        } else {
            turns.push(weight_gradients);
        }
    }
    turns.extend([weight_gradients].repeat(put_off as usize));
    turns
}

/// Lists the passes of DeepSeek's DualPipe, in which half of the micro-batches enter at each end of the pipeline.
///
/// A stage has an *early* chunk for the micro-batches that enter at the nearer end, and a *late* one for the others.
fn dual_pipe(layout: &Layout, stage: u32, micro_batches: u32) -> Vec<Turn> {
    let depth = stage.min(layout.mirror(stage));
    let to_middle = layout.stages / 2 - 1 - depth;
    let early = Pass { kind: PassKind::Forward, chunk: depth, is_mirrored: stage != depth };
    let late = Pass { kind: PassKind::Forward, chunk: layout.mirror(depth), is_mirrored: stage == depth };
    let mut list = TurnList::default();

    // The pipeline fills.
    for _ in 0..2 * to_middle {
        list.forward(early);
    }
    for _ in 0..=depth {
        list.forward(early);
        list.forward(late);
    }
    for _ in 0..to_middle {
        list.input_gradients(late);
        list.weight_gradients();
        list.forward(late);
    }

    // Each forward pass runs beside a backward pass of the other chunk.
    for round in 0..micro_batches / 2 + depth + 1 - layout.stages {
        if round == 0 && to_middle == 0 {
            list.forward(early);
            list.backward(late);
        } else {
            list.both(early, late);
        }
        list.both(late, early);
    }

    // The pipeline drains, and ever more gradients of weights are put off to fill its gaps.
    for _ in 0..to_middle {
        list.backward(late);
        list.both(late, early);
    }
    for (index, pass) in (0..2 * (depth + 1)).zip([late, early].into_iter().cycle()) {
        if index <= depth {
            list.backward(pass);
        } else {
            list.input_gradients(pass);
        }
    }
    for _ in 0..to_middle {
        list.weight_gradients();
        list.input_gradients(early);
    }
    for _ in 0..=depth {
        list.weight_gradients();
    }
    list.turns
}

/// The turns of a stage so far. Each method takes a forward pass, and adds a pass of its own kind through that chunk.
#[derive(Default)]
struct TurnList {
    turns: Vec<Turn>,
    /// The gradients of weights that have been put off.
    put_off: VecDeque<Pass>,
}

impl TurnList {
    fn forward(&mut self, pass: Pass) {
        self.turns.push(Turn::One(pass));
    }

    fn backward(&mut self, pass: Pass) {
        self.turns.push(Turn::One(Pass { kind: PassKind::Backward, ..pass }));
    }

    fn both(&mut self, forward: Pass, backward: Pass) {
        self.turns.push(Turn::Two { forward, backward: Pass { kind: PassKind::Backward, ..backward } });
    }

    fn input_gradients(&mut self, pass: Pass) {
        self.turns.push(Turn::One(Pass { kind: PassKind::InputGradients, ..pass }));
        self.put_off.push_back(Pass { kind: PassKind::WeightGradients, ..pass });
    }

    /// Adds the gradients of weights that have been put off for the longest.
    fn weight_gradients(&mut self) {
        self.turns.extend(self.put_off.pop_front().map(Turn::One));
    }
}
