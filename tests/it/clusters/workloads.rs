//! Transformers, experts, traces and mixes on a cluster.

use super::{FAST_PODS, GIB, NIC_RATE, time};
use crate::chakra::{collective, compute, file, message, trace};
use crate::{assert_near, at, run, run_file, scratch_file};

const TRANSFORMER: &str = "workload.kind=transformer workload.layers=4 pod.ports=4 fidelity=flow";

#[test]
fn groups_within_a_pod_take_the_time_that_they_take_on_that_pod_alone() {
    let decode = format!("{TRANSFORMER} workload.mode=decode workload.tensor_parallel=8");
    let on_cluster = run(&format!("{decode} cluster.pods=64"));
    assert_eq!(at(&on_cluster, "cluster.network_bytes"), 0.0);
    assert_near(at(&on_cluster, "completion_ns"), time(&decode), 0.02);
}

#[test]
fn the_placement_decides_which_groups_cross_the_network() {
    let prefill = format!("{TRANSFORMER} workload.mode=prefill workload.tensor_parallel=8 cluster.pods=8");
    let tensor_first = run(&prefill);
    let data_first = run(&format!("{prefill} workload.placement=[\"data\",\"tensor\",\"pipeline\"]"));
    assert_eq!(at(&tensor_first, "cluster.network_bytes"), 0.0);
    assert_eq!(at(&data_first, "cluster.pod_bytes"), 0.0);
    assert_near(at(&data_first, "cluster.network_bytes"), at(&tensor_first, "cluster.pod_bytes"), 0.01);
    let exposed = at(&data_first, "breakdown_ns.exposed_communication");
    assert_near(exposed, at(&data_first, "cluster.network_bytes") / 64.0 / NIC_RATE, 0.03);
}

#[test]
fn a_token_crosses_the_network_once_for_each_rank_or_pod_that_has_its_experts() {
    // The chance that 8 of 256 experts, drawn without replacement, include any of so many.
    let chance_of_any =
        |experts: f64| 1.0 - (0..8).map(f64::from).map(|drawn| 1.0 - experts / (256.0 - drawn)).product::<f64>();
    for (once_per, copies) in [("rank", 24.0 * chance_of_any(8.0)), ("pod", 3.0 * chance_of_any(64.0))] {
        let result = run(&format!(
            "{FAST_PODS} cluster.pods=4 workload.kind=moe workload.tokens=2048 workload.once_per={once_per}"
        ));
        let of_each_rank = 2048.0 * copies * 3.0 * 7168.0;
        assert_near(at(&result, "cluster.network_bytes"), 32.0 * of_each_rank, 0.01);
        assert_near(at(&result, "completion_ns"), of_each_rank / NIC_RATE, 0.07);
    }
}

#[test]
fn a_chakra_trace_is_divided_among_the_pods() {
    let ranks = Vec::from_iter((0..4).map(|rank| {
        let passed_on = message(2, &[1], rank < 2, (rank + 2) % 4, 1 << 30);
        file(&[compute(1, &[], 1000), passed_on, collective(3, &[2], 0, 1 << 30, "")])
    }));
    let path = trace("cluster", &ranks);
    let result = run_file(&path, "cluster.pods=2 pod.ports=16 workload.algorithm=ring").unwrap();
    let all_reduce = 2.0 * 3.0 / 4.0 * GIB / (2.0 * NIC_RATE);
    assert_near(at(&result, "completion_ns"), 1e6 + GIB / NIC_RATE + all_reduce, 0.01);

    let error = run_file(&path, "pod.accelerators=2").unwrap_err();
    assert!(error.contains("cluster.pods"), "{error}");
}

#[test]
fn a_simai_workload_of_more_ranks_than_a_pod_needs_the_number_of_pods() {
    let header = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 8 ep: 1 pp: 1 all_gpus: 2048";
    let path =
        scratch_file("clusters/simai.txt", format!("{header}\n1\na -1 1 NONE 0 1 NONE 0 1 ALLREDUCE 8589934592 1"));
    let error = run_file(&path, "").unwrap_err();
    assert!(error.contains("cluster.pods"), "{error}");

    // Each data-parallel group has one rank, and so one NIC, in each of the 256 pods.
    let result = run_file(&path, "cluster.pods=256 workload.algorithm=ring").unwrap();
    assert_near(at(&result, "completion_ns"), 2.0 * 255.0 / 256.0 * 8.0 * GIB / NIC_RATE, 0.01);
}

#[test]
fn flows_share_a_nic_fairly_and_their_acknowledgements_count() {
    let matrix = "Nodes 3\nConnections 2\n0->2 start 0 size 100000000\n1->2 start 0 size 300000000";
    let result = run_file(&scratch_file("clusters/incast.cm", matrix), "cluster.pods=3").unwrap();
    assert_near(at(&result, "completion_ns"), 4e8 / NIC_RATE + 2.0 * 2800.0, 1e-4);
    // The short flow has half of the NIC until it ends, and the result gives the mean of the two senders.
    assert_near(at(&result, "cluster.communication_ns.nics"), (2e8 + 4e8) / 2.0 / NIC_RATE, 1e-4);
    assert_near(at(&result, "cluster.communication_ns.network_latency"), 2.0 * 2800.0, 1e-4);
}

#[test]
fn the_workloads_of_a_mix_share_the_nics() {
    let mix = "mix.a.size=1GiB mix.a.count=1 mix.b.size=1GiB mix.b.count=3";
    let result = run(&format!("{FAST_PODS} cluster.pods=2 {mix}"));
    assert_near(at(&result, "workloads.0.completion_ns"), 2.0 * GIB / NIC_RATE, 0.002);
    assert_near(at(&result, "workloads.1.completion_ns"), 4.0 * GIB / NIC_RATE, 0.002);
}

#[test]
fn sends_within_a_pod_take_the_time_that_they_take_on_that_pod_alone() {
    let size = 256 << 20;
    let both_ways =
        [0, 1].map(|rank| file(&[message(1, &[], true, 1 - rank, size), message(2, &[], false, 1 - rank, size)]));
    let mut into_first = vec![file(&Vec::from_iter((1..8).map(|peer| message(peer, &[], false, peer, size))))];
    into_first.resize(8, file(&[message(1, &[], true, 0, size)]));
    for (name, ranks) in [("cluster-both-ways", &both_ways[..]), ("cluster-into-first", &into_first)] {
        let path = trace(name, ranks);
        let [alone, in_cluster] = [1, 2].map(|pods| {
            let settings = format!("fidelity=flow pod.accelerators=8 cluster.pods={pods}");
            at(&run_file(&path, &settings).unwrap(), "completion_ns")
        });
        assert_near(in_cluster, alone, 0.03);
    }
}

#[test]
fn an_order_fence_waits_for_the_writes_that_stay_in_the_pod() {
    let fences = "pod.accelerators=16 pod.ports=4 workload.kind=fence workload.pattern=uniform workload.count=600 \
                  workload.fence_every=1 workload.fence=order";
    assert_near(time(&format!("{fences} cluster.pods=2")), 15.0 / 31.0 * time(fences), 0.08);
}

#[test]
fn trees_that_fit_into_one_chunk_share_the_nics_too() {
    let tree = |name| format!("mix.{name}.algorithm=tree mix.{name}.size=2MiB mix.{name}.count=100");
    let cluster =
        "cluster.pods=2 pod.accelerators=1 cluster.nic_rate=25G software.profile=nccl-h100 software.framing=simple";
    let three = time(&format!("{cluster} {}", ["a", "b", "c"].map(tree).join(" ")));
    assert_near(three, 300.0 * f64::from(2 << 20) / (NIC_RATE / 16.0), 0.03);
}

#[test]
fn a_pod_size_that_cuts_through_groups_draws_a_warning() {
    let prefill = format!("{TRANSFORMER} workload.mode=prefill workload.tensor_parallel=8 cluster.pods=2");
    let cut = run(&format!("{prefill} pod.accelerators=12"));
    assert!(cut["warnings"].to_string().contains("`pod.accelerators = 8`"), "{}", cut["warnings"]);
    assert_eq!(run(&format!("{prefill} pod.accelerators=16"))["warnings"].to_string(), "[]");
}
