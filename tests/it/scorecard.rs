//! The scorecard's figures and verdicts.

use flitwise::Options;
use serde_json::Value;

use crate::{assert_near, at, run, scenario};

const POD: &str = "pod.accelerators=2 pod.ports=4 link.rate=400Gb/s";

fn cells<'a>(card: &'a Value, table: &str, row: &str) -> &'a Value {
    let mut tables =
        card["sections"].as_array().unwrap().iter().flat_map(|section| section["tables"].as_array().unwrap());
    let rows = tables.find(|entry| entry["title"] == table).unwrap()["rows"].as_array().unwrap();
    &rows.iter().find(|entry| entry["label"] == row).unwrap()["values"]
}

/// One scorecard serves all the checks, since it takes a while. SUE is given a bridge so slow that the verdict is
/// known.
#[test]
#[ignore = "slow: a scorecard makes hundreds of runs"]
fn the_scorecards_figures_are_those_of_plain_runs_and_its_verdict_follows_from_them() {
    let settings = format!(
        "{POD} workload.count=5 variant.slow.base=sue variant.slow.sue.bridge_latency=600ns \
         variant.slow.sue.header=afh1"
    );
    let card = flitwise::scorecard(&scenario(&settings), &["ualink", "slow"], &Options::default()).unwrap();
    let text = card.to_string();
    let json = card.to_json();
    assert_eq!(card.problems(), [""; 0]);
    assert!(card.warnings()[0].contains("`workload`"), "{}", json["refusals"]);
    assert!(json["refusals"].as_array().unwrap().is_empty(), "{}", json["refusals"]);
    assert!(at(&json, "tail_samples") >= 20_000.0);
    assert!(text.contains("at least 20000 operations"));

    let alone = run(&format!("{POD} workload.op=read workload.size=64B workload.outstanding=1 workload.count=10000"));
    assert_eq!(cells(&json, "Unloaded", "64 B, P99.9")[0], alone["latency_ns"]["p999"]);
    let ring = run(&format!("{POD} workload.algorithm=ring workload.size=1MiB"));
    assert_eq!(cells(&json, "All-reduce", "1 MiB, ring")[0], ring["collectives"][0]["time_ns"]["mean"]);
    // A trial's header overrides the variant's. A store of 256 B and its response each add 20 + 42 + 8 + 16 + 8 B.
    let unpacked = cells(&json, "Goodput of 256 B stores", "standard, packing off");
    assert!(unpacked[0].is_null());
    assert_near(unpacked[1].as_f64().unwrap(), 1600.0 * 256.0 / (256.0 + 2.0 * 94.0), 0.03);
    let figure = |table, row| cells(&json, table, row)[0].as_f64().unwrap();
    assert_eq!(
        [
            figure("Stores that a later one passes", "a port for each destination"),
            figure("Ordering fence, mean", "1 port")
        ],
        [0.0; 2]
    );
    assert!(figure("Stores that a later one passes", "a port for each block") > 0.0);
    assert_near(figure("Running degraded", "one link down"), 4.0 / 3.0, 0.02);

    let atomics = &json["claims"][0]["cases"][1];
    let times = &atomics["tables"][0]["rows"][0]["values"];
    assert_eq!(at(atomics, "as_configured.ratio"), times[1].as_f64().unwrap() / times[0].as_f64().unwrap());
    assert!(atomics["as_configured"]["holds"] == true);
    assert!(atomics["equal_hardware"]["holds"] == false);
    let ranking = &json["rankings"][0];
    let copy = &json["claims"][1]["cases"][0];
    assert!(ranking["as_configured"][0] == 1.0);
    assert!(at(ranking, "as_configured.1") > 1.8);
    assert!(at(ranking, "equal_hardware.1") < 1.05);
    // The variant loses fine-grained work only because of its slow bridge, and loses bulk copies because of its
    // headers.
    assert!(ranking["verdict"].to_string().contains("rests on the delays of the Ethernet stacks"), "{ranking}");
    let recommendation = json["recommendation"].as_str().unwrap();
    assert!(recommendation.starts_with("Choose UALink 200G for"), "{recommendation}");
    assert!(recommendation.contains("bulk copy ("), "{recommendation}");
    assert!(text.lines().nth(3).unwrap().starts_with("Choose UALink 200G for"));
    // A copy is close once the extra round trip of 1.1 us is a small part of it.
    assert!((256e3..16e6).contains(&at(copy, "as_configured.crossovers.0")), "{copy}");
    assert_eq!(json["facts"][0]["values"][0], "UALink Consortium");
}
