//! Protocol monitors for a UALink link. One watches its DL flits, and the other the TL flits inside them.

mod describe;
mod dl;
mod framing;
mod ledger;
mod parameters;
mod sequence;
mod tl;
mod upli;

pub use self::parameters::LinkParameters;
use super::dl::Format;
use crate::monitor::{Monitor, MonitorOptions};

impl LinkParameters {
    pub fn tl_monitor(self, given: MonitorOptions) -> Box<dyn Monitor> {
        Box::new(tl::TlMonitor::new(self, given))
    }

    pub fn dl_monitor<F: Format>(self, given: MonitorOptions) -> Box<dyn Monitor> {
        Box::new(dl::DlMonitor::<F>::new(self, given))
    }
}
