//! A scenario made ready to run on one fabric.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Figures, Options, Progress, Run};
use crate::coding::Fec;
use crate::pod::{Outcome, Phase, Plan, Prepared, Shape, Vertex, Wiring};
use crate::protocol::{Hardware, Pod};
use crate::scenario::{Error, Fidelity, Layered, Settings};
use crate::support::Invalid;
use crate::transaction::Engine;
use crate::units::{BitRate, Bytes};
use crate::workload::{Context, Source, Workload};

/// Below this many ports for each thread, threads spend more time waiting for one another than they save.
const PORTS_PER_THREAD: usize = 32;

pub struct Experiment {
    pub scenario: Layered,
    /// With their defaults filled in.
    pub settings: Settings,
    pub shape: Shape,
    pub workload: Box<dyn Workload>,
    pub fabric: Prepared,
    pub plan: Plan,
    pub warnings: Vec<String>,
}

impl Experiment {
    pub fn new(scenario: Layered) -> Result<Self, Error> {
        let (mut settings, mut warnings) = (scenario.settings(), Vec::new());
        let source = Source::open(&settings.workload, &mut warnings).map_err(|error| scenario.locate(error))?;
        let resolved = resolve(&scenario, &mut settings, source, &mut warnings);
        let (shape, workload, fabric, plan) = resolved.map_err(|error| scenario.locate(error))?;
        let mut experiment = Self { scenario, settings, shape, workload, fabric, plan, warnings };

        let used = experiment.used();
        for key in experiment.scenario.own_keys() {
            if used.pointer(&format!("/{}", key.replace('.', "/"))).is_none() {
                experiment.warnings.push(format!("`{key}` is ignored: it does not apply with the other settings"));
            }
        }
        Ok(experiment)
    }

    /// The scenario as it runs: every default filled in, and no key that has no part in it.
    pub fn used(&self) -> Value {
        let mut used = serde_json::to_value(&self.settings).expect("settings are plain data");
        let Layered { name, protocol, .. } = &self.scenario;
        if let Some(tables) = used.as_object_mut() {
            tables.retain(|table, _| !protocol.is_foreign(table) && (table != "switch" || self.plan.wiring.hops() > 0));
            for table in tables.values_mut().filter_map(Value::as_object_mut) {
                table.retain(|_, value| !value.is_null());
            }
            if name != protocol.name {
                tables.insert("variant".into(), json!({ name: { "base": protocol.name } }));
            }
        }
        used
    }

    pub fn run(mut self, options: &Options) -> Run {
        let worth_using = (self.plan.wiring.ports() / PORTS_PER_THREAD).max(1);
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.plan.threads = options.threads.map_or_else(|| cores().min(worth_using), NonZeroUsize::get);
        let (payload, mut next_report) = (self.workload.payload().0.max(1), 0);
        let outcome = self.fabric.simulate(&self.plan, self.workload.drivers(), &mut |delivered| {
            if let Some(observer) = options.observer.filter(|_| delivered >= next_report) {
                next_report = delivered + payload.div_ceil(1000);
                observer(&Progress { fabric: &self.scenario.name, fraction: delivered as f64 / payload as f64 });
            }
        });
        if self.tags_limited(&outcome)
            && !["endpoint.outstanding", "endpoint.outstanding_bytes"].iter().any(|key| self.scenario.is_set(key))
        {
            let (tags, name) = (self.plan.hardware.outstanding, self.scenario.protocol.name);
            let why = match tags == self.fabric.profile.tags_per_port() {
                true => format!("and the tags of one stack of {name} can name no more"),
                false => "which is a default".into(),
            };
            self.warnings.push(format!(
                "the result is limited by `endpoint.outstanding`: {tags} do not cover the round trip, {why}"
            ));
        }
        Run(Box::new(Figures::new(&self, outcome)))
    }

    /// By Little's law: even with the fastest round trip, the run's throughput needs nearly every tag.
    fn tags_limited(&self, outcome: &Outcome) -> bool {
        let (ports, hardware) = (outcome.sender_links / self.fabric.profile.gang, &self.plan.hardware);
        let round_trips = outcome.end.0 as f64 / outcome.fastest_round_trip.unwrap_or_default().0 as f64;
        let in_flight =
            |part: fn(&Phase) -> u64| outcome.phases.iter().map(part).sum::<u64>() as f64 / ports as f64 / round_trips;
        in_flight(|phase| phase.transactions) > 0.8 * f64::from(hardware.outstanding)
            || in_flight(|phase| phase.payload) > 0.8 * hardware.outstanding_bytes.0 as f64
    }
}

/// The pod, then the workload, then the fabric: each one's defaults follow from those before it.
fn resolve(
    scenario: &Layered,
    settings: &mut Settings,
    source: Source,
    warnings: &mut Vec<String>,
) -> Result<(Shape, Box<dyn Workload>, Prepared, Plan), Invalid> {
    let Settings { seed, fidelity, pod, link, switch, endpoint, .. } = settings;
    if *fidelity == Fidelity::Auto {
        *fidelity = Fidelity::Flit;
    }
    pod.fabric = Some(scenario.name.clone());
    Invalid::unless_within("link.rate", link.rate, BitRate::gbps(1)..=BitRate::gbps(100_000))?;
    if let Some(shared) = &scenario.shared_pod {
        pod.accelerators = Some(shared.accelerators(source.nodes())?);
    }
    let shape = pod.resolve(source.nodes(), switch.radix(link.rate)?, warnings)?;
    let mut wiring = Wiring::new(&shape.links, shape.nodes, *seed)?;

    let rate = |id| BitRate(link.rate.0 * shape.links.ports(Vertex::Node(id)) as u64);
    let context =
        Context { accelerators: shape.accelerators, memory_nodes: shape.nodes - shape.accelerators, seed: *seed };
    let (workload, used) = source.build(context, &(0..shape.accelerators).map(rate).collect::<Vec<_>>(), warnings)?;
    check_routes(&shape, &wiring, workload.as_ref())?;

    let doorbell = workload.extent().next_multiple_of(256);
    let pod = Pod {
        nodes: shape.nodes,
        alike_ports: wiring.alike_ports(),
        hops: wiring.hops(),
        transaction: workload.operation_size().min(Bytes(256)),
        address_limit: doorbell + 256,
        wire: *fidelity == Fidelity::Wire,
    };
    let (seed, mut hardware) = (*seed, Hardware::resolve(link, switch, endpoint, pod)?);
    settings.workload = used;
    let fabric = (scenario.protocol.prepare)(settings, &hardware, warnings)?;

    let (profile, name) = (&fabric.profile, scenario.protocol.name);
    if workload.engine() == Engine::Management && !profile.has_registers {
        let cause = format!("{name} carries no accesses to registers");
        return Err(Invalid::new("workload.engine", cause, "choose another engine, or eth-x"));
    }
    let tags = profile.tags_per_port();
    if hardware.outstanding > tags && scenario.is_set("endpoint.outstanding") {
        let cause = format!("{} is more than the tags of {name} can name", hardware.outstanding);
        return Err(Invalid::new("endpoint.outstanding", cause, format!("choose {tags} or fewer")));
    }
    hardware.outstanding = hardware.outstanding.min(tags);
    settings.endpoint.outstanding = Some(hardware.outstanding);
    settings.link.fec = Some(profile.coding.fec).filter(|&fec| fec != Fec::Pcie);
    if profile.gang > 1 {
        wiring = Wiring::new(&shape.links.clone().ganged(profile.gang), shape.nodes, seed)?;
    }
    let plan = Plan {
        wiring: Arc::new(wiring),
        doorbell,
        codeword_loss: profile.coding.fec.loss(hardware.ber),
        hardware,
        seed,
        phases: workload.phases().len().max(1),
        signal_delay: workload.signal_delay(),
        threads: 1,
    };
    Ok((shape, workload, fabric, plan))
}

fn check_routes(shape: &Shape, wiring: &Wiring, workload: &dyn Workload) -> Result<(), Invalid> {
    let senders = 0..if wiring.uniform { 0 } else { shape.accelerators };
    let mut pairs = senders.flat_map(|from| (0..shape.nodes).map(move |to| (from, to)));
    match pairs.find(|&(from, to)| from != to && wiring.paths(from, to).next().is_none() && workload.talks(from, to)) {
        None => Ok(()),
        Some((from, to)) => Err(Invalid::new(
            "pod.links",
            format!(
                "the workload sends from accelerator {from} to accelerator {to}, and there is no route between them"
            ),
            "link them, or choose a workload in which they do not talk: accelerators forward nothing",
        )),
    }
}
