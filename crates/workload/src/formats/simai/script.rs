//! Turns the actions of an iteration into the program of a rank.

use std::collections::BTreeMap;

use super::iteration::{Cell, Iteration, RowCollective};
use super::layout::Communicator;
use super::order::{Action, Direction};
use crate::collective_kind::Collective;
use crate::graph::{CallSpec, Program, ProgramWriter, Task};

/// A collective that the iteration starts and that moves data.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub call: RowCollective,
    pub communicator: Communicator,
}

/// What a rank communicates through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Collectives(Communicator),
    /// The messages to the next stage in a direction, or those from the stage before it.
    Sends(Direction),
    Receives(Direction),
}

/// The rows of an iteration, with the groups of their collectives.
pub struct Script<'a> {
    pub iteration: &'a Iteration,
    pub exchanges: &'a BTreeMap<Cell, Exchange>,
}

impl Script<'_> {
    /// Returns the program of `count` iterations of some actions, and the channels that it uses.
    pub fn write(&self, actions: &[Action], count: u64) -> (Program, Vec<Channel>) {
        let mut writer = ProgramWriter::new();
        let message = CallSpec { collective: Collective::Send, size: self.iteration.header.message_bytes };
        let mut last = None;
        // This holds the last node of each collective that runs in the background.
        let mut in_background = BTreeMap::new();
        // These are the further nodes that the next compute waits for.
        let mut awaited = Vec::new();
        for &action in (0..count).flat_map(|_| actions) {
            match action {
                Action::Compute(cell) => {
                    let task = Task::Compute(self.iteration.work(cell).compute);
                    last = Some(writer.add(task, last.into_iter().chain(awaited.drain(..))));
                }
                Action::Run(cell) => last = self.add_collective(&mut writer, cell, last).or(last),
                Action::Start(cell) => {
                    if let Some(end) = self.add_collective(&mut writer, cell, last) {
                        in_background.insert(cell, end);
                    }
                }
                Action::Wait(cell) => {
                    if let Some(end) = in_background.remove(&cell) {
                        awaited.push(end);
                    }
                }
                Action::Receive(direction) => last = Some(writer.add_call(Channel::Receives(direction), message, last)),
                Action::Send(direction) => {
                    let node = writer.add(Task::EMPTY, last.iter().chain(&awaited).copied());
                    writer.join_call(node, Channel::Sends(direction), message);
                }
            }
        }
        writer.finish()
    }

    /// Adds a cell's collective and the update after it, if it moves data. Returns the node of the update.
    fn add_collective(&self, writer: &mut ProgramWriter<Channel>, cell: Cell, after: Option<u32>) -> Option<u32> {
        let &Exchange { call, communicator } = self.exchanges.get(&cell)?;
        let call = CallSpec { collective: call.collective, size: call.size };
        let node = writer.add_call(Channel::Collectives(communicator), call, after);
        Some(writer.add(Task::Delay(self.iteration.rows[cell.row].update), [node]))
    }
}
