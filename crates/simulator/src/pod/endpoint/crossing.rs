//! The way between the compute die and one stack, where it is more than a wire: the delay to an IO die, the place where
//! copies wait so that loads and stores need not wait behind them, and the watchdog's post.

use std::collections::VecDeque;

use crate::pod::Plan;
use crate::pod::endpoint::watchdog::Watchdog;
use crate::pod::observe::tap::Tap;
use flitwise_base::transaction::{Access, Data, Engine, Request, Response};
use flitwise_base::units::{Picos, Time};

pub enum Outbound {
    Request(Access, Data),
    Response(Access, Response),
}

pub enum Inbound {
    Request(Request),
    Response(Response),
}

pub struct Crossing {
    pub delay: Picos,
    pub tap: Option<Tap>,
    /// At the stack's end.
    pub watchdog: Option<Watchdog>,
    outbound: VecDeque<(Time, Outbound)>,
    inbound: VecDeque<(Time, Inbound)>,
    /// Set if copies wait here while the stack has a backlog.
    copies: Option<VecDeque<(Access, Data)>>,
    /// Another engine's request has just gone, so a copy may go too: neither can starve the other.
    copy_owed: bool,
}

impl Crossing {
    /// `None` where a wire will do.
    pub fn new(die_delay: Picos, plan @ Plan { capabilities, hardware, .. }: &Plan) -> Option<Box<Self>> {
        let (delay, tap) = (die_delay + capabilities.cipher_delay, plan.tapped.map(|_| Tap::default()));
        let copies = (hardware.qos == Some(true) && !capabilities.has_copy_class).then(VecDeque::new);
        let (watchdog, (outbound, inbound)) =
            (plan.timeout.map(|timeout| Watchdog::new(timeout, plan)), Default::default());
        (delay > Picos(0) || copies.is_some() || tap.is_some() || watchdog.is_some())
            .then(|| Box::new(Self { delay, tap, watchdog, outbound, inbound, copies, copy_owed: false }))
    }

    /// Whether others' requests, and the responses to them, are discarded.
    pub fn is_dropping(&self) -> bool {
        self.watchdog.as_ref().is_some_and(|watchdog| watchdog.modes.dropping)
    }

    pub fn send(&mut self, now: Time, item: Outbound) {
        if let (Some(tap), Outbound::Response(..)) = (&mut self.tap, &item) {
            tap.answered = Some(now);
        }
        self.outbound.push_back((now + self.delay, item));
    }

    /// Gives the item back if it is across already.
    #[inline(never)]
    pub fn receive(&mut self, now: Time, item: Inbound) -> Option<Inbound> {
        self.tap.iter_mut().for_each(|tap| tap.passed.push(now));
        self.inbound.push_back((now + self.delay, item));
        self.inbound.pop_back_if(|entry| entry.0 == now).map(|(_, item)| item)
    }

    pub fn next(&self) -> Time {
        let ends = [self.outbound.front().map(|entry| entry.0), self.inbound.front().map(|entry| entry.0)];
        ends.into_iter().flatten().fold(self.watchdog.as_ref().map_or(Time::NEVER, Watchdog::next), Time::min)
    }

    pub fn poll_inbound(&mut self, now: Time) -> Option<Inbound> {
        self.inbound.pop_front_if(|entry| entry.0 <= now).map(|(_, item)| item)
    }

    /// The next thing to give the stack.
    pub fn poll_outbound(&mut self, now: Time, is_backlogged: impl Fn() -> bool) -> Option<Outbound> {
        while !self.copy_owed
            && let Some((_, item)) = self.outbound.pop_front_if(|entry| entry.0 <= now)
        {
            match (item, &mut self.copies) {
                (Outbound::Request(access, data), Some(copies)) if access.engine == Engine::Copy => {
                    copies.push_back((access, data));
                }
                (item, copies) => {
                    let copies_wait = copies.as_ref().is_some_and(|copies| !copies.is_empty());
                    self.copy_owed = copies_wait && matches!(item, Outbound::Request(..));
                    return Some(item);
                }
            }
        }
        let owed = std::mem::take(&mut self.copy_owed) || self.watchdog.as_ref().is_some_and(Watchdog::has_given_up);
        let (access, data) = self.copies.as_mut()?.pop_front_if(|_| owed || !is_backlogged())?;
        Some(Outbound::Request(access, data))
    }
}
