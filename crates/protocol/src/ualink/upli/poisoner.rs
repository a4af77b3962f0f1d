//! Injects poisoned data, as a fault.

use flitwise_base::units::Time;

use super::Transfer;
use crate::EgressQueues;

/// Wraps a port's queues, and poisons the last beat of each transfer with data that leaves them.
pub struct PoisonInjector<'a, Q> {
    pub queues: &'a mut Q,
    /// The number of transfers that are still to be poisoned.
    pub left: &'a mut u32,
}

impl<Q: EgressQueues<Transfer>> EgressQueues<Transfer> for PoisonInjector<'_, Q> {
    fn waiting(&self) -> u8 {
        self.queues.waiting()
    }

    fn peek(&self, class: usize) -> Option<&Transfer> {
        self.queues.peek(class)
    }

    fn length(&self, class: usize) -> Option<usize> {
        self.queues.length(class)
    }

    fn oldest(&self, classes: u8) -> usize {
        self.queues.oldest(classes)
    }

    fn pop(&mut self, class: usize, leaves: Time) -> Transfer {
        let mut transfer = self.queues.pop(class, leaves);
        if *self.left > 0 && transfer.shape.beats() > 0 {
            transfer.shape.set_poison(1 << (transfer.shape.beats() - 1));
            *self.left -= 1;
        }
        transfer
    }
}
