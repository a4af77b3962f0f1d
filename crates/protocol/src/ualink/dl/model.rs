//! Model checks of replay. Two real ends run one flit time at a time, with every placement of a few faults.

use std::collections::VecDeque;
use std::hash::Hash;

use super::Replay;
use super::window::Config;
use crate::exhaustive::{System, explore};

/// A flit on the line. A bad flit has no header, and a NOP has no body.
#[derive(Clone, Hash)]
struct Flit<H> {
    header: Option<H>,
    body: Option<u16>,
}

/// The extent of one model check.
#[derive(Clone, Copy)]
pub struct Exploration {
    /// The number of flits that the line holds in each direction.
    pub delay: usize,
    /// The number of flits that are sent without faults first, to move the sequence numbers on.
    pub warm_up: u16,
    /// The number of flits that are sent while faults can happen.
    pub flits: u16,
    /// The largest number of faults. A fault is a lost flit in either direction, or a pause of the sender.
    pub faults: u8,
}

#[derive(Clone, Hash)]
pub struct Link<R: Replay<u16>> {
    sender: R,
    receiver: R,
    forward: VecDeque<Flit<R::Header>>,
    backward: VecDeque<Flit<R::Header>>,
    /// A stand-in for the FEC group, which changes with every flit.
    group: u64,
    sent: u16,
    received: u16,
    total: u16,
    faults_left: u8,
    is_safe: bool,
}

impl<R: Replay<u16, Header: Copy + Hash + Send + Sync> + Hash + Sync + 'static> Link<R> {
    /// Returns the link as it is after the warm-up.
    pub fn new(config: Config, Exploration { delay, warm_up, flits, faults }: Exploration) -> Self {
        let mut sender = R::new(config);
        let mut receiver = R::new(config);
        let nops =
            |end: &mut R| (0..delay).map(|_| Flit { header: Some(end.transmit(0, None).0), body: None }).collect();
        let mut link = Self {
            forward: nops(&mut sender),
            backward: nops(&mut receiver),
            sender,
            receiver,
            group: 0,
            sent: 0,
            received: 0,
            total: warm_up,
            faults_left: faults,
            is_safe: true,
        };
        while !link.is_done() {
            link.play(0);
        }
        Self { total: warm_up + flits, ..link }
    }
}

impl<R: Replay<u16, Header: Copy + Hash + Send + Sync> + Hash + Sync + 'static> System for Link<R> {
    const MOVES: u8 = 8;
    const ERROR_FREE_MOVES: u8 = 1;

    fn play(&mut self, choice: u8) -> bool {
        let [lose_forward, lose_backward, pause] = [1, 2, 4].map(|bit| choice & bit != 0);
        let faults = choice.count_ones() as u8;
        let has_flit = self.sent < self.total && self.sender.window().has_room();
        if faults > self.faults_left || pause && !has_flit {
            return false;
        }
        let new = (has_flit && !pause).then_some(self.sent);
        self.faults_left -= faults;
        self.sent += u16::from(new.is_some());
        self.group = (self.group + 1) % 7;

        let (header, body) = self.sender.transmit(self.group, new);
        self.forward.push_back(Flit { header: (!lose_forward).then_some(header), body });
        let (header, _) = self.receiver.transmit(self.group, None);
        self.backward.push_back(Flit { header: (!lose_backward).then_some(header), body: None });

        self.is_safe &= !self.sender.receive(self.backward.pop_front().unwrap().header);
        let arrived = self.forward.pop_front().unwrap();
        if self.receiver.receive(arrived.header) {
            self.is_safe &= arrived.body == Some(self.received);
            self.received += 1;
        }
        true
    }

    fn is_safe(&self) -> bool {
        self.is_safe
    }

    fn is_done(&self) -> bool {
        self.received == self.total && self.sender.window().unacknowledged() == 0
    }
}

pub fn config(buffer: u16, limit: u16, strict: bool) -> Config {
    Config { buffer, limit, watchdog: u64::MAX, strict, lossy: true }
}

type At200G = Link<super::replay::Replay<u16>>;

#[test]
fn on_a_short_link_no_five_faults_lose_duplicate_or_deadlock_even_across_the_wrap() {
    let exploration = Exploration { delay: 1, warm_up: 508, flits: 6, faults: 5 };
    assert!(explore(At200G::new(config(3, 8, true), exploration)).unwrap() > 10_000);
}

/// The receiver asks again after 13 flits, and the round trip is 16.
#[test]
fn where_requests_repeat_only_the_strict_option_is_safe() {
    let exploration = Exploration { delay: 8, warm_up: 0, flits: 11, faults: 2 };
    let link = |strict| At200G::new(config(9, 13, strict), exploration);
    assert!(explore(link(true)).unwrap() > 10_000);
    assert_eq!(explore(link(false)).unwrap_err().0, "it is safe");
}

/// This is the sequence of events that the manual's page on UALink describes.
#[test]
fn by_the_rules_of_1_0_a_stale_flit_passes_for_a_new_one() {
    use super::header::{FlitHeader, Op, Seq};
    for strict in [false, true] {
        let mut receiver = super::replay::Replay::<u16>::new(config(255, 50, strict));
        let flit = |op, number: u16| {
            let (seq, low) = if op == Op::Ack { (Seq(511), number as u8 % 8) } else { (Seq(number), 0) };
            Some(FlitHeader { op, payload: true, seq, low })
        };
        assert!(
            receiver.receive(flit(Op::ExplicitReplayed, 1))
                && (2..=9).all(|number| receiver.receive(flit(Op::Ack, number)))
        );
        // A redundant replay starts from flit 1, which is lost. Flit 2 has the low bits of flit 10.
        assert!(!receiver.receive(None));
        assert_eq!(receiver.receive(flit(Op::Ack, 2)), !strict);
    }
}
