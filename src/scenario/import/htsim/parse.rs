//! Reads htsim's fat-tree file. It has a header and a section for each tier, with a key and a number on each line.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::list;
use flitwise_cluster::MAX_RANKS;

use crate::scenario::import::fat_tree::{MAX_DELAY_NANOS, RATES};
use crate::scenario::import::output::Import;
use crate::scenario::import::source::SourceFile;

const HEADER_KEYS: [&str; 3] = ["Nodes", "Tiers", "Podsize"];
const TIER_KEYS: [&str; 9] = [
    "Downlink_speed_Gbps",
    "Radix_Down",
    "Radix_Up",
    "Oversubscribed",
    "Bundle",
    "Downlink_Latency_ns",
    "Switch_Latency_ns",
    "Queue_Down",
    "Queue_Up",
];
const COUNTS: RangeInclusive<u32> = 1..=MAX_RANKS;

/// A whole number of the file, with its key and its line.
#[derive(Clone, Copy)]
pub struct Setting {
    pub key: &'static str,
    pub value: u32,
    pub line: usize,
}

/// One tier of switches, with the links that lead down from it.
pub struct Tier {
    pub gbps: f64,
    pub link_nanos: f64,
    pub switch_nanos: f64,
    pub radix_down: Setting,
    /// The number of uplinks of each switch. The highest tier has none.
    pub radix_up: Option<Setting>,
    pub oversubscription: f64,
    /// The number of parallel links to each switch below.
    pub bundle: Setting,
}

pub struct TreeFile {
    pub nodes: Setting,
    /// The number of hosts that reach each other without the core. htsim calls them a pod.
    pub pod_size: Setting,
    /// The two or three tiers, from the leaves upward.
    pub tiers: Vec<Tier>,
}

/// The header, or the lines of one tier.
struct Section<'a> {
    file: SourceFile<'a>,
    /// The words by which a message refers to the section.
    name: String,
    line: usize,
    known_keys: &'static [&'static str],
    /// The line and the value of each key that is given.
    values: BTreeMap<&'static str, (usize, &'a str)>,
}

impl<'a> Section<'a> {
    fn add(&mut self, line: usize, word: &str, value: &'a str) -> Result<(), Diagnostic> {
        let Some(key) = self.known_keys.iter().find(|key| key.eq_ignore_ascii_case(word)) else {
            let remedy = format!("its keys are {}", list(self.known_keys));
            return Err(self.file.error(line, format!("{} has no key `{word}`", self.name), remedy));
        };
        match self.values.insert(key, (line, value)) {
            Some((earlier, _)) => {
                let cause = format!("`{key}` is given twice in {}", self.name);
                Err(self.file.error(line, cause, format!("keep this line or line {earlier}")))
            }
            None => Ok(()),
        }
    }

    fn required(&self, key: &str) -> Result<(usize, &'a str), Diagnostic> {
        self.values.get(key).copied().ok_or_else(|| {
            self.file.error(self.line, format!("{} has no `{key}`", self.name), "add it, since htsim needs it too")
        })
    }

    fn number(&self, key: &str, range: RangeInclusive<f64>) -> Result<f64, Diagnostic> {
        let (line, text) = self.required(key)?;
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let remedy = format!("give a number from {} to {}", range.start(), range.end());
            self.file.error(line, format!("`{key}` cannot be `{text}`"), remedy)
        })
    }

    fn number_or(&self, key: &str, range: RangeInclusive<f64>, default: f64) -> Result<f64, Diagnostic> {
        if self.values.contains_key(key) { self.number(key, range) } else { Ok(default) }
    }

    fn count(&self, key: &'static str, range: RangeInclusive<u32>) -> Result<Setting, Diagnostic> {
        let (line, text) = self.required(key)?;
        let Some(value) = text.parse().ok().filter(|value| range.contains(value)) else {
            let remedy = format!("give a whole number from {} to {}", range.start(), range.end());
            return Err(self.file.error(line, format!("`{key}` cannot be `{text}`"), remedy));
        };
        Ok(Setting { key, value, line })
    }

    /// Reads the section as a tier. A key that may be left out has the value that htsim gives it.
    fn tier(&self, is_highest: bool, import: &mut Import) -> Result<Tier, Diagnostic> {
        let unused_at_top: &[&str] = if is_highest { &["Radix_Up", "Oversubscribed"] } else { &[] };
        for (key, (_, value)) in &self.values {
            if key.starts_with("Queue") {
                import.warn(format!("`{key}` of {}: a cluster has no queues", self.name));
            } else if unused_at_top.contains(key) && !(*key == "Oversubscribed" && *value == "1") {
                import.warn(format!("`{key}` of {}: the highest tier has no uplinks", self.name));
            }
        }
        let mut bundle = Setting { key: "Bundle", value: 1, line: self.line };
        if self.values.contains_key(bundle.key) {
            bundle = self.count(bundle.key, COUNTS)?;
        }
        Ok(Tier {
            gbps: self.number("Downlink_speed_Gbps", RATES)?,
            link_nanos: self.number("Downlink_Latency_ns", 0.0..=MAX_DELAY_NANOS)?,
            switch_nanos: self.number_or("Switch_Latency_ns", 0.0..=MAX_DELAY_NANOS, 0.0)?,
            radix_down: self.count("Radix_Down", COUNTS)?,
            radix_up: if is_highest { None } else { Some(self.count("Radix_Up", COUNTS)?) },
            oversubscription: self.number_or("Oversubscribed", 0.001..=MAX_RANKS.into(), 1.0)?,
            bundle,
        })
    }
}

impl TreeFile {
    pub fn parse(file: SourceFile, import: &mut Import) -> Result<Self, Diagnostic> {
        let section = |name, line, known_keys| Section { file, name, line, known_keys, values: BTreeMap::new() };
        let mut header = section("the header".into(), 1, &HEADER_KEYS[..]);
        let mut sections: [Option<Section>; 3] = Default::default();
        let mut current = &mut header;
        for (line, words) in file.lines_of_words() {
            let [key, value] = words[..] else {
                return Err(file.error(line, "this line is not a key and a number", "write it like `Radix_Down 8`"));
            };
            if !key.eq_ignore_ascii_case("Tier") {
                current.add(line, key, value)?;
                continue;
            }
            let Some(slot) = value.parse::<usize>().ok().and_then(|tier| sections.get_mut(tier)) else {
                return Err(file.error(line, format!("there is no tier `{value}`"), "the tiers are 0, 1 and 2"));
            };
            current = slot.get_or_insert(section(format!("tier {value}"), line, &TIER_KEYS[..]));
        }

        let nodes = header.count("Nodes", 2..=MAX_RANKS)?;
        let pod_size = header.count("Podsize", COUNTS)?;
        let tier_count = header.count("Tiers", 2..=3)?;
        let mut tiers = Vec::new();
        for (number, section) in (0..).zip(&sections) {
            match (section, number < tier_count.value) {
                (Some(section), true) => tiers.push(section.tier(number + 1 == tier_count.value, import)?),
                (None, true) => {
                    let cause = format!("`Tiers` is {}, but the file has no `Tier {number}`", tier_count.value);
                    return Err(file.error(tier_count.line, cause, "add a section for each tier"));
                }
                (Some(_), false) => import.warn(format!("tier {number} is left out, since `Tiers` is 2")),
                (None, false) => {}
            }
        }
        Ok(Self { nodes, pod_size, tiers })
    }
}
