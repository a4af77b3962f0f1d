//! Bit errors, codewords, and the data link's reaction to them.

use crate::figures::binomial_loss;
use crate::{FABRICS, assert_near, at, run};

/// With one codeword in each flit, the real decoder marks exactly one flit as bad for each codeword that it loses.
#[test]
fn the_decoder_itself_loses_the_binomial_share() {
    let result =
        run("fidelity=wire link.rate=200G ualink.interleave=1 link.ber=1.5e-3 pod.accelerators=2 workload.count=30000");
    let expected = at(&result, "counters.codewords") * binomial_loss(544, 15, 1.5e-3);
    assert!(expected > 400.0);
    assert!((at(&result, "counters.bad_flits") - expected).abs() < 4.0 * expected.sqrt());
}

#[test]
fn errors_that_the_fec_corrects_cost_no_time() {
    for (fabric, fidelity) in FABRICS.into_iter().flat_map(|fabric| [(fabric, "wire"), (fabric, "flit")]) {
        let settings = format!("pod.fabric={fabric} fidelity={fidelity} workload.count=2000");
        let ber = 1e-6;
        let clean = run(&settings);
        let noisy = run(&format!("{settings} link.ber={ber}"));
        assert_eq!(clean["latency_ns"], noisy["latency_ns"], "{fabric}");
        assert_eq!(at(&noisy, "counters.replays"), 0.0, "{fabric}");
        let bits = match fabric {
            "ualink-128g" => 2048.0,
            "ethlink" => 2720.0,
            _ => 5440.0,
        };
        assert_near(at(&noisy, "counters.corrected_codewords"), at(&noisy, "counters.codewords") * bits * ber, 0.35);
    }
}

#[test]
fn burst_errors_defeat_the_fec_where_independent_errors_do_not_and_interleaving_helps() {
    let lost = |more: &str| {
        let result = run(&format!("link.rate=200G link.ber=1e-4 pod.accelerators=2 workload.count=200000 {more}"));
        at(&result, "counters.uncorrectable_codewords")
    };
    let [one_way, four_ways] = [1, 4].map(|ways| lost(&format!("link.burst_length=60 ualink.interleave={ways}")));
    assert!(lost("") == 0.0, "{one_way} {four_ways}");
    assert!(one_way > 100.0, "{one_way} {four_ways}");
    assert!(four_ways < one_way / 10.0, "{one_way} {four_ways}");
}

#[test]
fn a_slow_clock_paces_both_directions_and_uart_words_share_the_link_with_traffic() {
    let busy = "pod.accelerators=2 workload.count=200000 fault.accelerator=0";
    let slowed = run(&format!("{busy} fault.kind=slow-clock fault.clock=0.25"));
    assert_near(at(&slowed, "goodput_gbps"), 800.0 * 0.25 * 20.0 / 21.0, 0.01);
    for fidelity in ["flit", "wire"] {
        let with_uart =
            run(&format!("{busy} workload.count=20000 fidelity={fidelity} fault.kind=uart-message fault.size=4KiB"));
        assert_eq!(at(&with_uart, "counters.uart_words"), 1024.0);
    }
}

#[test]
fn security_costs_what_the_specification_says() {
    let goodput = |more: &str| {
        let result = run(&format!("pod.accelerators=2 workload.count=300000 {more}"));
        // The goodput is given as a share of the rate at which the link carries TL flits.
        at(&result, "goodput_gbps") / (800.0 * 628.0 / 640.0 * 1023.0 / 1024.0)
    };
    assert_near(goodput("ualink.security=tags workload.op=read"), 0.8889, 0.002);
    assert!(goodput("ualink.security=authenticated-encryption") <= goodput("ualink.security=tags"));
    assert!(goodput("ualink.security=encryption") < goodput("") - 0.003);

    let read = |more: &str| {
        at(&run(&format!("fidelity=wire workload.op=read workload.size=64B workload.count=1 {more}")), "completion_ns")
    };
    let with = |latency| read(&format!("ualink.security=authenticated-encryption ualink.cipher_latency={latency}"));
    assert_near(with("64ns") - with("0"), 4.0 * 64.0, 0.001);
}
