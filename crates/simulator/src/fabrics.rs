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

#[cfg(test)]
mod tests {
    use flitwise_protocol::PodInfo;
    use flitwise_protocol::hardware::{link, switch};
    use flitwise_protocol::stream_layer::StreamFormat;

    use super::*;

    fn configure(protocol: &Protocol, nodes: u16) -> Result<DynFabric, Diagnostic> {
        let hardware = Hardware::default();
        protocol.configure(&mut Resolver::default(), &Hardware { pod: PodInfo { nodes, ..hardware.pod }, ..hardware })
    }

    #[test]
    fn each_fabric_takes_as_many_nodes_as_its_ids_can_name_and_no_more() {
        for protocol in PROTOCOLS {
            // The ids of ETH-X are as wide as the simulator's own.
            let max_nodes = if protocol.name == "eth-x" { u16::MAX } else { 1024 };
            assert!(configure(protocol, max_nodes).is_ok(), "{}", protocol.name);
            if let Some(too_many) = max_nodes.checked_add(1) {
                let refusal = configure(protocol, too_many).err().expect("the pod is refused").summary();
                assert!(refusal.contains(&format!("10-bit ids of {} can name 1024", protocol.title)), "{refusal}");
            }
        }
    }

    #[test]
    fn each_descriptor_agrees_with_the_fabric_that_it_configures() {
        for protocol in PROTOCOLS {
            let fabric = configure(protocol, 2).unwrap();
            assert_eq!(fabric.capabilities.has_registers, protocol.has_registers, "{}", protocol.name);
            assert_eq!(fabric.can_verify(), !protocol.layers.is_empty(), "{}", protocol.name);
            for layer in protocol.layers {
                assert!((layer.monitor)(&fabric.link_parameters(), Default::default()).is_some(), "{}", layer.name);
                fabric.standalone_port(0, layer.format == StreamFormat::TlFlit);
            }
        }
    }

    #[test]
    fn each_exception_to_a_basis_names_a_key_of_its_fabric() {
        for protocol in PROTOCOLS {
            let keys = protocol.keys().chain(link::TABLE.keys.iter().chain(switch::TABLE.keys).copied());
            let names: Vec<&str> = keys.map(|key| key.name()).chain(["link.rate"]).collect();
            for (name, _) in protocol.bases {
                assert!(names.contains(name), "{name} on {}", protocol.name);
            }
        }
    }
}
