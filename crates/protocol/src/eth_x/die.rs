//! An IO die, with the compute die's side of its interfaces: transactions to AXI bursts and back.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::axi::{self, Interface};
use super::flits::{Channel, DECERR, Flits, SLVERR};
use super::header::Format;
use super::ucie::{Arbiter, Hop};
use super::{PAGE, atomic, request_vc, response_vc};
use crate::ethernet::{Endpoint, Message, Packet, Pdu, Record, Route};
use crate::{CLASSES, Counters, Health, Host, Inspect, PortCounters, PortFault, Stack};
use flitwise_base::support::{PeerMap, mix, prefetch};
use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Operator, Request, Response, Status};
use flitwise_base::units::Time;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// DAXI, CAXI and APB.
    pub interfaces: [axi::Config; 3],
    /// Log 2 of the bytes in a beat.
    pub beat: u8,
    /// Whether the Flow Entropy differs from page to page.
    pub entropy: bool,
    pub weights: [u8; CLASSES],
    /// Out, and in. Their delays include PAXI's own.
    pub ucie: [Hop; 2],
}

pub struct Die {
    id: EndpointId,
    beat: u8,
    entropy: bool,
    interfaces: [Interface; 3],
    /// Each with its port and destination.
    outbound: Arbiter<(u8, EndpointId, Flits)>,
    ports: Vec<Endpoint<Format>>,
    /// A packet crosses to the compute die whole.
    inbound_hop: Hop,
    inbound: VecDeque<(Time, u8, Route, Arc<Pdu<Flits>>)>,
    /// By source, writes that wait for more beats. W has no ID, so each goes by its port, VC and entropy.
    writes: PeerMap<Vec<([u8; 3], Flits)>>,
    /// By tag, the beats of reads so far, where values matter.
    reads: HashMap<u16, Vec<u8>>,
    strays: u64,
    /// When what has come in, or is in the ports, next needs `advance`; and when the first port is free.
    wake: Time,
    free_at: Time,
}

fn interface_of(engine: Engine) -> usize {
    (engine as usize).saturating_sub(1)
}

/// The write or the atomic of a whole burst, given it as a plain write. `None` if we have no such access.
#[inline(always)]
pub fn as_write(mut write: Request, burst: &Flits) -> Option<Request> {
    if burst.code != 0 {
        let access = &mut write.access;
        (access.op, access.operator) = atomic::parse(burst.code)?;
        access.len /= access.operator.operands() as u16;
        write.data = atomic::convert(access, write.data);
    } else if burst.masked {
        write.access.operator = (burst.beats() == 1).then_some(Operator::Masked)?;
    }
    Some(write)
}

impl Die {
    pub fn new(id: EndpointId, config: Config, ports: Vec<Endpoint<Format>>) -> Self {
        let (Config { interfaces, beat, entropy, weights, ucie }, (inbound, writes, reads)) =
            (config, Default::default());
        let (interfaces, outbound) = (interfaces.map(Interface::new), Arbiter::new(ucie[0], weights));
        Self {
            id,
            beat,
            entropy,
            interfaces,
            outbound,
            ports,
            inbound_hop: ucie[1],
            inbound,
            writes,
            reads,
            strays: 0,
            wake: Time::NEVER,
            free_at: Time::ZERO,
        }
    }

    /// The same for all that must keep its order: one kind of access, by one interface, to one page.
    #[inline(always)]
    fn entropy(&self, access: &Access) -> u8 {
        let kind = 2 * interface_of(access.engine) as u64 + u64::from(access.op.sends_data());
        let page = if access.engine == Engine::Management { 0 } else { access.address / PAGE };
        if self.entropy { mix(page << 3 | kind) as u8 } else { 0 }
    }

    #[inline(always)]
    fn send(&mut self, now: Time, vc: u8, port: u8, to: EndpointId, flits: Flits) {
        self.outbound.push(now, vc, flits.size(), (port, to, flits));
    }

    #[inline(always)]
    fn issue(&mut self, now: Time, Request { access, data, sideband }: Request, id: u16, entropy: u8) {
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
                && let Some((request, id, entropy)) = self.interfaces[interface].poll()
            {
                self.issue(now, request, id, entropy);
            }
        }
    }

    /// Hands the flits of one packet to the compute die.
    #[inline(always)]
    fn deliver(&mut self, port: u8, route: Route, pdu: &Pdu<Flits>, host: &mut impl Host<Packet<Message<Flits>>>) {
        let engine = [Engine::Cores, Engine::Copy, Engine::Control, Engine::Management][usize::from(route.class / 2)];
        let (own, stream) = (self.id, [port, route.class, route.entropy]);
        let request = |op, flits: &Flits, len, data| {
            let access = Access { engine, port, ..Access::new(op, route.source, own, flits.id, flits.address, len) };
            Request { access, data, sideband: flits.sideband.after(route.delays) }
        };
        let write = |flits: &Flits| as_write(request(Op::Write, flits, flits.bytes, flits.operands()), flits);
        for flits in &pdu.records {
            match flits.channel {
                Channel::ReadAddress => host.request(request(Op::Read, flits, flits.len, None)),
                Channel::WriteAddress => {
                    // A burst that is still open has lost its last beat.
                    let writes = self.writes.entry(route.source);
                    if let Some(place) = writes.iter().position(|(other, _)| *other == stream) {
                        writes.swap_remove(place);
                        self.strays += 1;
                    }
                    match flits.last.then(|| write(flits)) {
                        Some(Some(write)) => host.request(write),
                        Some(None) => self.strays += 1,
                        None => writes.push((stream, flits.clone())),
                    }
                }
                Channel::WriteData => {
                    let writes = self.writes.entry(route.source);
                    let is_own = |(other, burst): &(_, Flits)| *other == stream && burst.id == flits.id;
                    let Some(place) = writes.iter().position(is_own) else {
                        self.strays += 1;
                        continue;
                    };
                    writes[place].1.append(flits);
                    if flits.last {
                        let burst = writes.swap_remove(place).1;
                        match write(&burst).filter(|_| burst.beats() == burst.beats_of(burst.address, burst.len)) {
                            Some(write) => host.request(write),
                            None => self.strays += 1,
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

    /// A read ends with its last beat, and anything else with B. One that lacks beats is left open.
    #[inline(always)]
    fn complete(
        &mut self,
        engine: Engine,
        id: u16,
        flits: &Flits,
        route: Route,
        host: &mut impl Host<Packet<Message<Flits>>>,
    ) {
        // The ID of a failed transaction may be another's by now. At `wire`, only the end of a burst has a stamp.
        if flits.last
            && let Some((tag, op)) = host.late_transaction(route.source, &flits.sideband)
        {
            if flits.channel != Channel::ReadData || op == Op::Read {
                host.response(Response { tag, status: Status::Okay, data: None, sideband: flits.sideband });
            }
            return;
        }
        let interface = &mut self.interfaces[interface_of(engine)];
        let Some(open) = interface.answered(id, |tag| !flits.last || host.may_answer(tag, &flits.sideband)) else {
            self.strays += 1;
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
            self.strays += 1;
            return;
        }
        interface.close(id, open);
        let lane = if engine == Engine::Management { 0 } else { usize::from(open.low_address) % (1 << self.beat) };
        let beats = if self.reads.is_empty() { None } else { self.reads.remove(&open.tag) };
        let data = beats.and_then(|beats| Some(beats.get(lane..)?.get(..open.len.into())?.into()));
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
        self.wake = self.wake.min(self.ports[port].next());
    }

    #[inline(always)]
    fn request(&mut self, now: Time, request: Request) {
        let entropy = self.entropy(&request.access);
        if let Some((request, id)) = self.interfaces[interface_of(request.access.engine)].offer(request, entropy) {
            self.issue(now, request, id, entropy);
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
        let (vc, entropy, beat) = (response_vc(engine), self.entropy(access), self.beat);
        let head = |channel| Flits { id: tag, code, entropy, ..Flits::new(channel, beat, sideband) };
        if engine == Engine::Management {
            let channel = if op.sends_data() { Channel::ApbWriteResponse } else { Channel::ApbReadResponse };
            let bytes = if op.sends_data() { 0 } else { len };
            return self.send(now, vc, port, source, Flits { address, bytes, data, ..head(channel) });
        }
        if op.returns_data() {
            let flits = Flits { useful: op == Op::Read, ..head(Channel::ReadData) }.carrying(address, len, data);
            self.send(now, vc, port, source, flits);
        }
        if op.sends_data() {
            self.send(now, vc, port, source, head(Channel::WriteResponse));
        }
    }

    fn forget(&mut self, now: Time, tag: u16, _target: EndpointId) {
        self.interfaces.iter_mut().for_each(|interface| interface.forget(tag));
        self.reads.remove(&tag);
        self.issue_held(now);
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        self.wake.min(self.outbound.next().max(self.free_at))
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        for (number, port) in (0..).zip(&mut self.ports) {
            port.absorb(now);
            while let Some((route, pdu)) = port.poll_delivery(now) {
                prefetch::whole(&pdu.records[..]);
                self.inbound.push_back((self.inbound_hop.cross(now, pdu.size), number, route, pdu));
            }
        }
        while let Some((_, port, route, pdu)) = self.inbound.pop_front_if(|entry| entry.0 <= now) {
            self.deliver(port, route, &pdu, host);
            self.issue_held(now);
        }
        while let Some((at, vc, (port, to, flits))) = self.outbound.poll(now) {
            self.ports[usize::from(port)].put(now, at, to, vc, flits);
        }
        (self.wake, self.free_at) = (self.inbound.front().map_or(Time::NEVER, |entry| entry.0), Time::NEVER);
        for port in &mut self.ports {
            port.transmit(now, host);
            (self.wake, self.free_at) = (self.wake.min(port.next()), self.free_at.min(port.free_at));
        }
        self.ready_at().max(now)
    }
}

impl Inspect for Die {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.ports[port].inject_fault(now, port, port_fault);
        self.wake = self.wake.min(now);
    }

    fn health(&self) -> Health {
        self.ports.iter().map(Inspect::health).fold(Health::default(), Health::and)
    }

    fn wind_down(&mut self, at: Time) {
        self.ports.iter_mut().for_each(|port| port.wind_down(at));
    }

    fn count(&self, counters: &mut Counters) {
        counters.add("stray_flits", self.strays);
        counters.add("held_requests", self.interfaces.iter().map(|interface| interface.stalls).sum());
        self.ports.iter().for_each(|port| port.count(counters));
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.ports.iter().flat_map(Inspect::port_counters).collect()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        for (interface, name) in self.interfaces.iter().zip(["DAXI", "CAXI", "APB"]) {
            interface.audit(name, findings);
        }
        self.ports.iter().for_each(|port| port.audit(findings));
    }
}
