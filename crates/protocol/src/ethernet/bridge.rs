//! A stack that sends each request and response as one command: a SUE instance, or an EthLink stack.
//! Requests travel on even VCs, and their responses on the next.

use super::command::{Command, Heads};
use super::dialect::{Dialect, Message};
use super::endpoint::Endpoint;
use super::frame::Route;
use super::packet::Packet;
use crate::{Counters, Health, Host, Inspect, PortCounters, PortFault, Stack};
use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Request, Response};
use flitwise_base::units::{Picos, Time};

pub const COPY_VC: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub heads: Heads,
    /// From the accelerator to the backlog.
    pub send_delay: Picos,
    /// The VC of the copy engine's requests, 0 or [`COPY_VC`]. All others use VC 0.
    pub copy_vc: u8,
}

pub struct Bridge<D: Dialect> {
    id: EndpointId,
    pub config: Config,
    /// One for all ports, or one for each.
    pub endpoints: Vec<Endpoint<D>>,
    /// Requests sent: reads, writes, atomics and messages.
    sent: [u64; 4],
}

impl<D: Dialect<Record = Command>> Bridge<D> {
    pub fn new(id: EndpointId, config: Config, endpoints: Vec<Endpoint<D>>) -> Self {
        Self { id, config, endpoints, sent: [0; 4] }
    }

    #[inline(always)]
    fn endpoint(&mut self, port: usize) -> &mut Endpoint<D> {
        let last = self.endpoints.len() - 1;
        &mut self.endpoints[port.min(last)]
    }

    /// Counts a request, and gives its VC and its command.
    #[inline(always)]
    pub fn command(&mut self, request: Request) -> (u8, Command) {
        self.sent[match request.access.op {
            Op::Read => 0,
            Op::Write => 1,
            Op::Atomic | Op::AtomicNoReturn => 2,
            _ => 3,
        }] += 1;
        let vc = if request.access.engine == Engine::Copy { self.config.copy_vc } else { 0 };
        (vc, Command::of_request(request, self.config.heads))
    }

    #[inline(always)]
    pub fn send(&mut self, now: Time, port: u8, peer: EndpointId, vc: u8, command: Command) {
        let at = now + self.config.send_delay;
        self.endpoint(port.into()).send(at, peer, vc.into(), command);
    }

    /// What a command that has come by `port` asks for.
    #[inline(always)]
    pub fn request_of(&self, route: Route, port: u8, command: &Command) -> Request {
        let &Command { op, operator, tag, address, len, ref data, sideband, .. } = command;
        let (vc, engine) = (route.class, if route.class == 0 { Engine::Cores } else { Engine::Copy });
        let access =
            Access { operator, vc, engine, port, ..Access::new(op, route.source, self.id, tag as u16, address, len) };
        Request { access, data: data.clone(), sideband: sideband.after(route.delays) }
    }
}

impl<D: Dialect<Record = Command>> Stack for Bridge<D> {
    type Packet = Packet<Message<Command>>;

    #[inline]
    fn receive(&mut self, now: Time, port: usize, packet: Self::Packet, _host: &mut impl Host<Self::Packet>) {
        self.endpoint(port).receive(now, port, packet);
    }

    #[inline(always)]
    fn request(&mut self, now: Time, request: Request) {
        let Access { target, port, .. } = request.access;
        let (vc, command) = self.command(request);
        self.send(now, port, target, vc, command);
    }

    #[inline(always)]
    fn respond(&mut self, now: Time, access: &Access, response: Response) {
        let command = Command::of_response(access, response, self.config.heads);
        self.send(now, access.port, access.source, access.vc + 1, command);
    }

    #[inline]
    fn ready_at(&self) -> Time {
        self.endpoints.iter().map(Endpoint::next).fold(Time::NEVER, Time::min)
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        for index in 0..self.endpoints.len() {
            self.endpoints[index].absorb(now);
            // Nobody can be told of responses that are given up: their requests time out.
            while let Some((peer, vc)) = self.endpoints[index].failed.pop() {
                if vc.is_multiple_of(2) {
                    [0, COPY_VC].into_iter().for_each(|vc| self.endpoints[index].sever(now, peer, vc.into()));
                    host.abandon(peer);
                }
            }
            while let Some((route, pdu)) = self.endpoints[index].poll_delivery(now) {
                for command @ &Command { status, tag, ref data, sideband, .. } in &pdu.records {
                    match status {
                        None => host.request(self.request_of(route, index as u8, command)),
                        Some(status) => host.response(Response {
                            tag: tag as u16,
                            status,
                            data: data.clone(),
                            sideband: sideband.after(route.delays),
                        }),
                    }
                }
            }
            self.endpoints[index].transmit(now, host);
        }
        self.ready_at().max(now)
    }
}

impl<D: Dialect<Record = Command>> Inspect for Bridge<D> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.endpoint(port).inject_fault(now, port, port_fault);
    }

    fn health(&self) -> Health {
        self.endpoints.iter().map(Inspect::health).fold(Health::default(), Health::and)
    }

    fn wind_down(&mut self, at: Time) {
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.wind_down(at));
    }

    fn count(&self, counters: &mut Counters) {
        for (name, count) in ["reads", "writes", "atomics", "messages"].into_iter().zip(self.sent) {
            counters.add(name, count);
        }
        self.endpoints.iter().for_each(|endpoint| endpoint.count(counters));
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.endpoints.iter().flat_map(Inspect::port_counters).collect()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.endpoints.iter().for_each(|endpoint| endpoint.audit(findings));
    }
}
