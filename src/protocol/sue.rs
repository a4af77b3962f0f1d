//! Scale Up Ethernet (OCP SUE 1.0). The specification fixes the reliability header's fields and leaves
//! code points, timers and the command encoding open: `docs/sue.md` lists our choices.
//!
//! ```text
//! accelerator ── bridge ── packing ── transport ── header ── Ethernet MAC, on 1, 2 or 4 ports
//! ```

mod command;
mod header;
mod instance;
mod packing;
mod reliability;
mod settings;
#[cfg(test)]
mod tests;
mod transport;

use header::{Header, Message};
use instance::Instance;
pub use settings::Settings;
use settings::{Ordering, Resolved};

use super::ethernet::{self, Mac, Packet, SwitchPort};
use super::{Counters, Fabric, Hardware, Order, Profile, Usage};
use crate::coding::Noise;
use crate::support::Invalid;
use crate::transaction::Id;
use crate::units::Picos;

/// Requests travel on VC 0 and responses on VC 1. Each is also its link class.
const VCS: usize = 2;
const REQUEST_VC: usize = 0;
const RESPONSE_VC: usize = 1;
/// Bare acknowledgements have a link class of their own, so that data never blocks them.
const ACK_CLASS: usize = 4;

pub struct Sue(Resolved);

impl Sue {
    /// Checks the settings and fills in their defaults.
    pub fn new(
        settings: &mut Settings,
        link: &mut ethernet::Settings,
        hardware: &Hardware,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        settings.resolve(link, hardware, warnings).map(Self)
    }
}

impl Fabric for Sue {
    type Packet = Packet<Message>;
    type Stack = Instance;
    type SwitchPort = SwitchPort<Header>;

    fn profile(&self) -> Profile {
        let Resolved { config, link, .. } = &self.0;
        Profile {
            ports_per_stack: config.ports,
            block: command::MOST_DATA.into(),
            order: if config.ordering == Ordering::Strict { Order::Strict } else { Order::None },
            link_delay: link.macs[0].line.delay,
            core_delay: link.core_delay,
            interleave: link.interleave,
            patience: config.timeout * (u64::from(transport::TRIES) + 2) + link.patience,
        }
    }

    fn stack(&self, id: Id, lines: Vec<Noise>) -> Instance {
        let Resolved { config, link, partitions } = &self.0;
        let macs = lines.into_iter().map(|line| Mac::new(config.header, link.macs[0], line));
        Instance::new(id, partitions[usize::from(id) % partitions.len()], *config, macs)
    }

    fn switch_port(&self, line: Noise) -> Self::SwitchPort {
        SwitchPort(Mac::new(self.0.config.header, self.0.link.macs[1], line))
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.0.link.macs[0].line.periodic_usage(elapsed)
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        if let timeouts @ 1.. = counters.get("timeouts") {
            let timeout = self.0.config.timeout;
            warnings.push(format!(
                "{timeouts} time-outs each held a connection up for `sue.timeout`, {timeout}, which SUE does not specify"
            ));
        }
        if let drops @ 1.. = counters.get("buffer_drops") {
            warnings
                .push(format!("full buffers dropped {drops} frames: PFC lacked headroom, or a pause frame was lost"));
        }
    }
}
