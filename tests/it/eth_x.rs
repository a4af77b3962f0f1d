//! ETH-X, against its white paper and closed forms.

use crate::{assert_near, at, run};

const PAIR: &str = "pod.fabric=eth-x pod.accelerators=2 workload.pattern=pair";

#[test]
fn efficiencies_match_the_white_paper_and_the_efficiency_on_the_wire_is_given_too() {
    let percents = |settings: &str| {
        let result = run(&format!("{PAIR} workload.op=read workload.size=128B workload.count=400 {settings}"));
        let names = ["no_header", "34b_header", "6b_header", "12b_header"].map(|name| format!("white_paper_{name}"));
        let percent = |name: &str| format!("{:.1}", 100.0 * at(&result, &format!("efficiency.{name}")));
        (names.map(|name| percent(&name)), percent("frames_on_the_wire"))
    };
    let (alone, wire) = percents("ethernet.packing=false");
    assert_eq!([&alone[0], &alone[1], &alone[2], &wire], ["80.0", "56.1", "74.4", "50.0"]);
    // Four loads are outstanding at a time, and each packet waits for all four.
    let (packed, wire) = percents("workload.outstanding=4 ethernet.packing_wait=20ns");
    assert_eq!([&packed[2], &packed[3], &wire], ["78.5", "77.1", "76.2"]);
}

#[test]
fn one_way_is_paxi_the_phy_two_ucie_crossings_and_serialisation() {
    let one_way =
        |more: &str| at(&run(&format!("{PAIR} workload.size=128B workload.count=1 {more}")), "delivery_ns.max");
    // 146 B of flits cross UCIe twice at 200 B/ns. With header, FCS and preamble they are 174 B at 100 B/ns.
    let ucie = 2.0 * 0.73;
    let frame = 1.74;
    assert_near(one_way(""), 50.0 + 100.0 + 20.0 + 250.0 + 27.6 + ucie + frame, 1e-4);
    assert_near(one_way("eth-x.header=vlan-pri") - one_way(""), 0.04, 0.05);
    assert_near(one_way("eth-x.header=ip") - one_way(""), 0.18, 0.02);
    // The vendor publishes 150 ns from AXI to AXI, on a direct 400G link.
    let direct = "pod.topology=direct link.rate=400G link.cable=0 eth-x.ucie_latency=0 eth-x.ucie_rate=1.6T";
    assert_near(one_way(direct), 150.0 + ucie + 2.0 * frame, 2e-4);
}

#[test]
fn full_packets_carry_seven_beats_unless_ucie_is_the_limit() {
    let goodput = |more: &str| at(&run(&format!("{PAIR} workload.size=16MiB workload.count=1 {more}")), "goodput_gbps");
    // Periodic ACKs and credit reports take 0.6% of the line.
    assert_near(goodput("workload.op=read"), 0.994 * 800.0 * 896.0 / 964.0, 0.01);
    assert_near(goodput("workload.op=read eth-x.beat=32B"), 0.994 * 800.0 * 896.0 / (28.0 * 36.0 + 40.0), 0.01);
    assert_near(goodput("eth-x.ucie_rate=200G"), 200.0 * 4096.0 / (16.0 + 32.0 * 130.0), 0.005);
    let die = "pod.ports=4 eth-x.ports_per_die=4 eth-x.ucie_rate=1T eth-x.burst=512B";
    assert_near(goodput(die), 1000.0 * 512.0 / (16.0 + 4.0 * 130.0), 0.01);
}

#[test]
fn credits_and_ids_limit_goodput_as_littles_law_says() {
    let in_flight = |more: &str| {
        let result = run(&format!(
            "pod.fabric=eth-x pod.accelerators=4 workload.pattern=all-to-all workload.size=128B \
             workload.count=3000 {more}"
        ));
        // By Little's law, the transactions in flight are their rate times the round trip. That is twice the
        // budget of the one-way test above, 100 ns of memory, and about 5 ns to serialise the request and the response.
        at(&result, "goodput_gbps") / 8.0 / 128.0 * (2.0 * 447.6 + 100.0 + 5.0)
    };
    assert_near(in_flight("eth-x.write_credits=4"), 12.0, 0.01);
    assert_near(in_flight("eth-x.read_credits=4 workload.op=read"), 12.0, 0.01);
    assert_near(in_flight("eth-x.write_credits=4 eth-x.total_credits=5"), 5.0, 0.01);
    assert!(in_flight("eth-x.read_credits=4") > 300.0);
    // One ID serves one destination at a time, but any number of transactions to it.
    assert_near(in_flight("eth-x.axi_ids=1"), 1.0, 0.01);
    assert!(in_flight("eth-x.axi_ids=1 workload.pattern=permutation") > 300.0);
}

#[test]
fn apb_makes_one_access_at_a_time_to_each_device() {
    for op in ["read", "write"] {
        let result =
            run(&format!("{PAIR} workload.engine=management workload.op={op} workload.count=50 fidelity=wire"));
        assert_near(at(&result, "completion_ns"), 50.0 * (2.0 * 448.4 + 100.0), 0.001);
    }
}

#[test]
fn flow_entropy_spreads_one_pair_over_the_spines_and_device_ids_enter_the_hash() {
    // Four senders share one leaf, which has four uplinks.
    let time = |more: &str| {
        let pod = "pod.fabric=eth-x pod.accelerators=8 pod.topology=two-tier pod.spines=4";
        at(&run(&format!("{pod} workload.size=4MiB workload.count=1 {more}")), "completion_ns")
    };
    let spread = time("");
    let pinned = time("eth-x.flow_entropy=false");
    assert!(spread < 1.25 * 4096.0 * 1024.0 / 92.0, "{spread} {pinned}");
    assert!(pinned > 1.5 * spread, "{spread} {pinned}");
    assert_ne!(time("seed=1"), spread);
    assert_ne!(time("eth-x.device_ids=[9,8,700,6,5,4,3,2]"), spread);
}

#[test]
fn ecn_marks_only_packets_that_waited_in_a_long_queue() {
    let marked = |more: &str| {
        let result = run(&format!(
            "pod.fabric=eth-x switch.buffer=700KiB workload.size=2MiB workload.count=1 fidelity=wire {more}"
        ));
        at(&result, "counters.ecn_marks") / at(&result, "counters.pdus")
    };
    assert_eq!([marked("ethernet.ecn=true"), marked("workload.pattern=incast")], [0.0; 2]);
    assert!(marked("ethernet.ecn=true workload.pattern=incast") > 0.7);
    let ramp = marked("ethernet.ecn=true workload.pattern=incast ethernet.ecn_max=1MB ethernet.ecn_probability=0.1");
    assert!(ramp > 0.03, "{ramp}");
    assert!(ramp < 0.1, "{ramp}");
}

#[test]
fn without_llr_a_burst_that_loses_a_packet_fails() {
    let mut runs_with_losses = 0;
    for (seed, op) in (0..40).zip(["read", "write"].into_iter().cycle()) {
        let link = "link.fec=none link.ber=1e-6 ethernet.llr=false";
        let result = run(&format!(
            "{PAIR} seed={seed} workload.op={op} workload.size=4KiB workload.count=20 {link} fidelity={}",
            ["flit", "wire"][seed / 2 % 2]
        ));
        if at(&result, "counters.bad_frames") > 0.0 {
            assert!(at(&result, "failures.target_abort") > 0.0, "{seed}");
            runs_with_losses += 1;
        }
    }
    assert!(runs_with_losses > 15);
}
