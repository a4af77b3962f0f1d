//! Comparisons of whole systems on one job.

use std::num::NonZeroU32;

use flitwise::{Options, SearchTerms};
use serde_json::{Value, json};

use crate::search::{SMALL, headline, runs};
use crate::{assert_near, at, run, scenario, scratch_file};

const ALL_REDUCE: &str = "workload.collective=all-reduce workload.algorithm=ring workload.size=2MiB";

fn compare(settings: &str, systems: &[&str], terms: SearchTerms) -> flitwise::SystemComparison {
    let comparison = flitwise::compare_systems(&scenario(settings), systems, terms, &Options::default());
    comparison.unwrap_or_else(|error| panic!("{error}"))
}

/// Writes the file of a system, and returns its path.
fn system(name: &str, text: &str) -> String {
    scratch_file(&format!("systems/{name}.toml"), text).display().to_string()
}

fn sizes(result: &Value) -> Vec<[f64; 3]> {
    let size = |system| ["size.accelerators", "size.pods", "size.pod_size"].map(|path| at(system, path));
    result["systems"].as_array().unwrap().iter().map(size).collect()
}

#[test]
fn each_system_has_the_run_that_its_settings_give_and_the_headline_has_their_ratio() {
    let job = format!("{SMALL} workload.batch=16 cluster.pods=2");
    let older = system("older", "pod.preset = 'dgx-a100'\ncluster.nic_rate = '100G'");
    let result = compare(&job, &[&older, "dgx-h100"], runs(2)).to_json();
    assert_eq!(result["ranking"], json!(["dgx-h100", "older"]));
    for (system, own) in result["systems"].as_array().unwrap().iter().zip(result["runs"].as_array().unwrap()) {
        let settings = system["settings"].as_object().unwrap().iter().map(|(key, value)| format!(" {key}={value}"));
        let again = run(&format!("{job}{}", String::from_iter(settings)));
        for field in ["job", "hardware", "economics"] {
            assert_eq!(again[field], own[field]);
        }
    }
    let ratio = at(&result, "runs.1.job.tokens_per_s") / at(&result, "runs.0.job.tokens_per_s");
    assert!(headline(&result).contains(&format!("{ratio:.1} times as many as older")), "{}", headline(&result));
}

#[test]
fn equal_systems_tie_and_one_on_which_nothing_fits_says_so() {
    let twin = system("twin", "pod.preset = 'dgx-h100'");
    let cramped = system("cramped", "pod.preset = 'dgx-h100'\naccelerator.memory = '1GiB'");
    let job = format!("{SMALL} workload.batch=8 cluster.pods=1");
    let result = compare(&job, &["dgx-h100", &twin, &cramped], runs(1)).to_json();
    assert!(headline(&result).contains("dgx-h100 and twin tie for first place"), "{}", headline(&result));
    assert!(result["runs"][2]["error"].as_str().unwrap().contains("fits in memory"));
    assert_eq!(result["systems"][2]["ranked"], false);
}

#[test]
fn a_system_that_lacks_the_precision_keeps_its_place_and_the_default_size_fills_every_pod() {
    let job = format!("{SMALL} workload.mode=prefill workload.precision=fp4");
    let result = compare(&job, &["dgx-h100", "gb200-nvl72"], runs(1)).to_json();
    assert_eq!(result["systems"][1]["size"], json!({ "accelerators": 144, "pods": 2, "pod_size": 72 }));
    assert!(result["runs"][0]["error"].as_str().unwrap().contains("fp4"));
    assert!(headline(&result).contains("no other system will do"));
}

#[test]
fn sensitivity_finds_the_price_on_which_a_winner_rests() {
    // The systems are equally quick, and one's accelerators cost half as much again.
    let cheap = system("cheap", "pod.preset = 'dgx-h100'\naccelerator.price = 100000");
    let dear = system("dear", "pod.preset = 'dgx-h100'\naccelerator.price = 150000");
    let job = format!("{SMALL} workload.batch=8 cluster.pods=1");
    let result = compare(&job, &[&cheap, &dear], runs(1)).with_sensitivity().unwrap().to_json();
    assert!(headline(&result).contains("cheap makes the most tokens for each dollar"));
    let moves = result["sensitivity"]["moves"].as_array().unwrap();
    let decisive = Vec::from_iter(moves.iter().filter(|change| change["changes"] != json!([])).cloned());
    let changes = json!([{ "criterion": "tokens_per_usd", "systems": ["dear"] }]);
    let key = "accelerator.price";
    let expected = [(2.0, "cheap"), (0.5, "dear")]
        .map(|(factor, system)| json!({ "key": key, "factor": factor, "system": system, "changes": changes }));
    assert_eq!(decisive, expected);
    assert!(moves.len() > 20 && moves.iter().any(|change| change["key"] == "reliability.failure_domain"));

    // With free electricity, the break-even is the ratio of the prices.
    let result = compare(&format!("{job} cost.electricity_price=0"), &[&cheap, &dear], runs(1)).to_json();
    let percent = 100.0 * (at(&result, "systems.1.cost_usd") / at(&result, "systems.0.cost_usd") - 1.0);
    assert!(result["answer"]["findings"].to_string().contains(&format!("until it costs {percent:.0}% more")));
}

#[test]
fn a_headline_says_which_systems_rest_on_assumed_values() {
    let job = format!("{SMALL} workload.batch=8 pod.accelerators=4");
    let result = compare(&job, &["dgx-h100", "helios", "gb200-nvl72"], runs(1)).to_json();
    assert!(
        headline(&result).contains("The speed of helios and gb200-nvl72 rests on assumed values"),
        "{}",
        headline(&result)
    );
    assert!(result["systems"][1]["assumed_keys"].as_array().unwrap().contains(&json!("endpoint.latency")));
}

#[test]
fn a_system_without_software_takes_the_first_profile_and_an_explicit_none_is_named() {
    let terms = SearchTerms::default().accelerators(NonZeroU32::new(4).unwrap());
    let result = compare(ALL_REDUCE, &["sue-64", "dgx-h100"], terms).to_json();
    let alone = run(&format!("{ALL_REDUCE} pod.preset=sue-64 pod.accelerators=4 software.profile=nccl-h100"));
    assert_eq!(result["runs"][0]["completion_ns"], alone["completion_ns"]);
    assert_eq!(result["systems"][0]["settings"]["software.profile"], "nccl-h100");
    assert!(headline(&result).contains("The speed of sue-64 rests on assumed values"));

    let bare = system("no. 2", "pod.preset = 'sue-64'\nsoftware.profile = 'none'");
    let comparison = compare(&format!("{ALL_REDUCE} pod.preset=dgx-2"), &["dgx-h100", &bare], terms);
    assert!(headline(&comparison.to_json()).ends_with("there is no profile on no. 2."));
    let warnings = comparison.warnings().join("\n");
    assert!(warnings.contains("same software") && warnings.contains("`pod.preset` is ignored"), "{warnings}");
    let page = comparison.to_html();
    assert!(page.split("<h1").nth(1).unwrap().split("</h1>").next().unwrap().contains("no. 2"));
}

#[test]
fn a_file_that_no_flags_can_reach_has_settings_that_stand_alone() {
    let own = system("own", "pod.ports = 2");
    let result = compare(&format!("{ALL_REDUCE} pod.preset=dgx-h100"), &[&own], SearchTerms::default()).to_json();
    assert_eq!(result["systems"][0]["stands_alone"], true);
    let settings = result["systems"][0]["settings"].as_object().unwrap();
    let again = run(&Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}"))).join(" "));
    assert_eq!(again["completion_ns"], result["runs"][0]["completion_ns"]);
}

#[test]
fn a_number_of_accelerators_that_would_buy_many_needless_pods_is_refused() {
    // A study that has been stopped finds the sizes, and simulates nothing.
    let stop = flitwise::Stop::default();
    stop.request();
    let pods = |accelerators: u32| {
        let terms = SearchTerms::default().accelerators(NonZeroU32::new(accelerators).unwrap());
        let options = Options::default().stopped_by(&stop);
        let result = flitwise::compare_systems(&scenario(ALL_REDUCE), &["dgx-h100", "gb200-nvl72"], terms, &options);
        result.map(|result| at(&result.to_json(), "systems.1.size.pods")).map_err(|error| error.to_string())
    };
    assert_eq!([64, 128, 256, 512, 1024].map(pods), [1.0, 2.0, 4.0, 8.0, 16.0].map(Ok));
    assert!(pods(1000).unwrap_err().contains("choose 936 or 1008"));
}

#[test]
fn a_lead_in_decode_is_traced_to_the_pods_and_equal_bills_are_named() {
    let job = "workload.model=deepseek-v3 workload.layers=4 workload.mode=decode workload.precision=fp8 \
               workload.batch=1152 workload.tensor_parallel=1 workload.pipeline_parallel=1 workload.expert_parallel=24 \
               accelerator.model=gb200 accelerator.memory=12GiB";
    let terms = runs(1).accelerators(NonZeroU32::new(144).unwrap());
    let answer = compare(job, &["dgx-b200", "gb200-nvl72"], terms).to_json()["answer"].to_string();
    for words in ["24 ranks within one pod", "24 ranks in 3 pods", "nothing for the larger pod", "in fp8", "prefill"] {
        assert!(answer.contains(words), "{words}: {answer}");
    }
    assert!(!answer.contains("no measurement"), "{answer}");
}

#[test]
fn any_workload_is_ranked_by_its_time_on_equally_many_accelerators() {
    let fours = system("fours", "pod.accelerators = 4\ncluster.nic_rate = '10G'");
    let sixes = system("sixes", "pod.accelerators = 6\ncluster.nic_rate = '40G'");
    let fixed = system("fixed", "pod.accelerators = 4\ncluster.pods = 5");
    let terms = SearchTerms::default();
    let result = compare(ALL_REDUCE, &[&fours, &sixes], terms).to_json();
    assert_eq!(sizes(&result), [[12.0, 3.0, 4.0], [12.0, 2.0, 6.0]]);
    assert_eq!(result["ranking"], json!(["sixes", "fours"]));
    let alone = run(&format!("{ALL_REDUCE} pod.accelerators=4 cluster.pods=3 cluster.nic_rate=10G"));
    assert_near(at(&result, "runs.0.completion_ns"), at(&alone, "completion_ns"), 0.0);

    let result = compare(ALL_REDUCE, &[&sixes, &fixed], terms).to_json();
    assert_eq!(sizes(&result), [[20.0, 4.0, 6.0], [20.0, 5.0, 4.0]]);
    assert_eq!(at(&result, "runs.0.hardware.accelerators"), 24.0);
    let comparison = compare(ALL_REDUCE, &[&fours, &fixed], terms.accelerators(NonZeroU32::new(8).unwrap()));
    assert_eq!(sizes(&comparison.to_json()), [[8.0, 2.0, 4.0], [20.0, 5.0, 4.0]]);
    assert!(headline(&comparison.to_json()).contains("on systems of different sizes"));
    assert!(comparison.with_sensitivity().is_err());
}

#[test]
fn files_that_give_the_systems_different_jobs_draw_a_warning_or_are_refused() {
    let job = format!("{SMALL} workload.batch=8 cluster.pods=1");
    let narrow = system("narrow", "pod.preset = 'dgx-h100'\nworkload.precision = 'fp8'");
    assert!(compare(&job, &["dgx-h100", &narrow], runs(1)).warnings()[0].contains("`workload.precision`"));
    let serving = system("serving", "pod.preset = 'dgx-h100'\nworkload.mode = 'decode'");
    for (other, cause) in [(&*serving, "different kinds of workload"), ("h100", "the nearest is `dgx-h100`")] {
        let refused = flitwise::compare_systems(&scenario(&job), &["dgx-h100", other], runs(1), &Options::default());
        assert!(refused.unwrap_err().to_string().contains(cause));
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_refuses_the_flags_of_the_other_comparison_and_protects_a_systems_file() {
    use crate::command_line::flitwise;

    for flags in ["--fabrics sue", "--equal-hardware", "--telemetry ports.csv", "--timeline run.trace"] {
        let command = format!("compare --systems dgx-h100,dgx-b200 {flags}");
        let (status, _, error) = flitwise(&Vec::from_iter(command.split(' ')));
        assert!(status == 2 && error.contains("cannot be used with"), "{error}");
    }
    for flags in ["--accelerators 8", "--max-tpot 1ms", "--runs 2"] {
        let (status, _, error) = flitwise(&Vec::from_iter(["compare"].into_iter().chain(flags.split(' '))));
        assert!(status == 2 && error.contains("--systems"), "{error}");
    }
    let file = system("kept", "pod.ports = 2");
    assert_eq!(flitwise(&["compare", "--systems", &file, "--report", &file]).0, 2);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "pod.ports = 2");
}
