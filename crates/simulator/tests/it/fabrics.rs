//! Tests of the registry of fabrics.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_protocol::hardware::{link, switch};
use flitwise_protocol::stream_layer::StreamFormat;
use flitwise_protocol::{Hardware, PodInfo};
use flitwise_simulator::fabrics::{PROTOCOLS, Protocol};
use flitwise_simulator::pod::DynFabric;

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
