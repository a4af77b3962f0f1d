//! The engine against the plainest simulator there is: one global heap of events.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;
use flitwise_base::support::mix;

const NODES: u32 = 13;
const MIN_DELAY: u64 = 100;

/// Passes tokens on to a place and after a delay that depend on everything it has seen, in order.
#[derive(Clone, Default, PartialEq, Debug)]
struct Relay {
    history: u64,
}

impl Relay {
    fn hear(&mut self, now: Time, hops: u32) -> Option<(Address, Time, u32)> {
        self.history = mix(self.history ^ now.0 ^ u64::from(hops) << 40);
        // Coarse delays, so that many messages arrive together.
        let at = now + Picos(MIN_DELAY + (self.history >> 32) % 4 * 50);
        hops.checked_sub(1).map(|hops| ((self.history % u64::from(NODES)) as Address, at, hops))
    }
}

impl Inbox for Channel<u32> {
    type Message = u32;
    fn accept(&mut self, at: Time, from: Address, hops: u32) {
        self.push(at, from, hops);
    }
}

impl Component for Relay {
    type Inbox = Channel<u32>;
    type Tally = u64;

    fn advance(&mut self, inbox: &mut Channel<u32>, window: &mut Window<Self>) -> Time {
        inbox.settle();
        while inbox.next() < window.end {
            let now = inbox.next();
            *window.tally += 1;
            if let Some((to, at, hops)) = self.hear(now, inbox.pop_due(now).unwrap()) {
                window.send(to, at, hops);
            }
        }
        inbox.next()
    }
}

fn engine(share: usize, window: u64) -> Engine<Relay> {
    let node = |id| {
        let mut inbox = Channel::default();
        (0..4).for_each(|token| inbox.push(Time::ZERO, id, 200 + id + token));
        (Relay::default(), inbox)
    };
    Engine::new((0..NODES).map(node).collect(), share, Picos(window), || 0)
}

#[test]
fn any_window_and_thread_count_matches_one_global_heap() {
    let mut expected = vec![Relay::default(); NODES as usize];
    let tokens = (0..NODES).flat_map(|id| (0..4).map(move |token| (Time::ZERO, id, token, id, 200 + id + token)));
    let mut heap: BinaryHeap<_> = tokens.map(Reverse).collect();
    let mut events = 0;
    while let Some(Reverse((now, _, _, node, hops))) = heap.pop() {
        events += 1;
        if let Some((to, at, hops)) = expected[node as usize].hear(now, hops) {
            heap.push(Reverse((at, node, 4 + events, to, hops)));
        }
    }

    for (share, window) in [(13, 100), (13, 7), (7, 100), (5, 33), (1, 100)] {
        let mut engine = engine(share, window);
        engine.run(|_, next| next < Time(5000), &mut |_| {});
        engine.run(|_, _| true, &mut |_| {});
        assert_eq!(engine.components().map(|relay| relay.clone()).collect::<Vec<_>>(), expected);
        assert_eq!(engine.tallies().sum::<u64>(), u64::from(events));
    }
}

#[test]
#[should_panic = "the observer failed"]
fn a_panic_on_one_thread_does_not_hang_the_others() {
    engine(5, 100).run(|_, _| true, &mut |_| panic!("the observer failed"));
}
