//! The state that a port keeps for reliability, availability and serviceability (RAS).

use std::collections::BTreeSet;

use flitwise_base::transaction::EndpointId;

use super::config::Config;
use crate::nvlink::packet::{COPY, Command, Transaction};
use crate::{Counters, RepairTimer, SwitchUnit};

/// The extra state of a port whose link can fail.
pub struct Ras {
    pub(super) repair: RepairTimer,
    /// The port's configuration with all its lanes working.
    pub(super) full_width: Config,
    pub unconfirmed: LostFlows,
    /// Whether the port must send an idle header once it has a signal again. A real port sends them throughout, and all
    /// are lost.
    pub(super) owes_idle_header: bool,
    /// The RAS counters, together with the port's counts from before each reset.
    pub counters: Counters,
}

impl Ras {
    pub fn new(config: Config) -> Box<Self> {
        Box::new(Self {
            repair: RepairTimer::new(config.recovery_delay),
            full_width: config,
            unconfirmed: LostFlows::default(),
            owes_idle_header: false,
            counters: Counters::default(),
        })
    }
}

/// A flow of posted writes, which one later non-posted request confirms together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    source: EndpointId,
    /// The target is needed because a link between switches carries a source's writes to several targets.
    target: EndpointId,
    is_copy: bool,
}

/// The flows of which a switch port has lost a posted write. Nothing else would tell the source, so the port also drops
/// the request that would confirm that write. The source then sees a time-out.
#[derive(Default)]
pub struct LostFlows(BTreeSet<Flow>);

impl LostFlows {
    /// Returns whether a transaction may go on. One that is `lost` may not, and nor may one that would confirm a lost
    /// write.
    pub fn screen(&mut self, transaction: &Transaction, lost: bool, copies_apart: bool) -> bool {
        let flow = Flow {
            source: transaction.requester,
            target: transaction.destination(),
            is_copy: copies_apart && transaction.code & COPY != 0,
        };
        match transaction.command {
            Command::POSTED_WRITE | Command::POSTED_ATOMIC if lost => {
                self.0.insert(flow);
            }
            _ if transaction.confirms() && self.0.remove(&flow) => return false,
            _ => {}
        }
        !lost
    }

    pub fn merge(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }
}
