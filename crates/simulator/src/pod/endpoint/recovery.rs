//! An accelerator's fault handling: the faults that are injected into it, how it contains a failure by its fabric's
//! rules, and its recovery by the fabric manager.
//!
//! The *fabric manager* is the pod's management software. The *recovery manager* is the object here that plays its part
//! for one accelerator. A path that has failed is *closed* if the stack's watchdog refuses requests on it, and
//! *avoided* if the originator, which issues the requests, sends them by other ports.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{ContainmentMode, Counter, Health, PortFault};

use crate::engine::Progress;
use crate::pod::audit::Audit;
use crate::pod::endpoint::originator::Originator;
use crate::pod::endpoint::watchdog::{Alarms, Containment, Watchdog, WatchdogConfig};
use crate::pod::fault::journal::{FaultReaction, Journal};
use crate::pod::fault::schedule::{FaultEvent, FaultEvents, FaultPlan};
use crate::pod::observe::series::Series;
use crate::pod::wiring::{PortAddress, Wiring};

/// A set of ports anywhere in the pod, each as an accelerator and its number for the port.
type PortSet = BTreeSet<(EndpointId, u16)>;

/// A set of paths from this accelerator, each as a target and one of this accelerator's ports.
type PathSet = BTreeSet<(EndpointId, u16)>;

pub struct RecoveryConfig {
    pub id: EndpointId,
    pub wiring: Arc<Wiring>,
    pub fault_plan: Arc<FaultPlan>,
    pub ports_per_stack: usize,
    pub containment_mode: ContainmentMode,
    /// Whether a stack chooses among its ports by a policy of its own.
    pub stack_picks_port: bool,
    /// The time from a failure until the fabric manager recovers the accelerator.
    pub recovery_time: Picos,
    pub watchdog: WatchdogConfig,
}

/// What the accelerator must do to one of its stacks for the recovery manager. The accelerator must then call the
/// stack's `advance`.
pub struct StackCommand {
    pub stack: usize,
    pub action: StackAction,
}

pub enum StackAction {
    /// Inject a fault into one of the stack's ports.
    InjectFault { port: usize, fault: PortFault },
    /// Report the requests that the stack's watchdog has failed or refused, so that the originator ends them.
    ReportFailures,
    /// Let the stack use its failed connections and paths again, and then do as for `ReportFailures`.
    Recover,
}

/// Handles the faults of one accelerator. It exists only in a run in which transactions can be lost.
///
/// The recovery manager owns the watchdog of each stack, which times out and fails its requests. It acts on the stacks
/// only through commands. At each instant the accelerator
///
/// 1. calls `handle_next_input` until it returns false, if `next_deadline` has come;
/// 2. moves its traffic;
/// 3. calls `react` for each stack.
///
/// After each of those calls it carries out the commands from `poll_command`. After steps 1 and 3 it calls
/// `resume_if_drained`.
pub struct RecoveryManager {
    config: RecoveryConfig,
    /// The accelerator's fault events that are still to come, in order of time.
    events: FaultEvents,
    watchdogs: Vec<Watchdog>,
    /// The health of each stack at the end of the previous instant.
    healths: Vec<Health>,
    commands: VecDeque<StackCommand>,
    /// The time of the first failure from which the fabric manager has yet to recover the accelerator.
    failed_at: Time,
    /// The time when the fabric manager next checks whether it can reopen a port. That check needs no new failure.
    review_at: Time,
    /// The ports that the fabric manager last reported as down.
    down_ports: PortSet,
    /// The paths that the originator avoids, or will once it has drained.
    avoided_paths: PathSet,
    /// The recovery that waits for the originator to drain, so that no transaction on a new path can pass one on the
    /// old path.
    draining_for: Option<PendingRecovery>,
    is_dead: bool,
    /// The time when the workload is over and the fabric starts to drain. The fabric manager does nothing from then on,
    /// and the journal ends.
    wind_down_at: Time,
    timeouts: u64,
    journal: Journal,
    deliveries: Series,
}

/// What the journal will say of a recovery once it is complete.
#[derive(Clone, Copy)]
struct PendingRecovery {
    event: FaultReaction,
    fault: Option<usize>,
}

impl RecoveryManager {
    pub fn new(config: RecoveryConfig) -> Self {
        let stacks = config.wiring.far_ends(config.id).len() / config.ports_per_stack;
        Self {
            events: config.fault_plan.events(config.wiring.address(config.id)),
            watchdogs: (0..stacks).map(|_| Watchdog::new(config.watchdog)).collect(),
            config,
            healths: vec![Health::default(); stacks],
            commands: VecDeque::new(),
            failed_at: Time::NEVER,
            // The pod starts without the ports that are known to be missing.
            review_at: Time::ZERO,
            down_ports: PortSet::new(),
            avoided_paths: PathSet::new(),
            draining_for: None,
            is_dead: false,
            wind_down_at: Time::NEVER,
            timeouts: 0,
            journal: Journal::default(),
            deliveries: Series::default(),
        }
    }

    pub fn watchdog(&self, stack: usize) -> &Watchdog {
        &self.watchdogs[stack]
    }

    pub fn watchdog_mut(&mut self, stack: usize) -> &mut Watchdog {
        &mut self.watchdogs[stack]
    }

    /// Returns the time when the next fault event is due, or the fabric manager next acts.
    pub fn next_deadline(&self) -> Time {
        self.events.front().map_or(Time::NEVER, |&(at, _)| at).min(self.fabric_manager_due())
    }

    pub fn poll_command(&mut self) -> Option<StackCommand> {
        self.commands.pop_front()
    }

    /// Handles one input that is due: a fault event or, after those, the fabric manager's recovery. Returns false if
    /// nothing is due.
    pub fn handle_next_input(&mut self, now: Time, originator: &mut Originator, progress: &mut Progress) -> bool {
        debug_assert!(self.commands.is_empty(), "the previous input's commands have not been carried out");
        if let Some((_, event)) = self.events.pop_front_if(|(at, _)| *at <= now) {
            self.handle_event(now, event, originator, progress);
        } else if self.fabric_manager_due() <= now {
            self.recover(now, originator);
        } else {
            return false;
        }
        true
    }

    /// Journals what has happened to a stack since the previous instant, and contains any failure by the fabric's
    /// rules.
    pub fn react(&mut self, now: Time, stack: usize, health: Health, originator: &mut Originator) {
        let alarms = std::mem::take(&mut self.watchdogs[stack].alarms);
        let before = std::mem::replace(&mut self.healths[stack], health);
        if health == before && alarms == Alarms::default() {
            return;
        }

        let RecoveryConfig { id, wiring, fault_plan, .. } = &self.config;
        let ports = self.ports_of(stack);
        let port_address = |port| PortAddress { address: wiring.address(*id), port };
        // The journal attributes a link's events to the latest fault on the stack's own links, and other events to the
        // latest fault near the accelerator.
        let fault_on_link = fault_plan.latest_on(now, port_address(ports.start)..port_address(ports.end));
        let fault_nearby = if self.is_dead { None } else { fault_plan.latest_near(now, *id) };
        let alarm_events = [
            (FaultReaction::Timeout, alarms.timeouts),
            (FaultReaction::Error, alarms.errors),
            (FaultReaction::FailedConnection, alarms.failed_connections),
        ];
        for (event, count) in FaultReaction::between(before, health).chain(alarm_events) {
            self.note(now, if event.is_link_event() { fault_on_link } else { fault_nearby }, event, count);
        }
        self.timeouts += alarms.timeouts;

        // The loss of a link that the fabric manager has closed already needs no reaction.
        let is_closed = self.down_ports.contains(&(self.config.id, ports.start));
        let went_down = health.is_down && !before.is_down && !is_closed;
        let mode = self.config.containment_mode;
        match mode {
            ContainmentMode::Station(size) if went_down || alarms.timeouts > 0 => {
                if !self.watchdogs[stack].containment.is_isolated {
                    self.note(now, if went_down { fault_on_link } else { fault_nearby }, FaultReaction::Isolation, 1);
                }
                let first = stack / size * size;
                for sibling in first..self.watchdogs.len().min(first + size) {
                    self.watchdogs[sibling].containment.drops_incoming |= went_down;
                    self.isolate(now, sibling, originator);
                }
            }
            ContainmentMode::Link if went_down => self.isolate(now, stack, originator),
            ContainmentMode::Flush if health.flushes > before.flushes && ports.len() == 1 => {
                self.give_up_all(now, stack, originator);
            }
            _ => {}
        }

        let has_lost_link = went_down && mode != ContainmentMode::Failover;
        if has_lost_link || alarms.timeouts > 0 || alarms.failed_connections > 0 {
            self.failed_at = self.failed_at.min(now);
        }
        if before.is_down && !health.is_down && is_closed {
            self.review_at = now;
        }
    }

    /// Completes a recovery that waits for the originator to drain, if it has.
    pub fn resume_if_drained(&mut self, now: Time, originator: &mut Originator) {
        if let Some(PendingRecovery { event, fault }) = self.draining_for.take_if(|_| originator.is_drained()) {
            originator.resume(now, self.avoided_paths.clone());
            self.note(now, fault, event, 1);
        }
    }

    /// Records that the originator has learned of the arrival of some payload, for the goodput over time that a run
    /// with faults reports.
    pub fn record_delivery(&mut self, now: Time, bytes: u64) {
        if bytes > 0 && !self.config.fault_plan.faults.is_empty() {
            self.deliveries.record(now, bytes);
        }
    }

    /// Cancels the fault events and the recoveries from `at` on.
    pub fn wind_down(&mut self, at: Time) {
        self.wind_down_at = at;
        self.events.retain(|&(time, _)| time < at);
    }

    pub fn inspect(&self, audit: &mut Audit) {
        audit.journal.merge(&self.journal);
        audit.deliveries.merge(&self.deliveries);
        audit.counters.add(Counter::ResponseTimeouts, self.timeouts);
        audit.counters.add(Counter::LateResponses, self.watchdogs.iter().map(|watchdog| watchdog.late_responses).sum());

        let awaits_recovery = !self.is_dead
            && self.failed_at < self.wind_down_at
            && self.needs_recovery(self.wind_down_at.min(self.failed_at + self.config.recovery_time));
        if awaits_recovery && let Some(fault) = self.config.fault_plan.latest_near(self.failed_at, self.config.id) {
            audit.journal.unrecovered.insert(fault);
        }
    }

    fn handle_event(&mut self, now: Time, event: FaultEvent, originator: &mut Originator, progress: &mut Progress) {
        match event {
            FaultEvent::Port(port, fault) => {
                let stack = usize::from(port) / self.config.ports_per_stack;
                let port = usize::from(port) % self.config.ports_per_stack;
                self.commands.push_back(StackCommand { stack, action: StackAction::InjectFault { port, fault } });
            }
            // The old path may have lost posted writes, so any request that would confirm them must fail.
            FaultEvent::Rerouted(rerouting) => {
                let wiring = &self.config.wiring;
                for stack in 0..self.watchdogs.len() {
                    let from =
                        PortAddress { address: wiring.address(self.config.id), port: self.ports_of(stack).start };
                    let is_moved = |target| rerouting.moves(wiring, from, target);
                    self.watchdogs[stack].doubt_posted_writes(&is_moved, originator.timers(stack));
                }
            }
            FaultEvent::Die => {
                self.is_dead = true;
                for stack in 0..self.watchdogs.len() {
                    self.isolate(now, stack, originator);
                }
            }
            FaultEvent::Wait => {
                originator.hold_drivers(now, true);
                // The wait for a late accelerator to join is no stall.
                if let Some(joins_at) = self.last_join() {
                    progress.horizon = progress.horizon.max(joins_at);
                }
            }
            FaultEvent::Join if self.last_join().is_none() => originator.hold_drivers(now, false),
            // The other events are for switch ports, or are followed by a later join.
            _ => {}
        }
    }

    /// The time of the last of the events to come that let the accelerator join the pod.
    fn last_join(&self) -> Option<Time> {
        self.events.iter().filter(|(_, event)| matches!(event, FaultEvent::Join)).map(|&(at, _)| at).max()
    }

    /// Fails the open requests of a stack, and refuses all later ones until the fabric manager recovers it.
    fn isolate(&mut self, now: Time, stack: usize, originator: &mut Originator) {
        self.watchdogs[stack].containment.is_isolated = true;
        self.give_up_all(now, stack, originator);
    }

    fn give_up_all(&mut self, now: Time, stack: usize, originator: &mut Originator) {
        self.watchdogs[stack].give_up(now, &|_| true, originator.timers(stack));
        self.commands.push_back(StackCommand { stack, action: StackAction::ReportFailures });
    }

    fn fabric_manager_due(&self) -> Time {
        let due = (self.failed_at + self.config.recovery_time).min(self.review_at);
        if due < self.wind_down_at && !self.is_dead { due } else { Time::NEVER }
    }

    /// The fabric manager's recovery. It clears the containment of every stack, closes the paths that lead nowhere, and
    /// has the originator take other paths.
    fn recover(&mut self, now: Time, originator: &mut Originator) {
        let (down_ports, review_at) = self.ports_to_close(now);
        // An admission lets the accelerator start, or use a port again, when there is no failure to mend.
        let event = if self.needs_recovery(now) { FaultReaction::Recovery } else { FaultReaction::Admission };
        let reopens_port = !self.down_ports.is_subset(&down_ports);
        let fault = if event == FaultReaction::Recovery || reopens_port {
            self.config.fault_plan.latest_near(self.failed_at.min(now), self.config.id)
        } else {
            None
        };

        let mut avoided_paths = PathSet::new();
        for stack in 0..self.watchdogs.len() {
            let closed_paths = self.close_paths(stack, &down_ports, &mut avoided_paths);
            // A request that is open on a closed path is left to end by itself. If it were failed at once, it might
            // yet land on top of later writes.
            self.watchdogs[stack].containment = Containment { closed_paths, ..Containment::default() };
            self.commands.push_back(StackCommand { stack, action: StackAction::Recover });
        }
        if avoided_paths != self.avoided_paths && self.draining_for.is_none() {
            originator.pause(now);
            self.draining_for = Some(PendingRecovery { event, fault });
        } else {
            self.note(now, fault, event, 1);
        }

        debug_assert!(review_at > now, "the fabric manager would act again at once");
        self.down_ports = down_ports;
        self.avoided_paths = avoided_paths;
        self.review_at = review_at;
        self.failed_at = Time::NEVER;
    }

    /// Finds the paths of one stack that `down_ports` cut. Returns those that its watchdog must refuse, each as a
    /// target and a port of the stack, and adds those that the originator should avoid to `avoided`.
    fn close_paths(&self, stack: usize, down_ports: &PortSet, avoided: &mut PathSet) -> BTreeSet<(EndpointId, u8)> {
        let mut closed = BTreeSet::new();
        if down_ports.is_empty() {
            return closed;
        }
        let RecoveryConfig { id, ref wiring, stack_picks_port, containment_mode, .. } = self.config;
        let ports = self.ports_of(stack);
        let can_close_single_ports = !stack_picks_port && containment_mode != ContainmentMode::Failover;
        for target in 0..wiring.nodes() {
            let is_cut = |&port: &u16| {
                down_ports.contains(&(id, port))
                    || wiring.arrival(id, port, target).is_some_and(|arrival| down_ports.contains(&(target, arrival)))
            };
            let cut: Vec<u16> = ports.clone().filter(is_cut).collect();
            if cut.len() == ports.len() || can_close_single_ports {
                closed.extend(cut.iter().map(|port| (target, (port - ports.start) as u8)));
                avoided.extend(cut.iter().map(|&port| (target, port)));
            } else if stack_picks_port && !cut.is_empty() {
                // A stack that chooses among its ports itself can only be avoided as a whole.
                avoided.extend(ports.clone().map(|port| (target, port)));
            }
        }
        closed
    }

    /// The ports that the fabric manager would report as down at `now`, and the next time at which that may change.
    fn ports_to_close(&self, now: Time) -> (PortSet, Time) {
        let RecoveryConfig { id, ref fault_plan, containment_mode, .. } = self.config;
        let (mut ports, review_at) = fault_plan.quarantined_ports(now, id, &self.down_ports);
        // On these fabrics each stack has one port, which stays down until the fabric manager resets it.
        if matches!(containment_mode, ContainmentMode::Station(_) | ContainmentMode::Link) {
            for (port, health) in (0..).zip(&self.healths) {
                if health.is_down {
                    ports.insert((id, port));
                }
            }
        }
        (ports, review_at)
    }

    /// Whether a recovery at `now` would mend anything.
    fn needs_recovery(&self, now: Time) -> bool {
        let is_contained = |Watchdog { containment, .. }: &Watchdog| {
            containment.is_isolated || !containment.failed_connections.is_empty()
        };
        if self.watchdogs.iter().any(is_contained) {
            return true;
        }
        let (ports_to_close, _) = self.ports_to_close(now);
        self.failed_at <= now && !ports_to_close.is_subset(&self.down_ports)
    }

    /// The accelerator's numbers for the ports of one stack.
    fn ports_of(&self, stack: usize) -> Range<u16> {
        let first = stack * self.config.ports_per_stack;
        first as u16..(first + self.config.ports_per_stack) as u16
    }

    fn note(&mut self, now: Time, fault: Option<usize>, event: FaultReaction, count: u64) {
        if now < self.wind_down_at {
            self.journal.note(now, fault, event, count);
        }
    }
}
