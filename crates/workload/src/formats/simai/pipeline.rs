//! The order in which a stage of a pipeline runs the rows, with its messages to the other stages.
//!
//! The schedule is Megatron-LM's [`Interleaving`]. The rows of a micro-batch are divided into `vpp` chunks.

use super::iteration::{Iteration, Parallelism};
use super::layout::RankLayout;
use super::micro_batches::MicroBatches;
use super::order::{Action, Direction};
use crate::interleaving::{Interleaving, Visit};

/// The nodes that the messages of one chunk add to a stage: a receive and a send in each direction.
const MESSAGES_PER_CHUNK: usize = 4;

/// How the rows of a file pass through its stages.
pub struct Pipeline {
    stages: usize,
    micro_batches: MicroBatches,
    chunks: usize,
    has_backward_messages: bool,
}

impl Pipeline {
    /// Returns `None` if the file has one stage, or stages that cannot form a pipeline. `notes` receives what is
    /// guessed.
    pub fn of(iteration: &Iteration, layout: &RankLayout, notes: &mut Vec<String>) -> Option<Self> {
        let header = &iteration.header;
        let stages = header.stages as usize;
        if stages == 1 {
            return None;
        }
        let obstacle = match header.parallelism {
            Parallelism::Micro | Parallelism::Dlrm | Parallelism::DlrmEnhanced => {
                Some(format!("{} has no pipeline", header.parallelism.name()))
            }
            _ => layout.has_experts_across_stages().then(|| "its expert groups span the stages".into()),
        };
        if let Some(obstacle) = obstacle {
            notes.push(format!(
                "{obstacle}, so each of its {stages} stages runs the rows at once, with no messages and no bubble"
            ));
            return None;
        }
        if header.message_bytes == 0 {
            notes.push("the header gives no size in `pp_comm`, so the messages between stages are empty".into());
        }
        let micro_batches = MicroBatches::find(iteration, notes);
        let chunks = micro_batches.virtual_stages(header.virtual_stages, notes);
        let is_inference = header.is_inference || header.parallelism == Parallelism::Inference;
        Some(Self { stages, micro_batches, chunks, has_backward_messages: !is_inference })
    }

    /// Returns the most messages that a stage sends and receives in an iteration.
    pub fn messages(&self) -> usize {
        MESSAGES_PER_CHUNK * self.chunks * self.micro_batches.count
    }

    /// Lists what a rank of one stage does in one iteration, in order. The rows that belong to no micro-batch run once:
    /// those at the top of the file first and last, and those at its end after the last micro-batch.
    pub fn actions(&self, iteration: &Iteration, stage: usize) -> Vec<Action> {
        let top = 0..self.micro_batches.rows.start;
        let end = self.micro_batches.rows.end..iteration.rows.len();
        let mut actions = Vec::new();
        iteration.add_pass(Direction::Forward, top.clone(), &mut actions);
        let order = Interleaving { stages: self.stages, chunks: self.chunks, micro_batches: self.micro_batches.count };
        let visits = order.visits();
        let warm_up = if self.has_backward_messages { order.warm_up(stage, false) } else { visits.len() };
        for index in 0..visits.len() + warm_up {
            if let Some(&visit) = visits.get(index) {
                self.add_visit(iteration, stage, Direction::Forward, visit, &mut actions);
            }
            if let Some(index) = index.checked_sub(warm_up) {
                self.add_visit(iteration, stage, Direction::Backward, visits[index], &mut actions);
            }
        }
        iteration.add_pass(Direction::Forward, end.clone(), &mut actions);
        iteration.add_pass(Direction::Backward, end, &mut actions);
        iteration.add_pass(Direction::Backward, top, &mut actions);
        actions
    }

    fn add_visit(
        &self,
        iteration: &Iteration,
        stage: usize,
        direction: Direction,
        visit: Visit,
        actions: &mut Vec<Action>,
    ) {
        let (earlier_stages, chunk) = match direction {
            Direction::Forward => (stage, visit.earlier_chunks),
            Direction::Backward => (self.stages - 1 - stage, self.chunks - 1 - visit.earlier_chunks),
        };
        let has_messages = direction == Direction::Forward || self.has_backward_messages;
        let place = visit.earlier_chunks * self.stages + earlier_stages;
        if has_messages && place > 0 {
            actions.push(Action::Receive(direction));
        }
        iteration.add_pass(direction, self.micro_batches.rows_of(visit.micro_batch, chunk, self.chunks), actions);
        if has_messages && place + 1 < self.chunks * self.stages {
            actions.push(Action::Send(direction));
        }
    }
}
