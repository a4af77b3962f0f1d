//! What a log says of how its run was set up, and of whether it went well.

use serde_json::Value;

use super::writer::Log;
use super::{MIB, accepted, all_series, assert_refused, assert_warns, times, titles};
use crate::{assert_near, at, scenario};

/// Returns an all-reduce that is large enough for NCCL to choose NVLS by itself.
fn large() -> Log {
    Log { times: vec![(8192 * MIB, 31000.0)], ..Log::new("all_reduce", 8) }
}

/// Returns one field of the first point of each series.
fn simulated<'a>(result: &'a Value, field: &str) -> Vec<&'a str> {
    all_series(result).iter().map(|series| series["points"][0][field].as_str().unwrap()).collect()
}

#[test]
fn the_algorithm_is_the_one_that_the_log_shows() {
    let rings = [
        large().with_variable("NCCL_ALGO", "Ring").to_string(),
        large().with_variable("NCCL_ALGO", "^NVLS,NVLSTree").to_string(),
        large().with_variable("NCCL_ALGO", "nvls;allreduce:ring").to_string(),
        large().with_variable("NCCL_NVLS_ENABLE", "0.").to_string(),
        large().with_message("NVLS multicast support is not available on dev 0").to_string(),
        large()
            .with_message("AllReduce: 8589934592 Bytes -> Algo RING proto SIMPLE channel{Lo..Hi}={0..23}")
            .to_string(),
        Log { data_type: "int8", ..large() }.to_string(),
        format!("$ mpirun -np 8 -x NCCL_ALGO=Ring ./all_reduce_perf\n{}", large()),
    ];
    // A setting applies only to its own run, unless the variable is exported.
    let text = format!("{}{}NCCL_ALGO: Ring\n{}{}", rings.concat(), large(), large(), large());
    let result = accepted(text, "");
    assert_eq!(simulated(&result, "algorithm"), [&["ring"; 8][..], &["in-network", "ring", "ring"]].concat());
    assert_eq!(all_series(&result)[0]["conditions"][0], "NCCL_ALGO=Ring");
    assert_warns(&result, &[]);

    let ring = scenario("pod.preset=dgx-h100 fidelity=flow workload.algorithm=ring");
    let sweep = flitwise::sweep_sizes(&ring, &[8192 * MIB], &Default::default()).unwrap().to_json();
    assert_near(at(&result, "series.0.points.0.simulated_us"), at(&sweep, "points.0.time_ns.mean") / 1e3, 1e-9);
}

#[test]
fn the_log_overrules_the_users_algorithm() {
    let forced = Log::new("all_reduce", 4).with_variable("NCCL_ALGO", "Ring");
    let result = accepted(format!("{forced}{}", Log::new("all_reduce", 4)), "workload.algorithm=in-network");
    assert_eq!(titles(&result), ["4 all-reduce ring", "4 all-reduce in-network"]);
    assert_warns(&result, &["`workload.algorithm` is ignored where the measurements give it"]);
}

#[test]
fn nvls_falls_back_to_the_ring_on_gpus_that_lack_it() {
    let log = Log { gpu: "NVIDIA A100-SXM4-80GB", ..Log::new("all_reduce", 4) }.with_variable("NCCL_ALGO", "NVLS");
    let result = accepted(log, "");
    assert_eq!(simulated(&result, "algorithm"), ["ring"]);
    assert_warns(&result, &["fell back to its ring"]);
}

#[test]
fn only_an_all_reduce_has_a_tree() {
    let logs =
        ["all_reduce", "all_gather"].map(|test| Log::new(test, 2).with_variable("NCCL_ALGO", "Tree").to_string());
    let table = "system,gpus,collective,algorithm,bytes,time_us\nH100,2,reduce_scatter,tree,1024,9\n";
    let result = super::validate_all(&[("run.log", logs.concat()), ("table.csv", table.into())], "").unwrap();
    assert_eq!(titles(&result), ["2 all-reduce tree", "2 all-gather ring", "2 reduce-scatter ring"]);
    assert_warns(&result, &["NCCL's tree is a chain"]);
}

#[test]
fn the_protocol_and_the_channels_are_those_that_the_log_shows() {
    let simple = Log::new("all_reduce", 2).with_variable("NCCL_PROTO", "Simple");
    let logs = [
        Log::new("all_reduce", 2).with_variable("NCCL_PROTO", "LL"),
        simple.clone().with_variable("NCCL_MAX_NCHANNELS", "1."),
        simple.with_variable("NCCL_MAX_NCHANNELS", "2."),
    ];
    let result = accepted(logs.map(|log| log.to_string()).concat(), "");
    assert_eq!(simulated(&result, "framing"), ["ll", "simple", "simple"]);
    // So few channels are far slower than the links, so twice as many halve the time.
    let [one, two] = [1, 2].map(|series| at(&result, &format!("series.{series}.points.1.simulated_us")));
    assert_near(one / two, 2.0, 0.05);
}

#[test]
fn a_setting_that_the_model_cannot_follow_is_refused_at_its_line() {
    for (name, value) in [
        ("NCCL_ALGO", "CollnetDirect"),
        ("NCCL_ALGO", "Butterfly"),
        ("NCCL_PROTO", "^LL,LL128,Simple"),
        ("NCCL_P2P_DISABLE", "1"),
        ("NCCL_P2P_LEVEL", "LOC"),
        ("NCCL_BUFFSIZE", "65536"),
    ] {
        assert_refused(large().with_variable(name, value), "", &[&format!("{name} is {value}"), "run.log:13:"]);
    }
    assert_refused(large().with_message("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"), "", &["host's memory"]);
    assert_refused(format!("$ ./all_reduce_perf -R 2\n{}", large()), "", &["symmetric-memory kernels"]);
}

#[test]
fn calls_that_were_not_timed_singly_draw_a_warning_and_are_not_fitted() {
    let plain = Log { times: vec![(1024, 2.0)], ..Log::new("all_reduce", 2) }.to_string();
    let aggregated = plain.replace("agg iters: 1", "agg iters: 20");
    let graph = plain.replace("graph: 0", "graph: 10");
    let blocking = plain.replace("# Using", "# Blocking Enabled: wait for completion\n# Using");
    let result = accepted([&*aggregated, &graph, &blocking, &plain].concat(), "");
    assert_warns(&result, &["aggregated in groups of 20", "CUDA graph", "blocking"]);

    let file = crate::scratch_file("logs/aggregated.log", aggregated);
    let error = flitwise::fit(&[file], &[], &Default::default(), &Default::default()).unwrap_err();
    assert!(error.to_string().contains("a profile is fitted to single calls"), "{error}");
}

#[test]
fn small_sizes_are_left_out_where_one_thread_drove_the_gpus() {
    let log = Log { times: vec![(1024, 20.0), (128 * MIB, 500.0)], ..Log::new("all_reduce", 2) }.to_string();
    let options = ["nThread 1 nGpus 2", "nThreads: 1 nGpus: 2 nRanks: 1", "nThread 2 nGpus 1"];
    let result = accepted(options.map(|options| log.replace("nThread 1 nGpus 1", options)).concat(), "");
    assert_eq!(Vec::from_iter(all_series(&result).iter().map(|series| times(series).len())), [1, 1, 2]);
    assert_warns(&result, &["2 times below 128 MiB are left out"]);
}

#[test]
fn rows_that_failed_their_check_are_left_out() {
    let head = "#  Rank 0 Pid 7 on a device 0 [0x07] NVIDIA H100\n#  Rank 1 Pid 8 on a device 1 [0x0f] NVIDIA H100\n";
    let counted = "\
# Collective test starting: all_reduce_perf
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
 1000000 250000 float sum -1 10.00 100.00 100.00       0 10.00 100.00 100.00   0
 2000000 500000 float sum -1 20.00 100.00 100.00 1.2e+06 20.00 100.00 100.00   0
 4000000 1000000 float sum -1 40.00 100.00 100.00      0 40.00 100.00 100.00 912
# Out of bounds values : 2 FAILED
";
    let deviations = "\
# size count type redop time algbw busbw error time algbw busbw error
 1000000 250000 float sum 10.00 100.00 100.00 2e-07 10.00 100.00 100.00 2e-07
 2000000 500000 float sum 20.00 100.00 100.00 1e+00 20.00 100.00 100.00 2e-07
# Out of bounds values : 1 FAILED
";
    let result = accepted(format!("{head}{counted}{head}{deviations}"), "");
    for series in all_series(&result) {
        assert_eq!(times(series), [(1_000_000, 10.0)]);
    }
    assert_warns(&result, &["2 of 3 rows are left out: the test found wrong values", "1 of 2 rows is left out"]);
    assert_refused(format!("{head}{}", counted.replace("   0\n", "   5\n")), "", &["no row can be used", "#wrong"]);
}

#[test]
fn every_launchers_way_of_setting_a_variable_is_followed() {
    for launcher in [
        "srun --export=ALL,NCCL_ALGO=Ring,NCCL_DEBUG=WARN",
        "mpiexec -genv NCCL_ALGO Ring",
        "docker run --env=NCCL_ALGO=Ring img",
    ] {
        let result = accepted(format!("{launcher} ./all_reduce_perf\n{}", large()), "");
        assert_eq!(simulated(&result, "algorithm"), ["ring"], "{launcher}");
    }
    assert_refused(
        format!("srun --export=ALL,NCCL_P2P_DISABLE=1 all_reduce_perf\n{}", large()),
        "",
        &["did not cross"],
    );
    let unknown = accepted(format!("mpirun -x NCCL_ALGO=$ALGO ./all_reduce_perf\n{}", large()), "");
    assert_warns(&unknown, &["does not show the value of NCCL_ALGO"]);
}

#[test]
fn a_run_at_the_speed_of_pcie_draws_a_warning_and_is_not_fitted() {
    let slow = Log { times: vec![(8192 * MIB, 620_000.0)], ..large() }.to_string();
    assert_warns(&accepted(&slow, ""), &["probably did not cross NVLink"]);
    let error =
        flitwise::fit(&[crate::scratch_file("pcie.log", slow)], &[], &scenario(""), &Default::default()).unwrap_err();
    assert!(error.to_string().contains("20 times as long"), "{error}");
}
