use std::collections::VecDeque;

use crate::pod::node::Forwarded;
use crate::pod::observe::telemetry::Queue;
use flitwise_base::support::{List, Lists, PeerMap};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{CLASSES, CreditReturn, Unit};

/// What waits to leave one switch port: a queue for each class and ingress port. Within a class the
/// ingress ports take turns, a unit each, so a heavy sender cannot crowd out a light one.
pub struct Egress<U> {
    units: Lists<(U, CreditReturn, Time)>,
    classes: [Class; CLASSES],
    waiting: u8,
}

#[derive(Default)]
struct Class {
    /// The ingress port whose turn it is, and its queue, which is out of `queues` meanwhile.
    ingress: u16,
    queue: List,
    queues: PeerMap<List>,
    /// The other ingress ports with something queued, the next to be served first.
    turns: VecDeque<u16>,
    /// The units that wait, and the sum of their sizes.
    length: u32,
    depth: u64,
    gauge: Queue,
}

impl<U: Unit> Egress<U> {
    pub fn new() -> Self {
        Self { units: Lists::default(), classes: Default::default(), waiting: 0 }
    }

    #[inline(always)]
    pub fn waiting(&self) -> u8 {
        self.waiting
    }

    #[inline(always)]
    pub fn depth(&self, class: usize) -> u32 {
        self.classes[class].depth.try_into().unwrap_or(u32::MAX)
    }

    pub fn length(&self, class: usize) -> usize {
        self.classes[class].length as usize
    }

    pub fn port_counters(&self) -> [Queue; CLASSES] {
        self.classes.each_ref().map(|class| class.gauge)
    }

    /// It has waited `since` then.
    #[inline(always)]
    pub fn push(&mut self, since: Time, Forwarded { unit, credit_return, ingress }: Forwarded<U>) {
        self.waiting |= 1 << unit.class();
        let class = &mut self.classes[unit.class()];
        class.length += 1;
        class.depth += u64::from(unit.size());
        class.gauge.peak = class.gauge.peak.max(class.depth);
        let queue = if class.ingress == ingress || class.queue.is_empty() {
            class.ingress = ingress;
            &mut class.queue
        } else {
            let queue = class.queues.entry(ingress);
            if queue.is_empty() {
                class.turns.push_back(ingress);
            }
            queue
        };
        self.units.push(queue, (unit, credit_return, since));
    }

    #[inline(always)]
    pub fn peek(&self, class: usize) -> Option<&U> {
        self.units.front(&self.classes[class].queue).map(|(unit, ..)| unit)
    }

    /// Also says how long it has waited.
    #[inline(always)]
    pub fn pop(&mut self, now: Time, number: usize) -> Option<(Forwarded<U>, Picos)> {
        let class = &mut self.classes[number];
        let (ingress, (unit, credit_return, since)) = (class.ingress, self.units.pop(&mut class.queue)?);
        class.length -= 1;
        class.depth -= u64::from(unit.size());
        class.gauge.area += u128::from(unit.size()) * u128::from((now - since).0);
        if let Some(next) = class.turns.pop_front() {
            if !class.queue.is_empty() {
                *class.queues.entry(ingress) = std::mem::take(&mut class.queue);
                class.turns.push_back(ingress);
            }
            (class.ingress, class.queue) = (next, std::mem::take(class.queues.entry(next)));
        } else if class.queue.is_empty() {
            self.waiting &= !(1 << number);
        }
        Some((Forwarded { unit, credit_return, ingress }, now - since))
    }
}
