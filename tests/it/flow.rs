//! The `flow` fidelity, compared with `flit`.

use flitwise::Options;

use crate::{FABRICS, assert_near, at, run, run_file, scenario, scratch_file};

/// Returns the relative error of the completion time at `flow`, against that at `flit`.
pub fn error(settings: &str) -> f64 {
    let [flit, flow] =
        ["flit", "flow"].map(|fidelity| at(&run(&format!("{settings} fidelity={fidelity}")), "completion_ns"));
    flow / flit - 1.0
}

/// Draws one of 14 kinds of workload, by `seed % 14`, on up to `max_ranks` ranks. Every case moves at least 1 MiB on
/// each port and 64 KiB between each pair.
pub fn case(fabric: &str, seed: u64, max_ranks: u64) -> String {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut below = |bound: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % bound
    };
    let ranks = 2 + below(max_ranks - 1);
    let ports = 1 << below(2 + max_ranks / 16);
    let rate = ["800G", "400G"][below(2) as usize];
    let size = (1024 + below(128 * max_ranks)) * ports * 1024;
    let collectives = [
        "all-reduce ring",
        "all-reduce direct",
        "all-reduce in-network",
        "all-reduce tree",
        "all-gather ring",
        "all-gather auto",
        "reduce-scatter ring",
        "reduce-scatter tree",
        "all-to-all auto",
        "broadcast auto",
        "send-recv auto",
    ];
    let workload = match seed % 14 {
        0 => format!("workload.kind=moe workload.tokens={} workload.experts={}", size / 7168 / 2, ranks * 8),
        1 => format!(
            "workload.pattern=permutation workload.size=4KiB workload.count={} workload.op={}",
            size / 4096,
            ["read", "write"][below(2) as usize]
        ),
        2 => format!("workload.pattern=incast workload.size=256B workload.count={}", size / 256),
        turn => {
            let (collective, algorithm) = collectives[turn as usize - 3].split_once(' ').unwrap();
            let assumed = if algorithm == "in-network" { "switch.in_network=true" } else { "" };
            format!(
                "workload.collective={collective} workload.algorithm={algorithm} workload.size={} {assumed}",
                size / ranks / 256 * ranks * 256
            )
        }
    };
    format!("seed={seed} pod.fabric={fabric} pod.accelerators={ranks} pod.ports={ports} link.rate={rate} {workload}")
}

/// Returns the error that docs/start/concepts.md allows `flow` on this case.
fn tolerance(case: &str) -> f64 {
    if case.contains("all-reduce workload.algorithm=tree") {
        0.15
    } else if case.contains("all-reduce workload.algorithm=in-network") {
        0.08
    } else {
        0.05
    }
}

/// Every kind of workload runs on three fabrics, and every fabric runs 7 of the 14 kinds. The ignored test of `flow` in
/// `figures` is the full sweep.
#[test]
fn on_a_sample_flow_is_within_5_percent_of_flit_or_8_for_in_network_and_15_for_tree_all_reduce() {
    for (seed, fabric) in (0..42).zip(FABRICS.into_iter().cycle().flat_map(|fabric| [fabric; 7])) {
        let case = case(fabric, seed, 6);
        let error = error(&case);
        assert!(error.abs() < tolerance(&case), "{error:.3}: {case}");
    }
}

#[test]
fn flow_is_within_seven_percent_of_flit_under_each_kind_of_limit() {
    let large = "workload.size=512KiB workload.count=4";
    let cases = [
        format!("{large} endpoint.outstanding=32"),
        format!("{large} endpoint.outstanding=32 workload.pattern=incast"),
        format!("{large} endpoint.memory_bandwidth=20GB/s workload.pattern=incast"),
        format!("{large} pod.fabric=nvlink link.rate=400G pod.topology=two-tier pod.uplinks=2"),
        format!("{large} pod.topology=direct pod.accelerators=4 workload.pattern=all-to-all"),
        format!("{large} pod.ports=4 endpoint.spreading=destination"),
        format!("{large} pod.fabric=sue pod.ports=2 sue.ports_per_instance=2"),
        format!("{large} pod.fabric=sue ethernet.packing=false"),
        format!("{large} pod.preset=dgx-2"),
        format!("{large} pod.memory_nodes=2 workload.op=read"),
        format!("{large} link.cable=500m"),
        "workload.op=read workload.size=64B workload.outstanding=1 workload.count=50 endpoint.die_delays=100ns".into(),
        "workload.kind=fence pod.ports=2 workload.count=200".into(),
        "workload.op=atomic workload.count=20000 pod.accelerators=2".into(),
        "workload.load=0.3 workload.count=2000".into(),
        "workload.algorithm=ring pod.topology=direct workload.size=4MiB".into(),
        "workload.algorithm=ring pod.topology=direct pod.accelerators=7 workload.size=8MiB".into(),
        "workload.algorithm=two-shot workload.op=read workload.size=2MiB".into(),
        "mix.a.size=1MiB mix.a.count=2 mix.b.collective=all-gather mix.b.algorithm=ring".into(),
        "pod.preset=dgx-h100 workload.algorithm=ring workload.size=4MiB".into(),
    ];
    let errors: Vec<_> = cases.iter().map(|case| (error(case), case)).filter(|(error, _)| error.abs() > 0.07).collect();
    assert!(errors.is_empty(), "{errors:#?}");
}

#[test]
fn triggers_and_stalls_work_at_flow() {
    let text = "Nodes 4\nConnections 2\nTriggers 1\n0->1 id 1 start 0 size 2000000 recv_done_trigger 1\n\
                2->3 id 2 trigger 1 size 2000000\ntrigger id 1 oneshot";
    let path = scratch_file("flow.cm", text);
    let [flit, flow] = ["flit", "flow"]
        .map(|fidelity| run_file(&path, &format!("fidelity={fidelity} workload.signal_delay=10us")).unwrap());
    assert_near(at(&flow, "completion_ns"), at(&flit, "completion_ns"), 0.01);
    let stalled = run_file(&scratch_file("stall.cm", text.replace("oneshot", "barrier count 2")), "fidelity=flow");
    assert!(stalled.map_or_else(|error| error, |result| result["problems"].to_string()).contains("trigger 1"));
}

#[test]
fn flow_reports_no_latencies_and_no_counters() {
    let result = run("workload.size=1GiB workload.count=1");
    assert_eq!(result["fidelity"], "flow");
    assert!(["latency_ns", "delivery_ns", "departure_ns"].iter().all(|field| result[field].is_null()));
    assert_eq!(result["counters"].to_string(), "{}");
    assert_eq!(at(&result, "payload_bytes"), 8.0 * 1073741824.0);
    let parts = result["wire_bytes"].as_object().unwrap();
    assert_eq!(parts.values().map(|part| part.as_u64().unwrap()).sum::<u64>(), 2 * parts["total"].as_u64().unwrap());
}

#[test]
fn auto_chooses_once_for_all_the_fabrics_compared() {
    // An in-network all-reduce delivers 9 times its size, and any other delivers 14 times its size.
    let scenario = scenario("workload.kind=collective workload.size=400MiB");
    let runs = flitwise::compare(&scenario, &["sue", "ualink"], &Options::default()).unwrap().to_json();
    assert_eq!([&runs["runs"][0]["fidelity"], &runs["runs"][1]["fidelity"]], ["flow"; 2]);
    assert_eq!(flitwise::describe(&scenario).unwrap().to_json()["scenario"]["fidelity"], "flit");
}

#[test]
fn flow_refuses_a_program() {
    let refusal = flitwise::run_program(&scenario("fidelity=flow"), &Options::default(), async |_| Ok(())).unwrap_err();
    assert!(refusal.to_string().contains("can run no program"));
}
