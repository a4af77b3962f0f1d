//! What management may ask of an originator: to wait, to drain, and to keep off some paths.

use std::collections::BTreeSet;

use super::Originator;
use flitwise_base::transaction::{Access, EndpointId, Op};
use flitwise_base::units::Time;

impl Originator {
    /// While it is held, it takes nothing from its drivers, as at a fence.
    pub fn hold(&mut self, now: Time, is_held: bool) {
        self.streams.iter_mut().for_each(|stream| stream.books.fenced = is_held);
        self.wake = now;
    }

    /// It issues no more, but for the flushes that confirm its posted writes.
    pub fn pause(&mut self, now: Time) {
        self.tags.withhold(true);
        for (stack, target, piece) in self.tags.latest_posted() {
            let engine = self.routes[self.operations[piece.operation].engine as usize].engine;
            let write = Access { engine, ..Access::new(Op::Write, self.id, target, 0, 0, 0) };
            self.flushes.extend(self.tags.flush(stack, piece.class, &write));
        }
        self.wake = now;
    }

    pub fn is_drained(&self) -> bool {
        self.tags.are_all_free()
    }

    /// `avoided` has targets, each with a port that is not to be taken to it while there is another.
    pub fn resume(&mut self, now: Time, avoided: BTreeSet<(EndpointId, u16)>) {
        self.tags.withhold(false);
        self.paths.avoid(avoided);
        self.wake = now;
    }
}
