//! How users write links, such as `"0-7 to s1 x5"`, and lists of nodes, such as `"0-3 8"`.

use std::collections::BTreeSet;

use super::cabling::Cabling;
use super::ids::{LinkClassId, NodeId, SwitchId, Vertex};
use super::keys::LINKS;
use super::link_class::LinkClass;
use crate::config::{Diagnostic, Location};
use crate::transaction::{EndpointId, MAX_ACCELERATORS};

pub const MAX_NODE_PORTS: usize = 128;
pub const MAX_SWITCHES: u32 = 8192;
const MAX_SWITCH_PORTS: usize = 2048;
const MAX_PARALLEL_LINKS: usize = 1024;

/// One entry of `pod.links`. It joins every vertex on its left to every other vertex on its right.
struct Entry {
    left: Vec<Vertex>,
    right: Vec<Vertex>,
    count: usize,
}

/// Reads the entries of `pod.links`.
pub fn parse_links(entries: &[String], default_class: LinkClass) -> Result<Cabling, Diagnostic> {
    let mut cabling = Cabling::new(default_class);
    for (number, text) in (1..).zip(entries) {
        let entry = Entry::parse(text).map_err(|cause| {
            let remedy = "write links like \"0 to 1\", \"0-7 to s0 x4\" or \"s0 to s1 x8\"";
            LINKS.error(format!("entry {number}, {text:?}: {cause}"), remedy)
        })?;
        entry.add_to(&mut cabling)?;
    }
    for vertex in cabling.vertices() {
        check_port_count(&cabling, vertex)?;
    }
    Ok(cabling)
}

impl Entry {
    /// The error is the cause of the refusal.
    fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let (&[left, "to", right] | &[left, "to", right, _]) = words.as_slice() else {
            return Err("it is not two ends with `to` between them".into());
        };
        let count = match words.get(3) {
            Some(word) => parse_count(word).ok_or("it does not end with a count, from x1 to x1024")?,
            None => 1,
        };
        let entry = Self { left: parse_end(left)?, right: parse_end(right)?, count };
        if entry.left.len() == 1 && entry.left == entry.right {
            return Err("it joins something to itself".into());
        }
        Ok(entry)
    }

    fn add_to(&self, cabling: &mut Cabling) -> Result<(), Diagnostic> {
        let holds = |range: &[Vertex], vertex| (range[0]..=range[range.len() - 1]).contains(&vertex);
        for &one in &self.left {
            for &other in &self.right {
                // Where the two ranges overlap, a pair comes up in both orders, and a vertex meets itself.
                let comes_up_twice = holds(&self.left, other) && holds(&self.right, one);
                if one < other || !comes_up_twice {
                    cabling.join(one, other, self.count, LinkClassId::default());
                }
            }
            // Checking at once keeps an entry with two large ranges from filling the memory.
            check_port_count(cabling, one)?;
        }
        Ok(())
    }
}

fn parse_count(word: &str) -> Option<usize> {
    let count = word.strip_prefix(['x', '×', '*'])?.parse().ok()?;
    (1..=MAX_PARALLEL_LINKS).contains(&count).then_some(count)
}

fn parse_end(text: &str) -> Result<Vec<Vertex>, String> {
    parse_range(text).ok_or_else(|| {
        let limits = format!("accelerators 0 to {} or switches s0 to s{}", MAX_ACCELERATORS - 1, MAX_SWITCHES - 1);
        format!("`{text}` is not one or a range of {limits}")
    })
}

fn check_port_count(cabling: &Cabling, vertex: Vertex) -> Result<(), Diagnostic> {
    let ports = cabling.port_count(vertex);
    let limit = match vertex {
        Vertex::Node(_) => MAX_NODE_PORTS,
        Vertex::Switch(_) => MAX_SWITCH_PORTS,
    };
    if ports > limit {
        return Err(LINKS.error(format!("{vertex} has {ports} links"), format!("give it {limit} or fewer")));
    }
    Ok(())
}

/// Reads a list such as "0-3 8" of some of a pod's nodes, and returns them in ascending order.
pub fn parse_nodes(key: &'static str, text: &str, node_count: EndpointId) -> Result<Vec<EndpointId>, Diagnostic> {
    let refuse = |cause: String| {
        let remedy = format!("list accelerators from 0 to {}, as in \"0-1\" or \"0 2 4-7\"", node_count - 1);
        Diagnostic::new(cause, remedy).at(Location::Key(key))
    };
    let mut nodes = BTreeSet::new();
    for part in text.split([',', ' ']).filter(|part| !part.is_empty()) {
        let Some(range) = parse_range(part) else {
            return Err(refuse(format!("{part:?} is not an accelerator or a range of them")));
        };
        for vertex in range {
            match vertex {
                Vertex::Node(NodeId(number)) if number < node_count.into() => nodes.insert(number as EndpointId),
                _ => return Err(refuse(format!("{vertex} is not an accelerator of this pod"))),
            };
        }
    }
    if nodes.is_empty() {
        return Err(refuse("a list is empty".into()));
    }
    Ok(nodes.into_iter().collect())
}

/// Reads `3`, `0-7`, `s2`, `s0-5` or `s0-s5`.
fn parse_range(text: &str) -> Option<Vec<Vertex>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let numbers = |first: &str, last: &str, limit: u32| {
        let range = first.parse::<u32>().ok()?..=last.parse().ok()?;
        (!range.is_empty() && *range.end() < limit).then_some(range)
    };
    match first.strip_prefix('s') {
        Some(first) => {
            let last = last.strip_prefix('s').unwrap_or(last);
            Some(numbers(first, last, MAX_SWITCHES)?.map(|number| SwitchId(number).into()).collect())
        }
        None => Some(numbers(first, last, MAX_ACCELERATORS)?.map(|number| NodeId(number).into()).collect()),
    }
}
