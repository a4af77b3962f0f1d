//! All-to-alls whose members have inputs of different sizes.
//!
//! Such a call runs as one scatter from each member, all at once. Each member thus shares its own input equally among
//! the group.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::EndpointId;

use super::builder::{CallSpec, Graph, MAX_NODES};
use super::nodes::Task;
use crate::collective_kind::Collective;

/// An all-to-all that has been split into scatters.
#[derive(Clone, Copy)]
pub struct SplitAllToAll {
    /// The call of its first scatter, which stands for it in a report.
    pub first_scatter: u32,
    /// The mean size of its members' inputs.
    pub mean_size: u64,
}

/// One of the scatters that replace an all-to-all.
#[derive(Clone, Copy)]
struct Scatter {
    call: u32,
    /// The member of the all-to-all that is the root of this scatter.
    root: usize,
}

impl Graph {
    /// Returns the number of all-to-alls whose members have inputs of different sizes.
    pub fn uneven_calls(&self) -> u64 {
        self.uneven_inputs.len() as u64
    }

    /// Replaces each uneven all-to-all with its scatters, in the ranks' graphs and in `order`. Returns the all-to-all
    /// of each scatter, keyed by the scatter's call.
    pub(super) fn split_uneven_calls(
        &mut self,
        order: &mut Vec<u32>,
    ) -> Result<BTreeMap<u32, SplitAllToAll>, Diagnostic> {
        let mut splits = BTreeMap::new();
        if self.uneven_inputs.is_empty() {
            return Ok(splits);
        }
        let present_nodes: usize = self.ranks.iter().map(|rank| rank.tasks.len()).sum();
        let added_nodes: usize = self.uneven_inputs.values().map(|inputs| inputs.len() * (inputs.len() + 1)).sum();
        if (present_nodes + added_nodes) as u64 > MAX_NODES {
            let count = self.uneven_calls();
            let cause = format!("the trace's {count} all-to-alls of uneven sizes make more than {MAX_NODES} nodes");
            return Err(Diagnostic::new(cause, "use a shorter trace"));
        }

        let mut scatters_by_call: BTreeMap<u32, Vec<Scatter>> = BTreeMap::new();
        let mut rotated_groups = BTreeMap::new();
        for (call, inputs) in std::mem::take(&mut self.uneven_inputs) {
            let spec = self.calls[call as usize];
            let mean_size = inputs.iter().sum::<u64>().div_ceil(inputs.len() as u64);
            let split = SplitAllToAll { first_scatter: self.calls.len() as u32, mean_size };
            for (root, size) in inputs.into_iter().enumerate().filter(|&(_, size)| size > 0) {
                let entry = rotated_groups.entry((spec.group, root));
                let group = *entry.or_insert_with(|| self.add_rotated_group(spec.group, root));
                let scatter = Scatter { call: self.calls.len() as u32, root };
                self.calls.push(CallSpec { collective: Collective::Scatter, size, group, ..spec });
                scatters_by_call.entry(call).or_default().push(scatter);
                splits.insert(scatter.call, split);
            }
        }
        for rank in 0..self.ranks.len() as EndpointId {
            self.add_scatter_nodes(rank, &scatters_by_call);
        }
        for call in std::mem::take(order) {
            match scatters_by_call.get(&call) {
                Some(scatters) => order.extend(scatters.iter().map(|scatter| scatter.call)),
                None => order.push(call),
            }
        }
        Ok(splits)
    }

    /// Adds a copy of a group that starts with its member `root`.
    fn add_rotated_group(&mut self, group: u32, root: usize) -> u32 {
        let mut members = self.members(group).to_vec();
        members.rotate_left(root);
        self.add_group(String::new(), members)
    }

    /// Gives one rank a node for each scatter. The scatters start when their all-to-all would, and the successors of
    /// the all-to-all wait for all of them.
    fn add_scatter_nodes(&mut self, rank: EndpointId, scatters_by_call: &BTreeMap<u32, Vec<Scatter>>) {
        let index = usize::from(rank);
        let original_edges = self.ranks[index].edges.len();
        // This maps the node of each all-to-all to a new node that waits for its scatters.
        let mut join_nodes = BTreeMap::new();
        for node in 0..self.ranks[index].tasks.len() as u32 {
            let Task::Call { call, member } = self.ranks[index].tasks[node as usize] else { continue };
            let Some(scatters) = scatters_by_call.get(&call) else { continue };
            let members = self.members(self.calls[call as usize].group).len();
            self.ranks[index].tasks[node as usize] = Task::EMPTY;
            let mut scatter_nodes = Vec::new();
            for &Scatter { call, root } in scatters {
                let member = ((usize::from(member) + members - root) % members) as u16;
                scatter_nodes.push(self.add(rank, Task::Call { call, member }, [node]));
            }
            join_nodes.insert(node, self.add(rank, Task::EMPTY, scatter_nodes));
        }
        let rank_graph = &mut self.ranks[index];
        for edge in rank_graph.edges[..original_edges].iter_mut().chain(&mut rank_graph.guessed_edges) {
            if let Some(&join_node) = join_nodes.get(&edge.predecessor) {
                edge.predecessor = join_node;
            }
        }
        rank_graph.sort_edges();
    }
}
