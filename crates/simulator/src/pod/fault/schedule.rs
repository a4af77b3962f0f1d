//! Faults as what each component is to suffer, and when; and what management knows of them.

mod builder;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::engine::Address;
use crate::pod::fault::faults::{Checked, Kind};
use crate::pod::fault::management::{Rerouting, VirtualPods};
use crate::pod::wiring::{Chip, PortAddress};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;
use flitwise_protocol::{Identity, PortFault};

#[derive(Clone)]
pub enum FaultEvent {
    Port(u16, PortFault),
    /// At a switch port: lose so many of the next units that come to leave by it.
    Drop(u32),
    /// At a switch port: route by this table.
    Table(Arc<Chip>),
    /// At an accelerator that posts writes: the switches have been given new tables.
    Rerouted(Arc<Rerouting>),
    /// At an accelerator.
    Die,
    Wait,
    Join,
}

/// In order of time.
pub type FaultEvents = VecDeque<(Time, FaultEvent)>;

#[derive(Default)]
pub struct FaultPlan {
    pub faults: Vec<Scheduled>,
    pub pods: VirtualPods,
    cues: BTreeMap<Address, Vec<(Time, FaultEvent)>>,
    /// The ends of the links that can fail.
    fragile: BTreeSet<PortAddress>,
    distrust: Vec<Distrust>,
    /// The most that any fault divides a link's rate by.
    pub slowdown: u64,
    /// The ends of the links that a fault slows, each with the share of its rate that is left.
    pub slowed: Vec<(Identity, f64)>,
}

/// An accelerator's port, from a loss of signal until management trusts its link again.
struct Distrust {
    port: (EndpointId, u16),
    times: Range<Time>,
    /// From then on the link works, so management leaves it open unless it has closed it already.
    works_at: Time,
}

pub struct Scheduled {
    pub checked: Checked,
    /// Both ends of its links.
    ends: BTreeSet<PortAddress>,
    /// The virtual pods of the accelerators there.
    pods: BTreeSet<Option<u16>>,
}

impl FaultPlan {
    pub fn cues(&self, address: Address) -> FaultEvents {
        self.cues.get(&address).cloned().unwrap_or_default().into()
    }

    pub fn is_fragile(&self, jack: PortAddress) -> bool {
        self.fragile.contains(&jack)
    }

    /// The ports in the virtual pod of `id` that management does not trust, and when it next trusts one of them.
    pub fn distrusted(
        &self,
        now: Time,
        id: EndpointId,
        closed: &BTreeSet<(EndpointId, u16)>,
    ) -> (BTreeSet<(EndpointId, u16)>, Time) {
        let current = self.distrust.iter().filter(|Distrust { port, times, works_at }| {
            times.contains(&now)
                && self.pods.of(port.0) == self.pods.of(id)
                && (now < *works_at || closed.contains(port))
        });
        (current.clone().map(|own| own.port).collect(), current.map(|own| own.times.end).fold(Time::NEVER, Time::min))
    }

    /// The latest fault on any of some links.
    pub fn latest_on(&self, now: Time, links: Range<PortAddress>) -> Option<usize> {
        self.latest(now, |fault| fault.ends.range(links.clone()).next().is_some())
    }

    /// The latest fault that can have troubled an accelerator from afar.
    pub fn latest_near(&self, now: Time, id: EndpointId) -> Option<usize> {
        let is_near = |fault: &Scheduled| fault.pods.is_empty() || fault.pods.contains(&self.pods.of(id));
        let is_grave = |fault: &Scheduled| {
            let Checked { kind, times, .. } = &fault.checked;
            kind.is_destructive() && (!kind.is_noise() || now < times.end)
        };
        self.latest(now, |fault| is_near(fault) && is_grave(fault)).or_else(|| self.latest(now, is_near))
    }

    fn latest(&self, now: Time, wanted: impl Fn(&Scheduled) -> bool) -> Option<usize> {
        let started = self.faults.iter().enumerate().filter(|(_, fault)| fault.checked.began() <= now && wanted(fault));
        started.max_by_key(|(_, fault)| fault.checked.began()).map(|(index, _)| index)
    }
}

impl Checked {
    /// A late accelerator is missing from the start.
    fn began(&self) -> Time {
        if self.kind == Kind::LateAccelerator { Time::ZERO } else { self.times.start }
    }
}
