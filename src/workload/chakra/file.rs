//! One rank's file, read record by record into its graph.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io;
use std::path::Path;
use std::sync::Arc;

use prost::Message;

use super::records::{self, Metadata, Node, NodeText, OldNode, Records, Value};
use crate::support::Inputs;
use crate::units::Picos;
use crate::workload::collective::Collective;
use crate::workload::graph::{MOST_NODES, Problem};
use crate::workload::trace::file_name;

const OLD: &str = "convert it with a Chakra release since October 2023, which writes schema 0.0.4";
const DAMAGED: &str = "check that the file is a whole Chakra trace";
/// Over all the nodes of one file.
const MOST_DEPENDENCIES: usize = 200_000_000;

#[derive(Clone, Copy)]
pub enum Work {
    Nothing,
    Timed {
        time: Picos,
        on_host: bool,
    },
    Estimated {
        operations: u64,
        size: u64,
    },
    /// `group` is a place in `File::groups`. `dimensions` has a bit for each, if it leaves some out.
    Collective {
        collective: Collective,
        size: u64,
        group: u32,
        dimensions: Option<u32>,
    },
    Message {
        sends: bool,
        peer: i64,
        tag: i64,
        size: u64,
    },
}

#[derive(Default)]
pub struct File {
    pub name: String,
    pub nodes: Vec<Work>,
    pub ids: Arc<[u64]>,
    /// The nodes that each waits for, one list after another, and where each list ends.
    leaders: Vec<u32>,
    ends: Vec<u32>,
    /// Its sends and receives, in an order in which they can run.
    pub messages: Vec<u32>,
    /// The groups that it names, and the JSON of any that it defines.
    pub groups: Vec<String>,
    pub definitions: Vec<String>,
    pub counts_elements: bool,
    /// What was ignored or assumed, and how often.
    pub notes: BTreeMap<&'static str, u64>,
}

/// What is needed only until the last node is read.
#[derive(Default)]
struct Pending {
    ids: Vec<u64>,
    /// The IDs in `data_deps`, and in `ctrl_deps`, with where each node's end.
    dependencies: [(Vec<u64>, Vec<u32>); 2],
    /// The stream, ID and number of each node that runs on a device.
    streams: Vec<(i64, u64, u32)>,
    has_pytorch_schema: bool,
    has_record_ids: bool,
}

impl File {
    /// It may have `room` nodes.
    pub fn read(path: &Path, room: u64, inputs: &mut Inputs) -> Result<Self, Problem> {
        if path.extension().is_some_and(|end| end == "eg") {
            return Err(("it has the old `.eg` schema of early 2023".into(), OLD));
        }
        let (mut file, mut pending) = (Self { name: file_name(path), ..Self::default() }, Pending::default());
        let mut records = Records::open(path, inputs).map_err(|error| (error.to_string(), "check the path"))?;
        for number in 0.. {
            let after = || pending.ids.last().map_or("before its first node".into(), |id| format!("after node {id}"));
            let record = records.next().map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => (format!("it is truncated {}", after()), DAMAGED),
                _ => (format!("it cannot be read {}: {error}", after()), DAMAGED),
            })?;
            let Some(record) = record else { break };
            match OldNode::decode(record).unwrap_or_default() {
                OldNode { attribute: Some(_), .. } => return Err(("it has the old schema 0.0.3".into(), OLD)),
                OldNode { operations: None, collective: None, size: None, .. } => {}
                _ => return Err(("it has the old `.eg` schema of early 2023".into(), OLD)),
            }
            // A node with ID 0 leaves that field out, but has others that metadata lacks.
            let is_metadata = |node: &Node| {
                node.id.or(node.kind).is_none() && node.attributes.is_empty() && node.data_deps.is_empty()
            };
            match Node::decode(record) {
                node if number == 0 && node.as_ref().ok().is_none_or(is_metadata) => {
                    let metadata =
                        Metadata::decode(record).map_err(|_| ("its first record is malformed".into(), DAMAGED))?;
                    let schema = records::find(&metadata.attributes, "schema").map(Value::text).unwrap_or_default();
                    file.counts_elements = schema == "symbolic_tensor_network";
                    pending.has_pytorch_schema = schema.starts_with(|first: char| first.is_ascii_digit());
                }
                Ok(node) => file.add(&node, record, &mut pending)?,
                Err(_) => return Err((format!("the record {} is malformed", after()), DAMAGED)),
            }
            if file.nodes.len() as u64 > room
                || pending.dependencies.iter().any(|(ids, _)| ids.len() > MOST_DEPENDENCIES)
            {
                return Err((
                    format!("the trace has more than {MOST_NODES} nodes, or too many dependencies"),
                    "use a shorter one",
                ));
            }
        }
        if file.nodes.is_empty() {
            return Err(("it has no nodes".into(), DAMAGED));
        }
        file.link(pending)?;
        file.order()?;
        Ok(file)
    }

    pub fn leaders(&self, node: u32) -> &[u32] {
        part(&self.leaders, &self.ends, node)
    }

    fn note(&mut self, note: &'static str) {
        *self.notes.entry(note).or_default() += 1;
    }

    fn add(&mut self, node: &Node, record: &[u8], pending: &mut Pending) -> Result<(), Problem> {
        let id = node.id.unwrap_or(0);
        let work = self.work(node, record).map_err(|(cause, remedy)| (format!("node {id} {cause}"), remedy))?;
        let stream = records::find(&node.attributes, "stream").and_then(Value::number);
        let stream = stream.filter(|_| !matches!(work, Work::Nothing | Work::Timed { on_host: true, .. }));
        pending.streams.extend(stream.map(|stream| (stream, id, self.nodes.len() as u32)));
        pending.has_record_ids |= records::find(&node.attributes, "rf_id").is_some();
        for ((ids, ends), own) in pending.dependencies.iter_mut().zip([&node.data_deps, &node.ctrl_deps]) {
            ids.extend(own);
            ends.push(ids.len() as u32);
        }
        pending.ids.push(id);
        self.nodes.push(work);
        Ok(())
    }

    fn work(&mut self, node: &Node, record: &[u8]) -> Result<Work, Problem> {
        let value = |name| records::find(&node.attributes, name);
        let number = |name| value(name).and_then(Value::number);
        let amount = |name| number(name).and_then(|amount| u64::try_from(amount).ok());
        let lacks = |name| {
            (
                format!("has no valid `{name}`"),
                "without it, its traffic cannot be replayed; add it where the trace is made",
            )
        };
        let (time, on_host) =
            (Picos(node.duration_micros.saturating_mul(1_000_000)), number("is_cpu_op").is_some_and(|flag| flag != 0));
        let (operations, size) = (amount("num_ops").unwrap_or(0), amount("tensor_size").unwrap_or(0));
        if number("comm_priority").is_some_and(|priority| priority != 0) {
            self.note("nodes have a `comm_priority`, which is ignored");
        }
        Ok(match node.kind.unwrap_or(0) {
            0 => Work::Nothing,
            1 => {
                let NodeText { name, inputs } = NodeText::decode(record).unwrap_or_default();
                let values = inputs
                    .filter(|_| String::from_utf8_lossy(&name).contains("process_group:init"))
                    .map(|inputs| inputs.values);
                let json = values.as_ref().and_then(|values| values.get(2..values.len().checked_sub(2)?));
                self.definitions.extend(json.map(|json| String::from_utf8_lossy(json).into()));
                Work::Nothing
            }
            2 | 3 => {
                self.note("remote-memory nodes name no memory: they take the time of local memory, and put no traffic on the fabric");
                Work::Estimated { operations: 0, size }
            }
            4 if time.0 == 0 && !on_host && operations + size > 0 => Work::Estimated { operations, size },
            4 => Work::Timed { time, on_host },
            // The call that launches a kernel, in older captures.
            5..=7 if on_host && value("comm_size").is_none() => Work::Timed { time, on_host },
            kind @ (5 | 6) => {
                let (sends, size) = (kind == 5, amount("comm_size").ok_or_else(|| lacks("comm_size"))?);
                let end = if sends { "comm_dst" } else { "comm_src" };
                Work::Message {
                    sends,
                    peer: number(end).ok_or_else(|| lacks(end))?,
                    tag: number("comm_tag").unwrap_or(0),
                    size,
                }
            }
            7 => {
                use Collective::*;
                let kinds = [
                    AllReduce,
                    Reduce,
                    AllGather,
                    Gather,
                    Scatter,
                    Broadcast,
                    AllToAll,
                    ReduceScatter,
                    ReduceScatter,
                    Barrier,
                ];
                let collective =
                    *amount("comm_type").and_then(|kind| kinds.get(kind as usize)).ok_or_else(|| lacks("comm_type"))?;
                if matches!(collective, Reduce | Gather | Scatter | Broadcast) {
                    self.note("collectives have a root that the trace does not name; it is taken as the lowest rank");
                }
                let size =
                    amount("comm_size").or((collective == Barrier).then_some(0)).ok_or_else(|| lacks("comm_size"))?;
                let name = super::groups::canonical(
                    &value("pg_name").or(value("comm_group")).map(Value::text).unwrap_or_default(),
                );
                let group = self.groups.iter().position(|known| *known == name).unwrap_or_else(|| {
                    self.groups.push(name);
                    self.groups.len() - 1
                });
                let dimensions = match value("involved_dim") {
                    Some(Value::Bools(list)) if list.values.contains(&false) => {
                        Some(list.values.iter().take(32).rev().fold(0, |bits, &spans| bits << 1 | u32::from(spans)))
                    }
                    _ => None,
                };
                Work::Collective { collective, size, group: group as u32, dimensions }
            }
            kind => return Err((format!("has type {kind}, which schema 0.0.4 lacks"), DAMAGED)),
        })
    }

    /// Turns the IDs that nodes depend on into their numbers.
    fn link(
        &mut self,
        Pending { ids, dependencies, mut streams, has_pytorch_schema, has_record_ids }: Pending,
    ) -> Result<(), Problem> {
        let mut by_id: Vec<(u64, u32)> = ids.iter().copied().zip(0..).collect();
        by_id.sort_unstable();
        if let Some(pair) = by_id.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err((format!("two nodes have the ID {}", pair[0].0), DAMAGED));
        }
        // In a capture, `ctrl_deps` names the calling operator, and only its stream orders a kernel.
        let is_capture = has_pytorch_schema && has_record_ids;
        let mut before = BTreeMap::new();
        if is_capture {
            let ignored = "`ctrl_deps` are ignored, since in a PyTorch capture they name the caller; kernels of one stream run in order";
            self.notes.extend(Some((ignored, dependencies[1].0.len() as u64)).filter(|note| note.1 > 0));
            streams.sort_unstable();
            before.extend(streams.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| (pair[1].2, pair[0].2)));
        }
        for node in 0..ids.len() as u32 {
            for id in
                dependencies[..if is_capture { 1 } else { 2 }].iter().flat_map(|(ids, ends)| part(ids, ends, node))
            {
                match by_id.binary_search_by_key(id, |entry| entry.0) {
                    Ok(place) => self.leaders.push(by_id[place].1),
                    Err(_) => self.note("dependencies on nodes that are not in their file are ignored"),
                }
            }
            self.leaders.extend(before.get(&node));
            self.ends.push(self.leaders.len() as u32);
        }
        self.ids = ids.into();
        Ok(())
    }

    /// Runs through the nodes in the order in which they would start if communication took next to no time.
    fn order(&mut self) -> Result<(), Problem> {
        let nodes = 0..self.nodes.len() as u32;
        let mut edges: Vec<(u32, u32)> =
            nodes.clone().flat_map(|node| self.leaders(node).iter().map(move |&leader| (leader, node))).collect();
        edges.sort_unstable();
        let mut waits: Vec<usize> = nodes.clone().map(|node| self.leaders(node).len()).collect();
        let mut starts = vec![Picos(0); nodes.len()];
        let mut ready: BinaryHeap<_> =
            nodes.clone().filter(|&node| waits[node as usize] == 0).map(|node| Reverse((Picos(0), node))).collect();
        while let Some(Reverse((start, node))) = ready.pop() {
            let work = self.nodes[node as usize];
            self.messages.extend(matches!(work, Work::Message { .. }).then_some(node));
            let end = start + if let Work::Timed { time, .. } = work { time } else { Picos(1) };
            for &(_, follower) in
                edges[edges.partition_point(|edge| edge.0 < node)..].iter().take_while(|edge| edge.0 == node)
            {
                let (waits, start) = (&mut waits[follower as usize], &mut starts[follower as usize]);
                (*waits, *start) = (*waits - 1, end.max(*start));
                ready.extend((*waits == 0).then_some(Reverse((*start, follower))));
            }
        }
        // A node that never ran waits for another such, so a long enough walk ends on a cycle.
        let is_stuck = |node: &u32| waits[*node as usize] > 0;
        let walk = |from| std::iter::successors(from, |&node| self.leaders(node).iter().copied().find(is_stuck));
        let Some(first) = walk(nodes.clone().find(is_stuck)).nth(nodes.len()) else { return Ok(()) };
        let rest = walk(Some(first)).skip(1).take_while(|&node| node != first);
        let mut names: Vec<String> = rest.take(12).map(|node| format!("node {}", self.ids[node as usize])).collect();
        names.push(if names.len() == 12 { "...".into() } else { format!("node {}", self.ids[first as usize]) });
        let cause = format!(
            "its dependencies form a cycle: node {} waits for {}",
            self.ids[first as usize],
            names.join(", which waits for ")
        );
        Err((cause, "remove one of those dependencies"))
    }
}

/// One node's part of a list.
fn part<'a, T>(all: &'a [T], ends: &[u32], node: u32) -> &'a [T] {
    &all[node.checked_sub(1).map_or(0, |before| ends[before as usize]) as usize..ends[node as usize] as usize]
}
