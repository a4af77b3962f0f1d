//! Moves short transfers in chunks of many transactions, which queue at links and hold their sources' tags.
//!
//! A transfer that is no longer than a few windows never reaches a steady state. What it takes depends on the order in
//! which its source issues, on who else is in the queues at that moment, and on when tags come back. Chunks keep all of
//! that, at a few events each.

mod link;
mod source;

use std::collections::VecDeque;

use flitwise_base::support::Pool;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use foldhash::HashMap;

use self::link::{Admission, Link, Request};
pub use self::source::Grain;
use self::source::{IssuedChunk, Sources};
use super::costs::Place;
use super::event_queue::EventQueue;
use super::routes::{Path, Routes};
use super::transfer::{Carrier, Context, Notice, Transfer};

enum Event {
    /// A link has sent a chunk.
    Sent { link: u32 },
    /// A chunk has waited for something other than a link.
    Resume { chunk: u32 },
    /// The responses to a chunk have reached its source.
    Answered { node: EndpointId, tags: u32, share: f32 },
}

/// What a chunk does next. A write is paced, crosses its links and reaches memory. A read is paced, sends its requests,
/// reaches memory and crosses its links.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The chunk waits for a limit that its pair of nodes has, whatever their links.
    Pacing,
    /// The requests of a read queue at the source's link.
    Requests,
    /// They travel to the target.
    Approach,
    /// The switch copies the chunk for each member of a multicast group.
    Fork,
    Memory,
    /// The payload crosses the link that is this many links along its way.
    Hop(u8),
    /// A copy for one member has done its part.
    Join,
    Done,
}

#[derive(Clone, Copy)]
struct Chunk {
    transfer: u32,
    path: Path,
    target: EndpointId,
    bytes: u64,
    stage: Stage,
    /// The earliest time at which the chunk's first byte can have been anywhere on its way.
    started: Time,
    tags: u32,
    tag_share: f32,
    /// The link in whose switch the chunk waits, and the bytes for each cable that it takes there.
    buffered: Option<(u32, f32)>,
    /// The chunk that this one is a copy of, and the number of this one's own copies that have not done their part.
    original: Option<u32>,
    copies: u32,
}

/// How far a transfer has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    chunks_under_way: u32,
    is_issued: bool,
}

pub struct Chunks {
    sources: Sources,
    links: Vec<Link>,
    /// The time at which each node's memory, and each pair that has a limit of its own, is free.
    memory_free_at: Vec<Time>,
    pair_free_at: HashMap<(EndpointId, EndpointId, bool), Time>,
    /// The bytes from one cable that can wait in a switch.
    switch_buffer: f32,
    chunks: Pool<Chunk>,
    progress: Vec<Progress>,
    events: EventQueue<Event>,
    notices: VecDeque<Notice>,
}

impl Chunks {
    pub fn new(routes: &Routes, workloads: usize, grain: Grain, switch_buffer: f32) -> Self {
        let cables = routes.links.cables().len();
        Self {
            sources: Sources::new(grain, routes.nodes().into(), workloads, cables),
            links: (0..cables).map(|_| Link::default()).collect(),
            memory_free_at: vec![Time::ZERO; routes.nodes().into()],
            pair_free_at: HashMap::default(),
            switch_buffer,
            chunks: Pool::new(),
            progress: Vec::new(),
            events: EventQueue::new(),
            notices: VecDeque::new(),
        }
    }

    /// Takes a chunk through its stages, until it has to wait.
    #[inline]
    fn advance(&mut self, now: Time, number: u32, context: &Context) {
        loop {
            let chunk = &mut self.chunks[number];
            let transfer = &context.transfers[chunk.transfer];
            let stage = chunk.stage;
            chunk.stage = next_stage(chunk, transfer);
            let goes_on_at = match stage {
                Stage::Pacing => self.pace(now, number, context),
                Stage::Approach => {
                    chunk.started = now + approach_time(transfer, context);
                    chunk.started
                }
                Stage::Memory => self.access_memory(now, number, context),
                Stage::Requests | Stage::Hop(_) if self.cross_link(now, number, stage, context) => now,
                Stage::Requests | Stage::Hop(_) => return,
                Stage::Fork => return self.fork(now, number, context),
                Stage::Join => return self.join(now, number, context),
                Stage::Done => return self.finish(now, number, context),
            };
            if goes_on_at > now {
                self.events.push(goes_on_at, Event::Resume { chunk: number });
                return;
            }
        }
    }

    #[inline]
    fn pace(&mut self, now: Time, number: u32, context: &Context) -> Time {
        let chunk = &self.chunks[number];
        let Transfer { trip, cost_entry, .. } = &context.transfers[chunk.transfer];
        let costs = &context.costs[*cost_entry].path;
        if !costs.limits_pair {
            return now;
        }
        let free_at = self.pair_free_at.entry((trip.from, trip.to, trip.reads)).or_default();
        *free_at = now.max(*free_at) + picos(chunk.bytes as f32 * costs.pair / trip.route.ports as f32);
        *free_at
    }

    #[inline]
    fn access_memory(&mut self, now: Time, number: u32, context: &Context) -> Time {
        let Some(cost) = context.memory_cost else { return now };
        let chunk = &self.chunks[number];
        let entry = &context.costs[context.transfers[chunk.transfer].cost_entry];
        let time = picos(chunk.bytes as f32 * cost * entry.memory_bytes_per_byte());
        let free_at = &mut self.memory_free_at[usize::from(context.symmetry.nodes.representative(chunk.target))];
        *free_at = now.max(chunk.started.max(*free_at) + time);
        *free_at
    }

    /// Asks for the link of a stage. Returns whether the chunk has crossed it at once.
    #[inline]
    fn cross_link(&mut self, now: Time, number: u32, stage: Stage, context: &Context) -> bool {
        let Chunk { transfer, ref path, bytes, started, original, .. } = self.chunks[number];
        let transfer = &context.transfers[transfer];
        let trip = &transfer.trip;
        let hops = path.requests().len();
        let hop = if let Stage::Hop(hop) = stage { usize::from(hop) } else { 0 };
        let is_response = trip.reads && stage != Stage::Requests;
        let (way, way_back) =
            if is_response { (path.responses(), path.requests()) } else { (path.requests(), path.responses()) };
        let place = Place::of(if is_response { hops - 1 - hop } else { hop }, hops);

        let cable = context.routes.links.get(way[hop]);
        let folded = context.symmetry.fold(trip.from, way[hop]);
        let traffic_class = u64::from(is_response) << 1 | u64::from(transfer.is_apart);
        let previous = hop.checked_sub(1).map(|previous| way[previous]);
        let queue =
            previous.map_or(0, |previous| u64::from(previous + 1) << 32 | u64::from(way[hop]) << 2) | traffic_class;
        let link = &mut self.links[folded.link as usize];
        let is_shared = if place == Place::Source { transfer.has_other_targets } else { link.is_shared(queue) };
        let entry = &context.costs[transfer.cost_entry];
        let costs = entry.cable(cable.kind, place);
        let cost = if stage == Stage::Requests { costs.reverse } else { costs.payload };
        let time = bytes as f32 * cost.when(is_shared) / cable.width as f32;
        let request = Request {
            chunk: number,
            queue,
            time: picos(time * folded.sources),
            turn_time: picos(time),
            not_before: started,
        };
        let admission = link.admit(now, request);

        // The requests of a read have queued at the source's own link already.
        if stage != Stage::Requests && !(is_response && place == Place::Source) {
            let back = way_back[hops - 1 - hop];
            let folded = context.symmetry.fold(trip.from, back);
            let cost = costs.reverse.when(transfer.has_other_targets) / context.routes.links.get(back).width as f32;
            self.links[folded.link as usize].charge(picos(bytes as f32 * cost * folded.sources));
        }
        match admission {
            Admission::Passed => return true,
            Admission::Sending(end) => self.events.push(end, Event::Sent { link: folded.link }),
            Admission::Queued => {}
        }
        if let Some(previous) = previous.filter(|_| original.is_none() && trip.members.is_none()) {
            let folded = context.symmetry.fold(trip.from, previous);
            let bytes = bytes as f32 * folded.sources / context.routes.links.get(previous).width as f32;
            self.chunks[number].buffered = Some((folded.link, bytes));
            self.buffer(now, folded.link, bytes);
        }
        false
    }

    /// Changes what waits in the switch at the end of a link. The link pauses while that switch has no room.
    #[inline]
    fn buffer(&mut self, now: Time, number: u32, bytes: f32) {
        let link = &mut self.links[number as usize];
        link.buffered += bytes;
        link.set_paused(link.buffered > self.switch_buffer);
        if let Some(end) = link.start_next(now) {
            self.events.push(end, Event::Sent { link: number });
        }
    }

    fn on_sent(&mut self, now: Time, number: u32, context: &Context) {
        let chunk = self.links[number as usize].finish();
        if let Some((link, bytes)) = self.chunks[chunk].buffered.take() {
            self.buffer(now, link, -bytes);
        }
        if let Some(end) = self.links[number as usize].start_next(now) {
            self.events.push(end, Event::Sent { link: number });
        }
        self.advance(now, chunk, context);
    }

    fn fork(&mut self, now: Time, number: u32, context: &Context) {
        let chunk = self.chunks[number];
        let trip = &context.transfers[chunk.transfer].trip;
        self.chunks[number].copies = trip.targets().len() as u32;
        for &member in trip.targets() {
            let copy = self.chunks.insert(Chunk {
                path: context.routes.to_member(&chunk.path, member),
                target: member,
                stage: if trip.reads { Stage::Memory } else { Stage::Hop(1) },
                original: Some(number),
                ..chunk
            });
            self.advance(now, copy, context);
        }
    }

    fn join(&mut self, now: Time, number: u32, context: &Context) {
        let original = self.chunks[number].original.expect("only a copy joins");
        self.chunks.release(number);
        self.chunks[original].copies -= 1;
        if self.chunks[original].copies == 0 {
            self.advance(now, original, context);
        }
    }

    /// Schedules the return of a chunk's tags, and reports its transfer if it was the last of that.
    #[inline]
    fn finish(&mut self, now: Time, number: u32, context: &Context) {
        let Chunk { transfer: index, ref path, bytes, tags, tag_share, .. } = self.chunks[number];
        let transfer = &context.transfers[index];
        let costs = &context.costs[transfer.cost_entry].path;
        let responder = &self.links[context.symmetry.representative(path.responses()[0]) as usize];
        let response_wait = if responder.is_busy(now) { costs.response_wait } else { Picos(0) };
        let approach = if transfer.trip.reads { approach_time(transfer, context) } else { Picos(0) };
        let since = Time(now.0.saturating_sub(approach.0));

        // The chunk took all its tags when its first byte was issued, so it gives them back with its first response.
        let ports = (path.share * transfer.trip.route.ports as f32).max(1.0);
        let time_of_bytes = picos(bytes as f32 * costs.pair / ports);
        let answered = Time((since + costs.tag_time + response_wait).0.saturating_sub(time_of_bytes.0));
        self.events.push(answered.max(now), Event::Answered { node: transfer.trip.from, tags, share: tag_share });
        self.chunks.release(number);

        let progress = &mut self.progress[index as usize];
        progress.chunks_under_way -= 1;
        if progress.is_issued && progress.chunks_under_way == 0 {
            self.notices.push_back(Notice::Delivered { transfer: index, since, response_wait });
        }
    }
}

/// Returns the stage that follows a chunk's present one.
#[inline]
fn next_stage(chunk: &Chunk, transfer: &Transfer) -> Stage {
    let reads = transfer.trip.reads;
    let is_multicast = transfer.trip.members.is_some();
    let is_copy = chunk.original.is_some();
    match chunk.stage {
        Stage::Pacing if reads => Stage::Requests,
        Stage::Pacing => Stage::Hop(0),
        Stage::Requests => Stage::Approach,
        Stage::Approach if is_multicast => Stage::Fork,
        Stage::Approach => Stage::Memory,
        Stage::Fork if reads => Stage::Hop(1),
        Stage::Memory if reads => Stage::Hop(0),
        Stage::Memory if is_copy => Stage::Join,
        Stage::Hop(0) if is_multicast && reads => Stage::Join,
        Stage::Hop(0) if is_multicast => Stage::Fork,
        Stage::Hop(hop) if usize::from(hop) + 1 < chunk.path.requests().len() => Stage::Hop(hop + 1),
        Stage::Hop(_) if !reads => Stage::Memory,
        Stage::Fork | Stage::Memory | Stage::Hop(_) | Stage::Join | Stage::Done => Stage::Done,
    }
}

/// Returns the time that the requests of a read take to reach the target, which is half of its round trip.
#[inline]
fn approach_time(transfer: &Transfer, context: &Context) -> Picos {
    context.costs[transfer.cost_entry].delays.completed / 2
}

#[inline]
fn picos(time: f32) -> Picos {
    Picos((time + 0.5) as u64)
}

impl Carrier for Chunks {
    fn add(&mut self, _now: Time, number: u32, context: &Context) {
        if self.progress.len() <= number as usize {
            self.progress.resize(number as usize + 1, Progress::default());
        }
        self.progress[number as usize] = Progress::default();
        self.sources.add(number, &context.transfers[number]);
    }

    #[inline]
    fn issue(&mut self, now: Time, node: EndpointId, context: &Context) {
        while let Some(issued) = self.sources.poll(node.into(), context) {
            let IssuedChunk { transfer, path, bytes, tags, tag_share, is_last } = issued;
            let progress = &mut self.progress[transfer as usize];
            progress.chunks_under_way += 1;
            progress.is_issued = is_last;
            if is_last {
                self.notices.push_back(Notice::Issued { transfer });
            }
            let trip = &context.transfers[transfer].trip;
            let chunk = self.chunks.insert(Chunk {
                transfer,
                path: trip.route.paths[usize::from(path)],
                target: trip.to,
                bytes,
                stage: Stage::Pacing,
                started: now,
                tags,
                tag_share,
                buffered: None,
                original: None,
                copies: 0,
            });
            self.advance(now, chunk, context);
            if is_last {
                return;
            }
        }
    }

    #[inline]
    fn next_deadline(&self) -> Time {
        self.events.next_deadline()
    }

    #[inline]
    fn step(&mut self, now: Time, context: &Context) -> bool {
        match self.events.pop_at(now) {
            None => return false,
            Some(Event::Sent { link }) => self.on_sent(now, link, context),
            Some(Event::Resume { chunk }) => self.advance(now, chunk, context),
            Some(Event::Answered { node, tags, share }) => {
                self.sources.release(tags, share);
                self.issue(now, node, context);
            }
        }
        true
    }

    #[inline]
    fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    fn weighs_flags(&self) -> bool {
        true
    }
}
