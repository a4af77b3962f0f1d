//! SimAI's text, MSCCL's XML and ASTRA-sim's settings.

use flitwise::{Options, Scenario};
use serde_json::Value;

use crate::{assert_near, at, run_file, scratch_file};

fn outcome(name: &str, text: &str, settings: &str) -> Result<Value, String> {
    run_file(&scratch_file(name, text), settings).inspect(|result| assert_eq!(result["problems"].to_string(), "[]"))
}

const HEADER: &str = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 2 pp: 1 all_gpus: 12";

#[test]
fn simai_waits_for_every_collective_but_those_of_weights() {
    let rows = "\r\n2\r\na -1 1000 ALLREDUCE 64 2000 NONE 0 4000 ALLREDUCE 64 0\r\nb\t-1\t8000\tNONE\t0\t16000\tALLGATHER\t64\t32000\tREDUCESCATTER\t96\t500";
    let with = |header: &str, settings: &str| {
        let result = outcome(
            "order.txt",
            &format!("{HEADER} {header}{rows}"),
            &format!("software.simple_step=500us workload.algorithm=one-shot {settings}"),
        );
        at(&result.unwrap(), "completion_ns")
    };
    // Each collective takes two steps and a crossing. The two of weights run in turn, beside the last 6 us of compute.
    let once = with("", "");
    assert_near(once, 57_500.0 + 4.0 * 1_000_450.0, 0.0003);
    assert_near(with("checkpoints: 1 0 checkpoint_initiates: 1 1", "") - once, 9000.0 + 1_000_450.0, 0.001);
    assert_near(with("", "workload.count=2"), 2.0 * once, 0.001);
}

#[test]
fn threads_change_nothing_of_a_trace() {
    let rows = "\n2\na -1 900 ALLGATHER 65536 500 ALLTOALL_EP 20480 70 ALLREDUCE 30720 1\nb -1 1 ALLREDUCE 4096 1 NONE 0 1 NONE 0 1";
    let mut scenario = crate::scenario("fidelity=flit pod.accelerators=12 pod.ports=2");
    scenario.set("workload.path", scratch_file("threads.txt", format!("{HEADER}{rows}")).to_str().unwrap()).unwrap();
    let [one, two, three] = [1, 2, 3].map(|threads| {
        flitwise::run(&scenario, &Options::default().threads(threads.try_into().unwrap())).unwrap().to_json()
    });
    assert!(one == two && one == three && at(&one, "payload_bytes") > 1e6);
}

#[test]
fn simai_has_groups_of_four_sizes_and_two_conventions_of_size() {
    let rows = "\n2\na -1 1 ALLGATHER 1024 1 ALLTOALL_EP 2048 1 ALLREDUCE 3072 1\nb -1 1 ALLREDUCE 0 1 NONE 0 1 ALLGATHER_DP_EP 6144 1";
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
        (format!("{HEADER}00\n1\n{row}"), ":1:", "1 to 1024 ranks"),
        (format!("{HEADER} pp: 5\n1\n{row}"), "workload.path", "tp x pp = 10, and 12 ranks"),
        (format!("MODEL\n1\n{}", row.replace("ALLREDUCE", "ALLTOALL_EP")), ":3:", "`ep:`"),
    ];
    for (text, place, cause) in cases {
        let error = outcome("bad.txt", &text, "").unwrap_err();
        assert!(error.contains(place) && error.contains(cause), "{error}");
    }
}

/// An all-reduce of two ranks. Each sums one chunk as it comes, and a third thread block stores it.
fn pair() -> String {
    let step = |number, kind, from: String, to: String, after: i32| {
        let ((srcbuf, srcoff), (dstbuf, dstoff)) = (from.split_at(1), to.split_at(1));
        format!(
            r#"<step s="{number}" type="{kind}" srcbuf="{srcbuf}" srcoff="{srcoff}" dstbuf="{dstbuf}" dstoff="{dstoff}" cnt="1" depid="{after}" deps="1"/>"#
        )
    };
    let gpu = |own: u32| {
        let (mine, theirs) = (|buffer| format!("{buffer}{own}"), |buffer| format!("{buffer}{}", 1 - own));
        let exchange = [
            step(0, "s", theirs("i"), "o-1".into(), -1),
            step(1, "rrcs", mine("i"), "s0".into(), -1),
            step(2, "r", "i-1".into(), theirs("o"), -1),
        ];
        format!(
            "<gpu id=\"{own}\" s_chunks=\"1\">\n<tb id=\"0\" send=\"{0}\" recv=\"{0}\" chan=\"0\">\n{1}\n</tb>\n<tb id=\"1\" send=\"-1\" recv=\"-1\" chan=\"0\">\n{2}\n</tb></gpu>\n",
            1 - own,
            exchange.join("\n"),
            step(0, "cpy", "s0".into(), mine("o"), 0)
        )
    };
    format!(
        "<!-- ours -->\n<algo proto=\"LL\" nchunksperloop=\"2\" ngpus=\"2\" coll=\"allreduce\" maxBytes=\"65536\">\n{}{}</algo>",
        gpu(0),
        gpu(1)
    )
}

#[test]
fn an_msccl_schedule_runs_with_real_values_in_its_own_framing() {
    let result = outcome("pair.xml", &pair(), "fidelity=wire software.chunk=4KiB").unwrap();
    assert_eq!(
        ["trace.nodes", "payload_bytes", "counters.checked_elements"].map(|field| at(&result, field)),
        [8.0, 131_072.0, 32_768.0]
    );
    assert!(at(&result, "wire_bytes.transaction") > 131_072.0 && at(&result, "collectives.0.slices") == 8.0);
    assert!(
        outcome("pair.xml", &pair(), "workload.size=1MiB").unwrap()["warnings"]
            .to_string()
            .contains("would not pick it")
    );
}

#[test]
fn a_wrong_msccl_schedule_is_refused_at_its_line() {
    let cases = [
        (("rrcs", "rcs"), ":3:", "is no all-reduce: chunk 0 of rank 0"),
        (
            (r#"depid="-1""#, r#"depid="0""#),
            ":5:",
            "deadlocks: 4 thread blocks never end, and wait at rank 0, thread block 0, step 0",
        ),
        ((r#"type="r" "#, r#"type="nop" "#), ":15:", "nobody receives this send"),
        ((r#"cnt="1""#, r#"cnt="2""#), ":5:", "2 chunks from 1 are beyond the 2 of buffer i"),
        ((r#"depid="0""#, r#"depid="4""#), ":10:", "a step that does not exist"),
        ((r#"ngpus="2""#, r#"ngpus="3""#), ":2:", "2 <gpu> for 3 ranks"),
        (("allreduce", "custom"), ":2:", "cannot be checked"),
        (("</algo>", ""), ":", "not XML"),
    ];
    for ((old, new), place, cause) in cases {
        let error = outcome("bad.xml", &pair().replacen(old, new, 1), "").unwrap_err();
        assert!(error.contains(place) && error.contains(cause), "{error}");
    }
}

fn import(network: &str, system: &str) -> Result<(Value, String), String> {
    let import = flitwise::import(&[scratch_file("system.json", system), scratch_file("network.yml", network)])
        .map_err(|error| error.to_string())?;
    let run = flitwise::run(&Scenario::parse(&import.to_string()).unwrap(), &Options::default()).unwrap();
    assert_eq!(run.problems(), [""; 0]);
    Ok((run.to_json()["scenario"].clone(), import.warnings().join("\n")))
}

#[test]
fn astra_sims_settings_become_a_scenario_that_runs_and_a_list_of_what_is_lost() {
    let system = r#"{"all-reduce-implementation": ["direct"], "all-gather-implementation": ["ring"], "endpoint-delay": 10, "novel": 1}"#;
    let (scenario, lost) =
        import("topology: [ Switch ] # x\nnpus_count:\n  - 4\nbandwidth: [ 186.3 ]\nlatency: [ 585 ]", system).unwrap();
    // 186.3 x 2^30 B/s is 1600 Gb/s. Half of the switch's 250 ns and 100 m make 585 ns.
    assert_eq!(
        [&scenario["link"]["rate"], &scenario["link"]["cable"], &scenario["software"]["simple_step"]],
        ["800Gb/s", "100m", "10ns"]
    );
    assert_eq!((at(&scenario, "pod.ports"), &scenario["workload"]["algorithm"]), (2.0, &"direct".into()));
    assert!(
        ["all-gather-implementation", "novel"].iter().all(|key| lost.contains(key)) && !lost.contains("endpoint-delay"),
        "{lost}"
    );

    let (torus, lost) =
        import("topology: [Ring, Ring]\nnpus_count: [3, 4]\nbandwidth: [50, 50]\nlatency: [1, 2]", "{}").unwrap();
    assert_eq!((at(&torus, "pod.ports"), torus["pod"]["links"].as_array().unwrap().len()), (4.0, 24));
    assert!(lost.contains("forward nothing") && lost.contains("first dimension"));
    let bad = |network| import(network, "{}").unwrap_err();
    assert!(bad("topology: [Mesh]\nnpus_count: [4]\nbandwidth: [1]\nlatency: [1]").contains("no topology `Mesh`"));
    assert!(bad("topology: [Ring]\nnpus_count: [4, 2]\nbandwidth: [1]\nlatency: [1]").contains("network.yml:2"));
    assert!(bad("topology: [Ring]\nnpus_count: [4096]\nbandwidth: [1]\nlatency: [1]").contains("2 to 1024"));
}

#[test]
fn comments_and_other_spellings_change_nothing() {
    let simai = "MICRO\n1\nrow#1 -1 5 NONE 0 5 NONE 0 5 ALLREDUCE 64 0";
    let matrix = "Nodes 2\nConnections 1\n0->1 start 0 size 64";
    let commented = format!("# 注释\n{} # コメント", simai.replace("ALLREDUCE", "all_reduce"));
    for (plain, other) in [(simai, commented), (matrix, matrix.to_uppercase())] {
        assert_eq!(outcome("spelt.txt", &other, "").unwrap(), outcome("spelt.txt", plain, "").unwrap());
    }
    let gbk = scratch_file("gbk.cm", b"Nodes 2\n# \xD7\xA2\xCA\xCD\nConnections 1\n0->1 start 0 size 64");
    assert_eq!(run_file(&gbk, "").unwrap()["payload_bytes"], 64);
}
