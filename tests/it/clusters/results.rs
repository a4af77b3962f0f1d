//! What the result of a cluster says, and what holds for any cluster.

use flitwise::{Options, Scenario};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::{FAST_PODS, time};
use crate::{assert_near, at, run, scenario};

#[test]
fn the_bottleneck_is_the_part_that_was_made_slow() {
    let ring = format!("{FAST_PODS} cluster.pods=8 workload.algorithm=ring workload.size=1GiB");
    for (change, kind, part) in [
        ("pod.ports=1", "link", "pod_links"),
        ("cluster.nic_rate=100G", "nic", "nics"),
        ("cluster.leaf_size=2 cluster.oversubscription=8", "uplink", "uplinks"),
        ("software.simple_rate=1GB/s", "software", "software"),
        ("cluster.nic_latency=10ms", "latency", "network_latency"),
    ] {
        let result = run(&format!("{ring} {change}"));
        assert_eq!(result["bottleneck"]["kind"], kind, "{change}");
        assert_near(at(&result, &format!("cluster.communication_ns.{part}")), at(&result, "completion_ns"), 0.1);
    }
}

#[test]
fn a_result_runs_again_to_the_same_result() {
    let result = run("pod.preset=gb200-nvl72 pod.accelerators=8 cluster.pods=40 cluster.routing=ecmp \
                      workload.collective=all-to-all fault.kind=link-down fault.leaf=1");
    let again = Scenario::parse(&toml::to_string(&result["scenario"]).unwrap()).unwrap();
    assert_eq!(flitwise::run(&again, &Options::default()).unwrap().to_json(), result);
}

#[test]
fn the_report_and_the_timeline_of_the_largest_cluster_are_small() {
    let step = "cluster.pods=16384 workload.kind=transformer workload.tensor_parallel=8 workload.pipeline_parallel=8";
    let run = flitwise::run(&scenario(step), &Options::default().with_timeline()).unwrap();
    assert_eq!(at(&run.to_json(), "hardware.accelerators"), 131_072.0);
    assert!(run.to_html().len() < 2 << 20);
    assert!((1..2 << 20).contains(&run.to_timeline().unwrap().len()));
}

#[test]
fn on_random_clusters_the_parts_add_up_and_a_faster_network_is_never_slower() {
    for seed in 0..40 {
        let mut rng = SplitMix64::seed_from_u64(seed);
        let mut pick = |choices: &'static str| {
            let choices = Vec::from_iter(choices.split(' '));
            choices[rng.next_u64() as usize % choices.len()]
        };
        let settings = format!(
            "pod.accelerators={} cluster.pods={} cluster.nics={} cluster.leaf_size={} cluster.topology={} \
             cluster.routing={} cluster.oversubscription={} workload.collective={} workload.size={}",
            pick("1 2 3 4"),
            pick("2 3 7 16 33"),
            pick("1 2 3 8"),
            pick("1 3 8 32"),
            pick("rail fat-tree"),
            pick("spray ecmp"),
            pick("1 2.5 8"),
            pick("all-reduce all-gather reduce-scatter all-to-all broadcast reduce gather scatter send-recv"),
            pick("8B 64KiB 16MiB 1GiB"),
        );
        let result = run(&settings);
        let whole = at(&result, "completion_ns");
        let parts = result["cluster"]["communication_ns"].as_object().unwrap().values();
        assert_near(parts.map(|part| part.as_f64().unwrap()).sum(), whole, 1e-4);
        // The planner keeps an earlier algorithm that is within 1% of a later one.
        assert!(time(&format!("{settings} cluster.nic_rate=800G")) <= 1.02 * whole, "{settings}");
    }
}
