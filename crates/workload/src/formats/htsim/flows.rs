//! A connection matrix as the workload of a pod, in which each flow is one write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::keys::MEMORY_NODES;
use flitwise_base::transaction::{Driver, EndpointId, Engine, MAX_ACCELERATORS};
use flitwise_base::units::Picos;

use super::cluster::ClusterFlows;
use super::driver::{FlowDriver, Listeners};
use super::matrix::{FLOW_ALIGNMENT, Matrix, Start};
use crate::keys::{PATH, SIGNAL_DELAY, bulk_engine};
use crate::kind::{Blueprint, Built};
use crate::platform::{Platform, WorkloadNodes};
use crate::workload::{ADDRESS_SPACE, Workload, WorkloadInfo};

struct Flows {
    matrix: Matrix,
    /// The source and the target of every flow.
    pairs: BTreeSet<[EndpointId; 2]>,
    /// The number of nodes in the pod, which may be more than the matrix has.
    nodes: u16,
    signal_delay: Picos,
    engine: Engine,
}

impl Matrix {
    /// Returns the matrix without its unused nodes, and a warning, if only that makes it fit in a single pod.
    fn fitted_to_one_pod(&self, pods: u32) -> Option<(Self, String)> {
        if pods > 1 || self.nodes <= MAX_ACCELERATORS {
            return None;
        }
        let mut matrix = self.clone();
        let warning = format!("{}: {}", self.name, matrix.renumber("a pod"));
        (matrix.nodes <= MAX_ACCELERATORS).then_some((matrix, warning))
    }
}

impl Blueprint for Matrix {
    fn nodes(&self, pods: u32) -> Option<u32> {
        Some(self.fitted_to_one_pod(pods).map_or(self.nodes, |(matrix, _)| matrix.nodes))
    }

    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        if let Some((matrix, warning)) = self.fitted_to_one_pod(context.pods) {
            resolver.warn(warning);
            return matrix.build(resolver, context, platform);
        }
        let signal_delay = resolver.get(&SIGNAL_DELAY)?;
        let highest_node = self.flows.iter().map(|flow| flow.source.max(flow.target)).max().unwrap_or(0);
        let nodes = context.accelerators + context.memory_nodes;
        if highest_node >= if platform.network.is_some() { context.ranks() } else { nodes.into() } {
            return Err(context.too_small(format!("the matrix uses node {highest_node}"), highest_node + 1));
        }
        if let Some(flow) = self.flows.iter().find(|flow| flow.source >= context.ranks()) {
            let cause = format!("node {} sends in the matrix, and a memory node cannot", flow.source);
            let remedy = "choose fewer memory nodes, which are the highest-numbered nodes";
            return Err(MEMORY_NODES.error(cause, remedy));
        }
        let padded_bytes: u128 = self.flows.iter().map(|flow| u128::from(flow.size + FLOW_ALIGNMENT - 1)).sum();
        if padded_bytes > ADDRESS_SPACE.into() {
            return Err(PATH.error("the flows add up to more than 64 PiB", "use smaller flows"));
        }
        let engine = bulk_engine(resolver, Engine::Copy)?;
        if platform.network.is_some() {
            return Ok(Built::Cluster(Box::new(ClusterFlows { matrix: self.clone(), signal_delay, engine })));
        }
        Ok(Built::Pod(Box::new(Flows {
            matrix: self.clone(),
            pairs: self.flows.iter().map(|flow| [flow.source as EndpointId, flow.target as EndpointId]).collect(),
            nodes,
            signal_delay,
            engine,
        })))
    }
}

impl Flows {
    fn listeners(&self) -> Listeners {
        let mut listeners = Listeners::new();
        for flow in &self.matrix.flows {
            if let Start::OnTrigger(trigger) = flow.start {
                listeners.entry(trigger).or_default().insert(flow.source as EndpointId);
            }
        }
        listeners
    }
}

impl Workload for Flows {
    fn info(&self) -> WorkloadInfo {
        let signal_delay = (!self.matrix.triggers.is_empty()).then_some(self.signal_delay);
        WorkloadInfo { signal_delay, ..self.matrix.info(self.engine) }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let listeners = Arc::new(self.listeners());
        let mut drivers: Vec<FlowDriver> =
            (0..self.nodes).map(|_| FlowDriver::new(self.engine, Arc::clone(&listeners))).collect();
        let mut free_addresses = vec![0; drivers.len()];
        // This holds the label of the latest message of each connection.
        let mut latest_messages = BTreeMap::new();

        for (&flow, activation) in self.matrix.flows.iter().zip(self.matrix.activations()) {
            let address = free_addresses[flow.target as usize];
            free_addresses[flow.target as usize] += flow.size.next_multiple_of(FLOW_ALIGNMENT);
            if let Some(trigger) = flow.recv_done_trigger {
                drivers[flow.target as usize].watch(address..address + flow.size, trigger);
            }
            let source = &mut drivers[flow.source as usize];
            let label = source.add_flow(flow, address);
            if let Some(connection) = flow.connection
                && let Some(previous) = latest_messages.insert((flow.source, flow.target, connection), label)
            {
                source.hold_behind(label, previous);
            }
            if let Start::At(time) = flow.start {
                source.start_at(label, time);
            }
            if let Some(activation) = activation {
                source.start_on(label, activation);
            }
        }
        drivers.into_iter().map(|driver| Box::new(driver) as _).collect()
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        self.pairs.contains(&[from, to])
    }
}
