//! What the monitors of all protocols share. A monitor watches one link, in one direction or both, and sees only the
//! bytes on it.

mod fields;
mod findings;
mod options;
mod tags;
mod transaction;
mod visibility;

pub use self::fields::{Fields, Item, Value};
pub use self::findings::{Findings, TlFlit};
pub use self::options::{MonitorOptions, Side, Start};
pub use self::tags::{TagTable, clear_if_full};
pub use self::transaction::{Kind, Transaction, enable_bits, received_response};
pub use self::visibility::{Doubt, Visibility};
use super::Rule;

/// Decodes and checks one protocol layer.
///
/// The caller reports the flits or frames of both ends to `observe` in time order, with `on_loss`, `on_gap` and
/// `on_reset` between them where they apply. It clears the [`Findings`] before each `observe`, and reads them
/// afterwards.
pub trait Monitor: Send + Sync {
    /// Takes the next flit or frame of one end, whose length the caller has checked. Only a TL flit has message bits.
    fn observe(&mut self, side: Side, bytes: &[u8], message_bits: u8, findings: &mut Findings);

    /// Reports that `side` sent something that line errors made unreadable.
    fn on_loss(&mut self, _side: Side) {}

    /// Reports idle time of `side` that the stream leaves out.
    fn on_gap(&mut self, _side: Side) {}

    /// Reports that `side` has been reset.
    fn on_reset(&mut self, _side: Side) {}

    /// Whether the stream so far ends inside a transaction.
    fn is_unfinished(&self) -> bool {
        false
    }

    /// Lists the rules that this monitor checks.
    fn rules(&self) -> Vec<&'static Rule>;

    /// Lists the protocol features whose coverage this monitor counts.
    fn features(&self) -> Vec<&'static str>;
}

/// A flit or a frame in a stream, with the end that sent it.
#[derive(Clone)]
pub struct SentUnit {
    pub side: Side,
    pub bytes: Vec<u8>,
    /// The two message bits of a UALink TL flit. They are zero for anything else.
    pub message_bits: u8,
}

impl SentUnit {
    /// Makes a flit or a frame that has no message bits.
    pub fn new(side: Side, bytes: Vec<u8>) -> Self {
        Self { side, bytes, message_bits: 0 }
    }
}

/// A stream that starts at reset, and breaks one rule with its last flit or frame.
pub struct NegativeVector {
    pub rule: &'static Rule,
    /// The scenario keys that the stream needs, as `key=value` with spaces between.
    pub settings: &'static str,
    pub stream: Vec<SentUnit>,
}

impl NegativeVector {
    pub fn new(rule: &'static Rule, stream: Vec<SentUnit>) -> Self {
        Self { rule, settings: "", stream }
    }

    /// Sets the scenario keys that the stream needs.
    #[must_use]
    pub fn with_settings(self, settings: &'static str) -> Self {
        Self { settings, ..self }
    }
}
