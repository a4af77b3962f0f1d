//! The header of Ethernet for Scale-Up Networking (OCP ESUN 1.0), which follows the EtherType in place of IP.
//!
//! The fields and their widths are specified. Their order is assumed, because only one public implementation shows it.
//!
//! | Byte | Fields, from the most significant bit |
//! |---|---|
//! | 0 | revision (2 bits), F (1), class of service (3), ECN (2) |
//! | 1-2 | flow label |
//! | 3 | TTL (4), user-defined (2), reserved (2) |

use crate::ethernet::NetworkHeader;

/// ESUN has no EtherType yet. This is IEEE 802's second for local experiments; the AI Fabric Header has the first.
pub const ESUN_TYPE: [u8; 2] = [0x88, 0xB6];
/// The offset of the header in a frame.
pub const ESUN_AT: usize = 14;

/// The fields of an ESUN header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EsunHeader {
    /// The F bit, which says whether the flow label enters a switch's hash.
    pub hashes_label: bool,
    /// The class of service, which chooses the queue.
    pub class: u8,
    pub ecn: u8,
    pub flow_label: u16,
    pub ttl: u8,
    /// Two bits that belong to the endpoints.
    pub user_defined: u8,
}

impl EsunHeader {
    pub const LEN: usize = 4;

    /// Makes the header that an accelerator sends. Its flow label is the route's entropy.
    pub fn new(route: NetworkHeader) -> Self {
        Self {
            hashes_label: route.entropy != 0,
            class: route.class,
            ecn: route.ecn as u8,
            flow_label: route.entropy.into(),
            ttl: route.ttl.unwrap_or(0),
            user_defined: 0,
        }
    }

    /// Returns `None` unless the revision is zero. The reserved bits are ignored.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Option<Self> {
        let header = Self {
            hashes_label: bytes[0] >> 5 & 1 == 1,
            class: bytes[0] >> 2 & 7,
            ecn: bytes[0] & 3,
            flow_label: u16::from_be_bytes([bytes[1], bytes[2]]),
            ttl: bytes[3] >> 4,
            user_defined: bytes[3] >> 2 & 3,
        };
        (bytes[0] >> 6 == 0).then_some(header)
    }

    pub fn emit(&self) -> [u8; Self::LEN] {
        let first = u8::from(self.hashes_label) << 5 | self.class << 2 | self.ecn;
        let [label_high, label_low] = self.flow_label.to_be_bytes();
        [first, label_high, label_low, self.ttl << 4 | self.user_defined << 2]
    }

    /// Returns the byte that a switch hashes with the addresses. Both bytes of the flow label enter it, if F is set.
    pub fn entropy(&self) -> u8 {
        let [label_high, label_low] = self.flow_label.to_be_bytes();
        if self.hashes_label { label_high ^ label_low } else { 0 }
    }

    /// Writes the TTL and the ECN bits of `route` into a frame, and leaves every other bit as it was.
    pub fn rewrite(frame: &mut [u8], route: NetworkHeader) {
        let header = &mut frame[ESUN_AT..];
        header[0] = header[0] & 0xFC | route.ecn as u8;
        header[3] = route.ttl.unwrap_or(0) << 4 | header[3] & 0xF;
    }
}
