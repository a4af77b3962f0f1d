//! The smallest honest fabric. It shows what a new fabric must provide.
//!
//! Each request and each response is one packet, with a fixed header. Links have a rate and a delay. Buffers are
//! unbounded and links never lose anything, so there is no flow control and no replay, and the fabric refuses a
//! scenario that would need either. It has no bytes, and so neither of the optional parts `Explain` and `Verify`.

use std::collections::VecDeque;

use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Resolver, keys};
use flitwise_base::transaction::{Access, DelayBreakdown, EndpointId, Request, Response, Sideband};
use flitwise_base::units::{BitRate, Bytes, Picos, Time};
use flitwise_protocol::{
    Capabilities, Coding, ContainmentMode, Core, CreditReturn, Descriptor, Fabric, FabricInfo, Family, Hardware, Host,
    Inspect, Link, Order, RecoveryPolicy, Segmentation, Stack, SwitchPort, Timing, Transmission, Unit, Usage,
};

keys! {
    /// The toy fabric.
    static TABLE = "toy";

    /// The size of the header of every packet.
    HEADER_SIZE: Bytes = "header_size" {
        default: Bytes(16),
        range: Bytes(4)..=Bytes(64),
        basis: Assumed,
        scope: Fabric,
    }

    /// The time in the PHYs at both ends of a link together.
    LINK_LATENCY: Picos = "link_latency" {
        default: Picos::from_nanos(40),
        range: Picos::from_nanos(1)..=Picos::from_micros(1),
        basis: Assumed,
        scope: Fabric,
        roles: [LinkDelay],
    }
}

pub static DESCRIPTOR: Descriptor<Toy> =
    Descriptor { info: FabricInfo { tables: &[&TABLE], ..FabricInfo::new("toy", "Toy", Family::Flit, 4) }, configure };

fn configure(resolver: &mut Resolver, hardware: &Hardware) -> Result<Toy, Diagnostic> {
    if hardware.is_lossy(Fec::None) {
        return Err(Diagnostic::new(
            "Toy cannot recover from errors or faults",
            "remove them, or choose another fabric",
        ));
    }
    let link_latency = resolver.get(&LINK_LATENCY)?;
    let line = Line { rate: hardware.rate, delay: link_latency + hardware.propagation, free_at: Time::ZERO };
    Ok(Toy { line, header_bytes: resolver.get(&HEADER_SIZE)?.0, core_delay: hardware.core_delay(link_latency)? })
}

pub struct Toy {
    line: Line,
    header_bytes: u64,
    core_delay: Picos,
}

impl Fabric for Toy {
    type Packet = Packet;
    type Stack = ToyStack;
    type SwitchPort = Line;

    fn capabilities(&self) -> Capabilities {
        let stall_timeout = Picos::from_micros(100);
        let timing = Timing { link_delay: self.line.delay, core_delay: self.core_delay, stall_timeout };
        let recovery = RecoveryPolicy::new(ContainmentMode::Link, 1, stall_timeout);
        let coding = Coding::plain(Fec::None, self.line.rate);
        Capabilities::plain(Segmentation::blocks(256, Order::STRICT), coding, timing, recovery)
    }

    fn describe_port(&self) -> String {
        format!("1 x {}", self.line.rate)
    }

    fn stack(&self, _id: EndpointId, _links: Vec<Link>) -> ToyStack {
        ToyStack { line: self.line, header_bytes: self.header_bytes, queue: VecDeque::new() }
    }

    fn switch_port(&self, _link: Link) -> Line {
        self.line
    }
}

pub struct Packet {
    destination: EndpointId,
    usage: Usage,
    body: Body,
}

enum Body {
    Request(Request),
    Response(Response),
}

impl Packet {
    fn sideband_mut(&mut self) -> &mut Sideband {
        let (Body::Request(Request { sideband, .. }) | Body::Response(Response { sideband, .. })) = &mut self.body;
        sideband
    }
}

impl Unit for Packet {
    fn destination(&self) -> EndpointId {
        self.destination
    }

    fn class(&self) -> usize {
        0
    }

    fn size(&self) -> u32 {
        self.usage.total() as u32
    }

    fn pass(&mut self, hop: DelayBreakdown) {
        let sideband = self.sideband_mut();
        *sideband = sideband.after(hop);
    }

    fn sidebands(&self) -> Vec<Sideband> {
        let (Body::Request(Request { sideband, .. }) | Body::Response(Response { sideband, .. })) = &self.body;
        vec![*sideband]
    }
}

/// One direction of a link, which sends one packet at a time. A switch port needs nothing more.
#[derive(Clone, Copy)]
pub struct Line {
    rate: BitRate,
    delay: Picos,
    free_at: Time,
}

impl Line {
    fn time_to_send(&self, packet: &Packet) -> Picos {
        self.rate.time_to_send(Bytes(packet.usage.total()))
    }

    fn send(&mut self, now: Time, mut packet: Packet) -> Transmission<Packet> {
        packet.sideband_mut().depart(now);
        self.free_at = now + self.time_to_send(&packet);
        Transmission { usage: packet.usage, packet, ends: self.free_at, arrives: self.free_at + self.delay, epoch: 0 }
    }
}

impl Inspect for Line {}

impl SwitchPort for Line {
    type Packet = Packet;
    type Unit = Packet;

    fn receive(&mut self, _now: Time, packet: Packet, core: &mut impl Core<Packet, Packet>) -> Time {
        core.forward(packet, CreditReturn::default());
        Time::NEVER
    }

    fn release(&mut self, _now: Time, _credit_return: CreditReturn) {}

    fn ready_at(&self) -> Time {
        self.free_at
    }

    fn advance(&mut self, now: Time, core: &mut impl Core<Packet, Packet>) -> Time {
        if self.free_at <= now
            && core.waiting() != 0
            && let Some(next) = core.peek(0)
        {
            let packet = core.pop(0, now + self.time_to_send(next));
            core.transmit(self.send(now, packet));
        }
        if core.waiting() == 0 { Time::NEVER } else { self.free_at }
    }
}

pub struct ToyStack {
    line: Line,
    header_bytes: u64,
    queue: VecDeque<Packet>,
}

impl ToyStack {
    fn enqueue(&mut self, destination: EndpointId, payload: u16, body: Body) {
        let usage = Usage { payload: payload.into(), transaction: self.header_bytes, ..Usage::default() };
        self.queue.push_back(Packet { destination, usage, body });
    }
}

impl Inspect for ToyStack {}

impl Stack for ToyStack {
    type Packet = Packet;

    fn receive(&mut self, _now: Time, _port: usize, packet: Packet, host: &mut impl Host<Packet>) {
        match packet.body {
            Body::Request(request) => host.request(request),
            Body::Response(response) => host.response(response),
        }
    }

    fn request(&mut self, _now: Time, request: Request) {
        let Access { op, target, len, .. } = request.access;
        self.enqueue(target, if op.sends_data() { len } else { 0 }, Body::Request(request));
    }

    fn respond(&mut self, _now: Time, access: &Access, response: Response) {
        self.enqueue(access.source, if access.op.returns_data() { access.len } else { 0 }, Body::Response(response));
    }

    fn ready_at(&self) -> Time {
        self.line.free_at
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Packet>) -> Time {
        if let Some(packet) = self.queue.pop_front_if(|_| self.line.free_at <= now) {
            host.transmit(0, self.line.send(now, packet));
        }
        if self.queue.is_empty() { Time::NEVER } else { self.line.free_at }
    }
}
