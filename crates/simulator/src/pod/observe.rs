//! What a run measures and records, which never changes its course.

pub mod capture;
pub mod log_scale;
pub mod meter;
pub mod recording;
pub mod series;
pub mod split;
pub mod statistics;
pub mod tap;
pub mod telemetry;
pub mod trend;
