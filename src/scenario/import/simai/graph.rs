//! The nodes and links of a topology file.

use flitwise_base::config::Diagnostic;

use crate::scenario::import::fat_tree::{MAX_DELAY_NANOS, RATES, rounded};
use crate::scenario::import::source::SourceFile;

/// The number of a GPU or a switch in the file.
pub type Node = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Gpu,
    NvSwitch,
    /// A switch of the scale-out network.
    Switch,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub ends: [Node; 2],
    pub gbps: f64,
    pub nanos: f64,
    pub has_errors: bool,
    pub line: usize,
}

/// A link as one of its ends sees it.
#[derive(Clone, Copy)]
pub struct Port<'g> {
    pub peer: Node,
    pub link: &'g Link,
}

pub struct Graph<'a> {
    pub file: SourceFile<'a>,
    /// The line that has the counts.
    pub header_line: usize,
    /// The number of GPUs. They are the first nodes.
    pub gpus: u32,
    /// The number of GPUs in a server.
    pub server_size: u32,
    pub gpu_type: Option<&'a str>,
    /// The role of each node.
    pub roles: Vec<Role>,
    pub links: Vec<Link>,
    /// The places in `links` of each node's links.
    pub links_of: Vec<Vec<u32>>,
}

/// What to do about a graph that is not regular.
const MAKE_REGULAR: &str = "a cluster has like pods on a regular fat tree: correct the link, or import the regular \
                                network and add the difference as a `[[fault]]`";

impl Graph<'_> {
    pub fn servers(&self) -> u32 {
        self.gpus / self.server_size
    }

    pub fn network_switches(&self) -> usize {
        self.roles.iter().filter(|&&role| role == Role::Switch).count()
    }

    /// Lists the links from a node to the nodes that have a role, in the order of those nodes.
    pub fn ports(&self, node: Node, role: Role) -> Vec<Port<'_>> {
        let mut ports = Vec::new();
        for &index in &self.links_of[node as usize] {
            let link = &self.links[index as usize];
            let peer = if link.ends[0] == node { link.ends[1] } else { link.ends[0] };
            if self.roles[peer as usize] == role {
                ports.push(Port { peer, link });
            }
        }
        ports.sort_by_key(|port| port.peer);
        ports
    }

    /// Returns a line that has a link of the node, for a message about the node.
    pub fn line_of(&self, node: Node) -> usize {
        self.links_of[node as usize].first().map_or(self.header_line, |&index| self.links[index as usize].line)
    }

    /// Returns the error for a graph that is not regular.
    pub fn irregular(&self, line: usize, cause: String) -> Diagnostic {
        self.file.error(line, cause, MAKE_REGULAR)
    }

    /// Refuses a link whose rate or delay differs from those of `model`, which has the same place in the network.
    pub fn check_alike(&self, link: &Link, model: &Link) -> Result<(), Diagnostic> {
        let figures = |link: &Link| [rounded(link.gbps), rounded(link.nanos)];
        let ([gbps, nanos], [model_gbps, model_nanos]) = (figures(link), figures(model));
        if gbps == model_gbps && nanos == model_nanos {
            return Ok(());
        }
        let cause = format!(
            "this link has {gbps} Gb/s and {nanos} ns, but the link of the same kind on line {} has {model_gbps} Gb/s \
             and {model_nanos} ns",
            model.line
        );
        Err(self.irregular(link.line, cause))
    }

    /// Refuses a link that no scale-out network can have.
    pub fn check_range(&self, link: &Link) -> Result<(), Diagnostic> {
        if RATES.contains(&link.gbps) && link.nanos <= MAX_DELAY_NANOS {
            return Ok(());
        }
        let cause = format!("a link of the network cannot have {} Gb/s and {} ns", link.gbps, link.nanos);
        let remedy = format!("give it {} to {} Gb/s, and at most {MAX_DELAY_NANOS} ns", RATES.start(), RATES.end());
        Err(self.file.error(link.line, cause, remedy))
    }
}
