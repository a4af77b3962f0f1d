//! A connection matrix as a workload, in which each flow is one write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::keys::{ACCELERATORS, MEMORY_NODES};
use flitwise_base::transaction::{Driver, EndpointId, Engine};
use flitwise_base::units::{Bytes, Picos};

use super::driver::{Activation, FlowDriver, Listeners};
use super::matrix::{Matrix, Start, Trigger};
use crate::keys::{PATH, SIGNAL_DELAY, bulk_engine};
use crate::kind::Blueprint;
use crate::platform::{Platform, WorkloadNodes};
use crate::trace_summary::{TraceFormat, TraceSummary};
use crate::workload::{ADDRESS_SPACE, Workload, WorkloadInfo};

/// The flows to one target lie one after another in its memory, each starting at a multiple of this.
const FLOW_ALIGNMENT: u64 = 256;

struct Flows {
    matrix: Matrix,
    /// The source and the target of every flow.
    pairs: BTreeSet<[EndpointId; 2]>,
    /// The number of nodes in the pod, which may be more than the matrix has.
    nodes: u16,
    signal_delay: Picos,
    engine: Engine,
}

impl Blueprint for Matrix {
    fn nodes(&self) -> Option<u32> {
        Some(self.nodes)
    }

    fn build(
        &self,
        resolver: &mut Resolver,
        context: WorkloadNodes,
        _: &Platform,
    ) -> Result<Box<dyn Workload>, Diagnostic> {
        let signal_delay = resolver.get(&SIGNAL_DELAY)?;
        let highest_node = self.flows.iter().map(|flow| flow.source.max(flow.target)).max().unwrap_or(0);
        let nodes = context.accelerators + context.memory_nodes;
        if highest_node >= nodes.into() {
            let cause = format!("the matrix uses node {highest_node}, and the pod has {nodes}");
            return Err(ACCELERATORS.error(cause, "remove the key, and the pod takes the matrix's size"));
        }
        if let Some(flow) = self.flows.iter().find(|flow| flow.source >= context.accelerators.into()) {
            let cause = format!("node {} sends in the matrix, and a memory node cannot", flow.source);
            let remedy = "choose fewer memory nodes, which are the highest-numbered nodes";
            return Err(MEMORY_NODES.error(cause, remedy));
        }
        let padded_bytes: u128 = self.flows.iter().map(|flow| u128::from(flow.size + FLOW_ALIGNMENT - 1)).sum();
        if padded_bytes > ADDRESS_SPACE.into() {
            return Err(PATH.error("the flows add up to more than 64 PiB", "use smaller flows"));
        }
        Ok(Box::new(Flows {
            matrix: self.clone(),
            pairs: self.flows.iter().map(|flow| [flow.source as EndpointId, flow.target as EndpointId]).collect(),
            nodes,
            signal_delay,
            engine: bulk_engine(resolver, Engine::Copy)?,
        }))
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
        let Matrix { name, nodes, flows, triggers } = &self.matrix;
        let mut reading = TraceSummary::new(TraceFormat::Htsim, *nodes, "that of one flow, in bytes");
        reading.nodes = flows.len() as u64;
        let mut extents = vec![0; self.nodes.into()];
        let mut payload = 0;
        for flow in flows {
            reading.add_communication("flow", flow.size);
            extents[flow.target as usize] += flow.size.next_multiple_of(FLOW_ALIGNMENT);
            payload += flow.size;
        }
        WorkloadInfo {
            trace: Some(reading),
            description: format!("htsim matrix {name}: {} flows, {} triggers", flows.len(), triggers.len()),
            payload: Some(Bytes(payload)),
            operation_size: Bytes(payload / flows.len() as u64),
            extent: extents.into_iter().max().unwrap_or(0),
            engines: vec![self.engine],
            signal_delay: if triggers.is_empty() { None } else { Some(self.signal_delay) },
            ..WorkloadInfo::default()
        }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let listeners = Arc::new(self.listeners());
        let mut drivers: Vec<FlowDriver> =
            (0..self.nodes).map(|_| FlowDriver::new(self.engine, Arc::clone(&listeners))).collect();
        let mut free_addresses = vec![0; drivers.len()];
        // This counts the flows so far that wait for each trigger.
        let mut waiting_flows = BTreeMap::<u32, u32>::new();
        // This holds the label of the latest message of each connection.
        let mut latest_messages = BTreeMap::new();

        for &flow in &self.matrix.flows {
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
            match flow.start {
                Start::At(time) => source.start_at(label, time),
                Start::OnTrigger(trigger) => {
                    let position = waiting_flows.entry(trigger).or_default();
                    *position += 1;
                    let count = match self.matrix.triggers[&trigger] {
                        Trigger::Oneshot => 1,
                        Trigger::Multishot => *position,
                        Trigger::Barrier(count) => count,
                    };
                    source.start_on(label, Activation { trigger, count });
                }
            }
        }
        drivers.into_iter().map(|driver| Box::new(driver) as _).collect()
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        self.pairs.contains(&[from, to])
    }
}
