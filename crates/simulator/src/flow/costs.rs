//! What the probes say of one class of operations.

use flitwise_base::topology::LinkClassId;
use flitwise_base::transaction::{Engine, Op, Operator};
use flitwise_base::units::Picos;
use flitwise_protocol::Usage;

/// The most links on a path: from a node to a leaf, a spine, another leaf and another node.
pub const MAX_PATH_LINKS: usize = 4;

/// What lies between a source and its target.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Path {
    pub switches: u8,
    /// The class of each link, from the source on. There is one more link than there are switches.
    pub links: [LinkClassId; MAX_PATH_LINKS],
}

impl Path {
    pub fn link_classes(&self) -> &[LinkClassId] {
        &self.links[..=usize::from(self.switches)]
    }
}

/// A class of operations that cost alike, and so share their probes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OperationClass {
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    /// The bytes of each operation that one stack carries.
    pub size: u64,
    pub path: Path,
    /// Whether the source has as many tags as the fabric allows, so that only the links limit it.
    pub has_all_tags: bool,
    /// Whether a source issues several of these operations side by side.
    pub is_concurrent: bool,
    /// Whether the operations go to a switch, for in-network compute.
    pub to_switch: bool,
}

/// What a class of operations costs the links. A cost is the picoseconds for which one byte of payload holds one link.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    /// The cost between one source and one target. With few tags, it is the tags that set this.
    pub pair: f32,
    /// The share of that time for which the link really transmits.
    pub utilisation: f32,
    /// The cost at a source that has several targets.
    pub fan_out: f32,
    /// The cost at a target that has several sources.
    pub fan_in: f32,
    /// The cost of the responses in the other direction: between two accelerators, and among several.
    pub response: [f32; 2],
    /// The cost that a flow has whatever its links, if that is no less than what they charge.
    pub min_cost: Option<f32>,
    /// How much longer a response takes from a target that is itself sending.
    pub response_wait: Picos,
    /// What the ports of saturated accelerators send.
    pub sample: UsageSample,
}

/// The bytes that ports sent in a probe, and the payload that those bytes carried.
#[derive(Clone, Copy, Default)]
pub struct UsageSample {
    pub usage: Usage,
    pub payload: u64,
}

/// The delays of an operation, counted from when its last byte has left its source.
#[derive(Clone, Copy, Default)]
pub struct Delays {
    /// The delay until the target's memory has carried the operation out.
    pub served: Picos,
    /// The delay until the source knows that.
    pub completed: Picos,
}

/// How much a source's tags let it have outstanding, in bytes.
#[derive(Clone, Copy, Default)]
pub struct TagWindow {
    /// The part that a round trip holds at the full rate.
    pub in_flight: f64,
    /// The rest, which can be issued and then wait in a queue.
    pub slack: f64,
    pub round_trip: Picos,
}
