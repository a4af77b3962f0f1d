//! Checks the pod's and the fabric's settings against one another, and fills in their defaults.

use std::sync::Arc;

use super::{Hazards, MAX_AT_FLIT, Member};
use crate::scenario::{Fidelity, Layered, Settings};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::topology::Network;
use flitwise_base::transaction::Engine;
use flitwise_base::units::{BitRate, Bytes, Picos};
use flitwise_protocol::{Capabilities, Hardware, Pod, resolve_if};
use flitwise_simulator::pod::{Chip, DynFabric, FaultKind, Placement, Plan, Shape, Wiring};
use flitwise_workload::{ADDRESS_SPACE, Workload, WorkloadInfo};

/// What 1024 senders may send alone. With every overhead, it can still be counted in 64 bits.
const MAX_PAYLOAD: u64 = 1 << 62;

/// `nodes` is as many as the workloads' files name.
pub fn pod(
    scenario: &Layered,
    Settings { seed, pod, link, switch, .. }: &mut Settings,
    nodes: Option<u32>,
    warnings: &mut Vec<String>,
) -> Result<(Shape, Wiring), Invalid> {
    pod.fabric = Some(scenario.name.clone());
    Invalid::unless_within("link.rate", link.rate, BitRate::gbps(1)..=BitRate::gbps(100_000))?;
    if let Some(shared) = &scenario.shared_pod {
        pod.accelerators = Some(shared.accelerators(nodes)?);
    }
    let shape = pod.resolve(nodes, Chip::new(switch.radix(link.rate)?, link.rate))?;
    warnings.extend(shape.oversized.clone().filter(|_| switch.radix.is_some()));
    let wiring = Wiring::new(Arc::new(Network::new(&shape.links, *seed)?));
    Ok((shape, wiring))
}

pub fn fidelity(
    settings: &mut Settings,
    members: &[Member],
    hazards: &Hazards,
    warnings: &mut Vec<String>,
) -> Result<(), Invalid> {
    let has_program = members.iter().any(|member| member.workload.is_none());
    let payload = members.iter().map(|member| member.info.delivered().unwrap_or(0)).fold(0, u64::saturating_add);
    if settings.fidelity == Fidelity::Auto {
        let is_large = payload > MAX_AT_FLIT && !has_program;
        let obstacle = hazards.beyond_flow().filter(|_| is_large);
        settings.fidelity = if is_large && obstacle.is_none() { Fidelity::Flow } else { Fidelity::Flit };
        warnings.extend(obstacle.map(|what| format!("`flow` cannot model {what}, so this large run is at `flit`")));
    }
    if settings.fidelity != Fidelity::Flow {
        return Ok(());
    }
    if has_program {
        let cause = "`flow` has no transactions, so it can run no program and follow no access";
        return Err(Invalid::new("fidelity", cause, "choose \"flit\" or \"wire\""));
    }
    if let Some(what) = hazards.beyond_flow() {
        return Err(Invalid::new("fidelity", format!("`flow` cannot model {what}"), "choose \"flit\" or \"wire\""));
    }
    if settings.link.ber > 0.0 {
        warnings.push(
            "`flow` sees link errors only as the mean rate of its short probes; for replays and tails, use `flit`"
                .into(),
        );
    }
    Ok(())
}

/// Each workload has addresses and phases of its own. Also gives the ends of both.
pub fn place<'a>(infos: impl IntoIterator<Item = &'a WorkloadInfo>) -> Result<(Vec<Placement>, u64, usize), Invalid> {
    let (mut places, mut end, mut phases) = (Vec::new(), 0u64, 0);
    let mut payload = 0u64;
    for info in infos {
        payload += info.payload.map_or(0, |own| own.0);
        if payload > MAX_PAYLOAD {
            return Err(Invalid::new("mix", "the workloads add up to more than 4 EiB", "use smaller workloads"));
        }
        // On a boundary of any window that a fabric caches.
        let start = end.next_multiple_of(1 << 20);
        end = start + info.extent;
        if !places.is_empty() && end > ADDRESS_SPACE {
            return Err(Invalid::new(
                "mix",
                "the workloads' addresses add up to more than 64 PiB",
                "use smaller workloads",
            ));
        }
        let (synchronisation, groups) = (info.counted_phases() as u8, info.groups.clone());
        places.push(Placement { addresses: start..end, first_phase: phases as u8, synchronisation, groups });
        phases += info.all_phases();
    }
    Ok((places, end, phases))
}

pub fn fabric(
    scenario: &Layered,
    settings: &mut Settings,
    (shape, mut wiring): (&Shape, Wiring),
    (members, hazards): (&[Member], &Hazards),
    warnings: &mut Vec<String>,
) -> Result<(DynFabric, Plan), Invalid> {
    let Settings { seed, fidelity, switch, management, .. } = settings;
    let infos = || members.iter().map(|member| &member.info);
    let (workloads, extent, phases) = place(infos())?;
    let (doorbell, engines) = (extent.next_multiple_of(256), || infos().flat_map(|info| &info.engines));
    let pod = Pod {
        nodes: shape.nodes,
        ports: (0..shape.nodes).map(|id| wiring.far_ends(id).len()).max().unwrap_or(0),
        alike_ports: wiring.network.interchangeable_ports(),
        hops: wiring.hops(),
        transaction: infos().map(|info| info.operation_size).fold(Bytes(256), Bytes::min),
        address_limit: doorbell + 256,
        wire: *fidelity == Fidelity::Wire,
        program: members.iter().any(|member| member.workload.is_none()),
        mixes_engines: engines().any(|&engine| engine == Engine::Copy)
            && engines().any(|&engine| engine != Engine::Copy),
        registers: engines().any(|&engine| engine == Engine::Management),
        in_network: switch.in_network == Some(true),
        faults: !hazards.faults.is_empty() || hazards.pods.is_divided(),
        recovery_delay: management.recovery_delay()?,
    };
    let seed = *seed;
    settings.program.resolve(pod.program)?;
    let (fabric, hardware, mut capabilities) =
        hardware(scenario, settings, pod, scenario.is_set("endpoint.outstanding"), warnings)?;
    if pod.in_network && capabilities.ports_per_stack > 1 {
        let cause = format!(
            "a switch cannot end {} for a stack of {} ports, which lead to as many switches",
            scenario.protocol.title, capabilities.ports_per_stack
        );
        return Err(Invalid::new("switch.in_network", cause, "remove it, or give each port a stack of its own"));
    }
    let retrains = hazards.faults.iter().any(|fault| fault.kind == Some(FaultKind::ReducedWidth));
    let retrain_time = resolve_if(retrains, &mut settings.link.retrain_time, capabilities.recovery.retraining);
    capabilities.recovery.retraining = Invalid::unless_within(
        "link.retrain_time",
        retrain_time,
        Picos::from_nanos(10)..=Picos::from_micros(1_000_000),
    )?;
    let choices = pod.ports * capabilities.links_per_port
        / if capabilities.picks_port { capabilities.ports_per_stack } else { 1 };
    settings.endpoint.spreading = hardware.spreading.filter(|_| choices > 1 || pod.hops > 1);
    settings.link.fec = Some(capabilities.coding.fec).filter(|&fec| fec != Fec::Pcie);
    if capabilities.links_per_port > 1 {
        wiring =
            Wiring::new(Arc::new(Network::new(&shape.links.clone().multiplied(capabilities.links_per_port), seed)?));
    }
    let plan = Plan {
        wiring: Arc::new(wiring),
        doorbell,
        schedule: Arc::default(),
        timeout: None,
        vendors: Vec::new(),
        hardware,
        capabilities,
        workloads,
        seed,
        phases,
        signal_delay: infos().filter_map(|info| info.signal_delay).min(),
        threads: 1,
        max_window: None,
        tapped: None,
        followed: None,
        captured: Vec::new(),
        halt: Arc::default(),
    };
    if infos().any(|info| info.signal_delay.is_some_and(|delay| Some(delay) != plan.signal_delay)) {
        let remedy = "give every trace of the mix the same";
        return Err(Invalid::new("workload.signal_delay", "a pod has only one delay for triggers", remedy));
    }
    Ok((fabric, plan))
}

/// Of the whole pod, or of one vendor's accelerators.
pub fn hardware(
    scenario: &Layered,
    settings: &mut Settings,
    pod: Pod,
    tags_are_set: bool,
    warnings: &mut Vec<String>,
) -> Result<(DynFabric, Hardware, Capabilities), Invalid> {
    let mut hardware = Hardware::resolve(&mut settings.link, &mut settings.switch, &mut settings.endpoint, pod)?;
    let fabric = (scenario.protocol.prepare)(settings, &hardware, warnings)?;
    let name = scenario.protocol.title;
    let capabilities = fabric.capabilities.with_store_size(hardware.store_size).spread(hardware.spreading);
    check_dies(&hardware, &capabilities, name)?;
    let tags = capabilities.tags_per_port();
    if hardware.outstanding > tags && tags_are_set {
        let cause = format!("{} is more than the tags of {name} can name", hardware.outstanding);
        return Err(Invalid::new("endpoint.outstanding", cause, format!("choose {tags} or fewer")));
    }
    hardware.outstanding = hardware.outstanding.min(tags);
    settings.endpoint.outstanding = Some(hardware.outstanding);
    Ok((fabric, hardware, capabilities))
}

/// The ports of one stack are on one die.
fn check_dies(hardware: &Hardware, capabilities: &Capabilities, name: &str) -> Result<(), Invalid> {
    let (dies, ports, width) = (hardware.die_delays.len(), hardware.pod.ports, capabilities.ports_per_stack);
    if dies * width > ports {
        let stacks = if width > 1 { format!(", which {name} puts in stacks of {width}") } else { String::new() };
        let cause = format!("{dies} IO dies cannot share {ports} ports{stacks}");
        return Err(Invalid::new("endpoint.die_delays", cause, "list fewer dies, or raise `pod.ports`"));
    }
    Ok(())
}

pub fn check_routes(shape: &Shape, wiring: &Wiring, workload: &dyn Workload) -> Result<(), Invalid> {
    let senders = 0..if wiring.uniform { 0 } else { shape.accelerators };
    let mut pairs = senders.flat_map(|from| (0..shape.nodes).map(move |to| (from, to)));
    match pairs.find(|&(from, to)| !wiring.reaches(from, to) && workload.talks(from, to)) {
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
