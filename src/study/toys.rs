//! A toy fabric and a toy workload, which prove that each is one file and one line in a registry.
//!
//! The tests here put both through the studies that know no fabric and no kind of workload by name.

mod fabric;
mod workload;

use std::sync::LazyLock;

use flitwise_simulator::fabrics::{PROTOCOLS, Protocol};
use flitwise_workload::KINDS;
use serde_json::{Value, json};

use super::{Options, Terms, compare_on, describe, run};
use crate::scenario::generated::{reference_page, schema};
use crate::scenario::{Registry, Scenario};

/// The built-in registry, with one more line for each toy.
static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut protocols = PROTOCOLS.to_vec();
    protocols.push(Protocol::new(&fabric::DESCRIPTOR));
    let mut kinds = KINDS.to_vec();
    kinds.push(&workload::KIND);
    Registry::new(protocols, kinds)
});

/// Returns a scenario of the toy workload on the toy fabric, with further `key=value` pairs.
fn scenario(pairs: &str) -> Scenario {
    let mut scenario = Scenario::with_registry(&REGISTRY);
    for pair in format!("pod.fabric=toy pod.accelerators=2 workload.kind=ping {pairs}").split_whitespace() {
        let (key, value) = pair.split_once('=').unwrap();
        scenario.set(key, value).unwrap();
    }
    scenario
}

fn compare(pairs: &str, fabrics: &[&str], terms: Terms) -> Value {
    compare_on(terms, &scenario(pairs), fabrics, &Options::default()).unwrap().to_json()
}

#[test]
fn the_toys_run_together() {
    let result = run(&scenario("workload.pings=5"), &Options::default()).unwrap();
    assert!(result.problems().is_empty() && result.warnings().is_empty());
    assert_eq!(result.to_json()["operations"]["completed"], 5);
}

#[test]
fn show_gives_their_keys_with_defaults_and_bases() {
    let shown = describe(&scenario("toy.header_size=8B")).unwrap().to_json();
    assert_eq!(shown["scenario"]["toy"], json!({ "header_size": "8B", "link_latency": "40ns" }));
    assert_eq!(shown["bases"]["toy.header_size"]["basis"], "yours");
    assert_eq!(shown["bases"]["toy.link_latency"]["basis"], "assumed");
    assert_eq!(shown["bases"]["workload.pings"]["basis"], "chosen");
}

#[test]
fn a_key_that_nothing_reads_is_warned_of_unless_it_belongs_to_another_fabric() {
    let warnings = |pairs| describe(&scenario(pairs)).unwrap().warnings().to_vec();
    assert!(warnings("workload.kind=traffic workload.pings=2")[0].starts_with("`workload.pings` is ignored"));
    assert!(warnings("pod.fabric=sue toy.header_size=8B").is_empty());
    assert!(warnings("sue.header=lite").is_empty());
}

#[test]
fn a_comparison_takes_in_the_toy_fabric_and_its_variants() {
    let result = compare("variant.slow.base=toy variant.slow.toy.link_latency=90ns", &[], Terms::default());
    let [.., toy, slow] = &result["runs"].as_array().unwrap()[..] else { panic!("there are several runs") };
    assert_eq!([&toy["fabric"], &slow["fabric"]], ["toy", "slow"]);
    assert!(slow["completion_ns"].as_f64() > toy["completion_ns"].as_f64());
}

#[test]
fn equal_hardware_raises_the_key_that_has_the_role_of_a_link_delay() {
    let pairs = "variant.slow.base=toy variant.slow.toy.link_latency=90ns";
    let result = compare(pairs, &["toy", "slow"], Terms::default().equal_hardware(true));
    assert_eq!(result["runs"][0]["scenario"]["toy"]["link_latency"], "90ns");
    assert_eq!(result["runs"][0]["completion_ns"], result["runs"][1]["completion_ns"]);
}

#[test]
fn the_sensitivity_study_moves_the_assumed_keys_of_the_toy_fabric() {
    let result = compare("", &["toy"], Terms::default().sensitivity(true));
    let moves = result["sensitivity"]["moves"].as_array().unwrap();
    let doubled = moves.iter().find(|one| one["key"] == "toy.link_latency" && one["how"] == "doubled").unwrap();
    assert_eq!(doubled["runs"][0]["setting"], "80ns");
    assert!(doubled["effect"].as_f64() > Some(0.0));
}

#[test]
fn the_schema_and_the_reference_page_have_the_toys() {
    let schema = schema(&REGISTRY);
    let definitions = &schema["definitions"];
    assert_eq!(definitions["toy.header_size"]["default"], "16B");
    assert_eq!(definitions["workload.pings"]["maximum"], 100);
    assert!(definitions["workload.kind"]["enum"].as_array().unwrap().contains(&"ping".into()));
    assert!(schema["properties"]["variant"]["additionalProperties"]["properties"]["toy"].is_object());

    let page = reference_page(&REGISTRY);
    assert!(page.contains("### `toy.link_latency`") && page.contains("- `ping`: Accelerator 0 reads"));
}
