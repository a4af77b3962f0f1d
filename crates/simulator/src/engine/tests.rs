//! Compares the scheduler with the plainest simulator there is: one global heap of events.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flitwise_base::support::{Rng, mix};
use flitwise_base::units::{Picos, Time};

use super::*;

const RELAYS: u32 = 13;
const TOKENS_PER_RELAY: u32 = 4;
const MIN_DELAY: u64 = 100;

/// A component that passes tokens on. Their destinations and delays depend on all that it has seen, in order.
#[derive(Clone, Default, PartialEq, Debug)]
struct Relay {
    history: u64,
}

/// A token on its way. The order of the fields is the order in which the global heap delivers tokens.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Token {
    at: Time,
    from: Address,
    serial: u64,
    to: Address,
    hops_left: u32,
}

impl Relay {
    fn receive(&mut self, now: Time, hops_left: u32) -> Option<Token> {
        self.history = mix(self.history ^ now.0 ^ u64::from(hops_left) << 40);
        Some(Token {
            // The delays are coarse, so that many tokens arrive together.
            at: now + Picos(MIN_DELAY + (self.history >> 32) % 4 * 50),
            from: 0,
            serial: 0,
            to: (self.history % u64::from(RELAYS)) as Address,
            hops_left: hops_left.checked_sub(1)?,
        })
    }
}

impl Inbox for Channel<u32> {
    type Message = u32;

    fn accept(&mut self, at: Time, from: Address, hops_left: u32) {
        self.push(at, from, hops_left);
    }
}

impl Component for Relay {
    type Inbox = Channel<u32>;
    /// The number of tokens received.
    type Tally = u64;

    fn advance(&mut self, inbox: &mut Channel<u32>, window: &mut Window<Self::Inbox, Self::Tally>) -> Time {
        inbox.sort();
        while inbox.next_arrival() < window.end {
            let now = inbox.next_arrival();
            *window.tally += 1;
            if let Some(token) = self.receive(now, inbox.pop_due(now).unwrap()) {
                window.send(token.to, token.at, token.hops_left);
            }
        }
        inbox.next_arrival()
    }
}

fn first_tokens(relay: Address) -> impl Iterator<Item = Token> {
    (0..TOKENS_PER_RELAY).map(move |serial| Token {
        at: Time::ZERO,
        from: relay,
        serial: serial.into(),
        to: relay,
        hops_left: 200 + relay + serial,
    })
}

fn scheduler(components_per_thread: usize, window: u64) -> Scheduler<Relay> {
    let component = |address| {
        let mut inbox = Channel::default();
        for token in first_tokens(address) {
            inbox.push(token.at, token.from, token.hops_left);
        }
        (Relay::default(), inbox)
    };
    Scheduler::new((0..RELAYS).map(component).collect(), components_per_thread, Picos(window), || 0)
}

/// The state of the relays at some instant, and how many tokens they have received.
#[derive(PartialEq, Debug)]
struct Snapshot {
    relays: Vec<Relay>,
    received: u64,
}

fn snapshot(scheduler: &mut Scheduler<Relay>) -> Snapshot {
    let relays = scheduler.components().map(|relay| relay.clone()).collect();
    Snapshot { relays, received: scheduler.tallies().sum() }
}

fn by_global_heap(last: Time) -> Snapshot {
    let mut relays = vec![Relay::default(); RELAYS as usize];
    let mut heap: BinaryHeap<_> = (0..RELAYS).flat_map(first_tokens).map(Reverse).collect();
    let mut received = 0;
    while let Some(Reverse(token)) = heap.pop().filter(|token| token.0.at <= last) {
        received += 1;
        if let Some(next) = relays[token.to as usize].receive(token.at, token.hops_left) {
            heap.push(Reverse(Token { from: token.to, serial: received, ..next }));
        }
    }
    Snapshot { relays, received }
}

#[test]
fn any_window_and_thread_count_matches_one_global_heap() {
    let expected = by_global_heap(Time::NEVER);
    for (components_per_thread, window) in [(13, 100), (13, 7), (7, 100), (5, 33), (1, 100)] {
        let mut scheduler = scheduler(components_per_thread, window);
        scheduler.run_until(Time::NEVER, |_, start| start < Time(5000), &mut |_| {});
        assert!(snapshot(&mut scheduler).received < expected.received);
        scheduler.run_until(Time::NEVER, |_, _| true, &mut |_| {});
        assert_eq!(snapshot(&mut scheduler), expected);
    }
}

#[test]
fn a_run_stops_at_the_instant_that_is_asked_for_even_within_a_window() {
    for components_per_thread in [13, 5] {
        let mut scheduler = scheduler(components_per_thread, MIN_DELAY);
        let mut rng = Rng::new(1, &[]);
        let mut last = Time::ZERO;
        for _ in 0..40 {
            // Tokens arrive at multiples of 50 ps, so half of the stops fall on an arrival.
            last += Picos(25 * rng.below(6));
            scheduler.run_until(last, |_, _| true, &mut |_| {});
            assert_eq!(snapshot(&mut scheduler), by_global_heap(last));
            assert!(scheduler.next_event(|_, _| true) > Some(last));
        }
    }
}

#[test]
#[should_panic = "the observer failed"]
fn a_panic_on_one_thread_does_not_hang_the_others() {
    scheduler(5, 100).run_until(Time::NEVER, |_, _| true, &mut |_| panic!("the observer failed"));
}
