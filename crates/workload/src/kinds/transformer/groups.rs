//! Which ranks make up each of a job's groups, and the calls among them.

use flitwise_cluster::Rank;

use super::call_estimate::Spread;
use super::job::Job;
use super::operations::{Call, Communicator};
use crate::collective_kind::Collective;
use crate::graph::CallSpec;
use crate::job::Mode;

/// These are the limits of vLLM's own all-reduce.
const MAX_DIRECT_RANKS: u32 = 8;
const MAX_DIRECT_BYTES: f64 = (8 << 20) as f64;

impl Job {
    /// Returns a call, unless it would move nothing.
    pub fn call(&self, communicator: Communicator, collective: Collective, bytes: f64) -> Option<Call> {
        let spec = CallSpec { collective, size: bytes.ceil() as u64 };
        let spread = self.spread(communicator);
        (spec.size > 0 && spread.members > 1).then(|| Call {
            communicator,
            spec,
            estimate: self.call_estimate.time(spec, spread),
        })
    }

    pub fn members(&self, communicator: Communicator) -> u32 {
        self.roles(communicator).count * self.copies(communicator)
    }

    /// Returns a key that the ranks of one group of collectives have in common, and that no other rank has.
    pub fn group_key(&self, communicator: Communicator, rank: Rank) -> [u32; 2] {
        let layout = &self.layout;
        let role = layout.placement.role_of(rank);
        let stage = role / layout.stage_ranks();
        if communicator == Communicator::CacheTransfer {
            return [stage, if self.transfers_cache_between_pods() { rank % self.call_estimate.pod_size } else { 0 }];
        }
        let Roles { stride, count } = self.roles(communicator);
        match self.copies(communicator) {
            1 => [role / (stride * count), role % stride],
            _ => [stage.min(layout.mirror(stage)), role % stride],
        }
    }

    /// Says whether each stage has ranks in the same places of several pods, between which its caches can cross the
    /// network.
    pub fn transfers_cache_between_pods(&self) -> bool {
        let stage_ranks = self.layout.stage_ranks();
        self.layout.placement.count_in_first_pod(0..stage_ranks, self.call_estimate.pod_size) < stage_ranks
    }

    /// Says whether a serving engine would use its own one-shot and two-shot kernels in place of NCCL's. It does for
    /// the small calls of decode among a few ranks of one pod.
    pub fn bypasses_nccl(&self) -> bool {
        let Spread { members, in_pod } = self.spread(Communicator::Tensor);
        let bytes =
            self.carried_tokens(self.micro_batch()) * f64::from(self.architecture.hidden) * self.work.element_bytes;
        self.work.mode == Mode::Decode && members == in_pod && members <= MAX_DIRECT_RANKS && bytes <= MAX_DIRECT_BYTES
    }

    /// Returns how the first group of a communicator lies in the pods.
    fn spread(&self, communicator: Communicator) -> Spread {
        let pod_size = self.call_estimate.pod_size;
        let Roles { stride, count } = self.roles(communicator);
        let members = self.members(communicator);
        if communicator == Communicator::CacheTransfer && self.transfers_cache_between_pods() {
            return Spread { members, in_pod: 1 };
        }
        let roles = (0..count).map(|member| member * stride);
        Spread { members, in_pod: self.layout.placement.count_in_first_pod(roles, pod_size) }
    }

    fn roles(&self, communicator: Communicator) -> Roles {
        let layout = &self.layout;
        let rest_of_stage = |stride: u32| Roles { stride, count: layout.stage_ranks() / stride };
        let experts = self.experts.as_ref();
        match communicator {
            Communicator::Tensor => Roles { stride: 1, count: layout.tensor },
            Communicator::Context => Roles { stride: layout.tensor, count: layout.context },
            Communicator::Dispatch | Communicator::Combine => {
                Roles { stride: 1, count: experts.map_or(1, |experts| experts.load.ranks) }
            }
            Communicator::DenseReplicas { .. } => rest_of_stage(layout.tensor),
            Communicator::ExpertReplicas { .. } => rest_of_stage(experts.map_or(1, |experts| experts.ranks_of_copy())),
            Communicator::CacheTransfer => rest_of_stage(1),
            Communicator::To(_) | Communicator::From(_) => Roles { stride: layout.stage_ranks(), count: 2 },
        }
    }

    /// Returns the number of stages that have a part in one group of a communicator's collectives.
    fn copies(&self, communicator: Communicator) -> u32 {
        match communicator {
            Communicator::DenseReplicas { .. } | Communicator::ExpertReplicas { .. } => self.layout.chunk_copies(),
            _ => 1,
        }
    }
}

/// The roles of a group's members within one stage are evenly spaced.
struct Roles {
    stride: u32,
    count: u32,
}
