//! A fabric behind one type, so that a study need not be generic.

use std::any::Any;

use crate::pod::run::PodRun;
use crate::pod::{Backend, Drivers, Plan};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::monitor::Sent;
use flitwise_protocol::peer::Peer;
use flitwise_protocol::{Capabilities, End, Fabric, Identity};
use flitwise_protocol::{eth_x, ethlink, nvlink, sue, ualink};

/// A fabric whose type is forgotten.
pub(crate) trait Erased: Any {
    fn start<'a>(&'a self, plan: &'a Plan, drivers: Drivers) -> Box<dyn Backend + 'a>;
    fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]>;
    fn stages(&self, propagation: Picos) -> Stages;
    fn link_parameters(&self, partner: End) -> serde_json::Value;
    fn start_up(&self, partner: End) -> Vec<Sent>;
    fn peer(&self, id: EndpointId, at_tl: bool) -> Box<dyn Peer>;
}

impl<F: Fabric> Erased for F {
    fn start<'a>(&'a self, plan: &'a Plan, drivers: Drivers) -> Box<dyn Backend + 'a> {
        Box::new(PodRun::new(self, plan, drivers))
    }

    fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]> {
        Fabric::discover(self, ends)
    }

    fn stages(&self, propagation: Picos) -> Stages {
        Fabric::stages(self, propagation)
    }

    fn link_parameters(&self, partner: End) -> serde_json::Value {
        serde_json::json!(Fabric::link_parameters(self, partner))
    }

    fn start_up(&self, partner: End) -> Vec<Sent> {
        Fabric::start_up(self, partner)
    }

    fn peer(&self, id: EndpointId, at_tl: bool) -> Box<dyn Peer> {
        Fabric::peer(self, id, at_tl)
    }
}

/// Any fabric, ready to run.
pub struct DynFabric {
    pub capabilities: Capabilities,
    /// What one port is.
    pub port: String,
    pub(crate) fabric: Box<dyn Erased>,
}

impl DynFabric {
    pub fn new(fabric: impl Fabric) -> Self {
        Self { capabilities: fabric.capabilities(), port: fabric.describe_port(), fabric: Box::new(fabric) }
    }

    pub(crate) fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]> {
        self.fabric.discover(ends)
    }

    pub fn stages(&self, propagation: Picos) -> Stages {
        self.fabric.stages(propagation)
    }

    /// Of a link between two accelerators.
    pub fn link_parameters(&self) -> serde_json::Value {
        self.fabric.link_parameters(End::Accelerator)
    }

    pub fn peer(&self, id: EndpointId, at_tl: bool) -> Box<dyn Peer> {
        self.fabric.peer(id, at_tl)
    }

    pub(crate) fn as_fabric<F: Fabric>(&self) -> &F {
        (&*self.fabric as &dyn Any).downcast_ref().expect("a pod's vendors share its protocol")
    }
}

/// The simulator is generic over the fabric. These conversions make this crate, and not its callers, compile each copy.
macro_rules! compile_here {
    ($($fabric:ty),*) => {$(
        impl From<$fabric> for DynFabric {
            #[inline(never)]
            fn from(fabric: $fabric) -> Self {
                Self::new(fabric)
            }
        }
    )*};
}

compile_here!(
    ualink::Ualink<ualink::Flit640>,
    ualink::Ualink<ualink::pcie::Flit256>,
    nvlink::NvLink,
    sue::Sue,
    eth_x::EthX,
    ethlink::EthLink
);
