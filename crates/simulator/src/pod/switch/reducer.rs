//! In-network compute: the part of a switch that serves one port's multicast stores and load-reduces.
//!
//! No fabric's formats for these operations are public, so only their behaviour is modelled. They travel as the
//! fabric's own writes and reads, which an accelerator addresses to itself. A reducer terminates the protocol with a
//! stack of its own, behind an inner link of no length, and talks only to its port's accelerator. The reducers of a
//! switch send one another requests across the crossbar.
//!
//! ```text
//! accelerator ══ switch port ── inner port ══ stack ── jobs ── the reducers of the group's members
//! ```

mod jobs;
mod round_robin;

use flitwise_base::transaction::{EndpointId, Request, Response};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{
    CreditReturn, DeviceKind, EgressQueues, Fabric, Host, LinkEnd, PortManagement, Stack, SwitchCore, SwitchPort,
    Transmission,
};

use self::jobs::Jobs;
pub use self::jobs::{GroupRange, JobsConfig};
use crate::engine::Channel;
use crate::pod::audit::Audit;
use crate::pod::checker::{Checker, CheckerConfig};
use crate::pod::message::{Forwarded, Inbox, Message, PodWindow, UnitOf};
use crate::pod::stack_input::StackInput;
use crate::pod::switch::crossbar::CrossbarPath;
use crate::pod::switch::egress::Egress;

pub struct ReducerConfig {
    /// The path to the reducer's switch port. The way back takes as long.
    pub switch_port: CrossbarPath,
    /// The delay from one reducer to another.
    pub crossbar_delay: Picos,
    /// The delay that the fabric's ports add to each packet for the link, which the inner link must not have.
    pub link_delay: Picos,
    pub checker: CheckerConfig,
    pub jobs: JobsConfig,
}

/// The reducer beside one switch port.
pub struct Reducer<F: Fabric> {
    stack: F::Stack,
    stack_wake: Time,
    inner_port: F::SwitchPort,
    inner_port_wake: Time,
    state: ReducerState<F>,
}

/// Everything of a reducer that its stack and its inner port can reach.
struct ReducerState<F: Fabric> {
    switch_port: CrossbarPath,
    /// The switch's number for the reducer's port.
    port_number: u16,
    crossbar_delay: Picos,
    link_delay: Picos,
    /// The units that wait for the inner port.
    egress: Egress<UnitOf<F>>,
    /// The inner link, in the direction of the stack.
    to_stack: Channel<F::Packet>,
    /// The inner link, in the direction of the inner port.
    to_inner_port: Channel<F::Packet>,
    checker: Checker,
    jobs: Jobs,
}

impl<F: Fabric> Reducer<F> {
    pub fn new(fabric: &F, config: ReducerConfig) -> Self {
        let id = config.jobs.accelerator;
        Self {
            stack: fabric.stack(id, vec![LinkEnd::error_free(DeviceKind::Accelerator, DeviceKind::Switch)]),
            stack_wake: Time::ZERO,
            inner_port: fabric.switch_port(LinkEnd::error_free(DeviceKind::Switch, DeviceKind::Accelerator)),
            inner_port_wake: Time::ZERO,
            state: ReducerState {
                switch_port: config.switch_port,
                port_number: config.jobs.port.number,
                crossbar_delay: config.crossbar_delay,
                link_delay: config.link_delay,
                egress: Egress::new(),
                to_stack: Channel::default(),
                to_inner_port: Channel::default(),
                checker: Checker::new(id, config.checker),
                jobs: Jobs::new(config.jobs),
            },
        }
    }

    /// Handles everything that is due before the end of the window, and returns when there is more to do.
    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut PodWindow<F>) -> Time {
        let Self { stack, stack_wake, inner_port, inner_port_wake, state } = self;
        let Inbox { crossbar, credit_returns, reductions, .. } = inbox;
        reductions.sort();
        loop {
            let from_crossbar = crossbar.next_arrival().min(credit_returns.next_arrival());
            let port_due = (*inner_port_wake).min(from_crossbar.max(inner_port.ready_at()));
            let on_inner_link = state.to_stack.next_arrival().min(state.to_inner_port.next_arrival());
            let now = port_due.min(*stack_wake).min(reductions.next_arrival()).min(on_inner_link);
            if now >= window.end {
                return now;
            }

            let context = &mut ReducerContext { now, state, window };
            while let Some(packet) = context.state.to_inner_port.pop_due(now) {
                *inner_port_wake = inner_port.receive(now, packet, context).min(*inner_port_wake);
            }
            if port_due.min(*inner_port_wake) <= now {
                context.state.egress.take_from(now, crossbar, |_| true);
                while let Some(credit_return) = credit_returns.pop_due(now) {
                    inner_port.release(now, credit_return);
                }
                *inner_port_wake = inner_port.advance(now, context).max(now);
            }

            let mut has_received = false;
            while let Some(packet) = context.state.to_stack.pop_due(now) {
                stack.receive(now, 0, packet, context);
                has_received = true;
            }
            while let Some(message) = reductions.pop_due(now) {
                context.state.jobs.handle_message(*message);
            }
            if context.send_ready(stack) || has_received {
                *stack_wake = stack.ready_at().max(now);
            }
            if *stack_wake <= now {
                *stack_wake = stack.advance(now, context);
                if context.send_ready(stack) {
                    *stack_wake = stack.ready_at().max(now);
                }
            }
        }
    }

    pub fn wind_down(&mut self, at: Time) {
        self.stack.wind_down(at);
        self.inner_port.wind_down(at);
    }

    pub fn inspect(&self, audit: &mut Audit) {
        let mut findings = Vec::new();
        self.stack.audit(&mut findings);
        self.inner_port.audit(&mut findings);
        self.state.jobs.inspect(&mut audit.counters, &mut findings);
        audit.add_findings(&self.state.jobs.name(), &findings);
        audit.add_verdict(&self.state.checker);
    }
}

/// Gives a reducer's stack the responses and the requests that `jobs` has ready. Returns true if there were any.
fn feed_stack(now: Time, jobs: &mut Jobs, checker: &mut Checker, stack: &mut dyn StackInput) -> bool {
    let mut stack_has_work = false;
    while let Some((access, response)) = jobs.poll_response() {
        stack.send_response(now, &access, response);
        stack_has_work = true;
    }
    while let Some((access, data)) = jobs.poll_request() {
        let sideband = checker.issue(&access, &data);
        stack.send_request(now, Request { access, data, sideband });
        stack_has_work = true;
    }
    stack_has_work
}

/// The reducer at one instant, as its stack's host and as its inner port's switch core.
struct ReducerContext<'a, 'w, F: Fabric> {
    now: Time,
    state: &'a mut ReducerState<F>,
    window: &'a mut PodWindow<'w, F>,
}

impl<F: Fabric> ReducerContext<'_, '_, F> {
    /// Sends everything that the jobs have ready. Returns true if the stack was given anything.
    fn send_ready(&mut self, stack: &mut F::Stack) -> bool {
        let ReducerState { jobs, checker, crossbar_delay, .. } = &mut *self.state;
        let stack_has_work = feed_stack(self.now, jobs, checker, stack);
        for (to, message) in jobs.outbox.drain(..) {
            self.window.send(to, self.now + *crossbar_delay, Message::Reduction(Box::new(message)));
        }
        stack_has_work
    }

    /// Returns the time when a packet reaches the other end of the inner link.
    fn inner_arrival(&self, transmission: &Transmission<F::Packet>) -> Time {
        Time(transmission.arrives.0.saturating_sub(self.state.link_delay.0)).max(self.now)
    }
}

impl<F: Fabric> Host<F::Packet> for ReducerContext<'_, '_, F> {
    fn transmit(&mut self, _port: usize, transmission: Transmission<F::Packet>) {
        let arrival = self.inner_arrival(&transmission);
        self.state.to_inner_port.push(arrival, 0, transmission.packet);
    }

    fn request(&mut self, mut request: Request) {
        if self.state.checker.arrive(&request) {
            request.sideband.delivered = self.now;
            self.state.jobs.handle_request(request);
        }
    }

    fn response(&mut self, response: Response) {
        if self.state.checker.complete(&response) {
            self.state.jobs.handle_response(response);
        }
    }

    /// A reducer does not recover from a failed connection. Its jobs stay open, so the run stalls and names them.
    fn abandon(&mut self, _target: EndpointId) {}
}

impl<F: Fabric> EgressQueues<UnitOf<F>> for ReducerContext<'_, '_, F> {
    fn waiting(&self) -> u8 {
        self.state.egress.waiting()
    }

    fn peek(&self, class: usize) -> Option<&UnitOf<F>> {
        self.state.egress.peek(class)
    }

    fn pop(&mut self, class: usize, leaves: Time) -> UnitOf<F> {
        let (Forwarded { unit, credit_return, .. }, _) = self.state.egress.pop(self.now, class);
        let CrossbarPath { to, delay } = self.state.switch_port;
        self.window.send(to, leaves + delay, Message::CreditReturn(credit_return));
        unit
    }
}

impl<F: Fabric> SwitchCore<F::Packet, UnitOf<F>> for ReducerContext<'_, '_, F> {
    fn transmit(&mut self, transmission: Transmission<F::Packet>) {
        let arrival = self.inner_arrival(&transmission);
        self.state.to_stack.push(arrival, 0, transmission.packet);
    }

    fn forward(&mut self, unit: UnitOf<F>, credit_return: CreditReturn) {
        let CrossbarPath { to, delay } = self.state.switch_port;
        let forwarded = Forwarded { unit, credit_return, ingress: self.state.port_number };
        self.window.send(to, self.now + delay, Message::Crossbar(forwarded));
    }

    fn depth(&self, class: usize) -> u32 {
        self.state.egress.depth(class)
    }
}
