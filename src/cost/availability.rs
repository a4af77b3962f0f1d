//! The share of a long job's time that failures leave for useful work.
//!
//! Parts fail at random and independently, and each failure of a part in use *stops* an *instance*, which is a set of
//! accelerators that cannot go on without one another. A training job is one instance. Two losses follow:
//!
//! 1. The instance restarts. In training it also loses the work since its last checkpoint.
//! 2. A pod is *down* while a switch chip, or more of its accelerators than it has spare, is under repair. Instances
//!    wait while more pods are down than are spare. The network between the pods routes round a failed part, so nothing
//!    waits for that repair.

use flitwise_base::config::{Diagnostic, Resolver};
use serde::Serialize;

use super::bill::{Bill, PartGroup, PartKind};
use super::binomial::Binomial;
use super::keys;
use super::system::System;

pub const HOURS_PER_YEAR: f64 = 365.25 * 24.0;
/// The length of the job, which bounds the time between its checkpoints.
const JOB_HOURS: f64 = 30.0 * 24.0;
/// By default, a pod of up to so many accelerators is one server, and a larger one is built of trays.
const MAX_SERVER_SIZE: u32 = 16;
const TRAY_SIZE: u32 = 4;
/// The search for the best number of spare pods takes steps of this fraction of the number, or else of one pod.
const SPARE_STEP_DIVISOR: u32 = 256;

/// How a job occupies a system.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// The accelerators that the job uses.
    pub accelerators: u32,
    /// The most of those that are in one pod.
    pub accelerators_in_pod: u32,
    /// The accelerators of one instance.
    pub instance: u32,
    pub has_checkpoints: bool,
}

/// What failures cost a job. It is part of the JSON field `economics`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Availability {
    pub useful_share: f64,
    /// The rest of the time, by what it is lost to.
    pub lost_share: LostShare,
    /// The mean time between failures of the parts that the job uses, or `None` if they never fail.
    pub hours_between_stops: Option<f64>,
    /// The time of training between two checkpoints, or `None` in serving.
    pub checkpoint_interval_s: Option<f64>,
    /// The accelerators of the system that the job leaves idle.
    pub spare_accelerators: u32,
    /// The pods that stand by beyond those of the system.
    pub spare_pods: u32,
}

/// The shares of a job's time that are not useful.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LostShare {
    pub checkpoints: f64,
    pub lost_work: f64,
    pub restarts: f64,
    pub waiting_for_repair: f64,
}

/// The failures in an hour of the parts of one pod, and of its share of the network.
#[derive(Clone, Copy, Debug)]
struct FailureRates {
    of_accelerator: f64,
    pod_switches: f64,
    pod_modules: f64,
    network: f64,
}

/// The times of saving checkpoints, in hours.
#[derive(Clone, Copy, Debug)]
struct Checkpoints {
    pause: f64,
    interval: f64,
}

/// What is under repair in one pod, on average over time.
#[derive(Clone, Copy, Debug)]
struct PodOutage {
    /// The share of the time for which the pod is down.
    chance: f64,
    /// The share of its instances that it then loses.
    severity: f64,
}

impl Availability {
    /// Reads `[reliability]`, and works out what failures cost a job on the system that has this `bill`.
    pub fn configure(
        resolver: &mut Resolver,
        system: &System,
        bill: &Bill,
        job: Occupancy,
    ) -> Result<Self, Diagnostic> {
        let rates = FailureRates::configure(resolver, system, bill)?;
        let pod_size = system.pod.accelerators;
        let default_domain = if pod_size <= MAX_SERVER_SIZE { pod_size } else { TRAY_SIZE };
        let domain = resolver.get_within(&keys::FAILURE_DOMAIN, default_domain, 1..=pod_size)?;
        let outage = PodOutage::new(rates, resolver.get(&keys::REPAIR_HOURS)?, pod_size, domain, job);
        let spare_pods = match resolver.get_optional(&keys::SPARE_PODS)? {
            Some(spare_pods) => spare_pods,
            None => outage.cheapest_spare_pods(system.pods, job),
        };
        let waiting_for_repair = outage.waiting_share(system.pods + spare_pods, job);

        let stop_rate = rates.stops(job.instance, job);
        let restart_hours = resolver.get(&keys::RESTART_MINUTES)? / 60.0;
        let checkpoints = job.has_checkpoints.then(|| Checkpoints::configure(resolver, stop_rate)).transpose()?;

        // A failure during a restart begins it again, so the job runs if nothing has failed for that long.
        let repaired = 1.0 - waiting_for_repair;
        let running = repaired * libm::exp(-stop_rate * restart_hours);
        let kept = running * checkpoints.map_or(1.0, |checkpoints| checkpoints.kept_share(stop_rate));
        let useful_share = kept * checkpoints.map_or(1.0, Checkpoints::working_share);
        let job_stop_rate = rates.stops(job.accelerators, job);
        Ok(Self {
            useful_share,
            lost_share: LostShare {
                checkpoints: kept - useful_share,
                lost_work: running - kept,
                restarts: repaired - running,
                waiting_for_repair,
            },
            hours_between_stops: (job_stop_rate > 0.0).then(|| 1.0 / job_stop_rate),
            checkpoint_interval_s: checkpoints.map(|checkpoints| 3600.0 * checkpoints.interval),
            spare_accelerators: system.pods * pod_size - job.accelerators,
            spare_pods,
        })
    }
}

impl Occupancy {
    /// Returns the number of pods that so many of the job's accelerators are in.
    fn pods_of(self, accelerators: u32) -> u32 {
        accelerators.div_ceil(self.accelerators_in_pod)
    }
}

impl FailureRates {
    fn configure(resolver: &mut Resolver, system: &System, bill: &Bill) -> Result<Self, Diagnostic> {
        let mut rates_of = |kind, key| {
            let counts = [PartGroup::ScaleUp, PartGroup::ScaleOut].map(|group| bill.count(group, kind));
            let yearly_rate = resolver.get_if(counts != [0, 0], key)?.unwrap_or(0.0);
            Ok::<_, Diagnostic>(
                counts.map(|count| count as f64 / f64::from(system.pods) * yearly_rate / HOURS_PER_YEAR),
            )
        };
        let [pod_switches, network_switches] = rates_of(PartKind::Switch, &keys::SWITCH_FAILURES)?;
        let [pod_modules, network_modules] = rates_of(PartKind::OpticalModule, &keys::MODULE_FAILURES)?;
        Ok(Self {
            of_accelerator: resolver.get(&keys::ACCELERATOR_FAILURES)? / HOURS_PER_YEAR,
            pod_switches,
            pod_modules,
            network: network_switches + network_modules,
        })
    }

    /// Returns the failures in an hour that stop so many of the job's `accelerators`. A pod's switch stops all that are
    /// in the pod, and any other part only those that it serves.
    fn stops(self, accelerators: u32, job: Occupancy) -> f64 {
        let share_of_pod = f64::from(accelerators) / f64::from(job.accelerators_in_pod);
        f64::from(accelerators) * self.of_accelerator
            + f64::from(job.pods_of(accelerators)) * self.pod_switches
            + share_of_pod * (self.pod_modules + self.network)
    }
}

impl Checkpoints {
    fn configure(resolver: &mut Resolver, stop_rate: f64) -> Result<Self, Diagnostic> {
        let pause = resolver.get(&keys::CHECKPOINT_SECONDS)? / 3600.0;
        let interval = match resolver.get_optional(&keys::CHECKPOINT_INTERVAL_MINUTES)? {
            Some(minutes) => minutes / 60.0,
            None => (2.0 * pause / stop_rate).sqrt().min(JOB_HOURS),
        };
        Ok(Self { pause, interval })
    }

    /// Returns the share of the running time that is in intervals whose checkpoint is completed (Daly, 2006).
    fn kept_share(self, stop_rate: f64) -> f64 {
        let expected_stops = stop_rate * (self.interval + self.pause);
        if expected_stops == 0.0 { 1.0 } else { expected_stops / libm::expm1(expected_stops) }
    }

    /// Returns the share of an interval and its checkpoint that is work.
    fn working_share(self) -> f64 {
        self.interval / (self.interval + self.pause)
    }
}

impl PodOutage {
    /// `domain` is the number of accelerators that one failure takes out of service.
    fn new(rates: FailureRates, repair_hours: f64, pod_size: u32, domain: u32, job: Occupancy) -> Self {
        // Repairs go on side by side, so the number of them that are under way has a Poisson distribution.
        let chance_of_repair = |rate: f64| -libm::expm1(-rate * repair_hours);
        let domains = pod_size.div_ceil(domain);
        let domain_rate = (f64::from(pod_size) * rates.of_accelerator + rates.pod_modules) / f64::from(domains);
        let failed_domains = Binomial::new(domains, chance_of_repair(domain_rate));

        let used = job.accelerators_in_pod;
        let missing = |failed: u32| (failed * domain).saturating_sub(pod_size - used);
        let lost = |failed: u32| missing(failed).next_multiple_of(job.instance.min(used)).min(used);
        let lacks_accelerators = failed_domains.mean_share(|failed| f64::from(missing(failed) > 0));
        let lost_with_switches = failed_domains.mean_share(|failed| f64::from(lost(failed)) / f64::from(used));

        let lacks_switch = chance_of_repair(rates.pod_switches);
        let chance = lacks_switch + (1.0 - lacks_switch) * lacks_accelerators;
        let lost_share = lacks_switch + (1.0 - lacks_switch) * lost_with_switches;
        Self { chance, severity: if chance > 0.0 { lost_share / chance } else { 1.0 } }
    }

    /// Returns the mean share of the job's instances that wait for a repair, if there are so many `pods` in all.
    fn waiting_share(self, pods: u32, job: Occupancy) -> f64 {
        let needed = job.pods_of(job.accelerators);
        Binomial::new(pods, self.chance).mean_share(|down| {
            let missing = down.saturating_sub(pods - needed);
            let stopped = missing.next_multiple_of(job.pods_of(job.instance)).min(needed);
            self.severity * f64::from(stopped) / f64::from(needed)
        })
    }

    /// Returns the number of spare pods, up to that of the system's `pods`, that gives the most work for each pod.
    fn cheapest_spare_pods(self, pods: u32, job: Occupancy) -> u32 {
        let mut best_spares = 0;
        let mut best_work = 0.0;
        let mut spares = 0;
        // The search ends once even a job that never waits would do less for each pod.
        while spares <= pods && 1.0 / f64::from(pods + spares) > best_work {
            let work = (1.0 - self.waiting_share(pods + spares, job)) / f64::from(pods + spares);
            if work > best_work {
                best_work = work;
                best_spares = spares;
            }
            spares += (spares / SPARE_STEP_DIVISOR).max(1);
        }
        best_spares
    }
}
