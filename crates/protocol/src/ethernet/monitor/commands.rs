//! Connections and commands, as SUE and EthLink have them.

use std::collections::HashMap;

use super::Follower;
use crate::ethernet::{Command, Feedback, Message, Rh, Route, rules};
use crate::monitor::{Doubt, Kind, Notes, Side, Tags, Transaction, View, bound};
use flitwise_base::transaction::{Access, EndpointId};

pub struct Commands {
    /// By side, source, destination and VC: the number of the next PDU in order, without its wraps. A stream that is
    /// joined late counts as having wrapped.
    expected: HashMap<(Side, EndpointId, EndpointId, u8), i64>,
    /// Each with the bytes that its response must bring.
    tags: Tags<u16>,
}

/// How far a PSN is past an expected one. It is negative for one before.
fn beyond(psn: u16, expected: i64) -> i64 {
    psn.wrapping_sub(expected as u16).cast_signed().into()
}

impl Commands {
    /// Says whether its PDU is the next in order.
    fn connection(
        &mut self,
        side: Side,
        route: Route,
        (rh, has_pdu): (Rh, bool),
        view: &View,
        notes: &mut Notes,
    ) -> bool {
        let (vc, psn) = (rh.vc().value(), rh.npsn());
        if let Some(feedback) = rh.feedback() {
            let (name, next) = match feedback {
                Feedback::Ack(last) => ("ack", last.wrapping_add(1)),
                Feedback::Nack(next) => ("nack", next),
            };
            notes.saw(name);
            let sent = self.expected.get(&(side.other(), route.destination, route.source, vc));
            if sent.map_or(next != 0, |&sent| !(-sent..=0).contains(&beyond(next, sent))) {
                let doubt = if sent.is_some() { view.partner(side) } else { view.all(side) };
                notes.suspect(rules::ACK.by("apsn", rh.apsn()), doubt.or(view.loss()));
            }
        }
        if !has_pdu {
            notes.saw("bare-ack");
            return false;
        }
        bound(&mut self.expected);
        let first = if view.past(side).is_some() { i64::from(psn) + (1 << 16) } else { 0 };
        let expected = self.expected.entry((side, route.source, route.destination, vc)).or_insert(first);
        let ahead = beyond(psn, *expected);
        let is_unsent = !(-*expected..0).contains(&ahead);
        notes.saw_if(!is_unsent, "resend");
        if is_unsent && ahead != 0 && !rh.restart() {
            notes.suspect(rules::PSN.by("npsn", psn).expected(*expected as u16), view.loss());
        }
        // After a loss the sender goes back. Otherwise the gap stays, and the stream goes on.
        let is_next = ahead == 0 || is_unsent && (rh.restart() || !view.lossy);
        if is_next {
            *expected += ahead.rem_euclid(1 << 16) + 1;
        }
        notes.saw_if(is_next && psn == u16::MAX, "sequence-wrap");
        is_next
    }
}

impl Follower<Command> for Commands {
    #[rustfmt::skip]
    const FEATURES: &'static [&'static str] = &[
        "ack", "nack", "bare-ack", "resend", "sequence-wrap", "packing", "read", "write", "atomic", "atomic-no-return",
        "read-response", "write-response", "error-status",
    ];

    fn new(pairs: bool) -> Self {
        let mut tags = Tags::new([&rules::TAG_IN_USE, &rules::NO_REQUEST]);
        tags.doubt = (!pairs).then_some(Doubt::OtherLinks);
        Self { expected: HashMap::new(), tags }
    }

    fn follow(&mut self, side: Side, route: Route, message: &Message<Command>, view: &View, notes: &mut Notes) {
        if message.rh.is_some_and(|rh| !self.connection(side, route, (rh, message.pdu.is_some()), view, notes)) {
            return;
        }
        let (commands, Route { source, destination, .. }) = (message.records().0, route);
        notes.saw_if(commands.len() > 1, "packing");
        for &Command { op, operator, status, tag, address, len, ref data, .. } in commands {
            let Some(status) = status else {
                let access = Access { operator, ..Access::new(op, source, destination, 0, address, len) };
                notes.saw(Kind::of(op).name());
                self.tags.open((side, source, tag), if op.returns_data() { len } else { 0 }, view, notes);
                notes.transaction(|| Transaction { tag, ..Transaction::request(&access, data.clone()) });
                continue;
            };
            notes.saw(if len > 0 { "read-response" } else { "write-response" });
            notes.saw_if(status as u8 != 0, "error-status");
            if let Some(wanted) = self.tags.close((side, destination, tag), view, notes).filter(|&wanted| wanted != len)
            {
                notes.suspect(rules::MISMATCH.by("data length", len).expected(wanted), view.loss().or(self.tags.doubt));
            }
            let ends = [Some(source), Some(destination)];
            notes.transaction(|| Transaction::response(ends, tag, status as u8, data.as_deref().map(Vec::from)));
        }
    }
}
