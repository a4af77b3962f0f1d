//! Tests on published files that this repository may not redistribute. They run only on request. The folder holds other
//! tools' samples in `workloads`, and measurements in `nvlink-p2p-measured.csv`, `nccl-measured.csv` and `nccl-logs`:
//!
//!     FLITWISE_DATA=<folder> cargo test -- --ignored

use std::path::PathBuf;

use serde_json::Value;

use crate::{FABRICS, assert_near, at, run_file, scenario, scratch_file};

pub fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FLITWISE_DATA").expect("FLITWISE_DATA names the folder")).join(name)
}

fn sample(name: &str, fabric: &str) -> Result<Value, String> {
    run_file(&data("workloads/htsim").join(name), &format!("pod.fabric={fabric}"))
}

#[test]
#[ignore = "needs htsim's sample matrices"]
fn every_sample_delivers_its_bytes_on_every_fabric() {
    let samples = [
        ("one.cm", 16, 1, 2_000_000),
        ("incast.cm", 16, 15, 30_000_000),
        ("incast_1024_100K.cm", 1024, 1023, 102_300_000),
        ("outcast_incast.cm", 128, 21, 42_000_000),
        ("perm_1024n_1024c_0u_2000000b.cm", 1024, 1024, 2_048_000_000),
        ("alltoall_serial_16n.cm", 16, 240, 480_000_000),
        ("test_cr_1f10m10p.cm", 2, 10, 408_600),
        ("gen_random_incast_8192n_8c_16us_1Ms.cm", 9, 8, 8_388_608),
    ];
    for (name, accelerators, flows, bytes) in samples {
        for result in FABRICS.map(|fabric| sample(name, fabric).unwrap()) {
            let figures =
                ["scenario.pod.accelerators", "operations.completed", "payload_bytes"].map(|path| at(&result, path));
            assert_eq!(figures, [accelerators, flows, bytes].map(|figure: u32| f64::from(figure)), "{name}");
            assert_eq!(result["problems"], serde_json::json!([]), "{name}");
        }
    }
}

#[test]
#[ignore = "needs htsim's sample matrices"]
fn the_malformed_sample_is_refused() {
    let message = sample("a2a.cm", "ualink").unwrap_err();
    assert!(message.contains("a2a.cm:2:1"), "{message}");
    assert!(message.contains("declares 3600 connections, but the file has 240"), "{message}");
}

/// Lists the count and the bytes of each kind of communication in a trace, as in `all-reduce 8/8388608`.
fn communication(result: &Value) -> String {
    let volumes = result["trace"]["communication"].as_object().unwrap().iter();
    volumes
        .map(|(kind, volume)| format!("{kind} {}/{}", volume["count"], volume["bytes"]))
        .collect::<Vec<_>>()
        .join("; ")
}

/// Runs a sample on every fabric at `flow`, and returns the result of the first fabric.
fn on_every_fabric(name: &str) -> Value {
    let mut scenario = scenario("fidelity=flow");
    scenario.set("workload.path", data("workloads").join(name).to_str().unwrap()).unwrap();
    let runs =
        flitwise::compare(&scenario, &[], &Default::default()).unwrap_or_else(|error| panic!("{error}")).to_json();
    assert!(runs["runs"].as_array().unwrap().iter().all(|run| run["problems"] == serde_json::json!([])), "{name}");
    runs["runs"][0].clone()
}

/// The expected values were computed by another program.
#[test]
#[ignore = "needs the samples"]
fn chakra_samples_give_their_totals() {
    let cases = [
        ("micro-all_reduce-8", 8, 8, "all-reduce 8/8388608"),
        ("micro-all_reduce-8-gzip", 8, 8, "all-reduce 8/8388608"),
        ("micro-all_gather-8", 8, 8, "all-gather 8/8388608"),
        ("micro-all_to_all-8", 8, 8, "all-to-all 8/8388608"),
        ("micro-reduce_scatter-8", 8, 8, "reduce-scatter 8/8388608"),
        ("ring-sendrecv-8", 8, 280, "receive 112/14680064; send 112/14680064"),
        ("groups-4x4-16", 16, 48, "all-reduce 32/33554432"),
        ("resnet50-headerless-64", 64, 13760, "all-reduce 3456/6528745472"),
        ("pytorch-allreduce-2", 2, 3268, "all-reduce 4/17179869184"),
        ("pytorch-ddp-rank0", 1, 3664, "all-reduce 5/102228128; broadcast 2/212904"),
        (
            "stage-llama3-8b-8",
            8,
            5456,
            "all-gather 768/12884901888; all-reduce 144/20216545280; receive 8/134217728; reduce-scatter \
             512/17179869184; send 8/134217728",
        ),
        (
            "stage-mixtral-16",
            16,
            4064,
            "all-gather 192/2147549184; all-reduce 96/14394916864; all-to-all 256/8589934592",
        ),
    ];
    for (name, ranks, nodes, expected) in cases {
        let result = on_every_fabric(&format!("chakra/{name}"));
        assert_eq!(at(&result, "trace.ranks") as u32, ranks);
        assert_eq!(at(&result, "trace.nodes") as u32, nodes);
        assert_eq!(&*communication(&result), expected);
        let micros = [("ring-sendrecv-8", 49.0), ("groups-4x4-16", 100.0), ("resnet50-headerless-64", 1_082_450.0)];
        if let Some((_, micros)) = micros.into_iter().find(|(known, _)| *known == name) {
            assert_eq!(at(&result, "trace.compute_ns"), micros * 1e3 * f64::from(ranks));
        }
    }
    assert!(run_file(&data("workloads/chakra/legacy-eg"), "").unwrap_err().contains("old `.eg` schema"));
    let renamed = scratch_file(
        "renamed/old.0.et",
        std::fs::read(data("workloads/chakra/legacy-eg/transformer_2stack.0.eg")).unwrap(),
    );
    assert!(run_file(&renamed, "").unwrap_err().contains("old `.eg` schema"));
}

#[test]
#[ignore = "needs the samples"]
fn a_faster_link_shortens_the_exposed_communication_of_real_captures() {
    let run = |name: &str, rate: &str| {
        let settings = format!("fidelity=flow link.rate={rate}");
        run_file(&data("workloads/chakra").join(name), &settings).unwrap()
    };
    let runs = |name| ["100G", "800G"].map(|rate| run(name, rate));
    // A port carries 12.5 B/ns at 100G and 100 B/ns at 800G, of which the protocol takes a part.
    let assert_exposed = |[slow, fast]: &[Value; 2], bytes: f64| {
        let saved = at(slow, "completion_ns") - at(fast, "completion_ns");
        let ratio = saved / (bytes / 12.5 - bytes / 100.0);
        assert!((1.0..2.0).contains(&ratio), "{ratio}");
    };
    // Two all-reduces of 4 GiB run on the stream that computes.
    assert_exposed(&runs("pytorch-allreduce-2"), 2.0 * 4_294_967_296.0);
    // DDP overlaps all its buckets but the last with the backward pass.
    let ddp = runs("pytorch-ddp-rank0");
    assert_exposed(&ddp, 9_724_160.0);
    assert!(at(&ddp[0], "fully_overlapped_ns") < at(&ddp[0], "completion_ns"));
}

#[test]
#[ignore = "needs the samples"]
fn the_stage_sample_of_llama_counts_multiply_adds() {
    let result = run_file(&data("workloads/chakra/stage-llama3-8b-8"), "fidelity=flow").unwrap();
    // Each rank's matrix products have 42.74e12 multiply-adds, and its other operators move memory for 5.6 ms.
    assert_near(at(&result, "breakdown_ns.compute"), 2.0 * 42.74e12 / 700e3 + 5.6e6, 0.002);
    // Another program gave this for the two stages, with collectives in turn on a port that they share equally.
    assert_near(at(&result, "completion_ns"), 409e6, 0.02);
    assert_eq!(result["warnings"].to_string(), "[]");
}

#[test]
#[ignore = "needs the samples"]
fn simai_samples_give_their_totals() {
    let cases = [
        (
            "DeepSeek-16B-tp2-pp2-ep4-g32",
            2581,
            1_741_178_778,
            "forward all-to-all (ep) 416/15867052032; forward reduce-scatter 640/28185722880",
        ),
        (
            "G13B-M1-C02_GPT13B_megatron_tp8_pp1_mbs1_sp_A100",
            172,
            363_836_033,
            "forward all-reduce 9/348676112; forward broadcast 1/16384",
        ),
        (
            "G175B-M1-C03_GPT175B_megatron_tp8_pp1_mbs1_A100",
            33,
            186_811_919,
            "weight-gradient all-gather 1/1; weight-gradient reduce-scatter 1/11175321600",
        ),
        ("L7B-D1-C02_Llama7B_deepspeed_zero3_A100", 12, 322_662_512, "input-gradient all-gather 12/3496004"),
        ("Resnet50_DataParallel", 54, 1_095_314, "weight-gradient all-reduce 54/102011648"),
        ("all_reduce", 19, 57, "weight-gradient all-reduce 19/2147479552"),
        ("microAllReduce", 2, 1_112_004, "forward all-reduce 2/83886080"),
        ("muti_all_reduce", 19, 57, "weight-gradient all-reduce 19/2147479552"),
    ];
    for (name, rows, compute, expected) in cases {
        let result = on_every_fabric(&format!("simai/{name}.txt"));
        assert_eq!([at(&result, "trace.nodes"), at(&result, "trace.compute_ns")], [rows, compute].map(f64::from));
        assert!(communication(&result).contains(expected), "{}", communication(&result));
        assert!(!result["warnings"].to_string().contains("leaves out"), "{name}: {}", result["warnings"]);
    }
    let refusal = |name: &str| run_file(&data("workloads/simai").join(name), "").unwrap_err();
    assert!(refusal("L65B-M1-C05_Llama65B_megatron_tp8_pp1_mbs1_A100.txt").contains("declares 839 rows and has 33"));
    assert!(refusal("workload_analytical.txt").contains("9216"));
}

/// Each sample takes the time of one stage alone and the bubble of its header. The rows of its first and its last
/// stage are the same, so that closed form lacks only the messages and the unevenness of the chunks.
#[test]
#[ignore = "needs the samples"]
fn simai_samples_with_stages_have_the_bubble_of_their_header() {
    for (name, ranks, stages, turns) in
        [("DeepSeek-16B-tp2-pp2-ep4-g32", 32, 2, 8), ("workload_analytical", 9216, 12, 192)]
    {
        let path = data(&format!("workloads/simai/{name}.txt"));
        let on = |ranks: u32| format!("pod.preset=dgx-h100 cluster.pods={}", ranks / 8);
        let pipeline = run_file(&path, &on(ranks)).unwrap();
        assert_eq!(pipeline["warnings"].to_string(), "[]", "{name}");

        let text = std::fs::read_to_string(&path).unwrap().replace(&format!("pp: {stages} "), "pp: 1 ");
        let text = text.replace(&format!("all_gpus: {ranks}"), &format!("all_gpus: {}", ranks / stages));
        let stage = run_file(&scratch_file(&format!("{name}-stage.txt"), text), &on(ranks / stages)).unwrap();
        let bubble = f64::from(stages - 1) / f64::from(turns);
        assert_near(at(&pipeline, "completion_ns"), at(&stage, "completion_ns") * (1.0 + bubble), 0.05);
        assert_near(at(&pipeline, "breakdown_ns.compute"), at(&stage, "breakdown_ns.compute"), 1e-9);
    }
}

/// The sample's ranks compute for 1,095,314 ns, of which row 0's input gradient is not run.
#[test]
#[ignore = "needs the samples"]
fn the_data_parallel_sample_computes_all_but_its_first_input_gradient() {
    let path = data("workloads/simai/Resnet50_DataParallel.txt");
    let text = std::fs::read_to_string(&path).unwrap();
    let first_input_gradient: f64 = text.lines().nth(2).unwrap().split_whitespace().nth(5).unwrap().parse().unwrap();
    let result = run_file(&path, "fidelity=flow").unwrap();
    assert_eq!(at(&result, "breakdown_ns.compute"), 1_095_314.0 - first_input_gradient);
}

#[test]
#[ignore = "needs the samples"]
fn msccl_samples_give_right_values_and_send_their_chunks() {
    // The numbers are the ranks, the chunks of the whole buffer, the steps, and the chunks that each rank sends.
    let cases = [
        ("custom_allreduce", 8, 8, 224, 14),
        ("r48ll", 8, 64, 960, 112),
        ("ap2ll", 8, 128, 2672, 224),
        ("ar_tree_12_LL", 4, 24, 192, 36),
        ("ag-1k-512k", 8, 16, 224, 14),
        ("ag_hier_4_LL", 4, 16, 96, 12),
        ("alltoall-8n-0-9kb", 8, 8, 120, 7),
    ];
    for ((name, ranks, chunks, steps, sent), fabric) in
        cases.into_iter().flat_map(|case| FABRICS.map(|fabric| (case, fabric)))
    {
        let settings = format!("pod.fabric={fabric} fidelity=wire workload.size={}", chunks * 1024);
        let result = run_file(&data(&format!("workloads/msccl/{name}.xml")), &settings).unwrap();
        assert_eq!(result["problems"].to_string(), "[]", "{name}");
        let found = ["trace.nodes", "payload_bytes", "counters.checked_elements"].map(|field| at(&result, field));
        assert_eq!(found, [steps, ranks * sent * 1024, ranks * chunks * 256].map(f64::from), "{name}");
    }
}

#[test]
#[ignore = "needs the samples"]
fn astra_sims_samples_import_and_run() {
    let files = |folder| {
        let mut paths: Vec<_> =
            data("workloads/astra-sim").join(folder).read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        paths.sort();
        paths
    };
    for ((network, system), ranks) in files("network").into_iter().zip(files("system")).zip([8.0, 8.0, 32.0, 8.0, 32.0])
    {
        let scenario = flitwise::Scenario::parse(&flitwise::import(&[network, system]).unwrap().to_string()).unwrap();
        let runs = flitwise::compare(&scenario, &[], &Default::default()).unwrap().to_json();
        for run in runs["runs"].as_array().unwrap() {
            assert!(run["problems"] == serde_json::json!([]), "{run}");
            assert!(at(run, "collectives.0.ranks") == ranks, "{run}");
        }
    }
}
