//! Chakra traces. The tests encode the protobuf messages by hand, so that they share no code with the reader.

mod captures;

use std::io::Write;
use std::path::PathBuf;

use serde_json::Value;

use crate::{assert_near, at, run_file, scratch_file};

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 0x7F {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

/// Encodes a protobuf field that holds a varint.
fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

/// Encodes a length-delimited protobuf field.
fn nested(field: u64, bytes: &[u8]) -> Vec<u8> {
    [varint(field << 3 | 2), varint(bytes.len() as u64), bytes.to_vec()].concat()
}

fn attribute(name: &str, value: Vec<u8>) -> Vec<u8> {
    nested(10, &[nested(1, name.as_bytes()), value].concat())
}

/// Encodes a node of Chakra's type `kind` that depends on the nodes in `after`. `rest` holds its other fields.
fn node(id: u64, kind: u64, after: &[u64], rest: &[Vec<u8>]) -> Vec<u8> {
    let id = if id == 0 { Vec::new() } else { number(1, id) };
    [id, number(3, kind), after.iter().flat_map(|&id| number(5, id)).collect(), rest.concat()].concat()
}

pub fn compute(id: u64, after: &[u64], micros: u64) -> Vec<u8> {
    node(id, 4, after, &[number(7, micros)])
}

pub fn collective(id: u64, after: &[u64], kind: u64, size: u64, group: &str) -> Vec<u8> {
    let group = attribute("pg_name", nested(29, group.as_bytes()));
    node(id, 7, after, &[attribute("comm_type", number(9, kind)), attribute("comm_size", number(13, size)), group])
}

pub fn message(id: u64, after: &[u64], sends: bool, peer: u64, size: u64) -> Vec<u8> {
    let peer = attribute(if sends { "comm_dst" } else { "comm_src" }, number(7, peer));
    node(id, if sends { 5 } else { 6 }, after, &[peer, attribute("comm_size", number(9, size))])
}

pub fn file(records: &[Vec<u8>]) -> Vec<u8> {
    records.iter().flat_map(|record| [varint(record.len() as u64), record.clone()].concat()).collect()
}

fn schema(name: &str) -> Vec<u8> {
    nested(2, &[nested(1, b"schema"), nested(29, name.as_bytes())].concat())
}

pub fn all_reduce_in(group: &str) -> Vec<u8> {
    file(&[collective(1, &[], 0, 64, group)])
}

pub fn all_reduce_in_second_dimension() -> Vec<u8> {
    file(&[[collective(1, &[], 0, 64, ""), attribute("involved_dim", nested(28, &nested(1, &[0, 1])))].concat()])
}

/// Writes one file for each rank, and returns the folder of the trace.
pub fn trace(name: &str, ranks: &[Vec<u8>]) -> PathBuf {
    let paths =
        ranks.iter().enumerate().map(|(rank, bytes)| scratch_file(&format!("chakra/{name}/t.{rank}.et"), bytes));
    paths.fold(PathBuf::new(), |_, path| path.parent().unwrap().into())
}

/// Runs a trace, asserts that the run reports no problem, and returns its result.
fn run_trace(name: &str, ranks: &[Vec<u8>], settings: &str) -> Value {
    let result = run_file(&trace(name, ranks), settings).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(result["problems"].to_string(), "[]");
    result
}

/// Returns the error message of a trace that must be refused.
fn refused(name: &str, ranks: &[Vec<u8>]) -> String {
    run_file(&trace(name, ranks), "").expect_err(name)
}

#[track_caller]
fn assert_says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{expected:?} is not in {text}");
}

#[test]
fn a_literal_file_reads_plain_or_gzipped_and_by_any_of_its_names() {
    let bytes = [
        &b"\x07\x0a\x050.0.4\x25\x12\x01x\x18\x07"[..],
        b"\x52\x0d\x0a\x09comm_type\x48\x02",
        b"\x52\x0f\x0a\x09comm_size\x48\x80\x80\x01",
    ]
    .concat();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(&bytes).unwrap();
    let folder = trace("literal", &[bytes.clone(), encoder.finish().unwrap(), bytes]);
    for path in [folder.clone(), folder.join("t"), folder.join("t.1.et")] {
        let result = run_file(&path, "workload.algorithm=ring fidelity=wire").unwrap();
        assert_eq!(
            ["trace.ranks", "trace.nodes", "scenario.pod.accelerators"].map(|field| at(&result, field)),
            [3.0; 3]
        );
        // The size of an all-gather in a trace is the input of one rank.
        assert_eq!(at(&result, "collectives.0.size_bytes"), 3.0 * 16384.0);
        assert_eq!(at(&result, "payload_bytes"), 6.0 * 16384.0);
    }
}

#[test]
fn time_is_split_into_compute_overlap_exposed_communication_and_waiting() {
    // Rank 1 arrives 300 us late at a collective of 1 ms. Each rank also computes for 400 us once it has arrived.
    let rank = |first| file(&[compute(0, &[], first), collective(1, &[0], 0, 64, ""), compute(2, &[0], 400)]);
    let result = run_trace("overlap", &[rank(100), rank(400)], "software.launch=1ms");
    let part = |name| at(&result, &format!("breakdown_ns.{name}"));
    assert_near(at(&result, "collectives.0.time_ns.mean"), 1e6, 0.002);
    assert_near(part("compute"), (500e3 + 800e3) / 2.0, 1e-9);
    assert_near(part("overlap"), (100e3 + 400e3) / 2.0, 1e-9);
    assert_near(part("exposed_communication"), (900e3 + 600e3) / 2.0, 0.002);
    assert_near(part("compute") + part("exposed_communication") + part("waiting"), at(&result, "completion_ns"), 0.001);
}

#[test]
fn collectives_match_in_file_order_and_start_in_any_order() {
    let first = file(&[collective(1, &[2], 0, 4096, "1.0"), collective(2, &[], 7, 8192, "1")]);
    let second = file(&[collective(7, &[], 0, 4096, "1"), collective(9, &[], 7, 8192, "1")]);
    scratch_file("chakra/groups/t.json", r#"{"1": [2, 0], "5": [9]}"#);
    let result =
        run_trace("groups", &[first, file(&[compute(0, &[], 1)]), second], "fidelity=wire workload.data_type=int32");
    assert_eq!(at(&result, "trace.groups"), 1.0);
    assert_eq!(at(&result, "counters.checked_elements"), 2.0 * 1024.0 + 2048.0);
}

#[test]
fn groups_come_from_the_trace_or_from_dimensions() {
    let text = nested(8, &nested(1, br#"['[{"pg_name": "3", "ranks": [0, 1]}]']"#));
    let defining = node(5, 1, &[], &[nested(2, b"## process_group:init ##"), text]);
    let rank = file(&[defining.clone(), collective(6, &[], 0, 64, "3")]);
    assert_eq!(at(&run_trace("inline", &[rank.clone(), rank, file(&[defining])], ""), "collectives.0.ranks"), 2.0);

    let ranks = vec![all_reduce_in_second_dimension(); 6];
    let result = run_trace("dimensions", &ranks, "workload.dimensions=[2,3]");
    assert_eq!([at(&result, "collectives.0.ranks"), at(&result, "collectives.0.count")], [3.0, 2.0]);
    assert!(run_file(&trace("dimensions", &ranks), "").unwrap_err().contains("involved_dim"));
}

#[test]
fn groups_whose_names_start_with_one_number_stay_apart() {
    let ranks = ["0.a", "0.a", "0.b", "0.b"].map(all_reduce_in);
    scratch_file("chakra/names/t.json", r#"{"0.a": [0, 1], "0.b": [2, 3]}"#);
    let result = run_trace("names", &ranks, "");
    assert_eq!([at(&result, "collectives.0.ranks"), at(&result, "collectives.0.count")], [2.0, 2.0]);
    scratch_file("chakra/names/t.json", r#"{"1": [0, 1], "1.0": [2, 3]}"#);
    assert!(run_file(&trace("names", &ranks), "").unwrap_err().contains("name the same group"));
}

#[test]
fn messages_match_in_the_order_in_which_they_run() {
    let sender = file(&[message(1, &[2], true, 1, 100_000), message(2, &[], true, 1, 64)]);
    let receiver = file(&[
        message(1, &[], false, 0, 64),
        compute(2, &[1], 50),
        message(3, &[2], false, 0, 100_000),
        compute(4, &[3], 50),
    ]);
    let result = run_trace("messages", &[sender, receiver], "fidelity=wire");
    // The second message is sent while its receiver computes.
    assert_near(at(&result, "completion_ns"), 100_500.0, 0.003);
    assert_eq!(at(&result, "payload_bytes"), 100_064.0);
}

#[test]
fn the_send_that_is_ready_first_matches_first_wherever_it_is_in_the_file() {
    let sender = file(&[compute(1, &[], 1000), message(2, &[1], true, 1, 64), message(3, &[], true, 1, 64)]);
    let receiver = file(&[message(1, &[], false, 0, 64), compute(2, &[1], 1000), message(3, &[2], false, 0, 64)]);
    assert_near(at(&run_trace("fifo", &[sender, receiver], ""), "completion_ns"), 1e6, 0.002);
}

#[test]
fn a_broadcast_takes_its_time_although_its_receiver_comes_late() {
    let rank = |first| file(&[compute(0, &[], first), collective(1, &[0], 5, 1 << 20, "")]);
    let result = run_trace("late", &[rank(1), rank(1000)], "workload.algorithm=direct");
    assert_near(at(&result, "collectives.0.time_ns.mean"), 1048576.0 / 100.0, 0.2);
}

/// Encodes a compute node with no duration, whose time must be estimated. An empty `op_type` is left out.
fn estimated(id: u64, op_type: &str, operations: u64, size: u64) -> Vec<u8> {
    let mut attributes = vec![attribute("num_ops", number(9, operations)), attribute("tensor_size", number(13, size))];
    if !op_type.is_empty() {
        attributes.push(attribute("op_type", nested(29, op_type.as_bytes())));
    }
    node(id, 4, &[], &attributes)
}

#[test]
fn stage_counts_elements_and_takes_its_times_from_the_roofline() {
    let rank = file(&[
        schema("symbolic_tensor_network"),
        estimated(1, "E", 2_000_000_000, 1),
        estimated(2, "E", 1, 3_000_000),
        collective(3, &[1, 2], 0, 512, ""),
    ]);
    let result = run_trace("stage", &[rank.clone(), rank], "workload.tflops=1 workload.roofline_bandwidth=1GB/s");
    assert_eq!([at(&result, "breakdown_ns.compute"), at(&result, "collectives.0.size_bytes")], [2e6 + 6e6, 1024.0]);
    assert_says(&result["trace_notes"], "count elements");
    assert_eq!(result["warnings"].to_string(), "[]");
}

#[test]
fn only_stage_counts_the_multiply_adds_of_a_matrix_product() {
    // The product of two square matrices of side 8192 has 8192^3 multiply-adds.
    let multiply_adds = 8192u64.pow(3);
    let stage = "symbolic_tensor_network";
    for (writer, op_type, factor) in [(stage, "M", 2.0), (stage, "", 2.0), (stage, "A", 1.0), ("other", "M", 1.0)] {
        let product = estimated(1, op_type, multiply_adds, 8192 * 8192);
        let rank = file(&[schema(writer), product, collective(2, &[1], 0, 4, "")]);
        let result = run_trace("matmul", &[rank.clone(), rank], "");
        assert_near(at(&result, "breakdown_ns.compute"), factor * multiply_adds as f64 / 700e3, 1e-6);
    }
}

#[test]
fn the_collectives_of_one_group_run_in_turn_and_those_of_two_overlap() {
    let time = |name, groups: &[&str]| {
        let nodes: Vec<_> = (1..).zip(groups).map(|(id, group)| collective(id, &[], 0, 4096, group)).collect();
        scratch_file(&format!("chakra/{name}/t.json"), r#"{"1": [0, 1, 2, 3]}"#);
        at(&run_trace(name, &vec![file(&nodes); 4], ""), "completion_ns")
    };
    let one = time("one-turn", &[""]);
    let chained: Vec<_> = (1..=8).map(|id| collective(id, &[id - 1], 0, 4096, "")).collect();
    let chained = file(&[&[compute(0, &[], 1)], &chained[..]].concat());
    let in_turn = at(&run_trace("chained", &vec![chained; 4], ""), "completion_ns") - 1000.0;
    // The default group has two names.
    let eight = time("eight-turns", &["", "0", "", "0", "", "0", "", "0"]);
    assert_near(eight, in_turn, 0.02);
    assert!(eight > 5.0 * one, "{eight} against {one}");
    assert!(time("two-groups", &["", "1"]) < 0.9 * time("one-group", &["1", "1"]));
}

#[test]
fn group_0_is_the_default_group_unless_it_is_defined() {
    let run = |name, group| {
        let first_dimension = attribute("involved_dim", nested(28, &nested(1, &[1, 0])));
        let rank = file(&[[collective(1, &[], 2, 65_536, group), first_dimension].concat()]);
        run_trace(name, &vec![rank; 4], "workload.dimensions=[2,2]")
    };
    let named = run("group-0", "0");
    assert_eq!([at(&named, "collectives.0.ranks"), at(&named, "collectives.0.count")], [2.0, 2.0]);
    assert_eq!(named["completion_ns"], run("no-group", "")["completion_ns"]);

    scratch_file("chakra/defined-0/t.json", r#"{"0": [0, 1]}"#);
    let idle = file(&[compute(1, &[], 1)]);
    let result = run_trace("defined-0", &[all_reduce_in("0"), all_reduce_in("0"), idle.clone(), idle], "");
    assert_eq!(at(&result, "collectives.0.ranks"), 2.0);
}

#[test]
fn in_an_uneven_all_to_all_each_rank_shares_its_own_input() {
    let run = |sizes: [u64; 4], settings: &str| {
        let ranks = sizes.map(|size| file(&[collective(1, &[], 6, size, "0"), compute(2, &[1], 100)]));
        run_trace("uneven", &ranks, settings)
    };
    const KIB: u64 = 1024;
    for fidelity in ["wire", "flit", "flow"] {
        let result = run([256 * KIB, 64 * KIB, 0, 192 * KIB], &format!("fidelity={fidelity}"));
        assert_eq!(at(&result, "payload_bytes"), 0.75 * 512.0 * 1024.0);
        assert_eq!(result["collectives"][0]["collective"], "all-to-all");
        assert_eq!([at(&result, "collectives.0.count"), at(&result, "collectives.0.size_bytes")], [1.0, 131_072.0]);
        // The compute waits for the largest input, which leaves its port at no more than 100 B/ns.
        assert!(at(&result, "completion_ns") > 100e3 + 0.75 * 256.0 * 1024.0 / 100.0);
        assert_says(&result["trace_notes"], "sizes differ in 1 all-to-all");
    }
    // A small difference in size makes a small difference in time.
    let time = |last| at(&run([1024 * KIB, 1024 * KIB, 1024 * KIB, last], ""), "collectives.0.time_ns.mean");
    assert_near(time(1023 * KIB), time(1024 * KIB), 0.1);
}

#[test]
fn compute_with_no_time_is_counted_and_is_refused_if_there_is_no_other() {
    let sum = collective(9, &[1], 0, 64, "");
    let untimed = file(&[compute(1, &[], 0), sum.clone()]);
    assert_says(refused("untimed", &[untimed.clone(), untimed]), "2 compute nodes, and none has a time");
    let mixed = file(&[compute(1, &[], 0), compute(2, &[], 0), compute(3, &[], 5), sum]);
    assert_says(&run_trace("partly-timed", &[mixed.clone(), mixed], "")["warnings"], "4 compute nodes");
}

#[test]
fn calls_of_size_0_are_counted_and_are_refused_if_there_are_no_others() {
    let empty = [compute(1, &[], 1), collective(2, &[1], 2, 0, ""), collective(3, &[2], 9, 0, "")];
    assert_says(refused("empty", &vec![file(&empty); 2]), "it has 1 all-gather, and every `comm_size` is 0");
    let messages = [file(&[message(1, &[], true, 1, 0)]), file(&[message(1, &[], false, 0, 0)])];
    assert_says(refused("empty-message", &messages), "every `comm_size` is 0");

    let mixed = file(&[&empty[..], &[collective(4, &[3], 0, 64, "")]].concat());
    assert_says(&run_trace("partly-empty", &vec![mixed; 2], "")["warnings"], "`comm_size` is 0 in 1 all-gather");
    // A barrier carries no data, so its size of 0 needs no warning.
    let barrier = run_trace("barrier", &vec![file(&[collective(1, &[], 9, 0, "")]); 2], "");
    assert_eq!(barrier["warnings"].to_string(), "[]");
    assert_eq!(at(&barrier, "collectives.0.count"), 1.0);
}

#[test]
fn the_rank_is_read_from_each_common_form_of_file_name() {
    let names = ["job_#.et", "job-#.et", "job#.et", "job.0#.et", "rank#.et", "#.et", "job.#.et.gz", "gpt_2.#.et"];
    for (number, pattern) in names.into_iter().enumerate() {
        let path = |rank: &str| format!("chakra/named-{number}/{}", pattern.replace('#', rank));
        let paths = ["0", "1", "2"].map(|rank| scratch_file(&path(rank), all_reduce_in("")));
        for path in [&paths[1], paths[1].parent().unwrap()] {
            assert_eq!(at(&run_file(path, "").unwrap(), "collectives.0.ranks"), 3.0, "{pattern}");
        }
    }
    let lone = scratch_file("chakra/no-rank/resnet50.et", all_reduce_in(""));
    assert_says(run_file(&lone, "").unwrap_err(), "does not end in a rank");
    scratch_file("chakra/twice/t.00.et", all_reduce_in(""));
    assert_says(refused("twice", &[all_reduce_in("")]), "t.0.et and t.00.et are both the file of rank 0");
}

#[cfg(feature = "cli")]
#[test]
fn no_output_takes_the_name_of_a_file_that_the_next_run_would_read() {
    use crate::command_line::flitwise;

    let paths = [0, 1].map(|rank| scratch_file(&format!("chakra/watched/job_{rank}.et"), all_reduce_in("0")));
    let folder = paths[0].parent().unwrap();
    for given in [paths[0].clone(), folder.join("job"), folder.into()] {
        let setting = format!("workload.path={}", given.display());
        for name in ["job_1.et", "job_2.et", "job_2.et.gz", "job.json", "comm_group.json"] {
            let output = folder.join(name);
            let (status, _, errors) = flitwise(&["run", "--set", &setting, "--timeline", output.to_str().unwrap()]);
            assert_eq!(status, 2, "{name}: {errors}");
            assert_says(errors, name);
        }
    }
    assert_eq!(folder.read_dir().unwrap().count(), 2);
    assert_eq!(std::fs::read(&paths[1]).unwrap(), all_reduce_in("0"));
}

#[test]
fn a_capture_orders_kernels_by_stream_and_not_by_caller() {
    let kernel = |node: Vec<u8>| {
        [node, number(4, 1), attribute("rf_id", number(9, 1)), attribute("stream", number(9, 7))].concat()
    };
    let launch = node(3, 7, &[], &[number(7, 500), attribute("is_cpu_op", number(27, 1))]);
    let nodes = [kernel(collective(1, &[], 0, 64, "0")), kernel(compute(2, &[], 1000)), launch];
    let result = run_trace(
        "capture",
        &[file(&[&[schema("1.0.2-chakra.0.0.4")], &nodes[..]].concat())],
        "software.launch=2ms pod.accelerators=4",
    );
    assert_near(at(&result, "completion_ns"), 3e6, 0.001);
    assert_eq!([at(&result, "trace.ranks"), at(&result, "collectives.0.ranks")], [1.0, 4.0]);
    assert!(run_file(&trace("not-a-capture", &[file(&nodes)]), "").unwrap_err().contains("node 1 waits for node 1"));
}

#[test]
fn a_bad_trace_is_refused_with_its_file_rank_and_node() {
    let sum = |size| file(&[collective(4, &[], 0, size, "")]);
    let idle = file(&[compute(1, &[], 1)]);
    let pair = file(&[compute(3, &[], 1), collective(4, &[], 0, 64, "")]);
    let crossed = |order: [&[u64]; 2]| file(&[collective(1, order[0], 0, 64, ""), collective(2, order[1], 0, 128, "")]);
    let cases = [
        (vec![sum(64), pair[..pair.len() - 3].to_vec()], "t.1.et, rank 1: it is truncated after node 3"),
        (
            vec![idle.clone(), file(&[compute(1, &[3], 1), compute(2, &[1], 1), compute(3, &[2], 1)])],
            "rank 1: its dependencies form a cycle: node 1 waits for node 3, which waits for node 2",
        ),
        (
            vec![sum(64), sum(128)],
            "node 4 of rank 0 (t.0.et) has all-reduce of 64 B, and node 4 of rank 1 (t.1.et) has all-reduce of 128 B",
        ),
        (
            vec![sum(64), idle.clone()],
            "node 4 of rank 0 (t.0.et) is its collective 1, an all-reduce, and rank 1 (t.1.et) has only 0",
        ),
        (
            vec![idle.clone(), file(&[message(8, &[], true, 0, 64)])],
            "node 8 of rank 1 (t.1.et) sends to rank 0 with tag 0, and nobody receives it",
        ),
        (vec![idle.clone(), file(&[message(8, &[], false, 0, 64)])], "nobody sends it"),
        (vec![idle.clone(), file(&[message(8, &[], true, 2, 64)])], "node 8 of rank 1 (t.1.et) has rank 2 as its peer"),
        (
            vec![file(&[message(8, &[], true, 1, 64)]), file(&[message(9, &[], false, 0, 32)])],
            "a send and its receive disagree",
        ),
        (
            vec![crossed([&[], &[1]]), crossed([&[2], &[]])],
            "deadlock: node 1 of rank 0 (t.0.et) waits in an all-reduce for node 1 of rank 1",
        ),
        (vec![file(&[collective(4, &[], 0, 64, "7")]); 2], "node 4 of rank 0 (t.0.et) names group 7"),
        (
            vec![idle.clone(), file(&[node(6, 5, &[], &[attribute("comm_size", number(9, 8))])]), idle.clone()],
            "node 6 of rank 1 (t.1.et) has no valid `comm_dst`, and its group of 3 ranks leaves the peer open",
        ),
        (
            vec![idle.clone(), file(&[node(6, 7, &[], &[attribute("comm_type", number(9, 0))])])],
            "node 6 has no valid `comm_size`",
        ),
        (vec![idle.clone(), file(&[compute(1, &[], 1), compute(1, &[], 2)])], "two nodes have the ID 1"),
        (vec![idle.clone(), file(&[compute(1, &[], u64::MAX)])], "more than four hours"),
        (vec![sum(1 << 60); 2], "more than 4 TiB"),
        (vec![idle.clone(), Vec::new()], "rank 1: it has no nodes"),
        (vec![file(&[node(1, 6, &[], &[number(18, 64)])])], "old `.eg` schema"),
        (vec![file(&[node(1, 4, &[], &[nested(11, b"")])])], "old schema 0.0.3"),
        (vec![vec![0xFF; 20]], "more than 256 MiB"),
    ];
    for (number, (ranks, cause)) in cases.iter().enumerate() {
        let error = run_file(&trace(&format!("bad-{number}"), ranks), "").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let folder = trace("gap", &[sum(64), sum(64), sum(64)]);
    assert!(run_file(&folder, "pod.accelerators=2").unwrap_err().contains("3 ranks, and the pod has 2"));
    std::fs::remove_file(folder.join("t.1.et")).unwrap();
    assert!(run_file(&folder, "").unwrap_err().contains("rank 1 is missing"));
}

#[test]
fn a_trace_with_any_one_byte_damaged_runs_or_is_refused_without_a_panic() {
    let whole =
        file(&[schema("0.0.4"), compute(0, &[], 1), collective(1, &[0], 2, 64, "0"), collective(2, &[1], 5, 100, "")]);
    let mut refused = 0;
    for (offset, change) in (0..whole.len()).flat_map(|offset| [(offset, 0x01), (offset, 0x84)]) {
        let mut bytes = whole.clone();
        bytes[offset] ^= change;
        let result = run_file(&trace("damaged", &[whole.clone(), bytes]), "");
        assert!(result.as_ref().map_or(true, |result| result["problems"] == serde_json::json!([])));
        refused += usize::from(result.is_err());
    }
    assert!(refused > whole.len());
}
