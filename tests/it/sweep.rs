//! `flitwise sweep`: its rows, its shards, and how it resumes.
#![cfg(feature = "cli")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::command_line::flitwise;
use crate::{run, scratch_file};

fn empty_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sweeps").join(name);
    _ = fs::remove_dir_all(&folder);
    folder
}

fn sweep(folder: &Path, arguments: &str) -> (i32, String, String) {
    flitwise(&Vec::from_iter(
        ["sweep", "--out", folder.to_str().unwrap()].into_iter().chain(arguments.split_whitespace()),
    ))
}

fn table(folder: &Path) -> String {
    fs::read_to_string(folder.join("results.csv")).unwrap()
}

fn column(folder: &Path, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_path(folder.join("results.csv")).unwrap();
    let index = reader.headers().unwrap().iter().position(|heading| heading == name).unwrap();
    reader.records().map(|row| row.unwrap()[index].into()).collect()
}

#[test]
fn each_row_is_the_run_of_its_values_and_a_refused_point_stops_nothing() {
    let folder = empty_folder("product");
    let (status, _, errors) =
        sweep(&folder, "--set workload.count=50 --vary pod.fabric=sue,ualink --vary link.rate=400Gb/s,1600Gb/s");
    assert!(status == 0, "{errors}");
    assert!(errors.contains("pod.fabric=ualink link.rate=1600Gb/s is refused"), "{errors}");
    assert_eq!(column(&folder, "link.rate"), ["400Gb/s", "1600Gb/s", "400Gb/s", "1600Gb/s"]);
    assert_eq!(column(&folder, "status"), ["ok", "ok", "ok", "refused"]);
    let time = |settings| run(&format!("workload.count=50 {settings}"))["completion_ns"].to_string();
    let times = [
        time("pod.fabric=sue link.rate=400Gb/s"),
        time("pod.fabric=sue link.rate=1600Gb/s"),
        time("link.rate=400Gb/s"),
        String::new(),
    ];
    assert_eq!(column(&folder, "completion_ns"), times);
}

#[test]
fn the_report_names_the_workload_and_finds_the_knee_where_memory_limits_the_rate() {
    // Beyond 200 Gb/s, the target's memory is slower than its link.
    let arguments = "--set pod.accelerators=2 --set pod.ports=1 --set pod.fabric=sue --set workload.size=4KiB \
        --set workload.count=500 --set endpoint.memory_bandwidth=200Gb/s --vary link.rate=800G,100Gb/s,400G,200G,1600G";
    let folder = empty_folder("knee");
    let (status, text, errors) = sweep(&folder, arguments);
    assert!(status == 0, "{errors}");
    assert!(text.lines().next().unwrap().ends_with("with a knee at link.rate = 200G."), "{text}");
    assert!(text.contains("500 x 4KiB write") && text.contains("200G (knee)"), "{text}");
    let json: serde_json::Value = serde_json::from_str(&sweep(&folder, "--json").1).unwrap();
    assert_eq!(json["knees"][0]["values"]["link.rate"], "200G");

    // The time grows in step with the count, and the seed changes nothing.
    let text = sweep(&empty_folder("straight"), "--vary workload.count=100,200,400,800,1600").1;
    assert!(text.contains("has no knee") && !text.contains("(knee)"), "{text}");
    let text = sweep(&empty_folder("flat"), "--set workload.count=10 --vary seed=1,2,3").1;
    assert!(text.contains("at every point") && !text.contains("knee"), "{text}");
}

#[test]
fn a_killed_or_sharded_sweep_runs_only_the_missing_points_and_gives_the_same_rows() {
    let arguments = "--set mix.b.pattern=uniform --set mix.a.op=read --set mix.a.count=5000 --set mix.b.count=5000 \
        --set variant.v.base=sue --vary pod.fabric=v,ualink --vary seed=1,2,3,4,5,6";
    let [whole, killed, sharded] = ["whole", "killed", "sharded"].map(empty_folder);
    assert_eq!(sweep(&whole, arguments).0, 0);

    let mut command = Command::new(env!("CARGO_BIN_EXE_flitwise"));
    command.args(["sweep", "--threads", "1", "--out"]).arg(&killed).args(arguments.split_whitespace());
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let first = killed.join("points/0.json");
    while !first.exists() && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let written = || fs::metadata(&first).unwrap().modified().unwrap();
    let before = written();
    // Neither a damaged file nor a copy of another point's file counts as done.
    fs::write(killed.join("points/10.json"), "{\"format\": 1, ").unwrap();
    fs::copy(whole.join("points/2.json"), killed.join("points/11.json")).unwrap();
    let (status, _, errors) = sweep(&killed, arguments);
    assert!(status == 0, "{errors}");
    assert!(errors.contains("of 12 points are done already"), "{errors}");
    assert!(written() == before, "{errors}");
    assert_eq!(table(&killed), table(&whole));

    // The later shards are given no settings, and read them from the folder.
    assert_eq!(sweep(&sharded, &format!("{arguments} --shard 1/3")).0, 0);
    assert_eq!(sharded.join("points").read_dir().unwrap().count(), 4);
    assert_eq!([sweep(&sharded, "--shard 0/3").0, sweep(&sharded, "--shard 2/3").0], [0, 0]);
    assert!(sweep(&sharded, "").2.contains("12 of 12 points are done already"));
    assert_eq!(table(&sharded), table(&whole));
}

#[test]
fn a_folder_takes_no_results_of_another_scenario_or_of_a_changed_file() {
    let folder = empty_folder("guarded");
    let matrix = |size| scratch_file("sweep.cm", format!("Nodes 2\nConnections 1\n0->1 start 0 size {size}\n"));
    let arguments = format!("--set workload.path={} --vary seed=1,2", matrix(4096).display());
    assert_eq!(sweep(&folder, &arguments).0, 0);
    let before = table(&folder);
    let refusal = |arguments: &str| Some(sweep(&folder, arguments)).filter(|(status, ..)| *status == 2).unwrap().2;
    assert!(
        refusal(&format!("{arguments} --set link.cable=5m"))
            .contains("there `link.cable` is not set, and here it is \"5m\"")
    );
    assert!(refusal(&format!("{arguments},3")).contains("it varies seed=1,2"));
    matrix(8192);
    fs::remove_file(folder.join("points/1.json")).unwrap();
    assert!(refusal(&arguments).contains("sweep.cm has changed"));
    assert!(refusal("").contains("sweep.cm has changed"));
    assert_eq!(table(&folder), before);
}

#[test]
fn bad_input_is_named_and_a_corrected_scenario_may_reuse_the_folder() {
    let folder = empty_folder("bad");
    for (arguments, message) in [
        ("", "give the keys to vary"),
        ("--set seed=1", "needs a key to vary"),
        ("--vary link.rat=1,2", "--vary link.rat=1"),
        ("--vary link.rate=400Gb/s,fast", "--vary link.rate=fast"),
        ("--vary seed=1,,2", "empty"),
        ("--vary seed=1 --vary seed=2", "varied twice"),
        ("--vary seed=1,2 --shard 2/2", "from 0 to N - 1"),
        ("--vary seed=1,2 --set pod.accelerators=1", "every point was refused"),
    ] {
        let (status, _, errors) = sweep(&folder, arguments);
        assert!(status == 2, "{arguments}: {errors}");
        assert!(errors.contains(message), "{arguments}: {errors}");
    }
    assert_eq!(sweep(&folder, "--vary seed=1,2 --set workload.count=9").0, 0);
    assert_eq!(column(&folder, "status"), ["ok", "ok"]);
}

#[test]
fn names_are_escaped_so_that_a_spreadsheet_takes_none_for_a_formula() {
    let folder = empty_folder("names");
    assert_eq!(
        sweep(&folder, "--set workload.count=9 --set variant.-A1.base=sue --vary pod.fabric=-A1,=SUM(1),@x").0,
        0
    );
    assert_eq!(column(&folder, "pod.fabric"), ["'-A1", "'=SUM(1)", "'@x"]);
    assert_eq!(column(&folder, "fabric"), ["'-A1", "", ""]);
}

#[test]
fn a_key_that_changes_nothing_draws_a_warning_and_an_edited_manifest_is_refused() {
    let folder = empty_folder("idle");
    let keys = "--set workload.count=20 --vary pod.fabric=ualink,sue --vary sue.window=16KiB,1MiB";
    let (status, _, errors) = sweep(&folder, keys);
    assert!(status == 0, "{errors}");
    assert!(errors.contains("at 2 of 4 points, `sue.window` changes no setting"), "{errors}");
    assert!(!errors.contains("`pod.fabric` changes"));

    let manifest = folder.join("sweep.json");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("\"20\"", "\"2000\"")).unwrap();
    let (status, _, errors) = sweep(&folder, &keys.replace("=20", "=2000"));
    assert!(status == 2, "{errors}");
    assert!(errors.contains("has been changed"), "{errors}");
}

#[test]
fn a_workload_with_no_keys_is_kept_when_a_sweep_resumes() {
    let folder = crate::scratch_file("bare-mix/note", "").with_file_name("sweep");
    _ = std::fs::remove_dir_all(&folder);
    let scenario = flitwise::Scenario::parse("pod.accelerators = 2\n[mix.a]\n[mix.b]\ncount = 10").unwrap();
    flitwise::Sweep::create(&scenario, &[("seed".into(), vec!["1".into()])], &folder).unwrap();
    let sweep = flitwise::Sweep::open(&folder).unwrap();
    sweep.run(&Default::default()).unwrap();
    assert_eq!(sweep.merge().unwrap().to_json()["rows"][0]["operations_completed"], 2 * 10_010);
}

#[test]
fn of_two_sweeps_that_begin_at_once_in_one_folder_only_one_runs() {
    for round in 0..20 {
        let folder = empty_folder("race");
        let barrier = std::sync::Barrier::new(2);
        let begin = |count: u32| {
            let scenario = crate::scenario(&format!("workload.count={count}"));
            barrier.wait();
            flitwise::Sweep::create(&scenario, &[("seed".into(), vec!["1".into()])], &folder).is_ok()
        };
        let begun = std::thread::scope(|scope| {
            let other = scope.spawn(|| begin(2));
            [begin(1), other.join().unwrap()]
        });
        assert_ne!(begun[0], begun[1], "round {round}");
    }
}

#[test]
fn resuming_removes_the_temporary_files_of_a_killed_sweep_and_nothing_else() {
    let folder = empty_folder("drafts");
    assert_eq!(sweep(&folder, "--set workload.count=9 --vary seed=1,2 --shard 0/2").0, 0);
    let files =
        ["points/.1.json.aB3xYz.tmp", ".results.csv.Qq81Lm.tmp", ".notes.txt.aB3xYz.tmp"].map(|name| folder.join(name));
    for file in &files {
        fs::write(file, "half").unwrap();
    }
    assert_eq!(sweep(&folder, "").0, 0);
    assert_eq!(files.map(|file| file.exists()), [false, false, true]);
}

#[test]
fn a_collective_has_its_own_time_algorithm_and_bandwidths() {
    let folder = empty_folder("collective");
    assert_eq!(sweep(&folder, "--set workload.algorithm=ring --vary workload.size=64KiB").0, 0);
    let alone = run("workload.algorithm=ring workload.size=64KiB");
    let number = |name| column(&folder, name)[0].parse::<f64>().unwrap();
    assert_eq!(number("collective_time_ns"), alone["collectives"][0]["time_ns"]["mean"]);
    assert!(number("collective_time_ns") < number("completion_ns"));
    assert_eq!(column(&folder, "algorithm"), ["ring"]);
    crate::assert_near(number("algbw_gbytes_per_s"), 65_536.0 / number("collective_time_ns"), 1e-9);
    crate::assert_near(number("busbw_gbytes_per_s"), number("algbw_gbytes_per_s") * 2.0 * 7.0 / 8.0, 1e-9);
}

#[test]
fn the_layout_is_a_column() {
    let folder = empty_folder("layout");
    let model = "--set workload.kind=transformer --set workload.mode=decode --set workload.layers=1 \
                 --set workload.experts=16 --set workload.tensor_parallel=1 --set fidelity=flow";
    assert_eq!(sweep(&folder, &format!("{model} --vary pod.accelerators=8,9")).0, 0);
    assert_eq!(
        column(&folder, "layout"),
        ["tensor 1, pipeline 1, data 8, expert 8", "tensor 1, pipeline 1, data 9, expert 9"]
    );
}

#[test]
fn rows_with_different_software_costs_say_so() {
    let keys = "--set workload.collective=all-reduce --set workload.size=4KiB --set pod.accelerators=2 \
                --vary pod.preset=gb200-nvl72,sue-64";
    let folder = empty_folder("software");
    let (status, table, errors) = sweep(&folder, keys);
    assert!(status == 0, "{table}{errors}");
    assert!(table.contains("software.profile"), "{table}{errors}");
    assert!(errors.contains("pay for software"), "{table}{errors}");
    assert!(column(&folder, "software")[0].starts_with("nccl"));
    assert!(column(&folder, "software")[1].is_empty());

    let (_, table, errors) = sweep(&empty_folder("no-software"), &format!("{keys} --set software.profile=none"));
    assert!(!table.contains("software.profile"), "{table}{errors}");
    assert!(errors.is_empty(), "{table}{errors}");
}

#[test]
fn no_point_runs_on_a_file_that_has_changed_since_the_sweep_was_opened() {
    let matrix = |size: u32| scratch_file("changing.cm", format!("Nodes 2\nConnections 1\n0->1 start 0 size {size}\n"));
    let mut scenario = flitwise::Scenario::default();
    scenario.set("workload.path", matrix(4096).to_str().unwrap()).unwrap();
    let sweep =
        flitwise::Sweep::create(&scenario, &[("seed".into(), vec!["1".into()])], empty_folder("changing")).unwrap();
    matrix(8192);
    assert!(sweep.run(&Default::default()).unwrap_err().to_string().contains("changing.cm has changed"));
    assert_eq!(sweep.missing_points(), [0]);
}
