//! The descriptor of SUE.

use super::monitor::negative_vectors;
use super::{LinkParameters, Sue, keys, settings};
use crate::descriptor::{Descriptor, FabricInfo, Facts, Family, Features, LitmusMode};
use crate::ethernet::descriptor::{FEATURES, PHYSICAL_LAYER, seal_frame};
use crate::ethernet::{self, RH_ID_BITS};
use crate::stream_layer::{StreamFormat, StreamLayer, read_parameters};

pub static DESCRIPTOR: Descriptor<Sue> = Descriptor {
    info: FabricInfo {
        tables: &[&keys::TABLE, &ethernet::keys::TABLE],
        refusing_key: settings::refusing_key,
        litmus_modes: &[
            LitmusMode { name: "strict", settings: &[("sue.ordering", "strict")] },
            LitmusMode {
                name: "unordered",
                settings: &[("sue.ordering", "unordered"), ("sue.ports_per_instance", "2")],
            },
        ],
        features: Features {
            standard_header: Some("sue.header=ipv4"),
            compressed_header: Some("sue.header=afh2-compressed"),
            ..FEATURES
        },
        facts: Facts {
            physical_layer: PHYSICAL_LAYER,
            link_layer: "Whether LLR is on; CBFC or PFC, with the same classes",
            switch_header: "One of several: IP, or a compressed header that the switch must know",
            commands: "Left open: vendors must agree on encoding, code points and timers",
            order_and_atomics: "Strict or unordered; the set of atomics is left open",
            management: "Accelerator IDs and partitions",
            owner: "Broadcom, through the Open Compute Project",
            openness: "Yes: a published framework, which leaves the commands open",
            switches: "Yes: Tomahawk Ultra",
        },
        layers: &[StreamLayer {
            name: "sue",
            format: StreamFormat::Frame,
            basis: "specified for the link and the reliability header, and otherwise assumed",
            monitor: |stored, given| read_parameters::<LinkParameters>(stored)?.monitor(given),
            negative_vectors: |stored| Some(negative_vectors(&read_parameters(stored)?)),
            seal: seal_frame,
        }],
        ..FabricInfo::new("sue", "SUE", Family::Ethernet, RH_ID_BITS)
    },
    configure: settings::configure,
};
