//! The file in which a sweep stores the result of one point.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The contents of a point's file. Exactly one of `result` and `error` is set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PointFile {
    pub format: u32,
    /// The checksum of the sweep's scenario, values and input files.
    pub sweep: u32,
    /// The number of the point.
    pub point: usize,
    /// The value of each varied key at this point.
    pub values: Vec<String>,
    /// The JSON that `flitwise run` would print.
    pub result: Option<Value>,
    /// The reason why the point's scenario was refused.
    pub error: Option<String>,
}
