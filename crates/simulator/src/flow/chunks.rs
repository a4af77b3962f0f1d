//! Moves short transfers in chunks of many transactions, which queue at links and hold their sources' tags.
//!
//! A transfer that is no longer than a few windows never reaches a steady state. What it takes depends on the order in
//! which its source issues, on who else is in the queues at that moment, and on when tags come back. Chunks keep all of
//! that, at a few events each.

mod chunk;
mod link;
mod source;

use std::collections::VecDeque;

use flitwise_base::support::{Pool, prefetch};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use foldhash::HashMap;

use self::chunk::{Chunk, Stage};
use self::link::{Admission, Link, Request, WaitingChunks};
pub use self::source::Grain;
use self::source::{IssuedChunk, Sources};
use super::costs::Place;
use super::event_queue::EventQueue;
use super::routes::Routes;
use super::transfer::{Carrier, Context, Notice, Transfer};
use crate::pod::FlowMethod;

enum Event {
    /// A link has sent a chunk.
    Sent { link: u32 },
    /// A chunk has waited for something other than a link.
    Resume { chunk: u32 },
    /// The responses to a chunk have reached its source.
    Answered { node: EndpointId, tags: u32, share: f32 },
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
    /// The time until which such a pair holds up the ports of each set of tags.
    port_free_at: Vec<Time>,
    /// The bytes from one cable that can wait in a switch.
    switch_buffer: f32,
    /// Whether chunks are too long for it to matter that some paths take longer than others.
    is_coarse: bool,
    chunks: Pool<Chunk>,
    waiting: WaitingChunks,
    /// The number of chunks that each node has issued.
    issued_chunks: Vec<u32>,
    /// The time that responses have taken of each link at the present instant. It is charged once the instant is over,
    /// so that it does not matter which node came first.
    charges: Vec<(u32, Picos)>,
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
            port_free_at: vec![Time::ZERO; 2 * cables],
            switch_buffer,
            is_coarse: grain.coarsening > 1,
            chunks: Pool::new(),
            waiting: WaitingChunks::default(),
            issued_chunks: vec![0; routes.nodes().into()],
            charges: Vec::new(),
            progress: Vec::new(),
            events: EventQueue::new(),
            notices: VecDeque::new(),
        }
    }

    /// Prefetches what the next events need, one level of pointers at each place before their turn. Events leap from
    /// node to node, so a large pod finds nothing in the cache.
    #[inline]
    fn prefetch(&self, context: &Context) {
        match self.events.peek(4) {
            Some(&Event::Sent { link }) => prefetch::whole(&self.links[link as usize]),
            Some(&Event::Answered { node, .. }) => self.sources.prefetch_streams(node.into()),
            _ => {}
        }
        match self.events.peek(2) {
            Some(&Event::Sent { link }) => {
                if let Some(chunk) = self.links[link as usize].prefetch_waiting(&self.waiting) {
                    prefetch::whole(&self.chunks[chunk]);
                }
            }
            Some(&Event::Answered { node, .. }) => self.sources.prefetch_transfers(node.into()),
            _ => {}
        }
        match self.events.peek(0) {
            Some(&Event::Sent { link }) => {
                let Some(chunk) = self.links[link as usize].sending() else { return };
                let Chunk { transfer, path, reads, .. } = &self.chunks[chunk];
                prefetch::whole(&self.progress[*transfer as usize]);
                let way = if *reads { path.responses() } else { path.requests() };
                for &link in &way[1..] {
                    prefetch::whole(&self.links[link as usize]);
                }
            }
            Some(&Event::Answered { node, .. }) => {
                if let Some(transfer) = self.sources.first_transfer(node.into()) {
                    prefetch::whole(&context.transfers[transfer]);
                }
            }
            _ => {}
        }
    }

    /// Takes a chunk through its stages, until it has to wait.
    #[inline]
    fn advance(&mut self, now: Time, number: u32, context: &Context) {
        loop {
            let chunk = &mut self.chunks[number];
            let stage = chunk.take_stage();
            let goes_on_at = match stage {
                Stage::Pacing => self.pace(now, number, context),
                Stage::Approach => {
                    chunk.started = now + chunk.time_on_way;
                    chunk.started
                }
                Stage::Transit => {
                    chunk.started += chunk.time_on_way;
                    now + chunk.time_on_way
                }
                Stage::Memory => self.access_memory(now, number, context),
                Stage::Requests | Stage::Hop(_) if self.cross_link(now, number, stage, context) => now,
                Stage::Requests | Stage::Hop(_) => return,
                Stage::Fork => return self.fork(now, number, context),
                Stage::Join => return self.join(now, number, context),
                Stage::Done => return self.finish(now, number, context),
            };
            if goes_on_at > now {
                self.events.push(goes_on_at, self.chunks[number].serial, Event::Resume { chunk: number });
                return;
            }
        }
    }

    #[inline]
    fn pace(&mut self, now: Time, number: u32, context: &Context) -> Time {
        let chunk = &self.chunks[number];
        let Some(limit) = context.costs[chunk.cost_entry as usize].path.pair_limit else { return now };
        let trip = &context.transfers[chunk.transfer].trip;
        let port_free_at = &mut self.port_free_at[chunk.tags as usize];
        let free_at = self.pair_free_at.entry((trip.from, trip.to, trip.reads)).or_default();
        let time = picos(chunk.bytes * limit.cost / trip.route.ports as f32);
        *free_at = now.max(*port_free_at).max(*free_at) + time;
        let goes_on_at = Time(free_at.0.saturating_sub(limit.burst.0)).max(*port_free_at);
        if limit.blocks_port {
            *port_free_at = goes_on_at;
        }
        goes_on_at
    }

    #[inline]
    fn access_memory(&mut self, now: Time, number: u32, context: &Context) -> Time {
        let Some(cost) = context.memory_cost else { return now };
        let chunk = &self.chunks[number];
        let entry = &context.costs[chunk.cost_entry as usize];
        let time = picos(chunk.bytes * cost * entry.memory_bytes_per_byte());
        let free_at = &mut self.memory_free_at[usize::from(context.symmetry.nodes.representative(chunk.target))];
        *free_at = now.max(chunk.started.max(*free_at) + time);
        *free_at
    }

    /// Asks for the link of a stage. Returns whether the chunk has crossed it at once.
    #[inline]
    fn cross_link(&mut self, now: Time, number: u32, stage: Stage, context: &Context) -> bool {
        let chunk = &self.chunks[number];
        let Chunk { from, ref path, bytes, has_other_targets, .. } = *chunk;
        let hops = path.requests().len();
        let hop = if let Stage::Hop(hop) = stage { usize::from(hop) } else { 0 };
        let is_response = chunk.reads && stage != Stage::Requests;
        let way = if is_response { path.responses() } else { path.requests() };
        let way_back = if is_response { path.requests() } else { path.responses() };
        let place = Place::of(if is_response { hops - 1 - hop } else { hop }, hops);
        let cable = context.routes.links.get(way[hop]);
        let costs = context.costs[chunk.cost_entry as usize].cable(cable.kind, place);
        let bytes_on_cable = bytes / cable.width as f32;

        // The requests of a read have queued at the source's own link already.
        if stage != Stage::Requests && !(is_response && place == Place::Source) {
            let back = context.symmetry.fold(from, way_back[hops - 1 - hop]);
            let cost = costs.reverse.when(has_other_targets, true);
            self.charges.push((back.link, picos(bytes_on_cable * cost * back.sources)));
        }

        // A switch keeps a queue for each link that leads into it, and for each class of traffic.
        let previous = hop.checked_sub(1).map(|previous| way[previous]);
        let ingress = previous.map_or(0, |previous| u64::from(previous + 1) << 32 | u64::from(way[hop]) << 2);
        let key = ingress | u64::from(is_response) << 1 | u64::from(chunk.is_apart);
        let folded = context.symmetry.fold(from, way[hop]);
        let link = &mut self.links[folded.link as usize];
        let is_shared = if place == Place::Source { has_other_targets } else { link.is_shared(key) };
        let cost = if stage == Stage::Requests { costs.reverse } else { costs.payload };
        let time = bytes_on_cable * cost.when(is_shared, has_other_targets);
        let request = Request {
            time: picos(time * folded.sources),
            turn_time: picos(time),
            not_before: chunk.started,
            serial: chunk.serial,
        };
        match link.admit(now, number, key, request, &mut self.waiting) {
            Admission::Passed => return true,
            Admission::Sending(end) => self.events.push(end, request.serial, Event::Sent { link: folded.link }),
            Admission::Queued => {}
        }
        if let Some(previous) = previous.filter(|_| !chunk.is_multicast) {
            let folded = context.symmetry.fold(from, previous);
            let bytes = bytes * folded.sources / context.routes.links.get(previous).width as f32;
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
        link.is_paused = link.buffered > self.switch_buffer;
        if let Some((end, serial)) = link.start_next(now, &self.waiting) {
            self.events.push(end, serial, Event::Sent { link: number });
        }
    }

    fn on_sent(&mut self, now: Time, number: u32, context: &Context) {
        let chunk = self.links[number as usize].finish();
        if let Some((link, bytes)) = self.chunks[chunk].buffered.take() {
            self.buffer(now, link, -bytes);
        }
        if let Some((end, serial)) = self.links[number as usize].start_next(now, &self.waiting) {
            self.events.push(end, serial, Event::Sent { link: number });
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
        let Chunk { transfer: index, serial, cost_entry, from, ref path, bytes, time_on_way, tags, tag_share, .. } =
            self.chunks[number];
        let costs = &context.costs[cost_entry as usize].path;
        let responder = &self.links[context.symmetry.representative(path.responses()[0]) as usize];
        let response_wait = responder.response_wait(now, costs.response_wait);
        let since = Time(now.0.saturating_sub(time_on_way.0));

        // The chunk took all its tags when its first byte was issued, so it gives them back with its first response.
        let time_of_bytes = costs.time_of_bytes(bytes / context.routes.links.get(path.requests()[0]).width as f32);
        let answered = Time((since + costs.tag_time + response_wait).0.saturating_sub(time_of_bytes.0));
        self.events.push(answered.max(now), serial, Event::Answered { node: from, tags, share: tag_share });
        self.chunks.release(number);

        let progress = &mut self.progress[index as usize];
        progress.chunks_under_way -= 1;
        if progress.is_issued && progress.chunks_under_way == 0 {
            self.notices.push_back(Notice::Delivered { transfer: index, since, response_wait });
        }
    }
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
        let transfer = &context.transfers[number];
        self.sources.add(number, transfer, &context.costs[transfer.cost_entry]);
    }

    #[inline]
    fn issue(&mut self, now: Time, node: EndpointId, context: &Context) {
        while let Some(issued) = self.sources.poll(node.into()) {
            let IssuedChunk { transfer, path, bytes, tags, tag_share, is_last } = issued;
            let progress = &mut self.progress[transfer as usize];
            progress.chunks_under_way += 1;
            progress.is_issued = is_last;
            if is_last {
                self.notices.push_back(Notice::Issued { transfer });
            }
            let &Transfer { ref trip, cost_entry, is_apart, has_other_targets, .. } = &context.transfers[transfer];
            let entry = &context.costs[cost_entry];
            let path = trip.route.paths[usize::from(path)];
            // The requests of a read take half of its round trip.
            let time_on_way = match trip.reads {
                true => entry.delays.completed / 2,
                false if trip.members.is_some() || self.is_coarse || path.requests().len() == 1 => Picos(0),
                false => entry.transit,
            };
            let serial = &mut self.issued_chunks[usize::from(node)];
            *serial = serial.wrapping_add(1);
            let chunk = self.chunks.insert(Chunk {
                transfer,
                serial: *serial,
                cost_entry: cost_entry as u32,
                from: trip.from,
                target: trip.to,
                reads: trip.reads,
                is_multicast: trip.members.is_some(),
                is_apart,
                has_other_targets,
                path,
                bytes: bytes as f32,
                time_on_way,
                stage: Stage::Pacing,
                started: now,
                tags,
                tag_share,
                buffered: None,
                original: None,
                copies: 0,
            });
            prefetch::after(&self.chunks[chunk]);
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
        let Some(event) = self.events.pop_at(now) else { return false };
        self.prefetch(context);
        match event {
            Event::Sent { link } => self.on_sent(now, link, context),
            Event::Resume { chunk } => self.advance(now, chunk, context),
            Event::Answered { node, tags, share } => {
                self.sources.release(tags, share);
                self.issue(now, node, context);
            }
        }
        true
    }

    #[inline]
    fn settle(&mut self, _now: Time, _context: &Context) {
        for (link, time) in self.charges.drain(..) {
            self.links[link as usize].charge(time);
        }
    }

    #[inline]
    fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    fn method(&self) -> FlowMethod {
        FlowMethod::Chunks
    }
}
