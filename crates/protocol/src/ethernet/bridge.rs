//! A stack that sends each request and response as one command: a SUE instance, or an EthLink stack.
//! A request travels on an even VC, and its response on the next higher VC.

use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Request, Response};
use flitwise_base::units::{Picos, Time};

use super::command::{Command, HeaderSizes};
use super::dialect::{Dialect, Message};
use super::endpoint::Endpoint;
use super::frame::NetworkHeader;
use super::packet::Packet;
use crate::{Counter, Counters, Health, Host, PortCounters, PortFault, PortManagement, Stack};

/// The VC of the copy engine's requests, where they have a class of their own.
pub const COPY_VC: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub heads: HeaderSizes,
    /// The delay from the accelerator to the transmit backlog.
    pub send_delay: Picos,
    /// The VC of the copy engine's requests, 0 or [`COPY_VC`]. All other requests use VC 0.
    pub copy_vc: u8,
}

/// Converts between an accelerator's transactions and the commands that its endpoints carry. The calling order is that
/// of [`Stack`].
pub struct Bridge<D: Dialect> {
    id: EndpointId,
    pub config: Config,
    /// Either one endpoint that serves all ports, or one endpoint for each port.
    pub endpoints: Vec<Endpoint<D>>,
    sent: RequestCounts,
}

/// The requests that a bridge has sent, by kind.
#[derive(Default)]
struct RequestCounts {
    reads: u64,
    writes: u64,
    atomics: u64,
    messages: u64,
}

impl<D: Dialect<Record = Command>> Bridge<D> {
    pub fn new(id: EndpointId, config: Config, endpoints: Vec<Endpoint<D>>) -> Self {
        assert!(!endpoints.is_empty(), "a bridge needs an endpoint");
        Self { id, config, endpoints, sent: RequestCounts::default() }
    }

    #[inline(always)]
    fn endpoint(&mut self, port: usize) -> &mut Endpoint<D> {
        let last = self.endpoints.len() - 1;
        &mut self.endpoints[port.min(last)]
    }

    /// Counts a request, and returns its VC and its command.
    #[inline(always)]
    pub fn command(&mut self, request: Request) -> (u8, Command) {
        match request.access.op {
            Op::Read => self.sent.reads += 1,
            Op::Write => self.sent.writes += 1,
            Op::Atomic | Op::AtomicNoReturn => self.sent.atomics += 1,
            _ => self.sent.messages += 1,
        }
        let vc = if request.access.engine == Engine::Copy { self.config.copy_vc } else { 0 };
        (vc, Command::of_request(request, self.config.heads))
    }

    /// Queues a command for `peer`. It reaches the backlog after the send delay.
    #[inline(always)]
    pub fn send(&mut self, now: Time, port: u8, peer: EndpointId, vc: u8, command: Command) {
        let at = now + self.config.send_delay;
        self.endpoint(port.into()).send(at, peer, vc.into(), command);
    }

    /// Converts a command that has arrived on `port` into the request that it stands for.
    #[inline(always)]
    pub fn request_of(&self, route: NetworkHeader, port: u8, command: &Command) -> Request {
        let &Command { op, operator, tag, address, len, ref data, sideband, .. } = command;
        let vc = route.class;
        let engine = if vc == 0 { Engine::Cores } else { Engine::Copy };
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
        self.endpoints.iter().map(Endpoint::next_deadline).fold(Time::NEVER, Time::min)
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        for index in 0..self.endpoints.len() {
            self.endpoints[index].handle_events(now);
            // Only a failed request VC is reported. Abandoned responses make their requests time out at the peer.
            while let Some((peer, vc)) = self.endpoints[index].failed_connections.pop() {
                if vc.is_multiple_of(2) {
                    for request_vc in [0, COPY_VC] {
                        self.endpoints[index].reset_connection(now, peer, request_vc.into());
                    }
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

impl<D: Dialect<Record = Command>> PortManagement for Bridge<D> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.endpoint(port).inject_fault(now, port, port_fault);
    }

    fn health(&self) -> Health {
        self.endpoints.iter().map(PortManagement::health).fold(Health::default(), Health::and)
    }

    fn wind_down(&mut self, at: Time) {
        for endpoint in &mut self.endpoints {
            endpoint.wind_down(at);
        }
    }

    fn count(&self, counters: &mut Counters) {
        counters.add(Counter::Reads, self.sent.reads);
        counters.add(Counter::Writes, self.sent.writes);
        counters.add(Counter::Atomics, self.sent.atomics);
        counters.add(Counter::Messages, self.sent.messages);
        for endpoint in &self.endpoints {
            endpoint.count(counters);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.endpoints.iter().flat_map(PortManagement::port_counters).collect()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        for endpoint in &self.endpoints {
            endpoint.audit(findings);
        }
    }
}
