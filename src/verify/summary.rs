//! The verdict on a stream.

use std::fmt;

use flitwise_protocol::monitor::{Doubt, Findings, Monitor, Start};
use serde_json::{Value, json};

use super::Violation;
use super::layer::{Layer, StreamFormat};
use super::observation::{Position, violation_json};
use crate::report::wrapped;

/// The most violations that are listed. Later ones are only counted, and most of them follow from the first.
const MAX_LISTED: usize = 20;

/// The rules that a stream has broken, the features that it has exercised, and the rules that could not be judged. Its
/// `Display` is the text of `flitwise check`.
#[derive(Clone, Debug)]
pub struct Summary {
    layer: &'static str,
    noun: &'static str,
    /// Whether the layer corrects errors, so that a damaged codeword is still decoded.
    corrects_errors: bool,
    basis: &'static str,
    /// The number of rules that the monitor checks.
    rules: usize,
    /// The number of flits or frames observed.
    pub(super) count: u64,
    /// The number of violations.
    broken: u64,
    listed: Vec<(Position, Violation)>,
    features: Vec<(&'static str, u64)>,
    unjudged: Vec<((&'static str, Doubt), u64)>,
    /// Whether the stream ends inside a transaction.
    is_unfinished: bool,
    /// Whether the rest of the stream could not be read.
    pub(super) partial: bool,
    /// Whether the monitor had to infer where in the link's life the stream begins.
    guesses_start: bool,
}

/// Adds each count in `more` to the sum with the same key.
fn add_up<K: PartialEq + Copy>(sums: &mut Vec<(K, u64)>, more: &[(K, u64)]) {
    for &(key, count) in more {
        match sums.iter_mut().find(|(known, _)| *known == key) {
            Some((_, sum)) => *sum += count,
            None => sums.push((key, count)),
        }
    }
}

impl Summary {
    pub(super) fn new(layer: &Layer, monitor: &dyn Monitor, start: Start) -> Self {
        Self {
            layer: layer.name,
            noun: layer.noun(),
            corrects_errors: layer.format == StreamFormat::Codeword,
            basis: layer.basis,
            rules: monitor.rules().len(),
            count: 0,
            broken: 0,
            listed: Vec::new(),
            features: monitor.features().into_iter().map(|name| (name, 0)).collect(),
            unjudged: Vec::new(),
            is_unfinished: false,
            partial: false,
            guesses_start: start == Start::Auto && layer.format != StreamFormat::Codeword,
        }
    }

    /// Counts one flit or frame, and its violations.
    pub(super) fn add(&mut self, position: &Position, violations: &[Violation]) {
        self.count += 1;
        self.broken += violations.len() as u64;
        let space = MAX_LISTED - self.listed.len();
        self.listed.extend(violations.iter().take(space).map(|violation| (position.clone(), violation.clone())));
    }

    /// Adds the counts that a monitor keeps in its notes.
    pub(super) fn with_counts(mut self, findings: &Findings, is_unfinished: bool) -> Self {
        add_up(&mut self.features, &findings.features);
        Self { unjudged: findings.unjudged.clone(), is_unfinished, ..self }
    }

    /// Merges in the summary of another link of the same capture.
    pub(super) fn merge(mut self, other: Self) -> Self {
        add_up(&mut self.features, &other.features);
        add_up(&mut self.unjudged, &other.unjudged);
        self.listed.extend(other.listed);
        self.listed.sort_by_key(|(position, _)| position.origin);
        self.listed.truncate(MAX_LISTED);
        let is_unfinished = self.is_unfinished || other.is_unfinished;
        Self { count: self.count + other.count, broken: self.broken + other.broken, is_unfinished, ..self }
    }

    /// Returns how many times a rule was broken, which is zero for a legal stream.
    pub fn violation_count(&self) -> u64 {
        self.broken
    }

    /// Whether the whole stream could be read, broke no rule, and held at least one undamaged flit or frame.
    pub fn passed(&self) -> bool {
        !self.partial && self.broken == 0 && !self.is_all_damaged()
    }

    fn is_all_damaged(&self) -> bool {
        !self.corrects_errors && self.count > 0 && self.features.contains(&("line-error", self.count))
    }

    /// Returns the summary in the format of `flitwise check --json`.
    pub fn to_json(&self) -> Value {
        let violation = |(position, violation): &(Position, Violation)| {
            let mut text = String::from("{");
            position.write_json(&mut text);
            text += &violation_json(violation).to_string()[1..];
            serde_json::from_str::<Value>(&text).expect("both halves are members of an object")
        };
        let unjudged = self
            .unjudged
            .iter()
            .map(|&((rule, doubt), count)| json!({ "rule": rule, "why": doubt.text(), "count": count }));
        let features = self.features.iter().map(|&(name, count)| (name.to_owned(), count.into()));
        json!({
            "format": 1,
            "layer": self.layer,
            "basis": self.basis,
            "passed": self.passed(),
            "partial": self.partial,
            "count": self.count,
            "violation_count": self.broken,
            "violations": self.listed.iter().map(violation).collect::<Value>(),
            "features": features.collect::<serde_json::Map<_, _>>(),
            "unjudged": unjudged.collect::<Value>(),
            "unfinished": self.is_unfinished,
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { layer, noun, basis, rules, count, broken, .. } = self;
        for (position, violation) in &self.listed {
            writeln!(f, "{}: {violation}", position.to_text(noun))?;
        }
        let plural = |count: u64| if count == 1 { "" } else { "s" };
        write!(f, "{count} {noun}{} of {layer}, held to {rules} rules: ", plural(*count))?;
        match *broken {
            0 => write!(f, "no violation")?,
            _ => write!(f, "{broken} violation{}", plural(*broken))?,
        }
        if *broken > self.listed.len() as u64 {
            write!(f, ", of which the first {} are above", self.listed.len())?;
        }
        write!(f, ".\nIts layouts are {basis}.")?;
        if self.is_all_damaged() {
            write!(
                f,
                "\nEvery {noun} is damaged, so nothing else was judged. If a line has byte 0 last, give --readmemh."
            )?;
        } else if self.guesses_start && *broken > 0 {
            write!(f, "\nIf it was cut from a longer stream, give --start mid-stream.")?;
        }
        if self.partial {
            write!(f, "\nPARTIAL: the rest could not be read.")?;
        } else if self.is_unfinished {
            write!(f, "\nIt ends inside a transaction.")?;
        }
        let mut list = |title: &str, items: Vec<String>| {
            if items.is_empty() {
                return Ok(());
            }
            write!(f, "\n{}", wrapped(&format!("{title}: {}", items.join(", ")), "  "))
        };
        let features = |is_seen: bool| self.features.iter().filter(move |(_, count)| is_seen == (*count > 0));
        list("Exercised", features(true).map(|(name, count)| format!("{name} ({count})")).collect())?;
        list("Not exercised", features(false).map(|(name, _)| name.to_string()).collect())?;
        // The rules that were not judged are grouped by reason, in the order in which the reasons first arose.
        let mut reasons = Vec::new();
        for &((_, doubt), _) in &self.unjudged {
            if !reasons.contains(&doubt) {
                reasons.push(doubt);
            }
        }
        for reason in reasons {
            let rules = self.unjudged.iter().filter(|((_, doubt), _)| *doubt == reason);
            let rules = rules.map(|((rule, _), count)| format!("{rule} ({count})")).collect();
            list(&format!("Not judged, since {}", reason.text()), rules)?;
        }
        Ok(())
    }
}
