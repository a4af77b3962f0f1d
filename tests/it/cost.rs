//! The bill of materials of a whole system, and what a job's tokens cost on it.

use flitwise::{Options, Scenario, Terms};
use serde_json::Value;

use crate::{assert_near, at, refusal, run, scenario, scratch_file};

/// A small job on two pods.
const JOB: &str = "pod.accelerators=2 cluster.pods=2 workload.kind=transformer workload.layers=1 \
                   workload.tensor_parallel=2 workload.sequence=256";

fn hardware(settings: &str) -> Value {
    let description = flitwise::describe(&scenario(settings)).unwrap_or_else(|error| panic!("{settings}\n{error}"));
    description.to_json()["hardware"].take()
}

/// Adds up a field of the parts whose names start in this way.
fn total(hardware: &Value, name: &str, field: &str) -> f64 {
    let parts = hardware["parts"].as_array().unwrap().iter();
    parts.filter(|part| part["name"].as_str().unwrap().starts_with(name)).map(|part| at(part, field)).sum()
}

#[test]
fn a_superpod_has_the_published_switches_and_the_bill_that_is_worked_out_by_hand() {
    let superpod = hardware("pod.preset=dgx-h100 cluster.pods=128 accelerator.price=30000 accelerator.power=1000");
    let counts = ["NIC", "leaf", "spine", "core", "switch chip"].map(|name| total(&superpod, name, "count"));
    assert_eq!(counts, [1024.0, 32.0, 16.0, 0.0, 512.0]);
    assert_eq!(at(&superpod, "optical_modules"), 4096.0);
    let in_pods = 1024.0 * 30_000.0 + 512.0 * 50_000.0 / 4.0 + 1024.0 * 18.0 * 186.0 / 4.0;
    let between_pods = 1024.0 * 2188.0 + 48.0 * 50_000.0 / 2.0 + 4096.0 * 1000.0 / 2.0;
    assert_near(at(&superpod, "cost_usd"), in_pods + between_pods, 1e-12);
    let watts = 1024.0 * (1000.0 + 18.0 + 25.0) + 512.0 * 913.0 / 4.0 + 48.0 * 913.0 / 2.0 + 4096.0 * 15.0 / 2.0;
    assert_near(at(&superpod, "power_w"), watts, 1e-12);
    assert_near(total(&superpod, "", "cost_usd"), at(&superpod, "cost_usd"), 1e-12);

    // Three tiers of switches with k ports need 2 n / k leaves, as many spines, and half as many core switches.
    let large = hardware("pod.preset=dgx-h100 cluster.pods=2048");
    assert_eq!(["leaf", "spine", "core"].map(|name| total(&large, name, "count")), [512.0, 512.0, 256.0]);
    assert_eq!(at(&large, "optical_modules"), 6.0 * 16_384.0);
}

/// The accelerators' prices were worked back from these figures, so a change to the network's defaults must move them.
#[test]
fn the_presets_add_up_to_the_estimates_of_semianalysis() {
    let estimates = [
        ("dgx-h100", 128, 1.73, 1.30),
        ("dgx-h200", 128, 1.73, 1.41),
        ("dgx-b200", 128, 2.17, 1.95),
        ("gb200-nvl72", 16, 2.10, 2.21),
        ("mi300x", 128, 1.79, 1.12),
        ("mi355x", 128, 2.65, 1.48),
    ];
    for (preset, pods, kilowatts, usd_per_hour) in estimates {
        let system = hardware(&format!("pod.preset={preset} cluster.pods={pods}"));
        let [usd, watts] = ["cost_usd", "power_w"].map(|field| at(&system, field) / at(&system, "accelerators"));
        assert_near(watts / 1000.0, kilowatts, 0.005);
        assert_near(usd / (4.0 * 8766.0) + 0.1 * watts / 1000.0, usd_per_hour, 0.005);
    }
}

#[test]
fn the_medium_follows_the_length_and_the_lanes_unless_the_scenario_sets_it() {
    let cases = [
        ("link.cable=1m", "passive copper", 8.0),
        ("link.cable=2m", "active copper", 8.0),
        ("link.cable=2m ualink.lane_rate=100G link.rate=400G", "passive copper", 8.0),
        ("link.cable=2m pod.fabric=sue", "passive copper", 8.0),
        ("link.cable=5m pod.fabric=sue", "active copper", 8.0),
        ("link.cable=5m", "optical module", 16.0),
        ("link.cable=30m cost.optics=linear-optical", "linear optical module", 16.0),
        ("link.cable=30m link.medium=copper", "active copper", 8.0),
        ("link.cable=1m link.medium=optical", "optical module", 16.0),
        ("pod.preset=gb200-nvl72", "passive copper", 1296.0),
        ("pod.preset=gb200-nvl72 link.cable=30m", "optical module", 2592.0),
        // Two racks need a Clos network in each plane, whose chips are joined by optics.
        ("pod.preset=gb200-nvl72 pod.accelerators=144", "optical module", 2.0 * 144.0 * 18.0),
        ("pod.fabric=sue pod.topology=two-tier pod.leaf_size=4 uplink.cable=30m", "optical module", 16.0),
    ];
    for (settings, part, count) in cases {
        let system = hardware(settings);
        assert_eq!(total(&system, part, "count"), count, "{settings}: {}", system["parts"]);
        assert_eq!(at(&system, "optical_modules"), if part.contains("optical") { count } else { 0.0 }, "{settings}");
    }
}

#[test]
fn more_hardware_costs_more_and_draws_more() {
    let base = "pod.accelerators=16 pod.ports=4 link.rate=400G cluster.pods=64 cluster.oversubscription=2";
    let before = hardware(base);
    let changes = [
        "pod.ports=8",
        "link.rate=800G",
        "link.medium=optical link.cable=1m cost.module_price=2000",
        "switch.radix=8",
        "cluster.nic_rate=800G",
        "cluster.nics_per_accelerator=2",
        "cluster.oversubscription=1",
        "cluster.tiers=3 cluster.block_size=8",
    ];
    for change in changes {
        let after = hardware(&format!("{base} {change}"));
        assert!(["cost_usd", "power_w"].iter().all(|field| at(&after, field) > at(&before, field)), "{change}");
    }
    let single = hardware("pod.accelerators=1 cluster.pods=4");
    assert!(single["parts"].as_array().unwrap().iter().all(|part| part["group"] != "scale-up"));
}

#[test]
fn a_result_whose_copper_is_priced_as_optics_runs_again_to_the_same_bill() {
    let result = run("link.cable=30m workload.count=1");
    let stored = Scenario::load(scratch_file("long-copper.json", result.to_string())).unwrap();
    let again = flitwise::run(&stored, &Options::default()).unwrap().to_json();
    assert_eq!(at(&result, "hardware.optical_modules"), 16.0);
    assert_eq!(again, result);
}

#[test]
fn a_comparison_of_fabrics_neither_lists_nor_moves_a_price() {
    let terms = Terms::default().sensitivity(true);
    let small = scenario("pod.accelerators=2 workload.count=1 link.cable=2m");
    let comparison = flitwise::compare_on(terms, &small, &["ualink", "nvlink"], &Options::default()).unwrap();
    let text = format!("{comparison}{}", comparison.to_json()["sensitivity"]);
    assert!(text.contains("endpoint.latency"));
    assert!(!text.contains("cost.") && !text.contains("accelerator.p"), "{text}");
}

#[test]
fn a_key_that_prices_nothing_draws_a_warning_and_a_bad_value_is_refused() {
    let result = run("workload.count=1 cost.nic_price=1 reliability.repair_hours=1");
    let warnings = result["warnings"].to_string();
    assert!(warnings.contains("cost.nic_price") && warnings.contains("reliability.repair_hours"), "{warnings}");
    assert!(result["economics"].is_null());
    assert!(refusal("accelerator.price=-1").contains("out of range"));
    assert!(refusal(&format!("{JOB} reliability.failure_domain=3")).contains("choose from 1 to 2"));
}

#[test]
fn idle_accelerators_and_pods_are_paid_for_and_stand_in_for_failed_ones() {
    let job = format!("{JOB} workload.data_parallel=2 reliability.spare_pods=0 reliability.switch_failures=0");
    let full = run(&job)["economics"].take();
    for more in ["cluster.pods=3", "cluster.pods=1 pod.accelerators=6 reliability.failure_domain=2"] {
        let larger = run(&format!("{job} {more}"))["economics"].take();
        let waiting = "lost_share.waiting_for_repair";
        assert_eq!(at(&larger, "spare_accelerators"), 2.0);
        assert!(at(&larger, "usd_per_hour") > 1.2 * at(&full, "usd_per_hour"), "{more}");
        assert!(at(&larger, waiting) < 0.01 * at(&full, waiting), "{more}");
    }
}

#[test]
fn the_cost_of_a_token_follows_from_the_bill_the_spares_and_the_useful_share() {
    let result = run(&format!("{JOB} reliability.spare_pods=1 cost.lifetime_years=5 cost.electricity_price=0.2"));
    let kilowatts = 1.5 * at(&result, "hardware.power_w") / 1000.0;
    let usd_per_hour = 1.5 * at(&result, "hardware.cost_usd") / (5.0 * 8766.0) + 0.2 * kilowatts;
    let tokens = at(&result, "job.tokens_per_s") * at(&result, "economics.useful_share");
    let expected = [
        ("usd_per_hour", usd_per_hour),
        ("useful_tokens_per_s", tokens),
        ("tokens_per_usd", 3600.0 * tokens / usd_per_hour),
        ("usd_per_million_tokens", usd_per_hour / (3600.0 * tokens / 1e6)),
        ("tokens_per_joule", tokens / kilowatts / 1000.0),
        ("tokens_per_s_per_kw", tokens / kilowatts),
    ];
    for (field, value) in expected {
        assert_near(at(&result["economics"], field), value, 1e-9);
    }
}
