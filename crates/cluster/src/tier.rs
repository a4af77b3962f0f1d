//! The uplinks of one tier of a fat tree.

use std::collections::BTreeMap;

/// The links that lead up from each *domain* of a tier. A domain is a leaf, or all the spines of a block.
#[derive(Clone, Debug)]
pub struct Tier {
    pub domains: u32,
    /// The number of uplinks of each domain.
    pub uplinks: u32,
    /// The rate of a sound uplink, in bytes per picosecond.
    pub rate: f64,
    /// The share of its rate that each faulty uplink keeps, by its domain and its number there.
    widths: BTreeMap<(u32, u32), f64>,
}

impl Tier {
    /// Makes a tier whose domains each have uplinks of this `total_rate`, as near to `wanted_rate` each as can be.
    /// A domain has so many `switches`, and each of them gets equally many uplinks.
    pub fn new(domains: u32, switches: u32, total_rate: f64, wanted_rate: f64) -> Self {
        let of_each_switch = (total_rate / f64::from(switches) / wanted_rate).round().max(1.0) as u32;
        let uplinks = switches * of_each_switch;
        Self { domains, uplinks, rate: total_rate / f64::from(uplinks), widths: BTreeMap::new() }
    }

    /// Returns the share of its rate that an uplink has. It is zero if the link is down.
    #[inline]
    pub fn width(&self, domain: u32, uplink: u32) -> f64 {
        self.widths.get(&(domain, uplink)).copied().unwrap_or(1.0)
    }

    pub fn narrow(&mut self, domain: u32, uplink: u32, width: f64) {
        self.widths.insert((domain, uplink), self.width(domain, uplink).min(width));
    }

    fn faulty_widths(&self, domain: u32) -> impl Iterator<Item = f64> {
        self.widths.range((domain, 0)..(domain + 1, 0)).map(|(_, &width)| width)
    }

    pub fn is_faulty(&self, domain: u32) -> bool {
        self.faulty_widths(domain).next().is_some()
    }

    pub fn working_uplinks(&self, domain: u32) -> u32 {
        self.uplinks - self.faulty_widths(domain).filter(|&width| width == 0.0).count() as u32
    }

    /// Returns how many times as full the uplinks of a domain get from its traffic with `other`, because a path needs
    /// the same uplink to work at both ends. If only one end has faults, that end is the limit and this is 1.
    #[inline]
    pub fn crowding(&self, domain: u32, other: u32) -> f64 {
        if self.widths.is_empty() || !self.is_faulty(domain) || !self.is_faulty(other) {
            return 1.0;
        }
        let works_at_both = |&uplink: &u32| self.width(domain, uplink) > 0.0 && self.width(other, uplink) > 0.0;
        f64::from(self.working_uplinks(domain)) / (0..self.uplinks).filter(works_at_both).count() as f64
    }

    /// Returns the rate of a domain whose traffic is split evenly over its working uplinks. The narrowest sets the
    /// pace.
    pub fn sprayed_rate(&self, domain: u32) -> f64 {
        let narrowest = self.faulty_widths(domain).filter(|&width| width > 0.0).fold(1.0, f64::min);
        f64::from(self.working_uplinks(domain)) * narrowest * self.rate
    }

    /// Lists the domains that have an uplink that is down.
    pub fn domains_with_dead_uplinks(&self) -> Vec<u32> {
        let dead = self.widths.iter().filter(|&(_, &width)| width == 0.0);
        let mut domains = Vec::from_iter(dead.map(|(&(domain, _), _)| domain));
        domains.dedup();
        domains
    }
}
