//! One live run, at any fidelity. Every run of the program goes through [`Simulation`].

mod external;

use flitwise_base::transaction::{EndpointId, Operation};
use flitwise_base::units::Time;

use self::external::External;
pub use self::external::{Completion, OperationId, SubmitError};
use crate::pod::{Backend, Drivers, Outcome, PodModel, Setup};

/// The last instant that a simulation can reach: fifty days, a quarter of what `Time` holds.
pub const END_OF_TIME: Time = Time(50 * 86_400 * 1_000_000_000_000);

/// What can start a run: a [`PodModel`] at `flit` or `wire`, or a [`FlowModel`](crate::flow::FlowModel) at `flow`.
pub trait Model<'a> {
    /// Sets up a run at time zero. `drivers` has a list for each workload.
    fn start(self, setup: Setup<'a>, drivers: Drivers) -> Box<dyn Backend + 'a>;
}

impl<'a> Model<'a> for PodModel {
    fn start(self, setup: Setup<'a>, drivers: Drivers) -> Box<dyn Backend + 'a> {
        self.start_run(setup, drivers)
    }
}

/// A simulation in progress.
///
/// A run of the workloads alone is `Simulation::new(..).finish(..)`. To drive a run from outside:
///
/// 1. Make it with [`with_external`](Self::with_external).
/// 2. Call these as often as needed, in any order: [`submit`](Self::submit) to start operations,
///    [`run_until`](Self::run_until) to move time on, and [`poll_event`](Self::poll_event) to take the completions so
///    far. To react to a completion at the very instant at which it happens, run until
///    [`next_event`](Self::next_event) each time. Use one thread for that, because each call starts the others anew.
/// 3. Call [`finish`](Self::finish).
///
/// How a run is cut into calls of `run_until` never changes its outcome. Nor does time that passes with nothing to do
/// count as a stall: a run whose drivers are finished or stuck just pauses, and goes on when it is given an operation.
/// Only `finish` judges whether it has stalled.
pub struct Simulation<'a> {
    backend: Box<dyn Backend + 'a>,
    now: Time,
    external: Option<External>,
}

impl<'a> Simulation<'a> {
    /// Starts a simulation that takes no operations from outside. `drivers` has a list for each
    /// workload.
    pub fn new(model: impl Model<'a>, setup: Setup<'a>, drivers: Drivers) -> Self {
        assert_eq!(drivers.len(), setup.workloads.placements.len(), "every workload needs its drivers");
        Self { backend: model.start(setup, drivers), now: Time::ZERO, external: None }
    }

    /// Starts a simulation in which the operations from `submit` run beside those of the drivers.
    ///
    /// The submitted operations are the setup's last workload. They have its addresses and its phases, and the pod must
    /// have been sized for them as for any other workload. `drivers` has a list for each of the other workloads.
    pub fn with_external(model: impl Model<'a>, setup: Setup<'a>, mut drivers: Drivers) -> Self {
        let external = External::new(&setup.pod.wiring, setup.workloads);
        drivers.push(external.drivers());
        Self { external: Some(external), ..Self::new(model, setup, drivers) }
    }

    /// Returns the latest time that was given to `run_until`.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Returns the next instant at which anything happens, or `None` if nothing will until an operation is submitted.
    pub fn next_event(&mut self) -> Option<Time> {
        // A run that has paused first catches up with the present.
        self.backend.next_event().map(|next| next.max(self.now))
    }

    /// Gives `node` an operation, which starts at its `due` time or, if it has none, now.
    ///
    /// Each node takes its operations in the order of their start times, and then of their submission. The operation's
    /// `label` is ignored: its completion carries the id that is returned here.
    pub fn submit(&mut self, node: EndpointId, operation: Operation) -> Result<OperationId, SubmitError> {
        let external = self.external.as_mut().ok_or(SubmitError::NoExternalWorkload)?;
        let due = operation.due.unwrap_or(self.now);
        if !(self.now..=END_OF_TIME).contains(&due) {
            return Err(SubmitError::TimeOutOfRange);
        }
        let id = external.submit(node, due, operation)?;
        self.backend.wake_driver(node, external.workload(), due);
        Ok(id)
    }

    /// Handles every event up to and including the instant `time`, and no later one. An operation may then be submitted
    /// at `time`. A time in the past means now, and a time after [`END_OF_TIME`] means that.
    pub fn run_until(&mut self, time: Time) {
        self.now = time.clamp(self.now, END_OF_TIME);
        self.backend.run_until(self.now, &mut |_| {});
    }

    /// Returns the payload that has been delivered so far in each phase.
    pub(crate) fn payloads(&self) -> Vec<u64> {
        self.backend.payloads()
    }

    /// Takes the earliest completion of a submitted operation that has not been taken yet. Completions at one instant
    /// come in the order of their ids.
    pub fn poll_event(&mut self) -> Option<Completion> {
        self.external.as_mut()?.poll_completion()
    }

    /// Runs until every driver and every submitted operation is done, or the run stalls or is halted. `observe` is told
    /// from time to time how many bytes have been delivered.
    pub fn finish(mut self, observe: &mut dyn FnMut(u64)) -> Outcome {
        self.backend.run_until(Time::NEVER, observe);
        self.backend.finish()
    }
}
