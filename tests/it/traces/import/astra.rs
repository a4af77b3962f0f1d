//! ASTRA-sim's network and system files.

use std::fmt::Display;

use flitwise::{Options, Scenario};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use super::run_imported;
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
    assert!(lost.contains("accelerators forward"));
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
        (network("Switch, Switch", "8, 32768", "50, 50", "1, 1"), "{}", "network.yml:2", "2 to 131072"),
        (network("Switch, Switch", "2, 2", "50, 0.01", "1, 1"), "{}", "network.yml:3", "a NIC has 1 to"),
        (network("Ring, Ring", "2, 2", "50, 50", "1, 1"), "{\n\"collective-optimization\": 1}", "json:2", "be 1"),
        (network("Ring, Ring", "2, 2", "50, 50", "1, 1"), "{\n\"preferred-dataset-splits\": 0}", "json:2", "be 0"),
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
        let sizes = pick(if dimensions == 3 { &["2", "3"] } else { &["2", "3", "4", "5"] }, dimensions);
        let network = network(
            &pick(&["Ring", "FullyConnected", "Switch"], dimensions),
            &sizes,
            pick(&["12.5", "25", "50.0", "100", "200"], dimensions),
            pick(&["0", "90", "936.25", "7000"], dimensions),
        );
        let algorithm = pick(&["ring", "direct", "halvingDoubling", "doubleBinaryTree", "oneRing"], 1);
        let system = format!(r#"{{"all-reduce-implementation": ["{algorithm}"]}}"#);
        let (result, _) =
            import_and_run("random", &network, &system).unwrap_or_else(|error| panic!("{network}\n{error}"));
        let ranks: f64 = sizes.split(", ").map(|size| size.parse::<f64>().unwrap()).product();
        assert_eq!(at(&result, "collectives.0.ranks"), ranks, "{network}");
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

fn system(algorithms: &str, optimization: &str, splits: u32) -> String {
    format!(
        r#"{{"all-reduce-implementation": [{algorithms}], "collective-optimization": "{optimization}",
        "preferred-dataset-splits": {splits}}}"#
    )
}

#[test]
fn collectives_on_three_dimensions_take_the_time_of_astra_sims_phases() {
    const SIZE: f64 = (1 << 30) as f64;
    let network =
        scratch_file("phases/network.yml", network("Switch, Switch, Switch", "4, 8, 2", "93.1, 25, 5", "0, 0, 0"));
    // A rank sends all but its own share of the bytes. The sizes and the rates both count in units of 2^30 bytes.
    let [first, second, third] = [(4.0, 93.1), (8.0, 25.0), (2.0, 5.0)].map(|(ranks, rate)| (1.0 - 1.0 / ranks) / rate);
    let whole = first + second + third;
    let scattered = first + second / 4.0 + third / 32.0;
    let cases = [
        ("all-reduce", "baseline", 1, 2.0 * whole),
        ("all-reduce", "baseline", 4, 2.0 * (whole + 3.0 * third) / 4.0),
        ("all-reduce", "localBWAware", 1, 2.0 * scattered),
        ("all-gather", "baseline", 1, scattered),
        ("all-to-all", "baseline", 1, whole),
    ];
    for (collective, optimization, splits, seconds) in cases {
        let algorithms = if collective == "all-reduce" { r#""ring", "ring", "ring""# } else { r#""direct""# };
        let system = scratch_file("phases/system.json", system(algorithms, optimization, splits));
        let import = flitwise::import(&[&network, &system]).unwrap();
        let result =
            run_imported(&import, &[("workload.collective", collective), ("workload.size", &format!("{SIZE}B"))]);
        // The protocols' overheads add a few percent.
        assert_near(at(&result, "completion_ns"), 1.03 * seconds * 1e9, 0.03);
    }
}

#[test]
fn the_pod_ends_before_the_last_switches_or_where_it_is_full() {
    let cases = [
        (network("Ring, Switch, Switch", "4, 2, 3", "50, 50, 25", "1, 1, 1"), 4, 6),
        (network("Switch, Ring", "4, 3", "50, 50", "1, 1"), 12, 1),
        (network("Switch, Ring", "4, 3", "50, 2", "1, 1"), 4, 3),
        (network("Ring, Ring, Ring", "4, 4, 128", "50, 50, 50", "1, 1, 1"), 16, 128),
        (network("Switch, Switch", "1, 2048", "50, 50", "1, 1"), 1, 2048),
        (
            network("Switch, Switch, Switch, Switch, Switch", "2, 16, 16, 16, 16", "50, 9, 8, 7, 6", "1, 2, 3, 4, 5"),
            2,
            65_536,
        ),
    ];
    for (network, pod_size, pods) in cases {
        let import = flitwise::import(&[scratch_file("split.yml", &network)]).unwrap();
        let scenario: toml::Table = import.to_string().parse().unwrap();
        assert_eq!(scenario["pod"]["accelerators"].as_integer(), Some(pod_size), "{network}");
        let found = scenario.get("cluster").map_or(Some(1), |cluster| cluster["pods"].as_integer());
        assert_eq!(found, Some(pods), "{network}");
    }
}

#[test]
fn each_dimension_keeps_its_algorithm_unless_the_collective_has_one_dimension() {
    let network = network("Switch, Switch", "2, 4", "50, 50", "500, 500");
    let workload = |algorithms: &str| {
        let (result, lost) = import_and_run("lists", &network, &system(algorithms, "baseline", 2)).unwrap();
        (result["scenario"]["workload"].clone(), lost)
    };
    let (listed, _) = workload(r#""direct", "doubleBinaryTree""#);
    assert_eq!(listed["dimension_algorithms"].to_string(), r#"["direct","tree"]"#);
    assert_eq!(listed["phases"], "whole");
    assert_eq!(listed["slices"], 2);
    assert!(workload(r#""ring""#).1.contains("1 algorithm for 2 dimensions"));
    assert_eq!(workload(r#""oneRing""#).0["algorithm"], "ring");
}
