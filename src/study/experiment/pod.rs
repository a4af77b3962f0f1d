//! Reads the keys of the pod, and wires it up.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::{LinkClass, Network, NodeId, Shape, keys};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Picos};
use flitwise_protocol::hardware::LinkBudget;
use flitwise_simulator::pod::Wiring;

use crate::scenario::FabricScenario;

/// A pod that is wired with one link for each port. Its fabric may yet build each port of several links.
pub struct WiredPod {
    pub shape: Shape,
    pub wiring: Arc<Wiring>,
}

/// The links of a pod, reduced to the three figures by which a collective is planned.
pub struct PlanningLinks {
    /// The total rate of an accelerator's ports.
    pub node_rate: BitRate,
    /// The rate of one path between two accelerators.
    pub path_rate: BitRate,
    /// How much longer the longest path takes, one way, than if all its cables were the pod's shortest.
    pub extra_propagation: Picos,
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

    /// Describes the links to whatever must plan for the whole pod at once. Where they differ, the slowest count,
    /// because a collective waits for its slowest member.
    pub fn links_for_planning(&self) -> PlanningLinks {
        let network = &self.wiring.network;
        if let [class] = network.classes() {
            return PlanningLinks { node_rate: self.node_rate(0), path_rate: class.rate, extra_propagation: Picos(0) };
        }
        let budget = LinkBudget::of(network);
        let shortest_link = network.classes().iter().map(LinkClass::propagation).min().unwrap_or_default();
        PlanningLinks {
            node_rate: (0..self.shape.accelerators).map(|id| self.node_rate(id)).fold(budget.node_rate, BitRate::min),
            path_rate: budget.slowest_rate,
            extra_propagation: budget.path_propagation - shortest_link * (u64::from(network.max_switches()) + 1),
        }
    }

    /// Returns the total rate of a node's ports.
    pub fn node_rate(&self, id: EndpointId) -> BitRate {
        self.shape.links.total_rate(NodeId::from(id))
    }
}
