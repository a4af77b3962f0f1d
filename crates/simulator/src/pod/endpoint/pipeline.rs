//! The stages in which transactions can wait between the compute die and one stack.

use flitwise_base::transaction::{Request, Response};
use flitwise_base::units::{Picos, Time};

use crate::pod::endpoint::copy_queue::CopyQueue;
use crate::pod::endpoint::delay_line::DelayLine;
use crate::pod::stack_input::Outbound;

/// A transaction on its way from a stack to the compute die.
pub enum Inbound {
    Request(Request),
    Response(Response),
}

#[derive(Clone, Copy)]
pub struct PipelineConfig {
    /// The delay each way: that of the die-to-die link, plus that of the fabric's cipher if it has one.
    pub delay: Picos,
    pub has_copy_queue: bool,
}

/// The die-to-die link of one stack, and the queue for copies at the stack's end of that link.
pub struct Pipeline {
    pub outbound: DelayLine<Outbound>,
    pub inbound: DelayLine<Inbound>,
    copy_queue: Option<CopyQueue>,
}

impl Pipeline {
    pub fn new(PipelineConfig { delay, has_copy_queue }: PipelineConfig) -> Self {
        Self {
            outbound: DelayLine::new(delay),
            inbound: DelayLine::new(delay),
            copy_queue: has_copy_queue.then(CopyQueue::default),
        }
    }

    /// Returns the time when a transaction next reaches either end of the die-to-die link.
    pub fn next_deadline(&self) -> Time {
        self.outbound.next_deadline().min(self.inbound.next_deadline())
    }

    /// The next transaction for the stack. `has_room` says whether the stack can take a copy.
    pub fn poll_outbound(&mut self, now: Time, has_room: impl FnOnce() -> bool) -> Option<Outbound> {
        match &mut self.copy_queue {
            Some(copy_queue) => copy_queue.poll(|| self.outbound.pop_due(now), has_room),
            None => self.outbound.pop_due(now),
        }
    }
}
