//! The faults of a run as timed events for each component, and what the fabric manager knows of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;
use flitwise_protocol::{Identity, PortFault};

use super::management::VirtualPods;
use super::rerouting::Rerouting;
use super::spec::Fault;
use crate::engine::Address;
use crate::pod::wiring::{PortAddress, SwitchWiring};

/// Something that a fault, or the fabric manager, does to one component.
#[derive(Clone)]
pub enum FaultEvent {
    /// The component's port with this number suffers a fault.
    Port(u16, PortFault),
    /// A switch port loses so many of the next packets that come to leave by it.
    Drop(u32),
    /// A switch port routes by this table from now on.
    Table(Arc<SwitchWiring>),
    /// An accelerator that posts writes learns that the switches have been given new tables.
    Rerouted(Arc<Rerouting>),
    /// An accelerator stops for good.
    Die,
    /// A late accelerator holds back its work.
    Wait,
    /// The fabric manager admits a late accelerator, which starts its work.
    Join,
}

/// The events of one component, in order of time.
pub type FaultEvents = VecDeque<(Time, FaultEvent)>;

/// One port of an accelerator: the accelerator, and the number of the port.
pub type AcceleratorPort = (EndpointId, u16);

/// All that is to go wrong in a run. The default is a pod with no faults and no virtual pods.
pub struct FaultPlan {
    pub faults: Vec<ScheduledFault>,
    pub pods: VirtualPods,
    /// The most that any fault divides a link's rate by.
    pub slowdown: u64,
    /// The ends of the links that a fault slows, each with the share of its rate that is left.
    pub slowed: Vec<(Identity, f64)>,
    pub(super) events: BTreeMap<Address, Vec<(Time, FaultEvent)>>,
    /// Both ends of every link that a fault touches.
    pub(super) faulty_ports: BTreeSet<PortAddress>,
    pub(super) quarantines: Vec<Quarantine>,
}

/// A time during which the fabric manager keeps traffic off an accelerator's port. It lasts from the loss of the signal
/// until the manager has restored the link.
pub(super) struct Quarantine {
    pub port: AcceleratorPort,
    pub times: Range<Time>,
    /// The time when the link works again. A manager that has not taken the port out of use by then leaves it in use.
    pub works_at: Time,
}

/// A fault, with the parts of the pod that it touches.
pub struct ScheduledFault {
    pub fault: Fault,
    /// Both ends of each of the fault's links.
    pub(super) ends: BTreeSet<PortAddress>,
    /// The virtual pods of the accelerators on its links.
    pub(super) pods: BTreeSet<Option<u16>>,
}

impl Default for FaultPlan {
    fn default() -> Self {
        Self {
            faults: Vec::new(),
            pods: VirtualPods::default(),
            slowdown: 1,
            slowed: Vec::new(),
            events: BTreeMap::new(),
            faulty_ports: BTreeSet::new(),
            quarantines: Vec::new(),
        }
    }
}

impl FaultPlan {
    /// Returns the events of one component.
    pub fn events(&self, address: Address) -> FaultEvents {
        self.events.get(&address).cloned().unwrap_or_default().into()
    }

    /// Says whether any fault touches a port's link.
    pub fn has_fault_on(&self, port: PortAddress) -> bool {
        self.faulty_ports.contains(&port)
    }

    /// Returns the ports in the virtual pod of accelerator `id` that the fabric manager keeps out of use, and the time
    /// at which it next restores one of them. `out_of_use` holds those that it has taken out of use already.
    pub fn quarantined_ports(
        &self,
        now: Time,
        id: EndpointId,
        out_of_use: &BTreeSet<AcceleratorPort>,
    ) -> (BTreeSet<AcceleratorPort>, Time) {
        let mut ports = BTreeSet::new();
        let mut next_restoration = Time::NEVER;
        for Quarantine { port, times, works_at } in &self.quarantines {
            let is_in_pod = self.pods.of(port.0) == self.pods.of(id);
            if times.contains(&now) && is_in_pod && (now < *works_at || out_of_use.contains(port)) {
                ports.insert(*port);
                next_restoration = next_restoration.min(times.end);
            }
        }
        (ports, next_restoration)
    }

    /// Returns the index of the latest fault so far on the link of any port in a range.
    pub fn latest_on(&self, now: Time, ports: Range<PortAddress>) -> Option<usize> {
        self.latest(now, |fault| fault.ends.range(ports.clone()).next().is_some())
    }

    /// Returns the index of the latest fault so far that can have affected an accelerator from elsewhere in its virtual
    /// pod. A fault that can still lose traffic is preferred.
    pub fn latest_near(&self, now: Time, id: EndpointId) -> Option<usize> {
        let is_near = |fault: &ScheduledFault| fault.pods.is_empty() || fault.pods.contains(&self.pods.of(id));
        let can_lose_traffic = |fault: &ScheduledFault| {
            let Fault { kind, times, .. } = &fault.fault;
            kind.is_destructive() && (!kind.is_noise() || now < times.end)
        };
        self.latest(now, |fault| is_near(fault) && can_lose_traffic(fault)).or_else(|| self.latest(now, is_near))
    }

    fn latest(&self, now: Time, is_wanted: impl Fn(&ScheduledFault) -> bool) -> Option<usize> {
        let started =
            self.faults.iter().enumerate().filter(|(_, fault)| fault.fault.onset() <= now && is_wanted(fault));
        started.max_by_key(|(_, fault)| fault.fault.onset()).map(|(index, _)| index)
    }
}
