//! What differs between the data links of UALink 200G and 128G.

use std::ops::Range;

use super::flit::Flit;
use super::header::Seq;
use super::window::{self, Window};
use crate::anatomy::Layer;
use crate::{Checked, Rule};

/// What a flit header says, in terms that both formats share.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub payload: bool,
    /// The flit's own number, or else perhaps its low three bits.
    pub number: Option<Seq>,
    pub low: Option<u8>,
    /// Whether it says that it is sent again, if it can say so.
    pub replayed: Option<bool>,
    /// Whether it says that the flit before was a NOP.
    pub follows_nop: bool,
    /// The partner's last flit that has arrived, and the first that is to be sent again.
    pub ack: Option<Seq>,
    pub request: Option<Seq>,
}

pub trait Format: Clone + Send + Sync + 'static {
    /// Of a flit, without any FEC of its own.
    const NET_BYTES: u64;
    /// The 4 B sectors of each segment of the payload.
    const SEGMENTS: &'static [usize];
    const SECTORS: usize;
    const CRC: Range<usize>;
    /// The most flits for which a receiver can be set to wait before it asks for a replay again.
    const MAX_REPLAY_WAIT: u16;

    /// The highest sequence number, and how often a flit must carry its own.
    const TOP: u16;
    const EXPLICIT_EVERY: u8;

    type Header: Copy + Send;
    type Replay<B: Clone + Send>: Replay<B, Header = Self::Header>;

    fn emit(flit: &Flit, header: Self::Header) -> Box<[u8]>;

    /// `None` if it fails its checks.
    fn parse(bytes: &[u8]) -> Option<(Self::Header, Box<Flit>)>;

    /// Why a sender must not have sent it, as far as its checks and its header say. It is as long as a flit.
    fn examine(bytes: &[u8]) -> Checked;

    /// Fills in its checks.
    fn seal(bytes: &mut [u8]);

    /// Those that the other format lacks.
    fn own_rules() -> &'static [&'static Rule];

    fn read(header: Self::Header) -> Reading;

    /// The inverse of `read`.
    fn header(reading: Reading) -> Self::Header;

    /// All of a flit that is not payload, from what `parse` gave.
    fn describe(header: Self::Header, flit: &Flit, bytes: &[u8]) -> Layer;
}

/// Numbers, acknowledges and replays flits whose bodies are `B`.
pub trait Replay<B>: Clone + Send {
    type Header;

    fn new(config: window::Config) -> Self;

    fn window(&self) -> &Window<B>;

    fn configure(&mut self, config: window::Config);

    /// Whether it is sending or asking for a replay.
    fn is_recovering(&self) -> bool;

    fn has_news(&self) -> bool;

    /// Handles the header of one flit, or `None` for a bad flit. Says whether it is a payload flit to deliver.
    fn receive(&mut self, header: Option<Self::Header>) -> bool;

    /// The header and body of the next flit, which lies in FEC group `group`.
    fn transmit(&mut self, group: u64, new: Option<B>) -> (Self::Header, Option<B>);

    /// Accounts for NOP flits that are not simulated because they would carry no news.
    fn skip(&mut self, flits: u64);
}
