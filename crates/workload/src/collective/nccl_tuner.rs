//! NCCL's own estimate of latency + size / bandwidth, by which it picks an algorithm and a protocol.
//!
//! The constants are those of NCCL's `src/graph/tuning.cc` for one NVLink domain. They only rank the choices, and no
//! result is taken from them. Times are in microseconds, and bandwidths in GB/s.

use super::request::PlanRequest;
use crate::collective_kind::Collective;
use crate::software::{Architecture, Framing, Library};

/// The share of the links' rate that NCCL counts on: 240 of 300 GB/s on the A100, and 360 of 450 or 720 of 900 GB/s on
/// later GPUs.
const LINK_SHARE: f64 = 0.8;
const NVLS_LATENCY: f64 = 25.0;

pub struct Tuner<'a> {
    request: &'a PlanRequest<'a>,
    architecture: Architecture,
    library: Library,
    /// The bus bandwidth that NCCL expects of the Simple protocol on a ring.
    bandwidth: f64,
}

/// The constants of NCCL's estimate for a ring with one protocol.
struct RingModel {
    base_latency: f64,
    hop_latency: f64,
    bandwidth: f64,
}

impl<'a> Tuner<'a> {
    pub fn new(request: &'a PlanRequest<'a>) -> Self {
        Self {
            request,
            architecture: request.software.architecture.unwrap_or_default(),
            library: request.software.library.unwrap_or_default(),
            bandwidth: LINK_SHARE * request.group.rings().link_rate * 1e3,
        }
    }

    /// Returns the protocol that NCCL picks for a ring.
    pub fn fastest_ring_framing(&self) -> Framing {
        let framings = [Framing::Ll, Framing::Ll128, Framing::Simple].into_iter();
        framings.min_by(|&a, &b| self.ring_time(a).total_cmp(&self.ring_time(b))).unwrap_or(Framing::Simple)
    }

    pub fn ring_time(&self, framing: Framing) -> f64 {
        let PlanRequest { collective, members, size, .. } = *self.request;
        let RingModel { base_latency, hop_latency, bandwidth } = self.ring_model(framing);
        let peers = f64::from(members - 1);
        let hops = match collective {
            Collective::AllReduce => 2.0 * peers,
            Collective::Broadcast | Collective::Reduce => 1.0,
            _ => peers,
        };
        let bus_bytes = size as f64 * collective.bus_factor(members as usize);
        base_latency + hops * hop_latency + bus_bytes / bandwidth / 1e3
    }

    fn ring_model(&self, framing: Framing) -> RingModel {
        match framing {
            Framing::Ll => {
                let bandwidth = self.max_ll_bandwidth().min(0.5 * self.bandwidth);
                RingModel { base_latency: 6.6, hop_latency: 0.6, bandwidth }
            }
            Framing::Ll128 => {
                let bandwidth = self.max_ll128_bandwidth().min(0.92 * self.bandwidth);
                RingModel { base_latency: 14.0, hop_latency: 1.9, bandwidth }
            }
            Framing::Simple | Framing::Auto => {
                RingModel { base_latency: 8.4, hop_latency: 3.4, bandwidth: self.bandwidth }
            }
        }
    }

    fn max_ll_bandwidth(&self) -> f64 {
        match self.architecture {
            Architecture::Ampere => 87.7,
            Architecture::Hopper => 141.0,
            Architecture::Blackwell => 282.0,
        }
    }

    /// NCCL limits the LL128 bandwidth of each ring. That limit binds only on Blackwell from version 2.29, which has
    /// 16 rings of 34.5 GB/s.
    fn max_ll128_bandwidth(&self) -> f64 {
        let is_limited = self.architecture == Architecture::Blackwell && self.library == Library::Nccl229;
        if is_limited { 16.0 * 34.5 } else { f64::INFINITY }
    }

    /// Returns the estimate for NVLS (NVLink SHARP), in which `heads` of the ranks load-reduce.
    pub fn nvls_time(&self, heads: u32) -> f64 {
        let is_blackwell = self.architecture == Architecture::Blackwell;
        let max_head_bandwidth = if is_blackwell { 90.0 } else { 60.0 };
        let efficiency = if is_blackwell { 0.74 } else { 0.85 };
        let heads = f64::from(heads);
        let members = f64::from(self.request.members);
        // A rank's links carry every head's share, and its own share once more.
        let total_bandwidth = heads * f64::min(max_head_bandwidth, self.bandwidth / (heads + 1.0));
        let factor = if self.library == Library::Nccl227 {
            5.0 / 6.0
        } else if self.request.collective == Collective::AllReduce {
            efficiency * (heads - 1.0) / heads * members / (members - 1.0)
        } else {
            efficiency * (heads - 1.0) / heads * (members - 1.0) / members
        };
        NVLS_LATENCY + self.request.size as f64 / (total_bandwidth * factor) / 1e3
    }
}
