//! A protocol monitor that watches a link flit by flit. As at a receiver, a packet counts only once the next header's
//! CRC has checked it.

use flitwise_base::transaction::Sideband;
use serde::{Deserialize, Serialize};

use super::packet::{self, Command, Header, HeaderKind, MAX_FLITS, REQUESTS};
use super::replay::{Receiver, WINDOW, distance};
use super::stack::{Incoming, interpret};
use super::{anatomy, encoding};
use crate::monitor::{self, Doubt, Findings, Monitor, MonitorOptions, Side, Start, TagTable, Transaction, Visibility};
use crate::{Rule, rules};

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

/// The features of the protocol that the coverage report lists.
#[rustfmt::skip]
const FEATURES: [&str; 16] = [
    "idle", "replay", "sequence-wrap", "line-error", "address-extension", "credit-return", "credits-exhausted", "read",
    "write", "posted", "atomic", "atomic-no-return", "flush", "read-response", "write-response", "error-status",
];

/// The number of flits after which a search for a header has failed. Even a noisy link has one good header among
/// several packets.
const MAX_SEARCH: usize = 4 * MAX_FLITS as usize;

/// The options that both ends of a link have been configured with, and that its bytes do not show.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LinkParameters {
    /// The base-2 logarithm of the number of flits that share a flit ID.
    pub grain: u32,
    /// The credits, in flits, that each side has been granted for each VC.
    pub grants: [u32; 2],
    /// Whether a request's header names its requester and target.
    #[serde(default)]
    pub ids_in_header: bool,
}

impl LinkParameters {
    /// Returns a monitor for the link, or `None` if the parameters are out of range.
    pub fn monitor(self, given: MonitorOptions) -> Option<Box<dyn Monitor>> {
        if self.grain >= 16 {
            return None;
        }
        Some(Box::new(NvLinkMonitor {
            link_parameters: self,
            senders: std::array::from_fn(|_| Sender::new(given.start)),
            visibility: Visibility::new(given),
            tags: TagTable::new([&TAG_IN_USE, &NO_REQUEST]),
        }))
    }
}

struct NvLinkMonitor {
    link_parameters: LinkParameters,
    senders: [Sender; 2],
    visibility: Visibility,
    tags: TagTable<()>,
}

/// The monitor's state for the flits that one side sends.
#[derive(Default)]
struct Sender {
    /// The last good header.
    header: Option<Header>,
    /// The flit of `header`, and the flits that have followed it. While `is_seeking`, it holds the latest
    /// flits.
    flits: Vec<u128>,
    /// Whether the monitor is searching for a header, because it does not know where packets start.
    is_seeking: bool,
    /// The number of flits that the search has looked at.
    sought: usize,
    /// Whether the first flit is only assumed to be a header whose CRC covers no earlier flits.
    is_tentative: bool,
    /// The state that the partner's receiver should be in.
    receiver: Receiver,
    /// Whether the flit IDs are known, from a reset or from a header that names one.
    has_ids: bool,
    /// The last address extension on each VC.
    extensions: [u32; 2],
    /// Whether the extension of requests is known. Without it, their ids and addresses are not.
    has_extension: bool,
    /// The credits that are in use on each VC, in flits.
    in_use: [i64; 2],
}

impl Sender {
    fn new(start: Start) -> Self {
        let is_reset = start == Start::Reset;
        Self {
            is_seeking: start == Start::MidStream,
            is_tentative: start == Start::Auto,
            has_ids: is_reset,
            has_extension: is_reset,
            ..Self::default()
        }
    }

    /// Adds a flit to the search, and returns whether it is a header. It is one if its CRC is right for some number of
    /// the flits before it.
    fn seek(&mut self, flit: u128) -> bool {
        self.flits.drain(..self.flits.len().saturating_sub(MAX_FLITS as usize));
        let is_header = (0..=self.flits.len()).any(|from| encoding::is_valid(&self.flits[from..], flit));
        self.flits.push(flit);
        self.sought += 1;
        is_header
    }
}

/// Describes a flit that is not decoded into fields.
fn describe_raw(kind: &'static str, flit: u128, findings: &mut Findings) {
    findings.describe(|fields| _ = fields.word("kind", kind).bytes("bytes", &flit.to_be_bytes()));
}

impl NvLinkMonitor {
    fn flit(&mut self, side: Side, flit: u128, findings: &mut Findings) {
        let sender = &mut self.senders[side as usize];
        if let Some(open) = sender.header.filter(|open| sender.flits.len() < open.flits().into()) {
            sender.flits.push(flit);
            let kind = if open.extended() && sender.flits.len() == 2 { "address-extension" } else { "body" };
            return describe_raw(kind, flit, findings);
        }
        let header = encoding::parse_header(flit);
        let is_chained =
            sender.header.is_some() && header.is_none_or(|header| header.kind() != HeaderKind::ReplayStart);
        let before = if is_chained { &sender.flits[1..] } else { &[] };
        let right_crc = encoding::crc(before, flit);
        let sent_crc = encoding::crc_field(flit);
        let is_valid = if sender.is_seeking { sender.seek(flit) } else { sent_crc == right_crc };
        let is_tentative = std::mem::take(&mut sender.is_tentative);
        let hunting = sender.receiver.hunting;
        if let Some(header) = header.filter(|header| is_valid && !(hunting && header.kind() == HeaderKind::Sequenced)) {
            return self.good_header(side, header, flit, is_chained, findings);
        }

        describe_raw("unknown", flit, findings);
        if sender.is_seeking && sender.sought == MAX_SEARCH {
            let hint = format!("none of the last {MAX_SEARCH} flits is a header with a correct CRC");
            findings.report(CRC.violation("CRC", sent_crc).hint(hint));
        } else if sender.is_seeking || hunting || is_tentative && !is_valid {
            findings.count_unjudged("nvlink.*", if hunting { Doubt::Lossy } else { Doubt::MidStream });
        } else if is_valid {
            findings.report(KIND.violation("kind", HeaderKind::Reserved as u8));
        } else {
            findings.damaged(CRC.violation("CRC", sent_crc).expected(right_crc), self.visibility.lossy);
        }
        if self.visibility.lossy && sender.has_ids {
            sender.header = None;
            sender.receiver.hunting = true;
        } else if !sender.is_seeking {
            *sender = Sender { flits: vec![flit], ..Sender::new(Start::MidStream) };
            self.visibility.unlock(side);
        }
    }

    /// Handles a header whose CRC is right. If it `is_chained`, that CRC has also checked the packet before it.
    fn good_header(&mut self, side: Side, header: Header, flit: u128, is_chained: bool, findings: &mut Findings) {
        let sender = &mut self.senders[side as usize];
        findings
            .describe(|fields| fields.word("kind", "header").layers(&[anatomy::header(&mut &flit.to_be_bytes()[..])]));
        sender.is_seeking = false;
        let held = sender.header.replace(header);
        let flits = std::mem::replace(&mut sender.flits, vec![flit]);
        if self.visibility.lock(side) {
            self.tags.clear();
        }
        if let Some(held) =
            held.filter(|held| held.kind() == HeaderKind::Sequenced && held.following() > 0 && is_chained)
        {
            self.accept(side, held, &flits, findings);
        }
        match header.kind() {
            HeaderKind::Sequenced if header.following() == 0 => self.accept(side, header, &[flit], findings),
            HeaderKind::Sequenced => {}
            _ => self.resume(side, header, findings),
        }
        let partner = &self.senders[side.other() as usize];
        if !partner.has_ids {
            findings.count_unjudged(ACK.id, self.visibility.doubt_of_partner(side).unwrap_or(Doubt::MidStream));
        } else if distance(header.ack(), partner.receiver.ack()) > WINDOW {
            let violation =
                ACK.violation("ACK", header.ack()).hint(format!("the next new flit is {:#x}", partner.receiver.ack()));
            findings.report_unless(violation, self.visibility.doubt_of_partner(side));
        }
    }

    /// Handles an idle header or the start of a replay, each of which names the ID of the next flit.
    fn resume(&mut self, side: Side, header: Header, findings: &mut Findings) {
        let sender = &mut self.senders[side as usize];
        let is_idle = header.kind() == HeaderKind::Idle;
        findings.cover(if is_idle { "idle" } else { "replay" });
        let behind = distance(header.resume(), sender.receiver.ack());
        let is_wrong = if is_idle { behind > 0 && !sender.receiver.hunting } else { behind > WINDOW };
        if sender.has_ids && is_wrong {
            findings.report(RESUME.violation("resume", header.resume()).expected(sender.receiver.ack()));
            sender.has_ids = false;
        }
        if !std::mem::replace(&mut sender.has_ids, true) {
            findings.count_unjudged(RESUME.id, Doubt::MidStream);
            sender.receiver = Receiver::expecting(header.resume());
        }
        sender.receiver.resume(&header);
    }

    /// Handles a sequenced packet whose flits have all been checked, unless it is a replay of one that was seen.
    fn accept(&mut self, side: Side, header: Header, flits: &[u128], findings: &mut Findings) {
        let sender = &mut self.senders[side as usize];
        let first_id = sender.receiver.ack();
        if !sender.receiver.accept(&header, self.link_parameters.grain) {
            return;
        }
        findings.cover_if(sender.has_ids && sender.receiver.ack() < first_id, "sequence-wrap");
        findings.cover_if(header.extended(), "address-extension");
        match encoding::parse(flits, &mut sender.extensions, Sideband::BLANK) {
            Ok(transaction) if transaction.command == Command::NONE => self.return_credits(side, header, findings),
            Ok(mut transaction) => {
                if self.link_parameters.ids_in_header {
                    transaction = transaction.with_ids_exchanged();
                }
                let vc = transaction.command.vc();
                sender.has_extension |= header.extended() && vc == REQUESTS;
                self.spend_credits(side, vc, header.flits().into(), findings);
                self.return_credits(side, header, findings);
                self.transaction(side, transaction, findings);
            }
            Err(encoding::Malformed) => {
                self.return_credits(side, header, findings);
                findings.report(PACKET.violation("command", encoding::command(flits[0]).0));
            }
        }
    }

    /// Books the credits that `side` spends on a packet of `flits` flits.
    fn spend_credits(&mut self, side: Side, vc: usize, flits: i64, findings: &mut Findings) {
        let grant = i64::from(self.link_parameters.grants[side as usize]);
        let in_use = &mut self.senders[side as usize].in_use[vc];
        *in_use += flits;
        match self.visibility.doubt_of_both(side) {
            // The sender is within its initial grant, so it does not matter what the partner has returned.
            Some(Doubt::OneDirection) if self.visibility.doubt_of_history(side).is_none() && *in_use <= grant => {}
            Some(doubt) => findings.count_unjudged(CREDIT.id, doubt),
            None if *in_use > grant => findings.report(
                CREDIT.violation("VC", vc as u64).hint(format!("the VC was granted credits for {grant} flits")),
            ),
            None => findings.cover_if(*in_use + flits > grant, "credits-exhausted"),
        }
    }

    /// Books the credits that a header of `side` returns to its partner.
    fn return_credits(&mut self, side: Side, header: Header, findings: &mut Findings) {
        let in_use = &mut self.senders[side.other() as usize].in_use[usize::from(header.credit_vc()) % 2];
        findings.cover_if(header.credits() > 0, "credit-return");
        *in_use -= i64::from(header.credits());
        if *in_use < 0 && header.credits() > 0 {
            findings.report_unless(
                CREDIT_RETURN.violation("credits", header.credits()),
                self.visibility.doubt_of_both(side),
            );
            *in_use = 0;
        }
    }

    /// Pairs a request or a response by its tag, and reports it.
    fn transaction(&mut self, side: Side, transaction: packet::Transaction, findings: &mut Findings) {
        let has_extension = self.senders[side as usize].has_extension;
        let requester = transaction.requester;
        match interpret(transaction) {
            Incoming::Request(request) => {
                findings.cover(monitor::Kind::of(request.access.op).name());
                findings.cover_if(request.access.posted, "posted");
                if !has_extension {
                    findings.count_unjudged(TAG_IN_USE.id, Doubt::MidStream);
                } else if !request.access.posted {
                    self.tags.open((side, requester, request.access.tag.into()), (), &self.visibility, findings);
                }
                findings.transaction(|| {
                    let whole = Transaction::request(&request.access, request.data);
                    if has_extension {
                        whole
                    } else {
                        Transaction { source: None, destination: None, address: None, ..whole }
                    }
                });
            }
            Incoming::Response(response) => {
                findings.cover(if response.data.is_some() { "read-response" } else { "write-response" });
                findings.cover_if(response.status as u8 != 0, "error-status");
                let tag = response.tag.into();
                let data = response.data.map(Vec::from);
                self.tags.close((side, requester, tag), &self.visibility, findings);
                findings
                    .transaction(|| Transaction::response([None, Some(requester)], tag, response.status as u8, data));
            }
        }
    }
}

impl Monitor for NvLinkMonitor {
    fn observe(&mut self, side: Side, bytes: &[u8], _message_bits: u8, findings: &mut Findings) {
        findings.describe(|fields| _ = fields.list("flits"));
        for &flit in bytes.as_chunks().0 {
            findings.describe(|fields| _ = fields.group(""));
            self.flit(side, u128::from_be_bytes(flit), findings);
            findings.describe(|fields| _ = fields.end_group());
        }
        findings.describe(|fields| _ = fields.end_list());
    }

    fn on_reset(&mut self, side: Side) {
        self.senders[side as usize] = Sender::new(Start::Reset);
        self.visibility.on_reset(side);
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
