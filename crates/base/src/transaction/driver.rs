//! The interface between a workload, which knows no fabric, and an accelerator, which knows no workload.

use std::ops::Range;

use super::{Access, Data, EndpointId, Engine, Op, Operator, Status};
use crate::units::Time;

/// What a workload asks an accelerator to do, of any size. The accelerator segments it into transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    pub target: EndpointId,
    /// The address at the target, counted from the start of the workload's range.
    pub address: u64,
    pub size: u64,
    /// The time from which the operation's latency counts. With `None` it counts from when the accelerator can issue
    /// it.
    pub due: Option<Time>,
    /// The phase of the workload whose statistics the operation counts towards.
    pub phase: u8,
    /// A number of the driver's choice, by which the accelerator names the operation in its calls to that driver.
    pub label: u32,
    /// Whether nobody waits for the operation before the next fence, so that a fabric with posted writes need not
    /// confirm it until then.
    pub posted: bool,
    /// Whether the operation must not take effect before its driver's previous one, which has the same target. Only
    /// `flit` and `wire` honour this.
    pub follows: bool,
    /// The size of a flag that the driver will write right after the operation's bytes, as soon as the flag cannot
    /// overtake them; or zero. See [`Issued::WithFlag`].
    pub flag_bytes: u8,
    /// Whether the operation keeps to the ports that [`Network::keep_nearest_ports`] leaves of those to its target.
    /// It must not be set where all traffic to a target keeps to one port, since that order would then be lost.
    ///
    /// [`Network::keep_nearest_ports`]: crate::topology::Network::keep_nearest_ports
    pub uses_nearest_ports: bool,
    /// Whether the operation is one of many that flow one way along a chain or a tree, whose nodes pass each on as it
    /// comes. Only `flow` needs to know.
    pub is_relayed: bool,
}

/// What a driver learns of an operation once all of its transactions have been issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issued {
    /// A later write of the same engine to the same target could overtake the operation.
    Unordered,
    /// No such write can overtake the operation.
    Ordered,
    /// The operation is ordered, and `flow` has sent its flag with it. The driver must not write that flag itself.
    WithFlag,
}

impl Operation {
    /// Makes an operation of the first phase, which is due as soon as the accelerator can issue it.
    #[inline(always)]
    pub fn new(op: Op, engine: Engine, target: EndpointId, address: u64, size: u64) -> Self {
        Self {
            op,
            operator: Operator::default(),
            engine,
            target,
            address,
            size,
            due: None,
            phase: 0,
            label: 0,
            posted: false,
            follows: false,
            flag_bytes: 0,
            uses_nearest_ports: false,
            is_relayed: false,
        }
    }

    /// Makes an `Op::Fence` or an `Op::Quiet`. Its driver is not polled again until it has completed.
    pub fn fence(op: Op, engine: Engine, phase: u8) -> Self {
        debug_assert!(op.is_fence());
        Self { phase, ..Self::new(op, engine, 0, 0, 0) }
    }
}

/// What an accelerator must know of a driver from the start. [`Driver`] says which calls each of these brings about.
#[derive(Clone, Copy, Debug, Default)]
pub struct DriverCapabilities {
    pub issue: IssueMode,
    /// Whether the driver has fences or operations that follow others, or needs to know which operations are ordered.
    pub fences: bool,
    pub role: MemoryRole,
    /// Whether the driver never waits for the completion of a flag or of an ordered write. `flow` may then report such
    /// a completion early, which saves an event.
    pub ignores_write_completions: bool,
}

/// How the operations of one driver share its accelerator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IssueMode {
    /// The driver is polled only once its previous operation has been issued completely.
    #[default]
    OneByOne,
    /// The driver is polled whenever it is due, and its operations take turns, one transaction each.
    Concurrent,
    /// The driver is polled whenever it is due, and its operations are issued in order. The copy engine has a queue of
    /// its own, and runs beside the cores.
    Queued,
}

/// The part that a driver takes in other accelerators' accesses to its workload's range of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryRole {
    /// The driver is not told of them.
    #[default]
    None,
    /// The driver is told of each access, but the accelerator carries it out.
    Watcher,
    /// The driver holds the contents of the memory. It carries out each access, and supplies and receives the data of
    /// its own operations.
    Owner,
}

/// A notification from one accelerator's driver to the same workload's driver on another. It does not cross the fabric:
/// it takes a fixed delay and no bandwidth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub to: EndpointId,
    /// A number whose meaning is up to the workload.
    pub number: u32,
}

/// One accelerator's part in a workload. A driver makes its operations on demand, so it needs no more memory for a
/// longer run.
///
/// # Calling order
///
/// `capabilities` is called once, before anything else. From then on the accelerator asks `next_deadline`, and calls
/// `poll` once that time has come. It asks again after each `poll`, `on_completed`, `on_served` and `on_signal`, so
/// `next_deadline` may change in any of them, and in `on_issued`. The `now` of successive calls never decreases.
///
/// Each operation that `poll` returns then brings about these calls, in this order:
///
/// | Call | When | In which modes |
/// |---|---|---|
/// | `operands` | Each transaction that sends data is issued | `MemoryRole::Owner`, at `flit` and `wire` |
/// | `on_issued` | The last transaction has been issued | `IssueMode::Concurrent` and `IssueMode::Queued` |
/// | `on_data` | Each transaction that returns data has succeeded | `MemoryRole::Owner`, at `flit` and `wire` |
/// | `on_completed` | Every transaction has ended | All |
///
/// The calls for different transactions overlap, so `on_data` for an early one can come before `operands` for a late
/// one. A fence gets only `on_completed`, and so does an operation that fails because the one that it `follows` has
/// failed. At `flit` and `wire`, the message of an `Op::WriteImmediate` is issued separately, so `on_issued` comes
/// twice.
///
/// - With `IssueMode::OneByOne`, `poll` is not called while an earlier operation has transactions left to issue. A
///   driver with `MemoryRole::Owner` must have one of the other two modes.
/// - With `fences`, `poll` is not called between a fence and its `on_completed`. Without `fences`, the driver must
///   return no fence and no operation that `follows`, and the `how` of `on_issued` means nothing.
/// - With `ignores_write_completions`, `flow` calls `on_completed` for a flag or an ordered write as soon as it has
///   left its source.
///
/// For each access from another accelerator, a `MemoryRole::Owner` gets `serve` and then `on_served`, and a
/// `MemoryRole::Watcher` gets only `on_served`. An access is a transaction at `flit` and `wire`. At `flow` it is a
/// whole operation, and `serve` is never called. `on_signal` can come at any time.
///
/// The run ends once `is_exhausted` holds for every driver and every operation has completed, or when it stalls. Then
/// `ended_at` is asked. At `flit` and `wire`, `halt` is then called if the fabric is to drain, and the other calls can
/// go on while it does. `waits_for` comes last.
pub trait Driver: Send {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities::default()
    }

    /// Returns when `poll` should next be called, or `Time::NEVER` while the driver waits for one of the `on_` calls.
    fn next_deadline(&self) -> Time;

    /// Returns the next operation. It is called only at or after `next_deadline`, and again at once if it returns
    /// `None` and `next_deadline` has not moved on.
    fn poll(&mut self, now: Time) -> Option<Operation>;

    /// Returns whether the driver has handed out all of its operations.
    fn is_exhausted(&self) -> bool;

    /// Returns when the driver finished any work of its own, such as compute after its last operation.
    fn ended_at(&self) -> Time {
        Time::ZERO
    }

    /// Returns whether the driver does nothing but poll memory for a change, which does not count as progress. Only a
    /// `MemoryRole::Owner` may say so.
    fn is_spinning(&self) -> bool {
        false
    }

    /// Tells the driver that the run is over, so that it starts nothing new.
    fn halt(&mut self) {}

    /// Tells the driver that the last transaction of an operation has been issued.
    fn on_issued(&mut self, _now: Time, _label: u32, _how: Issued) {}

    /// Tells the driver that every transaction of an operation has ended. The status is that of the first to fail.
    fn on_completed(&mut self, _now: Time, _label: u32, _status: Status, _signals: &mut Vec<Signal>) {}

    /// Tells the driver that another accelerator's access to these bytes of its memory has been carried out.
    fn on_served(&mut self, _now: Time, _op: Op, _bytes: Range<u64>, _signals: &mut Vec<Signal>) {}

    /// Carries out another accelerator's transaction, and returns the data of its response.
    fn serve(&mut self, _access: &Access, _operands: &[u8]) -> Result<Data, Status> {
        Err(Status::DecodeError)
    }

    /// Returns the data that one transaction of an operation sends.
    fn operands(&mut self, _label: u32, _access: &Access) -> Data {
        None
    }

    /// Gives the driver the data that an operation's transaction to `address` has returned.
    fn on_data(&mut self, _label: u32, _address: u64, _data: &[u8]) {}

    /// Tells the driver that a [`Signal`] has arrived.
    fn on_signal(&mut self, _now: Time, _number: u32) {}

    /// Lists the operations that the driver has not issued, because it reused the result of like ones, each with how
    /// often it would have been issued. Only `flow` asks, once the run has ended, and counts them in its totals.
    fn reused_operations(&self) -> Vec<(Operation, u64)> {
        Vec::new()
    }

    /// Describes what the driver's remaining operations wait for, to explain a stalled run.
    fn waits_for(&self) -> Option<String> {
        None
    }
}

/// The driver of a node that issues nothing, and only answers requests.
pub struct Idle;

impl Driver for Idle {
    fn next_deadline(&self) -> Time {
        Time::NEVER
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        None
    }

    fn is_exhausted(&self) -> bool {
        true
    }
}
