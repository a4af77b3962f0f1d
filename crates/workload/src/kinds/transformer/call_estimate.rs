//! A closed form for the time of a collective or a message. It ranks layouts and sizes overlaps, and no simulated call
//! takes its time from it.

use flitwise_base::transaction::Engine;

use crate::collective::{Route, Routes};
use crate::collective_kind::Collective;
use crate::graph::CallSpec;
use crate::platform::Platform;
use crate::software::picos;

/// The share of the links' rate that a large collective within a pod reaches.
const POD_EFFICIENCY: f64 = 0.8;
/// Beyond so many ranks or pods, a library has some algorithm whose steps no longer grow with their number.
const MAX_STEPS: u32 = 16;

/// How a group lies in the pods.
#[derive(Clone, Copy)]
pub struct Spread {
    pub members: u32,
    /// The number of its members in one pod.
    pub in_pod: u32,
}

/// The rates of a platform in bytes for each picosecond, and its delays in picoseconds.
#[derive(Clone, Copy)]
pub struct CallEstimate {
    pub pod_size: u32,
    /// The rate of all a rank's ports, and the rate at which it reaches one neighbour.
    port_rate: f64,
    neighbour_rate: f64,
    /// The rate of a rank's share of the NICs.
    network_rate: f64,
    launch: f64,
    pod_step: f64,
    network_step: f64,
}

impl CallEstimate {
    pub fn new(platform: &Platform) -> Self {
        let Platform { links, software, port_rates, nodes, .. } = platform;
        let port_rate = port_rates[0].0 as f64 / 8e12;
        let pair = links.geometry.of_group(&nodes[..nodes.len().min(2)]);
        let mut route = Route::default();
        let has_route = nodes.len() > 1
            && Routes::new(pair, links.transports[Engine::Cores as usize], false).find(0, 1, &mut route);
        let mut estimate = Self {
            pod_size: port_rates.len() as u32,
            port_rate,
            neighbour_rate: if has_route { route.rate } else { port_rate },
            network_rate: port_rate,
            launch: picos(software.launch),
            pod_step: route.latency + picos(software.ll_step),
            network_step: 0.0,
        };
        if let Some(network) = platform.network.filter(|network| network.pods > 1) {
            estimate.network_rate = f64::from(network.pod_nics) / f64::from(network.pod_size) / network.byte_time();
            estimate.network_step = network.latency(3) + picos(software.proxy_ll_step);
        }
        estimate
    }

    /// Returns the picoseconds of a call, if nothing else uses its links.
    pub fn time(&self, CallSpec { collective, size }: CallSpec, Spread { members, in_pod }: Spread) -> f64 {
        let pods = members.div_ceil(in_pod);
        let is_to_neighbour = matches!(collective, Collective::Send | Collective::SendRecv);
        let sent = size as f64 * if is_to_neighbour { 1.0 } else { collective.bus_factor(members as usize) };
        // A ring has as many neighbours, or as many NICs, as the group has ranks in a pod.
        let parallel = if is_to_neighbour { 1.0 } else { f64::from(in_pod) };
        let pod_rate = POD_EFFICIENCY * self.port_rate.min(self.neighbour_rate * (parallel - 1.0).max(1.0));
        let in_pods = if in_pod > 1 { sent / pod_rate } else { 0.0 };
        let between_pods = if pods > 1 { sent / (parallel * self.network_rate) } else { 0.0 };

        let max_steps = if is_to_neighbour { 1 } else { MAX_STEPS };
        let steps = |places: u32| f64::from((places - 1).min(max_steps));
        self.launch + steps(in_pod) * self.pod_step + steps(pods) * self.network_step + in_pods.max(between_pods)
    }
}
