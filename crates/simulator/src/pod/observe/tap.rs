//! Follows a transaction that has the pod to itself: what each component notes, and the journey that those notes make.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::engine::Address;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::Explain;
use flitwise_protocol::anatomy::{Coded, Layer};

/// The notes of one switch port, or of one of an accelerator's stacks.
#[derive(Clone, Default)]
pub struct Tap {
    sent: Vec<Sent>,
    /// When it passed something on: a unit to its crossbar, or a transaction to its accelerator.
    pub passed: Vec<Time>,
    /// When its accelerator last had a response ready.
    pub answered: Option<Time>,
}

#[derive(Clone)]
struct Sent {
    /// Its number in its stack.
    port: usize,
    to: Address,
    starts: Time,
    arrives: Time,
    bytes: Vec<u8>,
}

/// A tap after the run, with where it was.
pub struct Notes {
    pub tap: Tap,
    pub address: Address,
    /// The accelerator or the switch.
    pub name: String,
    pub first_port: usize,
    /// To its IO die. A switch has none.
    pub die_delay: Option<Picos>,
}

/// One end of a hop.
pub struct Stop {
    pub name: String,
    pub die_delay: Option<Picos>,
}

/// One link that the request or the response crossed.
pub struct Hop {
    pub from: Stop,
    pub port: usize,
    pub to: Stop,
    /// When its first packet started, and when the far end passed on the last.
    pub starts: Time,
    pub ends: Time,
    pub last_starts: Time,
    pub packets: Vec<(Vec<u8>, Vec<Layer>, Option<Coded>)>,
}

#[derive(Default)]
pub struct Journey {
    /// Out, and then back.
    pub hops: Vec<Hop>,
    pub answered: Time,
}

impl Tap {
    #[cold]
    pub fn send(&mut self, flight: Range<Time>, port: usize, to: Address, bytes: Option<Vec<u8>>) {
        self.sent.extend(bytes.map(|bytes| Sent { port, to, starts: flight.start, arrives: flight.end, bytes }));
    }
}

impl Journey {
    pub fn of(fabric: &dyn Explain, all: &[Notes], since: Time) -> Self {
        let stop = |notes: &Notes| Stop { name: notes.name.clone(), die_delay: notes.die_delay };
        let mut hops = Vec::new();
        for from in all {
            let mut by_port = BTreeMap::<usize, Vec<&Sent>>::new();
            from.tap
                .sent
                .iter()
                .filter(|sent| sent.starts >= since)
                .for_each(|sent| by_port.entry(sent.port).or_default().push(sent));
            for (port, sent) in by_port {
                let layers = fabric.dissect(&sent.iter().map(|sent| &sent.bytes[..]).collect::<Vec<_>>());
                let ours: Vec<_> = sent.into_iter().zip(layers).filter(|(_, layers)| !layers.is_empty()).collect();
                let (Some(&(first, _)), Some(&(last, _))) = (ours.first(), ours.last()) else { continue };
                let far_ends = all.iter().filter(|notes| notes.address == last.to);
                let passes = far_ends.flat_map(|to| to.tap.passed.iter().map(move |&time| (time, to)));
                if let Some((ends, to)) = passes.filter(|&(time, _)| time >= last.arrives).min_by_key(|&(time, _)| time)
                {
                    let packets = ours
                        .into_iter()
                        .map(|(sent, layers)| (sent.bytes.clone(), layers, fabric.coded(&sent.bytes)))
                        .collect();
                    hops.push(Hop {
                        from: stop(from),
                        port: from.first_port + port,
                        to: stop(to),
                        starts: first.starts,
                        ends,
                        last_starts: last.starts,
                        packets,
                    });
                }
            }
        }
        hops.sort_by_key(|hop| hop.starts);
        Self { hops, answered: all.iter().filter_map(|notes| notes.tap.answered).max().unwrap_or_default() }
    }
}
