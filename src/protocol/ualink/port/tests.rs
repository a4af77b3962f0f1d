use std::collections::VecDeque;

use super::*;
use crate::protocol::Hardware;
use crate::protocol::ualink::credits::{Amount, Credits};
use crate::protocol::ualink::{Settings, Ualink};
use crate::support::Rng;
use crate::transaction::{Access, Op, Request, Stamp};
use crate::units::Picos;

struct Observed {
    /// When each write arrived, and at which end.
    arrivals: Vec<(Time, usize, Stamp)>,
    counters: Counters,
    flits: u64,
    ports: [Port; 2],
}

/// Two ports send each other bursts of writes, with long silences, for the first half of `slots`.
fn converse(seed: u64, loss: f64, slots: u64, every_nop: bool) -> Observed {
    let hardware = Hardware { codeword_loss: loss, switched: false, ..Hardware::default() };
    let fabric = Ualink::new(&mut Settings::default(), &hardware, &mut Vec::new()).unwrap();
    let mut ports = [0, 1].map(|end| fabric.far_end.on(Noise::new(loss, Picos(6400), 4, Rng::new(seed, &[end]))));
    ports.iter_mut().for_each(|port| port.linger = if every_nop { u32::MAX } else { 0 });
    let mut queues = [(); 2].map(|()| Channels::new(Credits::split(Amount::new(1 << 20, 1 << 20), 1, 0)));
    let mut lines: [VecDeque<Transmission<Packet>>; 2] = Default::default();
    let (rng, mut arrivals, mut flits) = (&mut Rng::new(seed, &[]), Vec::new(), 0);

    for (slot, end) in (0..slots).flat_map(|slot| [(slot, 0), (slot, 1)]) {
        let now = Time(slot * 6400);
        while let Some(arrived) = lines[1 - end].pop_front_if(|sent| sent.arrives <= now) {
            ports[end].receive(arrived.packet, |transfer| {
                arrivals.push((now, end, transfer.stamp));
                true
            });
        }
        for tag in 0..if slot < slots / 2 && rng.below(150) == 0 { 1 + rng.below(30) as u16 } else { 0 } {
            let access = Access { op: Op::Write, source: 0, target: 1, tag, vc: 0, address: 0, len: 256 };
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
    for (seed, loss) in (0..12).zip([0.0, 0.001, 0.01, 0.03].into_iter().cycle()) {
        let (lazy, plain) = (converse(seed, loss, 100_000, false), converse(seed, loss, 100_000, true));
        assert!(lazy.arrivals == plain.arrivals && lazy.arrivals.len() > 5000, "seed {seed}");
        assert_eq!(lazy.counters, plain.counters);
        assert_eq!(lazy.counters.0["replays"] > 0, loss > 0.0);
        assert!(loss > 0.001 || lazy.flits < plain.flits / 5);
    }
}

#[test]
fn a_link_that_acknowledges_nothing_for_a_millisecond_goes_down() {
    let millisecond = 156_250;
    assert!(converse(1, 1.0, millisecond, false).ports.iter().all(|port| port.dl.is_up()));
    let mut findings = Vec::new();
    converse(1, 1.0, millisecond + 2000, false).ports.iter().for_each(|port| port.audit(&mut findings));
    assert_eq!(findings, ["is down: no flit was acknowledged for 1ms"; 2]);
}
