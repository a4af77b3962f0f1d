//! Runs a schedule without time, to show that it ends and that it gives the right result.
//!
//! Each block of input is one pseudo-random word, and a reduction adds words. Two blocks therefore hold the same word
//! only if they were made from the same inputs.

use std::collections::BTreeMap;
use std::ops::Range;

use flitwise_base::support::mix;

use super::schedule::{Peer, Schedule, ScheduleShape, Step, StepId};

#[derive(Debug, PartialEq, Eq)]
pub enum ScheduleError {
    /// Some channels never end. The list has the step at which each of them waits.
    Deadlock(Vec<StuckStep>),
    /// A block of one member's output does not hold the collective's result.
    WrongResult { member: u32, block: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StuckStep {
    pub member: u32,
    pub step: StepId,
}

/// Identifies a message by the place at which it is received.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mailbox {
    member: u32,
    step: StepId,
    slot: u32,
}

/// Returns the word that stands for one block of a member's input.
fn input_word(member: u32, block: u32) -> u64 {
    mix(1 << 63 | u64::from(member) << 32 | u64::from(block))
}

pub fn prove(schedule: &dyn Schedule) -> Result<(), ScheduleError> {
    let mut run = SymbolicRun::new(schedule);
    run.run_until_stuck();
    run.check_finished()?;
    run.check_results()
}

struct SymbolicRun<'a> {
    schedule: &'a dyn Schedule,
    shape: ScheduleShape,
    /// The word in each block of each member.
    blocks: Vec<Vec<u64>>,
    /// The index of the next step in each channel of each member.
    next_steps: Vec<Vec<u32>>,
    /// The messages that have been sent and not yet received.
    messages: BTreeMap<Mailbox, Vec<u64>>,
    /// The members that may be able to take a step.
    worklist: Vec<u32>,
}

impl<'a> SymbolicRun<'a> {
    fn new(schedule: &'a dyn Schedule) -> Self {
        let shape = schedule.shape();
        let input_blocks = shape.collective.input_blocks(shape.members, shape.blocks);
        let initial_blocks = |member: u32| {
            let buffers = schedule.buffers(member);
            let word = |block: u32| match block.checked_sub(buffers.input) {
                Some(input_block) if input_block < input_blocks => input_word(member, input_block),
                // A block that nobody has written holds garbage, so that it cannot pass for zero in a sum.
                _ => mix(u64::from(block) + 1),
            };
            (0..buffers.end).map(word).collect()
        };
        Self {
            schedule,
            shape,
            blocks: (0..shape.members).map(initial_blocks).collect(),
            next_steps: vec![vec![0; shape.channels as usize]; shape.members as usize],
            messages: BTreeMap::new(),
            worklist: (0..shape.members).collect(),
        }
    }

    fn run_until_stuck(&mut self) {
        let mut step = Step::default();
        while let Some(member) = self.worklist.pop() {
            let mut has_progressed = true;
            while has_progressed {
                has_progressed = false;
                for channel in 0..self.shape.channels {
                    has_progressed |= self.try_step(member, channel, &mut step);
                }
            }
        }
    }

    fn check_finished(&self) -> Result<(), ScheduleError> {
        let mut stuck = Vec::new();
        for (member, next_steps) in (0..).zip(&self.next_steps) {
            for (channel, &index) in (0..).zip(next_steps) {
                if index < self.schedule.step_count(member, channel) {
                    stuck.push(StuckStep { member, step: StepId { channel, index } });
                }
            }
        }
        if stuck.is_empty() { Ok(()) } else { Err(ScheduleError::Deadlock(stuck)) }
    }

    fn check_results(&self) -> Result<(), ScheduleError> {
        let ScheduleShape { collective, members, blocks, .. } = self.shape;
        for member in 0..members {
            let output = self.schedule.buffers(member).output;
            for block in 0..collective.output_blocks(members, blocks) {
                let Some(sources) = collective.sources(members, blocks, member, block) else { continue };
                let inputs = sources.members.map(|source| input_word(source, sources.block));
                if self.blocks[member as usize][(output + block) as usize] != inputs.fold(0, u64::wrapping_add) {
                    return Err(ScheduleError::WrongResult { member, block });
                }
            }
        }
        Ok(())
    }

    /// Takes the next step of a channel if nothing holds it up, and returns whether it did.
    fn try_step(&mut self, member: u32, channel: u32, step: &mut Step) -> bool {
        let next_steps = &self.next_steps[member as usize];
        let index = next_steps[channel as usize];
        if index == self.schedule.step_count(member, channel) {
            return false;
        }
        let step = step.load(self.schedule, member, channel, index);
        let mailbox = |slot| Mailbox { member, step: StepId { channel, index }, slot };
        let awaits_channel = step.after.is_some_and(|after| next_steps[after.channel as usize] <= after.index);
        let awaits_message = step.receives.iter().any(|receive| !self.messages.contains_key(&mailbox(receive.slot)));
        if awaits_channel || awaits_message {
            return false;
        }

        for receive in &step.receives {
            let words = self.messages.remove(&mailbox(receive.slot)).unwrap_or_default();
            self.store(member, &words, receive.reduce_with, receive.into);
        }
        for copy in &step.copies {
            let words = self.read(member, copy.from, copy.count);
            self.store(member, &words, copy.reduce_with, copy.into);
        }
        for load in &step.loads {
            let words = self.members_of(load.peer).map(|peer| self.blocks[peer as usize][load.from as usize]);
            let sum = words.fold(0, u64::wrapping_add);
            self.store(member, &[sum], load.reduce_with, load.into);
        }
        for send in &step.sends {
            for peer in self.members_of(send.peer) {
                let words = self.read(member, send.from, send.count);
                self.messages.insert(Mailbox { member: peer, step: send.to_step, slot: send.slot }, words);
                self.worklist.push(peer);
            }
        }
        self.next_steps[member as usize][channel as usize] += 1;
        true
    }

    fn members_of(&self, peer: Peer) -> Range<u32> {
        match peer {
            Peer::Member(member) => member..member + 1,
            Peer::Group => 0..self.shape.members,
        }
    }

    fn read(&self, member: u32, first: u32, count: u32) -> Vec<u64> {
        self.blocks[member as usize][first as usize..][..count as usize].to_vec()
    }

    fn store(&mut self, member: u32, words: &[u64], reduce_with: Option<u32>, into: u32) {
        let blocks = &mut self.blocks[member as usize];
        for (offset, word) in words.iter().enumerate() {
            let addend = reduce_with.map_or(0, |first| blocks[first as usize + offset]);
            blocks[into as usize + offset] = word.wrapping_add(addend);
        }
    }
}
