//! Faults that hold for the whole run of a cluster.

use super::{FAST_PODS, GIB, NIC_RATE, time};
use crate::{assert_near, at, refusal, run_text};

/// Returns how many times as long a job takes with a fault.
fn slowdown(job: &str, fault: &str) -> f64 {
    time(&format!("{job} {fault}")) / time(job)
}

#[test]
fn one_slow_nic_sets_the_pace_of_a_ring_and_a_dead_one_is_left_out() {
    let ring = format!("{FAST_PODS} cluster.pods=4 workload.algorithm=ring workload.size=16GiB");
    assert_near(slowdown(&ring, "fault.kind=reduced-width fault.width=0.25 fault.nic=13"), 4.0, 0.01);
    assert_near(slowdown(&ring, "fault.kind=link-down fault.nic=13"), 8.0 / 7.0, 0.01);
}

#[test]
fn a_neighbour_forwards_for_a_rank_whose_nic_is_down() {
    let writes = format!("{FAST_PODS} cluster.pods=2 workload.pattern=permutation workload.size=1GiB workload.count=1");
    assert_near(slowdown(&writes, "fault.kind=link-down fault.nic=7"), 2.0, 0.01);
}

#[test]
fn spraying_goes_round_dead_uplinks_and_waits_for_a_narrow_one() {
    let writes = "pod.accelerators=1 cluster.pods=16 cluster.leaf_size=8 workload.size=1GiB workload.count=1";
    assert_near(slowdown(writes, "fault.kind=link-down fault.leaf=1 fault.port=5"), 8.0 / 7.0, 0.01);
    assert_near(slowdown(writes, "fault.kind=dead-switch fault.spine=2"), 8.0 / 7.0, 0.01);
    assert_near(slowdown(writes, "fault.kind=reduced-width fault.leaf=1 fault.port=5"), 2.0, 0.01);
    assert_near(slowdown(writes, "fault.kind=reduced-width fault.spine=2 fault.width=0.25"), 4.0, 0.01);
}

#[test]
fn a_path_needs_the_same_spine_at_both_ends() {
    let writes =
        "pod.accelerators = 1\ncluster = { pods = 8, leaf_size = 4 }\nworkload = { size = '1GiB', count = 1 }\n";
    let dead = |leaf, port| format!("[[fault]]\nkind = 'link-down'\nleaf = {leaf}\nport = {port}\n");
    let result = run_text(&[writes.into(), dead(0, 0), dead(1, 1), dead(1, 2)].concat());
    assert_near(at(&result, "completion_ns"), 4.0 * GIB / NIC_RATE, 0.002);
}

#[test]
fn a_dead_link_within_a_pod_slows_the_cluster() {
    let ring = "pod.ports=2 cluster.pods=4 workload.algorithm=ring workload.size=1GiB";
    assert_near(slowdown(ring, "fault.kind=link-down fault.accelerator=21"), 2.0, 0.05);
}

#[test]
fn faults_that_the_network_cannot_have_are_refused() {
    for (settings, cause) in [
        ("fault.kind=link-down fault.nic=0", "one pod has none"),
        ("cluster.pods=2 fault.kind=link-down fault.nic=16", "the NICs are 0 to 15"),
        ("cluster.pods=2 fault.kind=link-down fault.nic=1 fault.at=1us", "holds for the whole run"),
        ("cluster.pods=2 fault.kind=flapping-link fault.nic=1", "not modelled in the network"),
        ("cluster.pods=2 cluster.nics=1 fault.kind=link-down fault.nic=1", "pod 1 with no NIC"),
    ] {
        let error = refusal(settings);
        assert!(error.contains(cause), "{error}");
    }
}
