use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::htsim::StartUnit;
use super::moe::{Granularity, Routing, SendAs};
use super::traffic::{Pattern, Targets};
use crate::transaction::{Engine, Op};
use crate::units::{Bytes, Picos};

/// `[workload]`. Each kind takes the keys that it knows and supplies their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub kind: Option<Kind>,
    pub engine: Option<Engine>,

    // traffic
    pub pattern: Option<Pattern>,
    pub targets: Option<Targets>,
    pub op: Option<Op>,
    pub size: Option<Bytes>,
    pub count: Option<u64>,
    pub load: Option<f64>,
    pub outstanding: Option<u64>,
    pub address: Option<Bytes>,
    pub stride: Option<Bytes>,

    // moe
    pub tokens: Option<u32>,
    pub hidden: Option<u32>,
    pub experts: Option<u32>,
    pub top_k: Option<u32>,
    pub dispatch_element: Option<Bytes>,
    pub combine_element: Option<Bytes>,
    pub routing: Option<Routing>,
    pub hot_experts: Option<u32>,
    pub hot_factor: Option<f64>,
    pub send_as: Option<SendAs>,
    pub once_per: Option<Granularity>,

    // trace
    pub path: Option<PathBuf>,
    pub start_unit: Option<StartUnit>,
    pub signal_delay: Option<Picos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Traffic,
    Moe,
    Trace,
}
