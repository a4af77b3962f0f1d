//! The egress queues of one switch port.

use std::collections::VecDeque;

use flitwise_base::support::{List, Lists, PeerMap};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{CLASSES, CreditReturn, SwitchUnit};

use crate::engine::Channel;
use crate::pod::message::Forwarded;
use crate::pod::observe::telemetry::QueueStatistics;

const _: () = assert!(CLASSES <= u8::BITS as usize, "each class needs a bit of `Egress::waiting`");

/// The units that wait to leave one switch port, in a queue for each class and ingress port.
///
/// Within a class the ingress ports take turns, one unit each, so a heavy sender cannot crowd out a light one.
pub struct Egress<U> {
    /// The storage that all the queues share.
    units: Lists<Queued<U>>,
    classes: [Class; CLASSES],
    /// A bit for each class that has a unit waiting.
    waiting: u8,
}

struct Queued<U> {
    unit: U,
    credit_return: CreditReturn,
    since: Time,
}

/// The queues of one class.
#[derive(Default)]
struct Class {
    /// The ingress port whose turn it is.
    current_ingress: u16,
    /// The queue of the ingress port whose turn it is. It is kept out of `other_queues`, so that a lone sender needs no
    /// look-up.
    current_queue: List,
    other_queues: PeerMap<List>,
    /// The other ingress ports that have something queued, in the order in which they will be served.
    turns: VecDeque<u16>,
    units: u32,
    bytes: u64,
    statistics: QueueStatistics,
}

impl<U: SwitchUnit> Egress<U> {
    pub fn new() -> Self {
        Self { units: Lists::default(), classes: Default::default(), waiting: 0 }
    }

    /// A bit for each class that has a unit waiting.
    #[inline(always)]
    pub fn waiting(&self) -> u8 {
        self.waiting
    }

    /// The bytes that wait in one class.
    #[inline(always)]
    pub fn depth(&self, class: usize) -> u32 {
        self.classes[class].bytes.try_into().unwrap_or(u32::MAX)
    }

    /// The bytes that wait in all classes together.
    #[inline(never)]
    pub fn total_depth(&self) -> u64 {
        (0..CLASSES).map(|class| u64::from(self.depth(class))).sum()
    }

    /// The number of units that wait in one class.
    pub fn length(&self, class: usize) -> usize {
        self.classes[class].units as usize
    }

    pub fn statistics(&self) -> [QueueStatistics; CLASSES] {
        self.classes.each_ref().map(|class| class.statistics)
    }

    /// Queues each unit that has crossed the crossbar by `now`, unless `admit` rejects it. A unit's wait counts from
    /// its arrival, even if the port was busy and calls this later.
    #[inline]
    pub fn take_from(
        &mut self,
        now: Time,
        crossbar: &mut Channel<Forwarded<U>>,
        mut admit: impl FnMut(&Forwarded<U>) -> bool,
    ) {
        while let arrived = crossbar.next_arrival()
            && let Some(forwarded) = crossbar.pop_due(now)
        {
            if admit(&forwarded) {
                self.push(arrived, forwarded);
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, since: Time, Forwarded { unit, credit_return, ingress }: Forwarded<U>) {
        self.waiting |= 1 << unit.class();
        let class = &mut self.classes[unit.class()];
        class.units += 1;
        class.bytes += u64::from(unit.size());
        class.statistics.peak = class.statistics.peak.max(class.bytes);
        let queue = if class.current_ingress == ingress || class.current_queue.is_empty() {
            class.current_ingress = ingress;
            &mut class.current_queue
        } else {
            let queue = class.other_queues.entry(ingress);
            if queue.is_empty() {
                class.turns.push_back(ingress);
            }
            queue
        };
        self.units.push(queue, Queued { unit, credit_return, since });
    }

    /// The unit that `pop` would return.
    #[inline(always)]
    pub fn peek(&self, class: usize) -> Option<&U> {
        self.units.front(&self.classes[class].current_queue).map(|queued| &queued.unit)
    }

    /// Removes the next unit of a class, and says how long it has waited. The class must have a unit waiting.
    #[inline(always)]
    pub fn pop(&mut self, now: Time, class_number: usize) -> (Forwarded<U>, Picos) {
        let class = &mut self.classes[class_number];
        let ingress = class.current_ingress;
        let Queued { unit, credit_return, since } =
            self.units.pop(&mut class.current_queue).expect("a port pops only what it has peeked at");
        let waited = now - since;
        class.units -= 1;
        class.bytes -= u64::from(unit.size());
        class.statistics.area += u128::from(unit.size()) * u128::from(waited.0);
        if let Some(next_ingress) = class.turns.pop_front() {
            if !class.current_queue.is_empty() {
                *class.other_queues.entry(ingress) = std::mem::take(&mut class.current_queue);
                class.turns.push_back(ingress);
            }
            class.current_ingress = next_ingress;
            class.current_queue = std::mem::take(class.other_queues.entry(next_ingress));
        } else if class.current_queue.is_empty() {
            debug_assert!(class.units == 0 && class.bytes == 0, "a class without queues must be empty");
            self.waiting &= !(1 << class_number);
        }
        (Forwarded { unit, credit_return, ingress }, waited)
    }
}
