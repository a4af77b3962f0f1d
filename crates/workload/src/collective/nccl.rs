//! Plans collectives as NCCL does inside one NVLink domain.
//!
//! NCCL's rules decide the algorithm, the protocol, the number of channels and the size of a chunk. They are facts
//! of its source, `src/graph/tuning.cc` and `src/enqueue.cc`, and none is fitted. The keys of `[software]` then say
//! what the resulting kernel costs.

mod kernel;
mod tuner;

use std::sync::Arc;

pub(super) use kernel::Kernel;
use kernel::{NvlsKernel, RingKernel, SendKernel};
use tuner::Tuner;

use super::costs::{Costs, StepCosts};
use super::direct::Direct;
use super::plan::Slicing;
use super::planner::{MAX_SLICES, Named};
use super::{Algorithm, Collective, Plan, Planner};
use crate::software::{Architecture, Framing, Library};
use flitwise_base::transaction::DataType;
use flitwise_base::units::Picos;

const KIB: u64 = 1024;
/// The most ranks that load-reduce in an NVLS all-reduce. NCCL calls them heads.
const MAX_NVLS_HEADS: u32 = 32;
/// The sizes of the chunk that one channel of NVLS moves for one head.
const MIN_NVLS_CHUNK: u64 = 16 * KIB;
const MAX_NVLS_CHUNK: u64 = 128 * KIB;
/// A send uses LL for up to this many bytes on each channel.
const MAX_LL_SEND: u64 = 16 * KIB;
/// The buffer of a connection has 8 slots. These are the sizes of one slot, flags included.
const LL_SLOT: u64 = 64 * KIB;
const LL128_SLOT: u64 = 600 * KIB;
const SIMPLE_SLOT: u64 = 512 * KIB;

/// The user's bytes in one slot of a connection's buffer.
fn slot_payload(framing: Framing) -> u64 {
    let slot = match framing {
        Framing::Ll => LL_SLOT,
        Framing::Ll128 => LL128_SLOT,
        Framing::Simple | Framing::Auto => SIMPLE_SLOT,
    };
    let (data, line) = framing.line();
    slot / line * data
}

/// One call of NCCL on one pod.
pub(super) struct Call<'a> {
    pub planner: &'a Planner<'a>,
    pub collective: Collective,
    pub members: u32,
    pub size: u64,
}

impl Call<'_> {
    /// Returns `None` if the library is not NCCL, or if `algorithms` asks for one that is not modelled on NCCL's.
    pub fn plan(&self, algorithms: &[Algorithm]) -> Option<Plan> {
        use Algorithm::*;
        if !self.planner.software.is_nccl() {
            return None;
        }
        if self.collective.is_point_to_point() {
            let is_pairwise = matches!(self.collective, Collective::SendRecv | Collective::Send);
            return match algorithms {
                [Direct | OneShot] if !self.planner.pulls || self.collective == Collective::Send => self.sends(OneShot),
                [Ring] if is_pairwise => self.sends(Ring),
                _ => None,
            };
        }
        if algorithms.iter().any(|algorithm| !matches!(algorithm, Ring | InNetwork)) {
            return None;
        }
        if !algorithms.contains(&Ring) {
            return self.nvls();
        }
        let tuner = Tuner::new(self);
        let (framing, ring_time) = tuner.best_ring(self.forced_framing());
        let may_use_nvls = algorithms.contains(&InNetwork) && self.has_nvls();
        if may_use_nvls && tuner.nvls_time() < ring_time { self.nvls() } else { self.ring(framing) }
    }

    fn library(&self) -> Library {
        self.planner.software.library.unwrap_or_default()
    }

    fn architecture(&self) -> Architecture {
        self.planner.software.architecture.unwrap_or_default()
    }

    fn channels(&self) -> u64 {
        self.planner.software.channels.unwrap_or(1).into()
    }

    fn forced_framing(&self) -> Option<Framing> {
        self.planner.software.framing.filter(|&framing| framing != Framing::Auto)
    }

    fn heads(&self) -> u32 {
        if self.collective == Collective::AllReduce { self.members.min(MAX_NVLS_HEADS) } else { self.members }
    }

    /// Whether NCCL would consider NVLS for this call.
    fn has_nvls(&self) -> bool {
        let has_kernel = match self.collective {
            Collective::AllReduce => true,
            Collective::AllGather | Collective::ReduceScatter => self.members <= MAX_NVLS_HEADS,
            _ => false,
        };
        let has_arithmetic = !self.collective.reduces() || self.planner.reduction.data_type != DataType::Int8;
        let has_protocol = self.forced_framing().is_none_or(|framing| framing == Framing::Simple);
        self.planner.network.in_network && self.members > 2 && has_kernel && has_arithmetic && has_protocol
    }

    fn costs(&self, kernel: Kernel, channels: u64) -> Costs {
        let launch = self.planner.software.launch.unwrap_or_default();
        Costs { launch, channels: channels as usize, steps: StepCosts::Nccl(kernel) }
    }

    /// A ring, or the chain that stands for it where the collective has a root.
    fn ring(&self, framing: Framing) -> Option<Plan> {
        let software = self.planner.software;
        let schedule = self.planner.schedule(self.collective, self.members, Algorithm::Ring)?;
        let layout = schedule.layout();
        let block = Plan::block(&layout, self.size, self.planner.reduction);

        // Small calls use fewer channels. With LL, the threshold is for each rank's share.
        let shares = if framing == Framing::Ll { u64::from(self.members) } else { 1 };
        let channels = (self.size / (framing.min_channel_bytes() * shares)).clamp(1, self.channels());
        let channels_in_a_lane = (channels as f64 / f64::from(layout.lanes)).max(1.0);

        // With Simple, a ring posts two slots at a time, and a chain posts one. The other protocols forward lines as
        // they come, one pass of the threads at a time.
        let is_chain = matches!(self.collective, Collective::Broadcast | Collective::Reduce);
        let slice = match software.chunk {
            _ if framing != Framing::Simple => framing.min_channel_bytes(),
            Some(chunk) if is_chain => chunk.0 / 2,
            Some(chunk) => chunk.0,
            None if is_chain => SIMPLE_SLOT,
            None => 2 * SIMPLE_SLOT,
        };
        // Every rank of a ring is busy from the start, so only a chain gains from simulating the slices apart.
        let slicing = if is_chain {
            let max_slices = (MAX_SLICES * u64::from(layout.depth)).min(MAX_SLICES * MAX_SLICES);
            Slicing::Bytes((slice * channels).max(block.div_ceil(max_slices)))
        } else {
            Slicing::Count(1)
        };
        let kernel = RingKernel::new(software, framing, channels_in_a_lane, slice, is_chain);
        let costs = self.costs(Kernel::Ring(kernel), self.channels());
        Some(Plan::new((Algorithm::Ring.name(), schedule), self.size, slicing, framing, self.planner.reduction, costs))
    }

    fn nvls(&self) -> Option<Plan> {
        if !self.planner.network.in_network {
            return None;
        }
        let schedule = Direct::in_network(self.collective, self.members)?.with_reducers(self.heads());
        let named: Named = (Algorithm::InNetwork.name(), Arc::new(schedule));
        let layout = named.1.layout();
        let block = Plan::block(&layout, self.size, self.planner.reduction);
        let size = block * u64::from(layout.blocks);

        let channels = self.channels().min(if self.architecture() == Architecture::Blackwell { 24 } else { 16 });
        let chunks_in_a_round = channels * u64::from(layout.blocks);
        let round = chunks_in_a_round * nvls_chunk(size, chunks_in_a_round);
        let slicing = Slicing::Count(size.div_ceil(round).clamp(1, MAX_SLICES));
        let kernel = NvlsKernel::new(self.planner.software, &layout, size, round, channels);
        let costs = self.costs(Kernel::Nvls(kernel), channels);
        Some(Plan::new(named, self.size, slicing, Framing::Simple, self.planner.reduction, costs))
    }

    /// Sends and receives in one group, as NCCL makes an all-to-all, a gather and a scatter.
    fn sends(&self, algorithm: Algorithm) -> Option<Plan> {
        let software = self.planner.software;
        let schedule = self.planner.schedule(self.collective, self.members, algorithm)?;
        let bytes = Plan::block(&schedule.layout(), self.size, self.planner.reduction);

        let all_channels = self.channels().next_power_of_two();
        let (framing, channels) = self.send_channels(bytes, all_channels);
        let kernel = SendKernel::new(software, framing, channels, all_channels);
        let mut costs = self.costs(Kernel::Send(kernel), all_channels);
        costs.launch = Picos(costs.launch.0 + software.send_launch.unwrap_or_default().0);
        let named = (algorithm.name(), schedule);
        Some(Plan::new(named, self.size, Slicing::Count(1), framing, self.planner.reduction, costs))
    }

    /// The protocol and the number of channels of one send of `bytes`.
    fn send_channels(&self, bytes: u64, all_channels: u64) -> (Framing, u64) {
        // NCCL leaves room for a send to every rank, whether or not there is one.
        let mut share = all_channels;
        while share > 1 && share * u64::from(self.members) > all_channels {
            share /= 2;
        }
        let channels_for = |slot: u64| {
            let mut channels = bytes.div_ceil(slot / 8).clamp(1, share);
            while bytes.div_ceil(channels) > 32 * slot && channels <= all_channels / 2 {
                channels *= 2;
            }
            channels
        };
        // Version 2.27 picks the protocol first, as if all the channels were used. Version 2.29 counts them first.
        let picks_protocol_first = self.library() == Library::Nccl227;
        let counted = if picks_protocol_first { all_channels } else { channels_for(SIMPLE_SLOT) };
        let usual = if bytes <= counted * MAX_LL_SEND { Framing::Ll } else { Framing::Simple };
        let framing = self.forced_framing().unwrap_or(usual);
        let slot = if picks_protocol_first && framing == Framing::Ll { LL_SLOT } else { SIMPLE_SLOT };
        (framing, channels_for(slot))
    }
}

/// The bytes that one channel moves for one head at a time. Small calls get small chunks, to fill the pipeline.
fn nvls_chunk(size: u64, chunks_in_a_round: u64) -> u64 {
    let mut chunk = MAX_NVLS_CHUNK;
    for (min_rounds, smaller) in [(64, 64 * KIB), (8, 32 * KIB), (2, MIN_NVLS_CHUNK)] {
        if size < min_rounds * chunks_in_a_round * chunk {
            chunk = smaller;
        }
    }
    chunk
}
