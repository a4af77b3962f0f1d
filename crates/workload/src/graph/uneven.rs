//! All-to-alls whose members have inputs of different sizes.
//!
//! Such a call runs as one scatter from each member, all at once. Each member so shares its own input equally among
//! the group.

use std::collections::BTreeMap;

use super::{CallSpec, Graph, MAX_NODES, Problem, Task};
use crate::collective::Collective;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

/// The all-to-all that a scatter is a part of.
#[derive(Clone, Copy)]
pub struct Whole {
    /// Its first part, which stands for it in a report.
    pub first_part: u32,
    /// The mean of its members' inputs.
    pub size: u64,
}

impl Graph {
    /// The number of all-to-alls whose members have inputs of different sizes.
    pub fn uneven_calls(&self) -> u64 {
        self.uneven_inputs.len() as u64
    }

    /// Replaces each uneven all-to-all with its scatters, in the programs and in `order`. Returns, by scatter, the
    /// all-to-all that it is a part of.
    pub(super) fn split_uneven_calls(&mut self, order: &mut Vec<u32>) -> Result<BTreeMap<u32, Whole>, Problem> {
        let mut wholes = BTreeMap::new();
        if self.uneven_inputs.is_empty() {
            return Ok(wholes);
        }
        let present: usize = self.ranks.iter().map(|program| program.tasks.len()).sum();
        let added: usize = self.uneven_inputs.values().map(|inputs| inputs.len() * (inputs.len() + 1)).sum();
        if (present + added) as u64 > MAX_NODES {
            let count = self.uneven_calls();
            let cause = format!("its {count} all-to-alls of uneven sizes make more than {MAX_NODES} nodes");
            return Err((cause, "use a shorter trace"));
        }

        // By all-to-all, each scatter with the member that is its root.
        let mut parts: BTreeMap<u32, Vec<(u32, usize)>> = BTreeMap::new();
        let mut rooted_groups = BTreeMap::new();
        for (call, inputs) in std::mem::take(&mut self.uneven_inputs) {
            let spec = self.calls[call as usize];
            let size = inputs.iter().sum::<u64>().div_ceil(inputs.len() as u64);
            let whole = Whole { first_part: self.calls.len() as u32, size };
            for (root, size) in inputs.into_iter().enumerate().filter(|&(_, size)| size > 0) {
                let group = *rooted_groups.entry((spec.group, root)).or_insert_with(|| self.rooted(spec.group, root));
                let part = self.calls.len() as u32;
                self.calls.push(CallSpec { collective: Collective::Scatter, size, group, ..spec });
                parts.entry(call).or_default().push((part, root));
                wholes.insert(part, whole);
            }
        }
        for rank in 0..self.ranks.len() as EndpointId {
            self.add_parts(rank, &parts);
        }
        for call in std::mem::take(order) {
            match parts.get(&call) {
                Some(parts) => order.extend(parts.iter().map(|&(part, _)| part)),
                None => order.push(call),
            }
        }
        Ok(wholes)
    }

    /// Makes a copy of a group that starts with its member `root`.
    fn rooted(&mut self, group: u32, root: usize) -> u32 {
        let mut members = self.members(group).to_vec();
        members.rotate_left(root);
        self.group(String::new(), members)
    }

    /// Gives one rank a node for each scatter. They start when the all-to-all would, and its followers wait for all.
    fn add_parts(&mut self, rank: EndpointId, parts: &BTreeMap<u32, Vec<(u32, usize)>>) {
        let index = usize::from(rank);
        let old_edges = self.ranks[index].edges.len();
        let mut last_nodes = BTreeMap::new();
        for node in 0..self.ranks[index].tasks.len() as u32 {
            let Task::Call(call, member) = self.ranks[index].tasks[node as usize] else { continue };
            let Some(parts) = parts.get(&call) else { continue };
            let members = self.members(self.calls[call as usize].group).len();
            self.ranks[index].tasks[node as usize] = Task::Delay(Picos(0));
            let mut part_nodes = Vec::new();
            for &(part, root) in parts {
                let place = (usize::from(member) + members - root) % members;
                part_nodes.push(self.add(rank, Task::Call(part, place as u16), [node]));
            }
            last_nodes.insert(node, self.add(rank, Task::Delay(Picos(0)), part_nodes));
        }
        let program = &mut self.ranks[index];
        for (leader, _) in program.edges[..old_edges].iter_mut().chain(&mut program.guessed_edges) {
            if let Some(&last) = last_nodes.get(leader) {
                *leader = last;
            }
        }
        program.sort_edges();
    }
}
