//! The descriptor of NVLink.

use flitwise_base::config::Basis;

use super::monitor::LinkParameters;
use super::negative_vectors::negative_vectors;
use super::packet::TARGET_SHIFT;
use super::{NvLink, keys, settings};
use crate::descriptor::{Descriptor, FabricInfo, Facts, Family, InNetwork, LitmusMode};
use crate::stream_layer::{StreamFormat, StreamLayer, read_parameters};

/// The width of a target's id, which is the top of a request's 64-bit address.
const ID_BITS: u32 = u64::BITS - TARGET_SHIFT;

pub static DESCRIPTOR: Descriptor<NvLink> = Descriptor {
    info: FabricInfo {
        tables: &[&keys::TABLE],
        bases: &[("link.fec", Basis::Assumed), ("link.rate", Basis::Assumed), ("switch.in_network", Basis::Published)],
        in_network: InNetwork { is_default: settings::has_sharp, assumption: None },
        litmus_modes: &[LitmusMode { name: "posted", settings: &[] }],
        facts: Facts {
            physical_layer: "One generation of NVIDIA's",
            link_layer: "Not public",
            switch_header: "Not public",
            commands: "Not public",
            order_and_atomics: "NVIDIA's",
            management: "Fabric Manager",
            owner: "NVIDIA",
            openness: "No: it is proprietary",
            switches: "Yes: NVSwitch",
        },
        layers: &[StreamLayer {
            name: "nvlink",
            format: StreamFormat::Flits,
            basis: "assumed",
            monitor: |stored, given| read_parameters::<LinkParameters>(stored)?.monitor(given),
            negative_vectors: |stored| Some(negative_vectors(&read_parameters(stored)?)),
            seal: |_| false,
        }],
        ..FabricInfo::new("nvlink", "NVLink", Family::Flit, ID_BITS)
    },
    configure: settings::configure,
};
