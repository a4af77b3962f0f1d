//! What a monitor makes of the latest flit or frame, and its tallies of the whole stream.

use std::ops::Range;

use super::{Doubt, Fields, Transaction};
use crate::Violation;

#[derive(Default)]
pub struct Notes {
    /// Unless set, a stream is only checked: there are no fields, transactions or TL flits.
    pub describes: bool,
    pub fields: Fields,
    pub transactions: Vec<Transaction>,
    pub tl_flits: Vec<TlFlit>,
    pub violations: Vec<Violation>,
    /// Each with how often.
    pub features: Vec<(&'static str, u64)>,
    /// Rules by name, each with why it could not be judged and how often.
    pub unjudged: Vec<((&'static str, Doubt), u64)>,
}

/// One that has ended in a DL flit, with its part of the notes.
pub struct TlFlit {
    pub bytes: [u8; 64],
    pub message_bits: u8,
    pub fields: Range<usize>,
    pub transactions: Range<usize>,
    pub violations: Range<usize>,
}

fn count<K: PartialEq>(tally: &mut Vec<(K, u64)>, key: K) {
    match tally.iter_mut().find(|(own, _)| *own == key) {
        Some((_, count)) => *count += 1,
        None => tally.push((key, 1)),
    }
}

impl Notes {
    /// Before the next flit or frame.
    pub fn clear(&mut self) {
        self.fields.items.clear();
        self.fields.bytes.clear();
        self.transactions.clear();
        self.tl_flits.clear();
        self.violations.clear();
    }

    pub fn describe(&mut self, describe: impl FnOnce(&mut Fields)) {
        if self.describes {
            describe(&mut self.fields);
        }
    }

    pub fn transaction(&mut self, make: impl FnOnce() -> Transaction) {
        self.transactions.extend(self.describes.then(make));
    }

    pub fn saw(&mut self, feature: &'static str) {
        count(&mut self.features, feature);
    }

    pub fn saw_if(&mut self, condition: bool, feature: &'static str) {
        if condition {
            self.saw(feature);
        }
    }

    #[expect(clippy::boxed_local, reason = "that is how every check gives it")]
    pub fn broken(&mut self, violation: Box<Violation>) {
        self.violations.push(*violation);
    }

    /// With a doubt, what the stream does not show could explain it, so the rule goes unjudged.
    pub fn suspect(&mut self, violation: Box<Violation>, doubt: Option<Doubt>) {
        match doubt {
            Some(doubt) => self.pass_over(violation.rule, doubt),
            None => self.broken(violation),
        }
    }

    /// A check has failed, which is no fault of the sender's if the line is `lossy`.
    pub fn damaged(&mut self, violation: Box<Violation>, lossy: bool) {
        self.saw("line-error");
        self.describe(|fields| _ = fields.flag("damaged", true));
        self.suspect(violation, lossy.then_some(Doubt::Lossy));
    }

    /// `rules` is a name, or the start of some and a star.
    pub fn pass_over(&mut self, rules: &'static str, doubt: Doubt) {
        count(&mut self.unjudged, (rules, doubt));
    }
}
