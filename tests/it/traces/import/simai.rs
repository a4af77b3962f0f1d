//! SimAI's topology files.

use super::{assert_resaved_files_agree, import_text, run_imported, time_of_flows};
use crate::{assert_near, at, scratch_file};

const GPUS: u32 = 16;
const SERVER_SIZE: u32 = 2;
/// The number of the first switch of the network. The NVSwitches come between the GPUs and it.
const FIRST: u32 = GPUS + GPUS / SERVER_SIZE;

/// Writes a file whose network has links of 100 Gb/s and 500 ns. `leaves_of` gives the leaves of each GPU, and
/// `uplinks_of` the switches above each switch. Both count the switches of the network from 0.
fn topology(switches: u32, leaves_of: fn(u32) -> Vec<u32>, uplinks_of: fn(u32) -> Vec<u32>) -> String {
    let mut links = Vec::new();
    for gpu in 0..GPUS {
        links.push(format!("{gpu} {} 2400Gbps 0.000025ms 0", GPUS + gpu / SERVER_SIZE));
        links.extend(leaves_of(gpu).iter().map(|leaf| format!("{gpu} {} 100Gbps 0.0005ms 0", FIRST + leaf)));
    }
    for lower in 0..switches {
        let link = |upper: &u32| format!("{} {} 100Gbps 500ns 0", FIRST + lower, FIRST + upper);
        links.extend(uplinks_of(lower).iter().map(link));
    }
    let nodes = FIRST + switches;
    let list = Vec::from_iter((GPUS..nodes).map(|switch| switch.to_string())).join(" ");
    format!("{nodes} {SERVER_SIZE} {} {switches} {} A100\n{list}\n{}\n", FIRST - GPUS, links.len(), links.join("\n"))
}

/// Two rails, with 4 NICs on each of 4 leaves, and 2 spines.
fn rails() -> String {
    topology(6, |gpu| vec![gpu / 8 * 2 + gpu % 2], |switch| if switch < 4 { vec![4, 5] } else { vec![] })
}

/// Returns the rate in Gb/s that each of the first GPUs reaches, if each sends to the one that is `distance` further.
fn gbps_of_each(name: &str, text: &str, senders: u32, distance: u32) -> f64 {
    let import = import_text(name, text).unwrap();
    let flows = Vec::from_iter((0..senders).map(|from| [from, from + distance]));
    // RoCE adds 82 B to each 4096 B.
    let bits = 8.0 * 1e9 * (4096.0 + 82.0) / 4096.0;
    bits / time_of_flows(&format!("{name}.cm"), &import, &flows, 1_000_000_000)
}

#[test]
fn rails_keep_like_places_on_one_leaf() {
    assert_near(gbps_of_each("rails", &rails(), 4, 4), 100.0, 0.01);
    assert_near(gbps_of_each("rails", &rails(), 8, 8), 200.0 / 4.0, 0.01);
    let import = import_text("rails", rails()).unwrap();
    assert!(import.warnings().iter().any(|warning| warning.contains("`nccl-a100`")));
    let result = run_imported(&import, &[]);
    assert_eq!(result["warnings"].to_string(), "[]");
    assert_eq!(at(&result, "collectives.0.ranks"), 16.0);
    assert_eq!(at(&result, "scenario.pod.ports"), 12.0);
    // A path has two links on one leaf, and four through a spine.
    assert_eq!(result["scenario"]["cluster"]["nic_latency"], "500ns");
    assert_eq!(result["scenario"]["cluster"]["switch_latency"], "500ns");
}

#[test]
fn a_plain_fat_tree_may_have_a_leaf_that_is_partly_filled_and_one_that_is_empty() {
    let text = topology(5, |gpu| vec![gpu / 6], |switch| if switch < 4 { vec![4] } else { vec![] });
    assert_near(gbps_of_each("plain", &text, 2, 2), 100.0, 0.01);
    assert_near(gbps_of_each("plain", &text, 6, 6), 100.0 / 6.0, 0.01);
    assert!(import_text("plain", text).unwrap().to_string().contains("leaves out 1 of the switches"));
}

#[test]
fn a_gpu_on_two_leaves_has_both_rates_in_one_plane_or_two() {
    let leaves_of = |gpu| vec![gpu / 8 * 2 + gpu % 2, 4 + gpu / 8 * 2 + gpu % 2];
    let one_plane = topology(10, leaves_of, |switch| if switch < 8 { vec![8, 9] } else { vec![] });
    let two_planes = topology(10, leaves_of, |switch| if switch < 8 { vec![8 + switch / 4] } else { vec![] });
    assert_near(gbps_of_each("dual", &two_planes, 4, 4), 200.0, 0.01);
    assert_near(gbps_of_each("dual", &one_plane, 8, 8), 2.0 * 200.0 / 4.0, 0.01);
    assert_near(gbps_of_each("dual", &two_planes, 8, 8), 2.0 * 100.0 / 4.0, 0.01);
}

#[test]
fn a_core_joins_blocks_of_leaves() {
    let uplinks_of = |switch| match switch {
        0..4 => vec![4 + switch / 2; 2],
        4..6 => vec![6],
        _ => vec![],
    };
    let text = topology(7, |gpu| vec![gpu / 4], uplinks_of);
    assert_near(gbps_of_each("core", &text, 4, 4), 200.0 / 4.0, 0.01);
    assert_near(gbps_of_each("core", &text, 8, 8), 100.0 / 8.0, 0.01);
}

#[test]
fn one_server_is_one_pod_and_a_host_without_nvlink_is_one_too() {
    let server = import_text("server", "3 2 1 0 2 H800\n2\n0 2 1600Gbps 25ns 0\n1 2 200GB/s 25ns 0").unwrap();
    assert!(!server.to_string().contains("[cluster]"));
    assert_eq!(at(&run_imported(&server, &[]), "scenario.pod.ports"), 8.0);
    let hosts = import_text("hosts", "3 1 2\n2\n0 2 25Gbps 1us 0\n2 1 25Gbps 1us 0.01").unwrap();
    assert!(hosts.to_string().contains("error rates, such as that on line 4"));
    assert_eq!(at(&run_imported(&hosts, &[]), "scenario.cluster.pods"), 2.0);
}

#[test]
fn an_irregular_or_damaged_file_is_refused_at_its_line() {
    let cases = [
        ("\n3 25 100Gbps", "\n3 25 50Gbps", 10, "this link has 50 Gb/s"),
        ("\n9 27 ", "\n9 26 ", 22, "it belongs on a further leaf"),
        ("\n2 17 ", "\n2 16 ", 7, "NVSwitch 16 is in server 0"),
        ("\n27 29 ", "\n27 28 ", 42, "shares only some of its switches"),
        ("\n27 29 ", "\n27 26 ", 42, "each of them is a leaf"),
        ("\n27 29 ", "\n27 30 ", 42, "no node `30`"),
        ("\n0 16 ", "\n0 1 ", 3, "cannot be linked"),
        ("\n0 16 2400Gbps", "\n0 16 2400", 3, "not a rate"),
        (" 40 A100", " 41 A100", 1, "counts 41 links, but the file has 40"),
        (" 40 A100", " 39 A100", 41, "leaf 27 has 1 uplink, but leaf 24 has 2"),
        ("30 2 ", "30 3 ", 1, "do not fill servers of 3"),
        (" 28 29\n", " 28\n", 2, "has 13, but the first line counts 14"),
    ];
    for (right, wrong, line, cause) in cases {
        let error = import_text("irregular", rails().replacen(right, wrong, 1)).unwrap_err();
        assert!(error.contains(&format!("irregular:{line}:")), "{error}");
        assert!(error.contains(cause), "{error}");
    }
    let apart = topology(2, |gpu| vec![gpu / 8], |_| vec![]);
    assert!(import_text("irregular", apart).unwrap_err().contains("cannot reach each other"));
}

#[test]
fn a_topology_is_imported_alone() {
    let files = [scratch_file("alone/topology", rails()), scratch_file("alone/system.json", "{}")];
    assert!(flitwise::import(&files).unwrap_err().to_string().contains("imported alone"));
}

#[test]
fn a_resaved_file_gives_the_same_scenario() {
    assert_resaved_files_agree("resaved-topology", &rails());
}
