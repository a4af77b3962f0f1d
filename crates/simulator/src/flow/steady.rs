//! A run of steady traffic, whose cost depends neither on the number of its operations nor on their size.
//!
//! Fair sharing gives each sender a rate, until one finishes and the rates change. What small operations really get
//! through a link depends on their addresses, on their pattern and on whatever runs beside them. So a probe runs the
//! same traffic at `flit` among a few of the pod's nodes, and the rates are corrected by as much as fair sharing is
//! wrong there.

mod calibration;
mod finish;
mod probe;
mod rates;

use std::sync::atomic::Ordering;

use flitwise_base::transaction::{EndpointId, Pacing};
use flitwise_base::units::Time;

use self::calibration::{Calibration, Correction};
use self::finish::fair_ends;
pub use self::probe::MIN_PROBE_ACCELERATORS;
use self::probe::{SMALL_POD_HAS_ROUTES, SmallPod, payload_of_operation};
use self::rates::{Rates, traffic_of};
use super::addresses::crowds_ports;
use super::costs::UsageSample;
use super::probes::Probes;
use crate::pod::{Backend, Ends, FlowMethod, Outcome, Phase, Placement, Setup, StreamEnd};
use crate::simulation::END_OF_TIME;

/// An operation is small if a sender's tags cover this many of it. Larger ones meet one another by chance, for long
/// enough that a short probe cannot tell their mean rate.
const MIN_OPERATIONS_PER_WINDOW: u64 = 8;
/// If each sender has fewer operations than this for several targets, chance decides how many cross an impaired link.
const MIN_OPERATIONS_WITH_FAULTS: u64 = 100;

/// Says whether all the workloads of a run are steady enough for their rates to stand for them.
pub fn is_steady(setup: Setup) -> bool {
    let main = setup.pod.main();
    let ports = setup.pod.wiring.paths(0, 1).count().max(1).div_ceil(main.capabilities.links_per_port) as u64;
    let has_steady_traffic = setup.workloads.placements.iter().all(|placement| {
        let Some(traffic) = &placement.steady else { return false };
        let operation = traffic.operation();
        let block = main.capabilities.segmentation[operation.engine as usize].block;
        let window = ports * main.hardware.outstanding_bytes.0.min(u64::from(main.hardware.outstanding) * block);
        let is_small = operation.size <= block || MIN_OPERATIONS_PER_WINDOW * operation.size <= window;
        let is_one_stream = placement.volume.peers <= 1 && traffic.pacing() == Pacing::default();
        is_small || is_one_stream
    });
    has_steady_traffic && !meets_faults_by_chance(setup)
}

/// Says whether steady traffic of small operations takes its ports less evenly than it would in its probe.
pub fn outgrows_its_probe(setup: Setup) -> bool {
    setup.workloads.placements.iter().any(|placement| crowds_ports(setup, placement))
        && !SmallPod::new(setup).is_whole_pod()
}

/// Says whether a run's time depends on which of a few operations cross a faulty link that its probe would not have.
fn meets_faults_by_chance(setup: Setup) -> bool {
    let has_few_operations = |placement: &Placement| {
        placement.volume.peers > 1 && traffic_of(placement).count() < MIN_OPERATIONS_WITH_FAULTS
    };
    !setup.faults.plan.faults.is_empty()
        && setup.workloads.placements.iter().any(has_few_operations)
        && !SmallPod::new(setup).is_whole_pod()
}

pub struct SteadyRun<'r, 'a> {
    probes: &'r mut Probes<'a>,
    setup: Setup<'r>,
    outcome: Option<Outcome>,
}

impl<'r, 'a> SteadyRun<'r, 'a> {
    pub fn new(probes: &'r mut Probes<'a>, setup: Setup<'r>) -> Self {
        Self { probes, setup, outcome: None }
    }

    fn run(&mut self, observe: &mut dyn FnMut(u64)) -> Outcome {
        let Some(mut rates) = Rates::new(self.probes, self.setup) else {
            self.probes.findings.push("no link that works joins a sender to one of its targets".into());
            return self.unfinished();
        };
        let small = SmallPod::new(self.setup);
        let is_short = small.covers_whole_job();
        let ends = if is_short {
            self.ends_of_short_job(&mut rates, &small)
        } else {
            self.ends_of_long_job(&mut rates, observe)
        };
        if ends.iter().any(|&end| end > END_OF_TIME.0 as f64) {
            self.probes.findings.push("simulated time ends at 50 days".into());
            return Outcome { end: END_OF_TIME, ..self.unfinished() };
        }
        if !self.probes.findings.is_empty() || self.is_halted() {
            return self.unfinished();
        }
        let method = if is_short && small.is_whole_pod() { FlowMethod::Probe } else { FlowMethod::Rates };
        Outcome { flow_method: Some(method), ..self.outcome_of(&rates, &ends) }
    }

    fn is_halted(&self) -> bool {
        self.setup.options.halt.load(Ordering::Relaxed)
    }

    /// Returns when each sender ends, in a job that a probe can run to its end. Such a job is much of it start and end,
    /// so the probe corrects the time of each workload and not its rate.
    fn ends_of_short_job(&mut self, rates: &mut Rates, small: &SmallPod) -> Vec<f64> {
        let layout = small.layout();
        let small_setup = small.setup(&layout);
        let mut small_rates = Rates::new(self.probes, small_setup).expect(SMALL_POD_HAS_ROUTES);
        let Outcome { workloads: measured, usage, phases, .. } = small.run_whole_job(self.probes, &layout);
        // The probe has had the overheads of this very traffic, which the probes of a full link may not.
        let sample = UsageSample { usage, payload: phases.iter().map(|phase| phase.payload).sum() };
        for entry in &mut rates.cost_table.entries {
            entry.path.sample = sample;
        }
        let workloads = 0..measured.len();

        small_rates.solve();
        rates.solve();
        let corrections = Vec::from_iter(workloads.clone().map(|index| Correction::new(&small_rates, index, |_| 1.0)));
        let is_measured = |sender: usize| corrections[rates.senders[sender].workload].is_measured(rates, sender);
        let is_measured = Vec::from_iter((0..rates.senders.len()).map(is_measured));

        let small_ends = fair_ends(&mut small_rates, small_setup);
        let last_end = |workload| {
            let senders = small_rates.senders.iter().zip(&small_ends);
            senders.filter(|(sender, _)| sender.workload == workload).map(|(_, &end)| end).fold(1.0, f64::max)
        };
        let last_ends = Vec::from_iter(workloads.map(last_end));
        let mut ends = fair_ends(rates, self.setup);
        for ((end, sender), is_measured) in ends.iter_mut().zip(&rates.senders).zip(is_measured) {
            let measured_end = measured[sender.workload].at.0 as f64;
            let factor = measured_end / last_ends[sender.workload];
            // What fair sharing misses of a very short job is a delay, which does not grow with the time of its bytes.
            let is_very_short = small.length_in_windows(traffic_of(&layout.placements[sender.workload])) < 1.0;
            let delayed = *end + (measured_end - last_ends[sender.workload]).max(0.0);
            let corrected = if is_very_short { delayed.min(*end * factor) } else { *end * factor };
            *end = if is_measured { corrected } else { end.max(measured_end.min(corrected)) };
            *end = end.max(sender.delay.0 as f64);
        }
        ends
    }

    /// Returns when each sender ends, in a job that is longer than a probe.
    fn ends_of_long_job(&mut self, rates: &mut Rates, observe: &mut dyn FnMut(u64)) -> Vec<f64> {
        // A load that is just too high takes long to fill the queues. A workload that runs alone gets what it offers,
        // or else what it would get with no load, so it is measured without.
        let mut workloads = self.setup.workloads.clone();
        if let [only] = &mut workloads.placements[..] {
            only.steady = Some(traffic_of(only).without_load());
            rates.ignore_loads();
        }
        let small = SmallPod::new(Setup { workloads: &workloads, ..self.setup });
        let layout = small.endless_layout();
        let mut calibration = Calibration::new(self.probes, &small, &layout);
        if small.has_unequal_paths() {
            calibration.check_against_shortened_job(self.probes);
        }
        calibration.ends(self.probes, rates, self.setup, observe)
    }

    fn unfinished(&self) -> Outcome {
        let workloads = self.setup.workloads;
        Outcome {
            phases: vec![Phase::default(); workloads.phases],
            workloads: Ends::new(workloads.placements.len()).workloads,
            stalled: true,
            halted: self.is_halted(),
            findings: self.probes.findings.clone(),
            ..Outcome::default()
        }
    }

    fn outcome_of(&self, rates: &Rates, sender_ends: &[f64]) -> Outcome {
        let Setup { pod, workloads: layout, .. } = self.setup;
        let workloads = layout.placements.len();
        let idle = StreamEnd { at: Time::ZERO, has_sent: false };
        let mut streams = vec![idle; usize::from(pod.wiring.nodes()) * workloads];
        let mut phases = vec![Phase::default(); layout.phases];
        for (sender, &end) in rates.senders.iter().zip(sender_ends) {
            let at = Time(end.round() as u64);
            streams[usize::from(sender.node) * workloads + sender.workload] = StreamEnd { at, has_sent: true };
            let placement = &layout.placements[sender.workload];
            let traffic = traffic_of(placement);
            let mut record = |phase: u8, count: u64, payload: u64| {
                let phase = &mut phases[usize::from(placement.first_phase + phase)];
                phase.issued += count;
                phase.completed += count;
                phase.payload += count * payload;
                phase.start = Time::ZERO;
                phase.end = phase.end.max(at);
            };
            record(0, traffic.count(), payload_of_operation(traffic));
            if let Some((_, batch)) = traffic.pacing().fence {
                record(placement.first_sync_phase, traffic.count().div_ceil(batch), 0);
            }
        }
        let mut ends = Ends::new(workloads);
        for (node, streams) in (0..).zip(streams.chunks(workloads)) {
            ends.add_node(node, pod.wiring.far_ends(node).len(), streams.iter().copied());
        }
        let end = ends.last();
        Outcome {
            end,
            senders: ends.senders,
            sender_ends: ends.sender_ends,
            workloads: ends.workloads,
            sender_links: ends.sender_links,
            usage: rates.totals.usage(&rates.cost_table.entries, pod, end),
            telemetry: rates.totals.telemetry(&rates.routes, &rates.symmetry),
            phases,
            ..Outcome::default()
        }
    }
}

/// The whole run is worked out when it is first asked for anything, since nothing can change it from outside.
impl Backend for SteadyRun<'_, '_> {
    fn next_event(&mut self) -> Option<Time> {
        self.outcome.is_none().then_some(Time::ZERO)
    }

    fn run_until(&mut self, _last: Time, observe: &mut dyn FnMut(u64)) {
        if self.outcome.is_none() {
            self.outcome = Some(self.run(observe));
        }
    }

    fn wake_driver(&mut self, _node: EndpointId, _workload: usize, _at: Time) {
        unreachable!("a run that takes operations from outside is not steady");
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        self.outcome.take().unwrap_or_else(|| self.run(&mut |_| {}))
    }
}
