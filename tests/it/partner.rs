//! Two link partners that are connected back to back, with a monitor between them.

use flitwise::verify::{Fault, Monitor, Partner, Setup, Side, Transaction};

use crate::scenario;

const LINKS: [&str; 7] = ["ualink-tl", "ualink-dl", "ualink-128g", "nvlink", "sue", "eth-x", "ethlink"];

struct Bench {
    ends: [Partner; 2],
    monitor: Monitor,
}

impl Bench {
    fn new(layer: &str, settings: &str) -> Self {
        let setup = Setup::default().scenario(scenario(&format!("endpoint.buffer=256KiB {settings}"))).lossy(true);
        Self {
            ends: [5, 900].map(|id| Partner::new(layer, id, &setup).unwrap()),
            monitor: Monitor::new(layer, &setup).unwrap(),
        }
    }

    /// Clocks both ends until the near end has all its responses, and returns those.
    fn finish(&mut self) -> Result<Vec<Transaction>, flitwise::Error> {
        for _ in 0..300_000 {
            for (from, side) in [Side::Near, Side::Far].into_iter().enumerate() {
                let Some((bytes, message_bits)) = self.ends[from].tick()? else { continue };
                self.monitor.observe(side, &bytes, message_bits)?;
                self.ends[1 - from].receive(&bytes, message_bits)?;
            }
            if self.ends[0].outstanding() == 0 {
                return Ok(std::iter::from_fn(|| self.ends[0].poll()).collect());
            }
        }
        panic!("stalled\n{}", self.monitor.summary())
    }
}

#[test]
fn writes_read_back_and_each_atomic_counts_once_despite_injected_faults() {
    let faults = [Fault::Corrupt, Fault::Drop, Fault::Flip(77), Fault::Duplicate];
    let plain = [("sue", "ethernet.llr=false ethernet.flow_control=pfc sue.header=ipv4")];
    for (layer, settings) in LINKS.map(|layer| (layer, "")).into_iter().chain(plain) {
        let mut bench = Bench::new(layer, settings);
        bench.ends[1].poke(0x2000, &40u64.to_le_bytes()).unwrap();
        bench.ends[0].write(900, 0x1003, b"flitwise").unwrap();
        assert_eq!(bench.finish().unwrap()[0].status, Some(0), "{layer}");
        // A TL flit has no CRC, and NVLink has no sequence number that would reveal a missing or duplicated packet.
        let faults = match layer {
            "ualink-tl" => &[][..],
            "nvlink" | "ualink-128g" => &[Fault::Corrupt, Fault::Flip(77)],
            _ => &faults,
        };
        let mut old_values = Vec::new();
        for round in 0..4 {
            if let Some(&fault) = faults.get(round) {
                bench.ends[round % 2].inject(fault).unwrap();
            }
            for _ in 0..5 {
                bench.ends[0].fetch_add(900, 0x2000, 1).unwrap();
            }
            old_values.extend(
                bench
                    .finish()
                    .unwrap()
                    .iter()
                    .map(|response| u64::from_le_bytes(response.data[..].try_into().unwrap())),
            );
        }
        assert_eq!(old_values, Vec::from_iter(40..60), "{layer}");
        assert_eq!(bench.ends[1].peek(0x2000, 1).unwrap(), vec![60], "{layer}");
        bench.ends[0].read(900, 0x1002, 10).unwrap();
        assert_eq!(bench.finish().unwrap()[0].data, b"\0flitwise\0", "{layer}");
        let features = &bench.monitor.summary().to_json()["features"];
        let replays: u64 = ["replay", "llr-replay", "resend"].iter().filter_map(|name| features[name].as_u64()).sum();
        assert_eq!(replays > 0, !faults.is_empty(), "{layer}: {features}");
    }
}

#[test]
fn poison_reaches_the_requester_and_a_broken_tl_flit_ends_the_link_with_its_rule() {
    let mut bench = Bench::new("ualink-tl", "");
    bench.ends[1].inject(Fault::Poison).unwrap();
    bench.ends[0].read(900, 0, 128).unwrap();
    assert!(bench.finish().unwrap()[0].poisoned);

    bench.ends[0].inject(Fault::Flip(255)).unwrap();
    bench.ends[0].read(900, 0, 64).unwrap();
    assert!(
        bench
            .finish()
            .unwrap_err()
            .to_string()
            .contains("FTYPE = 0x8: the field type is reserved [tl.ftype; UALink 1.0 §5.9]")
    );
}

#[test]
fn what_cannot_be_sent_is_refused() {
    let mut end =
        Partner::new("sue", 1, &Setup::default().scenario(scenario("sue.command_size=10B endpoint.outstanding=1")))
            .unwrap();
    let refusals = [
        (end.read(1024, 0, 4), "no accelerator 1024"),
        (end.read(2, 250, 8), "takes 1 to 6"),
        (end.write(2, 0, &[]), "not one transaction"),
        (end.read(2, 1 << 32, 4), "keep addresses to 32 bits"),
        (end.fetch_add(2, 4, 1), "not aligned"),
        (end.read(2, 0, 4).and_then(|_| end.read(2, 0, 4)), "tags are in use"),
        (end.receive(&[0; 20], 0).map(|()| 0), "has 20 bytes"),
        (end.inject(Fault::Poison).map(|()| 0), "no poison"),
        (Partner::new("rs544", 1, &Setup::default()).map(|_| 0), "no link partner"),
    ];
    for (result, message) in refusals {
        assert!(result.as_ref().is_err_and(|error| error.to_string().contains(message)), "{message}: {result:?}");
    }
}

/// Each damaged flit or frame gets a correct CRC again, so that the damage reaches the parsers.
#[test]
fn random_damage_to_a_stream_makes_no_monitor_or_partner_panic() {
    let mut random = 1u64;
    let mut below = |bound: usize| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (random >> 33) as usize % bound
    };
    let unchecked = [("sue", "sue.header=lite")];
    for (layer, settings) in LINKS.map(|layer| (layer, "")).into_iter().chain(unchecked) {
        let mut broken = 0;
        for _ in 0..12 {
            let Bench { mut ends, mut monitor } = Bench::new(layer, &format!("endpoint.buffer=64KiB {settings}"));
            for cycle in 0..1500 {
                let from = cycle % 2;
                let address = 8 * below(1000) as u64;
                _ = match below(12) {
                    0 => ends[from].read([900, 5][from], address, 1 + below(64)),
                    1 => ends[from].write([900, 5][from], address, &[7; 64][..1 + below(64)]),
                    2 => ends[from].fetch_add([900, 5][from], address, 1),
                    _ => Ok(0),
                };
                let Ok(Some((mut bytes, message_bits))) = ends[from].tick() else { continue };
                if cycle > 300 && below(10) == 0 {
                    let reach = [16, 48, 640][below(3)];
                    let len = bytes.len();
                    bytes[below(reach.min(len))] ^= 1 << below(8);
                    _ = flitwise::verify::seal(layer, &mut bytes);
                }
                if let Ok(seen) = monitor.observe([Side::Near, Side::Far][from], &bytes, message_bits) {
                    assert!(serde_json::from_str::<serde_json::Value>(&seen.to_json_line()).is_ok());
                    assert!(!seen.to_string().is_empty());
                }
                _ = ends[1 - from].receive(&bytes, message_bits);
            }
            // Only the layers that have a CRC report the feature `line-error`.
            broken += monitor.summary().violation_count()
                + monitor.summary().to_json()["features"]["line-error"].as_u64().unwrap_or(0);
        }
        assert!(broken > 0, "{layer}");
    }
}
