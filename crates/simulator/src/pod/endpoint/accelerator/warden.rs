//! An accelerator in a pod where things can go wrong: the faults that befall it, how it reacts by its fabric's rules,
//! and management's call.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Accelerator, Socket};
use crate::engine::Window;
use crate::pod::Series;
use crate::pod::endpoint::watchdog::{Alarms, Modes, Watchdog};
use crate::pod::fault::journal::{Event, Journal};
use crate::pod::fault::schedule::{FaultEvent, FaultEvents, FaultPlan};
use crate::pod::node::{Inbox, Node};
use crate::pod::wiring::PortAddress;
use crate::pod::{Audit, Plan};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{ContainmentMode, Fabric, Health, Inspect, Stack};

/// A node, and one of this accelerator's ports or one of that node's.
type Ports = BTreeSet<(EndpointId, u16)>;

pub struct Warden {
    schedule: Arc<FaultPlan>,
    cues: FaultEvents,
    containment: ContainmentMode,
    picks_port: bool,
    /// From trouble until management's call.
    response_time: Picos,
    /// When the trouble began that management has yet to answer, and when it will next trust a link again.
    troubled_since: Time,
    review_at: Time,
    /// As management last told it.
    down: Ports,
    avoided: Ports,
    /// Set while it lets its transactions drain, so that none on a new path can pass one on the old.
    steering: Option<(Event, Option<usize>)>,
    is_dead: bool,
    /// By socket, when it was last looked at.
    healths: Vec<Health>,
    /// When the run winds down.
    stop: Time,
    timeouts: u64,
    journal: Journal,
    deliveries: Series,
}

impl Warden {
    pub fn new(id: EndpointId, plan: &Plan) -> Self {
        let (down, avoided, journal, deliveries) = Default::default();
        Self {
            schedule: Arc::clone(&plan.schedule),
            cues: plan.schedule.cues(plan.wiring.address(id)),
            containment: plan.capabilities.recovery.containment,
            picks_port: plan.capabilities.picks_port,
            response_time: plan.response_time(),
            troubled_since: Time::NEVER,
            // The pod starts with what is known to be missing left out.
            review_at: Time::ZERO,
            down,
            avoided,
            steering: None,
            is_dead: false,
            healths: vec![Health::default(); plan.wiring.far_ends(id).len() / plan.capabilities.ports_per_stack],
            stop: Time::NEVER,
            timeouts: 0,
            journal,
            deliveries,
        }
    }

    fn call_at(&self) -> Time {
        let at = (self.troubled_since + self.response_time).min(self.review_at);
        if at < self.stop && !self.is_dead { at } else { Time::NEVER }
    }

    pub fn wind_down(&mut self, at: Time) {
        self.stop = at;
        self.cues.retain(|&(time, _)| time < at);
    }

    fn note(&mut self, now: Time, fault: Option<usize>, event: Event, count: u64) {
        self.journal.note(now, fault.filter(|_| now < self.stop && count > 0), event, count);
    }
}

impl<F: Fabric> Socket<F> {
    fn watchdog(&mut self) -> &mut Watchdog {
        self.crossing
            .as_mut()
            .and_then(|crossing| crossing.watchdog.as_mut())
            .expect("a warden's stacks have watchdogs")
    }

    fn modes(&self) -> Option<&Modes> {
        Some(&self.crossing.as_ref()?.watchdog.as_ref()?.modes)
    }
}

impl<F: Fabric> Accelerator<F> {
    /// An instant at a time, with the warden's turn before and after each.
    #[inline(never)]
    pub(super) fn advance_with(
        &mut self,
        warden: &mut Warden,
        inbox: &mut Inbox<F>,
        window: &mut Window<Node<F>>,
    ) -> Time {
        let phases = if warden.schedule.faults.is_empty() { 0 } else { window.tally.len() };
        let payload = |window: &Window<Node<F>>| window.tally[..phases].iter().map(|phase| phase.payload).sum::<u64>();
        let mut next = self.run_until(Time::ZERO, inbox, window);
        loop {
            let now = next.min(warden.call_at()).min(warden.cues.front().map_or(Time::NEVER, |cue| cue.0));
            if now >= window.end {
                return now;
            }
            while let Some((_, cue)) = warden.cues.pop_front_if(|cue| cue.0 <= now) {
                self.on_cue(now, cue, warden, window);
            }
            if warden.call_at() <= now {
                self.take_call(now, warden, window);
            }
            self.steer(now, warden);
            let before = payload(window);
            next = self.run_until(now + Picos(1), inbox, window);
            if payload(window) > before {
                warden.deliveries.record(now, payload(window) - before);
            }
            (0..self.sockets.len()).for_each(|index| self.react(now, index, warden, window));
            self.steer(now, warden);
            next = next.min(self.wake).min(self.originator.next());
        }
    }

    fn on_cue(&mut self, now: Time, cue: FaultEvent, warden: &mut Warden, window: &mut Window<Node<F>>) {
        match cue {
            FaultEvent::Port(port, port_fault) => {
                let (index, port) = self.plugs[usize::from(port)];
                let socket = &mut self.sockets[usize::from(index)];
                socket.stack.inject_fault(now, port.into(), port_fault);
                (socket.wake, self.wake) = (now, now);
            }
            // A request on the new path would confirm posted writes that the old path has lost.
            FaultEvent::Rerouted(rerouting) => {
                let address = self.wiring.address(self.id);
                for socket in &mut self.sockets {
                    let from = PortAddress { address, port: socket.first_port as u16 };
                    socket.watchdog().doubt_posted_writes(|target| rerouting.moves(&self.wiring, from, target));
                }
            }
            FaultEvent::Die => {
                warden.is_dead = true;
                (0..self.sockets.len()).for_each(|index| self.isolate(now, index, false, window));
            }
            FaultEvent::Wait => {
                self.originator.hold(now, true);
                let joins = warden.cues.iter().filter(|cue| matches!(cue.1, FaultEvent::Join)).map(|cue| cue.0);
                window.progress.horizon = joins.fold(window.progress.horizon, Time::max);
            }
            FaultEvent::Join if warden.cues.iter().all(|cue| !matches!(cue.1, FaultEvent::Join)) => {
                self.originator.hold(now, false)
            }
            _ => {}
        }
    }

    /// Lets `change` fail transactions of one stack, and passes their failures on.
    fn command(&mut self, now: Time, index: usize, window: &mut Window<Node<F>>, change: impl FnOnce(&mut Watchdog)) {
        change(self.sockets[index].watchdog());
        let (stack, wake, mut services) = self.serve(index, now, window);
        services.feed(stack);
        (*wake, self.wake) = (now, now);
    }

    fn isolate(&mut self, now: Time, index: usize, drops: bool, window: &mut Window<Node<F>>) {
        self.command(now, index, window, |watchdog| {
            (watchdog.modes.isolated, watchdog.modes.dropping) = (true, watchdog.modes.dropping || drops);
            watchdog.give_up(now, |_| true);
        });
    }

    fn react(&mut self, now: Time, index: usize, warden: &mut Warden, window: &mut Window<Node<F>>) {
        let socket = &mut self.sockets[index];
        let Alarms { timeouts, errors, failed_connections } = std::mem::take(&mut socket.watchdog().alarms);
        let (health, ports) =
            (socket.stack.health(), socket.first_port as u16..(socket.first_port + socket.far_ends.len()) as u16);
        let before = std::mem::replace(&mut warden.healths[index], health);
        if health == before && timeouts + errors + failed_connections == 0 {
            return;
        }
        let jack = |port| PortAddress { address: self.wiring.address(self.id), port };
        let own = warden.schedule.latest_on(now, jack(ports.start)..jack(ports.end));
        let near = warden.schedule.latest_near(now, self.id).filter(|_| !warden.is_dead);
        let alarms =
            [(Event::Timeout, timeouts), (Event::Error, errors), (Event::FailedConnection, failed_connections)];
        for (event, count) in Event::between(before, health).chain(alarms) {
            warden.note(now, if event.is_of_link() { own } else { near }, event, count);
        }
        warden.timeouts += timeouts;

        // A link that management has closed already is no news.
        let went_down = health.is_down && !before.is_down && !warden.down.contains(&(self.id, ports.start));
        match warden.containment {
            ContainmentMode::Station(size) if went_down || timeouts > 0 => {
                let is_new = !self.sockets[index].watchdog().modes.isolated;
                warden.note(now, if went_down { own } else { near }, Event::Isolation, is_new.into());
                let station = index / size * size..self.sockets.len().min((index / size + 1) * size);
                station.for_each(|sibling| self.isolate(now, sibling, went_down, window));
            }
            ContainmentMode::Link if went_down => self.isolate(now, index, false, window),
            ContainmentMode::Flush if health.flushes > before.flushes && ports.len() == 1 => {
                self.command(now, index, window, |watchdog| watchdog.give_up(now, |_| true));
            }
            _ => {}
        }
        if went_down && warden.containment != ContainmentMode::Failover || timeouts + failed_connections > 0 {
            warden.troubled_since = warden.troubled_since.min(now);
        }
        if before.is_down && !health.is_down && warden.down.contains(&(self.id, ports.start)) {
            warden.review_at = now;
        }
    }

    /// The ports that management would have it keep off, and when that may change.
    fn down_ports(&self, now: Time, warden: &Warden) -> (Ports, Time) {
        let (mut down, review_at) = warden.schedule.distrusted(now, self.id, &warden.down);
        if matches!(warden.containment, ContainmentMode::Station(_) | ContainmentMode::Link) {
            down.extend(
                (0..).zip(&warden.healths).filter(|(_, health)| health.is_down).map(|(port, _)| (self.id, port)),
            );
        }
        (down, review_at)
    }

    /// Whether management's call would mend anything.
    fn needs_call(&self, now: Time, warden: &Warden) -> bool {
        let is_in_mode = |modes: &Modes| modes.isolated || !modes.severed.is_empty();
        self.sockets.iter().filter_map(Socket::modes).any(is_in_mode)
            || warden.troubled_since <= now && !self.down_ports(now, warden).0.is_subset(&warden.down)
    }

    /// Management clears its modes, closes the paths that lead nowhere, and has it take others.
    fn take_call(&mut self, now: Time, warden: &mut Warden, window: &mut Window<Node<F>>) {
        let (down, review_at) = self.down_ports(now, warden);
        let event = if self.needs_call(now, warden) { Event::Recovery } else { Event::Admission };
        let is_news = event == Event::Recovery || !warden.down.is_subset(&down);
        let fault = warden.schedule.latest_near(warden.troubled_since.min(now), self.id).filter(|_| is_news);
        let (id, wiring, mut avoided) = (self.id, Arc::clone(&self.wiring), Ports::new());
        let is_cut = |target: EndpointId, port: u16| {
            down.contains(&(id, port))
                || wiring.arrival(id, port, target).is_some_and(|port| down.contains(&(target, port)))
        };
        for index in 0..self.sockets.len() {
            let socket = &mut self.sockets[index];
            let ports = socket.first_port as u16..(socket.first_port + socket.far_ends.len()) as u16;
            let mut closed = BTreeSet::new();
            for target in (0..wiring.nodes()).filter(|_| !down.is_empty()) {
                let cut: Vec<u16> = ports.clone().filter(|&port| is_cut(target, port)).collect();
                // A stack that chooses among its ports itself can only be taken whole.
                let is_whole = cut.len() == ports.len();
                if is_whole || !warden.picks_port && warden.containment != ContainmentMode::Failover {
                    closed.extend(cut.iter().map(|port| (target, (port - ports.start) as u8)));
                    avoided.extend(cut.iter().map(|&port| (target, port)));
                } else if warden.picks_port && !cut.is_empty() {
                    avoided.extend(ports.clone().map(|port| (target, port)));
                }
            }
            socket.stack.recover(now);
            // What is open on a closed path is left to end by itself. Failed now, it might yet land on later writes.
            self.command(now, index, window, |watchdog| watchdog.modes = Modes { closed, ..Modes::default() });
        }
        if avoided != warden.avoided && warden.steering.is_none() {
            self.originator.pause(now);
            warden.steering = Some((event, fault));
        } else {
            warden.note(now, fault, event, 1);
        }
        (warden.down, warden.avoided, warden.review_at, warden.troubled_since) =
            (down, avoided, review_at, Time::NEVER);
    }

    fn steer(&mut self, now: Time, warden: &mut Warden) {
        if let Some((event, fault)) = warden.steering.take_if(|_| self.originator.is_drained()) {
            self.originator.resume(now, warden.avoided.clone());
            warden.note(now, fault, event, 1);
        }
    }

    pub(super) fn inspect_warden(&self, warden: &Warden, audit: &mut Audit) {
        audit.journal.merge(&warden.journal);
        audit.deliveries.merge(&warden.deliveries);
        audit.counters.add("response_timeouts", warden.timeouts);
        if !warden.is_dead
            && warden.troubled_since < warden.stop
            && self.needs_call(warden.stop.min(warden.troubled_since + warden.response_time), warden)
        {
            audit.journal.unrecovered.extend(warden.schedule.latest_near(warden.troubled_since, self.id));
        }
    }
}
