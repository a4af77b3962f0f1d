//! Each fabric's reaction to each fault. The `campaign` module combines faults at random.

use std::time::Duration;

use flitwise::program::{Atomic, Fault, Pe};
use serde_json::{Value, json};

use crate::{FABRICS, assert_near, at, each_fabric_and_fidelity, refusal, run, run_program, run_text, run_unchecked};

/// Two accelerators that write to each other for a millisecond, at a tenth of one port's rate.
const STEADY: &str = "pod.accelerators=2 workload.count=40000 workload.load=0.1";
/// A link of accelerator 0 goes down at 10 us.
const LINK_DOWN: &str = "fault.kind=link-down fault.accelerator=0 fault.at=10us";

/// Returns how often an event followed the first fault.
fn count(result: &Value, event: &str) -> u64 {
    let mut events = result["faults"][0]["events"].as_array().unwrap().iter();
    events.find(|entry| entry["event"] == event).map_or(0, |entry| entry["count"].as_u64().unwrap())
}

#[track_caller]
fn assert_every_operation_ended(result: &Value) {
    assert_eq!(at(result, "operations.completed") + at(result, "operations.failed"), at(result, "operations.issued"));
}

#[test]
fn ethlink_fails_nothing_when_one_of_four_links_goes_down() {
    let workloads =
        ["workload.count=40000", "workload.op=read workload.size=64KiB workload.count=200", "workload.kind=moe"];
    for (workload, fidelity) in workloads.into_iter().flat_map(|workload| [(workload, "flit"), (workload, "wire")]) {
        let result = run(&format!(
            "pod.fabric=ethlink pod.accelerators=4 pod.ports=4 fidelity={fidelity} {workload} {LINK_DOWN} fault.port=2"
        ));
        assert_eq!(at(&result, "operations.failed"), 0.0);
        assert_eq!(result["aborted"], json!(false));
        assert!(at(&result, "counters.reissued_transactions") > 0.0, "{workload}");
        assert!(at(&result, "counters.switch_events") > 0.0, "{workload}");
        assert!(at(&result, "faults.0.time_to_recover_ns") < 20_000.0);
        assert!(at(&result, "completion_ns") < 100_000.0);
    }
}

#[test]
fn a_reissued_atomic_is_executed_once() {
    let add_up = async |pe: Pe| -> Result<u64, Fault> {
        let counters = pe.alloc::<u64>(1024)?.on(0);
        for round in 0..20 {
            let adds: Vec<_> =
                (0..32).map(|index| pe.atomic_fetch(counters.at(32 * index + round), Atomic::Add(1))).collect();
            for add in adds {
                add.await?;
            }
        }
        pe.barrier().await?;
        Ok(pe.get(counters).await?.iter().sum())
    };
    let mut repeated = 0.0;
    for nanos in (3000..5000).step_by(200) {
        let (sums, result) = run_program(
            &format!("pod.fabric=ethlink pod.accelerators=3 pod.ports=4 {LINK_DOWN} fault.at={nanos}ns"),
            add_up,
        );
        assert_eq!(sums, [3 * 640; 3]);
        repeated += at(&result, "counters.repeated_answers");
    }
    assert!(repeated > 10.0);
}

#[test]
fn ualink_isolates_at_once_its_peer_after_the_watchdog_and_the_fabric_manager_reroutes_both() {
    let pod = "pod.accelerators=2 pod.ports=4 workload.count=40000 workload.load=0.002 endpoint.timeout=200us";
    let result = run(&format!("{pod} {LINK_DOWN} fault.at=1ms"));
    assert_near(at(&result, "faults.0.time_to_detect_ns"), 125.8, 0.001);
    assert_near(at(&result, "faults.0.time_to_recover_ns"), 1_200_000.0, 0.01);
    assert_eq!([count(&result, "isolation"), count(&result, "recovery")], [2, 2]);
    // Each accelerator issues 3.125 operations a microsecond, and loses a quarter until the fabric manager acts.
    assert_near(at(&result, "failures.timeout"), 3.125 * (1000.0 + 1200.0) / 4.0, 0.1);
    let rates: Vec<f64> = serde_json::from_value(result["goodput_over_time"]["pod_gbps"].clone()).unwrap();
    let during = |from: f64, to: f64| {
        let steps = [from, to].map(|millis| (millis * 1e6 / at(&result, "goodput_over_time.step_ns")) as usize);
        rates[steps[0]..steps[1]].iter().sum::<f64>() / (steps[1] - steps[0]) as f64
    };
    for (rate, expected) in [(during(0.0, 0.9), 12.8), (during(1.2, 1.9), 9.6), (during(2.5, 10.0), 12.8)] {
        assert_near(rate, expected, 0.06);
    }

    // Single-lane ports share a station, so all four ports go down together.
    let narrow = run(&format!("{pod} link.rate=200G workload.load=0.008 {LINK_DOWN} fault.at=1ms"));
    assert_near(at(&narrow, "failures.timeout"), 3.125 * (1000.0 + 1200.0), 0.05);
    let unrecovered = run(&format!("{pod} {LINK_DOWN} fault.at=1ms management.recovery=false"));
    assert!(unrecovered["faults"][0]["time_to_recover_ns"].is_null());
    assert!(at(&unrecovered, "operations.failed") > 17_000.0);
}

#[test]
fn sue_replays_then_resends_and_then_fails_the_connection_as_an_outage_grows() {
    let outage = |until: &str| run(&format!("pod.fabric=sue {STEADY} {LINK_DOWN} {until}"));
    let steps = |result: &Value| ["replay", "resend", "failed-connection"].map(|event| count(result, event) > 0);
    let brief = outage("fault.until=10.3us");
    let long = outage("fault.until=50us");
    let permanent = outage("");
    assert_eq!([&brief, &long, &permanent].map(steps), [[true, false, false], [true, true, false], [true; 3]]);
    assert!(brief["failures"] == json!({}));
    assert!(long["failures"] == json!({}));
    assert!(at(&permanent, "failures.unreachable") > 70_000.0);
}

/// The link returns before the connection fails, but after the fabric manager has moved traffic off it.
#[test]
fn an_old_write_never_lands_on_a_later_one_that_took_another_path() {
    let overwrite = async |pe: Pe| -> Result<Option<u64>, Fault> {
        let word = pe.alloc::<u64>(1)?.on(1);
        if pe.id() > 0 {
            return Ok(None);
        }
        for value in 1..=100 {
            pe.store(word, value).await?;
            pe.compute(Duration::from_micros(1)).await?;
        }
        pe.compute(Duration::from_millis(2)).await?;
        _ = pe.quiet().await;
        Ok(Some(pe.load(word).await?))
    };
    for port in 0..2 {
        let fault = format!("{LINK_DOWN} fault.port={port} fault.until=90us management.recovery_delay=20us");
        let (values, _) = run_program(&format!("pod.fabric=sue pod.accelerators=2 pod.ports=2 {fault}"), overwrite);
        assert_eq!(values[0], Some(100));
    }
}

#[test]
fn a_frame_dropped_in_a_switch_is_resent_only_where_there_is_a_transport_and_fails_elsewhere() {
    let drop = format!(
        "{STEADY} workload.count=2000 workload.pattern=pair fault.kind=switch-drop fault.accelerator=1 fault.at=10us"
    );
    for settings in each_fabric_and_fidelity(&drop).chain([format!("{drop} pod.fabric=sue sue.header=lite")]) {
        let result = run(&settings);
        let resends = (settings.contains("=sue") || settings.contains("ethlink")) && !settings.contains("lite");
        assert!(at(&result, "counters.switch_drops") >= 1.0);
        assert_eq!(count(&result, "resend") > 0, resends, "{settings}");
        assert_eq!(result["failures"] == json!({}), resends, "{settings}");
    }
}

#[test]
fn nvlink_survives_a_short_outage_and_takes_the_link_down_in_a_long_one() {
    let outage = |until| {
        run(&format!(
            "pod.fabric=nvlink {STEADY} workload.count=80000 management.recovery_delay=200us {LINK_DOWN} \
             fault.until={until}"
        ))
    };
    let short = outage("11us");
    let long = outage("100us");
    assert!(count(&short, "replay") > 0);
    assert!(count(&short, "link-down") == 0);
    assert!(short["failures"] == json!({}));
    assert_eq!([count(&long, "link-down"), count(&long, "link-up")], [4, 4]);
    // One accelerator fails 39 operations a microsecond for 290 us, and its peer fails those that it had tags for.
    assert!((11_000.0..14_000.0).contains(&at(&long, "operations.failed")));
    assert!(at(&long, "failures.unreachable") > 0.0);
}

#[test]
fn an_error_burst_and_a_noisy_link_cost_only_time() {
    for fault in ["fault.kind=error-burst", "fault.kind=noisy-link fault.ber=1.4e-3 fault.until=14us"] {
        for settings in each_fabric_and_fidelity(&format!("{STEADY} workload.count=2000")) {
            let clean = run(&settings);
            let result = run(&format!("{settings} {fault} fault.accelerator=0 fault.at=10us"));
            assert!(result["failures"] == json!({}), "{settings} {fault}");
            assert!(count(&result, "replay") > 0, "{settings} {fault}");
            assert!(at(&result, "latency_ns.max") > at(&clean, "latency_ns.max") + 100.0);
        }
    }
}

#[test]
fn half_the_lanes_carry_half_as_much() {
    for fabric in FABRICS {
        let busy = format!("pod.fabric={fabric} pod.accelerators=2 workload.pattern=pair workload.count=50000");
        let narrow = run(&format!("{busy} fault.kind=reduced-width fault.accelerator=0"));
        assert_near(at(&narrow, "goodput_gbps"), at(&run(&busy), "goodput_gbps") / 2.0, 0.02);
    }
}

#[test]
fn poison_fails_just_the_accesses_that_it_marks_and_a_parity_error_takes_the_link_down() {
    for fidelity in ["flit", "wire"] {
        let at_zero = format!("{STEADY} workload.count=2000 fidelity={fidelity} fault.accelerator=0 fault.at=10us");
        let poisoned =
            |more: &str| run(&format!("{at_zero} fault.kind=poison fault.count=3 {more}"))["failures"].clone();
        assert_eq!(
            [poisoned("workload.op=read"), poisoned("fault.end=switch")],
            [json!({ "poisoned": 3 }), json!({ "target_abort": 3 })]
        );
        assert!(poisoned("workload.op=read ualink.read_response=single-beat")["poisoned"].as_u64() >= Some(1));
        let contained = run(&format!("{at_zero} fault.kind=parity-error fault.end=switch endpoint.timeout=50us"));
        assert!(count(&contained, "link-down") == 2);
        assert!(at(&contained, "failures.timeout") > 3000.0);
    }
}

#[test]
fn a_dead_accelerator_aborts_a_collective_and_a_late_one_is_left_out_until_it_joins() {
    for fabric in FABRICS {
        let pod = format!("pod.fabric={fabric} pod.accelerators=4 fault.accelerator=3");
        let dead = run(&format!("{pod} workload.collective=all-reduce fault.kind=dead-accelerator fault.at=3us"));
        assert_eq!(dead["aborted"], json!(true), "{fabric}");
        assert_eq!(dead["collectives"], json!([]), "{fabric}");

        // Accelerator 1 sends to accelerator 3 for 2.56 ms, and accelerator 3 is admitted at 1.5 ms.
        let late = run(&format!("{pod} workload.load=0.01 fault.kind=late-accelerator fault.at=0.5ms"));
        assert_near(at(&late, "operations.failed"), 10_000.0 * 1.5 / 2.56, 0.04);
        assert_near(at(&late, "faults.0.time_to_recover_ns"), 1e6, 0.01);
    }
}

#[test]
fn what_is_down_from_the_start_is_never_used() {
    for fabric in FABRICS {
        let result = run(&format!("pod.fabric={fabric} pod.ports=4 link.rate=200G {LINK_DOWN} fault.at=0"));
        assert_eq!(result["failures"], json!({}), "{fabric}");
        assert_eq!(at(&result, "faults.0.time_to_recover_ns"), 0.0, "{fabric}");
    }
    let uplink = run("pod.fabric=eth-x pod.topology=two-tier fault.kind=link-down fault.switch=0 fault.port=4");
    assert_eq!(uplink["failures"], json!({}));
}

#[test]
fn the_fabric_manager_routes_around_a_dead_spine() {
    let pod = "pod.fabric=eth-x pod.topology=two-tier pod.spines=2 workload.pattern=uniform workload.load=0.01 \
               workload.count=4000";
    let result =
        run(&format!("{pod} management.recovery_delay=100us fault.kind=dead-switch fault.switch=2 fault.at=100us"));
    // Four operations in seven cross a spine. For 100 us of the 1024, half of those are lost in each direction.
    let share = at(&result, "operations.failed") / 32_000.0;
    assert!((0.025..0.05).contains(&share), "{share}");
}

/// The all-reduce resumes a millisecond after the first fault, just before the switches are routed around the second.
/// Requests on the new path must not confirm posted writes that went to the dead spine.
#[test]
fn nvlink_tells_the_issuer_of_every_posted_write_that_a_dead_spine_loses() {
    let pod =
        "seed=707420 pod.fabric=nvlink pod.accelerators=3 pod.ports=4 pod.topology=two-tier pod.uplinks=2 pod.spines=2";
    let workload = "fidelity=flit endpoint.outstanding=16 workload.collective=all-reduce workload.size=256KiB";
    for nanos in (503..4000).step_by(250) {
        let dead_spine = format!("fault.2.kind=dead-switch fault.2.switch=3 fault.2.at={nanos}ns");
        let result = run(&format!("{pod} {workload} {LINK_DOWN} fault.at=26ns {dead_spine}"));
        assert_every_operation_ended(&result);
        assert!(at(&result, "operations.failed") > 0.0);
    }
}

/// A link between switches carries one source's posted writes to several targets, and each target confirms its own.
#[test]
fn nvlink_tells_the_issuer_of_lost_posted_writes_to_each_of_several_targets() {
    let pod = "pod.fabric=nvlink endpoint.store_size=128B pod.accelerators=4 pod.topology=two-tier \
               pod.uplinks=2 link.rate=400G";
    let endpoint = "endpoint.outstanding=16 endpoint.timeout=30us management.recovery_delay=20us";
    let workload = "workload.kind=fence workload.pattern=all-to-all workload.fence_every=40 workload.count=80";
    let uplink = "fault.kind=link-down fault.switch=0 fault.port=2 fault.at=8422ns fault.until=49283ns";
    let spine = "fault.2.kind=dead-switch fault.2.switch=2 fault.2.at=16118ns fault.2.until=36422ns";
    let result = run(&format!("{pod} {endpoint} {workload} {uplink} {spine}"));
    assert_every_operation_ended(&result);
    assert!(at(&result, "counters.switch_drops") > 0.0);
    assert!(at(&result, "operations.failed") > 0.0);
}

/// On long cables the link would still be replaying when its signal returns, after traffic has moved to another.
#[test]
fn a_link_that_was_routed_around_delivers_nothing_behind_later_writes() {
    let pod = "pod.accelerators=4 pod.topology=two-tier pod.uplinks=2 pod.spines=2 link.rate=200G link.cable=30m";
    let workload = "workload.pattern=all-to-all workload.count=200 workload.load=0.05 workload.stride=0";
    let uplink = "management.recovery_delay=10us fault.kind=link-down fault.switch=0 fault.port=2 fault.at=1us";
    for fabric in ["nvlink", "sue", "eth-x", "ethlink"] {
        for micros in [15, 17, 19] {
            let result = run(&format!("pod.fabric={fabric} {pod} {workload} {uplink} fault.until={micros}us"));
            assert_every_operation_ended(&result);
        }
    }
}

#[test]
fn eth_x_fails_just_the_transactions_that_were_lost_though_others_share_their_ids() {
    let pod = "pod.fabric=eth-x eth-x.axi_ids=2 ethernet.packing=false pod.accelerators=2 workload.pattern=pair";
    for (op, accelerator) in [("write", 0), ("write", 1), ("read", 0), ("read", 1)] {
        let drop = format!("fault.kind=switch-drop fault.count=3 fault.accelerator={accelerator}");
        let result = run(&format!("{pod} workload.op={op} workload.count=50 {drop}"));
        assert_eq!(at(&result, "operations.completed"), 47.0);
        assert_eq!(at(&result, "operations.failed"), 3.0);
    }
}

/// The first writes time out on a dead link, and later ones fail over to another before that link delivers the first.
#[test]
fn a_request_that_has_timed_out_may_arrive_behind_later_ones_and_is_counted() {
    let pod =
        "seed=1025 pod.fabric=ethlink pod.accelerators=5 pod.ports=8 pod.topology=direct link.rate=400G fidelity=flit";
    let endpoint = "endpoint.die_delays=30ns endpoint.outstanding=16 endpoint.spreading=destination";
    let timers = "endpoint.timeout=2us management.recovery_delay=10us";
    let workload = "workload.pattern=incast workload.size=256KiB workload.count=1";
    let link = "fault.kind=link-down fault.accelerator=0 fault.port=6 fault.at=429ns fault.until=10636ns";
    let target = "fault.2.kind=dead-accelerator fault.2.accelerator=0 fault.2.at=1483ns";
    let result = run(&format!("{pod} {endpoint} {timers} {workload} {link} {target}"));
    assert_every_operation_ended(&result);
    assert!(at(&result, "counters.late_requests") > 0.0);
}

/// Memory serves one access every microsecond, so all but the first few responses come after their time-outs.
#[test]
fn a_response_that_comes_after_its_time_out_is_dropped_and_counted() {
    let backlog = "pod.accelerators=2 workload.pattern=pair endpoint.memory_bandwidth=1Gb/s endpoint.timeout=10us";
    for op in ["read", "write"] {
        for settings in
            each_fabric_and_fidelity(&format!("{backlog} workload.op={op} workload.size=128B workload.count=100"))
        {
            let result = run(&settings);
            assert_every_operation_ended(&result);
            let late = at(&result, "counters.late_responses");
            assert!(late >= 85.0, "{settings}: {late}");
            assert_eq!(late, at(&result, "operations.failed"), "{settings}");
        }
    }
}

/// The backlog lasts several times as long as the tag of a failed transaction is quarantined, and every tag is needed.
#[test]
fn a_late_response_is_not_taken_for_that_of_the_next_transaction_with_its_tag() {
    let backlog = "pod.accelerators=3 workload.pattern=incast workload.count=6000 endpoint.memory_bandwidth=1Gb/s";
    let timers = "endpoint.timeout=5us management.recovery_delay=10us";
    for op in ["read", "write", "read ualink.read_response=single-beat"] {
        for settings in each_fabric_and_fidelity(&format!("{backlog} {timers} workload.op={op}")) {
            if op.contains("ualink") && !settings.contains("fabric=ualink") {
                continue;
            }
            let result = run(&settings);
            assert_every_operation_ended(&result);
            assert!(at(&result, "counters.late_responses") > 1000.0, "{settings}");
        }
    }
}

#[test]
fn faults_give_the_same_result_on_any_threads_and_from_the_scenario_that_they_print() {
    rerun_with_faults(&["ualink", "ethlink"]);
}

#[test]
#[ignore = "slow: the fabrics beyond the sample"]
fn faults_give_the_same_result_on_any_threads_on_the_remaining_fabrics() {
    rerun_with_faults(&["ualink-128g", "nvlink", "sue", "eth-x"]);
}

fn rerun_with_faults(fabrics: &[&str]) {
    for fabric in fabrics {
        let settings = format!(
            "pod.fabric={fabric} pod.ports=2 workload.pattern=uniform workload.load=0.05 workload.count=2800 \
             {LINK_DOWN} fault.until=40us \
             fault.2.kind=flapping-link fault.2.switch=1 fault.2.port=5 management.recovery_delay=20us \
             endpoint.timeout=30us \
             vendor.slow.accelerators=6-7 vendor.slow.endpoint.latency=300ns"
        );
        let result = run(&settings);
        assert!([2, 3].into_iter().all(|threads| result == run_unchecked(&settings, threads)), "{fabric}");
        let again = run_text(&flitwise::describe(&crate::scenario(&settings)).unwrap().to_string());
        assert!(
            ["faults", "latency_ns", "counters", "scenario"].iter().all(|&field| again[field] == result[field]),
            "{fabric}"
        );
    }
}

#[test]
fn a_fault_that_cannot_be_modelled_is_refused_by_name() {
    let cases = [
        ("fault.port=1", "`fault.1.port`: accelerator 0 has no port 1"),
        ("fault.accelerator=8", "`fault.1.accelerator`: there is no accelerator 8"),
        ("fault.2.kind=dead-switch fault.2.switch=1", "`fault.2.switch`: there is no switch 1"),
        ("fault.3.kind=link-down", "`fault.2.kind`: this fault has no kind"),
        ("fault.2.kind=link-down", "`fault.2.accelerator`: this kind of fault needs it"),
        ("fault.until=5us", "5us is not after its start, 10us"),
        ("fault.ber=1e-3", "`fault.1.ber`: link-down has no use for it"),
        ("fidelity=flow", "`flow` cannot model fault 1, link-down"),
        ("fault.kind=poison pod.fabric=sue", "no public counterpart of the fault poison"),
        ("fault.kind=switch-drop pod.topology=direct", "leads to no switch"),
        ("fault.kind=reduced-width link.rate=200G", "cannot run at a width of 0.5"),
        ("workload.algorithm=in-network", "not modelled beside a fault that can lose traffic"),
        ("fault.kind=noisy-link fault.ber=1e-6 link.ber=1e-4", "is no worse than `link.ber`"),
        ("fault.2.at=5", "`fault.2.at`"),
        ("fault.0.at=1us", "there can be no fault 0"),
        ("fault.prot=1", "the nearest known key is `fault.port`"),
    ];
    for (settings, expected) in cases {
        let message = refusal(&format!("{LINK_DOWN} {settings}"));
        assert!(message.contains(expected), "{message}");
    }
    let text =
        "[[fault]]\nkind = 'error-burst'\naccelerator = 1\n[[fault]]\nkind = 'link-down'\naccelerator = 0\nport = 7";
    let error = flitwise::describe(&flitwise::Scenario::parse(text).unwrap()).unwrap_err().to_string();
    assert!(error.contains("scenario:7"), "{error}");
    assert!(error.contains("`fault.2.port`"), "{error}");
    assert!(
        run(&format!("{LINK_DOWN} fault.at=1s"))["warnings"]
            .to_string()
            .contains("fault 1 is at 1000ms, and the run had ended")
    );
}
