use std::collections::VecDeque;

use flitwise_base::coding::{ErrorModel, Noise};
use flitwise_base::support::Rng;
use flitwise_base::transaction::{Access, Op, Request, Sideband};

use super::*;
use crate::ualink::credits::{Amount, Credits};
use crate::ualink::{DESCRIPTOR_128G, DESCRIPTOR_200G, Ualink};
use crate::{Counter, DeviceKind, Hardware};

struct Observed<F: Format> {
    /// The time and the end at which each write arrived, and its sideband.
    arrivals: Vec<(Time, usize, Sideband)>,
    counters: Counters,
    flits: u64,
    ports: [Port<F>; 2],
}

fn noisy() -> Hardware {
    Hardware { ber: 1e-9, ..Hardware::default() }
}

fn at_200g() -> Ualink<dl::Flit640> {
    (DESCRIPTOR_200G.configure)(&mut Default::default(), &noisy()).unwrap()
}

/// Runs a link for `slots` flit times. In the first half, the ports send each other bursts of writes with long silences
/// between them. With `every_nop`, no NOP flit is skipped.
fn exchange_flits<F: Format>(fabric: &Ualink<F>, seed: u64, ber: f64, slots: u64, every_nop: bool) -> Observed<F> {
    let UalinkConfig { line: Line { flit_time, .. }, coding, .. } = fabric.config;
    let noise = |end| Noise::new(coding, ErrorModel::new(coding.fec, ber, 1.0), false, 2 * seed + end);
    let link =
        |end| LinkEnd { noise: noise(end), ..LinkEnd::error_free(DeviceKind::Accelerator, DeviceKind::Accelerator) };
    let mut ports = [0, 1].map(|end| fabric.accelerator_ends[0].on(link(end), &fabric.config));
    for ras in ports.iter_mut().flat_map(|port| &mut port.ras) {
        ras.trailing_nops = if every_nop { u32::MAX } else { 0 };
    }
    let mut queues = [(); 2].map(|()| Channels::new(Credits::split(Amount::new(1 << 20, 1 << 20), 1, 0)));
    let mut lines: [VecDeque<Transmission<Packet<F>>>; 2] = Default::default();
    let mut rng = Rng::new(seed, &[]);
    let mut arrivals = Vec::new();
    let mut flits = 0;

    for (slot, end) in (0..slots).flat_map(|slot| [(slot, 0), (slot, 1)]) {
        let now = Time::ZERO + flit_time * slot;
        while let Some(arrived) = lines[1 - end].pop_front_if(|sent| sent.arrives <= now) {
            ports[end].receive(arrived.packet, |transfer| {
                arrivals.push((now, end, transfer.sideband));
                true
            });
        }
        let burst = if slot < slots / 2 && rng.below(150) == 0 { 1 + rng.below(30) as u16 } else { 0 };
        for tag in 0..burst {
            let access = Access::new(Op::Write, 0, 1, tag, 0, 256);
            let sideband = Sideband { serial: slot as u32, ..Sideband::BLANK };
            queues[end].push(0, Transfer::from_access(Request { access, data: None, sideband }));
        }
        queues[end].spend_credits();
        if let Some(sent) = ports[end].transmit(now, &mut queues[end]) {
            lines[end].push_back(sent);
            flits += 1;
        }
    }
    let mut counters = Counters::default();
    for port in &ports {
        port.count(&mut counters);
    }
    Observed { arrivals, counters, flits, ports }
}

#[test]
fn skipping_quiet_nops_changes_nothing() {
    compare_with_every_nop(&at_200g(), [1.1e-3, 1.4e-3, 1.6e-3]);
    compare_with_every_nop(
        &(DESCRIPTOR_128G.configure)(&mut Default::default(), &noisy()).unwrap(),
        [4e-5, 1.2e-4, 2.2e-4],
    );
}

fn compare_with_every_nop<F: Format>(fabric: &Ualink<F>, [low, middle, high]: [f64; 3]) {
    for (seed, ber) in (0..12).zip([0.0, low, middle, high].into_iter().cycle()) {
        let lazy = exchange_flits(fabric, seed, ber, 100_000, false);
        let plain = exchange_flits(fabric, seed, ber, 100_000, true);
        assert!(lazy.arrivals == plain.arrivals && lazy.arrivals.len() > 5000, "seed {seed}");
        assert_eq!(lazy.counters, plain.counters);
        assert_eq!(lazy.counters.get(Counter::Replays) > 0, ber > 0.0);
        assert!(ber > low || lazy.flits < plain.flits / 3);
    }
}

#[test]
fn a_link_that_acknowledges_nothing_for_a_millisecond_goes_down() {
    let millisecond = 156_250;
    assert!(exchange_flits(&at_200g(), 1, 0.5, millisecond, false).ports.iter().all(|port| port.dl.is_up()));
    assert!(
        exchange_flits(&at_200g(), 1, 0.5, millisecond + 2000, false).ports.iter().all(|port| port.health().is_down)
    );
}

#[test]
fn each_end_learns_from_link_messages_who_its_partner_is() {
    let ends = [
        Identity { end: DeviceKind::Accelerator, id: 1023, port: 3 },
        Identity { end: DeviceKind::Switch, id: 7, port: 300 },
    ];
    assert_eq!(crate::Fabric::discover(&at_200g(), ends), Some([ends[1], ends[0]]));
}
