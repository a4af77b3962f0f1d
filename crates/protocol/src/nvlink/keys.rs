//! The keys of `[nvlink]`.

use flitwise_base::config::keys;
use flitwise_base::units::{Bytes, Picos};

use super::replay::DEFAULT_LIMIT;
use crate::Confirm;

keys! {
    /// NVLink. An address extension (AE) is a further flit that a packet may need after its header.
    pub static TABLE = "nvlink";

    /// The generation of NVLink. A port is 1 to 10 links of 160 Gb/s in generation 1, of 200 Gb/s in generations 2 to
    /// 4, and of 400 Gb/s in generation 5.
    pub GENERATION: u8 = "generation" {
        derived: "the latest whose links make up `link.rate`",
        range: 1..=5,
        basis: Published,
        scope: Fabric,
    }

    /// The time to cross one link, at both ends together and without the cable.
    pub LINK_LATENCY: Picos = "link_latency" {
        default: Picos::from_nanos(50),
        range: Picos::from_nanos(1)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
        roles: [LinkDelay],
    }

    /// How a source learns that its posted writes are done. With `last-write`, the last write on each link asks for a
    /// response. With `flush`, every write and every atomic without return is posted, and a flush asks for the
    /// response.
    pub CONFIRM: Confirm = "confirm" {
        default: Confirm::LastWrite,
        basis: Assumed,
        scope: Fabric,
    }

    /// The size of the replay buffer, in flits.
    pub REPLAY_BUFFER: u64 = "replay_buffer" {
        derived: "1024; from generation 2, more if twice the link's round trip is more",
        range: super::packet::MAX_FLITS as u64..=MAX_REPLAY_BUFFER,
        limits: "above 1024, a power of two",
        basis: Assumed,
        scope: Fabric,
    }

    /// The line time that each flit takes beyond its own 16 B, in bytes.
    pub FLIT_OVERHEAD: Bytes = "flit_overhead" {
        derived: "`1B` in generation 4, and otherwise 0",
        range: Bytes(0)..=Bytes(16),
        basis: Fitted,
        scope: Fabric,
        roles: [Overhead("0B")],
    }

    /// Writes up to this long always carry an AE.
    pub EXTENDED_WRITES: Bytes = "extended_writes" {
        derived: "`128B` in generation 3, `256B` in generation 5, and otherwise 0",
        range: Bytes(0)..=Bytes::kib(1),
        basis: Fitted,
        scope: Fabric,
        roles: [Overhead("0B")],
    }

    /// Read responses longer than this always carry an AE.
    pub EXTENDED_RESPONSES: Bytes = "extended_responses" {
        derived: "`128B` in generation 5, and otherwise `256B`",
        range: Bytes(0)..=Bytes::kib(1),
        basis: Fitted,
        scope: Fabric,
        roles: [Overhead("256B")],
    }

    /// Whether a request's header names its requester and its target, so that a change of either needs no AE.
    pub IDS_IN_HEADER: bool = "ids_in_header" {
        default: false,
        basis: Assumed,
        scope: Fabric,
        roles: [Overhead("true")],
    }

    /// How long an acknowledgement or a credit waits for a packet to ride on.
    pub ACK_DELAY: Picos = "ack_delay" {
        derived: "128 flit times",
        range: Picos::from_nanos(1)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
    }

    /// How long a sender waits for an acknowledgement before it replays.
    pub REPLAY_TIMEOUT: Picos = "replay_timeout" {
        derived: "four round trips of the link",
        limits: "from one round trip of the link to 10 ms",
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("replay time-out")],
    }

    /// The number of replays without progress after which the link is down.
    pub REPLAY_LIMIT: u8 = "replay_limit" {
        default: DEFAULT_LIMIT,
        range: 1..=100,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("replay limit")],
    }
}

pub(super) const MAX_REPLAY_BUFFER: u64 = 1 << 15;
