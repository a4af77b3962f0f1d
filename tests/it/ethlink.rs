//! EthLink, against its white paper and closed forms.

use crate::{assert_near, at, run};

const PAIR: &str = "pod.fabric=ethlink pod.accelerators=2 workload.pattern=pair workload.count=1";

#[test]
fn each_operation_becomes_its_transactions() {
    let cases = [
        ("workload.op=read", [1, 0, 0, 0]),
        ("workload.op=write", [0, 1, 0, 0]),
        ("workload.op=write workload.size=1MiB", [0, 256, 0, 0]),
        ("workload.op=write-immediate workload.size=1MiB", [0, 256, 0, 1]),
        ("workload.op=read workload.size=1MiB workload.address=1", [257, 0, 0, 0]),
        ("workload.op=read workload.size=1MiB workload.engine=cores", [4096, 0, 0, 0]),
        ("workload.op=read workload.size=1MiB ethlink.pdu_limit=1040B", [1024, 0, 0, 0]),
        ("workload.op=atomic", [0, 0, 1, 0]),
        ("workload.op=message", [0, 0, 0, 1]),
    ];
    for (settings, counts) in cases {
        let result = run(&format!("{PAIR} {settings} fidelity=wire"));
        let sent = ["reads", "writes", "atomics", "messages"].map(|name| at(&result, &format!("counters.{name}")));
        assert_eq!(sent, counts.map(f64::from), "{settings}");
    }
}

#[test]
fn one_way_is_390_ns_and_the_cables_and_a_mebibyte_takes_10_66_us_more() {
    let one_way = |more: &str| at(&run(&format!("{PAIR} {more}")), "delivery_ns.max");
    assert_near(one_way(""), 390.0 + 27.6 + 3.12, 1e-4);
    assert_near(one_way("link.fec=rs544"), 430.0 + 27.6 + 3.12, 1e-4);
    assert_near(one_way("workload.size=1MiB") - 417.6, 10_660.0, 0.01);
}

#[test]
fn rdma_uses_every_port_in_turn_and_stores_to_one_cache_line_use_one_port() {
    for per_stack in 1..=4 {
        let goodput = |more: &str| {
            let pod = format!("link.rate=100G pod.ports=12 ethlink.ports_per_stack={per_stack}");
            at(&run(&format!("{PAIR} {pod} workload.stride=0 workload.count=12000 {more}")), "goodput_gbps")
        };
        assert_near(goodput("workload.size=4KiB"), 12.0 * 98.4, 0.02);
        assert_near(goodput("workload.size=256B"), 92.9, 0.02);
    }
}

#[test]
fn rdma_to_several_peers_in_turn_uses_every_port_to_each() {
    let all_to_all = "workload.pattern=all-to-all workload.size=4KiB workload.count=9000";
    let result = run(&format!("pod.fabric=ethlink pod.accelerators=4 pod.topology=direct pod.ports=9 {all_to_all}"));
    assert!(at(&result, "goodput_gbps") > 0.9 * 9.0 * 800.0);
}

#[test]
fn a_response_from_a_restored_link_does_not_overtake_those_of_older_transactions() {
    let result = run("seed=5747 pod.fabric=ethlink pod.accelerators=4 pod.ports=2 endpoint.outstanding=16 \
        endpoint.spreading=destination management.recovery_delay=20us endpoint.timeout=30us \
        workload.kind=moe workload.tokens=4 workload.hidden=1024 \
        fault.1.kind=flapping-link fault.1.accelerator=3 fault.1.port=1 fault.1.period=6094ns fault.1.count=3 \
                      fault.1.at=2274ns \
        fault.2.kind=link-down fault.2.accelerator=1 fault.2.port=1 fault.2.at=2268ns \
        fault.3.kind=dead-switch fault.3.switch=0 fault.3.at=3184ns");
    assert!(at(&result, "counters.repeated_answers") > 0.0);
    assert!(at(&result, "integrity.misordered") == 0.0);
}
