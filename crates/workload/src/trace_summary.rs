//! What a run says about the file that it has read, so that a user can check that the file was understood.

use std::collections::BTreeMap;

use flitwise_base::support::text::counted;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TraceFormat {
    Chakra,
    SimAi,
    Msccl,
    Htsim,
}

impl TraceFormat {
    /// Returns the format's own word for one item of a file.
    fn item_noun(self) -> &'static str {
        match self {
            Self::Chakra => "node",
            Self::SimAi => "row",
            Self::Msccl => "step",
            Self::Htsim => "flow",
        }
    }
}

/// A summary of a trace. Its counts and sizes are as the file writes them.
#[derive(Clone, Debug, Serialize)]
pub struct TraceSummary {
    pub format: TraceFormat,
    pub ranks: u32,
    /// The number of Chakra's nodes over all ranks, of SimAI's rows, of MSCCL's steps, or of htsim's flows.
    pub nodes: u64,
    pub groups: usize,
    /// Completes the sentence "a size is ...".
    pub size_convention: String,
    /// Whether the file's sizes count elements instead of bytes.
    #[serde(skip)]
    pub counts_elements: bool,
    /// The volume of each kind of communication, keyed by its name.
    pub communication: BTreeMap<String, Volume>,
    /// The sum of the durations of all compute.
    pub compute_ns: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Volume {
    pub count: u64,
    pub bytes: u64,
}

impl TraceSummary {
    /// Returns the summary of a file in which nothing has been counted yet.
    pub(crate) fn new(format: TraceFormat, ranks: u32, size_convention: impl Into<String>) -> Self {
        Self {
            format,
            ranks,
            nodes: 0,
            groups: 0,
            size_convention: size_convention.into(),
            counts_elements: false,
            communication: BTreeMap::new(),
            compute_ns: 0.0,
        }
    }

    /// Counts one collective, message or step of the kind `name`.
    pub(crate) fn add_communication(&mut self, name: &str, size: u64) {
        let volume = self.communication.entry(name.into()).or_default();
        volume.count += 1;
        volume.bytes = volume.bytes.saturating_add(size);
    }

    /// Returns the lines for the heading of a report.
    pub fn lines(&self) -> [String; 2] {
        let ranks = counted(self.ranks, "rank");
        let nodes = counted(self.nodes, self.format.item_noun());
        let groups = counted(self.groups, "group");
        let unit = if self.counts_elements { "elements" } else { "B" };
        let mut volumes = Vec::new();
        for (name, Volume { count, bytes }) in &self.communication {
            volumes.push(format!("{count} x {name} ({bytes} {unit})"));
        }
        let volumes = if volumes.is_empty() { "no communication".into() } else { volumes.join(", ") };
        [
            format!("  read: {ranks}, {nodes}, {groups}; a size is {}", self.size_convention),
            format!("  communication in the file: {volumes}"),
        ]
    }
}
