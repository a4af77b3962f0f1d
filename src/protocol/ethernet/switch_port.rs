use super::frame::{Frame, Framing};
use super::mac::{Frames, Mac};
use super::packet::Packet;
use crate::protocol::{self, Core, Counters, Inspect, Queues, Receipt, Usage};
use crate::units::Time;

/// A port of an Ethernet switch: a MAC between the link and the core's queues.
pub struct SwitchPort<P: Framing>(pub Mac<P>);

impl<F, Q: Queues<Frame<F>>> Frames<F> for Egress<'_, Q> {
    #[inline]
    fn waiting(&self) -> u8 {
        self.0.waiting()
    }

    #[inline]
    fn next_len(&mut self, class: usize) -> Option<u16> {
        self.0.peek(class).map(|frame| frame.len)
    }

    /// Only what leaves an accelerator is broken down by purpose.
    #[inline]
    fn take(&mut self, class: usize, leaves: Time) -> (Frame<F>, Usage) {
        (self.0.pop(class, leaves), Usage::default())
    }
}

struct Egress<'a, Q>(&'a mut Q);

impl<P: Framing> protocol::SwitchPort for SwitchPort<P> {
    type Packet = Packet<P::Fields>;
    type Unit = Frame<P::Fields>;

    #[inline]
    fn receive(&mut self, now: Time, packet: Self::Packet, core: &mut impl Core<Self::Packet, Self::Unit>) {
        if let Some((frame, receipt)) = self.0.receive(now, packet) {
            core.forward(frame, receipt);
        }
    }

    #[inline]
    fn release(&mut self, receipt: Receipt) {
        self.0.release(receipt);
    }

    #[inline]
    fn advance(&mut self, now: Time, core: &mut impl Core<Self::Packet, Self::Unit>) -> Time {
        if let Some((frame, receipt)) = self.0.complete_arrival(now) {
            core.forward(frame, receipt);
        }
        while let Some(transmission) = self.0.poll_transmit(now, &mut Egress(core)) {
            core.transmit(transmission);
        }
        self.0.next_event(core.waiting())
    }
}

impl<P: Framing> Inspect for SwitchPort<P> {
    fn count(&self, counters: &mut Counters) {
        self.0.count(counters);
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.0.audit(findings);
    }
}
