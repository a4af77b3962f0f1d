//! The names that nccl-tests and NCCL give to collectives, algorithms, protocols and data types.

use flitwise_base::support::text::bare_name;
use flitwise_workload::{Algorithm, Collective, Framing};

/// The names of the collectives. A name comes before any that is part of it, as `reducescatter` comes before `reduce`.
const COLLECTIVES: [(&str, Collective); 10] = [
    ("allreduce", Collective::AllReduce),
    ("allgather", Collective::AllGather),
    ("reducescatter", Collective::ReduceScatter),
    ("alltoall", Collective::AllToAll),
    ("sendrecv", Collective::SendRecv),
    ("broadcast", Collective::Broadcast),
    ("bcast", Collective::Broadcast),
    ("reduce", Collective::Reduce),
    ("gather", Collective::Gather),
    ("scatter", Collective::Scatter),
];

/// Tests whose tables look like those of a collective, though they move other data.
const OTHER_TESTS: [&str; 4] = ["alltoallv", "hypercube", "bisection", "allreducebias"];

/// The data types of all versions, with their bytes.
const DATA_TYPES: [(&str, u64); 22] = [
    ("int8", 1),
    ("uint8", 1),
    ("char", 1),
    ("f8e4m3", 1),
    ("f8e5m2", 1),
    ("fp8_e4m3", 1),
    ("fp8_e5m2", 1),
    ("half", 2),
    ("float16", 2),
    ("bfloat16", 2),
    ("fp16", 2),
    ("bf16", 2),
    ("int", 4),
    ("int32", 4),
    ("uint32", 4),
    ("float", 4),
    ("float32", 4),
    ("fp32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("double", 8),
    ("float64", 8),
];

/// Returns the collective that a program, a function or a cell names, such as `./all_reduce_perf_mpi` or
/// `ncclAllReduce`.
///
/// The whole name must match, so `alltoallv_perf` is not an all-to-all.
pub fn collective(name: &str) -> Option<Collective> {
    let program = bare_name(name.rsplit(['/', '\\']).next().unwrap_or(name));
    let mut test = program.as_str();
    for suffix in ["perf", "test"] {
        test = test.split_once(suffix).map_or(test, |(before, _)| before);
    }
    for prefix in ["nccl", "rccl"] {
        test = test.strip_prefix(prefix).unwrap_or(test);
    }
    COLLECTIVES.iter().find(|(known, _)| *known == test).map(|&(_, collective)| collective)
}

/// Returns the test that a file's name mentions, if that test is not a modelled collective.
pub fn other_test_in(file_name: &str) -> Option<&'static str> {
    // Without its separators, `alltoall_v100.log` would mention `alltoallv`.
    let name = file_name.to_lowercase().replace("all_reduce_bias", "allreducebias");
    OTHER_TESTS.into_iter().find(|test| name.contains(test))
}

/// Returns the collectives that a file's name mentions.
pub fn collectives_in(file_name: &str) -> Vec<Collective> {
    let mut rest = bare_name(file_name);
    let mut found = Vec::new();
    for (name, collective) in COLLECTIVES {
        if rest.contains(name) {
            found.push(collective);
            rest = rest.replace(name, " ");
        }
    }
    found
}

/// Returns the model's algorithm for one of NCCL's or RCCL's, if it has one.
pub fn algorithm(name: &str) -> Option<Algorithm> {
    match bare_name(name).as_str() {
        "ring" => Some(Algorithm::Ring),
        "tree" => Some(Algorithm::Tree),
        "nvls" => Some(Algorithm::InNetwork),
        "direct" => Some(Algorithm::Direct),
        _ => None,
    }
}

/// Reads the name of one of NCCL's algorithms for several pods. NVLS alone needs SHARP in the network there.
pub fn algorithm_between_pods(name: &str) -> Option<Algorithm> {
    match bare_name(name).as_str() {
        "ring" => Some(Algorithm::Ring),
        "tree" | "pat" => Some(Algorithm::Tree),
        "nvlstree" => Some(Algorithm::InNetwork),
        _ => None,
    }
}

/// Returns the framing of one of NCCL's protocols.
pub fn framing(protocol: &str) -> Option<Framing> {
    [Framing::Ll, Framing::Ll128, Framing::Simple]
        .into_iter()
        .find(|framing| framing.name().eq_ignore_ascii_case(protocol))
}

/// Returns the longest name of a data type that `word` starts with. Other output may follow it with no space between.
pub fn data_type_at_start(word: &str) -> Option<&'static str> {
    DATA_TYPES.iter().map(|&(name, _)| name).filter(|name| word.starts_with(name)).max_by_key(|name| name.len())
}

/// Returns the bytes of one element of a data type.
pub fn element_bytes(data_type: &str) -> Option<u64> {
    DATA_TYPES.iter().find(|(name, _)| *name == data_type).map(|&(_, bytes)| bytes)
}

/// Returns whether an NVSwitch can do a reduction. NCCL keeps the others on the GPUs.
pub fn is_switch_reduction(data_type: &str, operator: &str) -> bool {
    match data_type {
        _ if element_bytes(data_type) == Some(1) => false,
        "float" | "double" => operator == "sum",
        _ => matches!(operator, "sum" | "min" | "max"),
    }
}
