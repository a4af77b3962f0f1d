//! An IO die, with the compute die's side of its interfaces. It converts transactions to AXI bursts and back.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use flitwise_base::support::{PeerMap, mix, prefetch};
use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Operator, Request, Response, Status};
use flitwise_base::units::Time;

use super::atomic;
use super::axi::{self, Admitted, Interface};
use super::constants::{PAGE, request_vc, response_vc};
use super::flits::{Channel, DECERR, Flits, SLVERR};
use super::header::Format;
use super::ucie::{Arbiter, Crossed, UcieDirection};
use crate::ethernet::{Endpoint, Message, NetworkHeader, Packet, Pdu, Record};
use crate::{CLASSES, Counter, Counters, Health, Host, PortCounters, PortFault, PortManagement, Stack};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The three interfaces: DAXI, CAXI and APB.
    pub interfaces: [axi::Config; 3],
    /// The base-2 logarithm of the size of a beat.
    pub beat_log2: u8,
    /// Whether the Flow Entropy differs from page to page.
    pub entropy: bool,
    /// The weight of each VC on the way out of the compute die.
    pub weights: [u8; CLASSES],
    /// The outbound and the inbound direction of UCIe. Their delays include those of PAXI, the AXI bridge.
    pub ucie: [UcieDirection; 2],
}

/// A burst on its way over UCIe to the IO die.
struct Outbound {
    port: u8,
    destination: EndpointId,
    flits: Flits,
}

/// A packet on its way over UCIe to the compute die, which it crosses whole.
struct Inbound {
    arrives: Time,
    port: u8,
    route: NetworkHeader,
    pdu: Arc<Pdu<Flits>>,
}

/// What the packets of one write burst have in common. W has no ID, so its beats find their AW by this.
#[derive(Clone, Copy, PartialEq, Eq)]
struct WritePath {
    port: u8,
    vc: u8,
    entropy: u8,
}

/// A write burst that waits for more beats.
struct PartialWrite {
    path: WritePath,
    burst: Flits,
}

/// ETH-X's stack. The calling order is that of [`Stack`].
pub struct Die {
    id: EndpointId,
    /// The base-2 logarithm of the size of a beat.
    beat: u8,
    entropy: bool,
    interfaces: [Interface; 3],
    outbound: Arbiter<Outbound>,
    ports: Vec<Endpoint<Format>>,
    inbound_hop: UcieDirection,
    inbound: VecDeque<Inbound>,
    /// The incomplete writes from each source.
    writes: PeerMap<Vec<PartialWrite>>,
    /// The data that has arrived for each incomplete read, by tag, in runs that carry data values.
    reads: HashMap<u16, Vec<u8>>,
    /// The number of flits and bursts that were dropped because a loss left them incomplete or unmatched.
    stray_flits: u64,
    /// The time when `inbound` or a port next needs `advance`.
    wake_at: Time,
    /// The time when the first port is free to send.
    free_at: Time,
}

/// Returns the index of the interface that an engine uses. Cores and the copy engine share DAXI.
fn interface_of(engine: Engine) -> usize {
    match engine {
        Engine::Cores | Engine::Copy => 0,
        Engine::Control => 1,
        Engine::Management => 2,
    }
}

/// Returns the engine whose requests or responses travel on a VC.
fn engine_of(vc: u8) -> Engine {
    match vc / 2 {
        0 => Engine::Cores,
        1 => Engine::Copy,
        2 => Engine::Control,
        _ => Engine::Management,
    }
}

/// Refines `write`, the plain write of a whole `burst`, into the atomic or the partial write that the burst asks for.
/// Returns `None` if the model has no such access.
#[inline(always)]
pub fn as_write(mut write: Request, burst: &Flits) -> Option<Request> {
    if burst.code != 0 {
        let access = &mut write.access;
        let (op, operator) = atomic::parse(burst.code)?;
        access.op = op;
        access.operator = operator;
        access.len /= access.operator.operands() as u16;
        write.data = atomic::convert(access, write.data);
    } else if burst.masked {
        if burst.beats() != 1 {
            return None;
        }
        write.access.operator = Operator::Masked;
    }
    Some(write)
}

/// Returns the Flow Entropy of an access. It is the same for accesses that must stay in order: those of one kind, by
/// one interface, to one page.
#[inline(always)]
pub fn flow_entropy(access: &Access, is_enabled: bool) -> u8 {
    let kind = 2 * interface_of(access.engine) as u64 + u64::from(access.op.sends_data());
    let page = if access.engine == Engine::Management { 0 } else { access.address / PAGE };
    if is_enabled { mix(page << 3 | kind) as u8 } else { 0 }
}

impl Die {
    pub fn new(id: EndpointId, config: Config, ports: Vec<Endpoint<Format>>) -> Self {
        let [outbound_hop, inbound_hop] = config.ucie;
        Self {
            id,
            beat: config.beat_log2,
            entropy: config.entropy,
            interfaces: config.interfaces.map(Interface::new),
            outbound: Arbiter::new(outbound_hop, config.weights),
            ports,
            inbound_hop,
            inbound: VecDeque::new(),
            writes: PeerMap::default(),
            reads: HashMap::new(),
            stray_flits: 0,
            wake_at: Time::NEVER,
            free_at: Time::ZERO,
        }
    }

    #[inline(always)]
    fn send(&mut self, now: Time, vc: u8, port: u8, destination: EndpointId, flits: Flits) {
        self.outbound.push(now, vc, flits.size(), Outbound { port, destination, flits });
    }

    /// Sends a request as an AXI burst or an APB access.
    #[inline(always)]
    fn issue(&mut self, now: Time, Admitted { request, id, entropy }: Admitted) {
        let Request { access, data, sideband } = request;
        let Access { op, target, address, len, engine, port, .. } = access;
        let (channel, code) = match op {
            Op::Read if engine == Engine::Management => (Channel::ApbRead, 0),
            _ if engine == Engine::Management => (Channel::ApbWrite, 0),
            Op::Read => (Channel::ReadAddress, 0),
            Op::Atomic | Op::AtomicNoReturn => (Channel::WriteAddress, atomic::code(&access)),
            _ => (Channel::WriteAddress, 0),
        };
        let head = Flits { id, code, address, len, entropy, ..Flits::new(channel, self.beat, sideband) };
        let flits = match channel {
            Channel::WriteAddress if code == 0 => {
                Flits { masked: access.operator == Operator::Masked, ..head }.carrying(address, len, data)
            }
            Channel::WriteAddress => {
                let (window, len) = atomic::window(&access);
                head.carrying(window, len, atomic::convert(&access, data))
            }
            Channel::ApbWrite => Flits { bytes: len, data, ..head },
            _ => head,
        };
        self.send(now, request_vc(engine), port, target, flits);
    }

    #[inline(always)]
    fn issue_held(&mut self, now: Time) {
        for interface in 0..self.interfaces.len() {
            while self.interfaces[interface].is_holding()
                && let Some(admitted) = self.interfaces[interface].poll()
            {
                self.issue(now, admitted);
            }
        }
    }

    /// Hands the flits of one packet to the compute die.
    #[inline(always)]
    fn deliver(
        &mut self,
        port: u8,
        route: NetworkHeader,
        pdu: &Pdu<Flits>,
        host: &mut impl Host<Packet<Message<Flits>>>,
    ) {
        let engine = engine_of(route.class);
        let target = self.id;
        let path = WritePath { port, vc: route.class, entropy: route.entropy };
        let request = |op, flits: &Flits, len, data| {
            let access = Access { engine, port, ..Access::new(op, route.source, target, flits.id, flits.address, len) };
            Request { access, data, sideband: flits.sideband.after(route.delays) }
        };
        let write = |flits: &Flits| as_write(request(Op::Write, flits, flits.bytes, flits.operands()), flits);
        for flits in &pdu.records {
            match flits.channel {
                Channel::ReadAddress => host.request(request(Op::Read, flits, flits.len, None)),
                Channel::WriteAddress => {
                    // If a burst on this path is still incomplete, its last beat has been lost.
                    let writes = self.writes.entry(route.source);
                    if let Some(index) = writes.iter().position(|partial| partial.path == path) {
                        writes.swap_remove(index);
                        self.stray_flits += 1;
                    }
                    if !flits.last {
                        writes.push(PartialWrite { path, burst: flits.clone() });
                    } else if let Some(write) = write(flits) {
                        host.request(write);
                    } else {
                        self.stray_flits += 1;
                    }
                }
                Channel::WriteData => {
                    let writes = self.writes.entry(route.source);
                    let is_continued = |partial: &PartialWrite| partial.path == path && partial.burst.id == flits.id;
                    let Some(index) = writes.iter().position(is_continued) else {
                        self.stray_flits += 1;
                        continue;
                    };
                    writes[index].burst.append(flits);
                    if flits.last {
                        let burst = writes.swap_remove(index).burst;
                        match write(&burst).filter(|_| burst.beats() == burst.beats_of(burst.address, burst.len)) {
                            Some(write) => host.request(write),
                            None => self.stray_flits += 1,
                        }
                    }
                }
                Channel::ApbRead => host.request(request(Op::Read, flits, 4, None)),
                Channel::ApbWrite => host.request(request(Op::Write, flits, 4, flits.data.clone())),
                Channel::ApbReadResponse | Channel::ApbWriteResponse => {
                    self.complete(engine, route.source, flits, route, host)
                }
                Channel::ReadData | Channel::WriteResponse => self.complete(engine, flits.id, flits, route, host),
            }
        }
    }

    /// Handles the flits of a response. A read completes with its last beat, and any other transaction with B. A
    /// transaction that has lost some of its beats stays outstanding.
    #[inline(always)]
    fn complete(
        &mut self,
        engine: Engine,
        id: u16,
        flits: &Flits,
        route: NetworkHeader,
        host: &mut impl Host<Packet<Message<Flits>>>,
    ) {
        // The ID of a failed transaction may have been reused. At `wire`, only a burst's last flit has a sideband.
        if flits.last
            && let Some((tag, op)) = host.late_transaction(route.source, &flits.sideband)
        {
            if flits.channel != Channel::ReadData || op == Op::Read {
                host.response(Response { tag, status: Status::Okay, data: None, sideband: flits.sideband });
            }
            return;
        }
        let interface = &mut self.interfaces[interface_of(engine)];
        let Some(open) = interface.match_response(id, |tag| !flits.last || host.may_answer(tag, &flits.sideband))
        else {
            self.stray_flits += 1;
            return;
        };
        if let Some(beats) = &flits.data {
            std::hint::cold_path();
            self.reads.entry(open.tag).or_default().extend_from_slice(beats);
        }
        if flits.channel == Channel::ReadData {
            open.beats = open.beats.saturating_add(flits.beats());
            if !(flits.last && open.op == Op::Read) {
                return;
            }
        }
        let open = *open;
        if engine != Engine::Management
            && open.op.returns_data()
            && open.beats != flits.beats_of(open.low_address.into(), open.len)
        {
            self.stray_flits += 1;
            return;
        }
        interface.close(id, open);
        let offset = if engine == Engine::Management { 0 } else { usize::from(open.low_address) % (1 << self.beat) };
        let beats = if self.reads.is_empty() { None } else { self.reads.remove(&open.tag) };
        let data = beats.and_then(|beats| Some(beats.get(offset..)?.get(..open.len.into())?.into()));
        let status = match flits.code {
            0 => Status::Okay,
            DECERR => Status::DecodeError,
            _ => Status::TargetAbort,
        };
        host.response(Response { tag: open.tag, status, data, sideband: flits.sideband.after(route.delays) });
    }
}

impl Stack for Die {
    type Packet = Packet<Message<Flits>>;

    #[inline]
    fn receive(&mut self, now: Time, port: usize, packet: Self::Packet, _host: &mut impl Host<Self::Packet>) {
        self.ports[port].receive(now, port, packet);
        self.wake_at = self.wake_at.min(self.ports[port].next_deadline());
    }

    #[inline(always)]
    fn request(&mut self, now: Time, request: Request) {
        let entropy = flow_entropy(&request.access, self.entropy);
        if let Some(admitted) = self.interfaces[interface_of(request.access.engine)].offer(request, entropy) {
            self.issue(now, admitted);
        }
    }

    #[inline(always)]
    fn respond(&mut self, now: Time, access: &Access, Response { tag, status, data, sideband }: Response) {
        let &Access { op, source, address, len, engine, port, .. } = access;
        let code = match status {
            Status::Okay => 0,
            Status::DecodeError => DECERR,
            _ => SLVERR,
        };
        let vc = response_vc(engine);
        let entropy = flow_entropy(access, self.entropy);
        let beat = self.beat;
        let head = |channel| Flits { id: tag, code, entropy, ..Flits::new(channel, beat, sideband) };
        if engine == Engine::Management {
            let channel = if op.sends_data() { Channel::ApbWriteResponse } else { Channel::ApbReadResponse };
            let bytes = if op.sends_data() { 0 } else { len };
            return self.send(now, vc, port, source, Flits { address, bytes, data, ..head(channel) });
        }
        if op.returns_data() {
            let flits = Flits { is_payload: op == Op::Read, ..head(Channel::ReadData) }.carrying(address, len, data);
            self.send(now, vc, port, source, flits);
        }
        if op.sends_data() {
            self.send(now, vc, port, source, head(Channel::WriteResponse));
        }
    }

    fn forget(&mut self, now: Time, tag: u16, _target: EndpointId) {
        for interface in &mut self.interfaces {
            interface.forget(tag);
        }
        self.reads.remove(&tag);
        self.issue_held(now);
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        self.wake_at.min(self.outbound.next_deadline().max(self.free_at))
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        for (number, port) in (0..).zip(&mut self.ports) {
            port.handle_events(now);
            while let Some((route, pdu)) = port.poll_delivery(now) {
                prefetch::whole(&pdu.records[..]);
                let arrives = self.inbound_hop.cross(now, pdu.size);
                self.inbound.push_back(Inbound { arrives, port: number, route, pdu });
            }
        }
        while let Some(Inbound { port, route, pdu, .. }) = self.inbound.pop_front_if(|next| next.arrives <= now) {
            self.deliver(port, route, &pdu, host);
            self.issue_held(now);
        }
        while let Some(Crossed { at, vc, item }) = self.outbound.poll(now) {
            self.ports[usize::from(item.port)].send_ready(now, at, item.destination, vc, item.flits);
        }
        self.wake_at = self.inbound.front().map_or(Time::NEVER, |next| next.arrives);
        self.free_at = Time::NEVER;
        for port in &mut self.ports {
            port.transmit(now, host);
            self.wake_at = self.wake_at.min(port.next_deadline());
            self.free_at = self.free_at.min(port.free_at);
        }
        self.ready_at().max(now)
    }
}

impl PortManagement for Die {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.ports[port].inject_fault(now, port, port_fault);
        self.wake_at = self.wake_at.min(now);
    }

    fn health(&self) -> Health {
        self.ports.iter().map(PortManagement::health).fold(Health::default(), Health::and)
    }

    fn wind_down(&mut self, at: Time) {
        for port in &mut self.ports {
            port.wind_down(at);
        }
    }

    fn count(&self, counters: &mut Counters) {
        counters.add(Counter::StrayFlits, self.stray_flits);
        counters.add(Counter::HeldRequests, self.interfaces.iter().map(|interface| interface.stalls).sum());
        for port in &self.ports {
            port.count(counters);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.ports.iter().flat_map(PortManagement::port_counters).collect()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        for (interface, name) in self.interfaces.iter().zip(["DAXI", "CAXI", "APB"]) {
            interface.audit(name, findings);
        }
        for port in &self.ports {
            port.audit(findings);
        }
    }
}
