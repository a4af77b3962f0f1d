//! A run of steady traffic, whose cost depends neither on the number of its operations nor on their size.
//!
//! Fair sharing gives each sender a rate, until one finishes and the rates change. What small operations really get
//! through a link depends on their addresses, on their pattern and on whatever runs beside them. So a probe runs the
//! same traffic at `flit` among a few of the pod's nodes, and the rates are corrected by as much as fair sharing is
//! wrong there.

mod probe;
mod rates;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use flitwise_base::transaction::{EndpointId, Pacing};
use flitwise_base::units::{Picos, Time};

pub use self::probe::MIN_PROBE_ACCELERATORS;
use self::probe::{SmallPod, payload_of_operation};
use self::rates::{Limit, Rates, traffic_of};
use super::costs::UsageSample;
use super::probes::Probes;
use crate::pod::{Backend, Ends, FlowMethod, Outcome, Phase, Setup, StreamEnd};
use crate::simulation::END_OF_TIME;

/// An operation is small if a sender's tags cover this many of it. Larger ones meet one another by chance, for long
/// enough that a short probe cannot tell their mean rate.
const MIN_OPERATIONS_PER_WINDOW: u64 = 8;
/// Senders that finish within this share of the time so far stop together, and share one solution for new rates.
const FINISH_TOLERANCE: f64 = 0.002;
/// A workload that gets nothing through in a probe is taken to get this share of its fair rate.
const MIN_FACTOR: f64 = 1e-4;

const SMALL_POD_HAS_ROUTES: &str = "a small pod is made only if its traffic has routes";

/// Says whether all the workloads of a run are steady enough for their rates to stand for them.
pub fn is_steady(setup: Setup) -> bool {
    let main = setup.pod.main();
    let ports = setup.pod.wiring.paths(0, 1).count().max(1).div_ceil(main.capabilities.links_per_port) as u64;
    setup.workloads.placements.iter().all(|placement| {
        let Some(traffic) = &placement.steady else { return false };
        let operation = traffic.operation();
        let block = main.capabilities.segmentation[operation.engine as usize].block;
        let window = ports * main.hardware.outstanding_bytes.0.min(u64::from(main.hardware.outstanding) * block);
        let is_small = operation.size <= block || MIN_OPERATIONS_PER_WINDOW * operation.size <= window;
        let is_one_stream = placement.volume.peers <= 1 && traffic.pacing() == Pacing::default();
        is_small || is_one_stream
    })
}

/// How a workload's fair rates must be corrected, as a probe has found.
#[derive(Clone)]
struct Correction {
    /// The measured rate, as a multiple of the fair one.
    factor: f64,
    /// What held the probe's senders back. The factor says nothing about any other limit.
    limits: BTreeSet<Limit>,
    /// The measured rate of the fastest sender.
    top_rate: f64,
}

impl Correction {
    /// Compares the senders of one workload in `rates` with a probe that ran at `factor` times their rate.
    fn new(rates: &Rates, workload: usize, factor: impl FnOnce(f64) -> f64) -> Self {
        let senders = (0..rates.senders.len()).filter(|&index| rates.senders[index].workload == workload);
        let factor = factor(senders.clone().map(|index| rates.rate(index)).sum()).max(MIN_FACTOR);
        Self {
            factor,
            limits: senders.clone().map(|index| rates.limit(index)).collect(),
            top_rate: factor * senders.map(|index| rates.rate(index)).fold(0.0, f64::max),
        }
    }

    fn apply(&self, rates: &Rates, sender: usize) -> f64 {
        let rate = rates.rate(sender);
        let is_measured = self.limits.contains(&rates.limit(sender));
        let corrected = if is_measured { rate * self.factor } else { rate.min(self.top_rate) };
        corrected.min(rates.senders[sender].offered_rate)
    }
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
        let is_measured =
            |sender: usize| corrections[rates.senders[sender].workload].limits.contains(&rates.limit(sender));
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
            *end = if is_measured { *end * factor } else { end.max(measured_end.min(*end * factor)) };
        }
        ends
    }

    /// Returns when each sender ends. Each set of workloads that runs together for a while has a probe of its own.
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
        let mut small_rates = Rates::new(self.probes, small.setup(&layout)).expect(SMALL_POD_HAS_ROUTES);
        let mut probed = Vec::new();
        let mut corrections = Vec::new();
        let mut delays = Vec::new();
        let correct = |rates: &Rates, is_running: &[bool], corrected: &mut [f64]| {
            if probed != is_running {
                probed = is_running.to_vec();
                let measured = small.measure(self.probes, &layout, is_running);
                for index in 0..small_rates.senders.len() {
                    small_rates.set_sending(index, is_running[small_rates.senders[index].workload]);
                }
                small_rates.solve();
                let correction =
                    |index: usize| Correction::new(&small_rates, index, |fair| measured[index].rate / fair);
                corrections = (0..measured.len()).map(correction).collect();
                if delays.is_empty() {
                    delays = measured.iter().map(|progress| progress.delay).collect();
                }
            }
            for (index, rate) in corrected.iter_mut().enumerate() {
                *rate = corrections[rates.senders[index].workload].apply(rates, index);
            }
        };
        let mut ends = finish_times(rates, self.setup, correct, observe);
        for (end, sender) in ends.iter_mut().zip(&rates.senders) {
            // The progress of traffic with a load, or of several workloads, is too uneven to show when it began.
            let is_smooth = delays.len() == 1 && sender.offered_rate.is_infinite();
            let delay: Picos = if is_smooth { delays[0] } else { sender.delay };
            *end += delay.0 as f64;
        }
        ends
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

/// Returns when the last operation of each sender completes, at the fair rates as they are.
fn fair_ends(rates: &mut Rates, setup: Setup) -> Vec<f64> {
    let keep = |rates: &Rates, _: &[bool], corrected: &mut [f64]| {
        for (index, rate) in corrected.iter_mut().enumerate() {
            *rate = rates.rate(index);
        }
    };
    let times = finish_times(rates, setup, keep, &mut |_| {});
    times.iter().zip(&rates.senders).map(|(time, sender)| time + sender.delay.0 as f64).collect()
}

/// Returns the time in picoseconds at which each sender has sent all its bytes.
///
/// Whenever the fair rates have changed, `correct` is told which workloads are still running, and gives the rate of
/// each sender.
fn finish_times(
    rates: &mut Rates,
    setup: Setup,
    mut correct: impl FnMut(&Rates, &[bool], &mut [f64]),
    observe: &mut dyn FnMut(u64),
) -> Vec<f64> {
    let placements = &setup.workloads.placements;
    let bytes_of = |workload: usize| {
        let traffic = traffic_of(&placements[workload]);
        (traffic.count() * traffic.operation().size) as f64
    };
    let mut left = Vec::from_iter(rates.senders.iter().map(|sender| bytes_of(sender.workload)));
    let total: f64 = left.iter().sum();
    let mut sending = Vec::from_iter(0..left.len());
    let mut times = vec![0.0; left.len()];
    let mut corrected = vec![0.0; left.len()];
    let mut now = 0.0;
    while !sending.is_empty() && !setup.options.halt.load(Ordering::Relaxed) {
        rates.solve();
        let mut is_running = vec![false; placements.len()];
        for &index in &sending {
            is_running[rates.senders[index].workload] = true;
        }
        correct(rates, &is_running, &mut corrected);
        for &index in &sending {
            times[index] = now + left[index] / corrected[index];
        }
        let next = sending.iter().map(|&index| times[index]).fold(f64::INFINITY, f64::min);
        sending.retain(|&index| {
            let goes_on = times[index] > next * (1.0 + FINISH_TOLERANCE);
            left[index] = if goes_on { left[index] - corrected[index] * (next - now) } else { 0.0 };
            rates.set_sending(index, goes_on);
            goes_on
        });
        now = next;
        observe((total - left.iter().sum::<f64>()) as u64);
    }
    times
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
