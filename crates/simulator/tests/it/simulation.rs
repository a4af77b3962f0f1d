//! Tests of the live simulation, at `flit` and at `flow`.

use std::sync::Arc;

use flitwise_base::config::Resolver;
use flitwise_base::support::Rng;
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, IssueMode, Op, Operation, Signal, Status,
};
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::anatomy::StageTotals;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::fault::keys::{ACCELERATOR, AT, KIND, PORT};
use flitwise_simulator::pod::{Backend, Drivers, FaultKind, Outcome, RunOptions, Setup};
use flitwise_simulator::simulation::{Completion, Model, OperationId, Simulation, SubmitError};

use crate::testing::{FabricName, Script, TestPod, all_results, operation};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fidelity {
    Flit,
    Flow,
}

/// A pod at one fidelity. Its runs at `flow` share their probes.
struct Bench<'a> {
    pod: &'a TestPod,
    flow: Option<FlowModel<'a>>,
}

impl<'a> Model<'a> for &'a mut Bench<'_> {
    fn start(self, setup: Setup<'a>, drivers: Drivers) -> Box<dyn Backend + 'a> {
        match &mut self.flow {
            Some(flow) => flow.start(setup, drivers),
            None => self.pod.model.start(setup, drivers),
        }
    }
}

impl<'a> Bench<'a> {
    fn new(pod: &'a TestPod, fidelity: Fidelity) -> Self {
        Self { pod, flow: (fidelity == Fidelity::Flow).then(|| FlowModel::new(pod.model, pod.setup())) }
    }
}

/// Mixed traffic needs many probes at `flow`, so only the ignored test runs it on the remaining fabrics.
const SAMPLE: [FabricName; 2] = [FabricName::NvLink, FabricName::EthLink];

/// Calls `test` for each fabric at both fidelities, with a pod from `new_pod` and a name for the case.
fn on_each_bench(
    fabrics: &[FabricName],
    new_pod: impl Fn(FabricName) -> TestPod,
    test: impl Fn(&mut Bench, Setup, &str),
) {
    for &name in fabrics {
        let pod = new_pod(name);
        for fidelity in [Fidelity::Flit, Fidelity::Flow] {
            test(&mut Bench::new(&pod, fidelity), pod.setup(), &format!("{name:?} at {fidelity:?}"));
        }
    }
}

fn finish(simulation: Simulation) -> Outcome {
    simulation.finish(&mut |_| {})
}

/// Runs until nothing is left to do, one instant at a time, and returns the completions.
fn run_to_rest(simulation: &mut Simulation) -> Vec<Completion> {
    while let Some(next) = simulation.next_event() {
        simulation.run_until(next);
    }
    std::iter::from_fn(|| simulation.poll_event()).collect()
}

/// Checks that mixed traffic has the same outcome in one piece as in random steps, on one thread and on several.
fn check_random_steps(bench: &mut Bench, setup: Setup, case: &str) {
    let pod = bench.pod;
    let whole = finish(Simulation::new(&mut *bench, setup, pod.mixed_traffic(100)));
    assert!(whole.phases[0].completed > 0, "{case}");
    for threads in [1, 3] {
        let options = &RunOptions { threads, ..RunOptions::default() };
        let setup = Setup { options, ..setup };
        let mut simulation = Simulation::new(&mut *bench, setup, pod.mixed_traffic(100));
        let mut rng = Rng::new(threads as u64, &[]);
        // The steps go well beyond the end. Some land on an event, and some are shorter than any window.
        while simulation.now() < whole.end + whole.end.since_start() {
            let time = match rng.below(3) {
                0 => simulation.next_event().unwrap_or(simulation.now()),
                1 => simulation.now() + Picos(rng.below(5000)),
                _ => simulation.now() + Picos(rng.below(whole.end.0 / 10)),
            };
            simulation.run_until(time);
            assert_eq!(simulation.now(), time);
            assert!(simulation.next_event().is_none_or(|next| next > time), "{case}");
        }
        assert_eq!(all_results(&finish(simulation)), all_results(&whole), "{case}, {threads} threads");
    }
}

#[test]
fn a_run_in_random_steps_has_the_same_outcome_as_a_run_in_one_piece() {
    on_each_bench(&SAMPLE, |name| TestPod::new(name, 4, 2), check_random_steps);
}

#[test]
#[ignore = "slow: the fabrics beyond the sample"]
fn random_steps_and_submitted_operations_change_nothing_on_the_remaining_fabrics() {
    let remaining = Vec::from_iter(FabricName::ALL.into_iter().filter(|name| !SAMPLE.contains(name)));
    on_each_bench(&remaining, |name| TestPod::new(name, 4, 2), check_random_steps);
    compare_submitted_with_scripted(&remaining);
}

#[test]
fn a_run_with_a_fault_has_the_same_outcome_in_random_steps() {
    let link_down = Resolver::default()
        .with(&KIND, FaultKind::LinkDown)
        .with(&AT, Picos::from_nanos(400))
        .with(&ACCELERATOR, 1)
        .with(&PORT, 0);
    for name in FabricName::ALL {
        let pod = TestPod::with_faults(name, vec![link_down.clone()]);
        check_random_steps(&mut Bench::new(&pod, Fidelity::Flit), pod.setup(), &format!("{name:?}"));
    }
}

/// Returns 60 writes, reads and fences of four nodes, in the order of their times. Many of them overlap.
fn random_operations() -> Vec<(EndpointId, Operation)> {
    let mut rng = Rng::new(5, &[]);
    let mut due = Time::ZERO;
    let mut next = |label: u32| {
        let node = rng.below(4) as EndpointId;
        let target = (node + 1 + rng.below(3) as EndpointId) % 4;
        let address = u64::from(label) << 16;
        let operation = match rng.below(10) {
            0 => Operation::fence(Op::Fence, Engine::Cores, 0),
            1 => Operation::fence(Op::Quiet, Engine::Cores, 0),
            2..5 => operation(Op::Read, target, address, 256),
            5..8 => operation(Op::Write, target, address, 256),
            _ => operation(Op::Write, target, address, 8192),
        };
        let operation = Operation { due: Some(due), label, ..operation };
        // One long pause lets the whole pod come to rest.
        due += if label == 40 { Picos::from_micros(50) } else { Picos(1 + rng.below(100_000)) };
        (node, operation)
    };
    (0..60).map(&mut next).collect()
}

#[test]
fn submitted_operations_take_exactly_as_long_as_those_of_a_scripted_driver() {
    compare_submitted_with_scripted(&SAMPLE);
}

fn compare_submitted_with_scripted(fabrics: &[FabricName]) {
    let operations = random_operations();
    let new_pod = |name| TestPod::new(name, 4, 2).with_another_workload();
    on_each_bench(fabrics, new_pod, |bench, setup, case| {
        let pod = bench.pod;
        let log = Arc::default();
        let script = |node| {
            let mut script = Script::new(operations.iter().filter(|(source, _)| *source == node).map(|&(_, op)| op));
            script.capabilities = DriverCapabilities { issue: IssueMode::Queued, fences: true, ..Default::default() };
            script.log = Arc::clone(&log);
            script.boxed()
        };
        let mut drivers = pod.mixed_traffic(100);
        drivers.push((0..4).map(script).collect());
        let scripted = finish(Simulation::new(&mut *bench, setup, drivers));
        let mut expected = std::mem::take(&mut log.lock().unwrap().completed);
        expected.sort_by_key(|&(label, at)| (at, label));
        assert_eq!(expected.len(), operations.len(), "{case}");

        for (threads, submits_ahead) in [(1, true), (1, false), (2, false)] {
            let options = &RunOptions { threads, ..RunOptions::default() };
            let setup = Setup { options, ..setup };
            let mut simulation = Simulation::with_external(&mut *bench, setup, pod.mixed_traffic(100));
            for &(node, mut operation) in &operations {
                if !submits_ahead && operation.due > Some(Time::ZERO) {
                    simulation.run_until(operation.due.take().unwrap());
                }
                assert_eq!(simulation.submit(node, operation), Ok(OperationId(operation.label)));
            }
            simulation.run_until(scripted.end);
            let completions = std::iter::from_fn(|| simulation.poll_event());
            let times: Vec<(u32, Time)> = completions.map(|completion| (completion.id.0, completion.at)).collect();
            assert_eq!(times, expected, "{case}, ahead: {submits_ahead}");
            assert_eq!(all_results(&finish(simulation)), all_results(&scripted), "{case}, ahead: {submits_ahead}");
        }
    });
}

#[test]
fn an_operation_that_reacts_to_a_completion_starts_at_the_instant_of_that_completion() {
    const WRITES: u64 = 6;
    on_each_bench(
        &FabricName::ALL,
        |name| TestPod::new(name, 3, 1),
        |bench, setup, case| {
            // Each node writes to the next as soon as the write of the one before has completed.
            let write_of = |node: EndpointId| operation(Op::Write, (node + 1) % 3, 0, 256);
            let mut simulation = Simulation::with_external(&mut *bench, setup, Vec::new());
            let mut id = simulation.submit(0, write_of(0)).unwrap();
            let mut completed = 0;
            while let Some(next) = simulation.next_event() {
                simulation.run_until(next);
                let Some(completion) = simulation.poll_event() else { continue };
                assert_eq!((completion.id, completion.at, completion.status), (id, next, Status::Okay), "{case}");
                completed += 1;
                if completed < WRITES {
                    let node = (completion.node + 1) % 3;
                    id = simulation.submit(node, write_of(node)).unwrap();
                    assert_eq!(simulation.next_event(), Some(completion.at), "{case}");
                }
            }
            assert_eq!(completed, WRITES, "{case}");

            // With no gap between the writes, each takes as long as a lone one, but for its wait for the next flit.
            let outcome = finish(simulation);
            let lone = latency_of_lone_write(&mut *bench, setup, 256);
            assert!(outcome.end.0.abs_diff(lone.0 * WRITES) <= WRITES * MAX_FLIT_TIME.0, "{case}");
        },
    );
}

/// The time of the longest flit, UALink's 640 B, at 400 Gb/s.
const MAX_FLIT_TIME: Picos = Picos(12_800);

fn latency_of_lone_write(bench: &mut Bench, setup: Setup, size: u64) -> Picos {
    let mut simulation = Simulation::with_external(bench, setup, Vec::new());
    simulation.submit(0, operation(Op::Write, 1, 0, size)).unwrap();
    run_to_rest(&mut simulation)[0].at.since_start()
}

#[test]
fn a_lone_write_takes_the_fixed_delays_of_its_round_trip_and_the_time_of_its_bytes() {
    const SMALL: u64 = 64;
    const LARGE: u64 = 1 << 20;
    for name in FabricName::ALL {
        let pod = TestPod::new(name, 2, 1);
        let hardware = &pod.pod.main().hardware;
        let time_of = |bytes| hardware.rate.time_to_send(Bytes(bytes));
        let StageTotals { sending, receiving, link } = pod.pod.main().stages().totals();
        let one_way = sending + (link + hardware.propagation) * 2 + pod.pod.main().capabilities.core_delay + receiving;
        let fixed = one_way * 2 + hardware.endpoint_latency;
        // On each of four links, a transaction waits for a flit and fills one, or is a packet with up to 64 B of
        // headers.
        let max_bytes_on_link = match name {
            FabricName::Ualink => 2 * 640,
            FabricName::Ualink128 => 2 * 256,
            _ => SMALL + 64,
        };

        let [at_flit, at_flow] = [Fidelity::Flit, Fidelity::Flow].map(|fidelity| {
            let bench = &mut Bench::new(&pod, fidelity);
            let small = latency_of_lone_write(bench, pod.setup(), SMALL);
            let expected = fixed + time_of(SMALL)..=fixed + time_of(4 * max_bytes_on_link);
            assert!(expected.contains(&small), "{name:?} at {fidelity:?}: {small}");
            // No fabric spends as much as 15% of a link on the overheads of a long copy.
            let large = latency_of_lone_write(bench, pod.setup(), LARGE);
            let expected = fixed + time_of(LARGE)..=fixed + time_of(LARGE) * 100 / 85;
            assert!(expected.contains(&large), "{name:?} at {fidelity:?}: {large}");
            (small.0, large.0)
        });
        assert!(at_flow.0.abs_diff(at_flit.0) <= 1, "{name:?}");
        assert!(at_flow.1.abs_diff(at_flit.1) < at_flit.1 / 200, "{name:?}");
    }
}

/// A driver that waits for a write to its memory, and then answers it with a write of its own.
#[derive(Default)]
struct Responder {
    has_been_written: bool,
    has_answered: bool,
}

impl Driver for Responder {
    fn capabilities(&self) -> DriverCapabilities {
        Script::new([]).capabilities
    }

    fn next_deadline(&self) -> Time {
        if self.has_been_written && !self.has_answered { Time::ZERO } else { Time::NEVER }
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        self.has_answered = true;
        Some(operation(Op::Write, 1, 0, 64))
    }

    fn is_exhausted(&self) -> bool {
        self.has_answered
    }

    fn on_served(&mut self, _now: Time, _op: Op, _bytes: std::ops::Range<u64>, _signals: &mut Vec<Signal>) {
        self.has_been_written = true;
    }
}

#[test]
fn waiting_for_the_outside_is_no_stall() {
    let long_after = Time::ZERO + Picos::from_micros(2_000_000);
    on_each_bench(
        &FabricName::ALL,
        |name| TestPod::new(name, 2, 1),
        |bench, setup, case| {
            assert!(long_after.since_start() > setup.stall_timeout() * 10);
            let mut simulation = Simulation::with_external(bench, setup, Vec::new());
            simulation.run_until(long_after);
            assert_eq!(simulation.next_event(), None, "{case}");
            simulation.submit(0, operation(Op::Write, 1, 0, 64)).unwrap();
            let outcome = finish(simulation);
            assert!(!outcome.stalled && outcome.findings.is_empty(), "{case}");
            assert!(outcome.end > long_after && outcome.end < long_after + Picos::from_micros(2), "{case}");
        },
    );
}

#[test]
fn a_driver_that_waits_for_a_submitted_write_stalls_only_if_the_run_is_finished_without_one() {
    for name in FabricName::ALL {
        // Both workloads have the same addresses, so the driver sees what is written from outside.
        let mut pod = TestPod::new(name, 2, 1).with_another_workload();
        pod.workloads.placements[1].addresses = pod.workloads.placements[0].addresses.clone();
        for is_written in [false, true] {
            let drivers: Drivers = vec![vec![Box::new(Responder::default())]];
            let mut simulation = Simulation::with_external(pod.model, pod.setup(), drivers);
            simulation.run_until(Time::ZERO + pod.setup().stall_timeout() * 10);
            if is_written {
                simulation.submit(1, operation(Op::Write, 0, 0, 64)).unwrap();
            }
            let outcome = finish(simulation);
            assert_eq!(outcome.stalled, !is_written, "{name:?}");
            assert_eq!(outcome.phases[0].completed, u64::from(is_written), "{name:?}");
        }
    }
}

#[test]
fn an_operation_that_cannot_run_is_refused_and_changes_nothing() {
    let pod = TestPod::new(FabricName::Ualink, 2, 1);
    let write = operation(Op::Write, 1, 0, 64);
    let mut closed = Simulation::new(pod.model, pod.setup(), vec![Vec::new()]);
    assert_eq!(closed.submit(0, write), Err(SubmitError::NoExternalWorkload));

    let mut simulation = Simulation::with_external(pod.model, pod.setup(), Vec::new());
    simulation.run_until(Time(1000));
    let cases = [
        (2, write, SubmitError::NoSuchNode),
        (0, Operation { target: 2, ..write }, SubmitError::NoSuchNode),
        (1, write, SubmitError::Unreachable),
        (0, Operation { due: Some(Time(999)), ..write }, SubmitError::TimeOutOfRange),
        (0, Operation { due: Some(Time::NEVER), ..write }, SubmitError::TimeOutOfRange),
        (0, Operation { size: 0, ..write }, SubmitError::AddressOutOfRange),
        (0, Operation { address: u64::MAX, ..write }, SubmitError::AddressOutOfRange),
        (0, Operation { phase: 1, ..write }, SubmitError::NoSuchPhase),
        (0, Operation { op: Op::Flush, ..write }, SubmitError::Unsupported),
        (0, Operation { follows: true, ..write }, SubmitError::Unsupported),
    ];
    for (node, operation, error) in cases {
        assert_eq!(simulation.submit(node, operation), Err(error));
    }
    assert_eq!(simulation.submit(0, write), Ok(OperationId(0)));
    assert_eq!(finish(simulation).phases[0].issued, 1);
}
