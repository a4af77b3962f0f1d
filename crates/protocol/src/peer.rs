//! One end of a link, on its own and clocked from outside.

use std::collections::VecDeque;

use super::{Checked, Host, Link, Stack, Transmission};
use crate::End;
use flitwise_base::coding::{Coding, Errors, Noise};
use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::{Bytes, Picos, Time};

/// A packet at `wire`, as a capture or a test bench has it.
pub trait OnWire: Sized {
    /// Each flit or frame of it, or `None` for one that the line has spoilt beyond reading.
    fn units(&self) -> Vec<Option<Unit>>;

    /// Of a length that has been checked.
    fn of_bytes(bytes: &[u8]) -> Self;
}

pub struct Unit {
    pub bytes: Vec<u8>,
    pub message_bits: u8,
    /// Whether it is more than the link's own talk.
    pub has_payload: bool,
}

impl Unit {
    pub fn new(bytes: Vec<u8>, has_payload: bool) -> Self {
        Self { bytes, message_bits: 0, has_payload }
    }
}

pub trait Peer: Send {
    fn request(&mut self, request: Request);

    fn respond(&mut self, access: &Access, response: Response);

    /// Fails if it drops all traffic from now on.
    fn receive(&mut self, bytes: &[u8], message_bits: u8, mail: &mut Mail) -> Checked;

    /// One cycle of its clock.
    fn tick(&mut self, mail: &mut Mail) -> Option<Unit>;

    /// Poisons a beat of the next transfer with data. False if the protocol has no poison.
    fn poison(&mut self) -> bool {
        false
    }
}

/// What a stack hands to its accelerator.
#[derive(Default)]
pub struct Mail {
    pub requests: Vec<Request>,
    pub responses: Vec<Response>,
    /// Targets whose connections have failed.
    pub abandoned: Vec<EndpointId>,
    /// What a `Clocked` stack has sent, and its caller has yet to be given.
    outbound: VecDeque<Unit>,
}

impl<P: OnWire> Host<P> for Mail {
    fn transmit(&mut self, _port: usize, transmission: Transmission<P>) {
        self.outbound.extend(transmission.packet.units().into_iter().flatten());
    }

    fn request(&mut self, request: Request) {
        self.requests.push(request);
    }

    fn response(&mut self, response: Response) {
        self.responses.push(response);
    }

    fn abandon(&mut self, target: EndpointId) {
        self.abandoned.push(target);
    }
}

/// A stack whose link is up, and whose time passes a cycle at a time.
pub struct Clocked<S> {
    stack: S,
    byte_time: Picos,
    cycle: Picos,
    /// The bytes on the line before a unit's own.
    lead: u64,
    now: Time,
    wake: Time,
    /// Its receiver expects units no faster than a line brings them, so they wait here.
    inbound: VecDeque<Vec<u8>>,
    free_at: Time,
}

impl<S> Clocked<S> {
    /// A cycle is the time of `width` bytes on the line.
    pub fn new(stack: impl FnOnce(Link) -> S, coding: Coding, width: u64, lead: u64) -> Self {
        // It has no errors of its own, but must be ready to replay.
        let noise = Noise::new(coding, Errors::new(coding.fec, 0.0, 1.0), false, 0);
        let stack = stack(Link { noise, ..Link::sound(End::Accelerator, End::Accelerator) });
        let (byte_time, now) = (coding.rate.time_to_send(Bytes(1)), Time::ZERO);
        Self {
            stack,
            byte_time,
            cycle: byte_time * width,
            lead,
            now,
            wake: now,
            inbound: VecDeque::new(),
            free_at: now,
        }
    }
}

impl<S: Stack<Packet: OnWire>> Peer for Clocked<S> {
    fn request(&mut self, request: Request) {
        self.stack.request(self.now, request);
        self.wake = self.now;
    }

    fn respond(&mut self, access: &Access, response: Response) {
        self.stack.respond(self.now, access, response);
        self.wake = self.now;
    }

    fn receive(&mut self, bytes: &[u8], _message_bits: u8, _mail: &mut Mail) -> Checked {
        self.inbound.push_back(bytes.into());
        Ok(())
    }

    fn tick(&mut self, mail: &mut Mail) -> Option<Unit> {
        let end = self.now + self.cycle;
        loop {
            let arrival = if self.inbound.is_empty() { Time::NEVER } else { self.free_at };
            self.now = self.wake.min(arrival).clamp(self.now, end);
            if self.now == end {
                return mail.outbound.pop_front();
            }
            self.wake = self.stack.advance(self.now, mail);
            if let Some(bytes) = self.inbound.pop_front_if(|_| arrival <= self.now) {
                // Markers and ordered sets stretch a frame by less than one part in 128.
                let time = self.byte_time * (bytes.len() as u64 + self.lead);
                (self.free_at, self.wake) = (self.now + time + time / 128, self.now);
                self.stack.receive(self.now, 0, OnWire::of_bytes(&bytes), mail);
            }
        }
    }
}
