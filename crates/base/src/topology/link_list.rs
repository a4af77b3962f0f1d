//! How users write links, such as `"0-7 to s1 x5 cable=2m"`, and lists of nodes, such as `"0-3 8"`.

use std::collections::BTreeSet;

use super::cabling::Cabling;
use super::ids::{NodeId, SwitchId, Vertex};
use super::keys::{LINK_CABLE, LINK_MEDIUM, LINK_MODULE_LATENCY, LINK_RATE, LINKS, MAX_NODE_PORTS};
use super::link_class::LinkClass;
use super::tiers::Tiers;
use crate::config::{Diagnostic, Key, KeyValue, Location};
use crate::transaction::{EndpointId, MAX_ACCELERATORS};

pub const MAX_SWITCHES: u32 = 8192;
const MAX_SWITCH_PORTS: usize = 2048;
const MAX_PARALLEL_LINKS: usize = 1024;
/// A fabric is configured once for each class of link, and `flow` probes each combination of them.
const MAX_LINK_CLASSES: usize = 64;

const SYNTAX: &str = "write links like \"0 to 1\", \"0-7 to s0 x4\" or \"s0 to s1 x8 cable=30m medium=optical\"";

/// One entry of `pod.links`. It joins every vertex on its left to every other vertex on its right.
struct Entry {
    left: Vec<Vertex>,
    right: Vec<Vertex>,
    count: usize,
    class: LinkClass,
}

/// Reads the entries of `pod.links`. A link has the class of its tier, unless its entry says otherwise.
pub fn parse_links(entries: &[String], tiers: &Tiers) -> Result<Cabling, Diagnostic> {
    let mut cabling = Cabling::default();
    for (number, text) in (1..).zip(entries) {
        let entry = Entry::parse(text, tiers)
            .map_err(|error| LINKS.error(format!("entry {number}, {text:?}: {}", error.cause), error.remedy))?;
        entry.add_to(&mut cabling)?;
        if cabling.classes().len() > MAX_LINK_CLASSES {
            let cause = format!("the links have more than {MAX_LINK_CLASSES} combinations of rate, cable and medium");
            return Err(LINKS.error(cause, "round the cables to fewer lengths"));
        }
    }
    for vertex in cabling.vertices() {
        check_port_count(&cabling, vertex)?;
    }
    Ok(cabling)
}

impl Entry {
    fn parse(text: &str, tiers: &Tiers) -> Result<Self, Diagnostic> {
        let refuse = |cause: &str| Diagnostic::new(cause, SYNTAX);
        let words: Vec<&str> = text.split_whitespace().collect();
        let (left, right, rest) = match words.as_slice() {
            [left, to, right, rest @ ..] if to.eq_ignore_ascii_case("to") => {
                (parse_end(left)?, parse_end(right)?, rest)
            }
            _ => return Err(refuse("it is not two ends with `to` between them")),
        };
        if left.len() == 1 && left == right {
            return Err(refuse("it joins something to itself"));
        }
        let (count, attributes) = match rest {
            [word, attributes @ ..] if !word.contains('=') => (parse_count(word)?, attributes),
            _ => (1, rest),
        };
        let class = apply_attributes(tiers.between(left[0], right[0]), attributes)?;
        Ok(Self { left, right, count, class })
    }

    fn add_to(&self, cabling: &mut Cabling) -> Result<(), Diagnostic> {
        let holds = |range: &[Vertex], vertex| (range[0]..=range[range.len() - 1]).contains(&vertex);
        for &one in &self.left {
            for &other in &self.right {
                // Where the two ranges overlap, a pair comes up in both orders, and a vertex meets itself.
                let comes_up_twice = holds(&self.left, other) && holds(&self.right, one);
                if one < other || !comes_up_twice {
                    cabling.join(one, other, self.count, self.class);
                }
            }
            // Checking at once keeps an entry with two large ranges from filling the memory.
            check_port_count(cabling, one)?;
        }
        Ok(())
    }
}

fn parse_count(word: &str) -> Result<usize, Diagnostic> {
    let count = word.strip_prefix(['x', 'X', '×', '*']).and_then(|digits| digits.parse().ok());
    count.filter(|count| (1..=MAX_PARALLEL_LINKS).contains(count)).ok_or_else(|| {
        let cause =
            format!("`{word}` is neither a count, from x1 to x{MAX_PARALLEL_LINKS}, nor of the form name=value");
        Diagnostic::new(cause, SYNTAX)
    })
}

fn parse_end(text: &str) -> Result<Vec<Vertex>, Diagnostic> {
    parse_range(&text.to_lowercase()).ok_or_else(|| {
        let limits = format!("accelerators 0 to {} or switches s0 to s{}", MAX_ACCELERATORS - 1, MAX_SWITCHES - 1);
        Diagnostic::new(format!("`{text}` is not one or a range of {limits}"), SYNTAX)
    })
}

/// Changes a class as words such as `cable=30m` say. Each name is that of a key in `[link]`, and takes the same values.
fn apply_attributes(mut class: LinkClass, words: &[&str]) -> Result<LinkClass, Diagnostic> {
    let mut seen = BTreeSet::new();
    let mut module_latency = None;
    for word in words {
        let Some((name, text)) = word.split_once('=').filter(|(name, text)| !name.is_empty() && !text.is_empty())
        else {
            let remedy = "put the count first, and write each value without spaces, as in \"0 to s0 x2 cable=30m\"";
            return Err(Diagnostic::new(format!("`{word}` is not of the form name=value"), remedy));
        };
        let name = name.to_lowercase();
        match name.as_str() {
            "rate" => class.rate = parse_value(&LINK_RATE, word, text)?,
            "cable" => class.cable = parse_value(&LINK_CABLE, word, text)?,
            "medium" => class = class.with_medium(parse_value(&LINK_MEDIUM, word, text)?),
            "module_latency" => module_latency = Some(parse_value(&LINK_MODULE_LATENCY, word, text)?),
            _ => {
                let remedy = "choose from `rate`, `cable`, `medium` and `module_latency`";
                return Err(Diagnostic::new(format!("a link has no `{name}` of its own"), remedy));
            }
        }
        if let Some(repeated) = seen.replace(name) {
            return Err(Diagnostic::new(format!("`{repeated}` is given twice"), "keep one of the two"));
        }
    }
    match module_latency {
        Some(_) if !class.medium.has_modules() => {
            Err(Diagnostic::new("copper has no optical modules", "remove `module_latency`, or add `medium=optical`"))
        }
        Some(module_latency) => Ok(LinkClass { module_latency, ..class }),
        None => Ok(class),
    }
}

fn parse_value<T: KeyValue>(key: &Key<T>, word: &str, text: &str) -> Result<T, Diagnostic> {
    let in_word = |error: Diagnostic| Diagnostic::new(format!("`{word}`: {}", error.cause), error.remedy);
    let accepted = T::TYPE.accept(&text.into(), None).map_err(in_word)?;
    let value = T::from_value(&accepted).expect("an accepted value can be read");
    key.check(value).map_err(in_word)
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
