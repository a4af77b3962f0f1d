//! A pod as a list of links, and how users write one: `"0-7 to s1 x5"`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use flitwise_base::support::Invalid;
use flitwise_base::transaction::{EndpointId, MAX_ACCELERATORS};

pub const MAX_PORTS: usize = 128;
pub const MAX_SWITCHES: u32 = 8192;

/// One end of a link. A node is an accelerator or a memory node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vertex {
    Node(EndpointId),
    Switch(u32),
}

impl Vertex {
    pub fn number(self) -> u32 {
        match self {
            Self::Node(id) => id.into(),
            Self::Switch(number) => number,
        }
    }
}

impl fmt::Display for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node(id) => write!(f, "accelerator {id}"),
            Self::Switch(number) => write!(f, "s{number}"),
        }
    }
}

/// For each vertex its neighbours, with the number of links to each. Ports are numbered in this order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links(pub BTreeMap<Vertex, BTreeMap<Vertex, usize>>);

impl Links {
    pub fn join(&mut self, a: Vertex, b: Vertex, count: usize) {
        for (near, far) in [(a, b), (b, a)] {
            *self.0.entry(near).or_default().entry(far).or_default() += count;
        }
    }

    pub fn neighbours(&self, vertex: Vertex) -> impl Iterator<Item = (Vertex, usize)> {
        self.0.get(&vertex).into_iter().flatten().map(|(&far, &count)| (far, count))
    }

    pub fn ports(&self, vertex: Vertex) -> usize {
        self.neighbours(vertex).map(|(_, count)| count).sum()
    }

    pub fn switches(&self) -> impl Iterator<Item = Vertex> {
        self.0.range(Vertex::Switch(0)..).map(|(&switch, _)| switch)
    }

    /// One more than the highest node.
    pub fn nodes(&self) -> u32 {
        let ids = self.0.keys().filter_map(|vertex| if let Vertex::Node(id) = vertex { Some(*id) } else { None });
        ids.max().map_or(0, |id| u32::from(id) + 1)
    }

    /// Whether any node is linked to a switch. One with none is a spine.
    pub fn is_leaf(&self, switch: Vertex) -> bool {
        matches!(self.neighbours(switch).next(), Some((Vertex::Node(_), _)))
    }

    /// Keeps the first `nodes`, and the switches that can still carry their traffic.
    pub fn keep(&mut self, nodes: EndpointId) {
        self.retain(|_, vertex| !matches!(vertex, Vertex::Node(id) if id >= nodes));
        self.retain(|links, vertex| {
            matches!(vertex, Vertex::Node(_)) || links.is_leaf(vertex) || links.neighbours(vertex).count() > 1
        });
    }

    fn retain(&mut self, wanted: impl Fn(&Self, Vertex) -> bool) {
        let unwanted: Vec<Vertex> = self.0.keys().copied().filter(|&vertex| !wanted(self, vertex)).collect();
        for vertex in unwanted {
            for far in self.0.remove(&vertex).unwrap_or_default().keys() {
                self.0.get_mut(far).map(|neighbours| neighbours.remove(&vertex));
            }
        }
    }

    /// With `gang` links in place of each.
    pub fn ganged(mut self, links_per_port: usize) -> Self {
        self.0.values_mut().flat_map(BTreeMap::values_mut).for_each(|count| *count *= links_per_port);
        self
    }

    /// Each entry joins every vertex on its left to every other on its right, once.
    pub fn parse(entries: &[String]) -> Result<Self, Invalid> {
        let mut links = Self::default();
        for (number, entry) in (1..).zip(entries) {
            let refuse = |cause: &str| {
                let remedy = "write links like \"0 to 1\", \"0-7 to s0 x4\" or \"s0 to s1 x8\"";
                Invalid::new("pod.links", format!("entry {number}, {entry:?}: {cause}"), remedy)
            };
            let lower = entry.to_lowercase();
            let (left, right, count) = match lower.split_whitespace().collect::<Vec<_>>()[..] {
                [left, "to", right] => (left, right, Some(1)),
                [left, "to", right, count] => {
                    (left, right, count.strip_prefix(['x', '×', '*']).and_then(|n| n.parse().ok()))
                }
                _ => return Err(refuse("it is not two ends with `to` between them")),
            };
            let count = count.filter(|count| (1..=1024).contains(count));
            let count = count.ok_or_else(|| refuse("it does not end with a count, from x1 to x1024"))?;
            let ends = |text| {
                let limits =
                    format!("accelerators 0 to {} or switches s0 to s{}", MAX_ACCELERATORS - 1, MAX_SWITCHES - 1);
                vertices(text).ok_or_else(|| refuse(&format!("`{text}` is not one or a range of {limits}")))
            };
            let (left, right) = (ends(left)?, ends(right)?);
            if left.len() == 1 && left == right {
                return Err(refuse("it joins something to itself"));
            }
            let holds = |range: &[Vertex], vertex| (range[0]..=range[range.len() - 1]).contains(&vertex);
            for &a in &left {
                // Where the ranges overlap, a pair comes up twice.
                let others = right.iter().filter(|&&b| a < b || !(holds(&left, b) && holds(&right, a)));
                others.for_each(|&b| links.join(a, b, count));
                links.check_ports(a)?;
            }
        }
        links.0.keys().try_for_each(|&vertex| links.check_ports(vertex))?;
        Ok(links)
    }

    fn check_ports(&self, vertex: Vertex) -> Result<(), Invalid> {
        let (ports, most) = (self.ports(vertex), if let Vertex::Node(_) = vertex { MAX_PORTS } else { 2048 });
        if ports > most {
            let remedy = format!("give it {most} or fewer");
            return Err(Invalid::new("pod.links", format!("{vertex} has {ports} links"), remedy));
        }
        Ok(())
    }
}

/// Some of a pod's `nodes`, in order, from a list such as "0-3 8".
pub fn node_list(key: &'static str, text: &str, nodes: EndpointId) -> Result<Vec<EndpointId>, Invalid> {
    let refuse = |cause: String| {
        Invalid::new(key, cause, format!("list accelerators from 0 to {}, as in \"0-1\" or \"0 2 4-7\"", nodes - 1))
    };
    let mut ids = BTreeSet::new();
    for part in text.split([',', ' ']).filter(|part| !part.is_empty()) {
        for vertex in
            vertices(part).ok_or_else(|| refuse(format!("{part:?} is not an accelerator or a range of them")))?
        {
            match vertex {
                Vertex::Node(id) if id < nodes => ids.insert(id),
                _ => return Err(refuse(format!("{vertex} is not an accelerator of this pod"))),
            };
        }
    }
    if ids.is_empty() { Err(refuse("a list is empty".into())) } else { Ok(ids.into_iter().collect()) }
}

/// `3`, `0-7`, `s2`, `s0-5` or `s0-s5`.
fn vertices(text: &str) -> Option<Vec<Vertex>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last, switches) = match first.strip_prefix('s') {
        Some(first) => (first, last.strip_prefix('s').unwrap_or(last), true),
        None => (first, last, false),
    };
    let range = first.parse::<u32>().ok()?..=last.parse().ok()?;
    let vertex = |number| if switches { Vertex::Switch(number) } else { Vertex::Node(number as EndpointId) };
    let known = !range.is_empty() && *range.end() < if switches { MAX_SWITCHES } else { MAX_ACCELERATORS };
    known.then(|| range.map(vertex).collect())
}
