//! Tests of whole pods that need more control than a scenario gives.

mod planted;

use std::collections::BTreeSet;
use std::sync::Arc;

use flitwise_base::config::Resolver;
use flitwise_base::transaction::{Driver, Engine, Op, Operation};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Counter, Order, nvlink, ualink};
use flitwise_simulator::pod::fault::keys::{ACCELERATOR, AT, KIND, PORT, UNTIL};
use flitwise_simulator::pod::{FaultKind, Integrity, Outcome};
use flitwise_simulator::simulation::Simulation;

use self::planted::{Defect, Planted, plant};
use crate::testing::{FabricName, Script, TestPod, operation, workload_results};

/// Makes a pod of two accelerators at `wire`, so that transactions have bytes to corrupt.
fn pair(name: FabricName) -> TestPod {
    TestPod::with_hardware(name, 2, 1, |hardware| hardware.pod.wire = true)
}

fn defective_ualink(planted: Planted) -> TestPod {
    plant::<ualink::Ualink<ualink::Flit640>>(pair(FabricName::Ualink), planted)
}

/// NVLink posts its writes.
fn defective_nvlink(request: Defect, response: Defect, timeout: Option<Picos>) -> TestPod {
    let mut pod =
        plant::<nvlink::NvLink>(pair(FabricName::NvLink), Planted { request, response, order: Order::STRICT });
    pod.faults.timeout = timeout;
    pod
}

/// Returns the driver of accelerator 0, which makes 50 accesses of 64 B to accelerator 1.
fn fifty(op: Op, stride: u64) -> Vec<Box<dyn Driver>> {
    vec![Script::new((0..50).map(|index| operation(op, 1, index * stride, 64))).boxed()]
}

/// Returns the driver of accelerator 0, which makes `count` copies of 50 transactions each to accelerator 1.
fn copies(count: u64) -> Vec<Box<dyn Driver>> {
    vec![Script::new((0..count).map(|index| operation(Op::Write, 1, index << 16, 50 * 256))).boxed()]
}

const LONG_TIMEOUT: Option<Picos> = Some(Picos::from_micros(100));

#[test]
fn the_checker_finds_a_lost_posted_write_although_its_source_is_told_that_all_is_well() {
    let outcome = defective_nvlink(Defect::Lose, Defect::None, None).run(copies(1));
    assert_eq!(outcome.phases[0].completed, 1);
    assert_eq!(outcome.integrity, Integrity { lost: 1, ..Integrity::default() });
}

#[test]
fn the_checker_finds_a_lost_posted_write_where_other_operations_have_failed() {
    let outcome = defective_nvlink(Defect::Lose, Defect::Lose, LONG_TIMEOUT).run(copies(30));
    assert_eq!(outcome.phases[0].failed(), 1);
    assert_eq!(outcome.integrity, Integrity { lost: 1, ..Integrity::default() });
}

#[test]
fn a_time_out_does_not_excuse_another_request_for_being_overtaken() {
    // The twentieth request changes places with the next, whose response is then the twentieth, and is lost.
    let outcome = defective_nvlink(Defect::Reorder, Defect::Lose, LONG_TIMEOUT).run(fifty(Op::Read, 64));
    assert_eq!(outcome.phases[0].failed(), 1);
    assert_eq!(outcome.integrity.misordered, 1);
}

#[test]
fn only_the_first_response_to_a_failed_transaction_is_late_and_a_second_is_a_duplicate() {
    let shorter_than_any_round_trip = Some(Picos::from_nanos(100));
    let pod = defective_nvlink(Defect::None, Defect::Duplicate, shorter_than_any_round_trip);
    let outcome = pod.run(fifty(Op::Read, 64));
    assert_eq!(outcome.phases[0].failed(), 50);
    assert_eq!(outcome.counters.get(Counter::LateResponses), 50);
    assert_eq!(outcome.integrity, Integrity { duplicated: 1, ..Integrity::default() });
}

/// A switch loses one workload's posted write, and drops the next request that would confirm it. That must be the flush
/// of the workload's quiet, and not a write that another workload issues at the same instant.
#[test]
fn a_lost_posted_write_fails_although_another_workload_writes_at_the_instant_of_its_flush() {
    let link_down = |port| {
        let fault = Resolver::default().with(&KIND, FaultKind::LinkDown).with(&ACCELERATOR, 1).with(&PORT, port);
        fault.with(&AT, Picos::from_nanos(100)).with(&UNTIL, Picos::from_micros(50))
    };
    let pod = TestPod::with_faults(FabricName::NvLink, vec![link_down(0), link_down(1)]).with_another_workload();
    let at = |micros, operation| Operation { due: Some(Time::ZERO + Picos::from_micros(micros)), ..operation };
    let write = |target| operation(Op::Write, target, 0, 64);

    // The two posted writes take one port each.
    let posted_write = |label, address| at(40, Operation { posted: true, label, address, ..write(1) });
    let quiet = Operation::fence(Op::Quiet, Engine::Cores, 0);
    let mut posting = Script::new([posted_write(1, 0), posted_write(2, 256), at(200, quiet)]);
    posting.capabilities.fences = true;
    let posting_log = Arc::clone(&posting.log);
    // The workloads take turns, so after the write to accelerator 2 it is the quiet's turn.
    let other = Script::new([at(100, write(2)), at(200, write(1))]);
    let other_log = Arc::clone(&other.log);
    let target = Script::new([]);
    let target_log = Arc::clone(&target.log);

    let workloads = vec![vec![posting.boxed(), target.boxed()], vec![other.boxed()]];
    let outcome = Simulation::new(pod.model, pod.setup(), workloads).finish(&mut |_| {});
    assert_eq!(outcome.integrity, Integrity::default());
    assert_eq!(target_log.lock().unwrap().served, [], "the posted writes must be lost");
    assert_eq!(BTreeSet::from_iter(&posting_log.lock().unwrap().failed), BTreeSet::from([&1, &2]));
    assert!(other_log.lock().unwrap().failed.is_empty());
}

#[test]
fn the_checker_catches_each_planted_defect_in_a_request_and_in_a_response() {
    let clean = Integrity::default();
    let cases = [
        (Defect::None, clean),
        (Defect::Lose, Integrity { lost: 1, ..clean }),
        (Defect::Duplicate, Integrity { duplicated: 1, ..clean }),
        (Defect::Reorder, Integrity { misordered: 1, ..clean }),
        (Defect::CorruptData, Integrity { corrupted: 1, ..clean }),
        (Defect::CorruptHeader, Integrity { corrupted: 1, ..clean }),
    ];
    let no_defects = Planted { request: Defect::None, response: Defect::None, order: Order::STRICT };
    for (defect, expected) in cases {
        // A response has no header that a defect here could reach.
        if defect != Defect::CorruptHeader {
            let outcome = defective_ualink(Planted { response: defect, ..no_defects }).run(fifty(Op::Read, 64));
            assert_eq!(outcome.integrity, expected, "{defect:?}");
            assert_eq!(outcome.stalled, defect == Defect::Lose, "{defect:?}");
        }

        let outcome = defective_ualink(Planted { request: defect, ..no_defects }).run(fifty(Op::Write, 64));
        // Requests that change places are answered out of order too.
        assert_eq!(outcome.integrity, Integrity { misordered: 2 * expected.misordered, ..expected }, "{defect:?}");
        if defect == Defect::Lose {
            assert_eq!(outcome.findings, ["accelerator 0: waits for 1 response from accelerator 1"]);
        }
    }
}

#[test]
fn overtaking_is_a_defect_only_where_order_was_promised() {
    for (order, stride, misordered) in [(Order::SAME_LINE, 0, 1), (Order::SAME_LINE, 256, 0), (Order::NONE, 0, 0)] {
        let pod = defective_ualink(Planted { request: Defect::Reorder, response: Defect::None, order });
        assert_eq!(pod.run(fifty(Op::Write, stride)).integrity.misordered, misordered);
    }
}

#[test]
fn a_mebibyte_with_immediate_is_256_writes_and_one_message_that_never_overtakes_them() {
    // Replays delay one port or another by far more than a message would gain.
    let mut pod = TestPod::with_hardware(FabricName::EthLink, 2, 8, |hardware| {
        hardware.pod.wire = true;
        hardware.ber = 8e-4;
    });
    let mut overtaken_writes = 0;
    for seed in 0..10 {
        pod.pod.seed = seed;
        let source = Script::new([operation(Op::WriteImmediate, 1, 0, 1 << 20)]);
        let target = Script::new([]);
        let log = Arc::clone(&target.log);
        // The target watches all of its memory, and so the doorbell too.
        pod.workloads.placements[0].addresses.end = u64::MAX;
        let outcome = pod.run(vec![source.boxed(), target.boxed()]);
        assert!(outcome.findings.is_empty());

        let served = &log.lock().unwrap().served;
        let sizes: Vec<_> = served.iter().map(|(op, bytes)| (*op, bytes.end - bytes.start)).collect();
        assert_eq!(sizes, [vec![(Op::Write, 4096); 256], vec![(Op::WriteImmediate, 4)]].concat());
        overtaken_writes += served.windows(2).filter(|pair| pair[0].1.start > pair[1].1.start).count();
    }
    assert!(overtaken_writes > 100);
}

/// Runs a pod with its natural window and with several shorter ones, and expects the same results from all.
///
/// Two things are left out, because they are read at the end of the last window, and so can include a few control
/// frames that are sent after the last completion: the telemetry of single ports, and the counters of a run with
/// faults.
fn run_at_several_windows(mut pod: TestPod, context: &str) -> Outcome {
    let has_faults = pod.pod.main().hardware.pod.faults;
    let results = |outcome: &Outcome| (workload_results(outcome), (!has_faults).then(|| outcome.counters.clone()));
    let run = |pod: &TestPod| pod.run(pod.mixed_traffic(300).remove(0));
    let natural = run(&pod);
    for (window, threads) in [(1, 1), (997, 1), (7_001, 2), (20_000, 1)] {
        pod.options.max_window = Some(Picos(window));
        pod.options.threads = threads;
        assert_eq!(results(&run(&pod)), results(&natural), "{context}, a window of {window} ps");
    }
    natural
}

#[test]
fn the_window_changes_no_time_statistic_or_counter_on_clean_or_noisy_links() {
    for name in FabricName::ALL {
        let clean = run_at_several_windows(TestPod::new(name, 4, 2), &format!("{name:?}"));
        assert!(!clean.stalled && !clean.was_resent());

        let ber = if name == FabricName::Ualink128 { 2e-5 } else { 1.5e-3 };
        let pod = TestPod::with_hardware(name, 4, 2, |hardware| hardware.ber = ber);
        let noisy = run_at_several_windows(pod, &format!("noisy {name:?}"));
        assert!(!noisy.stalled && noisy.was_resent(), "{name:?}");
    }
}

#[test]
fn the_window_changes_no_time_or_statistic_when_faults_happen() {
    let at_accelerator_1 =
        |kind| Resolver::default().with(&KIND, kind).with(&AT, Picos::from_nanos(700)).with(&ACCELERATOR, 1);
    let on_one_link = |kind| at_accelerator_1(kind).with(&PORT, 0);
    let faults = [
        on_one_link(FaultKind::LinkDown).with(&UNTIL, Picos::from_micros(3)),
        on_one_link(FaultKind::ErrorBurst),
        on_one_link(FaultKind::SwitchDrop),
        at_accelerator_1(FaultKind::DeadAccelerator),
    ];
    for name in FabricName::ALL {
        let without_faults = TestPod::with_faults(name, Vec::new());
        let without_faults = without_faults.run(without_faults.mixed_traffic(300).remove(0));
        for fault in &faults {
            let context = format!("{name:?} with {:?}", fault.peek(&KIND));
            let outcome = run_at_several_windows(TestPod::with_faults(name, vec![fault.clone()]), &context);
            assert_ne!(workload_results(&outcome), workload_results(&without_faults), "{context} has no effect");
        }
    }
}
