//! How a node cuts its transfers into chunks, and issues them as its tags allow.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::flow::costs::PathCosts;
use crate::flow::routes::Path;
use crate::flow::transfer::{Context, Transfer};

/// Tags are all in use from this share on. It allows for rounding.
const FULL: f64 = 1.0 - 1e-6;
/// A chunk is at most this share of its source's window, and of a round trip's data, unless it is made coarser.
pub const CHUNKS_PER_WINDOW: u64 = 16;
/// A coarser chunk is still at most this share of the window.
pub const MIN_CHUNKS_PER_WINDOW: u64 = 4;

/// How large chunks are.
#[derive(Clone, Copy)]
pub struct Grain {
    /// The bytes that one port carries in a round trip.
    pub round_trip_bytes: u64,
    /// How many times as large chunks are made, to keep their number down.
    pub coarsening: u64,
}

impl Grain {
    /// Returns the bytes of a chunk for each port. `window` is the bytes that a port can have outstanding.
    #[inline]
    pub fn chunk_bytes(self, window: u64, transaction: u64) -> u64 {
        let fine = window.min(self.round_trip_bytes) / CHUNKS_PER_WINDOW;
        let bytes = (fine * self.coarsening).min(window / MIN_CHUNKS_PER_WINDOW);
        transaction << (bytes / transaction).max(1).ilog2()
    }
}

/// A part of a transfer that has been given its tags.
pub struct IssuedChunk {
    pub transfer: u32,
    pub path: u16,
    pub bytes: u64,
    /// The set of tags that it holds, and its share of them.
    pub tags: u32,
    pub tag_share: f32,
    pub is_last: bool,
}

/// A transfer that has chunks left to issue.
struct Unissued {
    transfer: u32,
    /// The bytes that are left for each path, and for all.
    left: SmallVec<[u64; 1]>,
    total_left: u64,
    /// The path whose turn is next.
    path: usize,
}

/// The transfers of one workload on one node. They take turns.
#[derive(Default)]
struct StreamQueue {
    transfers: VecDeque<Unissued>,
    /// The transactions that the stream has issued. The streams of a node take turns, one transaction each.
    clock: u64,
}

/// The issuing side of every node.
pub struct Sources {
    grain: Grain,
    /// The streams, by node and then by workload.
    streams: Vec<StreamQueue>,
    workloads: usize,
    /// The clock of the stream that each node served last.
    clocks: Vec<u64>,
    /// The share of each set of tags that is in use.
    tags_in_use: Vec<f64>,
}

impl Sources {
    pub fn new(grain: Grain, nodes: usize, workloads: usize, cables: usize) -> Self {
        Self {
            grain,
            streams: (0..nodes * workloads).map(|_| StreamQueue::default()).collect(),
            workloads,
            clocks: vec![0; nodes],
            tags_in_use: vec![0.0; 2 * cables],
        }
    }

    pub fn add(&mut self, number: u32, transfer: &Transfer) {
        let paths = &transfer.trip.route.paths;
        let mut left =
            SmallVec::from_iter(paths.iter().map(|path| (transfer.size as f64 * f64::from(path.share)) as u64));
        let others: u64 = left[1..].iter().sum();
        left[0] = transfer.size.saturating_sub(others).max(1);
        let stream = &mut self.streams[transfer.stream as usize];
        stream.clock = stream.clock.max(self.clocks[usize::from(transfer.trip.from)]);
        stream.transfers.push_back(Unissued { transfer: number, total_left: others + left[0], left, path: 0 });
    }

    #[inline]
    pub fn release(&mut self, tags: u32, share: f32) {
        self.tags_in_use[tags as usize] -= f64::from(share);
    }

    /// Issues a node's next chunk, if it has one and there are tags for it. A stream whose next chunk has no tags waits
    /// with all that is behind it.
    #[inline]
    pub fn poll(&mut self, node: usize, context: &Context) -> Option<IssuedChunk> {
        let streams = node * self.workloads..(node + 1) * self.workloads;
        let candidates = streams.filter_map(|index| Some((index, self.next_chunk(index, context)?)));
        let with_tags = candidates.filter(|(_, chunk)| self.tags_in_use[chunk.tags as usize] < FULL);
        let (index, chunk) = with_tags.min_by_key(|&(index, _)| self.streams[index].clock)?;
        // A chunk goes once there are tags for half of it, so that a source has as many in use as at `flit` on average.
        let in_use = &mut self.tags_in_use[chunk.tags as usize];
        let share = f64::from(chunk.tag_share);
        if *in_use + share.min(1.0) / 2.0 > FULL {
            return None;
        }
        *in_use += share;

        let stream = &mut self.streams[index];
        let transfer = &context.transfers[chunk.transfer];
        self.clocks[node] = stream.clock;
        stream.clock += chunk.bytes.div_ceil(context.costs[transfer.cost_entry].path.transaction);
        let first = stream.transfers.front_mut()?;
        first.left[first.path] -= chunk.bytes;
        first.total_left -= chunk.bytes;
        if chunk.is_last {
            stream.transfers.pop_front();
            return Some(chunk);
        }
        // A transfer's turn is one chunk on each of its paths.
        let has_bytes = |&path: &usize| first.left[path] > 0;
        if let Some(path) = (first.path + 1..first.left.len()).find(has_bytes) {
            first.path = path;
        } else {
            first.path = (0..first.left.len()).find(has_bytes)?;
            stream.transfers.rotate_left(1);
        }
        Some(chunk)
    }

    #[inline]
    fn next_chunk(&self, stream: usize, context: &Context) -> Option<IssuedChunk> {
        let first = self.streams[stream].transfers.front()?;
        let transfer = &context.transfers[first.transfer];
        let route = &transfer.trip.route;
        let Path { tags, tag_ports, share, .. } = route.paths[first.path];
        let PathCosts { window, transaction, .. } = context.costs[transfer.cost_entry].path;
        let ports = (share * route.ports as f32).round().clamp(1.0, tag_ports.into()) as u64;
        let bytes = first.left[first.path].min(ports * self.grain.chunk_bytes(window as u64, transaction));
        Some(IssuedChunk {
            transfer: first.transfer,
            path: first.path as u16,
            bytes,
            tags: 2 * tags + u32::from(transfer.is_apart),
            tag_share: (bytes as f64 / window / f64::from(tag_ports)) as f32,
            is_last: bytes == first.total_left,
        })
    }
}
