//! A comparison distinguishes a lead that comes from the protocol from one that rests on estimated parameters.

use flitwise::{Options, Terms};
use serde_json::{Value, json};

use crate::{assert_near, at, run, run_text, scenario};

/// A workload whose time is all latency: one small read at a time.
const SINGLE_READS: &str =
    "pod.accelerators=2 workload.op=read workload.size=64B workload.outstanding=1 workload.count=20";

fn compare(terms: Terms, settings: &str, fabrics: &[&str]) -> Value {
    flitwise::compare_on(terms, &scenario(settings), fabrics, &Options::default()).unwrap().to_json()
}

/// Returns the name of each row of differences, with each fabric's value or a dash.
fn differences(result: &Value) -> Vec<(&str, Vec<&str>)> {
    let mut rows = Vec::new();
    for row in result["differences"]["rows"].as_array().unwrap() {
        let values = row["values"].as_array().unwrap().iter().map(|cell| cell["value"].as_str().unwrap_or("-"));
        rows.push((row["name"].as_str().unwrap(), values.collect()));
    }
    rows
}

#[test]
fn only_what_differs_is_listed() {
    let result = compare(
        Terms::default(),
        &format!("{SINGLE_READS} variant.far.base=sue variant.far.link.cable=9m variant.far.sue.bridge_latency=30ns"),
        &["sue", "far"],
    );
    let listed = differences(&result);
    assert_eq!(listed[..2], [("delay of a stack", vec!["100ns", "30ns"]), ("link.cable", vec!["3m", "9m"])]);
    // A longer cable makes for a larger window, and a longer time-out.
    assert!(listed[2..].iter().all(|(name, _)| name.starts_with("sue.")), "{listed:?}");
    let result = compare(Terms::default(), SINGLE_READS, &["sue", "ethlink"]);
    assert!(differences(&result).contains(&("FEC", vec!["RS-544", "RS-272"])));
}

#[test]
fn on_equal_hardware_only_serialisation_separates_the_fabrics() {
    let settings = format!(
        "{SINGLE_READS} ethernet.switch=tomahawk-5 variant.far.base=eth-x variant.far.link.cable=30m \
         variant.far.switch.buffer=2MiB"
    );
    let given = compare(Terms::default(), &settings, &[]);
    let equal = compare(Terms::default().equal_hardware(true), &settings, &[]);
    // This is how far apart the fabrics' fixed delays lie.
    let spread = |result: &Value| {
        let delay = |run| {
            ["stack", "link_and_fec", "switch_core"]
                .map(|part| at(run, &format!("latency_split_ns.mean.{part}")))
                .iter()
                .sum::<f64>()
        };
        let all = Vec::from_iter(result["runs"].as_array().unwrap().iter().map(delay));
        all.iter().copied().fold(0.0, f64::max) - all.iter().copied().fold(f64::MAX, f64::min)
    };
    // A switch's 250 ns include one flit time, which counts as serialisation.
    assert!(spread(&given) > 500.0, "{} and {}", spread(&given), spread(&equal));
    assert!(spread(&equal) <= 13.0, "{} and {}", spread(&given), spread(&equal));
    let left = Vec::from_iter(
        differences(&equal)
            .into_iter()
            .filter(|(name, _)| !name.contains('.') || name.starts_with(['l', 's']) && !name.starts_with("sue")),
    );
    assert_eq!(Vec::from_iter(left.iter().map(|row| row.0)), ["port rate", "FEC", "switch.radix", "switch.capacity"]);
    assert_eq!(left[1].1.iter().filter(|&&fec| fec != "RS-544").collect::<Vec<_>>(), [&"PCIe"]);

    let first = &equal["runs"][2];
    assert_eq!(run_text(&toml::to_string(&first["scenario"]).unwrap())["latency_ns"], first["latency_ns"]);
}

#[test]
fn an_estimate_that_decides_the_ranking_is_named_and_one_that_does_not_is_not() {
    let result = compare(Terms::default().sensitivity(true), SINGLE_READS, &["ualink", "nvlink"]);
    let study = &result["sensitivity"];
    let moved = |key: &str, how: &str| {
        study["moves"].as_array().unwrap().iter().find(|trial| trial["key"] == key && trial["how"] == how)
    };
    assert_eq!(study["measure"], "completion_ns");
    assert_eq!(study["ranking"][0]["fabric"], "nvlink");

    // Halving saves 40 ns in each direction, which is less than the 135 ns by which UALink is behind.
    let halved = moved("ualink.link_latency", "halved").unwrap();
    assert_eq!(
        halved["runs"][0]["value_ns"],
        run(&format!("{SINGLE_READS} ualink.link_latency=40ns"))["completion_ns"]
    );
    assert_eq!(halved["changes"], json!([]));
    let closer = compare(
        Terms::default().sensitivity(true),
        &format!("{SINGLE_READS} nvlink.link_latency=90ns"),
        &["ualink", "nvlink"],
    );
    let decisive = Vec::from_iter(
        closer["sensitivity"]["moves"].as_array().unwrap().iter().filter(|trial| trial["changes_winner"] == true),
    );
    assert!(
        decisive
            .iter()
            .any(|trial| trial["key"] == "ualink.link_latency"
                && trial["changes"] == json!(["UALink 200G passes NVLink"]))
    );
    assert!(decisive.iter().all(|trial| trial["key"] != "endpoint.latency" && trial["key"] != "nvlink.link_latency"));

    assert_eq!(moved("endpoint.latency", "doubled").unwrap()["runs"].as_array().unwrap().len(), 2);
    assert!(moved("ualink.address_cache", "flipped").is_some());
    assert!(moved("switch.latency", "doubled").is_none());
    assert_eq!(moved("nvlink.confirm", "changed").unwrap()["runs"][0]["setting"], "flush");
    assert!(moved("nvlink.extended_responses", "halved").is_some());
    assert!(study["not_moved"].as_array().unwrap().contains(&json!("nvlink.flit_overhead")));
}

#[test]
fn at_an_offered_load_the_ranking_is_by_the_tail() {
    let result = compare(
        Terms::default().sensitivity(true),
        "pod.accelerators=2 workload.load=0.2 workload.count=200",
        &["nvlink"],
    );
    assert_eq!(result["sensitivity"]["measure"], "latency_ns.p99");
    assert_eq!(result["sensitivity"]["ranking"][0]["value_ns"], result["runs"][0]["latency_ns"]["p99"]);
}

const STORES: &str = "pod.accelerators=4 workload.pattern=uniform workload.count=4000";

#[test]
fn every_fabric_gets_the_same_stores() {
    for (settings, transactions) in [("", 1.0), ("endpoint.store_size=128B", 2.0), ("pod.preset=dgx-h100", 2.0)] {
        let result =
            compare(Terms::default().equal_hardware(true), &format!("{STORES} workload.count=10 {settings}"), &[]);
        for run in result["runs"].as_array().unwrap() {
            assert_eq!(at(run, "counters.transactions"), 40.0 * transactions, "{} with {settings}", run["fabric"]);
        }
    }
}

#[test]
fn on_equal_hardware_nvlink_pays_for_no_overhead_that_was_fitted() {
    let [given, equal] =
        [false, true].map(|is_equal| compare(Terms::default().equal_hardware(is_equal), STORES, &["ualink", "nvlink"]));
    let listed =
        given["differences"]["rows"].as_array().unwrap().iter().find(|row| row["name"] == "nvlink.extended_writes");
    assert_eq!(listed.unwrap()["values"][1], json!({ "value": "256B", "basis": "fitted" }));
    // A write is 16 flits of data and a header, and its response is one flit. Generation 5 adds one to each write.
    let flits = |result: &Value| {
        let bytes = ["payload", "transaction", "link"].map(|part| at(result, &format!("runs.1.wire_bytes.{part}")));
        bytes.iter().sum::<f64>() / 16.0 / 16_000.0
    };
    assert_near(flits(&given), 19.0, 0.002);
    assert_near(flits(&equal), 18.0, 0.002);
    assert_eq!(given["standings"][1]["equal_hardware_ns"], equal["runs"][1]["completion_ns"]);
}

/// A key that several fabrics have, and whose value is assumed or fitted, is the same in all of them.
#[test]
fn equal_hardware_leaves_no_estimate_that_differs() {
    for settings in [
        STORES,
        "workload.collective=all-reduce workload.size=64KiB",
        "pod.ports=2 workload.count=500 \
                     fault.kind=reduced-width fault.accelerator=0 fault.at=1us",
    ] {
        let result = compare(Terms::default().equal_hardware(true), settings, &[]);
        for row in result["differences"]["rows"].as_array().unwrap() {
            let estimates = row["values"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|cell| cell["basis"] == "assumed" || cell["basis"] == "fitted");
            let values = Vec::from_iter(estimates.map(|cell| &cell["value"]));
            let is_of_the_protocol = ["port rate", "FEC"].contains(&row["name"].as_str().unwrap());
            assert!(is_of_the_protocol || values.iter().all(|value| *value == values[0]), "{settings}: {row}");
        }
    }
}

#[test]
fn a_lead_that_comes_from_an_assumed_delay_is_not_called_a_win() {
    let comparison =
        flitwise::compare(&scenario(SINGLE_READS), &["ualink-128g", "nvlink"], &Options::default()).unwrap();
    let result = comparison.to_json();
    assert!(at(&result, "runs.1.completion_ns") < 0.95 * at(&result, "runs.0.completion_ns"));
    assert_eq!(result["verdict"]["first"], json!([]), "{}", result["verdict"]);
    let headline = "The lead of NVLink rests on the assumed delays of links";
    assert_eq!(result["verdict"]["headline"], headline);
    assert!(comparison.to_string().contains(headline));
    assert!(comparison.to_html().contains("<h1>The lead of NVLink rests on"));
    assert_eq!(comparison.warnings(), [""; 0]);
}

#[test]
fn a_lead_that_comes_from_in_network_compute_says_so() {
    let result = compare(Terms::default(), "workload.collective=all-reduce workload.size=1GiB", &["ualink", "sue"]);
    assert!(at(&result, "standings.1.as_configured_ns") > 1.5 * at(&result, "standings.0.as_configured_ns"));
    assert!(result["verdict"].to_string().contains("rests on which switches compute"), "{}", result["verdict"]);
    assert!(result["runs"][0]["assumptions"][0].as_str().unwrap().starts_with("in-network compute"));
}

#[test]
fn the_width_of_an_eth_x_beat_does_not_decide_a_ranking_on_equal_hardware() {
    let result =
        compare(Terms::default(), "pod.accelerators=2 workload.count=3000 workload.size=32B", &["sue", "eth-x"]);
    let behind = |hardware: &str| {
        at(&result, &format!("standings.1.{hardware}")) / at(&result, &format!("standings.0.{hardware}"))
    };
    assert!(behind("as_configured_ns") > 2.0, "{}", result["standings"]);
    assert!(behind("equal_hardware_ns") < 1.3, "{}", result["standings"]);
    assert!(result["verdict"].to_string().contains("rests on overheads"), "{}", result["verdict"]);
}

#[test]
fn a_few_stores_reach_as_many_ports_on_every_fabric() {
    let result =
        compare(Terms::default().equal_hardware(true), "pod.preset=dgx-h100 workload.count=20", &["sue", "eth-x"]);
    assert_near(at(&result, "runs.1.completion_ns"), at(&result, "runs.0.completion_ns"), 0.01);
}

#[test]
fn equal_hardware_takes_away_a_delay_that_only_a_variant_has() {
    let settings = format!("{SINGLE_READS} variant.far.base=sue variant.far.endpoint.die_delays=200ns");
    let result = compare(Terms::default(), &settings, &["sue", "far"]);
    assert_eq!(result["standings"][1]["equal_hardware_ns"], result["standings"][0]["equal_hardware_ns"]);
    assert_eq!(result["verdict"]["rests_on"], json!(["differences between the cables, the switches or the endpoints"]));
}

#[test]
fn nvlink_does_not_lose_on_equal_hardware_because_its_port_is_two_links() {
    let result = compare(Terms::default(), "workload.collective=all-reduce workload.size=4KiB", &["sue", "nvlink"]);
    let behind = |hardware: &str| {
        at(&result, &format!("standings.1.{hardware}")) / at(&result, &format!("standings.0.{hardware}"))
    };
    assert!(behind("as_configured_ns") > 1.3, "{}", result["standings"]);
    assert!(behind("equal_hardware_ns") < 1.05, "{}", result["standings"]);
    assert!(result["verdict"].to_string().contains("a port of several links"), "{}", result["verdict"]);
}

#[test]
fn a_fabric_that_does_not_carry_the_load_is_not_ranked_by_its_tail() {
    let settings = scenario("workload.pattern=uniform workload.load=0.88 workload.count=5000");
    let comparison = flitwise::compare(&settings, &["ualink", "eth-x"], &Options::default()).unwrap();
    assert!(comparison.to_json()["verdict"].is_null());
    assert!(comparison.to_string().contains("Not ranked: ETH-X (the load of 0.88 is not carried"), "{comparison}");
}

#[test]
fn a_gap_that_stays_on_equal_hardware_comes_with_the_assumptions_of_the_last_fabric() {
    let result = compare(Terms::default(), "pod.topology=two-tier workload.count=3000", &["nvlink", "sue"]);
    assert!(
        result["verdict"]["detail"]
            .as_str()
            .unwrap()
            .contains("SUE also depends on an assumption: each pair keeps to one path")
    );
}
