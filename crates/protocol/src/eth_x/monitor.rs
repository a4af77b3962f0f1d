//! Assembles and checks AXI bursts from what the wire shows, and has negative test vectors for their rules.

use std::collections::HashMap;

use flitwise_base::transaction::{Access, EndpointId, Op, Request, Sideband};

use super::LinkParameters;
use super::die::as_write;
use super::flits::{BURST, Channel, FLIT, Flits, NO_REQUEST, RULES};
use super::header::{Format, Header};
use crate::Rule;
use crate::ethernet::monitor::{MAX_PADDING, Monitored, RecordDecoder};
use crate::ethernet::{self, Message, NetworkHeader, negative_vectors};
use crate::monitor::{Findings, Kind, NegativeVector, Side, Transaction, Visibility, clear_if_full};

impl Monitored for Format {
    type RecordDecoder = BurstDecoder;

    fn is_valid(&self) -> bool {
        self.padding <= MAX_PADDING && (5..=7).contains(&self.beat)
    }

    fn with_header_of(&self, frame: &[u8]) -> Self {
        frame.first_chunk().map_or_else(|| self.clone(), |frame| self.infer_header(frame))
    }

    fn has_ip(&self) -> bool {
        self.header == Header::Ip
    }

    fn rules() -> Vec<&'static Rule> {
        [ethernet::rules::IP, RULES].concat()
    }
}

/// Identifies the packets of one write burst. W has no ID, so its beats find their AW by this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct WriteKey {
    side: Side,
    source: EndpointId,
    destination: EndpointId,
    vc: u8,
    entropy: u8,
}

/// Identifies the responses that one side sends with one AXI ID.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ResponseKey {
    side: Side,
    responder: EndpointId,
    requester: EndpointId,
    /// The number of the pair of VCs that carries the requests and their responses.
    vc_pair: u8,
    id: u16,
}

/// A write burst that waits for more beats.
struct PartialWrite {
    burst: Flits,
    beats_seen: u16,
}

/// The size of the longest burst.
const MAX_BURST: usize = super::constants::PAGE as usize;

/// Assembles TL flits into transactions, and pairs responses with requests.
#[derive(Default)]
pub struct BurstDecoder {
    writes: HashMap<WriteKey, PartialWrite>,
    /// The data so far of each read response that waits for more beats.
    reads: HashMap<ResponseKey, Vec<u8>>,
    /// The number of responses that are due. Several transactions may share an ID.
    responses_due: HashMap<ResponseKey, u32>,
}

impl BurstDecoder {
    /// Records a whole request.
    fn on_request(&mut self, side: Side, route: NetworkHeader, flits: &Flits, findings: &mut Findings) {
        let (op, len, data) = match flits.channel {
            Channel::WriteAddress => (Op::Write, flits.bytes, flits.operands()),
            Channel::ReadAddress | Channel::ApbRead => (Op::Read, flits.len, flits.data.clone()),
            _ => (Op::Write, flits.len, flits.data.clone()),
        };
        let access = Access::new(op, route.source, route.destination, flits.id, flits.address, len);
        // An access that the model's accelerators cannot carry out is reported as a write with no data.
        let plain = Request { access, data: None, sideband: Sideband::BLANK };
        let Request { access, data, .. } = as_write(Request { data, ..plain.clone() }, flits).unwrap_or(plain);
        findings.cover(Kind::of(access.op).name());
        findings.cover_if(matches!(flits.channel, Channel::ApbRead | Channel::ApbWrite), "apb");
        clear_if_full(&mut self.responses_due);
        let key = ResponseKey {
            side: side.other(),
            responder: route.destination,
            requester: route.source,
            vc_pair: route.class / 2,
            id: flits.id,
        };
        *self.responses_due.entry(key).or_default() +=
            u32::from(access.op.returns_data()) + u32::from(access.op.sends_data());
        findings.transaction(|| Transaction::request(&access, data));
    }

    /// Takes one flit of a response, and records the response if that is its last.
    fn on_response(
        &mut self,
        side: Side,
        route: NetworkHeader,
        flits: &Flits,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        let key = ResponseKey {
            side,
            responder: route.source,
            requester: route.destination,
            vc_pair: route.class / 2,
            id: flits.id,
        };
        let mut data = None;
        if let Some(beat) = &flits.data {
            clear_if_full(&mut self.reads);
            let gathered = self.reads.entry(key).or_default();
            gathered.extend(beat.iter().take(MAX_BURST.saturating_sub(gathered.len())));
            if !flits.last {
                return;
            }
            data = self.reads.remove(&key);
        }
        match self.responses_due.remove(&key) {
            Some(due @ 2..) => _ = self.responses_due.insert(key, due - 1),
            Some(_) => {}
            None => findings.report_unless(
                NO_REQUEST.violation("ID", flits.id),
                visibility.doubt_of_both(side).or(visibility.doubt_of_loss()),
            ),
        }
        findings.cover(if data.is_some() { "read-response" } else { "write-response" });
        findings.cover_if(flits.code != 0, "error-status");
        findings.transaction(|| {
            Transaction::response([Some(route.source), Some(route.destination)], flits.id.into(), flits.code, data)
        });
    }
}

impl RecordDecoder<Flits> for BurstDecoder {
    #[rustfmt::skip]
    const FEATURES: &'static [&'static str] = &[
        "ecn-mark", "read", "write", "atomic", "atomic-no-return", "apb", "read-response", "write-response",
        "error-status",
    ];

    fn new(_pairs: bool) -> Self {
        Self::default()
    }

    fn decode(
        &mut self,
        side: Side,
        route: NetworkHeader,
        message: &Message<Flits>,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        let NetworkHeader { source, destination, class: vc, entropy, .. } = route;
        let key = WriteKey { side, source, destination, vc, entropy };
        for flits in message.records() {
            match flits.channel {
                Channel::WriteAddress => {
                    clear_if_full(&mut self.writes);
                    let started = PartialWrite { burst: flits.clone(), beats_seen: 0 };
                    if let Some(unfinished) = self.writes.insert(key, started) {
                        let violation =
                            BURST.violation("ID", unfinished.burst.id).hint("another AW came before its last beat");
                        findings.report_unless(violation, visibility.doubt_of_loss());
                    }
                }
                Channel::WriteData => {
                    let Some(mut write) = self.writes.remove(&key).filter(|write| write.burst.id == flits.id) else {
                        findings.report_unless(
                            BURST.violation("ID", flits.id).hint("it has no AW"),
                            visibility.doubt_of_history(side).or(visibility.doubt_of_loss()),
                        );
                        continue;
                    };
                    let beats = write.burst.beats_of(write.burst.address, write.burst.len);
                    write.burst.append(flits);
                    write.beats_seen += 1;
                    if flits.last != (write.beats_seen == beats) {
                        let hint = format!("this is beat {} of {beats}", write.beats_seen);
                        findings
                            .report_unless(BURST.violation("LAST", flits.last).hint(hint), visibility.doubt_of_loss());
                    } else if flits.last {
                        self.on_request(side, route, &write.burst, findings);
                    } else {
                        self.writes.insert(key, write);
                    }
                }
                Channel::ReadAddress | Channel::ApbRead | Channel::ApbWrite => {
                    self.on_request(side, route, flits, findings)
                }
                _ => self.on_response(side, route, flits, visibility, findings),
            }
        }
    }

    fn is_unfinished(&self) -> bool {
        !(self.writes.is_empty() && self.reads.is_empty())
    }
}

/// Returns a stream that breaks each rule. `link_parameters` must have the default header.
pub fn negative_vectors(link_parameters: &LinkParameters) -> Vec<NegativeVector> {
    // The offsets, in a frame with that header, of the DSCP and of the first flit.
    const CLASS_AT: usize = 15;
    const FLIT_AT: usize = 16;

    let format = &link_parameters.format;
    let new =
        |channel, id| Flits { id, address: 0x1000, len: 256, ..Flits::new(channel, format.beat, Sideband::BLANK) };
    let burst = |id| new(Channel::WriteAddress, id).carrying(0x1000, 256, Some([0xA5; 256].into()));
    let write = |id| negative_vectors::frame(format, Side::Near, None, vec![burst(id)]);
    let over_ip = Format { header: Header::Ip, ..format.clone() };
    let without_last = negative_vectors::frame(format, Side::Near, None, vec![Flits { last: false, ..burst(0) }]);
    let response = negative_vectors::frame(format, Side::Far, None, vec![new(Channel::WriteResponse, 1)]);
    let mut all = negative_vectors::of_link(link_parameters, write, CLASS_AT);
    all.extend([
        negative_vectors::of_ip(negative_vectors::frame(&over_ip, Side::Near, None, vec![burst(0)]), "eth-x.header=ip"),
        NegativeVector::new(&FLIT, vec![negative_vectors::changed(write(0), |bytes| bytes[FLIT_AT] = 0xFF)]),
        NegativeVector::new(&BURST, vec![without_last]),
        NegativeVector::new(&NO_REQUEST, vec![write(0), response]),
    ]);
    all
}
