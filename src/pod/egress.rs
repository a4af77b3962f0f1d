use std::collections::VecDeque;

use super::node::Forwarded;
use crate::protocol::{CLASSES, Receipt, Unit};
use crate::support::{List, Lists, PeerMap};

/// What waits to leave one switch port: a queue for each class and ingress port. Within a class the
/// ingress ports take turns, a unit each, so a heavy sender cannot crowd out a light one.
pub struct Egress<U> {
    units: Lists<(U, Receipt)>,
    classes: [Class; CLASSES],
    waiting: u8,
}

#[derive(Default)]
struct Class {
    queues: PeerMap<List>,
    /// The ingress ports with something queued, the next to be served first.
    turns: VecDeque<u16>,
    depth: u32,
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
        self.classes[class].depth
    }

    #[inline(always)]
    pub fn push(&mut self, Forwarded { unit, receipt, ingress }: Forwarded<U>) {
        self.waiting |= 1 << unit.class();
        let Class { queues, turns, depth } = &mut self.classes[unit.class()];
        *depth = depth.wrapping_add(unit.size());
        let queue = queues.entry(ingress);
        if queue.is_empty() {
            turns.push_back(ingress);
        }
        self.units.push(queue, (unit, receipt));
    }

    #[inline(always)]
    pub fn peek(&self, class: usize) -> Option<&U> {
        let Class { queues, turns, .. } = &self.classes[class];
        self.units.front(queues.get(*turns.front()?)?).map(|(unit, _)| unit)
    }

    #[inline(always)]
    pub fn pop(&mut self, class: usize) -> Option<Forwarded<U>> {
        let Class { queues, turns, depth } = &mut self.classes[class];
        let ingress = turns.pop_front()?;
        let queue = queues.entry(ingress);
        let (unit, receipt) = self.units.pop(queue)?;
        *depth = depth.wrapping_sub(unit.size());
        if !queue.is_empty() {
            turns.push_back(ingress);
        } else if turns.is_empty() {
            self.waiting &= !(1 << class);
        }
        Some(Forwarded { unit, receipt, ingress })
    }
}
