//! SUE's six network headers (§3.5.3) and ESUN's, and the encoding of whole frames. A frame has a network header, a
//! reliability header (RH), commands, an end-to-end CRC (R-CRC), any pad and the FCS.

use std::sync::Arc;

use etherparse::{IpHeaders, Ipv6Header, PacketBuilder};
use flitwise_base::transaction::EndpointId;
use serde::{Deserialize, Serialize};

use super::command::{self, EMPTY_PDU_BYTES};
use super::esun::{ESUN_AT, ESUN_TYPE, EsunHeader};
use crate::Checked;
use crate::ethernet::{
    ACK_CLASS, Command, Dialect, ETHER_TYPE, Ecn, FrameBytes, Framing, MIN_FRAME, Message, NetworkHeader, RH_BYTES,
    ReliabilityHeader, ip, rules, seal,
};

/// The network header of a frame. AFH is SUE's AI Fabric Header, which has two generations. ESUN is
/// Ethernet for Scale-Up Networking, which defines a network and no transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Header {
    Ipv4,
    Ipv6,
    Afh1,
    Afh2,
    Afh2Compressed,
    Lite,
    Esun,
}

/// The format of SUE's frames on a link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Format {
    pub header: Header,
    /// The number of zeros that a protocol variant puts after the header.
    pub padding: u16,
}

// The specification assigns none of these three values, so they are assumed.
const UDP_PORT: u16 = 3333;
const TTL: u8 = 64;
const HOP_COUNT: u8 = 8;

/// Byte 0 of a Gen 2 header in its normal form, which marks a locally assigned address.
const NORMAL: u8 = 0x02;
/// Byte 0 of a Gen 2 header in its compressed form.
const COMPRESSED: u8 = 0x42;
/// The offsets of the bytes that a compressed header leaves free. They carry the start of the PDU.
pub const FREE_BYTES: [usize; 6] = [1, 2, 3, 7, 8, 9];
const R_CRC_BYTES: u16 = 4;
const FCS_BYTES: u16 = 4;

impl Header {
    /// Whether frames with this header have a reliability header and an R-CRC. Only SUE Lite's do not.
    pub fn is_reliable(self) -> bool {
        self != Self::Lite
    }

    /// Infers the header from a frame's bytes. Gen 1 has no hop count, and SUE Lite has no EtherType.
    pub fn of(frame: &[u8; MIN_FRAME as usize]) -> Self {
        match (frame[0], [frame[12], frame[13]]) {
            (COMPRESSED, ETHER_TYPE) => Self::Afh2Compressed,
            (COMPRESSED, _) => Self::Lite,
            (_, [0x08, 0x00]) => Self::Ipv4,
            (_, [0x86, 0xDD]) => Self::Ipv6,
            (_, ESUN_TYPE) => Self::Esun,
            _ if frame[1] >> 4 == 0 => Self::Afh1,
            _ => Self::Afh2,
        }
    }

    pub fn is_compressed(self) -> bool {
        matches!(self, Self::Afh2Compressed | Self::Lite)
    }

    /// Returns the size of the header's fields, without the bytes of the PDU that it carries.
    #[inline]
    pub fn size(self) -> u16 {
        (self.len() - self.free_bytes()) as u16
    }

    /// Returns the size of the header, with the bytes of the PDU that it carries.
    fn len(self) -> usize {
        match self {
            Self::Ipv4 => 42,
            Self::Ipv6 => 62,
            Self::Afh1 | Self::Afh2 | Self::Afh2Compressed => 14,
            Self::Lite => 12,
            Self::Esun => ESUN_AT + EsunHeader::LEN,
        }
    }

    /// Returns how many bytes of the PDU the header carries.
    fn free_bytes(self) -> usize {
        if self.is_compressed() { FREE_BYTES.len() } else { 0 }
    }

    /// Appends `body` as a UDP datagram. In IPv6, an accelerator's address is its id within fd00::/8.
    fn emit_udp(self, route: NetworkHeader, body: &[u8], out: &mut Vec<u8>) {
        let ends = [route.source, route.destination];
        let header = if self == Self::Ipv4 {
            IpHeaders::Ipv4(ip::v4_header(ends, route.class, route), Default::default())
        } else {
            let [source, destination] = ends.map(|id| (0xFD << 120 | u128::from(id)).to_be_bytes());
            let traffic_class = route.class << 2;
            let header = Ipv6Header { source, destination, traffic_class, hop_limit: TTL, ..Default::default() };
            IpHeaders::Ipv6(header, Default::default())
        };
        let [source, destination] = ends.map(ip::mac_address);
        let packet = PacketBuilder::ethernet2(source, destination).ip(header).udp(UDP_PORT, UDP_PORT);
        packet.write(out, body).expect("a PDU is far smaller than the largest datagram");
    }
}

impl Dialect for Format {
    type Record = Command;

    const EMPTY_PDU: u16 = EMPTY_PDU_BYTES;

    #[inline]
    fn overhead(&self) -> u16 {
        let rh_and_crc = if self.header.is_reliable() { RH_BYTES as u16 + R_CRC_BYTES } else { 0 };
        self.header.size() + self.padding + rh_and_crc + FCS_BYTES
    }

    /// Counts all the free bytes of a compressed header, although a standalone acknowledgement does not fill them.
    #[inline]
    fn frame_len(&self, pdu_size: u16) -> u16 {
        (self.overhead() + pdu_size.max(self.header.free_bytes() as u16)).max(MIN_FRAME)
    }

    /// Sets no entropy, because a connection must stay on one path.
    #[inline]
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, _entropy: u8) -> NetworkHeader {
        let ttl = match self.header {
            Header::Ipv4 | Header::Ipv6 => Some(TTL),
            Header::Afh2 | Header::Esun => Some(HOP_COUNT),
            _ => None,
        };
        NetworkHeader::new(source, destination, class, ttl)
    }

    fn emit(&self, route: NetworkHeader, message: &Message<Command>) -> FrameBytes {
        let header = self.header;
        let commands = message.records();
        let mut body = Vec::with_capacity(self.frame_len(message.pdu_size()).into());
        body.resize(self.padding.into(), 0);
        if let Some(rh) = message.rh {
            body.extend(rh.emit());
        }
        let pdu_at = body.len();
        command::emit(commands, &mut body);
        let pdu_end = body.len();
        if header.is_reliable() {
            body.extend(crc32fast::hash(&body[self.padding.into()..]).to_le_bytes());
        }

        let mut bytes = Vec::with_capacity(body.len() + usize::from(MIN_FRAME + FCS_BYTES));
        let to = route.destination.to_be_bytes();
        let from = route.source.to_be_bytes();
        let mut addresses = [NORMAL, 0, 0, 0, to[0], to[1], route.class << 2, 0, 0, 0, from[0], from[1]];
        match header {
            Header::Ipv4 | Header::Ipv6 => header.emit_udp(route, &std::mem::take(&mut body), &mut bytes),
            Header::Esun => {
                bytes.extend([route.destination, route.source].into_iter().flat_map(ip::mac_address));
                bytes.extend(ESUN_TYPE);
                bytes.extend(EsunHeader::new(route).emit());
            }
            Header::Afh1 => addresses[6] = NORMAL,
            Header::Afh2 => addresses[1] = HOP_COUNT << 4,
            Header::Afh2Compressed | Header::Lite => {
                addresses[0] = COMPRESSED;
                let moved = body.drain(pdu_at..pdu_end.min(pdu_at + FREE_BYTES.len()));
                for (offset, byte) in FREE_BYTES.into_iter().zip(moved) {
                    addresses[offset] = byte;
                }
            }
        }
        // Only the UDP headers and ESUN's have been written by now.
        if bytes.is_empty() {
            bytes.extend(addresses.into_iter().chain(ETHER_TYPE).take(header.len()));
        }
        bytes.extend(body);
        seal(&mut bytes);
        FrameBytes { bytes, sidebands: commands.iter().map(|command| command.sideband).collect() }
    }

    fn examine(&self, FrameBytes { bytes, sidebands }: &FrameBytes) -> Checked<Message<Command>> {
        let short = || rules::HEADER.violation("frame length", bytes.len() as u64);
        let (header, rest) = bytes.split_at_checked(self.header.len() + usize::from(self.padding)).ok_or_else(short)?;
        let (rh, rest) =
            rest.split_at_checked(if self.header.is_reliable() { RH_BYTES } else { 0 }).ok_or_else(short)?;
        let mut moved = FREE_BYTES.map(|offset| header[offset])[..self.header.free_bytes()].to_vec();
        // An empty PDU fills only two of the free bytes.
        if moved.starts_with(&[0, 0]) {
            moved.truncate(2);
        }
        let body = [rh, &moved, rest].concat();

        let mut unread = &body[rh.len()..];
        let pdu = Some(command::parse(&mut unread, sidebands)?).filter(|pdu| pdu.size > 0).map(Arc::new);
        // SUE Lite has no reliability header, and no R-CRC.
        let Ok(rh) = rh.try_into() else { return Ok(Message { rh: None, pdu }) };
        let crc = crc32fast::hash(&body[..body.len() - unread.len()]).to_le_bytes();
        if !unread.starts_with(&crc) {
            return Err(rules::CRC
                .violation_by_bytes("R-CRC", &unread[..unread.len().min(4)])
                .expected(u32::from_be_bytes(crc)));
        }
        Ok(Message { rh: Some(ReliabilityHeader::parse(rh)?), pdu })
    }
}

impl Framing for Format {
    type Fields = Message<Command>;

    fn route(&self, frame: &[u8]) -> Option<NetworkHeader> {
        let start = frame.first_chunk::<{ MIN_FRAME as usize }>()?;
        let mut entropy = 0;
        let mut ecn = Ecn::Incapable;
        let (class, ttl) = match self.header {
            Header::Ipv4 => (start[15] >> 2, Some(start[22])),
            Header::Ipv6 => ((start[14] << 4 | start[15] >> 4) >> 2, Some(start[21])),
            // Gen 1 has no priority field without a VLAN tag or a shim, so the switch looks at the RH and the PDU.
            Header::Afh1 => match frame.get(14 + usize::from(self.padding)..)?.first_chunk::<10>()? {
                [.., 0, 0] => (ACK_CLASS as u8, None),
                rh => (rh[4] >> 6, None),
            },
            Header::Afh2 => (start[6] >> 2, Some(start[1] >> 4)),
            Header::Afh2Compressed | Header::Lite => (start[6] >> 2, None),
            Header::Esun => {
                let header = EsunHeader::parse(start[ESUN_AT..].first_chunk()?)?;
                entropy = header.entropy();
                ecn = Ecn::parse(header.ecn);
                (header.class, Some(header.ttl))
            }
        };
        let destination = EndpointId::from_be_bytes([start[4], start[5]]);
        let source = EndpointId::from_be_bytes([start[10], start[11]]);
        let route = NetworkHeader { entropy, ecn, ..NetworkHeader::new(source, destination, class, ttl) };
        (usize::from(class) <= ACK_CLASS).then_some(route)
    }

    fn rewrite(&self, frame: &mut [u8], route: NetworkHeader) {
        match (self.header, route.ttl) {
            (Header::Ipv4, _) => ip::rewrite_v4(frame, route),
            (Header::Ipv6, Some(ttl)) => frame[21] = ttl,
            (Header::Afh2, Some(ttl)) => frame[1] = ttl << 4 | frame[1] & 0xF,
            (Header::Esun, _) => EsunHeader::rewrite(frame, route),
            _ => {}
        }
    }
}
