//! A scenario made ready to run on one fabric.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Figures, Options, Progress, Run, cores};
use crate::coding::Fec;
use crate::pod::{Drivers, Outcome, Phase, Placement, Plan, Prepared, Shape, Vertex, Wiring};
use crate::program;
use crate::protocol::{Hardware, Pod, Profile};
use crate::scenario::{Error, Fidelity, Layered, Settings, reword};
use crate::support::{Invalid, mix};
use crate::transaction::{Driver, Engine};
use crate::units::{BitRate, Bytes};
use crate::workload::{self, ADDRESS_SPACE, Context, Outline, Source, Workload};

/// Below this many ports for each thread, threads spend more time waiting for one another than they save.
const PORTS_PER_THREAD: usize = 32;

pub struct Experiment {
    pub scenario: Layered,
    /// With their defaults filled in.
    pub settings: Settings,
    pub shape: Shape,
    /// Any program comes first.
    pub members: Vec<Member>,
    pub fabric: Prepared,
    pub plan: Plan,
    pub warnings: Vec<String>,
}

/// One of the workloads that run together.
pub struct Member {
    /// If it is from `[mix]`.
    name: Option<String>,
    pub outline: Outline,
    /// With the settings that it uses. A program has neither.
    workload: Option<(Box<dyn Workload>, workload::Settings)>,
}

impl Member {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(if self.workload.is_some() { "workload" } else { "program" })
    }
}

impl Experiment {
    pub fn new(scenario: Layered) -> Result<Self, Error> {
        Self::with(scenario, false)
    }

    /// The scenario's workloads run beside the program.
    pub fn for_program(scenario: Layered) -> Result<Self, Error> {
        Self::with(scenario, true)
    }

    /// The pod, then the workloads, then the fabric: each one's defaults follow from those before it.
    fn with(scenario: Layered, program: bool) -> Result<Self, Error> {
        let (mut settings, mut warnings) = (scenario.settings(), Vec::new());
        let mut sources = Vec::new();
        for (name, settings) in scenario.workloads(program) {
            let source = Source::open(&settings, &mut warnings).map_err(|error| scenario.locate_in(name, error))?;
            sources.push((name, source));
        }
        let nodes = sources.iter().filter_map(|(_, source)| source.nodes()).max();
        let (shape, wiring) =
            resolve_pod(&scenario, &mut settings, nodes, &mut warnings).map_err(|error| scenario.locate(error))?;

        let rate = |id| BitRate(settings.link.rate.0 * shape.links.ports(Vertex::Node(id)) as u64);
        let rates: Vec<BitRate> = (0..shape.accelerators).map(rate).collect();
        let (accelerators, seed) = (shape.accelerators, settings.seed);
        let mut members =
            Vec::from_iter(program.then(|| Member { name: None, outline: program::outline(), workload: None }));
        for (name, source) in sources {
            // Two workloads with the same settings must not make the same choices.
            let seed = name.unwrap_or_default().bytes().fold(seed, |seed, byte| mix(seed ^ u64::from(byte)));
            let (context, mut own) =
                (Context { accelerators, memory_nodes: shape.nodes - accelerators, seed }, Vec::new());
            let built = source.build(context, &rates, &mut own).map_err(|error| scenario.locate_in(name, error))?;
            check_routes(&shape, &wiring, built.0.as_ref()).map_err(|error| scenario.locate(error))?;
            warnings.extend(own.iter().map(|warning| reword(warning, name)));
            members.push(Member { name: name.map(Into::into), outline: built.0.outline(), workload: Some(built) });
        }
        let plain = members.iter().filter(|member| member.name.is_none()).find_map(|member| member.workload.as_ref());
        settings.workload = plain.map(|(_, used)| used.clone()).unwrap_or_default();

        let resolved = resolve_fabric(&scenario, &mut settings, (&shape, wiring), &members, &mut warnings);
        let (fabric, plan) = resolved.map_err(|error| scenario.locate(error))?;
        let registers = members.iter().find(|member| member.outline.engines.contains(&Engine::Management));
        if let Some(member) = registers.filter(|_| !plan.profile.has_registers) {
            let cause = format!("{} carries no accesses to registers", scenario.protocol.name);
            let error = Invalid::new("workload.engine", cause, "choose another engine, or eth-x");
            return Err(scenario.locate_in(member.name.as_deref(), error));
        }
        let mut experiment = Self { scenario, settings, shape, members, fabric, plan, warnings };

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
            let named =
                self.members.iter().filter_map(|member| Some((member.name.clone()?, &member.workload.as_ref()?.1)));
            tables.insert("mix".into(), named.map(|(name, settings)| (name, json!(settings))).collect());
            prune(tables);
            if name != protocol.name {
                tables.insert("variant".into(), json!({ name: { "base": protocol.name } }));
            }
        }
        used
    }

    pub fn run(mut self, options: &Options) -> Run {
        let outcome = self.simulate(None, options);
        Run(Box::new(Figures::new(&self, outcome)))
    }

    /// `program` has the drivers of the program, if it was made for one.
    pub fn simulate(&mut self, program: Option<Vec<Box<dyn Driver>>>, options: &Options) -> Outcome {
        let worth_using = (self.plan.wiring.ports() / PORTS_PER_THREAD).max(1);
        self.plan.threads = options.threads.map_or_else(|| cores().min(worth_using), NonZeroUsize::get);
        let workloads = self.members.iter().filter_map(|member| member.workload.as_ref());
        let drivers: Drivers = program.into_iter().chain(workloads.map(|(workload, _)| workload.drivers())).collect();
        let payload: Option<u64> = self.members.iter().map(|member| Some(member.outline.payload?.0.max(1))).sum();
        let mut next_report = 0;
        let outcome = self.fabric.simulate(&self.plan, drivers, &mut |delivered| {
            if let Some((observer, payload)) = options.observer.zip(payload).filter(|_| delivered >= next_report) {
                next_report = delivered + payload.div_ceil(1000);
                observer(&Progress {
                    fabric: &self.scenario.name,
                    fraction: (delivered as f64 / payload as f64).min(1.0),
                });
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
        outcome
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

/// Drops the keys that have no value, and the tables that are left with none.
fn prune(table: &mut serde_json::Map<String, Value>) {
    table.values_mut().filter_map(Value::as_object_mut).for_each(prune);
    table.retain(|_, value| !value.is_null() && value.as_object().is_none_or(|table| !table.is_empty()));
}

/// `nodes` is as many as the workloads' files name.
fn resolve_pod(
    scenario: &Layered,
    Settings { seed, fidelity, pod, link, switch, .. }: &mut Settings,
    nodes: Option<u32>,
    warnings: &mut Vec<String>,
) -> Result<(Shape, Wiring), Invalid> {
    if *fidelity == Fidelity::Auto {
        *fidelity = Fidelity::Flit;
    }
    pod.fabric = Some(scenario.name.clone());
    Invalid::unless_within("link.rate", link.rate, BitRate::gbps(1)..=BitRate::gbps(100_000))?;
    if let Some(shared) = &scenario.shared_pod {
        pod.accelerators = Some(shared.accelerators(nodes)?);
    }
    let shape = pod.resolve(nodes, switch.radix(link.rate)?, warnings)?;
    let wiring = Wiring::new(&shape.links, shape.nodes, *seed)?;
    Ok((shape, wiring))
}

/// Each workload has addresses and phases of its own. Also gives the ends of both.
fn place(members: &[Member]) -> Result<(Vec<Placement>, u64, usize), Invalid> {
    let (mut places, mut end, mut phases) = (Vec::new(), 0u64, 0);
    for Member { outline, .. } in members {
        // On a boundary of any window that a fabric caches.
        let start = end.next_multiple_of(1 << 20);
        end = start + outline.extent;
        if !places.is_empty() && end > ADDRESS_SPACE {
            return Err(Invalid::new(
                "mix",
                "the workloads' addresses add up to more than 64 PiB",
                "use smaller workloads",
            ));
        }
        places.push(Placement { addresses: start..end, first_phase: phases as u8 });
        phases += outline.all_phases();
    }
    Ok((places, end, phases))
}

fn resolve_fabric(
    scenario: &Layered,
    settings: &mut Settings,
    (shape, mut wiring): (&Shape, Wiring),
    members: &[Member],
    warnings: &mut Vec<String>,
) -> Result<(Prepared, Plan), Invalid> {
    let Settings { seed, fidelity, link, switch, endpoint, .. } = settings;
    let (outlines, (workloads, extent, phases)) = (|| members.iter().map(|member| &member.outline), place(members)?);
    let (doorbell, engines) = (extent.next_multiple_of(256), || outlines().flat_map(|outline| &outline.engines));
    let pod = Pod {
        nodes: shape.nodes,
        ports: (0..shape.nodes).map(|id| wiring.far_ends(id).len()).max().unwrap_or(0),
        alike_ports: wiring.alike_ports(),
        hops: wiring.hops(),
        transaction: outlines().map(|outline| outline.operation_size).fold(Bytes(256), Bytes::min),
        address_limit: doorbell + 256,
        wire: *fidelity == Fidelity::Wire,
        program: members.iter().any(|member| member.workload.is_none()),
        mixes_engines: engines().any(|&engine| engine == Engine::Copy)
            && engines().any(|&engine| engine != Engine::Copy),
    };
    let (seed, mut hardware) = (*seed, Hardware::resolve(link, switch, endpoint, pod)?);
    settings.program.resolve(pod.program)?;
    let fabric = (scenario.protocol.prepare)(settings, &hardware, warnings)?;

    let (profile, name) = (fabric.profile.spread(hardware.spreading), scenario.protocol.name);
    check_dies(&hardware, &profile, name)?;
    let tags = profile.tags_per_port();
    if hardware.outstanding > tags && scenario.is_set("endpoint.outstanding") {
        let cause = format!("{} is more than the tags of {name} can name", hardware.outstanding);
        return Err(Invalid::new("endpoint.outstanding", cause, format!("choose {tags} or fewer")));
    }
    hardware.outstanding = hardware.outstanding.min(tags);
    settings.endpoint.outstanding = Some(hardware.outstanding);
    settings.endpoint.spreading = hardware.spreading.filter(|_| pod.ports * profile.gang > 1 || pod.hops > 1);
    settings.link.fec = Some(profile.coding.fec).filter(|&fec| fec != Fec::Pcie);
    if profile.gang > 1 {
        wiring = Wiring::new(&shape.links.clone().ganged(profile.gang), shape.nodes, seed)?;
    }
    let plan = Plan {
        wiring: Arc::new(wiring),
        doorbell,
        codeword_loss: profile.coding.fec.loss(hardware.ber),
        hardware,
        profile,
        workloads,
        seed,
        phases,
        signal_delay: outlines().filter_map(|outline| outline.signal_delay).min(),
        threads: 1,
        tapped: false,
    };
    if outlines().any(|outline| outline.signal_delay.is_some_and(|delay| Some(delay) != plan.signal_delay)) {
        let remedy = "give every trace of the mix the same";
        return Err(Invalid::new("workload.signal_delay", "a pod has only one delay for triggers", remedy));
    }
    Ok((fabric, plan))
}

/// The ports of one stack are on one die.
fn check_dies(hardware: &Hardware, profile: &Profile, name: &str) -> Result<(), Invalid> {
    let (dies, ports, width) = (hardware.die_delays.len(), hardware.pod.ports, profile.ports_per_stack);
    if dies * width > ports {
        let stacks = if width > 1 { format!(", which {name} puts in stacks of {width}") } else { String::new() };
        let cause = format!("{dies} IO dies cannot share {ports} ports{stacks}");
        return Err(Invalid::new("endpoint.die_delays", cause, "list fewer dies, or raise `pod.ports`"));
    }
    Ok(())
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
