//! From a scenario's faults to cues.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Distrust, FaultEvent, FaultPlan, Scheduled};
use crate::pod::fault::faults::{Checked, Fault, Kind};
use crate::pod::fault::management::{self, VirtualPods};
use crate::pod::{DynFabric, Plan, PortAddress};
use flitwise_base::coding::Errors;
use flitwise_base::support::Invalid;
use flitwise_base::units::Time;
use flitwise_protocol::{ContainmentMode, End, FULL_RATE, PortFault};

/// What ails a link for a while.
#[derive(Clone, Copy, PartialEq)]
enum Ailment {
    Dark,
    Noisy(f64),
    Narrow(u64),
    /// It works, but leads elsewhere than planned.
    Miswired,
}

struct Builder<'a> {
    plan: &'a Plan,
    schedule: FaultPlan,
    /// By the lesser end of each link.
    spells: BTreeMap<PortAddress, Vec<(Range<Time>, Ailment)>>,
    /// By the ports of an accelerator, the rates that it slows to.
    clocks: BTreeMap<Vec<PortAddress>, Vec<(Range<Time>, u16)>>,
}

impl FaultPlan {
    /// An error comes with the index of its fault.
    pub fn new(
        faults: &mut [Fault],
        pods: VirtualPods,
        (fabric, plan): (&DynFabric, &Plan),
        warnings: &mut Vec<String>,
    ) -> Result<Self, (usize, Invalid)> {
        let mut builder = Builder {
            plan,
            schedule: Self { pods, slowdown: 1, ..Self::default() },
            spells: BTreeMap::new(),
            clocks: BTreeMap::new(),
        };
        for (index, fault) in faults.iter_mut().enumerate() {
            let checked = fault.resolve(plan).map_err(|error| (index, error))?;
            if checked.kind == Kind::SwappedCables {
                for (jack, finding) in management::check_swapped(&checked.jacks, fabric, &plan.wiring) {
                    builder.ail(&[jack], Time::ZERO..Time::NEVER, Ailment::Miswired);
                    warnings.push(finding);
                }
            }
            builder.add(fault, checked);
        }
        Ok(builder.finish())
    }
}

impl Builder<'_> {
    fn slow(&mut self, jacks: &[PortAddress], share: f64) {
        let (FaultPlan { slowdown, slowed, .. }, wiring) = (&mut self.schedule, &self.plan.wiring);
        *slowdown = (share.recip().ceil() as u64).max(*slowdown);
        slowed
            .extend(jacks.iter().flat_map(|&jack| [jack, wiring.far(jack)]).map(|jack| (wiring.identity(jack), share)));
    }

    fn cue(&mut self, jack: PortAddress, at: Time, cue: FaultEvent) {
        self.schedule.cues.entry(jack.address).or_default().extend((at != Time::NEVER).then_some((at, cue)));
    }

    fn strike(&mut self, jacks: &[PortAddress], at: Time, port_fault: PortFault) {
        jacks.iter().for_each(|&jack| self.cue(jack, at, FaultEvent::Port(jack.port, port_fault)));
    }

    fn ail(&mut self, jacks: &[PortAddress], times: Range<Time>, ailment: Ailment) {
        for &jack in jacks.iter().filter(|_| !times.is_empty()) {
            self.spells.entry(jack.min(self.plan.wiring.far(jack))).or_default().push((times.clone(), ailment));
        }
    }

    fn add(&mut self, fault: &Fault, mut checked: Checked) {
        let Plan { wiring, capabilities, .. } = self.plan;
        if let (Kind::ParityError, Some(End::Switch), ContainmentMode::Station(ports)) =
            (checked.kind, fault.end, capabilities.recovery.containment)
        {
            let port = wiring.port_id(checked.jacks[0]);
            let station =
                wiring.network.ports_of(port.vertex).skip(usize::from(port.number) / ports * ports).take(ports);
            checked.jacks = station.map(|port| wiring.port_address(port)).collect();
        }
        let (jacks, times, count) = (&checked.jacks[..], checked.times.clone(), fault.count.unwrap_or(0));
        let Range { start: at, end: until } = times;
        match checked.kind {
            Kind::LinkDown | Kind::DeadSwitch => self.ail(jacks, times, Ailment::Dark),
            Kind::FlappingLink => {
                let period = fault.period.unwrap_or_default();
                for start in (0..count).map(|flap| at + period * flap.into()) {
                    self.ail(jacks, start..start + period / 2, Ailment::Dark);
                }
            }
            Kind::ErrorBurst | Kind::NoisyLink => self.ail(jacks, times, Ailment::Noisy(fault.ber.unwrap_or(0.0))),
            Kind::ReducedWidth => {
                let by = fault.width.unwrap_or(1.0).recip() as u64;
                let trained = |time| if time == Time::ZERO { time } else { time + capabilities.recovery.retraining };
                [at, until].into_iter().for_each(|time| self.ail(jacks, time..trained(time), Ailment::Dark));
                self.ail(jacks, trained(at)..trained(until), Ailment::Narrow(by));
                self.slow(jacks, (by as f64).recip());
            }
            Kind::DeadAccelerator => {
                self.ail(jacks, times, Ailment::Dark);
                self.cue(jacks[0], at, FaultEvent::Die);
            }
            Kind::LateAccelerator => {
                self.ail(jacks, Time::ZERO..at.max(Time(1)), Ailment::Dark);
                self.cue(jacks[0], Time::ZERO, FaultEvent::Wait);
                self.cue(jacks[0], at.max(Time(1)) + self.plan.response_time(), FaultEvent::Join);
            }
            Kind::SwitchDrop => jacks.iter().for_each(|&jack| self.cue(jack, at, FaultEvent::Drop(count))),
            Kind::Poison => self.strike(jacks, at, PortFault::Poison(count)),
            Kind::ParityError => self.strike(jacks, at, PortFault::ParityError),
            Kind::SlowClock => {
                let share = fault.clock.unwrap_or(1.0);
                self.clocks
                    .entry(jacks.into())
                    .or_default()
                    .push((times, (share * f64::from(FULL_RATE)).round() as u16));
                self.slow(jacks, share);
            }
            Kind::UartMessage => self.strike(jacks, at, PortFault::Uart(fault.size.unwrap_or_default().0 as u32 / 4)),
            Kind::UartReset => self.strike(jacks, at, PortFault::UartReset),
            Kind::SwappedCables => {}
        }
        let ends: BTreeSet<PortAddress> = jacks.iter().flat_map(|&jack| [jack, wiring.far(jack)]).collect();
        let accelerators = ends.iter().map(|&jack| wiring.identity(jack)).filter(|own| own.end == End::Accelerator);
        let pods = accelerators.map(|own| self.schedule.pods.of(own.id)).collect();
        self.schedule.fragile.extend(&ends);
        self.schedule.faults.push(Scheduled { checked, ends, pods });
    }

    /// Where spells overlap on a link, the worst holds.
    fn play(&mut self, ends: [PortAddress; 2], spells: &[(Range<Time>, Ailment)], outages: &[Range<Time>]) {
        let Plan { hardware, capabilities, .. } = self.plan;
        // A flapping link has very many outages, so those are searched and not scanned.
        let others = Vec::from_iter(spells.iter().filter(|(_, ailment)| *ailment != Ailment::Dark));
        let spans = others.iter().map(|(times, _)| times).chain(outages);
        let changes: BTreeSet<Time> = spans.flat_map(|times| [times.start, times.end]).collect();
        let (mut errors, mut narrowing) = (Some(hardware.ber), 1);
        for now in changes {
            let next = outages.get(outages.partition_point(|outage| outage.end <= now));
            let (mut ber, mut by) = (next.is_none_or(|outage| now < outage.start).then_some(hardware.ber), 1);
            for (_, ailment) in others.iter().filter(|(times, _)| times.contains(&now)) {
                match *ailment {
                    Ailment::Noisy(own) => ber = ber.map(|ber| ber.max(own)),
                    Ailment::Narrow(own) => by = own.max(by),
                    Ailment::Dark | Ailment::Miswired => {}
                }
            }
            if std::mem::replace(&mut narrowing, by) != by {
                self.strike(&ends, now, PortFault::Narrow(by, capabilities.coding.codeword_time * by));
            }
            if std::mem::replace(&mut errors, ber) != ber {
                let errors = ber.map(|ber| Errors::new(capabilities.coding.fec, ber, hardware.burst_length));
                self.strike(&ends, now, PortFault::Errors(errors));
            }
        }
    }

    /// Whether a link that is down starts again as soon as it has a signal, without waiting for management.
    fn links_restart_alone(&self) -> bool {
        !matches!(self.plan.capabilities.recovery.containment, ContainmentMode::Station(_) | ContainmentMode::Link)
    }

    /// Says when management routes round a link between switches, if any of its outages is long enough for that.
    ///
    /// What the link still holds then, or is given soon after, must not arrive behind later traffic on the new path. So
    /// management takes the link down, and it stays down for at least another recovery delay.
    fn close_trunk(&mut self, ends: [PortAddress; 2], outages: &mut Vec<Range<Time>>) -> Option<Time> {
        if outages.first()?.start == Time::ZERO {
            return Some(Time::ZERO);
        }
        let delay = self.plan.response_time();
        let at = outages.iter().find(|times| times.start + delay < times.end)?.start + delay;
        self.strike(&ends, at, PortFault::Disable);
        if self.links_restart_alone() {
            outages.push(at..at + delay);
            *outages = merged(outages.drain(..));
        }
        Some(at)
    }

    fn finish(mut self) -> FaultPlan {
        let (plan @ Plan { wiring, capabilities, .. }, mut closures) = (self.plan, Vec::new());
        for (jack, spells) in std::mem::take(&mut self.spells) {
            let ends = [jack, wiring.far(jack)];
            let of =
                |wanted| spells.iter().filter(move |(_, ailment)| *ailment == wanted).map(|(times, _)| times.clone());
            let identities = ends.map(|end| wiring.identity(end));
            let mut outages = merged(of(Ailment::Dark));
            if identities.iter().all(|own| own.end == End::Switch)
                && let Some(at) = self.close_trunk(ends, &mut outages)
            {
                closures.push((at, ends));
            }
            self.play(ends, &spells, &outages);
            // What is on the cable still arrives.
            for times in outages.iter().filter(|times| times.start + capabilities.link_delay < times.end) {
                self.strike(&ends, times.start + capabilities.link_delay, PortFault::Signal(false));
                self.strike(&ends, times.end, PortFault::Signal(true));
            }
            let distrust = outages.iter().map(|times| times.start..times.end + plan.response_time());
            let distrust = merged(distrust.chain(of(Ailment::Miswired)));
            for own in identities.iter().filter(|own| own.end == End::Accelerator) {
                for times in distrust.iter().cloned() {
                    let last = outages[..outages.partition_point(|outage| outage.start < times.end)].last();
                    let last = last.filter(|outage| times.start <= outage.start);
                    let works_at = last.filter(|_| self.links_restart_alone()).map_or(times.end, |outage| outage.end);
                    self.schedule.distrust.push(Distrust { port: (own.id, own.port), times, works_at });
                }
            }
        }
        for (jacks, spells) in std::mem::take(&mut self.clocks) {
            for now in spells.iter().flat_map(|(times, _)| [times.start, times.end]) {
                let rates = spells.iter().filter(|(times, _)| times.contains(&now)).map(|&(_, rate)| rate);
                self.strike(&jacks, now, PortFault::Clock(rates.fold(FULL_RATE, u16::min)));
            }
        }
        for rerouting in management::reroutings(wiring, &self.schedule.pods, &closures).into_iter().map(Arc::new) {
            for (address, chip) in rerouting.tables(wiring, &self.schedule.pods) {
                self.cue(PortAddress { address, port: 0 }, rerouting.at, FaultEvent::Table(chip));
            }
            if capabilities.posting.is_some() && rerouting.at > Time::ZERO {
                for address in (0..wiring.nodes()).map(|id| wiring.address(id)) {
                    self.cue(
                        PortAddress { address, port: 0 },
                        rerouting.at,
                        FaultEvent::Rerouted(Arc::clone(&rerouting)),
                    );
                }
            }
        }
        self.schedule.cues.values_mut().for_each(|cues| cues.sort_by_key(|&(at, _)| at));
        self.schedule
    }
}

/// In order, with those that meet made one.
fn merged(spans: impl Iterator<Item = Range<Time>>) -> Vec<Range<Time>> {
    let mut spans: Vec<_> = spans.collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let meets = next.start <= last.end;
        last.end = if meets { last.end.max(next.end) } else { last.end };
        meets
    });
    spans
}
