//! Checks the connections and decodes the commands of SUE and EthLink.

use std::collections::HashMap;

use flitwise_base::transaction::{Access, EndpointId};

use super::RecordDecoder;
use crate::ethernet::{Command, Feedback, Message, NetworkHeader, ReliabilityHeader, rules};
use crate::monitor::{Doubt, Findings, Kind, Side, TagTable, Transaction, Visibility, clear_if_full};

/// One direction of a connection.
#[derive(PartialEq, Eq, Hash)]
struct ConnectionKey {
    side: Side,
    source: EndpointId,
    destination: EndpointId,
    vc: u8,
}

/// Follows go-back-N on each connection, and pairs responses with requests.
pub struct CommandDecoder {
    /// The next PSN in order on each connection, extended so that it does not wrap. A connection that is first seen in
    /// mid-stream counts as having wrapped once.
    expected: HashMap<ConnectionKey, i64>,
    /// The outstanding requests, each with the number of bytes that its response must carry.
    tags: TagTable<u16>,
}

/// Returns how far `psn` is past the expected PSN, which is negative if it is before that.
fn distance(psn: u16, expected: i64) -> i64 {
    psn.wrapping_sub(expected as u16).cast_signed().into()
}

impl CommandDecoder {
    /// Checks a frame's reliability header, and returns whether the frame has the next PDU in order.
    fn check_transport(
        &mut self,
        side: Side,
        route: NetworkHeader,
        rh: ReliabilityHeader,
        has_pdu: bool,
        visibility: &Visibility,
        findings: &mut Findings,
    ) -> bool {
        let NetworkHeader { source, destination, .. } = route;
        let vc = rh.vc().value();
        let psn = rh.npsn();
        if let Some(feedback) = rh.feedback() {
            let (name, next) = match feedback {
                Feedback::Ack(last) => ("ack", last.wrapping_add(1)),
                Feedback::Nack(next) => ("nack", next),
            };
            findings.cover(name);
            let reverse = ConnectionKey { side: side.other(), source: destination, destination: source, vc };
            let sent = self.expected.get(&reverse);
            if sent.map_or(next != 0, |&sent| !(-sent..=0).contains(&distance(next, sent))) {
                let doubt =
                    if sent.is_some() { visibility.doubt_of_partner(side) } else { visibility.doubt_of_both(side) };
                findings.report_unless(rules::ACK.violation("apsn", rh.apsn()), doubt.or(visibility.doubt_of_loss()));
            }
        }
        if !has_pdu {
            findings.cover("bare-ack");
            return false;
        }
        clear_if_full(&mut self.expected);
        let first = if visibility.doubt_of_history(side).is_some() { i64::from(psn) + (1 << 16) } else { 0 };
        let expected = self.expected.entry(ConnectionKey { side, source, destination, vc }).or_insert(first);
        let ahead = distance(psn, *expected);
        let is_unsent = !(-*expected..0).contains(&ahead);
        findings.cover_if(!is_unsent, "resend");
        if is_unsent && ahead != 0 && !rh.restart() {
            findings.report_unless(
                rules::PSN.violation("npsn", psn).expected(*expected as u16),
                visibility.doubt_of_loss(),
            );
        }
        // On a lossy link the sender goes back to fill a gap. Otherwise the gap stays, and the monitor skips it.
        let is_next = ahead == 0 || is_unsent && (rh.restart() || !visibility.lossy);
        if is_next {
            *expected += ahead.rem_euclid(1 << 16) + 1;
        }
        findings.cover_if(is_next && psn == u16::MAX, "sequence-wrap");
        is_next
    }
}

impl RecordDecoder<Command> for CommandDecoder {
    #[rustfmt::skip]
    const FEATURES: &'static [&'static str] = &[
        "ack", "nack", "bare-ack", "resend", "sequence-wrap", "packing", "read", "write", "atomic", "atomic-no-return",
        "read-response", "write-response", "error-status",
    ];

    fn new(pairs: bool) -> Self {
        let mut tags = TagTable::new([&rules::TAG_IN_USE, &rules::NO_REQUEST]);
        tags.doubt = (!pairs).then_some(Doubt::OtherLinks);
        Self { expected: HashMap::new(), tags }
    }

    fn decode(
        &mut self,
        side: Side,
        route: NetworkHeader,
        message: &Message<Command>,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        if let Some(rh) = message.rh
            && !self.check_transport(side, route, rh, message.pdu.is_some(), visibility, findings)
        {
            return;
        }
        let commands = message.records();
        let NetworkHeader { source, destination, .. } = route;
        findings.cover_if(commands.len() > 1, "packing");
        for &Command { op, operator, status, tag, address, len, ref data, .. } in commands {
            let Some(status) = status else {
                let access = Access { operator, ..Access::new(op, source, destination, 0, address, len) };
                findings.cover(Kind::of(op).name());
                self.tags.open((side, source, tag), if op.returns_data() { len } else { 0 }, visibility, findings);
                findings.transaction(|| Transaction { tag, ..Transaction::request(&access, data.clone()) });
                continue;
            };
            findings.cover(if len > 0 { "read-response" } else { "write-response" });
            findings.cover_if(status as u8 != 0, "error-status");
            if let Some(wanted) =
                self.tags.close((side, destination, tag), visibility, findings).filter(|&wanted| wanted != len)
            {
                findings.report_unless(
                    rules::MISMATCH.violation("data length", len).expected(wanted),
                    visibility.doubt_of_loss().or(self.tags.doubt),
                );
            }
            let ends = [Some(source), Some(destination)];
            findings.transaction(|| Transaction::response(ends, tag, status as u8, data.as_deref().map(Vec::from)));
        }
    }
}
