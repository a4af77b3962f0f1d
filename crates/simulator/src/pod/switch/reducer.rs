//! In-network compute: the part of a switch that serves one port's multicast stores and load-reduces.
//!
//! No fabric's formats for these are public, so the model is of behaviour. They travel as the fabric's own writes and
//! reads, which an accelerator addresses to itself. A reducer ends the protocol with a stack of its own, behind a link
//! of no length, and talks only to its port's accelerator. Reducers ask one another across the crossbar.
//!
//! ```text
//! accelerator ══ switch port ── twin port ══ stack ── jobs ──┬── the members' reducers
//! ```

mod jobs;
mod round_robin;

pub use jobs::Errand;
use jobs::Jobs;

use crate::engine::{Address, Channel, Window};
use crate::pod::checker::Checker;
use crate::pod::node::{Forwarded, Inbox, Message, Node, UnitOf};
use crate::pod::switch::egress::Egress;
use crate::pod::{Audit, Plan, wiring};
use flitwise_base::transaction::{EndpointId, Request, Response};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{
    Core, CreditReturn, End, Fabric, Host, Inspect, Link, Queues, Stack, SwitchPort, Transmission,
};

pub struct Reducer<F: Fabric> {
    stack: F::Stack,
    twin: F::SwitchPort,
    /// When the stack, and the twin, must advance.
    wakes: [Time; 2],
    state: State<F>,
}

struct State<F: Fabric> {
    /// Its switch port: the component, and the number on the chip.
    port: (Address, u16),
    /// To or from that port.
    delay: Picos,
    /// What the fabric adds to every link, and the inner one does not have.
    link_delay: Picos,
    egress: Egress<UnitOf<F>>,
    to_stack: Channel<F::Packet>,
    to_twin: Channel<F::Packet>,
    checker: Checker,
    jobs: Jobs,
}

/// The reducer, as its stack and its twin port see it.
struct Inside<'a, 'w, F: Fabric> {
    now: Time,
    state: &'a mut State<F>,
    window: &'a mut Window<'w, Node<F>>,
}

impl<F: Fabric> Reducer<F> {
    /// For the switch port `wires`, which faces accelerator `id`.
    pub fn new(fabric: &F, plan: &Plan, id: EndpointId, wires: &wiring::SwitchPort) -> Self {
        let state = State {
            port: (wires.chip.addresses[usize::from(wires.number)], wires.number),
            delay: plan.reducer_delay(),
            link_delay: plan.capabilities.link_delay,
            egress: Egress::new(),
            to_stack: Channel::default(),
            to_twin: Channel::default(),
            checker: Checker::new(id, plan),
            jobs: Jobs::new(plan, id, wires.clone()),
        };
        let stack = fabric.stack(id, vec![Link::sound(End::Accelerator, End::Switch)]);
        let twin = fabric.switch_port(Link::sound(End::Switch, End::Accelerator));
        Self { stack, twin, wakes: [Time::ZERO; 2], state }
    }

    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        let (Self { stack, twin, wakes: [stack_wake, twin_wake], state }, Inbox { crossbar, freed, errands, .. }) =
            (self, inbox);
        errands.settle();
        loop {
            let twin_due = (*twin_wake).min(crossbar.next().min(freed.next()).max(twin.ready_at()));
            let now =
                twin_due.min(*stack_wake).min(errands.next()).min(state.to_stack.next()).min(state.to_twin.next());
            if now >= window.end {
                return now;
            }
            let inside = &mut Inside { now, state, window };
            while let Some(packet) = inside.state.to_twin.pop_due(now) {
                *twin_wake = twin.receive(now, packet, inside).min(*twin_wake);
            }
            if twin_due.min(*twin_wake) <= now {
                while let Some(forwarded) = crossbar.pop_due(now) {
                    inside.state.egress.push(now, forwarded);
                }
                while let Some(credit_return) = freed.pop_due(now) {
                    twin.release(now, credit_return);
                }
                *twin_wake = twin.advance(now, inside).max(now);
            }

            let mut roused = false;
            while let Some(packet) = inside.state.to_stack.pop_due(now) {
                stack.receive(now, 0, packet, inside);
                roused = true;
            }
            while let Some(errand) = errands.pop_due(now) {
                inside.state.jobs.on_errand(*errand);
            }
            if inside.feed(stack) || roused {
                *stack_wake = stack.ready_at().max(now);
            }
            if *stack_wake <= now {
                *stack_wake = stack.advance(now, inside);
                if inside.feed(stack) {
                    *stack_wake = stack.ready_at().max(now);
                }
            }
        }
    }

    pub fn wind_down(&mut self, at: Time) {
        self.stack.wind_down(at);
        self.twin.wind_down(at);
    }

    pub fn inspect(&self, Audit { integrity, missing_posted, counters, findings, .. }: &mut Audit) {
        let (State { checker, jobs, .. }, mut own) = (&self.state, Vec::new());
        self.stack.audit(&mut own);
        self.twin.audit(&mut own);
        jobs.inspect(counters, &mut own);
        findings.extend(own.iter().map(|finding| format!("{}: {finding}", jobs.name())));
        *integrity += checker.verdict();
        *missing_posted += checker.missing_posted;
    }
}

impl<F: Fabric> Inside<'_, '_, F> {
    /// Sends what the jobs have ready. Says whether the stack was given anything.
    fn feed(&mut self, stack: &mut F::Stack) -> bool {
        let (State { jobs, checker, .. }, now, mut fed) = (&mut *self.state, self.now, false);
        while let Some((access, response)) = jobs.poll_response() {
            stack.respond(now, &access, response);
            fed = true;
        }
        while let Some((access, data)) = jobs.poll_request() {
            stack.request(now, Request { sideband: checker.issue(&access, &data), access, data });
            fed = true;
        }
        for (to, errand) in jobs.errands.drain(..) {
            self.window.send(to, now + jobs.crossbar_delay, Message::Errand(Box::new(errand)));
        }
        fed
    }

    fn arrival(&self, transmission: &Transmission<F::Packet>) -> Time {
        Time(transmission.arrives.0.saturating_sub(self.state.link_delay.0)).max(self.now)
    }
}

impl<F: Fabric> Host<F::Packet> for Inside<'_, '_, F> {
    fn transmit(&mut self, _port: usize, transmission: Transmission<F::Packet>) {
        let arrival = self.arrival(&transmission);
        self.state.to_twin.push(arrival, 0, transmission.packet);
    }

    fn request(&mut self, mut request: Request) {
        if self.state.checker.arrive(&request) {
            request.sideband.delivered = self.now;
            self.state.jobs.on_request(request);
        }
    }

    fn response(&mut self, response: Response) {
        if self.state.checker.complete(&response) {
            self.state.jobs.on_response(response);
        }
    }

    /// Its jobs stay open, so the run stalls and names them.
    fn abandon(&mut self, _target: EndpointId) {}
}

impl<F: Fabric> Queues<UnitOf<F>> for Inside<'_, '_, F> {
    fn waiting(&self) -> u8 {
        self.state.egress.waiting()
    }

    fn peek(&self, class: usize) -> Option<&UnitOf<F>> {
        self.state.egress.peek(class)
    }

    fn pop(&mut self, class: usize, leaves: Time) -> UnitOf<F> {
        let (Forwarded { unit, credit_return, .. }, _) =
            self.state.egress.pop(self.now, class).expect("a port pops only what it has seen");
        self.window.send(self.state.port.0, leaves + self.state.delay, Message::Freed(credit_return));
        unit
    }
}

impl<F: Fabric> Core<F::Packet, UnitOf<F>> for Inside<'_, '_, F> {
    fn transmit(&mut self, transmission: Transmission<F::Packet>) {
        let arrival = self.arrival(&transmission);
        self.state.to_stack.push(arrival, 0, transmission.packet);
    }

    fn forward(&mut self, unit: UnitOf<F>, credit_return: CreditReturn) {
        let (port, ingress) = self.state.port;
        self.window.send(
            port,
            self.now + self.state.delay,
            Message::Crossbar(Forwarded { unit, credit_return, ingress }),
        );
    }

    fn depth(&self, class: usize) -> u32 {
        self.state.egress.depth(class)
    }
}
