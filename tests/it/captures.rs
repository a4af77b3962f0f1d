//! Every capture that the simulator writes obeys the protocol's rules, and decodes to the operations that were issued.
//! The tests in `tests/python` also read captures with tshark.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;

use flitwise::Options;
use flitwise::verify::{Kind, Setup, Stream, Transaction};
use serde_json::{Value, json};

use crate::{FABRICS, at, campaign, run, scenario};

fn capture(settings: &str, links: &[&str]) -> Result<(Value, Vec<u8>), flitwise::Error> {
    let (run, capture) = flitwise::capture(&scenario(settings), links, &Options::default().threads(NonZeroUsize::MIN))?;
    Ok((run.to_json(), capture.to_pcapng()))
}

/// Decodes a capture that must have no violation, and returns its transactions and its summary.
fn decode(file: &[u8], context: &str) -> (Vec<Transaction>, Value) {
    let mut stream = Stream::new(file, "capture", None, &Setup::default()).unwrap();
    let mut all = Vec::new();
    while let Some(seen) = stream.decode().unwrap() {
        assert!(seen.violations().is_empty(), "{context}\n{seen}");
        all.extend_from_slice(seen.transactions());
    }
    (all, stream.summary().unwrap().to_json())
}

#[test]
fn a_capture_decodes_to_the_issued_operations_and_every_rule_is_checked() {
    let variations = [
        "pod.fabric=sue sue.header=ipv6",
        "pod.fabric=sue sue.header=esun",
        "pod.fabric=sue sue.header=afh1 ethernet.flow_control=pfc",
        "pod.fabric=sue sue.header=afh2-compressed ethernet.llr=false",
        "pod.fabric=trim variant.trim.base=sue variant.trim.sue.header=lite variant.trim.sue.command_size=12B",
        "pod.fabric=eth-x eth-x.header=ip eth-x.beat=32B eth-x.device_ids=[7,900,3]",
        "pod.fabric=eth-x eth-x.header=vlan-pri eth-x.flow_entropy=true",
        "ualink.security=tags ualink.read_response=single-beat ualink.shared_data_buffers=true",
        "pod.topology=direct pod.ports=4",
    ];
    for pod in FABRICS.map(|fabric| format!("pod.fabric={fabric}")).iter().map(String::as_str).chain(variations) {
        for (op, kind, size) in [
            ("write", Kind::Write, 200),
            ("write", Kind::Write, 6000),
            ("read", Kind::Read, 700),
            ("atomic", Kind::Atomic, 8),
        ] {
            let settings = format!(
                "pod.accelerators=3 {pod} workload.pattern=pair workload.op={op} workload.size={size} workload.count=30"
            );
            let (result, file) = capture(&settings, &["0"]).unwrap();
            let (all, summary) = decode(&file, &settings);
            let (responses, requests): (Vec<_>, Vec<_>) =
                all.iter().partition(|transaction| transaction.status.is_some());
            assert!(
                requests.iter().all(|transaction| (transaction.kind, transaction.source, transaction.destination)
                    == (kind, Some(0), Some(1))),
                "{settings}"
            );
            assert_eq!(requests.len() as f64, at(&result, "counters.transactions"), "{settings}");

            let mut touched = BTreeMap::<u64, usize>::new();
            for request in &requests {
                for byte in (request.address.unwrap()..).take(request.size) {
                    *touched.entry(byte).or_default() += 1;
                }
            }
            assert!(touched.into_iter().eq((0..30 * size).map(|byte| (byte, 1))), "{settings}");
            assert!(
                requests
                    .iter()
                    .all(|transaction| transaction.data.len() == if kind == Kind::Read { 0 } else { transaction.size }),
                "{settings}"
            );
            assert!(!responses.is_empty(), "{settings}");
            assert!(responses.iter().all(|transaction| transaction.status == Some(0)), "{settings}");
            assert_eq!(summary["unjudged"], json!([]), "{settings}");
            assert_eq!(summary["unfinished"], json!(false), "{settings}");
        }
    }
}

#[test]
fn writes_arrive_once_despite_bit_errors_and_capturing_changes_no_result() {
    for fabric in FABRICS {
        let ber = match fabric {
            "ualink-128g" => 5e-5,
            "ethlink" => 9e-4,
            _ => 1.5e-3,
        };
        let settings =
            format!("pod.fabric={fabric} pod.accelerators=2 workload.pattern=pair workload.count=1500 link.ber={ber}");
        let without_capture = run(&format!("{settings} fidelity=wire"));
        let writes = |link| {
            let (result, file) = capture(&settings, &[link]).unwrap();
            assert!(result == without_capture, "{fabric}");
            assert!(at(&result, "counters.replays") > 0.0, "{fabric}");
            let writes = decode(&file, &settings).0.into_iter().filter(|write| write.kind == Kind::Write);
            BTreeMap::from_iter(writes.enumerate().map(|(number, write)| ((write.address, write.data), number)))
        };
        let sent = writes("0");
        let received = writes("1");
        assert!(sent.keys().eq(received.keys()), "{fabric}");
        assert!(sent.values().max() == Some(&(sent.len() - 1)), "{fabric}");
        assert_eq!(sent.keys().map(|(_, data)| data.len()).sum::<usize>(), 1500 * 256, "{fabric}");
    }
}

/// `FLITWISE_CAPTURES=0..2000` replaces this sample with other seeds.
#[test]
fn the_captures_of_random_scenarios_with_random_faults_are_legal() {
    let seeds = std::env::var("FLITWISE_CAPTURES").unwrap_or("0..18".into());
    let (first, end) = seeds.split_once("..").unwrap();
    check_random_captures(first.parse().unwrap()..end.parse().unwrap());
}

#[test]
#[ignore = "slow: the seeds beyond the sample"]
fn the_captures_of_the_remaining_seeds_are_legal() {
    check_random_captures(18..48);
}

/// Checks the capture of each seed's scenario. Each also runs without its faults, because the monitor can then check
/// more rules. A scenario that cannot be captured is skipped.
fn check_random_captures(seeds: Range<u64>) {
    let mut count = 0;
    for seed in seeds {
        let faulty = campaign::settings(seed).replace("fidelity=flit", "");
        let is_fault_free = |key: &&str| {
            !["fault", "link.ber", "endpoint.timeout", "management"].iter().any(|start| key.starts_with(start))
        };
        for settings in [Vec::from_iter(faulty.split(' ').filter(is_fault_free)).join(" "), faulty.clone()] {
            let Ok((_, file)) = capture(&settings, &["0-1"]) else { continue };
            let mut stream = Stream::new(&file[..], "capture", None, &Setup::default()).unwrap();
            _ = stream.check();
            if let Some(summary) = stream.summary() {
                assert!(summary.violation_count() == 0, "{settings}\n{summary}");
                count += 1;
            }
        }
    }
    assert!(count > 0);
}

/// Splits a pcapng file into its blocks. A block of type 6 holds a packet.
fn blocks(mut file: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| file.split_off(..u32::from_le_bytes(file.get(4..8)?.try_into().unwrap()) as usize)).collect()
}

#[test]
fn a_capture_without_its_start_is_decoded_and_lists_the_rules_that_were_not_checked() {
    for fabric in FABRICS {
        let (_, file) =
            capture(&format!("pod.fabric={fabric} pod.accelerators=2 workload.count=3000"), &["0"]).unwrap();
        let blocks = blocks(&file);
        let whole = decode(&file, fabric).0;
        for cut in [0, 1, 7].map(|more| blocks.len() / 2 + more) {
            let kept = blocks.iter().enumerate().filter(|(index, block)| *index >= cut || block[0] != 6);
            let (late, summary) = decode(&Vec::from_iter(kept.flat_map(|(_, block)| block.iter().copied())), fabric);
            let data = |all: &[Transaction]| {
                Vec::from_iter(
                    all.iter()
                        .rev()
                        .filter(|write| write.kind == Kind::Write)
                        .take(200)
                        .map(|write| write.data.clone()),
                )
            };
            assert!(late.len() > 500, "{fabric}: {}", late.len());
            assert!(data(&late) == data(&whole), "{fabric}: {}", late.len());
            assert!(summary["unjudged"].to_string().contains("came before"), "{fabric}");
        }
    }
}

#[test]
fn in_network_compute_vendors_and_threads_are_captured_too() {
    for fabric in FABRICS {
        let settings = format!(
            "pod.fabric={fabric} pod.ports=2 workload.algorithm=in-network switch.in_network=true workload.size=64KiB"
        );
        let (_, file) = capture(&settings, &["1:1", "2"]).unwrap();
        assert!(decode(&file, &settings).0.len() > 100);
        for threads in [2, 3] {
            let options = Options::default().threads(threads.try_into().unwrap());
            assert!(flitwise::capture(&scenario(&settings), &["1:1", "2"], &options).unwrap().1.to_pcapng() == file);
        }
    }
    let vendor = "workload.count=200 vendor.acme.accelerators=0 vendor.acme.endpoint.buffer=8KiB";
    assert!(at(&decode(&capture(vendor, &["0"]).unwrap().1, vendor).1, "features.credits-exhausted") > 0.0);
}

#[test]
fn capturing_a_missing_link_or_at_flit_fidelity_is_refused() {
    for (settings, link, message) in
        [("", "8", "not an accelerator"), ("", "0:1", "no such port"), ("fidelity=flit", "0", "no bytes")]
    {
        assert!(capture(settings, &[link]).unwrap_err().to_string().contains(message), "{message}");
    }
}

#[test]
fn a_foreign_capture_passes_with_every_fcs_or_with_none_but_not_with_a_wrong_one() {
    use flitwise::verify::{Partner, Stream};
    let mut partner =
        Partner::new("sue", 1, &flitwise::verify::Setup::default().scenario(crate::scenario("ethernet.llr=false")))
            .unwrap();
    let mut frames = Vec::new();
    while frames.len() < 3 {
        partner.write(2, 0, &[7; 64]).unwrap();
        frames.extend(partner.tick().unwrap().map(|(frame, _)| frame).filter(|frame| frame.len() > 64));
    }
    let passes = |change: &dyn Fn(usize, &mut Vec<u8>)| {
        let mut file = [0xA1B2_C3D4u32, 0x0004_0002, 0, 0, 65535, 1].map(u32::to_le_bytes).concat();
        for (index, mut frame) in frames.iter().cloned().enumerate() {
            change(index, &mut frame);
            file.extend([0, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat());
            file.extend(frame);
        }
        let mut stream = Stream::new(&file[..], "theirs.pcap", Some("sue"), &Default::default()).unwrap();
        _ = stream.check();
        stream.summary().unwrap().passed()
    };
    assert!(passes(&|_, _| {}));
    assert!(passes(&|_, frame| frame.truncate(frame.len() - 4)));
    for corrupted in [0, 2] {
        assert!(!passes(&|index, frame| *frame.last_mut().unwrap() ^= u8::from(index == corrupted)), "{corrupted}");
    }
}
