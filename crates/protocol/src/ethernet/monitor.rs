//! The monitor of an Ethernet link. It checks the link layer, and the frames of one dialect above it.
//!
//! A *dialect* is the frame format of SUE, ETH-X or EthLink. A *record* is one of the things that it packs into a
//! frame: a command, or on ETH-X the TL flits of a burst.

mod commands;
mod link;

use serde::{Deserialize, Serialize};

pub use self::commands::CommandDecoder;
use self::link::LinkMonitor;
use super::cbfc::{Grant, MAX_CREDITS};
use super::control::MacControl;
use super::dialect::Dissect;
use super::frame::{self, FCS_BYTES, Fcs};
use super::{CapturedUnit, Ecn, FROM_SWITCH, FrameBytes, Message, NetworkHeader, Pdu, ip, rules};
use crate::Rule;
use crate::monitor::{Findings, Monitor, MonitorOptions, Side, Visibility};

/// The most bytes of zero padding that a format may declare after its network header.
pub const MAX_PADDING: u16 = 1024;

/// What the two ends of a link have agreed on, and its bytes do not show.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkParameters<D> {
    pub format: D,
    /// The credits that the near and the far end may spend, if the link uses CBFC.
    pub grants: Option<[Grant; 2]>,
    /// Whether a response returns on the link that carried its request.
    pub pairs: bool,
}

/// What a monitor must know of a dialect.
pub trait Monitored: Dissect + Sync + 'static {
    type RecordDecoder: RecordDecoder<Self::Record>;

    /// Whether the format's values are within the range that its codec handles. They may have come from a file.
    fn is_valid(&self) -> bool;

    /// Returns this format with the header that `frame` appears to have.
    #[must_use]
    fn with_header_of(&self, frame: &[u8]) -> Self;

    /// Whether frames have an IP header, whose checksums can be checked.
    fn has_ip(&self) -> bool;

    /// Lists the rules above the link layer.
    fn rules() -> Vec<&'static Rule>;
}

/// Assembles the records of a stream of frames into whole transactions, and checks them.
pub trait RecordDecoder<R>: Send + Sync {
    /// The protocol features whose coverage the decoder counts.
    const FEATURES: &'static [&'static str];

    /// Makes a decoder. `pairs` says whether a response returns on the link that carried its request.
    fn new(pairs: bool) -> Self;

    /// Takes the contents of the next good frame that `side` has sent.
    fn decode(
        &mut self,
        side: Side,
        route: NetworkHeader,
        message: &Message<R>,
        visibility: &Visibility,
        findings: &mut Findings,
    );

    /// Whether the stream so far ends inside a transaction.
    fn is_unfinished(&self) -> bool {
        false
    }
}

impl<D: Monitored> LinkParameters<D> {
    /// Makes a monitor. Returns `None` if the parameters are out of range, as those of a damaged capture may be.
    pub fn monitor(self, given: MonitorOptions) -> Option<Box<dyn Monitor>> {
        let Self { format, grants, pairs } = self;
        let is_valid = |grant: &Grant| {
            grant.credit_size.is_power_of_two() && grant.limits.iter().all(|&limit| limit <= MAX_CREDITS)
        };
        if !format.is_valid() || !grants.iter().flatten().all(is_valid) {
            return None;
        }
        let link = LinkMonitor::new(grants, given.start);
        let decoder = D::RecordDecoder::new(pairs);
        Some(Box::new(EthernetMonitor { format, given, visibility: Visibility::new(given), link, decoder }))
    }
}

struct EthernetMonitor<D: Monitored> {
    format: D,
    given: MonitorOptions,
    /// How much of each direction the monitor has seen, which decides the rules that it can judge.
    visibility: Visibility,
    link: LinkMonitor,
    decoder: D::RecordDecoder,
}

impl<D: Monitored> EthernetMonitor<D> {
    /// Checks one frame, and returns whether it could be decoded.
    fn observe_frame(&mut self, side: Side, seq: Option<u32>, bytes: &[u8], findings: &mut Findings) -> bool {
        let fcs = frame::check(bytes);
        findings.describe(|fields| {
            fields.word("kind", "frame").number("length", bytes.len() as u64);
            if let Some(seq) = seq {
                fields.number("llr_seq", seq);
            }
        });
        if fcs == Fcs::Bad {
            let (covered, sent) = bytes.split_at(bytes.len() - FCS_BYTES);
            let violation = rules::FCS.violation_by_bytes("FCS", sent).expected(crc32fast::hash(covered).swap_bytes());
            findings.damaged(violation, self.given.lossy);
            self.link.on_loss(side, self.given.lossy);
            return false;
        }
        // A frame that link-level retry has sent before takes no further credits, and its records are not decoded
        // again.
        let is_new = seq.is_none_or(|seq| self.link.check_sequence(side, seq, &self.visibility, findings));
        findings.describe(|fields| _ = fields.flag("new", is_new));
        if let Some(control) = MacControl::parse(bytes) {
            self.link.observe_control_frame(side, &control, is_new, &self.visibility, findings);
            return true;
        }
        // IEEE 802.1 reserves these addresses for protocols that end at the link partner, such as LLDP.
        if bytes.starts_with(&[0x01, 0x80, 0xC2]) {
            return true;
        }
        if self.given.guesses_header {
            self.given.guesses_header = false;
            self.format = self.format.with_header_of(bytes);
        }
        let Some(route) = self.format.route(bytes) else {
            findings.report(rules::HEADER.violation_by_bytes("bytes 12 to 15", &bytes[12..16]));
            self.link.on_loss(side, false);
            return false;
        };
        if is_new {
            self.link.charge(side, route.class.into(), bytes.len() as u16, &self.visibility, findings);
        }
        findings.cover_if(route.ecn == Ecn::Congested, "ecn-mark");
        if fcs == Fcs::Poisoned || route.source == FROM_SWITCH {
            let what = if fcs == Fcs::Poisoned { "poisoned-frame" } else { "switch-event" };
            findings.cover(what);
            findings.describe(|fields| _ = fields.word("content", what));
            return true;
        }
        let checked = if self.format.has_ip() { ip::check(bytes) } else { Ok(()) };
        let message = match checked.and_then(|()| self.format.examine(&FrameBytes::without_sidebands(bytes.into()))) {
            Ok(message) => message,
            Err(violation) => {
                findings.report(violation);
                return false;
            }
        };
        findings.describe(|fields| {
            fields.number("source", route.source).number("destination", route.destination).number("class", route.class);
            fields.layers(&self.format.layers(bytes, message.pdu.as_deref().unwrap_or(&Pdu::default())));
        });
        if is_new {
            self.decoder.decode(side, route, &message, &self.visibility, findings);
        }
        true
    }
}

impl<D: Monitored> Monitor for EthernetMonitor<D> {
    fn observe(&mut self, side: Side, bytes: &[u8], _message_bits: u8, findings: &mut Findings) {
        self.visibility.lock(side);
        match CapturedUnit::of(bytes) {
            CapturedUnit::OrderedSet(bytes) => self.link.observe_ordered_set(side, bytes, &self.visibility, findings),
            // The consequences of a lost frame must not be reported as further violations.
            CapturedUnit::Frame(seq, bytes) => self.visibility.lossy |= !self.observe_frame(side, seq, bytes, findings),
        }
    }

    fn on_loss(&mut self, side: Side) {
        self.link.on_loss(side, true);
        self.visibility.lossy = true;
    }

    fn on_reset(&mut self, side: Side) {
        self.link.on_reset(side);
        self.visibility.on_reset(side);
        self.visibility.lossy = true;
    }

    fn is_unfinished(&self) -> bool {
        self.decoder.is_unfinished()
    }

    fn rules(&self) -> Vec<&'static Rule> {
        [rules::LINK, &D::rules()].concat()
    }

    fn features(&self) -> Vec<&'static str> {
        [&link::FEATURES, D::RecordDecoder::FEATURES].concat()
    }
}
