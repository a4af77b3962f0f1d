//! The traits that hide the differences between the data links of UALink 200G and 128G.

use std::ops::Range;

use super::flit::Flit;
use super::header::Seq;
use super::window::{self, Window};
use crate::anatomy::Layer;
use crate::{Checked, Rule};

/// The contents of a flit header, in terms that both formats share.
#[derive(Clone, Copy, Default)]
pub struct HeaderFields {
    pub payload: bool,
    /// The flit's own sequence number, if the header has all of it.
    pub number: Option<Seq>,
    /// The low three bits of the flit's own number, if the header has only those.
    pub low: Option<u8>,
    /// Whether the flit is marked as replayed. It is `None` if the header has no room for the mark.
    pub replayed: Option<bool>,
    /// Whether the header says that the flit before was a NOP.
    pub follows_nop: bool,
    /// The last of the partner's flits that has arrived.
    pub ack: Option<Seq>,
    /// The first of the partner's flits that must be sent again.
    pub request: Option<Seq>,
}

/// A DL flit format: its bytes, its header and its replay protocol.
pub trait Format: Clone + Send + Sync + 'static {
    /// The size of a flit, without any FEC bytes that it carries itself.
    const NET_BYTES: u64;
    /// The number of 4 B sectors in each segment of the payload.
    const SEGMENTS: &'static [usize];
    /// The number of sectors in the whole payload.
    const SECTORS: usize;
    /// The position of the CRC in a flit.
    const CRC: Range<usize>;
    /// The largest number of flits for which a receiver can be set to wait before it asks for a replay again.
    const MAX_REPLAY_WAIT: u16;
    /// The highest sequence number.
    const MAX_SEQ: u16;
    /// At least one flit in this many must carry its whole sequence number.
    const EXPLICIT_EVERY: u8;

    type Header: Copy + Send;
    type Replay<B: Clone + Send>: Replay<B, Header = Self::Header>;

    fn emit(flit: &Flit, header: Self::Header) -> Box<[u8]>;

    /// Decodes a flit as a receiver does. Returns `None` if its CRC is wrong or its header is reserved.
    fn parse(bytes: &[u8]) -> Option<(Self::Header, Box<Flit>)>;

    /// Reports the rule that a flit's CRC, FEC or header breaks, if any. `bytes` must be as long as a flit.
    fn check_flit(bytes: &[u8]) -> Checked;

    /// Fills in a flit's CRC, and its FEC if it carries one.
    fn seal(bytes: &mut [u8]);

    /// Inverts a flit's CRC, which is how a sender marks the last flit before containment (§6.7.4).
    fn invert_crc(bytes: &mut [u8]) {
        for byte in &mut bytes[Self::CRC] {
            *byte ^= 0xFF;
        }
    }

    /// Returns the rules that apply to this format alone.
    fn format_rules() -> &'static [&'static Rule];

    /// Translates a header into the terms that both formats share.
    fn header_fields(header: Self::Header) -> HeaderFields;

    /// Builds the header that has these fields. It is the inverse of `header_fields`.
    fn header_from(fields: HeaderFields) -> Self::Header;

    /// Describes, for `explain`, the parts of a flit that are not payload. `header` and `flit` are what `parse` made of
    /// `bytes`.
    fn describe(header: Self::Header, flit: &Flit, bytes: &[u8]) -> Layer;
}

/// A link-level replay protocol, which numbers, acknowledges and replays flits whose bodies have type `B`.
///
/// Call `receive` once for each flit that arrives. Each outgoing flit time must go through either `transmit` or `skip`.
pub trait Replay<B>: Clone + Send {
    type Header;

    fn new(config: window::Config) -> Self;

    fn window(&self) -> &Window<B>;

    fn configure(&mut self, config: window::Config);

    /// Returns whether this end is sending a replay, or asking for one.
    fn is_recovering(&self) -> bool;

    /// Returns whether this end has a replay, a replay request or a new Ack to send.
    fn must_transmit(&self) -> bool;

    /// Handles the header of one flit, or `None` for a bad flit. Returns whether the flit has a payload to deliver.
    fn receive(&mut self, header: Option<Self::Header>) -> bool;

    /// Returns the header and the body of the next flit, which lies in FEC group `group`. A `new` body may be given
    /// only if the window has room.
    fn transmit(&mut self, group: u64, new: Option<B>) -> (Self::Header, Option<B>);

    /// Accounts for NOP flits that are not simulated because they would tell the partner nothing.
    fn skip(&mut self, flits: u64);
}
