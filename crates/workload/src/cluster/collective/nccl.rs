//! NCCL's own estimate of latency + size / bandwidth, by which it picks an algorithm and a protocol between pods.
//!
//! The constants are those of `src/graph/tuning.cc` in NCCL 2.30. They only rank the choices, and no result is taken
//! from them. Times are in microseconds, and bandwidths in GB/s. A list of three has LL, LL128 and Simple in that
//! order.

use crate::collective_kind::{Algorithm, Collective};
use crate::software::{Architecture, Framing};

const FRAMINGS: [Framing; 3] = [Framing::Ll, Framing::Ll128, Framing::Simple];

const RING_BASE: [f64; 3] = [6.6, 14.0, 8.4];
const RING_POD_STEP: [f64; 3] = [0.6, 1.9, 3.4];
const RING_NETWORK_STEP: [f64; 3] = [2.7, 4.0, 14.0];
/// The time of a proxy's post, which is the least that a step of a ring takes.
const PROXY_POST: [f64; 3] = [1.0, 1.0, 3.0];
const TREE_BASE: [f64; 3] = [6.8, 14.0, 8.4];
const TREE_POD_STEP: [f64; 3] = [0.6, 1.25, 4.0];
const TREE_NETWORK_STEP: [f64; 3] = [5.0, 8.5, 14.0];
/// The tenths of its bandwidth that NCCL expects of a tree, for each power of two from 64 B. Other sizes have all of
/// it.
const TREE_TENTHS: [[u8; 23]; 3] = [
    [10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10],
    [10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10],
    [9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9],
];

/// The shares of a NIC's rate and of a pod's links that NCCL counts on.
const NIC_SHARE: f64 = 0.96;
const LINK_SHARE: f64 = 0.8;
const MAX_CHANNEL_BANDWIDTH: f64 = 48.0;

/// A call, with what NCCL knows of its group.
#[derive(Clone, Copy)]
pub struct Tuner {
    pub collective: Collective,
    pub size: f64,
    pub architecture: Architecture,
    pub members: f64,
    pub pods: u32,
    /// The rate of one NIC, and the number of them that the members of a pod have.
    pub nic_rate: f64,
    pub nics: f64,
    /// The rate of a member's links within its pod.
    pub link_rate: f64,
    /// The number of heads in each pod, if NVLS-tree can run.
    pub nvls_heads: Option<u32>,
}

/// The most that NCCL expects of one channel.
struct ChannelLimits {
    ring_ll128: f64,
    tree: f64,
    tree_ll128: f64,
    nvls_tree: f64,
}

impl Tuner {
    /// Lists NCCL's choices among those of some algorithms that suit the collective, with the one that it picks first.
    /// `InNetwork` stands for NVLS-tree, and `Tree` also for PAT.
    pub fn ranking(&self, algorithms: &[Algorithm], allowed: Framing) -> Vec<(Algorithm, Framing)> {
        let mut choices = Vec::new();
        for &algorithm in algorithms {
            for (protocol, framing) in FRAMINGS.into_iter().enumerate() {
                if let Some(time) =
                    self.time(algorithm, protocol).filter(|_| [Framing::Auto, framing].contains(&allowed))
                {
                    choices.push((time, (algorithm, framing)));
                }
            }
        }
        choices.sort_by(|a, b| a.0.total_cmp(&b.0));
        choices.into_iter().map(|(_, choice)| choice).collect()
    }

    /// Returns the time that a pod's NICs take for the bytes that every algorithm must send. It is not one of NCCL's.
    pub fn min_time(&self) -> f64 {
        self.size * self.collective.bus_factor(self.pods as usize) / (self.nic_rate * self.nics) / 1e3
    }

    fn time(&self, algorithm: Algorithm, protocol: usize) -> Option<f64> {
        use Collective::*;
        let is_simple = FRAMINGS[protocol] == Framing::Simple;
        match (algorithm, self.collective) {
            (Algorithm::Ring, _) => Some(self.ring_time(protocol)),
            (Algorithm::Tree, AllReduce) => Some(self.tree_time(protocol)),
            (Algorithm::Tree, AllGather | ReduceScatter) if is_simple && self.has_one_in_each_pod() => {
                Some(self.pat_time())
            }
            (Algorithm::InNetwork, AllReduce) if is_simple => self.nvls_heads.map(|heads| self.nvls_tree_time(heads)),
            _ => None,
        }
    }

    fn has_one_in_each_pod(&self) -> bool {
        self.members == f64::from(self.pods)
    }

    fn log_of_pods(&self) -> f64 {
        self.pods.ilog2().into()
    }

    fn network_bandwidth(&self) -> f64 {
        NIC_SHARE * self.nic_rate * self.nics
    }

    /// Returns the bandwidth of all the channels.
    fn bandwidth(&self) -> f64 {
        if self.has_one_in_each_pod() {
            self.network_bandwidth()
        } else {
            self.network_bandwidth().min(LINK_SHARE * self.link_rate)
        }
    }

    /// Returns the bandwidth of all the channels of a tree. With two pods, NCCL counts on the rate that they have
    /// within a pod, up to twice that of the NICs.
    fn tree_bandwidth(&self) -> f64 {
        if self.pods > 2 || self.has_one_in_each_pod() {
            return self.bandwidth();
        }
        f64::min(2.0 * self.network_bandwidth(), LINK_SHARE * self.link_rate)
    }

    /// Returns the number of channels before NCCL doubles them.
    fn channels(&self) -> f64 {
        let channel_bandwidth = MAX_CHANNEL_BANDWIDTH.min(NIC_SHARE * self.nic_rate);
        (self.bandwidth() / channel_bandwidth - 1e-9).ceil()
    }

    fn channel_limits(&self) -> ChannelLimits {
        let [ring_ll128, tree, tree_ll128, nvls_tree] = match (self.architecture, self.pods) {
            (Architecture::Ampere, 2) => [20.0, 23.6, 20.0, f64::INFINITY],
            (Architecture::Ampere, _) => [20.0, 17.8, 20.0, f64::INFINITY],
            (Architecture::Hopper, 2) => [36.7, 41.4, 36.7, 57.7],
            (Architecture::Hopper, _) => [36.7, 36.0, 29.0, 45.5],
            (Architecture::Blackwell, 2) => [40.0, 42.8, 31.67, 96.0],
            (Architecture::Blackwell, _) => [40.0, 24.0, 20.0, 80.0],
        };
        ChannelLimits { ring_ll128, tree, tree_ll128, nvls_tree }
    }

    fn max_ll_bandwidth(&self) -> f64 {
        if self.pods == 2 { 39.0 } else { 20.4 }
    }

    fn ring_time(&self, protocol: usize) -> f64 {
        let is_all_reduce = self.collective == Collective::AllReduce;
        let pods = f64::from(self.pods);
        let network_step = if self.has_one_in_each_pod() { TREE_NETWORK_STEP } else { RING_NETWORK_STEP }[protocol];
        let lap =
            (self.members - pods) * RING_POD_STEP[protocol].max(PROXY_POST[protocol]) + (pods - 1.0) * network_step;
        let mut latency = RING_BASE[protocol] + if is_all_reduce { 2.0 * lap } else { lap };
        let bandwidth = match FRAMINGS[protocol] {
            Framing::Ll => f64::min(0.5 * self.bandwidth(), self.max_ll_bandwidth()),
            Framing::Ll128 => f64::min(0.92 * self.bandwidth(), self.channels() * self.channel_limits().ring_ll128),
            _ => {
                if is_all_reduce && self.size >= 64.0 * self.members * 2.0 * self.channels() {
                    latency *= 1.4;
                }
                self.bandwidth()
            }
        };
        latency + self.size * self.collective.bus_factor(self.members as usize) / bandwidth / 1e3
    }

    fn tree_time(&self, protocol: usize) -> f64 {
        let chain = (self.members / f64::from(self.pods) - 1.0) * TREE_POD_STEP[protocol];
        let latency = TREE_BASE[protocol] + 2.0 * (chain + TREE_NETWORK_STEP[protocol] * self.log_of_pods());
        let limits = self.channel_limits();
        let with_simple = f64::min(0.92 * self.tree_bandwidth(), self.channels() * limits.tree);
        let bandwidth = match FRAMINGS[protocol] {
            Framing::Ll => f64::min(with_simple / 3.8, self.max_ll_bandwidth()),
            Framing::Ll128 => f64::min(with_simple * 15.0 / 16.0, self.channels() * limits.tree_ll128),
            _ => with_simple,
        };
        let power = (self.size as u64 / 64).checked_ilog2();
        let tenths = power.and_then(|power| TREE_TENTHS[protocol].get(power as usize));
        let share = tenths.map_or(1.0, |&tenths| f64::from(tenths) / 10.0);
        latency + 2.0 * self.size / (share * bandwidth) / 1e3
    }

    fn nvls_tree_time(&self, heads: u32) -> f64 {
        let heads = f64::from(heads);
        let efficiency = if self.architecture == Architecture::Blackwell { 0.74 } else { 0.85 };
        let in_pod = LINK_SHARE * self.link_rate * 2.0 * efficiency * (heads - 1.0) / heads;
        let between_pods = self.network_bandwidth() * if self.pods == 2 { 2.0 } else { 1.0 };
        let bandwidth = in_pod.min(between_pods).min(heads * self.channel_limits().nvls_tree);
        25.0 + 2.0 * 20.9 * self.log_of_pods() + 2.0 * self.size / bandwidth / 1e3
    }

    /// Returns the estimate for PAT (parallel aggregated trees), which has a logarithmic number of steps.
    fn pat_time(&self) -> f64 {
        let latency = 8.0 + 14.0 * self.log_of_pods() / 3.5 + 2.8 * self.members;
        latency + self.size * self.collective.bus_factor(self.members as usize) / (0.75 * self.bandwidth()) / 1e3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_for_a_small_all_reduce_is_that_of_nccl() {
        for (in_pod, pods, expected) in [(4, 2, 20.4), (4, 8, 40.4), (4, 32, 60.4), (4, 128, 80.4), (8, 2, 25.2)] {
            let tuner = Tuner {
                collective: Collective::AllReduce,
                size: 16.0,
                architecture: Architecture::Hopper,
                members: f64::from(in_pod * pods),
                pods,
                nic_rate: 50.0,
                nics: in_pod.into(),
                link_rate: 450.0,
                nvls_heads: Some(in_pod),
            };
            let all = [Algorithm::Ring, Algorithm::Tree, Algorithm::InNetwork];
            assert_eq!(tuner.ranking(&all, Framing::Auto)[0], (Algorithm::Tree, Framing::Ll));
            assert!((tuner.tree_time(0) - expected).abs() < 0.01, "{in_pod} in each of {pods}");
        }
    }
}
