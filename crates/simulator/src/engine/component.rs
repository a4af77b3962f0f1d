//! What the scheduler asks of a component, and what it offers a component that is running.

use flitwise_base::units::Time;

/// The index of a component in the list that its scheduler was made from.
pub type Address = u32;

/// The incoming channels of a component.
pub trait Inbox: Send {
    type Message: Send;

    /// Stores a message that arrives at `at`.
    fn accept(&mut self, at: Time, from: Address, message: Self::Message);
}

/// A part of the model that affects the others only by messages.
pub trait Component: Send + Sized {
    type Inbox: Inbox;
    /// Statistics that the components of one thread share. Merging them must not depend on order.
    type Tally: Send;

    /// Does everything that is due before `window.end`. Returns when the component next has work, which includes the
    /// messages that are left in its inbox.
    fn advance(&mut self, inbox: &mut Self::Inbox, window: &mut Window<Self::Inbox, Self::Tally>) -> Time;
}

pub type MessageOf<C> = <<C as Component>::Inbox as Inbox>::Message;

/// What the components report while they run, from which the scheduler's caller decides whether to go on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The number of components that have finished.
    pub finished: u64,
    /// The work that has been done, in a unit of the caller's choice.
    pub work: u64,
    /// The latest instant at which work was done or is planned.
    pub horizon: Time,
}

impl Progress {
    pub(super) fn merge(&mut self, other: &Self) {
        self.finished += other.finished;
        self.work += other.work;
        self.horizon = self.horizon.max(other.horizon);
    }
}

/// A message on its way to a component of another thread.
pub struct Envelope<M> {
    pub at: Time,
    pub from: Address,
    pub to: Address,
    pub message: M,
}

/// The times when each of a thread's components next has work. Idle components are not visited at all.
pub struct WakeList {
    /// The next deadline of each component.
    pub due: Vec<Time>,
    /// The components that may have a deadline, and for each component whether it is among them.
    pub active: Vec<u32>,
    pub is_active: Vec<bool>,
}

impl WakeList {
    /// Every component is due at time zero.
    pub fn new(components: usize) -> Self {
        Self {
            due: vec![Time::ZERO; components],
            active: (0..components as u32).collect(),
            is_active: vec![true; components],
        }
    }

    /// Makes a component due at `at`, unless it is due earlier.
    #[inline(always)]
    pub fn wake(&mut self, index: usize, at: Time) {
        if at < self.due[index] {
            self.due[index] = at;
            if !self.is_active[index] {
                self.is_active[index] = true;
                self.active.push(index as u32);
            }
        }
    }

    /// Drops the components that have become idle, and returns the earliest deadline of the rest.
    pub fn prune(&mut self) -> Time {
        let mut earliest = Time::NEVER;
        self.active.retain(|&index| {
            let due = self.due[index as usize];
            earliest = earliest.min(due);
            self.is_active[index as usize] = due != Time::NEVER;
            due != Time::NEVER
        });
        earliest
    }
}

/// What a component can see and do while it runs for one window. `I` is the type of the inboxes, and `T` that of the
/// tally.
pub struct Window<'a, I: Inbox, T> {
    pub start: Time,
    /// Every message that is due before this instant is in the inbox already.
    pub end: Time,
    pub tally: &'a mut T,
    pub progress: &'a mut Progress,
    /// The address of the running component, and that of its thread's first component.
    pub(super) sender: Address,
    pub(super) first_address: usize,
    pub(super) components_per_thread: usize,
    /// The inboxes of this thread's components before and after the running one.
    pub(super) inboxes_before: &'a mut [I],
    pub(super) inboxes_after: &'a mut [I],
    pub(super) wake_list: &'a mut WakeList,
    /// The messages for each thread.
    pub(super) outboxes: &'a mut [Vec<Envelope<I::Message>>],
}

impl<I: Inbox, T> Window<'_, I, T> {
    /// Sends a message that arrives at `at`, which must not be within this window.
    #[inline(always)]
    pub fn send(&mut self, to: Address, at: Time, message: I::Message) {
        debug_assert!(at >= self.end, "a message must take at least one window");
        // The indices wrap for a component of an earlier thread, and so are out of range of both slices.
        let index = (to as usize).wrapping_sub(self.first_address);
        let index_after = index.wrapping_sub(self.inboxes_before.len() + 1);
        match self.inboxes_before.get_mut(index).or(self.inboxes_after.get_mut(index_after)) {
            Some(inbox) => {
                inbox.accept(at, self.sender, message);
                self.wake_list.wake(index, at);
            }
            None => {
                let envelope = Envelope { at, from: self.sender, to, message };
                self.outboxes[to as usize / self.components_per_thread].push(envelope);
            }
        }
    }
}
