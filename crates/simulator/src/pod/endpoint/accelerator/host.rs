//! The accelerator, as one of its stacks sees it at one instant.

use flitwise_base::transaction::{EndpointId, Op, Request, Response, Sideband};
use flitwise_base::units::Time;
use flitwise_protocol::{Fabric, Host, Stack, Transmission};

use crate::pod::endpoint::datapath::Datapath;
use crate::pod::endpoint::pipeline::Inbound;
use crate::pod::endpoint::state::{Endpoint, StackInterface};
use crate::pod::message::{Message, PodWindow};

/// The [`Host`] that the accelerator lends to one stack for one call.
pub struct StackHost<'a, 'w, F: Fabric> {
    pub now: Time,
    pub interface: &'a mut StackInterface,
    pub endpoint: &'a mut Endpoint,
    pub window: &'a mut PodWindow<'w, F>,
}

impl<F: Fabric> StackHost<'_, '_, F> {
    /// Takes from the pipeline what has reached either of its ends, before `stack` advances.
    #[cold]
    pub fn before_advance(&mut self, stack: &mut F::Stack) {
        if let Some(mut datapath) = self.datapath() {
            datapath.deliver_arrivals();
            datapath.feed_stack(stack);
        }
    }

    /// Fills the room that `stack` has made by advancing. Returns when it must next advance on the pipeline's account.
    #[cold]
    pub fn after_advance(&mut self, stack: &mut F::Stack) -> Time {
        let wake = if self.feed_stack(stack) { stack.ready_at().max(self.now) } else { Time::NEVER };
        wake.min(self.interface.next_deadline(self.endpoint.recovery.as_deref()))
    }

    /// Calls [`Datapath::feed_stack`], if the stack has a pipeline.
    pub fn feed_stack(&mut self, stack: &mut F::Stack) -> bool {
        self.datapath().is_some_and(|mut datapath| datapath.feed_stack(stack))
    }

    #[cold]
    fn receive_through_pipeline(&mut self, transaction: Inbound) {
        if let Some(mut datapath) = self.datapath() {
            datapath.receive(transaction);
        }
    }

    #[inline]
    fn datapath(&mut self) -> Option<Datapath<'_>> {
        Some(Datapath {
            now: self.now,
            stack: self.interface.index,
            checker: &mut self.interface.checker,
            pipeline: self.interface.pipeline.as_mut()?,
            endpoint: self.endpoint,
            phases: self.window.tally,
            progress: self.window.progress,
        })
    }
}

impl<F: Fabric> Host<F::Packet> for StackHost<'_, '_, F> {
    #[inline(always)]
    fn transmit(&mut self, port: usize, transmission: Transmission<F::Packet>) {
        let far = self.interface.far_ends[port];
        if let Some(observer) = &mut self.endpoint.observer {
            let port = self.interface.first_port() + port;
            observer.on_transmit::<F>(self.now, self.interface.index, port, far.address, &transmission);
        }
        let Transmission { packet, ends, arrives, usage, .. } = transmission;
        self.endpoint.meter.record(ends, usage);
        self.window.send(far.address, arrives, Message::Link { port: far.port.into(), packet });
    }

    #[inline(always)]
    fn request(&mut self, request: Request) {
        if self.interface.pipeline.is_some() {
            self.receive_through_pipeline(Inbound::Request(request));
        } else if self.interface.checker.arrive(&request) {
            self.endpoint.completer.accept(self.now, self.interface.index, request, self.window.progress);
        }
    }

    #[inline(always)]
    fn response(&mut self, response: Response) {
        if self.interface.pipeline.is_some() {
            self.receive_through_pipeline(Inbound::Response(response));
        } else if self.interface.checker.complete(&response) {
            let Endpoint { originator, observer, .. } = self.endpoint;
            let PodWindow::<F> { tally, progress, .. } = self.window;
            originator.complete(self.now, self.interface.index, &response, tally, progress, observer);
        }
    }

    fn abandon(&mut self, target: EndpointId) {
        self.endpoint.on_failed_connection(self.now, self.interface.index, target);
    }

    #[inline(always)]
    fn is_late(&self, tag: u16, sideband: &Sideband) -> bool {
        self.endpoint.watchdog(self.interface.index).is_some_and(|watchdog| watchdog.is_late(tag, sideband))
    }

    #[inline(always)]
    fn may_answer(&self, tag: u16, sideband: &Sideband) -> bool {
        self.endpoint.watchdog(self.interface.index).is_none_or(|watchdog| watchdog.is_open(tag, sideband))
    }

    #[inline(always)]
    fn late_transaction(&self, source: EndpointId, sideband: &Sideband) -> Option<(u16, Op)> {
        self.endpoint.watchdog(self.interface.index)?.late_transaction(source, sideband)
    }
}
