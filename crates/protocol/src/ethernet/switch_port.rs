//! A port of an Ethernet switch: a MAC between the link and the core's queues. It decrements the TTL of incoming
//! frames, and sets the ECN mark of frames that leave a long queue.

use flitwise_base::support::mix;
use flitwise_base::units::Time;

use super::frame::{Ecn, Frame, Framing};
use super::mac::{Delivery, Frames, Mac};
use super::packet::Packet;
use crate::{
    CLASSES, Counters, CreditReturn, Health, PortCounters, PortFault, PortManagement, SwitchCore, SwitchUnit, Usage,
};

/// Random early marking. No frame is marked up to `min` queued bytes. The probability then rises linearly to
/// `probability` at `max`, and above that every frame is marked.
#[derive(Clone, Copy, Debug)]
pub struct Marking {
    pub min: u32,
    pub max: u32,
    pub probability: f64,
}

impl Marking {
    /// Decides whether to mark a frame at a queue depth of `depth` bytes. `draw` is a uniform random number.
    pub fn marks(&self, depth: u32, draw: u32) -> bool {
        let ramp = f64::from(depth.saturating_sub(self.min)) / f64::from((self.max - self.min).max(1));
        depth > self.max || f64::from(draw) < ramp * self.probability * 2f64.powi(32)
    }
}

/// One port of an Ethernet switch. The calling order is that of [`crate::SwitchPort`].
pub struct SwitchPort<P: Framing> {
    mac: Mac<P>,
    framing: P,
    marking: Option<Marking>,
    /// The number of frames that were dropped because their TTL ran out.
    expired: u64,
    /// The number of frames that were marked, by class.
    marks: [u64; CLASSES],
}

impl<P: Framing> SwitchPort<P> {
    pub fn new(mac: Mac<P>, marking: Option<Marking>) -> Self {
        Self { framing: mac.framing.clone(), mac, marking, expired: 0, marks: [0; CLASSES] }
    }

    #[inline(always)]
    fn forward(
        &mut self,
        delivery: Delivery<P::Fields>,
        core: &mut impl SwitchCore<Packet<P::Fields>, Frame<P::Fields>>,
    ) {
        let Some((mut frame, credit_return)) = delivery else { return };
        if frame.count_hop(&self.framing) {
            core.forward(frame, credit_return);
        } else {
            self.expired += 1;
            self.mac.release(credit_return);
        }
    }
}

/// Presents the core's egress queues to the MAC, and marks frames as they leave.
struct Egress<'a, P, C> {
    framing: &'a P,
    marking: &'a Option<Marking>,
    marks: &'a mut [u64; CLASSES],
    core: &'a mut C,
}

impl<P: Framing, C: SwitchCore<Packet<P::Fields>, Frame<P::Fields>>> Frames<P::Fields> for Egress<'_, P, C> {
    #[inline]
    fn waiting(&self) -> u8 {
        self.core.waiting()
    }

    #[inline]
    fn next_len(&mut self, class: usize) -> Option<u16> {
        self.core.peek(class).map(|frame| frame.len)
    }

    /// Reports no usage, because only the bytes that leave an accelerator are broken down by purpose.
    #[inline]
    fn take(&mut self, class: usize, leaves: Time) -> (Frame<P::Fields>, Usage) {
        let mut frame = self.core.pop(class, leaves);
        if let Some(marking) = self.marking
            && frame.route.ecn == Ecn::Capable
            && marking.marks(self.core.depth(class), mix(leaves.0) as u32 ^ frame.flow().unwrap_or(0))
        {
            frame.route.ecn = Ecn::Congested;
            frame.rewrite(self.framing);
            self.marks[class] += 1;
        }
        (frame, Usage::default())
    }
}

impl<P: Framing> crate::SwitchPort for SwitchPort<P> {
    type Packet = Packet<P::Fields>;
    type Unit = Frame<P::Fields>;

    #[inline]
    fn receive(
        &mut self,
        now: Time,
        packet: Self::Packet,
        core: &mut impl SwitchCore<Self::Packet, Self::Unit>,
    ) -> Time {
        let is_frame = packet.is_frame();
        let delivery = self.mac.receive(now, packet);
        self.forward(delivery, core);
        self.mac.due_after(is_frame, core.waiting())
    }

    #[inline]
    fn release(&mut self, _now: Time, credit_return: CreditReturn) {
        self.mac.release(credit_return);
    }

    #[inline]
    fn ready_at(&self) -> Time {
        self.mac.ready_at()
    }

    #[inline]
    fn advance(&mut self, now: Time, core: &mut impl SwitchCore<Self::Packet, Self::Unit>) -> Time {
        let delivery = self.mac.complete_arrival(now);
        self.forward(delivery, core);
        let Self { mac, framing, marking, marks, .. } = self;
        if let Some(transmission) = mac.poll_transmit(now, &mut Egress { framing, marking, marks, core }) {
            core.transmit(transmission);
        }
        self.mac.next_deadline(core.waiting())
    }
}

impl<P: Framing> PortManagement for SwitchPort<P> {
    fn inject_fault(&mut self, now: Time, _port: usize, port_fault: PortFault) {
        self.mac.inject_fault(now, port_fault);
    }

    fn health(&self) -> Health {
        self.mac.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.mac.wind_down(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.mac.count(counters);
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        let mut port_counters = self.mac.port_counters();
        for (class, marks) in port_counters.classes.iter_mut().zip(self.marks) {
            class.ecn_marks = marks;
        }
        vec![port_counters]
    }

    fn audit(&self, findings: &mut Vec<String>) {
        if self.expired > 0 {
            findings.push(format!("dropped {} frames whose TTL had run out", self.expired));
        }
        self.mac.audit(findings);
    }
}
