//! Reads the keys of the pod, and wires it up.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::{Inventory, Network, NodeId, Shape, keys};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::BitRate;
use flitwise_simulator::pod::Wiring;

use crate::scenario::FabricScenario;

/// A pod that is wired with one link for each port. Its fabric may yet build each port of several links.
pub struct WiredPod {
    pub shape: Shape,
    pub wiring: Arc<Wiring>,
    /// The number of the pod's accelerators that are ranks of a cluster. It is 1 for a cluster of single accelerators,
    /// whose pod is wired with a second one that takes no part, since a fabric needs two.
    pub ranks: EndpointId,
}

impl WiredPod {
    /// Reads the keys of each of so many `pods`. `workload_nodes` is the number of nodes that the workloads ask of
    /// each, if any does.
    pub fn new(
        scenario: &FabricScenario,
        resolver: &mut Resolver,
        pods: u32,
        workload_nodes: Option<u32>,
        seed: u64,
    ) -> Result<Self, Diagnostic> {
        resolver.record(&keys::FABRIC, scenario.name.clone());
        if let Some(without_variant) = &scenario.without_variant {
            resolver.set(&keys::ACCELERATORS, Shape::peek_accelerators(without_variant, workload_nodes)?);
        }
        let is_single = pods > 1
            && Shape::peek_accelerators(resolver, workload_nodes)? == 1
            && resolver.peek(&keys::MEMORY_NODES).unwrap_or(0) == 0;
        if is_single {
            resolver.set(&keys::ACCELERATORS, 2);
        }
        let mut shape = Shape::configure(resolver, workload_nodes)?;
        let wiring = Arc::new(Wiring::new(Arc::new(Network::new(&shape.links, seed)?)));
        if is_single {
            resolver.record(&keys::ACCELERATORS, 1);
            shape.inventory = Inventory { switch_chips: 0, cables: 0 };
        }
        Ok(Self { ranks: if is_single { 1 } else { shape.accelerators }, shape, wiring })
    }

    /// Returns the total rate of a node's ports.
    pub fn node_rate(&self, id: EndpointId) -> BitRate {
        self.shape.links.total_rate(NodeId::from(id))
    }
}
