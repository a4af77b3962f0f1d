//! The registry of fabrics.
//!
//! The simulator is generic over the fabric. The registry is in this crate so that each copy of the simulator is
//! compiled here, once, and not in every crate that runs a simulation.

use std::ops::Deref;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_protocol::{Descriptor, Fabric, FabricInfo, Hardware};

use crate::pod::{DynFabric, PodModel};

/// The built-in fabrics, in the order in which reports list them. The first is the default.
pub static PROTOCOLS: &[Protocol] = &[
    Protocol::new(&flitwise_protocol::ualink::DESCRIPTOR_200G),
    Protocol::new(&flitwise_protocol::ualink::DESCRIPTOR_128G),
    Protocol::new(&flitwise_protocol::nvlink::DESCRIPTOR),
    Protocol::new(&flitwise_protocol::sue::DESCRIPTOR),
    Protocol::new(&flitwise_protocol::eth_x::DESCRIPTOR),
    Protocol::new(&flitwise_protocol::ethlink::DESCRIPTOR),
];

/// The descriptor of any fabric. It dereferences to the fabric's [`FabricInfo`].
#[derive(Clone, Copy)]
pub struct Protocol {
    info: &'static FabricInfo,
    descriptor: &'static dyn Configure,
    /// The simulator for pods of this fabric, at `flit` and `wire`.
    pub model: PodModel,
}

/// The part of a [`Descriptor`] that depends on the fabric's type.
trait Configure: Sync {
    fn configure(&self, resolver: &mut Resolver, hardware: &Hardware) -> Result<DynFabric, Diagnostic>;
}

impl<F: Fabric> Configure for Descriptor<F> {
    fn configure(&self, resolver: &mut Resolver, hardware: &Hardware) -> Result<DynFabric, Diagnostic> {
        (self.configure)(resolver, hardware).map(DynFabric::new)
    }
}

impl Protocol {
    /// Wraps a descriptor. This compiles the simulator for the fabric `F`, in the crate that calls it.
    pub const fn new<F: Fabric>(descriptor: &'static Descriptor<F>) -> Self {
        Self { info: &descriptor.info, descriptor, model: PodModel::of::<F>() }
    }

    /// Checks that the pod's ids fit the fabric's headers, reads the fabric's keys, and builds the fabric.
    pub fn configure(&self, resolver: &mut Resolver, hardware: &Hardware) -> Result<DynFabric, Diagnostic> {
        self.info.check_ids(&hardware.pod)?;
        self.descriptor.configure(resolver, hardware)
    }
}

impl Deref for Protocol {
    type Target = FabricInfo;

    fn deref(&self) -> &FabricInfo {
        self.info
    }
}
