//! The test vectors that `flitwise vectors` writes.
#![cfg(feature = "cli")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::command_line::flitwise;

fn write(layer: &str, seed: &str, name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_dir_all(folder.join(layer));
    let (status, _, errors) =
        flitwise(&["vectors", "--layer", layer, "--seed", seed, "--out", folder.to_str().unwrap()]);
    assert_eq!(status, 0, "{layer}: {errors}");
    folder.join(layer)
}

fn check(case: &Value, file: &Path, more: &[&str]) -> (i32, String) {
    let arguments = case["arguments"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
    let (status, out, errors) = flitwise(&Vec::from_iter(
        ["check", file.to_str().unwrap()].into_iter().chain(arguments).chain(more.iter().copied()),
    ));
    (status, out + &errors)
}

/// Checks every vector of a layer. Returns the rules that some vector violates, and how many rules the layer has.
fn try_layer(layer: &str) -> (BTreeSet<String>, usize) {
    let mut broken = BTreeSet::new();
    let mut rules = 0;
    for path in write(layer, "7", "vectors").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().unwrap() != "json" {
            continue;
        }
        let case: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let (status, text) = check(&case, &path.with_extension("hex"), &[]);
        let context = format!("{}\n{text}", path.display());
        rules = text.split_once("held to ").expect(&context).1.split(' ').next().unwrap().parse().unwrap();
        let named = BTreeSet::from_iter(
            case["violations"].as_array().unwrap().iter().map(|violation| violation["rule"].as_str().unwrap()),
        );
        let Some(rule) = case["breaks"].as_str() else {
            assert!(status == 0, "{context}");
            assert!(named.is_empty(), "{context}");
            let shows: &[&str] = match case["name"].as_str().unwrap() {
                "credit-exhaustion" => &["credits-exhausted"],
                "sequence-wrap" => &["sequence-wrap", "llr-wrap"],
                "replay" => &["replay", "llr-replay"],
                "single-beat" => &["single-beat-response"],
                "traffic" => &["atomic"],
                "0-errors" => &["clean"],
                "1-errors" => &["corrected"],
                name => &[name],
            };
            assert!(shows.iter().any(|name| case["features"][name].as_u64() > Some(0)), "{context}");
            continue;
        };
        // A stream loses its framing only as a result of an earlier violation.
        let mut expected = BTreeSet::from([rule]);
        if rule == "tl.framing" {
            expected.insert("tl.ftype");
        }
        assert_eq!(status, 3, "{context}");
        assert_eq!(named, expected, "{context}");
        assert!(text.contains(&format!("[{rule}; ")), "{context}");
        assert!(text.contains(" = 0x"), "{context}");
        assert!(text.contains(", line "), "{context}");
        broken.insert(rule.to_owned());
    }
    (broken, rules)
}

#[test]
fn legal_vectors_pass_and_show_their_corner_and_every_rule_has_a_stream_that_breaks_only_it() {
    let (broken_in_tl, tl_rules) = try_layer("ualink-tl");
    assert_eq!(broken_in_tl.len(), tl_rules);
    for layer in flitwise::verify::layers().skip(1) {
        let (broken, rules) = try_layer(layer);
        assert_eq!(broken.len() + if layer.starts_with("ualink") { tl_rules } else { 0 }, rules, "{layer}");
    }
}

#[test]
fn the_seed_determines_the_files_and_the_memh_words_are_the_same_stream() {
    let read = |folder: &Path, name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let folder = write("ualink-tl", "1", "seeded");
    let again = write("ualink-tl", "1", "again");
    let other = write("ualink-tl", "2", "other");
    assert!(read(&folder, "poison.json") == read(&again, "poison.json"));
    assert!(read(&folder, "poison.hex") != read(&other, "poison.hex"));

    let decode = |file: &str, more: &[&str]| {
        let (_, out, _) = flitwise(
            &[&["decode", "--layer", "ualink-tl", "--json", folder.join(file).to_str().unwrap()], more].concat(),
        );
        let flits =
            out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|flit| flit["side"] == "near");
        Vec::from_iter(flits.map(|flit| [flit["lower"].clone(), flit["upper"].clone()]))
    };
    let words = decode("poison.near.memh", &["--readmemh"]);
    assert!(words == decode("poison.hex", &[]));
    assert!(words.iter().any(|[_, upper]| upper["message"] == "poison"));

    let case: Value = serde_json::from_str(&read(&folder, "traffic.json")).unwrap();
    let near = case["stream"].as_array().unwrap().iter().filter(|step| step["side"] == "near");
    let transactions = near.flat_map(|step| step["expected"]["transactions"].as_array().unwrap());
    let expected = read(&folder, "traffic.near.expected.memh");
    assert_eq!(transactions.clone().count(), expected.lines().count() - 2);
    for (transaction, word) in
        transactions.zip(expected.lines().skip(2)).filter(|(transaction, _)| transaction["kind"] == "write")
    {
        let address = u64::from_str_radix(&transaction["address"].as_str().unwrap()[2..], 16).unwrap();
        assert_eq!(
            word[..32],
            format!(
                "10001002{:04x}{:04x}{address:016x}",
                transaction["tag"].as_u64().unwrap(),
                transaction["size"].as_u64().unwrap()
            )
        );
        assert!(word.len() == 544);
        assert!(word.ends_with(&transaction["data"].as_str().unwrap()[..2]));
    }
}
