//! What a rank does in a pass, as a list of operations. A graph is written from these lists, and an estimate adds them
//! up.

use std::collections::BTreeMap;

use super::kernels::Compute;
use crate::graph::CallSpec;
use crate::job::Purpose;

/// A group that a rank communicates in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Communicator {
    Tensor,
    Context,
    Dispatch,
    Combine,
    /// The ranks that hold the same weights outside the routed experts. In DualPipe a rank has two such groups, and
    /// `is_late` says which: that for a chunk in the second half of the model.
    DenseReplicas {
        is_late: bool,
    },
    /// The ranks that hold the same routed experts.
    ExpertReplicas {
        is_late: bool,
    },
    CacheTransfer,
    To(Link),
    From(Link),
}

/// One kind of message between this stage and another. They are sent and received in the order of their passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub stage: u32,
    pub is_backward: bool,
    /// Whether the micro-batches have entered the pipeline at its last stage, as half of DualPipe's do.
    pub is_mirrored: bool,
}

impl Communicator {
    pub fn purpose(self) -> Purpose {
        match self {
            Self::Tensor => Purpose::Tensor,
            Self::Context => Purpose::Context,
            Self::Dispatch | Self::Combine => Purpose::Expert,
            Self::DenseReplicas { .. } | Self::ExpertReplicas { .. } => Purpose::Data,
            Self::CacheTransfer => Purpose::CacheTransfer,
            Self::To(_) | Self::From(_) => Purpose::Pipeline,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub communicator: Communicator,
    pub spec: CallSpec,
    /// The picoseconds that a closed form gives the call.
    pub estimate: f64,
}

/// Each operation waits for the one before it, unless its description says otherwise.
#[derive(Clone)]
pub enum Operation {
    Compute(Compute),
    Call(Call),
    /// A call and some compute, which start together.
    Beside(Call, Compute),
    /// A dispatch or a combine. If another pass runs beside this one, that computes meanwhile.
    Exchange(Call),
    /// A call that only the end of the step waits for.
    Background(Call),
    /// Calls that nothing waits for until the matching `Await`. The two match in order.
    Prefetch(Vec<Call>),
    Await,
    /// Waits for all the calls in the background.
    Join,
}

#[derive(Clone, Default)]
pub struct Operations(pub Vec<Operation>);

impl Operations {
    /// Adds an operation. Compute that follows compute becomes one operation with it.
    pub fn push(&mut self, operation: Operation) {
        match (self.0.last_mut(), operation) {
            (_, Operation::Compute(added)) if added.time <= 0.0 => {}
            (Some(Operation::Compute(last)), Operation::Compute(added)) => *last = *last + added,
            (_, operation) => self.0.push(operation),
        }
    }

    pub fn compute(&mut self, compute: Compute) {
        self.push(Operation::Compute(compute));
    }

    pub fn append(&mut self, other: &Self) {
        for operation in &other.0 {
            self.push(operation.clone());
        }
    }

    /// Adds some compute and a call, if there is one, in either order. Up to `hidden` picoseconds of them overlap.
    pub fn overlap(&mut self, call: Option<Call>, compute: Compute, hidden: f64, order: Order) {
        let Some(call) = call else { return self.compute(compute) };
        let share = if compute.time > 0.0 { (hidden / compute.time).min(1.0) } else { 0.0 };
        let together = if share > 0.0 { Operation::Beside(call, compute * share) } else { Operation::Call(call) };
        let alone = Operation::Compute(compute * (1.0 - share));
        for operation in if order == Order::CallFirst { [together, alone] } else { [alone, together] } {
            self.push(operation);
        }
    }

    /// Joins passes that run one after another in a turn, which first receives for them all and sends only at its end.
    pub fn in_one_turn(passes: [&Self; 2]) -> Self {
        let mut operations = [&passes[0].0[..], &passes[1].0[..]].concat();
        operations.sort_by_key(|operation| match operation {
            Operation::Call(Call { communicator: Communicator::From(_), .. }) => 0,
            Operation::Background(Call { communicator: Communicator::To(_), .. }) => 2,
            _ => 1,
        });
        Self(operations)
    }

    /// Returns the same operations with compute that takes `factor` times as long.
    pub fn slowed(&self, factor: f64) -> Self {
        let slow = |operation: &Operation| match *operation {
            Operation::Compute(compute) => Operation::Compute(compute * factor),
            Operation::Beside(call, compute) => Operation::Beside(call, compute * factor),
            _ => operation.clone(),
        };
        Self(self.0.iter().map(slow).collect())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    CallFirst,
    ComputeFirst,
}

/// Something that follows operations through time. An `Instant` is a point in a rank's work that others can wait for.
pub trait Follower {
    type Instant: Clone;

    fn compute(&mut self, compute: Compute, after: &Self::Instant) -> Self::Instant;

    fn call(&mut self, call: Call, after: &Self::Instant) -> Self::Instant;

    fn later(&self, one: &Self::Instant, other: &Self::Instant) -> Self::Instant;
}

/// Takes a [`Follower`] through the operations of one rank, and so defines what each of them waits for.
pub struct Walk<F: Follower> {
    pub follower: F,
    /// The end of the latest operation.
    pub now: F::Instant,
    /// The end of each group's latest call in the background. A group runs its collectives in order.
    background: BTreeMap<Communicator, F::Instant>,
    /// The ends of the prefetches that have not been awaited, for each of two passes that run side by side.
    prefetches: [Vec<F::Instant>; 2],
}

impl<F: Follower> Walk<F> {
    pub fn new(follower: F, start: F::Instant) -> Self {
        Self { follower, now: start, background: BTreeMap::new(), prefetches: [Vec::new(), Vec::new()] }
    }

    pub fn run(&mut self, operations: &[Operation]) {
        self.run_in_lane(operations, 0);
    }

    /// Runs two passes side by side. Whenever one of them starts an exchange, the other computes up to its next.
    pub fn run_together(&mut self, passes: [&[Operation]; 2]) {
        let is_exchange = |operation: &Operation| matches!(operation, Operation::Exchange(_));
        let mut stretches = passes.map(|operations| operations.split_inclusive(is_exchange));
        let mut exchanges = [self.now.clone(), self.now.clone()];
        let mut goes_on = true;
        while std::mem::take(&mut goes_on) {
            for lane in 0..2 {
                let Some(stretch) = stretches[lane].next() else { continue };
                goes_on = true;
                self.now = self.follower.later(&self.now, &exchanges[lane]);
                if let [computing @ .., Operation::Exchange(call)] = stretch {
                    self.run_in_lane(computing, lane);
                    exchanges[lane] = self.follower.call(*call, &self.now);
                } else {
                    self.run_in_lane(stretch, lane);
                }
            }
        }
        for exchange in &exchanges {
            self.now = self.follower.later(&self.now, exchange);
        }
    }

    fn run_in_lane(&mut self, operations: &[Operation], lane: usize) {
        let Self { follower, now, background, prefetches } = self;
        for operation in operations {
            match operation {
                Operation::Compute(compute) => *now = follower.compute(*compute, now),
                Operation::Call(call) | Operation::Exchange(call) => *now = follower.call(*call, now),
                Operation::Beside(call, compute) => {
                    let called = follower.call(*call, now);
                    let computed = follower.compute(*compute, now);
                    *now = follower.later(&called, &computed);
                }
                Operation::Background(call) => {
                    let called = follower.call(*call, now);
                    // Nothing on this rank needs a send to have ended.
                    if !matches!(call.communicator, Communicator::To(_)) {
                        background.insert(call.communicator, called);
                    }
                }
                Operation::Prefetch(calls) => {
                    let mut fetched = now.clone();
                    for call in calls {
                        let called = follower.call(*call, now);
                        fetched = follower.later(&fetched, &called);
                    }
                    prefetches[lane].push(fetched);
                }
                Operation::Await => *now = follower.later(now, &prefetches[lane].remove(0)),
                Operation::Join => {
                    for called in background.values() {
                        *now = follower.later(now, called);
                    }
                }
            }
        }
    }
}
