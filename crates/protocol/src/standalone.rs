//! A standalone port: one end of a link that a test bench clocks from outside, as it would a bus functional model.

use std::collections::VecDeque;

use flitwise_base::coding::{Coding, ErrorModel, Noise};
use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::{Bytes, Picos, Time};

use super::{Checked, Host, LinkEnd, Stack, Transmission};
use crate::DeviceKind;

/// Converts a packet of `wire` fidelity to the bytes that a capture or a test bench holds.
pub trait OnWire {
    /// Returns each flit or frame of the packet, with `None` for one that line errors have made unreadable. The default
    /// suits a fabric that has no wire format.
    fn units(&self) -> Vec<Option<WireUnit>> {
        Vec::new()
    }
}

/// Converts the bytes of a test bench back to a packet.
pub trait FromWire: OnWire {
    /// Makes a packet from one flit or frame, whose length the caller has checked.
    fn of_bytes(bytes: &[u8]) -> Self;
}

/// One flit or frame as bytes.
pub struct WireUnit {
    pub bytes: Vec<u8>,
    /// The two message bits of a UALink TL flit. They are zero for anything else.
    pub message_bits: u8,
    /// Whether the flit or frame carries transactions, and not only link-level control.
    pub has_payload: bool,
}

impl WireUnit {
    pub fn new(bytes: Vec<u8>, has_payload: bool) -> Self {
        Self { bytes, message_bits: 0, has_payload }
    }
}

/// One port of an accelerator that a test bench drives.
///
/// The caller calls `tick` once in each clock cycle. Between ticks it may call `receive`, `request` and `respond` in
/// any order. After `tick` and `receive`, it takes the requests and responses that have arrived from the
/// [`PortOutputs`].
pub trait StandalonePort: Send {
    /// Queues a request for the link partner.
    fn request(&mut self, request: Request);

    /// Queues the response to a request that the link partner has made.
    fn respond(&mut self, access: &Access, response: Response);

    /// Takes a flit or frame from the link partner. Fails if the port drops all traffic from then on.
    fn receive(&mut self, bytes: &[u8], message_bits: u8, outputs: &mut PortOutputs) -> Checked;

    /// Advances the port by one clock cycle, and returns the flit or frame that it sends in that cycle.
    fn tick(&mut self, outputs: &mut PortOutputs) -> Option<WireUnit>;

    /// Poisons a beat of the next transfer that has data. Returns false if the protocol cannot poison data.
    fn poison(&mut self) -> bool {
        false
    }
}

/// The outputs of a standalone port: what its stack would hand to an accelerator.
#[derive(Default)]
pub struct PortOutputs {
    pub requests: Vec<Request>,
    pub responses: Vec<Response>,
    /// The targets whose connections have failed.
    pub abandoned: Vec<EndpointId>,
    /// The flits or frames that a [`ClockedStack`] stack has sent, and that `tick` has yet to return.
    outbound: VecDeque<WireUnit>,
}

impl<P: OnWire> Host<P> for PortOutputs {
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

/// Makes a standalone port of a simulator's stack. Its link starts as up, and its time passes one cycle at a time.
pub struct ClockedStack<S> {
    stack: S,
    byte_time: Picos,
    cycle: Picos,
    /// The bytes that go on the line before each flit or frame.
    preamble_bytes: u64,
    now: Time,
    /// The time when the stack must next be advanced.
    wake_at: Time,
    /// Received flits or frames wait here, because the stack expects them no faster than a line can bring them.
    inbound: VecDeque<Vec<u8>>,
    /// The earliest time at which the line can bring the next of those.
    next_arrival: Time,
}

impl<S> ClockedStack<S> {
    /// Builds the stack on a link with the given coding. A cycle is the time that `width` bytes take on the line.
    pub fn new(stack: impl FnOnce(LinkEnd) -> S, coding: Coding, width: u64, preamble_bytes: u64) -> Self {
        // The port makes no errors itself, but it must keep copies for replay, as it does on a lossy link.
        let noise = Noise::new(coding, ErrorModel::new(coding.fec, 0.0, 1.0), false, 0);
        let stack = stack(LinkEnd { noise, ..LinkEnd::error_free(DeviceKind::Accelerator, DeviceKind::Accelerator) });
        let byte_time = coding.rate.time_to_send(Bytes(1));
        Self {
            stack,
            byte_time,
            cycle: byte_time * width,
            preamble_bytes,
            now: Time::ZERO,
            wake_at: Time::ZERO,
            inbound: VecDeque::new(),
            next_arrival: Time::ZERO,
        }
    }
}

impl<S: Stack<Packet: FromWire>> StandalonePort for ClockedStack<S> {
    fn request(&mut self, request: Request) {
        self.stack.request(self.now, request);
        self.wake_at = self.now;
    }

    fn respond(&mut self, access: &Access, response: Response) {
        self.stack.respond(self.now, access, response);
        self.wake_at = self.now;
    }

    fn receive(&mut self, bytes: &[u8], _message_bits: u8, _outputs: &mut PortOutputs) -> Checked {
        self.inbound.push_back(bytes.into());
        Ok(())
    }

    fn tick(&mut self, outputs: &mut PortOutputs) -> Option<WireUnit> {
        let end = self.now + self.cycle;
        loop {
            let arrival = if self.inbound.is_empty() { Time::NEVER } else { self.next_arrival };
            self.now = self.wake_at.min(arrival).clamp(self.now, end);
            if self.now == end {
                return outputs.outbound.pop_front();
            }
            self.wake_at = self.stack.advance(self.now, outputs);
            if let Some(bytes) = self.inbound.pop_front_if(|_| arrival <= self.now) {
                // Alignment markers and ordered sets stretch a frame by less than one part in 128.
                let time = self.byte_time * (bytes.len() as u64 + self.preamble_bytes);
                self.next_arrival = self.now + time + time / 128;
                self.wake_at = self.now;
                self.stack.receive(self.now, 0, FromWire::of_bytes(&bytes), outputs);
            }
        }
    }
}
