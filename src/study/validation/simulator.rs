//! Simulates measured series on their pods.

use flitwise_base::config::{KeyNames, Resolver};
use flitwise_base::units::Bytes;
use flitwise_workload::keys::{ALGORITHM, COLLECTIVE, SIZE};
use flitwise_workload::{CollectiveFigures, Software};

use super::errors::{PointError, SeriesErrors, errors_by_band};
use super::series::{PodChoice, Series};
use crate::scenario::Error;
use crate::study::Options;
use crate::study::collective_timer::CollectiveTimer;
use crate::study::experiment::Experiment;

/// From this size on, the links decide a collective's time.
const MIN_LINK_BOUND_SIZE: u64 = 128 << 20;
/// At such a size, no setting of NCCL that the model follows makes a collective more than this many times slower.
const MAX_PLAUSIBLE_SLOWDOWN: f64 = 4.0;

/// The costs that a fit adjusts.
#[derive(Clone)]
pub struct Costs {
    pub software: Software,
    /// The efficiency of the NICs, if any series is on a cluster.
    pub nic_efficiency: Option<f64>,
}

/// The measured series, and the pods on which they are simulated. Methods name a series by its index, `number`.
pub struct SeriesSimulator<'a> {
    pub series: &'a [Series],
    /// The pod of each series, as an index into `experiments` and `timers`.
    pub pods: Vec<usize>,
    pub experiments: &'a [Experiment],
    pub timers: Vec<CollectiveTimer<'a>>,
}

impl SeriesSimulator<'_> {
    /// Simulates the points of the series `number`, with its pod's own costs unless `costs` are given.
    pub fn points(&mut self, number: usize, costs: Option<&Costs>) -> Result<Vec<PointError>, Error> {
        let series = &self.series[number];
        let mut points = Vec::new();
        for &(size_bytes, measured_us) in &series.times {
            let Some(figures) = self.simulate(number, size_bytes, costs)? else { continue };
            let simulated_us = figures.time_ns.mean / 1e3;
            points.push(PointError {
                size_bytes,
                measured_us,
                simulated_us,
                error: simulated_us / measured_us - 1.0,
                algorithm: figures.algorithm,
                framing: figures.framing,
            });
        }
        Ok(points)
    }

    /// Returns a warning if a series is far too slow for the pod that the name of its GPUs has picked.
    pub fn check_plausibility(&mut self, number: usize) -> Result<Option<String>, Error> {
        let series = &self.series[number];
        let PodChoice::Preset(preset) = series.pod else { return Ok(None) };
        let Some(&(size, measured_us)) = series.times.last() else { return Ok(None) };
        if size < MIN_LINK_BOUND_SIZE {
            return Ok(None);
        }
        let is_on_cluster = series.is_on_cluster();
        let slowdown = self.simulate(number, size, None)?.map(|figures| 1e3 * measured_us / figures.time_ns.mean);
        Ok(slowdown.filter(|&slowdown| slowdown > MAX_PLAUSIBLE_SLOWDOWN).map(|slowdown| {
            let finding = if is_on_cluster {
                format!(
                    "pods of {preset}, so the NICs are probably fewer or slower than `cluster.nics` and \
                     `cluster.nic_rate` say"
                )
            } else {
                format!("a {preset}, so the data probably did not cross NVLink")
            };
            format!("{} took {slowdown:.0} times as long as on {finding}", Bytes(size))
        }))
    }

    /// Simulates one size of a series as its library was tuned. There are no figures if it stalled or was stopped.
    fn simulate(
        &mut self,
        number: usize,
        size: u64,
        costs: Option<&Costs>,
    ) -> Result<Option<CollectiveFigures>, Error> {
        let Series { collective, tuning, .. } = &self.series[number];
        let pod = self.pods[number];
        let experiment = &self.experiments[pod];
        let choice = tuning.choices.get(&size);
        let keys = Resolver::new(experiment.workloads[0].record.recorded_values().clone(), KeyNames::default())
            .with(&COLLECTIVE, *collective)
            .with(&ALGORITHM, choice.map_or(tuning.algorithm, |choice| choice.algorithm))
            .with(&SIZE, Bytes(size));
        let mut software = costs.map_or(&experiment.collectives.software, |costs| &costs.software).clone();
        self.timers[pod].nic_efficiency = costs.and_then(|costs| costs.nic_efficiency);
        if let Some((listed, usable)) = software.algorithms.as_mut().zip(tuning.algorithms.as_ref()) {
            listed.retain(|algorithm| usable.contains(algorithm));
        }
        software.channels =
            software.channels.map(|channels| channels.max(tuning.min_channels).min(tuning.max_channels));

        let framings = match choice {
            Some(choice) => std::slice::from_ref(&choice.framing),
            None => &tuning.framings,
        };
        if framings.is_empty() {
            return self.timers[pod].time(keys.clone(), &software, &Options::default());
        }
        // Among the protocols that it is allowed, the library aims for the fastest.
        let mut results = Vec::new();
        for &framing in framings {
            software.framing = Some(framing);
            if let Some(figures) = self.timers[pod].time(keys.clone(), &software, &Options::default())? {
                results.push(figures);
            }
        }
        Ok(results.into_iter().min_by(|a, b| a.time_ns.mean.total_cmp(&b.time_ns.mean)))
    }

    /// Returns the errors of the series `number`, with its pod's own costs unless `costs` are given.
    pub fn errors(&mut self, number: usize, costs: Option<&Costs>) -> Result<SeriesErrors, Error> {
        let series = &self.series[number];
        let points = self.points(number, costs)?;
        Ok(SeriesErrors {
            system: series.system.clone(),
            pod: self.experiments[self.pods[number]].system(),
            gpus: series.gpus,
            pods: series.cluster.pods,
            hosts: series.hosts,
            collective: series.collective,
            algorithm: series.algorithm().name(),
            conditions: series.conditions.clone(),
            source: series.source.clone(),
            bands: errors_by_band(points.iter()),
            points,
        })
    }
}
