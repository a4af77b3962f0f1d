//! A closed form for the time of a step, by which a search ranks layouts and a job chooses whether to overlap.

use std::collections::BTreeMap;

use super::job::Job;
use super::kernels::Compute;
use super::keys::{Overlap, Schedule};
use super::operations::{Call, Communicator, Follower, Operation, Operations, Walk};
use super::schedule::{Pass, PassKind};
use super::stage::{Position, StageWriter};
use crate::job::Mode;

/// Follows operations by the estimates of their calls. Each group runs one call at a time.
#[derive(Default)]
struct Clock {
    free_at: BTreeMap<Communicator, f64>,
}

impl Follower for Clock {
    type Instant = f64;

    fn compute(&mut self, compute: Compute, after: &f64) -> f64 {
        after + compute.time
    }

    fn call(&mut self, call: Call, after: &f64) -> f64 {
        // A dispatch and a combine need the same links.
        let group = if call.communicator == Communicator::Combine { Communicator::Dispatch } else { call.communicator };
        let free_at = self.free_at.entry(group).or_default();
        *free_at = free_at.max(*after) + call.estimate;
        *free_at
    }

    fn later(&self, one: &f64, other: &f64) -> f64 {
        one.max(*other)
    }
}

/// The picoseconds that one stage takes for one micro-batch through each of its chunks.
#[derive(Clone, Copy, Default)]
struct StageTimes {
    /// The time in the middle of the step.
    steady: f64,
    /// The time of its passes one after another, and the part of that for the gradients of the weights.
    apart: f64,
    weight_gradients: f64,
    /// What the start and the end of a step add to its first and its last micro-batch.
    ends: f64,
}

impl Job {
    /// Estimates the picoseconds of a step.
    pub fn estimate(&self) -> f64 {
        let layout = &self.layout;
        let writer = StageWriter::new(self);
        let stages = Vec::from_iter((0..layout.stages).map(|stage| self.stage_times(&writer, stage)));
        let slowest = stages.iter().copied().max_by(|a, b| a.steady.total_cmp(&b.steady)).unwrap_or_default();
        let copies = f64::from(layout.chunk_copies());
        let through_all = stages.iter().map(|stage| stage.apart).sum::<f64>() / copies;
        let busy = f64::from(layout.micro_batches) * slowest.steady / copies;
        if self.work.mode == Mode::Decode {
            return busy.max(through_all);
        }

        let others = through_all - slowest.apart / copies;
        let put_off = f64::from(layout.stages - 1) * slowest.weight_gradients / copies;
        let bubble = match layout.schedule {
            Schedule::OneForwardOneBackward => others / f64::from(layout.virtual_stages),
            Schedule::ZeroBubble => (others - 2.0 * put_off).max(0.0),
            // A turn of two passes and a backward pass take 5/3 of one forward and one backward pass.
            Schedule::DualPipe => {
                let of_all_stages = (5.0 / 3.0 * others - 3.0 * put_off).max(0.0);
                of_all_stages * (0.5 - 1.0 / f64::from(layout.stages))
            }
        };
        // The passes that fill and drain the pipeline have no partners, and too few micro-batches cannot fill it.
        let unpaired = f64::from(layout.micro_batches.min(layout.stages)) * (slowest.apart - slowest.steady) / copies;
        (busy + bubble + unpaired.max(0.0)).max(through_all) + stages[0].ends
    }

    fn stage_times(&self, writer: &StageWriter, stage: u32) -> StageTimes {
        let chunks = self.layout.chunks_of(stage);
        let time_of = |turns: &[&[&Operations]]| {
            let mut walk = Walk::new(Clock::default(), 0.0);
            for passes in turns {
                writer.run(&mut walk, passes);
            }
            walk.run(&[Operation::Join]);
            walk.now
        };
        let pass = |kind, chunk, position| writer.pass(Pass { kind, chunk, is_mirrored: false }, position);
        let mut times = StageTimes::default();
        for &chunk in &chunks {
            let forward = pass(PassKind::Forward, chunk, Position::default());
            if self.work.mode != Mode::Training {
                times.steady += time_of(&[&[&forward]]);
                times.apart = times.steady;
                continue;
            }
            let backward = pass(PassKind::Backward, chunk, Position::default());
            let apart = time_of(&[&[&forward], &[&backward]]);
            times.apart += apart;
            times.steady += if self.overlaps(Overlap::Expert) { time_of(&[&[&forward, &backward]]) } else { apart };
            if self.layout.schedule != Schedule::OneForwardOneBackward {
                times.weight_gradients += time_of(&[&[&pass(PassKind::WeightGradients, chunk, Position::default())]]);
            }
            // The other stages hide the start and the end of their steps in the bubble, and so does a later chunk.
            if chunk == 0 && stage == 0 {
                let only = Position { is_first: true, is_last: true };
                let [first, last] = [PassKind::Forward, PassKind::Backward].map(|kind| pass(kind, chunk, only));
                let [prologue, epilogue] = [writer.prologue(&[chunk]), writer.epilogue(stage)];
                times.ends = time_of(&[&[&prologue], &[&first], &[&last], &[&epilogue]]) - apart;
            }
        }
        times
    }
}
