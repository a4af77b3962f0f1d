//! A monitor's findings on the latest flit or frame, and its counts for the whole stream.

use std::ops::Range;

use super::{Doubt, Fields, Transaction};
use crate::Violation;

/// The output of a monitor. `features` and `unjudged` cover the whole stream, and the rest the latest flit or frame.
#[derive(Default)]
pub struct Findings {
    /// Whether fields, transactions and TL flits are recorded. If not, the stream is only checked, which is faster.
    pub describes: bool,
    pub fields: Fields,
    pub transactions: Vec<Transaction>,
    pub tl_flits: Vec<TlFlit>,
    pub violations: Vec<Violation>,
    /// The protocol features that the stream has exercised, each with a count.
    pub features: Vec<(&'static str, u64)>,
    /// The rules that could not be judged, by id and reason, each with a count.
    pub unjudged: Vec<((&'static str, Doubt), u64)>,
}

/// A TL flit that the latest DL flit has completed. The ranges select its part of the [`Findings`].
pub struct TlFlit {
    pub bytes: [u8; 64],
    pub message_bits: u8,
    pub fields: Range<usize>,
    pub transactions: Range<usize>,
    pub violations: Range<usize>,
}

/// Adds one to the count of `key`.
fn count<K: PartialEq>(tally: &mut Vec<(K, u64)>, key: K) {
    match tally.iter_mut().find(|(known, _)| *known == key) {
        Some((_, count)) => *count += 1,
        None => tally.push((key, 1)),
    }
}

impl Findings {
    /// Forgets the latest flit or frame, and keeps the counts of the stream.
    pub fn clear(&mut self) {
        self.fields.items.clear();
        self.fields.bytes.clear();
        self.transactions.clear();
        self.tl_flits.clear();
        self.violations.clear();
    }

    /// Records decoded fields, if they are wanted.
    pub fn describe(&mut self, describe: impl FnOnce(&mut Fields)) {
        if self.describes {
            describe(&mut self.fields);
        }
    }

    /// Records a completed transaction, if transactions are wanted.
    pub fn transaction(&mut self, make: impl FnOnce() -> Transaction) {
        if self.describes {
            self.transactions.push(make());
        }
    }

    /// Counts one use of a protocol feature.
    pub fn cover(&mut self, feature: &'static str) {
        count(&mut self.features, feature);
    }

    pub fn cover_if(&mut self, condition: bool, feature: &'static str) {
        if condition {
            self.cover(feature);
        }
    }

    /// Records a violation.
    #[expect(clippy::boxed_local, reason = "every check returns its violation in a box")]
    pub fn report(&mut self, violation: Box<Violation>) {
        self.violations.push(*violation);
    }

    /// Records a violation, unless there is a `doubt`. Then something that the stream does not show could explain it,
    /// so the rule is counted as not judged.
    pub fn report_unless(&mut self, violation: Box<Violation>, doubt: Option<Doubt>) {
        match doubt {
            Some(doubt) => self.count_unjudged(violation.rule, doubt),
            None => self.report(violation),
        }
    }

    /// Records a failed CRC or FCS. That is no violation by the sender if the line is `lossy`.
    pub fn damaged(&mut self, violation: Box<Violation>, lossy: bool) {
        self.cover("line-error");
        self.describe(|fields| _ = fields.flag("damaged", true));
        self.report_unless(violation, lossy.then_some(Doubt::Lossy));
    }

    /// Counts `rules` as not judged. `rules` is one rule's id, or a prefix of several followed by `*`.
    pub fn count_unjudged(&mut self, rules: &'static str, doubt: Doubt) {
        count(&mut self.unjudged, (rules, doubt));
    }
}
