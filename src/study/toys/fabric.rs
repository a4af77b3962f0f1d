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
use flitwise_protocol::standalone::OnWire;
use flitwise_protocol::{
    Capabilities, Coding, ContainmentMode, CreditReturn, Descriptor, Fabric, FabricInfo, Family, Hardware, Host,
    LinkEnd, Order, PortManagement, RecoveryPolicy, Segmentation, Stack, SwitchCore, SwitchPort, SwitchUnit, Timing,
    Transmission, Usage,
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

    fn stack(&self, _id: EndpointId, _links: Vec<LinkEnd>) -> ToyStack {
        ToyStack { line: self.line, header_bytes: self.header_bytes, queue: VecDeque::new() }
    }

    fn switch_port(&self, _link: LinkEnd) -> Line {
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

impl OnWire for Packet {}

impl SwitchUnit for Packet {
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

impl PortManagement for Line {}

impl SwitchPort for Line {
    type Packet = Packet;
    type Unit = Packet;

    fn receive(&mut self, _now: Time, packet: Packet, core: &mut impl SwitchCore<Packet, Packet>) -> Time {
        core.forward(packet, CreditReturn::default());
        Time::NEVER
    }

    fn release(&mut self, _now: Time, _credit_return: CreditReturn) {}

    fn ready_at(&self) -> Time {
        self.free_at
    }

    fn advance(&mut self, now: Time, core: &mut impl SwitchCore<Packet, Packet>) -> Time {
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

impl PortManagement for ToyStack {}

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

mod tests {
    use std::num::NonZeroU32;
    use std::sync::LazyLock;

    use flitwise_simulator::fabrics::{PROTOCOLS, Protocol};
    use serde_json::json;

    use crate::scenario::{Registry, Scenario};
    use crate::study::{Options, capture, compare, explain, litmus, run};
    use crate::verify::{Monitor, Setup};

    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let mut protocols = PROTOCOLS.to_vec();
        protocols.push(Protocol::new(&super::DESCRIPTOR));
        Registry::new(protocols, flitwise_workload::KINDS.to_vec())
    });

    /// Returns a small pod of the toy fabric, with further `key=value` settings.
    fn scenario(settings: &str) -> Scenario {
        let mut scenario = Scenario::with_registry(&REGISTRY);
        for setting in "pod.fabric=toy pod.accelerators=4".split(' ').chain(settings.split_whitespace()) {
            let (key, value) = setting.split_once('=').unwrap();
            scenario.set(key, value).unwrap();
        }
        scenario
    }

    #[test]
    fn a_long_copy_takes_the_time_of_its_packets_on_the_line_at_every_fidelity() {
        for fidelity in ["wire", "flit", "flow"] {
            for header_bytes in [16, 64] {
                let settings = format!(
                    "fidelity={fidelity} toy.header_size={header_bytes}B workload.pattern=pair workload.size=8MiB \
                     workload.count=1"
                );
                let run = run(&scenario(&settings), &Options::default()).unwrap();
                assert_eq!(run.problems(), [""; 0], "{settings}");
                // A port of 800 Gb/s sends 100 B in a nanosecond.
                let on_the_line_ns = f64::from((8 << 20) / 256 * (256 + header_bytes)) / 100.0;
                let ratio = run.completion_ns() / on_the_line_ns;
                assert!((1.0..1.03).contains(&ratio), "{settings}: {ratio}");
            }
        }
    }

    #[test]
    fn a_result_lists_the_keys_of_the_toy_and_not_those_of_other_fabrics() {
        let result = run(&scenario("workload.count=10"), &Options::default()).unwrap().to_json();
        assert_eq!(result["scenario"]["toy"], json!({ "header_size": "16B", "link_latency": "40ns" }));
        assert!(result["scenario"].get("ualink").is_none());
    }

    #[test]
    fn the_toy_takes_part_in_a_comparison_and_in_the_litmus_tests() {
        let collective = scenario("workload.collective=all-reduce workload.size=16KiB");
        let comparison = compare(&collective, &["sue", "toy"], &Options::default()).unwrap();
        let (_, toy) = comparison.runs().find(|(fabric, _)| *fabric == "toy").unwrap();
        assert_eq!(toy.unwrap().problems(), [""; 0]);

        let tests = litmus(&scenario(""), &["toy"], NonZeroU32::MIN, &Options::default()).unwrap();
        assert_eq!(tests.problems(), [""; 0]);
    }

    #[test]
    fn a_pod_whose_ids_do_not_fit_is_refused() {
        let on = |accelerators| {
            run(&scenario(&format!("pod.accelerators={accelerators} workload.count=1")), &Options::default())
        };
        assert!(on(16).is_ok());
        let refusal = on(17).err().unwrap().to_string();
        assert!(refusal.contains("the 4-bit ids of Toy can name 16"), "{refusal}");
    }

    #[test]
    fn commands_that_need_an_optional_part_refuse_the_toy() {
        let refusals = [
            (explain(&scenario("")).err(), "Toy does not describe its packets"),
            (capture(&scenario(""), &["0"], &Options::default()).err(), "Toy has no wire format to capture"),
            (Monitor::new("toy", &Setup::default().scenario(scenario(""))).err(), "Toy has no layer"),
        ];
        for (refusal, words) in refusals {
            let refusal = refusal.expect(words).to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
