//! A pod of accelerators, links and switches, for any fabric, and a run of it from start to audit.

mod accelerator;
mod checker;
mod completer;
mod egress;
mod memory;
mod meter;
mod node;
mod originator;
mod statistics;
mod switch;
#[cfg(test)]
mod tests;
mod wiring;

use accelerator::Accelerator;
pub use checker::Integrity;
use node::{Inbox, Node};
pub use statistics::{Distribution, Phase};
use switch::Switch;
pub use wiring::{Topology, Wiring};

use crate::coding::Noise;
use crate::engine::{Engine, Progress};
use crate::protocol::{Counters, Fabric, Hardware, Profile, Usage};
use crate::support::Rng;
use crate::transaction::{Driver, Id};
use crate::units::{Picos, Time};

/// Longer windows would gain nothing. Idle links stay noisy for this long after the last completion, so
/// that the window has no part in when they stop.
const LONGEST_WINDOW: Picos = Picos::from_micros(1);

/// Everything about a run but its fabric and its workload's drivers.
#[derive(Clone)]
pub struct Plan {
    pub hardware: Hardware,
    pub wiring: Wiring,
    pub seed: u64,
    pub phases: usize,
    /// Set if drivers signal one another.
    pub signal_delay: Option<Picos>,
    pub threads: usize,
}

pub struct Outcome {
    /// The last completion or, in a stalled run, when it was given up.
    pub end: Time,
    pub phases: Vec<Phase>,
    /// The last completion of each accelerator that issued operations.
    pub sender_ends: Vec<Time>,
    /// What left the accelerators' ports before `end`.
    pub usage: Usage,
    pub integrity: Integrity,
    pub counters: Counters,
    pub stalled: bool,
    /// Who waits for what, and any rule that was broken.
    pub findings: Vec<String>,
}

/// `observe` is told from time to time how many bytes have been delivered.
pub fn simulate<F: Fabric>(
    fabric: &F,
    plan: &Plan,
    drivers: Vec<Box<dyn Driver>>,
    observe: &mut dyn FnMut(u64),
) -> Outcome {
    let profile = fabric.profile();
    let mut engine = build(fabric, plan, drivers);
    let accelerators = u64::from(plan.wiring.accelerators);
    // Errors can keep links busy for ever while nothing gets through.
    let patience = profile.patience + plan.hardware.round_trip * 100;
    let alive = |progress: &Progress, now: Time| now <= progress.horizon + patience;

    let reached = engine
        .run(|progress, now| progress.finished < accelerators && alive(progress, now), &mut |progress| {
            observe(progress.work)
        });
    let stalled = accelerators_of(&mut engine).any(|accelerator| !accelerator.is_finished());
    let sender_ends: Vec<Time> =
        accelerators_of(&mut engine).filter_map(|accelerator| accelerator.last_completion()).collect();
    let end = if stalled { reached } else { sender_ends.iter().copied().max().unwrap_or(Time::ZERO) };
    let mut usage = Usage::default();
    for accelerator in accelerators_of(&mut engine) {
        usage += accelerator.meter.until(end);
        (0..plan.wiring.ports).for_each(|_| usage += fabric.periodic_usage(end.since_start()));
    }

    // Credits and acknowledgements must come home, and a late duplicate must be seen.
    if !stalled {
        engine.components().for_each(|node| node.wind_down(end + LONGEST_WINDOW));
        engine.run(alive, &mut |_| {});
    }
    let (mut integrity, mut counters, mut findings) = Default::default();
    engine.components().for_each(|node| node.inspect(&mut integrity, &mut counters, &mut findings));
    count_codewords(plan, &profile, end, &mut counters);

    let mut phases = vec![Phase::default(); plan.phases];
    for tally in engine.into_tallies() {
        phases.iter_mut().zip(&tally).for_each(|(phase, part)| phase.merge(part));
    }
    Outcome { end, phases, sender_ends, usage, integrity, counters, stalled, findings }
}

fn accelerators_of<F: Fabric>(engine: &mut Engine<Node<F>>) -> impl Iterator<Item = &mut Accelerator<F>> {
    engine
        .components()
        .filter_map(|node| if let Node::Accelerator(accelerator) = node { Some(&mut **accelerator) } else { None })
}

/// An accelerator and the switch ports that face it are neighbours, and so share a thread.
fn build<F: Fabric>(fabric: &F, plan: &Plan, drivers: Vec<Box<dyn Driver>>) -> Engine<Node<F>> {
    let (profile, wiring) = (fabric.profile(), plan.wiring);
    let mut nodes = Vec::new();
    for (id, driver) in (0..).zip(drivers) {
        let lines: Vec<Noise> = (0..wiring.ports).map(|port| noise(plan, &profile, id, port, false)).collect();
        let stacks = lines.chunks(profile.ports_per_stack).map(|lines| fabric.stack(id, lines.to_vec()));
        let accelerator = Accelerator::new(id, plan, &profile, stacks, driver);
        nodes.push((Node::Accelerator(Box::new(accelerator)), Inbox::new(wiring.ports)));
        for plane in 0..wiring.planes() {
            let port = fabric.switch_port(noise(plan, &profile, id, plane, true));
            nodes.push((
                Node::Switch(Box::new(Switch::new(id, plane, wiring, profile.core_delay, port))),
                Inbox::new(1),
            ));
        }
    }
    let delays = [Some(profile.link_delay), plan.hardware.switched.then_some(profile.core_delay), plan.signal_delay];
    let window = delays.into_iter().flatten().fold(LONGEST_WINDOW, Picos::min);
    let share = usize::from(wiring.accelerators).div_ceil(plan.threads) * (1 + wiring.planes());
    Engine::new(nodes, share, window, || vec![Phase::default(); plan.phases])
}

/// The errors on one direction of the link at an accelerator's port.
fn noise(plan: &Plan, profile: &Profile, id: Id, port: usize, inbound: bool) -> Noise {
    let Hardware { codeword_loss, rate, fec, .. } = plan.hardware;
    let rng = Rng::new(plan.seed, &[Rng::LINK, id.into(), port as u64, inbound.into()]);
    Noise::new(codeword_loss, rate.time_to_send(fec.data()), profile.interleave, rng)
}

/// Links send codewords whether busy or idle, so these are counted from the time alone.
fn count_codewords(plan: &Plan, profile: &Profile, end: Time, counters: &mut Counters) {
    let directions: &[bool] = if plan.hardware.switched { &[false, true] } else { &[false] };
    for id in 0..plan.wiring.accelerators {
        for (port, &inbound) in (0..plan.wiring.ports).flat_map(|port| directions.iter().map(move |d| (port, d))) {
            let (sent, lost) = noise(plan, profile, id, port, inbound).codewords_until(end);
            counters.add("codewords", sent);
            counters.add("uncorrectable_codewords", lost);
        }
    }
}
