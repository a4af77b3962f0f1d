//! Each port's counters.

use flitwise::Options;
use serde_json::Value;

use crate::{FABRICS, assert_near, at, scenario};

/// A run with its telemetry.
struct Measured {
    result: Value,
    ports: Vec<Value>,
    csv: String,
}

fn measure(settings: &str) -> Measured {
    let run = flitwise::run(&scenario(settings), &Options::default()).unwrap();
    let ports = run.telemetry().to_json()["runs"][0]["ports"].as_array().unwrap().clone();
    Measured { result: run.to_json(), ports, csv: run.telemetry().to_csv() }
}

/// Adds up one field over all VCs of `ports`. A field is null on a VC that cannot have it, but it must be present.
fn sum<'a>(ports: impl IntoIterator<Item = &'a Value>, field: &str) -> f64 {
    let vcs = ports.into_iter().flat_map(|port| port["vcs"].as_array().unwrap());
    vcs.filter_map(|vc| vc.get(field).unwrap_or_else(|| panic!("no {field} in {vc}")).as_f64()).sum()
}

#[test]
fn an_unpacked_sue_store_is_counted_with_its_frame_on_both_its_links() {
    let Measured { ports, csv, .. } =
        measure("pod.fabric=sue pod.accelerators=2 workload.pattern=pair workload.count=100 ethernet.packing=false");
    // The terms are the preamble and gap, AFH Gen 2, the reliability header, the command, the data, R-CRC and FCS.
    let bytes = 100 * (20 + 14 + 8 + 16 + 256 + 4 + 4);
    let request = |device: &str, peer: u64| {
        let port = ports.iter().find(|port| port["device"] == device && port["peer_id"] == peer && port["id"] == 0);
        port.unwrap()["vcs"][0]["bytes"].as_u64().unwrap()
    };
    assert_eq!(ports.len(), 4);
    assert_eq!(request("accelerator", 0), bytes);
    assert_eq!(request("switch", 1), bytes);
    assert!(csv.starts_with("fabric,device,id,port,peer_device,peer_id,peer_port,utilisation,replays,vc,bytes,"));
    assert!(csv.lines().nth(1).unwrap().contains(&format!(",0,{bytes},,,0,0,")), "{csv}");
}

#[test]
fn a_queues_mean_depth_is_its_rate_times_the_wait_in_it() {
    for fabric in FABRICS {
        let Measured { result, ports, .. } =
            measure(&format!("pod.fabric={fabric} workload.pattern=incast workload.count=3000"));
        let hot = || ports.iter().filter(|port| port["device"] == "switch" && port["peer_id"] == 0);
        // One of NVLink's 18 flits is an address extension, which the link adds and which therefore waits in no queue.
        let rate =
            sum(hot(), "bytes") / at(&result, "completion_ns") * if fabric == "nvlink" { 17.0 / 18.0 } else { 1.0 };
        assert_near(sum(hot(), "queue_mean_bytes"), rate * at(&result, "latency_split_ns.mean.switch_queue"), 0.04);
        assert!(sum(hot(), "queue_max_bytes") > sum(hot(), "queue_mean_bytes"));
        assert!(hot().all(|port| (0.9..=1.0).contains(&at(port, "utilisation"))), "{fabric}");
    }
}

#[test]
fn stalls_pauses_marks_and_replays_are_counted_where_they_happen() {
    let incast = "workload.pattern=incast workload.count=2000";
    let senders = |port: &&Value| port["device"] == "accelerator" && port["id"] != 0;
    for fabric in FABRICS {
        assert_eq!(
            sum(&measure(&format!("pod.fabric={fabric} workload.count=2000")).ports, "held_ns"),
            0.0,
            "{fabric}"
        );
        let Measured { ports, .. } = measure(&format!("pod.fabric={fabric} {incast} switch.buffer=128KiB"));
        assert!(ports.iter().filter(senders).all(|port| sum([port], "credit_stalls") > 0.0), "{fabric}");
        assert_eq!(sum(ports.iter().filter(senders), "credit_stalls"), sum(&ports, "credit_stalls"));
        assert_eq!(sum(&ports, "pauses"), 0.0);
    }
    let Measured { ports, .. } =
        measure(&format!("pod.fabric=sue {incast} switch.buffer=256KiB ethernet.flow_control=pfc"));
    assert!(ports.iter().filter(senders).all(|port| sum([port], "pauses") > 0.0));
    assert!(sum(&ports, "credit_stalls") == 0.0);

    let Measured { result, ports, .. } = measure(&format!("pod.fabric=eth-x {incast} ethernet.ecn=true"));
    assert!(sum(&ports, "ecn_marks") > 0.0);
    assert!(sum(&ports, "ecn_marks") == at(&result, "counters.ecn_marks"));

    let Measured { result, ports, .. } =
        measure("fault.kind=noisy-link fault.accelerator=3 fault.ber=1.6e-3 workload.count=2000");
    let replays = |port: &Value| at(port, "replays");
    assert_eq!(ports.iter().map(replays).sum::<f64>(), at(&result, "counters.replays"));
    let noisy = Vec::from_iter(
        ports.iter().filter(|port| replays(port) > 0.0).map(|port| (at(port, "id"), at(port, "peer_id"))),
    );
    assert_eq!(noisy, [(3.0, 0.0), (0.0, 3.0)]);
}
