//! The table `[cluster]`.

use std::ops::RangeInclusive;

use flitwise_base::config::{choices, keys};
use flitwise_base::units::{BitRate, Bytes, Picos};

use crate::transport::Transport;

/// The most NICs that a pod may have for each of its accelerators.
pub const MAX_NICS_PER_ACCELERATOR: u32 = 8;
/// An uplink has at least the rate of a NIC divided by this, which bounds the number of links.
pub const MAX_UPLINKS_PER_NIC: u32 = 8;
const RATES: RangeInclusive<BitRate> = BitRate::gbps(1)..=BitRate::gbps(100_000);
const LATENCIES: RangeInclusive<Picos> = Picos(0)..=Picos::from_micros(100_000);
/// The range of both keys of oversubscription.
pub const RATIOS: RangeInclusive<f64> = 0.25..=1024.0;

/// How the NICs are given to the leaf switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Rail,
    FatTree,
}

choices!(Topology { Rail = "rail", FatTree = "fat-tree" });

/// How a switch chooses among its uplinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    Spray,
    Ecmp,
}

choices!(Routing { Spray = "spray", Ecmp = "ecmp" });

keys! {
    /// A cluster is several like pods, joined by a scale-out network of network interface cards (NICs) and switches. It
    /// runs at `flow`. With one pod there is no network, and the other keys of this table do not apply.
    pub static TABLE = "cluster";

    /// The number of pods. Ranks count through a pod first, and NICs are numbered in the same way.
    pub PODS: u32 = "pods" {
        default: 1,
        limits: "at least 1, and all the pods together have at most 131,072 accelerators",
        basis: Chosen,
        scope: Fabric,
    }

    /// The number of NICs of one pod. With fewer NICs than accelerators, neighbouring accelerators share one. With
    /// more, each accelerator spreads its traffic evenly over its own.
    pub NICS: u32 = "nics" {
        derived: "`cluster.nics_per_accelerator` for each accelerator",
        limits: "at least 1, and at most 8 for each accelerator",
        basis: Chosen,
        scope: Fabric,
        roles: [Overrides(&NICS_PER_ACCELERATOR)],
    }

    /// The number of NICs of each accelerator. Unlike `cluster.nics`, it stays right when the size of the pod changes.
    pub NICS_PER_ACCELERATOR: u32 = "nics_per_accelerator" {
        default: 1,
        range: 1..=MAX_NICS_PER_ACCELERATOR,
        basis: Chosen,
        scope: Fabric,
    }

    /// The rate of each NIC, in each direction.
    pub NIC_RATE: BitRate = "nic_rate" {
        default: BitRate::gbps(400),
        range: RATES,
        basis: Chosen,
        scope: Fabric,
    }

    /// The share of its rate that a NIC reaches. It stands for the losses between the NIC and the accelerator, as on
    /// PCIe. The transport's headers come out of what is left.
    pub NIC_EFFICIENCY: f64 = "nic_efficiency" {
        default: 1.0,
        range: 0.01..=1.0,
        basis: Chosen,
        scope: Fabric,
    }

    /// The protocol of the network: InfiniBand, RoCEv2 or the Ultra Ethernet Transport. It decides the bytes beside the
    /// payload of each packet, which are 26, 82 and 126, and the defaults of the latencies.
    pub TRANSPORT: Transport = "transport" {
        default: Transport::InfiniBand,
        basis: Chosen,
        scope: Fabric,
    }

    /// The largest payload of a packet.
    pub MTU: Bytes = "mtu" {
        default: Bytes(4096),
        range: Bytes(256)..=Bytes(16_384),
        basis: Chosen,
        scope: Fabric,
    }

    /// The time that a message spends in the NICs at both ends together.
    pub NIC_LATENCY: Picos = "nic_latency" {
        derived: "2.35 µs on InfiniBand, and otherwise 2.6 µs",
        range: LATENCIES,
        basis: Published,
        scope: Fabric,
    }

    /// The time that each switch on a path adds, together with its cable.
    pub SWITCH_LATENCY: Picos = "switch_latency" {
        derived: "450 ns on InfiniBand, and otherwise 1 µs",
        range: LATENCIES,
        basis: Published,
        scope: Fabric,
    }

    /// Which NICs share a leaf switch. In a `rail` network, a leaf has the NICs of one rail from several pods. In a
    /// `fat-tree`, it has consecutive NICs.
    pub TOPOLOGY: Topology = "topology" {
        default: Topology::Rail,
        basis: Chosen,
        scope: Fabric,
    }

    /// The number of rails of a `rail` network. NIC i of each pod is on rail i modulo this number.
    pub RAILS: u32 = "rails" {
        derived: "the largest number up to `cluster.max_rails` that divides `cluster.nics`",
        range: 1..=8192,
        limits: "it divides `cluster.nics`",
        basis: Chosen,
        scope: Fabric,
        roles: [Overrides(&MAX_RAILS)],
    }

    /// The most rails. Unlike `cluster.rails`, it suits a pod of any size.
    pub MAX_RAILS: u32 = "max_rails" {
        default: 8,
        range: 1..=8192,
        basis: Chosen,
        scope: Fabric,
    }

    /// The most NICs on one leaf switch.
    pub LEAF_SIZE: u32 = "leaf_size" {
        default: 32,
        range: 1..=1 << 20,
        basis: Chosen,
        scope: Fabric,
    }

    /// The rate of a leaf's NICs divided by the rate of its uplinks. With 1 the network has its full bisection.
    pub OVERSUBSCRIPTION: f64 = "oversubscription" {
        default: 1.0,
        range: RATIOS,
        basis: Chosen,
        scope: Fabric,
    }

    /// The rate of a link between switches. It decides how many uplinks a switch has, and not their total rate. It is
    /// adjusted so that a whole number of links gives the oversubscription.
    pub UPLINK_RATE: BitRate = "uplink_rate" {
        derived: "`cluster.nic_rate`",
        range: RATES,
        limits: "at least an eighth of `cluster.nic_rate`",
        basis: Chosen,
        scope: Fabric,
    }

    /// The number of tiers of switches. With 2, every leaf reaches every spine. With 3, each *block* of leaves has
    /// spines of its own, and core switches join the blocks.
    pub TIERS: u32 = "tiers" {
        derived: "2 up to twice `cluster.leaf_size` leaves, unless a key of the third tier is set; otherwise 3",
        range: 2..=3,
        basis: Chosen,
        scope: Fabric,
    }

    /// The number of leaves in a block of a network with three tiers.
    pub BLOCK_SIZE: u32 = "block_size" {
        derived: "`cluster.leaf_size`",
        range: 1..=1 << 20,
        basis: Chosen,
        scope: Fabric,
    }

    /// The rate of the links from a block's leaves to its spines, divided by that of the links from those spines to the
    /// core.
    pub CORE_OVERSUBSCRIPTION: f64 = "core_oversubscription" {
        default: 1.0,
        range: RATIOS,
        basis: Chosen,
        scope: Fabric,
    }

    /// How a switch chooses among its uplinks. `spray` splits all traffic evenly over those that work. `ecmp` hashes
    /// each queue pair onto one path, so flows can collide, and `seed` decides which do.
    pub ROUTING: Routing = "routing" {
        default: Routing::Spray,
        basis: Chosen,
        scope: Fabric,
    }

    /// The number of queue pairs over which a connection splits its traffic, with `ecmp`. Each is hashed on its own.
    pub QUEUE_PAIRS: u32 = "queue_pairs" {
        default: 1,
        range: 1..=128,
        basis: Chosen,
        scope: Fabric,
    }
}
