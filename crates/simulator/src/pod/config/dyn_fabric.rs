//! A configured fabric behind one type, so that only the simulator need be generic.

use std::any::Any;

use flitwise_base::transaction::{Access, EndpointId};
use flitwise_base::units::Picos;
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::standalone::StandalonePort;
use flitwise_protocol::{Capabilities, DeviceKind, Explain, Fabric, Identity, Verify};
use serde_json::Value;

/// The methods of a [`Fabric`] that do not name its types.
trait Erased: Any {
    fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]>;
    fn flow_labels(&self, request: &Access) -> Option<[u32; 2]>;
    fn detour(&self, target: EndpointId, address: u64, working: u128) -> Option<u8>;
    fn stages(&self, propagation: Picos) -> Stages;
    fn explain(&self) -> Option<&dyn Explain>;
    fn verify(&self) -> Option<&dyn Verify>;
}

impl<F: Fabric> Erased for F {
    fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]> {
        Fabric::discover(self, ends)
    }

    fn flow_labels(&self, request: &Access) -> Option<[u32; 2]> {
        Fabric::flow_labels(self, request)
    }

    fn detour(&self, target: EndpointId, address: u64, working: u128) -> Option<u8> {
        Fabric::detour(self, target, address, working)
    }

    fn stages(&self, propagation: Picos) -> Stages {
        Fabric::stages(self, propagation)
    }

    fn explain(&self) -> Option<&dyn Explain> {
        Fabric::explain(self)
    }

    fn verify(&self) -> Option<&dyn Verify> {
        Fabric::verify(self)
    }
}

/// Any fabric, configured and ready to run. [`Protocol::configure`](crate::fabrics::Protocol::configure) makes one.
pub struct DynFabric {
    pub capabilities: Capabilities,
    /// What one port is made of, in a few characters such as `4 x 200G`.
    pub port: String,
    fabric: Box<dyn Erased>,
}

impl DynFabric {
    pub fn new(fabric: impl Fabric) -> Self {
        Self { capabilities: fabric.capabilities(), port: fabric.describe_port(), fabric: Box::new(fabric) }
    }

    pub(crate) fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]> {
        self.fabric.discover(ends)
    }

    pub fn flow_labels(&self, request: &Access) -> Option<[u32; 2]> {
        self.fabric.flow_labels(request)
    }

    pub fn detour(&self, target: EndpointId, address: u64, working: u128) -> Option<u8> {
        self.fabric.detour(target, address, working)
    }

    /// Names the fixed delays on a transaction's way over a link whose cable takes `propagation`.
    pub fn stages(&self, propagation: Picos) -> Stages {
        self.fabric.stages(propagation)
    }

    pub(crate) fn explain(&self) -> Option<&dyn Explain> {
        self.fabric.explain()
    }

    /// Returns whether the fabric can take its packets apart, as `explain` needs.
    pub fn can_explain(&self) -> bool {
        self.fabric.explain().is_some()
    }

    /// Returns whether the fabric's links can be captured, and it has a standalone port for test benches.
    pub fn can_verify(&self) -> bool {
        self.fabric.verify().is_some()
    }

    /// Returns the parameters of a link between two accelerators. The fabric must have a stream layer.
    pub fn link_parameters(&self) -> Value {
        self.verify().link_parameters(DeviceKind::Accelerator)
    }

    /// Builds one standalone port of accelerator `id`, for a test bench. With `at_tl`, its boundary is that of the
    /// transaction layer. The fabric must have a stream layer at that boundary.
    pub fn standalone_port(&self, id: EndpointId, at_tl: bool) -> Box<dyn StandalonePort> {
        if at_tl {
            self.verify().standalone_tl_port(id).expect("a fabric with TL flits has a port for them")
        } else {
            self.verify().standalone_port(id)
        }
    }

    pub(crate) fn verify(&self) -> &dyn Verify {
        self.fabric.verify().expect("a fabric with a stream layer implements `Verify`")
    }

    /// Returns the fabric as its own type, which must be `F`.
    pub fn as_fabric<F: Fabric>(&self) -> &F {
        (&*self.fabric as &dyn Any).downcast_ref().expect("all the ports of a pod have one protocol")
    }
}
