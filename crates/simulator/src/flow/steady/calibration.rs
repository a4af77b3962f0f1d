//! Corrects the fair rates of steady traffic by what the same traffic gets in a small pod at `flit`.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::units::Picos;

use super::finish::finish_times;
use super::probe::{SMALL_POD_HAS_ROUTES, SmallPod};
use super::rates::{Limit, Rates, traffic_of};
use crate::flow::addresses::{is_spread_evenly, lines_to_route};
use crate::flow::probes::Probes;
use crate::pod::{Setup, WorkloadLayout};

/// A workload that gets nothing through in a probe is taken to get this share of its fair rate.
const MIN_FACTOR: f64 = 1e-4;

/// How a workload's fair rates must be corrected, as a probe has found.
#[derive(Clone)]
pub struct Correction {
    /// The measured rate, as a multiple of the fair one.
    factor: f64,
    /// What held the probe's senders back. The factor says nothing about any other limit.
    limits: BTreeSet<Limit>,
    /// The measured rate of the fastest sender.
    top_rate: f64,
}

impl Correction {
    /// Compares the senders of one workload in `rates` with a probe. `factor` is given the sum of their fair rates, and
    /// returns the probe's rate as a multiple of it.
    pub fn new(rates: &Rates, workload: usize, factor: impl FnOnce(f64) -> f64) -> Self {
        let senders = (0..rates.senders.len()).filter(|&index| rates.senders[index].workload == workload);
        let factor = factor(senders.clone().map(|index| rates.rate(index)).sum()).max(MIN_FACTOR);
        Self {
            factor,
            limits: senders.clone().map(|index| rates.limit(index)).collect(),
            top_rate: factor * senders.map(|index| rates.rate(index)).fold(0.0, f64::max),
        }
    }

    /// Says whether a sender is held back by what held back those of the probe.
    pub fn is_measured(&self, rates: &Rates, sender: usize) -> bool {
        self.limits.contains(&rates.limit(sender))
    }

    fn apply(&self, rates: &Rates, sender: usize) -> f64 {
        let rate = rates.rate(sender);
        if self.is_measured(rates, sender) { rate * self.factor } else { rate.min(self.top_rate) }
    }
}

/// The corrections for a job that is longer than a probe. Each set of workloads that runs together for a while has a
/// probe of its own.
pub struct Calibration<'s> {
    small: &'s SmallPod<'s>,
    /// The small pod's workloads, with senders that never finish, and their fair rates.
    endless: &'s WorkloadLayout,
    small_rates: Rates<'s>,
    /// The correction of each workload, by which of the workloads are running.
    corrections: BTreeMap<Vec<bool>, Vec<Correction>>,
    /// The time that each workload took to get going in the first probe.
    delays: Vec<Picos>,
    /// A further factor on the rates of each workload, from a probe that ran it to its end.
    adjustments: Vec<f64>,
}

impl<'s> Calibration<'s> {
    pub fn new(probes: &mut Probes, small: &'s SmallPod<'s>, endless: &'s WorkloadLayout) -> Self {
        Self {
            small,
            endless,
            small_rates: Rates::new(probes, small.setup(endless)).expect(SMALL_POD_HAS_ROUTES),
            corrections: BTreeMap::new(),
            delays: Vec::new(),
            adjustments: vec![1.0; endless.placements.len()],
        }
    }

    /// Runs a shortened job to its end, and adjusts the rates of each workload that does not end when they say.
    ///
    /// The mean rate of a workload hides that some of its senders are slower than the rest, and it is too high while
    /// tags still gather at one slow target. The time at which the last sender ends shows both.
    pub fn check_against_shortened_job(&mut self, probes: &mut Probes) {
        let layout = self.small.shortened_layout();
        let setup = self.small.setup(&layout);
        let lines = self.lines_of_shortened_job(setup);
        let mut rates = Rates::over_lines(probes, setup, &lines).expect(SMALL_POD_HAS_ROUTES);
        let ends = self.ends(probes, &mut rates, setup, &mut |_| {});
        let measured = self.small.run_whole_job(probes, &layout).workloads;
        for (workload, placement) in layout.placements.iter().enumerate() {
            let senders = rates.senders.iter().zip(&ends).filter(|(sender, _)| sender.workload == workload);
            let last_end = senders.map(|(_, &end)| end).fold(0.0, f64::max);
            let ratio = last_end / (measured[workload].at.0 as f64).max(1.0);
            if (ratio - 1.0).abs() > self.small.uncertainty(traffic_of(placement)) {
                self.adjustments[workload] = ratio.max(MIN_FACTOR);
            }
        }
    }

    /// Lists the lines of addresses to route for each workload of the shortened job.
    ///
    /// Where addresses choose the trunks, another sample of them can make another trunk the tightest, and so change the
    /// slowest sender's fair rate by a tenth. An adjustment therefore holds only for the sample that it was found with,
    /// which must be the whole job's. A workload keeps its own lines if it has too few left to use its paths alike.
    fn lines_of_shortened_job(&self, setup: Setup) -> Vec<Option<Vec<u64>>> {
        let whole_job = self.small.layout();
        let mut lines = Vec::new();
        for (shortened, whole) in setup.workloads.placements.iter().zip(&whole_job.placements) {
            let routed = if is_spread_evenly(setup, shortened) { whole } else { shortened };
            lines.push(lines_to_route(setup, routed));
        }
        lines
    }

    /// Returns the time in picoseconds at which each of the senders of `rates` ends.
    pub fn ends(
        &mut self,
        probes: &mut Probes,
        rates: &mut Rates,
        setup: Setup,
        observe: &mut dyn FnMut(u64),
    ) -> Vec<f64> {
        let correct = |rates: &Rates, is_running: &[bool], corrected: &mut [f64]| {
            if !self.corrections.contains_key(is_running) {
                self.probe(probes, is_running);
            }
            let corrections = &self.corrections[is_running];
            for (index, (sender, rate)) in rates.senders.iter().zip(corrected).enumerate() {
                let correction = &corrections[sender.workload];
                let is_like_probe = self.small.is_whole_pod() || correction.is_measured(rates, index);
                let adjustment = if is_like_probe { self.adjustments[sender.workload] } else { 1.0 };
                *rate = (adjustment * correction.apply(rates, index)).min(sender.offered_rate);
            }
        };
        let mut ends = finish_times(rates, setup, correct, observe);
        for (end, sender) in ends.iter_mut().zip(&rates.senders) {
            // The progress of traffic with a load, or of several workloads, is too uneven to show when it began.
            let is_smooth = self.delays.len() == 1 && sender.offered_rate.is_infinite();
            let delay = if is_smooth { self.delays[0] } else { sender.delay };
            *end += delay.0 as f64;
        }
        ends
    }

    fn probe(&mut self, probes: &mut Probes, is_running: &[bool]) {
        let measured = self.small.measure(probes, self.endless, is_running);
        let rates = &mut self.small_rates;
        for index in 0..rates.senders.len() {
            rates.set_sending(index, is_running[rates.senders[index].workload]);
        }
        rates.solve();
        let correction = |index: usize| Correction::new(rates, index, |fair| measured[index].rate / fair);
        self.corrections.insert(is_running.to_vec(), (0..measured.len()).map(correction).collect());
        if self.delays.is_empty() {
            self.delays = measured.iter().map(|progress| progress.delay).collect();
        }
    }
}
