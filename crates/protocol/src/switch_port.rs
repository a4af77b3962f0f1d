//! The interface between a switch's core and a fabric's switch port.

use flitwise_base::transaction::{DelayBreakdown, EndpointId, Sideband};
use flitwise_base::units::Time;

use crate::link::Transmission;
use crate::port_counters::CLASSES;
use crate::port_management::PortManagement;

/// One port of a switch.
///
/// At each instant the switch calls `receive` for every packet that has arrived, then `release` and `screen` for what
/// has come from the core, and then `advance`. It calls `advance` again no later than the time that `advance` returned.
pub trait SwitchPort: PortManagement + Send {
    /// What crosses a link in one piece.
    type Packet;
    /// What the core routes and queues.
    type Unit: SwitchUnit;

    /// Takes a packet from the link, and returns the time by which it needs `advance` to be called.
    fn receive(
        &mut self,
        now: Time,
        packet: Self::Packet,
        core: &mut impl SwitchCore<Self::Packet, Self::Unit>,
    ) -> Time;

    /// Frees the ingress buffer of units that this port forwarded, and that have left their egress ports.
    fn release(&mut self, now: Time, credit_return: CreditReturn);

    /// Returns whether a unit may join this port's egress queues. One that a fault has `lost` in the core may not. The
    /// switch asks only in a run that can lose traffic.
    fn screen(&mut self, _unit: &Self::Unit, lost: bool) -> bool {
        !lost
    }

    /// Returns the earliest time at which the port could act on units and credit returns from the core. The switch need
    /// not wake it for those any sooner.
    fn ready_at(&self) -> Time;

    /// Does all that is due, and returns the next deadline.
    fn advance(&mut self, now: Time, core: &mut impl SwitchCore<Self::Packet, Self::Unit>) -> Time;
}

/// What a switch routes and queues as one piece: a transaction or a frame.
pub trait SwitchUnit: Send {
    fn destination(&self) -> EndpointId;

    /// Returns the unit's traffic class, which chooses its egress queue and is below [`CLASSES`]. Classes never block
    /// one another.
    fn class(&self) -> usize;

    /// Returns the value that ECMP hashes. With `None`, the destination alone chooses among equal paths.
    fn flow(&self) -> Option<u32> {
        None
    }

    /// Returns the bytes that the unit takes in a queue.
    fn size(&self) -> u32;

    /// Records the delays of one hop, as the unit leaves a switch.
    fn pass(&mut self, hop: DelayBreakdown);

    /// Returns the sideband metadata of each transaction in the unit.
    fn sidebands(&self) -> Vec<Sideband>;
}

/// The egress queues of a port, one for each traffic class.
pub trait EgressQueues<U> {
    /// Returns a bit for each class that has a unit waiting.
    fn waiting(&self) -> u8;

    /// Returns the next unit of a class that has one waiting.
    fn peek(&self, class: usize) -> Option<&U>;

    /// Returns how many units of a class are waiting, if these queues count them.
    fn length(&self, _class: usize) -> Option<usize> {
        None
    }

    /// Returns the class that has waited longest among `classes`, a bit set of classes that all have units waiting.
    /// Queues that keep no ages return the lowest class.
    fn oldest(&self, classes: u8) -> usize {
        classes.trailing_zeros() as usize
    }

    /// Removes the unit that `peek` returned. Its ingress buffer becomes free when it has left, at `leaves`.
    fn pop(&mut self, class: usize, leaves: Time) -> U;
}

const _: () = assert!(CLASSES <= u8::BITS as usize, "a set of classes is one byte");

/// The core of a switch, as one of its ports sees it.
pub trait SwitchCore<P, U>: EgressQueues<U> {
    /// Puts a packet on the port's link.
    fn transmit(&mut self, transmission: Transmission<P>);

    /// Sends a unit across the crossbar. Once the unit has left its egress port, the core hands `credit_return` to
    /// [`SwitchPort::release`].
    fn forward(&mut self, unit: U, credit_return: CreditReturn);

    /// Sends a unit that the port has made itself to every other accelerator on this switch that the port's accelerator
    /// can reach.
    fn announce(&mut self, _unit: &dyn Fn() -> U) {}

    /// Returns the total size of the units that wait in one class.
    fn depth(&self, class: usize) -> u32;
}

/// The ingress buffer that some forwarded units occupy. Each fabric counts it in its own terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CreditReturn {
    /// The credit account that the units were charged to, such as a virtual channel.
    pub account: u8,
    /// The number of times that the ingress port had been reset. A reset frees the whole buffer, so a credit return of
    /// an earlier epoch frees nothing.
    pub epoch: u8,
    /// The number of units.
    pub units: u16,
    /// The buffer that the units occupy together.
    pub occupancy: u32,
}
