//! The text workloads of SimAI, AICB and ASTRA-sim 1.0.

use flitwise::Options;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use super::{outcome, warnings};
use crate::{assert_near, at, scratch_file};

const HEADER: &str = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 2 pp: 1 all_gpus: 12";

#[test]
fn simai_waits_for_every_collective_but_those_of_weights() {
    let rows = "\r\n2\r\na -1 1000 ALLREDUCE 64 2000 NONE 0 4000 ALLREDUCE 64 0\r\n\
                b\t-1\t8000\tNONE\t0\t16000\tALLGATHER\t64\t32000\tREDUCESCATTER\t96\t500";
    let with = |header: &str, settings: &str| {
        let result = outcome(
            "order.txt",
            &format!("{HEADER} {header}{rows}"),
            &format!("software.simple_step=500us workload.algorithm=one-shot {settings}"),
        );
        at(&result.unwrap(), "completion_ns")
    };
    // Each collective takes two steps and a one-way trip. The two weight collectives run in turn, and overlap with the
    // last 6 us of compute.
    let once = with("", "");
    assert_near(once, 57_500.0 + 4.0 * 1_000_450.0, 0.0003);
    assert_near(with("checkpoints: 1 0 checkpoint_initiates: 1 1", "") - once, 1000.0 + 1_000_450.0, 0.001);
    assert_near(with("", "workload.count=2"), 2.0 * once, 0.001);
}

#[test]
fn a_trace_gives_the_same_result_on_one_two_or_three_threads() {
    let rows = "\n2\na -1 900 ALLGATHER 65536 500 ALLTOALL_EP 20480 70 ALLREDUCE 30720 1\n\
                b -1 1 ALLREDUCE 4096 1 NONE 0 1 NONE 0 1";
    let mut scenario = crate::scenario("fidelity=flit pod.accelerators=12 pod.ports=2");
    scenario.set("workload.path", scratch_file("threads.txt", format!("{HEADER}{rows}")).to_str().unwrap()).unwrap();
    let [one, two, three] = [1, 2, 3].map(|threads| {
        flitwise::run(&scenario, &Options::default().threads(threads.try_into().unwrap())).unwrap().to_json()
    });
    assert!(one == two);
    assert!(one == three);
    assert!(at(&one, "payload_bytes") > 1e6);
}

#[test]
fn simai_has_groups_of_four_sizes_and_two_conventions_of_size() {
    let rows = "\n2\na -1 1 ALLGATHER 1024 1 ALLTOALL_EP 2048 1 ALLREDUCE 3072 1\n\
                b -1 1 ALLREDUCE 0 1 NONE 0 1 ALLGATHER_DP_EP 6144 1";
    let calls = |text: &str| {
        let result = outcome("groups.txt", text, "").unwrap();
        Vec::from_iter(
            result["collectives"]
                .as_array()
                .unwrap()
                .iter()
                .map(|call| ["ranks", "count", "size_bytes"].map(|field| at(call, field) as u32)),
        )
    };
    assert_eq!(calls(&format!("{HEADER}{rows}")), [[6, 2, 3072], [2, 6, 1024], [3, 4, 6144], [2, 6, 2048]]);
    assert_eq!(calls("DATA\n1\na -1 1 NONE 0 1 NONE 0 1 ALLGATHER 1024 1"), [[8, 1, 8192]]);
    assert_eq!(calls("MICRO\n1\na -1 1 NONE 0 1 NONE 0 1 ALLGATHER 1024 1"), [[8, 1, 1024]]);
}

#[test]
fn bad_simai_text_is_refused_at_its_line() {
    let row = "a -1 1 ALLREDUCE 64 1 NONE 0 1 NONE 0 1";
    let cases = [
        (format!("{HEADER}\n3\n{row}"), ":2:", "declares 3 rows and has 1"),
        (format!("{HEADER}\n1\n{row} 7"), ":3:", "13 columns"),
        (format!("{HEADER}\n1\n{}", row.replace("ALLREDUCE", "ALLSUM")), ":3:", "`ALLSUM` is not a collective"),
        (format!("{HEADER}\n1\n{}", row.replace("64", "-64")), ":3:", "column 5 cannot be `-64`"),
        (format!("{HEADER}00000\n1\n{row}"), ":1:", "1 to 131072 ranks"),
        (format!("{HEADER} pp: 5\n1\n{row}"), "workload.path", "tp x pp = 10, and 12 ranks"),
        (format!("MODEL\n1\n{}", row.replace("ALLREDUCE", "ALLTOALL_EP")), ":3:", "`ep:`"),
    ];
    for (text, location, cause) in cases {
        let error = outcome("bad.txt", &text, "").unwrap_err();
        assert!(error.contains(location), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

/// Lists each kind of collective in ascending order, as the ranks of a group, the count over all groups and the size.
fn calls(result: &Value) -> Vec<[u64; 3]> {
    let figures = |call: &Value| ["ranks", "count", "size_bytes"].map(|field| at(call, field) as u64);
    let mut calls = Vec::from_iter(result["collectives"].as_array().unwrap().iter().map(figures));
    calls.sort();
    calls
}

/// Builds a row whose three passes compute for `compute_ms`. The passes that `communicating` marks have a tiny
/// all-reduce, and the delay after it stands for a collective of `collective_ms`.
fn row(compute_ms: [u64; 3], communicating: [bool; 3], collective_ms: u64) -> String {
    let mut row = String::from("layer -1");
    for (ms, communicates) in compute_ms.into_iter().zip(communicating) {
        row += &format!(" {} {}", ms * 1_000_000, if communicates { "ALLREDUCE 64" } else { "NONE 0" });
    }
    format!("{row} {}", collective_ms * 1_000_000)
}

/// Returns the time of a workload on four ranks, to the nearest millisecond.
fn milliseconds(name: &str, header: &str, rows: &[String]) -> u64 {
    let text = format!("{header}\n{}\n{}", rows.len(), rows.join("\n"));
    (at(&outcome(name, &text, "pod.accelerators=4").unwrap(), "completion_ns") / 1e6).round() as u64
}

const SILENT: [bool; 3] = [false; 3];
const FORWARD: [bool; 3] = [true, false, false];
const INPUT_GRADIENT: [bool; 3] = [false, true, false];
const WEIGHT_GRADIENT: [bool; 3] = [false, false, true];

#[test]
fn data_parallelism_starts_a_weight_gradients_collective_before_the_input_gradient() {
    let time = |rows: &[String]| milliseconds("data.txt", "DATA", rows);
    let idle = row([0; 3], SILENT, 0);
    assert_eq!(time(&[idle.clone(), row([1, 4, 2], WEIGHT_GRADIENT, 16)]), 1 + 2 + 16);
    assert_eq!(time(&[idle.clone(), row([1, 32, 2], WEIGHT_GRADIENT, 16)]), 1 + 2 + 32);
    // Row 0 has no input gradient.
    assert_eq!(time(&[row([1, 32, 2], SILENT, 0), idle]), 1 + 2);
}

#[test]
fn model_parallelism_overlaps_an_input_gradients_collective_with_the_weight_gradient() {
    for header in ["MODEL", "HYBRID_DATA_MODEL"] {
        let time = |rows: &[String]| milliseconds("model.txt", header, rows);
        let first = row([0, 0, 64], SILENT, 0);
        assert_eq!(time(&[first.clone(), row([1, 2, 4], INPUT_GRADIENT, 16)]), 1 + 2 + 16 + 64, "{header}");
        assert_eq!(time(&[first.clone(), row([1, 2, 32], INPUT_GRADIENT, 16)]), 1 + 2 + 32 + 64, "{header}");
        // Row 0 has no collective for its input gradient.
        assert_eq!(time(&[row([1, 0, 4], INPUT_GRADIENT, 16), first]), 1 + 4 + 64, "{header}");
    }
}

#[test]
fn a_dlrm_overlaps_its_embeddings_all_to_all_with_its_bottom_layers() {
    let embedding = "embedding -1 1000000 ALLTOALL 64 0 ALLTOALL 64 2000000 NONE 0 16000000".to_owned();
    let rows = [embedding, row([4, 0, 4], SILENT, 0), row([32, 64, 0], SILENT, 0)];
    let forward = 1 + 16 + 32;
    let backward = 64 + 16;
    assert_eq!(milliseconds("dlrm.txt", "HYBRID_DLRM 1", &rows), forward + backward);
}

#[test]
fn recomputation_stops_before_the_row_that_asks_for_it() {
    let header = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 4 all_gpus: 4";
    let rows = [row([1, 0, 0], SILENT, 0), row([2, 0, 0], FORWARD, 4), row([8, 0, 0], FORWARD, 16)];
    let time = |keys: &str| milliseconds("recompute.txt", &format!("{header} {keys}"), &rows);
    assert_eq!(time("checkpoints: 0 checkpoint_initiates: 0"), 31);
    assert_eq!(time("checkpoints: 1 0 checkpoint_initiates: 1 1"), 31 + 1);
    assert_eq!(time("checkpoints: 1 0 checkpoint_initiates: 1 2"), 31 + 1 + 2 + 4);
    assert_eq!(time("checkpoints: 2 0 1 checkpoint_initiates: 1 2"), 31 + 2 + 4);
}

/// The expected time of each schedule is a recurrence over the rows, which shares no code with the reader's graph.
#[test]
fn random_workloads_take_the_time_of_their_recurrence() {
    let mut random = SplitMix64::seed_from_u64(16);
    for round in 0..24 {
        let mut draw = || random.next_u64() % 8;
        let layers = Vec::from_iter((0..4).map(|_| ([draw(), draw(), draw()], 1 + draw())));
        let (header, communicating) = [
            ("DATA", WEIGHT_GRADIENT),
            ("MODEL", [true, true, false]),
            ("HYBRID_TRANSFORMER model_parallel_NPU_group: 2 all_gpus: 4", [true; 3]),
        ][round % 3];

        let mut now = 0;
        let mut end = 0;
        for &([forward, ..], collective) in &layers {
            now += forward + if header == "DATA" { 0 } else { collective };
        }
        for (index, &([_, input, weight], collective)) in layers.iter().enumerate().rev() {
            match header {
                "DATA" => {
                    end = end.max(now + weight + collective);
                    now += weight + if index > 0 { input } else { 0 };
                }
                "MODEL" => now += input + if index > 0 { weight.max(collective) } else { weight },
                _ => {
                    now += input + collective + weight;
                    end = end.max(now + collective);
                }
            }
        }
        let rows = Vec::from_iter(layers.iter().map(|&(compute, collective)| row(compute, communicating, collective)));
        assert_eq!(milliseconds("random.txt", header, &rows), end.max(now), "{header} {layers:?}");
    }
}

#[test]
fn the_tool_that_wrote_a_file_decides_what_an_all_gathers_size_counts() {
    let run = |header: &str, settings: &str| {
        let text = format!("{header}\n1\na -1 0 ALLGATHER 8192 0 NONE 0 0 NONE 0 0");
        outcome("gather.txt", &text, settings).unwrap()
    };
    for keys in ["all_gpus: 8", "ep: 1"] {
        for parallelism in ["HYBRID_TRANSFORMER", "HYBRID_TRANSFORMER_FWD_IN_BCKWD", "MODEL"] {
            let result = run(&format!("{parallelism} model_parallel_NPU_group: 8 {keys}"), "");
            assert_eq!(calls(&result), [[8, 1, 8192]], "{parallelism} {keys}");
            assert!(!warnings(&result).contains("ambiguous"));
        }
    }
    let of_astra_sim = run("MODEL", "");
    assert_eq!(calls(&of_astra_sim), vec![[8, 1, 65_536]]);
    assert_eq!(warnings(&of_astra_sim), String::new());
    assert_eq!(calls(&run("MODEL", "workload.all_gather_size=output")), [[8, 1, 8192]]);
}

#[test]
fn an_ambiguous_all_gather_says_how_it_was_read_and_names_the_key() {
    let run =
        |settings| outcome("micro.txt", "MICRO\n1\ng -1 1 NONE 0 1 NONE 0 1 ALLGATHER 65536 1", settings).unwrap();
    let guessed = run("");
    assert_eq!(calls(&guessed), [[8, 1, 65_536]]);
    let warning = warnings(&guessed);
    assert!(warning.contains("read as the whole buffer"), "{warning}");
    assert!(warning.contains("workload.all_gather_size"), "{warning}");

    let told = run("workload.all_gather_size=input");
    assert_eq!(calls(&told), vec![[8, 1, 524_288]]);
    assert_eq!(warnings(&told), String::new());
}

#[test]
fn in_an_inference_workload_the_expert_group_spans_the_tensor_groups() {
    let rows = "2\nattention -1 9000 ALLREDUCE 524288 0 NONE 0 0 NONE 0 100\n\
                route -1 1 ALLTOALL_EP 1048576 0 NONE 0 0 NONE 0 100";
    for stages in [0, 1] {
        let keys =
            format!("model_parallel_NPU_group: 4 ep: 16 pp: {stages} all_gpus: 16 mode: 1 vpp: 1 ga: 1 pp_comm: 0");
        let result = outcome("inference.txt", &format!("HYBRID_TRANSFORMER_FWD_IN_BCKWD {keys}\n{rows}"), "").unwrap();
        assert_eq!(calls(&result), [[4, 4, 524_288], [16, 1, 1_048_576]]);
        assert_eq!(warnings(&result), "");
    }
}

#[test]
fn an_empty_row_needs_no_group() {
    let rows =
        "2\nunused -1 1 NONE 0 1 NONE 0 1 ALLGATHER_DP_EP 0 100\nmlp -1 5000 ALLREDUCE 1048576 0 NONE 0 0 NONE 0 100";
    for keys in ["", "ep: 0", "ep: 3"] {
        let text = format!("HYBRID_TRANSFORMER model_parallel_NPU_group: 8 all_gpus: 8 {keys}\n{rows}");
        let result = outcome("empty.txt", &text, "workload.algorithm=ring").unwrap();
        assert_eq!(calls(&result), vec![[8, 1, 1_048_576]]);
        assert_eq!(warnings(&result), String::new());
    }
}

#[test]
fn the_networks_first_dimension_divides_a_hybrid_of_data_and_model_parallelism() {
    let groups = |parallelism: &str| {
        let text = format!("{parallelism}\n1\na -1 1 ALLREDUCE 1024 1 NONE 0 1 ALLREDUCE 2048 1");
        calls(&outcome("hybrid.txt", &text, "workload.dimensions=[2,6]").unwrap())
    };
    assert_eq!(groups("HYBRID_DATA_MODEL"), [[2, 6, 1024], [6, 2, 2048]]);
    assert_eq!(groups("HYBRID_MODEL_DATA"), [[2, 6, 2048], [6, 2, 1024]]);
}

#[test]
fn a_file_of_data_parallel_collectives_alone_gets_two_replicas() {
    let text = "HYBRID_TRANSFORMER model_parallel_NPU_group: 8\n1\na -1 1 NONE 0 1 NONE 0 1 ALLREDUCE 4096 1";
    assert_eq!(calls(&outcome("replicas.txt", text, "").unwrap()), [[2, 8, 4096]]);
    let one_replica = outcome("replicas.txt", text, "pod.accelerators=8").unwrap();
    assert!(warnings(&one_replica).contains("1 collective in groups of one"));
}

#[test]
fn what_a_schedule_leaves_out_is_counted() {
    let row = "a -1 300 ALLREDUCE 64 500 NONE 0 700 ALLREDUCE 64 0";
    let cases = [
        (format!("DATA\n2\n{row}\n{row}"), "leaves out 2 collectives that DATA never starts"),
        (format!("DISTRIBUTED_INFERENCE\n2\n{row}\n{row}"), "leaves out 1900 ns of compute"),
        (format!("MODEL\n1\n{row}\n{row}\n{row}"), "declares 1 row, so the run leaves out 2 lines"),
        (format!("MODEL checkpoints: 1 0 checkpoint_initiates: 1 1\n2\n{row}\n{row}"), "leaves out 1 recomputation:"),
        (format!("MODEL colour: 7\n1\n{row}"), "`colour 7` in the header is ignored"),
    ];
    for (text, expected) in cases {
        let found = warnings(&outcome("dropped.txt", &text, "").unwrap());
        assert!(found.contains(expected), "{found}");
    }
}
