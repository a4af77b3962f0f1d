//! The files that users may give by mistake, with the marks by which each is recognised and the advice for it.

/// How to recognise one kind of file, and what to say about it.
#[derive(Debug, PartialEq, Eq)]
pub struct Signature {
    /// The file matches if its start holds every string of one of these lists.
    marks: &'static [&'static [&'static str]],
    /// Completes the sentence "the file is ...".
    pub what: &'static str,
    pub remedy: &'static str,
}

impl Signature {
    /// Returns the first of the `signatures` that the start of a text matches.
    pub fn of_text(signatures: &'static [Self], head: &str) -> Option<&'static Self> {
        let holds_all = |marks: &&[&str]| marks.iter().all(|mark| head.contains(mark));
        signatures.iter().find(|signature| signature.marks.iter().any(holds_all))
    }

    /// Returns the signature of the binary format whose magic number the start of a file has.
    pub fn of_magic_number(head: &[u8]) -> Option<&'static Self> {
        let is_present =
            |magic: &&MagicNumber| head.get(magic.offset..).is_some_and(|rest| rest.starts_with(magic.bytes));
        MAGIC_NUMBERS.iter().find(is_present).map(|magic| magic.signature)
    }

    /// Returns whether the remedy works on a gzipped file as it is.
    pub fn applies_to_gzipped_file(&self) -> bool {
        self.remedy == CONVERT_TO_CHAKRA || *self == ARCHIVE
    }
}

const DESCRIBE_THE_POD: &str = "flitwise does not read this format: describe the pod with `pod.preset`, `pod.topology` \
                                or `pod.links`, as docs/guides/pods.md shows";
const CONVERT_TO_CHAKRA: &str = "record both PyTorch's execution trace and its profile on each rank, join them with \
                                 `chakra_trace_link`, convert the result with `chakra_converter`, and give the .et \
                                 files as `workload.path`";
const VALIDATE: &str = "compare it with a simulation by `flitwise validate FILE`";
const WRITE_NETWORK_AS_YAML: &str = "give `flitwise import` the network as ASTRA-sim 2 writes it: a YAML file with the \
                                     lists `topology`, `npus_count`, `bandwidth` and `latency`";
pub const SEE_FORMATS: &str =
    "docs/guides/traces.md describes the formats that `workload.path` and `flitwise import` take";

pub static JSON_FILES: [Signature; 11] = [
    Signature {
        marks: &[&["\"fidelity\"", "\"completion_ns\""]],
        what: "a saved result of flitwise",
        remedy: "run it again with `flitwise run FILE`",
    },
    Signature {
        marks: &[
            &["\"traceEvents\""],
            &["\"schemaVersion\"", "\"deviceProperties\""],
            &["\"ph\"", "\"ts\"", "\"pid\""],
        ],
        what: "a timeline in Chrome's trace format, such as a PyTorch profile",
        remedy: CONVERT_TO_CHAKRA,
    },
    Signature {
        marks: &[&["\"schema\"", "\"nodes\""]],
        what: "a PyTorch execution trace in JSON",
        remedy: CONVERT_TO_CHAKRA,
    },
    Signature {
        marks: &[&["COMP_NODE"], &["COMM_COLL_NODE"], &["\"dataDeps\""], &["\"data_deps\""]],
        what: "a Chakra trace that was written out as JSON",
        remedy: "give the binary files PREFIX.RANK.et as `workload.path`",
    },
    Signature {
        marks: &[&["\"units-count\""], &["\"topology-name\""], &["\"topologies-per-dim\""]],
        what: "a network file of ASTRA-sim 1.0, in JSON",
        remedy: WRITE_NETWORK_AS_YAML,
    },
    Signature {
        marks: &[&["\"logical-dims\""], &["\"physical-dims\""]],
        what: "a description of ASTRA-sim's network dimensions in JSON",
        remedy: WRITE_NETWORK_AS_YAML,
    },
    Signature {
        marks: &[&["\"memory-type\""]],
        what: "ASTRA-sim's remote-memory file",
        remedy: "leave it out: the remote-memory nodes of a trace take the time of local memory",
    },
    Signature {
        marks: &[&["\"hidden_size\""], &["\"num_hidden_layers\""], &["\"architectures\""]],
        what: "a model's configuration, such as Hugging Face's config.json",
        remedy: "set `workload.kind = \"transformer\"` and give the model's dimensions, as docs/guides/workloads.md \
                 shows",
    },
    Signature {
        marks: &[&["\"bus_bw\""], &["\"busbw\""], &["\"nccl_version\""]],
        what: "the JSON output of nccl-tests",
        remedy: VALIDATE,
    },
    Signature {
        marks: &[&["\"gpus\"", "\"threadblocks\""]],
        what: "an execution plan of MSCCL++",
        remedy: "write the algorithm as MSCCL's XML, with msccl-tools, and give that as `workload.path`",
    },
    Signature {
        marks: &[&["\"sccl_type\""], &["\"msccl_type\""]],
        what: "an object that msccl-tools has saved",
        remedy: "convert an algorithm to XML with `msccl ncclize`, and give that as `workload.path`",
    },
];

pub static COMMUNICATOR_GROUPS: Signature = Signature {
    marks: &[],
    what: "a file of communicator groups",
    remedy: "give it as `workload.groups`, and the Chakra trace that it belongs to as `workload.path`",
};

pub static XML_FILES: [Signature; 3] = [
    Signature {
        marks: &[&["<system", "<cpu"], &["<system", "<pci"]],
        what: "NCCL's topology file",
        remedy: DESCRIBE_THE_POD,
    },
    Signature {
        marks: &[&["<graphs"]],
        what: "NCCL's file of ring and tree graphs",
        remedy: "choose the algorithm with `workload.algorithm`, or give an MSCCL algorithm as `workload.path`",
    },
    Signature {
        marks: &[&["<html"], &["<!DOCTYPE html"], &["<!doctype html"]],
        what: "a web page",
        remedy: "if it came from a repository's site, download the raw file instead",
    },
];

pub static TEXT_FILES: [Signature; 13] = [
    Signature {
        marks: &[&["version https://git-lfs.github.com/"]],
        what: "a Git LFS pointer that stands in for the real file",
        remedy: "fetch the real file with `git lfs pull`",
    },
    Signature {
        marks: &[&["comm_type", "comm_group", "msg_size"], &["CommType.", "CommGroup."]],
        what: "AICB's CSV workload for a physical cluster",
        remedy: "generate the same workload for SimAI, which is a .txt file, with AICB's SimAI workload generator, and \
                 give that as `workload.path`",
    },
    Signature {
        marks: &[&["nThread", "nGpus"], &["out-of-place", "busbw"]],
        what: "a log of nccl-tests or rccl-tests",
        remedy: VALIDATE,
    },
    Signature {
        marks: &[&["collective", "time_us"], &["collective", "busbw"]],
        what: "a table of measured collectives",
        remedy: VALIDATE,
    },
    Signature {
        marks: &[&["NCCL INFO"]],
        what: "NCCL's debug log",
        remedy: "a log does not say what waits for what: record the job as a Chakra trace, and give that as \
                 `workload.path`",
    },
    Signature {
        marks: &[&["layer_name", "exposed"]],
        what: "a table of SimAI's results",
        remedy: "give the .txt workload that SimAI ran as `workload.path`",
    },
    Signature {
        marks: &[&["ENABLE_QCN"], &["PACKET_PAYLOAD_SIZE"]],
        what: "the ns-3 configuration of SimAI or ASTRA-sim",
        remedy: "leave it out: each fabric has its own settings, which docs/reference/keys.md lists",
    },
    Signature {
        marks: &[&["TP:", "DP:", "allreduce"]],
        what: "SimAI's table of bus bandwidths",
        remedy: "leave it out: flitwise simulates the bandwidths, on the pod that `pod.preset` or `pod.ports` \
                 describes",
    },
    Signature {
        marks: &[&["scheduling-policy:"], &["all-reduce-implementation:"], &["preferred-dataset-splits:"]],
        what: "a system file of ASTRA-sim 1.0",
        remedy: "give `flitwise import` the same keys as one JSON object, as ASTRA-sim 2 writes them",
    },
    Signature {
        marks: &[&["num_ranks", "rank 0"]],
        what: "a GOAL schedule for LogGOPSim",
        remedy: "list its messages as the flows and triggers of an htsim connection matrix, and give that as \
                 `workload.path`",
    },
    Signature {
        marks: &[&["GPU0", "GPU1", "Affinity"]],
        what: "the output of `nvidia-smi topo`",
        remedy: DESCRIBE_THE_POD,
    },
    Signature {
        marks: &[&["import msccl"], &["from msccl"], &["import sccl"], &["from sccl"]],
        what: "an MSCCLang program",
        remedy: "run it with msccl-tools, and give the XML that it prints as `workload.path`",
    },
    Signature { marks: &[&["import torch"], &["from torch"]], what: "a PyTorch script", remedy: CONVERT_TO_CHAKRA },
];

pub static SCENARIO: Signature =
    Signature { marks: &[], what: "a flitwise scenario", remedy: "run it with `flitwise run FILE`" };

static ARCHIVE: Signature =
    Signature { marks: &[], what: "an archive or a compressed file", remedy: "unpack it, and give what it holds" };

static PACKET_CAPTURE: Signature =
    Signature { marks: &[], what: "a packet capture", remedy: "read it with `flitwise decode` or `flitwise check`" };

static NSIGHT_REPORT: Signature = Signature {
    marks: &[],
    what: "a report of Nsight Systems, or another SQLite database",
    remedy: "record the job as a Chakra trace instead, and give that as `workload.path`",
};

/// The bytes that every file of a binary format has at some offset.
struct MagicNumber {
    offset: usize,
    bytes: &'static [u8],
    signature: &'static Signature,
}

static MAGIC_NUMBERS: [MagicNumber; 11] = [
    MagicNumber { offset: 0, bytes: b"PK\x03\x04", signature: &ARCHIVE },
    MagicNumber { offset: 0, bytes: b"BZh", signature: &ARCHIVE },
    MagicNumber { offset: 0, bytes: b"\xFD7zXZ", signature: &ARCHIVE },
    MagicNumber { offset: 0, bytes: b"\x28\xB5\x2F\xFD", signature: &ARCHIVE },
    MagicNumber { offset: 257, bytes: b"ustar", signature: &ARCHIVE },
    MagicNumber { offset: 0, bytes: b"\xD4\xC3\xB2\xA1", signature: &PACKET_CAPTURE },
    MagicNumber { offset: 0, bytes: b"\x4D\x3C\xB2\xA1", signature: &PACKET_CAPTURE },
    MagicNumber { offset: 0, bytes: b"\xA1\xB2\xC3\xD4", signature: &PACKET_CAPTURE },
    MagicNumber { offset: 0, bytes: b"\x0A\x0D\x0D\x0A", signature: &PACKET_CAPTURE },
    MagicNumber { offset: 0, bytes: b"SQLite format 3", signature: &NSIGHT_REPORT },
    MagicNumber { offset: 0, bytes: b"NVIDIA Tegra Profiler", signature: &NSIGHT_REPORT },
];

/// An ASTRA-sim system file has at least one of these keys. Each ends with its closing quote.
pub const SYSTEM_KEYS: [&str; 12] = [
    "-implementation\"",
    "-implementation-custom\"",
    "\"scheduling-policy\"",
    "\"endpoint-delay\"",
    "\"active-chunks-per-dimension\"",
    "\"preferred-dataset-splits\"",
    "\"collective-optimization\"",
    "\"local-mem-bw\"",
    "\"peak-perf\"",
    "\"roofline-enabled\"",
    "\"replay-only\"",
    "\"boost-mode\"",
];
