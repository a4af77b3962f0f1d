//! The `flow` fidelity, compared with `flit`.

#[path = "../../benches/common/accuracy.rs"]
mod accuracy;
#[path = "../../benches/common/scenarios.rs"]
mod scenarios;

use std::collections::BTreeSet;
use std::time::Duration;

use flitwise::Options;

use self::accuracy::{Trial, trial};
use self::scenarios::random_scenario;
use crate::{FABRICS, assert_near, at, refusal, run, run_file, scenario, scratch_file};

/// Returns the relative error of the completion time at `flow`, against that at `flit`.
pub fn error(settings: &str) -> f64 {
    let [flit, flow] =
        ["flit", "flow"].map(|fidelity| at(&run(&format!("{settings} fidelity={fidelity}")), "completion_ns"));
    flow / flit - 1.0
}

/// Asserts that `flow` works a scenario out by `method`, and comes within `tolerance` of `flit`.
#[track_caller]
fn assert_agrees(settings: &str, method: &str, tolerance: f64) {
    let Some(Trial::Answered { error, method: taken }) = trial(settings, Duration::MAX) else {
        panic!("no answer: {settings}")
    };
    assert_eq!(taken, method, "{settings}");
    assert!(error.abs() < tolerance, "{error:.3}: {settings}");
}

/// Asserts that `flow` refuses at most a tenth of the scenarios, is within 10% on `min_close` of the rest, and is
/// within 25% on all of them.
fn check_random_scenarios(seeds: std::ops::Range<u64>, max_transactions: u64, min_close: f64) {
    let mut refused = Vec::new();
    let mut errors = Vec::new();
    for settings in seeds.clone().map(|seed| random_scenario(seed, max_transactions)) {
        match trial(&settings, Duration::MAX) {
            Some(Trial::Answered { error, .. }) => errors.push((error, settings)),
            Some(Trial::Refused(reason)) => refused.push((reason, settings)),
            None => {}
        }
    }
    assert!(2 * errors.len() > seeds.count(), "most scenarios are not valid");
    assert!(9 * refused.len() <= errors.len(), "{refused:#?}");
    let far = Vec::from_iter(errors.iter().filter(|(error, _)| error.abs() > 0.1));
    assert!(far.len() as f64 <= (1.0 - min_close) * errors.len() as f64, "{far:#?}");
    assert!(far.iter().all(|(error, _)| error.abs() <= 0.25), "{far:#?}");
}

#[test]
fn flow_is_close_to_flit_on_a_few_random_scenarios() {
    check_random_scenarios(0..20, 100_000, 0.9);
}

#[test]
#[ignore = "slow: a larger sample, of which the benchmark `accuracy` has the largest"]
fn flow_is_within_10_percent_of_flit_on_95_percent_of_random_scenarios() {
    check_random_scenarios(100..200, 600_000, 0.95);
}

#[test]
fn the_random_scenarios_set_every_key_that_can_change_the_time_of_a_sound_run() {
    // These are for faults that come later, for failures, for files, for programs, for clusters, or for what `flow`
    // refuses.
    let unused = "fidelity folding link.retrain_time endpoint.timeout endpoint.atomics management. fault.at \
        fault.until fault.end fault.other fault.period fault.count fault.size workload.virtual_pod workload.path workload.groups \
        workload.dimensions workload.element workload.all_gather_size workload.start_unit workload.signal_delay \
        workload.model workload.head_width workload.kv_rank workload.query_rank workload.rotary_width \
        workload.value_width workload.gated workload.tied_embeddings workload.dense_ \
        program. nvlink.replay_timeout nvlink.replay_limit sue.timeout sue.retries sue.partitions eth-x.device_ids \
        ethlink.timeout ethlink.retries ethlink.notice_delay ethlink.cache ethernet.replay_ variant. vendor. \
        cost. reliability. \
        cluster. fault.nic fault.leaf fault.spine software.proxy_ workload.dimension_algorithms workload.phases \
        workload.slices workload.placement accelerator. workload.precision workload.gradient_type \
        workload.cache_precision workload.serving workload.prompt workload.output workload.expert_skew \
        workload.kernel_times workload.time_calls_once workload.context_parallel workload.virtual_stages \
        workload.schedule workload.spare_experts workload.sharding workload.recompute workload.overlap";
    let all = Vec::from_iter((0..5000).map(|seed| random_scenario(seed, 100_000)));
    let set = BTreeSet::from_iter(all.iter().flat_map(|settings| settings.split([' ', '='])));
    let documented = include_str!("../../docs/reference/keys.md").lines().filter_map(|line| line.strip_prefix("### `"));
    let is_missing = |key: &&str| !set.contains(key) && !unused.split(' ').any(|prefix| key.starts_with(prefix));
    let missing = Vec::from_iter(documented.map(|key| key.trim_end_matches('`')).filter(is_missing));
    assert_eq!(missing, [""; 0]);
}

#[test]
fn flow_follows_the_hash_and_the_flow_entropy_of_two_tiers() {
    let pod = "pod.accelerators=8 pod.topology=two-tier";
    for fabric in ["eth-x", "eth-x eth-x.flow_entropy=false", "sue"] {
        assert_agrees(&format!("{pod} pod.fabric={fabric} workload.size=1MiB workload.count=30"), "rates", 0.05);
        let ring = "workload.algorithm=ring workload.collective=all-to-all workload.size=2MiB";
        assert_agrees(&format!("{pod} pod.fabric={fabric} {ring}"), "chunks", 0.1);
    }
}

/// The first third of this job's pages makes another trunk the tightest than all of them do.
#[test]
fn a_shortened_job_corrects_the_rates_of_the_whole_jobs_addresses() {
    let pod = "pod.fabric=eth-x pod.accelerators=16 pod.topology=two-tier";
    assert_agrees(&format!("{pod} workload.size=1MiB workload.count=20"), "rates", 0.05);
}

#[test]
fn traffic_to_one_address_keeps_to_one_port_however_long_it_is() {
    let one_page = "pod.fabric=eth-x pod.accelerators=2 pod.ports=4 workload.size=4KiB workload.span=4KiB";
    assert_agrees(&format!("{one_page} workload.count=20000"), "rates", 0.03);
    let long = run(&format!("{one_page} workload.count=1000000000 fidelity=flow"));
    assert!((700.0..800.0).contains(&at(&long, "goodput_gbps")), "{}", long["goodput_gbps"]);
    let immediates = "pod.preset=dgx-h100 workload.op=write-immediate workload.pattern=pair workload.count=60000";
    assert_agrees(immediates, "rates", 0.05);
    let beside_collective = "pod.ports=4 mix.a.stride=0 mix.a.count=5000 mix.b.kind=collective mix.b.size=256KiB";
    assert_agrees(beside_collective, "chunks", 0.05);
}

#[test]
fn a_pair_may_have_both_a_link_of_its_own_and_a_switch() {
    assert_agrees("pod.links=0~to~1,0-2~to~s0~cable=5m workload.collective=all-to-all", "chunks", 0.1);
}

#[test]
fn a_ring_that_keeps_to_the_nearest_ports_still_waits_for_its_fences() {
    let pod = "pod.links=0-3~to~s0,4-7~to~s1,0-7~to~s2";
    assert_agrees(&format!("{pod} workload.algorithm=ring workload.size=4KiB"), "chunks", 0.05);
}

#[test]
fn a_target_that_sends_a_few_atomics_does_not_delay_its_responses_as_a_full_link_would() {
    let atomics = "mix.a.op=atomic mix.a.size=64B mix.a.count=5000 mix.a.outstanding=32";
    let fences = "mix.b.kind=fence mix.b.size=64KiB mix.b.count=5 mix.b.fence_every=1 mix.b.fence=quiet";
    assert_agrees(&format!("pod.preset=dgx-1-v100 {atomics} {fences}"), "chunks", 0.1);
}

#[test]
fn a_sender_that_waits_for_a_hot_target_holds_up_its_other_workload() {
    let mix =
        "pod.accelerators=6 mix.victim.size=16KiB mix.victim.count=1000 mix.bulk.pattern=incast mix.bulk.size=1MiB";
    let mut earlier = 0.0;
    for count in [2, 6] {
        let [flit, flow] = ["flit", "flow"].map(|fidelity| {
            let result = run(&format!("{mix} mix.bulk.count={count} fidelity={fidelity}"));
            let victim = result["workloads"].as_array().unwrap().iter().find(|each| each["name"] == "victim").unwrap();
            at(victim, "completion_ns")
        });
        assert_near(flow, flit, 0.1);
        assert!(flow > earlier);
        earlier = flow;
    }
}

/// The pod has too many ports for a probe to keep all its accelerators.
#[test]
fn the_rates_of_a_pod_that_is_larger_than_its_probe_follow_its_own_bottleneck() {
    let pod = "pod.accelerators=200 endpoint.outstanding=64 workload.count=1500";
    assert_agrees(&format!("{pod} workload.pattern=incast"), "rates", 0.05);
    let tiers = "pod.fabric=nvlink link.rate=400G pod.topology=two-tier pod.leaf_size=50 pod.uplinks=2";
    assert_agrees(&format!("{pod} {tiers} workload.pattern=uniform"), "rates", 0.1);
}

/// The narrow link is full of the data of 149 other sources, but the accelerator's own responses still get through it.
#[test]
fn a_narrow_link_is_shared_evenly_between_its_accelerator_and_all_the_others() {
    let pod = "pod.fabric=nvlink link.rate=400G pod.accelerators=150 endpoint.outstanding=256";
    let fault = "fault.kind=reduced-width fault.width=0.25 fault.accelerator=29";
    assert_agrees(&format!("{pod} {fault} workload.pattern=uniform workload.count=3000"), "rates", 0.1);
}

#[test]
fn a_narrow_link_of_a_large_pod_is_not_charged_for_the_collisions_on_sound_links() {
    let pod = "pod.accelerators=140 fault.kind=reduced-width fault.accelerator=5 fault.width=0.25";
    let traffic = "workload.pattern=uniform workload.size=32KiB";
    assert_agrees(&format!("{pod} {traffic} workload.count=1"), "chunks", 0.1);
    assert_agrees(&format!("{pod} {traffic} workload.count=100"), "rates", 0.15);
}

#[test]
fn flow_finds_the_limit_that_a_reducer_has_for_its_own_requests() {
    let pod = "pod.fabric=ualink-128g link.rate=400G ualink.read_response=single-beat ualink.command_credits=32";
    let all_reduce = "endpoint.store_size=128B workload.algorithm=in-network workload.size=2MiB";
    assert_agrees(&format!("{pod} {all_reduce}"), "chunks", 0.1);
}

#[test]
fn flow_finds_that_a_chain_packs_less_into_each_frame_than_a_ring() {
    let chain = "workload.collective=broadcast workload.algorithm=ring workload.size=16MiB";
    assert_agrees(&format!("pod.fabric=eth-x link.rate=400G pod.accelerators=6 {chain}"), "chunks", 0.12);
}

#[test]
fn flow_finds_that_a_fast_sender_packs_less_for_a_narrow_link() {
    let pod = "pod.fabric=eth-x pod.accelerators=4 fault.kind=reduced-width fault.accelerator=2 fault.width=0.25";
    assert_agrees(&format!("{pod} workload.algorithm=ring workload.size=8MiB"), "chunks", 0.12);
}

#[test]
fn flow_refuses_a_sweep_of_sizes_whose_smallest_it_cannot_model() {
    let settings = "pod.accelerators=2 workload.kind=collective fault.kind=slow-clock fault.accelerator=1";
    let scenario = scenario(&format!("{settings} fidelity=flow"));
    let sweep = |sizes: &[u64]| flitwise::sweep_sizes(&scenario, sizes, &Options::default());
    assert!(sweep(&[1 << 26, 1 << 30]).is_ok());
    assert!(sweep(&[1 << 16, 1 << 30]).err().unwrap().to_string().contains("a slow clock in a run so short"));
}

#[test]
fn a_source_with_few_tags_on_many_ports_cannot_use_them_all_for_several_targets() {
    let all_to_all = "workload.collective=all-to-all workload.algorithm=direct workload.size=256KiB";
    assert_agrees(&format!("pod.fabric=sue pod.ports=8 endpoint.outstanding=4 {all_to_all}"), "chunks", 0.15);
}

/// With few tags, a transfer of some hundred kilobytes is many windows long.
#[test]
fn long_transfers_are_a_fluid_that_agrees_with_flit() {
    let pod = "link.rate=200G endpoint.outstanding=128 pod.accelerators=4";
    for workload in [
        "workload.algorithm=ring workload.size=4MiB",
        "workload.algorithm=two-shot workload.op=read workload.size=16MiB software.channels=3 pod.ports=2",
        "workload.collective=gather workload.size=4MiB",
        "workload.collective=all-to-all workload.size=4MiB pod.topology=direct",
        "workload.collective=all-to-all workload.size=8MiB pod.fabric=sue pod.topology=two-tier pod.uplinks=1",
        "workload.pattern=uniform workload.size=1MiB workload.count=6",
    ] {
        assert_agrees(&format!("{pod} {workload}"), "fluid", 0.06);
    }
}

#[test]
fn flow_takes_faults_that_last_and_they_cost_what_they_do_at_flit() {
    let ring = "pod.accelerators=4 pod.ports=2 workload.algorithm=ring workload.size=4MiB";
    let faults = [
        "fault.kind=link-down fault.accelerator=1",
        "fault.kind=dead-switch fault.switch=1",
        "fault.kind=reduced-width fault.accelerator=2 fault.width=0.5",
    ];
    let sound = at(&run(&format!("{ring} fidelity=flow")), "completion_ns");
    for (fabric, fault) in FABRICS.into_iter().zip(faults.into_iter().cycle()) {
        let settings = format!("{ring} pod.fabric={fabric} {fault}");
        assert_agrees(&settings, "chunks", 0.07);
        assert!(at(&run(&format!("{settings} fidelity=flow")), "completion_ns") > 1.4 * sound, "{settings}");
    }
    let long_ring = "pod.accelerators=2 link.rate=200G workload.algorithm=ring workload.size=4MiB";
    for fault in [
        "fault.kind=slow-clock fault.accelerator=1 fault.clock=0.5",
        "fault.kind=noisy-link fault.accelerator=1 fault.ber=1.2e-3",
        "link.ber=1.2e-3",
    ] {
        assert!(error(&format!("{long_ring} {fault}")).abs() < 0.1, "{fault}");
    }
    let failover = "pod.fabric=ethlink link.rate=400G pod.accelerators=4 pod.ports=8 fault.kind=dead-switch";
    let all_to_all = "workload.collective=all-to-all workload.algorithm=direct workload.size=4MiB";
    assert_agrees(&format!("{failover} fault.switch=0 {all_to_all}"), "chunks", 0.07);
    let dead_trunk = "pod.fabric=sue pod.topology=two-tier fault.kind=link-down fault.switch=0 fault.port=5";
    assert_agrees(&format!("{dead_trunk} workload.collective=all-to-all workload.size=2MiB"), "chunks", 0.1);
}

#[test]
fn flow_says_why_it_refuses_what_it_cannot_know() {
    let cases = [
        ("fault.kind=link-down fault.accelerator=0 fault.at=1us pod.ports=2", "fault 1, link-down"),
        ("fault.kind=dead-accelerator fault.accelerator=0", "fault 1, dead-accelerator"),
        ("fault.kind=link-down fault.accelerator=0", "cut accelerator 0 off from its target 4"),
        ("fault.kind=slow-clock fault.accelerator=0 workload.count=100", "a slow clock in a run so short"),
        ("endpoint.timeout=1us workload.pattern=incast", "`endpoint.timeout` so short"),
        ("pod.fabric=sue sue.timeout=20us pod.accelerators=512 workload.pattern=incast", "could lose traffic"),
        ("pod.fabric=eth-x ethernet.flow_control=pfc ethernet.pfc_headroom=0B", "could lose traffic"),
        ("pod.preset=dgx-2 link.ber=1e-3", "so many bit errors"),
        ("pod.preset=dgx-2 link.ber=1e-6 workload.collective=all-gather workload.size=8KiB", "which packets they hit"),
        ("pod.fabric=nvlink nvlink.replay_buffer=128 workload.collective=broadcast", "wait for acknowledgements"),
        ("pod.fabric=eth-x eth-x.axi_ids=16 workload.collective=all-to-all", "wait for those to other targets"),
        (
            "pod.preset=dgx-2 link.ber=1e-6 endpoint.outstanding=4 workload.collective=all-gather workload.size=64MiB",
            "few tags",
        ),
        ("mix.a.collective=all-reduce mix.a.size=64KiB mix.b.pattern=incast mix.b.size=1MiB", "transfers of `a`"),
        ("pod.accelerators=64 pod.ports=8 workload.size=8B workload.pattern=uniform workload.count=20000", "crowd"),
        ("mix.a.size=128B mix.a.address=72B mix.b.collective=all-reduce", "not aligned"),
        ("pod.fabric=ethlink pod.topology=two-tier pod.ports=2 fault.kind=dead-switch fault.switch=0", "failing over"),
        ("pod.ports=8 mix.a.op=write-immediate mix.b.collective=all-reduce", "short writes with immediate"),
    ];
    for (settings, cause) in cases {
        let message = refusal(&format!("{settings} fidelity=flow"));
        assert!(message.contains(cause), "{message}");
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
