//! Quality of service (QoS) for a fabric that has no traffic class for copies.

use std::collections::VecDeque;

use flitwise_base::transaction::{Access, Data, Engine};

use crate::pod::stack_input::Outbound;

/// Holds the copy engine's requests in front of a stack that has a backlog, so that loads and stores do not queue
/// behind them.
///
/// One copy goes after each request of another engine, backlog or not, so neither kind can starve the other.
#[derive(Default)]
pub struct CopyQueue {
    copies: VecDeque<(Access, Data)>,
    /// Whether another engine's request has just overtaken the copies, so that a copy goes next.
    copy_is_owed: bool,
}

impl CopyQueue {
    /// Chooses the next transaction for the stack, from the waiting copies and from those that `next_arrival` yields.
    /// `has_room` says whether the stack can take a copy that is not owed.
    pub fn poll(
        &mut self,
        mut next_arrival: impl FnMut() -> Option<Outbound>,
        has_room: impl FnOnce() -> bool,
    ) -> Option<Outbound> {
        while !self.copy_is_owed
            && let Some(arrival) = next_arrival()
        {
            match arrival {
                Outbound::Request(access, data) if access.engine == Engine::Copy => {
                    self.copies.push_back((access, data));
                }
                Outbound::Request(..) => {
                    self.copy_is_owed = !self.copies.is_empty();
                    return Some(arrival);
                }
                Outbound::Response(..) => return Some(arrival),
            }
        }
        let is_owed = std::mem::take(&mut self.copy_is_owed);
        let (access, data) = self.copies.pop_front_if(|_| is_owed || has_room())?;
        Some(Outbound::Request(access, data))
    }
}

#[cfg(test)]
mod tests {
    use flitwise_base::transaction::Op;

    use super::*;

    /// Offers requests from `engines`, tagged in order, and returns the tags of those that come out.
    fn pass(queue: &mut CopyQueue, engines: &[Engine], has_room: bool) -> Vec<u16> {
        let request = |(tag, &engine)| Access { engine, ..Access::new(Op::Write, 0, 1, tag, 0, 64) };
        let mut arrivals = (0..).zip(engines).map(request).map(|access| Outbound::Request(access, None));
        let mut tags = Vec::new();
        while let Some(Outbound::Request(access, _)) = queue.poll(|| arrivals.next(), || has_room) {
            tags.push(access.tag);
        }
        tags
    }

    #[test]
    fn a_store_overtakes_the_copies_that_wait_for_a_backlog_and_lets_one_of_them_through() {
        let mut queue = CopyQueue::default();
        assert_eq!(pass(&mut queue, &[Engine::Copy, Engine::Copy, Engine::Copy, Engine::Cores], false), [3, 0]);
        assert_eq!(pass(&mut queue, &[], true), [1, 2]);
    }
}
