//! An operation that is outstanding, and what the parts of a run that move it need to know.

use flitwise_base::support::Pool;
use flitwise_base::transaction::{EndpointId, Op};
use flitwise_base::units::{Bytes, Picos, Time};

use super::cost_table::CostEntry;
use super::costs::{Cost, Place};
use super::routes::{Path, Route, Routes};
use super::symmetry::Symmetry;
use crate::ordering::Tracked;
use crate::pod::{FlowMethod, PodConfig};

/// An operation that has been taken from its driver and has not completed.
pub struct Transfer<'a> {
    pub stream: u32,
    /// The transfer's place among those of its stream, which is the rank of its events.
    pub serial: u32,
    pub tracked: Tracked,
    pub trip: Trip<'a>,
    /// The index of the operation's entry in the cost table.
    pub cost_entry: usize,
    /// The address, counted from the start of the workload's range.
    pub address: u64,
    pub size: u64,
    pub label: u32,
    /// The operation's phase, counted among those of all workloads.
    pub phase: u8,
    /// The size of a flag that is sent right behind the operation, or zero.
    pub flag_bytes: u8,
    /// Whether the operation is a copy that has tags and queues of its own.
    pub is_apart: bool,
    /// Whether its source has just sent to another target too.
    pub has_other_targets: bool,
    /// How much longer its fullest port takes than if its bytes were spread as evenly as its route says.
    pub imbalance: Picos,
}

/// Where some traffic goes.
pub struct Trip<'a> {
    pub from: EndpointId,
    pub to: EndpointId,
    /// Whether the payload travels from `to` back to `from`.
    pub reads: bool,
    pub route: Route,
    /// The members of the multicast group that the traffic is for, if it is for one.
    pub members: Option<&'a [EndpointId]>,
}

/// The use of one link by a trip.
#[derive(Clone, Copy)]
pub struct LinkUse {
    pub link: u32,
    pub place: Place,
    pub carries_payload: bool,
    pub cost: Cost,
    /// The share of the trip's bytes that each cable of the link has to do with.
    pub share: f32,
}

impl Trip<'_> {
    pub fn new(from: EndpointId, to: EndpointId, op: Op, route: Route) -> Self {
        Self { from, to, reads: op == Op::Read, route, members: None }
    }

    /// Lists the nodes whose memory the traffic accesses.
    #[inline]
    pub fn targets(&self) -> &[EndpointId] {
        self.members.unwrap_or(std::slice::from_ref(&self.to))
    }

    /// Calls `visit` for both directions of each cable on each path.
    #[inline]
    pub fn for_each_link(&self, routes: &Routes, entry: &CostEntry, mut visit: impl FnMut(LinkUse)) {
        let mut visit_hop = |path: &Path, hop: usize| {
            let hops = path.requests().len();
            let place = Place::of(hop, hops);
            for (link, is_request) in [(path.requests()[hop], true), (path.responses()[hops - 1 - hop], false)] {
                let cable = routes.links.get(link);
                let costs = entry.cable(cable.kind, place);
                let carries_payload = is_request != self.reads;
                let cost = if carries_payload { costs.payload } else { costs.reverse };
                visit(LinkUse { link, place, carries_payload, cost, share: path.share / cable.width as f32 });
            }
        };
        for path in &self.route.paths {
            match self.members {
                None => (0..path.requests().len()).for_each(|hop| visit_hop(path, hop)),
                Some(members) => {
                    // The first cable carries one copy for all the members.
                    visit_hop(path, 0);
                    for &member in members {
                        visit_hop(&routes.to_member(path, member), 1);
                    }
                }
            }
        }
    }
}

/// Returns the picoseconds for which a byte holds a node's memory, if that is slow enough to be the limit.
pub fn memory_cost(pod: &PodConfig) -> Option<f32> {
    let hardware = &pod.main().hardware;
    let is_slow = hardware.memory_bandwidth.0 < 2 * hardware.budget.node_rate.0;
    is_slow.then(|| hardware.memory_bandwidth.time_to_send(Bytes(1 << 20)).0 as f32 / (1 << 20) as f32)
}

/// Something that has happened to a transfer.
#[derive(Clone, Copy)]
pub enum Notice {
    /// There have been tags for all of the transfer.
    Issued { transfer: u32 },
    /// The transfer has crossed its links. Its delays count from `since`, which may be in the past.
    Delivered { transfer: u32, since: Time, response_wait: Picos },
}

/// The parts of a run that a [`Carrier`] reads.
pub struct Context<'c, 'a> {
    pub routes: &'c Routes<'a>,
    pub symmetry: &'c Symmetry,
    pub costs: &'c [CostEntry],
    pub transfers: &'c Pool<Transfer<'c>>,
    /// The picoseconds for which a byte holds a node's memory, if that is slow enough to be the limit.
    pub memory_cost: Option<f32>,
}

/// Moves the transfers of a run over its links.
///
/// Call `add` for each transfer that a node's drivers hand over together, and then `issue`. Call `step` at
/// `next_deadline`, until that moves on, and then `settle`. Each of these calls may leave `notices`. A node stops
/// issuing at each `Notice::Issued`, so that its driver can hand over more, and needs `issue` again.
pub trait Carrier {
    fn add(&mut self, now: Time, transfer: u32, context: &Context);

    fn issue(&mut self, now: Time, node: EndpointId, context: &Context);

    fn next_deadline(&self) -> Time;

    /// Handles one of the events that are due at `now`. Returns false if there is none.
    fn step(&mut self, now: Time, context: &Context) -> bool;

    /// Ends an instant, once all its events have been handled.
    fn settle(&mut self, now: Time, context: &Context);

    fn poll_notice(&mut self) -> Option<Notice>;

    fn method(&self) -> FlowMethod;
}
