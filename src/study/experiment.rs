//! A scenario made ready to run on any fabric.

use std::num::NonZeroUsize;

use serde_json::Value;

use super::{Figures, Options, Progress, Run};
use crate::pod::{self, Outcome, Plan, Topology, Wiring};
use crate::protocol::sue::Sue;
use crate::protocol::ualink::Ualink;
use crate::protocol::{Fabric, Hardware};
use crate::scenario::{Error, FabricName, Fidelity, Scenario, Settings};
use crate::support::Invalid;
use crate::units::{BitRate, Bytes};
use crate::workload::{Context, Source, Workload};

const DEFAULT_ACCELERATORS: u32 = 8;
/// Below this many ports for each thread, threads spend more time waiting for one another than they save.
const PORTS_PER_THREAD: usize = 32;

/// All that is the same for every fabric.
pub struct Experiment<'a> {
    scenario: &'a Scenario,
    settings: Settings,
    workload: Box<dyn Workload>,
    hardware: Hardware,
    wiring: Wiring,
    warnings: Vec<String>,
}

impl<'a> Experiment<'a> {
    pub fn new(scenario: &'a Scenario) -> Result<Self, Error> {
        let (settings, mut warnings) = (scenario.settings(), Vec::new());
        let source = Source::open(&settings.workload, &mut warnings).map_err(|error| scenario.locate(error))?;
        Self::resolve(scenario, settings, source, warnings).map_err(|error| scenario.locate(error))
    }

    fn resolve(
        scenario: &'a Scenario,
        mut settings: Settings,
        source: Source,
        mut warnings: Vec<String>,
    ) -> Result<Self, Invalid> {
        let Settings { seed, fidelity, pod, link, switch, endpoint, workload: workload_settings, .. } = &mut settings;
        if *fidelity == Fidelity::Auto {
            *fidelity = Fidelity::Flit;
        }
        let accelerators = *pod.accelerators.get_or_insert(source.accelerators().unwrap_or(DEFAULT_ACCELERATORS));
        let wiring = Wiring::new(pod.topology, accelerators, pod.ports)?;
        pod.ports = Some(wiring.ports);
        let switched = wiring.topology == Topology::Switched;
        switch.radix.map(|radix| Invalid::unless_within("switch.radix", radix, 2..=u32::MAX)).transpose()?;
        if let Some(radix) = switch.radix.filter(|&radix| switched && radix < accelerators) {
            warnings.push(format!(
                "a plane needs {accelerators} ports and `switch.radix` is {radix}; it is simulated as one chip"
            ));
        }

        Invalid::unless_within("link.rate", link.rate, BitRate::gbps(1)..=BitRate::gbps(100_000))?;
        let rate = BitRate(link.rate.0 * wiring.ports as u64);
        let (workload, used) =
            source.build(Context { accelerators: wiring.accelerators, rate, seed: *seed }, &mut warnings)?;
        *workload_settings = used;

        let hardware = Hardware {
            accelerators: wiring.accelerators,
            paths: wiring.paths,
            switched,
            wire: *fidelity == Fidelity::Wire,
            ..Hardware::resolve(link, switch, endpoint, workload.operation_size().min(Bytes(256)))?
        };
        Ok(Self { scenario, settings, workload, hardware, wiring, warnings })
    }

    pub fn run(&self, name: FabricName, options: &Options) -> Result<Run, Error> {
        let (mut settings, mut warnings, hardware) = (self.settings.clone(), self.warnings.clone(), &self.hardware);
        settings.pod.fabric = name;
        let Settings { ualink, sue, ethernet, .. } = &mut settings;
        let outcome = match name {
            FabricName::Ualink => Ualink::new(ualink, hardware, &mut warnings)
                .map(|fabric| self.simulate(name, &fabric, options, &mut warnings)),
            FabricName::Sue => Sue::new(sue, ethernet, hardware, &mut warnings)
                .map(|fabric| self.simulate(name, &fabric, options, &mut warnings)),
        };
        let outcome = outcome.map_err(|error| self.scenario.locate(error))?;

        let used = self.used(&settings);
        for key in self.scenario.keys().filter(|key| used.pointer(&format!("/{}", key.replace('.', "/"))).is_none()) {
            warnings.push(format!("`{key}` is ignored: it does not apply with the other settings"));
        }
        let figures = Figures::new(&settings, used, self.workload.as_ref(), self.wiring, outcome, warnings);
        Ok(Run(Box::new(figures)))
    }

    /// The scenario as it ran: every default filled in, and no key that had no part in it.
    fn used(&self, settings: &Settings) -> Value {
        let mut used = serde_json::to_value(settings).expect("settings are plain data");
        if let Some(tables) = used.as_object_mut() {
            tables.retain(|name, _| name != "switch" || self.hardware.switched);
            tables
                .values_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|table| table.retain(|_, value| !value.is_null()));
        }
        used
    }

    fn simulate(
        &self,
        name: FabricName,
        fabric: &impl Fabric,
        options: &Options,
        warnings: &mut Vec<String>,
    ) -> Outcome {
        let worth_using = (usize::from(self.wiring.accelerators) * self.wiring.ports / PORTS_PER_THREAD).max(1);
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let plan = Plan {
            hardware: self.hardware.clone(),
            wiring: self.wiring,
            seed: self.settings.seed,
            phases: self.workload.phases().len().max(1),
            signal_delay: self.workload.signal_delay(),
            threads: options.threads.map_or_else(|| cores().min(worth_using), NonZeroUsize::get),
        };
        let (payload, mut next_report) = (self.workload.payload().0.max(1), 0);
        let outcome = pod::simulate(fabric, &plan, self.workload.drivers(), &mut |delivered| {
            if let Some(observer) = options.observer.filter(|_| delivered >= next_report) {
                next_report = delivered + payload.div_ceil(1000);
                observer(&Progress { fabric: name.name(), fraction: delivered as f64 / payload as f64 });
            }
        });
        fabric.review(&outcome.counters, warnings);
        if self.tags_limited(&outcome) && !self.scenario.keys().any(|key| key == "endpoint.outstanding") {
            let tags = self.hardware.outstanding;
            warnings.push(format!(
                "the result is limited by `endpoint.outstanding`, whose default of {tags} does not cover the round trip"
            ));
        }
        outcome
    }

    /// By Little's law: even with the fastest round trip, the run's throughput needs nearly every tag.
    fn tags_limited(&self, outcome: &Outcome) -> bool {
        let fastest = outcome.phases.iter().filter_map(|phase| phase.in_fabric.summary()).map(|[min, ..]| min).min();
        let ports = outcome.sender_ends.len() * self.wiring.ports;
        let transactions: u64 = outcome.phases.iter().map(|phase| phase.transactions).sum();
        let in_flight =
            transactions as f64 / ports as f64 * fastest.unwrap_or_default().0 as f64 / outcome.end.0 as f64;
        in_flight > 0.8 * f64::from(self.hardware.outstanding)
    }
}
