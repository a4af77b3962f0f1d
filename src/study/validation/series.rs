//! What the readers of measurements produce: series of times, with the conditions of each.

use std::collections::BTreeMap;

use flitwise_workload::{Algorithm, Collective, Framing};

/// The largest collective that can be simulated, which is 4 TiB.
pub const MAX_SIZE: u64 = 1 << 42;

/// The measured times of one collective on one system, with the conditions under which they are simulated.
#[derive(Clone)]
pub struct Series {
    /// The name of the GPU, as the file gives it.
    pub system: String,
    pub pod: PodChoice,
    pub cluster: MeasuredCluster,
    /// The number of ranks, in all the pods together.
    pub gpus: u32,
    /// The hosts that the ranks ran on, if the file tells.
    pub hosts: Option<u32>,
    pub collective: Collective,
    pub tuning: Tuning,
    pub source: String,
    pub launch: Launch,
    /// Each measured size in bytes with its time in microseconds, in order of size.
    pub times: Vec<(u64, f64)>,
    /// Short labels for what sets this series apart from a default run, such as `NCCL_PROTO=LL`.
    pub conditions: Vec<String>,
    /// What the reader left out of this series, or guessed about it.
    pub warnings: Vec<String>,
}

impl Series {
    pub fn is_on_cluster(&self) -> bool {
        self.cluster.pods > 1
    }

    /// Says whether any size ran as NCCL's tree within one pod, which is a chain and is not modelled.
    pub fn has_chain(&self) -> bool {
        !self.is_on_cluster() && self.algorithms().any(|algorithm| algorithm == Algorithm::Tree)
    }

    /// Returns the algorithm of each size: the one that the library reported, or else the one that it was set to.
    pub fn algorithms(&self) -> impl Iterator<Item = Algorithm> {
        let Tuning { algorithm, choices, .. } = &self.tuning;
        self.times.iter().map(|(size, _)| choices.get(size).map_or(*algorithm, |choice| choice.algorithm))
    }

    /// Returns the algorithm that all the sizes have, or else `Auto`.
    pub fn algorithm(&self) -> Algorithm {
        let first = self.algorithms().next();
        first.filter(|&first| self.algorithms().all(|other| other == first)).unwrap_or(Algorithm::Auto)
    }
}

/// The pod that a series is simulated on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodChoice {
    Preset(&'static str),
    /// A preset whose GPUs are linked to one another in place of its switches.
    Mesh(&'static str),
    /// A fabric with its default settings.
    Fabric(&'static str),
    /// The pod that the user's scenario describes.
    Scenario,
}

/// The pods that a series ran on, and what its file says of their network.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MeasuredCluster {
    pub pods: u32,
    /// The NICs of one pod.
    pub nics: Option<u32>,
    pub nic_gbps: Option<u32>,
    /// A value of `cluster.transport`.
    pub transport: Option<&'static str>,
}

/// How the host launched the collectives, which decides the times of small sizes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    /// A thread or a process for each GPU launched them back to back. Software profiles describe this case.
    Plain,
    /// One thread drove several GPUs.
    OneThread,
    /// The calls were aggregated, blocking, or replayed from a CUDA graph.
    Unusual,
    /// The buffers were registered, which saves copies at every size.
    RegisteredBuffers,
}

/// What the library was made to use, or is known to have used.
#[derive(Clone)]
pub struct Tuning {
    pub algorithm: Algorithm,
    /// The algorithms that the library could choose among, if they were restricted to several.
    pub algorithms: Option<Vec<Algorithm>>,
    /// The protocols that the library could choose among. The list is empty if they were not restricted.
    pub framings: Vec<Framing>,
    pub min_channels: u32,
    pub max_channels: u32,
    /// What the library reported that it chose, by size in bytes.
    pub choices: BTreeMap<u64, Choice>,
}

impl Tuning {
    /// Leaves everything but the algorithm to the software profile.
    pub fn with_algorithm(algorithm: Algorithm) -> Self {
        Self {
            algorithm,
            algorithms: None,
            framings: Vec::new(),
            min_channels: 1,
            max_channels: u32::MAX,
            choices: BTreeMap::new(),
        }
    }
}

/// The algorithm and the protocol of one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    pub algorithm: Algorithm,
    pub framing: Framing,
}

/// What the user's scenario says about the measurements.
pub struct UserChoices {
    pub collective: Option<Collective>,
    pub algorithm: Option<Algorithm>,
    pub preset: Option<String>,
    pub pods: Option<u32>,
    /// Whether the scenario says anything about the NICs.
    pub has_nics: bool,
    /// Whether the scenario has a pod of its own, by a preset or by other keys.
    pub has_pod: bool,
    /// Whether the scenario changes how many accelerators its preset can hold.
    pub resizes_preset: bool,
}

impl UserChoices {
    /// Returns the user's algorithm, where it applies. Like `NCCL_ALGO`, it has no say over sends and receives.
    pub fn algorithm_for(&self, collective: Collective) -> Option<Algorithm> {
        self.algorithm.filter(|&algorithm| algorithm != Algorithm::Auto && !collective.is_point_to_point())
    }
}

/// Returns the form of the verb that goes with a number of things.
pub fn to_be(count: usize) -> &'static str {
    if count == 1 { "is" } else { "are" }
}
