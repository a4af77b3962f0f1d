//! The sequence numbers of one direction. A receiver only needs the next flit in order; a monitor must also follow the sender
//! through its replays, to judge it.

use std::collections::VecDeque;

use crate::monitor::{Doubt, Notes, Side, View};
use crate::ualink::dl::{Reading, Seq};
use crate::ualink::rules;

/// More than can be on their way at once.
const REQUESTS_KEPT: usize = 64;

/// A number is `None` until the stream has shown it.
pub struct Numbering {
    top: u16,
    strict: bool,
    /// Of the last flit on the wire, of the newest ever sent, and of the last that was passed on.
    position: Option<Seq>,
    newest: Option<Seq>,
    delivered: Option<Seq>,
    /// How far `newest` has moved. Unless that is from reset, earlier flits have been sent too.
    count: u16,
    from_reset: bool,
    /// The stream may have begun inside a replay, so flits beyond `newest` may have been sent.
    is_unsure: bool,
    /// What the partner has acknowledged, and its requests that have brought no replay yet.
    acked: Option<Seq>,
    asked: VecDeque<Seq>,
    /// Bad flits since the last good one.
    missed: u8,
    /// By number, a digest of the body that it last had.
    bodies: Vec<Option<u32>>,
}

#[derive(PartialEq, Eq)]
pub enum Turn {
    /// A payload flit that follows the last that was passed on.
    Next,
    /// One that does not, and those between will never be seen.
    AfterHole,
    Other,
}

impl Numbering {
    pub fn new(top: u16, strict: bool, from_reset: bool) -> Self {
        let (last, bodies) = (from_reset.then_some(Seq(top)), vec![None; usize::from(top) + 1]);
        Self {
            top,
            strict,
            position: last,
            newest: last,
            delivered: last,
            count: 0,
            from_reset,
            is_unsure: !from_reset,
            acked: last,
            asked: VecDeque::new(),
            missed: 0,
            bodies,
        }
    }

    fn is_beyond(&self, number: Seq, other: Seq) -> bool {
        (1..=self.top / 2).contains(&number.after(other, self.top))
    }

    /// Whether it is one of those up to `newest` that a sender could still hold.
    fn was_sent(&self, number: Seq, newest: Seq) -> bool {
        !self.is_beyond(number, newest) && (!self.from_reset || newest.after(number, self.top) < self.count)
    }

    /// A flit was bad. Unless a replay is to be expected, the stream goes on without it.
    pub fn miss(&mut self, expects_replay: bool) {
        self.missed = self.missed.saturating_add(1);
        self.delivered = self.delivered.filter(|_| expects_replay);
    }

    /// What the partner, which is `side`, says of these flits.
    pub fn on_feedback(&mut self, Reading { ack, request, .. }: Reading, side: Side, view: &View, notes: &mut Notes) {
        for (field, seq) in [("Ack", ack), ("Replay Request", request.filter(|_| ack.is_none()))] {
            let Some(seq) = seq else { continue };
            let Some(newest) = self.newest else {
                notes.pass_over(rules::ACK.id, view.partner(side).unwrap_or(Doubt::MidStream));
                continue;
            };
            let behind = |seq| newest.after(seq, self.top);
            let is_legal = match ack {
                Some(_) => !self.is_beyond(seq, newest) && self.acked.is_none_or(|last| behind(seq) <= behind(last)),
                None => seq == newest.next(self.top) || self.was_sent(seq, newest),
            };
            if !is_legal {
                let last = self.acked.map_or(String::new(), |last| format!(", and the last Ack was {:#x}", last.0));
                let violation = rules::ACK.by(field, seq.0).hint(format!("the newest flit is {:#x}{last}", newest.0));
                notes.suspect(violation, view.partner(side).or(self.is_unsure.then_some(Doubt::MidStream)));
            }
        }
        self.acked = ack.or(self.acked);
        if let Some(seq) = request {
            self.asked.truncate(REQUESTS_KEPT);
            self.asked.push_front(seq);
        }
    }

    /// The flit's own number, if it can be known.
    fn locate(&mut self, reading: Reading, side: Side, view: &View, notes: &mut Notes) -> Option<Seq> {
        let counted = self.position.map(|last| if reading.payload { last.next(self.top) } else { last });
        let missed = std::mem::take(&mut self.missed);
        let fits = |number: &Seq| reading.low.is_none_or(|low| u16::from(low) == number.0 % 8);
        let Some(counted) = counted.filter(|_| missed <= u8::from(reading.follows_nop)) else {
            // A receiver by the 1.0 rules may trust three bits even now.
            let is_trusted = !self.strict && reading.low.is_some() && missed < 7 && self.position == self.delivered;
            return reading.number.or(counted.filter(|number| is_trusted && fits(number)));
        };
        let expected = if reading.payload { counted } else { self.newest.unwrap_or(counted) };
        let violation = match reading.number {
            None if fits(&expected) => return Some(expected),
            // Flits may have gone missing before they were shown.
            own if view.lossy && own.is_none_or(|own| self.is_beyond(own, expected)) => {
                notes.pass_over(rules::SEQUENCE.id, Doubt::Lossy);
                return own;
            }
            None => rules::SEQUENCE.by("flitSeqLo", reading.low.unwrap_or(0)).expected(expected.0 % 8),
            Some(own) if own == expected => return Some(own),
            Some(own) if reading.payload && reading.replayed != Some(false) && self.was_sent(own, self.newest?) => {
                if self.asked.iter().rposition(|&seq| seq == own).and_then(|at| self.asked.remove(at)).is_none() {
                    notes.suspect(
                        rules::REPLAY_UNASKED.by("flitSeqNo", own.0),
                        view.partner(side).or(view.past(side.other())),
                    );
                }
                return Some(own);
            }
            Some(own) => rules::SEQUENCE.by("flitSeqNo", own.0).expected(expected.0),
        };
        notes.broken(violation);
        (self.newest, self.delivered, self.from_reset) = (None, None, false);
        reading.number
    }

    /// `body` is a digest of all but its header and its checks.
    pub fn follow(&mut self, reading: Reading, body: u32, side: Side, view: &View, notes: &mut Notes) -> Turn {
        let was_adrift = self.position.is_none() || self.missed > 0;
        self.position = self.locate(reading, side, view, notes);
        let Some(number) = self.position else {
            notes.pass_over(rules::SEQUENCE.id, view.loss().unwrap_or(Doubt::MidStream));
            return Turn::Other;
        };
        let is_new = self.newest.is_none_or(|newest| self.is_beyond(number, newest));
        // The specification can be read as ending a replay just before its last flit gets a header.
        let is_last = reading.payload && self.newest == Some(number);
        if !is_last && reading.replayed.is_some_and(|replayed| replayed != (reading.payload && !is_new)) {
            // A replay may be of flits that the stream has not shown.
            let doubt = view.past(side).or(view.loss()).filter(|_| reading.payload && is_new);
            notes.suspect(rules::REPLAY_OP.by("op", reading.replayed == Some(true)), doubt);
        }
        if is_new {
            let mut passed = self.newest.unwrap_or(number);
            while passed != number {
                (passed, self.count) = (passed.next(self.top), self.count.saturating_add(1));
                self.bodies[usize::from(passed.0)] = None;
            }
            (self.newest, self.bodies[usize::from(number.0)]) = (Some(number), None);
        }
        self.is_unsure &= reading.payload && reading.replayed != Some(false) && self.count <= self.top / 2;
        if !reading.payload {
            return Turn::Other;
        }
        // A flit that was spoilt the first time is new to a monitor.
        notes.saw_if(!is_new || was_adrift && self.asked.front() == Some(&number), "replay");
        notes.saw_if(is_new && number == Seq(self.top), "sequence-wrap");
        if self.bodies[usize::from(number.0)].replace(body).is_some_and(|before| before != body) {
            notes.broken(rules::REPLAY_BODY.by("flitSeqNo", number.0));
        }
        match self.acked.filter(|_| is_new) {
            Some(acked) if number.after(acked, self.top) == self.top / 2 + 1 => {
                let violation =
                    rules::WINDOW.by("flitSeqNo", number.0).hint(format!("the last Ack was {:#x}", acked.0));
                notes.suspect(violation, view.partner(side));
            }
            None if is_new => notes.pass_over(rules::WINDOW.id, view.partner(side).unwrap_or(Doubt::MidStream)),
            _ => {}
        }
        let turn = match self.delivered {
            Some(last) if number == last.next(self.top) => Turn::Next,
            Some(last) if !is_new || self.is_beyond(number, last) => return Turn::Other,
            _ => Turn::AfterHole,
        };
        self.delivered = Some(number);
        turn
    }
}
