//! An accelerator's event loop, which joins its originator and its completer to a fabric's stacks.

mod host;

use flitwise_base::support::prefetch;
use flitwise_base::transaction::{Driver, Request};
use flitwise_base::units::Time;
use flitwise_protocol::{Fabric, PortManagement, Stack};

use self::host::StackHost;
use crate::engine::Channel;
use crate::pod::audit::Audit;
use crate::pod::endpoint::originator::{IssuedRequest, OutgoingSignal};
use crate::pod::endpoint::recovery::{RecoveryManager, StackAction, StackCommand};
use crate::pod::endpoint::state::{Endpoint, EndpointConfig, StackInterface, StackPort};
use crate::pod::message::{Inbox, Message, PodWindow};
use crate::pod::observe::telemetry::PodTelemetry;
use crate::pod::stack_input::Outbound;

/// An accelerator or a memory node on the fabric `F`.
pub struct Accelerator<F: Fabric> {
    stacks: Vec<StackSlot<F>>,
    /// The earliest time at which any stack must advance.
    stacks_wake: Time,
    pub endpoint: Endpoint,
}

/// One stack, and what the accelerator keeps for it.
struct StackSlot<F: Fabric> {
    stack: F::Stack,
    /// The time when the stack must next advance, unless it is given something first.
    wake: Time,
    interface: StackInterface,
}

impl<F: Fabric> StackSlot<F> {
    /// Works out when the stack must advance after it, or its pipeline, has been given something. Once is enough for
    /// several transactions in a row.
    #[inline(always)]
    fn update_wake(&mut self, now: Time, recovery: &Option<Box<RecoveryManager>>) -> Time {
        self.wake = self.stack.ready_at().max(now);
        if self.interface.pipeline.is_some() {
            std::hint::cold_path();
            self.wake = self.wake.min(self.interface.next_deadline(recovery.as_deref()));
        }
        self.wake
    }
}

impl<F: Fabric> Accelerator<F> {
    /// Makes an accelerator from its `stacks`, in the order of their ports, and from one driver for each workload.
    pub fn new(config: EndpointConfig, stacks: Vec<F::Stack>, drivers: Vec<Box<dyn Driver>>) -> Self {
        let mut slots = Vec::with_capacity(stacks.len());
        for (stack, interface) in stacks.into_iter().zip(config.stack_interfaces()) {
            slots.push(StackSlot { stack, wake: Time::ZERO, interface });
        }
        Self { stacks: slots, stacks_wake: Time::ZERO, endpoint: Endpoint::new(config, drivers) }
    }

    /// Handles everything that is due before the end of the window, and returns when there is more to do.
    #[inline(never)]
    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut PodWindow<F>) -> Time {
        self.prefetch(inbox);
        self.endpoint.meter.settle(window.start);
        let mut next_packet = inbox.links.iter().map(Channel::next_arrival).fold(Time::NEVER, Time::min);

        // Each round goes from the links up and back down. What the stacks deliver on the way down is handled by
        // another round at the same instant.
        loop {
            let mut now = self.next_traffic(inbox, next_packet);
            if let Some(recovery) = &self.endpoint.recovery {
                std::hint::cold_path();
                let fault_due = recovery.next_deadline();
                now = now.min(fault_due);
                if fault_due == now && now < window.end {
                    self.handle_fault_inputs(now, window);
                }
            }
            if now >= window.end {
                self.endpoint.report_progress(window.progress);
                return now;
            }

            if next_packet == now {
                next_packet = self.receive_packets(now, &mut inbox.links, window);
            }
            while let Some(signal) = inbox.signals.pop_due(now) {
                self.endpoint.originator.on_signal(now, signal);
            }
            if self.endpoint.completer.next_deadline() <= now {
                self.send_responses(now);
            }
            if self.endpoint.originator.next_deadline() <= now {
                self.send_requests(now, window);
            }
            if self.stacks_wake <= now {
                self.advance_stacks(now, window);
            }
            while let Some(signal) = self.endpoint.originator.poll_signal() {
                self.send_signal(now, signal, window);
            }

            if self.endpoint.recovery.is_some() {
                std::hint::cold_path();
                let is_last_round = self.next_traffic(inbox, next_packet) > now;
                if is_last_round {
                    self.react_to_failures(now, window);
                }
            }
        }
    }

    #[inline]
    fn prefetch(&self, inbox: &Inbox<F>) {
        prefetch::whole(self);
        for slot in &self.stacks {
            prefetch::whole(slot);
        }
        self.endpoint.originator.prefetch();
        for link in &inbox.links {
            F::prefetch(link.upcoming(0), link.upcoming(1));
        }
    }

    /// Returns the time when anything but a fault next needs a round.
    #[inline]
    fn next_traffic(&self, inbox: &Inbox<F>, next_packet: Time) -> Time {
        let Endpoint { originator, completer, .. } = &self.endpoint;
        let above_stacks = originator.next_deadline().min(completer.next_deadline()).min(inbox.signals.next_arrival());
        above_stacks.min(next_packet).min(self.stacks_wake)
    }

    /// Gives the stacks the packets that have arrived, and returns when the next one does.
    #[inline(never)]
    fn receive_packets(&mut self, now: Time, links: &mut [Channel<F::Packet>], window: &mut PodWindow<F>) -> Time {
        let mut next_packet = Time::NEVER;
        for (link_number, link) in links.iter_mut().enumerate() {
            while let Some(packet) = link.pop_due(now) {
                F::prefetch(link.upcoming(0), link.upcoming(1));
                let StackPort { stack, port } = self.endpoint.ports[link_number];
                let slot = &mut self.stacks[usize::from(stack)];
                let mut host = StackHost { now, interface: &mut slot.interface, endpoint: &mut self.endpoint, window };
                slot.stack.receive(now, port.into(), packet, &mut host);
                self.stacks_wake = self.stacks_wake.min(slot.update_wake(now, &self.endpoint.recovery));
            }
            next_packet = next_packet.min(link.next_arrival());
        }
        next_packet
    }

    /// Has the completer carry out the requests that are due, and gives their responses to the stacks.
    #[inline(never)]
    fn send_responses(&mut self, now: Time) {
        let Endpoint { originator, completer, recovery, observer, .. } = &mut self.endpoint;
        let mut latest_stack = None;
        while completer.next_deadline() <= now {
            let serve = |request: &Request| originator.serve(now, request);
            completer.finish_next(serve, |index, access, response| {
                let slot = &mut self.stacks[index];
                if let Some(pipeline) = &mut slot.interface.pipeline {
                    std::hint::cold_path();
                    if let Some(observer) = observer {
                        observer.on_response_ready(now, index);
                    }
                    pipeline.outbound.push(now, Outbound::Response(*access, response));
                } else {
                    slot.stack.respond(now, access, response);
                }
                if let Some(previous) = latest_stack.replace(index).filter(|&previous| previous != index) {
                    self.stacks_wake = self.stacks_wake.min(self.stacks[previous].update_wake(now, recovery));
                }
            });
        }
        self.update_wake(now, latest_stack);
    }

    /// Gives the stacks every request that the originator can issue.
    #[inline(never)]
    fn send_requests(&mut self, now: Time, window: &mut PodWindow<F>) {
        let mut latest_stack = None;
        while let Endpoint { originator, observer, .. } = &mut self.endpoint
            && let Some(IssuedRequest { stack: index, access, data }) =
                originator.poll(now, window.tally, window.progress, observer)
        {
            let slot = &mut self.stacks[index];
            if let Some(pipeline) = &mut slot.interface.pipeline {
                std::hint::cold_path();
                pipeline.outbound.push(now, Outbound::Request(access, data));
            } else {
                let sideband = slot.interface.checker.issue(&access, &data);
                slot.stack.request(now, Request { access, data, sideband });
            }
            self.update_wake(now, latest_stack.replace(index).filter(|&previous| previous != index));
        }
        self.update_wake(now, latest_stack);
    }

    /// Works out when a stack that has been given something must advance.
    #[inline(always)]
    fn update_wake(&mut self, now: Time, stack: Option<usize>) {
        if let Some(index) = stack {
            self.stacks_wake = self.stacks_wake.min(self.stacks[index].update_wake(now, &self.endpoint.recovery));
        }
    }

    #[inline(never)]
    fn advance_stacks(&mut self, now: Time, window: &mut PodWindow<F>) {
        let mut earliest = Time::NEVER;
        for StackSlot { stack, wake, interface } in &mut self.stacks {
            if *wake <= now {
                let mut host = StackHost { now, interface, endpoint: &mut self.endpoint, window };
                if host.interface.pipeline.is_some() {
                    host.before_advance(stack);
                }
                *wake = stack.advance(now, &mut host);
                if host.interface.pipeline.is_some() {
                    *wake = host.after_advance(stack).min(*wake);
                }
            }
            earliest = earliest.min(*wake);
        }
        self.stacks_wake = earliest;
    }

    fn send_signal(&mut self, now: Time, OutgoingSignal { to, signal }: OutgoingSignal, window: &mut PodWindow<F>) {
        let Endpoint { id, wiring, signal_delay, originator, .. } = &mut self.endpoint;
        if to == *id {
            originator.on_signal(now, signal);
        } else {
            window.send(wiring.address(to), now + *signal_delay, Message::Signal(signal));
        }
    }

    /// Handles the fault events that are due, and the fabric manager's recovery if it is.
    #[cold]
    fn handle_fault_inputs(&mut self, now: Time, window: &mut PodWindow<F>) {
        while let Endpoint { recovery: Some(recovery), originator, .. } = &mut self.endpoint {
            if !recovery.handle_next_input(now, originator, window.progress) {
                recovery.resume_if_drained(now, originator);
                return;
            }
            self.carry_out_commands(now, window);
        }
    }

    /// Shows the recovery manager what has happened to each stack during this instant.
    #[cold]
    fn react_to_failures(&mut self, now: Time, window: &mut PodWindow<F>) {
        for index in 0..self.stacks.len() {
            let Endpoint { recovery: Some(recovery), originator, .. } = &mut self.endpoint else { return };
            recovery.react(now, index, self.stacks[index].stack.health(), originator);
            self.carry_out_commands(now, window);
        }
        if let Endpoint { recovery: Some(recovery), originator, .. } = &mut self.endpoint {
            recovery.resume_if_drained(now, originator);
        }
    }

    /// Does to the stacks what the recovery manager has asked for.
    #[inline(never)]
    fn carry_out_commands(&mut self, now: Time, window: &mut PodWindow<F>) {
        while let Some(recovery) = &mut self.endpoint.recovery
            && let Some(StackCommand { stack: index, action }) = recovery.poll_command()
        {
            let StackSlot { stack, wake, interface } = &mut self.stacks[index];
            let mut host = StackHost::<F> { now, interface, endpoint: &mut self.endpoint, window };
            match action {
                StackAction::InjectFault { port, fault } => stack.inject_fault(now, port, fault),
                StackAction::ReportFailures => {
                    host.feed_stack(stack);
                }
                StackAction::Recover => {
                    stack.recover(now);
                    host.feed_stack(stack);
                }
            }
            *wake = now;
            self.stacks_wake = now;
        }
    }

    pub fn wind_down(&mut self, at: Time) {
        self.endpoint.wind_down(at);
        for slot in &mut self.stacks {
            slot.stack.wind_down(at);
        }
    }

    pub fn read_telemetry(&self, telemetry: &mut PodTelemetry) {
        self.endpoint.read_telemetry(&self.inspectable_stacks(), telemetry);
    }

    pub fn inspect(&self, audit: &mut Audit) {
        self.endpoint.inspect(&self.inspectable_stacks(), audit);
    }

    fn inspectable_stacks(&self) -> Vec<(&dyn PortManagement, &StackInterface)> {
        self.stacks.iter().map(|slot| (&slot.stack as &dyn PortManagement, &slot.interface)).collect()
    }
}
