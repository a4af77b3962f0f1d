//! The switch chips and cables that it takes to build a pod.

use serde::Serialize;

use crate::pod::topology::Topology;
use flitwise_base::support::Invalid;
use flitwise_base::topology::Cabling;
use flitwise_base::units::BitRate;

/// The largest switch chip that ships, Broadcom's Tomahawk 6, has 102.4 Tb/s on 512 lanes.
const MAX_CHIP_CAPACITY: BitRate = BitRate::gbps(102_400);
const MAX_CHIP_PORTS: usize = 512;

/// A leaf needs two ports down and two up, or a network of such chips never has more ports than one of them.
const MIN_CLOS_RADIX: usize = 4;

/// What a pod is built of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Inventory {
    pub switch_chips: usize,
    pub cables: usize,
}

/// The switch chip that a pod is built of.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    radix: usize,
    /// Whether the scenario names the chip. Otherwise it is the largest that exists.
    is_given: bool,
}

impl Chip {
    pub fn new(radix: Option<usize>, port_rate: BitRate) -> Self {
        let largest = ((MAX_CHIP_CAPACITY.0 / port_rate.0) as usize).clamp(MIN_CLOS_RADIX, MAX_CHIP_PORTS);
        Self { radix: radix.unwrap_or(largest), is_given: radix.is_some() }
    }

    pub fn given_radix(self) -> Option<usize> {
        self.is_given.then_some(self.radix)
    }

    /// The parts of a switch of so many ports: one chip, or else a folded Clos network that does not block.
    fn build(self, ports: usize) -> Inventory {
        if ports <= self.radix {
            return Inventory { switch_chips: 1, cables: 0 };
        }
        let uplinks = self.radix / 2;
        let leaves = ports.div_ceil(uplinks);
        // Each leaf's first uplink goes to one spine, its second to the next, and so on. Small spines share a chip.
        let spine = self.build(leaves);
        let spines_per_chip = (self.radix / leaves).max(1);
        Inventory {
            switch_chips: leaves + uplinks.div_ceil(spines_per_chip) * spine.switch_chips,
            cables: leaves * uplinks + uplinks * spine.cables,
        }
    }

    /// What a run must say if one of its switches is larger than this chip.
    pub fn describe_oversized(self, links: &Cabling, topology: Topology) -> Option<String> {
        let widest =
            links.switches().map(|switch| links.port_count(switch)).max().filter(|&ports| ports > self.radix)?;
        let what = if topology == Topology::Switched { "plane" } else { "switch" };
        let limit = if self.is_given { "`switch.radix` is" } else { "the largest chip that exists has" };
        Some(format!(
            "a {what} needs {widest} ports and {limit} {}, so it is counted as a Clos network of {} chips; it is \
             simulated as one switch, whose `switch.latency` stands for the whole way through",
            self.radix,
            self.build(widest).switch_chips
        ))
    }
}

impl Inventory {
    /// The planes of a switched pod share a chip where the scenario names one in which several fit.
    pub fn of(links: &Cabling, topology: Topology, chip: Chip) -> Result<Self, Invalid> {
        let mut cables = links.vertices().map(|vertex| links.port_count(vertex)).sum::<usize>() / 2;
        let sizes: Vec<usize> = links.switches().map(|switch| links.port_count(switch)).collect();
        let widest = sizes.iter().copied().max().unwrap_or(0);
        if widest > chip.radix && chip.radix < MIN_CLOS_RADIX {
            let cause = format!("chips of {} ports cannot make a switch of {widest}", chip.radix);
            return Err(Invalid::new("switch.radix", cause, format!("choose {MIN_CLOS_RADIX} or more")));
        }
        if chip.is_given && topology == Topology::Switched && widest <= chip.radix {
            return Ok(Self { switch_chips: sizes.len().div_ceil(chip.radix / widest), cables });
        }
        let mut switch_chips = 0;
        for ports in sizes {
            let parts = chip.build(ports);
            switch_chips += parts.switch_chips;
            cables += parts.cables;
        }
        Ok(Self { switch_chips, cables })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_fat_trees_have_the_textbook_number_of_chips() {
        // With radix k, two tiers join k^2 / 2 hosts with 3k / 2 chips, and three tiers k^3 / 4 with 5k^2 / 4.
        let chip = Chip::new(Some(8), BitRate::gbps(800));
        assert_eq!(chip.build(32), Inventory { switch_chips: 12, cables: 32 });
        assert_eq!(chip.build(128), Inventory { switch_chips: 80, cables: 256 });
    }
}
