use serde::{Deserialize, Serialize};

use super::{Error, Place};
use crate::pod::Topology;
use crate::protocol::{EndpointSettings, LinkSettings, SwitchSettings, ethernet, sue, ualink};
use crate::workload;

/// The whole of a scenario file. A `None` is a default that follows from other settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub seed: u64,
    pub fidelity: Fidelity,
    pub pod: PodSettings,
    pub link: LinkSettings,
    pub switch: SwitchSettings,
    pub endpoint: EndpointSettings,
    pub workload: workload::Settings,
    pub ualink: ualink::Settings,
    pub sue: sue::Settings,
    pub ethernet: ethernet::Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fidelity {
    #[default]
    Auto,
    Wire,
    Flit,
}

/// `[pod]`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PodSettings {
    pub fabric: FabricName,
    pub accelerators: Option<u32>,
    pub ports: Option<usize>,
    pub topology: Topology,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FabricName {
    #[default]
    Ualink,
    Sue,
}

impl FabricName {
    pub const ALL: [Self; 2] = [Self::Ualink, Self::Sue];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ualink => "ualink",
            Self::Sue => "sue",
        }
    }

    pub fn parse(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|fabric| fabric.name().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let remedy = format!("choose from {}", Self::ALL.map(Self::name).join(", "));
            Error::new(format!("`{name}`, in the list of fabrics to compare, is not a fabric"), Place::Nowhere, remedy)
        })
    }
}
