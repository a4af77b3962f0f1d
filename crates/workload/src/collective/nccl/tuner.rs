//! NCCL's own estimate of latency + size / bandwidth, by which it picks an algorithm and a protocol.
//!
//! The constants are those of NCCL's `src/graph/tuning.cc` for one NVLink domain. They only rank the choices, and no
//! result is taken from them. Times are in microseconds, and bandwidths in GB/s.

use super::Call;
use crate::collective::Collective;
use crate::software::{Architecture, Framing, Library};

/// The share of the links' rate that NCCL counts on: 240 of 300 GB/s on the A100, 360 of 450 and 720 of 900 after it.
const LINK_SHARE: f64 = 0.8;
const NVLS_LATENCY: f64 = 25.0;

pub struct Tuner<'a> {
    call: &'a Call<'a>,
    /// The bus bandwidth that NCCL expects of the Simple protocol on a ring.
    bandwidth: f64,
}

impl<'a> Tuner<'a> {
    pub fn new(call: &'a Call<'a>) -> Self {
        Self { call, bandwidth: LINK_SHARE * call.planner.network.rate.0 as f64 / 8e9 }
    }

    /// The protocol that NCCL picks for a ring, unless one is `forced`, and its estimate for that protocol.
    pub fn best_ring(&self, forced: Option<Framing>) -> (Framing, f64) {
        let quickest = || {
            let framings = [Framing::Ll, Framing::Ll128, Framing::Simple].into_iter();
            framings.min_by(|&a, &b| self.ring_time(a).total_cmp(&self.ring_time(b))).unwrap_or(Framing::Simple)
        };
        let framing = forced.unwrap_or_else(quickest);
        (framing, self.ring_time(framing))
    }

    fn ring_time(&self, framing: Framing) -> f64 {
        let (base, hop, bandwidth) = match framing {
            Framing::Ll => (6.6, 0.6, self.max_ll_bandwidth().min(0.5 * self.bandwidth)),
            Framing::Ll128 => (14.0, 1.9, self.max_ll128_bandwidth().min(0.92 * self.bandwidth)),
            Framing::Simple | Framing::Auto => (8.4, 3.4, self.bandwidth),
        };
        let collective = self.call.collective;
        let others = f64::from(self.call.members - 1);
        let hops = match collective {
            Collective::AllReduce => 2.0 * others,
            Collective::Broadcast | Collective::Reduce => 1.0,
            _ => others,
        };
        let bus_bytes = self.call.size as f64 * collective.bus_factor(self.call.members as usize);
        base + hops * hop + bus_bytes / bandwidth / 1e3
    }

    fn max_ll_bandwidth(&self) -> f64 {
        match self.call.architecture() {
            Architecture::Ampere => 87.7,
            Architecture::Hopper => 141.0,
            Architecture::Blackwell => 282.0,
        }
    }

    /// NCCL limits each ring's LL128, which binds only on Blackwell from version 2.29: 16 rings of 34.5 GB/s.
    fn max_ll128_bandwidth(&self) -> f64 {
        match (self.call.architecture(), self.call.library()) {
            (Architecture::Blackwell, Library::Nccl229) => 16.0 * 34.5,
            _ => f64::INFINITY,
        }
    }

    pub fn nvls_time(&self) -> f64 {
        let (max_head_bandwidth, efficiency) = match self.call.architecture() {
            Architecture::Blackwell => (90.0, 0.74),
            Architecture::Ampere | Architecture::Hopper => (60.0, 0.85),
        };
        let heads = f64::from(self.call.heads());
        let members = f64::from(self.call.members);
        // A rank's links carry every head's share, and its own share once more.
        let all_heads = heads * f64::min(max_head_bandwidth, self.bandwidth / (heads + 1.0));
        let factor = match (self.call.library(), self.call.collective) {
            (Library::Nccl227, _) => 5.0 / 6.0,
            (_, Collective::AllReduce) => efficiency * (heads - 1.0) / heads * members / (members - 1.0),
            _ => efficiency * (heads - 1.0) / heads * (members - 1.0) / members,
        };
        NVLS_LATENCY + self.call.size as f64 / (all_heads * factor) / 1e3
    }
}
