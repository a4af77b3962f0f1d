//! Describes a pod's links and its fabric to the planner of collectives.
//!
//! Workloads are planned before the fabric is configured, since some of the fabric's defaults follow from them. What a
//! library needs to know of the fabric does not, so it is read from a configuration for ordinary traffic.

use std::collections::BTreeMap;

use flitwise_base::config::Resolver;
use flitwise_base::topology::{LinkId, Network, NodeId, PortId, SwitchId, Vertex};
use flitwise_base::transaction::{Access, ENGINES, Engine, Op};
use flitwise_base::units::{BitRate, Bytes, Picos};
use flitwise_protocol::hardware::{endpoint, switch};
use flitwise_protocol::{LoadBalancing, PodInfo, Reach, Segmentation};
use flitwise_simulator::pod::{FaultKind, PortConfig, fault};
use flitwise_workload::{Geometry, Links, PodLinks, Transport, TrunkChoice};

use super::hardware::PortBuilder;
use super::pod::WiredPod;
use crate::scenario::FabricScenario;

/// This many addresses, each in another page, show whether the trunk that an access takes depends on its address.
const ADDRESS_SAMPLES: u64 = 8;
const ADDRESS_SPACING: u64 = 1 << 20;

/// The figures of one class of link.
#[derive(Clone, Copy)]
struct ClassFigures {
    /// The links that make up one port. Their latency leaves out the switches at their ends.
    links: Links,
    core_delay: Picos,
}

/// Describes the pod as it is at the start of the run, with the `faults` that then hold and never end.
pub fn describe(scenario: &FabricScenario, resolver: &Resolver, pod: &WiredPod, faults: &[Resolver]) -> PodLinks {
    let network = &*pod.wiring.network;
    let configs = configure_fabric(scenario, resolver, pod);
    let classes: Vec<ClassFigures> = match &configs {
        Some(configs) => configs.iter().map(class_figures).collect(),
        None => {
            let links = network.classes().iter().map(|class| Links { count: 1, rate: class.rate, latency: Picos(0) });
            links.map(|links| ClassFigures { links, core_delay: Picos(0) }).collect()
        }
    };
    let reduction_latency = resolver.clone().get(&switch::REDUCTION_LATENCY).unwrap_or_default();
    let reduction_buffer = resolver.peek(&switch::REDUCTION_BUFFER);
    let transports = match &configs {
        Some(configs) => configs[0]
            .capabilities
            .segmentation
            .map(|engine| transport(&configs[0], &engine, reduction_latency, reduction_buffer)),
        // The scenario is refused once its workloads are built.
        None => [Transport::IDEAL; ENGINES],
    };

    let widths = lasting_widths(network, faults);
    let port_links = |port: PortId| {
        let ClassFigures { links, core_delay } = classes[network.class_at(port).index()];
        let width = widths.get(&network.link_at(port)).copied().unwrap_or(1.0);
        let switches = [port, network.far(port)].iter().filter(|end| end.vertex.switch().is_some()).count();
        let latency = links.latency + Picos(core_delay.0 * switches as u64 / 2);
        (width > 0.0).then_some(Links { rate: BitRate((links.rate.0 as f64 * width) as u64), latency, ..links })
    };
    let is_pinned = resolver.peek(&endpoint::SPREADING) == Some(LoadBalancing::Destination);
    let has_several_links =
        |node: NodeId| network.ports_of(node).filter_map(port_links).map(|links| links.count).sum::<u32>() > 1;
    let is_pinned = is_pinned && network.nodes().any(has_several_links);
    let geometry =
        Geometry::of_network(network, &port_links, is_pinned, transports[Engine::Cores as usize].trunk_choice);
    PodLinks { geometry, transports, ports: network.port_count(NodeId(0)) as u32 }
}

/// Says whether the fabric makes some ports of more links than others, as NVLink does if their rates differ.
pub fn has_unequal_ports(scenario: &FabricScenario, resolver: &Resolver, pod: &WiredPod) -> bool {
    if pod.wiring.network.classes().len() == 1 {
        return false;
    }
    let configs = configure_fabric(scenario, resolver, pod).unwrap_or_default();
    configs.iter().any(|config| config.capabilities.links_per_port != configs[0].capabilities.links_per_port)
}

/// Configures the fabric for each class of link, without recording any key. Returns `None` if its keys are wrong.
fn configure_fabric(scenario: &FabricScenario, resolver: &Resolver, pod: &WiredPod) -> Option<Vec<PortConfig>> {
    let network = &*pod.wiring.network;
    let info = PodInfo {
        nodes: pod.shape.nodes,
        ports: network.nodes().map(|node| network.port_count(node)).max().unwrap_or(0),
        interchangeable_ports: network.interchangeable_ports(),
        hops: network.max_switches(),
        transaction: Bytes(256),
        address_limit: 0,
        wire: false,
        program: false,
        mixes_engines: false,
        registers: false,
        in_network: false,
        faults: false,
        recovery_delay: None,
    };
    let builder = PortBuilder { protocol: &scenario.protocol, pod: info, network, retrains: false };
    Some(builder.build(&mut resolver.clone(), false).ok()?.configs)
}

fn class_figures(config: &PortConfig) -> ClassFigures {
    let count = config.capabilities.links_per_port as u32;
    let links = Links {
        count,
        rate: BitRate(config.hardware.rate.0 / u64::from(count)),
        latency: config.stages().totals().link + config.hardware.propagation,
    };
    ClassFigures { links, core_delay: config.capabilities.core_delay }
}

/// Describes how the fabric carries the operations of the engine that has this `segmentation`.
/// `reduction_buffer` is `None` if it has its default size, which limits nothing.
fn transport(
    config: &PortConfig,
    segmentation: &Segmentation,
    reduction_latency: Picos,
    reduction_buffer: Option<Bytes>,
) -> Transport {
    let PortConfig { hardware, capabilities, .. } = config;
    let stages = config.stages().totals();
    let die_delay = hardware.die_delays.iter().copied().max().unwrap_or_default();
    let links_per_port = capabilities.links_per_port as f64;
    let keeps_order = segmentation.order.reach == Reach::All;
    Transport {
        stack_latency: stages.sending + stages.receiving + die_delay * 2,
        memory_latency: hardware.endpoint_latency,
        reduction_latency,
        reduction_buffer: reduction_buffer.map_or(f64::INFINITY, |bytes| bytes.0 as f64 / links_per_port),
        memory_bandwidth: hardware.memory_bandwidth,
        transaction_bytes: segmentation.block,
        outstanding: f64::from(hardware.outstanding) / links_per_port,
        outstanding_bytes: hardware.outstanding_bytes.0 as f64 / links_per_port,
        max_ordered_links: if keeps_order { capabilities.ports_per_stack as u32 } else { 0 },
        trunk_choice: trunk_choice(config),
    }
}

fn trunk_choice(config: &PortConfig) -> TrunkChoice {
    let labels_at = |address| config.fabric.flow_labels(&Access::new(Op::Write, 0, 1, 0, address, 0));
    let Some(first) = labels_at(0) else { return TrunkChoice::Destination };
    let depends_on_address = (1..ADDRESS_SAMPLES).any(|sample| labels_at(sample * ADDRESS_SPACING) != Some(first));
    if depends_on_address { TrunkChoice::Spread } else { TrunkChoice::Hash }
}

/// Returns the share of its rate that each link keeps, if a fault narrows it or takes it down for the whole run. A
/// fault with wrong keys is left out, since it is refused later.
fn lasting_widths(network: &Network, faults: &[Resolver]) -> BTreeMap<LinkId, f64> {
    use fault::keys::{ACCELERATOR, AT, KIND, PORT, SWITCH, UNTIL, WIDTH};
    let mut widths = BTreeMap::new();
    for keys in faults {
        let is_lasting = keys.peek(&AT).is_none_or(|at| at == Picos(0)) && !keys.is_given(&UNTIL);
        let kind = keys.peek(&KIND);
        let width = match kind {
            Some(FaultKind::LinkDown | FaultKind::DeadSwitch) if is_lasting => 0.0,
            Some(FaultKind::ReducedWidth) if is_lasting => keys.clone().get(&WIDTH).unwrap_or(1.0),
            _ => continue,
        };
        let switch = keys.peek(&SWITCH).map(|number| Vertex::from(SwitchId(number)));
        let accelerator = keys.peek(&ACCELERATOR).map(|id| Vertex::from(NodeId::from(id)));
        let Some(device) = switch.or(accelerator).filter(|&device| network.contains(device)) else { continue };
        let number = keys.peek(&PORT).unwrap_or(0);
        for port in network.ports_of(device) {
            if kind == Some(FaultKind::DeadSwitch) || port.number == number {
                let narrowest = widths.entry(network.link_at(port)).or_insert(1.0);
                *narrowest = f64::min(*narrowest, width);
            }
        }
    }
    widths
}
