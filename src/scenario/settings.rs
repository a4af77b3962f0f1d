//! The tables of a scenario file, and the register of protocols.

use serde::{Deserialize, Serialize};

use crate::program;
use flitwise_base::support::Invalid;
use flitwise_base::support::text::is_same_name;
use flitwise_protocol::{EndpointSettings, Hardware, LinkSettings, SwitchSettings};
use flitwise_protocol::{eth_x, ethernet, ethlink, nvlink, sue, ualink};
use flitwise_simulator::pod::{self, DynFabric};
use flitwise_workload as workload;

/// The whole of a scenario file but its variants, vendors, faults and mix. A `None` is a default that follows from other settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub seed: u64,
    pub fidelity: Fidelity,
    pub pod: pod::Settings,
    pub link: LinkSettings,
    pub switch: SwitchSettings,
    pub endpoint: EndpointSettings,
    pub management: pod::management::Settings,
    /// Only here to give its keys.
    pub fault: pod::Fault,
    pub workload: workload::Settings,
    pub software: workload::Software,
    pub program: program::Settings,
    pub ualink: ualink::Settings,
    pub ualink_128g: ualink::pcie::Settings,
    pub nvlink: nvlink::Settings,
    pub sue: sue::Settings,
    pub eth_x: eth_x::Settings,
    pub ethlink: ethlink::Settings,
    pub ethernet: ethernet::Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fidelity {
    #[default]
    Auto,
    Wire,
    Flit,
    Flow,
}

impl Fidelity {
    pub fn name(self) -> &'static str {
        ["auto", "wire", "flit", "flow"][self as usize]
    }
}

pub struct Protocol {
    /// The name in scenarios and in JSON.
    pub name: &'static str,
    /// The name as its owner writes it, for tables and sentences.
    pub title: &'static str,
    /// What a run with these resolved settings takes for granted, beyond the values of its keys.
    pub assumptions: fn(&Settings, &Hardware) -> Vec<&'static str>,
    /// The tables that it reads, besides those of every fabric.
    pub tables: &'static [&'static str],
    /// Whether its switches compute, and what a run that relies on that must say.
    pub in_network: (fn(&Settings) -> bool, Option<&'static str>),
    /// The key of its delay on a link, and those of the delays in its stack.
    pub delays: (&'static str, &'static [&'static str]),
    /// Checks those tables and fills in their defaults. It may add warnings.
    pub prepare: fn(&mut Settings, &Hardware, &mut Vec<String>) -> Result<DynFabric, Invalid>,
}

const UALINK_2: &str = "in-network compute is a model of the behaviour of UALink 2.0, whose text is not public";

/// The first is the default.
pub static PROTOCOLS: [Protocol; 6] = [
    Protocol {
        name: "ualink",
        title: "UALink 200G",
        assumptions: |_, _| Vec::new(),
        tables: &["ualink"],
        delays: ("ualink.link_latency", &[]),
        in_network: (|_| true, Some(UALINK_2)),
        prepare: |all, hardware, warnings| all.ualink.resolve(hardware, warnings).map(DynFabric::from),
    },
    Protocol {
        name: "ualink-128g",
        title: "UALink 128G",
        assumptions: |_, hardware| ualink::pcie::Settings::assumptions(hardware),
        tables: &["ualink", "ualink-128g"],
        delays: ("ualink.link_latency", &[]),
        in_network: (|_| true, Some(UALINK_2)),
        prepare: |all, hardware, warnings| {
            all.ualink_128g.resolve(&mut all.ualink, hardware, warnings).map(DynFabric::from)
        },
    },
    Protocol {
        name: "nvlink",
        title: "NVLink",
        assumptions: |all, hardware| all.nvlink.assumptions(hardware),
        tables: &["nvlink"],
        delays: ("nvlink.link_latency", &[]),
        in_network: (|all| all.nvlink.has_sharp(all.link.rate), None),
        prepare: |all, hardware, warnings| all.nvlink.resolve(hardware, warnings).map(DynFabric::from),
    },
    Protocol {
        name: "sue",
        title: "SUE",
        assumptions: |_, hardware| ethernet::path_assumptions(hardware),
        tables: &["sue", "ethernet"],
        delays: ("ethernet.phy_latency", &["sue.bridge_latency"]),
        in_network: (|_| false, None),
        prepare: |all, hardware, warnings| all.sue.resolve(&mut all.ethernet, hardware, warnings).map(DynFabric::from),
    },
    Protocol {
        name: "eth-x",
        title: "ETH-X",
        assumptions: |all, hardware| all.eth_x.assumptions(hardware),
        tables: &["eth-x", "ethernet"],
        delays: ("ethernet.phy_latency", &["eth-x.paxi_latency", "eth-x.ucie_latency"]),
        in_network: (|_| false, None),
        prepare: |all, hardware, warnings| {
            all.eth_x.resolve(&mut all.ethernet, hardware, warnings).map(DynFabric::from)
        },
    },
    Protocol {
        name: "ethlink",
        title: "EthLink",
        assumptions: |_, hardware| ethernet::path_assumptions(hardware),
        tables: &["ethlink", "ethernet"],
        delays: ("ethernet.phy_latency", &["ethlink.stack_latency"]),
        in_network: (|_| false, None),
        prepare: |all, hardware, warnings| {
            all.ethlink.resolve(&mut all.ethernet, hardware, warnings).map(DynFabric::from)
        },
    },
];

/// The name of a fabric as its owner writes it. A variant's name stays as it is.
pub fn title(fabric: &str) -> &str {
    PROTOCOLS.iter().find(|protocol| protocol.name == fabric).map_or(fabric, |protocol| protocol.title)
}

impl Protocol {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROTOCOLS.iter().find(|protocol| is_same_name(protocol.name, name) || protocol.title.eq_ignore_ascii_case(name))
    }

    pub fn is_ethernet(&self) -> bool {
        self.tables.contains(&"ethernet")
    }

    /// Whether a key, or a table, belongs only to other protocols.
    pub fn is_foreign(&self, key: &str) -> bool {
        let table = key.split('.').next().unwrap_or_default();
        !self.tables.contains(&table) && PROTOCOLS.iter().any(|other| other.tables.contains(&table))
    }
}
