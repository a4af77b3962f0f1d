//! The nodes and the dependencies of one rank's file.

use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

use super::dependencies::NodeLists;
use super::groups::{Definitions, GroupNames};
use super::records::Writer;
use super::work::Work;
use crate::graph::MAX_NODES;

/// The most dependencies over all the nodes of one file.
pub const MAX_DEPENDENCIES: usize = 200_000_000;

/// A dependency that has been restored or guessed: one node must finish before another starts.
#[derive(Clone, Copy)]
pub struct Wait {
    pub predecessor: u32,
    pub successor: u32,
    pub is_guess: bool,
}

#[derive(Default)]
pub struct RankFile {
    pub name: String,
    pub writer: Writer,
    pub nodes: Vec<Work>,
    /// The ID that each node has in the file.
    pub ids: Arc<[u64]>,
    /// The nodes that each node waits for, as the file gives them.
    pub predecessors: NodeLists<u32>,
    /// The waits of a capture that its converter left out.
    pub waits: Vec<Wait>,
    /// The file's sends and receives, in an order in which they can run.
    pub messages: Vec<u32>,
    pub groups: GroupNames,
    pub definitions: Definitions,
    /// The number of nodes, as the file writes them.
    pub written_nodes: u64,
    /// The sum of the durations of the nodes, as the file writes them.
    pub written_compute: Picos,
}

pub fn too_large() -> Diagnostic {
    Diagnostic::new(format!("the trace has more than {MAX_NODES} nodes, or too many dependencies"), "use a shorter one")
}
