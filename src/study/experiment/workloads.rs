//! Builds each workload for its part of the pod, and gives each its own addresses.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::mix;
use flitwise_base::topology::{Shape, keys as pod_keys};
use flitwise_base::transaction::{Driver, EndpointId, Engine, IMMEDIATE_BYTES, Op};
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::Capabilities;
use flitwise_simulator::pod::{Placement, PodConfig, Volume, Wiring};
use flitwise_workload::cluster::ClusterWorkload;
use flitwise_workload::keys::{COUNT, ENGINE, OP, STRIDE, VIRTUAL_POD};
use flitwise_workload::{ADDRESS_SPACE, Built, Confined, Workload, WorkloadInfo, WorkloadNodes, WorkloadReport};

use super::cluster::Cluster;
use super::collectives::CollectiveSupport;
use super::irregularities::Irregularities;
use super::pod::WiredPod;
use super::shortened::Shortened;
use super::sources::{NamedSource, Sources};
use crate::program;
use crate::scenario::{Error, FIDELITY, FabricScenario, Fidelity};

/// The most payload of a run, which is what 1024 senders may send. With every overhead, it still fits in 64 bits.
const MAX_PAYLOAD: u64 = 1 << 62;

/// Each workload's addresses start at a multiple of this, and so on a boundary of any window that a fabric caches.
const ADDRESS_ALIGNMENT: u64 = 1 << 20;

/// One of the workloads that run together, or the program that runs beside them.
pub struct WorkloadInstance {
    /// The name of the workload, if it is part of a mix.
    name: Option<String>,
    pub info: WorkloadInfo,
    /// The record of the keys that the workload uses. It is empty for a program.
    pub record: Resolver,
    /// This is `None` for a program, whose drivers are made by whoever runs it.
    workload: Option<Built>,
    /// What the latest run on a cluster has measured.
    pub cluster_report: Option<WorkloadReport>,
    /// The operations that each sender issues, while the workload is shortened.
    shortened_to: Option<u64>,
}

impl WorkloadInstance {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(if self.is_program() { "program" } else { "workload" })
    }

    pub fn is_program(&self) -> bool {
        self.workload.is_none()
    }

    pub fn is_in_mix(&self) -> bool {
        self.name.is_some()
    }

    /// Returns the workload, unless this is a program or runs on a cluster.
    pub fn workload(&self) -> Option<&dyn Workload> {
        match &self.workload {
            Some(Built::Pod(workload)) => Some(&**workload),
            Some(Built::Cluster(_)) | None => None,
        }
    }

    pub fn cluster_workload(&self) -> Option<&dyn ClusterWorkload> {
        match &self.workload {
            Some(Built::Cluster(workload)) => Some(&**workload),
            Some(Built::Pod(_)) | None => None,
        }
    }

    /// Makes the drivers for one run. A program has none here.
    pub fn drivers(&self) -> Option<Vec<Box<dyn Driver>>> {
        let workload = self.workload()?;
        Some(match self.shortened_to {
            None => workload.drivers(),
            Some(0) => Vec::new(),
            Some(remaining) => {
                let shorten = |driver| Box::new(Shortened { driver, remaining }) as Box<dyn Driver>;
                workload.drivers().into_iter().map(shorten).collect()
            }
        })
    }

    /// Returns whether the accelerator `from` may send to the node `to`. For a program, that is not known beforehand.
    pub fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        self.workload().is_some_and(|workload| workload.talks(from, to))
    }

    /// Returns the operations of each sender in the whole run, if the workload is a stream of equal operations.
    pub fn count(&self) -> Option<u64> {
        self.record.recorded(&COUNT).filter(|_| self.info.plans.is_none() && self.record.recorded(&STRIDE).is_some())
    }

    /// Returns the number of senders, if the workload is a stream of equal operations.
    pub fn senders(&self) -> Option<u64> {
        let immediate = if self.record.recorded(&OP)? == Op::WriteImmediate { IMMEDIATE_BYTES } else { 0 };
        let count = self.shortened_to.or(self.count())?;
        self.info.payload?.0.checked_div(count * (self.info.operation_size.0 + immediate))
    }

    /// Returns the payload of the workload's typical transaction.
    pub fn transaction_bytes(&self, pod: &PodConfig) -> u64 {
        let segmentation = &pod.main().capabilities.segmentation;
        let blocks = self.info.engines.iter().map(|&engine| segmentation[engine as usize].block);
        blocks.max().unwrap_or(u64::MAX).min(self.info.operation_size.0).max(1)
    }

    /// Estimates the number of the workload's transactions. It is 0 if the payload is not known beforehand.
    pub fn transactions(&self, pod: &PodConfig) -> f64 {
        self.info.payload.unwrap_or_default().0 as f64 / self.transaction_bytes(pod) as f64
    }

    /// Has each sender issue only its first `count` operations, and changes `info` to match. Only steady traffic can be
    /// shortened, but any workload can be left out with a `count` of 0. Call [`restore`](Self::restore) afterwards.
    pub fn shorten(&mut self, count: u64) {
        let whole = self.count().unwrap_or(1);
        self.shortened_to = Some(count);
        self.info.payload = self.info.payload.map(|payload| Bytes(payload.0 / whole * count));
        if let Some(offer) = &mut self.info.offer {
            offer.count = count;
            offer.duration = Picos((u128::from(offer.duration.0) * u128::from(count) / u128::from(whole)) as u64);
        }
    }

    /// Undoes [`shorten`](Self::shorten), given the `info` from before it.
    pub fn restore(&mut self, info: WorkloadInfo) {
        self.shortened_to = None;
        self.info = info;
    }

    /// Collects what the drivers have found. Call it once after each run.
    pub fn report(&self) -> WorkloadReport {
        self.workload().and_then(Workload::report).or_else(|| self.cluster_report.clone()).unwrap_or_default()
    }
}

/// All that a workload is built for, which is the pod as far as it is known before its fabric is configured.
pub struct WorkloadBuilder<'a> {
    pub pod: &'a WiredPod,
    pub collectives: &'a CollectiveSupport,
    pub irregularities: &'a Irregularities,
    pub seed: u64,
}

impl WorkloadBuilder<'_> {
    /// Builds every workload, after any program, and adds their warnings and assumptions to the pod's `resolver`.
    ///
    /// If a workload of a single pod lacks a route, the pod becomes a `cluster` of its own, in which accelerators
    /// forward.
    pub fn build_with_routes(
        &self,
        scenario: &FabricScenario,
        sources: &Sources,
        cluster: &mut Option<Cluster>,
        resolver: &mut Resolver,
    ) -> Result<Vec<WorkloadInstance>, Error> {
        let WiredPod { shape, wiring, ranks } = self.pod;
        let mut all = self.build_all(scenario, sources, cluster.as_ref())?;
        if let Some(pair) = all.iter().find_map(|instance| find_missing_route(shape, wiring, instance.workload()?)) {
            let has_transactions = matches!(resolver.peek(&FIDELITY), Some(Fidelity::Flit | Fidelity::Wire));
            if has_transactions || sources.has_program() || self.irregularities.virtual_pods.is_divided() {
                return Err(scenario.locate(missing_route(pair)));
            }
            let (from, to) = pair;
            resolver.assume(format!(
                "accelerator {from} has no route to {to}, so other accelerators forward for such pairs, on the \
                 shortest paths and at the rate of their links"
            ));
            *cluster = Some(Cluster::of_one_pod(*ranks, "accelerators that forward for others".into()));
            all = self.build_all(scenario, sources, cluster.as_ref())?;
        }
        for instance in &all {
            resolver.adopt_notes(&instance.record);
        }
        Ok(all)
    }

    fn build_all(
        &self,
        scenario: &FabricScenario,
        sources: &Sources,
        cluster: Option<&Cluster>,
    ) -> Result<Vec<WorkloadInstance>, Error> {
        let mut all = Vec::new();
        if sources.has_program() {
            all.push(WorkloadInstance {
                name: None,
                info: program::info(),
                record: Resolver::default(),
                workload: None,
                cluster_report: None,
                shortened_to: None,
            });
        }
        for source in &sources.workloads {
            all.push(self.build(source, cluster).map_err(|error| scenario.locate_in(&source.key_names, error))?);
        }
        Ok(all)
    }

    fn build(
        &self,
        NamedSource { name, source, .. }: &NamedSource,
        cluster: Option<&Cluster>,
    ) -> Result<WorkloadInstance, Diagnostic> {
        let WiredPod { shape, ranks, .. } = self.pod;
        let network = cluster.map(|cluster| &cluster.network);
        // The workload numbers these nodes from 0.
        let nodes = match source.virtual_pod() {
            Some(number) => self.irregularities.virtual_pods.members(number),
            None => (0..shape.nodes).collect(),
        };
        let accelerators = nodes.partition_point(|&id| id < shape.accelerators);
        if nodes.len() < 2 || accelerators == 0 {
            let cause =
                if nodes.is_empty() { "there is no such virtual pod" } else { "nothing in it can talk to another" };
            let remedy =
                "`management.virtual_pods` lists them, from 0; a workload needs an accelerator and a second node";
            return Err(VIRTUAL_POD.error(cause, remedy));
        }

        // Two workloads with the same keys must not make the same random choices.
        let name_bytes = name.as_deref().unwrap_or_default().bytes();
        let context = WorkloadNodes {
            accelerators: (*ranks).min(accelerators as EndpointId),
            pods: network.map_or(1, |network| network.pods),
            memory_nodes: (nodes.len() - accelerators) as EndpointId,
            seed: name_bytes.fold(self.seed, |seed, byte| mix(seed ^ u64::from(byte))),
        };
        let port_rates = Vec::from_iter(nodes[..accelerators].iter().map(|&id| self.pod.node_rate(id)));
        let platform = self.collectives.platform(&self.collectives.software, &nodes, &port_rates, network);
        let (mut workload, mut record) = source.build(context, &platform)?;
        if let Built::Pod(mut in_pod) = workload {
            if let Some(number) = source.virtual_pod() {
                in_pod = Box::new(Confined { workload: in_pod, number, members: nodes.into() });
            }
            self.warn_of_denied_traffic(&*in_pod, &mut record);
            workload = Built::Pod(in_pod);
        }
        Ok(WorkloadInstance {
            name: name.clone(),
            info: workload.info(),
            record,
            workload: Some(workload),
            cluster_report: None,
            shortened_to: None,
        })
    }

    fn warn_of_denied_traffic(&self, workload: &dyn Workload, resolver: &mut Resolver) {
        let virtual_pods = &self.irregularities.virtual_pods;
        let is_denied = |from, to| from != to && !virtual_pods.permits(from, to) && workload.talks(from, to);
        if virtual_pods.is_divided()
            && let Some((from, to)) = find_pair(&self.pod.shape, is_denied)
        {
            resolver.warn(format!(
                "accelerator {from} sends to {to} across virtual pods, which the switch denies; `{}` keeps a workload \
                 in one",
                resolver.name(&VIRTUAL_POD)
            ));
        }
    }
}

/// Returns the first accelerator that sends to a node that it has no route to, and that node.
pub fn find_missing_route(shape: &Shape, wiring: &Wiring, workload: &dyn Workload) -> Option<(EndpointId, EndpointId)> {
    if wiring.uniform {
        return None;
    }
    find_pair(shape, |from, to| !wiring.reaches(from, to) && workload.talks(from, to))
}

/// Refuses a workload that needs a route which its pod lacks, in a run in which no accelerator can forward.
pub fn missing_route((from, to): (EndpointId, EndpointId)) -> Diagnostic {
    let cause =
        format!("the workload sends from accelerator {from} to accelerator {to}, and there is no route between them");
    let remedy = "link them, or choose a workload in which they do not talk; other accelerators forward for them only \
                  at `flow`, and not in a virtual pod or beside a program";
    pod_keys::LINKS.error(cause, remedy)
}

/// Returns the first accelerator and node, in that order, for which `is_wanted` holds.
pub fn find_pair(
    shape: &Shape,
    is_wanted: impl Fn(EndpointId, EndpointId) -> bool,
) -> Option<(EndpointId, EndpointId)> {
    let mut pairs = (0..shape.accelerators).flat_map(|from| (0..shape.nodes).map(move |to| (from, to)));
    pairs.find(|&(from, to)| is_wanted(from, to))
}

/// Refuses a workload that accesses registers, if the fabric carries no such accesses.
pub fn check_register_accesses(
    scenario: &FabricScenario,
    workloads: &[WorkloadInstance],
    capabilities: &Capabilities,
) -> Result<(), Error> {
    let user = workloads.iter().find(|workload| workload.info.engines.contains(&Engine::Management));
    let Some(user) = user.filter(|_| !capabilities.has_registers) else { return Ok(()) };
    let cause = format!("{} carries no accesses to registers", scenario.protocol.title);
    let mut remedy = String::from("choose another engine");
    for protocol in scenario.registry.protocols.iter().filter(|protocol| protocol.has_registers) {
        remedy += &format!(", or {}", protocol.name);
    }
    Err(scenario.locate_in(user.record.names(), ENGINE.error(cause, remedy)))
}

/// The addresses and the phases of the workloads that run together.
pub struct Placements {
    pub each: Vec<Placement>,
    /// An address above all that they use.
    pub address_limit: u64,
    /// The number of all their phases.
    pub phases: usize,
}

/// Gives each workload addresses and phases of its own.
pub fn place<'a>(workloads: impl IntoIterator<Item = &'a WorkloadInfo>) -> Result<Placements, Diagnostic> {
    let too_large = |what: &str| Err(Diagnostic::new(format!("`mix`: {what}"), "use smaller workloads"));
    let mut placed = Placements { each: Vec::new(), address_limit: 0, phases: 0 };
    let mut payload = 0;
    for info in workloads {
        payload = info.payload.unwrap_or_default().0.saturating_add(payload);
        if payload > MAX_PAYLOAD {
            return too_large("the workloads add up to more than 4 EiB");
        }
        let start = placed.address_limit.next_multiple_of(ADDRESS_ALIGNMENT);
        let end = start + info.extent;
        if !placed.each.is_empty() && end > ADDRESS_SPACE {
            return too_large("the workloads' addresses add up to more than 64 PiB");
        }
        placed.each.push(Placement {
            addresses: start..end,
            first_phase: placed.phases as u8,
            first_sync_phase: info.counted_phases() as u8,
            groups: info.groups.clone(),
            volume: Volume {
                payload: info.delivered().unwrap_or(0),
                transfer: info.transfer_size.unwrap_or(info.operation_size).0,
                peers: info.peers,
                is_scheduled: info.plans.is_some(),
            },
            steady: info.steady.clone(),
        });
        placed.address_limit = end;
        placed.phases += info.all_phases();
    }
    Ok(placed)
}

/// Returns the bytes that some workloads deliver in all, as far as that is known.
pub fn delivered_payload(workloads: &[WorkloadInstance]) -> u64 {
    workloads.iter().filter_map(|workload| workload.info.delivered()).fold(0, u64::saturating_add)
}
