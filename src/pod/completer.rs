use std::collections::VecDeque;

use super::checker;
use super::memory::Memory;
use crate::support::prefetch;
use crate::transaction::{Access, Request, Response, Status};
use crate::units::{Picos, Time};

/// The target's side of an accelerator. Every access takes the same time, so they finish in order.
pub struct Completer {
    latency: Picos,
    /// With when each is done, and the stack that it came by.
    serving: VecDeque<(Time, u32, Request)>,
    /// When the first of them is done.
    next: Time,
    memory: Option<Memory>,
}

impl Completer {
    pub fn new(latency: Picos, memory: Option<Memory>) -> Self {
        Self { latency, serving: VecDeque::new(), next: Time::NEVER, memory }
    }

    #[inline(always)]
    pub fn accept(&mut self, now: Time, stack: usize, request: Request) {
        let entry = self.serving.push_back_mut((now + self.latency, stack as u32, request));
        entry.2.stamp.delivered = now;
        self.next = self.next.min(entry.0);
        prefetch::after(entry);
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.next
    }

    /// The next access that is done, with its response and the stack that must send it.
    #[inline(always)]
    pub fn poll(&mut self, now: Time) -> Option<(usize, Access, Response)> {
        if self.next > now {
            return None;
        }
        let (_, stack, Request { access, data, stamp }) = self.serving.pop_front()?;
        self.next = self.serving.front().inspect(|entry| prefetch::after(*entry)).map_or(Time::NEVER, |entry| entry.0);
        let data = self.memory.as_mut().and_then(|memory| memory.execute(&access, data.as_deref().unwrap_or_default()));
        let mut response = Response { tag: access.tag, status: Status::Okay, data, stamp };
        checker::seal(&mut response);
        Some((stack as usize, access, response))
    }
}
