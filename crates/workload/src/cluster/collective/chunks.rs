//! The sizes in which data is pipelined along a tree or a chain.
//!
//! The rules for NCCL are those of its `src/enqueue.cc`.

use super::groups::Groups;
use crate::collective::{KIB, slot_bytes};
use crate::software::{Framing, Software};

/// The smallest chunk into which a channel divides its share of the data.
const MIN_CHUNK: f64 = (32 * KIB) as f64;
/// A generic library leaves this many chunks for each hop, so that filling the pipeline is a small part of a call.
const CHUNKS_PER_HOP: f64 = 4.0;
/// NCCL has at least this many channels between pods.
const MIN_NETWORK_CHANNELS: u32 = 4;
/// The number of thread blocks with which each head of NVLS moves its share.
const NVLS_THREAD_BLOCKS: f64 = 16.0;

/// How a call is divided. Its channels run side by side, and each sends one chunk after another.
pub struct Chunks {
    pub channels: f64,
    pub bytes: f64,
}

/// Returns the number of channels that NCCL has between pods, which is two for each NIC.
pub fn nccl_channels(groups: &Groups, software: &Software) -> u32 {
    (2 * groups.min_nics).max(MIN_NETWORK_CHANNELS).min(software.thread_blocks())
}

/// Halves a chunk, down to `min_chunk`, until `share` bytes are at least so many chunks.
fn halved(mut chunk: f64, share: f64, min_count: f64, min_chunk: f64) -> f64 {
    while share / chunk < min_count && chunk > min_chunk {
        chunk /= 2.0;
    }
    chunk
}

impl Chunks {
    /// Divides `size` bytes that take so many `hops`.
    pub fn of(groups: &Groups, size: f64, hops: u32, framing: Framing, software: &Software) -> Self {
        let max_channels = if software.is_nccl() { nccl_channels(groups, software) } else { software.thread_blocks() };
        let channels = (size / framing.min_thread_block_bytes() as f64).floor().clamp(1.0, max_channels.into());
        let share = size / channels;
        let slot = (slot_bytes(framing) / framing.line_bytes() * framing.data_bytes_per_line()) as f64;
        let bytes = match framing {
            _ if !software.is_nccl() => (share / (CHUNKS_PER_HOP * f64::from(hops))).max(MIN_CHUNK).min(slot),
            Framing::Ll128 => {
                let in_pod = f64::from(groups.max_in_pod());
                let steps = 1.0 + f64::from(groups.pods.ilog2()) + 0.1 * in_pod;
                let medium = halved(slot, share, 64.0 * steps / in_pod, 4.0 * MIN_CHUNK);
                halved(medium, share, 16.0 * steps / in_pod, MIN_CHUNK)
            }
            Framing::Ll | Framing::Simple | Framing::Auto => slot,
        };
        Self { channels, bytes: bytes.min(share) }
    }

    /// Divides `size` bytes among the `heads` of NVLS-tree.
    pub fn of_nvls_tree(groups: &Groups, size: f64, heads: u32) -> Self {
        let channels = NVLS_THREAD_BLOCKS * f64::from(heads);
        let share = size / channels;
        let largest = if groups.pods >= 4 { 2.0 } else { 4.0 } * MIN_CHUNK;
        let medium = halved(largest, share, 4.0, 2.0 * MIN_CHUNK);
        Self { channels, bytes: halved(medium, share, 1.0, MIN_CHUNK).min(share) }
    }

    /// Returns the bytes of one chunk on every channel.
    pub fn round(&self) -> f64 {
        self.channels * self.bytes
    }
}
