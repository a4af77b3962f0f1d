//! The six network headers (§3.5.3), and whole frames: header, RH, commands, R-CRC, pad and FCS.

use std::sync::Arc;

use etherparse::{IpDscp, IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder};
use serde::{Deserialize, Serialize};

use super::ACK_CLASS;
use super::command::Pdu;
use super::reliability::{RH_BYTES, Rh};
use crate::protocol::ethernet::{Framing, MIN_FRAME, Octets, seal};
use crate::transaction::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Header {
    Ipv4,
    Ipv6,
    Afh1,
    Afh2,
    Afh2Compressed,
    Lite,
}

/// What a frame says, apart from where it goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub source: Id,
    /// SUE Lite has none.
    pub rh: Option<Rh>,
    /// A bare acknowledgement has none.
    pub pdu: Option<Arc<Pdu>>,
}

// Ours: none of these is assigned.
const ETHER_TYPE: [u8; 2] = [0x88, 0xB5];
const UDP_PORT: u16 = 3333;
const TTL: u8 = 64;
const HOP_COUNT: u8 = 8;

/// Byte 0 of a Gen 2 header: a locally assigned address, normal or compressed.
const NORMAL: u8 = 0x02;
const COMPRESSED: u8 = 0x42;
/// The bytes that a compressed header leaves free. They carry the start of the PDU.
const FREE_BYTES: [usize; 6] = [1, 2, 3, 7, 8, 9];

impl Header {
    pub fn is_reliable(self) -> bool {
        self != Self::Lite
    }

    /// Where the RH starts, or on Lite the rest of the PDU.
    fn len(self) -> usize {
        match self {
            Self::Ipv4 => 42,
            Self::Ipv6 => 62,
            Self::Afh1 | Self::Afh2 | Self::Afh2Compressed => 14,
            Self::Lite => 12,
        }
    }

    /// How many bytes of the PDU ride in the header.
    fn free_bytes(self) -> usize {
        if matches!(self, Self::Afh2Compressed | Self::Lite) { FREE_BYTES.len() } else { 0 }
    }

    /// All of a frame but its PDU and pad.
    #[inline]
    pub fn overhead(self) -> u16 {
        let (rh_and_crc, fcs) = (if self.is_reliable() { RH_BYTES + 4 } else { 0 }, 4);
        (self.len() - self.free_bytes() + rh_and_crc + fcs) as u16
    }

    #[inline]
    pub fn frame_len(self, pdu_size: u16) -> u16 {
        (self.overhead() + pdu_size).max(MIN_FRAME)
    }

    pub fn emit(self, destination: Id, class: u8, message: &Message) -> Octets {
        let empty = Pdu::default();
        let pdu = message.pdu.as_deref().unwrap_or(&empty);
        let mut body = Vec::with_capacity(usize::from(pdu.size) + 16);
        body.extend(message.rh.into_iter().flat_map(Rh::emit));
        let pdu_at = body.len();
        pdu.emit(&mut body);
        let pdu_end = body.len();
        if self.is_reliable() {
            body.extend(crc32fast::hash(&body).to_le_bytes());
        }

        let mut bytes = Vec::with_capacity(self.frame_len(pdu.size).into());
        let (to, from) = (destination.to_be_bytes(), message.source.to_be_bytes());
        let mut addresses = [NORMAL, 0, 0, 0, to[0], to[1], class << 2, 0, 0, 0, from[0], from[1]];
        match self {
            Self::Ipv4 | Self::Ipv6 => self.emit_udp(to, from, class, &std::mem::take(&mut body), &mut bytes),
            Self::Afh1 => addresses[6] = NORMAL,
            Self::Afh2 => addresses[1] = HOP_COUNT << 4,
            Self::Afh2Compressed | Self::Lite => {
                addresses[0] = COMPRESSED;
                let moved = body.drain(pdu_at..pdu_end.min(pdu_at + FREE_BYTES.len()));
                FREE_BYTES.into_iter().zip(moved).for_each(|(place, byte)| addresses[place] = byte);
            }
        }
        if bytes.is_empty() {
            bytes.extend(addresses.into_iter().chain(ETHER_TYPE).take(self.len()));
        }
        bytes.extend(body);
        seal(&mut bytes);
        Octets { bytes, stamps: pdu.commands.iter().map(|command| command.stamp).collect() }
    }

    /// Accelerator `hi lo` is 02-00-00-00-hi-lo, 10.0.hi.lo and fd00::hilo.
    fn emit_udp(self, to: [u8; 2], from: [u8; 2], class: u8, body: &[u8], out: &mut Vec<u8>) {
        let ip = if self == Self::Ipv4 {
            let [source, destination] = [from, to].map(|[hi, lo]| [10, 0, hi, lo]);
            let dscp = IpDscp::try_new(class).unwrap_or_default();
            IpHeaders::Ipv4(
                Ipv4Header { source, destination, dscp, time_to_live: TTL, ..Default::default() },
                Default::default(),
            )
        } else {
            let [source, destination] =
                [from, to].map(|id| (0xFD << 120 | u128::from(u16::from_be_bytes(id))).to_be_bytes());
            let header =
                Ipv6Header { source, destination, traffic_class: class << 2, hop_limit: TTL, ..Default::default() };
            IpHeaders::Ipv6(header, Default::default())
        };
        let [source, destination] = [from, to].map(|[hi, lo]| [NORMAL, 0, 0, 0, hi, lo]);
        let packet = PacketBuilder::ethernet2(source, destination).ip(ip).udp(UDP_PORT, UDP_PORT);
        packet.write(out, body).expect("a PDU is far smaller than the largest datagram");
    }

    /// `None` if the frame is malformed or its R-CRC is wrong.
    pub fn parse(self, Octets { bytes, stamps }: &Octets) -> Option<Message> {
        let (header, rest) = bytes.split_at_checked(self.len())?;
        let (rh, rest) = rest.split_at_checked(if self.is_reliable() { RH_BYTES } else { 0 })?;
        let mut moved = FREE_BYTES.map(|place| header[place])[..self.free_bytes()].to_vec();
        if moved.starts_with(&[0, 0]) {
            moved.truncate(2);
        }
        let body = [rh, &moved, rest].concat();

        let mut unread = &body[rh.len()..];
        let pdu = Some(Pdu::parse(&mut unread, stamps)?).filter(|pdu| pdu.size > 0).map(Arc::new);
        let Ok(rh) = rh.try_into() else {
            return Some(Message { source: Id::from_be_bytes([header[10], header[11]]), rh: None, pdu });
        };
        let (rh, crc) = (Rh::parse(rh)?, crc32fast::hash(&body[..body.len() - unread.len()]));
        unread.starts_with(&crc.to_le_bytes()).then_some(Message { source: rh.xpuid().value(), rh: Some(rh), pdu })
    }
}

impl Framing for Header {
    type Fields = Message;

    fn route(self, frame: &[u8]) -> Option<(Id, u8)> {
        let frame = frame.first_chunk::<{ MIN_FRAME as usize }>()?;
        let class = match self {
            Self::Ipv4 => frame[15] >> 2,
            Self::Ipv6 => (frame[14] << 4 | frame[15] >> 4) >> 2,
            // Without a VLAN tag or a shim, Gen 1 has no priority: the switch looks at the RH and the PDU.
            Self::Afh1 if frame[22..24] == [0, 0] => ACK_CLASS as u8,
            Self::Afh1 => frame[18] >> 6,
            Self::Afh2 | Self::Afh2Compressed | Self::Lite => frame[6] >> 2,
        };
        Some((Id::from_be_bytes([frame[4], frame[5]]), class)).filter(|_| usize::from(class) <= ACK_CLASS)
    }
}
