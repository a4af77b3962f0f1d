//! Writes the table `[cluster]` for a scale-out network that an importer has recognised.

use std::ops::RangeInclusive;

use flitwise_base::config::{AnyKey, Choice};
use flitwise_cluster::keys::{self, MAX_UPLINKS_PER_NIC, RATIOS, Topology};

use super::output::Import;

/// The rates that a NIC or an uplink can have, in Gb/s.
pub const RATES: RangeInclusive<f64> = 1.0..=100_000.0;
/// The longest delay of one link or switch. The longest path then stays within the range of the latency keys.
pub const MAX_DELAY_NANOS: f64 = 5e6;

/// A network in the terms of `[cluster]`.
pub struct FatTree {
    pub pods: u32,
    pub pod_size: u32,
    pub nics_per_accelerator: u32,
    pub nic_gbps: f64,
    /// The number of rails, which is 1 in a plain fat tree.
    pub rails: u32,
    pub leaf_size: u32,
    /// The latency between two NICs of one leaf.
    pub nanos: f64,
    /// The links from the leaves to the spines, if the file has traffic between leaves.
    pub spines: Option<Uplinks>,
    /// The links from the spines to the core, if there are several blocks.
    pub core: Option<Core>,
}

/// The links that lead up to one tier of switches.
pub struct Uplinks {
    /// The rate of one link.
    pub gbps: f64,
    pub oversubscription: f64,
    /// The latency between two NICs whose path goes up to this tier.
    pub nanos: f64,
}

pub struct Core {
    /// The number of leaves in a block.
    pub block_size: u32,
    pub uplinks: Uplinks,
}

/// Rounds to three decimals, which is a picosecond for a time in nanoseconds.
pub fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

impl FatTree {
    /// Sets the keys, and warns of each figure that they cannot hold.
    pub fn write(&self, import: &mut Import) {
        import.set(&keys::PODS, self.pods);
        if self.nics_per_accelerator > 1 {
            import.set(&keys::NICS_PER_ACCELERATOR, self.nics_per_accelerator);
        }
        import.set(&keys::NIC_RATE, format!("{}Gb/s", rounded(self.nic_gbps)));
        if self.rails > 1 {
            import.set(&keys::TOPOLOGY, Topology::Rail.name());
            import.set(&keys::RAILS, self.rails);
        } else {
            import.set(&keys::TOPOLOGY, Topology::FatTree.name());
        }
        import.set(&keys::LEAF_SIZE, self.leaf_size);
        let nics = self.pods * self.pod_size * self.nics_per_accelerator;
        if self.rails > 1 || nics > self.leaf_size {
            import.set(&keys::TIERS, if self.core.is_some() { 3 } else { 2 });
        }
        if let Some(spines) = &self.spines {
            self.write_uplink_rate(spines, import);
            write_ratio(&keys::OVERSUBSCRIPTION, spines.oversubscription, import);
        }
        if let Some(core) = &self.core {
            import.set(&keys::BLOCK_SIZE, core.block_size);
            write_ratio(&keys::CORE_OVERSUBSCRIPTION, core.uplinks.oversubscription, import);
        }
        self.write_latencies(import);
    }

    fn write_uplink_rate(&self, spines: &Uplinks, import: &mut Import) {
        let slowest = (rounded(self.nic_gbps) / f64::from(MAX_UPLINKS_PER_NIC) * 1e3).ceil() / 1e3;
        let gbps = rounded(spines.gbps).max(slowest);
        import.set(&keys::UPLINK_RATE, format!("{gbps}Gb/s"));
        let to_core = self.core.as_ref().map(|core| ("core", &core.uplinks));
        for (tier, uplinks) in [("spines", spines)].into_iter().chain(to_core) {
            if rounded(uplinks.gbps) != gbps {
                import.warn(format!(
                    "the links of {} Gb/s to the {tier} become links of {gbps} Gb/s with the same total rate, which \
                     matters only with ECMP or faults",
                    rounded(uplinks.gbps)
                ));
            }
        }
    }

    /// Chooses the two latency keys so that the shortest and the longest path are exact. Where that would take a
    /// negative time, the slower of those paths is exact.
    fn write_latencies(&self, import: &mut Import) {
        let mut paths = vec![("on one leaf", 1.0, self.nanos)];
        paths.extend(self.spines.as_ref().map(|spines| ("through a spine", 3.0, spines.nanos)));
        paths.extend(self.core.as_ref().map(|core| ("through the core", 5.0, core.uplinks.nanos)));
        let (_, most_switches, longest) = paths[paths.len() - 1];
        let slope = if paths.len() > 1 { (longest - self.nanos) / (most_switches - 1.0) } else { 0.0 };
        let switch_nanos = slope.clamp(0.0, longest / most_switches);
        let nic_nanos = (self.nanos - switch_nanos).max(0.0);
        import.set(&keys::NIC_LATENCY, format!("{}ns", rounded(nic_nanos)));
        import.set(&keys::SWITCH_LATENCY, format!("{}ns", rounded(switch_nanos)));
        for (path, switches, wanted) in paths {
            let nanos = nic_nanos + switches * switch_nanos;
            if (nanos - wanted).abs() > 0.01 {
                import.warn(format!(
                    "the latency of a path {path} is {} ns and becomes {} ns, since every switch of a cluster adds \
                     the same time",
                    rounded(wanted),
                    rounded(nanos)
                ));
            }
        }
    }
}

fn write_ratio(key: &dyn AnyKey, ratio: f64, import: &mut Import) {
    let nearest = ratio.clamp(*RATIOS.start(), *RATIOS.end());
    import.set(key, (nearest * 1e6).round() / 1e6);
    if nearest != ratio {
        let effect = if ratio < nearest {
            "the uplinks still have more rate than their traffic can fill, so this matters only with ECMP or faults"
        } else {
            "traffic on those uplinks is too fast by that factor"
        };
        import.warn(format!(
            "`{}` would be {}, and becomes its limit of {nearest}; {effect}",
            key.name(),
            rounded(ratio)
        ));
    }
}
