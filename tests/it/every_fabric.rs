//! What must hold on every fabric.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use crate::{FABRICS, assert_near, at, run, run_unchecked};

/// A small scenario that turns most of the knobs.
fn random_scenario(seed: u64) -> String {
    let mut rng = SplitMix64::seed_from_u64(seed);
    let mut pick = |choices: &str| {
        let choices: Vec<&str> = choices.split('|').collect();
        format!("{} ", choices[rng.next_u64() as usize % choices.len()])
    };
    let mut settings = format!("seed={seed} pod.fabric={} ", FABRICS[seed as usize % FABRICS.len()]);
    for choices in [
        "pod.accelerators=2|pod.accelerators=7|pod.accelerators=5 pod.ports=3|pod.accelerators=4 pod.topology=direct\
         |pod.accelerators=3 pod.topology=direct pod.ports=4 sue.ports_per_instance=2|pod.accelerators=3 pod.ports=2 sue.ports_per_instance=2",
        "link.rate=800Gb/s|link.rate=800Gb/s|link.rate=400Gb/s|link.rate=200Gb/s|link.rate=100Gb/s",
        "link.cable=0m|link.cable=3m|link.cable=11.3m",
        "|switch.latency=301ns|switch.cut_through=false",
        "endpoint.latency=0ns|endpoint.latency=100ns|endpoint.outstanding=3|endpoint.outstanding=70",
        "|ethernet.flow_control=pfc|switch.buffer=16KiB endpoint.buffer=13KiB",
        "|ethernet.packing=false|ethernet.llr=false|sue.pdu_limit=600B",
        "sue.header=ipv4|sue.header=ipv6|sue.header=afh1|sue.window=5KiB|sue.header=afh2-compressed|sue.header=lite",
        "|sue.ordering=unordered|sue.transmit_buffer=1KiB",
        "|ualink.ordering=non-strict|ualink.virtual_channels=3",
        "|ualink.credit_accounts=vc|ualink.credit_accounts=mixed ualink.shared_data_buffers=true",
        "|ualink.address_cache=false|ualink.compress_responses=false|ualink.read_response=single-beat|ualink.upli_credits=32",
        "workload.pattern=pair|workload.pattern=permutation|workload.pattern=uniform|workload.pattern=incast|workload.pattern=all-to-all",
        "workload.op=read workload.size=1000B workload.address=77|workload.op=read workload.size=3B|workload.op=read\
         |workload.size=256B|workload.size=4KiB workload.stride=300KiB|workload.size=333B workload.address=1|workload.size=5B\
         |workload.op=atomic|workload.op=atomic workload.size=2B|workload.op=atomic-no-return workload.size=32B workload.stride=0",
        "workload.count=1|workload.count=150|workload.count=400",
        "||workload.load=0.4|workload.outstanding=5",
        "|||||workload.kind=moe workload.tokens=5 workload.hidden=700 workload.routing=hot",
    ] {
        settings += &pick(choices);
    }
    settings
}

fn without_fidelity(mut result: Value) -> Value {
    result["fidelity"].take();
    result["scenario"]["fidelity"].take();
    result
}

#[test]
fn wire_and_flit_agree_exactly_and_the_bytes_add_up() {
    for settings in (0..300).map(random_scenario) {
        let flit = run(&format!("{settings} fidelity=flit"));
        assert_eq!(
            without_fidelity(run(&format!("{settings} fidelity=wire"))),
            without_fidelity(flit.clone()),
            "{settings}"
        );

        let parts = ["payload", "transaction", "link", "flow_control", "retransmitted", "fec", "idle"];
        let total = at(&flit, "wire_bytes.total");
        assert_eq!(parts.map(|part| at(&flit, &format!("wire_bytes.{part}"))).iter().sum::<f64>(), total);
        let gbps: f64 = flit["scenario"]["link"]["rate"].as_str().unwrap().trim_end_matches("Gb/s").parse().unwrap();
        let ports = at(&flit, "scenario.pod.accelerators") * at(&flit, "scenario.pod.ports");
        assert!((ports * gbps * 1.0625 / 8.0 * at(&flit, "completion_ns") - total).abs() < 1.001, "{settings}");
        assert_eq!(at(&flit, "wire_bytes.payload"), at(&flit, "payload_bytes"), "{settings}");
        assert_eq!(flit["operations"]["issued"], flit["operations"]["completed"]);
    }
}

#[test]
fn they_agree_through_errors_too() {
    let mut replays = 0.0;
    for settings in (300..420).map(random_scenario).filter(|settings| !settings.contains("lite")) {
        let [wire, flit] = ["wire", "flit"]
            .map(|fidelity| without_fidelity(run(&format!("{settings} link.ber=1.4e-3 fidelity={fidelity}"))));
        assert_eq!(wire, flit, "{settings}");
        replays += at(&flit, "counters.replays");
    }
    assert!(replays > 1000.0);
}

#[test]
fn any_number_of_threads_gives_the_same_bytes() {
    for settings in (420..450).map(|seed| format!("{} link.ber=1.2e-3", random_scenario(seed))) {
        let [one, two, three] = [1, 2, 3].map(|threads| run_unchecked(&settings, threads).to_string());
        assert!(one == two && one == three, "{settings}");
    }
}

#[test]
fn the_scenario_in_a_result_reruns_to_the_same_result() {
    for mut result in (450..490).map(|seed| run(&random_scenario(seed))) {
        let scenario = flitwise::Scenario::parse(&toml::to_string(&result["scenario"]).unwrap()).unwrap();
        let mut again = flitwise::run(&scenario, &flitwise::Options::default()).unwrap().to_json();
        // The first run may have warned of keys that it then left out.
        result["warnings"].take();
        again["warnings"].take();
        assert_eq!(result, again);
    }
}

#[test]
fn few_outstanding_transactions_limit_goodput_as_littles_law_says() {
    for (fabric, round_trip) in [("ualink", 896.0), ("sue", 1060.0)] {
        for outstanding in [1, 4, 16] {
            let result = run(&format!(
                "pod.fabric={fabric} pod.accelerators=2 pod.ports=2 workload.size=128B workload.stride=256B endpoint.outstanding={outstanding} workload.count=4000"
            ));
            assert_near(at(&result, "goodput_gbps"), 2.0 * f64::from(outstanding) * 128.0 * 8.0 / round_trip, 0.04);
        }
    }
}

#[test]
fn a_63_to_1_incast_loses_nothing_fills_the_link_and_is_fair() {
    let cases = [
        ("pod.fabric=ualink", 0.948, ""),
        ("pod.fabric=sue ethernet.flow_control=cbfc", 0.91, "buffer_drops"),
        ("pod.fabric=sue ethernet.flow_control=pfc", 0.91, "buffer_drops"),
    ];
    for (fabric, efficiency, drops) in cases {
        // Each sender has four times its switch buffer in flight, so flow control must act.
        let result = run(&format!(
            "{fabric} pod.accelerators=64 workload.pattern=incast workload.count=3000 switch.buffer=128KiB"
        ));
        assert_eq!(at(&result, "operations.completed"), 63.0 * 3000.0);
        assert!(63.0 * at(&result, "goodput_gbps") > efficiency * 800.0 * 0.99, "{fabric}");
        assert!(at(&result, "sender_completion_ns.min") > 0.98 * at(&result, "sender_completion_ns.max"), "{fabric}");
        if !drops.is_empty() {
            assert_eq!(
                [drops, "resent_pdus", "timeouts"].map(|name| at(&result, &format!("counters.{name}"))),
                [0.0; 3]
            );
            assert_eq!(at(&result, "counters.pause_frames") > 0.0, fabric.ends_with("pfc"));
        }
    }
}

#[test]
fn no_time_out_fires_in_a_1023_to_1_incast() {
    let result =
        run("pod.fabric=sue pod.accelerators=1024 workload.pattern=incast workload.size=256KiB workload.count=1");
    assert_eq!(at(&result, "counters.timeouts"), 0.0);
}

#[test]
fn through_thousands_of_replays_everything_is_delivered_once() {
    for fabric in
        ["pod.fabric=ualink", "pod.fabric=sue", "pod.fabric=sue ethernet.flow_control=pfc switch.cut_through=false"]
    {
        let result =
            run(&format!("{fabric} pod.accelerators=4 link.ber=1.2e-3 workload.pattern=uniform workload.count=750000"));
        assert!(at(&result, "counters.replays") > 2000.0, "{fabric}");
        assert_eq!((at(&result, "operations.completed"), at(&result, "payload_bytes")), (3e6, 768e6));
        // More than 15 of 544 symbols wrong, each with probability 1 - (1 - 0.0012)^10.
        assert_near(at(&result, "counters.uncorrectable_codewords") / at(&result, "counters.codewords"), 1.07e-3, 0.1);
    }
}

#[test]
fn a_link_that_loses_everything_ends_the_run_and_says_who_waits() {
    for (fabric, finding) in [("ualink", "accelerator 0, port 0: is down"), ("sue", "accelerator 0, port 0: flushed")] {
        let result =
            run_unchecked(&format!("pod.fabric={fabric} pod.accelerators=2 workload.count=10 link.ber=0.1"), 2);
        assert!(result["problems"].to_string().contains(finding), "{}", result["problems"]);
        assert_eq!(at(&result, "operations.completed"), 0.0);
    }
}
