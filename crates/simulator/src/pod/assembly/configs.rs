//! Derives the configuration of each component, and of each of its parts, from the setup of a run.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::topology::NodeId;
use flitwise_base::transaction::{EndpointId, Engine};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::anatomy::StageTotals;
use flitwise_protocol::{Hardware, Order, Reach};

use super::captures;
use crate::engine::Address;
use crate::pod::checker::{CheckerConfig, OrderPromise};
use crate::pod::config::pod::PortConfig;
use crate::pod::config::workloads::Placement;
use crate::pod::endpoint::completer::CompleterConfig;
use crate::pod::endpoint::originator::{EngineRoute, OriginatorConfig, SupportedOps, WorkloadRange};
use crate::pod::endpoint::outstanding::OutstandingConfig;
use crate::pod::endpoint::pipeline::PipelineConfig;
use crate::pod::endpoint::recovery::RecoveryConfig;
use crate::pod::endpoint::state::EndpointConfig;
use crate::pod::endpoint::watchdog::WatchdogConfig;
use crate::pod::observe::observer::{EndpointObserver, SwitchObserver};
use crate::pod::observe::recording::OperationSampler;
use crate::pod::observe::split::{LinkTiming, SplitterConfig, StackTiming};
use crate::pod::observe::tap::{Device, Tap, TapSite};
use crate::pod::observe::telemetry::PortHistory;
use crate::pod::setup::Setup;
use crate::pod::switch::crossbar::{CrossbarPath, CrossbarPort, StoreAndForward};
use crate::pod::switch::faults::FaultInjector;
use crate::pod::switch::port::SwitchPortParts;
use crate::pod::switch::reducer::{GroupRange, JobsConfig, ReducerConfig};
use crate::pod::wiring::{self, ComponentWiring, PortAddress};

/// How an accelerator treats copies beside its other accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CopyService {
    /// The workloads never run copies beside other accesses, so there is nothing to arbitrate.
    Unmixed,
    /// QoS is on: copies are a traffic class of their own.
    Separate,
    /// QoS is off: copies pass for the cores' accesses.
    Shared,
}

impl CopyService {
    fn of(hardware: &Hardware) -> Self {
        match hardware.qos {
            None => Self::Unmixed,
            Some(true) => Self::Separate,
            Some(false) => Self::Shared,
        }
    }
}

/// Returns the configuration of accelerator `id`.
pub fn endpoint(setup: Setup, id: EndpointId) -> EndpointConfig {
    let port = setup.pod.of_node(id);
    let PortConfig { hardware, capabilities, .. } = port;
    let pipelines = pipelines(setup, id);
    EndpointConfig {
        id,
        wiring: Arc::clone(&setup.pod.wiring),
        signal_delay: setup.workloads.signal_delay.unwrap_or_default(),
        ports_per_stack: capabilities.ports_per_stack,
        originator: originator(setup, id, &pipelines),
        completer: CompleterConfig {
            latency: hardware.endpoint_latency,
            memory_bandwidth: hardware.memory_bandwidth,
            has_memory: hardware.pod.wire,
            has_values: hardware.pod.wire || hardware.pod.program,
            refusal_status: capabilities.denied_status,
        },
        checker: checker(port),
        recovery: setup.faults.timeout_of(setup.pod, id).map(|timeout| recovery(setup, id, timeout)),
        observer: endpoint_observer(setup, id, &pipelines),
        pipelines,
    }
}

/// Returns the pipeline of each stack of accelerator `id`. The scenario's ports are divided evenly among the IO dies.
fn pipelines(setup: Setup, id: EndpointId) -> Vec<PipelineConfig> {
    let PortConfig { hardware, capabilities, .. } = setup.pod.of_node(id);
    let links = setup.pod.wiring.far_ends(id).len();
    let pipeline = |first_link: usize| {
        let first_link_of_port = first_link - first_link % capabilities.links_per_port;
        let die = first_link_of_port * hardware.die_delays.len() / links;
        PipelineConfig {
            delay: hardware.die_delays[die] + capabilities.cipher_delay,
            has_copy_queue: CopyService::of(hardware) == CopyService::Separate && !capabilities.has_copy_class,
        }
    };
    (0..links).step_by(capabilities.ports_per_stack).map(pipeline).collect()
}

fn originator(setup: Setup, id: EndpointId, pipelines: &[PipelineConfig]) -> OriginatorConfig {
    let PortConfig { hardware, capabilities, .. } = setup.pod.of_node(id);
    let copy_service = CopyService::of(hardware);
    let route = |engine: Engine| EngineRoute {
        segmentation: capabilities.segmentation[engine as usize],
        engine: if engine == Engine::Copy && copy_service == CopyService::Shared { Engine::Cores } else { engine },
        class: u8::from(engine == Engine::Copy && copy_service == CopyService::Separate),
    };
    let range = |workload: &Placement| WorkloadRange {
        addresses: workload.addresses.clone(),
        first_phase: workload.first_phase,
    };
    OriginatorConfig {
        id,
        wiring: Arc::clone(&setup.pod.wiring),
        ports_per_stack: capabilities.ports_per_stack,
        workloads: setup.workloads.placements.iter().map(range).collect(),
        routes: [Engine::Cores, Engine::Copy, Engine::Control, Engine::Management].map(route),
        supported_ops: SupportedOps {
            has_messages: capabilities.has_messages,
            swaps_return: capabilities.swaps_return,
        },
        posting: capabilities.posting,
        may_lose: setup.faults.handles_faults(),
        doorbell: setup.workloads.doorbell,
        has_values: hardware.pod.wire,
        unsupported_atomics: hardware.lacking_atomics,
        outstanding: OutstandingConfig {
            stacks: pipelines.len(),
            stacks_per_budget: capabilities.links_per_port,
            tags_per_stack: capabilities.tags,
            max_transactions: hardware.outstanding * capabilities.ports_per_stack as u32,
            max_bytes: hardware.outstanding_bytes.0 * capabilities.ports_per_stack as u64,
        },
        splitter: splitter(setup, id, pipelines),
    }
}

fn splitter(setup: Setup, id: EndpointId, pipelines: &[PipelineConfig]) -> SplitterConfig {
    let Setup { pod, faults, .. } = setup;
    let node = pod.of_node(id);
    let capabilities = &node.capabilities;
    let StageTotals { sending, receiving, .. } = node.stages().totals();
    let timing = |port: &PortConfig| {
        let phys_and_fec = port.stages().totals().link;
        LinkTiming { link_delay: phys_and_fec + port.hardware.propagation, core_delay: port.capabilities.core_delay }
    };
    let mut stacks = Vec::new();
    for (stack, pipeline) in pipelines.iter().enumerate() {
        let first_port = NodeId::from(id).port((stack * capabilities.ports_per_stack) as u16);
        stacks.push(StackTiming { die_delay: pipeline.delay, first_port });
    }
    let largest_block = capabilities.segmentation.iter().map(|segmentation| segmentation.block).max().unwrap_or(0);
    let longest_packet = capabilities.longest_packet.max(Bytes(largest_block));
    let serialisation = |port: &PortConfig| port.capabilities.coding.rate.time_to_send(longest_packet);
    let is_lossy = |port: &PortConfig| port.hardware.is_lossy(port.capabilities.coding.fec);
    SplitterConfig {
        sending,
        receiving,
        stacks,
        network: Arc::clone(&pod.wiring.network),
        link_classes: pod.classes().iter().map(timing).collect(),
        reducer_delay: pod.reducer_delay(),
        max_serialisation: pod.classes().iter().map(serialisation).max().unwrap_or_default() * faults.plan.slowdown,
        may_replay: faults.handles_faults() || pod.classes().iter().any(is_lossy),
        // A switch cannot cut through from a slow link to a fast one.
        cuts_through: capabilities.cuts_through && faults.plan.slowdown == 1 && !pod.has_unequal_rates(),
    }
}

fn checker(PortConfig { hardware, capabilities, .. }: &PortConfig) -> CheckerConfig {
    let segmentations = capabilities.segmentation;
    let mut promises =
        segmentations.map(|segmentation| OrderPromise { order: segmentation.order, line_bytes: segmentation.line });
    // Copies that pass for the cores' accesses cannot be told from them, so they weaken the cores' promise if they are
    // balanced over the ports in another way.
    let copies = promises[Engine::Copy as usize];
    let cores = &mut promises[Engine::Cores as usize];
    if CopyService::of(hardware) == CopyService::Shared && *cores != copies && copies.order.reach != Reach::All {
        cores.order = Order::NONE;
    }
    CheckerConfig {
        promises,
        has_posted_writes: capabilities.posting.is_some(),
        confirms_copies_apart: CopyService::of(hardware) == CopyService::Separate,
    }
}

fn recovery(setup: Setup, id: EndpointId, timeout: Picos) -> RecoveryConfig {
    let PortConfig { hardware, capabilities, .. } = setup.pod.of_node(id);
    RecoveryConfig {
        id,
        wiring: Arc::clone(&setup.pod.wiring),
        fault_plan: Arc::clone(&setup.faults.plan),
        ports_per_stack: capabilities.ports_per_stack,
        containment_mode: capabilities.recovery.containment,
        stack_picks_port: capabilities.picks_port,
        recovery_time: setup.pod.recovery_time(),
        watchdog: WatchdogConfig {
            timeout,
            timed_out_status: capabilities.recovery.timed_out,
            refused_status: capabilities.recovery.refused,
            max_tags: capabilities.tags as usize,
            confirms_copies_apart: CopyService::of(hardware) == CopyService::Separate,
        },
    }
}

fn endpoint_observer(setup: Setup, id: EndpointId, pipelines: &[PipelineConfig]) -> Option<Box<EndpointObserver>> {
    let address = setup.pod.wiring.address(id);
    let mut taps = Vec::new();
    if setup.options.journey_from.is_some() {
        for (stack, pipeline) in pipelines.iter().enumerate() {
            let device = Device { name: format!("accelerator {id}"), die_delay: Some(pipeline.delay) };
            taps.push(Tap::new(TapSite {
                address,
                device,
                first_port: stack * setup.pod.of_node(id).capabilities.ports_per_stack,
            }));
        }
    }
    let ports_with_history =
        if setup.options.traced_operations.is_some() { setup.pod.wiring.far_ends(id).len() } else { 0 };
    let observer = EndpointObserver {
        captures: captures::of_component(setup, address),
        taps,
        histories: vec![PortHistory::default(); ports_with_history],
        sampler: setup.options.traced_operations.map(|max_operations| OperationSampler::new(id, max_operations)),
    };
    observer.if_needed()
}

/// Returns the parts of the switch port at `address`. `reducer` is the address of its reducer, if it has one.
pub fn switch_port(
    setup: Setup,
    address: Address,
    wiring: &wiring::SwitchPortWiring,
    reducer: Option<Address>,
) -> SwitchPortParts {
    let port = PortAddress { address, port: 0 };
    let PortConfig { hardware, capabilities, .. } = setup.pod.at_address(port);
    let reducer = reducer.map(|to| CrossbarPath { to, delay: setup.pod.reducer_delay() });

    // Noise alone can make a port lose a posted write, which the port must then be able to report.
    let may_lose_posted_writes = setup.faults.handles_faults() && hardware.ber > 0.0 && capabilities.posting.is_some();
    let has_faults =
        setup.faults.plan.has_fault_on(port) || !setup.faults.plan.events(address).is_empty() || may_lose_posted_writes;

    let tap = setup.options.journey_from.map(|_| {
        let device = Device { name: format!("switch {}", wiring.switch.name), die_delay: None };
        Tap::new(TapSite { address, device, first_port: wiring.number.into() })
    });
    let capture = captures::of_component(setup, address).pop();
    let history = setup.options.traced_operations.map(|_| PortHistory::default());

    let store_and_forward = (capabilities.cuts_through && setup.pod.has_unequal_rates())
        .then(|| StoreAndForward { network: Arc::clone(&setup.pod.wiring.network), ingress_rate: hardware.rate });
    SwitchPortParts {
        crossbar: CrossbarPort::new(wiring.clone(), capabilities.core_delay, reducer, store_and_forward),
        faults: has_faults.then(|| Box::new(FaultInjector::new(address, Arc::clone(&setup.faults.plan)))),
        observer: SwitchObserver::new(setup.pod.wiring.identity(port), capture, tap, history),
    }
}

/// Returns the configuration of the reducer of each of `ports`, which maps a switch port to the accelerator that it
/// faces.
pub fn reducers(setup: Setup, ports: &BTreeMap<Address, EndpointId>) -> Vec<ReducerConfig> {
    let mut configs = Vec::new();
    for (&address, &accelerator) in ports {
        let ComponentWiring::SwitchPort(wiring) = &setup.pod.wiring.components[address as usize] else { continue };
        let port = setup.pod.at_address(PortAddress { address, port: 0 });
        configs.push(ReducerConfig {
            switch_port: CrossbarPath { to: address, delay: setup.pod.reducer_delay() },
            crossbar_delay: port.capabilities.core_delay,
            link_delay: port.capabilities.link_delay,
            checker: checker(port),
            jobs: reducer_jobs(setup, accelerator, wiring),
        });
    }
    configs
}

/// The links that stand for one port of the scenario share that port's reduction table and its tags.
fn reducer_jobs(setup: Setup, accelerator: EndpointId, port: &wiring::SwitchPortWiring) -> JobsConfig {
    let PortConfig { hardware, capabilities, .. } = setup.pod.at(port.switch.name.port(port.number));
    let group_range = |workload: &Placement| {
        Some(GroupRange { addresses: workload.addresses.clone(), groups: workload.groups.clone()? })
    };
    JobsConfig {
        accelerator,
        port: port.clone(),
        wiring: Arc::clone(&setup.pod.wiring),
        group_ranges: setup.workloads.placements.iter().filter_map(group_range).collect(),
        table_bytes: hardware.reducers.map_or(0, |reducers| reducers.buffer.0) / capabilities.links_per_port as u64,
        max_tags: hardware.outstanding.div_ceil(capabilities.links_per_port as u32).min(capabilities.tags) as usize,
    }
}
