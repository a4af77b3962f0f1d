//! The hosts, the ranks, the pod and the collective that a log shows.

use flitwise::{Options, Scenario};

use super::writer::Log;
use super::{MIB, accepted, all_series, assert_refused, assert_warns, titles, validate_all};
use crate::{assert_near, at, scenario, scratch_file};

const GB200: &str = "NVIDIA GB200";

/// Returns a run on some trays of an NVL72, at a speed that only NVLink reaches.
fn on_trays(hosts: u32, gpus_per_host: u32) -> Log {
    Log { gpu: GB200, hosts, times: vec![(1024 * MIB, 2500.0)], ..Log::new("all_reduce", gpus_per_host) }
}

/// Returns the number of pods that a run is taken to have had.
#[track_caller]
fn pods(text: impl ToString, settings: &str) -> u64 {
    all_series(&accepted(text, settings))[0]["pods"].as_u64().unwrap()
}

#[test]
fn each_host_is_a_pod() {
    for (hosts, gpus_per_host) in [(2, 1), (4, 2), (2, 8)] {
        let log = Log { hosts, ..Log::new("all_reduce", gpus_per_host) };
        assert_eq!(pods(&log, ""), u64::from(hosts));
        assert_eq!(pods(&log, "pod.fabric=ualink"), u64::from(hosts));
        // Containers often share one host name. The hosts still show, because no two ranks can share a GPU.
        let renamed = (0..hosts).fold(log.to_string(), |text, host| text.replace(&format!("node-{host}"), "localhost"));
        assert_eq!(pods(renamed, ""), u64::from(hosts));
    }
    assert_eq!(pods("system,nodes,gpus,collective,bytes,time_us\nH100,2,2,all_reduce,1024,30\n", ""), 2);
}

#[test]
fn a_run_on_several_hosts_that_is_no_cluster_of_like_pods_with_rdma_is_refused() {
    let log = || Log { hosts: 2, ..Log::new("all_reduce", 2) };
    assert_warns(&accepted(log(), ""), &["does not give the number or the rate of the NICs"]);
    assert_refused(log(), "cluster.pods=4", &["the run had only 2 hosts"]);
    assert_refused(log().with_message("Using network Socket"), "", &["TCP"]);
    assert_refused(log().with_variable("NCCL_COLLNET_ENABLE", "1."), "", &["NCCL_COLLNET_ENABLE"]);
    let table = "system,nodes,gpus,collective,bytes,time_us\nH100,2,3,all_reduce,1024,30\n";
    assert_refused(table, "", &["not divided equally"]);
}

#[test]
fn a_fit_to_several_hosts_finds_the_rate_of_the_nics_and_predicts_more_hosts() {
    // A ring on three hosts sends four thirds of its size through each NIC, here at 30 GB/s.
    let times = [1024, 4096, 16_384].map(|size| (size * MIB, 4.0 / 3.0 * (size * MIB) as f64 / 30e3)).into();
    let log = Log { hosts: 3, times, ..Log::new("all_reduce", 1) }.with_variable("NCCL_ALGO", "Ring");
    let files = [scratch_file("three-hosts.log", log.to_string())];
    let fit = flitwise::fit(&files, &[], &scenario("cluster.mtu=512B"), &Options::default()).unwrap().to_json();

    assert_warns(&fit, &["does not give the number", "an efficiency of 0.6"]);

    let mut larger = Scenario::parse(fit["profile"].as_str().unwrap()).unwrap();
    for (key, value) in [("cluster.pods", "16"), ("workload.collective", "all-gather"), ("workload.size", "64GiB")] {
        larger.set(key, value).unwrap();
    }
    let result = flitwise::run(&larger, &Options::default()).unwrap().to_json();
    assert_near(at(&result, "collectives.0.busbw_gbytes_per_s"), 30.0, 0.02);
}

#[test]
fn an_excerpt_shows_its_ranks_by_the_last_one_and_its_hosts_by_the_devices() {
    let only_rank = |log: Log, last: &str| {
        let text = log.to_string();
        Vec::from_iter(text.lines().filter(|line| !line.contains("Rank") || line.contains(last))).join("\n")
    };
    let result = accepted(only_rank(Log::new("all_reduce", 4), "Rank  3"), "");
    assert_eq!(titles(&result), ["4 all-reduce auto"]);
    assert_warns(&result, &["only 1 of its 4 ranks; by their devices, they are on 1 host"]);

    let large = Log { hosts: 256, ..Log::new("all_reduce", 8) };
    assert_eq!(pods(only_rank(large, "Rank 2047"), ""), 256);
}

#[test]
fn several_hosts_are_one_pod_only_within_an_nvl72() {
    let result = accepted(on_trays(2, 2), "");
    let series = &all_series(&result)[0];
    assert_eq!(series["pod"].as_str(), Some("gb200-nvl72"));
    assert_eq!(series["hosts"].as_u64(), Some(2));
    assert_warns(&result, &[]);

    assert_eq!(pods(on_trays(20, 1), ""), 2);
    for log in [
        on_trays(2, 2).with_variable("NCCL_MNNVL_ENABLE", "0."),
        on_trays(2, 2).with_message("MNNVL 1 cliqueId 7f cliqueSize 2 cliqueRank 0"),
        on_trays(2, 2).with_message("comm 0x5 rank 0 nRanks 4 nNodes 2 localRanks 2 localRank 0 MNNVL 0"),
    ] {
        assert_eq!(pods(log, ""), 2);
    }
    let over_network = on_trays(2, 2).with_message("Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0/GDRDMA");
    assert_refused(&over_network, "", &["NCCL used the network", "cluster.pods"]);
    assert_eq!(pods(&over_network, "cluster.pods=2"), 2);
    let slow = || Log { times: vec![(1024 * MIB, 20000.0)], ..on_trays(2, 2) };
    assert_refused(slow(), "", &["suggests that a network joined them"]);
    assert_eq!(accepted(slow(), "pod.preset=gb200-nvl72")["series"][0]["hosts"], 2);
    let small = Log { times: vec![(MIB, 30.0)], ..on_trays(2, 2) };
    assert_warns(&accepted(small, ""), &["2 hosts are taken for one NVL72"]);
}

#[test]
fn a_split_run_has_the_ranks_of_one_group() {
    let split = Log { groups: 4, ..Log::new("all_reduce", 8) };
    let result = accepted(&split, "");
    assert_eq!(titles(&result), ["2 all-reduce auto"]);
    assert_warns(&result, &["4 groups of 2 ranks"]);

    // Without the column `Group`, only busbw over algbw shows the split.
    let old = (0..4).fold(split.to_string(), |text, group| text.replace(&format!("Group  {group} "), ""));
    let result = accepted(old, "");
    assert_eq!(titles(&result), ["2 all-reduce auto"]);
    assert_warns(&result, &["lists 8 ranks and its figures are those of 2"]);

    assert_eq!(pods(Log { hosts: 2, groups: 8, ..Log::new("all_reduce", 8) }, ""), 2);
    assert_refused(Log { groups: 3, ..Log::new("all_reduce", 8) }, "", &["groups of different sizes"]);
}

#[test]
fn busbw_over_algbw_is_checked_against_the_ranks() {
    let whole = Log { hosts: 2, ..Log::new("all_reduce", 8) }.to_string();
    let first_host = Vec::from_iter(whole.lines().filter(|line| !line.contains("node-1"))).join("\n");
    assert_refused(first_host, "", &["on the run's 8 ranks, but on 16"]);
}

#[test]
fn separate_copies_of_the_test_are_refused() {
    let alone = Log::new("all_reduce", 1).to_string();
    assert_refused(&alone, "", &["one rank", "MPI=1"]);
    let copies = Log::new("all_reduce", 2).to_string().replace("Rank  1", "Rank  0");
    assert_refused(copies, "", &["separate copies", "MPI=1"]);
}

#[test]
fn a_gpu_without_exactly_one_preset_is_refused_with_the_candidates() {
    let on = |gpu| Log { gpu, ..Log::new("all_reduce", 2) };
    assert_refused(on("Tesla V100-SXM2-32GB"), "", &["pod.preset=dgx-1-v100", "pod.preset=dgx-2"]);
    assert_refused(on("Tesla P100-SXM2-16GB"), "", &["pod.preset=dgx-1-p100"]);
    for gpu in ["NVIDIA H100 PCIe", "NVIDIA H200 NVL", "NVIDIA GH200 120GB", "AMD Instinct MI250X"] {
        assert_refused(on(gpu), "", &["no preset for the system", gpu]);
    }
    let result = accepted(on("Tesla V100-SXM3-32GB"), "");
    assert_eq!(all_series(&result)[0]["pod"], "dgx-2");
    assert!(result["warnings"].to_string().contains("dgx-2 has no software profile"));

    let mixed = on("NVIDIA B200").to_string().replacen("NVIDIA B200", "NVIDIA H200", 1);
    assert_refused(mixed, "", &["mixes"]);
}

#[test]
fn the_columns_tell_the_collective_of_a_run_that_names_none() {
    let tests = ["all_reduce", "reduce_scatter", "sendrecv", "broadcast", "reduce", "all_gather", "alltoall"];
    let result = accepted(tests.map(|test| Log::new(test, 4).unnamed().to_string()).concat(), "");
    let collectives = ["all-reduce", "reduce-scatter", "send-recv", "broadcast", "reduce", "all-gather", "all-to-all"];
    assert_eq!(titles(&result), collectives.map(|collective| format!("4 {collective} auto")));
    assert_warns(&result, &["in place, it is an all-gather", "in place, it is an all-to-all"]);
}

#[test]
fn the_key_and_the_file_name_only_the_runs_whose_columns_leave_the_collective_open() {
    let unchecked = |test| Log { is_checked: false, ..Log::new(test, 4) }.unnamed().to_string();
    assert_refused(unchecked("all_gather"), "", &["fit all-gather and all-to-all", "workload.collective"]);

    let both = unchecked("all_reduce") + &unchecked("all_gather");
    let result = accepted(&both, "workload.collective=all-gather");
    assert_eq!(titles(&result), ["4 all-reduce auto", "4 all-gather auto"]);
    assert_warns(&result, &["`workload.collective` is ignored where the measurements give it"]);

    let command = format!("$ mpirun -np 4 ./build/scatter_perf -e 1G\n{}", unchecked("scatter"));
    let result = validate_all(&[("h100_alltoall.txt", both), ("terminal.txt", command)], "").unwrap();
    assert_eq!(titles(&result), ["4 all-reduce auto", "4 all-to-all auto", "4 scatter auto"]);
    assert_warns(&result, &["by the file's name, it is an all-to-all"]);
}

#[test]
fn a_test_that_is_no_collective_is_refused_or_left_out() {
    let other = Log::new("alltoallv", 2);
    assert_refused(&other, "workload.collective=all-to-all", &["alltoallv_perf"]);
    assert_refused(format!("+ ./hypercube_perf -g 1\n{}", other.clone().unnamed()), "", &["hypercube"]);
    let error = validate_all(&[("alltoallv.txt", other.clone().unnamed().to_string())], "").unwrap_err();
    assert!(error.contains("the test is alltoallv"), "{error}");

    let result = accepted(format!("{other}{}", Log::new("all_reduce", 2)), "");
    assert_eq!(titles(&result), ["2 all-reduce auto"]);
    assert_warns(&result, &["run.log:9: a run is left out: the test is alltoallv_perf"]);
}
