//! Searches for the best layout of a transformer, and for the least value of a key.

use std::num::{NonZeroU32, NonZeroUsize};

use flitwise::{Least, Options, Progress, Search, SearchTerms, Stop};
use serde_json::Value;

use crate::{assert_near, at, run, scenario};

/// A model that is quick to simulate, on two pods of four.
pub const SMALL: &str = "workload.model=llama3-8b workload.layers=4 workload.sequence=1024 workload.vocabulary=8192";
const TWO_PODS: &str = "pod.accelerators=4 cluster.pods=2";
const RING: &str = "workload.collective=all-reduce workload.algorithm=ring workload.size=1GiB";

pub fn runs(count: usize) -> SearchTerms {
    SearchTerms::default().runs(NonZeroUsize::new(count).unwrap())
}

fn search(settings: &str, terms: SearchTerms) -> Search {
    flitwise::search(&scenario(settings), terms, &Options::default()).unwrap_or_else(|error| panic!("{error}"))
}

fn least(settings: &str, least: &Least, terms: SearchTerms) -> Result<Value, String> {
    let found = flitwise::search_least(&scenario(settings), least, terms, &Options::default());
    found.map(|search| search.to_json()).map_err(|error| error.to_string())
}

/// Runs a scenario with the settings that a search of it has printed.
fn repeat(settings: &str, search: &Search) -> Value {
    let chosen = search.settings().into_iter().map(|(key, value)| format!(" {key}={value}"));
    run(&format!("{settings}{}", String::from_iter(chosen)))
}

pub fn headline(result: &Value) -> &str {
    result["answer"]["headline"].as_str().unwrap()
}

#[test]
fn a_few_runs_find_the_layout_that_running_them_all_finds() {
    // The memory rules out the layouts that hold the whole model, and the NICs punish those that send much.
    let job = format!(
        "{SMALL} {TWO_PODS} workload.batch=8 cluster.nic_rate=50G accelerator.memory=9GiB workload.schedule=1f1b \
         workload.virtual_stages=1"
    );
    let mut layouts = Vec::new();
    for (tensor, pipeline) in [(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (4, 1), (4, 2), (8, 1)] {
        for rest in ["2 workload.sharding=optimizer", "2 workload.sharding=full"] {
            layouts.push(format!(
                "workload.tensor_parallel={tensor} workload.pipeline_parallel={pipeline} workload.micro_batch={rest}"
            ));
        }
    }
    let step = |layout: &String| flitwise::run(&scenario(&format!("{job} {layout}")), &Options::default()).ok();
    let steps = Vec::from_iter(layouts.iter().filter_map(step).map(|run| at(&run.to_json(), "job.step_ns")));
    let quickest = steps.iter().copied().fold(f64::MAX, f64::min);
    assert!(steps.len() < layouts.len() && steps.iter().any(|&step| step > 2.0 * quickest), "{steps:?}");

    let found = search(&job, runs(8));
    let result = found.to_json();
    assert!(at(&result, "run.job.step_ns") <= 1.005 * quickest, "{found}\n{steps:?}");
    assert!(at(&result, "systems.0.layouts.too_large") > 0.0);
    assert!(result["systems"][0]["layouts"]["trials"].as_array().unwrap().len() <= 8);
    assert_eq!(repeat(&job, &found)["job"], result["run"]["job"]);
    assert_eq!(found.warnings(), [""; 0]);
}

#[test]
fn every_layout_keeps_the_users_keys_and_one_batch_whatever_the_threads() {
    let job = scenario(&format!("{SMALL} {TWO_PODS} workload.sequence=65536 workload.tensor_parallel=2"));
    let [one, three] = [1, 3].map(|threads| {
        let options = Options::default().threads(NonZeroUsize::new(threads).unwrap());
        flitwise::search(&job, runs(4), &options).unwrap().to_json()
    });
    assert_eq!(one, three);
    for trial in one["systems"][0]["layouts"]["trials"].as_array().unwrap() {
        assert_eq!(at(trial, "job.layout.tensor_parallel"), 2.0);
        assert_eq!(at(trial, "job.tokens"), f64::from(4 << 20));
    }
    assert!(one["answer"]["notes"][0].as_str().unwrap().contains("every layout takes 64 sequences"));
}

#[test]
fn decode_takes_the_largest_batch_within_the_limit_and_draws_its_curve_up_to_the_memory() {
    let job = format!("{SMALL} workload.mode=decode pod.accelerators=2 workload.tensor_parallel=2");
    let found = search(&job, runs(8).max_tpot("2ms").unwrap());
    let result = found.to_json();
    assert_eq!(repeat(&job, &found)["job"], result["run"]["job"]);
    assert!(at(&result, "run.job.step_ns") <= 2e6 && headline(&result).contains("up to 2 ms a token"));
    let with_batch = |batch: f64| format!("{job} workload.batch={}", batch.ceil());
    assert!(at(&run(&with_batch(1.03 * at(&result, "run.job.layout.batch"))), "job.step_ns") > 2e6);

    let curve = result["systems"][0]["layouts"]["curve"].as_array().unwrap();
    assert!(curve.len() > 5 && curve.is_sorted_by(|a, b| at(a, "job.step_ns") <= at(b, "job.step_ns")));
    let beyond = scenario(&with_batch(at(curve.last().unwrap(), "job.layout.batch") + 1.0));
    assert!(flitwise::describe(&beyond).unwrap_err().to_string().contains("KV cache"));

    let too_slow = search(&job, runs(1).max_tpot("1us").unwrap()).to_json();
    assert!(headline(&too_slow).contains("no layout that was simulated is quick enough"));
    assert_eq!(too_slow["systems"][0]["ranked"], false);
}

#[test]
fn groups_stay_within_pods_and_the_idle_accelerators_are_paid_for() {
    let job = format!("{SMALL} pod.accelerators=6 cluster.pods=2 cluster.nic_rate=10G");
    let layout = "workload.batch=4 workload.tensor_parallel=4 workload.pipeline_parallel=2";
    let found = search(&format!("{job} {layout}"), runs(4));
    let result = found.to_json();
    assert!(found.to_string().contains("counts only the 8 accelerators in use"), "{found}");
    assert_eq!(result["settings"]["pod.accelerators"], 4);
    let whole = flitwise::describe(&scenario(&format!("{job} {layout}"))).unwrap().to_json();
    assert_eq!(result["run"]["hardware"], whole["hardware"]);
    assert_eq!(at(&result, "run.economics.spare_accelerators"), 4.0);
    assert_near(
        at(&result, "systems.0.tokens_per_s_per_accelerator"),
        at(&result, "run.job.tokens_per_s") / 12.0,
        1e-9,
    );
}

#[test]
fn the_least_nic_rate_is_the_one_that_the_bandwidth_of_a_ring_predicts() {
    // The NICs are the bottleneck, so the performance is in proportion to their rate.
    let rates = Least::new("cluster.nic_rate").among(&["80G", "10G", "40G", "20G"]).keeping(0.45);
    let result = least(&format!("{RING} {TWO_PODS}"), &rates, SearchTerms::default()).unwrap();
    assert_eq!(result["settings"]["cluster.nic_rate"], "40G");
    for (index, share) in [0.125, 0.25, 0.5, 1.0].into_iter().enumerate() {
        assert_near(at(&result, &format!("least.shares.{index}")), share, 0.02);
    }
    assert!(result["answer"]["findings"][0].as_str().unwrap().contains("still rises at the largest"));
}

#[test]
fn a_larger_value_that_is_worse_is_found_and_named() {
    let latencies = Least::new("switch.latency").among(&["200ns", "5us"]);
    let result = least("workload.count=1", &latencies, SearchTerms::default()).unwrap();
    assert_eq!(result["least"]["least"], 0);
    assert!(result["answer"]["findings"][0].as_str().unwrap().contains("falls short again with 5us"));
}

#[test]
fn smaller_pods_keep_the_accelerators_and_get_their_own_layouts() {
    let job = format!("{SMALL} workload.batch=8 pod.accelerators=8 cluster.nic_rate=10G");
    let result = least(&job, &Least::new("pod.accelerators").among(&["2", "8"]), runs(2)).unwrap();
    assert_eq!(result["systems"][0]["size"], serde_json::json!({ "accelerators": 8, "pods": 4, "pod_size": 2 }));
    assert_eq!(result["settings"]["pod.accelerators"], 8);
    assert!(result["answer"]["findings"][1].as_str().unwrap().contains("less on"));
}

#[test]
fn the_least_pod_is_sought_among_all_the_divisors_unless_values_are_listed() {
    // The NICs are slow, and larger pods send less through them. The sizes that are tried first do not include 12.
    let ring = "workload.collective=all-reduce workload.size=64MiB pod.accelerators=24 pod.ports=1 cluster.nic_rate=1G \
                cluster.pods=2 pod.preset=gb200-nvl72";
    let sizes = Least::new("pod.accelerators");
    let all = least(ring, &sizes.clone().among(&["4", "6", "8", "12", "16", "24"]), SearchTerms::default()).unwrap();
    assert!(headline(&all).contains("of the values tried"));
    let found = least(ring, &sizes.keeping(0.999 * at(&all, "least.shares.3")), SearchTerms::default()).unwrap();
    assert_eq!(found["settings"]["pod.accelerators"], 12, "{}", found["least"]);
    assert!(!headline(&found).contains("of the values tried"));
}

#[test]
fn a_key_that_a_job_does_not_use_is_refused_before_any_run() {
    let never = |_: &Progress| panic!("something was simulated");
    let options = Options::default().on_progress(&never);
    let refused = flitwise::search_least(&scenario(SMALL), &Least::new("cluster.nic_rate"), runs(1), &options);
    assert!(refused.unwrap_err().to_string().contains("has no effect"));
}

#[test]
fn the_simplest_of_tied_layouts_wins() {
    // With such slow arithmetic no communication counts, and so all layouts without a bubble are tied.
    let job = format!("{SMALL} pod.accelerators=2 workload.batch=2 workload.sequence=2048 accelerator.bf16_tflops=1");
    let result = search(&job, runs(8)).to_json();
    assert!(result["answer"]["findings"][0].as_str().unwrap().contains("as good to within 0.5%"));
    assert_eq!(at(&result, "run.job.layout.data_parallel"), 2.0);
    assert_eq!(result["settings"]["workload.sharding"], "optimizer");
    assert_eq!(result["run"]["job"], result["systems"][0]["layouts"]["trials"][0]["job"]);
}

#[test]
fn a_stopped_search_says_so_and_names_no_least_value() {
    let stop = Stop::default();
    let at_once = |_: &Progress| stop.request();
    let options = Options::default().on_progress(&at_once).stopped_by(&stop);
    let job = scenario(&format!("{SMALL} {TWO_PODS}"));
    let found = flitwise::search_least(&job, &Least::new("cluster.nic_rate"), runs(4), &options).unwrap();
    assert!(found.run().is_none() && found.to_string().starts_with("PARTIAL"));
    let found = flitwise::search(&job, runs(4), &options).unwrap();
    assert!(found.run().is_none() && found.to_json()["partial"] == true && found.to_html().contains("was stopped"));
}

#[test]
fn bad_questions_are_refused_with_their_cause() {
    let terms = SearchTerms::default();
    let on = |accelerators| terms.accelerators(NonZeroU32::new(accelerators).unwrap());
    for (settings, terms, cause) in [
        ("workload.count=1".into(), terms, "only a transformer"),
        ("workload.model=llama3-405b".into(), terms, "fits in memory"),
        (format!("{SMALL} workload.tensor_parallel=3"), terms, "3 does not divide"),
        (format!("{SMALL} workload.tensor_parallel=0"), terms, "out of range"),
        (format!("{SMALL} workload.batch=8 workload.micro_batch=3"), terms, "not whole micro-batches of 3"),
        (format!("{SMALL} workload.batch=0"), terms, "out of range"),
        (format!("{SMALL} workload.batch={}", i64::MAX), terms, "out of range"),
        (format!("{SMALL} workload.micro_batch=0"), terms, "out of range"),
        (SMALL.into(), terms.max_tpot("1ms").unwrap(), "is no decode"),
        (SMALL.into(), on(11), "choose 8 or 16 accelerators"),
    ] {
        let error = flitwise::search(&scenario(&settings), terms, &Options::default()).unwrap_err().to_string();
        assert!(error.contains(cause), "{settings}: {error}");
    }
    for (question, terms, cause) in [
        (Least::new("link.rat"), terms, "the nearest known key is `link.rate`"),
        (Least::new("link.cable"), terms, "no values to try by default"),
        (Least::new("pod.fabric").among(&["sue", "nvlink"]), terms, "have no order"),
        (Least::new("link.rate").among(&["400G", "50GB/s"]), terms, "only one value"),
        (Least::new("link.rate").keeping(95.0), terms, "a share cannot be 95"),
        (Least::new("cluster.nic_rate"), terms, "has no effect"),
        (Least::new("cost.nic_price").among(&["1", "2"]), terms, "changes no performance"),
        (Least::new("pod.ports"), runs(2), "only a transformer has layouts"),
    ] {
        let error = least("workload.count=1", &question, terms).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
