//! A run reports correctly whether the fabric carries its offered load.

use serde_json::{Value, json};

use crate::{FABRICS, assert_near, at, run};

fn assert_not_carried(result: &Value, carried: f64, tolerance: f64) {
    assert_eq!(result["load"]["settled"], false, "{}", result["load"]);
    assert_near(at(result, "load.carried"), carried, tolerance);
    assert_ne!(result["bottleneck"]["kind"], "offered-load");
    assert!(result["bottleneck"]["detail"].as_str().unwrap().contains("is not carried"));
}

#[test]
fn a_load_just_above_what_the_ports_carry_is_not_carried_at_any_count() {
    let saturated = run("workload.pattern=uniform workload.count=100k");
    let capacity = at(&saturated, "goodput_gbps") / 800.0;
    for count in ["10k", "40k"] {
        let result = run(&format!("workload.pattern=uniform workload.load=0.95 workload.count={count}"));
        assert_not_carried(&result, capacity, 0.01);
        assert!(result["warnings"][0].as_str().unwrap().contains("the latencies have not settled"));
    }
}

#[test]
fn an_incast_carries_what_one_port_does_over_its_senders() {
    for fabric in FABRICS {
        let incast = format!("pod.fabric={fabric} workload.pattern=incast workload.count=4000");
        for settings in ["workload.load=0.16", "workload.load=0.5", "workload.load=0.5 fidelity=flow"] {
            let result = run(&format!("{incast} {settings}"));
            let delivered = at(&result, "goodput_gbps") / 800.0;
            assert!((0.75 / 7.0..1.0 / 7.0).contains(&delivered));
            // On Ethernet the senders finish up to a fifth apart, so the whole run's rate is only a guide.
            assert_not_carried(&result, delivered, if fabric.starts_with("eth") { 0.08 } else { 0.02 });
        }
    }
}

#[test]
fn a_load_that_is_carried_is_not_reported_as_an_overload() {
    for (seed, fabric) in FABRICS.into_iter().cycle().take(18).enumerate() {
        let (size, count, load) = [("256B", 3000, 0.6), ("64KiB", 40, 0.5), ("8B", 50, 0.01)][seed / 6];
        for fidelity in ["flit", "flow"] {
            let settings = format!(
                "seed={seed} pod.fabric={fabric} fidelity={fidelity} workload.pattern=uniform workload.size={size} \
                 workload.count={count} workload.load={load}"
            );
            let result = run(&settings);
            assert!(result["load"]["settled"] != false, "{settings}");
            assert!(result["warnings"] == json!([]), "{settings}");
        }
    }
    assert_eq!(run("workload.pattern=uniform workload.load=0.6")["load"]["settled"], true);
}

#[test]
fn each_workload_of_a_mix_is_judged_alone() {
    let result = run("mix.light.load=0.01 mix.light.count=50 mix.light.op=read mix.heavy.pattern=incast \
                      mix.heavy.load=0.3 mix.heavy.count=2000 mix.light.pattern=pair");
    let named =
        |name| result["workloads"].as_array().unwrap().iter().find(|workload| workload["name"] == name).unwrap();
    assert_eq!(named("heavy")["load"]["settled"], false);
    assert!(result["warnings"].to_string().contains("`mix.heavy.load`"));
    assert!(result["load"].is_null());
}

#[test]
fn a_short_or_a_late_overload_is_not_said_to_be_carried() {
    let late = "pod.fabric=sue workload.load=0.8 workload.count=30000 fault.kind=reduced-width \
                fault.accelerator=0 fault.at=75us";
    for settings in ["workload.pattern=incast workload.count=60 workload.load=0.5", late] {
        assert_eq!(run(settings)["load"]["settled"], false, "{settings}");
    }
    let brief = run("pod.fabric=sue workload.load=0.99 workload.count=300");
    assert!(brief["load"]["settled"] != true, "{}", brief["load"]);
    assert!(brief["load"]["carried"] != 0.99, "{}", brief["load"]);
}

#[test]
fn the_latency_drift_of_a_few_large_operations_gives_no_wrong_verdict() {
    for seed in 0..6 {
        let result = run(&format!("seed={seed} workload.load=0.85 workload.size=64KiB workload.count=100"));
        assert_ne!(result["load"]["settled"], false, "seed {seed}");
    }
    assert_ne!(
        run("workload.pattern=incast workload.load=0.2 workload.size=1MiB workload.count=5")["load"]["settled"],
        true
    );
    assert_ne!(run("workload.load=0.96 workload.size=1MiB workload.count=1000")["load"]["settled"], true);
}
