//! The description of traffic that is the same from start to end, from which `flow` works out its rates.

use std::sync::Arc;

use super::{Driver, EndpointId, Op, Operation};
use crate::units::Picos;

/// A workload in which each sender issues one operation over and over, and waits for no other sender.
pub trait SteadyTraffic: Send + Sync {
    /// Returns the operation that is repeated. Its target and its address mean nothing.
    fn operation(&self) -> Operation;

    /// Returns the number of operations of each sender.
    fn count(&self) -> u64;

    fn pacing(&self) -> Pacing;

    fn is_sender(&self, accelerator: EndpointId) -> bool;

    /// Lists the nodes to which a sender sends, all equally often. The list is empty for a node that sends nothing.
    fn targets(&self, sender: EndpointId) -> Vec<EndpointId>;

    /// Returns a sample of the addresses that a sender uses at one target.
    fn addresses(&self, max_count: u64) -> Vec<u64>;

    /// Returns the distance from one address at a target to the next, or `None` if they are drawn at random.
    fn stride(&self) -> Option<u64>;

    /// Returns the time in which all the operations of a sender arrive, if they arrive at a set rate.
    fn arrival_time(&self, sender: EndpointId) -> Option<Picos>;

    /// Returns the numbers of accelerators and of memory nodes that the traffic is among.
    fn nodes(&self) -> [EndpointId; 2];

    /// Returns the same traffic among some of the accelerators and fewer memory nodes, which are all numbered anew
    /// from zero.
    fn among(&self, accelerators: &[EndpointId], memory_nodes: EndpointId) -> Arc<dyn SteadyTraffic>;

    /// Returns the same traffic with `count` operations of `size` bytes for each sender.
    fn with_operations(&self, count: u64, size: u64) -> Arc<dyn SteadyTraffic>;

    /// Returns the same traffic with all its operations due from the start.
    fn without_load(&self) -> Arc<dyn SteadyTraffic>;

    /// Makes one driver for each accelerator, in order.
    fn drivers(&self) -> Vec<Box<dyn Driver>>;
}

/// The limits that senders set on themselves. With none, only the fabric holds them back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pacing {
    /// Whether operations arrive at a set rate.
    pub has_load: bool,
    /// The most operations that a sender keeps in flight.
    pub max_outstanding: Option<u64>,
    /// The kind of fence that follows each batch of operations, and the number of operations in a batch.
    pub fence: Option<(Op, u64)>,
}
