//! Operations that are submitted from outside. They reach the simulator through one more driver on each node.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, IssueMode, Op, Operation, Signal, Status};
use flitwise_base::units::Time;

use crate::pod::{Wiring, WorkloadLayout};

/// Identifies a submitted operation. Ids count up from zero in the order of submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(pub u32);

/// The end of a submitted operation, as its source sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: OperationId,
    /// The node that the operation was submitted to.
    pub node: EndpointId,
    pub at: Time,
    pub status: Status,
}

/// Why an operation was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubmitError {
    NoExternalWorkload,
    TimeOutOfRange,
    NoSuchNode,
    Unreachable,
    AddressOutOfRange,
    NoSuchPhase,
    Unsupported,
    TooManyOperations,
}

impl fmt::Display for SubmitError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoExternalWorkload => "this simulation takes no operations from outside",
            Self::TimeOutOfRange => "the operation is due in the past, or after the end of simulated time",
            Self::NoSuchNode => "the pod has no such source or target",
            Self::Unreachable => "no path leads from the source to the target",
            Self::AddressOutOfRange => "the operation is empty, or reaches beyond its workload's addresses",
            Self::NoSuchPhase => "the operation's workload has no such phase",
            Self::Unsupported => "a flush, or an operation with `follows` or `flag`, cannot be submitted; use a fence",
            Self::TooManyOperations => "every id for an operation has been used",
        })
    }
}

impl std::error::Error for SubmitError {}

/// The operations that one node has not taken yet, in the order in which it takes them.
type SubmissionQueue = BTreeMap<(Time, OperationId), Operation>;

/// The completions that have not been polled. They are sorted, since threads add them in no fixed order.
type CompletionQueue = BTreeMap<(Time, OperationId), Completion>;

/// The caller's side of the workload that is fed from outside.
pub struct External {
    /// The index of the workload, which is the layout's last.
    workload: usize,
    address_limit: u64,
    phases: usize,
    /// Whether the workload uses in-network compute, for which a node addresses itself.
    has_groups: bool,
    wiring: Arc<Wiring>,
    next_id: u32,
    /// The queue of each node.
    submissions: Vec<Arc<Mutex<SubmissionQueue>>>,
    completions: Arc<Mutex<CompletionQueue>>,
}

impl External {
    pub fn new(wiring: &Arc<Wiring>, layout: &WorkloadLayout) -> Self {
        let placement = layout.placements.last().expect("the layout has a workload for the submitted operations");
        Self {
            workload: layout.placements.len() - 1,
            address_limit: placement.addresses.end - placement.addresses.start,
            phases: layout.phases - usize::from(placement.first_phase),
            has_groups: placement.groups.is_some(),
            wiring: Arc::clone(wiring),
            next_id: 0,
            submissions: (0..wiring.nodes()).map(|_| Arc::default()).collect(),
            completions: Arc::default(),
        }
    }

    pub fn workload(&self) -> usize {
        self.workload
    }

    /// Returns the workload's driver for each node.
    pub fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let driver = |(node, submissions)| {
            let submissions = Arc::clone(submissions);
            Box::new(ExternalDriver { node, submissions, completions: Arc::clone(&self.completions) }) as _
        };
        (0..).zip(&self.submissions).map(driver).collect()
    }

    /// Checks an operation, and queues it for the driver of `node`.
    pub fn submit(&mut self, node: EndpointId, due: Time, operation: Operation) -> Result<OperationId, SubmitError> {
        self.check(node, &operation)?;
        let id = OperationId(self.next_id);
        self.next_id = self.next_id.checked_add(1).ok_or(SubmitError::TooManyOperations)?;
        let operation = Operation { due: Some(due), label: id.0, ..operation };
        lock(&self.submissions[node as usize]).insert((due, id), operation);
        Ok(id)
    }

    fn check(&self, node: EndpointId, operation: &Operation) -> Result<(), SubmitError> {
        if node >= self.wiring.nodes() || operation.target >= self.wiring.nodes() {
            return Err(SubmitError::NoSuchNode);
        }
        if usize::from(operation.phase) >= self.phases {
            return Err(SubmitError::NoSuchPhase);
        }
        // Only some fidelities know what `follows` and `flag_bytes` mean.
        if operation.op == Op::Flush || operation.follows || operation.flag_bytes > 0 {
            return Err(SubmitError::Unsupported);
        }
        if operation.op.is_fence() {
            return Ok(());
        }
        let is_reachable =
            if operation.target == node { self.has_groups } else { self.wiring.reaches(node, operation.target) };
        if !is_reachable {
            return Err(SubmitError::Unreachable);
        }
        let end = operation.address.checked_add(operation.size);
        if operation.size == 0 || end.is_none_or(|end| end > self.address_limit) {
            return Err(SubmitError::AddressOutOfRange);
        }
        Ok(())
    }

    pub fn poll_completion(&mut self) -> Option<Completion> {
        lock(&self.completions).pop_first().map(|(_, completion)| completion)
    }
}

/// The simulator's side of the workload that is fed from outside, on one node.
struct ExternalDriver {
    node: EndpointId,
    submissions: Arc<Mutex<SubmissionQueue>>,
    completions: Arc<Mutex<CompletionQueue>>,
}

impl Driver for ExternalDriver {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { issue: IssueMode::Queued, fences: true, ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        lock(&self.submissions).first_key_value().map_or(Time::NEVER, |(&(due, _), _)| due)
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        lock(&self.submissions).pop_first().map(|(_, operation)| operation)
    }

    fn is_exhausted(&self) -> bool {
        lock(&self.submissions).is_empty()
    }

    fn on_completed(&mut self, now: Time, label: u32, status: Status, _signals: &mut Vec<Signal>) {
        let id = OperationId(label);
        lock(&self.completions).insert((now, id), Completion { id, node: self.node, at: now, status });
    }
}

/// Ignores poisoning, because a panic on another thread reaches the caller anyway.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
