//! The descriptors of UALink 200G and UALink 128G.

use flitwise_base::config::Basis;

use super::dl::{Flit640, Format};
use super::monitor::LinkParameters;
use super::pcie::{self, Flit256};
use super::settings::PhysicalLayer;
use super::{Ualink, keys, negative_vectors};
use crate::descriptor::{Descriptor, FabricInfo, Facts, Family, Features, InNetwork, LitmusMode};
use crate::stream_layer::{StreamFormat, StreamLayer, read_parameters};

/// The width of the source and destination ids of a request or a response.
const ID_BITS: u32 = 10;

const IN_NETWORK: InNetwork = InNetwork {
    is_default: |_, _| true,
    assumption: Some("in-network compute is a model of the behaviour of UALink 2.0, whose text is not public"),
};

const LITMUS_MODES: &[LitmusMode] = &[
    LitmusMode { name: "strict", settings: &[("ualink.ordering", "strict")] },
    LitmusMode { name: "non-strict", settings: &[("ualink.ordering", "non-strict")] },
];

const FEATURES: Features = Features { no_address_cache: Some("ualink.address_cache=false"), ..Features::FIXED };

pub static DESCRIPTOR_200G: Descriptor<Ualink<Flit640>> = Descriptor {
    info: FabricInfo {
        tables: &[&keys::TABLE],
        in_network: IN_NETWORK,
        litmus_modes: LITMUS_MODES,
        features: FEATURES,
        facts: Facts {
            physical_layer: "Lane rate, width and FEC interleave",
            link_layer: "Fixed by the specification; credits are advertised",
            switch_header: "Fixed by the specification",
            commands: "Fixed; both ends must agree on address caching and compression",
            order_and_atomics: "The ordering mode, along a whole path; the atomics and their codes, which are left to \
                                vendors",
            management: "One pod controller; one security mode and its keys in a virtual pod",
            owner: "UALink Consortium",
            openness: "Yes: a published specification, under the consortium's licence",
            switches: "We know of none",
        },
        layers: &[
            StreamLayer {
                name: "ualink-tl",
                format: StreamFormat::TlFlit,
                basis: "specified, but for byte order",
                monitor: |stored, given| Some(read_parameters::<LinkParameters>(stored)?.tl_monitor(given)),
                negative_vectors: |_| Some(negative_vectors::tl_vectors()),
                seal: |_| false,
            },
            data_link::<Flit640>("ualink-dl", 640, "specified, but for byte order"),
        ],
        ..FabricInfo::new("ualink", "UALink 200G", Family::Flit, ID_BITS)
    },
    configure: |resolver, hardware| {
        let physical = PhysicalLayer::at_200g(resolver, hardware)?;
        Ualink::new(resolver, hardware, physical)
    },
};

pub static DESCRIPTOR_128G: Descriptor<Ualink<Flit256>> = Descriptor {
    info: FabricInfo {
        tables: &[&keys::TABLE, &pcie::TABLE],
        bases: &[("link.rate", Basis::Assumed), ("ualink.replay_buffer", Basis::Assumed)],
        in_network: IN_NETWORK,
        litmus_modes: LITMUS_MODES,
        features: FEATURES,
        facts: Facts {
            physical_layer: "PCIe's lanes, rate and clocking",
            link_layer: "PCIe's flits; their replay is not public",
            switch_header: "No public document describes a switch",
            commands: "As at 200G",
            order_and_atomics: "As at 200G",
            management: "As at 200G",
            owner: "UALink Consortium",
            openness: "The consortium's; it builds on PCIe, whose text is for members",
            switches: "We know of none",
        },
        layers: &[data_link::<Flit256>("ualink-128g", 256, "assumed, but for the TL and PCIe's flit")],
        ..FabricInfo::new("ualink-128g", "UALink 128G", Family::Flit, ID_BITS)
    },
    configure: |resolver, hardware| {
        let physical = pcie::physical_layer(resolver, hardware)?;
        Ualink::new(resolver, hardware, physical)
    },
};

/// Describes the layer whose DL flits have the format `F`, and are `flit_bytes` long.
const fn data_link<F: Format>(name: &'static str, flit_bytes: usize, basis: &'static str) -> StreamLayer {
    StreamLayer {
        name,
        format: StreamFormat::DlFlit(flit_bytes),
        basis,
        monitor: |stored, given| Some(read_parameters::<LinkParameters>(stored)?.dl_monitor::<F>(given)),
        negative_vectors: |_| Some(negative_vectors::dl_vectors::<F>()),
        seal: |flit| {
            F::seal(flit);
            true
        },
    }
}
