//! Watches an Ethernet link: its own talk, and the frames of one protocol above it.

mod commands;
mod link;

pub use commands::Commands;
use link::Link;
use serde::{Deserialize, Serialize};

use super::cbfc::{Grant, MAX_CREDITS};
use super::control::MacControl;
use super::frame::{self, Fcs};
use super::{Dialect, Ecn, FROM_SWITCH, Message, Octets, Pdu, Piece, Route, ip, rules};
use crate::Rule;
use crate::monitor::{Given, Monitor, Notes, Side, View};

#[derive(Clone, Serialize, Deserialize)]
pub struct LinkParameters<D> {
    pub format: D,
    /// With CBFC, what each side may spend.
    pub grants: Option<[Grant; 2]>,
    /// Whether a response comes back over its request's link.
    pub pairs: bool,
}

/// What a monitor must know of a dialect.
pub trait Legible: Dialect + Sync + 'static {
    type Follower: Follower<Self::Record>;

    /// Whether its numbers, which a file may have given, are ones that its code can work with.
    fn is_sound(&self) -> bool;

    /// With the header that a frame seems to have.
    #[must_use]
    fn like(&self, frame: &[u8]) -> Self;

    fn has_ip(&self) -> bool;

    /// Those above the link.
    fn rules() -> Vec<&'static Rule>;
}

/// Follows the records of frames, up to whole transactions.
pub trait Follower<R>: Send + Sync {
    const FEATURES: &'static [&'static str];

    fn new(pairs: bool) -> Self;

    fn follow(&mut self, side: Side, route: Route, message: &Message<R>, view: &View, notes: &mut Notes);

    fn is_unfinished(&self) -> bool {
        false
    }
}

impl<D: Legible> LinkParameters<D> {
    /// `None` if it is not one that we could have made.
    pub fn monitor(self, given: Given) -> Option<Box<dyn Monitor>> {
        let Self { format, grants, pairs } = self;
        let is_sound = |grant: &Grant| {
            grant.credit_size.is_power_of_two() && grant.limits.iter().all(|&limit| limit <= MAX_CREDITS)
        };
        let (link, follower) = (Link::new(grants, given.start), D::Follower::new(pairs));
        (format.is_sound() && grants.iter().flatten().all(is_sound))
            .then(|| Box::new(EthernetMonitor { format, given, view: View::new(given), link, follower }) as _)
    }
}

struct EthernetMonitor<D: Legible> {
    format: D,
    given: Given,
    view: View,
    link: Link,
    follower: D::Follower,
}

impl<D: Legible> EthernetMonitor<D> {
    /// Says whether it could be read.
    fn frame(&mut self, side: Side, seq: Option<u32>, bytes: &[u8], notes: &mut Notes) -> bool {
        let fcs = frame::check(bytes);
        notes.describe(|fields| {
            fields.word("kind", "frame").number("length", bytes.len() as u64);
            seq.inspect(|&seq| _ = fields.number("llr_seq", seq));
        });
        if fcs == Fcs::Bad {
            let (covered, sent) = bytes.split_at(bytes.len() - 4);
            let violation = rules::FCS.by_bytes("FCS", sent).expected(crc32fast::hash(covered).swap_bytes());
            notes.damaged(violation, self.given.lossy);
            self.link.on_loss(side, self.given.lossy);
            return false;
        }
        let is_new = seq.is_none_or(|seq| self.link.number(side, seq, &self.view, notes));
        notes.describe(|fields| _ = fields.flag("new", is_new));
        if let Some(control) = MacControl::parse(bytes) {
            self.link.control(side, &control, is_new, &self.view, notes);
            return true;
        }
        // IEEE 802.1 keeps these addresses for what ends at the link partner, such as LLDP.
        if bytes.starts_with(&[0x01, 0x80, 0xC2]) {
            return true;
        }
        if std::mem::take(&mut self.given.guesses_header) {
            self.format = self.format.like(bytes);
        }
        let Some(route) = self.format.route(bytes) else {
            notes.broken(rules::HEADER.by_bytes("bytes 12 to 15", &bytes[12..16]));
            self.link.on_loss(side, false);
            return false;
        };
        if is_new {
            self.link.charge(side, route.class.into(), bytes.len() as u16, &self.view, notes);
        }
        notes.saw_if(route.ecn == Ecn::Congested, "ecn-mark");
        if fcs == Fcs::Poisoned || route.source == FROM_SWITCH {
            let what = if fcs == Fcs::Poisoned { "poisoned-frame" } else { "switch-event" };
            notes.saw(what);
            notes.describe(|fields| _ = fields.word("content", what));
            return true;
        }
        let checked = if self.format.has_ip() { ip::check(bytes) } else { Ok(()) };
        let message =
            checked.and_then(|()| self.format.examine(&Octets { bytes: bytes.into(), sidebands: Vec::new() }));
        let Ok(message) = message.map_err(|violation| notes.broken(violation)) else { return false };
        notes.describe(|fields| {
            fields.number("source", route.source).number("destination", route.destination).number("class", route.class);
            fields.layers(&self.format.layers(bytes, message.pdu.as_deref().unwrap_or(&Pdu::default())));
        });
        if is_new {
            self.follower.follow(side, route, &message, &self.view, notes);
        }
        true
    }
}

impl<D: Legible> Monitor for EthernetMonitor<D> {
    fn observe(&mut self, side: Side, bytes: &[u8], _message_bits: u8, notes: &mut Notes) {
        self.view.follow(side);
        match Piece::of(bytes) {
            Piece::OrderedSet(bytes) => self.link.ordered_set(side, bytes, &self.view, notes),
            // What follows from a frame that is lost is no further fault.
            Piece::Frame(seq, bytes) => self.view.lossy |= !self.frame(side, seq, bytes, notes),
        }
    }

    fn on_loss(&mut self, side: Side) {
        self.link.on_loss(side, true);
        self.view.lossy = true;
    }

    fn on_reset(&mut self, side: Side) {
        self.link.on_reset(side);
        self.view.on_reset(side);
        self.view.lossy = true;
    }

    fn is_unfinished(&self) -> bool {
        self.follower.is_unfinished()
    }

    fn rules(&self) -> Vec<&'static Rule> {
        [rules::LINK, &D::rules()].concat()
    }

    fn features(&self) -> Vec<&'static str> {
        [&link::FEATURES, D::Follower::FEATURES].concat()
    }
}
