//! The command line: its output, its exit statuses and its examples.
#![cfg(feature = "cli")]

use std::process::Command;

use serde_json::Value;

use crate::scratch_file;

const TITLES: [&str; 6] = ["UALink 200G", "UALink 128G", "NVLink", "SUE", "ETH-X", "EthLink"];

/// Runs the command, and returns its exit status, standard output and standard error.
pub fn flitwise(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_flitwise")).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_a_flag() {
    let script = flitwise(&["completions", "bash"]).1;
    let typed = "COMP_WORDS=(flitwise compare --equ) COMP_CWORD=2; _flitwise flitwise --equ compare; echo $COMPREPLY";
    let file = scratch_file("complete.bash", format!("{script}\n{typed}"));
    assert_eq!(Command::new("bash").arg(file).output().unwrap().stdout, b"--equal-hardware\n");
}

#[cfg(unix)]
#[test]
fn ctrl_c_prints_the_results_so_far_marked_as_partial() {
    let interrupted_after = |millis| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flitwise"));
        command.args(["compare", "--json", "--set", "fidelity=flit", "--set", "workload.count=1000000000"]);
        let child = command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(millis));
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
        let output = child.wait_with_output().unwrap();
        let result: Value = serde_json::from_slice(&output.stdout).ok()?;
        (result["runs"][0]["payload_bytes"] != 0).then(|| (output.status.code(), result))
    };
    // On a busy machine the run may not have begun when the signal arrives, so longer waits are tried too.
    let (status, result) = [300, 3000, 30_000].into_iter().find_map(interrupted_after).unwrap();
    let [run] = &result["runs"].as_array().unwrap()[..] else { panic!("{result}") };
    assert_eq!(status, Some(130));
    assert_eq!(result["partial"], true);
    assert_eq!(run["partial"], true);
    assert!(run["latency_ns"]["p50"].is_f64());
    assert!(run["integrity"]["lost"] == 0);
}

#[test]
fn every_example_is_bundled_and_a_shortened_copy_is_compared_on_every_fabric() {
    let (_, list, _) = flitwise(&["example"]);
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    assert_eq!(list.lines().count(), files.filter(|path| path.extension().is_some_and(|end| end == "toml")).count());
    for name in list.lines().map(|line| line.split(' ').next().unwrap()) {
        let (_, text, _) = flitwise(&["example", name]);
        let shorter = match name {
            "moe-64" | "moe-hot" => "workload.tokens=1",
            "incast" => "workload.size=1KiB workload.count=3",
            "loads-beside-copy" => "mix.bulk.size=4KiB",
            "virtual-pods" => "fault.at=0 mix.unlucky.count=100 mix.neighbour.size=64KiB",
            "all-reduce" => "workload.size=64KiB",
            "tp-decode" => "workload.layers=1",
            "deepseek-v3-prefill" => "workload.layers=1 workload.dense_layers=0",
            "cluster" | "pod-size" => "workload.layers=4",
            "llama3-405b" => "workload.batch=8 workload.layers=16",
            _ => "workload.count=3",
        };
        let path = scratch_file(&format!("{name}.toml"), text);
        let mut arguments = vec!["compare", path.to_str().unwrap()];
        arguments.extend(shorter.split(' ').flat_map(|setting| ["--set", setting]));
        let (status, table, errors) = flitwise(&arguments);
        let is_flow = table.contains("flow fidelity");
        let has_faults = table.contains("fault 1:") || name == "noisy-link";
        let is_progress =
            |line: &str| line.contains("%, ") && line.contains("left") || line.starts_with("note: this will take");
        assert!(status == 0, "{name}: {errors}");
        assert!(has_faults || errors.lines().all(is_progress), "{name}: {errors}");
        assert!(TITLES.iter().all(|fabric| table.contains(fabric)));
        assert!(table.contains("refused") == (name == "two-tier"));
        let bytes = if ["cluster", "pod-size"].contains(&name) { "over the network" } else { "flow control" };
        assert!(["Time", "Goodput", bytes].iter().all(|word| table.contains(word)), "{table}");
        assert!(table.contains("P99.9") != is_flow, "{table}");
    }
}

#[test]
fn litmus_and_explain_print_text_or_one_json_object() {
    let litmus = ["litmus", "--fabrics", "nvlink", "--runs", "2", "--set", "endpoint.spreading=block"];
    let explain = ["explain", "--set", "pod.fabric=eth-x"];
    for (command, words, list, len) in
        [(&litmus[..], "NVLink  posted", "results", 14), (&explain, "AXI's AR", "steps", 23)]
    {
        let (status, text, _) = flitwise(command);
        let (_, json, _) = flitwise(&[command, &["--json"]].concat());
        assert!(status == 0, "{text}");
        assert!(text.contains(words), "{text}");
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["format"], 1);
        assert_eq!(json[list].as_array().unwrap().len(), len);
    }
    assert_eq!(flitwise(&["litmus", "--set", "pod.accelerators=2"]).0, 2);
}

#[test]
fn json_is_all_of_standard_output_and_warnings_go_to_standard_error() {
    let settings = ["--set", "workload.count=5", "--set", "workload.tokens=1", "--json", "--threads", "3"];
    let (status, out, errors) = flitwise(&[&["compare", "--fabrics", "SUE,ualink"], &settings[..]].concat());
    let result: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(status, 0);
    assert_eq!(errors.lines().count(), 1);
    assert_eq!(result["format"], 1);
    let alone = flitwise(&[&["run", "--set", "pod.fabric=sue"], &settings[..]].concat()).1;
    assert_eq!(result["runs"][0], serde_json::from_str::<Value>(&alone).unwrap());
    assert_eq!(result["runs"][0]["fidelity"], "flit");
}

#[test]
fn paths_in_a_file_are_relative_to_it_and_utf_16_is_read() {
    scratch_file("nested/flows.cm", "Nodes 3\nConnections 1\n0->2 start 0 size 777");
    let text = "\u{feff}[workload]\r\npath = \"flows.cm\"\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let path = scratch_file("nested/scenario.toml", text.collect::<Vec<u8>>());
    let result: Value = serde_json::from_str(&flitwise(&["run", path.to_str().unwrap(), "--json"]).1).unwrap();
    assert_eq!(result["payload_bytes"], 777);
    assert_eq!(result["scenario"]["pod"]["accelerators"], 3);
}

#[test]
fn bad_input_exits_with_2_and_prints_no_result() {
    let cases: [(&[&str], &str); 9] = [
        (&["presets", "dgx"], "dgx-h100"),
        (&["show", "--set", "pod.fabric=nvlink", "--set", "link.rate=100G"], "NVLink has no 100Gb/s port"),
        (&["run", "absent.toml"], "cannot read absent.toml"),
        (&["run", "--set", "link.rat=1G"], "--> --set link.rat=1G"),
        (&["run", "--set", "link.rate"], "KEY=VALUE"),
        (&["run", "--threads", "0"], "--threads"),
        (&["compare", "--set", "pod.accelerators=1025"], "2 to 1024"),
        (&["compare", "--fabrics", "sue,ib"], "choose from ualink, ualink-128g"),
        (&["example", "moe"], "moe-64"),
    ];
    for (arguments, message) in cases {
        let (status, out, errors) = flitwise(arguments);
        assert!(status == 2, "{errors}");
        assert!(out.is_empty(), "{errors}");
        assert!(errors.contains(message), "{errors}");
    }
}

#[test]
fn a_stalled_run_exits_with_3_and_still_prints_its_result() {
    let matrix = "Nodes 2\nConnections 2\nTriggers 1\n0->1 start 0 size 9 send_done_trigger 1\n\
                  1->0 id 2 trigger 1 size 9\ntrigger id 1 barrier count 2";
    let path = format!("workload.path={}", crate::scratch_file("never.cm", matrix).display());
    let (status, out, errors) = flitwise(&["run", "--json", "--set", &path]);
    assert!(status == 3, "{errors}");
    assert!(errors.contains("accelerator 1: waits for activation 2 of trigger 1"), "{errors}");
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap()["operations"]["completed"], 1);
}

#[test]
fn operations_that_fail_under_a_fault_are_a_result() {
    let (status, out, errors) = flitwise(&["run", "--set", "fault=[{kind='link-down', accelerator=0, at='5us'}]"]);
    assert!(status == 0, "{errors}");
    assert!(errors.contains("operations failed with an error status"), "{errors}");
    assert!(
        ["fault 1: link-down on accelerator 0, port 0, at 5us", "time to detect", "Goodput of the pod, up to"]
            .iter()
            .all(|text| out.contains(text))
    );
}

#[test]
fn show_gives_each_setting_its_basis_in_a_file_that_runs_the_same() {
    assert!(flitwise(&["presets"]).1.contains("gb200-nvl72"));
    assert!(flitwise(&["presets", "dgx-2"]).1.contains("s0 to s6 x8"));
    let settings =
        ["pod.preset=dgx-h100", "workload.count=9", "variant.é.base=sue", "pod.fabric=é"].map(|set| ["--set", set]);
    let (status, shown, _) = flitwise(&[&["show"], settings.as_flattened()].concat());
    let line = |start: &str| shown.lines().find(|line| line.starts_with(start)).unwrap().split_once(" # ").unwrap().1;
    let expected = ["published (preset dgx-h100)", "yours (--set)", "assumed (default)", "specified (default)"];
    assert_eq!(status, 0);
    assert_eq!(["radix", "count", "ack_delay", "pdu_limit"].map(line), expected);
    assert!(shown.contains("# fitted (preset dgx-h100)"));

    let path = scratch_file("shown.toml", &shown);
    let direct = flitwise(&[&["run", "--json"], settings.as_flattened()].concat()).1;
    let [mut direct, mut again]: [Value; 2] = [direct, flitwise(&["run", "--json", path.to_str().unwrap()]).1]
        .map(|text| serde_json::from_str(&text).unwrap());
    assert_eq!(direct["warnings"].take(), again["warnings"].take());
    assert_eq!(direct, again);
}

#[test]
fn collective_takes_the_flags_and_prints_the_columns_of_nccl_tests() {
    let (status, table, _) =
        flitwise(&["collective", "-b", "1K", "-e", "0.25M", "-f", "8", "--set", "workload.collective=all_gather"]);
    let rows: Vec<Vec<&str>> =
        table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(status, 0);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| [row[0], row[1]])),
        vec![["1024", "32"], ["8192", "256"], ["65536", "2048"]]
    );
    let [time, algbw, busbw] = [5, 6, 7].map(|column| rows[2][column].parse::<f64>().unwrap());
    assert!((algbw * time / 65.536 - 1.0).abs() < 0.01);
    assert!((busbw / algbw - 0.875).abs() < 0.001);
    for flags in [["-b", "0"], ["-e", "4"], ["-f", "1"], ["-e", "1X"], ["--set", "workload.kind=moe"]] {
        assert_eq!(flitwise(&["collective", flags[0], flags[1]]).0, 2, "{flags:?}");
    }
}

#[cfg(unix)]
#[test]
fn a_scenario_may_come_from_a_pipe() {
    let line = "echo 'workload.count = 3' | \"$0\" run /dev/stdin --json";
    let output = Command::new("sh").args(["-c", line, env!("CARGO_BIN_EXE_flitwise")]).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["operations"]["issued"], 8 * 3);
}
