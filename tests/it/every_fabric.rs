//! Properties that must hold on every fabric.
//!
//! A property that is checked on random scenarios has two tests. One runs a sample of the seeds, and the other, which
//! is ignored because it is slow, runs the rest.

use std::collections::BTreeMap;
use std::ops::Range;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use crate::{FABRICS, assert_near, at, run, run_text, run_unchecked};

/// Draws a small scenario that varies most keys. In each string, `|` separates the choices.
fn random_scenario(seed: u64) -> String {
    let mut rng = SplitMix64::seed_from_u64(seed);
    let fabric = FABRICS[seed as usize % FABRICS.len()];
    let mut pick = |choices: &str| {
        let choices: Vec<&str> = choices.split('|').collect();
        format!("{} ", choices[rng.next_u64() as usize % choices.len()])
    };
    let stacks = "sue.ports_per_instance=2 ethlink.ports_per_stack=2 eth-x.ports_per_die=2";
    let mut pods = format!(
        "pod.accelerators=2|pod.accelerators=7|pod.accelerators=5 pod.ports=3 ethlink.ports_per_stack=3\
         |pod.accelerators=4 pod.topology=direct|pod.accelerators=3 pod.topology=direct pod.ports=4 {stacks}\
         |pod.accelerators=3 pod.ports=2 {stacks}|pod.accelerators=3 pod.memory_nodes=2\
         |pod.links=0-3~to~s0~x2,3~to~s0~x4,0~to~1~x2 {stacks}|pod.links=0-2~to~s0,1-3~to~s1~x3,0~to~3"
    );
    if !fabric.starts_with("ualink") {
        pods += "|pod.accelerators=7 pod.topology=two-tier pod.leaf_size=3 pod.uplinks=2 ethernet.ecn_min=1kB\
                 |pod.links=0-1~to~s0~x2,2-4~to~s1~x2,s0~to~s1~x4";
    }
    let fabric_specific: &[&str] = match fabric {
        "nvlink" => &[
            "|nvlink.confirm=flush",
            "||nvlink.replay_buffer=40|nvlink.replay_buffer=4096",
            "||link.rate=400G nvlink.generation=3|link.rate=160G link.fec=rs544",
        ],
        "sue" => &[
            "sue.header=ipv4|sue.header=ipv6|sue.header=afh1|sue.window=5KiB|sue.header=afh2-compressed\
             |sue.header=lite|sue.header=esun",
            "|sue.ordering=unordered|sue.transmit_buffer=1KiB|sue.pdu_limit=600B",
            "||sue.command_size=10B sue.response_size=6B|sue.header_size=70B",
        ],
        "eth-x" => &[
            "|eth-x.header=vlan-pri|eth-x.header=ip|eth-x.flow_entropy=true|eth-x.header_size=40B",
            "|eth-x.beat=32B|eth-x.pdu_limit=150B|eth-x.burst=512B eth-x.pdu_limit=4KiB",
            "|eth-x.axi_ids=3|eth-x.write_credits=2 \
             eth-x.read_credits=5|eth-x.ucie_rate=90G|eth-x.transmit_buffer=1KiB",
        ],
        "ethlink" => &["|ethlink.pdu_limit=600B|ethlink.window=5KiB|ethlink.command_size=11B ethlink.header_size=19B"],
        _ => &[
            "|ualink.ordering=non-strict|ualink.virtual_channels=3",
            "|ualink.credit_accounts=vc|ualink.credit_accounts=mixed ualink.shared_data_buffers=true",
            "|ualink.address_cache=false|ualink.compress_responses=false|ualink.read_response=single-beat\
             |ualink.upli_credits=32",
            "||ualink-128g.clocking=independent|ualink-128g.lane_rate=32GT/s",
        ],
    };
    let common = [
        pods.as_str(),
        if fabric == "nvlink" {
            "|link.rate=400G|link.rate=200G"
        } else {
            "||link.rate=400G|link.rate=200G|link.rate=100G"
        },
        "link.cable=0m|link.cable=3m|link.cable=11.3m|link.medium=optical",
        "|switch.latency=301ns|switch.cut_through=false",
        "endpoint.latency=0ns|endpoint.latency=100ns|endpoint.outstanding=3|endpoint.outstanding=70",
        "|ethernet.flow_control=pfc switch.buffer=2MiB endpoint.buffer=2MiB|switch.buffer=32KiB endpoint.buffer=29KiB",
        "|ethernet.packing=false|ethernet.llr=false|ethernet.packing_wait=30ns",
        "workload.pattern=pair|workload.pattern=permutation|workload.pattern=uniform|workload.pattern=incast\
         |workload.pattern=all-to-all",
        "workload.op=read workload.size=1000B workload.address=77|workload.op=read workload.size=3B|workload.op=read\
         |workload.size=256B|workload.size=5kB workload.stride=300KiB|workload.size=333B \
         workload.address=1|workload.size=5B\
         |workload.op=atomic|workload.op=atomic workload.size=2B|workload.op=atomic-no-return workload.size=32B \
         workload.stride=0\
         |workload.op=message|workload.op=write-immediate workload.size=900B",
        "|||workload.engine=cores|workload.engine=copy|workload.engine=control",
        "workload.count=1|workload.count=150|workload.count=400",
        "||workload.load=0.4|workload.outstanding=5",
        "|||||workload.kind=moe workload.tokens=5 workload.hidden=700 workload.routing=hot",
    ];
    let settings: String = common.iter().chain(fabric_specific).map(|choices| pick(choices)).collect();
    let has_links_between_switches = settings.contains("two-tier") || settings.contains("s0~to");
    let settings = if has_links_between_switches {
        settings.replace("afh2-compressed", "afh2").replace("lite", "afh1")
    } else {
        settings
    };
    format!("seed={seed} pod.fabric={fabric} {settings}")
}

/// Draws a random scenario with noisy links, and replaces the choices that cannot recover from an error.
fn noisy_scenario(seed: u64) -> String {
    let settings = random_scenario(seed).replace("lite", "afh1");
    let fabric = FABRICS[seed as usize % FABRICS.len()];
    let llr = if fabric == "eth-x" { "ethernet.llr=true" } else { "" };
    // At these rates, a few codewords in a thousand are lost.
    let ber = match fabric {
        "ualink-128g" => 4.68e-5,
        "ethlink" => 8.19e-4,
        _ => 1.404e-3,
    };
    format!("{settings} {llr} link.ber={ber}")
}

fn without_fidelity(mut result: Value) -> Value {
    result["fidelity"].take();
    result["scenario"]["fidelity"].take();
    result
}

#[test]
fn wire_and_flit_agree_exactly_and_the_bytes_add_up() {
    compare_wire_with_flit(0..180);
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn wire_and_flit_agree_exactly_on_the_remaining_seeds() {
    compare_wire_with_flit(180..900);
}

fn compare_wire_with_flit(seeds: Range<u64>) {
    for settings in seeds.map(random_scenario) {
        let flit = run(&format!("{settings} fidelity=flit"));
        assert_eq!(
            without_fidelity(run(&format!("{settings} fidelity=wire"))),
            without_fidelity(flit.clone()),
            "{settings}"
        );

        let parts = ["payload", "transaction", "link", "flow_control", "retransmitted", "fec", "idle"];
        let total = at(&flit, "wire_bytes.total");
        assert_eq!(parts.map(|part| at(&flit, &format!("wire_bytes.{part}"))).iter().sum::<f64>(), total);
        if flit["fabric"] != "ualink-128g" && !settings.contains("links") {
            let gbps: f64 =
                flit["scenario"]["link"]["rate"].as_str().unwrap().trim_end_matches("Gb/s").parse().unwrap();
            let nodes = at(&flit, "scenario.pod.accelerators") + at(&flit, "scenario.pod.memory_nodes");
            let line = nodes * at(&flit, "scenario.pod.ports") * gbps * 1.0625 / 8.0;
            assert!((line * at(&flit, "completion_ns") - total).abs() < 1.001, "{settings}");
        }
        assert_eq!(at(&flit, "wire_bytes.payload"), at(&flit, "payload_bytes"), "{settings}");
        assert_eq!(flit["operations"]["issued"], flit["operations"]["completed"]);
    }
}

#[test]
fn wire_and_flit_agree_exactly_under_bit_errors() {
    compare_wire_with_flit_under_bit_errors(919..955);
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn wire_and_flit_agree_exactly_under_bit_errors_on_the_remaining_seeds() {
    compare_wire_with_flit_under_bit_errors((900..919).chain(955..1020));
}

fn compare_wire_with_flit_under_bit_errors(seeds: impl Iterator<Item = u64>) {
    // With bursts, `flit` also draws individual bit errors, so it sees the same errors as the decoder does at `wire`.
    let mut replays = BTreeMap::<&str, f64>::new();
    for (seed, settings) in seeds.map(|seed| (seed, noisy_scenario(seed) + " link.burst_length=1.01")) {
        let [wire, flit] =
            ["wire", "flit"].map(|fidelity| without_fidelity(run(&format!("{settings} fidelity={fidelity}"))));
        assert_eq!(wire, flit, "{settings}");
        *replays.entry(FABRICS[seed as usize % FABRICS.len()]).or_default() += at(&flit, "counters.replays");
    }
    for fabric in FABRICS {
        assert!(replays[fabric] > 20.0, "{replays:?}");
    }
}

#[test]
fn a_rerun_gives_an_identical_result_on_one_two_or_three_threads() {
    rerun_on_several_threads(1260..1278);
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn a_rerun_gives_an_identical_result_on_the_remaining_seeds() {
    rerun_on_several_threads(1278..1320);
}

fn rerun_on_several_threads(seeds: Range<u64>) {
    for settings in seeds.map(noisy_scenario) {
        let results = [1, 1, 2, 3].map(|threads| run_unchecked(&settings, threads).to_string());
        assert!(results.iter().all(|result| *result == results[0]), "{settings}");
    }
}

#[test]
fn the_scenario_in_a_result_reruns_to_the_same_result() {
    let presets = ["dgx-2 pod.accelerators=11", "dgx-1-v100 pod.accelerators=6 workload.pattern=pair", "eth-x-64"];
    let presets = presets.map(|preset| format!("workload.count=5 pod.preset={preset}"));
    for mut result in (1320..1440).map(random_scenario).chain(presets).map(|settings| run(&settings)) {
        let mut again = run_text(&toml::to_string(&result["scenario"]).unwrap());
        // The first run may have warned of keys that it then left out.
        result["warnings"].take();
        again["warnings"].take();
        assert_eq!(result, again);
    }
}

/// Adds up a fabric's default delays from one accelerator to another, through one switch and two cables of 3 m.
fn one_way_budget_ns(fabric: &str) -> f64 {
    let switch_and_cables = 250.0 + 2.0 * 13.8;
    let link_and_stack = match fabric {
        // The terms are `link_latency`, the FEC's four interleaved codewords, and one flit time.
        "ualink" => 80.0 + 25.6 + 6.4,
        // These two fabrics have only their `link_latency`.
        "ualink-128g" => 80.0,
        "nvlink" => 50.0,
        // The terms are the PHY and the stack, and for ETH-X two UCIe crossings.
        "sue" => 100.0 + 100.0,
        "eth-x" => 100.0 + 50.0 + 2.0 * 10.0,
        "ethlink" => 60.0 + 80.0,
        _ => panic!("{fabric} has no budget"),
    };
    switch_and_cables + link_and_stack
}

#[test]
fn few_outstanding_transactions_limit_goodput_as_littles_law_says() {
    for fabric in FABRICS {
        // Memory adds 100 ns. Serialisation and the waits for flit boundaries are left to the tolerance.
        let round_trip = 2.0 * one_way_budget_ns(fabric) + 100.0;
        for outstanding in [1, 4, 16] {
            let result = run(&format!(
                "pod.fabric={fabric} pod.accelerators=2 workload.size=128B endpoint.outstanding={outstanding} \
                 workload.count=4000"
            ));
            assert_near(at(&result, "goodput_gbps"), f64::from(outstanding) * 128.0 * 8.0 / round_trip, 0.04);
        }
    }
}

#[test]
fn a_63_to_1_incast_loses_nothing_fills_the_link_and_is_fair() {
    // The last column is the share of the receiver's link that payload can use.
    let cases = [
        ("ualink", "cbfc", 0.948),
        ("ualink-128g", "cbfc", 0.922),
        ("nvlink", "cbfc", 0.8),
        ("sue", "cbfc", 0.91),
        ("sue", "pfc", 0.91),
        ("eth-x", "cbfc", 0.87),
        ("eth-x", "pfc", 0.87),
        ("ethlink", "cbfc", 0.905),
        ("ethlink", "pfc", 0.905),
    ];
    for (fabric, flow_control, efficiency) in cases {
        // Each sender has more in flight than its part of the switch's buffer, so flow control must act.
        let buffer = if flow_control == "pfc" { 256 } else { 128 };
        let result = run(&format!(
            "pod.fabric={fabric} ethernet.flow_control={flow_control} pod.accelerators=64 workload.pattern=incast \
             workload.count=3000 switch.buffer={buffer}KiB"
        ));
        assert_eq!(at(&result, "operations.completed"), 63.0 * 3000.0);
        assert!(63.0 * at(&result, "goodput_gbps") > efficiency * 800.0 * 0.99, "{fabric}: {}", result["goodput_gbps"]);
        assert!(at(&result, "sender_completion_ns.min") > 0.98 * at(&result, "sender_completion_ns.max"), "{fabric}");
        // Only the Ethernet fabrics can drop or pause, and only SUE and EthLink have a transport that resends.
        let (must_be_zero, has_pause_frames): (&[&str], bool) = match fabric {
            "sue" | "ethlink" => (&["replays", "buffer_drops", "resent_pdus", "timeouts"], true),
            "eth-x" => (&["replays", "buffer_drops"], true),
            _ => (&["replays"], false),
        };
        for name in must_be_zero {
            assert_eq!(result["counters"][name], 0, "{fabric}: {name}");
        }
        if has_pause_frames {
            assert_eq!(at(&result, "counters.pause_frames") > 0.0, flow_control == "pfc", "{fabric}");
        }
    }
}

#[test]
fn default_windows_and_buffers_cost_less_than_three_percent_of_goodput() {
    let workloads = [
        "workload.size=256B",
        "workload.op=message workload.size=256B",
        "workload.op=read workload.size=4KiB workload.count=750",
    ];
    let links = [
        "",
        "link.medium=optical link.cable=30m",
        "ethernet.flow_control=pfc link.cable=40m",
        "ethernet.flow_control=pfc link.ber=5e-6",
    ];
    for (fabric, workload) in FABRICS.into_iter().flat_map(|fabric| workloads.map(|workload| (fabric, workload))) {
        for link in links {
            let settings = format!("pod.fabric={fabric} pod.accelerators=2 workload.count=12000 {workload} {link}");
            let roomy = run(&format!("{settings} switch.buffer=8MiB endpoint.buffer=8MiB endpoint.outstanding=2048"));
            assert!(at(&run(&settings), "goodput_gbps") > 0.97 * at(&roomy, "goodput_gbps"), "{settings}");
        }
    }
    // A fabric with larger transactions keeps no more bytes in flight, so every fabric has about the same latency.
    let latency = |fabric| {
        at(
            &run(&format!("pod.fabric={fabric} pod.accelerators=2 workload.size=4KiB workload.count=2000")),
            "latency_ns.p50",
        )
    };
    for fabric in FABRICS {
        assert_near(latency(fabric), 3000.0, 0.1);
    }
}

#[test]
fn no_transport_time_out_fires_in_a_1023_to_1_incast() {
    for fabric in ["sue", "ethlink"] {
        let incast = "pod.accelerators=1024 workload.pattern=incast workload.size=256KiB workload.count=1";
        assert_eq!(at(&run(&format!("pod.fabric={fabric} {incast}")), "counters.timeouts"), 0.0);
    }
}

#[test]
fn through_a_thousand_replays_everything_is_delivered_once() {
    let pfc = ("sue", "ethernet.flow_control=pfc switch.cut_through=false");
    for (fabric, more) in FABRICS.map(|fabric| (fabric, "")).into_iter().chain([pfc]) {
        // These are a bit error rate, and the share of codewords that the binomial distribution says are lost at it.
        let (ber, loss) = match fabric {
            // A flit is lost if two of the 85 or 86 bytes are wrong in any of its three groups.
            "ualink-128g" => (9e-5, 5.364e-3),
            // A codeword is lost if more than 7 of its 272 symbols are wrong.
            "ethlink" => (9e-4, 3.485e-3),
            // A codeword is lost if more than 15 of its 544 symbols are wrong. A symbol has ten bits.
            _ => (1.4e-3, 4.699e-3),
        };
        let result = run(&format!(
            "pod.fabric={fabric} {more} pod.accelerators=4 link.ber={ber} workload.pattern=uniform \
             workload.count=75000"
        ));
        assert!(at(&result, "counters.replays") > 1000.0, "{fabric}");
        assert_eq!(at(&result, "operations.completed"), 300_000.0);
        assert_eq!(at(&result, "payload_bytes"), 300_000.0 * 256.0);
        assert_near(at(&result, "counters.uncorrectable_codewords") / at(&result, "counters.codewords"), loss, 0.1);
    }
}

#[test]
fn links_that_lose_everything_fail_every_operation() {
    for fabric in FABRICS {
        let status = match fabric {
            "ualink" | "ualink-128g" => "timeout",
            "eth-x" => "target_abort",
            _ => "unreachable",
        };
        let result = run(&format!("pod.fabric={fabric} pod.accelerators=2 workload.count=10 link.ber=0.1"));
        assert_eq!(result["failures"], serde_json::json!({ status: 20 }), "{fabric}");
    }
}
