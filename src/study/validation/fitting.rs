//! Fits the costs of software, and the efficiency of NICs, to measured times.
//!
//! The loss is the weighted sum of the absolute errors in the logarithm of time. Damped Gauss-Newton steps lower it,
//! with weights that are renewed at each step. A cost that limits nothing has no gradient, and a library that chooses
//! by its costs makes the loss jump, so a few large changes of each cost are tried between rounds of steps.

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::keys::PRESET;
use flitwise_base::units::{BitRate, Picos};
use flitwise_cluster::keys::{NIC_EFFICIENCY, PODS};
use flitwise_workload::Software;

use super::errors::band_of;
use super::series::Series;
use super::simulator::{Costs, SeriesSimulator};
use crate::scenario::Error;
use crate::study::experiment::{Cluster, Experiment};

const ROUNDS: u32 = 3;
const MAX_STEPS_PER_ROUND: u32 = 12;
/// The large changes that are tried between rounds, as logarithms of factors.
const JUMPS: [f64; 4] = [-0.7, 0.7, -0.25, 0.25];
/// The change in the logarithm of a cost by which its gradient is measured.
const GRADIENT_STEP: f64 = 0.03;
/// A step tries these dampings in turn, until one lowers the loss.
const DAMPINGS: [f64; 4] = [0.001, 0.03, 1.0, 30.0];
/// A round ends with a step that lowers the loss by less than this share.
const MIN_GAIN: f64 = 0.001;
/// The weight of an error in each band. Small sizes weigh less, because their measurements vary more.
const WEIGHTS: [f64; 3] = [1.0, 1.5, 3.0];
/// The loss is quadratic in errors below this and linear above it, so that an outlier has little influence.
const NOISE_FLOOR: f64 = 0.02;
/// The loss from changing a cost by a factor of e. It holds in place the costs that no measurement depends on.
const REGULARISATION: f64 = 0.002;

/// A series with fewer sizes than this in a band weighs less than the others, so that a lone point has little
/// influence.
const MIN_SIZES_FOR_FULL_WEIGHT: usize = 3;

/// Which of the costs a fit adjusts. Times between pods cannot tell a slow pod from a slow network, so a fit adjusts
/// the costs within a pod only if it has times from one pod.
#[derive(Clone, Copy)]
struct Scope {
    within_pods: bool,
    between_pods: bool,
}

/// A fit finds such an efficiency if the scenario has the right NICs.
const PLAUSIBLE_NIC_EFFICIENCIES: std::ops::Range<f64> = 0.7..1.0;
/// An efficiency is adjusted as a whole number of these parts.
const EFFICIENCY_PARTS: f64 = 1e6;

impl Scope {
    /// Replaces each cost that is set and is in this scope by what `change` makes of it. Times are in picoseconds, and
    /// rates in bytes a second.
    fn map_costs(self, costs: &Costs, mut change: impl FnMut(u64) -> u64) -> Costs {
        let Costs { mut software, mut nic_efficiency } = costs.clone();
        let mut change_all = |times: Vec<&mut Option<Picos>>, rates: Vec<&mut Option<BitRate>>| {
            for time in times.into_iter().flatten() {
                *time = Picos(change(time.0).clamp(1_000, 1_000_000_000_000));
            }
            for rate in rates.into_iter().flatten() {
                *rate = BitRate(8 * change(rate.0 / 8).clamp(1_000_000, 100_000_000_000_000));
            }
        };
        if self.within_pods {
            change_all(software.times().map(|(_, time)| time).into(), Vec::new());
            change_all(Vec::new(), software.rates().map(|(_, rate)| rate).into());
        }
        if self.between_pods {
            change_all(software.proxy_times().into(), Vec::new());
            change_all(Vec::new(), vec![&mut software.proxy_ll_rate]);
            let changed =
                |efficiency: f64| change((efficiency * EFFICIENCY_PARTS).round() as u64) as f64 / EFFICIENCY_PARTS;
            nic_efficiency = nic_efficiency.map(changed).map(|efficiency| efficiency.clamp(0.01, 1.0));
        }
        Costs { software, nic_efficiency }
    }

    /// Multiplies each cost by a factor, whose logarithm is in `factors`.
    fn scaled(self, start: &Costs, factors: &[f64]) -> Costs {
        let mut factors = factors.iter();
        self.map_costs(start, |cost| (cost as f64 * factors.next().map_or(1.0, |&factor| libm::exp(factor))) as u64)
    }

    /// Rounds each cost to three digits, which is what the file will say.
    fn rounded(self, costs: &Costs) -> Costs {
        self.map_costs(costs, |cost| {
            let unit = 10u64.pow(cost.max(1).ilog10().saturating_sub(2));
            (cost + unit / 2) / unit * unit
        })
    }

    fn count(self, costs: &Costs) -> usize {
        let mut count = 0;
        self.map_costs(costs, |cost| {
            count += 1;
            cost
        });
        count
    }
}

/// Measures how far a framing with more flags is made slower to start, or faster to run, than one with fewer. Such
/// costs can fit well by swapping the roles of the framings, but they have no physical meaning.
fn framing_order_penalty(software: &Software) -> f64 {
    let steps = [software.ll_step, software.ll128_step, software.simple_step].map(|step| step.map(|step| step.0));
    let rates = [software.ll_rate, software.ll128_rate, software.simple_rate].map(|rate| rate.map(|rate| rate.0));
    let excess = |pair: &[Option<u64>]| Some(libm::log(pair[0]? as f64 / pair[1]? as f64).max(0.0));
    steps.windows(2).chain(rates.windows(2)).filter_map(excess).sum()
}

/// One term of the loss.
#[derive(Clone, Copy)]
struct Term {
    weight: f64,
    error: f64,
}

/// Some costs, as the logarithms of their factors, and the terms of the loss that they give.
struct Candidate {
    factors: Vec<f64>,
    terms: Vec<Term>,
}

impl Candidate {
    fn loss(&self) -> f64 {
        self.terms.iter().map(|term| term.weight * (libm::hypot(term.error, NOISE_FLOOR) - NOISE_FLOOR)).sum()
    }
}

struct Search<'t, 'a> {
    simulator: &'t mut SeriesSimulator<'a>,
    scope: Scope,
    start: Costs,
    best: Candidate,
}

impl Search<'_, '_> {
    fn evaluate(&mut self, factors: Vec<f64>) -> Result<Candidate, Error> {
        let costs = self.scope.scaled(&self.start, &factors);
        let mut terms = Vec::new();
        let mut parts = 0.0;
        for series in 0..self.simulator.series.len() {
            let points = self.simulator.points(series, Some(&costs))?;
            // A series with few sizes in a band weighs as much as one with many.
            for part in points.chunk_by(|a, b| band_of(a.size_bytes) == band_of(b.size_bytes)) {
                let weight = WEIGHTS[band_of(part[0].size_bytes)] / part.len().max(MIN_SIZES_FOR_FULL_WEIGHT) as f64;
                terms.extend(part.iter().map(|point| Term { weight, error: libm::log1p(point.error) }));
                parts += 1.0;
            }
        }
        for term in &mut terms {
            term.weight /= parts;
        }
        // NCCL's rules give each framing its sizes whatever the costs are, so there the framings cannot swap roles.
        if !costs.software.is_nccl() {
            terms.push(Term { weight: 1.0, error: framing_order_penalty(&costs.software) });
        }
        let weight = REGULARISATION / factors.len() as f64;
        terms.extend(factors.iter().map(|&error| Term { weight, error }));
        Ok(Candidate { factors, terms })
    }

    /// Evaluates the best costs so far, with one of them changed.
    fn evaluate_change(&mut self, cost: usize, change: f64) -> Result<Candidate, Error> {
        let mut factors = self.best.factors.clone();
        factors[cost] += change;
        self.evaluate(factors)
    }

    /// Keeps `candidate` if it is better than the best so far, and says whether it was. A candidate with other points
    /// than the best, since a run stalled or was stopped, cannot be compared with it.
    fn keep_if_better(&mut self, candidate: Candidate) -> bool {
        let is_better = candidate.terms.len() == self.best.terms.len() && candidate.loss() < self.best.loss();
        if is_better {
            self.best = candidate;
        }
        is_better
    }

    fn try_jumps(&mut self) -> Result<(), Error> {
        for cost in 0..self.best.factors.len() {
            for jump in JUMPS {
                let candidate = self.evaluate_change(cost, jump)?;
                self.keep_if_better(candidate);
            }
        }
        Ok(())
    }

    /// Takes one Gauss-Newton step, if one lowers the loss.
    fn step(&mut self) -> Result<(), Error> {
        let mut slopes = Vec::new();
        for cost in 0..self.best.factors.len() {
            let probed = self.evaluate_change(cost, GRADIENT_STEP)?;
            let pairs = probed.terms.iter().zip(&self.best.terms);
            slopes.push(Vec::from_iter(pairs.map(|(probed, best)| (probed.error - best.error) / GRADIENT_STEP)));
        }
        // With these weights, the sum of the squared errors has the same gradient as the loss.
        let weights =
            Vec::from_iter(self.best.terms.iter().map(|term| term.weight / libm::hypot(term.error, NOISE_FLOOR)));
        let errors = Vec::from_iter(self.best.terms.iter().map(|term| term.error));
        let product = |a: &[f64], b: &[f64]| a.iter().zip(b).zip(&weights).map(|((a, b), w)| a * b * w).sum::<f64>();
        let gradient = Vec::from_iter(slopes.iter().map(|slope| product(slope, &errors)));
        for damping in DAMPINGS {
            let mut matrix = Vec::new();
            for (index, slope) in slopes.iter().enumerate() {
                let mut row = Vec::from_iter(slopes.iter().map(|other| product(slope, other)));
                row[index] += damping;
                matrix.push(row);
            }
            let changes = solve(matrix, gradient.clone());
            let factors = self.best.factors.iter().zip(changes).map(|(factor, change)| factor - change).collect();
            let candidate = self.evaluate(factors)?;
            if self.keep_if_better(candidate) {
                break;
            }
        }
        Ok(())
    }
}

/// Solves `matrix` × x = `values` by Gauss-Jordan elimination. The matrix is positive definite, so no pivot is zero.
fn solve(mut matrix: Vec<Vec<f64>>, mut values: Vec<f64>) -> Vec<f64> {
    for pivot in 0..values.len() {
        let pivot_row = matrix[pivot].clone();
        for row in (0..values.len()).filter(|&row| row != pivot) {
            let ratio = matrix[row][pivot] / pivot_row[pivot];
            for (cell, above) in matrix[row].iter_mut().zip(&pivot_row) {
                *cell -= ratio * above;
            }
            values[row] -= ratio * values[pivot];
        }
    }
    values.iter().enumerate().map(|(row, value)| value / matrix[row][row]).collect()
}

/// Returns the experiment whose costs a fit starts from: the first that has a network, or else the first.
pub fn first_experiment(experiments: &[Experiment]) -> &Experiment {
    experiments.iter().find(|experiment| experiment.value(&NIC_EFFICIENCY).is_some()).unwrap_or(&experiments[0])
}

/// Fits the costs that the [`first_experiment`] has to all the series.
pub(super) fn fit(simulator: &mut SeriesSimulator, report_progress: &dyn Fn(f64)) -> Result<Costs, Error> {
    let first = first_experiment(simulator.experiments);
    let start = first.collectives.software.clone();
    let is_of_another_generation = |&pod: &usize| {
        let software = &simulator.experiments[pod].collectives.software;
        if software.is_nccl() { software.architecture != start.architecture } else { software.profile != start.profile }
    };
    if let Some(other) = simulator.pods.iter().position(is_of_another_generation) {
        let cause = format!(
            "one profile cannot fit both {} and {}",
            simulator.series[0].system, simulator.series[other].system
        );
        return Err(Diagnostic::new(cause, "choose the systems of one generation with --system").into());
    }
    let start = Costs { software: start, nic_efficiency: first.value(&NIC_EFFICIENCY) };
    let scope = Scope {
        within_pods: !simulator.series.iter().all(Series::is_on_cluster),
        between_pods: simulator.series.iter().any(Series::is_on_cluster),
    };
    let count = scope.count(&start);
    if count == 0 {
        let remedy = "start from a profile, as with `--set software.profile=nccl-h100`";
        return Err(Diagnostic::new("a fit adjusts the costs that [software] has, and it has none", remedy).into());
    }

    let mut search = Search { simulator, scope, start, best: Candidate { factors: Vec::new(), terms: Vec::new() } };
    search.best = search.evaluate(vec![0.0; count])?;
    for round in 0..ROUNDS {
        for step in 0..MAX_STEPS_PER_ROUND {
            report_progress(f64::from(round * MAX_STEPS_PER_ROUND + step) / f64::from(ROUNDS * MAX_STEPS_PER_ROUND));
            let before = search.best.loss();
            search.step()?;
            if search.best.loss() >= before * (1.0 - MIN_GAIN) {
                break;
            }
        }
        if round + 1 < ROUNDS {
            search.try_jumps()?;
        }
    }
    Ok(scope.rounded(&scope.scaled(&search.start, &search.best.factors)))
}

/// Writes a fitted profile as a scenario file, with the pod's preset and any cluster that it was fitted with.
pub fn to_toml(Costs { software, nic_efficiency }: &Costs, experiment: &Experiment) -> String {
    let mut software = Software { profile: None, ..software.clone() };
    let rates = software.rates().map(|(key, rate)| (key, rate.take()));
    let table = toml::to_string(&software).expect("settings are plain data");
    let rate = |(key, rate): (&str, Option<BitRate>)| {
        Some(format!("{} = \"{}GB/s\"\n", key.trim_start_matches("software."), rate?.0 as f64 / 8e9))
    };
    let mut pod = toml::Table::from_iter(experiment.value(&PRESET).map(|preset| ("preset".into(), preset.into())));
    let mut cluster = toml::Table::new();
    if let Some((Cluster { network, .. }, efficiency)) = experiment.cluster.as_ref().zip(*nic_efficiency) {
        pod.insert("accelerators".into(), network.pod_size.into());
        // The number of pods is left out, since the file is for predicting other numbers.
        for (key, value) in experiment.scenario.resolver().given_values().iter().filter(|&(&key, _)| key != PODS.name())
        {
            if let Some(name) = key.strip_prefix("cluster.") {
                cluster.insert(name.into(), toml::Value::try_from(value).expect("settings are plain data"));
            }
        }
        cluster.insert("nic_efficiency".into(), efficiency.into());
    }
    let mut text = String::new();
    for (name, keys) in [("pod", pod), ("cluster", cluster)].into_iter().filter(|(_, keys)| !keys.is_empty()) {
        text += &format!("[{name}]\n{keys}\n");
    }
    format!("{text}[software]\n{table}{}", rates.into_iter().filter_map(rate).collect::<String>())
}

/// Returns a warning if a fit has had to make up for NICs that are probably not those of the scenario.
pub fn doubt_about_nics(costs: &Costs) -> Option<String> {
    let efficiency = costs.nic_efficiency.filter(|efficiency| !PLAUSIBLE_NIC_EFFICIENCIES.contains(efficiency))?;
    Some(format!(
        "the fit gives the NICs an efficiency of {efficiency}, where about 0.9 is usual; check `cluster.nics`, \
         `cluster.nic_rate` and the oversubscription before you predict from it"
    ))
}
