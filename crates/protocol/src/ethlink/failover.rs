//! The source's side of failover: which ports lead to each peer, and what must be issued again when one no longer does.
//!
//! A tag then counts the transactions to one peer, so that the peer can tell one that it has seen before.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::events::Event;
use super::frame::Format;
use crate::ethernet::{Bridge, Command, bridge};
use flitwise_base::support::{PeerMap, mix};
use flitwise_base::transaction::{EndpointId, Request, Response};
use flitwise_base::units::Time;

/// From the oldest open tag to the newest. `Command::span` can say no more.
const MAX_OPEN: usize = 1 << 15;
/// No line is larger, so all of one keeps to one detour.
const PAGE: u64 = 4096;

/// A bit for each port.
type Ports = u128;

pub struct Failover {
    all: Ports,
    /// Whether all that goes to one peer must keep to one port.
    pinned: bool,
    own_down: Ports,
    peers: PeerMap<Peer>,
    /// By peer and port, the counter of the last event.
    counters: BTreeMap<(EndpointId, u8), u16>,
    /// By the accelerator's tag.
    tags: Vec<u32>,
    pub failovers: u64,
    pub reissued: u64,
    /// Of those, the ones that are still open.
    pub unanswered: u64,
    /// The peers of which some response is kept until older transactions have ended.
    with_early_responses: BTreeSet<EndpointId>,
    /// Whether a transaction to one of those has ended or moved since they were last looked at.
    may_release: bool,
}

/// What becomes of a response that has arrived.
pub enum Arrival {
    Deliver(Response),
    /// It has passed the responses to older transactions, and is kept until those have ended.
    Early,
    /// It answers a copy that has been given up.
    Stale,
}

#[derive(Default)]
struct Peer {
    /// From the tag `first` on.
    open: VecDeque<Option<Open>>,
    first: u32,
    /// Those that a switch has said are down, and those on which a connection has failed.
    reported: Ports,
    failed: Ports,
    /// Those that are not used. One is used again only when nothing is open, or the new could pass the old.
    avoided: Ports,
    held: VecDeque<Request>,
}

struct Open {
    tag: u16,
    /// The port that the accelerator chose, and the one that it last left by.
    home: u8,
    port: u8,
    vc: u8,
    command: Command,
    early_response: Option<Box<Response>>,
}

impl Peer {
    /// Whether an older transaction that was issued again by the same port and VC is still open. A link that comes back
    /// can deliver an answer from before it went down, ahead of the repeated answers to those.
    fn must_wait(&self, place: usize) -> bool {
        let Some(Some(own)) = self.open.get(place) else { return false };
        let is_ahead = |older: &Open| older.command.reissued && (older.port, older.vc) == (own.port, own.vc);
        own.command.reissued && self.open.range(..place).flatten().any(is_ahead)
    }
}

impl Failover {
    pub fn new(ports: usize, pinned: bool) -> Self {
        let (own_down, peers, counters, tags, failovers, reissued, unanswered) = Default::default();
        Self {
            all: Ports::MAX >> (128 - ports),
            pinned,
            own_down,
            peers,
            counters,
            tags,
            failovers,
            reissued,
            unanswered,
            with_early_responses: BTreeSet::new(),
            may_release: false,
        }
    }

    #[inline(never)]
    pub fn request(&mut self, now: Time, request: Request, bridge: &mut Bridge<Format>) {
        let target = request.access.target;
        self.peers.entry(target).held.push_back(request);
        self.review(now, target, bridge);
    }

    pub fn on_response(
        &mut self,
        now: Time,
        (from, port): (EndpointId, u8),
        tag: u32,
        response: Response,
        bridge: &mut Bridge<Format>,
    ) -> Arrival {
        let peer = self.peers.entry(from);
        let place = tag.wrapping_sub(peer.first) as usize;
        if peer.must_wait(place)
            && let Some(open) = peer.open[place].as_mut().filter(|open| open.port == port)
        {
            open.early_response = Some(Box::new(Response { tag: open.tag, ..response }));
            self.with_early_responses.insert(from);
            return Arrival::Early;
        }
        let Some(tag) = self.close(from, tag, |open| open.port == port) else { return Arrival::Stale };
        self.review(now, from, bridge);
        Arrival::Deliver(Response { tag, ..response })
    }

    /// Whether [`release`](Self::release) may have anything to give.
    pub fn may_release(&self) -> bool {
        self.may_release
    }

    /// Gives the early responses whose turn has come, in order.
    pub fn release(&mut self, now: Time, bridge: &mut Bridge<Format>) -> Vec<Response> {
        let mut released = Vec::new();
        for id in std::mem::take(&mut self.with_early_responses) {
            let peer = self.peers.entry(id);
            let has_response = |open: &&Open| open.early_response.is_some();
            let tags = Vec::from_iter(peer.open.iter().flatten().filter(has_response).map(|open| open.command.tag));
            for tag in tags {
                let peer = self.peers.entry(id);
                let place = tag.wrapping_sub(peer.first) as usize;
                if peer.must_wait(place) {
                    self.with_early_responses.insert(id);
                    continue;
                }
                released.extend(peer.open[place].as_mut().and_then(|open| open.early_response.take()).map(|own| *own));
                self.close(id, tag, |_| true);
            }
            self.review(now, id, bridge);
        }
        self.may_release = false;
        released
    }

    pub fn forget(&mut self, now: Time, tag: u16, target: EndpointId, bridge: &mut Bridge<Format>) {
        self.peers.entry(target).held.retain(|request| request.access.tag != tag);
        self.tags.get(usize::from(tag)).copied().and_then(|own| self.close(target, own, |open| open.tag == tag));
        self.review(now, target, bridge);
    }

    /// Gives the accelerator's tag.
    fn close(&mut self, peer: EndpointId, tag: u32, is_meant: impl Fn(&mut Open) -> bool) -> Option<u16> {
        let Peer { open, first, .. } = self.peers.entry(peer);
        let closed = open.get_mut(tag.wrapping_sub(*first) as usize)?.take_if(is_meant)?;
        while open.pop_front_if(|oldest| oldest.is_none()).is_some() {
            *first = first.wrapping_add(1);
        }
        self.unanswered -= u64::from(closed.command.reissued);
        Some(closed.tag)
    }

    pub fn on_event(&mut self, now: Time, port: u8, event: Event, bridge: &mut Bridge<Format>) {
        let last = self.counters.entry((event.gpu, port)).or_insert(event.counter);
        if event.counter.wrapping_sub(*last).cast_signed() >= 0 {
            *last = event.counter;
            let peer = self.peers.entry(event.gpu);
            (peer.reported, peer.failed) = match event.up {
                true => (peer.reported & !(1 << port), peer.failed & !(1 << port)),
                false => (peer.reported | 1 << port, peer.failed),
            };
            self.review(now, event.gpu, bridge);
        }
    }

    /// A port that was down has missed events, so what it had heard no longer counts.
    pub fn on_own_port(&mut self, now: Time, port: u8, up: bool, bridge: &mut Bridge<Format>) {
        let (bit, was_down) = (1 << port, self.own_down & 1 << port);
        self.own_down = if up { self.own_down & !bit } else { self.own_down | bit };
        self.review_all(now, bridge, |peer| {
            (peer.reported, peer.failed) = (peer.reported & !was_down, peer.failed & !was_down)
        });
    }

    pub fn recover(&mut self, now: Time, bridge: &mut Bridge<Format>) {
        self.review_all(now, bridge, |peer| peer.failed = 0);
    }

    /// Says whether another port leads to the peer.
    pub fn on_failed_connection(&mut self, now: Time, id: EndpointId, port: u8, bridge: &mut Bridge<Format>) -> bool {
        let peer = self.peers.entry(id);
        peer.failed |= 1 << port;
        let has_port = peer.failed | peer.reported | self.own_down != self.all;
        self.review(now, id, bridge);
        has_port
    }

    fn review_all(&mut self, now: Time, bridge: &mut Bridge<Format>, change: impl Fn(&mut Peer)) {
        for id in self.peers.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            change(self.peers.entry(id));
            self.review(now, id, bridge);
        }
    }

    /// Leaves the ports that no longer lead to a peer, unless none does, and sends what may go.
    fn review(&mut self, now: Time, id: EndpointId, bridge: &mut Bridge<Format>) {
        self.may_release |= self.with_early_responses.contains(&id);
        let (all, pinned, peer) = (self.all, self.pinned, self.peers.entry(id));
        let wanted =
            Some(peer.reported | peer.failed | self.own_down).filter(|&down| down != all).unwrap_or(peer.avoided);
        let lost = wanted & !peer.avoided;
        peer.avoided = if peer.open.is_empty() || peer.avoided | lost == all { wanted } else { peer.avoided | lost };
        let avoided = peer.avoided;
        let choose = |home: u8, address: u64| {
            let page = if pinned { 0 } else { address / PAGE };
            let weight = |port: &u8| mix(mix(page) ^ u64::from(*port) ^ u64::from(id) << 8);
            let detour = || (0..128).filter(|port| (all & !avoided) >> port & 1 == 1).max_by_key(weight);
            if avoided >> home & 1 == 0 { home } else { detour().unwrap_or(home) }
        };

        if lost != 0 {
            self.failovers += 1;
            for (_, endpoint) in bridge.endpoints.iter_mut().enumerate().filter(|(port, _)| lost >> port & 1 == 1) {
                [0, bridge::COPY_VC].into_iter().for_each(|vc| endpoint.sever(now, id, vc.into()));
            }
            for open in peer.open.iter_mut().flatten().filter(|open| lost >> open.port & 1 == 1) {
                self.unanswered += u64::from(!std::mem::replace(&mut open.command.reissued, true));
                (open.port, self.reissued) = (choose(open.home, open.command.address), self.reissued + 1);
                bridge.send(now, open.port, id, open.vc, open.command.clone());
            }
        }
        while let Some(request) = peer.held.pop_front_if(|_| avoided == wanted && peer.open.len() < MAX_OPEN) {
            let ((tag, home), span) =
                ((request.access.tag, request.access.port), (peer.open.len() + 1).next_power_of_two());
            let (vc, command) = bridge.command(request);
            let command =
                Command { tag: peer.first.wrapping_add(peer.open.len() as u32), span: span.ilog2() as u8, ..command };
            self.tags.resize(self.tags.len().max(usize::from(tag) + 1), 0);
            self.tags[usize::from(tag)] = command.tag;
            let port = choose(home, command.address);
            bridge.send(now, port, id, vc, command.clone());
            peer.open.push_back(Some(Open { tag, home, port, vc, command, early_response: None }));
        }
    }
}
