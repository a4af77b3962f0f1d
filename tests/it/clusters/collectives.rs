//! Collectives that span pods, and those in which accelerators forward.

use serde_json::Value;

use super::{FAST_PODS, GIB, NIC_RATE, time};
use crate::{FABRICS, assert_near, at, run};

fn algorithm(result: &Value) -> String {
    let call = &result["collectives"][0];
    format!("{}/{}", call["algorithm"], call["framing"]).replace('"', "")
}

#[test]
fn a_ring_is_limited_by_the_sum_of_a_pods_nics() {
    for collective in ["all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce"] {
        let call = format!("workload.collective={collective} workload.algorithm=ring workload.size=64GiB");
        let result = run(&format!("{FAST_PODS} cluster.pods=4 {call}"));
        assert_near(at(&result, "collectives.0.busbw_gbytes_per_s"), 8.0 * NIC_RATE, 0.01);
        assert_eq!(result["bottleneck"]["kind"], "nic", "{collective}");
    }
}

#[test]
fn a_small_ring_crosses_the_network_at_each_of_its_steps() {
    let ring = "pod.accelerators=1 cluster.pods=32 workload.algorithm=ring workload.size=128B";
    assert_near(time(ring), 2.0 * 31.0 * 2800.0, 0.01);
}

#[test]
fn a_tree_sends_the_data_twice_from_a_pod_and_only_once_if_there_are_two() {
    for algorithm in ["tree", "in-network"] {
        for (pods, sends) in [(2, 1.0), (8, 2.0), (11, 2.0)] {
            let call = format!("workload.algorithm={algorithm} workload.size=64GiB");
            let result = run(&format!("{FAST_PODS} cluster.pods={pods} {call}"));
            assert_near(at(&result, "completion_ns"), sends * 64.0 * GIB / (8.0 * NIC_RATE), 0.02);
            assert_near(at(&result, "cluster.network_bytes"), 2.0 * f64::from(pods - 1) * 64.0 * GIB, 1e-6);
        }
    }
}

#[test]
fn an_all_to_all_sends_through_each_nic_what_leaves_the_pod() {
    let call = format!("{FAST_PODS} cluster.pods=4 workload.collective=all-to-all workload.size=1GiB");
    for algorithm in ["direct", "hierarchical"] {
        assert_near(time(&format!("{call} workload.algorithm={algorithm}")), 24.0 / 32.0 * GIB / NIC_RATE, 0.002);
    }
    // In every one of the 31 pairwise steps, some rank sends through its NIC.
    assert_near(time(&format!("{call} workload.algorithm=ring")), 31.0 / 32.0 * GIB / NIC_RATE, 0.01);
}

#[test]
fn pxn_keeps_an_all_to_all_off_the_uplinks() {
    let call = "cluster.pods=4 cluster.oversubscription=4 workload.collective=all-to-all workload.size=1GiB";
    let direct = time(&format!("{FAST_PODS} {call} workload.algorithm=direct"));
    assert_near(direct, 4.0 * 21.0 / 32.0 * GIB / NIC_RATE, 0.002);
    let chosen = run(&format!("{FAST_PODS} {call}"));
    assert_eq!(algorithm(&chosen), "pxn/simple");
    assert_eq!(at(&chosen, "cluster.utilisation.uplinks"), 0.0);
    assert_near(at(&chosen, "completion_ns"), 24.0 / 32.0 * GIB / NIC_RATE, 0.002);
}

#[test]
fn a_hierarchy_sends_a_share_or_the_whole_buffer_between_pods() {
    let call = "cluster.pods=4 workload.algorithm=hierarchical workload.dimension_algorithms=[\"ring\",\"ring\"] \
                workload.size=8GiB";
    for (phases, share) in [("scattered", GIB), ("whole", 8.0 * GIB)] {
        let result = run(&format!("{FAST_PODS} {call} workload.phases={phases}"));
        let from_each_rank = 2.0 * 3.0 / 4.0 * share;
        assert_near(at(&result, "cluster.network_bytes"), 32.0 * from_each_rank, 1e-6);
        assert_near(at(&result, "completion_ns"), from_each_rank / NIC_RATE, 0.03);
    }
}

#[test]
fn nccls_rules_go_from_a_tree_to_nvls_tree_as_the_size_grows() {
    let on_two_hosts = |call: &str| algorithm(&run(&format!("pod.preset=dgx-h100 cluster.pods=2 {call}")));
    assert_eq!(on_two_hosts("workload.collective=all-reduce workload.size=1KiB"), "tree/ll");
    assert_eq!(on_two_hosts("workload.collective=all-reduce workload.size=1GiB"), "nvls-tree/simple");
    assert_eq!(on_two_hosts("workload.collective=all-gather workload.size=1GiB"), "ring/simple");
    assert_eq!(on_two_hosts("workload.collective=all-to-all workload.size=1GiB"), "pxn/simple");
}

#[test]
fn each_fabric_brings_its_own_overheads_into_a_cluster() {
    for fabric in FABRICS {
        let ring = format!("pod.fabric={fabric} workload.algorithm=ring workload.size=1GiB");
        let bandwidth = |more: &str| at(&run(&format!("{ring} {more}")), "collectives.0.busbw_gbytes_per_s");
        // One hop in eight leaves the pod, so its links carry seven eighths of what they do in a ring of one pod.
        assert_near(bandwidth("cluster.pods=4"), 8.0 / 7.0 * bandwidth(""), 0.02);
    }
}

#[test]
fn accelerators_forward_where_the_links_join_no_pair() {
    let pod = "pod.fabric=nvlink link.rate=400G workload.size=64MiB workload.count=1 workload.pattern=permutation";
    let on_own_links = time(&format!("{pod} pod.links=0~to~2,1~to~3 fidelity=flow"));
    // In a chain of four, both pairs use the middle link.
    let in_chain = run(&format!("{pod} pod.links=0~to~1,1~to~2,2~to~3"));
    assert_eq!(in_chain["flow_method"], "cluster");
    assert_near(at(&in_chain, "completion_ns"), 2.0 * on_own_links, 0.07);
    assert_eq!(at(&in_chain, "cluster.pod_bytes"), 2.0 * at(&in_chain, "payload_bytes"));
}

/// NCCL's estimate prefers a tree or a chain with the Simple framing at these sizes, which fills slowly in a rack.
#[test]
fn on_racks_the_default_is_close_to_the_best_algorithm_and_framing_of_its_profile() {
    for (collective, size) in [("all-reduce", "1GiB"), ("all-reduce", "4GiB"), ("broadcast", "2GiB")] {
        let call = format!("pod.preset=helios cluster.pods=4 workload.collective={collective} workload.size={size}");
        let algorithm = if collective == "all-reduce" { "tree" } else { "ring" };
        let with_ll128 = time(&format!("{call} workload.algorithm={algorithm} software.framing=ll128"));
        let by_default = time(&call);
        assert!(by_default <= 1.25 * with_ll128, "{call}: {by_default} ns, and {with_ll128} ns with LL128");
    }
}
