//! Recognises how the NICs of a topology file are given to its leaves. A NIC is a link from a GPU to a switch of the
//! network, and a leaf is a switch that has such a link.

use std::collections::BTreeSet;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::counted;
use flitwise_cluster::keys::MAX_NICS_PER_ACCELERATOR;

use super::graph::{Graph, Link, Node, Port, Role};

pub struct Leaves {
    /// The link of the first NIC. All the others are like it.
    pub nic: Link,
    pub nics_per_gpu: u32,
    pub rails: u32,
    /// The number of NICs on a full leaf.
    pub size: u32,
    /// The node of each leaf, in the order in which a cluster numbers its leaves.
    pub switches: Vec<Node>,
}

impl Leaves {
    /// Takes the rails and the size of a leaf from the first leaf, and checks every NIC against them.
    pub fn recognise(graph: &Graph) -> Result<Self, Diagnostic> {
        let nics = nics(graph)?;
        let nics_per_gpu = nics.len() as u32 / graph.gpus;
        let on_first_leaf = Vec::from_iter((0..).zip(&nics).filter(|(_, nic)| nic.peer == nics[0].peer));
        let mut rails = 1;
        if let Some(&(second, nic)) = on_first_leaf.get(1) {
            rails = second;
            if !(graph.server_size * nics_per_gpu).is_multiple_of(rails) {
                let cause = format!(
                    "the first two NICs on switch {} are those of GPUs 0 and {}, which fits neither rails nor a plain \
                     fat tree",
                    nic.peer,
                    second / nics_per_gpu
                );
                return Err(graph.irregular(nic.link.line, cause));
            }
        }
        let size = on_first_leaf.len() as u32;
        let mut leaves = Self { nic: *nics[0].link, nics_per_gpu, rails, size, switches: Vec::new() };

        let mut seen = BTreeSet::new();
        for (number, nic) in (0..).zip(&nics) {
            let expected = match leaves.switches.get(leaves.leaf_of(number)) {
                Some(&switch) if switch == nic.peer => continue,
                Some(switch) => format!("switch {switch}"),
                None if seen.insert(nic.peer) => {
                    leaves.switches.push(nic.peer);
                    continue;
                }
                None => "a further leaf".into(),
            };
            let cause = format!(
                "GPU {} is on switch {}, but with {} and {} on a leaf, as switch {} has, it belongs on {expected}",
                number / nics_per_gpu,
                nic.peer,
                counted(rails, "rail"),
                counted(size, "NIC"),
                nics[0].peer
            );
            return Err(graph.irregular(nic.link.line, cause));
        }
        Ok(leaves)
    }

    /// Returns the leaf that a cluster gives to a NIC.
    fn leaf_of(&self, nic: u32) -> usize {
        (nic / self.rails / self.size * self.rails + nic % self.rails) as usize
    }

    /// Lists the leaf of each NIC of a GPU.
    pub fn of_gpu(&self, gpu: Node) -> impl Iterator<Item = usize> {
        (0..self.nics_per_gpu).map(move |nic| self.leaf_of(gpu * self.nics_per_gpu + nic))
    }
}

/// Lists the NICs of all the GPUs in order, and checks that they are alike.
fn nics<'g>(graph: &'g Graph) -> Result<Vec<Port<'g>>, Diagnostic> {
    let model = graph.ports(0, Role::Switch);
    if !(1..=MAX_NICS_PER_ACCELERATOR as usize).contains(&model.len()) {
        let cause = format!("GPU 0 has {} to the network", counted(model.len(), "link"));
        let remedy = format!("with several servers, give each GPU 1 to {MAX_NICS_PER_ACCELERATOR}");
        return Err(graph.file.error(graph.line_of(0), cause, remedy));
    }
    graph.check_range(model[0].link)?;
    let mut nics = Vec::new();
    for gpu in 0..graph.gpus {
        let ports = graph.ports(gpu, Role::Switch);
        if ports.len() != model.len() {
            let links = counted(ports.len(), "link");
            let cause = format!("GPU {gpu} has {links} to the network, but GPU 0 has {}", model.len());
            return Err(graph.irregular(graph.line_of(gpu), cause));
        }
        for port in &ports {
            graph.check_alike(port.link, model[0].link)?;
        }
        nics.extend(ports);
    }
    Ok(nics)
}
