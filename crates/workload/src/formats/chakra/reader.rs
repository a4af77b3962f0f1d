//! Reads one rank's file record by record.

use std::io;
use std::path::Path;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;
use flitwise_base::units::Picos;
use prost::Message;

use super::capture::Capture;
use super::dependencies::{self, NodeLists};
use super::file::{MAX_DEPENDENCIES, RankFile, too_large};
use super::findings::{Finding, Findings};
use super::records::{self, Metadata, Node, NodeText, OldNode, Records, Value, Writer, damaged};
use super::work::Work;

/// Reads a file of at most `max_nodes` nodes. A diagnostic has no location, and speaks of the file as "it".
pub fn read(path: &Path, max_nodes: u64, inputs: &mut Inputs, findings: &mut Findings) -> Result<RankFile, Diagnostic> {
    if path.extension().is_some_and(|end| end == "eg") {
        return Err(outdated("it has the old `.eg` schema of early 2023"));
    }
    let mut records =
        Records::open(path, inputs).map_err(|error| Diagnostic::new(error.to_string(), "check the path"))?;
    let mut reader = Reader {
        file: RankFile { name: file_name(path), ..RankFile::default() },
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
        if reader.ids.len() as u64 > max_nodes || reader.data_deps.total() + reader.ctrl_deps.total() > MAX_DEPENDENCIES
        {
            return Err(too_large());
        }
    }
    reader.finish()
}

fn outdated(cause: &str) -> Diagnostic {
    Diagnostic::new(cause, "convert it with a Chakra release since October 2023, which writes schema 0.0.4")
}

/// A file that is being read, with what is needed only until its last node.
struct Reader<'a> {
    file: RankFile,
    findings: &'a mut Findings,
    ids: Vec<u64>,
    data_deps: NodeLists<u64>,
    ctrl_deps: NodeLists<u64>,
    capture: Capture,
    /// Whether any node has an `rf_id`, which only PyTorch's profiler writes.
    has_record_ids: bool,
}

impl Reader<'_> {
    /// Says how far the file has been read, for a message.
    fn position(&self) -> String {
        self.ids.last().map_or("before its first node".into(), |id| format!("after node {id}"))
    }

    fn unreadable(&self, error: &io::Error) -> Diagnostic {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged(format!("it is truncated {}", self.position())),
            _ => damaged(format!("it cannot be read {}: {error}", self.position())),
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
            _ => Err(damaged(format!("the record {} is malformed", self.position()))),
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

    fn finish(mut self) -> Result<RankFile, Diagnostic> {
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
        let mut order = dependencies::sort(&file.predecessors, &file.ids, duration, |_, start| start)?;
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
        let mut predecessors = Vec::new();
        for node in 0..self.ids.len() as u32 {
            // In a capture, `ctrl_deps` names the calling operator, which does not finish first.
            let controls = if self.file.writer == Writer::PyTorch { &[] } else { ctrl_deps.of(node) };
            for id in data_deps.of(node).iter().chain(controls) {
                match by_id.binary_search_by_key(id, |entry| entry.0) {
                    Ok(index) => predecessors.push(by_id[index].1),
                    Err(_) => self.findings.add(Finding::MissingDependency, 1),
                }
            }
            self.file.predecessors.push(predecessors.drain(..));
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
