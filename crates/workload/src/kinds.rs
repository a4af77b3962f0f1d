//! The registry of the kinds of workload. Each kind is one file here, with its name, its keys and its builder.

mod atomic;
pub mod collective;
mod fence;
mod kv_cache;
mod moe;
mod trace;
mod traffic;
pub mod transformer;

use crate::kind::WorkloadKind;

/// Every kind of workload. The first is the default. If a scenario's keys imply several kinds, the last one holds.
// The kinds are constants. As statics, they would make this crate's unit tests compile every workload a second time.
pub const KINDS: &[&WorkloadKind] = &[
    &traffic::KIND,
    &kv_cache::KIND,
    &atomic::KIND,
    &fence::KIND,
    &moe::KIND,
    &collective::KIND,
    &transformer::KIND,
    &trace::KIND,
];
