//! The descriptor of EthLink.

use flitwise_base::config::Basis;

use super::monitor::negative_vectors;
use super::{EthLink, LinkParameters, keys, settings};
use crate::descriptor::{Descriptor, FabricInfo, Facts, Family, Features, LitmusMode};
use crate::ethernet::descriptor::{FEATURES, PHYSICAL_LAYER, seal_frame};
use crate::ethernet::{self, RH_ID_BITS};
use crate::stream_layer::{StreamFormat, StreamLayer, read_parameters};

pub static DESCRIPTOR: Descriptor<EthLink> = Descriptor {
    info: FabricInfo {
        tables: &[&keys::TABLE, &ethernet::keys::TABLE],
        bases: &[("link.fec", Basis::Assumed), ("ethernet.phy_latency", Basis::Assumed)],
        litmus_modes: &[
            LitmusMode { name: "by-address", settings: &[] },
            LitmusMode { name: "cached", settings: &[("ethlink.cache", "1MiB")] },
        ],
        features: Features { compressed_header: Some(""), ..FEATURES },
        facts: Facts {
            physical_layer: PHYSICAL_LAYER,
            link_layer: "LLR at both ends; CBFC or PFC, with the same classes",
            switch_header: "OEFH, whose layout is not public",
            commands: "Not public",
            order_and_atomics: "One path keeps order, and software does the rest",
            management: "The switch's event notification",
            owner: "ByteDance",
            openness: "A white paper, with no bit layouts",
            switches: "We know of none",
        },
        layers: &[StreamLayer {
            name: "ethlink",
            format: StreamFormat::Frame,
            basis: "specified for the link, and otherwise assumed",
            monitor: |stored, given| read_parameters::<LinkParameters>(stored)?.monitor(given),
            negative_vectors: |stored| Some(negative_vectors(&read_parameters(stored)?)),
            seal: seal_frame,
        }],
        ..FabricInfo::new("ethlink", "EthLink", Family::Ethernet, RH_ID_BITS)
    },
    configure: settings::configure,
};
