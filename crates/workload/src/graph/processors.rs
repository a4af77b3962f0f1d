//! A rank's device and host, each of which runs one node at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flitwise_base::units::Picos;

use super::nodes::Task;
use super::program::Program;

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

/// A node that waits for its processor. The node with the lowest priority number runs first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadyNode {
    priority: u32,
    pub node: u32,
    pub time: Picos,
}

impl Processor {
    fn can_start(&self) -> bool {
        !self.is_busy && !self.ready.is_empty()
    }
}

impl Processors {
    /// Queues a compute node for its processor.
    pub fn enqueue(&mut self, program: &Program, node: u32) {
        let priority = program.priority(node);
        match program.task(node) {
            Task::Compute(time) => self.device.ready.push(Reverse(ReadyNode { priority, node, time })),
            Task::Host(time) => self.host.ready.push(Reverse(ReadyNode { priority, node, time })),
            Task::Delay(_) | Task::Call { .. } => unreachable!("only compute needs a processor"),
        }
    }

    pub fn can_start(&self) -> bool {
        self.device.can_start() || self.host.can_start()
    }

    /// Gives an idle processor its next node, and returns that node.
    pub fn start_next(&mut self) -> Option<ReadyNode> {
        let processor = [&mut self.device, &mut self.host].into_iter().find(|processor| processor.can_start())?;
        let Reverse(next) = processor.ready.pop()?;
        processor.is_busy = true;
        Some(next)
    }

    /// Frees the processor, if any, that ran a task which has finished.
    pub fn release(&mut self, task: Task) {
        match task {
            Task::Compute(_) => self.device.is_busy = false,
            Task::Host(_) => self.host.is_busy = false,
            Task::Delay(_) | Task::Call { .. } => {}
        }
    }
}
