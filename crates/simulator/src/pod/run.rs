//! A run at `flit` or `wire`, from its start to its audit.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::engine::{Engine, Progress};
use crate::pod::checker::{Gaps, Stragglers};
use crate::pod::endpoint::accelerator::Accelerator;
use crate::pod::node::Node;
use crate::pod::{
    Drivers, Ends, Gauged, Integrity, Journal, Journey, Outcome, Phase, Plan, Series, assembly, observe::capture,
    observe::tap,
};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Counters, Fabric, Usage};

/// Longer windows would gain nothing. Idle links stay noisy for this long after the last completion, so
/// that the window has no part in when they stop.
pub const MAX_WINDOW: Picos = Picos::from_micros(1);

/// What the components say of themselves after a run.
#[derive(Default)]
pub struct Audit {
    pub integrity: Integrity,
    /// Posted writes issued, less those that arrived.
    pub missing_posted: i64,
    /// Takes the place of `missing_posted` once operations have failed.
    pub gaps: Option<Gaps>,
    pub stragglers: Stragglers,
    pub journal: Journal,
    pub deliveries: Series,
    pub counters: Counters,
    pub findings: Vec<String>,
    pub waits: Vec<(EndpointId, String)>,
    pub notes: Vec<tap::Notes>,
}

pub fn simulate<F: Fabric>(fabric: &F, plan: &Plan, drivers: Drivers, observe: &mut dyn FnMut(u64)) -> Outcome {
    let mut engine = assembly::build(fabric, plan, drivers);
    let accelerators = u64::from(plan.wiring.nodes());
    // Errors can keep links busy for ever while nothing gets through.
    let stall_timeout = plan.stall_timeout();
    let alive = |progress: &Progress, now: Time| now <= progress.horizon + stall_timeout;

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
    let has_failures = engine.tallies().flatten().any(|phase| phase.failed() > 0);
    let aborted =
        stalled && has_failures && !plan.hardware.pod.program && accelerators_of(&mut engine).all(|own| own.is_idle());
    let stalled = stalled && !aborted;
    let halted = stalled && plan.halt.load(Ordering::Relaxed);
    // What is left of a run that has ended must not be cut short.
    engine.halt = Arc::default();
    let end = if stalled { reached } else { workloads.iter().map(|&(_, end)| end).max().unwrap_or_default() };
    let mut usage = Usage::default();
    accelerators_of(&mut engine).for_each(|accelerator| usage += accelerator.meter.until(end));
    let periodic = fabric.periodic_usage(end.since_start());
    (0..plan.wiring.ports()).for_each(|_| usage += periodic);

    let mut gauged = Gauged::default();
    (0..).zip(engine.components()).for_each(|(address, node)| node.read_gauges(address, &plan.wiring, &mut gauged));
    gauged.ports.iter_mut().for_each(|port| port.port_counters.close(end));

    // What a fault goes on causing after the end is no part of the result.
    let counted = (!plan.schedule.faults.is_empty()).then(|| audit(&mut engine, false).counters);

    // Credits and acknowledgements must come home, and a late duplicate must be seen. So must the last polls
    // of a program that was given up.
    if !stalled || !halted && accelerators_of(&mut engine).any(|accelerator| accelerator.is_spinning()) {
        let last = if aborted { reached } else { end };
        engine.components().for_each(|node| node.wind_down(last + MAX_WINDOW));
        engine.run(|progress, now| now <= last + stall_timeout * 2 || alive(progress, now), &mut |_| {});
    }
    let by_gaps = has_failures && plan.timeout.is_some() && plan.capabilities.posting.is_some();
    let Audit {
        mut integrity,
        missing_posted,
        gaps,
        stragglers,
        journal,
        deliveries,
        counters,
        findings,
        waits,
        notes,
    } = audit(&mut engine, by_gaps);
    let mut counters = counted.unwrap_or(counters);
    integrity.lost += gaps.map_or(missing_posted.max(0) as u64, |gaps| gaps.unexcused());
    if let late @ 1.. = stragglers.excused() {
        integrity.misordered -= late;
        counters.add("late_requests", late);
    }
    assembly::count_codewords(plan, end, &mut counters);

    let mut phases = vec![Phase::default(); plan.phases];
    for tally in engine.tallies() {
        phases.iter_mut().zip(tally).for_each(|(phase, part)| phase.merge(part));
    }
    counters.add("transactions", phases.iter().map(|phase| phase.transactions).sum());
    let mut warnings = Vec::new();
    fabric.review(&counters, &mut warnings);
    let (captured, cut) =
        capture::gather(plan, fabric.verify(), engine.components().flat_map(Node::take_sniffers).collect());
    warnings
        .extend(cut.map(|cut| format!("the capture is full, so it ends at {}; choose fewer links", cut.since_start())));
    let efficiencies = fabric.efficiencies(&counters, phases.iter().map(|phase| phase.payload).sum());
    Outcome {
        end,
        phases,
        sender_ends,
        workloads,
        sender_links,
        fastest_round_trip,
        usage,
        // Transactions that are in flight are not lost.
        integrity: Integrity { lost: if halted { 0 } else { integrity.lost }, ..integrity },
        counters,
        stalled,
        halted,
        aborted,
        journal,
        deliveries,
        gauged,
        findings,
        waits,
        warnings,
        efficiencies,
        captured,
        journey: plan
            .tapped
            .zip(fabric.explain())
            .map(|(since, explain)| (Journey::of(explain, &notes, since), fabric.stages(plan.hardware.propagation))),
    }
}

fn audit<F: Fabric>(engine: &mut Engine<Node<F>>, by_gaps: bool) -> Audit {
    let mut audit = Audit { gaps: by_gaps.then(Gaps::default), ..Audit::default() };
    (0..).zip(engine.components()).for_each(|(address, node)| node.inspect(address, &mut audit));
    audit
}

fn accelerators_of<F: Fabric>(engine: &mut Engine<Node<F>>) -> impl Iterator<Item = &mut Accelerator<F>> {
    engine
        .components()
        .filter_map(|node| if let Node::Accelerator(accelerator) = node { Some(&mut **accelerator) } else { None })
}
