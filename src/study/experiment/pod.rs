//! Reads the keys of the pod, and wires it up.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::{Network, NodeId, Shape, keys};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::BitRate;
use flitwise_simulator::pod::Wiring;

use crate::scenario::FabricScenario;

/// A pod that is wired with one link for each port. Its fabric may yet build each port of several links.
pub struct WiredPod {
    pub shape: Shape,
    pub wiring: Arc<Wiring>,
}

impl WiredPod {
    /// Reads the pod's keys. `workload_nodes` is the number of nodes that the workloads ask for, if any does.
    pub fn new(
        scenario: &FabricScenario,
        resolver: &mut Resolver,
        workload_nodes: Option<u32>,
        seed: u64,
    ) -> Result<Self, Diagnostic> {
        resolver.record(&keys::FABRIC, scenario.name.clone());
        if let Some(without_variant) = &scenario.without_variant {
            resolver.set(&keys::ACCELERATORS, Shape::peek_accelerators(without_variant, workload_nodes)?);
        }
        let shape = Shape::configure(resolver, workload_nodes)?;
        let wiring = Arc::new(Wiring::new(Arc::new(Network::new(&shape.links, seed)?)));
        Ok(Self { shape, wiring })
    }

    /// Returns the total rate of a node's ports.
    pub fn node_rate(&self, id: EndpointId) -> BitRate {
        self.shape.links.total_rate(NodeId::from(id))
    }
}
