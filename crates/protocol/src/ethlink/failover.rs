//! The source's side of failover: which ports lead to each peer, and what must be reissued when one stops doing so.
//!
//! With failover, the tag on the wire is not the accelerator's. It counts the transactions to one peer, so that the
//! peer can recognise one that it has seen before.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use flitwise_base::support::{PeerMap, mix};
use flitwise_base::transaction::{EndpointId, Request, Response};
use flitwise_base::units::Time;

use super::events::Event;
use super::frame::Format;
use crate::ethernet::{Bridge, Command, bridge};

/// The largest distance from the oldest outstanding tag to the newest, which is all that `Command::span` can express.
const MAX_TAG_SPAN: usize = 1 << 15;
/// Traffic is rerouted by pages. No cache line is larger, so all accesses to a line take the same port.
const PAGE: u64 = 4096;

/// A set of ports, with a bit for each.
type PortSet = u128;

/// Chooses one of the `working` ports for an access whose own port does not lead to its peer. Rendezvous hashing keeps
/// a page on the same detour, whichever other ports fail. With `pinned`, all of a peer's pages take one detour.
pub fn detour(peer: EndpointId, address: u64, pinned: bool, working: PortSet) -> Option<u8> {
    let page = if pinned { 0 } else { address / PAGE };
    let weight = |port: &u8| mix(mix(page) ^ u64::from(*port) ^ u64::from(peer) << 8);
    let candidates = 0..(PortSet::BITS - working.leading_zeros()) as u8;
    candidates.filter(|port| working >> port & 1 == 1).max_by_key(weight)
}

/// Chooses a working port for each request, and reissues the outstanding requests when their port fails.
///
/// The stack passes in requests, responses and news of ports as they occur. After any of those, it calls `release` if
/// `may_release` holds.
pub struct Failover {
    all_ports: PortSet,
    /// Whether all traffic to one peer must use one port.
    pinned: bool,
    /// The ports of this stack that have lost their signal.
    local_down: PortSet,
    peers: PeerMap<PeerState>,
    /// The counter of the latest switch event, for each peer and port.
    event_counters: BTreeMap<(EndpointId, u8), u16>,
    /// The tag on the wire of each transaction, indexed by the accelerator's tag.
    wire_tags: Vec<u32>,
    /// The number of times that traffic to a peer was moved off a port.
    pub failovers: u64,
    /// The number of times that a transaction was reissued.
    pub reissued: u64,
    /// The number of reissued transactions that are still outstanding.
    pub unanswered: u64,
    /// The peers from which a response is being held until older transactions have completed.
    with_early_responses: BTreeSet<EndpointId>,
    /// Whether a transaction to one of those peers has completed or moved since the last `release`.
    may_release: bool,
}

/// What becomes of a response that has arrived.
pub enum Arrival {
    /// The response completes its transaction. It now has the accelerator's tag.
    Deliver(Response),
    /// The response has overtaken those to older transactions, and is held until they have completed.
    Early,
    /// The response answers a copy of the request that has been abandoned.
    Stale,
}

#[derive(Default)]
struct PeerState {
    /// The transactions by their tag on the wire, from `first_tag` on. A completed one is `None`.
    open: VecDeque<Option<Outstanding>>,
    first_tag: u32,
    /// The ports on which a switch has reported the peer as down.
    reported_down: PortSet,
    /// The ports on which a connection to the peer has failed.
    failed: PortSet,
    /// The ports that are not used. A port returns to use only when nothing is outstanding, because a new request on it
    /// could overtake an older one.
    avoided: PortSet,
    /// The requests that wait for a port to return to use, or for the span of tags to shrink.
    held: VecDeque<Request>,
}

struct Outstanding {
    /// The accelerator's tag.
    tag: u16,
    /// The port that the accelerator chose.
    home_port: u8,
    /// The port on which the request was last sent.
    port: u8,
    vc: u8,
    command: Command,
    early_response: Option<Box<Response>>,
}

impl PeerState {
    /// Whether the response to the transaction at `index` must wait, because an older transaction that was reissued on
    /// the same port and VC is still outstanding. A link that comes back can deliver a response from before it went
    /// down, ahead of the repeated responses to older transactions.
    fn must_wait(&self, index: usize) -> bool {
        let Some(Some(this)) = self.open.get(index) else { return false };
        let is_ahead = |older: &Outstanding| older.command.reissued && older.port == this.port && older.vc == this.vc;
        this.command.reissued && self.open.range(..index).flatten().any(is_ahead)
    }
}

impl Failover {
    pub fn new(ports: usize, pinned: bool) -> Self {
        assert!((1..=PortSet::BITS as usize).contains(&ports), "a stack cannot fail over among {ports} ports");
        Self {
            all_ports: PortSet::MAX >> (PortSet::BITS as usize - ports),
            pinned,
            local_down: 0,
            peers: PeerMap::default(),
            event_counters: BTreeMap::new(),
            wire_tags: Vec::new(),
            failovers: 0,
            reissued: 0,
            unanswered: 0,
            with_early_responses: BTreeSet::new(),
            may_release: false,
        }
    }

    #[inline(never)]
    pub fn request(&mut self, now: Time, request: Request, bridge: &mut Bridge<Format>) {
        let target = request.access.target;
        self.peers.entry(target).held.push_back(request);
        self.reroute_and_send(now, target, bridge);
    }

    /// Handles a response that has arrived from peer `from` on `port`. `tag` is its tag on the wire.
    pub fn on_response(
        &mut self,
        now: Time,
        from: EndpointId,
        port: u8,
        tag: u32,
        response: Response,
        bridge: &mut Bridge<Format>,
    ) -> Arrival {
        let peer = self.peers.entry(from);
        let index = tag.wrapping_sub(peer.first_tag) as usize;
        if peer.must_wait(index)
            && let Some(open) = peer.open[index].as_mut().filter(|open| open.port == port)
        {
            open.early_response = Some(Box::new(Response { tag: open.tag, ..response }));
            self.with_early_responses.insert(from);
            return Arrival::Early;
        }
        let Some(tag) = self.close(from, tag, |open| open.port == port) else { return Arrival::Stale };
        self.reroute_and_send(now, from, bridge);
        Arrival::Deliver(Response { tag, ..response })
    }

    /// Whether [`release`](Self::release) may have anything to return.
    pub fn may_release(&self) -> bool {
        self.may_release
    }

    /// Returns the early responses that need not wait any longer, in order.
    pub fn release(&mut self, now: Time, bridge: &mut Bridge<Format>) -> Vec<Response> {
        let mut released = Vec::new();
        for id in std::mem::take(&mut self.with_early_responses) {
            let peer = self.peers.entry(id);
            let has_response = |open: &&Outstanding| open.early_response.is_some();
            let early = Vec::from_iter(peer.open.iter().flatten().filter(has_response).map(|open| open.command.tag));
            for tag in early {
                let peer = self.peers.entry(id);
                let index = tag.wrapping_sub(peer.first_tag) as usize;
                if peer.must_wait(index) {
                    self.with_early_responses.insert(id);
                    continue;
                }
                if let Some(open) = &mut peer.open[index]
                    && let Some(response) = open.early_response.take()
                {
                    released.push(*response);
                }
                self.close(id, tag, |_| true);
            }
            self.reroute_and_send(now, id, bridge);
        }
        self.may_release = false;
        released
    }

    /// Drops a transaction that the accelerator has failed.
    pub fn forget(&mut self, now: Time, tag: u16, target: EndpointId, bridge: &mut Bridge<Format>) {
        self.peers.entry(target).held.retain(|request| request.access.tag != tag);
        if let Some(&wire_tag) = self.wire_tags.get(usize::from(tag)) {
            self.close(target, wire_tag, |open| open.tag == tag);
        }
        self.reroute_and_send(now, target, bridge);
    }

    /// Ends the transaction with this tag on the wire, if `is_meant` accepts it, and returns the accelerator's tag.
    fn close(&mut self, peer: EndpointId, tag: u32, is_meant: impl Fn(&mut Outstanding) -> bool) -> Option<u16> {
        let PeerState { open, first_tag, .. } = self.peers.entry(peer);
        let closed = open.get_mut(tag.wrapping_sub(*first_tag) as usize)?.take_if(is_meant)?;
        while open.pop_front_if(|oldest| oldest.is_none()).is_some() {
            *first_tag = first_tag.wrapping_add(1);
        }
        self.unanswered -= u64::from(closed.command.reissued);
        Some(closed.tag)
    }

    /// Handles a switch event that has arrived on `port`, unless a newer one has arrived before it.
    pub fn on_event(&mut self, now: Time, port: u8, event: Event, bridge: &mut Bridge<Format>) {
        let last = self.event_counters.entry((event.gpu, port)).or_insert(event.counter);
        if event.counter.wrapping_sub(*last).cast_signed() >= 0 {
            *last = event.counter;
            let peer = self.peers.entry(event.gpu);
            if event.up {
                peer.reported_down &= !(1 << port);
                peer.failed &= !(1 << port);
            } else {
                peer.reported_down |= 1 << port;
            }
            self.reroute_and_send(now, event.gpu, bridge);
        }
    }

    /// Handles one of the stack's ports going down or coming up. A port that was down has missed switch events, so what
    /// it had heard before is forgotten.
    pub fn on_local_port(&mut self, now: Time, port: u8, up: bool, bridge: &mut Bridge<Format>) {
        let bit = 1 << port;
        let was_down = self.local_down & bit;
        self.local_down = if up { self.local_down & !bit } else { self.local_down | bit };
        self.update_all_peers(now, bridge, |peer| {
            peer.reported_down &= !was_down;
            peer.failed &= !was_down;
        });
    }

    /// Handles fabric-manager recovery, after which failed connections are tried again.
    pub fn recover(&mut self, now: Time, bridge: &mut Bridge<Format>) {
        self.update_all_peers(now, bridge, |peer| peer.failed = 0);
    }

    /// Handles the failure of the connection to a peer on `port`. Returns whether another port leads to that peer.
    pub fn on_failed_connection(&mut self, now: Time, id: EndpointId, port: u8, bridge: &mut Bridge<Format>) -> bool {
        let peer = self.peers.entry(id);
        peer.failed |= 1 << port;
        let has_port = peer.failed | peer.reported_down | self.local_down != self.all_ports;
        self.reroute_and_send(now, id, bridge);
        has_port
    }

    fn update_all_peers(&mut self, now: Time, bridge: &mut Bridge<Format>, change: impl Fn(&mut PeerState)) {
        for id in self.peers.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            change(self.peers.entry(id));
            self.reroute_and_send(now, id, bridge);
        }
    }

    /// Moves a peer's traffic off the ports that no longer lead to it, unless none does. Then sends the held requests
    /// that may go.
    fn reroute_and_send(&mut self, now: Time, id: EndpointId, bridge: &mut Bridge<Format>) {
        self.may_release |= self.with_early_responses.contains(&id);
        let Self { all_ports, pinned, .. } = *self;
        let peer = self.peers.entry(id);
        let down = peer.reported_down | peer.failed | self.local_down;
        let should_avoid = if down == all_ports { peer.avoided } else { down };
        let lost = should_avoid & !peer.avoided;
        peer.avoided =
            if peer.open.is_empty() || peer.avoided | lost == all_ports { should_avoid } else { peer.avoided | lost };
        let avoided = peer.avoided;
        let choose = |home_port: u8, address: u64| {
            if avoided >> home_port & 1 == 0 {
                return home_port;
            }
            detour(id, address, pinned, all_ports & !avoided).unwrap_or(home_port)
        };

        if lost != 0 {
            self.failovers += 1;
            for (port, endpoint) in bridge.endpoints.iter_mut().enumerate() {
                if lost >> port & 1 == 1 {
                    for request_vc in [0, bridge::COPY_VC] {
                        endpoint.reset_connection(now, id, request_vc.into());
                    }
                }
            }
            for open in peer.open.iter_mut().flatten().filter(|open| lost >> open.port & 1 == 1) {
                if !open.command.reissued {
                    open.command.reissued = true;
                    self.unanswered += 1;
                }
                self.reissued += 1;
                open.port = choose(open.home_port, open.command.address);
                bridge.send(now, open.port, id, open.vc, open.command.clone());
            }
        }
        while let Some(request) = peer.held.pop_front_if(|_| avoided == should_avoid && peer.open.len() < MAX_TAG_SPAN)
        {
            let tag = request.access.tag;
            let home_port = request.access.port;
            let span = (peer.open.len() + 1).next_power_of_two();
            let (vc, command) = bridge.command(request);
            let command = Command {
                tag: peer.first_tag.wrapping_add(peer.open.len() as u32),
                span: span.ilog2() as u8,
                ..command
            };
            self.wire_tags.resize(self.wire_tags.len().max(usize::from(tag) + 1), 0);
            self.wire_tags[usize::from(tag)] = command.tag;
            let port = choose(home_port, command.address);
            bridge.send(now, port, id, vc, command.clone());
            peer.open.push_back(Some(Outstanding { tag, home_port, port, vc, command, early_response: None }));
        }
    }
}
