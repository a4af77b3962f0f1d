//! A run at `flit` or `wire`, from its start to its audit.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Counter, Fabric, Usage};

use crate::engine::{MAX_WINDOW, Progress, Scheduler};
use crate::pod::assembly;
use crate::pod::audit::Audit;
use crate::pod::backend::{Backend, Drivers};
use crate::pod::checker::Gaps;
use crate::pod::endpoint::state::Endpoint;
use crate::pod::node::Node;
use crate::pod::observe::capture::LinkCapture;
use crate::pod::observe::statistics::Phase;
use crate::pod::observe::tap::Journey;
use crate::pod::observe::telemetry::PodTelemetry;
use crate::pod::outcome::{Ends, Outcome};
use crate::pod::setup::Setup;

/// The simulator at `flit` and `wire`, as it is compiled for one type of fabric.
#[derive(Clone, Copy)]
pub struct PodModel(for<'a> fn(Setup<'a>, Drivers) -> Box<dyn Backend + 'a>);

impl PodModel {
    /// Returns the simulator for pods whose ports all have the fabric `F`.
    pub const fn of<F: Fabric>() -> Self {
        Self(|setup, drivers| Box::new(PodRun::<F>::new(setup, drivers)))
    }

    pub(crate) fn start_run<'a>(self, setup: Setup<'a>, drivers: Drivers) -> Box<dyn Backend + 'a> {
        (self.0)(setup, drivers)
    }
}

/// A run of a pod in progress, on the fabric `F`.
struct PodRun<'a, F: Fabric> {
    setup: Setup<'a>,
    config: RunConfig,
    scheduler: Scheduler<Node<F>>,
}

/// The settings that decide when a run stops, and how it is judged.
#[derive(Clone, Copy)]
struct RunConfig {
    nodes: u64,
    workloads: usize,
    phases: usize,
    /// How long the run may go without progress. Errors can keep links busy for ever while nothing gets through.
    stall_timeout: Picos,
    has_faults: bool,
    /// A program handles its failed operations itself, so they never abort the run.
    has_program: bool,
    /// Whether the fabric posts writes, and the accelerators give up on transactions that are not answered.
    may_abandon_posted_writes: bool,
}

impl RunConfig {
    fn new(setup: Setup) -> Self {
        let main = setup.pod.main();
        Self {
            nodes: setup.pod.wiring.nodes().into(),
            workloads: setup.workloads.placements.len(),
            phases: setup.workloads.phases,
            stall_timeout: setup.stall_timeout(),
            has_faults: !setup.faults.plan.faults.is_empty(),
            has_program: main.hardware.pod.program,
            may_abandon_posted_writes: setup.faults.handles_faults() && main.capabilities.posting.is_some(),
        }
    }

    fn is_progressing(&self, progress: &Progress, now: Time) -> bool {
        now <= progress.horizon + self.stall_timeout
    }

    /// Returns whether the workloads need a window that starts at `now`.
    fn should_go_on(&self, progress: &Progress, now: Time) -> bool {
        progress.finished < self.nodes && self.is_progressing(progress, now)
    }
}

/// Why a run stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// Every driver is exhausted, and every operation has ended.
    Finished,
    /// Every operation has ended, but some failed, and a driver cannot go on without them.
    Aborted,
    /// Nothing has made progress for the stall time-out.
    Stalled,
    /// The run was told to stop.
    Halted,
}

impl<'a, F: Fabric> PodRun<'a, F> {
    fn new(setup: Setup<'a>, drivers: Drivers) -> Self {
        Self { setup, config: RunConfig::new(setup), scheduler: assembly::build(setup, drivers) }
    }

    fn accelerators(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.scheduler.components().filter_map(|node| match node {
            Node::Accelerator(accelerator) => Some(&mut accelerator.endpoint),
            _ => None,
        })
    }

    fn has_failures(&self) -> bool {
        self.scheduler.tallies().flatten().any(|phase| phase.failed() > 0)
    }

    fn judge(&mut self) -> Verdict {
        if self.accelerators().all(|accelerator| accelerator.originator.is_finished()) {
            return Verdict::Finished;
        }
        let is_idle = self.accelerators().all(|accelerator| accelerator.originator.is_idle());
        if is_idle && self.has_failures() && !self.config.has_program {
            Verdict::Aborted
        } else if self.scheduler.halt.load(Ordering::Relaxed) {
            Verdict::Halted
        } else {
            Verdict::Stalled
        }
    }

    fn ends(&mut self) -> Ends {
        let wiring = &self.setup.pod.wiring;
        let workloads = self.config.workloads;
        let mut ends = Ends::new(workloads);
        for (id, accelerator) in (0..wiring.nodes()).zip(self.accelerators()) {
            let stream_end = |workload| accelerator.originator.end_of(workload);
            ends.add_node(id, wiring.far_ends(id).len(), (0..workloads).map(stream_end));
        }
        ends
    }

    fn fastest_round_trip(&mut self) -> Option<Picos> {
        self.accelerators().filter_map(|accelerator| accelerator.originator.fastest_round_trip()).min()
    }

    /// Adds up the bytes that the accelerators' ports have sent by `end`.
    fn usage(&mut self, end: Time) -> Usage {
        let mut usage = Usage::default();
        for accelerator in self.accelerators() {
            usage += accelerator.meter.until(end);
        }
        let pod = self.setup.pod;
        for (port, links) in pod.links_of(0..pod.wiring.nodes()) {
            let periodic = port.fabric.as_fabric::<F>().periodic_usage(end.since_start());
            for _ in 0..links {
                usage += periodic;
            }
        }
        usage
    }

    fn read_telemetry(&mut self, end: Time) -> PodTelemetry {
        let mut telemetry = PodTelemetry::default();
        for node in self.scheduler.components() {
            node.read_telemetry(&self.setup.pod.wiring, &mut telemetry);
        }
        for port in &mut telemetry.ports {
            port.port_counters.close(end);
        }
        telemetry
    }

    /// Runs on after the workloads have stopped, so that the audit finds the fabric at rest: credits and
    /// acknowledgements must return, and a late duplicate must be seen. The last polls of a program that was given up
    /// must end too. Any other run that stalled or was halted is left as it is.
    fn drain(&mut self, verdict: Verdict, end: Time) {
        let last_activity = match verdict {
            Verdict::Finished => end,
            Verdict::Aborted => self.scheduler.window_end(),
            Verdict::Stalled if self.accelerators().any(|accelerator| accelerator.originator.is_spinning()) => end,
            Verdict::Stalled | Verdict::Halted => return,
        };
        // A halt that comes after the end must not cut the drain short.
        self.scheduler.halt = Arc::default();
        // Idle links stay noisy for the longest window, so that the actual window has no part in when they stop.
        for node in self.scheduler.components() {
            node.wind_down(last_activity + MAX_WINDOW);
        }
        let config = self.config;
        let deadline = last_activity + config.stall_timeout * 2;
        let should_go_on = |progress: &Progress, now| now <= deadline || config.is_progressing(progress, now);
        self.scheduler.run_until(Time::NEVER, should_go_on, &mut |_| {});
    }

    fn inspect(&mut self, lists_gaps: bool) -> Audit {
        let mut audit = Audit { gaps: lists_gaps.then(Gaps::default), ..Audit::default() };
        for node in self.scheduler.components() {
            node.inspect(&mut audit);
        }
        audit
    }

    /// Drains the fabric, and then collects every component's findings and counters.
    fn drain_and_audit(&mut self, verdict: Verdict, end: Time) -> Audit {
        let lists_gaps = self.config.may_abandon_posted_writes && self.has_failures();
        // What a fault goes on causing after the end is no part of the result.
        let counters_at_end = self.config.has_faults.then(|| self.inspect(false).counters);
        self.drain(verdict, end);
        let mut audit = self.inspect(lists_gaps);
        if let Some(counters) = counters_at_end {
            audit.counters = counters;
        }
        reconcile(&mut audit);
        if verdict == Verdict::Halted {
            // Transactions that are still in flight are not lost.
            audit.integrity.lost = 0;
        }
        assembly::count_codewords(self.setup.pod, &self.setup.faults.plan, end, &mut audit.counters);
        audit
    }

    /// Merges the statistics of all threads.
    fn phases(&self) -> Vec<Phase> {
        let mut phases = vec![Phase::default(); self.config.phases];
        for tally in self.scheduler.tallies() {
            for (phase, part) in phases.iter_mut().zip(tally) {
                phase.merge(part);
            }
        }
        phases
    }

    fn gather_captures(&mut self, warnings: &mut Vec<String>) -> Vec<LinkCapture> {
        let ports = self.scheduler.components().flat_map(Node::take_captures).collect();
        let (captured, cut_at) = assembly::gather_captures(self.setup, ports);
        if let Some(cut_at) = cut_at {
            warnings.push(format!("the capture is full, so it ends at {}; choose fewer links", cut_at.since_start()));
        }
        captured
    }
}

impl<F: Fabric> Backend for PodRun<'_, F> {
    fn next_event(&mut self) -> Option<Time> {
        let config = self.config;
        self.scheduler.next_event(|progress, now| config.should_go_on(progress, now))
    }

    fn run_until(&mut self, last: Time, observe: &mut dyn FnMut(u64)) {
        let config = self.config;
        let should_go_on = |progress: &Progress, now| config.should_go_on(progress, now);
        self.scheduler.run_until(last, should_go_on, &mut |progress| observe(progress.work));
    }

    fn wake_driver(&mut self, node: EndpointId, _workload: usize, at: Time) {
        self.scheduler.wake(self.setup.pod.wiring.address(node), at, |component, progress| {
            let Node::Accelerator(accelerator) = component else { unreachable!("every node is an accelerator") };
            accelerator.endpoint.wake_drivers(at, progress);
            // The wait until then is no stall.
            progress.horizon = progress.horizon.max(at);
        });
    }

    fn payloads(&self) -> Vec<u64> {
        let of_phase = |phase: usize| self.scheduler.tallies().map(|tally| tally[phase].payload).sum();
        (0..self.config.phases).map(of_phase).collect()
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        let verdict = self.judge();
        let stalled = matches!(verdict, Verdict::Stalled | Verdict::Halted);
        let ends = self.ends();
        let end = if stalled { self.scheduler.window_end() } else { ends.last() };

        // These are read before the drain, which is no part of the workloads.
        let fastest_round_trip = self.fastest_round_trip();
        let usage = self.usage(end);
        let telemetry = self.read_telemetry(end);

        let Audit { integrity, journal, deliveries, mut counters, findings, waits, taps, .. } =
            self.drain_and_audit(verdict, end);
        let phases = self.phases();
        counters.add(Counter::Transactions, phases.iter().map(|phase| phase.transactions).sum());
        let mut warnings = Vec::new();
        let fabric = self.setup.pod.main().fabric.as_fabric::<F>();
        fabric.review(&counters, &mut warnings);
        let captured = self.gather_captures(&mut warnings);
        let efficiencies = fabric.efficiencies(&counters, phases.iter().map(|phase| phase.payload).sum());
        let pod = self.setup.pod;
        let fabric_at = |port| pod.at_address(port).fabric.explain().expect("only such a fabric has a journey");
        let journey = self.setup.options.journey_from.map(|since| Journey::of(&fabric_at, &taps, since));
        Outcome {
            end,
            phases,
            senders: ends.senders,
            sender_ends: ends.sender_ends,
            workloads: ends.workloads,
            sender_links: ends.sender_links,
            fastest_round_trip,
            usage,
            integrity,
            counters,
            stalled,
            halted: verdict == Verdict::Halted,
            aborted: verdict == Verdict::Aborted,
            journal,
            deliveries,
            telemetry,
            findings,
            waits,
            warnings,
            efficiencies,
            flow_method: None,
            journey,
            captured,
        }
    }
}

/// Completes the checker's verdict with what no single component can know.
fn reconcile(audit: &mut Audit) {
    audit.integrity.lost += match &audit.gaps {
        Some(gaps) => gaps.unexcused(),
        None => audit.missing_posted.max(0) as u64,
    };
    // A request that was overtaken after it had timed out is late, and not out of order.
    let late = audit.overtaken_requests.excused();
    if late > 0 {
        audit.integrity.misordered -= late;
        audit.counters.add(Counter::LateRequests, late);
    }
}
