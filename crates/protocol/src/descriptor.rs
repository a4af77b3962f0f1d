//! All that the rest of the program knows of a fabric before it is configured.

use flitwise_base::config::{Basis, Diagnostic, KeyRef, Resolver, Role, Table};
use flitwise_base::support::text::is_same_name;
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::units::BitRate;

use crate::hardware::{Hardware, PodInfo};
use crate::stream_layer::StreamLayer;

/// The description of the fabric `F`. Each fabric's folder has one as a `static`, and the simulator's registry lists
/// it.
pub struct Descriptor<F> {
    pub info: FabricInfo,
    /// Reads the fabric's keys, checks them against the hardware, and builds the fabric. It adds any warnings and
    /// assumptions to the resolver.
    pub configure: fn(&mut Resolver, &Hardware) -> Result<F, Diagnostic>,
}

/// The static data of a [`Descriptor`]. A fabric starts from [`FabricInfo::new`], and overrides fields.
pub struct FabricInfo {
    /// The name in scenarios and in JSON.
    pub name: &'static str,
    /// The name as its owner writes it, for tables and sentences.
    pub title: &'static str,
    pub family: Family,
    /// The width of an accelerator's id in the fabric's headers.
    pub id_bits: u32,
    /// The tables of keys that the fabric reads, besides those that every fabric has.
    pub tables: &'static [&'static Table],
    /// Keys whose defaults have another basis on this fabric than their declarations give.
    pub bases: &'static [(&'static str, Basis)],
    pub in_network: InNetwork,
    /// Whether the fabric carries accesses to registers, so that a message can suggest it.
    pub has_registers: bool,
    /// Returns the name of a key whose given value makes targets refuse some transactions, which `flow` cannot model.
    pub refusing_key: fn(&Resolver) -> Option<&'static str>,
    /// The ordering modes in which the litmus tests run.
    pub litmus_modes: &'static [LitmusMode],
    pub features: Features,
    pub facts: Facts,
    /// The layers that can be decoded and checked. A fabric that has any must implement [`Verify`](crate::Verify).
    pub layers: &'static [StreamLayer],
}

/// The two kinds of fabric that the scorecard sets against each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// The fabric has a link layer of its own, which carries flits.
    Flit,
    /// The fabric carries its transactions in Ethernet frames.
    Ethernet,
}

/// A fabric's support for multicast and reduction in its switches.
pub struct InNetwork {
    /// Returns whether the fabric's specification has in-network compute, for the given keys and port rate. That is
    /// the default of `switch.in_network`.
    pub is_default: fn(&Resolver, BitRate) -> bool,
    /// What a run that relies on that default takes for granted.
    pub assumption: Option<&'static str>,
}

/// One ordering mode of a fabric.
pub struct LitmusMode {
    pub name: &'static str,
    /// The keys and values that select the mode. One that sets a key of `[pod]` is left out on the user's own pod.
    pub settings: &'static [(&'static str, &'static str)],
}

/// How the scorecard selects each feature that it measures, as `key=value`. `None` means that the fabric has no such
/// choice, and an empty string that it always has the feature.
#[derive(Clone, Copy)]
pub struct Features {
    pub standard_header: Option<&'static str>,
    pub compressed_header: Option<&'static str>,
    pub no_packing: Option<&'static str>,
    pub no_address_cache: Option<&'static str>,
    pub cut_through: Option<&'static str>,
    pub store_and_forward: Option<&'static str>,
    pub link_retry: Option<&'static str>,
    pub no_link_retry: Option<&'static str>,
    pub credits: Option<&'static str>,
    pub pfc: Option<&'static str>,
}

impl Features {
    /// The features of a fabric that always forwards at once, retries on each link and uses credits.
    pub const FIXED: Self = Self {
        standard_header: None,
        compressed_header: None,
        no_packing: None,
        no_address_cache: None,
        cut_through: Some(""),
        store_and_forward: None,
        link_retry: Some(""),
        no_link_retry: None,
        credits: Some(""),
        pfc: None,
    };
}

/// What the scorecard says of a fabric that no simulation can show. The first six fields say what two vendors must
/// agree on for their products to interoperate.
pub struct Facts {
    pub physical_layer: &'static str,
    /// Link-level retry and flow control.
    pub link_layer: &'static str,
    /// The header that a switch reads.
    pub switch_header: &'static str,
    pub commands: &'static str,
    pub order_and_atomics: &'static str,
    /// Management, and the isolation of tenants.
    pub management: &'static str,
    pub owner: &'static str,
    /// Whether the specification is open.
    pub openness: &'static str,
    /// Whether switches for the fabric ship.
    pub switches: &'static str,
}

impl Facts {
    pub const UNKNOWN: Self = Self {
        physical_layer: "Not known",
        link_layer: "Not known",
        switch_header: "Not known",
        commands: "Not known",
        order_and_atomics: "Not known",
        management: "Not known",
        owner: "Not known",
        openness: "Not known",
        switches: "Not known",
    };
}

impl FabricInfo {
    /// Describes a fabric that has no keys of its own, no in-network compute and no stream layers.
    pub const fn new(name: &'static str, title: &'static str, family: Family, id_bits: u32) -> Self {
        Self {
            name,
            title,
            family,
            id_bits,
            tables: &[],
            bases: &[],
            in_network: InNetwork { is_default: |_, _| false, assumption: None },
            has_registers: false,
            refusing_key: |_| None,
            litmus_modes: &[LitmusMode { name: "by-address", settings: &[] }],
            features: Features::FIXED,
            facts: Facts::UNKNOWN,
            layers: &[],
        }
    }

    /// Returns whether `name` is the fabric's name or its title, in any letter case.
    pub fn is_called(&self, name: &str) -> bool {
        is_same_name(self.name, name) || self.title.eq_ignore_ascii_case(name)
    }

    /// Returns the keys of the fabric's own tables.
    pub fn keys(&self) -> impl Iterator<Item = KeyRef> + use<> {
        self.tables.iter().flat_map(|table| table.keys).copied()
    }

    /// Returns the first of the fabric's own keys that has a role which `is_wanted` accepts.
    pub fn key_with_role(&self, is_wanted: fn(&Role) -> bool) -> Option<KeyRef> {
        self.keys().find(|key| key.declaration().roles.iter().any(is_wanted))
    }

    /// Returns the basis of a key's default on this fabric, if it is not the declared one.
    pub fn basis_of(&self, key: &str) -> Option<Basis> {
        self.bases.iter().find(|(name, _)| *name == key).map(|&(_, basis)| basis)
    }

    /// Refuses a pod whose ids do not fit the fabric's headers.
    pub fn check_ids(&self, pod: &PodInfo) -> Result<(), Diagnostic> {
        let Self { title, id_bits, .. } = *self;
        let max_nodes = 1u64 << id_bits;
        if u64::from(pod.nodes) > max_nodes {
            let cause = format!(
                "the pod has {} accelerators and memory nodes, and the {id_bits}-bit ids of {title} can name \
                 {max_nodes}",
                pod.nodes
            );
            let remedy = "choose a smaller pod, or another fabric";
            return Err(ACCELERATORS.error(cause, remedy));
        }
        Ok(())
    }
}
