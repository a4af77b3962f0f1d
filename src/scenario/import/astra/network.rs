//! The network file of ASTRA-sim's analytical back end: four lists, with an entry for each dimension.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::bare_name;
use flitwise_cluster::MAX_RANKS;

use super::yaml::{self, Entry, Item};
use crate::scenario::import::output::Import;
use crate::scenario::import::source::SourceFile;

/// ASTRA-sim's GB/s are 2^30 bytes a second.
pub const GBPS_PER_UNIT: f64 = 8.0 * (1u64 << 30) as f64 / 1e9;

/// How the ranks of one dimension are joined. ASTRA-sim calls this the dimension's topology.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connectivity {
    Ring,
    FullyConnected,
    Switch,
}

pub struct Dimension {
    /// The dimension's position in the lists, from 0.
    pub index: usize,
    pub connectivity: Connectivity,
    /// The number of ranks along the dimension.
    pub size: u32,
    /// The rate of each link.
    pub gbps: f64,
    /// The latency of each link.
    pub nanos: f64,
    pub size_line: usize,
    pub bandwidth_line: usize,
    pub latency_line: usize,
}

impl Dimension {
    /// Returns the number of links that each rank has in this dimension.
    pub fn degree(&self) -> u32 {
        match self.connectivity {
            Connectivity::Switch => 1,
            Connectivity::Ring => (self.size - 1).min(2),
            Connectivity::FullyConnected => self.size - 1,
        }
    }

    /// Returns the words by which a message refers to the dimension.
    pub fn name(&self) -> String {
        match ["first", "second", "third", "fourth"].get(self.index) {
            Some(ordinal) => format!("the {ordinal} dimension"),
            None => format!("dimension {}", self.index + 1),
        }
    }
}

pub struct Network {
    pub dimensions: Vec<Dimension>,
}

/// One of the four lists.
struct List<'a> {
    file: SourceFile<'a>,
    key: &'static str,
    line: usize,
    items: Vec<Item>,
}

impl<'a> List<'a> {
    /// Takes the list of `key` out of the file's entries.
    fn take(
        file: SourceFile<'a>,
        key: &'static str,
        entries: &mut BTreeMap<String, Entry>,
    ) -> Result<Self, Diagnostic> {
        let Some(Entry { line, items }) = entries.remove(key) else {
            let remedy = "it needs topology, npus_count, bandwidth and latency";
            return Err(file.error(1, format!("the network file has no `{key}`"), remedy));
        };
        match items {
            Some(items) if items.iter().any(|item| !item.text.is_empty()) => Ok(Self { file, key, line, items }),
            _ => Err(file.error(
                line,
                format!("`{key}` is not a list of values"),
                "give one value for each dimension, in brackets and with commas between them",
            )),
        }
    }

    /// Reads an item as a number that passes `is_valid`. `wanted` describes such numbers.
    fn number(&self, index: usize, is_valid: fn(f64) -> bool, wanted: &str) -> Result<f64, Diagnostic> {
        let Item { text, line } = &self.items[index];
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() && is_valid(number) => Ok(number),
            _ => Err(self.file.error(*line, format!("`{}` cannot be `{text}`", self.key), format!("give {wanted}"))),
        }
    }
}

fn connectivity(file: SourceFile, Item { text, line }: &Item) -> Result<Connectivity, Diagnostic> {
    match bare_name(text).as_str() {
        "ring" => Ok(Connectivity::Ring),
        "fullyconnected" => Ok(Connectivity::FullyConnected),
        "switch" => Ok(Connectivity::Switch),
        _ => Err(file.error(*line, format!("there is no topology `{text}`"), "choose Ring, FullyConnected or Switch")),
    }
}

impl Network {
    pub fn parse(file: SourceFile, import: &mut Import) -> Result<Self, Diagnostic> {
        let mut entries = yaml::entries(file)?;
        let topology = List::take(file, "topology", &mut entries)?;
        let counts = List::take(file, "npus_count", &mut entries)?;
        let bandwidth = List::take(file, "bandwidth", &mut entries)?;
        let latency = List::take(file, "latency", &mut entries)?;
        for key in entries.keys() {
            import.warn(format!("`{key}`: it has no counterpart"));
        }
        for list in [&counts, &bandwidth, &latency] {
            if list.items.len() != topology.items.len() {
                let cause =
                    format!("`{}` has {} entries, and `topology` {}", list.key, list.items.len(), topology.items.len());
                return Err(file.error(list.line, cause, "give one for each dimension"));
            }
        }

        let mut dimensions = Vec::new();
        let mut ranks = 1.0;
        for (index, item) in topology.items.iter().enumerate() {
            let size = counts.number(index, |size| size >= 1.0 && size.fract() == 0.0, "a whole number above zero")?;
            ranks *= size;
            dimensions.push(Dimension {
                index,
                connectivity: connectivity(file, item)?,
                size: size as u32,
                gbps: bandwidth.number(index, |rate| rate > 0.0, "a number of GB/s above zero")? * GBPS_PER_UNIT,
                nanos: latency.number(index, |time| time >= 0.0, "a number of nanoseconds, zero or more")?,
                size_line: counts.items[index].line,
                bandwidth_line: bandwidth.items[index].line,
                latency_line: latency.items[index].line,
            });
        }
        if !(2.0..=f64::from(MAX_RANKS)).contains(&ranks) {
            let cause = format!("the network has {ranks} ranks, and a cluster has 2 to {MAX_RANKS}");
            return Err(file.error(counts.line, cause, "change `npus_count`"));
        }
        Ok(Self { dimensions })
    }

    /// Returns the dimensions that have more than one rank, and so have links.
    pub fn linked(&self) -> Vec<&Dimension> {
        self.dimensions.iter().filter(|dimension| dimension.size > 1).collect()
    }
}

/// Returns the number of ranks in a grid of some dimensions.
pub fn ranks(dimensions: &[&Dimension]) -> u32 {
    dimensions.iter().map(|dimension| dimension.size).product()
}
