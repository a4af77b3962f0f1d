//! Watches a link flit by flit. A packet counts once the next header has checked it, as at a receiver.

use serde::{Deserialize, Serialize};

use super::packet::{Command, Header, Kind, MAX_FLITS, REQUESTS};
use super::replay::{Receiver, WINDOW, distance};
use super::stack::interpret;
use super::{anatomy, encoding};
use crate::monitor::{self, Doubt, Given, Monitor, Notes, Side, Start, Tags, Transaction, View};
use crate::{Rule, rules};
use flitwise_base::transaction::Sideband;

rules! {
    RULES:
    CRC "nvlink.crc", "a header's CRC must be that of itself and of the flits since the last", "assumed";
    KIND "nvlink.kind", "the header's kind is reserved", "assumed";
    PACKET "nvlink.packet", "the command is unknown, or its packet lacks flits that it needs", "assumed";
    RESUME "nvlink.resume", "an idle header names the next flit, and a replay one that was sent", "assumed";
    ACK "nvlink.ack", "an ACK must name a flit that was sent", "assumed";
    CREDIT "nvlink.credit", "the packet was sent without credits", "assumed";
    CREDIT_RETURN "nvlink.credit-return", "more credits come back than were spent", "assumed";
    TAG_IN_USE "nvlink.tag-in-use", "a tag is in use until its response", "assumed";
    NO_REQUEST "nvlink.no-request", "a response must answer an open request", "assumed";
}

#[rustfmt::skip]
const FEATURES: [&str; 16] = [
    "idle", "replay", "sequence-wrap", "line-error", "address-extension", "credit-return", "credits-exhausted", "read",
    "write", "posted", "atomic", "atomic-no-return", "flush", "read-response", "write-response", "error-status",
];

/// In flits. Even a noisy link has a sound header among several packets.
const MAX_SEARCH: usize = 4 * MAX_FLITS as usize;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LinkParameters {
    /// Log 2 of the flits that share an ID.
    pub grain: u32,
    /// The flits of each VC that each side may send.
    pub grants: [u32; 2],
    /// Whether a request's header names its requester and target.
    #[serde(default)]
    pub ids_in_header: bool,
}

impl LinkParameters {
    /// `None` if it is not one that we could have made.
    pub fn monitor(self, given: Given) -> Option<Box<dyn Monitor>> {
        let senders = [(); 2].map(|()| Sender::new(given.start));
        let (view, tags) = (View::new(given), Tags::new([&TAG_IN_USE, &NO_REQUEST]));
        (self.grain < 16).then(|| Box::new(NvLinkMonitor { link_parameters: self, senders, view, tags }) as _)
    }
}

struct NvLinkMonitor {
    link_parameters: LinkParameters,
    senders: [Sender; 2],
    view: View,
    tags: Tags<()>,
}

#[derive(Default)]
struct Sender {
    /// The last header, and it and the flits that have followed. While `is_seeking`, the latest flits.
    header: Option<Header>,
    flits: Vec<u128>,
    /// No header has been found yet, in so many flits.
    is_seeking: bool,
    sought: usize,
    /// Its first flit is only taken to be a header that checks alone.
    is_tentative: bool,
    receiver: Receiver,
    has_ids: bool,
    extensions: [u32; 2],
    has_extension: bool,
    /// By VC, in flits.
    in_use: [i64; 2],
}

impl Sender {
    fn new(start: Start) -> Self {
        let is_reset = start == Start::Reset;
        let (is_seeking, is_tentative) = (start == Start::MidStream, start == Start::Auto);
        Self { is_seeking, is_tentative, has_ids: is_reset, has_extension: is_reset, ..Self::default() }
    }

    /// Whether a flit is a header whose CRC covers some of those before it.
    fn seek(&mut self, flit: u128) -> bool {
        self.flits.drain(..self.flits.len().saturating_sub(MAX_FLITS as usize));
        let is_header = (0..=self.flits.len()).any(|from| encoding::is_valid(&self.flits[from..], flit));
        self.flits.push(flit);
        self.sought += 1;
        is_header
    }
}

impl NvLinkMonitor {
    fn flit(&mut self, side: Side, flit: u128, notes: &mut Notes) {
        let sender = &mut self.senders[side as usize];
        let (bytes, header) = (flit.to_be_bytes(), encoding::parse_header(flit));
        let unread =
            |kind, notes: &mut Notes| notes.describe(|fields| _ = fields.word("kind", kind).bytes("bytes", &bytes));
        if let Some(open) = sender.header.filter(|open| sender.flits.len() < open.flits().into()) {
            sender.flits.push(flit);
            return unread(
                if open.extended() && sender.flits.len() == 2 { "address-extension" } else { "body" },
                notes,
            );
        }
        let is_chained = sender.header.is_some() && header.is_none_or(|header| header.kind() != Kind::ReplayStart);
        let before = if is_chained { &sender.flits[1..] } else { &[] };
        let right = encoding::crc(before, flit);
        let is_valid = if sender.is_seeking { sender.seek(flit) } else { encoding::is_valid(before, flit) };
        let (is_tentative, hunting) = (std::mem::take(&mut sender.is_tentative), sender.receiver.hunting);
        let Some(header) = header.filter(|header| is_valid && !(hunting && header.kind() == Kind::Sequenced)) else {
            unread("unknown", notes);
            if sender.is_seeking && sender.sought == MAX_SEARCH {
                let violation = CRC.by("CRC", flit as u32 & 0x1FF_FFFF);
                notes.broken(violation.hint(format!("none of the last {MAX_SEARCH} flits is a sound header")));
            } else if sender.is_seeking || hunting || is_tentative && !is_valid {
                notes.pass_over("nvlink.*", if hunting { Doubt::Lossy } else { Doubt::MidStream });
            } else if is_valid {
                notes.broken(KIND.by("kind", Kind::Reserved as u8));
            } else {
                notes.damaged(CRC.by("CRC", flit as u32 & 0x1FF_FFFF).expected(right), self.view.lossy);
            }
            if self.view.lossy && sender.has_ids {
                (sender.header, sender.receiver.hunting) = (None, true);
            } else if !sender.is_seeking {
                *sender = Sender { flits: vec![flit], ..Sender::new(Start::MidStream) };
                self.view.lose(side);
            }
            return;
        };
        notes.describe(|fields| fields.word("kind", "header").layers(&[anatomy::header(&mut &bytes[..])]));
        sender.is_seeking = false;
        let (held, flits) = (sender.header.replace(header), std::mem::replace(&mut sender.flits, vec![flit]));
        if self.view.follow(side) {
            self.tags.clear();
        }
        if let Some(held) = held.filter(|held| held.kind() == Kind::Sequenced && held.following() > 0 && is_chained) {
            self.accept(side, held, &flits, notes);
        }
        match header.kind() {
            Kind::Sequenced if header.following() == 0 => self.accept(side, header, &[flit], notes),
            Kind::Sequenced => {}
            _ => self.resume(side, header, notes),
        }
        let partner = &self.senders[side.other() as usize];
        if !partner.has_ids {
            notes.pass_over(ACK.id, self.view.partner(side).unwrap_or(Doubt::MidStream));
        } else if distance(header.ack(), partner.receiver.ack()) > WINDOW {
            let violation =
                ACK.by("ACK", header.ack()).hint(format!("the next new flit is {:#x}", partner.receiver.ack()));
            notes.suspect(violation, self.view.partner(side));
        }
    }

    fn resume(&mut self, side: Side, header: Header, notes: &mut Notes) {
        let (sender, is_idle) = (&mut self.senders[side as usize], header.kind() == Kind::Idle);
        notes.saw(if is_idle { "idle" } else { "replay" });
        let behind = distance(header.resume(), sender.receiver.ack());
        if sender.has_ids && if is_idle { behind > 0 && !sender.receiver.hunting } else { behind > WINDOW } {
            notes.broken(RESUME.by("resume", header.resume()).expected(sender.receiver.ack()));
            sender.has_ids = false;
        }
        if !std::mem::replace(&mut sender.has_ids, true) {
            notes.pass_over(RESUME.id, Doubt::MidStream);
            sender.receiver = Receiver::expecting(header.resume());
        }
        sender.receiver.resume(&header);
    }

    fn accept(&mut self, side: Side, header: Header, flits: &[u128], notes: &mut Notes) {
        let Self { link_parameters, senders, view, tags } = self;
        let (sender, was) = (&mut senders[side as usize], |sender: &Sender| sender.receiver.ack());
        let before = was(sender);
        if !sender.receiver.accept(&header, link_parameters.grain) {
            return;
        }
        notes.saw_if(sender.has_ids && was(sender) < before, "sequence-wrap");
        notes.saw_if(header.extended(), "address-extension");
        let parsed = encoding::parse(flits, &mut sender.extensions, Sideband::BLANK);
        let parsed = parsed.map(|own| if link_parameters.ids_in_header { own.with_ids_exchanged() } else { own });
        if let Some(own) = parsed.as_ref().ok().filter(|own| own.command != Command::NONE) {
            let (vc, grant) = (own.command.vc(), i64::from(link_parameters.grants[side as usize]));
            sender.has_extension |= header.extended() && vc == REQUESTS;
            sender.in_use[vc] += i64::from(header.flits());
            match view.all(side) {
                // It is within its first grant, whatever the partner has returned.
                Some(Doubt::OneDirection) if view.past(side).is_none() && sender.in_use[vc] <= grant => {}
                Some(doubt) => notes.pass_over(CREDIT.id, doubt),
                None if sender.in_use[vc] > grant => {
                    notes.broken(CREDIT.by("VC", vc as u64).hint(format!("it has {grant} flits")))
                }
                None => notes.saw_if(sender.in_use[vc] + i64::from(header.flits()) > grant, "credits-exhausted"),
            }
        }
        let has_extension = sender.has_extension;
        let owed = &mut senders[side.other() as usize].in_use[usize::from(header.credit_vc()) % 2];
        notes.saw_if(header.credits() > 0, "credit-return");
        *owed -= i64::from(header.credits());
        if *owed < 0 && header.credits() > 0 {
            notes.suspect(CREDIT_RETURN.by("credits", header.credits()), view.all(side));
            *owed = 0;
        }
        let Ok(own) = parsed else { return notes.broken(PACKET.by("command", encoding::command(flits[0]).0)) };
        let (requester, is_none) = (own.requester, own.command == Command::NONE);
        match interpret(own) {
            _ if is_none => {}
            Ok(request) => {
                notes.saw(monitor::Kind::of(request.access.op).name());
                notes.saw_if(request.access.posted, "posted");
                if has_extension && !request.access.posted {
                    tags.open((side, requester, request.access.tag.into()), (), view, notes);
                } else if !has_extension {
                    notes.pass_over(TAG_IN_USE.id, Doubt::MidStream);
                }
                let whole = || Transaction::request(&request.access, request.data);
                let unplaced = |whole| Transaction { source: None, destination: None, address: None, ..whole };
                notes.transaction(|| if has_extension { whole() } else { unplaced(whole()) });
            }
            Err(response) => {
                notes.saw(if response.data.is_some() { "read-response" } else { "write-response" });
                notes.saw_if(response.status as u8 != 0, "error-status");
                let (tag, data) = (response.tag.into(), response.data.map(Vec::from));
                tags.close((side, requester, tag), view, notes);
                notes.transaction(|| Transaction::response([None, Some(requester)], tag, response.status as u8, data));
            }
        }
    }
}

impl Monitor for NvLinkMonitor {
    fn observe(&mut self, side: Side, bytes: &[u8], _message_bits: u8, notes: &mut Notes) {
        notes.describe(|fields| _ = fields.list("flits"));
        for &flit in bytes.as_chunks().0 {
            notes.describe(|fields| _ = fields.group(""));
            self.flit(side, u128::from_be_bytes(flit), notes);
            notes.describe(|fields| _ = fields.end_group());
        }
        notes.describe(|fields| _ = fields.end_list());
    }

    fn on_reset(&mut self, side: Side) {
        self.senders[side as usize] = Sender::new(Start::Reset);
        self.view.on_reset(side);
    }

    fn is_unfinished(&self) -> bool {
        self.senders.iter().any(|sender| sender.header.is_some_and(|header| header.following() > 0))
    }

    fn rules(&self) -> Vec<&'static Rule> {
        RULES.into()
    }

    fn features(&self) -> Vec<&'static str> {
        FEATURES.into()
    }
}
