//! No output replaces a file that a run reads, or becomes one that the next run would read.
#![cfg(feature = "cli")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{chakra, scratch_file};

/// Creates a folder with a trace `t` of two ranks, its groups file, a matrix, a software profile and a scenario.
fn inputs(name: &str) -> PathBuf {
    _ = fs::remove_dir_all(Path::new(env!("CARGO_TARGET_TMPDIR")).join("outputs").join(name));
    let file = |file: &str, contents: &[u8]| scratch_file(&format!("outputs/{name}/{file}"), contents);
    file("t.0.et", &chakra::all_reduce_in("7"));
    file("t.1.et", &chakra::all_reduce_in("7"));
    file("t.json", br#"{"7": [0, 1]}"#);
    file("flows.cm", b"Nodes 2\nConnections 1\n0->1 start 0 size 9");
    file("costs.toml", b"software.launch = '1us'");
    file("pod.toml", b"workload.count = 3").with_file_name("")
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

/// Runs the command in `folder`, and returns its exit status and standard error.
fn flitwise_in(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_flitwise"));
    let output = command.current_dir(folder).args(arguments.split_whitespace()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn every_command_refuses_an_output_that_clashes_and_changes_nothing() {
    let folder = inputs("clashes");
    let before = contents(&folder);
    let replaces = "would replace a file that this run reads";
    let becomes = "the next run would read";
    for (arguments, cause) in [
        ("run --set workload.path=t --timeline t.json", replaces),
        ("run --set workload.path=t --telemetry ./../clashes/t.json", replaces),
        ("run --set workload.path=t --timeline t.1.et", replaces),
        ("run --set workload.path=t.0.et --report t.1.et", replaces),
        ("run --set workload.path=t --timeline t.2.et", becomes),
        ("run --set workload.path=. --timeline other.0.et", becomes),
        ("run --set mix.a.path=t --set mix.b.path=flows.cm --capture flows.cm", replaces),
        ("run pod.toml --report pod.toml", replaces),
        ("run --set workload.collective=all-reduce --set software.profile=costs.toml --report costs.toml", replaces),
        ("run --report same.json --telemetry same.json", "named twice"),
        ("compare --set workload.path=t --report t.json", replaces),
        ("scorecard pod.toml --report pod.toml", replaces),
        ("sweep --vary workload.path=flows.cm,t --out sweep --report t.json", replaces),
    ] {
        let (status, errors) = flitwise_in(&folder, arguments);
        assert!(status == 2, "{arguments}: {errors}");
        assert!(errors.contains(cause), "{arguments}: {errors}");
        assert!(contents(&folder) == before, "{arguments}");
    }
    // An output in the trace's folder may be written repeatedly, if no reader looks for its name.
    for _ in 0..2 {
        assert_eq!(flitwise_in(&folder, "run --set workload.path=t --report t.html --timeline t.pftrace").0, 0);
    }
}

#[test]
fn a_log_is_not_replaced_by_its_own_report() {
    let folder = inputs("log");
    let mut command = Command::new(env!("CARGO_BIN_EXE_flitwise"));
    let log =
        command.args(["collective", "-b", "1M", "-e", "2M", "--set", "pod.preset=dgx-h100"]).output().unwrap().stdout;
    fs::write(folder.join("run.log"), &log).unwrap();
    let (status, errors) = flitwise_in(&folder, "validate run.log --set pod.preset=dgx-h100 --report run.log");
    assert!(status == 2, "{errors}");
    assert!(errors.contains("would replace"), "{errors}");
    assert_eq!(fs::read(folder.join("run.log")).unwrap(), log);
}

#[cfg(unix)]
#[test]
fn a_symbolic_or_hard_link_to_an_input_counts_as_the_input() {
    let folder = inputs("links");
    std::os::unix::fs::symlink("t.json", folder.join("soft.html")).unwrap();
    fs::hard_link(folder.join("t.0.et"), folder.join("hard.html")).unwrap();
    for link in ["soft.html", "hard.html"] {
        assert_eq!(flitwise_in(&folder, &format!("run --set workload.path=t --report {link}")).0, 2, "{link}");
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_replaced_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;

    let folder = inputs("mode");
    for (flag, name) in
        [("report", "a.html"), ("telemetry", "a.csv"), ("timeline", "a.pftrace"), ("capture", "a.pcapng")]
    {
        let path = folder.join(name);
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        assert_eq!(flitwise_in(&folder, &format!("run pod.toml --{flag} {name}")).0, 0);
        let metadata = path.metadata().unwrap();
        assert!(metadata.len() > 3, "{name}");
        assert!(metadata.permissions().mode() & 0o777 == 0o600, "{name}");
    }
}

#[test]
fn a_sweep_resumes_only_with_the_files_that_it_began_with() {
    let folder = inputs("sweep");
    let sweep = "sweep --set workload.path=t.0.et --vary seed=1,2 --out sweep";
    assert_eq!(flitwise_in(&folder, &format!("{sweep} --shard 0/2")).0, 0);
    fs::copy(folder.join("t.1.et"), folder.join("t.2.et")).unwrap();
    for arguments in [sweep, "sweep --out sweep"] {
        let (status, errors) = flitwise_in(&folder, arguments);
        assert!(status == 2, "{errors}");
        assert!(errors.contains("t.2.et has been added"), "{errors}");
    }
    fs::remove_file(folder.join("t.2.et")).unwrap();

    fs::write(folder.join("t.0.et.html"), "a report beside the trace").unwrap();
    assert_eq!(flitwise_in(&folder, sweep).0, 0);
}

#[test]
fn a_byte_that_is_not_utf_8_does_no_harm_in_a_comment() {
    let folder = inputs("latin-1");
    fs::write(folder.join("pod.toml"), b"# 5 \xb5s, caf\xe9\nworkload.path = 'flows.cm' # \xff\n").unwrap();
    fs::write(folder.join("flows.cm"), b"# \xe9t\xe9\nNodes 2\nConnections 1\n0->1 start 0 size 9").unwrap();
    assert_eq!(flitwise_in(&folder, "run pod.toml"), (0, String::new()));
}
