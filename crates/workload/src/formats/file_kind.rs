//! Recognises a file by its content, so that a user who gives the wrong one is told what it is and what to do with it.

use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use flitwise_base::support::{Inputs, text};

use super::file_signatures::{
    COMMUNICATOR_GROUPS, JSON_FILES, SCENARIO, SEE_FORMATS, SYSTEM_KEYS, Signature, TEXT_FILES, XML_FILES,
};
use super::{htsim, simai};

/// A file is recognised by this many bytes at its start.
const HEAD_BYTES: usize = 64 << 10;

/// What a file is, judged by its content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileKind {
    Chakra,
    SimAi,
    Msccl,
    /// A connection matrix of htsim.
    Matrix,
    AstraNetwork,
    AstraSystem,
    /// A topology file of SimAI, or of ASTRA-sim's ns-3 back end.
    SimAiTopology,
    /// A fat-tree file of htsim.
    HtsimTopology,
    /// A file of another tool or of another command, which neither `workload.path` nor `import` takes.
    Other(&'static Signature),
    Gzipped(Box<FileKind>),
    Empty,
    // Nothing more is known about the remaining kinds.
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

impl FileKind {
    /// Recognises a file by its first bytes, and looks inside one that is gzipped. Returns `None` for what cannot be
    /// read, and for a pipe, which cannot be read a second time.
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
        if let Some(signature) = Signature::of_magic_number(head) {
            return Self::Other(signature);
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

    /// Recognises decoded text. If this returns [`Self::Binary`], [`Self::of_file`] may know more.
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
        // A fat-tree file starts as a connection matrix does, so it is tested for first.
        if is_htsim_topology(body) {
            return Self::HtsimTopology;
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
            return Self::SimAiTopology;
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

    /// Returns whether the file was recognised as one that neither `workload.path` nor `import` takes.
    pub fn is_other_tools_file(&self) -> bool {
        match self {
            Self::Other(_) => true,
            Self::Gzipped(inner) => inner.is_other_tools_file(),
            _ => false,
        }
    }

    /// Returns whether the file is certainly not a Chakra trace, not even a damaged one.
    pub(crate) fn excludes_chakra(&self) -> bool {
        match self {
            Self::Chakra | Self::Empty | Self::Text | Self::Xml | Self::Json | Self::Binary => false,
            Self::Gzipped(inner) => inner.excludes_chakra(),
            _ => true,
        }
    }

    pub fn advice(&self) -> Advice {
        let run = "run it with `flitwise run --set workload.path=FILE`";
        let import = "convert it to a scenario with `flitwise import FILE`";
        let advice = |what: &str, remedy: &str| Advice { what: what.into(), remedy: remedy.into() };
        match self {
            Self::Chakra => advice(
                "one rank's file of a Chakra trace",
                "name the files PREFIX.RANK.et, even if they are gzipped, and run them with \
                 `--set workload.path=PREFIX`",
            ),
            Self::SimAi => advice("a SimAI workload", run),
            Self::Msccl => advice("an MSCCL algorithm", run),
            Self::Matrix => advice("an htsim connection matrix", run),
            Self::AstraNetwork => advice("ASTRA-sim's network file", import),
            Self::AstraSystem => advice("ASTRA-sim's system file", import),
            Self::SimAiTopology => advice("a topology file of SimAI or of ASTRA-sim's ns-3 back end", import),
            Self::HtsimTopology => advice(
                "htsim's fat-tree topology file",
                "convert it to a scenario with `flitwise import FILE`, and give that scenario htsim's connection \
                 matrix (.cm) as `workload.path`",
            ),
            Self::Other(signature) => advice(signature.what, signature.remedy),
            Self::Gzipped(inner) => {
                let Advice { what, mut remedy } = inner.advice();
                if !matches!(**inner, Self::Other(signature) if signature.applies_to_gzipped_file()) {
                    remedy = format!("unpack it with `gunzip`; then {remedy}");
                }
                Advice { what: format!("{what}, compressed with gzip"), remedy }
            }
            Self::Empty => advice("empty", "check that the program that wrote it ran to its end"),
            Self::Json => advice("JSON of an unknown kind", SEE_FORMATS),
            Self::Xml => advice("XML of an unknown kind", SEE_FORMATS),
            Self::Text => advice("text of an unknown kind", SEE_FORMATS),
            Self::Binary => advice(
                "binary data of an unknown kind",
                "a Chakra trace must be named PREFIX.RANK.et, and text must be UTF-8 or have a byte-order mark",
            ),
        }
    }
}

/// Returns the kind of the first of the `signatures` that the start of a file matches.
fn matching(signatures: &'static [Signature], head: &str) -> Option<FileKind> {
    Signature::of_text(signatures, head).map(FileKind::Other)
}

/// Returns whether the start of a file has control codes outside its comments, other than spacing and a terminal's
/// colours.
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

/// Lists the words of each line that has any outside a comment.
fn lines_of_words(head: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = head.lines().flat_map(|line| line.split('#').next());
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>()).filter(|words| !words.is_empty())
}

fn is_count(word: &str) -> bool {
    word.parse::<u64>().is_ok()
}

/// Recognises htsim's fat-tree file by a line such as `Tiers 3`.
fn is_htsim_topology(head: &str) -> bool {
    let is_key = |word: &str| ["tiers", "podsize", "radix_down"].iter().any(|key| key.eq_ignore_ascii_case(word));
    lines_of_words(head).any(|words| matches!(words[..], [key, value] if is_key(key) && is_count(value)))
}

/// Recognises a topology file of ns-3, which has a line of counts, a list of switches, and then links like `0 8 400Gbps
/// 0.0005ms 0`. The list can be longer than the head, so SimAI's five counts and type of GPU are enough.
fn is_ns3_topology(head: &str) -> bool {
    let has_simai_counts =
        |words: Vec<&str>| words.len() == 6 && words[..5].iter().all(|word| is_count(word)) && !is_count(words[5]);
    let is_link = |words: Vec<&str>| {
        words.len() == 5 && is_count(words[0]) && ["bps", "Bps", "/s"].iter().any(|unit| words[2].ends_with(unit))
    };
    lines_of_words(head).next().is_some_and(has_simai_counts) || lines_of_words(head).any(is_link)
}
