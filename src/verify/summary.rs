//! The verdict on a stream.

use std::fmt;

use serde_json::{Value, json};

use super::Violation;
use super::layer::{Layer, Shape};
use super::observation::{Position, violation_json};
use crate::report::wrapped;
use flitwise_protocol::monitor::{Doubt, Monitor, Notes, Start};

/// Later ones are only counted. Most of them follow from the first.
const MAX_LISTED: usize = 20;

/// What a stream has broken, what it has exercised, and what could not be judged. It prints as `flitwise check` does.
#[derive(Clone, Debug)]
pub struct Summary {
    layer: &'static str,
    noun: &'static str,
    /// A codeword's errors can be corrected, so it is read all the same.
    corrects: bool,
    basis: &'static str,
    rules: usize,
    pub(super) count: u64,
    broken: u64,
    first: Vec<(Position, Violation)>,
    features: Vec<(&'static str, u64)>,
    unjudged: Vec<((&'static str, Doubt), u64)>,
    is_unfinished: bool,
    /// The rest could not be read.
    pub(super) partial: bool,
    /// Where it begins was left to the monitor.
    guesses_start: bool,
}

fn add_up<K: PartialEq + Copy>(sums: &mut Vec<(K, u64)>, more: &[(K, u64)]) {
    for &(key, count) in more {
        match sums.iter_mut().find(|(own, _)| *own == key) {
            Some((_, sum)) => *sum += count,
            None => sums.push((key, count)),
        }
    }
}

impl Summary {
    pub(super) fn new(layer: &Layer, monitor: &dyn Monitor, start: Start) -> Self {
        let (features, rules) = (monitor.features().into_iter().map(|name| (name, 0)).collect(), monitor.rules().len());
        let (count, broken, first, unjudged, is_unfinished) = Default::default();
        Self {
            layer: layer.name,
            noun: layer.noun(),
            corrects: layer.shape == Shape::Codeword,
            basis: layer.basis,
            rules,
            count,
            broken,
            first,
            features,
            unjudged,
            is_unfinished,
            partial: false,
            guesses_start: start == Start::Auto && layer.shape != Shape::Codeword,
        }
    }

    pub(super) fn add(&mut self, position: &Position, violations: &[Violation]) {
        (self.count, self.broken) = (self.count + 1, self.broken + violations.len() as u64);
        let room = MAX_LISTED - self.first.len();
        self.first.extend(violations.iter().take(room).map(|violation| (position.clone(), violation.clone())));
    }

    pub(super) fn with(mut self, notes: &Notes, is_unfinished: bool) -> Self {
        add_up(&mut self.features, &notes.features);
        Self { unjudged: notes.unjudged.clone(), is_unfinished, ..self }
    }

    /// With that of another link of the same capture.
    pub(super) fn and(mut self, other: Self) -> Self {
        add_up(&mut self.features, &other.features);
        add_up(&mut self.unjudged, &other.unjudged);
        self.first.extend(other.first);
        self.first.sort_by_key(|(position, _)| position.place);
        self.first.truncate(MAX_LISTED);
        let is_unfinished = self.is_unfinished || other.is_unfinished;
        Self { count: self.count + other.count, broken: self.broken + other.broken, is_unfinished, ..self }
    }

    /// How many times a rule was broken. Zero for a legal stream.
    pub fn violation_count(&self) -> u64 {
        self.broken
    }

    /// It could all be read, breaks no rule, and is more than bit errors.
    pub fn passed(&self) -> bool {
        !self.partial && self.broken == 0 && !self.is_all_damaged()
    }

    fn is_all_damaged(&self) -> bool {
        !self.corrects && self.count > 0 && self.features.contains(&("line-error", self.count))
    }

    /// In the format of `flitwise check --json`.
    pub fn to_json(&self) -> Value {
        let violation = |(position, violation): &(Position, Violation)| {
            let mut text = String::from("{");
            position.write_json(&mut text);
            text += &violation_json(violation).to_string()[1..];
            serde_json::from_str::<Value>(&text).expect("both halves are members of an object")
        };
        let unjudged = |&((rule, doubt), count): &((&str, Doubt), u64)| json!({ "rule": rule, "why": doubt.text(), "count": count });
        json!({
            "format": 1,
            "layer": self.layer,
            "basis": self.basis,
            "passed": self.passed(),
            "partial": self.partial,
            "count": self.count,
            "violation_count": self.broken,
            "violations": self.first.iter().map(violation).collect::<Value>(),
            "features": self.features.iter().map(|&(name, count)| (name.to_owned(), count.into())).collect::<serde_json::Map<_, _>>(),
            "unjudged": self.unjudged.iter().map(unjudged).collect::<Value>(),
            "unfinished": self.is_unfinished,
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { layer, noun, basis, rules, count, broken, .. } = self;
        for (position, violation) in &self.first {
            writeln!(f, "{}: {violation}", position.to_text(noun))?;
        }
        let plural = |count: u64| if count == 1 { "" } else { "s" };
        write!(f, "{count} {noun}{} of {layer}, held to {rules} rules: ", plural(*count))?;
        match *broken {
            0 => write!(f, "no violation")?,
            _ => write!(f, "{broken} violation{}", plural(*broken))?,
        }
        if *broken > self.first.len() as u64 {
            write!(f, ", of which the first {} are above", self.first.len())?;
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
        let mut list = |title: &str, items: Vec<String>| match items.is_empty() {
            true => Ok(()),
            false => write!(f, "\n{}", wrapped(&format!("{title}: {}", items.join(", ")), "  ")),
        };
        let features = |is_seen: bool| self.features.iter().filter(move |(_, count)| is_seen == (*count > 0));
        list("Exercised", features(true).map(|(name, count)| format!("{name} ({count})")).collect())?;
        list("Not exercised", features(false).map(|(name, _)| name.to_string()).collect())?;
        for (place, &((_, doubt), _)) in self.unjudged.iter().enumerate() {
            if self.unjudged[..place].iter().all(|((_, earlier), _)| *earlier != doubt) {
                let rules = self.unjudged.iter().filter(|((_, own), _)| *own == doubt);
                list(
                    &format!("Not judged, since {}", doubt.text()),
                    rules.map(|((rule, _), count)| format!("{rule} ({count})")).collect(),
                )?;
            }
        }
        Ok(())
    }
}
