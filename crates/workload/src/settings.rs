use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::collective::{Algorithm, Collective};
use super::htsim::StartUnit;
use super::moe::{Granularity, Routing, SendAs};
use super::simai::AllGatherSize;
use super::traffic::{Fence, Pattern, Targets};
use super::transformer::Mode;
use flitwise_base::transaction::{DataType, Engine, Op, Operator};
use flitwise_base::units::{BitRate, Bytes, Picos};

/// `[workload]`. Each kind takes the keys that it knows and supplies their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub kind: Option<Kind>,
    pub engine: Option<Engine>,
    pub virtual_pod: Option<u16>,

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
    pub fence_every: Option<u64>,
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

    // collective, and all that is made of collectives
    pub collective: Option<Collective>,
    pub algorithm: Option<Algorithm>,
    pub data_type: Option<DataType>,
    pub tflops: Option<f64>,
    pub roofline_bandwidth: Option<BitRate>,

    // transformer
    pub mode: Option<Mode>,
    pub layers: Option<u32>,
    pub heads: Option<u32>,
    pub kv_heads: Option<u32>,
    pub feed_forward: Option<u32>,
    pub vocabulary: Option<u32>,
    pub shared_experts: Option<u32>,
    pub sequence: Option<u32>,
    pub batch: Option<u64>,
    pub micro_batch: Option<u32>,
    pub tensor_parallel: Option<u32>,
    pub pipeline_parallel: Option<u32>,
    pub data_parallel: Option<u32>,
    pub expert_parallel: Option<u32>,

    // trace
    pub path: Option<PathBuf>,
    pub groups: Option<PathBuf>,
    pub dimensions: Option<Vec<u32>>,
    pub element: Option<Bytes>,
    pub all_gather_size: Option<AllGatherSize>,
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
    Collective,
    Transformer,
    Trace,
}

impl Settings {
    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(match self {
            Self { path: Some(_), .. } => Kind::Trace,
            Self { collective: Some(_), .. } | Self { algorithm: Some(_), .. } => Kind::Collective,
            _ => Kind::Traffic,
        })
    }
}
