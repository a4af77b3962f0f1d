//! Derives the configuration of each component, and of each of its parts, from a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::captures;
use crate::engine::Address;
use crate::pod::checker::{CheckerConfig, OrderPromise};
use crate::pod::endpoint::completer::CompleterConfig;
use crate::pod::endpoint::originator::{EngineRoute, OriginatorConfig, SupportedOps, WorkloadRange};
use crate::pod::endpoint::outstanding::OutstandingConfig;
use crate::pod::endpoint::pipeline::PipelineConfig;
use crate::pod::endpoint::recovery::RecoveryConfig;
use crate::pod::endpoint::state::EndpointConfig;
use crate::pod::endpoint::watchdog::WatchdogConfig;
use crate::pod::observe::observer::{EndpointObserver, SwitchObserver};
use crate::pod::observe::recording::OperationSampler;
use crate::pod::observe::split::{SplitterConfig, StackTiming};
use crate::pod::observe::tap::{Device, Tap, TapSite};
use crate::pod::observe::telemetry::PortHistory;
use crate::pod::plan::{Placement, Plan};
use crate::pod::switch::crossbar::{CrossbarPath, CrossbarPort};
use crate::pod::switch::faults::FaultInjector;
use crate::pod::switch::port::SwitchPortParts;
use crate::pod::switch::reducer::{GroupRange, JobsConfig, ReducerConfig};
use crate::pod::wiring::{self, Place, PortAddress};
use flitwise_base::transaction::{EndpointId, Engine};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::{Order, Reach};

/// Whether the run has fault handling: watchdogs, recovery managers and a fabric manager. It has if transactions can be
/// lost, in which case the plan says how long their issuers wait for a response.
pub fn handles_faults(plan: &Plan) -> bool {
    plan.timeout.is_some()
}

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
    fn of(plan: &Plan) -> Self {
        match plan.hardware.qos {
            None => Self::Unmixed,
            Some(true) => Self::Separate,
            Some(false) => Self::Shared,
        }
    }
}

/// The configuration of accelerator `id`. `stages` are the fixed delays of its fabric.
pub fn endpoint(plan: &Plan, id: EndpointId, stages: &Stages) -> EndpointConfig {
    let Plan { hardware, capabilities, .. } = plan;
    let pipelines = pipelines(plan, id);
    EndpointConfig {
        id,
        wiring: Arc::clone(&plan.wiring),
        signal_delay: plan.signal_delay.unwrap_or_default(),
        ports_per_stack: capabilities.ports_per_stack,
        originator: originator(plan, id, stages, &pipelines),
        completer: CompleterConfig {
            latency: hardware.endpoint_latency,
            memory_bandwidth: hardware.memory_bandwidth,
            has_memory: hardware.pod.wire,
            has_values: hardware.pod.wire || hardware.pod.program,
            refusal_status: capabilities.refusal,
        },
        checker: checker(plan),
        recovery: plan.timeout.map(|timeout| recovery(plan, id, timeout)),
        observer: endpoint_observer(plan, id, &pipelines),
        pipelines,
    }
}

/// The pipeline of each stack of accelerator `id`. The scenario's ports are divided evenly among the IO dies.
fn pipelines(plan: &Plan, id: EndpointId) -> Vec<PipelineConfig> {
    let Plan { hardware, capabilities, .. } = plan;
    let links = plan.wiring.far_ends(id).len();
    let pipeline = |first_link: usize| {
        let first_link_of_port = first_link - first_link % capabilities.links_per_port;
        let die = first_link_of_port * hardware.die_delays.len() / links;
        PipelineConfig {
            delay: hardware.die_delays[die] + capabilities.cipher_delay,
            has_copy_queue: CopyService::of(plan) == CopyService::Separate && !capabilities.has_copy_class,
        }
    };
    (0..links).step_by(capabilities.ports_per_stack).map(pipeline).collect()
}

fn originator(plan: &Plan, id: EndpointId, stages: &Stages, pipelines: &[PipelineConfig]) -> OriginatorConfig {
    let Plan { hardware, capabilities, .. } = plan;
    let copy_service = CopyService::of(plan);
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
        wiring: Arc::clone(&plan.wiring),
        ports_per_stack: capabilities.ports_per_stack,
        workloads: plan.workloads.iter().map(range).collect(),
        routes: [Engine::Cores, Engine::Copy, Engine::Control, Engine::Management].map(route),
        supported_ops: SupportedOps {
            has_messages: capabilities.has_messages,
            swaps_return: capabilities.swaps_return,
        },
        posting: capabilities.posting,
        doorbell: plan.doorbell,
        has_values: hardware.pod.wire,
        unsupported_atomics: hardware.lacking_atomics,
        outstanding: OutstandingConfig {
            stacks: pipelines.len(),
            stacks_per_budget: capabilities.links_per_port,
            tags_per_stack: capabilities.tags,
            max_transactions: hardware.outstanding * capabilities.ports_per_stack as u32,
            max_bytes: hardware.outstanding_bytes.0 * capabilities.ports_per_stack as u64,
        },
        splitter: splitter(plan, stages, pipelines),
    }
}

fn splitter(plan: &Plan, stages: &Stages, pipelines: &[PipelineConfig]) -> SplitterConfig {
    let Plan { hardware, capabilities, .. } = plan;
    let [sending, receiving, phys_and_fec] = stages.totals();
    let timing = |pipeline: &PipelineConfig| StackTiming {
        die_delay: pipeline.delay,
        link_delay: phys_and_fec + hardware.propagation,
        link_rate: capabilities.coding.rate,
    };
    let largest_block = capabilities.segmentation.iter().map(|segmentation| segmentation.block).max().unwrap_or(0);
    SplitterConfig {
        sending,
        receiving,
        stacks: pipelines.iter().map(timing).collect(),
        core_delay: capabilities.core_delay,
        reducer_delay: plan.reducer_delay(),
        longest_packet: capabilities.longest_packet.max(Bytes(largest_block)),
        slowdown: plan.schedule.slowdown,
        may_replay: handles_faults(plan) || hardware.is_lossy(capabilities.coding.fec),
        cuts_through: capabilities.cuts_through,
    }
}

fn checker(plan: &Plan) -> CheckerConfig {
    let segmentations = plan.capabilities.segmentation;
    let mut promises =
        segmentations.map(|segmentation| OrderPromise { order: segmentation.order, line_bytes: segmentation.line });
    // Copies that pass for the cores' accesses cannot be told from them, so they weaken the cores' promise if they are
    // balanced over the ports in another way.
    let copies = promises[Engine::Copy as usize];
    let cores = &mut promises[Engine::Cores as usize];
    if CopyService::of(plan) == CopyService::Shared && *cores != copies && copies.order.reach != Reach::All {
        cores.order = Order::NONE;
    }
    CheckerConfig {
        promises,
        has_posted_writes: plan.capabilities.posting.is_some(),
        confirms_copies_apart: CopyService::of(plan) == CopyService::Separate,
    }
}

fn recovery(plan: &Plan, id: EndpointId, timeout: Picos) -> RecoveryConfig {
    let capabilities = &plan.capabilities;
    RecoveryConfig {
        id,
        wiring: Arc::clone(&plan.wiring),
        fault_plan: Arc::clone(&plan.schedule),
        ports_per_stack: capabilities.ports_per_stack,
        containment_mode: capabilities.recovery.containment,
        stack_picks_port: capabilities.picks_port,
        recovery_time: plan.response_time(),
        watchdog: WatchdogConfig {
            timeout,
            timed_out_status: capabilities.recovery.timed_out,
            refused_status: capabilities.recovery.refused,
            max_tags: capabilities.tags as usize,
            confirms_copies_apart: CopyService::of(plan) == CopyService::Separate,
        },
    }
}

fn endpoint_observer(plan: &Plan, id: EndpointId, pipelines: &[PipelineConfig]) -> Option<Box<EndpointObserver>> {
    let address = plan.wiring.address(id);
    let mut taps = Vec::new();
    if plan.tapped.is_some() {
        for (stack, pipeline) in pipelines.iter().enumerate() {
            let device = Device { name: format!("accelerator {id}"), die_delay: Some(pipeline.delay) };
            taps.push(Tap::new(TapSite { address, device, first_port: stack * plan.capabilities.ports_per_stack }));
        }
    }
    let ports_with_history = if plan.followed.is_some() { plan.wiring.far_ends(id).len() } else { 0 };
    let observer = EndpointObserver {
        captures: captures::of_component(plan, address),
        taps,
        histories: vec![PortHistory::default(); ports_with_history],
        sampler: plan.followed.map(|max_operations| OperationSampler::new(id, max_operations)),
    };
    observer.if_needed()
}

/// The parts of the switch port at `address`. `reducer` is the address of its reducer, if it has one.
pub fn switch_port(
    plan: &Plan,
    address: Address,
    wiring: &wiring::SwitchPort,
    reducer: Option<Address>,
) -> SwitchPortParts {
    let port = PortAddress { address, port: 0 };
    let reducer = reducer.map(|to| CrossbarPath { to, delay: plan.reducer_delay() });

    // Noise alone can make a port lose a posted write, which the port must then be able to report.
    let may_lose_posted_writes = handles_faults(plan) && plan.hardware.ber > 0.0 && plan.capabilities.posting.is_some();
    let has_faults =
        plan.schedule.is_fragile(port) || !plan.schedule.cues(address).is_empty() || may_lose_posted_writes;

    let tap = plan.tapped.map(|_| {
        let device = Device { name: format!("switch {}", wiring.chip.name), die_delay: None };
        Tap::new(TapSite { address, device, first_port: wiring.number.into() })
    });
    let capture = captures::of_component(plan, address).pop();
    let history = plan.followed.map(|_| PortHistory::default());

    SwitchPortParts {
        crossbar: CrossbarPort::new(wiring.clone(), plan.capabilities.core_delay, reducer),
        faults: has_faults.then(|| Box::new(FaultInjector::new(address, Arc::clone(&plan.schedule)))),
        observer: SwitchObserver::new(plan.wiring.identity(port), capture, tap, history),
    }
}

/// The configuration of the reducer of each of `ports`, which maps a switch port to the accelerator that it faces.
pub fn reducers(plan: &Plan, ports: &BTreeMap<Address, EndpointId>) -> Vec<ReducerConfig> {
    let mut configs = Vec::new();
    for (&address, &accelerator) in ports {
        let Place::SwitchPort(port) = &plan.wiring.places[address as usize] else { continue };
        configs.push(ReducerConfig {
            switch_port: CrossbarPath { to: address, delay: plan.reducer_delay() },
            crossbar_delay: plan.capabilities.core_delay,
            link_delay: plan.capabilities.link_delay,
            checker: checker(plan),
            jobs: reducer_jobs(plan, accelerator, port),
        });
    }
    configs
}

/// The links that stand for one port of the scenario share that port's reduction table and its tags.
fn reducer_jobs(plan: &Plan, accelerator: EndpointId, port: &wiring::SwitchPort) -> JobsConfig {
    let Plan { hardware, capabilities, .. } = plan;
    let group_range = |workload: &Placement| {
        Some(GroupRange { addresses: workload.addresses.clone(), groups: workload.groups.clone()? })
    };
    JobsConfig {
        accelerator,
        port: port.clone(),
        wiring: Arc::clone(&plan.wiring),
        group_ranges: plan.workloads.iter().filter_map(group_range).collect(),
        table_bytes: hardware.reducers.map_or(0, |reducers| reducers.table.0) / capabilities.links_per_port as u64,
        max_tags: hardware.outstanding.div_ceil(capabilities.links_per_port as u32).min(capabilities.tags) as usize,
    }
}
