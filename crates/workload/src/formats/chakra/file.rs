//! One rank's file, read record by record into its graph.

use std::io;
use std::path::Path;
use std::sync::Arc;

use prost::Message;

use super::capture::Capture;
use super::dependencies::{self, NodeLists};
use super::findings::{Finding, Findings};
use super::groups::{Definitions, GroupNames};
use super::records::{self, Metadata, Node, NodeText, OldNode, Records, Value, Writer, damaged};
use super::work::Work;
use crate::graph::MAX_NODES;
use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;
use flitwise_base::units::Picos;

/// Over all the nodes of one file.
pub const MAX_DEPENDENCIES: usize = 200_000_000;

/// A node that must finish before another starts.
#[derive(Clone, Copy)]
pub struct Wait {
    pub leader: u32,
    pub follower: u32,
    pub is_guess: bool,
}

#[derive(Default)]
pub struct File {
    pub name: String,
    pub writer: Writer,
    pub nodes: Vec<Work>,
    pub ids: Arc<[u64]>,
    /// The nodes that each node waits for, as the file gives them.
    pub leaders: NodeLists<u32>,
    /// The waits of a capture that its converter left out.
    pub waits: Vec<Wait>,
    /// Its sends and receives, in an order in which they can run.
    pub messages: Vec<u32>,
    pub groups: GroupNames,
    pub definitions: Definitions,
    /// The number of its nodes and the sum of their durations, as they are written.
    pub written_nodes: u64,
    pub written_compute: Picos,
}

/// A file, with what is needed only until its last node is read.
struct Reader<'a> {
    file: File,
    findings: &'a mut Findings,
    ids: Vec<u64>,
    data_deps: NodeLists<u64>,
    ctrl_deps: NodeLists<u64>,
    capture: Capture,
    has_record_ids: bool,
}

fn outdated(cause: &str) -> Diagnostic {
    Diagnostic::new(cause, "convert it with a Chakra release since October 2023, which writes schema 0.0.4")
}

pub fn too_large() -> Diagnostic {
    Diagnostic::new(format!("the trace has more than {MAX_NODES} nodes, or too many dependencies"), "use a shorter one")
}

impl File {
    /// Reads a file of at most `room` nodes.
    pub fn read(path: &Path, room: u64, inputs: &mut Inputs, findings: &mut Findings) -> Result<Self, Diagnostic> {
        if path.extension().is_some_and(|end| end == "eg") {
            return Err(outdated("it has the old `.eg` schema of early 2023"));
        }
        let mut records =
            Records::open(path, inputs).map_err(|error| Diagnostic::new(error.to_string(), "check the path"))?;
        let mut reader = Reader {
            file: Self { name: file_name(path), ..Self::default() },
            findings,
            ids: Vec::new(),
            data_deps: NodeLists::default(),
            ctrl_deps: NodeLists::default(),
            capture: Capture::default(),
            has_record_ids: false,
        };
        let mut is_first = true;
        while let Some(record) = records.next().map_err(|error| reader.unreadable(&error))? {
            reader.add_record(record, is_first)?;
            is_first = false;
            if reader.ids.len() as u64 > room || reader.data_deps.total() + reader.ctrl_deps.total() > MAX_DEPENDENCIES
            {
                return Err(too_large());
            }
        }
        reader.finish()
    }
}

impl Reader<'_> {
    /// How far the file has been read, for a message.
    fn place(&self) -> String {
        self.ids.last().map_or("before its first node".into(), |id| format!("after node {id}"))
    }

    fn unreadable(&self, error: &io::Error) -> Diagnostic {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged(format!("it is truncated {}", self.place())),
            _ => damaged(format!("it cannot be read {}: {error}", self.place())),
        }
    }

    fn add_record(&mut self, record: &[u8], is_first: bool) -> Result<(), Diagnostic> {
        match OldNode::decode(record).unwrap_or_default() {
            OldNode { attribute: Some(_), .. } => return Err(outdated("it has the old schema 0.0.3")),
            OldNode { operations: None, collective: None, size: None, .. } => {}
            _ => return Err(outdated("it has the old `.eg` schema of early 2023")),
        }
        // A node with ID 0 leaves that field out, but has others that metadata lacks.
        let is_metadata =
            |node: &Node| node.id.or(node.kind).is_none() && node.attributes.is_empty() && node.data_deps.is_empty();
        match Node::decode(record) {
            Ok(node) if !(is_first && is_metadata(&node)) => self.add_node(&node, record),
            _ if is_first => self.add_metadata(record),
            _ => Err(damaged(format!("the record {} is malformed", self.place()))),
        }
    }

    fn add_metadata(&mut self, record: &[u8]) -> Result<(), Diagnostic> {
        let metadata = Metadata::decode(record).map_err(|_| damaged("its first record is malformed"))?;
        let schema = records::find(&metadata.attributes, "schema").map(Value::text).unwrap_or_default();
        if schema == "symbolic_tensor_network" {
            self.file.writer = Writer::Stage;
        } else if schema.starts_with(|first: char| first.is_ascii_digit()) {
            self.file.writer = Writer::PyTorch;
        }
        Ok(())
    }

    fn add_node(&mut self, node: &Node, record: &[u8]) -> Result<(), Diagnostic> {
        let file = &mut self.file;
        let id = node.id.unwrap_or(0);
        let work = Work::of(node, file.writer, &mut file.groups, self.findings)
            .map_err(|error| Diagnostic::new(format!("node {id} {}", error.cause), error.remedy))?;
        if node.name().contains("process_group:init") {
            file.definitions.add_list(&NodeText::of(record).inputs());
        }
        if file.writer == Writer::PyTorch {
            self.has_record_ids |= node.value("rf_id").is_some();
            self.capture.add(node, work, record);
        }
        if let Work::Timed { time, .. } = work {
            file.written_compute = file.written_compute + time;
        }
        file.written_nodes += 1;
        file.nodes.push(work);
        self.ids.push(id);
        self.data_deps.push(node.data_deps.iter().copied());
        self.ctrl_deps.push(node.ctrl_deps.iter().copied());
        Ok(())
    }

    fn finish(mut self) -> Result<File, Diagnostic> {
        if self.ids.is_empty() {
            return Err(damaged("it has no nodes"));
        }
        // Some generators write PyTorch's schema too, but only captures have record IDs.
        if self.file.writer == Writer::PyTorch && !self.has_record_ids {
            self.file.writer = Writer::Other;
        }
        self.link()?;
        self.count_untimed_compute();
        self.findings.add(Finding::CutDefinitions, self.file.definitions.is_cut.into());
        let mut file = self.file;
        file.ids = self.ids.into();
        if file.writer == Writer::PyTorch {
            self.capture.complete(&mut file, self.findings)?;
            return Ok(file);
        }
        // Messages match in the order in which they would start if communication took next to no time.
        let duration = |node: u32| match file.nodes[node as usize] {
            Work::Timed { time, .. } => time,
            _ => Picos(1),
        };
        let mut order = dependencies::sort(&file.leaders, &file.ids, duration, |_, start| start)?;
        order.retain(|&node| matches!(file.nodes[node as usize], Work::Message { .. }));
        order.shrink_to_fit();
        file.messages = order;
        Ok(file)
    }

    /// Turns the IDs that nodes depend on into their numbers.
    fn link(&mut self) -> Result<(), Diagnostic> {
        let mut by_id: Vec<(u64, u32)> = self.ids.iter().copied().zip(0..).collect();
        by_id.sort_unstable();
        if let Some(pair) = by_id.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(damaged(format!("two nodes have the ID {}", pair[0].0)));
        }
        let data_deps = std::mem::take(&mut self.data_deps);
        let ctrl_deps = std::mem::take(&mut self.ctrl_deps);
        let mut leaders = Vec::new();
        for node in 0..self.ids.len() as u32 {
            // In a capture, `ctrl_deps` names the calling operator, which does not finish first.
            let controls = if self.file.writer == Writer::PyTorch { &[] } else { ctrl_deps.of(node) };
            for id in data_deps.of(node).iter().chain(controls) {
                match by_id.binary_search_by_key(id, |entry| entry.0) {
                    Ok(place) => leaders.push(by_id[place].1),
                    Err(_) => self.findings.add(Finding::MissingDependency, 1),
                }
            }
            self.file.leaders.push(leaders.drain(..));
        }
        Ok(())
    }

    fn count_untimed_compute(&mut self) {
        let is_capture = self.file.writer == Writer::PyTorch;
        // Many of a capture's host nodes are labels, or take less than the microsecond in which times are written.
        let is_untimed =
            |work: &&Work| matches!(**work, Work::Timed { time: Picos(0), on_host } if !(on_host && is_capture));
        let count = self.file.nodes.iter().filter(is_untimed).count();
        self.findings.add(Finding::UntimedCompute, count as u64);
    }
}
