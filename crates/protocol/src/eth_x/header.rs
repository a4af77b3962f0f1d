//! ETH-X's three network headers, and the destination address (DA) mapping registers that supply their addresses.
//!
//! The PRI header has this layout:
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-1 | destination DeviceID |
//! | 2-11 | user-defined: source DeviceID, payload length, zeros; in 8-9, the ID of a continued write burst |
//! | 12-13 | EtherType; a VLAN tag goes before it |
//! | 14, 15 | entropy follows (bit 6) and TTL (bits 3:0); DSCP and ECN |

use std::collections::BTreeMap;
use std::sync::Arc;

use etherparse::{EtherType, IpNumber, Ipv4Header};
use flitwise_base::transaction::{DelayBreakdown, EndpointId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::encoding::{self, CAXI, DAXI};
use super::flits::{Channel, FLIT, Flits};
use crate::Checked;
use crate::ethernet::{Dialect, ETHER_TYPE, Ecn, FrameBytes, Framing, Message, NetworkHeader, ip, rules, seal};

/// The network header of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Header {
    Pri,
    VlanPri,
    /// Plain Ethernet and IPv4, whose identification field holds the entropy.
    Ip,
}

/// The DSCP of each VC. With a VLAN tag the PCP holds the VC too, and switches use that.
const DSCP: [u8; 7] = [10, 12, 18, 20, 26, 28, 48];
const VLAN_TYPE: [u8; 2] = [0x81, 0x00];
/// The VLAN id of every tagged frame.
const VLAN: u8 = 1;
const TTL: u8 = 8;
const HAS_ENTROPY: u8 = 1 << 6;
/// The offset of the ID of the write burst that a packet continues. W has no ID, so without this field a lost packet
/// could join the start of one burst to the end of another.
const BURST_ID_AT: usize = 8;
/// The size of the Ethernet and IPv4 headers together, which is more than any PRI header.
const IP_HEADER_BYTES: usize = 34;
/// The number of accelerators that a link knows when it is not part of a simulated pod.
const STANDALONE_DEVICES: u16 = 1 << 10;

/// The DA mapping registers, and the switches' forwarding tables, which are their inverse.
#[derive(Debug)]
pub struct Devices {
    /// The DeviceID of each accelerator.
    addresses: Vec<u16>,
    accelerators: BTreeMap<u16, EndpointId>,
}

impl Devices {
    /// Returns the mapping in which every accelerator's DeviceID equals its id.
    fn identity() -> Self {
        let ids = 0..STANDALONE_DEVICES;
        Self { addresses: ids.clone().collect(), accelerators: ids.map(|id| (id, id)).collect() }
    }

    fn is_identity(&self) -> bool {
        self.accelerators.iter().all(|(address, id)| address == id)
    }

    /// Takes the DeviceID of each accelerator. Returns `None` if two are the same.
    pub fn new(addresses: Vec<u16>) -> Option<Self> {
        let accelerators: BTreeMap<u16, EndpointId> = addresses.iter().copied().zip(0..).collect();
        (accelerators.len() == addresses.len()).then_some(Self { addresses, accelerators })
    }
}

/// The format of ETH-X's frames on a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Format {
    pub header: Header,
    /// Whether frames carry Flow Entropy.
    pub entropy: bool,
    /// The number of zeros that a protocol variant puts after the header.
    pub padding: u16,
    /// The base-2 logarithm of the size of a beat.
    pub beat: u8,
    #[serde(serialize_with = "list_devices", deserialize_with = "read_devices")]
    pub devices: Arc<Devices>,
}

/// Serialises the DeviceIDs as a list, which is empty for the identity mapping.
fn list_devices<S: Serializer>(devices: &Arc<Devices>, serializer: S) -> Result<S::Ok, S::Error> {
    let addresses = if devices.is_identity() { &[] } else { &devices.addresses[..] };
    serializer.collect_seq(addresses)
}

fn read_devices<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Devices>, D::Error> {
    let addresses = Vec::deserialize(deserializer)?;
    let devices = if addresses.is_empty() { Some(Devices::identity()) } else { Devices::new(addresses) };
    devices.map(Arc::new).ok_or_else(|| serde::de::Error::custom("two accelerators have the same DeviceID"))
}

impl Format {
    /// Returns this format with a DeviceID for every accelerator that a pod can have, unless the user has chosen the
    /// DeviceIDs.
    #[must_use]
    pub fn for_any_pod(&self) -> Self {
        Self {
            devices: if self.devices.is_identity() { Arc::new(Devices::identity()) } else { Arc::clone(&self.devices) },
            ..*self
        }
    }

    /// Returns this format with the header that `frame` appears to have.
    #[must_use]
    pub fn infer_header(&self, frame: &[u8; IP_HEADER_BYTES]) -> Self {
        let header = match [frame[12], frame[13]] {
            VLAN_TYPE => Header::VlanPri,
            ETHER_TYPE => Header::Pri,
            _ => Header::Ip,
        };
        let format = Self { header, ..self.clone() };
        Self { entropy: header != Header::Ip && frame[format.type_at() + 2] & HAS_ENTROPY != 0, ..format }
    }

    /// Returns the size of the header, with its padding.
    #[inline]
    pub fn header_size(&self) -> u16 {
        let entropy = u16::from(self.entropy);
        let fields = match self.header {
            Header::Pri => 16 + entropy,
            Header::VlanPri => 20 + entropy,
            Header::Ip => IP_HEADER_BYTES as u16,
        };
        fields + self.padding
    }

    /// Returns the offset of the EtherType in a PRI header.
    fn type_at(&self) -> usize {
        if self.header == Header::VlanPri { 16 } else { 12 }
    }

    /// Appends the header, without its padding, of a frame that has `size` bytes of TL flits.
    fn emit_header(&self, route: NetworkHeader, size: u16, out: &mut Vec<u8>) {
        let [source, destination] = route.addresses;
        let dscp = DSCP[usize::from(route.class)];
        if self.header == Header::Ip {
            let mut header = ip::v4_header(route.addresses, dscp, route);
            header.protocol = IpNumber::EXPERIMENTAL_AND_TESTING_0;
            header.identification = route.entropy.into();
            header.total_len = Ipv4Header::MIN_LEN_U16 + self.padding + size;
            header.header_checksum = header.calc_header_checksum();
            out.extend([destination, source].into_iter().flat_map(ip::mac_address));
            out.extend(EtherType::IPV4.0.to_be_bytes().into_iter().chain(header.to_bytes()));
            return;
        }
        out.extend([destination, source, size, 0, 0, 0].into_iter().flat_map(u16::to_be_bytes));
        if self.header == Header::VlanPri {
            out.extend(VLAN_TYPE.into_iter().chain([route.class << 5, VLAN]));
        }
        let flags = if self.entropy { HAS_ENTROPY } else { 0 };
        out.extend(ETHER_TYPE.into_iter().chain([flags | route.ttl.unwrap_or(0), dscp << 2 | route.ecn as u8]));
        if self.entropy {
            out.push(route.entropy);
        }
    }
}

impl Dialect for Format {
    type Record = Flits;

    #[inline]
    fn overhead(&self) -> u16 {
        self.header_size() + 4
    }

    #[inline]
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, entropy: u8) -> NetworkHeader {
        let addresses = [source, destination].map(|id| self.devices.addresses[usize::from(id)]);
        NetworkHeader {
            entropy,
            ecn: Ecn::Capable,
            addresses,
            ..NetworkHeader::new(source, destination, class, Some(TTL))
        }
    }

    fn emit(&self, route: NetworkHeader, message: &Message<Flits>) -> FrameBytes {
        let records = message.records();
        let size = message.pdu_size();
        let mut bytes = Vec::with_capacity(self.frame_len(size).into());
        self.emit_header(route, size, &mut bytes);
        bytes.resize(self.header_size().into(), 0);
        if let Some(flits) = records.first().filter(|flits| flits.channel == Channel::WriteData) {
            bytes[BURST_ID_AT..][..2].copy_from_slice(&flits.id.to_be_bytes());
        }
        let interface = if route.class < 4 { DAXI } else { CAXI };
        for flits in records {
            encoding::emit(flits, interface, &mut bytes);
        }
        debug_assert_eq!(bytes.len(), usize::from(self.header_size() + size));
        seal(&mut bytes);
        FrameBytes { bytes, sidebands: records.iter().filter(|flits| flits.last).map(|flits| flits.sideband).collect() }
    }

    fn examine(&self, FrameBytes { bytes, sidebands }: &FrameBytes) -> Checked<Message<Flits>> {
        let field = |at: usize| bytes.get(at..at + 2).map_or(0, |field| u16::from_be_bytes([field[0], field[1]]));
        let size = match self.header {
            Header::Ip => field(ip::START + 2).wrapping_sub(Ipv4Header::MIN_LEN_U16 + self.padding),
            _ => field(4),
        };
        let flits = bytes.get(self.header_size().into()..).and_then(|rest| rest.get(..size.into()));
        let flits = flits.ok_or_else(|| rules::HEADER.violation("length", size))?;
        let mut pdu = encoding::parse(flits, self.beat, sidebands).map_err(|at| {
            FLIT.violation_by_bytes("type and map", &flits[at..][..1]).hint(format!("at byte {at} of the TL flits"))
        })?;
        // Give each W beat the ID of its burst.
        let mut burst_id = field(BURST_ID_AT);
        for flits in &mut pdu.records {
            match flits.channel {
                Channel::WriteAddress => burst_id = flits.id,
                Channel::WriteData => flits.id = burst_id,
                _ => {}
            }
        }
        Ok(Message { rh: None, pdu: Some(Arc::new(pdu)) })
    }
}

impl Framing for Format {
    type Fields = Message<Flits>;

    fn route(&self, frame: &[u8]) -> Option<NetworkHeader> {
        let frame = frame.first_chunk::<IP_HEADER_BYTES>()?;
        let at = self.type_at();
        let (address_at, ttl, services, entropy) = match self.header {
            Header::Ip if frame[12..14] == EtherType::IPV4.0.to_be_bytes() => {
                ([28, 32], frame[22], frame[15], frame[19])
            }
            Header::Pri | Header::VlanPri if frame[at..at + 2] == ETHER_TYPE => {
                let entropy = if frame[at + 2] & HAS_ENTROPY == 0 { 0 } else { frame[at + 4] };
                ([2, 0], frame[at + 2] & 0xF, frame[at + 3], entropy)
            }
            _ => return None,
        };
        let class = match self.header {
            Header::VlanPri => Some(frame[14] >> 5).filter(|&pcp| usize::from(pcp) < DSCP.len())?,
            _ => DSCP.iter().position(|&dscp| dscp == services >> 2)? as u8,
        };
        let addresses = address_at.map(|at| u16::from_be_bytes([frame[at], frame[at + 1]]));
        let [source, destination] = addresses.map(|address| self.devices.accelerators.get(&address).copied());
        Some(NetworkHeader {
            source: source?,
            destination: destination?,
            class,
            entropy,
            ttl: Some(ttl),
            ecn: Ecn::parse(services),
            addresses,
            delays: DelayBreakdown::default(),
        })
    }

    fn rewrite(&self, frame: &mut [u8], route: NetworkHeader) {
        if self.header == Header::Ip {
            return ip::rewrite_v4(frame, route);
        }
        let at = self.type_at() + 2;
        frame[at] = frame[at] & 0xF0 | route.ttl.unwrap_or(0);
        frame[at + 1] = frame[at + 1] & !3 | route.ecn as u8;
    }
}
