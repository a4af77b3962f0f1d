//! The keys of `[sue]`.

use flitwise_base::config::{choices, keys};
use flitwise_base::units::{Bytes, Picos};

use super::header::Header;
use crate::ethernet::ReliabilityKeys;
use crate::hardware::MAX_BUFFER;

/// The highest value of the reliability header's 10-bit partition field.
const MAX_PARTITION: u16 = (1 << 10) - 1;

keys! {
    /// Scale Up Ethernet (SUE). A protocol data unit (PDU) is the commands and data that one frame carries.
    pub static TABLE = "sue";

    /// The network header: `ipv4` (42 B) or `ipv6` (62 B) with UDP, or an AI Fabric Header, which is `afh1` (14 B),
    /// `afh2` (14 B) or `afh2-compressed` (8 B). `lite` (6 B) is SUE Lite, which has no reliable transport.
    /// `esun` (18 B) is the header of Ethernet for Scale-Up Networking (ESUN).
    pub HEADER: Header = "header" {
        default: Header::Afh2,
        basis: Assumed,
        scope: Fabric,
    }

    /// The size to which the network header is padded, to try a longer one.
    pub HEADER_SIZE: Bytes = "header_size" {
        derived: "the header's own size",
        limits: "from the header's own size to 128 B",
        basis: Assumed,
        scope: Fabric,
    }

    /// The size of a command without its data. A command of under 16 B has a tag of 2 B, and an address that is 6 B
    /// shorter than the command.
    pub COMMAND_SIZE: Bytes = "command_size" {
        default: Bytes(16),
        range: Bytes(8)..=Bytes(30),
        limits: "an even size",
        basis: Assumed,
        scope: Fabric,
    }

    /// The size of a response without its data.
    pub RESPONSE_SIZE: Bytes = "response_size" {
        default: Bytes(16),
        range: Bytes(6)..=Bytes(30),
        limits: "an even size",
        basis: Assumed,
        scope: Fabric,
        roles: [OverheadWithoutTimeouts("8B")],
    }

    /// How an instance uses its ports. `strict` keeps each destination and virtual channel to one port, and `unordered`
    /// uses whichever port is free.
    pub ORDERING: Ordering = "ordering" {
        default: Ordering::Strict,
        basis: Specified,
        scope: Fabric,
    }

    /// The number of ports that one instance of SUE serves.
    pub PORTS_PER_INSTANCE: usize = "ports_per_instance" {
        default: 1,
        limits: "1, 2 or 4, and no more than 1600 Gb/s in all",
        basis: Specified,
        scope: Fabric,
    }

    /// The most bytes of commands and data in one frame, with `ethernet.packing`.
    pub PDU_LIMIT: Bytes = "pdu_limit" {
        derived: "`4KiB`; `1KiB` on SUE Lite",
        limits: "from one command with 256 B of data to the default",
        basis: Specified,
        scope: Fabric,
    }

    /// The most unacknowledged bytes on one connection. SUE Lite has no reliable transport, and refuses the key.
    pub WINDOW: Bytes = "window" {
        derived: "what a port carries in twice the sum of the round trip and the delay of an acknowledgement; at least \
                  `256KiB`",
        limits: "from the largest PDU to 1 GiB",
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("window")],
    }

    /// How long a sender waits for progress before it goes back to its oldest PDU. The default never fires without a
    /// loss, so in a large pod it is long. On a noisy link without link-level retry, the default is shorter: it counts
    /// one frame from each accelerator, and not a whole window. SUE Lite has no reliable transport, and refuses the
    /// key.
    pub TIMEOUT: Picos = "timeout" {
        derived: "four times the time to send a window for each accelerator; at least 20 µs and four waits for an \
                  acknowledgement, and at most 10 s",
        range: ReliabilityKeys::TIMEOUTS,
        limits: "at least the delay of an acknowledgement",
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("retransmission time-out")],
    }

    /// How long an acknowledgement waits for a PDU to ride on. One that followed every PDU at once would take a sixth
    /// of a link that has many peers. SUE Lite has no reliable transport, and refuses the key.
    pub ACK_DELAY: Picos = "ack_delay" {
        default: Picos::from_micros(1),
        range: Picos(0)..=Picos::from_micros(100),
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("acknowledgement delay")],
    }

    /// The number of retransmissions without progress after which a connection fails. SUE Lite has no reliable
    /// transport, and refuses the key.
    pub RETRIES: u8 = "retries" {
        default: 7,
        range: 1..=100,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("retries")],
    }

    /// The most bytes of unsent commands on each virtual channel. Only those can be packed into one frame.
    pub TRANSMIT_BUFFER: Bytes = "transmit_buffer" {
        derived: "`256KiB`, or more on long or fast links",
        range: Bytes(256)..=MAX_BUFFER,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("transmit buffer")],
    }

    /// The time between the on-chip network and Ethernet. Half of it is spent on sending, and half on receiving.
    pub BRIDGE_LATENCY: Picos = "bridge_latency" {
        default: Picos::from_nanos(100),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Published,
        scope: Accelerator,
        roles: [StackDelay],
    }

    /// The partition of the whole pod, or of each accelerator. A receiver drops what comes from another partition. SUE
    /// Lite has no partitions, and refuses the key.
    pub PARTITIONS: Vec<u16> = "partitions" {
        derived: "`[0]`",
        range: 0..=MAX_PARTITION,
        basis: Specified,
        scope: Fabric,
    }

    /// The frames of requests and the frames of responses that a port sends in one round, in endpoints and in switches.
    pub VC_WEIGHTS: [u8; 2] = "vc_weights" {
        default: [1, 1],
        range: 1..=u8::MAX,
        basis: Assumed,
        scope: Fabric,
    }
}

pub(super) const RELIABILITY: ReliabilityKeys =
    ReliabilityKeys { window: &WINDOW, timeout: &TIMEOUT, ack_delay: &ACK_DELAY, retries: &RETRIES };

choices!(Header {
    Ipv4 = "ipv4",
    Ipv6 = "ipv6",
    Afh1 = "afh1",
    Afh2 = "afh2",
    Afh2Compressed = "afh2-compressed",
    Lite = "lite",
    Esun = "esun",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Strict,
    Unordered,
}

choices!(Ordering { Strict = "strict", Unordered = "unordered" });
