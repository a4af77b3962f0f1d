//! Moves transactions between the compute die and a stack that has a pipeline, and through its watchdog if it has one.

use flitwise_base::transaction::{Request, Response};
use flitwise_base::units::{Picos, Time};

use crate::engine::Progress;
use crate::pod::checker::Checker;
use crate::pod::endpoint::pipeline::{Inbound, Pipeline};
use crate::pod::endpoint::state::Endpoint;
use crate::pod::observe::statistics::Phase;
use crate::pod::stack_input::{Outbound, StackInput};

/// Everything on the way between the compute die and one stack, borrowed for one instant.
///
/// Before the stack advances, the accelerator calls `deliver_arrivals` and `feed_stack`. It calls `feed_stack` again
/// afterwards, because what has left may have made room. What the stack receives comes in through `receive`.
pub struct Datapath<'a> {
    pub now: Time,
    pub stack: usize,
    pub checker: &'a mut Checker,
    pub pipeline: &'a mut Pipeline,
    pub endpoint: &'a mut Endpoint,
    pub phases: &'a mut [Phase],
    pub progress: &'a mut Progress,
}

impl Datapath<'_> {
    /// Hands the transactions that have crossed to the compute die to the originator and the completer.
    pub fn deliver_arrivals(&mut self) {
        while let Some(arrival) = self.pipeline.inbound.pop_due(self.now) {
            self.deliver(arrival);
        }
    }

    /// Gives the stack every transaction that is ready for it, and reports the requests that have failed. Returns true
    /// if that may have given the stack something to do.
    pub fn feed_stack(&mut self, stack: &mut dyn StackInput) -> bool {
        let now = self.now;
        let Some(recovery) = &mut self.endpoint.recovery else { return self.feed_stack_directly(stack) };
        let watchdog = recovery.watchdog_mut(self.stack);
        let timers = self.endpoint.originator.timers(self.stack);

        let failures = watchdog.poll_failures(now, timers, self.checker, stack);
        let mut stack_has_work = !failures.is_empty();
        loop {
            stack_has_work |= watchdog.send_queued(now, timers, self.checker, stack);
            match self.pipeline.poll_outbound(now, || watchdog.has_given_up(timers) || !stack.has_backlog()) {
                None => break,
                Some(Outbound::Request(access, data)) => watchdog.enqueue(access, data),
                Some(Outbound::Response(..)) if watchdog.containment.drops_incoming => {}
                Some(Outbound::Response(access, response)) => {
                    stack.send_response(now, &access, response);
                    stack_has_work = true;
                }
            }
        }
        for failure in failures {
            self.pass_up(Inbound::Response(failure));
        }
        stack_has_work
    }

    /// Does the work of `feed_stack` for a stack that has no watchdog.
    fn feed_stack_directly(&mut self, stack: &mut dyn StackInput) -> bool {
        let mut stack_has_work = false;
        while let Some(transaction) = self.pipeline.poll_outbound(self.now, || !stack.has_backlog()) {
            match transaction {
                Outbound::Request(access, data) => {
                    let sideband = self.checker.issue(&access, &data);
                    stack.send_request(self.now, Request { access, data, sideband });
                }
                Outbound::Response(access, response) => stack.send_response(self.now, &access, response),
            }
            stack_has_work = true;
        }
        stack_has_work
    }

    /// Takes a transaction that the stack has received, and passes it up unless it must be dropped.
    pub fn receive(&mut self, transaction: Inbound) {
        match transaction {
            Inbound::Request(request) => {
                let watchdog = self.endpoint.watchdog(self.stack);
                let is_dropped = watchdog.is_some_and(|watchdog| watchdog.containment.drops_incoming);
                if !is_dropped && self.checker.arrive(&request) {
                    self.pass_up(Inbound::Request(request));
                }
            }
            Inbound::Response(response) => {
                if let Some(response) = self.match_response(response) {
                    self.pass_up(Inbound::Response(response));
                }
            }
        }
    }

    /// Returns a response with the slot of its transaction as its tag, unless no open transaction awaits it.
    fn match_response(&mut self, response: Response) -> Option<Response> {
        let Some(recovery) = &mut self.endpoint.recovery else {
            return self.checker.complete(&response).then_some(response);
        };
        let watchdog = recovery.watchdog_mut(self.stack);
        // The run must go on for as long as a backlog of failed transactions is draining.
        if watchdog.is_late(response.tag, &response.sideband) {
            self.progress.horizon = self.progress.horizon.max(self.now);
        }
        watchdog.on_response(response, self.endpoint.originator.timers(self.stack), self.checker)
    }

    /// Sends a transaction on its way to the compute die.
    fn pass_up(&mut self, transaction: Inbound) {
        if let Some(observer) = &mut self.endpoint.observer {
            observer.on_passed_up(self.now, self.stack);
        }
        if self.pipeline.inbound.delay() == Picos(0) {
            self.deliver(transaction);
        } else {
            self.pipeline.inbound.push(self.now, transaction);
        }
    }

    fn deliver(&mut self, transaction: Inbound) {
        let Endpoint { originator, completer, recovery, observer, .. } = self.endpoint;
        match transaction {
            Inbound::Request(request) => completer.accept(self.now, self.stack, request, self.progress),
            Inbound::Response(response) => {
                let payload =
                    originator.complete(self.now, self.stack, &response, self.phases, self.progress, observer);
                if let Some(recovery) = recovery {
                    recovery.record_delivery(self.now, payload);
                }
            }
        }
    }
}
