//! A stack that sends each request and response as one command: a SUE instance, or an EthLink stack.
//! Requests travel on even VCs, and their responses on the next.

use super::command::{Command, Heads};
use super::dialect::{Dialect, Message};
use super::endpoint::Endpoint;
use super::packet::Packet;
use crate::protocol::{Counters, Host, Inspect, Stack};
use crate::transaction::{Access, Engine, Id, Op, Request, Response};
use crate::units::{Picos, Time};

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
    id: Id,
    config: Config,
    /// One for all ports, or one for each.
    endpoints: Vec<Endpoint<D>>,
    /// Peers to which a connection for requests has failed, and whether there are new requests to fail.
    abandoned: Vec<(Id, bool)>,
    /// Requests sent: reads, writes, atomics and messages.
    sent: [u64; 4],
}

impl<D: Dialect<Record = Command>> Bridge<D> {
    pub fn new(id: Id, config: Config, endpoints: Vec<Endpoint<D>>) -> Self {
        Self { id, config, endpoints, abandoned: Vec::new(), sent: [0; 4] }
    }

    #[inline(always)]
    fn endpoint(&mut self, port: usize) -> &mut Endpoint<D> {
        let last = self.endpoints.len() - 1;
        &mut self.endpoints[port.min(last)]
    }

    /// Requests to the peer of a failed connection end with a status.
    #[cold]
    fn abandon(&mut self, index: usize, host: &mut impl Host<Packet<Message<Command>>>) {
        for &(peer, _) in self.endpoints[index].failed.iter().filter(|(_, vc)| vc.is_multiple_of(2)) {
            if self.abandoned.iter().all(|&(known, _)| known != peer) {
                self.abandoned.push((peer, true));
            }
        }
        for (peer, has_open) in &mut self.abandoned {
            if std::mem::take(has_open) {
                host.abandon(*peer);
            }
        }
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
        let (Config { heads, send_delay, copy_vc }, Access { op, target, engine, port, .. }) =
            (self.config, request.access);
        if let Some((_, has_open)) = self.abandoned.iter_mut().find(|(peer, _)| *peer == target) {
            *has_open = true;
            return;
        }
        self.sent[match op {
            Op::Read => 0,
            Op::Write => 1,
            Op::Atomic | Op::AtomicNoReturn => 2,
            _ => 3,
        }] += 1;
        let vc = if engine == Engine::Copy { copy_vc } else { 0 };
        self.endpoint(port.into()).send(now + send_delay, target, vc.into(), Command::of_request(request, heads));
    }

    #[inline(always)]
    fn respond(&mut self, now: Time, access: &Access, response: Response) {
        let (at, command) = (now + self.config.send_delay, Command::of_response(access, response, self.config.heads));
        self.endpoint(access.port.into()).send(at, access.source, usize::from(access.vc) + 1, command);
    }

    #[inline]
    fn ready_at(&self) -> Time {
        let own = if self.abandoned.iter().any(|&(_, has_open)| has_open) { Time::ZERO } else { Time::NEVER };
        self.endpoints.iter().map(Endpoint::next).fold(own, Time::min)
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        for index in 0..self.endpoints.len() {
            self.endpoints[index].absorb(now);
            if !self.endpoints[index].failed.is_empty() {
                self.abandon(index, host);
            }
            while let Some((route, pdu)) = self.endpoints[index].poll_delivery(now) {
                let abandoned = self.abandoned.iter().any(|&(peer, _)| peer == route.source);
                let (vc, port) = (route.class, index as u8);
                let engine = if vc == 0 { Engine::Cores } else { Engine::Copy };
                for &Command { op, operator, status, tag, address, len, ref data, stamp, .. } in &pdu.records {
                    let access = Access {
                        operator,
                        vc,
                        engine,
                        port,
                        ..Access::new(op, route.source, self.id, tag, address, len)
                    };
                    match status {
                        None => host.request(Request { access, data: data.clone(), stamp }),
                        Some(_) if abandoned => {}
                        Some(status) => host.response(Response { tag, status, data: data.clone(), stamp }),
                    }
                }
            }
            self.endpoints[index].transmit(now, host);
        }
        self.ready_at().max(now)
    }
}

impl<D: Dialect> Inspect for Bridge<D> {
    fn count(&self, counters: &mut Counters) {
        for (name, count) in ["reads", "writes", "atomics", "messages"].into_iter().zip(self.sent) {
            counters.add(name, count);
        }
        self.endpoints.iter().for_each(|endpoint| endpoint.count(counters));
    }

    /// Nobody can be told of a response that is lost.
    fn audit(&self, findings: &mut Vec<String>) {
        for endpoint in &self.endpoints {
            for (peer, _) in endpoint.failed.iter().filter(|(_, vc)| !vc.is_multiple_of(2)) {
                findings.push(format!("gave up sending responses to accelerator {peer}, which acknowledges none"));
            }
            endpoint.audit(findings);
        }
    }
}
