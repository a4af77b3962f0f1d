//! The components that one thread runs.

use flitwise_base::units::Time;

use super::component::{Address, Component, Envelope, Inbox, MessageOf, Progress, WakeList, Window};

pub struct Worker<C: Component> {
    /// The number of this worker among the scheduler's.
    pub index: usize,
    pub components: Vec<C>,
    pub tally: C::Tally,
    pub progress: Progress,
    /// The messages that this worker's components have sent to each worker during the current window.
    pub outboxes: Vec<Vec<Envelope<MessageOf<C>>>>,
    components_per_thread: usize,
    inboxes: Vec<C::Inbox>,
    wake_list: WakeList,
}

impl<C: Component> Worker<C> {
    pub fn new(
        index: usize,
        workers: usize,
        components_per_thread: usize,
        members: impl Iterator<Item = (C, C::Inbox)>,
        tally: C::Tally,
    ) -> Self {
        let (components, inboxes): (Vec<_>, Vec<_>) = members.unzip();
        Self {
            index,
            wake_list: WakeList::new(components.len()),
            components,
            tally,
            progress: Progress::default(),
            outboxes: (0..workers).map(|_| Vec::new()).collect(),
            components_per_thread,
            inboxes,
        }
    }

    fn first_address(&self) -> usize {
        self.index * self.components_per_thread
    }

    /// Returns the earliest instant at which a component has work, or at which a message in the outboxes arrives.
    pub fn next_deadline(&mut self) -> Time {
        let arrivals = self.outboxes.iter().flatten().map(|envelope| envelope.at);
        arrivals.fold(self.wake_list.prune(), Time::min)
    }

    /// Delivers the messages that another worker has sent to this one, and leaves `envelopes` empty.
    pub fn deliver(&mut self, envelopes: &mut Vec<Envelope<MessageOf<C>>>) {
        for Envelope { at, from, to, message } in envelopes.drain(..) {
            let index = to as usize - self.first_address();
            self.inboxes[index].accept(at, from, message);
            self.wake_list.wake(index, at);
        }
    }

    /// Makes a component due at `at`, and lets `prepare` change it first.
    pub fn wake(&mut self, address: Address, at: Time, prepare: impl FnOnce(&mut C, &mut Progress)) {
        let index = address as usize - self.first_address();
        prepare(&mut self.components[index], &mut self.progress);
        self.wake_list.wake(index, at);
    }

    /// Runs every component that has work before `end`, in a window that began at `start`.
    pub fn advance(&mut self, start: Time, end: Time) {
        let first_address = self.first_address();
        // The list grows meanwhile, but a component that is woken during a window has nothing to do before its end.
        for position in 0..self.wake_list.active.len() {
            let index = self.wake_list.active[position] as usize;
            if self.wake_list.due[index] >= end {
                continue;
            }
            let (inboxes_before, rest) = self.inboxes.split_at_mut(index);
            let (inbox, inboxes_after) = rest.split_first_mut().expect("every component has an inbox");
            let mut window = Window {
                start,
                end,
                tally: &mut self.tally,
                progress: &mut self.progress,
                sender: (first_address + index) as Address,
                first_address,
                components_per_thread: self.components_per_thread,
                inboxes_before,
                inboxes_after,
                wake_list: &mut self.wake_list,
                outboxes: &mut self.outboxes,
            };
            let due = self.components[index].advance(inbox, &mut window);
            debug_assert!(due >= end, "a component left work undone");
            self.wake_list.due[index] = due;
        }
    }
}
