//! The state of an accelerator that does not depend on its fabric's types.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::support::text::counted;
use flitwise_base::transaction::{Driver, EndpointId};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::PortManagement;

use crate::engine::Progress;
use crate::pod::audit::Audit;
use crate::pod::checker::{Checker, CheckerConfig};
use crate::pod::endpoint::completer::{Completer, CompleterConfig};
use crate::pod::endpoint::originator::{Originator, OriginatorConfig};
use crate::pod::endpoint::pipeline::{Pipeline, PipelineConfig};
use crate::pod::endpoint::recovery::{RecoveryConfig, RecoveryManager};
use crate::pod::endpoint::watchdog::Watchdog;
use crate::pod::observe::capture::PortCapture;
use crate::pod::observe::meter::Meter;
use crate::pod::observe::observer::EndpointObserver;
use crate::pod::observe::telemetry::{PodTelemetry, PortTelemetry};
use crate::pod::wiring::{FarEnd, PortAddress, Wiring};

pub struct EndpointConfig {
    pub id: EndpointId,
    pub wiring: Arc<Wiring>,
    /// The time that a driver's signal takes to reach another accelerator.
    pub signal_delay: Picos,
    pub ports_per_stack: usize,
    /// The pipeline of each stack.
    pub pipelines: Vec<PipelineConfig>,
    pub originator: OriginatorConfig,
    pub completer: CompleterConfig,
    pub checker: CheckerConfig,
    /// The accelerator's fault handling, in a run in which transactions can be lost.
    pub recovery: Option<RecoveryConfig>,
    pub observer: Option<Box<EndpointObserver>>,
}

/// What all the stacks of one accelerator share.
pub struct Endpoint {
    pub id: EndpointId,
    pub wiring: Arc<Wiring>,
    pub signal_delay: Picos,
    /// Where each of the accelerator's ports is among its stacks.
    pub ports: Vec<StackPort>,
    pub originator: Originator,
    pub completer: Completer,
    pub meter: Meter,
    pub recovery: Option<Box<RecoveryManager>>,
    pub observer: Option<Box<EndpointObserver>>,
    /// Whether the engine's progress counts this accelerator as finished.
    is_counted_as_finished: bool,
}

/// A port of an accelerator, as a stack and that stack's number for the port.
#[derive(Clone, Copy)]
pub struct StackPort {
    pub stack: u16,
    pub port: u16,
}

/// What an accelerator keeps for one of its stacks.
pub struct StackInterface {
    /// The stack's number in the accelerator.
    pub index: usize,
    /// The far end of the link of each of the stack's ports.
    pub far_ends: Vec<FarEnd>,
    pub checker: Checker,
    /// A stack has a pipeline only if transactions must stop on their way: for a delay, a copy queue, a watchdog or a
    /// tap. One test of this option therefore keeps all of those off the direct path.
    pub pipeline: Option<Box<Pipeline>>,
}

impl EndpointConfig {
    /// Makes the interface of each stack.
    pub fn stack_interfaces(&self) -> Vec<StackInterface> {
        let is_tapped = self.observer.as_ref().is_some_and(|observer| !observer.taps.is_empty());
        let far_ends = self.wiring.far_ends(self.id).chunks(self.ports_per_stack);
        assert_eq!(far_ends.len(), self.pipelines.len(), "each stack needs the configuration of a pipeline");
        let mut interfaces = Vec::with_capacity(self.pipelines.len());
        for (index, (far_ends, &pipeline)) in far_ends.zip(&self.pipelines).enumerate() {
            let needs_pipeline =
                pipeline.delay > Picos(0) || pipeline.has_copy_queue || self.recovery.is_some() || is_tapped;
            interfaces.push(StackInterface {
                index,
                far_ends: far_ends.to_vec(),
                checker: Checker::new(self.id, self.checker),
                pipeline: needs_pipeline.then(|| Box::new(Pipeline::new(pipeline))),
            });
        }
        interfaces
    }
}

impl StackInterface {
    /// The accelerator's number for the stack's first port.
    pub fn first_port(&self) -> usize {
        self.index * self.far_ends.len()
    }

    /// Returns the time when the stack's pipeline or its watchdog next has something to do.
    pub fn next_deadline(&self, recovery: Option<&RecoveryManager>) -> Time {
        let pipeline = self.pipeline.as_ref().map_or(Time::NEVER, |pipeline| pipeline.next_deadline());
        let watchdog = recovery.map_or(Time::NEVER, |recovery| recovery.watchdog(self.index).next_deadline());
        pipeline.min(watchdog)
    }
}

impl Endpoint {
    /// Makes an accelerator's shared state. `drivers` has one driver for each workload.
    pub fn new(config: EndpointConfig, drivers: Vec<Box<dyn Driver>>) -> Self {
        let EndpointConfig { id, wiring, signal_delay, ports_per_stack, .. } = config;
        let stack_port =
            |port: usize| StackPort { stack: (port / ports_per_stack) as u16, port: (port % ports_per_stack) as u16 };
        Self {
            id,
            ports: (0..wiring.far_ends(id).len()).map(stack_port).collect(),
            wiring,
            signal_delay,
            originator: Originator::new(config.originator, drivers),
            completer: Completer::new(id, &config.completer),
            meter: Meter::default(),
            recovery: config.recovery.map(|recovery| Box::new(RecoveryManager::new(recovery))),
            observer: config.observer,
            is_counted_as_finished: false,
        }
    }

    /// The watchdog of one stack, if the run handles faults.
    #[inline(always)]
    pub fn watchdog(&self, stack: usize) -> Option<&Watchdog> {
        Some(self.recovery.as_ref()?.watchdog(stack))
    }

    /// Counts the accelerator among those that have finished, the first time that it has.
    #[inline]
    pub fn report_progress(&mut self, progress: &mut Progress) {
        if !self.is_counted_as_finished && self.originator.is_finished() {
            self.is_counted_as_finished = true;
            progress.finished += 1;
        }
    }

    /// Has the originator poll its drivers at `at`, because one has been given an operation from outside the run.
    pub fn wake_drivers(&mut self, at: Time, progress: &mut Progress) {
        self.originator.wake_at(at);
        if self.is_counted_as_finished {
            self.is_counted_as_finished = false;
            progress.finished -= 1;
        }
    }

    /// Gives up the requests of `stack` to a target whose connection has failed. Without fault handling no connection
    /// should fail; if one does, the run stalls and says so.
    pub fn on_failed_connection(&mut self, now: Time, stack: usize, target: EndpointId) {
        if let Some(recovery) = &mut self.recovery {
            recovery.watchdog_mut(stack).on_failed_connection(now, target, self.originator.timers(stack));
        }
    }

    /// Stops the drivers, and cancels the faults from `at` on.
    pub fn wind_down(&mut self, at: Time) {
        self.originator.halt();
        if let Some(recovery) = &mut self.recovery {
            recovery.wind_down(at);
        }
    }

    /// Adds the telemetry of the accelerator and of its `stacks`.
    pub fn read_telemetry(&self, stacks: &[(&dyn PortManagement, &StackInterface)], telemetry: &mut PodTelemetry) {
        let address = self.wiring.address(self.id);
        let histories = self.observer.as_ref().map_or(&[][..], |observer| &observer.histories);
        for (port, port_counters) in (0..).zip(stacks.iter().flat_map(|(stack, _)| stack.port_counters())) {
            let port_address = PortAddress { address, port };
            telemetry.ports.push(PortTelemetry {
                port: self.wiring.identity(port_address),
                partner: self.wiring.identity(self.wiring.far(port_address)),
                port_counters,
                queues: None,
                history: histories.get(usize::from(port)).cloned(),
            });
        }
        telemetry.memory_bytes.push(self.completer.memory_bytes());
        if let Some(observer) = &self.observer {
            observer.report_operations(&mut telemetry.recording);
        }
    }

    /// Adds the counters, the findings and the verdicts of the accelerator and of its `stacks`.
    pub fn inspect(&self, stacks: &[(&dyn PortManagement, &StackInterface)], audit: &mut Audit) {
        if let Some(recovery) = &self.recovery {
            recovery.inspect(audit);
        }
        if let Some(observer) = &self.observer {
            audit.taps.extend_from_slice(&observer.taps);
        }
        let mut unanswered = BTreeMap::<EndpointId, u64>::new();
        for &(stack, interface) in stacks {
            self.inspect_stack(stack, interface, audit);
            for target in interface.checker.unanswered() {
                *unanswered.entry(target).or_default() += 1;
            }
        }
        if let Some((target, count)) = unanswered.pop_first() {
            let responses = counted(count, "response");
            let mut finding = format!("accelerator {}: waits for {responses} from accelerator {target}", self.id);
            if !unanswered.is_empty() {
                finding += &format!(", and for responses from {}", counted(unanswered.len(), "other"));
            }
            audit.findings.push(finding);
        }
        audit.waits.extend(self.originator.waits_for().map(|awaited| (self.id, awaited)));
    }

    fn inspect_stack(&self, stack: &dyn PortManagement, interface: &StackInterface, audit: &mut Audit) {
        let port = interface.first_port() as u16;
        stack.count(&mut audit.counters);
        let mut findings = Vec::new();
        stack.audit(&mut findings);
        if !findings.is_empty() {
            audit.add_findings(&format!("accelerator {}, port {port}", self.id), &findings);
        }

        let checker = &interface.checker;
        audit.add_verdict(checker);
        if self.recovery.is_some() {
            checker.report_overtaken_requests(&mut audit.overtaken_requests);
            if let Some(gaps) = &mut audit.gaps {
                checker.report_gaps(port, &|target| self.wiring.arrival(self.id, port, target), gaps);
            }
        }
    }

    pub fn take_captures(&mut self) -> Vec<PortCapture> {
        self.observer.as_mut().map(|observer| std::mem::take(&mut observer.captures)).unwrap_or_default()
    }
}
