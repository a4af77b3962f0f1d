//! The stream of equal operations that each sender of synthetic traffic issues: its targets and its addresses.

use flitwise_base::config::{Choice, choices};
use flitwise_base::transaction::{EndpointId, Engine, Op, Operator};
use flitwise_base::units::Bytes;

use crate::platform::WorkloadNodes;

/// Who sends to whom, among N accelerators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Accelerator 0 sends to accelerator 1.
    Pair,
    /// Each accelerator i sends to (i + N/2) mod N.
    Permutation,
    /// Each operation goes to a random peer.
    Uniform,
    /// All the others send to accelerator 0.
    Incast,
    /// Each accelerator i sends to i + 1, i + 2 and so on, in turn.
    AllToAll,
}

choices!(Pattern {
    Pair = "pair",
    Permutation = "permutation",
    Uniform = "uniform",
    Incast = "incast",
    AllToAll = "all-to-all",
});

/// The nodes that a pattern sends to. Among M memory nodes, `Pair` and `Incast` take the first, and in `Permutation`
/// accelerator i takes number i mod M.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    Accelerators,
    Memory,
}

choices!(Targets { Accelerators = "accelerators", Memory = "memory" });

/// The fence that ends a batch of writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// The sender waits until all the writes are done.
    Quiet,
    /// The sender waits only for the writes that a later write to the same target could overtake.
    Order,
}

choices!(Fence { Quiet = "quiet", Order = "order" });

#[derive(Clone, Copy, Debug)]
pub struct Fencing {
    pub fence: Fence,
    /// The number of operations before each fence.
    pub batch: u64,
}

/// The operations of each sender.
#[derive(Clone, Copy, Debug)]
pub struct OperationStream {
    pub context: WorkloadNodes,
    pub pattern: Pattern,
    pub targets: Targets,
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    pub size: Bytes,
    pub count: u64,
    pub first_address: u64,
    pub stride: u64,
    /// The number of addresses, one stride apart, from which each operation draws its own. Without it, addresses
    /// follow one another.
    pub random_addresses: Option<u64>,
    pub max_outstanding: Option<u64>,
    pub fencing: Option<Fencing>,
}

impl OperationStream {
    /// Returns the end of the stream's addresses.
    pub fn extent(&self) -> u64 {
        self.first_address + (self.random_addresses.unwrap_or(self.count) - 1) * self.stride + self.size.0
    }

    /// Returns the number of nodes that one sender can send to.
    pub fn peers(&self) -> EndpointId {
        match self.targets {
            Targets::Accelerators => self.context.accelerators - 1,
            Targets::Memory => self.context.memory_nodes,
        }
    }

    pub fn is_sender(&self, id: EndpointId) -> bool {
        match self.pattern {
            Pattern::Pair => id == 0,
            Pattern::Incast => id != 0 || self.targets == Targets::Memory,
            Pattern::Permutation | Pattern::Uniform | Pattern::AllToAll => true,
        }
    }

    /// Lists the nodes that an accelerator sends to.
    pub fn targets_of(&self, id: EndpointId) -> impl Iterator<Item = EndpointId> {
        let peers_used = match self.pattern {
            _ if !self.is_sender(id) => 0,
            Pattern::Uniform => self.peers(),
            Pattern::AllToAll => self.count.min(self.peers().into()) as EndpointId,
            Pattern::Pair | Pattern::Permutation | Pattern::Incast => 1,
        };
        (0..peers_used).map(move |peer_index| self.target(id, peer_index))
    }

    /// Returns a target of the sender `id`. `peer_index` selects among its peers, in the patterns that have several.
    #[inline(always)]
    pub fn target(&self, id: EndpointId, peer_index: EndpointId) -> EndpointId {
        let accelerators = self.context.accelerators;
        match self.targets {
            Targets::Accelerators => {
                let distance = match self.pattern {
                    Pattern::Pair => 1,
                    Pattern::Permutation => accelerators / 2,
                    Pattern::Incast => accelerators - id,
                    Pattern::Uniform | Pattern::AllToAll => 1 + peer_index,
                };
                // Neither term is above the number of accelerators, so a subtraction does the work of a division.
                (id + distance).checked_sub(accelerators).unwrap_or(id + distance)
            }
            Targets::Memory => {
                let memory_node = match self.pattern {
                    Pattern::Pair | Pattern::Incast => 0,
                    Pattern::Permutation => id,
                    Pattern::Uniform | Pattern::AllToAll => id + peer_index,
                };
                accelerators + memory_node % self.context.memory_nodes
            }
        }
    }

    /// Describes the stream for the heading of a report. `load` is the offered load of an open loop.
    pub fn describe(&self, load: Option<f64>) -> String {
        let Self { size, count, .. } = *self;
        let pattern = self.pattern.name();
        let targets = if self.targets == Targets::Memory { " to memory nodes" } else { "" };
        let op = match self.op {
            Op::Atomic => format!("atomic {}", self.operator.name()),
            Op::AtomicNoReturn => format!("atomic {} without return", self.operator.name()),
            Op::WriteImmediate => "write with immediate".into(),
            op => Choice::name(op).into(),
        };
        let engine = match self.engine {
            Engine::Cores => "cores",
            Engine::Copy => "copy engine",
            Engine::Control => "control engine",
            Engine::Management => "management engine",
        };
        let mut line = format!("{pattern} traffic{targets}: {count} x {size} {op} from each sender's {engine}");
        match self.random_addresses {
            Some(1) => line += ", to one address",
            Some(addresses) => line += &format!(", among {addresses} addresses"),
            None => {}
        }
        if let Some(load) = load {
            line += &format!(", at load {load}");
        }
        if let Some(Fencing { fence, batch }) = self.fencing {
            let fence = if fence == Fence::Quiet { "a quiet" } else { "an ordering fence" };
            line += &format!(", with {fence} after every {batch} operations");
        }
        line
    }
}
