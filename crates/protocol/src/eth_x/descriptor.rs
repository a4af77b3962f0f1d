//! The descriptor of ETH-X.

use super::constants::HAS_REGISTERS;
use super::monitor::negative_vectors;
use super::{EthX, LinkParameters, keys, settings};
use crate::descriptor::{Descriptor, FabricInfo, Facts, Family, Features, LitmusMode};
use crate::ethernet;
use crate::ethernet::descriptor::{FEATURES, PHYSICAL_LAYER, seal_frame};
use crate::stream_layer::{StreamFormat, StreamLayer, read_parameters};

/// The width of a DeviceID.
const ID_BITS: u32 = u16::BITS;

/// A pod of two tiers in which each accelerator has one port, so that only ECMP can reorder.
const TWO_TIERS: &[(&str, &str)] = &[
    ("eth-x.flow_entropy", "true"),
    ("pod.topology", "two-tier"),
    ("pod.ports", "1"),
    ("pod.leaf_size", "1"),
    ("pod.uplinks", "2"),
    ("pod.spines", "2"),
];

pub static DESCRIPTOR: Descriptor<EthX> = Descriptor {
    info: FabricInfo {
        tables: &[&keys::TABLE, &ethernet::keys::TABLE],
        has_registers: HAS_REGISTERS,
        litmus_modes: &[
            LitmusMode { name: "by-address", settings: &[] },
            LitmusMode { name: "flow-entropy", settings: TWO_TIERS },
        ],
        features: Features {
            standard_header: Some("eth-x.header=ip"),
            compressed_header: Some("eth-x.header=pri"),
            ..FEATURES
        },
        facts: Facts {
            physical_layer: PHYSICAL_LAYER,
            link_layer: "LLR at both ends; CBFC or PFC, with the same classes",
            switch_header: "PRI, which the switch must know, or IP",
            commands: "AXI over PAXI: beat width, IDs and credits",
            order_and_atomics: "AXI's rules; the target must have the operator",
            management: "Device IDs and address maps",
            owner: "ODCC, led by Tencent and CAICT",
            openness: "A white paper, not a full specification",
            switches: "A prototype rack has used Tomahawk 5",
        },
        layers: &[StreamLayer {
            name: "eth-x",
            format: StreamFormat::Frame,
            basis: "specified for the link, and otherwise assumed",
            monitor: |stored, given| read_parameters::<LinkParameters>(stored)?.monitor(given),
            negative_vectors: |stored| Some(negative_vectors(&read_parameters(stored)?)),
            seal: seal_frame,
        }],
        ..FabricInfo::new("eth-x", "ETH-X", Family::Ethernet, ID_BITS)
    },
    configure: settings::configure,
};
