//! A pod of accelerators, links and switches, for any fabric, and a run of it from start to audit.

mod accelerator;
mod checker;
mod completer;
mod crossing;
mod egress;
mod flow;
mod links;
mod meter;
mod node;
mod originator;
mod paths;
mod reducer;
mod routing;
mod statistics;
mod switch;
mod tap;
#[cfg(test)]
mod tests;
mod topology;
mod wiring;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use accelerator::Accelerator;
pub use checker::Integrity;
pub use flow::FlowModel;
pub use links::Vertex;
use node::{Inbox, Node};
use reducer::Reducer;
pub use statistics::{Distribution, Phase};
use switch::Switch;
pub use tap::{Hop, Journey};
pub use topology::{Inventory, Settings, Shape, Topology};
use wiring::Place;
pub use wiring::Wiring;

use crate::coding::Noise;
use crate::engine::{Address, Engine, Progress};
use crate::protocol::anatomy::Stages;
use crate::protocol::{Coding, Counters, End, Fabric, Hardware, Link, Profile, Usage};
use crate::support::Rng;
use crate::transaction::{Driver, Groups, Id, Idle};
use crate::units::{Picos, Time};

/// Longer windows would gain nothing. Idle links stay noisy for this long after the last completion, so
/// that the window has no part in when they stop.
const LONGEST_WINDOW: Picos = Picos::from_micros(1);

/// Everything about a run but its fabric and its workload's drivers.
#[derive(Clone)]
pub struct Plan {
    pub hardware: Hardware,
    /// The fabric's, as the user's spreading leaves it.
    pub profile: Profile,
    pub workloads: Vec<Placement>,
    /// With a link for each of a gang.
    pub wiring: Arc<Wiring>,
    /// Where the message of a write with immediate goes.
    pub doorbell: u64,
    pub codeword_loss: f64,
    pub seed: u64,
    pub phases: usize,
    /// Set if drivers signal one another.
    pub signal_delay: Option<Picos>,
    pub threads: usize,
    /// Whether to follow the run's only transaction.
    pub tapped: bool,
}

impl Plan {
    /// Between a switch port and its reducer. A round trip through a group takes that way four times.
    fn reducer_delay(&self) -> Picos {
        self.hardware.reducers.map_or(Picos(0), |reducers| reducers.latency / 4)
    }

    fn has_groups(&self) -> bool {
        self.workloads.iter().any(|place| place.groups.is_some())
    }
}

/// What one of the workloads that run together has to itself.
#[derive(Clone, Default)]
pub struct Placement {
    pub addresses: Range<u64>,
    pub first_phase: u8,
    /// Its first phase of fences or flags, counted from its own first.
    pub synchronisation: u8,
    /// Set if it uses in-network compute.
    pub groups: Option<Arc<dyn Groups>>,
}

/// By workload, and then by node. Nodes beyond the last driver have none: they are memory.
pub type Drivers = Vec<Vec<Box<dyn Driver>>>;

#[derive(Default)]
pub struct Outcome {
    /// The last completion or, in a stalled run, when it was given up.
    pub end: Time,
    pub phases: Vec<Phase>,
    /// The last completion of each accelerator that issued operations.
    pub sender_ends: Vec<Time>,
    /// How many of them each workload had, and when it ended.
    pub workloads: Vec<(usize, Time)>,
    /// The links of those accelerators.
    pub sender_links: usize,
    /// Of any transaction that was answered.
    pub fastest_round_trip: Option<Picos>,
    /// What left the accelerators' ports before `end`.
    pub usage: Usage,
    pub integrity: Integrity,
    pub counters: Counters,
    pub stalled: bool,
    /// What the fabric waits for, and any rule that was broken.
    pub findings: Vec<String>,
    /// What each accelerator's drivers wait for.
    pub waits: Vec<(Id, String)>,
    /// What the fabric makes of the run.
    pub warnings: Vec<String>,
    pub efficiencies: Vec<(&'static str, f64)>,
    /// If the plan is tapped.
    pub journey: Option<(Journey, Stages)>,
}

type Simulate = dyn Fn(&Plan, Drivers, &mut dyn FnMut(u64)) -> Outcome;

/// Any fabric, ready to run.
pub struct Prepared {
    pub profile: Profile,
    /// What one port is.
    pub port: String,
    simulate: Box<Simulate>,
}

impl Prepared {
    pub fn new(fabric: impl Fabric) -> Self {
        let (profile, port) = (fabric.profile(), fabric.describe_port());
        Self {
            profile,
            port,
            simulate: Box::new(move |plan, drivers, observe| simulate(&fabric, plan, drivers, observe)),
        }
    }

    /// `observe` is told from time to time how many bytes have been delivered.
    pub fn simulate(&self, plan: &Plan, drivers: Drivers, observe: &mut dyn FnMut(u64)) -> Outcome {
        (self.simulate)(plan, drivers, observe)
    }
}

/// What the components say of themselves after a run.
#[derive(Default)]
struct Audit {
    integrity: Integrity,
    /// Posted writes issued, less those that arrived.
    missing_posted: i64,
    counters: Counters,
    findings: Vec<String>,
    waits: Vec<(Id, String)>,
    notes: Vec<tap::Notes>,
}

fn simulate<F: Fabric>(fabric: &F, plan: &Plan, drivers: Drivers, observe: &mut dyn FnMut(u64)) -> Outcome {
    let profile = &plan.profile;
    let mut engine = build(fabric, plan, drivers);
    let accelerators = u64::from(plan.wiring.nodes());
    // Errors can keep links busy for ever while nothing gets through.
    let patience = profile.patience + plan.hardware.round_trip * 100;
    let alive = |progress: &Progress, now: Time| now <= progress.horizon + patience;

    let reached = engine
        .run(|progress, now| progress.finished < accelerators && alive(progress, now), &mut |progress| {
            observe(progress.work)
        });
    let stalled = accelerators_of(&mut engine).any(|accelerator| !accelerator.is_finished());
    let ends =
        |accelerator: &mut Accelerator<F>| (0..plan.workloads.len()).map(|index| accelerator.end_of(index)).collect();
    let ends: Vec<Vec<(Time, bool)>> = accelerators_of(&mut engine).map(ends).collect();
    let Ends { workloads, sender_ends, sender_links } = Ends::of(plan, &ends);
    let fastest = accelerators_of(&mut engine).map(|accelerator| accelerator.fastest_round_trip()).min();
    let fastest_round_trip = fastest.filter(|&fastest| fastest < Picos(u64::MAX));
    let end = if stalled { reached } else { workloads.iter().map(|&(_, end)| end).max().unwrap_or_default() };
    let mut usage = Usage::default();
    accelerators_of(&mut engine).for_each(|accelerator| usage += accelerator.meter.until(end));
    let periodic = fabric.periodic_usage(end.since_start());
    (0..plan.wiring.ports()).for_each(|_| usage += periodic);

    // Credits and acknowledgements must come home, and a late duplicate must be seen. So must the last polls
    // of a program that was given up.
    if !stalled || accelerators_of(&mut engine).any(|accelerator| accelerator.is_spinning()) {
        engine.components().for_each(|node| node.wind_down(end + LONGEST_WINDOW));
        engine.run(|progress, now| now <= end + patience || alive(progress, now), &mut |_| {});
    }
    let mut audit = Audit::default();
    (0..).zip(engine.components()).for_each(|(address, node)| node.inspect(address, &mut audit));
    let Audit { mut integrity, missing_posted, mut counters, findings, waits, notes } = audit;
    integrity.lost += missing_posted.max(0) as u64;
    // Links send codewords whether busy or idle, so these are counted from the time alone.
    for link in plan.wiring.places.iter().flat_map(|place| links(plan, &profile.coding, place)) {
        let (sent, lost) = link.noise.codewords_until(end);
        counters.add("codewords", sent);
        counters.add("uncorrectable_codewords", lost);
    }

    let mut phases = vec![Phase::default(); plan.phases];
    for tally in engine.into_tallies() {
        phases.iter_mut().zip(&tally).for_each(|(phase, part)| phase.merge(part));
    }
    counters.add("transactions", phases.iter().map(|phase| phase.transactions).sum());
    let mut warnings = Vec::new();
    fabric.review(&counters, &mut warnings);
    let efficiencies = fabric.efficiencies(&counters, phases.iter().map(|phase| phase.payload).sum());
    Outcome {
        end,
        phases,
        sender_ends,
        workloads,
        sender_links,
        fastest_round_trip,
        usage,
        integrity,
        counters,
        stalled,
        findings,
        waits,
        warnings,
        efficiencies,
        journey: plan.tapped.then(|| (Journey::of(fabric, &notes), fabric.stages(plan.hardware.propagation))),
    }
}

/// The fields of an `Outcome` that say who ended when.
struct Ends {
    workloads: Vec<(usize, Time)>,
    sender_ends: Vec<Time>,
    sender_links: usize,
}

impl Ends {
    /// `ends` has, by node and then by workload, when it ended and whether it sent anything.
    fn of(plan: &Plan, ends: &[Vec<(Time, bool)>]) -> Self {
        let workloads = (0..plan.workloads.len()).map(|index| latest(ends.iter().map(|ends| ends[index]))).collect();
        let senders = ends.iter().map(|ends| latest(ends.iter().copied()));
        let senders = (0..).zip(senders).filter_map(|(id, (sends, end))| (sends > 0).then_some((id, end)));
        let (senders, sender_ends): (Vec<Id>, Vec<Time>) = senders.unzip();
        Self {
            workloads,
            sender_ends,
            sender_links: senders.into_iter().map(|id| plan.wiring.far_ends(id).len()).sum(),
        }
    }
}

/// Of some ends, each with whether anything was sent: how many sent, and the last.
fn latest(ends: impl Iterator<Item = (Time, bool)>) -> (usize, Time) {
    ends.fold((0, Time::ZERO), |(senders, last), (end, sends)| (senders + usize::from(sends), last.max(end)))
}

fn accelerators_of<F: Fabric>(engine: &mut Engine<Node<F>>) -> impl Iterator<Item = &mut Accelerator<F>> {
    engine
        .components()
        .filter_map(|node| if let Node::Accelerator(accelerator) = node { Some(&mut **accelerator) } else { None })
}

fn build<F: Fabric>(fabric: &F, plan: &Plan, drivers: Drivers) -> Engine<Node<F>> {
    let (profile, mut drivers) = (&plan.profile, drivers.into_iter().map(Vec::into_iter).collect::<Vec<_>>());
    // The switch ports that have a reducer, each with the node that it faces.
    let faced = (0..plan.wiring.nodes()).filter(|_| plan.has_groups());
    let faced = faced.flat_map(|id| plan.wiring.far_ends(id).iter().map(move |far| (far.address, id)));
    let faced: BTreeMap<Address, Id> = faced.collect();
    let component = |(address, place): (Address, &Place)| {
        let mut links = links(plan, &profile.coding, place);
        let inbox = Inbox::new(links.len());
        let node = match place {
            &Place::Node(id) => {
                let count = links.len() / profile.ports_per_stack;
                let stacks = (0..count).map(|_| fabric.stack(id, links.drain(..profile.ports_per_stack).collect()));
                let drivers = drivers.iter_mut().map(|drivers| drivers.next().unwrap_or_else(|| Box::new(Idle)));
                Node::Accelerator(Box::new(Accelerator::new(id, plan, stacks, drivers.collect())))
            }
            Place::SwitchPort(wires) => {
                let port = fabric.switch_port(links.remove(0));
                let reducer = faced.get(&address).map(|&id| plan.wiring.reducer(id, address));
                Node::Switch(Box::new(Switch::new(wires.clone(), port, plan, reducer)))
            }
        };
        (node, inbox)
    };
    let mut components: Vec<_> = (0..).zip(&plan.wiring.places).map(component).collect();
    for (&address, &id) in &faced {
        let Place::SwitchPort(wires) = &plan.wiring.places[address as usize] else { continue };
        components.push((Node::Reducer(Box::new(Reducer::new(fabric, plan, id, wires))), Inbox::new(0)));
    }
    let core_delay = (plan.wiring.hops() > 0).then_some(profile.core_delay);
    let delays =
        [Some(profile.link_delay), core_delay, plan.signal_delay, plan.has_groups().then(|| plan.reducer_delay())];
    let window = delays.into_iter().flatten().fold(LONGEST_WINDOW, Picos::min);
    let share = components.len().div_ceil(plan.threads);
    Engine::new(components, share, window, || vec![Phase::default(); plan.phases])
}

/// The links on which a component sends, each with its own stream of errors.
fn links(plan: &Plan, coding: &Coding, place: &Place) -> Vec<Link> {
    let link = |partner: End, address: Address, port: u64| {
        let rng = Rng::new(plan.seed, &[Rng::LINK, address.into(), port]);
        Link { partner, noise: Noise::new(plan.codeword_loss, coding.codeword_time, coding.interleave, rng) }
    };
    let far_ends = match place {
        &Place::Node(id) => plan.wiring.far_ends(id),
        Place::SwitchPort(wires) => std::slice::from_ref(&wires.far_end),
    };
    far_ends.iter().map(|far| link(far.kind, far.address, far.port.into())).collect()
}
