//! The time that the steps of NCCL's three kinds of kernel take. All times are in picoseconds.
//!
//! NCCL runs one thread block for each of its channels, and `software.channels` is their number.

use super::schedule::{ScheduleShape, SliceStep, Step, StepId};
use crate::collective_kind::Collective;
use crate::software::{Framing, Software, picos, picos_per_byte};

pub const KIB: u64 = 1024;
/// The smallest chunk that one thread block of NVLS (NVLink SHARP) moves for one head.
pub const MIN_NVLS_CHUNK: u64 = 16 * KIB;

/// Returns the size of one of the 8 slots in a connection's buffer, flags included.
pub fn slot_bytes(framing: Framing) -> u64 {
    match framing {
        Framing::Ll => 64 * KIB,
        Framing::Ll128 => 600 * KIB,
        Framing::Simple | Framing::Auto => 512 * KIB,
    }
}

#[derive(Clone, Copy, Debug)]
pub enum NcclKernel {
    Ring(RingKernel),
    Nvls(NvlsKernel),
    Send(SendKernel),
}

impl NcclKernel {
    /// Returns the time before a step does anything.
    pub fn fixed_time(&self, slice_step: SliceStep) -> f64 {
        match self {
            Self::Ring(_) => 0.0,
            Self::Nvls(kernel) => kernel.fixed_time(slice_step),
            Self::Send(kernel) => kernel.fixed_time(slice_step),
        }
    }

    /// Returns the time for which the thread blocks work on a step, while the ports move its data.
    pub fn work_time(&self, slice_step: SliceStep) -> f64 {
        match self {
            Self::Ring(kernel) => kernel.work_time(slice_step),
            Self::Nvls(kernel) => kernel.work_time(slice_step),
            Self::Send(kernel) => kernel.work_time(slice_step),
        }
    }

    /// Returns whether the kernel neither delays its steps nor limits their rate.
    pub fn is_free(&self) -> bool {
        match self {
            Self::Ring(kernel) => kernel.sync_time == 0.0 && kernel.byte_time == 0.0,
            Self::Nvls(kernel) => kernel.stage_time == 0.0,
            Self::Send(kernel) => {
                kernel.sync_time == 0.0 && kernel.send_byte_time == 0.0 && kernel.peer_byte_time == 0.0
            }
        }
    }
}

/// The kernel of a ring or a chain. A thread block synchronises and copies while its earlier stores are still on their
/// way, so a step takes as long as the thread blocks or as the ports, whichever is slower.
#[derive(Clone, Copy, Debug)]
pub struct RingKernel {
    framing: Framing,
    is_chain: bool,
    /// The number of thread blocks that share a block of data.
    thread_blocks: f64,
    /// The number of bytes after which a thread block tells its peer that they are there.
    slice_bytes: f64,
    /// The time to wait for a slice and to post it.
    sync_time: f64,
    /// The time that one thread block takes for a byte.
    byte_time: f64,
    /// The time that one thread block takes for a byte that it only copies locally.
    local_byte_time: f64,
}

impl RingKernel {
    pub fn new(software: &Software, framing: Framing, thread_blocks: f64, slice_bytes: u64, is_chain: bool) -> Self {
        let rate = software.rate(framing);
        let local_rate = if framing == Framing::Simple { software.copy_rate.or(rate) } else { rate };
        Self {
            framing,
            is_chain,
            thread_blocks,
            slice_bytes: slice_bytes as f64,
            sync_time: picos(software.step_time(framing)),
            byte_time: picos_per_byte(rate),
            local_byte_time: picos_per_byte(local_rate),
        }
    }

    /// Returns the time of a step that receives a block of this size and sends it on.
    pub fn forwarding_time(&self, bytes: u64) -> f64 {
        let mut step = Step::default();
        step.receive(0, None, 0);
        step.send(0, 0, StepId { channel: 0, index: 0 }, 0);
        self.work_time(SliceStep { step: &step, bytes, is_first: false, is_last: false })
    }

    fn work_time(&self, SliceStep { step, bytes, is_first, .. }: SliceStep) -> f64 {
        let Self { slice_bytes, sync_time, byte_time, local_byte_time, .. } = *self;
        let bytes = bytes as f64 / self.thread_blocks;
        let forwards = !step.receives.is_empty() && !step.sends.is_empty();
        match self.framing {
            // Lines stream through a chain, so a thread block synchronises only at the start.
            Framing::Ll | Framing::Ll128 if self.is_chain => bytes * byte_time + if is_first { sync_time } else { 0.0 },
            // Each thread forwards its first line as it comes, so one pass of the threads overlaps the previous hop.
            Framing::Ll if forwards => {
                sync_time + (bytes - Framing::Ll.min_thread_block_bytes() as f64).max(0.0) * byte_time
            }
            Framing::Ll | Framing::Ll128 => sync_time + bytes * byte_time,
            _ if self.is_chain => (bytes / slice_bytes).ceil().max(1.0) * sync_time + bytes * byte_time,
            // A ring divides even the smallest chunk into two slices. Its last step only copies locally, and the thread
            // blocks wait for their peers only during the first slice.
            _ if step.sends.is_empty() => {
                let first_slice = bytes.min(slice_bytes);
                2.0 * sync_time + first_slice * byte_time + (bytes - first_slice) * local_byte_time
            }
            _ => (bytes / slice_bytes).ceil().max(2.0) * sync_time + bytes * byte_time,
        }
    }
}

/// The kernel of NVLS, which is a pipeline of up to three stages. Every rank copies its input into a multicast buffer,
/// the heads load-reduce and multicast, and every rank copies the result out. Each stage works through the whole
/// buffer, one round of chunks at a time, so the time depends on the whole size and not on a rank's share.
#[derive(Clone, Copy, Debug)]
pub struct NvlsKernel {
    /// The time that one stage takes for the first round.
    stage_time: f64,
    /// The time that the pipeline takes for each byte of a block.
    block_byte_time: f64,
    /// Whether the collective has the first stage.
    copies_in: bool,
    /// Whether the collective has the last stage.
    copies_out: bool,
}

impl NvlsKernel {
    /// `round_bytes` is what all the thread blocks move for all the heads at a time.
    pub fn new(software: &Software, shape: &ScheduleShape, size: u64, round_bytes: u64, thread_blocks: u64) -> Self {
        let collective = shape.collective;
        let copies_read = if collective.reduces() { f64::from(shape.members) } else { 0.0 };
        let thread_block_byte_time =
            picos_per_byte(software.in_network_rate) + copies_read * picos_per_byte(software.fan_in_rate);
        let byte_time = thread_block_byte_time / thread_blocks as f64;
        // In each round a thread block synchronises once, and then takes each head's chunk in turn. A small call has
        // chunks for only some of the heads.
        let chunks = size.div_ceil(thread_blocks * MIN_NVLS_CHUNK).clamp(1, shape.blocks.into());
        let round_overhead = picos(software.simple_step) + chunks as f64 * picos(software.in_network_step);
        let total_time = size.div_ceil(round_bytes) as f64 * round_overhead + size as f64 * byte_time;
        Self {
            stage_time: round_overhead + size.min(round_bytes) as f64 * byte_time,
            block_byte_time: total_time * f64::from(shape.blocks) / size.max(1) as f64,
            copies_in: collective.reduces(),
            copies_out: !matches!(collective, Collective::ReduceScatter | Collective::Reduce),
        }
    }

    /// The pipeline fills before the first step, and drains before the last step ends.
    fn fixed_time(&self, slice_step: SliceStep) -> f64 {
        let fills = slice_step.is_first && self.copies_in;
        let drains = slice_step.is_last && self.copies_out;
        if fills || drains { self.stage_time } else { 0.0 }
    }

    /// The step that limits the pipeline is the load-reduce, or the multicast of a collective that reduces nothing.
    fn work_time(&self, SliceStep { step, bytes, .. }: SliceStep) -> f64 {
        let is_limiting = if self.copies_in { !step.loads.is_empty() } else { !step.sends.is_empty() };
        if is_limiting { bytes as f64 * self.block_byte_time } else { 0.0 }
    }
}

/// The kernel of a group of sends and receives. Each send has a few thread blocks of its own, and sends share a thread
/// block once there are too few.
#[derive(Clone, Copy, Debug)]
pub struct SendKernel {
    thread_blocks_per_send: u64,
    thread_blocks: u64,
    /// The user's bytes that a thread block posts at a time.
    chunk_bytes: f64,
    sync_time: f64,
    /// The further time for each peer after the first that a step receives from.
    time_per_peer: f64,
    /// The time that one sending thread block takes for a byte.
    send_byte_time: f64,
    /// The time that one receiving thread block takes for a byte.
    receive_byte_time: f64,
    /// The time of a byte under the limit on what is sent to all peers together.
    peer_byte_time: f64,
    /// The time of a byte that a rank sends to itself.
    self_send_byte_time: f64,
}

impl SendKernel {
    pub fn new(software: &Software, framing: Framing, thread_blocks_per_send: u64, thread_blocks: u64) -> Self {
        let mut kernel = Self {
            thread_blocks_per_send,
            thread_blocks,
            chunk_bytes: (slot_bytes(framing) / framing.line_bytes() * framing.data_bytes_per_line()) as f64,
            sync_time: 0.0,
            time_per_peer: picos(software.peer_step),
            send_byte_time: 0.0,
            receive_byte_time: 0.0,
            peer_byte_time: picos_per_byte(software.peer_rate),
            self_send_byte_time: 0.0,
        };
        match framing {
            // With flags among the data, the receiver copies each line as it comes, at no further cost.
            Framing::Ll => kernel.send_byte_time = picos_per_byte(software.send_ll_rate.or(software.ll_rate)),
            Framing::Ll128 => kernel.send_byte_time = picos_per_byte(software.ll128_rate),
            Framing::Simple | Framing::Auto => {
                kernel.sync_time = picos(software.simple_step);
                kernel.send_byte_time = picos_per_byte(software.send_rate.or(software.simple_rate));
                kernel.receive_byte_time = picos_per_byte(software.copy_rate.or(software.simple_rate));
                kernel.self_send_byte_time = picos_per_byte(software.self_send_rate);
            }
        }
        kernel
    }

    /// Returns how many of a step's `operations` share the busiest thread block.
    fn operations_per_thread_block(&self, operations: usize) -> f64 {
        (operations as u64 * self.thread_blocks_per_send).div_ceil(self.thread_blocks) as f64
    }

    /// A rank's own share is a send to itself, which competes with the other sends for its memory. A thread block with
    /// several sends works on one while another waits, so they divide that delay among them.
    fn fixed_time(&self, SliceStep { step, bytes, .. }: SliceStep) -> f64 {
        let sends = step.sends.len() + step.copies.len();
        if sends == 0 {
            return self.time_per_peer * step.receives.len().saturating_sub(1) as f64;
        }
        let self_sent_bytes = step.copies.len() as f64 * bytes as f64;
        self.sync_time + self_sent_bytes * self.self_send_byte_time / self.operations_per_thread_block(sends)
    }

    fn work_time(&self, SliceStep { step, bytes, .. }: SliceStep) -> f64 {
        let thread_block_bytes = bytes as f64 / self.thread_blocks_per_send as f64;
        let sends = step.sends.len() + step.copies.len();
        if sends == 0 {
            // The receiver keeps up with the sender, so it has only the last chunk left to copy when that has come.
            let last_chunk = thread_block_bytes.min(self.chunk_bytes);
            return self.operations_per_thread_block(step.receives.len()) * last_chunk * self.receive_byte_time;
        }
        let in_thread_blocks = self.operations_per_thread_block(sends) * thread_block_bytes * self.send_byte_time;
        let to_peers = step.sends.len() as f64 * bytes as f64 * self.peer_byte_time;
        in_thread_blocks.max(to_peers)
    }
}
