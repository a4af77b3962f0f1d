//! The protocols of a scale-out network: the bytes that they add to a payload, and their measured latencies.

use flitwise_base::config::choices;
use flitwise_base::units::Picos;

/// Ethernet's header and FCS, its preamble and gap, and the headers of IPv4 and UDP.
const UDP_OVER_ETHERNET_BYTES: u64 = 14 + 4 + 20 + 20 + 8;
/// InfiniBand's base transport header (BTH) and invariant CRC, which RoCE has too.
const RDMA_BYTES: u64 = 12 + 4;
/// The RDMA extended transport header (RETH), which gives the address in the first packet of a write or a read.
const RETH_BYTES: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    InfiniBand,
    Roce,
    UltraEthernet,
}

choices!(Transport { InfiniBand = "infiniband", Roce = "roce", UltraEthernet = "uet" });

impl Transport {
    /// Returns the bytes that every packet has beside its payload.
    fn packet_overhead(self) -> u64 {
        match self {
            // The local route header has 8 B, and the variant CRC 2 B.
            Self::InfiniBand => 8 + RDMA_BYTES + 2,
            Self::Roce => UDP_OVER_ETHERNET_BYTES + RDMA_BYTES,
            // The packet delivery sublayer has 12 B, the semantic sublayer 44 B, and the CRC 4 B.
            Self::UltraEthernet => UDP_OVER_ETHERNET_BYTES + 12 + 44 + 4,
        }
    }

    /// Returns the bytes on the wire of one message.
    pub fn wire_bytes(self, payload: u64, mtu: u64) -> u64 {
        // Ultra Ethernet has the address in every packet.
        let address = if self == Self::UltraEthernet { 0 } else { RETH_BYTES };
        payload + payload.div_ceil(mtu).max(1) * self.packet_overhead() + address
    }

    /// Returns the latency of both NICs. This and the next figure follow from DeepSeek's measurements over one switch
    /// and over three (arXiv 2505.09343, table 5). Ultra Ethernet has no such measurement, and takes RoCE's.
    pub(crate) fn nic_latency(self) -> Picos {
        Picos::from_nanos(if self == Self::InfiniBand { 2350 } else { 2600 })
    }

    /// Returns the latency of a switch and its cable.
    pub(crate) fn switch_latency(self) -> Picos {
        Picos::from_nanos(if self == Self::InfiniBand { 450 } else { 1000 })
    }
}
