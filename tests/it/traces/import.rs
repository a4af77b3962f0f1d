//! `flitwise import`.

use std::fmt::Display;

use flitwise::{Options, Scenario};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use crate::{assert_near, at, scratch_file};

/// Imports two files, and runs a small all-reduce on the imported scenario. Returns the result and the import's
/// warnings.
fn import_and_run(folder: &str, network: &str, system: &str) -> Result<(Value, String), String> {
    let files = [("system.json", system), ("network.yml", network)];
    let paths = files.map(|(name, text)| scratch_file(&format!("import-{folder}/{name}"), text));
    let import = flitwise::import(&paths).map_err(|error| error.to_string())?;
    let mut scenario = Scenario::parse(&import.to_string()).unwrap();
    scenario.set("workload.size", "64B").unwrap();
    let run = flitwise::run(&scenario, &Options::default()).unwrap_or_else(|error| panic!("{import}\n{error}"));
    assert_eq!(run.problems(), [""; 0], "{import}");
    Ok((run.to_json(), import.warnings().join("\n")))
}

fn network(topology: &str, ranks: impl Display, bandwidth: impl Display, latency: impl Display) -> String {
    format!("topology: [ {topology} ]\nnpus_count: [ {ranks} ]\nbandwidth: [ {bandwidth} ]\nlatency: [ {latency} ]")
}

#[test]
fn astra_sims_settings_become_a_scenario_that_runs_and_a_list_of_what_is_lost() {
    let import = |network: &str, system: &str| {
        import_and_run("lost", network, system).map(|(result, lost)| (result["scenario"].clone(), lost))
    };
    let system = r#"{"all-reduce-implementation": ["direct"], "all-gather-implementation": ["ring"],
        "endpoint-delay": 10, "novel": 1}"#;
    let (scenario, lost) =
        import("topology: [ Switch ] # x\nnpus_count:\n  - 4\nbandwidth: [ 186.3 ]\nlatency: [ 585 ]", system).unwrap();
    // 186.3 x 2^30 B/s is 1600 Gb/s. Half of the switch's 250 ns and 100 m make 585 ns.
    assert_eq!(
        [&scenario["link"]["rate"], &scenario["link"]["cable"], &scenario["software"]["simple_step"]],
        ["800Gb/s", "100m", "10ns"]
    );
    assert_eq!(at(&scenario, "pod.ports"), 2.0);
    assert_eq!(scenario["workload"]["algorithm"], "direct");
    assert!(["all-gather-implementation", "novel"].iter().all(|key| lost.contains(key)), "{lost}");
    assert!(!lost.contains("endpoint-delay"), "{lost}");

    let (torus, lost) =
        import("topology: [Ring, Ring]\nnpus_count: [3, 4]\nbandwidth: [50, 50]\nlatency: [1, 2]", "{}").unwrap();
    assert_eq!(at(&torus, "pod.ports"), 4.0);
    assert_eq!(torus["pod"]["links"].as_array().unwrap().len(), 24);
    assert!(lost.contains("forward nothing"));
    assert!(lost.contains("first dimension"));
    let bad = |network| import(network, "{}").unwrap_err();
    assert!(bad("topology: [Mesh]\nnpus_count: [4]\nbandwidth: [1]\nlatency: [1]").contains("no topology `Mesh`"));
    assert!(bad("topology: [Ring]\nnpus_count: [4, 2]\nbandwidth: [1]\nlatency: [1]").contains("network.yml:2"));
    assert!(bad("topology: [Ring]\nnpus_count: [4096]\nbandwidth: [1]\nlatency: [1]").contains("2 to 1024"));
}

#[test]
fn no_latency_is_shortened() {
    let time = |network: String| at(&import_and_run("latency", &network, "{}").unwrap().0, "completion_ns");
    // The all-reduce takes a fixed number of crossings, so its time is linear in the latency, whatever carries it.
    let [short, long, longer] = [2_000, 8_000, 20_000].map(|nanos| time(network("FullyConnected", 4, 46.5, nanos)));
    assert!(longer >= 20_000.0);
    assert_near((longer - long) / (long - short), 2.0, 0.01);
    assert!(time(network("Switch", 4, 46.5, 20_000)) >= 40_000.0);
    assert!(time(network("Switch, Switch", "2, 2", "46.5, 46.5", "500, 20000")) >= 40_000.0);
}

#[test]
fn what_no_pod_can_match_is_refused_at_its_line() {
    let cases = [
        (network("Switch", 4, 50, 5e6), "{}", "network.yml:4", "latency of 5000000 ns"),
        (network("Switch", 4, 20_000, 500), "{}", "network.yml:3", "can have 128"),
        (network("FullyConnected", 256, 50, 500), "{}", "network.yml:3", "255 ports"),
        (network("Switch", 4, 1, 500), "{}", "network.yml:3", "slowest port"),
        (network("Switch", 4, 50, 500), "{\n\"endpoint-delay\": -1}", "system.json:2", "cannot be -1"),
        (network("Switch", 4, 50, 500).replacen(']', "", 1), "{}", "network.yml:2", "not valid YAML"),
    ];
    for (network, system, location, cause) in cases {
        let error = import_and_run("refused", &network, system).unwrap_err();
        assert!(error.contains(location), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn ports_are_chosen_so_that_they_fit_on_an_accelerator() {
    let (result, _) = import_and_run("fit", &network("FullyConnected", 16, 250, 400), "{}").unwrap();
    // 250 x 2^30 B/s is 2147 Gb/s. Eleven ports of 200 Gb/s come closest, but 15 such links need more than 128 ports.
    assert_eq!(at(&result, "scenario.pod.ports"), 75.0);
    assert_eq!(result["scenario"]["link"]["rate"], "400Gb/s");
}

#[test]
fn random_imports_give_scenarios_that_run() {
    let mut random = SplitMix64::seed_from_u64(16);
    let mut pick = |choices: &[&'static str], count: usize| {
        Vec::from_iter((0..count).map(|_| choices[random.next_u64() as usize % choices.len()])).join(", ")
    };
    for round in 0..30 {
        let dimensions = 1 + round % 3;
        let network = network(
            &pick(&["Ring", "FullyConnected", "Switch"], dimensions),
            pick(if dimensions == 3 { &["2", "3"] } else { &["2", "3", "4", "5"] }, dimensions),
            pick(&["12.5", "25", "50.0", "100", "200"], dimensions),
            pick(&["0", "90", "936.25", "7000"], dimensions),
        );
        let algorithm = pick(&["ring", "direct", "halvingDoubling", "doubleBinaryTree", "oneRing"], 1);
        let system = format!(r#"{{"all-reduce-implementation": ["{algorithm}"]}}"#);
        let (result, _) =
            import_and_run("random", &network, &system).unwrap_or_else(|error| panic!("{network}\n{error}"));
        assert_eq!(result["collectives"][0]["ranks"], result["scenario"]["pod"]["accelerators"], "{network}");
    }
}

#[test]
fn every_yaml_style_gives_the_same_scenario() {
    let scenario = |text: &str| import_and_run("yaml", text, "{}").unwrap().0["scenario"].clone();
    let styles = [
        "---\n# A comment: [1]\n\"topology\":\n  - 'Switch'\n  - Ring\nnpus_count:\n- 2\n- 2\n\
         bandwidth: [5e1,\n  50,]\nlatency: [&same 500, *same]\n...",
        "{topology: [Switch, Ring], npus_count: [2, 2], bandwidth: [50, 50], latency: [500, 500]}",
    ];
    for text in styles {
        assert_eq!(scenario(text), scenario(&network("Switch, Ring", "2, 2", "50, 50", "500, 500")));
    }
}

#[test]
fn json_with_no_known_key_is_refused() {
    let cases = [
        (r#"{"name": "mine", "version": 3}"#, "no key of it, such as `name` and `version`, was recognised"),
        (r#"{"topology-name": "Hierarchical", "units-count": [32]}"#, "a network file of ASTRA-sim 1.0"),
        ("[{\"name\": 1}]", "not ASTRA-sim's system file"),
        ("{}", "no setting to import"),
    ];
    for (text, cause) in cases {
        let error = flitwise::import(&[scratch_file("any.json", text)]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
