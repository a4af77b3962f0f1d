//! Turns a scenario's faults into the events of a [`FaultPlan`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::coding::ErrorModel;
use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::units::Time;
use flitwise_protocol::{ContainmentMode, DeviceKind, FULL_RATE, PortFault};

use super::management::VirtualPods;
use super::rerouting::{Rerouting, TrunkClosure};
use super::schedule::{FaultEvent, FaultPlan, Quarantine, ScheduledFault};
use super::spec::{Effect, Fault};
use crate::pod::config::pod::{PodConfig, PortConfig};
use crate::pod::wiring::PortAddress;

/// A fault that cannot be honoured.
#[derive(Debug)]
pub struct FaultError {
    /// The position of the fault in the scenario, from 0.
    pub index: usize,
    pub diagnostic: Diagnostic,
}

/// A state that a link is in for a while.
#[derive(Clone, Copy, PartialEq)]
enum LinkCondition {
    /// Nothing gets through.
    Down,
    /// The link has this bit error rate.
    Noisy(f64),
    /// The link runs with one in so many of its lanes.
    Narrow(u64),
    /// The link works, but leads elsewhere than planned.
    Miswired,
}

struct LinkInterval {
    times: Range<Time>,
    condition: LinkCondition,
}

struct ClockInterval {
    times: Range<Time>,
    /// The accelerator's clock, in the units of [`PortFault::Clock`].
    rate: u16,
}

struct Builder<'a> {
    pod: &'a PodConfig,
    fault_plan: FaultPlan,
    /// The conditions of each link, which is named by its lesser end.
    link_intervals: BTreeMap<PortAddress, Vec<LinkInterval>>,
    /// The slow clocks of each accelerator, which is named by its ports.
    clock_intervals: BTreeMap<Vec<PortAddress>, Vec<ClockInterval>>,
}

impl FaultPlan {
    /// Reads each fault from its own resolver, which also takes any warning about that fault.
    pub fn new(faults: &mut [Resolver], pods: VirtualPods, pod: &PodConfig) -> Result<Self, FaultError> {
        let mut builder = Builder::new(pod, pods);
        for (index, resolver) in faults.iter_mut().enumerate() {
            let fault = Fault::configure(resolver, pod).map_err(|diagnostic| FaultError { index, diagnostic })?;
            builder.add_fault(fault, resolver);
        }
        Ok(builder.finish())
    }

    /// Plans faults that need no checking.
    pub(super) fn of(faults: Vec<Fault>, pod: &PodConfig) -> Self {
        let mut builder = Builder::new(pod, VirtualPods::default());
        for fault in faults {
            builder.add_fault(fault, &mut Resolver::default());
        }
        builder.finish()
    }
}

/// The first step notes what each fault does by itself.
impl<'a> Builder<'a> {
    fn new(pod: &'a PodConfig, pods: VirtualPods) -> Self {
        Self {
            pod,
            fault_plan: FaultPlan { pods, ..FaultPlan::default() },
            link_intervals: BTreeMap::new(),
            clock_intervals: BTreeMap::new(),
        }
    }

    /// Returns the configuration for the class of a port's link. No vendor changes how a link fails.
    fn link_config(&self, port: PortAddress) -> &'a PortConfig {
        self.pod.of_class(self.pod.wiring.network.class_at(self.pod.wiring.port_id(port)))
    }

    fn add_fault(&mut self, mut fault: Fault, resolver: &mut Resolver) {
        self.widen_to_station(&mut fault);
        let wiring = &self.pod.wiring;
        let ports: Vec<PortAddress> = fault.ports.iter().map(|&port| wiring.port_address(port)).collect();
        self.add_effect(fault.effect, &ports, fault.times.clone(), resolver);

        let ends: BTreeSet<PortAddress> = ports.iter().flat_map(|&port| [port, wiring.far(port)]).collect();
        let accelerators =
            ends.iter().map(|&end| wiring.identity(end)).filter(|end| end.end == DeviceKind::Accelerator);
        let pods = accelerators.map(|accelerator| self.fault_plan.pods.of(accelerator.id)).collect();
        self.fault_plan.faulty_ports.extend(&ends);
        self.fault_plan.faults.push(ScheduledFault { fault, ends, pods });
    }

    /// A parity error in a switch takes down all the ports of its station.
    fn widen_to_station(&self, fault: &mut Fault) {
        let port = fault.ports[0];
        if let Effect::AtPort(PortFault::ParityError) = fault.effect
            && let ContainmentMode::Station(size) = self.pod.at(port).capabilities.recovery.containment
            && port.vertex.switch().is_some()
        {
            let first = usize::from(port.number) / size * size;
            fault.ports = self.pod.wiring.network.ports_of(port.vertex).skip(first).take(size).collect();
        }
    }

    fn add_effect(&mut self, effect: Effect, ports: &[PortAddress], times: Range<Time>, resolver: &mut Resolver) {
        match effect {
            Effect::Outage => self.add_condition(ports, times, LinkCondition::Down),
            Effect::Flapping { period, count } => {
                for flap in 0..count {
                    let start = times.start + period * flap.into();
                    self.add_condition(ports, start..start + period / 2, LinkCondition::Down);
                }
            }
            Effect::BitErrors { ber } => self.add_condition(ports, times, LinkCondition::Noisy(ber)),
            Effect::ReducedWidth { divisor } => {
                // A link goes down to train at another width, unless it has that width from the start.
                let retraining = self.link_config(ports[0]).capabilities.recovery.retraining;
                let trained = |time| if time == Time::ZERO { time } else { time + retraining };
                for change in [times.start, times.end] {
                    self.add_condition(ports, change..trained(change), LinkCondition::Down);
                }
                self.add_condition(ports, trained(times.start)..trained(times.end), LinkCondition::Narrow(divisor));
                self.note_slowed(ports, (divisor as f64).recip());
            }
            Effect::DeadAccelerator => {
                self.add_event(ports[0], times.start, FaultEvent::Die);
                self.add_condition(ports, times, LinkCondition::Down);
            }
            Effect::LateAccelerator => {
                let links_come_up = times.start.max(Time(1));
                self.add_condition(ports, Time::ZERO..links_come_up, LinkCondition::Down);
                self.add_event(ports[0], Time::ZERO, FaultEvent::Wait);
                self.add_event(ports[0], links_come_up + self.pod.recovery_time(), FaultEvent::Join);
            }
            Effect::Drop { count } => {
                for &port in ports {
                    self.add_event(port, times.start, FaultEvent::Drop(count));
                }
            }
            Effect::AtPort(port_fault) => self.add_port_fault(ports, times.start, port_fault),
            Effect::SlowClock { share } => {
                let rate = (share * f64::from(FULL_RATE)).round() as u16;
                self.clock_intervals.entry(ports.into()).or_default().push(ClockInterval { times, rate });
                self.note_slowed(ports, share);
            }
            Effect::SwappedCables => self.check_swapped_cables(ports, resolver),
        }
    }

    /// Brings up the links of two accelerators' ports with their far ends swapped. The fabric manager leaves out each
    /// link whose start-up messages name another partner than the wiring plan does.
    fn check_swapped_cables(&mut self, ports: &[PortAddress], resolver: &mut Resolver) {
        let wiring = &self.pod.wiring;
        for (&port, &other_port) in ports.iter().zip(ports.iter().rev()) {
            let near = wiring.identity(port);
            let planned = wiring.identity(wiring.far(port));
            let actual = wiring.identity(wiring.far(other_port));
            if let Some([heard, _]) = self.pod.at_address(port).fabric.discover([near, actual])
                && heard != planned
            {
                self.add_condition(&[port], Time::ZERO..Time::NEVER, LinkCondition::Miswired);
                resolver.warn(format!(
                    "{near} hears {heard}, where the plan has {planned}; the fabric manager leaves that link out"
                ));
            }
        }
    }

    fn note_slowed(&mut self, ports: &[PortAddress], share: f64) {
        let wiring = &self.pod.wiring;
        self.fault_plan.slowdown = self.fault_plan.slowdown.max(share.recip().ceil() as u64);
        for end in ports.iter().flat_map(|&port| [port, wiring.far(port)]) {
            self.fault_plan.slowed.push((wiring.identity(end), share));
        }
    }

    fn add_event(&mut self, port: PortAddress, at: Time, event: FaultEvent) {
        if at != Time::NEVER {
            self.fault_plan.events.entry(port.address).or_default().push((at, event));
        }
    }

    fn add_port_fault(&mut self, ports: &[PortAddress], at: Time, port_fault: PortFault) {
        for &port in ports {
            self.add_event(port, at, FaultEvent::Port(port.port, port_fault));
        }
    }

    fn add_condition(&mut self, ports: &[PortAddress], times: Range<Time>, condition: LinkCondition) {
        if times.is_empty() {
            return;
        }
        for &port in ports {
            let link = port.min(self.pod.wiring.far(port));
            self.link_intervals.entry(link).or_default().push(LinkInterval { times: times.clone(), condition });
        }
    }
}

/// The second step combines the faults that meet on one link or one accelerator, and adds the fabric manager's actions.
impl Builder<'_> {
    fn finish(mut self) -> FaultPlan {
        let mut closures = Vec::new();
        for (port, intervals) in std::mem::take(&mut self.link_intervals) {
            let ends = [port, self.pod.wiring.far(port)];
            let mut outages = merged(times_of(&intervals, LinkCondition::Down));
            let is_trunk = ends.iter().all(|&end| self.pod.wiring.identity(end).end == DeviceKind::Switch);
            if is_trunk && let Some(at) = self.close_trunk(ends, &mut outages) {
                closures.push(TrunkClosure { at, ends });
            }
            self.add_line_changes(ends, &intervals, &outages);
            self.add_signal_changes(ends, &outages);
            self.add_quarantines(ends, &intervals, &outages);
        }
        for (ports, intervals) in std::mem::take(&mut self.clock_intervals) {
            self.add_clock_changes(&ports, &intervals);
        }
        for rerouting in Rerouting::all(&self.pod.wiring, &self.fault_plan.pods, &closures) {
            self.add_rerouting(Arc::new(rerouting));
        }
        for events in self.fault_plan.events.values_mut() {
            events.sort_by_key(|&(at, _)| at);
        }
        self.fault_plan
    }

    /// Says whether a link that is down starts again as soon as it has a signal, without waiting for the fabric
    /// manager.
    fn links_restart_alone(&self) -> bool {
        !matches!(
            self.pod.main().capabilities.recovery.containment,
            ContainmentMode::Station(_) | ContainmentMode::Link
        )
    }

    /// Returns when the fabric manager routes round a link between switches, if any of its outages is long enough.
    ///
    /// What the link still holds then, or is given soon after, must not arrive behind later traffic on the new path. So
    /// the manager takes the link down, and it stays down for at least another recovery delay.
    fn close_trunk(&mut self, ends: [PortAddress; 2], outages: &mut Vec<Range<Time>>) -> Option<Time> {
        if outages.first()?.start == Time::ZERO {
            return Some(Time::ZERO);
        }
        let delay = self.pod.recovery_time();
        let at = outages.iter().find(|outage| outage.start + delay < outage.end)?.start + delay;
        self.add_port_fault(&ends, at, PortFault::Disable);
        if self.links_restart_alone() {
            outages.push(at..at + delay);
            *outages = merged(outages.drain(..));
        }
        Some(at)
    }

    /// Tells both ends of a link of each change of its width or its errors. Where conditions overlap, the worst holds.
    fn add_line_changes(&mut self, ends: [PortAddress; 2], intervals: &[LinkInterval], outages: &[Range<Time>]) {
        let PortConfig { hardware, capabilities, .. } = self.link_config(ends[0]);
        // A flapping link has very many outages, so those are searched and not scanned.
        let others: Vec<&LinkInterval> =
            intervals.iter().filter(|interval| interval.condition != LinkCondition::Down).collect();
        let all_times = others.iter().map(|interval| &interval.times).chain(outages);
        let changes: BTreeSet<Time> = all_times.flat_map(|times| [times.start, times.end]).collect();

        // A link that is down has no bit error rate.
        let mut previous_ber = Some(hardware.ber);
        let mut previous_divisor = 1;
        for now in changes {
            let next_outage = outages.get(outages.partition_point(|outage| outage.end <= now));
            let is_up = next_outage.is_none_or(|outage| now < outage.start);
            let mut ber = is_up.then_some(hardware.ber);
            let mut divisor = 1;
            for interval in others.iter().filter(|interval| interval.times.contains(&now)) {
                match interval.condition {
                    LinkCondition::Noisy(worse) => ber = ber.map(|ber| ber.max(worse)),
                    LinkCondition::Narrow(narrower) => divisor = narrower.max(divisor),
                    LinkCondition::Down | LinkCondition::Miswired => {}
                }
            }
            if divisor != previous_divisor {
                self.add_port_fault(
                    &ends,
                    now,
                    PortFault::Narrow(divisor, capabilities.coding.codeword_time * divisor),
                );
            }
            if ber != previous_ber {
                let errors = ber.map(|ber| ErrorModel::new(capabilities.coding.fec, ber, hardware.burst_length));
                self.add_port_fault(&ends, now, PortFault::Errors(errors));
            }
            previous_divisor = divisor;
            previous_ber = ber;
        }
    }

    /// What is on the cable still arrives, so the ends lose the signal one link delay into an outage.
    fn add_signal_changes(&mut self, ends: [PortAddress; 2], outages: &[Range<Time>]) {
        let link_delay = self.link_config(ends[0]).capabilities.link_delay;
        for outage in outages.iter().filter(|outage| outage.start + link_delay < outage.end) {
            self.add_port_fault(&ends, outage.start + link_delay, PortFault::Signal(false));
            self.add_port_fault(&ends, outage.end, PortFault::Signal(true));
        }
    }

    fn add_quarantines(&mut self, ends: [PortAddress; 2], intervals: &[LinkInterval], outages: &[Range<Time>]) {
        let until_restored = outages.iter().map(|outage| outage.start..outage.end + self.pod.recovery_time());
        let quarantined = merged(until_restored.chain(times_of(intervals, LinkCondition::Miswired)));
        for end in ends.map(|end| self.pod.wiring.identity(end)) {
            if end.end != DeviceKind::Accelerator {
                continue;
            }
            for times in &quarantined {
                let last_outage = outages[..outages.partition_point(|outage| outage.start < times.end)].last();
                let works_at = match last_outage {
                    Some(outage) if times.start <= outage.start && self.links_restart_alone() => outage.end,
                    _ => times.end,
                };
                self.fault_plan.quarantines.push(Quarantine {
                    port: (end.id, end.port),
                    times: times.clone(),
                    works_at,
                });
            }
        }
    }

    /// Where slow clocks overlap, the slowest holds.
    fn add_clock_changes(&mut self, ports: &[PortAddress], intervals: &[ClockInterval]) {
        for now in intervals.iter().flat_map(|interval| [interval.times.start, interval.times.end]) {
            let rates = intervals.iter().filter(|interval| interval.times.contains(&now)).map(|interval| interval.rate);
            self.add_port_fault(ports, now, PortFault::Clock(rates.fold(FULL_RATE, u16::min)));
        }
    }

    fn add_rerouting(&mut self, rerouting: Arc<Rerouting>) {
        let wiring = &self.pod.wiring;
        for (address, chip) in rerouting.tables(wiring, &self.fault_plan.pods) {
            self.add_event(PortAddress { address, port: 0 }, rerouting.at, FaultEvent::Table(chip));
        }
        if self.pod.main().capabilities.posting.is_some() && rerouting.at > Time::ZERO {
            for id in 0..wiring.nodes() {
                let accelerator = PortAddress { address: wiring.address(id), port: 0 };
                self.add_event(accelerator, rerouting.at, FaultEvent::Rerouted(Arc::clone(&rerouting)));
            }
        }
    }
}

fn times_of(intervals: &[LinkInterval], condition: LinkCondition) -> impl Iterator<Item = Range<Time>> {
    intervals.iter().filter(move |interval| interval.condition == condition).map(|interval| interval.times.clone())
}

/// Sorts spans of time, and joins those that touch or overlap.
fn merged(spans: impl Iterator<Item = Range<Time>>) -> Vec<Range<Time>> {
    let mut spans: Vec<Range<Time>> = spans.collect();
    spans.sort_by_key(|span| span.start);
    let mut joined: Vec<Range<Time>> = Vec::new();
    for span in spans {
        match joined.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => joined.push(span),
        }
    }
    joined
}
