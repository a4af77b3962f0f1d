//! Virtual pods, the check of the wiring, and accelerators from different vendors.

use serde_json::json;

use crate::{FABRICS, assert_near, at, each_fabric_and_fidelity, refusal, run};

#[test]
fn a_fault_in_one_virtual_pod_changes_nothing_in_another() {
    let pods = "pod.accelerators=6 pod.ports=2 link.rate=400G management.virtual_pods=0~2~4,1~3~5 \
                management.recovery_delay=10us endpoint.timeout=20us \
                mix.a.virtual_pod=0 mix.a.pattern=uniform mix.a.load=0.15 mix.a.count=1000 \
                mix.b.virtual_pod=1 mix.b.collective=all-reduce mix.b.size=1MiB";
    for settings in each_fabric_and_fidelity(pods) {
        let healthy = run(&settings);
        for kind in ["link-down", "dead-accelerator", "flapping-link"] {
            let faulty = run(&format!("{settings} fault.kind={kind} fault.accelerator=2 fault.at=3us"));
            assert_ne!(faulty["workloads"][0], healthy["workloads"][0]);
            assert_eq!(faulty["workloads"][1], healthy["workloads"][1], "{settings} {kind}");
        }
        assert!(at(&healthy, "workloads.1.completion_ns") > 10_000.0);
        assert!(at(&healthy, "operations.failed") == 0.0);
    }
}

#[test]
fn an_access_across_virtual_pods_or_sue_partitions_is_refused() {
    let across = "pod.accelerators=4 workload.count=100";
    for settings in each_fabric_and_fidelity(&format!("{across} management.virtual_pods=0-1,2-3")) {
        let result = run(&settings);
        assert_eq!(result["operations"], json!({ "issued": 400, "completed": 0, "failed": 400 }), "{settings}");
        assert!(at(&result, "counters.denied") > 0.0);
        assert!(result["warnings"].to_string().contains("across virtual pods"));
    }
    // Accelerators 0 and 2 talk to each other, and accelerators 1 and 3 are in no virtual pod.
    assert_eq!(at(&run(&format!("{across} management.virtual_pods=0~2")), "operations.completed"), 200.0);
    assert!(
        refusal("pod.fabric=sue pod.accelerators=2 sue.partitions=[0,1] fidelity=flow").contains("`sue.partitions`")
    );
    let partitioned = run(&format!("{across} pod.fabric=sue sue.partitions=[1,1,1,2]"));
    assert!(partitioned["failures"] == json!({ "unreachable": 200 }));
    assert!(at(&partitioned, "counters.partition_drops") > 0.0);
}

#[test]
fn swapped_cables_are_found_from_link_messages_and_left_out() {
    let pod = "pod.accelerators=2 pod.ports=4 workload.count=200000";
    let result = run(&format!("{pod} fault.kind=swapped-cables fault.accelerator=0 fault.other=1 fault.port=3"));
    let finding = "port 3 of accelerator 0 hears port 1 of switch 3, where the plan has port 0 of switch 3";
    assert!(result["warnings"].to_string().contains(finding));
    assert!(at(&result, "operations.failed") == 0.0);
    assert_near(at(&result, "goodput_gbps"), 0.75 * at(&run(pod), "goodput_gbps"), 0.01);
}

#[test]
fn a_vendor_changes_only_its_own_accelerators() {
    for fabric in FABRICS {
        let reads = format!("pod.fabric={fabric} pod.accelerators=2 workload.op=read workload.count=1");
        let alike = run(&reads);
        let mixed = run(&format!("{reads} vendor.x.accelerators=1 vendor.x.endpoint.latency=1100ns"));
        assert_eq!(at(&mixed, "latency_ns.min"), at(&alike, "latency_ns.min"));
        assert_near(at(&mixed, "latency_ns.max") - at(&alike, "latency_ns.max"), 1000.0, 0.01);

        let atomics = format!(
            "pod.fabric={fabric} pod.accelerators=2 workload.op=atomic workload.count=10 vendor.x.accelerators=1"
        );
        let lacking =
            |operator| run(&format!("{atomics} vendor.x.endpoint.atomics=add,swap workload.operator={operator}"));
        assert_eq!(
            [&lacking("swap")["failures"], &lacking("xor")["failures"]],
            [&json!({}), &json!({ "target_abort": 10 })]
        );
    }
    let mixed = "fidelity=wire pod.accelerators=2 vendor.x.accelerators=1 vendor.x.ualink.address_cache=false \
                 vendor.x.ualink.compress_responses=false vendor.x.ualink.read_response=single-beat workload.op=read";
    // Requests are uncompressed in both directions on accelerator 1's link. On the other link only the first ones are.
    assert_near(at(&run(mixed), "counters.uncompressed_requests"), 20_000.0, 0.001);
}

#[test]
fn a_mismatch_that_cannot_work_is_refused() {
    let vendor = "vendor.x.accelerators=4-7";
    let cases = [
        ("vendor.x.ualink.security=encryption", "`vendor.x.ualink.security`: accelerator 0 has another"),
        ("vendor.x.ualink.ordering=non-strict", "`vendor.x.ualink.ordering`: accelerator 0 has another"),
        ("vendor.x.ualink.address_cache=false pod.topology=direct", "both ends of a link must agree"),
        ("vendor.x.link.rate=400G", "a vendor cannot set `link.rate`"),
        ("vendor.y.accelerators=[3,4]", "accelerator 4 has two vendors"),
        ("vendor.y.endpoint.latency=1us", "`vendor.y.accelerators`: a vendor needs it"),
        ("management.virtual_pods=0-4,4-7", "accelerator 4 is in two virtual pods"),
        ("management.virtual_pods=0-3,4-8", "accelerator 8 is not an accelerator of this pod"),
        ("management.virtual_pods=0-3,4-7 pod.topology=direct", "linked directly"),
        ("management.virtual_pods=0-3,4-7 workload.virtual_pod=2", "there is no such virtual pod"),
        ("fidelity=flow", "`flow` cannot model `vendor.x`"),
        ("ualink.security=encryption ualink.ordering=non-strict", "encryption needs strict order"),
        ("ualink.security=encryption ualink.compress_responses=true", "encryption needs a response's source"),
    ];
    for (settings, expected) in cases {
        let message = refusal(&format!("{vendor} {settings}"));
        assert!(message.contains(expected), "{message}");
    }
    let separated = run(&format!(
        "{vendor} vendor.x.ualink.security=authenticated-encryption management.virtual_pods=0-3,4-7 fidelity=wire \
         mix.clear.virtual_pod=0 mix.secure.virtual_pod=1"
    ));
    assert!(at(&separated, "workloads.1.goodput_gbps") < 0.95 * at(&separated, "workloads.0.goodput_gbps"));
}
