//! One load, store or atomic, followed out and back through a real `wire` run.

use std::num::NonZeroUsize;
use std::ops::Range;

use serde::Serialize;

use super::experiment::Experiment;
use super::{Figures, Options};
use crate::program::{Addressing, Launch, Surroundings, Trail, probe};
use crate::scenario::{Error, Fidelity, Scenario};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{EndpointId, Engine, Op, Operator};
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::anatomy::{Coded, Layer, Stages, as_hex};
use flitwise_simulator::pod::{Hop, Journey, Plan};

/// The keys of `[workload]` that say what to follow.
const KEYS: [&str; 4] = ["workload.op", "workload.operator", "workload.size", "workload.address"];

/// The way of one access, step by step. It prints as text.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    format: u32,
    pub(crate) fabric: String,
    pub(crate) access: String,
    pub(crate) latency_ns: f64,
    pub(crate) steps: Vec<Step>,
    warnings: Vec<String>,
    problems: Vec<String>,
}

/// These types are the JSON format, field for field.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// An accelerator, a switch or a link.
    pub place: String,
    pub what: String,
    pub start_ns: f64,
    pub duration_ns: f64,
    /// Of a step of translation.
    pub addresses: Vec<Address>,
    /// Of a step on the line.
    pub packets: Vec<Packet>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Address {
    pub name: &'static str,
    pub value: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Packet {
    #[serde(serialize_with = "as_hex")]
    pub bytes: Vec<u8>,
    pub layers: Vec<Layer>,
    /// As if it started a group of codewords, if its physical layer is public.
    pub coded: Option<Coded>,
}

impl Explanation {
    /// What the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why the run cannot be trusted. Empty for a good run.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Follows one access from accelerator 0 to the last node that it reaches, on the fabric that the scenario names.
///
/// The access is a load of 64 B unless `workload.op`, `operator`, `size` or `address` say otherwise.
///
/// ```
/// let load = flitwise::explain(&Default::default())?;
/// assert!(load.to_string().contains("codeword"));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn explain(scenario: &Scenario) -> Result<Explanation, Error> {
    Ok(follow(scenario, None)?.0)
}

/// The same, with errors that the FEC cannot correct on the request's first link, so that it must be sent again.
///
/// ```
/// let [plain, replayed] = [flitwise::explain(&Default::default())?, flitwise::explain_replay(&Default::default())?];
/// assert!(replayed.to_json()["latency_ns"].as_f64() > plain.to_json()["latency_ns"].as_f64());
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn explain_replay(scenario: &Scenario) -> Result<Explanation, Error> {
    match follow(scenario, None)? {
        (_, Some(spoilt)) => Ok(follow(scenario, Some(spoilt))?.0),
        (broken, None) => Ok(broken),
    }
}

/// The first link that a request crosses, and when its packets start.
struct Departure {
    port: usize,
    times: Range<Time>,
}

fn follow(scenario: &Scenario, spoilt: Option<Departure>) -> Result<(Explanation, Option<Departure>), Error> {
    let given = scenario.layered(None)?;
    let is_ignored = |key: &&str| key.starts_with("mix.") || key.starts_with("workload.") && !KEYS.contains(key);
    let mut ignored: Vec<&str> = given.own_keys().filter(is_ignored).collect();
    let (settings, workload) = (given.settings(), given.settings().workload);
    ignored.extend((settings.link.ber != 0.0).then_some("link.ber"));
    let others = [("fault.", "fault"), ("vendor.", "vendor"), ("management.virtual_pods", "management.virtual_pods")];
    ignored.extend(others.iter().filter(|(start, _)| scenario.has(start)).map(|(_, name)| name));
    let alone =
        others.iter().fold(scenario.without("workload.").without("mix."), |alone, (start, _)| alone.without(start));
    let mut alone = alone.layered(None)?;
    if let Some(Departure { port, times }) = &spoilt {
        let [at, until] = [times.start, times.end].map(|time| format!("{}ps", time.0).into());
        let burst = [
            ("kind", "error-burst".into()),
            ("accelerator", 0.into()),
            ("port", (*port as i64).into()),
            ("at", at),
            ("until", until),
        ];
        burst
            .into_iter()
            .chain([("ber", 0.1.into())])
            .for_each(|(key, value)| alone.force(&format!("fault.1.{key}"), value));
    }
    ignored.extend(matches!(given.settings().fidelity, Fidelity::Flit | Fidelity::Flow).then_some("fidelity"));
    alone.force("fidelity", "wire".into());
    alone.force("link.ber", 0.0.into());
    let mut experiment = Experiment::for_program(alone)?;

    let (op, operator) = (workload.op.unwrap_or(Op::Read), workload.operator.unwrap_or_default());
    let is_atomic = matches!(op, Op::Atomic | Op::AtomicNoReturn);
    ignored.extend((workload.operator.is_some() && !is_atomic).then_some("workload.operator"));
    let (address, size) =
        (workload.address.unwrap_or_default().0, workload.size.unwrap_or(Bytes(if is_atomic { 8 } else { 64 })));
    check(&experiment.plan, op, address, size).map_err(|error| given.locate(error))?;
    let (pod, reaches) = experiment.surroundings();
    let no_route = Invalid::new("pod.links", "accelerator 0 has no route to any other", "link it to one");
    let target = reaches[0]
        .iter()
        .rposition(|&reached| reached)
        .filter(|&target| target > 0)
        .ok_or_else(|| given.locate(no_route))? as EndpointId;

    // With a cache, a load would fetch whole lines.
    ignored.extend(pod.cache.map(|_| "ethlink.cache"));
    let pod = Surroundings { posts: false, cache: None, ..pod };
    let (launch, drivers) =
        Launch::new(pod, reaches, |pe| probe(pe, (op, operator), target, address..address + size.0));
    experiment.plan.tapped = Some(spoilt.as_ref().map_or(Time::ZERO, |spoilt| spoilt.times.end));
    let mut outcome = experiment.simulate(Some(drivers), &Options::default().threads(NonZeroUsize::MIN));
    let (journey, end) = (outcome.journey.take(), outcome.end);
    if spoilt.is_some() && outcome.phases.iter().any(|phase| phase.failed() > 0) {
        let cause = format!("without it {} sends nothing again, and the access times out", given.protocol.title);
        return Err(given.locate(Invalid::new("ethernet.llr", cause, "turn it on to see a replay")));
    }
    let departure = journey.as_ref().and_then(|(journey, _)| journey.hops.first()).map(|hop| Departure {
        port: hop.port / experiment.plan.capabilities.links_per_port,
        times: hop.starts..hop.last_starts + Picos(1),
    });
    let Figures { fabric, mut warnings, mut problems, .. } = Figures::new(&experiment, outcome);
    if !ignored.is_empty() {
        warnings.push(format!(
            "`explain` follows one access on an idle pod without errors, and ignores `{}`",
            ignored.join("`, `")
        ));
    }
    if experiment.plan.capabilities.posting.is_some() && !op.returns_data() {
        warnings.push(
            "this write asks to be confirmed; one of a program is posted, and its next fence sends a flush".into(),
        );
    }
    let trail = launch.results().into_iter().next().and_then(|(_, pointer)| launch.trail(0, pointer.ok()?));
    let mut steps = Steps { steps: Vec::new(), now: Time::ZERO, first_try: spoilt.map(|spoilt| spoilt.times.start) };
    if let Some(((journey, stages), trail)) = journey.zip(trail) {
        steps.follow(journey, &stages, &experiment.plan, (trail, pod.addressing));
    }
    if steps.now != end && problems.is_empty() {
        problems.push(format!(
            "the steps add up to {}, and the access took {}",
            steps.now.since_start(),
            end.since_start()
        ));
    }
    let access = format!("{} from accelerator 0 to accelerator {target}", describe(op, operator, size));
    let explanation = Explanation {
        format: 1,
        fabric,
        access,
        latency_ns: end.since_start().as_nanos(),
        steps: steps.steps,
        warnings,
        problems,
    };
    Ok((explanation, departure))
}

/// The access must be one transaction.
fn check(plan: &Plan, op: Op, address: u64, size: Bytes) -> Result<(), Invalid> {
    Invalid::unless_within("workload.address", Bytes(address), Bytes(0)..=Bytes(1 << 36))?;
    let most = plan.capabilities.segmentation[Engine::Cores as usize].first(address, size.0.clamp(1, 4096));
    match op {
        Op::Atomic | Op::AtomicNoReturn if ![1, 2, 4, 8].contains(&size.0) => {
            Err(Invalid::new("workload.size", format!("`explain` has no atomic of {size}"), "choose 1B, 2B, 4B or 8B"))
        }
        Op::Atomic | Op::AtomicNoReturn if !address.is_multiple_of(size.0) => {
            Err(Invalid::new("workload.address", "an atomic must be aligned", format!("choose a multiple of {size}")))
        }
        Op::Message | Op::WriteImmediate => Err(Invalid::new(
            "workload.op",
            "`explain` follows a load, a store or an atomic",
            "choose \"read\", \"write\" or \"atomic\"",
        )),
        _ if most != size.0 => {
            let cause =
                format!("`explain` follows one transaction, and {size} at this address is not one on this fabric");
            Err(Invalid::new("workload.size", cause, format!("choose from 1B to {}", Bytes(most))))
        }
        _ => Ok(()),
    }
}

fn describe(op: Op, operator: Operator, size: Bytes) -> String {
    match op {
        Op::Read => format!("a load of {size}"),
        Op::Write => format!("a store of {size}"),
        Op::Atomic => format!("an atomic {} of {size}", operator.name()),
        _ => format!("an atomic {} of {size} without return", operator.name()),
    }
}

struct Steps {
    steps: Vec<Step>,
    now: Time,
    /// When the request left, if that was in vain and is yet to be told.
    first_try: Option<Time>,
}

impl Steps {
    fn push(&mut self, place: &str, what: &str, duration: Picos) -> &mut Step {
        let (start_ns, duration_ns) = (self.now.since_start().as_nanos(), duration.as_nanos());
        self.now += duration;
        let (addresses, packets) = Default::default();
        self.steps.push_mut(Step { place: place.into(), what: what.into(), start_ns, duration_ns, addresses, packets })
    }

    /// Leaves out those that take no time.
    fn delays(&mut self, place: &str, delays: &[(&str, Picos)]) {
        delays
            .iter()
            .filter(|(_, delay)| *delay > Picos(0))
            .for_each(|(what, delay)| _ = self.push(place, what, *delay));
    }

    /// From now until `time`, less some delays that are yet to be told.
    fn left_until(&self, time: Time, delays: &[&[(&str, Picos)]]) -> Picos {
        Picos(time.0.saturating_sub(delays.concat().into_iter().fold(self.now, |now, (_, delay)| now + delay).0))
    }

    fn follow(
        &mut self,
        Journey { hops, answered }: Journey,
        stages: &Stages,
        plan: &Plan,
        (trail, addressing): (Trail, Addressing),
    ) {
        let Trail { virtual_address, network_address, offset, system_address } = trail;
        let hex = |addresses: &[(&'static str, u64)]| {
            addresses.iter().map(|&(name, value)| Address { name, value: format!("{value:#x}") }).collect()
        };
        let what = "the MMU finds a network address: 10 bits of accelerator, 42 of offset";
        self.push("accelerator 0", what, Picos(0)).addresses =
            hex(&[("virtual address", virtual_address), ("network address", network_address), ("offset", offset)]);
        let mut has_turned = false;
        for hop in hops {
            let (to, at_accelerator) = (hop.to.name.clone(), hop.to.die_delay.is_some());
            self.cross(hop, stages, plan);
            if at_accelerator && !std::mem::replace(&mut has_turned, true) {
                let what = match addressing {
                    Addressing::Translated => "the link MMU checks that this source may, and maps the offset",
                    Addressing::Flat => "addressing is flat: the offset is the system address, and nothing is checked",
                };
                self.push(&to, what, Picos(0)).addresses =
                    hex(&[("offset", offset), ("system address", system_address)]);
                let what = "on-chip network, translation and memory, for both ends (`endpoint.latency`)";
                self.push(&to, what, plan.hardware.endpoint_latency);
                self.delays(
                    &to,
                    &[("memory moves its bytes (`endpoint.memory_bandwidth`)", self.left_until(answered, &[]))],
                );
            }
        }
    }

    fn cross(&mut self, Hop { from, port, to, starts, ends, packets, .. }: Hop, stages: &Stages, plan: &Plan) {
        let cipher = plan.capabilities.cipher_delay;
        match from.die_delay {
            Some(delay) => {
                self.delays(&from.name, &[("to its IO die (`endpoint.die_delays`)", delay - cipher)]);
                self.delays(&from.name, &[("it is encrypted (`ualink.cipher_latency`)", cipher)]);
                self.delays(&from.name, &stages.sending);
            }
            None => self.delays(
                &from.name,
                &[("routing and crossbar: `switch.latency` less its PHYs", plan.capabilities.core_delay)],
            ),
        }
        let what = if from.die_delay.is_some() { stages.before_line } else { "it waits for the line" };
        self.delays(&from.name, &[(what, self.left_until(self.first_try.unwrap_or(starts), &[]))]);
        if self.first_try.take().is_some() {
            let what = "it is sent, and meets more errors than the FEC can correct; the loss is noticed, and the sender goes back";
            self.push(&from.name, what, self.left_until(starts, &[]));
        }

        let (link, cable) =
            (format!("{}, port {port}, to {}", from.name, to.name), [("the cable", plan.hardware.propagation)]);
        let receiving = if to.die_delay.is_some() { &stages.receiving[..] } else { &[] };
        let packets = packets.into_iter().map(|(bytes, layers, coded)| Packet { bytes, layers, coded }).collect();
        let on_line = self.left_until(ends, &[&cable, &stages.link, receiving]);
        let what = if on_line > Picos(0) {
            stages.on_line
        } else {
            "it starts on the line: a cut-through switch does not wait for its end"
        };
        self.push(&link, what, on_line).packets = packets;
        self.delays(&link, &cable);
        self.delays(&link, &stages.link);
        self.delays(&to.name, receiving);
        if let Some(delay) = to.die_delay {
            self.delays(&to.name, &[("it is decrypted (`ualink.cipher_latency`)", cipher)]);
            self.delays(&to.name, &[("from its IO die (`endpoint.die_delays`)", delay - cipher)]);
        }
    }
}
