//! The keys of `[ethlink]`.

use flitwise_base::config::keys;
use flitwise_base::units::{Bytes, Picos};

use crate::ethernet::ReliabilityKeys;
use crate::hardware::MAX_BUFFER;

pub(super) const DEFAULT_NOTICE_DELAY: Picos = Picos::from_micros(1);

keys! {
    /// EthLink. A protocol data unit (PDU) is the transactions and data that one frame carries.
    pub static TABLE = "ethlink";

    /// The number of ports that one stack serves.
    pub PORTS_PER_STACK: usize = "ports_per_stack" {
        default: 1,
        range: 1..=4,
        basis: Assumed,
        scope: Fabric,
    }

    /// The size to which the network header (OEFH) is padded, to try a longer one.
    pub HEADER_SIZE: Bytes = "header_size" {
        derived: "`16B`",
        limits: "from 16 B to 128 B",
        basis: Assumed,
        scope: Fabric,
    }

    /// The size of a command without its data. A command of under 16 B has a tag of 2 B, and an address that is 6 B
    /// shorter than the command.
    pub COMMAND_SIZE: Bytes = "command_size" {
        default: Bytes(16),
        range: Bytes(8)..=Bytes(30),
        basis: Assumed,
        scope: Fabric,
    }

    /// The size of a response without its data.
    pub RESPONSE_SIZE: Bytes = "response_size" {
        default: Bytes(16),
        range: Bytes(6)..=Bytes(30),
        basis: Assumed,
        scope: Fabric,
        roles: [OverheadWithoutTimeouts("8B")],
    }

    /// The most bytes of transactions and data in one frame. An RDMA operation is split into transactions of the
    /// largest power of two that fits, up to 4 KiB.
    pub PDU_LIMIT: Bytes = "pdu_limit" {
        derived: "4 KiB and one command",
        limits: "from 256 B and one command to 8 KiB",
        basis: Assumed,
        scope: Fabric,
    }

    /// The time in the stack. Half of it is spent on sending, and half on receiving.
    pub STACK_LATENCY: Picos = "stack_latency" {
        default: Picos::from_nanos(80),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Accelerator,
        roles: [StackDelay],
    }

    /// The most bytes of unsent transactions on each virtual channel. Only those can be packed into one frame.
    pub TRANSMIT_BUFFER: Bytes = "transmit_buffer" {
        derived: "`256KiB`, or more on long or fast links",
        range: Bytes(256)..=MAX_BUFFER,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("transmit buffer")],
    }

    /// The most unacknowledged bytes on one connection.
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
    /// one frame from each accelerator, and not a whole window.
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
    /// of a link that has many peers.
    pub ACK_DELAY: Picos = "ack_delay" {
        default: Picos::from_micros(1),
        range: Picos(0)..=Picos::from_micros(100),
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("acknowledgement delay")],
    }

    /// The number of retransmissions without progress after which a connection fails.
    pub RETRIES: u8 = "retries" {
        default: 7,
        range: 1..=100,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("retries")],
    }

    /// The time from the loss of a link's signal until either end acts on it. It applies only where ports fail over.
    pub NOTICE_DELAY: Picos = "notice_delay" {
        default: DEFAULT_NOTICE_DELAY,
        range: Picos::from_nanos(1)..=Picos::from_micros(1000),
        basis: Assumed,
        scope: Fabric,
    }

    /// The size of the cache for a program's remote loads, which evicts the least recently used line. With 0, there is
    /// no cache.
    pub CACHE: Bytes = "cache" {
        default: Bytes(0),
        limits: "0, or from one line to 1 GiB",
        basis: Assumed,
        scope: Fabric,
        roles: [LoadCache],
    }

    /// The size of one line of `ethlink.cache`.
    pub CACHE_LINE: Bytes = "cache_line" {
        default: Bytes(128),
        limits: "a power of two from 32 B to 256 B",
        basis: Assumed,
        scope: Fabric,
    }
}

pub(super) const RELIABILITY: ReliabilityKeys =
    ReliabilityKeys { window: &WINDOW, timeout: &TIMEOUT, ack_delay: &ACK_DELAY, retries: &RETRIES };
