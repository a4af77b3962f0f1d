//! The checker is shown faults planted in a real fabric, between a stack and its accelerator.

use std::sync::{Arc, Mutex};

use crate::pod::run::simulate;
use crate::pod::*;
use flitwise_base::config::Resolver;
use flitwise_base::topology::{Network, Shape, keys};
use flitwise_base::transaction::EndpointId;
use flitwise_base::transaction::{self, Access, DriverCapabilities, Op, Operation, Request, Response, Role, Signal};
use flitwise_base::units::{BitRate, Picos, Time};
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::{Capabilities, Counters, Fabric, Usage};
use flitwise_protocol::{
    Hardware, Health, Host, Inspect, Link, Order, Pod, PortCounters, PortFault, Segmentation, Stack, Transmission,
    ethlink, nvlink, ualink,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Lose,
    Duplicate,
    /// Holds it back until the next has passed.
    Reorder,
    CorruptData,
    CorruptHeader,
}

/// Spoils the twentieth request that any stack delivers, or the twentieth response.
struct Faulty<F> {
    fabric: F,
    order: Order,
    faults: [Fault; 2],
}

struct Saboteur<T> {
    fault: Fault,
    seen: u32,
    held: Option<T>,
}

impl<T: Clone> Saboteur<T> {
    fn pass(&mut self, mut item: T, corrupt: impl Fn(&mut T, Fault)) -> Vec<T> {
        self.seen += 1;
        match if self.seen == 20 { self.fault } else { Fault::None } {
            Fault::None => return [Some(item), self.held.take()].into_iter().flatten().collect(),
            Fault::Lose => return Vec::new(),
            Fault::Duplicate => return vec![item.clone(), item],
            Fault::Reorder => return self.held.replace(item).into_iter().collect(),
            fault => corrupt(&mut item, fault),
        }
        vec![item]
    }
}

type Saboteurs = (Saboteur<Request>, Saboteur<Response>);

struct FaultyStack<S>(S, Saboteurs);
struct FaultyHost<'a, H>(&'a mut H, &'a mut Saboteurs);

impl<Packet, H: Host<Packet>> Host<Packet> for FaultyHost<'_, H> {
    fn transmit(&mut self, port: usize, transmission: Transmission<Packet>) {
        self.0.transmit(port, transmission);
    }

    fn abandon(&mut self, target: EndpointId) {
        self.0.abandon(target);
    }

    fn request(&mut self, request: Request) {
        let corrupt = |request: &mut Request, fault| match fault {
            Fault::CorruptData => request.data.as_mut().unwrap()[5] ^= 0x10,
            _ => request.access.address ^= 1 << 30,
        };
        self.1.0.pass(request, corrupt).into_iter().for_each(|request| self.0.request(request));
    }

    fn response(&mut self, response: Response) {
        let corrupt = |response: &mut Response, _| response.data.as_mut().unwrap()[5] ^= 0x10;
        self.1.1.pass(response, corrupt).into_iter().for_each(|response| self.0.response(response));
    }
}

impl<Packet, S: Stack<Packet = Packet>> Stack for FaultyStack<S> {
    type Packet = Packet;

    fn receive(&mut self, now: Time, port: usize, packet: Packet, host: &mut impl Host<Packet>) {
        self.0.receive(now, port, packet, &mut FaultyHost(host, &mut self.1));
    }

    fn request(&mut self, now: Time, request: Request) {
        self.0.request(now, request);
    }

    fn respond(&mut self, now: Time, access: &Access, response: Response) {
        self.0.respond(now, access, response);
    }

    fn ready_at(&self) -> Time {
        self.0.ready_at()
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Packet>) -> Time {
        self.0.advance(now, host)
    }
}

impl<S: Inspect> Inspect for FaultyStack<S> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.0.inject_fault(now, port, port_fault);
    }

    fn health(&self) -> Health {
        self.0.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.0.wind_down(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.0.count(counters);
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.0.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.0.audit(findings);
    }
}

impl<F: Fabric> Fabric for Faulty<F> {
    type Packet = F::Packet;
    type Stack = FaultyStack<F::Stack>;
    type SwitchPort = F::SwitchPort;

    fn capabilities(&self) -> Capabilities {
        let capabilities = self.fabric.capabilities();
        Capabilities {
            segmentation: capabilities
                .segmentation
                .map(|segmentation| Segmentation { order: self.order, ..segmentation }),
            ..capabilities
        }
    }

    fn describe_port(&self) -> String {
        self.fabric.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<Link>) -> Self::Stack {
        let [request, response] = self.faults;
        let saboteurs =
            (Saboteur { fault: request, seen: 0, held: None }, Saboteur { fault: response, seen: 0, held: None });
        FaultyStack(self.fabric.stack(id, links), saboteurs)
    }

    fn switch_port(&self, link: Link) -> Self::SwitchPort {
        self.fabric.switch_port(link)
    }

    fn stages(&self, propagation: Picos) -> Stages {
        self.fabric.stages(propagation)
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.fabric.periodic_usage(elapsed)
    }
}

/// Operations to issue, and a log of the accesses that its memory has served.
struct Script(Vec<Operation>, Arc<Mutex<Vec<Served>>>);

type Served = (Op, std::ops::Range<u64>);

impl Driver for Script {
    fn next_due(&self) -> Time {
        if self.exhausted() { Time::NEVER } else { Time::ZERO }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        self.0.pop()
    }

    fn exhausted(&self) -> bool {
        self.0.is_empty()
    }

    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { role: Role::Watcher, ..DriverCapabilities::default() }
    }

    fn on_served(&mut self, _now: Time, op: Op, bytes: std::ops::Range<u64>, _signals: &mut Vec<Signal>) {
        self.1.lock().unwrap().push((op, bytes));
    }
}

fn script(op: Op, target: EndpointId, stride: u64, count: u64) -> Box<dyn Driver> {
    Box::new(Script((0..count).map(|index| operation(op, target, index * stride, 64)).collect(), Arc::default()))
}

fn operation(op: Op, target: EndpointId, address: u64, size: u64) -> Operation {
    let engine = if size > 256 { transaction::Engine::Copy } else { transaction::Engine::Cores };
    Operation::new(op, engine, target, address, size)
}

/// Switched, at `wire` and 400G.
fn plan(nodes: u16, ports: usize) -> Plan {
    let mut resolver = Resolver::default().with(&keys::ACCELERATORS, nodes.into()).with(&keys::PORTS, ports);
    let shape = Shape::configure(&mut resolver, None).unwrap();
    let wiring = Arc::new(Wiring::new(Arc::new(Network::new(&shape.links, 0).unwrap())));
    let default = Hardware::default();
    let pod = Pod { nodes, alike_ports: ports, wire: true, ..default.pod };
    let hardware = Hardware { pod, rate: BitRate::gbps(400), ..default };
    let capabilities = (ualink::DESCRIPTOR_200G.configure)(&mut Resolver::default(), &hardware).unwrap().capabilities();
    let workloads = vec![Placement { addresses: 0..1 << 30, ..Placement::default() }];
    Plan {
        hardware,
        capabilities,
        workloads,
        wiring,
        doorbell: 1 << 29,
        schedule: Arc::default(),
        timeout: None,
        vendors: Vec::new(),
        seed: 0,
        phases: 1,
        signal_delay: None,
        threads: 1,
        tapped: None,
        followed: None,
        captured: Vec::new(),
        halt: Arc::default(),
    }
}

/// With the fabric's own profile.
fn run(fabric: &impl Fabric, plan: &Plan, drivers: Vec<Box<dyn Driver>>) -> Outcome {
    simulate(
        fabric,
        &Plan { capabilities: fabric.capabilities().spread(None), ..plan.clone() },
        vec![drivers],
        &mut |_| {},
    )
}

fn ualink(plan: &Plan) -> impl Fabric {
    (ualink::DESCRIPTOR_200G.configure)(&mut Resolver::default(), &plan.hardware).unwrap()
}

fn planted(faults: [Fault; 2], order: Order, op: Op, stride: u64) -> Outcome {
    let plan = plan(2, 1);
    let fabric = Faulty { fabric: ualink(&plan), order, faults };
    run(&fabric, &plan, vec![script(op, 1, stride, 50)])
}

#[test]
fn the_checker_misses_no_posted_write_though_its_issuer_is_told_that_all_is_well() {
    let plan = plan(2, 1);
    let fabric = (nvlink::DESCRIPTOR.configure)(&mut Resolver::default(), &plan.hardware).unwrap();
    let copy = Box::new(Script(vec![operation(Op::Write, 1, 0, 50 * 256)], Arc::default()));
    let outcome = run(&Faulty { fabric, order: Order::STRICT, faults: [Fault::Lose, Fault::None] }, &plan, vec![copy]);
    assert_eq!((outcome.phases[0].completed, outcome.integrity), (1, Integrity { lost: 1, ..Integrity::default() }));
}

#[test]
fn nor_does_it_where_other_operations_have_failed() {
    let plan = Plan { timeout: Some(Picos::from_micros(100)), ..plan(2, 1) };
    let fabric = (nvlink::DESCRIPTOR.configure)(&mut Resolver::default(), &plan.hardware).unwrap();
    let copies = (0..30).map(|index| operation(Op::Write, 1, index << 16, 50 * 256)).collect();
    let faulty = Faulty { fabric, order: Order::STRICT, faults: [Fault::Lose; 2] };
    let outcome = run(&faulty, &plan, vec![Box::new(Script(copies, Arc::default()))]);
    assert_eq!((outcome.phases[0].failed(), outcome.integrity), (1, Integrity { lost: 1, ..Integrity::default() }));
}

#[test]
fn a_failure_on_one_port_does_not_excuse_a_loss_on_another() {
    let request = |port| checker::RequestId { source: 0, target: 1, port, serial: 7 };
    let gaps = checker::Gaps { missing: [request(0), request(1)].into(), excused: [request(1), request(2)].into() };
    assert_eq!(gaps.unexcused(), 1);
}

#[test]
fn a_time_out_does_not_excuse_another_request_for_being_overtaken() {
    let plan = Plan { timeout: Some(Picos::from_micros(100)), ..plan(2, 1) };
    let fabric = (nvlink::DESCRIPTOR.configure)(&mut Resolver::default(), &plan.hardware).unwrap();
    // The twentieth request changes places with the next, whose response is then the twentieth, and is lost.
    let faulty = Faulty { fabric, order: Order::STRICT, faults: [Fault::Reorder, Fault::Lose] };
    let outcome = run(&faulty, &plan, vec![script(Op::Read, 1, 64, 50)]);
    assert_eq!((outcome.phases[0].failed(), outcome.integrity.misordered), (1, 1));
}

#[test]
fn only_the_first_response_to_a_failed_transaction_is_late_and_a_second_is_a_duplicate() {
    // No response can come as soon as this.
    let plan = Plan { timeout: Some(Picos::from_nanos(100)), ..plan(2, 1) };
    let fabric = (nvlink::DESCRIPTOR.configure)(&mut Resolver::default(), &plan.hardware).unwrap();
    let faulty = Faulty { fabric, order: Order::STRICT, faults: [Fault::None, Fault::Duplicate] };
    let outcome = run(&faulty, &plan, vec![script(Op::Read, 1, 64, 50)]);
    assert_eq!((outcome.phases[0].failed(), outcome.counters.get("late_responses")), (50, 50));
    assert_eq!(outcome.integrity, Integrity { duplicated: 1, ..Integrity::default() });
}

#[test]
fn a_mebibyte_with_immediate_is_256_writes_and_one_message_that_never_overtakes_them() {
    let mut overtaken = 0;
    for seed in 0..10 {
        // Replays delay one port or another by far more than a message would gain.
        let mut plan = Plan { seed, ..plan(2, 8) };
        plan.hardware.ber = 8e-4;
        let mut resolver = Resolver::default().with(&ethlink::keys::PORTS_PER_STACK, 2);
        let fabric = (ethlink::DESCRIPTOR.configure)(&mut resolver, &plan.hardware).unwrap();
        let log = Arc::default();
        let source = Script(vec![operation(Op::WriteImmediate, 1, 0, 1 << 20)], Arc::default());
        let outcome = run(&fabric, &plan, vec![Box::new(source), Box::new(Script(Vec::new(), Arc::clone(&log)))]);
        let log = log.lock().unwrap();
        let kinds: Vec<_> = log.iter().map(|(op, bytes)| (*op, bytes.end - bytes.start)).collect();
        assert_eq!(kinds, [vec![(Op::Write, 4096); 256], vec![(Op::WriteImmediate, 4)]].concat());
        assert!(outcome.findings.is_empty());
        overtaken += log.windows(2).filter(|pair| pair[0].1.start > pair[1].1.start).count();
    }
    assert!(overtaken > 100);
}

#[test]
fn the_checker_catches_each_planted_fault_in_a_request_and_in_a_response() {
    let clean = Integrity::default();
    let cases = [
        (Fault::None, clean),
        (Fault::Lose, Integrity { lost: 1, ..clean }),
        (Fault::Duplicate, Integrity { duplicated: 1, ..clean }),
        (Fault::Reorder, Integrity { misordered: 1, ..clean }),
        (Fault::CorruptData, Integrity { corrupted: 1, ..clean }),
        (Fault::CorruptHeader, Integrity { corrupted: 1, ..clean }),
    ];
    for (fault, expected) in cases {
        let of_response = planted([Fault::None, fault], Order::STRICT, Op::Read, 64);
        assert_eq!((of_response.integrity, of_response.stalled), (expected, fault == Fault::Lose), "{fault:?}");
        // Requests that change places are answered out of order too.
        let expected = Integrity { misordered: 2 * expected.misordered, ..expected };
        assert_eq!(planted([fault, Fault::None], Order::STRICT, Op::Write, 64).integrity, expected, "{fault:?}");
    }
    let stalled = planted([Fault::Lose, Fault::None], Order::STRICT, Op::Write, 64);
    assert_eq!(stalled.findings, ["accelerator 0: waits for 1 responses from accelerator 1"]);
}

#[test]
fn overtaking_is_a_fault_only_where_order_was_promised() {
    for (order, stride, misordered) in [(Order::SAME_LINE, 0, 1), (Order::SAME_LINE, 256, 0), (Order::NONE, 0, 0)] {
        assert_eq!(planted([Fault::Reorder, Fault::None], order, Op::Write, stride).integrity.misordered, misordered);
    }
}

#[test]
fn the_window_never_changes_a_result() {
    let outcome = |window| {
        let mut plan = Plan { signal_delay: window, ..plan(5, 1) };
        (plan.hardware.ber, plan.hardware.pod.wire) = (1.2e-3, false);
        let drivers = (0..5).map(|id| script(Op::Write, if id == 0 { 1 } else { 0 }, 64, 20_000)).collect();
        let Outcome { sender_ends, usage, counters, phases, findings, .. } = run(&ualink(&plan), &plan, drivers);
        assert!(findings.is_empty() && counters.0["replays"] > 20);
        (sender_ends, usage, counters.0["replays"], phases[0].latency.summary())
    };
    assert_eq!(outcome(None), outcome(Some(Picos(7_001))));
}
