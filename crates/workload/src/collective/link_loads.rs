//! Adds up what a set of simultaneous messages asks of each resource, to find the time of the most loaded one.

use std::f64::consts::LN_2;

use super::routes::{Resource, Route, Routes, Share};
use super::transport::TrunkChoice;

/// The traffic on each resource of a group. The unit of traffic is the caller's, and a time is that of one byte for
/// each such unit, in picoseconds.
pub struct LinkLoads<'a> {
    routes: &'a Routes,
    loads: Vec<Load>,
    /// The natural logarithm of the number of trunks among which switches choose.
    log_of_trunks: f64,
}

#[derive(Clone, Copy, Default)]
struct Load {
    traffic: f64,
    /// The number of pairs that the traffic belongs to.
    pairs: f64,
    round_trip_load: f64,
}

impl<'a> LinkLoads<'a> {
    pub fn new(routes: &'a Routes) -> Self {
        let trunks: u32 = routes.resources.iter().map(|resource| resource.choices).filter(|&choices| choices > 1).sum();
        let log_of_trunks = f64::from(trunks.max(1).ilog2()) * LN_2;
        Self { routes, loads: vec![Load::default(); routes.resources.len()], log_of_trunks }
    }

    /// Adds a number of `pairs` that each send `traffic` along a route.
    pub fn add(&mut self, route: &Route, traffic: f64, pairs: f64) {
        for &Share { resource, fraction, .. } in &route.shares {
            self.loads[resource].traffic += fraction * traffic * pairs;
            self.loads[resource].pairs += pairs;
        }
    }

    /// Notes that the source of a route issues the transactions of `traffic`, and so holds a tag for each of them for a
    /// round trip. Returns the largest round-trip load that its links on that route have by now.
    pub fn add_issued(&mut self, route: &Route, traffic: f64) -> f64 {
        let mut largest: f64 = 0.0;
        for share in route.shares.iter().filter(|share| share.is_first_hop) {
            let load = &mut self.loads[share.resource];
            load.round_trip_load += route.round_trip * traffic / f64::from(route.links);
            largest = largest.max(load.round_trip_load);
        }
        largest
    }

    /// Returns the traffic that is issued on one link of a resource, weighted by its round trip in picoseconds.
    pub fn round_trip_load(&self, resource: usize) -> f64 {
        self.loads[resource].round_trip_load
    }

    /// Returns the time that the most loaded resource takes.
    pub fn longest_time(&self) -> f64 {
        (0..self.loads.len()).map(|resource| self.time(resource)).fold(0.0, f64::max)
    }

    /// Returns the longest time that a resource takes if only its limits on outstanding transactions hold it back.
    pub fn longest_time_for_tags(&self) -> f64 {
        let largest_load = self.loads.iter().map(|load| load.round_trip_load).fold(0.0, f64::max);
        largest_load / self.routes.transport.window_bytes()
    }

    /// Returns the time that the most loaded link of one resource takes.
    pub fn time(&self, resource: usize) -> f64 {
        let Resource { rate, choices, sharing_groups } = self.routes.resources[resource];
        let Load { traffic, pairs, .. } = self.loads[resource];
        let time_if_even = sharing_groups * traffic / rate;
        if choices == 1 || pairs == 0.0 {
            return time_if_even;
        }
        let pairs = sharing_groups * pairs;
        let choices = f64::from(choices);
        let mean_pairs = pairs / choices;
        let most_pairs = if self.routes.transport.trunk_choice == TrunkChoice::Hash {
            // The number of pairs on a trunk is binomial, and this is the usual bound on the largest of many such.
            let variance = mean_pairs * (1.0 - 1.0 / choices);
            (mean_pairs + (2.0 * variance * self.log_of_trunks).sqrt()).max(1.0).min(pairs)
        } else {
            mean_pairs.ceil()
        };
        time_if_even * most_pairs / mean_pairs
    }
}
