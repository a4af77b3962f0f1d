//! Every key has an effect: `settings.txt` gives each a value that changes some result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use flitwise::program::{Fault, Pe};
use flitwise::{Options, Scenario};
use serde_json::Value;

use crate::{chakra, scratch_file};

/// One line of `settings.txt`.
pub struct Case {
    pub key: &'static str,
    /// The key with the value to try, as `key=value`.
    pub change: &'static str,
    /// The other settings, under which the key has an effect.
    pub context: String,
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut base = "";
    for line in include_str!("settings.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(settings) = line.strip_prefix('>') {
            base = settings;
            continue;
        }
        let (change, more) = line.split_once(" with ").unwrap_or((line, ""));
        let (key, _) = change.split_once('=').unwrap();
        cases.push(Case { key, change, context: format!("{base} {more}") });
    }
    cases
}

/// Accelerator 0 reads memory that it may not access, and then polls a word that nobody writes.
async fn read_private_and_poll(pe: Pe) -> Result<(), Fault> {
    let private = pe.alloc_private::<u64>(1)?;
    let word = pe.alloc::<u64>(1)?;
    if pe.id() == 0 {
        _ = pe.load(private.on(1)).await;
        for _ in 0..10_000 {
            pe.load(word.on(1)).await?;
        }
    }
    Ok(())
}

/// Runs a scenario, and returns its result without the fields that only repeat its settings. A scenario that is
/// marked `REFUSED`, and is refused, gives null.
fn result(settings: &str, files: &Path) -> Value {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().filter_map(|setting| setting.split_once('=')) {
        scenario.set(key, &value.replace('~', " ").replace("FILES", files.to_str().unwrap())).unwrap();
    }
    let result = if settings.contains("PROGRAM") {
        let execution = flitwise::run_program(&scenario, &Options::default(), read_private_and_poll);
        execution.map(|execution| execution.run().to_json())
    } else {
        flitwise::run(&scenario, &Options::default()).map(|run| run.to_json())
    };
    if result.is_err() && settings.trim_end().ends_with("REFUSED") {
        return Value::Null;
    }
    let mut result = result.unwrap_or_else(|error| panic!("{settings}\n{error}"));
    for field in ["scenario", "warnings", "fabric", "fidelity", "faults", "trace", "bottleneck"] {
        result[field].take();
    }
    result
}

#[test]
fn every_key_changes_some_result() {
    let flows = "Nodes 4\nConnections 2\nTriggers 1\n0->1 id 1 start 5 size 99 send_done_trigger 1\n\
                 2->3 id 2 trigger 1 size 99\ntrigger id 1 oneshot";
    let files = scratch_file("settings/flows.cm", flows).with_file_name("");
    scratch_file("settings/gather.txt", "MICRO\n1\ng -1 1 NONE 0 1 NONE 0 1 ALLGATHER 65536 1");
    scratch_file("settings/groups.json", r#"{"0.a": [0, 1], "0.b": [2, 3]}"#);
    for (rank, group) in ["0.a", "0.a", "0.b", "0.b"].into_iter().enumerate() {
        scratch_file(&format!("settings/groups/t.{rank}.et"), chakra::all_reduce_in(group));
        scratch_file(&format!("settings/dimensions/t.{rank}.et"), chakra::all_reduce_in_second_dimension());
    }

    let mut without_effect = Vec::new();
    // Many cases have the same context, which needs to run only once.
    let mut unchanged_results = BTreeMap::new();
    for Case { change, context, .. } in cases() {
        let unchanged = unchanged_results.entry(context.clone()).or_insert_with(|| result(&context, &files));
        if *unchanged == result(&format!("{context} {change}"), &files) {
            without_effect.push(change);
        }
    }
    assert!(without_effect.is_empty(), "these change no result: {without_effect:?}");
}

#[test]
fn every_key_has_a_case() {
    let tried = BTreeSet::from_iter(cases().into_iter().map(|case| case.key));
    let schema: Value = serde_json::from_str(flitwise::SCHEMA).unwrap();
    // The tests of variants and of vendors try the two keys that only those tables have.
    let is_untried = |key: &&String| !tried.contains(key.as_str()) && !["base", "accelerators"].contains(&key.as_str());
    let untried = Vec::from_iter(schema["definitions"].as_object().unwrap().keys().filter(is_untried));
    assert!(untried.is_empty(), "add a line to tests/it/settings.txt for each of {untried:?}");
}
