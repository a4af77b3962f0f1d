//! One thread's share of the components.

use super::{Address, Component, Inbox, Progress};
use flitwise_base::units::Time;

type Message<C> = <<C as Component>::Inbox as Inbox>::Message;

/// A message on its way to another thread.
pub struct Envelope<M> {
    at: Time,
    from: Address,
    to: Address,
    message: M,
}

/// When each component next has work. Idle components are not visited at all.
struct Agenda {
    due: Vec<Time>,
    listed: Vec<bool>,
    active: Vec<u32>,
}

impl Agenda {
    #[inline(always)]
    fn wake(&mut self, index: usize, at: Time) {
        if at < self.due[index] {
            self.due[index] = at;
            if !std::mem::replace(&mut self.listed[index], true) {
                self.active.push(index as u32);
            }
        }
    }
}

pub struct Worker<C: Component> {
    pub index: usize,
    pub components: Vec<C>,
    pub tally: C::Tally,
    pub progress: Progress,
    /// By receiving worker.
    pub outbox: Vec<Vec<Envelope<Message<C>>>>,
    share: usize,
    inboxes: Vec<C::Inbox>,
    agenda: Agenda,
}

/// A component's view of the world while it runs.
pub struct Window<'a, C: Component> {
    pub start: Time,
    /// Everything before this instant has already arrived.
    pub end: Time,
    pub tally: &'a mut C::Tally,
    pub progress: &'a mut Progress,
    own: Address,
    first: usize,
    share: usize,
    /// The inboxes of this thread's other components.
    before: &'a mut [C::Inbox],
    after: &'a mut [C::Inbox],
    agenda: &'a mut Agenda,
    outbox: &'a mut [Vec<Envelope<Message<C>>>],
}

impl<C: Component> Window<'_, C> {
    #[inline(always)]
    pub fn send(&mut self, to: Address, at: Time, message: Message<C>) {
        debug_assert!(at >= self.end, "a message must take at least one window");
        let index = (to as usize).wrapping_sub(self.first);
        let past_own = index.wrapping_sub(self.before.len() + 1);
        match self.before.get_mut(index).or(self.after.get_mut(past_own)) {
            Some(inbox) => {
                inbox.accept(at, self.own, message);
                self.agenda.wake(index, at);
            }
            None => self.outbox[to as usize / self.share].push(Envelope { at, from: self.own, to, message }),
        }
    }
}

impl<C: Component> Worker<C> {
    pub fn new(
        index: usize,
        workers: usize,
        share: usize,
        members: impl Iterator<Item = (C, C::Inbox)>,
        tally: C::Tally,
    ) -> Self {
        let (components, inboxes): (Vec<_>, Vec<_>) = members.unzip();
        let count = components.len();
        let agenda =
            Agenda { due: vec![Time::ZERO; count], listed: vec![true; count], active: (0..count as u32).collect() };
        let outbox = (0..workers).map(|_| Vec::new()).collect();
        Self { index, components, tally, progress: Progress::default(), outbox, share, inboxes, agenda }
    }

    /// The earliest instant with work, here or in the mail that this worker has written.
    pub fn next(&mut self) -> Time {
        let Agenda { due, listed, active } = &mut self.agenda;
        let mut next = self.outbox.iter().flatten().map(|envelope| envelope.at).min().unwrap_or(Time::NEVER);
        active.retain(|&index| {
            let index = index as usize;
            next = next.min(due[index]);
            listed[index] = due[index] != Time::NEVER;
            listed[index]
        });
        next
    }

    pub fn collect(&mut self, mail: &mut Vec<Envelope<Message<C>>>) {
        for Envelope { at, from, to, message } in mail.drain(..) {
            let index = to as usize - self.index * self.share;
            self.inboxes[index].accept(at, from, message);
            self.agenda.wake(index, at);
        }
    }

    pub fn advance(&mut self, start: Time, end: Time) {
        let first = self.index * self.share;
        // Components woken during this window have nothing to do before its end.
        for place in 0..self.agenda.active.len() {
            let index = self.agenda.active[place] as usize;
            if self.agenda.due[index] >= end {
                continue;
            }
            let (before, rest) = self.inboxes.split_at_mut(index);
            let (inbox, after) = rest.split_first_mut().expect("every component has an inbox");
            let mut window = Window {
                start,
                end,
                tally: &mut self.tally,
                progress: &mut self.progress,
                own: (first + index) as Address,
                first,
                share: self.share,
                before,
                after,
                agenda: &mut self.agenda,
                outbox: &mut self.outbox,
            };
            let due = self.components[index].advance(inbox, &mut window);
            debug_assert!(due >= end, "a component left work undone");
            self.agenda.due[index] = due;
        }
    }
}
