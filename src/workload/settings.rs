use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::htsim::StartUnit;
use super::moe::{Granularity, Routing, SendAs};
use super::traffic::{Fence, Pattern, Targets};
use crate::transaction::{Engine, Op, Operator};
use crate::units::{Bytes, Picos};

/// `[workload]`. Each kind takes the keys that it knows and supplies their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub kind: Option<Kind>,
    pub engine: Option<Engine>,

    // traffic, kv-cache, atomic and fence
    pub pattern: Option<Pattern>,
    pub targets: Option<Targets>,
    pub op: Option<Op>,
    pub operator: Option<Operator>,
    pub size: Option<Bytes>,
    pub count: Option<u64>,
    pub load: Option<f64>,
    pub outstanding: Option<u64>,
    pub address: Option<Bytes>,
    pub stride: Option<Bytes>,
    pub span: Option<Bytes>,
    pub batch: Option<u64>,
    pub fence: Option<Fence>,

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
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Traffic,
    KvCache,
    Atomic,
    Fence,
    Moe,
    Trace,
}
