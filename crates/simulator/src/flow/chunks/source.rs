//! How a node cuts its transfers into chunks, and issues them as its tags allow.

use std::collections::VecDeque;

use flitwise_base::support::prefetch;
use smallvec::SmallVec;

use crate::flow::cost_table::CostEntry;
use crate::flow::routes::Path;
use crate::flow::tag_loss::TagLoss;
use crate::flow::transfer::Transfer;

/// Tags are all in use from this share on. It allows for rounding.
const FULL: f64 = 1.0 - 1e-6;
/// A chunk is at most this share of its source's window, and of a round trip's data, unless it is made coarser.
const CHUNKS_PER_WINDOW: u64 = 16;
/// A coarser chunk is still at most this share of the window.
const MIN_CHUNKS_PER_WINDOW: u64 = 2;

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
    paths: SmallVec<[PathShare; 1]>,
    /// The bytes that are left for all its paths, and those of one transaction.
    left: u64,
    transaction: u64,
    /// The path whose turn is next.
    path: usize,
    /// The transactions that it has issued in its present turn.
    issued_in_turn: u32,
}

/// The part of a transfer that takes one path.
struct PathShare {
    left: u64,
    chunk_bytes: u64,
    /// The set of tags that the path draws on, and the share of them that a byte holds.
    tags: u32,
    tag_share_of_byte: f32,
}

impl Unissued {
    #[inline]
    fn next_chunk(&self) -> IssuedChunk {
        let path = &self.paths[self.path];
        let bytes = path.left.min(path.chunk_bytes);
        IssuedChunk {
            transfer: self.transfer,
            path: self.path as u16,
            bytes,
            tags: path.tags,
            tag_share: bytes as f32 * path.tag_share_of_byte,
            is_last: bytes == self.left,
        }
    }
}

/// The transfers of one workload on one node. They take turns.
#[derive(Default)]
struct StreamQueue {
    transfers: VecDeque<Unissued>,
    /// The transactions that the stream has issued. The streams of a node take turns, one transaction each.
    clock: u64,
    /// The most transactions that any of the transfers has in one chunk on each of its paths.
    turn_length: u32,
    /// The loss of the latest transfer of data, which stands for that of all.
    tag_loss: TagLoss,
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

    pub fn add(&mut self, number: u32, transfer: &Transfer, entry: &CostEntry) {
        let costs = &entry.path;
        let route = &transfer.trip.route;
        let bytes_for_one_port = self.grain.chunk_bytes(costs.window as u64, costs.transaction);
        let share_of = |&Path { tags, tag_ports, share, .. }: &Path| PathShare {
            left: (transfer.size as f64 * f64::from(share)) as u64,
            chunk_bytes: bytes_for_one_port * ((share * route.ports as f32 + 0.5) as u64).clamp(1, tag_ports.into()),
            tags: 2 * tags + u32::from(transfer.is_apart),
            tag_share_of_byte: 1.0 / (costs.window as f32 * f32::from(tag_ports)),
        };
        let mut paths: SmallVec<[PathShare; 1]> = route.paths.iter().map(share_of).collect();
        // The first path takes what rounding has left over.
        let others: u64 = paths[1..].iter().map(|path| path.left).sum();
        paths[0].left = transfer.size.saturating_sub(others).max(1);
        let left = others + paths[0].left;

        let stream = &mut self.streams[transfer.stream as usize];
        stream.clock = stream.clock.max(self.clocks[usize::from(transfer.trip.from)]);
        if entry.is_data() {
            let is_short = transfer.size < route.ports as u64 * costs.transaction;
            // A short transfer on ports that are links of their own waits for the very port that it takes.
            stream.tag_loss = match is_short {
                false => entry.tag_loss,
                true if route.ports_are_merged() => entry.tag_loss.of_short_transfers(),
                true => TagLoss::default(),
            };
        }
        let on_all_paths: u64 = paths.iter().map(|path| path.left.min(path.chunk_bytes)).sum();
        let earlier_turn_length = if stream.transfers.is_empty() { 0 } else { stream.turn_length };
        stream.turn_length = earlier_turn_length.max((on_all_paths / costs.transaction) as u32);
        let transaction = costs.transaction;
        stream.transfers.push_back(Unissued { transfer: number, paths, left, transaction, path: 0, issued_in_turn: 0 });
    }

    #[inline]
    pub fn prefetch_streams(&self, node: usize) {
        prefetch::whole(&self.streams[node * self.workloads]);
    }

    #[inline]
    pub fn prefetch_transfers(&self, node: usize) {
        if let Some(first) = self.streams[node * self.workloads].transfers.front() {
            prefetch::whole(first);
        }
    }

    /// Returns the transfer whose turn is next in a node's first stream.
    #[inline]
    pub fn first_transfer(&self, node: usize) -> Option<u32> {
        self.streams[node * self.workloads].transfers.front().map(|first| first.transfer)
    }

    #[inline]
    pub fn release(&mut self, tags: u32, share: f32) {
        self.tags_in_use[tags as usize] -= f64::from(share);
    }

    /// Issues a node's next chunk, if it has one and there are tags for it. A stream whose next chunk has no tags waits
    /// with all that is behind it.
    #[inline]
    pub fn poll(&mut self, node: usize) -> Option<IssuedChunk> {
        let streams = self.streams[node * self.workloads..][..self.workloads].iter_mut();
        let has_tags = |first: &Unissued| self.tags_in_use[first.paths[first.path].tags as usize] < FULL;
        let stream = streams
            .filter(|stream| stream.transfers.front().is_some_and(has_tags))
            .min_by_key(|stream| stream.clock)?;
        let tag_loss = stream.tag_loss.factor(stream.transfers.len());
        let first = stream.transfers.front_mut()?;
        let mut chunk = first.next_chunk();
        chunk.tag_share *= tag_loss;
        // A chunk goes once there are tags for half of it, so that a source has as many in use as at `flit` on average.
        let in_use = &mut self.tags_in_use[chunk.tags as usize];
        let share = f64::from(chunk.tag_share);
        if *in_use + share.min(1.0) / 2.0 > FULL {
            return None;
        }
        *in_use += share;

        self.clocks[node] = stream.clock;
        let transactions = chunk.bytes.div_ceil(first.transaction);
        stream.clock += transactions;
        first.issued_in_turn += transactions as u32;
        first.paths[first.path].left -= chunk.bytes;
        first.left -= chunk.bytes;
        if chunk.is_last {
            stream.transfers.pop_front();
            return Some(chunk);
        }
        // A transfer's turn is one chunk on each of its paths. One with few paths has several such rounds, since all
        // transfers issue equally many transactions.
        let has_bytes = |&path: &usize| first.paths[path].left > 0;
        if let Some(path) = (first.path + 1..first.paths.len()).find(has_bytes) {
            first.path = path;
        } else {
            first.path = (0..first.paths.len()).find(has_bytes)?;
            if 4 * first.issued_in_turn >= 3 * stream.turn_length {
                first.issued_in_turn = 0;
                if stream.transfers.len() > 1 {
                    stream.transfers.rotate_left(1);
                }
            }
        }
        Some(chunk)
    }
}
