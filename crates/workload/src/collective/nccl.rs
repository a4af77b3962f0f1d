//! Plans collectives as NCCL does inside one NVLink domain.
//!
//! NCCL's rules decide the algorithm, the protocol, the number of thread blocks (which NCCL calls channels) and the
//! size of a chunk. The rules are taken from its source, `src/graph/tuning.cc` and `src/enqueue.cc`, and none is
//! fitted. The keys of `[software]` then say what the resulting kernel costs.

use std::sync::Arc;

use flitwise_base::transaction::DataType;
use flitwise_base::units::Picos;

use super::costs::{Costs, StepCosts};
use super::direct::Direct;
use super::nccl_kernel::{KIB, MIN_NVLS_CHUNK, NcclKernel, NvlsKernel, RingKernel, SendKernel, slot_bytes};
use super::nccl_tuner::Tuner;
use super::plan::{CollectivePlan, MAX_SLICES_PER_HOP, PlanChoice, ScheduleSource, Slicing, block_bytes, max_slices};
use super::request::PlanRequest;
use super::schedule::Schedule;
use crate::collective_kind::{Algorithm, Collective};
use crate::software::{Architecture, Framing, Library};

/// The largest number of ranks that load-reduce in an all-reduce with NVLS (NVLink SHARP). NCCL calls them heads.
pub const MAX_NVLS_HEADS: u32 = 32;
/// The largest chunk that one thread block of NVLS moves for one head.
const MAX_NVLS_CHUNK: u64 = 128 * KIB;
/// A send uses LL for up to this many bytes on each thread block.
pub const MAX_LL_SEND: u64 = 16 * KIB;

/// Returns NCCL's plan for a request, chosen among `algorithms`. Returns `None` if the library is not NCCL, or if
/// `algorithms` names one that is not modelled on NCCL's kernels.
pub fn plan(request: &PlanRequest, algorithms: &[Algorithm]) -> Option<CollectivePlan> {
    use Algorithm::*;
    if !request.software.is_nccl() {
        return None;
    }
    let nccl = NcclPlanner { request };
    let collective = request.collective;
    if collective.is_point_to_point() {
        return match algorithms {
            [Direct | OneShot] if !request.pulls || collective == Collective::Send => nccl.plan_sends(OneShot),
            [Ring] if collective.is_pairwise() => nccl.plan_sends(Ring),
            _ => None,
        };
    }
    // Within one domain NCCL's tree is a chain, whose estimate never wins against the ring.
    let is_nccls = |algorithm| matches!(algorithm, Ring | InNetwork) || algorithm == Tree && algorithms.contains(&Ring);
    if !algorithms.iter().copied().all(is_nccls) {
        return None;
    }
    if !algorithms.contains(&Ring) {
        return nccl.plan_nvls();
    }
    let tuner = Tuner::new(request);
    let framing = nccl.forced_framing().unwrap_or_else(|| tuner.fastest_ring_framing());
    let may_use_nvls = algorithms.contains(&InNetwork) && nccl.considers_nvls();
    if may_use_nvls && tuner.nvls_time(nccl.nvls_heads()) < tuner.ring_time(framing) {
        nccl.plan_nvls()
    } else {
        nccl.plan_ring(framing)
    }
}

struct NcclPlanner<'a> {
    request: &'a PlanRequest<'a>,
}

impl NcclPlanner<'_> {
    fn thread_blocks(&self) -> u64 {
        self.request.software.thread_blocks().into()
    }

    fn forced_framing(&self) -> Option<Framing> {
        self.request.software.framing.filter(|&framing| framing != Framing::Auto)
    }

    fn nvls_heads(&self) -> u32 {
        let PlanRequest { collective, members, .. } = *self.request;
        if collective == Collective::AllReduce { members.min(MAX_NVLS_HEADS) } else { members }
    }

    fn considers_nvls(&self) -> bool {
        let PlanRequest { collective, members, reduction, in_network, .. } = *self.request;
        let has_kernel = match collective {
            Collective::AllReduce => true,
            Collective::AllGather | Collective::ReduceScatter => members <= MAX_NVLS_HEADS,
            _ => false,
        };
        let has_arithmetic = !collective.reduces() || reduction.data_type != DataType::Int8;
        let has_protocol = self.forced_framing().is_none_or(|framing| framing == Framing::Simple);
        in_network && members > 2 && has_kernel && has_arithmetic && has_protocol
    }

    fn costs(&self, kernel: NcclKernel, thread_blocks: u64) -> Costs {
        let launch = self.request.software.launch.unwrap_or_default();
        Costs { launch, thread_blocks: thread_blocks as usize, steps: StepCosts::Nccl(kernel) }
    }

    /// Plans a ring, or a chain if the collective has a root.
    fn plan_ring(&self, framing: Framing) -> Option<CollectivePlan> {
        let PlanRequest { collective, members, size, reduction, software, .. } = *self.request;

        // Small calls use fewer thread blocks. With LL, the threshold applies to each rank's share.
        let shares = if framing == Framing::Ll { u64::from(members) } else { 1 };
        let thread_blocks = (size / (framing.min_thread_block_bytes() * shares)).clamp(1, self.thread_blocks());
        // Each thread block keeps to one ring.
        let schedule = self.request.ring_schedule(&self.request.group.rings().set.first(thread_blocks as usize))?;
        let shape = schedule.shape();
        let thread_blocks_per_channel = thread_blocks as f64 / f64::from(shape.channels);

        // With Simple, a ring posts two slots at a time, and a chain posts one. The other protocols forward lines as
        // they come, one pass of the threads at a time.
        let is_chain = matches!(collective, Collective::Broadcast | Collective::Reduce);
        let slice_bytes = match software.chunk {
            _ if framing != Framing::Simple => framing.min_thread_block_bytes(),
            Some(chunk) if is_chain => chunk.0 / 2,
            Some(chunk) => chunk.0,
            None if is_chain => slot_bytes(Framing::Simple),
            None => 2 * slot_bytes(Framing::Simple),
        };
        // Every rank of a ring is busy from the start, so only a chain gains from simulating its slices separately.
        let slicing = if is_chain {
            let min_slice_bytes = block_bytes(&shape, size, reduction).div_ceil(max_slices(&shape));
            Slicing::Bytes((slice_bytes * thread_blocks / u64::from(shape.channels)).max(min_slice_bytes))
        } else {
            Slicing::Count(1)
        };
        let kernel = RingKernel::new(software, framing, thread_blocks_per_channel, slice_bytes, is_chain);
        let costs = self.costs(NcclKernel::Ring(kernel), self.thread_blocks());
        let choice = PlanChoice { source: ScheduleSource::BuiltIn(Algorithm::Ring), schedule, framing };
        Some(CollectivePlan::new(choice, size, slicing, reduction, costs))
    }

    fn plan_nvls(&self) -> Option<CollectivePlan> {
        let PlanRequest { collective, members, size, reduction, in_network, software, .. } = *self.request;
        if !in_network {
            return None;
        }
        let schedule = Arc::new(Direct::in_network(collective, members)?.with_reducers(self.nvls_heads()));
        let shape = schedule.shape();
        let padded_size = block_bytes(&shape, size, reduction) * u64::from(shape.blocks);

        let max_thread_blocks = if software.architecture == Some(Architecture::Blackwell) { 24 } else { 16 };
        let thread_blocks = self.thread_blocks().min(max_thread_blocks);
        let chunks_per_round = thread_blocks * u64::from(shape.blocks);
        let round_bytes = chunks_per_round * nvls_chunk_bytes(padded_size, chunks_per_round);
        let slicing = Slicing::Count(padded_size.div_ceil(round_bytes).clamp(1, MAX_SLICES_PER_HOP));
        let kernel = NvlsKernel::new(software, &shape, padded_size, round_bytes, thread_blocks);
        let costs = self.costs(NcclKernel::Nvls(kernel), thread_blocks);
        let source = ScheduleSource::BuiltIn(Algorithm::InNetwork);
        let choice = PlanChoice { source, schedule, framing: Framing::Simple };
        Some(CollectivePlan::new(choice, size, slicing, reduction, costs))
    }

    /// Plans one group of sends and receives, which is how NCCL runs an all-to-all, a gather and a scatter.
    fn plan_sends(&self, algorithm: Algorithm) -> Option<CollectivePlan> {
        let PlanRequest { size, reduction, software, .. } = *self.request;
        let schedule = self.request.schedule(algorithm)?;
        let bytes = block_bytes(&schedule.shape(), size, reduction);
        let thread_blocks = self.thread_blocks().next_power_of_two();

        // Version 2.27 picks the protocol first, as if a send used all the thread blocks. Version 2.29 first counts the
        // thread blocks that the send would use with Simple.
        let picks_protocol_first = software.library == Some(Library::Nccl227);
        let with_simple = self.thread_blocks_per_send(bytes, thread_blocks, Framing::Simple);
        let assumed_thread_blocks = if picks_protocol_first { thread_blocks } else { with_simple };
        let default_framing = if bytes <= assumed_thread_blocks * MAX_LL_SEND { Framing::Ll } else { Framing::Simple };
        let framing = self.forced_framing().unwrap_or(default_framing);
        let per_send = if picks_protocol_first && framing == Framing::Ll {
            self.thread_blocks_per_send(bytes, thread_blocks, Framing::Ll)
        } else {
            with_simple
        };

        let kernel = SendKernel::new(software, framing, per_send, thread_blocks);
        let mut costs = self.costs(NcclKernel::Send(kernel), thread_blocks);
        costs.launch = Picos(costs.launch.0 + software.send_launch.unwrap_or_default().0);
        let choice = PlanChoice { source: ScheduleSource::BuiltIn(algorithm), schedule, framing };
        Some(CollectivePlan::new(choice, size, Slicing::Count(1), reduction, costs))
    }

    /// Returns how many of all the `thread_blocks` NCCL gives to one send of `bytes`.
    fn thread_blocks_per_send(&self, bytes: u64, thread_blocks: u64, framing: Framing) -> u64 {
        // NCCL leaves room for a send to every rank, whether or not there is one.
        let mut fair_share = thread_blocks;
        while fair_share > 1 && fair_share * u64::from(self.request.members) > thread_blocks {
            fair_share /= 2;
        }
        let slot = slot_bytes(framing);
        let mut count = bytes.div_ceil(slot / 8).clamp(1, fair_share);
        while bytes.div_ceil(count) > 32 * slot && count <= thread_blocks / 2 {
            count *= 2;
        }
        count
    }
}

/// Returns the bytes that one thread block moves for one head at a time. Small calls get small chunks, so that they
/// still fill the pipeline.
fn nvls_chunk_bytes(size: u64, chunks_per_round: u64) -> u64 {
    let mut chunk = MAX_NVLS_CHUNK;
    for (min_rounds, smaller_chunk) in [(64, 64 * KIB), (8, 32 * KIB), (2, MIN_NVLS_CHUNK)] {
        if size < min_rounds * chunks_per_round * chunk {
            chunk = smaller_chunk;
        }
    }
    chunk
}
