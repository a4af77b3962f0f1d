//! What the monitors of all protocols share. A monitor watches one link, in one direction or both, and knows only its bytes.

mod fields;
mod notes;
mod tags;
mod transaction;
mod view;

pub use fields::{Fields, Item, Value};
pub use notes::{Notes, TlFlit};
pub use tags::{Tags, bound};
pub use transaction::{Kind, Transaction, enable_bits, received_response};
pub use view::{Doubt, View};

use super::Rule;

/// Which end of a link has sent something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// `>` in hex text.
    Near,
    /// `<` in hex text.
    Far,
}

impl Side {
    #[must_use]
    pub(crate) fn other(self) -> Self {
        if self == Self::Near { Self::Far } else { Self::Near }
    }
}

/// Where in a link's life a stream begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With a whole flit or frame that nothing earlier runs into, or at reset if the stream shows that.
    #[default]
    Auto,
    /// With the first thing that each end sent, so every rule can be judged.
    Reset,
    /// Anywhere. Nothing is decoded until the stream allows only one framing.
    MidStream,
}

/// What a monitor is told of its stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub start: Start,
    /// Whether bit errors and lost transactions are to be expected.
    pub lossy: bool,
    /// Whether a data link's payload is left alone.
    pub opaque: bool,
    /// Whether the first frame is to say which header is in use.
    pub guesses_header: bool,
}

pub trait Monitor: Send + Sync {
    /// Takes the next flit or frame of one end, whose length has been checked. Only a TL flit has message bits.
    fn observe(&mut self, side: Side, bytes: &[u8], message_bits: u8, notes: &mut Notes);

    /// Something went by that the line spoilt beyond reading.
    fn on_loss(&mut self, _side: Side) {}

    /// Idle time went by that the stream leaves out.
    fn on_gap(&mut self, _side: Side) {}

    /// That end starts afresh.
    fn on_reset(&mut self, _side: Side) {}

    /// Whether the stream so far ends inside a transaction.
    fn is_unfinished(&self) -> bool {
        false
    }

    fn rules(&self) -> Vec<&'static Rule>;

    /// All that it may note as seen.
    fn features(&self) -> Vec<&'static str>;
}

/// A flit or a frame, with its sender and any message bits.
pub type Sent = (Side, Vec<u8>, u8);

/// A stream from reset that breaks one rule, with its last flit or frame.
pub struct NegativeVector {
    pub rule: &'static Rule,
    /// The keys of a scenario that it needs, as `key=value` with spaces between.
    pub settings: &'static str,
    pub stream: Vec<Sent>,
}

impl NegativeVector {
    pub fn new(rule: &'static Rule, stream: Vec<Sent>) -> Self {
        Self { rule, settings: "", stream }
    }

    #[must_use]
    pub fn under(self, settings: &'static str) -> Self {
        Self { settings, ..self }
    }
}
