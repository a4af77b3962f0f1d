//! AXI bursts as the wire shows them, and streams that break their rules.

use std::collections::HashMap;

use super::LinkParameters;
use super::die::as_write;
use super::flits::{Channel, Flits};
use super::header::{Format, Header};
use crate::ethernet::monitor::{Follower, Legible};
use crate::ethernet::{self, Message, Route, negative_vectors};
use crate::monitor::{Kind, NegativeVector, Notes, Side, Transaction, View, bound};
use crate::{Rule, rules};
use flitwise_base::transaction::{Access, EndpointId, Op, Request, Sideband};

rules! {
    RULES:
    FLIT "paxi.flit", "the TL flit is of no known kind, has no legal burst, or runs past its packet", "assumed";
    BURST "paxi.burst", "W must bring all the beats of one AW, and LAST with the last", "AXI5, with an assumed layout";
    NO_REQUEST "paxi.no-request", "a response must answer an open request", "AXI5, with an assumed layout";
}

impl Legible for Format {
    type Follower = Bursts;

    fn is_sound(&self) -> bool {
        self.padding <= 1024 && (5..=7).contains(&self.beat)
    }

    fn like(&self, frame: &[u8]) -> Self {
        frame.first_chunk().map_or_else(|| self.clone(), |frame| self.with_header_of(frame))
    }

    fn has_ip(&self) -> bool {
        self.header == Header::Ip
    }

    fn rules() -> Vec<&'static Rule> {
        [ethernet::rules::IP, RULES].concat()
    }
}

/// The side, source, destination and class of what is sent, with a Flow Entropy or an ID.
type Key = (Side, EndpointId, EndpointId, u8, u16);

/// The most that a burst moves.
const LONGEST: usize = super::PAGE as usize;

#[derive(Default)]
pub struct Bursts {
    /// Writes that wait for beats, each with how many it has had.
    writes: HashMap<Key, (Flits, u16)>,
    reads: HashMap<Key, Vec<u8>>,
    /// The responses that are due. Several transactions may share an ID.
    owed: HashMap<Key, u32>,
}

impl Bursts {
    fn request(&mut self, side: Side, route: Route, flits: &Flits, notes: &mut Notes) {
        let is_read = matches!(flits.channel, Channel::ReadAddress | Channel::ApbRead);
        let (op, len, data) = match flits.channel {
            Channel::WriteAddress => (Op::Write, flits.bytes, flits.operands()),
            _ => (if is_read { Op::Read } else { Op::Write }, flits.len, flits.data.clone()),
        };
        let access = Access::new(op, route.source, route.destination, flits.id, flits.address, len);
        // What none of our accelerators would carry out is given as a write with no data.
        let plain = Request { access, data: None, sideband: Sideband::BLANK };
        let Request { access, data, .. } = as_write(Request { data, ..plain.clone() }, flits).unwrap_or(plain);
        notes.saw(Kind::of(access.op).name());
        notes.saw_if(matches!(flits.channel, Channel::ApbRead | Channel::ApbWrite), "apb");
        bound(&mut self.owed);
        let key = (side.other(), route.destination, route.source, route.class / 2, flits.id);
        *self.owed.entry(key).or_default() += u32::from(access.op.returns_data()) + u32::from(access.op.sends_data());
        notes.transaction(|| Transaction::request(&access, data));
    }

    fn response(&mut self, side: Side, route: Route, flits: &Flits, view: &View, notes: &mut Notes) {
        let key = (side, route.source, route.destination, route.class / 2, flits.id);
        let mut data = None;
        if let Some(beat) = &flits.data {
            bound(&mut self.reads);
            let gathered = self.reads.entry(key).or_default();
            gathered.extend(beat.iter().take(LONGEST.saturating_sub(gathered.len())));
            if !flits.last {
                return;
            }
            data = self.reads.remove(&key);
        }
        match self.owed.remove(&key) {
            Some(owed @ 2..) => _ = self.owed.insert(key, owed - 1),
            Some(_) => {}
            None => notes.suspect(NO_REQUEST.by("ID", flits.id), view.all(side).or(view.loss())),
        }
        notes.saw(if data.is_some() { "read-response" } else { "write-response" });
        notes.saw_if(flits.code != 0, "error-status");
        notes.transaction(|| {
            Transaction::response([Some(route.source), Some(route.destination)], flits.id.into(), flits.code, data)
        });
    }
}

impl Follower<Flits> for Bursts {
    #[rustfmt::skip]
    const FEATURES: &'static [&'static str] = &[
        "ecn-mark", "read", "write", "atomic", "atomic-no-return", "apb", "read-response", "write-response", "error-status",
    ];

    fn new(_pairs: bool) -> Self {
        Self::default()
    }

    fn follow(&mut self, side: Side, route: Route, message: &Message<Flits>, view: &View, notes: &mut Notes) {
        let stream = (side, route.source, route.destination, route.class, route.entropy.into());
        for flits in message.records().0 {
            match flits.channel {
                Channel::WriteAddress => {
                    bound(&mut self.writes);
                    if let Some((open, _)) = self.writes.insert(stream, (flits.clone(), 0)) {
                        notes
                            .suspect(BURST.by("ID", open.id).hint("another AW came before its last beat"), view.loss());
                    }
                }
                Channel::WriteData => match self.writes.remove(&stream).filter(|(burst, _)| burst.id == flits.id) {
                    None => {
                        notes.suspect(BURST.by("ID", flits.id).hint("it has no AW"), view.past(side).or(view.loss()))
                    }
                    Some((mut burst, had)) => {
                        let wanted = burst.beats_of(burst.address, burst.len);
                        burst.append(flits);
                        if flits.last != (had + 1 == wanted) {
                            notes.suspect(
                                BURST.by("LAST", flits.last).hint(format!("this is beat {} of {wanted}", had + 1)),
                                view.loss(),
                            );
                        } else if flits.last {
                            self.request(side, route, &burst, notes);
                        } else {
                            self.writes.insert(stream, (burst, had + 1));
                        }
                    }
                },
                Channel::ReadAddress | Channel::ApbRead | Channel::ApbWrite => self.request(side, route, flits, notes),
                _ => self.response(side, route, flits, view, notes),
            }
        }
    }

    fn is_unfinished(&self) -> bool {
        !(self.writes.is_empty() && self.reads.is_empty())
    }
}

/// With the default header.
pub fn negative_vectors(link_parameters @ LinkParameters { format, .. }: &LinkParameters) -> Vec<NegativeVector> {
    let new =
        |channel, id| Flits { id, address: 0x1000, len: 256, ..Flits::new(channel, format.beat, Sideband::BLANK) };
    let burst = |id| new(Channel::WriteAddress, id).carrying(0x1000, 256, Some([0xA5; 256].into()));
    let (write, over_ip) = (
        |id| negative_vectors::frame(format, Side::Near, None, vec![burst(id)]),
        Format { header: Header::Ip, ..format.clone() },
    );
    let endless = negative_vectors::frame(format, Side::Near, None, vec![Flits { last: false, ..burst(0) }]);
    let answer = negative_vectors::frame(format, Side::Far, None, vec![new(Channel::WriteResponse, 1)]);
    let mut all = negative_vectors::of_link(link_parameters, write, 15);
    all.extend([
        negative_vectors::of_ip(negative_vectors::frame(&over_ip, Side::Near, None, vec![burst(0)]), "eth-x.header=ip"),
        NegativeVector::new(&FLIT, vec![negative_vectors::changed(write(0), |bytes| bytes[16] = 0xFF)]),
        NegativeVector::new(&BURST, vec![endless]),
        NegativeVector::new(&NO_REQUEST, vec![write(0), answer]),
    ]);
    all
}
