//! What the probes say of one class of operations.

use flitwise_base::transaction::{Engine, Op, Operator};
use flitwise_base::units::Picos;
use flitwise_protocol::Usage;

use super::links::KindId;

/// The most links on a path: from a node to a leaf, a spine, another leaf and another node.
pub const MAX_PATH_LINKS: usize = 4;

/// What lies between a source and its target.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PathKinds {
    pub switches: u8,
    /// The kind of each link, from the source on. There is one more link than there are switches.
    pub links: [KindId; MAX_PATH_LINKS],
}

impl PathKinds {
    /// Returns a path whose links are all of one kind.
    pub fn uniform(switches: u8, kind: KindId) -> Self {
        let mut path = Self { switches, ..Self::default() };
        path.links[..=usize::from(switches)].fill(kind);
        path
    }

    /// Returns the path over links of these kinds, from the source on.
    pub fn over(kinds: &[KindId]) -> Self {
        let mut path = Self { switches: kinds.len() as u8 - 1, ..Self::default() };
        path.links[..kinds.len()].copy_from_slice(kinds);
        path
    }

    pub fn kinds(&self) -> &[KindId] {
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
    pub path: PathKinds,
    /// How many times its real tags the source has, as far as the fabric allows. With enough, only the links limit it.
    pub tag_factor: u32,
    /// Whether a source issues several of these operations side by side.
    pub is_concurrent: bool,
    /// Whether the operations go to a switch, for in-network compute.
    pub to_switch: bool,
    /// The number of targets that a source with several has, as far as that is known. The more there are, the less of
    /// its traffic a source can pack together.
    pub peers: u16,
}

/// The place of a link on the way from an operation's source to its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Source,
    Trunk,
    Target,
}

impl Place {
    /// Returns the place of the link that is `hop` links away from the source, on a path of `hops` links.
    #[inline]
    pub fn of(hop: usize, hops: usize) -> Self {
        match hop {
            0 => Self::Source,
            _ if hop + 1 == hops => Self::Target,
            _ => Self::Trunk,
        }
    }
}

/// What a class of operations costs the two directions of one cable. A cost is the picoseconds for which one byte of
/// payload holds the cable.
#[derive(Clone, Copy, Default)]
pub struct CableCosts {
    /// The direction in which the payload travels.
    pub payload: Cost,
    /// The other direction, which carries responses, or the requests of reads, and credits.
    pub reverse: Cost,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The cost while the cable serves one pair of nodes.
    pub alone: f32,
    /// The cost while it serves several, whose sources each have one target.
    pub shared: f32,
    /// The cost while it serves several, whose sources have other targets too.
    pub among_all: f32,
    /// The part of the cost for which the cable really transmits, and does not wait for credits or for its stack.
    pub on_wire: f32,
}

impl Cost {
    /// Returns a cost that does not depend on whom the cable serves.
    pub fn fixed(cost: f32, on_wire: f32) -> Self {
        Self { alone: cost, shared: cost, among_all: cost, on_wire }
    }

    #[inline]
    pub fn when(self, is_shared: bool, has_other_targets: bool) -> f32 {
        match (is_shared, has_other_targets) {
            (false, _) => self.alone,
            (true, false) => self.shared,
            (true, true) => self.among_all,
        }
    }
}

/// What a class of operations costs from end to end, on one path. Costs and bytes are those of one port.
#[derive(Clone, Copy, Default)]
pub struct PathCosts {
    /// The most that any link of the path charges one pair.
    pub links: f32,
    pub pair_limit: Option<PairLimit>,
    /// The bytes that the source's tags let it have outstanding.
    pub window: f64,
    /// How long a transaction holds its tag, unless it has to queue.
    pub tag_time: Picos,
    /// The bytes of one transaction.
    pub transaction: u64,
    /// How much longer a response takes from a target that is itself sending.
    pub response_wait: Picos,
    /// What the ports of saturated accelerators send.
    pub sample: UsageSample,
}

impl PathCosts {
    /// Returns the cost between one source and one target, if the source has enough tags.
    #[inline]
    pub fn pair(&self) -> f32 {
        self.pair_limit.map_or(self.links, |limit| limit.cost)
    }

    /// Returns how long so many bytes take on one port of an idle path, if they have their tags.
    #[inline]
    pub fn time_of_bytes(&self, bytes: f32) -> Picos {
        let at_limit = self.pair_limit.map_or(0.0, |limit| bytes * limit.cost - limit.burst.0 as f32);
        Picos((bytes * self.links).max(at_limit) as u64)
    }
}

/// A limit on one pair of nodes that none of its links explains, such as the window of a connection.
#[derive(Clone, Copy)]
pub struct PairLimit {
    pub cost: f32,
    /// How far a pair that has been idle can get ahead of that cost.
    pub burst: Picos,
    /// Whether what waits for the limit holds up its port's traffic for other targets.
    pub blocks_port: bool,
}

/// The bytes that ports sent in a probe, and the payload that those bytes carried.
#[derive(Clone, Copy, Default)]
pub struct UsageSample {
    pub usage: Usage,
    pub payload: u64,
}

/// The delays of an operation, beyond the time for which its bytes hold the links.
#[derive(Clone, Copy, Default)]
pub struct Delays {
    /// The delay until the target's memory has carried the operation out.
    pub served: Picos,
    /// The delay until the source knows that.
    pub completed: Picos,
}
