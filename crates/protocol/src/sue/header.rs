//! The six network headers (§3.5.3), and whole frames: header, RH, commands, R-CRC, pad and FCS.

use std::sync::Arc;

use etherparse::{IpHeaders, Ipv6Header, PacketBuilder};
use serde::{Deserialize, Serialize};

use super::command::{self, EMPTY_PDU_BYTES};
use crate::Checked;
use crate::anatomy::Layer;
use crate::ethernet::{
    ACK_CLASS, Command, Dialect, ETHER_TYPE, Framing, MIN_FRAME, Message, Octets, RH_BYTES, Rh, Route, ip, seal,
};
use crate::ethernet::{Pdu, rules};
use flitwise_base::transaction::EndpointId;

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

/// A header, and the zeros that a variant puts after it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Format {
    pub header: Header,
    pub padding: u16,
}

// Ours: none of these is assigned.
const UDP_PORT: u16 = 3333;
const TTL: u8 = 64;
const HOP_COUNT: u8 = 8;

/// Byte 0 of a Gen 2 header: a locally assigned address, normal or compressed.
const NORMAL: u8 = 0x02;
const COMPRESSED: u8 = 0x42;
/// The bytes that a compressed header leaves free. They carry the start of the PDU.
pub const FREE_BYTES: [usize; 6] = [1, 2, 3, 7, 8, 9];

impl Header {
    pub fn is_reliable(self) -> bool {
        self != Self::Lite
    }

    /// The one that a frame seems to have. Gen 1 has no hop count, and Lite no EtherType.
    pub fn of(frame: &[u8; MIN_FRAME as usize]) -> Self {
        match (frame[0], [frame[12], frame[13]]) {
            (COMPRESSED, ETHER_TYPE) => Self::Afh2Compressed,
            (COMPRESSED, _) => Self::Lite,
            (_, [0x08, 0x00]) => Self::Ipv4,
            (_, [0x86, 0xDD]) => Self::Ipv6,
            _ if frame[1] >> 4 == 0 => Self::Afh1,
            _ => Self::Afh2,
        }
    }

    pub fn is_compressed(self) -> bool {
        matches!(self, Self::Afh2Compressed | Self::Lite)
    }

    /// Its own bytes.
    #[inline]
    pub fn size(self) -> u16 {
        (self.len() - self.free_bytes()) as u16
    }

    /// With the bytes of the PDU that ride in it.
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
        if self.is_compressed() { FREE_BYTES.len() } else { 0 }
    }

    /// In IPv6 accelerator `hi lo` is fd00::hilo.
    fn emit_udp(self, route: Route, body: &[u8], out: &mut Vec<u8>) {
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
        let (rh_and_crc, fcs) = (if self.header.is_reliable() { RH_BYTES as u16 + 4 } else { 0 }, 4);
        self.header.size() + self.padding + rh_and_crc + fcs
    }

    /// The PDU of a bare acknowledgement does not fill the free bytes of a compressed header.
    #[inline]
    fn frame_len(&self, pdu_size: u16) -> u16 {
        (self.overhead() + pdu_size.max(self.header.free_bytes() as u16)).max(MIN_FRAME)
    }

    /// The entropy is always zero, since a connection must keep to one path.
    #[inline]
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, _entropy: u8) -> Route {
        let ttl = match self.header {
            Header::Ipv4 | Header::Ipv6 => Some(TTL),
            Header::Afh2 => Some(HOP_COUNT),
            _ => None,
        };
        Route::new(source, destination, class, ttl)
    }

    fn emit(&self, route: Route, message: &Message<Command>) -> Octets {
        let (header, (commands, _)) = (self.header, message.records());
        let mut body = Vec::with_capacity(self.frame_len(message.pdu.as_ref().map_or(0, |pdu| pdu.size)).into());
        body.resize(self.padding.into(), 0);
        body.extend(message.rh.into_iter().flat_map(Rh::emit));
        let pdu_at = body.len();
        command::emit(commands, &mut body);
        let pdu_end = body.len();
        if header.is_reliable() {
            body.extend(crc32fast::hash(&body[self.padding.into()..]).to_le_bytes());
        }

        let mut bytes = Vec::with_capacity(body.len() + usize::from(MIN_FRAME) + 4);
        let (to, from) = (route.destination.to_be_bytes(), route.source.to_be_bytes());
        let mut addresses = [NORMAL, 0, 0, 0, to[0], to[1], route.class << 2, 0, 0, 0, from[0], from[1]];
        match header {
            Header::Ipv4 | Header::Ipv6 => header.emit_udp(route, &std::mem::take(&mut body), &mut bytes),
            Header::Afh1 => addresses[6] = NORMAL,
            Header::Afh2 => addresses[1] = HOP_COUNT << 4,
            Header::Afh2Compressed | Header::Lite => {
                addresses[0] = COMPRESSED;
                let moved = body.drain(pdu_at..pdu_end.min(pdu_at + FREE_BYTES.len()));
                FREE_BYTES.into_iter().zip(moved).for_each(|(place, byte)| addresses[place] = byte);
            }
        }
        if bytes.is_empty() {
            bytes.extend(addresses.into_iter().chain(ETHER_TYPE).take(header.len()));
        }
        bytes.extend(body);
        seal(&mut bytes);
        Octets { bytes, sidebands: commands.iter().map(|command| command.sideband).collect() }
    }

    fn examine(&self, Octets { bytes, sidebands }: &Octets) -> Checked<Message<Command>> {
        let short = || rules::HEADER.by("frame length", bytes.len() as u64);
        let (header, rest) = bytes.split_at_checked(self.header.len() + usize::from(self.padding)).ok_or_else(short)?;
        let (rh, rest) =
            rest.split_at_checked(if self.header.is_reliable() { RH_BYTES } else { 0 }).ok_or_else(short)?;
        let mut moved = FREE_BYTES.map(|place| header[place])[..self.header.free_bytes()].to_vec();
        if moved.starts_with(&[0, 0]) {
            moved.truncate(2);
        }
        let body = [rh, &moved, rest].concat();

        let mut unread = &body[rh.len()..];
        let pdu = Some(command::parse(&mut unread, sidebands)?).filter(|pdu| pdu.size > 0).map(Arc::new);
        let Ok(rh) = rh.try_into() else { return Ok(Message { rh: None, pdu }) };
        let crc = crc32fast::hash(&body[..body.len() - unread.len()]).to_le_bytes();
        if !unread.starts_with(&crc) {
            return Err(rules::CRC.by_bytes("R-CRC", &unread[..unread.len().min(4)]).expected(u32::from_be_bytes(crc)));
        }
        Ok(Message { rh: Some(Rh::parse(rh)?), pdu })
    }

    fn layers(&self, frame: &[u8], pdu: &Pdu<Command>) -> Vec<Layer> {
        super::anatomy::dissect(self, frame, pdu)
    }
}

impl Framing for Format {
    type Fields = Message<Command>;

    fn route(&self, frame: &[u8]) -> Option<Route> {
        let start = frame.first_chunk::<{ MIN_FRAME as usize }>()?;
        let (class, ttl) = match self.header {
            Header::Ipv4 => (start[15] >> 2, Some(start[22])),
            Header::Ipv6 => ((start[14] << 4 | start[15] >> 4) >> 2, Some(start[21])),
            // Without a VLAN tag or a shim, Gen 1 has no priority: the switch looks at the RH and the PDU.
            Header::Afh1 => match frame.get(14 + usize::from(self.padding)..)?.first_chunk::<10>()? {
                [.., 0, 0] => (ACK_CLASS as u8, None),
                rh => (rh[4] >> 6, None),
            },
            Header::Afh2 => (start[6] >> 2, Some(start[1] >> 4)),
            Header::Afh2Compressed | Header::Lite => (start[6] >> 2, None),
        };
        let [destination, source] = [4, 10].map(|at| EndpointId::from_be_bytes([start[at], start[at + 1]]));
        (usize::from(class) <= ACK_CLASS).then(|| Route::new(source, destination, class, ttl))
    }

    fn rewrite(&self, frame: &mut [u8], route: Route) {
        match (self.header, route.ttl) {
            (Header::Ipv4, _) => ip::rewrite_v4(frame, route),
            (Header::Ipv6, Some(ttl)) => frame[21] = ttl,
            (Header::Afh2, Some(ttl)) => frame[1] = ttl << 4 | frame[1] & 0xF,
            _ => {}
        }
    }
}
