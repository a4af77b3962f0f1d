//! The keys of `[eth-x]`.

use flitwise_base::config::{choices, keys};
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::constants::{AXI_ID_COUNT, PAGE};
use super::header::Header;
use crate::hardware::MAX_BUFFER;

/// The narrowest and the widest beat, in bytes.
pub(super) const MIN_BEAT: u64 = 32;
pub(super) const MAX_BEAT: u64 = 128;

keys! {
    /// ETH-X, which carries AXI over Ethernet. Its protocol layer, PAXI, is on an IO die that UCIe joins to the compute
    /// die.
    pub static TABLE = "eth-x";

    /// The network header: `pri` (16 B), `vlan-pri` (20 B) or `ip` (34 B).
    pub HEADER: Header = "header" {
        default: Header::Pri,
        basis: Specified,
        scope: Fabric,
    }

    /// The size to which the network header is padded, to try a longer one.
    pub HEADER_SIZE: Bytes = "header_size" {
        derived: "the header's own size",
        limits: "from the header's own size to 128 B",
        basis: Assumed,
        scope: Fabric,
    }

    /// Whether packets carry a Flow Entropy for ECMP, which is a hash of the interface, the direction and the 4 KiB
    /// page. It adds a byte to the PRI header, and only flits with the same entropy can share a packet.
    pub FLOW_ENTROPY: bool = "flow_entropy" {
        derived: "`true` on two tiers, and otherwise `false`",
        basis: Assumed,
        scope: Fabric,
    }

    /// The DeviceID that the destination address (DA) mapping registers hold for each accelerator. These addresses
    /// enter the ECMP hash, so on one tier they change only the bytes on the wire. Beyond 512 accelerators, more
    /// registers are assumed.
    pub DEVICE_IDS: Vec<u16> = "device_ids" {
        derived: "each accelerator's own number",
        limits: "a different number for each accelerator",
        basis: Assumed,
        scope: Fabric,
        roles: [AddressMap],
    }

    /// The most bytes of flits in one packet.
    pub PDU_LIMIT: Bytes = "pdu_limit" {
        default: DEFAULT_PDU_LIMIT,
        limits: "from one flit of write data to 4 KiB",
        basis: Published,
        scope: Fabric,
    }

    /// The width of AXI's data channels, W and R.
    pub BEAT: Bytes = "beat" {
        default: Bytes(MAX_BEAT),
        limits: "32, 64 or 128 B",
        basis: Assumed,
        scope: Fabric,
        roles: [OverheadBySize(best_beat)],
    }

    /// The longest burst of a Direct Copy.
    pub BURST: Bytes = "burst" {
        default: Bytes(PAGE),
        limits: "a power of two from 256 B to 4 KiB",
        basis: Assumed,
        scope: Fabric,
    }

    /// The number of AXI IDs. With fewer than the tags in use, transactions share IDs, and a request waits while its ID
    /// is in use on another path.
    pub AXI_IDS: u32 = "axi_ids" {
        default: AXI_ID_COUNT,
        range: 1..=AXI_ID_COUNT,
        basis: Assumed,
        scope: Fabric,
    }

    /// The credits for read requests (AR) to each destination, on each interface. One product has 128 or 256 in all,
    /// which is less than a round trip of stores at 800G.
    pub READ_CREDITS: u32 = "read_credits" {
        derived: "`endpoint.outstanding` for each port of the die, and at most `eth-x.total_credits`",
        range: 1..=AXI_ID_COUNT,
        basis: Assumed,
        scope: Fabric,
    }

    /// The credits for write requests (AW) to each destination, on each interface.
    pub WRITE_CREDITS: u32 = "write_credits" {
        derived: "`endpoint.outstanding` for each port of the die, and at most `eth-x.total_credits`",
        range: 1..=AXI_ID_COUNT,
        basis: Assumed,
        scope: Fabric,
    }

    /// The credits for read requests to all destinations together, and again for write requests.
    pub TOTAL_CREDITS: u32 = "total_credits" {
        derived: "`endpoint.outstanding` for each port of the die, and at most 4096",
        range: 1..=AXI_ID_COUNT,
        basis: Assumed,
        scope: Fabric,
    }

    /// The packets of Direct Access, of Direct Copy and of the control interface (CAXI) that a port sends in one turn,
    /// in endpoints and in switches. Requests and responses have a turn each. The default is a turn of 4 KiB, as on
    /// SUE. With `[1, 1, 4]`, nearly empty packets of responses take 6% of a link that is full in both directions.
    pub WEIGHTS: [u8; 3] = "weights" {
        default: [4, 4, 16],
        range: 1..=u8::MAX,
        example: "[1, 1, 4]",
        basis: Assumed,
        scope: Fabric,
    }

    /// The time in PAXI. Half of it is spent on sending, and half on receiving.
    pub PAXI_LATENCY: Picos = "paxi_latency" {
        default: Picos::from_nanos(50),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
        roles: [StackDelay],
    }

    /// The number of ports on one IO die. They share its credits, its AXI IDs and its UCIe link.
    pub PORTS_PER_DIE: usize = "ports_per_die" {
        default: 1,
        range: 1..=16,
        basis: Assumed,
        scope: Fabric,
    }

    /// The rate of an IO die's UCIe link, in each direction.
    pub UCIE_RATE: BitRate = "ucie_rate" {
        derived: "twice the rate of all the die's ports",
        range: BitRate::gbps(10)..=BitRate::gbps(1_000_000),
        basis: Assumed,
        scope: Fabric,
        roles: [Overhead("1000Tb/s")],
    }

    /// The time to cross UCIe once.
    pub UCIE_LATENCY: Picos = "ucie_latency" {
        default: Picos::from_nanos(10),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
        roles: [StackDelay],
    }

    /// The most bytes of unsent flits on each virtual channel. Only those can be packed into one frame.
    pub TRANSMIT_BUFFER: Bytes = "transmit_buffer" {
        derived: "`256KiB`, or more on long or fast links",
        range: Bytes(256)..=MAX_BUFFER,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("transmit buffer")],
    }
}

pub(super) const DEFAULT_PDU_LIMIT: Bytes = Bytes::kib(1);

choices!(Header { Pri = "pri", VlanPri = "vlan-pri", Ip = "ip" });

/// Returns the widest beat that pads a transaction no more than the narrowest does. ETH-X sends only whole beats.
fn best_beat(transaction: Bytes) -> Bytes {
    let padded = transaction.0.max(1).next_multiple_of(MIN_BEAT);
    Bytes(MAX_BEAT.min(1 << padded.trailing_zeros()))
}
