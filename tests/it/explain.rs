//! The step-by-step account of one access that `flitwise explain` gives.

use serde_json::Value;

use crate::{FABRICS, assert_near, at, run, scenario};

fn explain(settings: &str) -> Value {
    let explanation = flitwise::explain(&scenario(settings)).unwrap_or_else(|error| panic!("{settings}\n{error}"));
    assert_eq!(explanation.problems(), [""; 0], "{settings}");
    explanation.to_json()
}

fn list<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[key].as_array().unwrap().iter()
}

fn packets(explanation: &Value) -> Vec<&Value> {
    list(explanation, "steps").flat_map(|step| list(step, "packets")).collect()
}

fn field<'a>(packet: &'a Value, name: &str) -> &'a Value {
    let mut fields = list(packet, "layers").flat_map(|layer| list(layer, "fields"));
    &fields.find(|field| field["name"] == name).unwrap()["value"]
}

#[test]
fn the_steps_add_up_to_the_latency_that_a_run_measures() {
    let pods = FABRICS.map(|fabric| format!("pod.fabric={fabric}")).into_iter().chain(
        [
            "pod.fabric=sue sue.header=ipv6 switch.cut_through=false endpoint.latency=3us",
            "pod.fabric=sue sue.header=lite pod.topology=direct",
            "pod.fabric=sue sue.header=esun pod.topology=two-tier",
            "pod.fabric=eth-x eth-x.pdu_limit=160B eth-x.header=vlan-pri",
            "pod.fabric=ethlink endpoint.die_delays=[\"30ns\"] endpoint.memory_bandwidth=1GB/s",
            "pod.fabric=nvlink pod.topology=two-tier nvlink.confirm=flush",
        ]
        .map(String::from),
    );
    for pod in pods {
        for access in
            ["op=read workload.size=64B", "op=write workload.size=128B", "op=atomic workload.operator=compare-swap"]
        {
            let settings = format!("pod.accelerators=2 {pod} workload.{access}");
            let explanation = explain(&settings);
            let sum: f64 = list(&explanation, "steps").map(|step| at(step, "duration_ns")).sum();
            assert_near(
                sum,
                at(&run(&format!("{settings} workload.pattern=pair workload.count=1")), "latency_ns.max"),
                1e-5,
            );
            assert_near(sum, at(&explanation, "latency_ns"), 1e-9);
            // The bytes of an Ethernet frame are exactly those of its layers, in order.
            for packet in packets(&explanation)
                .into_iter()
                .filter(|_| !pod.contains("ualink") && !pod.contains("lite") && !pod.contains("nvlink"))
            {
                assert_eq!(
                    packet["bytes"],
                    list(packet, "layers").map(|layer| layer["bytes"].as_str().unwrap()).collect::<String>()
                );
            }
        }
    }
}

#[test]
fn sue_takes_its_published_budget_and_the_bytes_are_those_of_the_access() {
    let explanation = explain("pod.fabric=sue workload.address=0x40");
    let at_target = list(&explanation, "steps").filter(|step| !step["addresses"][0].is_null()).nth(1).unwrap();
    // The budget is 477.6 ns, and a frame of 64 B with its preamble takes 0.72 ns at 800G.
    assert_near(at(at_target, "start_ns"), 477.6 + 0.72, 3e-4);
    assert_eq!(at_target["addresses"][1]["value"], "0x10000000040");
    let [out, forwarded, back, _] = packets(&explanation)[..] else { panic!() };
    assert_eq!([field(out, "opcode"), field(out, "data length"), field(out, "address")], ["0x2", "0x0", "0x40"]);
    assert_eq!(
        [field(out, "destination"), field(out, "hop count"), field(forwarded, "hop count")],
        ["0x7", "0x8", "0x7"]
    );
    assert!(back["bytes"].as_str().unwrap().contains("a0a1a2a3"));
}

#[test]
fn a_ualink_store_shows_its_upli_signals_and_its_byte_enables() {
    let explanation = explain("workload.op=write workload.size=3B workload.address=65");
    let [out, _, back, _] = packets(&explanation)[..] else { panic!() };
    assert_eq!(out["bytes"].as_str().unwrap().len(), 2 * 640);
    assert_eq!([field(out, "ReqCmd"), field(out, "ReqAddr"), field(out, "ReqLen")], ["0x28", "0x40", "0x0"]);
    let bytes = |name: &str| {
        list(out, "layers").find(|layer| layer["name"].as_str().unwrap().starts_with(name)).unwrap()["bytes"].as_str()
    };
    assert!(bytes("TL data").unwrap().starts_with("0001020300"));
    assert!(bytes("TL byte").unwrap().starts_with("00000000000000000e00"));
    assert_eq!([field(back, "FTYPE"), field(back, "RD")], ["0x5", "0x0"]);
}

#[test]
fn more_than_one_transaction_is_refused() {
    let error = flitwise::explain(&scenario("endpoint.store_size=128B workload.size=256B")).unwrap_err().to_string();
    assert!(error.contains("--set workload.size=256B"), "{error}");
    assert!(error.contains("choose from 1B to 128B"), "{error}");
}

#[test]
fn authentication_tags_and_the_cipher_have_their_steps() {
    for op in ["read", "write", "atomic"] {
        let steps = flitwise::explain(&scenario(&format!("ualink.security=authenticated-encryption workload.op={op}")))
            .unwrap();
        let text = steps.to_json().to_string();
        assert_eq!(steps.problems(), [""; 0]);
        assert_eq!(text.matches("TL authentication half-flit").count(), 4);
        assert_eq!(text.matches("cipher_latency").count(), 4);
    }
}

#[test]
fn a_replay_is_one_more_step_and_the_codewords_are_on_their_lanes() {
    for fabric in FABRICS {
        let settings = scenario(&format!("pod.fabric={fabric} workload.op=write workload.size=128B"));
        let [clean, again] =
            [flitwise::explain, flitwise::explain_replay].map(|study| study(&settings).unwrap().to_json());
        assert_eq!(again["problems"], serde_json::json!([]), "{fabric}");
        let steps = again["steps"].as_array().unwrap();
        let lost = steps.iter().find(|step| step["what"].as_str().unwrap().contains("the sender retransmits")).unwrap();
        let more = at(&again, "latency_ns") - at(&clean, "latency_ns");
        assert!(more > 100.0, "{fabric}: {more}");
        assert!((at(lost, "duration_ns") - more).abs() < 30.0, "{fabric}: {more}");

        let coded = &steps.iter().find_map(|step| step["packets"].get(0)).unwrap()["coded"];
        let symbols = |lists: &serde_json::Value, parts: &[&str]| {
            let all = lists
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|list| parts.iter().map(move |part| list.pointer(part).unwrap()));
            let mut all: Vec<u64> =
                all.flat_map(|part| part.as_array().unwrap()).map(|symbol| symbol.as_u64().unwrap()).collect();
            all.sort_unstable();
            all
        };
        assert!(coded.is_null() == (fabric == "nvlink"));
        assert!(
            coded.is_null()
                || symbols(&coded["codewords"], &["/message", "/parity"]) == symbols(&coded["lanes"], &[""]),
            "{fabric}"
        );
    }
}
