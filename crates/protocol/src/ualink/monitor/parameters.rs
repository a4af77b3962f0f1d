//! The parameters of a link that a monitor must be told.

use serde::{Deserialize, Serialize};

/// The options that both ends of a link have been configured with, and that its bytes do not show.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LinkParameters {
    /// Whether authentication tags follow each control half-flit.
    pub authenticated: bool,
    pub encrypted: bool,
    /// Whether receivers distrust 3-bit sequence numbers after any bad flit.
    pub strict_sequence: bool,
}
