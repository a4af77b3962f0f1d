//! The keys that describe a pod's nodes, links and switch chips.

use std::ops::RangeInclusive;

use super::link_class::Medium;
use crate::config::{choices, keys};
use crate::transaction::MAX_ACCELERATORS;
use crate::units::{BitRate, Millimetres, Picos};

pub const MAX_NODE_PORTS: usize = 128;
const RATES: RangeInclusive<BitRate> = BitRate::gbps(1)..=BitRate::gbps(100_000);
const CABLE_LENGTHS: RangeInclusive<Millimetres> = Millimetres(0)..=Millimetres(1_000_000);
/// A link's round trip must stay well within the 1 ms after which UALink declares the link down.
const MODULE_LATENCIES: RangeInclusive<Picos> = Picos(0)..=Picos::from_micros(250);

/// The ways to join the nodes of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// Port p of every node goes to switch p.
    Switched,
    /// Every pair of nodes is joined by the same number of links.
    Direct,
    /// Port p of every node goes to plane p, which is made of leaves and spines.
    TwoTier,
    /// The links are those of `pod.links`.
    Custom,
}

choices!(Topology { Switched = "switched", Direct = "direct", TwoTier = "two-tier", Custom = "custom" });

keys! {
    /// The size and the shape of the pod, and the fabric that joins it.
    pub static TABLE = "pod";

    /// The name of a whole system, such as `dgx-h100`. `flitwise presets` lists them. The preset sets many keys, and
    /// any key that you set yourself takes the place of the preset's.
    pub PRESET: String = "preset" {
        derived: "no preset",
        basis: Chosen,
        scope: Scenario,
    }

    /// The fabric that `flitwise run` simulates. It is one of the built-in fabrics, or a variant that the scenario
    /// defines.
    pub FABRIC: String = "fabric" {
        derived: "`ualink`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of accelerators.
    pub ACCELERATORS: u32 = "accelerators" {
        derived: "8, or as many as `pod.links` or the workload names",
        limits: "a pod has from 2 to 1024 nodes, which are its accelerators and its memory nodes",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of memory nodes. They are numbered after the accelerators and are linked in the same way. A memory
    /// node answers requests after `endpoint.latency`, and issues none.
    pub MEMORY_NODES: u32 = "memory_nodes" {
        default: 0,
        range: 0..=MAX_ACCELERATORS - 1,
        basis: Chosen,
        scope: Scenario,
        roles: [KeptWithPreset],
    }

    /// The number of ports on each accelerator.
    pub PORTS: usize = "ports" {
        derived: "1, or in a `direct` pod one for each peer",
        range: 1..=MAX_NODE_PORTS,
        basis: Chosen,
        scope: Fabric,
    }

    /// How the nodes are joined. In a `switched` pod, port p of every node goes to switch p. In a `direct` pod, every
    /// pair of nodes has links of its own. In a `two-tier` pod, each port goes to a plane of leaf and spine switches. A
    /// `custom` pod has the links that `pod.links` lists.
    pub TOPOLOGY: Topology = "topology" {
        derived: "`custom` if `pod.links` is set, and otherwise `switched`",
        basis: Chosen,
        scope: Fabric,
    }

    /// The links of a `custom` pod. An entry such as `"0-7 to s0 x4"` joins each of accelerators 0 to 7 to switch 0 by
    /// four links. An entry can end with `rate=`, `cable=`, `medium=` and `module_latency=`, as in
    /// `"4-7 to s0 x4 cable=30m medium=optical"`. Its links then have those values in place of the ones in `[link]` or
    /// `[uplink]`.
    pub LINKS: Vec<String> = "links" {
        derived: "no list",
        example: "[\"0-7 to s0 x4\"]",
        basis: Chosen,
        scope: Fabric,
        roles: [Overrides(&PORTS), Overrides(&ACCELERATORS)],
    }

    /// The number of nodes on each leaf switch of a `two-tier` pod.
    pub LEAF_SIZE: usize = "leaf_size" {
        derived: "half of `switch.radix`, or 32 without it; at most half of the pod",
        limits: "from 1 to one less than the number of nodes",
        basis: Chosen,
        scope: Fabric,
        roles: [Device],
    }

    /// The number of links from each leaf of a `two-tier` pod to its spines. With fewer than `pod.leaf_size`, the pod
    /// is oversubscribed.
    pub UPLINKS: usize = "uplinks" {
        derived: "`pod.leaf_size`",
        limits: "from 1 to twice `pod.leaf_size`",
        basis: Chosen,
        scope: Fabric,
        roles: [Device],
    }

    /// The number of spine switches in each plane of a `two-tier` pod.
    pub SPINES: usize = "spines" {
        derived: "the fewest that fit `switch.radix`",
        limits: "a divisor of `pod.uplinks`",
        basis: Chosen,
        scope: Fabric,
        roles: [Device],
    }
}

keys! {
    /// The ports and cables of the pod.
    pub static LINK_TABLE = "link";

    /// The rate of a port in each direction, net of forward error correction (FEC).
    pub LINK_RATE: BitRate = "rate" {
        default: BitRate::gbps(800),
        range: RATES,
        limits: "100, 200, 400 or 800 Gb/s, and also 1600 Gb/s on Ethernet; NVLink \
                 and UALink 128G have rates of their own",
        basis: Specified,
        scope: Fabric,
    }

    /// The length of each cable.
    pub LINK_CABLE: Millimetres = "cable" {
        default: Millimetres(3000),
        range: CABLE_LENGTHS,
        basis: Assumed,
        scope: Fabric,
        roles: [Device],
    }

    /// What carries the signal. `copper` is twinax cable, which takes 4.6 ns/m. `optical` and `linear-optical` are
    /// fibre, which takes 4.96 ns/m, with and without a signal processor in the modules. The medium sets only the
    /// delay: flitwise does not check its reach, and you set `link.ber` yourself.
    pub LINK_MEDIUM: Medium = "medium" {
        default: Medium::Copper,
        basis: Chosen,
        scope: Fabric,
        roles: [Device],
    }

    /// The time that the optical modules at both ends add to one crossing of a link.
    pub LINK_MODULE_LATENCY: Picos = "module_latency" {
        derived: "`100ns` for `optical`, and 0 for `linear-optical`",
        range: MODULE_LATENCIES,
        basis: Published,
        scope: Fabric,
        roles: [Device],
    }
}

keys! {
    /// The links between switches, such as those from the leaves to the spines of a `two-tier` pod. Where this table
    /// says nothing, they are like the links that `[link]` describes.
    pub static UPLINK_TABLE = "uplink";

    /// The rate of a link between two switches, in each direction and net of forward error correction.
    pub UPLINK_RATE: BitRate = "rate" {
        derived: "`link.rate`",
        range: RATES,
        limits: "the same rates as for `link.rate`",
        basis: Chosen,
        scope: Fabric,
    }

    /// The length of each cable between two switches.
    pub UPLINK_CABLE: Millimetres = "cable" {
        derived: "`link.cable`",
        range: CABLE_LENGTHS,
        basis: Assumed,
        scope: Fabric,
        roles: [Device],
    }

    /// What carries the signal between two switches. The choices are those of `link.medium`.
    pub UPLINK_MEDIUM: Medium = "medium" {
        derived: "`link.medium`",
        basis: Chosen,
        scope: Fabric,
        roles: [Device],
    }

    /// The time that the optical modules at both ends add to one crossing of a link between two switches.
    pub UPLINK_MODULE_LATENCY: Picos = "module_latency" {
        derived: "`link.module_latency` if the medium is the same; otherwise `100ns` for \
                  `optical`, and 0 for `linear-optical`",
        range: MODULE_LATENCIES,
        basis: Published,
        scope: Fabric,
        roles: [Device],
    }
}

keys! {
    /// The switches of the pod.
    pub static SWITCH_TABLE = "switch";

    /// The number of ports on one switch chip. It decides how many chips the pod needs, and the default shape of a
    /// `two-tier` pod.
    pub SWITCH_RADIX: u32 = "radix" {
        derived: "what `switch.capacity` gives; without either key, the largest chip that exists",
        range: 2..=u32::MAX,
        basis: Assumed,
        scope: Fabric,
        roles: [Overrides(&SWITCH_CAPACITY)],
    }

    /// The total rate of one switch chip in each direction, such as `51.2Tb/s`. Divided by `link.rate`, it gives the
    /// radix.
    pub SWITCH_CAPACITY: BitRate = "capacity" {
        derived: "none",
        limits: "from twice `link.rate` to 1000 Tb/s",
        basis: Assumed,
        scope: Fabric,
        roles: [Overrides(&SWITCH_RADIX)],
    }
}
