//! Reads a topology file: a line of counts, the numbers of the switches, and then one link on each line.
//!
//! ASTRA-sim's ns-3 back end has the same format with fewer counts, since it has no servers and no NVSwitches.

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::counted;
use flitwise_cluster::MAX_RANKS;

use super::graph::{Graph, Link, Node, Role};
use crate::scenario::import::output::Import;
use crate::scenario::import::source::SourceFile;

/// The units of a rate that ns-3 reads, without their prefixes, and the bits per second of each.
const RATE_UNITS: [(&str, f64); 4] = [("bps", 1.0), ("b/s", 1.0), ("Bps", 8.0), ("B/s", 8.0)];
const RATE_PREFIXES: [(&str, f64); 9] = [
    ("", 1.0),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
];
/// The units of a delay, and the nanoseconds of each.
const DELAY_UNITS: [(&str, f64); 5] = [("ps", 1e-3), ("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];

/// The first line.
struct Header<'a> {
    line: usize,
    nodes: u32,
    gpus: u32,
    server_size: u32,
    nv_switches: u32,
    links: u32,
    gpu_type: Option<&'a str>,
}

pub fn parse<'a>(file: SourceFile<'a>, import: &mut Import) -> Result<Graph<'a>, Diagnostic> {
    let mut lines = file.lines_of_words();
    let (line, words) = lines.next().unwrap_or((1, Vec::new()));
    let header = header(file, line, &words)?;
    let roles = roles(file, &header, &mut lines)?;

    let mut links = Vec::new();
    let mut links_of = vec![Vec::new(); roles.len()];
    for index in 0..header.links {
        let Some((line, words)) = lines.next() else {
            let cause = format!("this line counts {}, but the file has {index}", counted(header.links, "link"));
            return Err(file.error(header.line, cause, "correct the count, or check that the file is whole"));
        };
        let link = link(file, line, &words, &roles)?;
        for end in link.ends {
            links_of[end as usize].push(index);
        }
        links.push(link);
    }
    if let Some((line, _)) = lines.next() {
        import.warn(format!(
            "line {line} and the lines after it are left out, as in SimAI, since the first line counts {}",
            counted(header.links, "link")
        ));
    }
    let Header { line: header_line, gpus, server_size, gpu_type, .. } = header;
    Ok(Graph { file, header_line, gpus, server_size, gpu_type, roles, links, links_of })
}

fn header<'a>(file: SourceFile, line: usize, words: &[&'a str]) -> Result<Header<'a>, Diagnostic> {
    let counts = Vec::from_iter(words.iter().take(5).map_while(|word| word.parse::<u32>().ok()));
    let [nodes, server_size, nv_switches, switches, links] = match (&counts[..], words.len()) {
        (&[nodes, switches, links], 3) => [nodes, 1, 0, switches, links],
        (&[nodes, server_size, nv_switches, switches, links], 5 | 6) => {
            [nodes, server_size, nv_switches, switches, links]
        }
        _ => {
            let remedy = "give the numbers of nodes, GPUs in a server, NVSwitches, other switches and links, and the \
                          type of GPU, as in `7 2 2 1 8 H100`";
            return Err(file.error(line, "this is not the first line of a topology file", remedy));
        }
    };
    let gpus = nodes.saturating_sub(nv_switches).saturating_sub(switches);
    if !(2..=MAX_RANKS).contains(&gpus) {
        let cause = format!("these counts leave {}, and a cluster has 2 to {MAX_RANKS}", counted(gpus, "GPU"));
        return Err(file.error(line, cause, "the first number counts the GPUs and all the switches together"));
    }
    if !gpus.is_multiple_of(server_size) {
        let cause = format!("{gpus} GPUs do not fill servers of {server_size}");
        return Err(file.error(line, cause, "give every server the same number of GPUs"));
    }
    Ok(Header { line, nodes, gpus, server_size, nv_switches, links, gpu_type: words.get(5).copied() })
}

/// Reads the list of switches, which may take several lines, and returns the role of each node.
fn roles<'a>(
    file: SourceFile,
    header: &Header,
    lines: &mut impl Iterator<Item = (usize, Vec<&'a str>)>,
) -> Result<Vec<Role>, Diagnostic> {
    let count = (header.nodes - header.gpus) as usize;
    let mut switches: Vec<(usize, Node)> = Vec::new();
    while switches.len() < count {
        let listed = switches.len();
        let wrong_count = |line: usize, found: usize| {
            let cause = format!("the list of switches has {found}, but the first line counts {count}");
            file.error(line, cause, "list the NVSwitches and then the other switches, before the links")
        };
        let last_line = switches.last().map_or(header.line, |&(line, _)| line);
        let (line, words) = lines.next().ok_or_else(|| wrong_count(last_line, listed))?;
        if words.iter().any(|word| gbps(word).is_some()) {
            return Err(wrong_count(last_line, listed));
        }
        for word in words {
            switches.push((line, node(file, line, word, header.nodes)?));
        }
        if switches.len() > count {
            return Err(wrong_count(line, switches.len()));
        }
    }

    let mut roles = vec![Role::Gpu; header.nodes as usize];
    for (place, (line, switch)) in (0..).zip(switches) {
        if switch < header.gpus {
            let cause = format!("node {switch} is a switch, but the {} GPUs must have the lowest numbers", header.gpus);
            return Err(file.error(line, cause, format!("number the switches from {}", header.gpus)));
        }
        if roles[switch as usize] != Role::Gpu {
            return Err(file.error(line, format!("switch {switch} is listed twice"), "list each switch once"));
        }
        roles[switch as usize] = if place < header.nv_switches { Role::NvSwitch } else { Role::Switch };
    }
    Ok(roles)
}

fn node(file: SourceFile, line: usize, word: &str, nodes: u32) -> Result<Node, Diagnostic> {
    word.parse().ok().filter(|&node| node < nodes).ok_or_else(|| {
        file.error(line, format!("there is no node `{word}`"), format!("give a number from 0 to {}", nodes - 1))
    })
}

fn link(file: SourceFile, line: usize, words: &[&str], roles: &[Role]) -> Result<Link, Diagnostic> {
    let [from, to, rate, delay, error_rate] = words[..] else {
        let remedy = "give its two ends, its rate, its delay and its error rate, as in `0 6 400Gbps 0.0005ms 0`";
        return Err(file.error(line, format!("a link has 5 fields, and this line has {}", words.len()), remedy));
    };
    let nodes = roles.len() as u32;
    let ends = [node(file, line, from, nodes)?, node(file, line, to, nodes)?];
    let is_possible = match ends.map(|end| roles[end as usize]) {
        [Role::Switch, Role::Switch] => ends[0] != ends[1],
        [one, other] => (one == Role::Gpu) != (other == Role::Gpu),
    };
    if !is_possible {
        let remedy = "a link joins a GPU to an NVSwitch, a GPU to another switch, or two of the other switches";
        return Err(file.error(line, format!("nodes {from} and {to} cannot be linked"), remedy));
    }
    let not_a = |what: &str, word: &str, example: &str| {
        file.error(line, format!("`{word}` is not {what}"), format!("write it like `{example}`"))
    };
    let error_rate = amount(error_rate).ok_or_else(|| not_a("an error rate", error_rate, "0"))?;
    Ok(Link {
        ends,
        gbps: gbps(rate).ok_or_else(|| not_a("a rate", rate, "400Gbps"))?,
        nanos: nanos(delay).ok_or_else(|| not_a("a delay", delay, "0.0005ms"))?,
        has_errors: error_rate > 0.0,
        line,
    })
}

/// Reads a finite number that is not negative.
fn amount(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && number.is_sign_positive())
}

/// Reads a number that ends in one of the `units`, and multiplies it by that unit's factor.
fn with_unit(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    units.iter().find_map(|(unit, factor)| Some(amount(text.strip_suffix(unit)?)? * factor))
}

fn gbps(text: &str) -> Option<f64> {
    RATE_UNITS.iter().find_map(|(unit, bits)| Some(with_unit(text.strip_suffix(unit)?, &RATE_PREFIXES)? * bits / 1e9))
}

fn nanos(text: &str) -> Option<f64> {
    with_unit(text, &DELAY_UNITS)
}
