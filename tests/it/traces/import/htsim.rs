//! htsim's fat-tree files.

use super::{assert_resaved_files_agree, import_text, time_of_flows};
use crate::assert_near;

/// A tree of 32 hosts, with 4 on a leaf and 8 in a pod. A leaf has 200 Gb/s of uplinks, and a pod 100 Gb/s.
const TREE: &str = "Nodes 32\nTiers 3\nPodsize 8
Tier 0\nDownlink_speed_Gbps 100\nRadix_Down 4\nRadix_Up 4\nOversubscribed 2\nDownlink_Latency_ns 900
Switch_Latency_ns 100
Tier 1\nDownlink_speed_Gbps 50\nRadix_Down 4\nBundle 2\nRadix_Up 1\nOversubscribed 4\nDownlink_Latency_ns 500
Switch_Latency_ns 100
Tier 2\nDownlink_speed_Gbps 50\nRadix_Down 4\nDownlink_Latency_ns 500\nSwitch_Latency_ns 100\n";

#[test]
fn each_tier_limits_the_flows_that_cross_it() {
    let import = import_text("tiers.topo", TREE).unwrap();
    // Ultra Ethernet adds 126 B to each 4096 B.
    let bits = 8.0 * 1e9 * (4096.0 + 126.0) / 4096.0;
    for (senders, distance, gbps_of_each) in [(2, 2, 100.0), (4, 4, 200.0 / 4.0), (8, 8, 100.0 / 8.0)] {
        let flows = Vec::from_iter((0..senders).map(|from| [from, from + distance]));
        assert_near(time_of_flows("tiers.cm", &import, &flows, 1_000_000_000), bits / gbps_of_each, 0.001);
    }
}

#[test]
fn a_path_has_the_latency_of_its_links_and_switches() {
    let import = import_text("latency.topo", TREE).unwrap();
    for (to, links, switches) in [(3, 1800.0, 100.0), (4, 2800.0, 300.0), (31, 3800.0, 500.0)] {
        // A flow ends when its acknowledgement has come back.
        assert_near(time_of_flows("latency.cm", &import, &[[0, to]], 1), 2.0 * (links + switches), 0.01);
    }
    let near_spines =
        TREE.replace("4\nDownlink_Latency_ns 500\nSwitch_Latency_ns 100\nTier", "4\nDownlink_Latency_ns 100\nTier");
    let warnings = import_text("latency.topo", near_spines).unwrap().warnings().join("\n");
    assert!(warnings.contains("through a spine is 2200 ns"), "{warnings}");
}

#[test]
fn a_tree_of_two_tiers_loads() {
    let text =
        "nodes 6\ntiers 2\npodsize 6\ntier 0\ndownlink_speed_gbps 400\nradix_down 3\nradix_up 1\noversubscribed 3
        downlink_latency_ns 1\nqueue_up 9000\ntier 1\ndownlink_speed_gbps 400\nradix_down 2\ndownlink_latency_ns 1";
    let import = import_text("two.topo", text).unwrap();
    assert!(import.warnings()[0].contains("`Queue_Up` of tier 0"));
    let time = |flows: &[[u32; 2]]| time_of_flows("two.cm", &import, flows, 1 << 30);
    assert_near(time(&[[0, 3], [1, 4], [2, 5]]), 3.0 * time(&[[0, 3]]), 0.001);
}

#[test]
fn a_file_that_contradicts_itself_is_refused_at_its_line() {
    let cases = [
        ("Nodes 32", "Nodes 36", 3, "does not divide `Nodes`"),
        ("Nodes 32", "Nodes 0", 1, "cannot be `0`"),
        ("Tiers 3", "Tiers 2", 3, "two tiers is one pod"),
        ("Oversubscribed 2", "", 7, "400 Gb/s down and 200 Gb/s up"),
        ("Oversubscribed 2", "Oversubscibed 2", 8, "no key `Oversubscibed`"),
        ("Oversubscribed 2", "Radix_Up 4", 8, "given twice"),
        ("Bundle 2", "", 13, "joins 2 below it with a `Bundle` of 1"),
        ("Bundle 2", "Bundle", 14, "not a key and a number"),
        ("Downlink_Latency_ns 900", "", 4, "has no `Downlink_Latency_ns`"),
        ("Tier 2", "Tier 3", 19, "no tier `3`"),
    ];
    for (right, wrong, line, cause) in cases {
        let error = import_text("wrong.topo", TREE.replace(right, wrong)).unwrap_err();
        assert!(error.contains(&format!("wrong.topo:{line}:")), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_resaved_file_gives_the_same_scenario() {
    assert_resaved_files_agree("resaved.topo", TREE);
}
