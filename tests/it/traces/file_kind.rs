//! When a command cannot use a file, its error says what kind of file it is and what to do with it.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{run_file, scratch_file};

const PROFILE: &str = r#"{"schemaVersion": 1, "traceEvents": [{"ph": "X", "cat": "kernel", "ts": 10, "dur": 40}]}"#;
const MATRIX: &str = "Nodes 2\nConnections 1\n0->1 start 0 size 64";
const NETWORK: &str = "topology: [Switch]\nnpus_count: [2]\nbandwidth: [50]\nlatency: [500]";

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_names(error: &str, what: &str, remedy: &str) {
    let mut lines = error.lines();
    assert!(lines.next().unwrap().contains(what), "{error}");
    assert!(lines.last().unwrap().contains(remedy), "{error}");
}

#[test]
fn run_and_import_both_recognise_other_tools_files() {
    let cases: [(&str, Vec<u8>, &str, &str); 8] = [
        ("profile.json", PROFILE.into(), "PyTorch profile", "chakra_converter"),
        ("profile.json.gz", gzipped(PROFILE), "PyTorch profile, compressed with gzip", "chakra_converter"),
        ("host.json", r#"{"schema": "1.0.1", "nodes": []}"#.into(), "PyTorch execution trace", "chakra_trace_link"),
        (
            "physical.csv",
            "comm_type,comm_group,msg_size\nCommType.all_reduce,CommGroup.dp_group,1048576".into(),
            "AICB's CSV workload",
            "SimAI workload generator",
        ),
        ("nccl.xml", "<system version=\"1\">\n<cpu numaid=\"0\"/></system>".into(), "NCCL's topology", "`pod.preset`"),
        ("groups.json", r#"{"1": [0, 1]}"#.into(), "communicator groups", "`workload.groups`"),
        ("pointer.txt", "version https://git-lfs.github.com/spec/v1\nsize 9".into(), "Git LFS", "git lfs pull"),
        ("flows.cm.gz", gzipped(MATRIX), "connection matrix, compressed with gzip", "gunzip"),
    ];
    for (name, bytes, what, remedy) in cases {
        let path = scratch_file(&format!("kinds/{name}"), bytes);
        assert_names(&run_file(&path, "").unwrap_err(), what, remedy);
        assert_names(&flitwise::import(&[path]).unwrap_err().to_string(), what, remedy);
    }
}

#[test]
fn a_file_for_the_other_command_is_sent_there() {
    let network = scratch_file("other/network.yml", NETWORK);
    assert_names(&run_file(&network, "").unwrap_err(), "ASTRA-sim's network file", "flitwise import");
    let tree = scratch_file("other/tree.topo", "Nodes 8\nTiers 2\nPodsize 8\n\nTier 0\nRadix_Down 4");
    assert_names(&run_file(&tree, "").unwrap_err(), "htsim's fat-tree", "flitwise import");
    let topology = scratch_file("other/topology", "3 2 1 0 2 H100\n2\n0 2 2400Gbps 25ns 0\n1 2 2400Gbps 25ns 0");
    assert_names(&run_file(&topology, "").unwrap_err(), "topology file of SimAI", "flitwise import");
    let matrix = scratch_file("other/flows.cm", MATRIX);
    assert_names(&flitwise::import(&[matrix]).unwrap_err().to_string(), "connection matrix", "workload.path");
}

#[test]
fn a_profile_with_the_name_of_a_trace_is_still_recognised() {
    let path = scratch_file("misnamed/profile.0.et", PROFILE);
    assert_names(&run_file(&path, "").unwrap_err(), "PyTorch profile", "chakra_converter");
}

#[test]
fn a_comment_in_a_system_file_is_named_at_its_line() {
    let cases = [("// exported\n{\"endpoint-delay\": 1}", ":1:"), ("{\n\"endpoint-delay\": 1 /* ns */\n}", ":2:")];
    for (text, line) in cases {
        let error = flitwise::import(&[scratch_file("comment.json", text)]).unwrap_err().to_string();
        assert_names(&error, "system file has a comment", "remove the comment");
        assert!(error.contains(line), "{error}");
    }
}
