//! The keys of `[workload]` that several kinds of workload or several readers of traces share. A key that only one kind
//! reads is declared in that kind's file.

use std::path::PathBuf;

use flitwise_base::config::{Diagnostic, Resolver, choices, keys};
use flitwise_base::transaction::{DataType, Engine, Op, Operator};
use flitwise_base::units::{BitRate, Bytes, Picos};

use crate::collective_kind::{Algorithm, Collective};
use crate::workload::MAX_SENT_BYTES;

/// The largest collective or message, which is 4 TiB.
pub(crate) const MAX_CALL_BYTES: u64 = 1 << 42;
/// The largest operation of synthetic traffic, and the largest flow of an htsim matrix, which is 1 TiB.
pub(crate) const MAX_OPERATION_BYTES: u64 = 1 << 40;

keys! {
    /// The workload says what the accelerators ask of the fabric. `workload.kind` decides which other keys apply.
    pub static COMMON = "workload";

    /// The kind of workload.
    pub KIND: String = "kind" {
        derived: "`trace` if there is a `workload.path`; `transformer` if there is a `workload.model`; `collective` \
                  if there is a `workload.collective` or a `workload.algorithm`; otherwise `traffic`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The part of the accelerator that issues the operations. `cores` makes loads and stores, `copy` is the DMA
    /// engine, `control` sends messages, and `management` reads and writes registers.
    pub ENGINE: Engine = "engine" {
        derived: "`cores` for operations of up to 256 B, for `kv-cache`, for `moe` with stores and for collectives; \
                  `control` for messages; otherwise `copy`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The virtual pod that the workload runs in, counted from 0 in the list `management.virtual_pods`. The workload
    /// numbers the nodes of that virtual pod from 0, and knows of no others.
    pub VIRTUAL_POD: u16 = "virtual_pod" {
        derived: "none, so the workload has the whole pod",
        basis: Chosen,
        scope: Scenario,
    }

    /// The operation that traffic is made of. An `atomic` returns the old value, and an `atomic-no-return` does not. A
    /// `write-immediate` is a write and, once that is answered, a message of 4 B, which counts as payload. Only EthLink
    /// has messages: on the other fabrics a `message` is a write. In a collective whose algorithm is `direct`,
    /// `one-shot` or `two-shot`, `write` pushes the data and `read` pulls it.
    pub OP: Op = "op" {
        derived: "`write`; `read` for `kv-cache`; `atomic` for the kind `atomic`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The operator of an atomic. A `compare-swap` is at most 8 B. At the fidelity `wire`, this is also the operator
    /// with which a collective reduces, which must be `add`, `min` or `max`.
    pub OPERATOR: Operator = "operator" {
        default: Operator::Add,
        basis: Chosen,
        scope: Scenario,
    }

    /// The size of one operation of traffic. An atomic is 1, 2, 4 or 8 B, or a vector of 8 B elements that is 16, 32 or
    /// 64 B long. A message is a power of two up to 256 B. For a collective, this is the size as nccl-tests counts it:
    /// the whole buffer, such as the result of an all-gather. Each rank's share is rounded up to whole elements. In an
    /// htsim matrix, this is the size of every flow for which the file gives no size.
    pub SIZE: Bytes = "size" {
        derived: "`256B`; `8B` for atomics and messages; `4B` for registers; `16KiB` for `kv-cache`; `1MiB` for a \
                  collective, or the nearest size that an MSCCL file is meant for",
        range: Bytes(1)..=Bytes(MAX_CALL_BYTES),
        limits: "an operation or a flow is at most 1 TiB",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of operations that each sender of traffic issues in all. For a collective or an MSCCL file, this is
    /// the number of calls that run back to back. For a SimAI workload, it is the number of iterations.
    pub COUNT: u64 = "count" {
        derived: "10,000 for `traffic`; 1000 for `kv-cache`, `atomic` and `fence`; otherwise 1",
        range: 1..=MAX_SENT_BYTES,
        limits: "a sender's operations may span at most 4 PiB, and a rank may have at most 32 million calls and \
                 kernels",
        basis: Chosen,
        scope: Scenario,
    }
}

keys! {
    /// These keys give the times and the addresses of the operations of `traffic`, `kv-cache`, `atomic` and `fence`.
    pub static OPERATIONS = "workload";

    /// The payload that each sender offers, as a share of the total rate of its ports. With this key the traffic is
    /// open-loop, and operations arrive as a Poisson process. Without it the traffic is closed-loop, and an operation
    /// is due as soon as the endpoint has a free tag for it.
    pub LOAD: f64 = "load" {
        derived: "none, so the loop is closed",
        limits: "above 0 and at most 10, and all the operations must arrive within 1000 s",
        basis: Chosen,
        scope: Scenario,
    }

    /// The address of a sender's first operation to each target.
    pub ADDRESS: Bytes = "address" {
        default: Bytes(0),
        range: Bytes(0)..=Bytes(1 << 50),
        basis: Chosen,
        scope: Scenario,
    }

    /// The distance from the address of one operation to that of the next one for the same target.
    pub STRIDE: Bytes = "stride" {
        derived: "`workload.size`",
        range: Bytes(0)..=Bytes(1 << 50),
        basis: Chosen,
        scope: Scenario,
    }

    /// The size of the range from which addresses are drawn at random. Each address is `workload.address` plus a
    /// multiple of `workload.stride`.
    pub SPAN: Bytes = "span" {
        derived: "none, so addresses follow one another; `16GiB` for `kv-cache`; one operation for `atomic`, unless \
                  `workload.stride` is set",
        range: Bytes(1)..=Bytes(MAX_SENT_BYTES),
        limits: "at least `workload.size`",
        basis: Chosen,
        scope: Scenario,
    }
}

keys! {
    /// These keys describe the tokens and the experts of `moe` and of a `transformer`.
    pub static EXPERTS_TABLE = "workload";

    /// The number of elements in a token, which is the width of a transformer's layers.
    pub HIDDEN: u32 = "hidden" {
        derived: "7168 for `moe`; 4096 for a `transformer`",
        range: 1..=1 << 18,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of routed experts. Each rank holds consecutive experts, and the numbers that the ranks hold differ by
    /// at most one. A transformer with one expert is dense.
    pub EXPERTS: u32 = "experts" {
        derived: "256 for `moe`; 1 for a `transformer`",
        range: 1..=1 << 12,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of different experts that each token chooses. It applies to a transformer only if that has several
    /// experts.
    pub TOP_K: u32 = "top_k" {
        derived: "8 for `moe`, or all the experts if there are fewer; 2 for a `transformer`",
        range: 1..=1 << 12,
        limits: "at most `workload.experts`, and at most 64 for `moe`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The size of one element of a token on its way to an expert. It is in whole bytes, so for FP4 in `moe`, set
    /// `workload.dispatch_format` instead. It applies to a transformer only if that has several experts.
    pub DISPATCH_ELEMENT: Bytes = "dispatch_element" {
        derived: "`1B` (FP8) for `moe`; for a `transformer`, what `workload.precision` gives a weight, but FP4 only \
                  outside `training`",
        range: Bytes(1)..=Bytes(8),
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether a token that chooses several experts of one rank goes there once (`rank`), or once for each of those
    /// experts (`expert`). With `pod` it goes once to each rank, and crosses the network of a cluster only once for
    /// each pod: the rank that has its source's place in that pod passes it on, and adds up the results on their way
    /// back.
    pub ONCE_PER: OncePer = "once_per" {
        derived: "`rank` if the experts are in one pod; otherwise `expert` for up to 512 tokens on a rank, and `pod` \
                  for more. It is always `rank` for `moe` without the costs of expert kernels, and always `expert` \
                  for a `transformer` with a `workload.algorithm`",
        basis: Chosen,
        scope: Scenario,
    }
}

/// What a token is sent to at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OncePer {
    Rank,
    Expert,
    Pod,
}

choices!(OncePer { Rank = "rank", Expert = "expert", Pod = "pod" });

keys! {
    /// These keys say how collectives are carried out: alone, in a `transformer` or in a `trace`.
    pub static COLLECTIVES = "workload";

    /// The collective that the kind `collective` runs. In `send-recv`, each rank sends to the next. The root of a
    /// collective is its lowest rank. This key also gives the collective of an MSCCL file that names none.
    pub COLLECTIVE: Collective = "collective" {
        default: Collective::AllReduce,
        basis: Chosen,
        scope: Scenario,
    }

    /// The algorithm of each collective. `ring` passes blocks from each rank to the next, and has every collective but
    /// gather and scatter. `tree` is two mirrored binary trees for all-reduce, broadcast and reduce, and Bruck's
    /// algorithm for all-gather, reduce-scatter and barrier. `one-shot` sends everything straight to the rank that
    /// needs it. `two-shot` runs an all-reduce as a direct reduce-scatter and then a direct all-gather. `direct` is the
    /// faster of `one-shot` and `two-shot`. `in-network` uses the switch's load-reduces and multicast stores.
    /// `hierarchical` runs those algorithms in turn within the pods and between them. `auto`
    /// takes the fastest by an estimate, or what NCCL would pick if `software.library` is a version of NCCL. In a trace
    /// or a transformer, a collective that the chosen algorithm lacks falls back to `direct`, with a warning.
    pub ALGORITHM: Algorithm = "algorithm" {
        default: Algorithm::Auto,
        basis: Chosen,
        scope: Scenario,
    }

    /// The size of each dimension of a grid of ranks, which count through the first dimension first. `hierarchical`
    /// goes through these dimensions. A Chakra trace needs them for a collective that has no group and whose
    /// `involved_dim` leaves some dimensions out. A SimAI workload of the type `HYBRID_DATA_MODEL` or
    /// `HYBRID_MODEL_DATA` takes its groups from the first dimension.
    pub DIMENSIONS: Vec<u32> = "dimensions" {
        derived: "none; `hierarchical` then has two, the accelerators of a pod and the pods",
        limits: "the product is the number of ranks",
        example: "[8, 4]",
        basis: Chosen,
        scope: Scenario,
    }

    /// The algorithm with which `hierarchical` runs each dimension.
    pub DIMENSION_ALGORITHMS: Vec<Algorithm> = "dimension_algorithms" {
        derived: "`auto` for each",
        limits: "one for each dimension, and not `hierarchical`",
        example: "[\"direct\", \"ring\"]",
        basis: Chosen,
        scope: Scenario,
    }

    /// The phases of a `hierarchical` all-reduce. With `scattered`, it is a reduce-scatter in each dimension but the
    /// last, an all-reduce of the remaining share in the last, and all-gathers on the way back. With `whole`, it is an
    /// all-reduce of the whole buffer in each dimension.
    pub PHASES: Phases = "phases" {
        default: Phases::Scattered,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of slices of a `hierarchical` collective. One dimension works on a slice while another works on the
    /// next.
    pub SLICES: u32 = "slices" {
        derived: "the fastest of 1, 4, 16 and 64",
        range: 1..=1 << 16,
        basis: Chosen,
        scope: Scenario,
    }

    /// The type of the elements that a collective moves and reduces. In a transformer, it is also the type of the
    /// activations, and of the weights unless `workload.precision` narrows them.
    pub DATA_TYPE: DataType = "data_type" {
        derived: "`fp32`; `bf16` in a Chakra trace, a SimAI workload and a `transformer`",
        basis: Chosen,
        scope: Scenario,
    }
}

keys! {
    /// This key places the ranks of a `transformer` or of a SimAI workload.
    pub static PARALLELISM = "workload";

    /// The order in which ranks count through the parallel dimensions. The groups of the first are neighbouring
    /// accelerators, and so stay within a pod if any do. An expert group is neighbouring ranks of one stage in the
    /// default order, and moves with those ranks. A context-parallel group is neighbours along `data`.
    pub PLACEMENT: Vec<Dimension> = "placement" {
        derived: "`[\"tensor\", \"data\", \"pipeline\"]`",
        limits: "each of the three once",
        example: "[\"tensor\", \"pipeline\", \"data\"]",
        basis: Chosen,
        scope: Scenario,
    }
}

/// A way in which a model is divided among ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Tensor,
    Data,
    Pipeline,
}

choices!(Dimension { Tensor = "tensor", Data = "data", Pipeline = "pipeline" });

/// What each dimension does in a hierarchical all-reduce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phases {
    #[default]
    Scattered,
    Whole,
}

choices!(Phases { Scattered = "scattered", Whole = "whole" });

keys! {
    /// These keys set a plain roofline, on which a kernel takes the longer of the times for its arithmetic and for its
    /// bytes. A Chakra trace uses it for kernels that have no measured duration, and the defaults are those that
    /// ASTRA-sim's examples give an H100. A `transformer` uses it only if you set one of the two keys, and then takes
    /// the other from `[accelerator]`.
    pub static ROOFLINE = "workload";

    /// The rate of arithmetic that an accelerator sustains, in TFLOP/s.
    pub TFLOPS: f64 = "tflops" {
        default: 700.0,
        range: 0.001..=1e9,
        basis: Chosen,
        scope: Scenario,
    }

    /// The memory bandwidth that an accelerator's kernels sustain.
    pub ROOFLINE_BANDWIDTH: BitRate = "roofline_bandwidth" {
        default: BitRate::gbps(8 * 3350),
        range: BitRate::gbps(1)..=BitRate::gbps(1_000_000),
        basis: Chosen,
        scope: Scenario,
    }
}

/// What the size of an all-gather counts. SimAI and ASTRA-sim 1.0 read the same column differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllGatherSize {
    /// The size is that of the gathered result, as in SimAI.
    Output,
    /// The size is that of one rank's contribution, as in ASTRA-sim 1.0.
    Input,
}

choices!(AllGatherSize { Output = "output", Input = "input" });

/// The unit of `start` in a connection matrix, on which htsim's programs disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartUnit {
    #[default]
    Picoseconds,
    Microseconds,
}

choices!(StartUnit { Picoseconds = "ps", Microseconds = "us" });

keys! {
    /// These keys name the file of a `trace`, and supply what the formats of other tools leave open.
    pub static TRACES = "workload";

    /// The workload's file: a SimAI workload, an MSCCL algorithm or an htsim connection matrix. For a Chakra trace,
    /// give its prefix, its folder or the file of any rank. A text file may have up to 256 MiB.
    pub PATH: PathBuf = "path" {
        derived: "none",
        basis: Chosen,
        scope: Scenario,
    }

    /// A JSON file that lists the ranks of each communicator group of a Chakra trace, such as `{"1": [0, 1]}`.
    pub GROUPS: PathBuf = "groups" {
        derived: "`PREFIX.json` or `comm_group.json`, if such a file is beside the trace",
        basis: Chosen,
        scope: Scenario,
    }

    /// The unit in which a Chakra trace counts `comm_size` and `tensor_size`. The generator STAGE counts elements,
    /// which ASTRA-sim takes for bytes.
    pub ELEMENT: Bytes = "element" {
        derived: "`1B`; `2B` in a trace from STAGE",
        range: Bytes(1)..=Bytes(16),
        basis: Chosen,
        scope: Scenario,
    }

    /// What the size of an all-gather counts in a SimAI workload. `output` is the whole buffer, as in SimAI. `input` is
    /// one rank's share, as in ASTRA-sim 1.0.
    pub ALL_GATHER_SIZE: AllGatherSize = "all_gather_size" {
        derived: "the convention of the tool that the file is for",
        basis: Chosen,
        scope: Scenario,
    }

    /// The unit of `start` in an htsim connection matrix. htsim's programs disagree on it, so a run warns if the times
    /// suit the other unit better.
    pub START_UNIT: StartUnit = "start_unit" {
        derived: "`ps`; `us` in a file that has `msg`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The time that a trigger of an htsim connection matrix takes from one accelerator to another. On one accelerator
    /// it takes no time.
    pub SIGNAL_DELAY: Picos = "signal_delay" {
        default: Picos::from_nanos(100),
        range: Picos::from_nanos(1)..=Picos::from_micros(1_000_000),
        basis: Chosen,
        scope: Scenario,
    }
}

/// Reads `workload.engine` for a workload that moves data in bulk, which the management engine cannot do.
pub(crate) fn bulk_engine(resolver: &mut Resolver, default: Engine) -> Result<Engine, Diagnostic> {
    match resolver.get_or(&ENGINE, default)? {
        Engine::Management => {
            Err(ENGINE.error("the management engine only reads and writes registers", "choose \"cores\" or \"copy\""))
        }
        engine => Ok(engine),
    }
}
