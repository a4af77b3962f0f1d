//! NICs, transports, tiers and routing.

use super::{FAST_PODS, GIB, NIC_RATE, time};
use crate::{assert_near, refusal, run};

/// Every rank writes 1 GiB to the rank that is half of the cluster away.
const PERMUTATION: &str = "workload.pattern=permutation workload.size=1GiB workload.count=1";

#[test]
fn a_nic_carries_its_rate_less_the_headers_of_its_transport() {
    for (transport, overhead) in [("infiniband", 26.0), ("roce", 82.0), ("uet", 126.0)] {
        for mtu in [1024.0, 4096.0] {
            let network = format!("cluster.transport={transport} cluster.mtu={mtu}B cluster.nic_rate=200G");
            let expected = GIB * (mtu + overhead) / mtu / 25.0;
            assert_near(time(&format!("pod.accelerators=1 cluster.pods=2 {network} {PERMUTATION}")), expected, 0.001);
        }
    }
}

#[test]
fn accelerators_share_too_few_nics_and_spread_over_several() {
    for (nics, expected) in [(2, 4.0), (8, 1.0), (16, 0.5), (20, 0.5), (24, 1.0 / 3.0)] {
        let settings = format!("{FAST_PODS} cluster.pods=2 cluster.nics={nics} {PERMUTATION}");
        assert_near(time(&settings), expected * GIB / NIC_RATE, 0.002);
    }
}

/// DeepSeek measured these one-way times of 64 B over one switch and over three (arXiv 2505.09343, table 5).
#[test]
fn a_small_write_takes_twice_the_published_latency() {
    let write = "pod.accelerators=1 cluster.pods=2 workload.pattern=pair workload.size=64B workload.count=1";
    for (transport, leaf_size, one_way) in
        [("infiniband", 2, 2800.0), ("infiniband", 1, 3700.0), ("roce", 2, 3600.0), ("roce", 1, 5600.0)]
    {
        let settings = format!("{write} cluster.transport={transport} cluster.leaf_size={leaf_size}");
        assert_near(time(&settings), 2.0 * one_way, 0.002);
    }
}

#[test]
fn oversubscription_slows_only_the_traffic_that_takes_those_uplinks() {
    for (network, slowdown) in [
        ("cluster.pods=32 cluster.oversubscription=4", 1.0),
        ("cluster.pods=64 cluster.oversubscription=4", 4.0),
        ("cluster.pods=32 cluster.oversubscription=4 cluster.topology=fat-tree", 4.0),
        ("cluster.pods=64 cluster.block_size=8 cluster.core_oversubscription=7", 7.0),
        ("cluster.pods=64 cluster.block_size=8 cluster.core_oversubscription=3 cluster.oversubscription=2", 6.0),
    ] {
        let result = run(&format!("{FAST_PODS} {network} {PERMUTATION}"));
        assert_near(result["completion_ns"].as_f64().unwrap(), slowdown * GIB / NIC_RATE, 0.002);
        assert_eq!(result["bottleneck"]["kind"], if slowdown > 1.0 { "uplink" } else { "nic" }, "{network}");
    }
}

/// If 32 flows each take one of 32 uplinks at random, the fullest uplink has 3.53 flows on average. Two leaves send to
/// each other here, and the fullest uplink of either direction has 3.91.
#[test]
fn ecmp_collides_as_balls_in_bins_do() {
    let two_leaves = format!("pod.accelerators=1 cluster.pods=64 cluster.routing=ecmp {PERMUTATION}");
    let slowdowns = Vec::from_iter((0..60).map(|seed| time(&format!("{two_leaves} seed={seed}")) * NIC_RATE / GIB));
    assert!(slowdowns.iter().all(|slowdown| (slowdown - slowdown.round()).abs() < 0.01), "{slowdowns:?}");
    assert_near(slowdowns.iter().sum::<f64>() / 60.0, 3.91, 0.08);
    assert!(time(&format!("{two_leaves} cluster.queue_pairs=128")) * NIC_RATE / GIB < 1.4);
}

#[test]
fn the_ranks_that_share_a_nic_have_connections_of_their_own() {
    let shared = format!("{FAST_PODS} cluster.pods=64 cluster.nics=1 cluster.routing=ecmp {PERMUTATION}");
    // Of 256 balls in 32 bins, the fullest has about 15. If the eight of a NIC stayed together, it would have about 31.
    let mean = (0..10).map(|seed| time(&format!("{shared} seed={seed}"))).sum::<f64>() / 10.0;
    assert_near(mean * NIC_RATE / GIB, 15.5, 0.12);
}

#[test]
fn an_impossible_cluster_is_refused_with_its_keys() {
    for (settings, parts) in [
        ("cluster.pods=4 cluster.rails=16", ["cluster.rails", "more than the 8 NICs of a pod (`cluster.nics`)"]),
        ("cluster.pods=4 cluster.rails=3", ["cluster.rails", "do not divide"]),
        ("cluster.pods=16385", ["cluster.pods", "at most 131072"]),
        ("cluster.pods=4 cluster.nics=65", ["cluster.nics", "64"]),
        ("cluster.pods=4 cluster.uplink_rate=10G", ["cluster.uplink_rate", "`cluster.nic_rate`"]),
        ("cluster.pods=4 endpoint.memory_bandwidth=100Gb/s", ["endpoint.memory_bandwidth", "`cluster.nic_rate`"]),
        ("cluster.pods=4 fidelity=flit", ["cluster.pods", "only `flow`"]),
        ("cluster.pods=4 fidelity=wire", ["cluster.pods", "only `flow`"]),
    ] {
        let error = refusal(settings);
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}
