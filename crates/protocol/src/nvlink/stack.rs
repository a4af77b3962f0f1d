//! An accelerator's side of one link. It converts the accelerator's accesses to commands, and back.

use std::collections::VecDeque;

use flitwise_base::support::prefetch;
use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Operator, Request, Response, Status};
use flitwise_base::units::Time;

use super::packet::{COPY, Command, NO_RETURN, OPERATOR, REQUESTS, RESPONSES, TARGET_SHIFT, Train, Transaction};
use super::port::{Port, TRAIN_FLITS};
use crate::{Counter, Counters, EgressQueues, Health, Host, PortCounters, PortFault, PortManagement};

/// The layers between an accelerator and one link. It is called in the order that [`crate::Stack`] gives.
pub struct Stack {
    id: EndpointId,
    port: Port,
    channels: Channels,
    posted_sent: u64,
    flushes_sent: u64,
}

/// The transactions that wait to be sent, by VC.
#[derive(Default)]
struct Channels {
    queues: [VecDeque<Transaction>; 2],
    /// A bit for each VC whose queue is not empty.
    waiting: u8,
}

impl Channels {
    #[inline(always)]
    fn push(&mut self, vc: usize, transaction: Transaction) {
        prefetch::after(self.queues[vc].push_back_mut(transaction));
        self.waiting |= 1 << vc;
    }
}

impl EgressQueues<Transaction> for Channels {
    #[inline(always)]
    fn waiting(&self) -> u8 {
        self.waiting
    }

    #[inline(always)]
    fn peek(&self, class: usize) -> Option<&Transaction> {
        let transaction = self.queues[class].front()?;
        prefetch::after(transaction);
        Some(transaction)
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, _leaves: Time) -> Transaction {
        let transaction = self.queues[class].pop_front().expect("a port pops only what it has seen");
        self.waiting &= !(u8::from(self.queues[class].is_empty()) << class);
        transaction
    }
}

/// A mark in the address of a data response, above the offset in a flit. It says that the response answers an atomic,
/// whose operand was already counted as the payload. It is not sent.
const NOT_PAYLOAD: u64 = 1 << 4;

impl Stack {
    pub fn new(id: EndpointId, port: Port) -> Self {
        Self { id, port, channels: Channels::default(), posted_sent: 0, flushes_sent: 0 }
    }
}

/// Decodes an operator other than the default one.
#[cold]
fn rare_operator(code: u8) -> Operator {
    Operator::from_code(code & OPERATOR).unwrap_or(Operator::Masked)
}

/// A received transaction, in the accelerator's terms.
pub enum Incoming {
    Request(Request),
    Response(Response),
}

/// Converts a received transaction to a request or a response.
#[inline(always)]
pub fn interpret(Transaction { command, tag, requester, address, len, code, data, sideband }: Transaction) -> Incoming {
    let op = match command {
        Command::READ => Op::Read,
        Command::POSTED_WRITE | Command::WRITE => Op::Write,
        Command::ATOMIC if code & NO_RETURN == 0 => Op::Atomic,
        Command::ATOMIC | Command::POSTED_ATOMIC => Op::AtomicNoReturn,
        Command::FLUSH => Op::Flush,
        _ => {
            let status = Status::from_code(code).unwrap_or(Status::TargetAbort);
            return Incoming::Response(Response { tag, status, data, sideband });
        }
    };
    let target = (address >> TARGET_SHIFT) as EndpointId;
    let address = address % (1 << TARGET_SHIFT);
    let access = Access {
        operator: if code & OPERATOR == 0 { Operator::default() } else { rare_operator(code) },
        engine: if code & COPY == 0 { Engine::Cores } else { Engine::Copy },
        posted: matches!(command, Command::POSTED_WRITE | Command::POSTED_ATOMIC),
        ..Access::new(op, requester, target, tag, address, len)
    };
    Incoming::Request(Request { access, data, sideband })
}

impl crate::Stack for Stack {
    type Packet = Train;

    #[inline]
    fn receive(&mut self, now: Time, _port: usize, train: Train, host: &mut impl Host<Train>) {
        if self.port.can_fail() && !self.port.accepts_train(now, &train) {
            return;
        }
        self.port.receive(
            now,
            train,
            #[inline(always)]
            |transaction, _| {
                match interpret(transaction) {
                    Incoming::Request(request) => host.request(request),
                    Incoming::Response(response) => host.response(response),
                }
                true
            },
        );
    }

    #[inline(always)]
    fn request(&mut self, _now: Time, Request { access, data, sideband }: Request) {
        let Access { op, operator, engine, posted, len, .. } = access;
        let (command, flags) = match op {
            Op::Read => (Command::READ, 0),
            Op::Atomic => (Command::ATOMIC, 0),
            Op::AtomicNoReturn if posted => (Command::POSTED_ATOMIC, 0),
            Op::AtomicNoReturn => (Command::ATOMIC, NO_RETURN),
            Op::Flush => (Command::FLUSH, 0),
            _ => (if posted { Command::POSTED_WRITE } else { Command::WRITE }, 0),
        };
        debug_assert!(u64::from(access.target) < 1 << (64 - TARGET_SHIFT), "the target of {access:?} does not fit");
        debug_assert!(access.address < 1 << TARGET_SHIFT, "the address of {access:?} runs into the target's id");
        let requester = self.id;
        let address = u64::from(access.target) << TARGET_SHIFT | access.address;
        let tag = if posted { 0 } else { access.tag };
        let code = operator as u8 | flags | if engine == Engine::Copy { COPY } else { 0 };
        self.channels.push(REQUESTS, Transaction { command, tag, requester, address, len, code, data, sideband });
        self.posted_sent += u64::from(posted);
        self.flushes_sent += u64::from(op == Op::Flush);
    }

    fn is_backlogged(&self) -> bool {
        let requests = self.channels.queues[REQUESTS].iter().take(TRAIN_FLITS as usize);
        requests.map(|request| 1 + u64::from(request.body_flits())).sum::<u64>() >= TRAIN_FLITS
    }

    #[inline(always)]
    fn respond(&mut self, _now: Time, access: &Access, Response { tag, status, data, sideband }: Response) {
        let (command, address, len) = match access.op {
            Op::Read => (Command::DATA_RESPONSE, access.address % 16, access.len),
            Op::Atomic => (Command::DATA_RESPONSE, (access.address % 16) | NOT_PAYLOAD, access.len),
            _ => (Command::RESPONSE, 0, 0),
        };
        let requester = access.source;
        let code = status as u8;
        self.channels.push(RESPONSES, Transaction { command, tag, requester, address, len, code, data, sideband });
    }

    #[inline]
    fn ready_at(&self) -> Time {
        self.port.free_at
    }

    #[inline]
    fn advance(&mut self, now: Time, host: &mut impl Host<Train>) -> Time {
        let payload = |transaction: &Transaction| match transaction.command {
            Command::DATA_RESPONSE if transaction.address & NOT_PAYLOAD != 0 => 0,
            command => u16::from(command.has_data()) * transaction.len,
        };
        if self.port.can_fail() {
            let (transmission, next) = self.port.advance_with_ras(now, &mut self.channels, payload);
            if let Some(transmission) = transmission {
                host.transmit(0, transmission);
            }
            return next;
        }
        if let Some(transmission) = self.port.transmit(now, &mut self.channels, payload) {
            host.transmit(0, transmission);
        }
        self.port.poll_timeout(self.channels.waiting)
    }
}

impl PortManagement for Stack {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.port.inject_fault(now, port, port_fault);
    }

    fn health(&self) -> Health {
        self.port.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.port.wind_down(at);
    }

    fn count(&self, counters: &mut Counters) {
        counters.add(Counter::PostedWrites, self.posted_sent);
        counters.add(Counter::Flushes, self.flushes_sent);
        self.port.count(counters);
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.port.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.port.audit(findings);
    }
}
