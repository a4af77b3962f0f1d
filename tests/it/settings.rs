//! No setting is dead: each one changes some result.

use std::collections::BTreeSet;
use std::path::Path;

use flitwise::program::{Fault, Pe};
use flitwise::{Options, Scenario};
use serde_json::Value;

use crate::{chakra, scratch_file};

/// Accelerator 0 reads what it has no leave to, and then polls a word that nobody writes.
async fn trespass_and_poll(pe: Pe) -> Result<(), Fault> {
    let (private, word) = (pe.alloc_private::<u64>(1)?, pe.alloc::<u64>(1)?);
    if pe.id() == 0 {
        _ = pe.load(private.on(1)).await;
        for _ in 0..10_000 {
            pe.load(word.on(1)).await?;
        }
    }
    Ok(())
}

/// Without the fields that only repeat its settings.
fn result(settings: &str, files: &Path) -> Value {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().filter_map(|setting| setting.split_once('=')) {
        scenario.set(key, &value.replace('~', " ").replace("FILES", files.to_str().unwrap())).unwrap();
    }
    let result = match settings.contains("PROGRAM") {
        true => flitwise::run_program(&scenario, &Options::default(), trespass_and_poll).map(|own| own.run().to_json()),
        false => flitwise::run(&scenario, &Options::default()).map(|run| run.to_json()),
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

    let (mut base, mut tried, mut dead) = ("", BTreeSet::new(), Vec::new());
    for line in include_str!("settings.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(settings) = line.strip_prefix('>') {
            base = settings;
            continue;
        }
        let (change, more) = line.split_once(" with ").unwrap_or((line, ""));
        tried.insert(change.split('=').next().unwrap());
        if result(&format!("{base} {more}"), &files) == result(&format!("{base} {more} {change}"), &files) {
            dead.push(change);
        }
    }
    let schema: Value = serde_json::from_str(flitwise::SCHEMA).unwrap();
    let keys =
        schema["definitions"].as_object().unwrap().keys().filter(|key| !["base", "members"].contains(&key.as_str()));
    let untried = Vec::from_iter(keys.filter(|key| !tried.contains(key.as_str())));
    assert!(dead.is_empty() && untried.is_empty(), "no effect: {dead:?}\nnot in settings.txt: {untried:?}");
}
