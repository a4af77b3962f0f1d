//! The order of an iteration's compute and collectives under each parallelism, as ASTRA-sim 1.0 and SimAI run it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::iteration::Pass::{Forward, InputGradient, WeightGradient};
use super::iteration::{Cell, Iteration, Parallelism, Pass};
use crate::collective_kind::Collective;

/// One thing that a rank does in an iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Compute(Cell),
    /// Runs a cell's collective, and waits for it.
    Run(Cell),
    /// Starts a cell's collective in the background.
    Start(Cell),
    /// Makes the next compute wait for a collective that was started in the background.
    Wait(Cell),
    /// Waits for a message from the stage before this one in a direction.
    Receive(Direction),
    /// Starts a message to the next stage in a direction.
    Send(Direction),
}

/// The two ways through the rows, and through the stages of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    pub fn reversed(self) -> Self {
        match self {
            Self::Forward => Self::Backward,
            Self::Backward => Self::Forward,
        }
    }
}

/// Returns the cells whose collectives are started by some action.
pub fn started(actions: &[Action]) -> BTreeSet<Cell> {
    let cell = |action: &Action| match *action {
        Action::Run(cell) | Action::Start(cell) => Some(cell),
        Action::Compute(_) | Action::Wait(_) | Action::Receive(_) | Action::Send(_) => None,
    };
    actions.iter().filter_map(cell).collect()
}

/// Returns the cells whose compute is run by some action.
pub fn computed(actions: &[Action]) -> BTreeSet<Cell> {
    let cell = |action: &Action| match *action {
        Action::Compute(cell) => Some(cell),
        Action::Run(_) | Action::Start(_) | Action::Wait(_) | Action::Receive(_) | Action::Send(_) => None,
    };
    actions.iter().filter_map(cell).collect()
}

fn compute(row: usize, pass: Pass) -> Action {
    Action::Compute(Cell { row, pass })
}

fn run(row: usize, pass: Pass) -> Action {
    Action::Run(Cell { row, pass })
}

fn start(row: usize, pass: Pass) -> Action {
    Action::Start(Cell { row, pass })
}

fn wait(row: usize, pass: Pass) -> Action {
    Action::Wait(Cell { row, pass })
}

impl Iteration {
    /// Lists what a rank does in one iteration without a pipeline, in order.
    pub(super) fn actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        self.add_pass(Direction::Forward, 0..self.rows.len(), &mut actions);
        self.add_pass(Direction::Backward, 0..self.rows.len(), &mut actions);
        actions
    }

    /// Adds the actions of one pass through some rows.
    pub(super) fn add_pass(&self, direction: Direction, rows: Range<usize>, actions: &mut Vec<Action>) {
        match direction {
            Direction::Forward => rows.for_each(|row| self.forward(row, actions)),
            Direction::Backward => rows.rev().for_each(|row| self.backward(row, actions)),
        }
    }

    fn forward(&self, row: usize, actions: &mut Vec<Action>) {
        if self.header.parallelism == Parallelism::Micro {
            // Each row is a measurement of its own, with no compute.
            actions.push(run(row, WeightGradient));
            return;
        }
        // The row's weights must have their gradient from the iteration before.
        actions.extend([wait(row, WeightGradient), compute(row, Forward)]);
        match self.header.parallelism {
            Parallelism::Data => {}
            Parallelism::Dlrm | Parallelism::DlrmEnhanced => {
                // Row 0 is the embedding table. Its all-to-all overlaps the bottom MLP, and the top MLP needs the
                // result.
                let call = self.work(Cell { row, pass: Forward }).call;
                if row == 0 && call.is_some_and(|call| call.collective == Collective::AllToAll) {
                    actions.push(start(0, Forward));
                }
                if row == self.header.last_bottom_row {
                    actions.push(wait(0, Forward));
                }
            }
            _ => actions.push(run(row, Forward)),
        }
    }

    fn backward(&self, row: usize, actions: &mut Vec<Action>) {
        let parallelism = self.header.parallelism;
        match parallelism {
            Parallelism::Micro | Parallelism::Inference => {}
            Parallelism::Data | Parallelism::Dlrm | Parallelism::DlrmEnhanced => {
                actions.extend([compute(row, WeightGradient), start(row, WeightGradient)]);
                if row > 0 {
                    actions.push(compute(row, InputGradient));
                }
                if parallelism != Parallelism::Data && row == self.header.last_bottom_row + 1 {
                    actions.push(start(0, InputGradient));
                }
                if parallelism == Parallelism::Dlrm && row == 0 {
                    actions.push(wait(0, InputGradient));
                }
            }
            Parallelism::Model | Parallelism::DataModel | Parallelism::ModelData | Parallelism::Customized => {
                actions.push(compute(row, InputGradient));
                if row > 0 {
                    actions.push(start(row, InputGradient));
                }
                actions.push(compute(row, WeightGradient));
                if parallelism != Parallelism::Model {
                    actions.push(start(row, WeightGradient));
                }
                actions.push(wait(row, InputGradient));
            }
            Parallelism::Transformer | Parallelism::TransformerWithRecomputation => {
                if let Some(&checkpoint) = self.header.recomputations.get(&row) {
                    for earlier in checkpoint..row {
                        actions.extend([compute(earlier, Forward), run(earlier, Forward)]);
                    }
                }
                actions.extend([compute(row, InputGradient), run(row, InputGradient)]);
                actions.extend([compute(row, WeightGradient), start(row, WeightGradient)]);
            }
        }
    }
}
