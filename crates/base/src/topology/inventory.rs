//! The switch chips and cables that it takes to build a pod.

use serde::Serialize;

use super::cabling::Cabling;
use super::keys::{SWITCH_CAPACITY, SWITCH_RADIX, Topology};
use crate::config::{Diagnostic, Resolver};
use crate::units::BitRate;

/// The largest switch chip that ships, Broadcom's Tomahawk 6, has 102.4 Tb/s on 512 lanes.
const MAX_CHIP_CAPACITY: BitRate = BitRate::gbps(102_400);
const MAX_CHIP_PORTS: usize = 512;
/// A leaf needs two ports down and two up, or a network of such chips never has more ports than one of them.
const MIN_CLOS_RADIX: usize = 4;

/// The parts that a pod is built of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Inventory {
    pub switch_chips: usize,
    pub cables: usize,
}

/// The kind of switch chip that a pod is built of.
#[derive(Clone, Copy, Debug)]
pub(super) struct SwitchChip {
    radix: usize,
    /// Whether the scenario names the chip. Otherwise it is the largest that exists.
    is_given: bool,
    /// If the chip's capacity limits it, and not a number of ports, this is the rate of each of its `radix` ports.
    port_rate: Option<BitRate>,
}

impl SwitchChip {
    pub fn configure(resolver: &mut Resolver, port_rate: BitRate) -> Result<Self, Diagnostic> {
        let mut limited_by_capacity = false;
        if let Some(capacity) = resolver.get_optional(&SWITCH_CAPACITY)? {
            SWITCH_CAPACITY.check_within(capacity, BitRate(2 * port_rate.0)..=BitRate::gbps(1_000_000))?;
            let ports = (capacity.0 / port_rate.0) as u32;
            let radix = resolver.get_or(&SWITCH_RADIX, ports)?;
            limited_by_capacity = radix == ports;
            if radix > ports {
                let cause = format!("a chip of {capacity} has only {ports} ports of {port_rate}");
                return Err(SWITCH_RADIX.error(cause, "remove it, or `switch.capacity`"));
            }
        }
        if let Some(radix) = resolver.get_optional(&SWITCH_RADIX)? {
            return Ok(Self {
                radix: radix as usize,
                is_given: true,
                port_rate: limited_by_capacity.then_some(port_rate),
            });
        }
        let radix = ((MAX_CHIP_CAPACITY.0 / port_rate.0) as usize).clamp(MIN_CLOS_RADIX, MAX_CHIP_PORTS);
        Ok(Self { radix, is_given: false, port_rate: Some(port_rate) })
    }

    pub fn given_radix(self) -> Option<usize> {
        self.is_given.then_some(self.radix)
    }

    /// Returns how many of the chip's ports each switch needs. Where capacity is the limit, a link of twice the rate
    /// needs two of them.
    fn switch_sizes(self, cabling: &Cabling) -> Vec<usize> {
        let size = |switch| match self.port_rate {
            Some(rate) => cabling.total_rate(switch).0.div_ceil(rate.0) as usize,
            None => cabling.port_count(switch),
        };
        cabling.switches().map(size).collect()
    }

    /// Returns the parts of a switch with so many ports: one chip, or else a folded Clos network that does not block.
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

    /// Tells the user if a switch is larger than this chip. That is a warning if the user chose the chip.
    pub fn report_oversized_switch(self, cabling: &Cabling, topology: Topology, resolver: &mut Resolver) {
        let widest = self.switch_sizes(cabling).into_iter().max().unwrap_or(0);
        if widest <= self.radix {
            return;
        }
        let what = if topology == Topology::Switched { "plane" } else { "switch" };
        let limit = if self.is_given { "`switch.radix` is" } else { "the largest chip that exists has" };
        let message = format!(
            "a {what} needs {widest} ports and {limit} {}, so it is counted as a Clos network of {} chips; it is \
             simulated as one switch, whose `switch.latency` stands for the whole way through",
            self.radix,
            self.build(widest).switch_chips
        );
        if self.is_given {
            resolver.warn(message);
        } else {
            resolver.assume(message);
        }
    }
}

impl Inventory {
    /// Counts the parts of a pod. The planes of a switched pod share a chip if the scenario names one that holds
    /// several.
    pub(super) fn of(cabling: &Cabling, topology: Topology, chip: SwitchChip) -> Result<Self, Diagnostic> {
        let mut cables = cabling.vertices().map(|vertex| cabling.port_count(vertex)).sum::<usize>() / 2;
        let sizes = chip.switch_sizes(cabling);
        let widest = sizes.iter().copied().max().unwrap_or(0);
        if widest > chip.radix && chip.radix < MIN_CLOS_RADIX {
            let cause = format!("chips of {} ports cannot make a switch of {widest}", chip.radix);
            return Err(SWITCH_RADIX.error(cause, format!("choose {MIN_CLOS_RADIX} or more")));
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
        let chip = SwitchChip { radix: 8, is_given: true, port_rate: None };
        assert_eq!(chip.build(32), Inventory { switch_chips: 12, cables: 32 });
        assert_eq!(chip.build(128), Inventory { switch_chips: 80, cables: 256 });
    }
}
