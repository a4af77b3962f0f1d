//! UALink 200G 1.0. Clause and table numbers are those of UALink_200 Rev 1.0.
//!
//! ```text
//! accelerator ── upli ── tl ── dl ── line ── dl ── tl ── switch core
//!                └──── Stack ────┘          └── Port ──┘
//! ```

mod credits;
mod dl;
mod line;
mod port;
mod settings;
mod stack;
mod tl;
mod upli;

use port::Port;
pub use settings::Settings;
use settings::{Ordering, Resolved};
use stack::Stack;

use super::{Fabric, Hardware, Order, Profile, Usage};
use crate::coding::Noise;
use crate::support::{Invalid, prefetch};
use crate::transaction::Id;
use crate::units::Picos;

/// A rule of the protocol that the partner broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} = {value:#x}: {rule} (UALink 1.0 §{clause})")]
pub struct Violation {
    pub field: &'static str,
    pub value: u64,
    pub rule: &'static str,
    pub clause: &'static str,
}

impl Violation {
    #[cold]
    fn of<T>(
        field: &'static str,
        value: impl Into<u64>,
        rule: &'static str,
        clause: &'static str,
    ) -> Result<T, Box<Self>> {
        Err(Box::new(Self { field, value: value.into(), rule, clause }))
    }
}

/// Boxed, so that the usual `Ok` stays as small as its value.
type Checked<T = ()> = Result<T, Box<Violation>>;

pub struct Ualink {
    resolved: Resolved,
    /// The two ends of a link just after start-up. Every link starts as a copy of them.
    accelerator_end: Port,
    far_end: Port,
}

impl Ualink {
    /// Checks `settings` and fills in their defaults.
    pub fn new(settings: &mut Settings, hardware: &Hardware, warnings: &mut Vec<String>) -> Result<Self, Invalid> {
        let resolved = settings.resolve(hardware, warnings)?;
        let [mut accelerator_end, mut far_end] = resolved.tl.map(|tl| Port::new(tl, resolved.dl, resolved.line));
        Port::start_up(&mut accelerator_end, &mut far_end);
        Ok(Self { resolved, accelerator_end, far_end })
    }
}

impl Fabric for Ualink {
    type Packet = dl::Packet;
    type Stack = Stack;
    type SwitchPort = Port;

    fn profile(&self) -> Profile {
        let Resolved { line, ordering, core_delay, .. } = self.resolved;
        Profile {
            ports_per_stack: 1,
            block: upli::REGION,
            order: if ordering == Ordering::Strict { Order::Strict } else { Order::SameBlock },
            link_delay: line.delay,
            core_delay,
            interleave: line.interleave,
            patience: dl::WATCHDOG * 2,
        }
    }

    #[inline(always)]
    fn prefetch(next: Option<&dl::Packet>, after: Option<&dl::Packet>) {
        if let Some(dl::Packet::Fields(_, Some(body))) = after {
            prefetch::whole(&**body);
        }
        if let Some(dl::Packet::Fields(_, Some(body))) = next {
            body.train.prefetch();
        }
    }

    fn stack(&self, id: Id, mut lines: Vec<Noise>) -> Stack {
        Stack::new(id, self.accelerator_end.on(lines.remove(0)), &self.resolved)
    }

    fn switch_port(&self, line: Noise) -> Port {
        self.far_end.on(line)
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        Usage { link: self.resolved.line.markers_in(elapsed) * dl::FLIT_BYTES as u64, ..Usage::default() }
    }
}
