//! The keys that stand outside any table.

use flitwise_base::config::{choices, keys};
use serde::{Deserialize, Serialize};

keys! {
    /// These keys stand at the top of a scenario file, before any table.
    pub static TABLE = "";

    /// The seed of every random choice: those of the workload, the link errors, and the hash by which switches choose
    /// among equal paths (ECMP).
    pub SEED: u64 = "seed" {
        default: 0,
        basis: Chosen,
        scope: Scenario,
    }

    /// How much detail is simulated.
    ///
    /// - `flit` passes each flit or frame through the protocol as typed fields.
    /// - `wire` encodes and decodes real bytes, checks their CRCs, and keeps real memory, which grows with the
    ///   addresses that are written. It gives the same figures as `flit`, except that the two draw independent bit
    ///   errors in different ways.
    /// - `flow` moves whole operations, at rates that it learns from short runs at `flit`.
    /// - `auto` is `flit` up to 5 GB of payload. Beyond that it is `flow`, unless `flow` cannot model the scenario or
    ///   the scenario is about latencies. Of long steady traffic at `flit`, it simulates only as much as the figures need
    ///   to settle.
    pub FIDELITY: Fidelity = "fidelity" {
        default: Fidelity::Auto,
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether `flow` simulates only one of each set of accelerators that do the same things at the same times, and
    /// reuses the time of a collective that repeats. A large job is much slower without this. It applies only to a
    /// workload that runs alone.
    pub FOLDING: bool = "folding" {
        default: true,
        basis: Chosen,
        scope: Scenario,
    }
}

/// How much detail is simulated. [`FIDELITY`] describes the choices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fidelity {
    #[default]
    Auto,
    Wire,
    Flit,
    Flow,
}

choices!(Fidelity { Auto = "auto", Wire = "wire", Flit = "flit", Flow = "flow" });
