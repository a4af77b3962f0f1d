//! What a run measures and records. Nothing here changes the course of a run.
//!
//! Every run keeps its `statistics`, the `split` of its latencies and a `meter` of its wire bytes. The other
//! recordings are optional, and a component reaches all of them through its one `observer`.

pub mod capture;
pub mod distribution;
mod log_scale;
pub mod meter;
pub mod observer;
pub mod recording;
pub mod series;
pub mod split;
pub mod statistics;
pub mod tap;
pub mod telemetry;
pub mod trend;
