//! Watches a link: its DL flits, or the TL flits in them.

mod describe;
mod dl;
mod hunt;
mod ledger;
mod numbering;
mod tl;
mod upli;

use serde::{Deserialize, Serialize};

use super::dl::Format;
use crate::monitor::{Given, Monitor};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LinkParameters {
    pub authenticated: bool,
    pub encrypted: bool,
    /// Whether receivers distrust 3-bit numbers after any bad flit.
    pub strict_sequence: bool,
}

impl LinkParameters {
    pub fn tl_monitor(self, given: Given) -> Box<dyn Monitor> {
        Box::new(tl::TlMonitor::new(self, given))
    }

    pub fn dl_monitor<F: Format>(self, given: Given) -> Box<dyn Monitor> {
        Box::new(dl::DlMonitor::<F>::new(self, given))
    }
}
