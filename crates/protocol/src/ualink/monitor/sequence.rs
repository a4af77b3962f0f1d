//! Tracks the sequence numbers of one direction. A receiver needs only the next flit in order, but a monitor must also
//! follow the sender through its replays in order to judge them.

use std::collections::VecDeque;

use crate::monitor::{Doubt, Findings, Side, Visibility};
use crate::ualink::dl::{HeaderFields, Seq};
use crate::ualink::rules;

/// The number of replay requests that are remembered, which is more than can be in flight at once.
const REQUESTS_KEPT: usize = 64;

/// The sequence numbers of the flits that one side sends. A number is `None` until the stream has shown it.
///
/// Call `follow` for each good flit of that side, `miss` for each bad one, and `on_feedback` for each good flit of its
/// partner.
pub struct SequenceTracker {
    max_seq: u16,
    /// Whether the receiver distrusts 3-bit numbers after any bad flit.
    strict: bool,
    /// The number of the last flit on the wire.
    position: Option<Seq>,
    /// The number of the newest flit that has ever been sent. It differs from `position` during a replay.
    newest: Option<Seq>,
    /// The number of the last flit whose payload was passed on.
    delivered: Option<Seq>,
    /// The number of steps by which `newest` has advanced. Unless the stream began at reset, earlier flits have been
    /// sent too.
    count: u16,
    from_reset: bool,
    /// Whether the stream may have begun inside a replay, so that flits beyond `newest` may have been sent.
    is_unsure: bool,
    /// The last number that the partner has acknowledged.
    acked: Option<Seq>,
    /// The partner's replay requests that no replay has yet answered, the newest first.
    asked: VecDeque<Seq>,
    /// The number of bad flits since the last good one.
    missed: u8,
    /// A digest of the body that each sequence number last had.
    bodies: Vec<Option<u32>>,
}

/// Whether a flit has a payload that the monitor should unpack.
#[derive(PartialEq, Eq)]
pub enum Delivery {
    /// The flit directly follows the last one whose payload was passed on.
    InOrder,
    /// The flit is new, but some flits before it will never be seen.
    AfterGap,
    /// The flit is a NOP, a repeat, out of order, or of unknown number.
    Nothing,
}

impl SequenceTracker {
    pub fn new(max_seq: u16, strict: bool, from_reset: bool) -> Self {
        let last = from_reset.then_some(Seq(max_seq));
        Self {
            max_seq,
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
            bodies: vec![None; usize::from(max_seq) + 1],
        }
    }

    fn is_beyond(&self, number: Seq, other: Seq) -> bool {
        (1..=self.max_seq / 2).contains(&number.after(other, self.max_seq))
    }

    /// Returns whether `number` is a flit, up to `newest`, that the sender could still hold.
    fn was_sent(&self, number: Seq, newest: Seq) -> bool {
        !self.is_beyond(number, newest) && (!self.from_reset || newest.after(number, self.max_seq) < self.count)
    }

    /// Notes a bad flit. Unless a replay is to be expected, the stream goes on without it.
    pub fn miss(&mut self, expects_replay: bool) {
        self.missed = self.missed.saturating_add(1);
        self.delivered = self.delivered.filter(|_| expects_replay);
    }

    /// Checks and records the Ack or the replay request in a flit of the partner, which is `side`.
    pub fn on_feedback(
        &mut self,
        HeaderFields { ack, request, .. }: HeaderFields,
        side: Side,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        for (field, seq) in [("Ack", ack), ("Replay Request", request.filter(|_| ack.is_none()))] {
            let Some(seq) = seq else { continue };
            let Some(newest) = self.newest else {
                findings.count_unjudged(rules::ACK.id, visibility.doubt_of_partner(side).unwrap_or(Doubt::MidStream));
                continue;
            };
            let behind = |seq| newest.after(seq, self.max_seq);
            let is_legal = match ack {
                Some(_) => !self.is_beyond(seq, newest) && self.acked.is_none_or(|last| behind(seq) <= behind(last)),
                None => seq == newest.next(self.max_seq) || self.was_sent(seq, newest),
            };
            if !is_legal {
                let last = self.acked.map_or(String::new(), |last| format!(", and the last Ack was {:#x}", last.0));
                let violation =
                    rules::ACK.violation(field, seq.0).hint(format!("the newest flit is {:#x}{last}", newest.0));
                findings.report_unless(
                    violation,
                    visibility.doubt_of_partner(side).or(self.is_unsure.then_some(Doubt::MidStream)),
                );
            }
        }
        self.acked = ack.or(self.acked);
        if let Some(seq) = request {
            self.asked.truncate(REQUESTS_KEPT);
            self.asked.push_front(seq);
        }
    }

    /// Works out a flit's sequence number, if it can be known, and checks it against what the sender should have sent.
    fn locate(
        &mut self,
        header: HeaderFields,
        side: Side,
        visibility: &Visibility,
        findings: &mut Findings,
    ) -> Option<Seq> {
        let counted = self.position.map(|last| if header.payload { last.next(self.max_seq) } else { last });
        let missed = std::mem::take(&mut self.missed);
        let fits = |number: &Seq| header.low.is_none_or(|low| u16::from(low) == number.0 % 8);
        let Some(counted) = counted.filter(|_| missed <= u8::from(header.follows_nop)) else {
            // A receiver that follows the rules of UALink 1.0 may trust the low three bits even after a loss.
            let is_trusted = !self.strict && header.low.is_some() && missed < 7 && self.position == self.delivered;
            return header.number.or(counted.filter(|number| is_trusted && fits(number)));
        };
        let expected = if header.payload { counted } else { self.newest.unwrap_or(counted) };
        let violation = match header.number {
            None if fits(&expected) => return Some(expected),
            // On a lossy link, flits may have gone missing before the monitor was shown them.
            explicit if visibility.lossy && explicit.is_none_or(|number| self.is_beyond(number, expected)) => {
                findings.count_unjudged(rules::SEQUENCE.id, Doubt::Lossy);
                return explicit;
            }
            None => rules::SEQUENCE.violation("flitSeqLo", header.low.unwrap_or(0)).expected(expected.0 % 8),
            Some(number) if number == expected => return Some(number),
            // The sender has gone back to start a replay, which uses up the oldest request for it.
            Some(number) if header.payload && header.replayed != Some(false) && self.was_sent(number, self.newest?) => {
                if let Some(request) = self.asked.iter().rposition(|&seq| seq == number) {
                    self.asked.remove(request);
                } else {
                    let doubt = visibility.doubt_of_partner(side).or(visibility.doubt_of_history(side.other()));
                    findings.report_unless(rules::REPLAY_UNASKED.violation("flitSeqNo", number.0), doubt);
                }
                return Some(number);
            }
            Some(number) => rules::SEQUENCE.violation("flitSeqNo", number.0).expected(expected.0),
        };
        findings.report(violation);
        self.newest = None;
        self.delivered = None;
        self.from_reset = false;
        header.number
    }

    /// Checks the number of a good flit, and says whether its payload is to be unpacked. `body` is a digest of all of
    /// the flit except its header, CRC and FEC.
    pub fn follow(
        &mut self,
        header: HeaderFields,
        body: u32,
        side: Side,
        visibility: &Visibility,
        findings: &mut Findings,
    ) -> Delivery {
        let was_out_of_step = self.position.is_none() || self.missed > 0;
        self.position = self.locate(header, side, visibility, findings);
        let Some(number) = self.position else {
            findings.count_unjudged(rules::SEQUENCE.id, visibility.doubt_of_loss().unwrap_or(Doubt::MidStream));
            return Delivery::Nothing;
        };
        let is_new = self.newest.is_none_or(|newest| self.is_beyond(number, newest));
        // The specification can be read as ending a replay just before its last flit gets a header, so that flit may
        // have either op.
        let is_last = header.payload && self.newest == Some(number);
        if !is_last && header.replayed.is_some_and(|replayed| replayed != (header.payload && !is_new)) {
            // A replay may repeat flits that the stream has not shown.
            let doubt =
                visibility.doubt_of_history(side).or(visibility.doubt_of_loss()).filter(|_| header.payload && is_new);
            findings.report_unless(rules::REPLAY_OP.violation("op", header.replayed == Some(true)), doubt);
        }
        if is_new {
            let mut passed = self.newest.unwrap_or(number);
            while passed != number {
                passed = passed.next(self.max_seq);
                self.count = self.count.saturating_add(1);
                self.bodies[usize::from(passed.0)] = None;
            }
            self.newest = Some(number);
            self.bodies[usize::from(number.0)] = None;
        }
        self.is_unsure &= header.payload && header.replayed != Some(false) && self.count <= self.max_seq / 2;
        if !header.payload {
            return Delivery::Nothing;
        }
        // A replayed flit whose first transmission was corrupted looks new to a monitor.
        findings.cover_if(!is_new || was_out_of_step && self.asked.front() == Some(&number), "replay");
        findings.cover_if(is_new && number == Seq(self.max_seq), "sequence-wrap");
        if self.bodies[usize::from(number.0)].replace(body).is_some_and(|before| before != body) {
            findings.report(rules::REPLAY_BODY.violation("flitSeqNo", number.0));
        }
        match self.acked.filter(|_| is_new) {
            Some(acked) if number.after(acked, self.max_seq) == self.max_seq / 2 + 1 => {
                let violation =
                    rules::WINDOW.violation("flitSeqNo", number.0).hint(format!("the last Ack was {:#x}", acked.0));
                findings.report_unless(violation, visibility.doubt_of_partner(side));
            }
            None if is_new => {
                findings.count_unjudged(rules::WINDOW.id, visibility.doubt_of_partner(side).unwrap_or(Doubt::MidStream))
            }
            _ => {}
        }
        let delivery = match self.delivered {
            Some(last) if number == last.next(self.max_seq) => Delivery::InOrder,
            Some(last) if !is_new || self.is_beyond(number, last) => return Delivery::Nothing,
            _ => Delivery::AfterGap,
        };
        self.delivered = Some(number);
        delivery
    }
}
