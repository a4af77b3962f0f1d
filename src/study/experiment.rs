//! A scenario made ready to run on one fabric.

mod ground;
mod hazards;
mod member;
mod resolve;

use std::num::NonZeroUsize;
use std::sync::Arc;

pub use ground::Ground;
use hazards::Hazards;
pub use member::Member;
use member::Site;
pub use resolve::{check_routes, place};
use serde_json::{Value, json};

use super::{Figures, Options, Run, cores};
use crate::program;
use crate::scenario::{Error, Fidelity, Layered, Settings, check_outputs, title};
use flitwise_base::support::{Inputs, Invalid};
use flitwise_base::transaction::{Driver, Engine};
use flitwise_protocol::LoadBalancing;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::{Drivers, DynFabric, FaultKind, Outcome, Phase, Plan, Shape};
use flitwise_simulator::simulation::Simulation;
use flitwise_workload::Source;

/// Below this many ports for each thread, threads spend more time waiting for one another than they save.
const PORTS_PER_THREAD: usize = 32;

/// The operations that a timeline shows.
const MAX_FOLLOWED: usize = 4096;

/// Beyond this payload, `auto` is `flow`.
pub const MAX_AT_FLIT: u64 = 5_000_000_000;

pub struct Experiment {
    pub scenario: Layered,
    /// With their defaults filled in.
    pub settings: Settings,
    pub shape: Shape,
    pub ground: Ground,
    pub hazards: Hazards,
    /// Any program comes first.
    pub members: Vec<Member>,
    pub fabric: DynFabric,
    pub plan: Plan,
    /// What its result takes for granted, beyond the values of its keys. Unlike a warning, it asks nothing of the user.
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
    /// What an observer of its progress is told that it is.
    pub stage: String,
}

/// The workloads of a scenario, with their files read. Each has its name if it is from `[mix]`.
pub struct Sources(Vec<(Option<String>, Source)>);

impl Sources {
    pub fn open(scenario: &Layered, program: bool) -> Result<Self, Error> {
        let mut inputs = scenario.inputs.clone();
        let sources = Self::read(scenario, program, &mut inputs);
        check_outputs(&inputs)?;
        sources
    }

    /// Reads the workloads' files, and adds them to `inputs` even if one is refused.
    pub fn read(scenario: &Layered, program: bool, inputs: &mut Inputs) -> Result<Self, Error> {
        let mut sources = Vec::new();
        for (name, settings) in scenario.workloads(program) {
            let source = Source::open(&settings, inputs).map_err(|error| scenario.locate_in(name, error));
            sources.push(source.map(|source| (name.map(Into::into), source)));
        }
        sources.into_iter().collect::<Result<_, _>>().map(Self)
    }
}

impl Experiment {
    pub fn new(scenario: Layered) -> Result<Self, Error> {
        let sources = Sources::open(&scenario, false)?;
        Self::with(scenario, &sources, false)
    }

    /// The scenario's workloads run beside the program.
    pub fn for_program(scenario: Layered) -> Result<Self, Error> {
        let sources = Sources::open(&scenario, true)?;
        Self::with(scenario, &sources, true)
    }

    /// The pod, then the workloads, then the fabric: each one's defaults follow from those before it.
    pub fn with(scenario: Layered, Sources(sources): &Sources, program: bool) -> Result<Self, Error> {
        let (mut settings, mut warnings) = (scenario.settings(), Vec::new());
        let nodes = sources.iter().filter_map(|(_, source)| source.nodes()).max();
        let (shape, wiring) =
            resolve::pod(&scenario, &mut settings, nodes, &mut warnings).map_err(|error| scenario.locate(error))?;

        let locate = |error| scenario.locate(error);
        let mut hazards = Hazards::new(&scenario, &settings, &wiring).map_err(locate)?;
        let ground = Ground::new(&scenario, &mut settings, (&shape, &wiring), &hazards).map_err(locate)?;
        let site = Site { settings: &settings, shape: &shape, wiring: &wiring, ground: &ground, hazards: &hazards };
        let mut members = Vec::from_iter(program.then(|| Member { name: None, info: program::info(), workload: None }));
        for (name, source) in sources.iter().map(|(name, source)| (name.as_deref(), source)) {
            members.push(
                Member::new(name, source, &site, &mut warnings).map_err(|error| scenario.locate_in(name, error))?,
            );
        }
        let plain = members.iter().filter(|member| member.name.is_none()).find_map(|member| member.workload.as_ref());
        settings.workload = plain.map(|(_, used)| used.clone()).unwrap_or_default();

        resolve::fidelity(&mut settings, &members, &hazards, &mut warnings).map_err(locate)?;
        ground.review(&mut settings, &members, &mut warnings);
        let mut assumptions = ground.assumptions(&members);
        assumptions.extend(shape.oversized.clone().filter(|_| settings.switch.radix.is_none()));
        let resolved = resolve::fabric(&scenario, &mut settings, (&shape, wiring), (&members, &hazards), &mut warnings);
        let (fabric, mut plan) = resolved.map_err(locate)?;
        hazards.arm(&scenario, &mut settings, (&fabric, &mut plan), &mut warnings)?;
        assumptions.extend((scenario.protocol.assumptions)(&settings, &plan.hardware).into_iter().map(String::from));
        let (switches, chips) = (plan.wiring.network.switches().count(), shape.inventory.switch_chips);
        if switches != chips && hazards.faults.iter().any(|fault| fault.kind == Some(FaultKind::DeadSwitch)) {
            warnings.push(format!(
                "a dead switch is one of {switches}, which are built of {chips} chips; for a dead chip, name each switch on it"
            ));
        }
        let registers = members.iter().find(|member| member.info.engines.contains(&Engine::Management));
        if let Some(member) = registers.filter(|_| !plan.capabilities.has_registers) {
            let cause = format!("{} carries no accesses to registers", scenario.protocol.title);
            let error = Invalid::new("workload.engine", cause, "choose another engine, or eth-x");
            return Err(scenario.locate_in(member.name.as_deref(), error));
        }
        let stage = title(&scenario.name).into();
        let mut experiment =
            Self { scenario, settings, shape, ground, hazards, members, fabric, plan, assumptions, warnings, stage };

        experiment.warnings.extend(experiment.ignored_key_warnings());
        Ok(experiment)
    }

    /// Returns a warning for each key that the user has set and that has no effect. `warnings` includes these.
    pub fn ignored_key_warnings(&self) -> Vec<String> {
        let used = self.used();
        let mut warnings = Vec::new();
        for key in self.scenario.own_keys() {
            if used.pointer(&format!("/{}", key.replace('.', "/"))).is_none() {
                warnings.push(format!("`{key}` is ignored: it does not apply with the other settings"));
            }
        }
        warnings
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
            let mut faults = json!(self.hazards.faults);
            faults.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut).for_each(prune);
            tables.extend((!self.hazards.faults.is_empty()).then(|| ("fault".into(), faults)));
            for vendor in &self.hazards.vendors {
                let own = &mut tables.entry("vendor").or_insert(Value::Null)[&vendor.name];
                vendor.values().for_each(|(key, value)| {
                    *key.split('.').fold(&mut *own, |table, name| &mut table[name]) = json!(value)
                });
            }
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

    /// Its preset, or else its fabric.
    pub fn system(&self) -> &str {
        self.settings.pod.preset.as_ref().unwrap_or(&self.scenario.name)
    }

    pub fn adopt(&mut self, options: &Options) {
        let followed = options.timeline.then(|| (MAX_FOLLOWED / usize::from(self.shape.accelerators)).max(4));
        (self.plan.followed, self.plan.halt) = (self.plan.followed.or(followed), Arc::clone(&options.stop.0));
        let worth_using = (self.plan.wiring.ports() / PORTS_PER_THREAD).max(1);
        self.plan.threads = options.threads.map_or_else(|| cores().min(worth_using), NonZeroUsize::get);
    }

    /// `program` has the drivers of the program, if it was made for one.
    pub fn simulate(&mut self, program: Option<Vec<Box<dyn Driver>>>, options: &Options) -> Outcome {
        self.adopt(options);
        let workloads = self.members.iter().filter_map(|member| member.workload.as_ref());
        let drivers: Drivers = program.into_iter().chain(workloads.map(|(workload, _)| workload.drivers())).collect();
        let payload: Option<u64> = self.members.iter().map(|member| Some(member.info.payload?.0.max(1))).sum();
        let observe =
            &mut options.observing(&self.stage, |delivered| payload.map_or(0.0, |all| delivered as f64 / all as f64));
        let outcome = match self.settings.fidelity {
            Fidelity::Flow => {
                Simulation::new(&mut FlowModel::new(&self.fabric, &self.plan), &self.plan, drivers).finish(observe)
            }
            _ => Simulation::new(&self.fabric, &self.plan, drivers).finish(observe),
        };
        if self.tags_limited(&outcome)
            && self.hazards.vendors.is_empty()
            && !["endpoint.outstanding", "endpoint.outstanding_bytes"].iter().any(|key| self.scenario.is_set(key))
        {
            let (tags, name) = (self.plan.hardware.outstanding, self.scenario.protocol.title);
            let why = match tags == self.fabric.capabilities.tags_per_port() {
                true => format!("and the tags of one stack of {name} can name no more"),
                false => "which is a default".into(),
            };
            self.warnings.push(format!(
                "the result is limited by `endpoint.outstanding`: {tags} do not cover the round trip, {why}"
            ));
        }
        if self.synchronised(&outcome) && self.spreads_over_a_lone_gang() {
            let capabilities = &self.plan.capabilities;
            self.assumptions.push(format!(
                "a port is {} links, so ordering fences and signals must wait where on a port of one link they need not; \
                 with `link.rate` at {}, or with several ports, all fabrics have the same choice of paths",
                capabilities.links_per_port, capabilities.coding.rate
            ));
        }
        outcome
    }

    /// Whether some pair has only one port between them, and spreads its traffic over the several links that make it
    /// up.
    pub fn spreads_over_a_lone_gang(&self) -> bool {
        let Plan { wiring, capabilities, hardware, .. } = &self.plan;
        let has_lone_port =
            || (1..self.shape.nodes).any(|peer| wiring.paths(0, peer).count() == capabilities.links_per_port);
        capabilities.links_per_port > 1 && hardware.spreading != Some(LoadBalancing::Destination) && has_lone_port()
    }

    /// Whether there was any fence or flag.
    fn synchronised(&self, outcome: &Outcome) -> bool {
        self.members.iter().zip(&self.plan.workloads).any(|(Member { info, .. }, place)| {
            let own = &outcome.phases[place.first_phase.into()..][..info.all_phases()];
            own[info.counted_phases()..].iter().any(|phase| phase.issued > 0)
        })
    }

    /// By Little's law: even with the fastest round trip, the run's throughput needs nearly every tag.
    pub fn tags_limited(&self, outcome: &Outcome) -> bool {
        let (ports, hardware) = (outcome.sender_links / self.fabric.capabilities.links_per_port, &self.plan.hardware);
        // A tag is taken before the stack, and a round trip is timed from the port.
        let [sending, ..] = self.fabric.stages(hardware.propagation).totals();
        let held = outcome.fastest_round_trip.map(|own| own + sending + self.fabric.capabilities.cipher_delay);
        let round_trips = outcome.end.0 as f64 / held.unwrap_or_default().0 as f64;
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
