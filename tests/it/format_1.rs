//! Files that the first release wrote, in tests/format-1. Every later version must open them, so they never change.
//!
//! A correction may move a figure. It may not take away a field, or change its type.

use std::path::{Path, PathBuf};

use flitwise::{Options, Scenario, Sweep};
use serde_json::Value;

use crate::{at, scratch_file};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1").join(name)
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(stored(name)).unwrap()).unwrap()
}

/// Lists the paths in `old` that `new` lacks or has with another type. With `exactly`, a changed value counts too.
fn lost_fields(path: &str, old: &Value, new: &Value, exactly: bool) -> Vec<String> {
    match old {
        Value::Object(fields) => {
            let lost_in_field = |(name, old)| match new.get(name) {
                Some(new) => lost_fields(&format!("{path}.{name}"), old, new, exactly),
                None => vec![format!("{path}.{name}")],
            };
            fields.iter().flat_map(lost_in_field).collect()
        }
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            lost_fields(path, &old[0], &new[0], exactly)
        }
        _ if exactly && old != new || std::mem::discriminant(old) != std::mem::discriminant(new) => vec![path.into()],
        _ => Vec::new(),
    }
}

#[test]
fn the_scenario_runs_on_every_fabric() {
    let all = flitwise::compare(&Scenario::load(stored("scenario.toml")).unwrap(), &[], &Options::default()).unwrap();
    assert_eq!(all.runs().count(), 7);
    for (fabric, run) in all.runs() {
        let result = run.unwrap().to_json();
        // Four accelerators load 100 times, and each sends six quarters of the buffer.
        assert_eq!(result["payload_bytes"], 4 * (100 * 64 + 6 * 16384), "{fabric}");
        assert!(result["problems"] == serde_json::json!([]), "{fabric}");
        assert!(!result["warnings"].to_string().contains("is ignored"), "{fabric}");
    }
}

#[test]
fn a_stored_transformer_runs_again_although_it_does_not_fit_in_memory() {
    let workload = serde_json::json!({
        "kind": "transformer", "layers": 2, "hidden": 65536, "tensor_parallel": 1, "tflops": 700.0,
        "roofline_bandwidth": "26800Gb/s"
    });
    let old = serde_json::json!({ "format": 1, "scenario": { "fidelity": "flow", "workload": workload } });
    let scenario = Scenario::load(scratch_file("stored-transformer.json", old.to_string())).unwrap();
    let new = flitwise::run(&scenario, &Options::default()).unwrap().to_json();
    assert!(at(&new, "job.memory_bytes") > 100e9);
}

#[test]
fn the_result_runs_again_with_every_setting_and_field() {
    let old = json("result.json");
    let scenario = Scenario::load(stored("result.json")).unwrap();
    let new = flitwise::run(&scenario, &Options::default()).unwrap().to_json();
    assert_eq!(
        [lost_fields("", &old, &new, false), lost_fields("scenario", &old["scenario"], &new["scenario"], true)],
        [[""; 0]; 2]
    );
    assert_eq!(new["operations"], old["operations"]);
}

#[test]
fn a_fresh_result_reruns_to_the_same_result_and_other_json_is_refused() {
    let run =
        |path: &Path| Ok::<_, flitwise::Error>(flitwise::run(&Scenario::load(path)?, &Options::default())?.to_json());
    let result = run(&stored("scenario.toml")).unwrap();
    assert_eq!(run(&scratch_file("again.json", result.to_string())), Ok(result));
    let mut saved = Scenario::load(stored("result.json")).unwrap();
    let changes =
        [saved.set("pod.preset", "dgx-h100").err(), flitwise::compare(&saved, &[], &Options::default()).err()];
    assert!(changes.iter().all(|error| error.as_ref().unwrap().to_string().contains("only be run again as it is")));
    let others = [
        (r#"{"format": 1, "scenario": [], "vary": []}"#, "describes a sweep"),
        (r#"{"format": 1, "runs": []}"#, "several runs"),
        (r#"{"format": 2, "scenario": {}}"#, "later flitwise"),
        (r#"{"format": 1, "scenario": {"link": {"rat": 1}}}"#, "unknown key `link.rat`"),
        (r#"{"endpoint-delay": 10}"#, "flitwise import"),
        ("{", "not JSON"),
    ];
    for (text, words) in others {
        let error = run(&scratch_file("other.json", text)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert!(error.contains("other.json"), "{error}");
    }
}

#[test]
fn the_stored_sweep_keeps_its_points_and_resumes() {
    let copy =
        |name: &str| scratch_file(&format!("format-1/{name}"), std::fs::read(stored("sweep").join(name)).unwrap());
    let folder = ["points/0.json", "points/1.json", "points/2.json", "points/3.json", "sweep.json"].map(copy)[4]
        .with_file_name("");
    let sweep = Sweep::open(&folder).unwrap();
    let lines = |path: PathBuf| std::fs::read_to_string(path).unwrap();
    assert_eq!(sweep.points(), 4);
    assert_eq!(sweep.missing_points(), [0; 0]);
    sweep.merge().unwrap();
    let old = lines(stored("sweep/results.csv"));
    let new = lines(folder.join("results.csv"));
    assert!(old.lines().count() == new.lines().count());
    assert!(old.lines().zip(new.lines()).all(|(old, new)| new.starts_with(old)));

    std::fs::remove_file(folder.join("points/1.json")).unwrap();
    assert_eq!(sweep.missing_points(), [1]);
    sweep.run(&Options::default()).unwrap();
    let rows = sweep.merge().unwrap().to_json();
    assert_eq!(at(&rows, "rows.1.payload_bytes"), at(&json("sweep/points/1.json"), "result.payload_bytes"));
}

#[test]
fn a_stored_result_keeps_the_size_of_its_stores() {
    let mut result = crate::run("pod.fabric=nvlink workload.count=10 endpoint.store_size=128B");
    result["scenario"]["endpoint"].as_object_mut().unwrap().remove("store_size");
    let path = scratch_file("before-store-size.json", result.to_string());
    let again = flitwise::run(&Scenario::load(path).unwrap(), &Options::default()).unwrap();
    assert_eq!(again.completion_ns(), at(&result, "completion_ns"));
}

#[test]
fn a_profile_that_was_fitted_without_nccls_rules_keeps_the_generic_ones() {
    let costs = "[software]\nalgorithms = ['ring']\nframing = 'auto'\nchannels = 24\nchunk = '1MiB'\nlaunch = '5us'\n\
                 ll_step = '145ns'\nll128_step = '3us'\nsimple_step = '16us'\n\
                 ll_rate = '12GB/s'\nll128_rate = '21GB/s'\nsimple_rate = '22GB/s'\n";
    let time = |more: &str| {
        let pod = "[pod]\npreset = 'dgx-h100'\n[workload]\ncollective = 'all-reduce'\nsize = '1MiB'\n";
        at(&crate::run_text(&format!("{pod}{costs}{more}")), "completion_ns")
    };
    assert_eq!(time(""), time("profile = 'none'"));
    assert_ne!(time(""), time("library = 'nccl-2.29'"));
}
