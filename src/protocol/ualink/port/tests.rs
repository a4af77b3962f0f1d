use std::collections::VecDeque;

use super::*;
use crate::protocol::Hardware;
use crate::protocol::ualink::credits::{Amount, Credits};
use crate::protocol::ualink::{Settings, Ualink, pcie};
use crate::support::Rng;
use crate::transaction::{Access, Op, Request, Stamp};

struct Observed<F: Format> {
    /// When each write arrived, and at which end.
    arrivals: Vec<(Time, usize, Stamp)>,
    counters: Counters,
    flits: u64,
    ports: [Port<F>; 2],
}

fn noisy() -> Hardware {
    Hardware { ber: 1e-9, ..Hardware::default() }
}

fn at_200g() -> Ualink<dl::Flit640> {
    Settings::default().resolve(&noisy(), &mut Vec::new()).unwrap()
}

/// Two ports send each other bursts of writes, with long silences, for the first half of `slots`.
fn converse<F: Format>(fabric: &Ualink<F>, seed: u64, loss: f64, slots: u64, every_nop: bool) -> Observed<F> {
    let Line { flit_time, interleave, .. } = fabric.resolved.line;
    let noise = |end| Noise::new(loss, flit_time, interleave, Rng::new(seed, &[end]));
    let mut ports = [0, 1].map(|end| fabric.accelerator_ends[0].on(noise(end)));
    ports.iter_mut().for_each(|port| port.linger = if every_nop { u32::MAX } else { 0 });
    let mut queues = [(); 2].map(|()| Channels::new(Credits::split(Amount::new(1 << 20, 1 << 20), 1, 0)));
    let mut lines: [VecDeque<Transmission<Packet<F>>>; 2] = Default::default();
    let (rng, mut arrivals, mut flits) = (&mut Rng::new(seed, &[]), Vec::new(), 0);

    for (slot, end) in (0..slots).flat_map(|slot| [(slot, 0), (slot, 1)]) {
        let now = Time::ZERO + flit_time * slot;
        while let Some(arrived) = lines[1 - end].pop_front_if(|sent| sent.arrives <= now) {
            ports[end].receive(arrived.packet, |transfer| {
                arrivals.push((now, end, transfer.stamp));
                true
            });
        }
        for tag in 0..if slot < slots / 2 && rng.below(150) == 0 { 1 + rng.below(30) as u16 } else { 0 } {
            let access = Access::new(Op::Write, 0, 1, tag, 0, 256);
            let stamp = Stamp { serial: slot as u32, ..Stamp::BLANK };
            queues[end].push(0, Transfer::of_access(Request { access, data: None, stamp }));
        }
        queues[end].hand_over();
        if let Some(sent) = ports[end].transmit(now, &mut queues[end]) {
            lines[end].push_back(sent);
            flits += 1;
        }
    }
    let mut counters = Counters::default();
    ports.iter().for_each(|port| port.count(&mut counters));
    Observed { arrivals, counters, flits, ports }
}

#[test]
fn skipping_quiet_nops_changes_nothing() {
    compare_with_every_nop(&at_200g());
    compare_with_every_nop(
        &pcie::Settings::default().resolve(&mut Settings::default(), &noisy(), &mut Vec::new()).unwrap(),
    );
}

fn compare_with_every_nop<F: Format>(fabric: &Ualink<F>) {
    for (seed, loss) in (0..12).zip([0.0, 0.001, 0.01, 0.03].into_iter().cycle()) {
        let (lazy, plain) = (converse(fabric, seed, loss, 100_000, false), converse(fabric, seed, loss, 100_000, true));
        assert!(lazy.arrivals == plain.arrivals && lazy.arrivals.len() > 5000, "seed {seed}");
        assert_eq!(lazy.counters, plain.counters);
        assert_eq!(lazy.counters.0["replays"] > 0, loss > 0.0);
        assert!(loss > 0.001 || lazy.flits < plain.flits / 3);
    }
}

#[test]
fn a_link_that_acknowledges_nothing_for_a_millisecond_goes_down() {
    let millisecond = 156_250;
    assert!(converse(&at_200g(), 1, 1.0, millisecond, false).ports.iter().all(|port| port.dl.is_up()));
    let mut findings = Vec::new();
    converse(&at_200g(), 1, 1.0, millisecond + 2000, false).ports.iter().for_each(|port| port.audit(&mut findings));
    assert_eq!(findings, ["is down: no flit was acknowledged for 1ms"; 2]);
}
