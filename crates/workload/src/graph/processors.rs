//! A rank's device and host, each of which runs one node at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Program, Task};
use flitwise_base::units::Picos;

#[derive(Default)]
pub struct Processors {
    device: Processor,
    host: Processor,
}

#[derive(Default)]
struct Processor {
    is_busy: bool,
    ready: BinaryHeap<Reverse<ReadyNode>>,
}

/// Of the nodes that are ready, the one with the lowest ID in its file runs first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyNode {
    id: u64,
    node: u32,
    time: Picos,
}

impl Processor {
    fn can_start(&self) -> bool {
        !self.is_busy && !self.ready.is_empty()
    }
}

impl Processors {
    /// Puts a compute node in line for its processor.
    pub fn enqueue(&mut self, program: &Program, node: u32) {
        let (processor, time) = match program.tasks[node as usize] {
            Task::Compute(time) => (&mut self.device, time),
            Task::Host(time) => (&mut self.host, time),
            Task::Delay(_) | Task::Call(..) => return,
        };
        let id = program.origin.as_ref().map_or(0, |(_, ids)| ids[node as usize]);
        processor.ready.push(Reverse(ReadyNode { id, node, time }));
    }

    pub fn can_start(&self) -> bool {
        self.device.can_start() || self.host.can_start()
    }

    /// Gives an idle processor its next node, and returns that node with its duration.
    pub fn start_next(&mut self) -> Option<(u32, Picos)> {
        let processor = [&mut self.device, &mut self.host].into_iter().find(|processor| processor.can_start())?;
        let Reverse(next) = processor.ready.pop()?;
        processor.is_busy = true;
        Some((next.node, next.time))
    }

    /// Frees the processor, if any, that ran a task which has finished.
    pub fn release(&mut self, task: Task) {
        match task {
            Task::Compute(_) => self.device.is_busy = false,
            Task::Host(_) => self.host.is_busy = false,
            Task::Delay(_) | Task::Call(..) => {}
        }
    }
}
