//! The records that a run at `flow` keeps: its settings, its streams and its transfers.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use flitwise_base::transaction::{Driver, DriverCapabilities, ENGINES, EndpointId, Operation};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::Segmentation;

use crate::flow::routes::Route;
use crate::ordering::{FenceTracker, Tracked};
use crate::pod::{Placement, PodConfig, Setup, Wiring};

/// What a run takes from its setup.
pub struct RunConfig<'a> {
    pub wiring: &'a Wiring,
    pub workloads: &'a [Placement],
    pub phases: usize,
    pub segmentation: &'a [Segmentation; ENGINES],
    pub ports_per_stack: usize,
    pod: &'a PodConfig,
    pub signal_delay: Picos,
    pub halt: &'a AtomicBool,
}

impl<'a> RunConfig<'a> {
    /// Returns the most bytes that all the nodes' ports can have sent by `end`.
    pub fn capacity(&self, end: Time) -> u64 {
        let mut bytes = 0u64;
        for (port, links) in self.pod.links_of(0..self.wiring.nodes()) {
            let of_one_link = port.capabilities.coding.rate.bytes_in(end.since_start());
            bytes = bytes.saturating_add(of_one_link.0.saturating_mul(links as u64));
        }
        bytes
    }

    pub fn new(Setup { pod, workloads, options, .. }: Setup<'a>) -> Self {
        Self {
            wiring: &pod.wiring,
            workloads: &workloads.placements,
            phases: workloads.phases,
            segmentation: &pod.main().capabilities.segmentation,
            ports_per_stack: pod.main().capabilities.ports_per_stack,
            pod,
            signal_delay: workloads.signal_delay.unwrap_or_default(),
            halt: &options.halt,
        }
    }

    /// Returns the index of the stream of one workload on one node.
    #[inline]
    pub fn stream_of(&self, node: EndpointId, workload: usize) -> u32 {
        (usize::from(node) * self.workloads.len() + workload) as u32
    }

    /// Returns the members of the multicast group that an operation is for, if it is for one.
    #[inline]
    pub fn group_members(&self, workload: usize, route: &Route, address: u64) -> Option<&'a [EndpointId]> {
        if route.from != route.to {
            return None;
        }
        let (members, _) = self.workloads[workload].groups.as_ref()?.at(route.from, address);
        Some(members)
    }
}

/// Each stream has two source queues: the first for its writes, and the second for its reads.
pub const QUEUES_PER_STREAM: usize = 2;

#[inline]
pub fn queue_of(stream: u32, is_read: bool) -> usize {
    QUEUES_PER_STREAM * stream as usize + usize::from(is_read)
}

/// One workload on one node.
pub struct Stream {
    pub driver: Box<dyn Driver>,
    pub capabilities: DriverCapabilities,
    pub node: EndpointId,
    pub workload: usize,
    /// The times when the stream's `Poll` and `Drain` events are due. Such events at other times are stale.
    pub poll_at: Time,
    pub drain_at: Time,
    /// Whether the stream has ever read. Until then, its queue of reads is not looked at.
    pub has_read: bool,
    /// Whether the driver waits until its earlier operations have been issued.
    pub is_blocked: bool,
    pub tracker: FenceTracker,
    /// The fence that the driver waits for. Its phase is counted among those of all workloads.
    pub fence: Option<Operation>,
    pub last_completion: Time,
    pub has_sent: bool,
}

impl Stream {
    pub fn new(driver: Box<dyn Driver>, node: EndpointId, workload: usize) -> Self {
        Self {
            capabilities: driver.capabilities(),
            driver,
            node,
            workload,
            poll_at: Time::NEVER,
            drain_at: Time::NEVER,
            has_read: false,
            is_blocked: false,
            tracker: FenceTracker::default(),
            fence: None,
            last_completion: Time::ZERO,
            has_sent: false,
        }
    }

    /// Returns the queues that the stream has used, given its own index.
    #[inline]
    pub fn queues(&self, index: u32) -> Range<usize> {
        queue_of(index, false)..queue_of(index, self.has_read) + 1
    }
}

/// An operation that has been taken from its driver and is outstanding.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub stream: u32,
    pub tracked: Tracked,
    pub route: Route,
    /// The index of the operation's entry in the cost table.
    pub cost_entry: usize,
    pub address: u64,
    pub size: u64,
    pub label: u32,
    /// The operation's phase, counted among those of all workloads.
    pub phase: u8,
    /// The size of a flag that is sent right behind the operation, or zero.
    pub flag_bytes: u8,
}
