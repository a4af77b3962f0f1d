//! The keys of `[ethernet]`.

use flitwise_base::config::{choices, keys};
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::line::CF_MAX_SPACING;
use crate::hardware::MAX_BUFFER;

pub(super) const DEFAULT_ACK_SPACING: Bytes = Bytes::kib(2);
pub(super) const DEFAULT_REPLAY_LIMIT: u8 = 3;
pub(super) const DEFAULT_CREDIT_SPACING: Bytes = Bytes(1600);
pub(super) const DEFAULT_PFC_REACTION: Picos = Picos::from_nanos(50);

keys! {
    /// The Ethernet links and switches that SUE, ETH-X and EthLink share.
    pub static TABLE = "ethernet";

    /// The preset of a switch chip: `tomahawk-5` or `tomahawk-ultra`. It sets the keys of `[switch]` for the Ethernet
    /// fabrics only.
    pub SWITCH: String = "switch" {
        derived: "no preset",
        basis: Assumed,
        scope: Fabric,
    }

    /// The rate of one lane. `link.rate` is 1, 2, 4 or 8 such lanes. The FEC interleaves 4 codewords on 200G lanes and
    /// on ports from 800G, 2 on other ports of 200G and 400G, and 1 on ports of 100G.
    pub LANE_RATE: BitRate = "lane_rate" {
        derived: "`100Gb/s`; `200Gb/s` for a 1.6T port",
        limits: "50, 100 or 200 Gb/s",
        basis: Specified,
        scope: Fabric,
    }

    /// The time in the MAC and the PHY, at both ends of one link together. The default is published for `rs544` at
    /// 800G, where it is 100 ns, and is assumed for other rates and codes.
    pub PHY_LATENCY: Picos = "phy_latency" {
        derived: "the time to collect the interleaved codewords, plus 74.4 ns with `rs544` or 47.2 ns with `rs272`; \
                  20 ns without FEC",
        range: Picos::from_nanos(1)..=Picos::from_micros(10),
        basis: Published,
        scope: Fabric,
        roles: [LinkDelay],
    }

    /// Whether one frame may carry several transactions. With `false`, each request and each response has a frame of
    /// its own.
    pub PACKING: bool = "packing" {
        default: true,
        basis: Specified,
        scope: Fabric,
    }

    /// How long a frame that is not full waits for more transactions.
    pub PACKING_WAIT: Picos = "packing_wait" {
        default: Picos(0),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
    }

    /// Whether links have link-level retry (LLR).
    pub LLR: bool = "llr" {
        default: true,
        basis: Assumed,
        scope: Fabric,
        roles: [LinkRetry],
    }

    /// The time on the wire between two of LLR's acknowledgements, in bytes.
    pub ACK_SPACING: Bytes = "ack_spacing" {
        default: DEFAULT_ACK_SPACING,
        limits: "a power of two from 512 B to 16 KiB",
        basis: Assumed,
        scope: Fabric,
    }

    /// How long LLR waits for an acknowledgement before it replays.
    pub REPLAY_TIMEOUT: Picos = "replay_timeout" {
        derived: "`1us`, or more on a long or slow link",
        limits: "from one round trip of the link to 10 ms",
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("replay time-out")],
    }

    /// The number of replays without progress after which LLR drops the frames that it holds.
    pub REPLAY_LIMIT: u8 = "replay_limit" {
        default: DEFAULT_REPLAY_LIMIT,
        range: 1..=100,
        basis: Assumed,
        scope: Fabric,
        roles: [Timer("replay limit")],
    }

    /// The flow control of each link: credit-based (`cbfc`), or by pausing a priority (`pfc`).
    pub FLOW_CONTROL: FlowControl = "flow_control" {
        default: FlowControl::Cbfc,
        basis: Assumed,
        scope: Fabric,
    }

    /// The shortest time on the wire between two of CBFC's credit returns (CF_Update), in bytes.
    pub CREDIT_SPACING: Bytes = "credit_spacing" {
        default: DEFAULT_CREDIT_SPACING,
        range: Bytes(400)..=Bytes(CF_MAX_SPACING),
        basis: Assumed,
        scope: Fabric,
    }

    /// The time from the arrival of a pause frame until the MAC obeys it.
    pub PFC_REACTION: Picos = "pfc_reaction" {
        default: DEFAULT_PFC_REACTION,
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
    }

    /// The part of each priority's buffer that lies above PFC's pause threshold.
    pub PFC_HEADROOM: Bytes = "pfc_headroom" {
        derived: "enough to lose no frame",
        range: Bytes(0)..=Bytes(128 << 20),
        basis: Assumed,
        scope: Fabric,
    }

    /// Whether switches mark frames in deep queues, by explicit congestion notification (ECN). Only ETH-X's frames can
    /// be marked, so the other fabrics refuse `true`.
    pub ECN: bool = "ecn" {
        derived: "`true` for ETH-X on two tiers, and otherwise `false`",
        basis: Assumed,
        scope: Fabric,
    }

    /// The queue depth at which ECN marking starts.
    pub ECN_MIN: Bytes = "ecn_min" {
        derived: "`100kB`, or `ethernet.ecn_max` if that is less",
        range: Bytes(0)..=MAX_BUFFER,
        basis: Assumed,
        scope: Fabric,
    }

    /// The queue depth above which every frame is marked.
    pub ECN_MAX: Bytes = "ecn_max" {
        derived: "`400kB`, or `ethernet.ecn_min` if that is more",
        limits: "from `ethernet.ecn_min` to 1 GiB",
        basis: Assumed,
        scope: Fabric,
    }

    /// The share of frames that is marked at a depth of `ethernet.ecn_max`.
    pub ECN_PROBABILITY: f64 = "ecn_probability" {
        default: 0.2,
        range: 0.0..=1.0,
        basis: Assumed,
        scope: Fabric,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    /// Credit-based flow control.
    Cbfc,
    /// Priority flow control.
    Pfc,
}

choices!(FlowControl { Cbfc = "cbfc", Pfc = "pfc" });
