//! The errors of simulated against measured times. The serialised types are the JSON format of `validate`.

use flitwise_workload::Collective;
use serde::Serialize;

/// A range of message sizes whose errors are reported together.
#[derive(Clone, Copy)]
pub struct SizeBand {
    pub name: &'static str,
    /// The band as a part of a sentence.
    pub phrase: &'static str,
    pub min_size: u64,
}

/// The bands of sizes, in ascending order. Latency dominates the first, and bandwidth the last.
pub const BANDS: [SizeBand; 3] = [
    SizeBand { name: "up to 1 MiB", phrase: "up to 1 MiB", min_size: 0 },
    SizeBand { name: "2 to 64 MiB", phrase: "from 2 to 64 MiB", min_size: (1 << 20) + 1 },
    SizeBand { name: "from 128 MiB", phrase: "from 128 MiB", min_size: (64 << 20) + 1 },
];

/// The absolute errors of the points in one band of sizes, as shares of the measured times.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct BandErrors {
    name: &'static str,
    pub points: usize,
    pub median_error: Option<f64>,
    pub p90_error: Option<f64>,
    pub max_error: Option<f64>,
}

/// The errors of one collective on one measured system.
#[derive(Clone, Debug, Serialize)]
pub struct SeriesErrors {
    pub system: String,
    /// The name of the preset that was simulated, or else of the fabric.
    pub pod: String,
    pub gpus: u32,
    pub pods: u32,
    /// The hosts that the ranks ran on, if the file tells.
    pub hosts: Option<u32>,
    pub collective: Collective,
    pub algorithm: &'static str,
    /// What sets the series apart from a default run, such as `NCCL_PROTO=LL` or `int8 sum`.
    pub conditions: Vec<String>,
    pub source: String,
    pub bands: [BandErrors; 3],
    pub points: Vec<PointError>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct PointError {
    pub size_bytes: u64,
    pub measured_us: f64,
    pub simulated_us: f64,
    /// The error as a share of the measured time. It is positive if the simulation is slower.
    pub error: f64,
    pub algorithm: &'static str,
    pub framing: &'static str,
}

/// Returns the index in [`BANDS`] of the band that holds `size`.
pub fn band_of(size: u64) -> usize {
    BANDS.iter().rposition(|band| size >= band.min_size).unwrap_or(0)
}

/// Sums up the errors of `points` in each band.
pub fn errors_by_band<'a>(points: impl Iterator<Item = &'a PointError> + Clone) -> [BandErrors; 3] {
    std::array::from_fn(|band| {
        let mut errors: Vec<f64> =
            points.clone().filter(|point| band_of(point.size_bytes) == band).map(|point| point.error.abs()).collect();
        errors.sort_by(f64::total_cmp);
        let last = errors.len().checked_sub(1);
        BandErrors {
            name: BANDS[band].name,
            points: errors.len(),
            median_error: last.map(|last| (errors[last / 2] + errors[last.div_ceil(2)]) / 2.0),
            p90_error: last.map(|last| errors[(9 * last).div_ceil(10)]),
            max_error: errors.last().copied(),
        }
    })
}
