//! Recognises a file by its content, so that a user who gives the wrong one is told what it is and what to do with it.

use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::{htsim, simai};
use flitwise_base::support::{Inputs, text};

/// A file is recognised by this much of its start.
const HEAD_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileKind {
    Chakra,
    SimAi,
    Msccl,
    Matrix,
    AstraNetwork,
    AstraSystem,
    /// A file of another tool or of another command, which neither `workload.path` nor `import` takes.
    Other(&'static Signature),
    Gzipped(Box<FileKind>),
    Empty,
    /// JSON, XML, other text and binary data that nothing more is known about.
    Json,
    Xml,
    Text,
    Binary,
}

/// What to tell a user about a file.
pub struct Advice {
    /// Completes the sentence "the file is ...".
    pub what: String,
    pub remedy: String,
}

/// How to recognise one kind of file, and what to say about it.
#[derive(Debug, PartialEq, Eq)]
pub struct Signature {
    /// The file matches if its start holds every string of one of these lists.
    marks: &'static [&'static [&'static str]],
    what: &'static str,
    remedy: &'static str,
}

const DESCRIBE_THE_POD: &str = "flitwise does not read topologies: describe the pod with `pod.preset`, `pod.topology` or \
                                `pod.links`, as docs/guides/pods.md shows";
const CONVERT_TO_CHAKRA: &str = "record both PyTorch's execution trace and its profile on each rank, join them with \
                                 `chakra_trace_link`, convert the result with `chakra_converter`, and give the .et files as \
                                 `workload.path`";
const VALIDATE: &str = "compare it with a simulation by `flitwise validate FILE`";
const WRITE_NETWORK_AS_YAML: &str = "give `flitwise import` the network as ASTRA-sim 2 writes it: a YAML file with the lists \
                                     `topology`, `npus_count`, `bandwidth` and `latency`";
const SEE_FORMATS: &str = "docs/guides/traces.md describes the formats that `workload.path` and `flitwise import` take";

static JSON_FILES: [Signature; 11] = [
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

static COMMUNICATOR_GROUPS: Signature = Signature {
    marks: &[],
    what: "a file of communicator groups",
    remedy: "give it as `workload.groups`, and the Chakra trace that it belongs to as `workload.path`",
};

static XML_FILES: [Signature; 3] = [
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

/// These come before the readers' own tests, which they would pass.
static LOOKALIKES: [Signature; 1] = [Signature {
    marks: &[&["Nodes", "\nTiers"], &["Nodes", "\nPodsize"], &["Nodes", "\ntiers"], &["Tier 0", "Radix_Down"]],
    what: "htsim's fat-tree topology file",
    remedy: "describe the pod with `pod.topology` or `pod.links`, as docs/guides/pods.md shows, and give htsim's \
             connection matrix (.cm) as `workload.path`",
}];

static TEXT_FILES: [Signature; 13] = [
    Signature {
        marks: &[&["version https://git-lfs.github.com/"]],
        what: "a Git LFS pointer that stands in for the real file",
        remedy: "fetch the real file with `git lfs pull`",
    },
    Signature {
        marks: &[&["comm_type", "comm_group", "msg_size"], &["CommType.", "CommGroup."]],
        what: "AICB's CSV workload for a physical cluster",
        remedy: "generate the same workload for SimAI, which is a .txt file, with AICB's SimAI workload generator, and give \
                 that as `workload.path`",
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
        remedy: "a log does not say what waits for what: record the job as a Chakra trace, and give that as `workload.path`",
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
        remedy: "leave it out: flitwise simulates the bandwidths, on the pod that `pod.preset` or `pod.ports` describes",
    },
    Signature {
        marks: &[&["scheduling-policy:"], &["all-reduce-implementation:"], &["preferred-dataset-splits:"]],
        what: "a system file of ASTRA-sim 1.0",
        remedy: "give `flitwise import` the same keys as one JSON object, as ASTRA-sim 2 writes them",
    },
    Signature {
        marks: &[&["num_ranks", "rank 0"]],
        what: "a GOAL schedule for LogGOPSim",
        remedy: "list its messages as the flows and triggers of an htsim connection matrix, and give that as `workload.path`",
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

static NS3_TOPOLOGY: Signature = Signature {
    marks: &[],
    what: "a topology file of SimAI or of ASTRA-sim's ns-3 back end",
    remedy: DESCRIBE_THE_POD,
};

static SCENARIO: Signature =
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

/// Binary formats by an offset and the bytes that they have there.
static MAGIC_NUMBERS: [(usize, &[u8], &Signature); 11] = [
    (0, b"PK\x03\x04", &ARCHIVE),
    (0, b"BZh", &ARCHIVE),
    (0, b"\xFD7zXZ", &ARCHIVE),
    (0, b"\x28\xB5\x2F\xFD", &ARCHIVE),
    (257, b"ustar", &ARCHIVE),
    (0, b"\xD4\xC3\xB2\xA1", &PACKET_CAPTURE),
    (0, b"\x4D\x3C\xB2\xA1", &PACKET_CAPTURE),
    (0, b"\xA1\xB2\xC3\xD4", &PACKET_CAPTURE),
    (0, b"\x0A\x0D\x0D\x0A", &PACKET_CAPTURE),
    (0, b"SQLite format 3", &NSIGHT_REPORT),
    (0, b"NVIDIA Tegra Profiler", &NSIGHT_REPORT),
];

/// Keys of which an ASTRA-sim system file has at least one. A closing quote ends each.
const SYSTEM_KEYS: [&str; 12] = [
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

impl FileKind {
    /// Recognises a file by its first bytes, and looks inside one that is gzipped. Gives `None` for what cannot be read,
    /// and for a pipe, which cannot be read a second time.
    pub fn of_file(path: &Path, inputs: &mut Inputs) -> Option<Self> {
        if !path.is_file() {
            return None;
        }
        let mut head = Vec::new();
        inputs.open(path).ok()?.take(HEAD_BYTES as u64).read_to_end(&mut head).ok()?;
        if !head.starts_with(b"\x1F\x8B") {
            return Some(Self::of_bytes(&head));
        }
        // The stream is cut off, so it may end in an error. What was unpacked before that is enough.
        let mut unpacked = Vec::new();
        _ = MultiGzDecoder::new(&head[..]).take(HEAD_BYTES as u64).read_to_end(&mut unpacked);
        Some(match Self::of_bytes(&unpacked) {
            Self::Chakra => Self::Chakra,
            inner => Self::Gzipped(Box::new(inner)),
        })
    }

    fn of_bytes(head: &[u8]) -> Self {
        for &(offset, magic, signature) in &MAGIC_NUMBERS {
            if head.get(offset..).is_some_and(|rest| rest.starts_with(magic)) {
                return Self::Other(signature);
            }
        }
        let text = text::decode(head);
        match Self::of_text(&text) {
            Self::Binary
                if ["is_cpu_op", "comm_size", "comm_type", "num_ops"].iter().any(|name| text.contains(name)) =>
            {
                Self::Chakra
            }
            kind => kind,
        }
    }

    /// Recognises decoded text. For [`Self::Binary`], [`Self::of_file`] may know more.
    pub fn of_text(text: &str) -> Self {
        let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
        if is_binary(head) {
            return Self::Binary;
        }
        let body = without_leading_comments(text);
        let body = &body[..body.floor_char_boundary(HEAD_BYTES)];
        if body.starts_with('<') {
            return Self::of_xml(body);
        }
        if body.starts_with('{') || body.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '[']))
        {
            return Self::of_json(body);
        }
        if let Some(kind) = matching(&LOOKALIKES, body) {
            return kind;
        }
        if simai::is_workload(text) {
            return Self::SimAi;
        }
        if htsim::is_matrix(text) {
            return Self::Matrix;
        }
        if is_scenario(head) {
            return Self::Other(&SCENARIO);
        }
        if body.lines().any(is_network_key) {
            return Self::AstraNetwork;
        }
        if let Some(kind) = matching(&TEXT_FILES, head) {
            return kind;
        }
        if is_ns3_topology(body) {
            return Self::Other(&NS3_TOPOLOGY);
        }
        if text.trim().is_empty() { Self::Empty } else { Self::Text }
    }

    fn of_xml(head: &str) -> Self {
        if let Some(kind) = matching(&XML_FILES, head) {
            return kind;
        }
        // An algorithm may follow a comment of any length.
        let is_in_comment = head.rfind("<!--") > head.rfind("-->");
        if head.contains("<algo") || is_in_comment { Self::Msccl } else { Self::Xml }
    }

    fn of_json(head: &str) -> Self {
        // YAML may be written with braces, as JSON is.
        if head.contains("npus_count") && head.contains("topology") {
            return Self::AstraNetwork;
        }
        if SYSTEM_KEYS.iter().any(|key| head.contains(key)) {
            return Self::AstraSystem;
        }
        if let Some(kind) = matching(&JSON_FILES, head) {
            return kind;
        }
        let has_only_numbers = head.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || "{}[]\":,.".contains(c));
        if has_only_numbers && head.contains(':') && head.contains('[') {
            return Self::Other(&COMMUNICATOR_GROUPS);
        }
        Self::Json
    }

    /// Whether it was recognised as a file that neither `workload.path` nor `import` takes.
    pub fn is_other_tools_file(&self) -> bool {
        match self {
            Self::Other(_) => true,
            Self::Gzipped(inner) => inner.is_other_tools_file(),
            _ => false,
        }
    }

    /// Whether it is certainly not a Chakra trace, not even a damaged one.
    pub(super) fn excludes_chakra(&self) -> bool {
        match self {
            Self::Chakra | Self::Empty | Self::Text | Self::Xml | Self::Json | Self::Binary => false,
            Self::Gzipped(inner) => inner.excludes_chakra(),
            _ => true,
        }
    }

    pub fn advice(&self) -> Advice {
        let run = "run it with `flitwise run --set workload.path=FILE`";
        let import = "convert it to a scenario with `flitwise import FILE`";
        let (what, remedy) = match self {
            Self::Chakra => (
                "one rank's file of a Chakra trace",
                "name the files PREFIX.RANK.et, even if they are gzipped, and run them with `--set workload.path=PREFIX`",
            ),
            Self::SimAi => ("a SimAI workload", run),
            Self::Msccl => ("an MSCCL algorithm", run),
            Self::Matrix => ("an htsim connection matrix", run),
            Self::AstraNetwork => ("ASTRA-sim's network file", import),
            Self::AstraSystem => ("ASTRA-sim's system file", import),
            Self::Other(signature) => (signature.what, signature.remedy),
            Self::Gzipped(inner) => {
                let Advice { what, remedy } = inner.advice();
                let needs_no_unpacking =
                    matches!(**inner, Self::Other(own) if own.remedy == CONVERT_TO_CHAKRA || *own == ARCHIVE);
                let remedy =
                    if needs_no_unpacking { remedy } else { format!("unpack it with `gunzip`; then {remedy}") };
                return Advice { what: format!("{what}, compressed with gzip"), remedy };
            }
            Self::Empty => ("empty", "check that the program that wrote it ran to its end"),
            Self::Json => ("JSON of an unknown kind", SEE_FORMATS),
            Self::Xml => ("XML of an unknown kind", SEE_FORMATS),
            Self::Text => ("text of an unknown kind", SEE_FORMATS),
            Self::Binary => (
                "binary data of an unknown kind",
                "a Chakra trace must be named PREFIX.RANK.et, and text must be UTF-8 or have a byte-order mark",
            ),
        };
        Advice { what: what.into(), remedy: remedy.into() }
    }
}

/// The first of `signatures` that the start of a file matches.
fn matching(signatures: &'static [Signature], head: &str) -> Option<FileKind> {
    let holds_all = |marks: &&[&str]| marks.iter().all(|mark| head.contains(mark));
    signatures.iter().find(|signature| signature.marks.iter().any(holds_all)).map(FileKind::Other)
}

/// Text has no control codes but spacing and a terminal's colours, apart from its comments.
fn is_binary(head: &str) -> bool {
    let is_code = |c: char| c.is_ascii_control() && !c.is_ascii_whitespace() && c != '\x1B';
    let first_lines = head.lines().take(20);
    first_lines.flat_map(|line| line.split('#').next()).any(|line| line.contains(is_code))
}

/// Skips blank lines, and comments in the styles of shell scripts and of C.
fn without_leading_comments(text: &str) -> &str {
    let mut rest = text.trim_start();
    loop {
        let end = if rest.starts_with('#') || rest.starts_with("//") {
            "\n"
        } else if rest.starts_with("/*") {
            "*/"
        } else {
            return rest;
        };
        rest = rest.split_once(end).map_or("", |(_, after)| after).trim_start();
    }
}

fn is_network_key(line: &str) -> bool {
    let key = line.split_once(':').map(|(key, _)| key.trim().trim_matches(['"', '\'']));
    key.is_some_and(|key| ["topology", "npus_count", "bandwidth", "latency"].contains(&key))
}

fn is_scenario(head: &str) -> bool {
    let tables = ["pod", "link", "switch", "endpoint", "workload", "software", "mix", "variant", "fault", "fidelity"];
    head.parse::<toml::Table>().is_ok_and(|root| tables.iter().any(|table| root.contains_key(*table)))
}

/// Such a file has a line of counts, a line of switches, and then links like `0 8 400Gbps 0.0005ms 0`.
fn is_ns3_topology(head: &str) -> bool {
    let is_link = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        words.len() == 5 && words[0].parse::<u32>().is_ok() && words[2].ends_with("bps")
    };
    head.lines().take(5).any(is_link)
}
