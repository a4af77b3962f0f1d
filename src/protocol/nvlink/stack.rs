//! An accelerator's side of one link: its accesses as commands, posted writes, and flushes.

use std::collections::VecDeque;

use super::packet::{Command, NO_RETURN, REQUESTS, RESPONSES, TARGET_SHIFT, Train, Transaction};
use super::port::Port;
use super::settings::Confirm;
use crate::protocol::{self, Counters, Host, Inspect, Queues};
use crate::support::{PeerMap, prefetch};
use crate::transaction::{Access, Id, Op, Request, Response, Stamp, Status};
use crate::units::Time;

pub struct Stack {
    id: Id,
    confirm: Confirm,
    port: Port,
    channels: Channels,
    /// By requester.
    posted: PeerMap<Posted>,
    /// Flushes that wait: the requester, how many of its posted writes must be done, and the tag.
    flushes: VecDeque<(Id, u32, u16)>,
    posted_sent: u64,
    flushes_sent: u64,
}

/// One requester's posted writes to this accelerator.
struct Posted {
    arrived: u32,
    done: u32,
    /// How the last of them ended.
    status: Status,
    stamp: Stamp,
}

impl Default for Posted {
    fn default() -> Self {
        Self { arrived: 0, done: 0, status: Status::Okay, stamp: Stamp::BLANK }
    }
}

/// What waits to be sent, by VC.
#[derive(Default)]
struct Channels {
    queues: [VecDeque<Transaction>; 2],
    waiting: u8,
}

impl Channels {
    #[inline(always)]
    fn push(&mut self, vc: usize, transaction: Transaction) {
        prefetch::after(self.queues[vc].push_back_mut(transaction));
        self.waiting |= 1 << vc;
    }

    #[inline(always)]
    fn answer(&mut self, requester: Id, tag: u16, status: Status, stamp: Stamp) {
        let (command, code) = (Command::RESPONSE, status as u8);
        self.push(RESPONSES, Transaction { command, tag, requester, address: 0, len: 0, code, data: None, stamp });
    }
}

impl Queues<Transaction> for Channels {
    #[inline(always)]
    fn waiting(&self) -> u8 {
        self.waiting
    }

    #[inline(always)]
    fn peek(&self, class: usize) -> Option<&Transaction> {
        self.queues[class].front().inspect(|transaction| prefetch::after(*transaction))
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, _leaves: Time) -> Transaction {
        let transaction = self.queues[class].pop_front().expect("a port pops only what it has seen");
        self.waiting &= !(u8::from(self.queues[class].is_empty()) << class);
        transaction
    }
}

/// In a data response's address, above its place in a flit: it answers an atomic, whose operand has been
/// counted as the payload. Not sent.
const NOT_PAYLOAD: u64 = 1 << 4;

impl Stack {
    pub fn new(id: Id, port: Port, confirm: Confirm) -> Self {
        let (channels, posted, flushes) = Default::default();
        Self { id, confirm, port, channels, posted, flushes, posted_sent: 0, flushes_sent: 0 }
    }
}

impl protocol::Stack for Stack {
    type Packet = Train;

    #[inline]
    fn receive(&mut self, now: Time, _port: usize, train: Train, host: &mut impl Host<Train>) {
        let Self { port, channels, posted, flushes, .. } = self;
        port.receive(
            now,
            train,
            #[inline(always)]
            |Transaction { command, tag, requester, address, len, code, data, stamp }, _| {
                let op = match command {
                    Command::READ => Op::Read,
                    Command::POSTED_WRITE | Command::WRITE => Op::Write,
                    Command::ATOMIC if code & NO_RETURN == 0 => Op::Atomic,
                    Command::ATOMIC | Command::POSTED_ATOMIC => Op::AtomicNoReturn,
                    Command::FLUSH => {
                        match *posted.entry(requester) {
                            Posted { arrived, done, .. } if arrived != done => {
                                flushes.push_back((requester, arrived, tag))
                            }
                            Posted { status, stamp, .. } => channels.answer(requester, tag, status, stamp),
                        }
                        return true;
                    }
                    _ => {
                        let status = Status::from_code(code).unwrap_or(Status::TargetAbort);
                        host.response(Response { tag, status, data, stamp });
                        return true;
                    }
                };
                let (target, address) = ((address >> TARGET_SHIFT) as Id, address % (1 << TARGET_SHIFT));
                let mut access = Access::new(op, requester, target, tag, address, len);
                if matches!(command, Command::POSTED_WRITE | Command::POSTED_ATOMIC) {
                    let arrived = &mut posted.entry(requester).arrived;
                    (*arrived, access.posted) = (arrived.wrapping_add(1), true);
                }
                host.request(Request { access, data, stamp });
                true
            },
        );
    }

    #[inline]
    fn request(&mut self, _now: Time, Request { access, data, stamp }: Request) {
        let flushes = self.confirm == Confirm::Flush && !access.posted && !access.op.returns_data();
        let posts = access.posted || flushes;
        let (command, code) = match access.op {
            Op::Read => (Command::READ, 0),
            Op::Atomic => (Command::ATOMIC, 0),
            Op::AtomicNoReturn if posts => (Command::POSTED_ATOMIC, 0),
            Op::AtomicNoReturn => (Command::ATOMIC, NO_RETURN),
            _ => (if posts { Command::POSTED_WRITE } else { Command::WRITE }, 0),
        };
        let (requester, address) = (self.id, u64::from(access.target) << TARGET_SHIFT | access.address);
        let (tag, len) = (if posts { 0 } else { access.tag }, access.len);
        self.channels.push(REQUESTS, Transaction { command, tag, requester, address, len, code, data, stamp });
        self.posted_sent += u64::from(posts);
        if flushes {
            let (command, tag, address) = (Command::FLUSH, access.tag, address & !15);
            self.channels
                .push(REQUESTS, Transaction { command, tag, requester, address, len: 0, code: 0, data: None, stamp });
            self.flushes_sent += 1;
        }
    }

    #[inline]
    fn respond(&mut self, _now: Time, access: &Access, Response { tag, status, data, stamp }: Response) {
        let requester = access.source;
        if access.posted {
            let posted = self.posted.entry(requester);
            (posted.done, posted.status, posted.stamp) = (posted.done.wrapping_add(1), status, stamp);
            if let Some(place) =
                self.flushes.iter().position(|&(from, upto, _)| (from, upto) == (requester, posted.done))
                && let Some((.., tag)) = self.flushes.remove(place)
            {
                self.channels.answer(requester, tag, status, stamp);
            }
        } else if access.op.returns_data() {
            let address = (access.address % 16) | if access.op == Op::Read { 0 } else { NOT_PAYLOAD };
            let (command, len, code) = (Command::DATA_RESPONSE, access.len, status as u8);
            self.channels.push(RESPONSES, Transaction { command, tag, requester, address, len, code, data, stamp });
        } else {
            self.channels.answer(requester, tag, status, stamp);
        }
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
        if let Some(transmission) = self.port.transmit(now, &mut self.channels, payload) {
            host.transmit(0, transmission);
        }
        self.port.next_transmission(self.channels.waiting)
    }
}

impl Inspect for Stack {
    fn count(&self, counters: &mut Counters) {
        counters.add("posted_writes", self.posted_sent);
        counters.add("flushes", self.flushes_sent);
        self.port.count(counters);
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.port.audit(findings);
    }
}
