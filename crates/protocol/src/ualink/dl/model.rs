//! Model checks of replay: two real ends, a flit time at a time, with every placing of a few mishaps.

use std::collections::VecDeque;
use std::hash::Hash;

use super::Replay;
use super::window::Config;
use crate::exhaustive::{System, explore};

/// A bad flit has no header.
type Flit<H> = (Option<H>, Option<u16>);

#[derive(Clone, Hash)]
pub struct Link<R: Replay<u16>> {
    sender: R,
    receiver: R,
    lines: [VecDeque<Flit<R::Header>>; 2],
    /// Stands in for the FEC group, which changes with every flit.
    group: u64,
    sent: u16,
    received: u16,
    total: u16,
    /// The losses, either way, and the pauses of the sender that may yet happen.
    mishaps: u8,
    is_safe: bool,
}

impl<R: Replay<u16, Header: Copy + Hash + Send + Sync> + Hash + Sync + 'static> Link<R> {
    /// It has sent `warm_up` flits, and has `flits` more to send over a line that holds `delay`.
    pub fn new(config: Config, delay: usize, [warm_up, flits]: [u16; 2], mishaps: u8) -> Self {
        let (mut sender, mut receiver) = (R::new(config), R::new(config));
        let lines =
            [&mut sender, &mut receiver].map(|end| (0..delay).map(|_| (Some(end.transmit(0, None).0), None)).collect());
        let mut link =
            Self { sender, receiver, lines, group: 0, sent: 0, received: 0, total: warm_up, mishaps, is_safe: true };
        while !link.is_done() {
            link.play(0);
        }
        Self { total: warm_up + flits, ..link }
    }
}

impl<R: Replay<u16, Header: Copy + Hash + Send + Sync> + Hash + Sync + 'static> System for Link<R> {
    const MOVES: u8 = 8;
    const SOUND_MOVES: u8 = 1;

    fn play(&mut self, choice: u8) -> bool {
        let [lose_out, lose_back, pause] = [1, 2, 4].map(|bit| choice & bit != 0);
        let has_flit = self.sent < self.total && self.sender.window().has_room();
        let Some(mishaps) = self.mishaps.checked_sub(choice.count_ones() as u8).filter(|_| has_flit || !pause) else {
            return false;
        };
        let new = (has_flit && !pause).then_some(self.sent);
        (self.mishaps, self.sent, self.group) = (mishaps, self.sent + u16::from(new.is_some()), (self.group + 1) % 7);
        let ((header, body), (answer, _)) =
            (self.sender.transmit(self.group, new), self.receiver.transmit(self.group, None));
        self.lines[0].push_back(((!lose_out).then_some(header), body));
        self.lines[1].push_back(((!lose_back).then_some(answer), None));
        let [(header, body), (answer, _)] = self.lines.each_mut().map(|line| line.pop_front().unwrap());
        self.is_safe &= !self.sender.receive(answer);
        if self.receiver.receive(header) {
            (self.is_safe, self.received) = (self.is_safe && body == Some(self.received), self.received + 1);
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
fn on_a_short_link_no_five_mishaps_lose_duplicate_or_deadlock_even_across_the_wrap() {
    assert!(explore(At200G::new(config(3, 8, true), 1, [508, 6], 5)).unwrap() > 10_000);
}

/// The receiver asks again after 13 flits, and the round trip is 16.
#[test]
fn where_requests_repeat_only_the_strict_option_is_safe() {
    let link = |strict| At200G::new(config(9, 13, strict), 8, [0, 11], 2);
    assert!(explore(link(true)).unwrap() > 10_000);
    assert_eq!(explore(link(false)).unwrap_err().0, "it is safe");
}

/// The story that docs/ualink.md tells.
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
