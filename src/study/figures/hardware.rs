//! The hardware that a pod is built of.

use flitwise_base::coding::Fec;
use flitwise_base::topology::{Inventory, Topology, keys as pod};
use flitwise_base::units::Picos;
use flitwise_protocol::anatomy::StageTotals;
use serde::Serialize;

use crate::cost::Bill;
use crate::study::experiment::Experiment;

/// The pod's bill of materials, and the rates and delays of its parts.
#[derive(Clone, Debug, Serialize)]
pub struct HardwareFigures {
    /// The numbers of accelerators and of NICs, in all the pods together.
    pub accelerators: u32,
    pub nics: u32,
    /// The parts of one pod.
    #[serde(flatten)]
    pub inventory: Inventory,
    /// A description of the lanes or links that make up one port.
    pub port: String,
    /// The rate of one port after FEC overhead. It differs from `link.rate` if the fabric does not offer that rate.
    pub port_gbps: f64,
    /// The parts of all the pods and of the network, with their price and their power.
    #[serde(flatten)]
    pub bill: Bill,
    #[serde(skip)]
    pub topology: Topology,
    /// The number of ports on each node, or `None` if the nodes differ.
    #[serde(skip)]
    pub ports: Option<usize>,
    #[serde(skip)]
    pub fec: Fec,
    /// The latency of a switch, or `None` if the pod has no switches.
    #[serde(skip)]
    pub switch_latency: Option<Picos>,
    /// The delay of a link's two ends together, without the cable. If links of different rates differ in it, this is
    /// the longest.
    #[serde(skip)]
    pub link_delay: Picos,
    /// The shortest such delay.
    #[serde(skip)]
    pub min_link_delay: Picos,
    /// The delay of a protocol stack, for sending and receiving together.
    #[serde(skip)]
    pub stack_delay: Picos,
}

impl HardwareFigures {
    pub fn of(experiment: &Experiment) -> Self {
        let Experiment { shape, pod, .. } = experiment;
        let fabric = &pod.main().fabric;
        let StageTotals { sending, receiving, .. } = pod.main().stages().totals();
        let link_delays = pod.classes().iter().map(|port| port.stages().totals().link);
        let port_gbps = fabric.capabilities.coding.rate.0 as f64 / 1e9 * fabric.capabilities.links_per_port as f64;
        Self {
            accelerators: experiment.ranks(),
            nics: experiment.cluster.as_ref().map_or(0, |cluster| cluster.network.nics()),
            inventory: shape.inventory,
            port: fabric.port.clone(),
            port_gbps,
            bill: experiment.costing.bill.clone(),
            link_delay: link_delays.clone().max().unwrap_or_default(),
            min_link_delay: link_delays.min().unwrap_or_default(),
            stack_delay: sending + receiving,
            topology: shape.topology,
            ports: experiment.value(&pod::PORTS),
            fec: fabric.capabilities.coding.fec,
            switch_latency: (shape.inventory.switch_chips > 0).then_some(pod.main().hardware.switch_latency),
        }
    }

    pub fn has_unequal_link_delays(&self) -> bool {
        self.min_link_delay != self.link_delay
    }

    /// Returns the name of the FEC, as tables print it.
    pub fn fec_name(&self) -> &'static str {
        match self.fec {
            Fec::Rs544 => "RS-544",
            Fec::Rs272 => "RS-272",
            Fec::None => "none",
            Fec::Pcie => "PCIe",
        }
    }

    /// Returns the name of the topology, as `pod.topology` takes it.
    pub fn topology_name(&self) -> &'static str {
        match self.topology {
            Topology::Switched => "switched",
            Topology::Direct => "direct",
            Topology::TwoTier => "two-tier",
            Topology::Custom => "custom",
        }
    }
}
