//! Links that differ in their rate, their cable or their medium.

use flitwise::{Options, Scenario};
use serde_json::Value;

use crate::{FABRICS, assert_near, at, refusal, run, run_unchecked, scenario, scratch_file};

/// UALink allows no links between switches.
const FABRICS_WITH_TWO_TIERS: [&str; 4] = ["nvlink", "sue", "eth-x", "ethlink"];

const ONE_READ: &str = "workload.pattern=pair workload.op=read workload.size=64B workload.count=1";
/// Two accelerators, each on a leaf of its own, with a spine between the leaves.
const ACROSS_A_SPINE: &str = "pod.accelerators=2 pod.topology=two-tier pod.leaf_size=1";

const COPPER_NS_PER_METRE: f64 = 4.6;
const FIBRE_NS_PER_METRE: f64 = 4.96;
const OPTICAL_MODULES_NS: f64 = 100.0;
/// A transaction may wait for the next flit to start, which takes up to this long over a round trip.
const FLIT_WAIT_NS: f64 = 26.0;

/// Checks that one run's lone read takes `extra_ns` longer than another's, and that all of that is time on the links.
#[track_caller]
fn assert_slower_on_links(near: &Value, far: &Value, extra_ns: f64) {
    let growth = |path: &str| at(far, path) - at(near, path);
    assert!((growth("latency_ns.max") - extra_ns).abs() <= FLIT_WAIT_NS, "{}", growth("latency_ns.max"));
    assert_near(growth("latency_split_ns.mean.link_and_fec"), extra_ns, 1e-9);
}

#[test]
fn one_long_cable_delays_only_the_accelerator_on_it() {
    for fabric in FABRICS {
        let read = |cables: [u32; 3]| {
            let links =
                format!("0~to~s0~cable={}m,1~to~s0~cable={}m,2~to~s0~cable={}m", cables[0], cables[1], cables[2]);
            run(&format!("pod.fabric={fabric} pod.links={links} {ONE_READ}"))
        };
        // The read goes from accelerator 0 to accelerator 1, and crosses each of their cables twice.
        let short = read([1, 1, 1]);
        assert_slower_on_links(&short, &read([1, 41, 1]), 2.0 * 40.0 * COPPER_NS_PER_METRE);
        assert_slower_on_links(&short, &read([21, 1, 1]), 2.0 * 20.0 * COPPER_NS_PER_METRE);
        assert_eq!(read([1, 1, 41])["latency_ns"], short["latency_ns"], "{fabric}");
    }
}

#[test]
fn fibre_to_the_spine_adds_its_four_crossings_to_a_round_trip() {
    for fabric in FABRICS_WITH_TWO_TIERS {
        for fidelity in ["flit", "flow"] {
            let pod = format!("pod.fabric={fabric} fidelity={fidelity} {ACROSS_A_SPINE} link.cable=1m {ONE_READ}");
            let copper = run(&pod);
            let fibre = run(&format!("{pod} uplink.cable=30m uplink.medium=optical"));
            let extra_ns = 4.0 * (30.0 * FIBRE_NS_PER_METRE + OPTICAL_MODULES_NS - COPPER_NS_PER_METRE);
            assert_near(at(&fibre, "completion_ns") - at(&copper, "completion_ns"), extra_ns, 0.01);
            if fidelity == "flit" {
                assert_slower_on_links(&copper, &fibre, extra_ns);
            }
        }
    }
}

#[test]
fn a_class_that_every_link_has_is_the_same_as_setting_link() {
    for fabric in FABRICS {
        let traffic = format!("pod.fabric={fabric} workload.pattern=uniform workload.count=100");
        let mut by_keys =
            run(&format!("{traffic} pod.links=0-3~to~s0 link.rate=400G link.cable=20m link.medium=optical"));
        let mut by_entry = run(&format!("{traffic} pod.links=0-3~to~s0~rate=400G~cable=20m~medium=optical"));
        by_keys["scenario"].take();
        by_entry["scenario"].take();
        assert_eq!(by_entry, by_keys, "{fabric}");
    }
}

#[test]
fn a_stream_runs_at_the_rate_of_its_slowest_link_at_flit_and_at_flow() {
    let stream = "workload.pattern=pair workload.size=1MiB workload.count=4 link.rate=400G";
    for fabric in FABRICS {
        let goodput = |fidelity: &str, links: &str| {
            at(&run(&format!("pod.fabric={fabric} fidelity={fidelity} pod.links={links} {stream}")), "goodput_gbps")
        };
        let all_slow = goodput("flit", "0-1~to~s0");
        // NVLink builds a faster port of more links, and a pair uses as many as the slower of the two has.
        let mut pods = vec!["0~to~s0~rate=800G,1~to~s0", "0~to~s0,1~to~s0~rate=800G"];
        if fabric != "nvlink" && FABRICS_WITH_TWO_TIERS.contains(&fabric) {
            pods.push("0~to~s0~rate=800G,1~to~s1~rate=800G,s0~to~s1");
        }
        for links in pods {
            assert_near(goodput("flit", links), all_slow, 0.03);
            assert_near(goodput("flow", links), all_slow, 0.05);
        }
    }
}

#[test]
fn flows_share_an_uplink_by_its_own_rate() {
    // Four accelerators on one leaf each send to one on the other leaf, over a single link between the leaves.
    let pod = "pod.links=0-3~to~s0,4-7~to~s1,s0~to~s1 link.rate=400G workload.size=256KiB workload.count=4";
    for fabric in ["sue", "eth-x", "ethlink"] {
        let time = |fidelity: &str, rate: &str| {
            at(&run(&format!("pod.fabric={fabric} fidelity={fidelity} {pod} uplink.rate={rate}")), "completion_ns")
        };
        let slow = time("flit", "200G");
        let fast = time("flit", "800G");
        assert_near(slow / fast, 4.0, 0.08);
        assert_near(time("flow", "200G"), slow, 0.08);
        assert_near(time("flow", "800G"), fast, 0.08);
    }
}

#[test]
fn a_switch_does_not_cut_through_from_a_slow_link_to_a_fast_one() {
    let write = "pod.fabric=sue workload.pattern=pair workload.size=256B workload.count=1";
    let delivery = |links: &str, more: &str| at(&run(&format!("{write} pod.links={links} {more}")), "delivery_ns.max");
    // At 100 Gb/s, the 256 B alone take 20.5 ns.
    let saved = |links| delivery(links, "switch.cut_through=false") - delivery(links, "");
    assert!(saved("0~to~s0~rate=100G,1~to~s0~rate=100G") > 20.0);
    assert!(saved("0~to~s0~rate=100G,1~to~s0~rate=800G").abs() < 2.0);
}

#[test]
fn headroom_follows_each_link_so_that_a_long_uplink_loses_nothing() {
    let incast = "pod.fabric=sue pod.links=0-1~to~s0,2-5~to~s1,s0~to~s1 uplink.cable=500m ethernet.flow_control=pfc \
                  workload.pattern=incast workload.size=256KiB workload.count=8 link.rate=100G uplink.rate=400G \
                  endpoint.outstanding=8192 switch.buffer=2MiB sue.window=2MiB";
    let sized = run(incast);
    assert!(at(&sized, "counters.pause_frames") > 0.0);
    assert_eq!(at(&sized, "counters.buffer_drops"), 0.0);

    // The headroom that suits the accelerators' short links is too little for the uplink.
    let short =
        flitwise::describe(&scenario("pod.fabric=sue ethernet.flow_control=pfc link.rate=100G")).unwrap().to_json();
    let headroom = short["scenario"]["ethernet"]["pfc_headroom"].as_str().unwrap();
    let too_little = run_unchecked(&format!("{incast} ethernet.pfc_headroom={headroom}"), 1);
    assert!(at(&too_little, "counters.buffer_drops") > 0.0);
    assert!(too_little["warnings"].to_string().contains("on the links of 400Gb/s over 500m of copper"));
}

#[test]
fn a_result_with_unlike_links_runs_again_to_the_same_figures() {
    for fabric in FABRICS_WITH_TWO_TIERS {
        let first = run(&format!(
            "pod.fabric={fabric} pod.accelerators=4 pod.topology=two-tier link.rate=400G link.ber=1e-3 \
             uplink.rate=800G uplink.cable=200m uplink.medium=optical workload.pattern=uniform workload.count=200"
        ));
        assert!(first["assumptions"].to_string().contains("`switch.buffer` follows each link"), "{fabric}");
        let stored = scratch_file(&format!("link-classes/{fabric}.json"), first.to_string());
        let again = flitwise::run(&Scenario::load(stored).unwrap(), &Options::default()).unwrap();
        assert_eq!(again.to_json(), first, "{fabric}");
    }
}

#[test]
fn unlike_links_with_a_fault_give_one_result_at_wire_and_flit_and_on_any_threads() {
    for fabric in FABRICS {
        let trunk = if FABRICS_WITH_TWO_TIERS.contains(&fabric) { "s1~x2,s0~to~s1~x4~cable=60m" } else { "s0~x2" };
        let settings = format!(
            "pod.fabric={fabric} link.rate=400G pod.links=0~to~s0~x2~cable=1m,1~to~s0~x2~cable=25m,2-3~to~{trunk} \
             workload.pattern=uniform workload.count=300 management.recovery_delay=10us \
             fault.kind=link-down fault.accelerator=1 fault.at=500ns fault.until=3us"
        );
        let figures = |fidelity: &str, threads| {
            let mut result = run_unchecked(&format!("{settings} fidelity={fidelity}"), threads);
            assert_eq!(result["problems"], serde_json::json!([]), "{fabric}");
            ["completion_ns", "latency_ns", "operations", "wire_bytes"].map(|field| result[field].take())
        };
        assert_eq!(figures("flit", 3), figures("flit", 1), "{fabric}");
        assert_eq!(figures("wire", 1), figures("flit", 1), "{fabric}");
    }
}

#[test]
fn the_bytes_on_the_wire_count_each_port_at_its_own_rate() {
    let result = run("pod.fabric=sue pod.links=0~to~s0~rate=100G,1~to~s0~rate=400G workload.count=1000");
    let net_bytes = at(&result, "wire_bytes.total") - at(&result, "wire_bytes.fec");
    assert_near(net_bytes, (100.0 + 400.0) / 8.0 * at(&result, "completion_ns"), 1e-4);
}

#[test]
fn explain_accounts_for_each_hop_by_its_own_link() {
    for fabric in ["sue", "eth-x", "ethlink"] {
        let pod = format!(
            "pod.fabric={fabric} {ACROSS_A_SPINE} link.rate=200G link.cable=1m uplink.rate=800G uplink.cable=10m"
        );
        let explanation = flitwise::explain(&scenario(&pod)).unwrap().to_json();
        assert_eq!(explanation["problems"], serde_json::json!([]), "{fabric}");
        let steps = explanation["steps"].as_array().unwrap().iter();
        let cables = steps.filter(|step| step["what"].as_str().unwrap().starts_with("the cable"));
        let times: Vec<f64> = cables.map(|step| at(step, "duration_ns")).collect();
        assert_eq!(times, [4.6, 46.0, 46.0, 4.6, 4.6, 46.0, 46.0, 4.6], "{fabric}");
    }
}

#[test]
fn a_mistake_in_a_class_of_link_names_its_key_and_its_cause() {
    let two_tier = "pod.fabric=sue pod.topology=two-tier";
    for (settings, expected) in [
        (format!("{two_tier} uplink.rate=300G"), "`uplink.rate`: Ethernet has no 300Gb/s port"),
        ("pod.links=0~to~s0,1~to~s0~rate=300G".into(), "`pod.links`: UALink 200G has no 300Gb/s port"),
        ("pod.links=0-1~to~s0~cable=30".into(), "entry 1, \"0-1 to s0 cable=30\": `cable=30`"),
        ("pod.links=0-1~to~s0~cable=2000m".into(), "is out of range"),
        ("pod.links=0-1~to~s0~length=3m".into(), "a link has no `length` of its own"),
        ("pod.links=0-1~to~s0~cable=3m~cable=4m".into(), "`cable` is given twice"),
        ("pod.links=0-1~to~s0~cable=3m~x2".into(), "put the count first"),
        ("pod.links=0-1~to~s0~module_latency=5ns".into(), "copper has no optical modules"),
        ("pod.fabric=nvlink pod.links=0-1~to~s0,0-1~to~s1~rate=400G".into(), "ports of unequal rates"),
        ("pod.fabric=sue sue.ports_per_instance=2 pod.links=0-1~to~s0,0-1~to~s0~cable=9m".into(), "runs of 1"),
    ] {
        let message = refusal(&settings);
        assert!(message.contains(expected), "{settings}\n{message}");
    }
}

#[test]
fn uplink_keys_draw_a_warning_in_a_pod_with_no_links_between_switches() {
    let result = run("uplink.cable=30m workload.count=1");
    assert!(result["warnings"].to_string().contains("`uplink.cable` is ignored"));
}

#[test]
fn a_key_that_every_entry_overrides_draws_a_warning() {
    let warnings =
        |links: &str| run(&format!("pod.links={links} link.rate=400G workload.count=1"))["warnings"].to_string();
    assert!(warnings("0-1~to~s0~rate=200G").contains("`link.rate` is ignored"));
    assert_eq!(warnings("0~to~s0~rate=200G,1~to~s0"), "[]");
}

#[test]
fn a_small_read_at_flow_takes_the_one_path_that_it_takes_at_flit() {
    let reads = "pod.links=0-3~to~s0,0-3~to~s1~cable=500m workload.op=read workload.size=64B workload.count=48 \
                 workload.outstanding=1";
    for fabric in ["ualink", "sue"] {
        let time =
            |fidelity: &str| at(&run(&format!("pod.fabric={fabric} fidelity={fidelity} {reads}")), "completion_ns");
        assert_near(time("flow"), time("flit"), 0.02);
    }
}

#[test]
fn a_collective_and_a_comparison_do_not_depend_on_which_accelerators_are_the_fast_ones() {
    let pods = ["0-1~to~s0~x2~rate=800G,2-3~to~s0~x2~rate=200G", "0-1~to~s0~x2~rate=200G,2-3~to~s0~x2~rate=800G"];
    let all_reduce =
        |links| run(&format!("pod.fabric=sue pod.links={links} workload.collective=all-reduce workload.size=64KiB"));
    let [first, second] = pods.map(all_reduce);
    assert_eq!(first["collectives"][0]["algorithm"].as_str().unwrap(), second["collectives"][0]["algorithm"]);
    assert_near(at(&first, "completion_ns"), at(&second, "completion_ns"), 0.02);

    let [first, second] = pods.map(|links| {
        let reads = scenario(&format!("pod.links={links} workload.op=read workload.size=64B workload.count=1"));
        let terms = flitwise::Terms::default().equal_hardware(true);
        let comparison =
            flitwise::compare_on(terms, &reads, &["ualink", "ualink-128g", "sue"], &Options::default()).unwrap();
        assert!(comparison.warnings().iter().any(|warning| warning.contains("leaves them as they are")));
        comparison.to_json()
    });
    for run in 0..3 {
        let path = format!("runs.{run}.latency_ns.mean");
        assert_near(at(&first, &path), at(&second, &path), 0.01);
    }
}

#[test]
fn chips_are_counted_at_the_rate_of_their_links() {
    let hardware = |settings: &str| run(&format!("pod.fabric=sue workload.count=1 {settings}"))["hardware"].take();
    assert_eq!(hardware("pod.links=0-127~to~s0~rate=1600G"), hardware("pod.links=0-127~to~s0 link.rate=1600G"));
}
