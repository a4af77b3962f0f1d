//! The NICs, the switches and the links that it takes to build a network.

use crate::network::Network;

/// The parts of the network of a whole cluster.
#[derive(Clone, Debug)]
pub struct NetworkInventory {
    /// Whether a leaf serves one rail of several pods, so that it cannot stand in the rack of its NICs.
    pub has_rails: bool,
    /// The leaves, and then any spines and any core switches.
    pub tiers: Vec<SwitchTier>,
}

/// The switches of one tier, and the links that lead up to them.
#[derive(Clone, Copy, Debug)]
pub struct SwitchTier {
    pub switches: u64,
    /// The total rate of the ports that those switches use.
    pub switch_gbps: f64,
    /// The number of links from the tier below, or from the NICs.
    pub links: u64,
    pub link_gbps: f64,
}

impl Network {
    /// Counts the parts of the network. A leaf or a block that is not full has uplinks in proportion, and a spine or a
    /// core switch has the capacity of a full leaf without oversubscription.
    pub fn inventory(&self) -> NetworkInventory {
        let nics = u64::from(self.nics());
        let nic_gbps = self.nic_rate.0 as f64 / 1e9;
        let mut tiers = vec![SwitchTier {
            switches: self.leaves().into(),
            switch_gbps: nics as f64 * nic_gbps,
            links: nics,
            link_gbps: nic_gbps,
        }];
        let nics_on_leaf = u64::from(self.leaf_size.min(self.nics() / self.rails));
        let nics_in_domain = [nics_on_leaf, nics_on_leaf * u64::from(self.block_size)];
        for (index, tier) in self.tiers.iter().enumerate() {
            let links = (nics * u64::from(tier.uplinks)).div_ceil(nics_in_domain[index]);
            // The rate is rounded to a bit per second, which undoes the error of its conversions.
            let link_gbps = (tier.rate * 8e12).round() / 1e9;
            let total_gbps = links as f64 * link_gbps;
            tiers[index].switch_gbps += total_gbps;
            tiers.push(SwitchTier { switches: 0, switch_gbps: total_gbps, links, link_gbps });
        }
        let capacity_gbps = 2.0 * f64::from(self.leaf_size) * nic_gbps;
        for tier in &mut tiers[1..] {
            tier.switches = (tier.switch_gbps / capacity_gbps).ceil() as u64;
        }
        NetworkInventory { has_rails: self.rails > 1, tiers }
    }
}
