//! The checker is shown faults planted in a real fabric, between a stack and its accelerator.

use super::*;
use crate::protocol::ualink::{self, Ualink};
use crate::protocol::{Host, Inspect, Order, Stack, Transmission};
use crate::transaction::{Access, Op, Operation, Request, Response};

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
struct Faulty {
    fabric: Ualink,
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

type Packet = <Ualink as Fabric>::Packet;
type Saboteurs = (Saboteur<Request>, Saboteur<Response>);

struct FaultyStack(<Ualink as Fabric>::Stack, Saboteurs);
struct FaultyHost<'a, H>(&'a mut H, &'a mut Saboteurs);

impl<H: Host<Packet>> Host<Packet> for FaultyHost<'_, H> {
    fn transmit(&mut self, port: usize, transmission: Transmission<Packet>) {
        self.0.transmit(port, transmission);
    }

    fn abandon(&mut self, target: Id) {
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

impl Stack for FaultyStack {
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

    fn advance(&mut self, now: Time, host: &mut impl Host<Packet>) -> Time {
        self.0.advance(now, host)
    }
}

impl Inspect for FaultyStack {
    fn count(&self, counters: &mut Counters) {
        self.0.count(counters);
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.0.audit(findings);
    }
}

impl Fabric for Faulty {
    type Packet = Packet;
    type Stack = FaultyStack;
    type SwitchPort = <Ualink as Fabric>::SwitchPort;

    fn profile(&self) -> Profile {
        Profile { order: self.order, ..self.fabric.profile() }
    }

    fn stack(&self, id: Id, lines: Vec<Noise>) -> FaultyStack {
        let [request, response] = self.faults;
        let saboteurs =
            (Saboteur { fault: request, seen: 0, held: None }, Saboteur { fault: response, seen: 0, held: None });
        FaultyStack(self.fabric.stack(id, lines), saboteurs)
    }

    fn switch_port(&self, line: Noise) -> Self::SwitchPort {
        self.fabric.switch_port(line)
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.fabric.periodic_usage(elapsed)
    }
}

struct Script(Vec<Operation>);

impl Driver for Script {
    fn next_due(&self) -> Time {
        if self.exhausted() { Time::NEVER } else { Time::ZERO }
    }

    fn poll(&mut self) -> Operation {
        self.0.pop().unwrap()
    }

    fn exhausted(&self) -> bool {
        self.0.is_empty()
    }
}

fn script(op: Op, target: Id, stride: u64, count: u64) -> Box<dyn Driver> {
    let operation = |index| Operation { op, target, address: index * stride, size: 64, due: None, phase: 0, label: 0 };
    Box::new(Script((0..count).map(operation).collect()))
}

fn plan(hardware: Hardware) -> Plan {
    let wiring = Wiring::new(Topology::Switched, hardware.accelerators.into(), None).unwrap();
    Plan { hardware, wiring, seed: 0, phases: 1, signal_delay: None, threads: 1 }
}

fn ualink(plan: &Plan) -> Ualink {
    Ualink::new(&mut ualink::Settings::default(), &plan.hardware, &mut Vec::new()).unwrap()
}

fn planted(faults: [Fault; 2], order: Order, op: Op, stride: u64) -> Outcome {
    let plan = plan(Hardware { wire: true, ..Hardware::default() });
    let fabric = Faulty { fabric: ualink(&plan), order, faults };
    simulate(&fabric, &plan, vec![script(op, 1, stride, 50), script(op, 0, 0, 0)], &mut |_| {})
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
        let of_response = planted([Fault::None, fault], Order::Strict, Op::Read, 64);
        assert_eq!((of_response.integrity, of_response.stalled), (expected, fault == Fault::Lose), "{fault:?}");
        // Requests that change places are answered out of order too.
        let expected = Integrity { misordered: 2 * expected.misordered, ..expected };
        assert_eq!(planted([fault, Fault::None], Order::Strict, Op::Write, 64).integrity, expected, "{fault:?}");
    }
    let stalled = planted([Fault::Lose, Fault::None], Order::Strict, Op::Write, 64);
    assert_eq!(stalled.findings, ["accelerator 0: waits for 1 responses from accelerator 1"]);
}

#[test]
fn overtaking_is_a_fault_only_where_order_was_promised() {
    for (order, stride, misordered) in [(Order::SameBlock, 0, 1), (Order::SameBlock, 256, 0), (Order::None, 0, 0)] {
        assert_eq!(planted([Fault::Reorder, Fault::None], order, Op::Write, stride).integrity.misordered, misordered);
    }
}

#[test]
fn the_window_never_changes_a_result() {
    let outcome = |window| {
        let plan = Plan {
            signal_delay: window,
            ..plan(Hardware { accelerators: 5, codeword_loss: 0.002, ..Hardware::default() })
        };
        let drivers = (0..5).map(|id| script(Op::Write, if id == 0 { 1 } else { 0 }, 64, 20_000)).collect();
        let Outcome { sender_ends, usage, counters, phases, findings, .. } =
            simulate(&ualink(&plan), &plan, drivers, &mut |_| {});
        assert!(findings.is_empty() && counters.0["replays"] > 20);
        (sender_ends, usage, counters.0["replays"], phases[0].latency.summary())
    };
    assert_eq!(outcome(None), outcome(Some(Picos(7_001))));
}
