//! The boundaries of a protocol at which a stream of bytes can be decoded and checked.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::monitor::{Monitor, MonitorOptions, NegativeVector};

/// One layer of a fabric, as the commands `decode`, `check` and `vectors` know it.
pub struct StreamLayer {
    /// The value of `--layer`.
    pub name: &'static str,
    pub format: StreamFormat,
    /// What the layer's bit layouts rest on, in words.
    pub basis: &'static str,
    /// Builds a monitor for a link with the given parameters. Returns `None` if they make no sense.
    pub monitor: fn(&Value, MonitorOptions) -> Option<Box<dyn Monitor>>,
    /// Returns streams that each break one rule on a link with the given parameters, or `None` if they make no sense.
    pub negative_vectors: fn(&Value) -> Option<Vec<NegativeVector>>,
    /// Fills in the check bytes of a flit, frame or codeword of the right length. Returns false if it has none.
    pub seal: fn(&mut [u8]) -> bool,
}

/// What one item of a stream is, such as one line of a hex file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamFormat {
    /// A transaction-layer flit of 64 B, with two message bits.
    TlFlit,
    /// A data-link flit of so many bytes, which carries transaction-layer flits.
    DlFlit(usize),
    /// One or more flits of 16 B.
    Flits,
    /// An Ethernet frame or ordered set.
    Frame,
    /// An RS(544,514) codeword.
    Codeword,
}

/// Reads the link parameters that a capture has stored. Returns `None` if they are not of type `P`.
pub(crate) fn read_parameters<P: DeserializeOwned>(stored: &Value) -> Option<P> {
    P::deserialize(stored).ok()
}
