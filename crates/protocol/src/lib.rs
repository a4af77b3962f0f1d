//! The fabrics: wire formats and state machines, which are handed the time and do no I/O.
//!
//! A fabric is a [`Stack`] for accelerators and a [`SwitchPort`] for switches. Everything else in a
//! pod is written once.

pub mod anatomy;
mod capabilities;
pub mod eth_x;
pub mod ethernet;
pub mod ethlink;
#[cfg(test)]
mod exhaustive;
mod hardware;
pub mod monitor;
pub mod nvlink;
mod order;
pub mod peer;
mod port_counters;
mod rule;
pub mod sue;
mod trouble;
pub mod ualink;
mod usage;

use std::fmt;

use anatomy::{Coded, Layer, Stages};
pub use capabilities::{Capabilities, Confirm, Segmentation};
use hardware::PORT_RATES;
pub use hardware::{EndpointSettings, Hardware, LinkSettings, Pod, SwitchSettings, resolve_if};
pub use order::{LoadBalancing, Order, Reach};
use peer::{OnWire, Peer};
pub use port_counters::PortCounters;
pub use rule::{Checked, Rule, Violation};
use serde::{Deserialize, Serialize};
pub use trouble::{ContainmentMode, FULL_RATE, Health, PortFault, RecoveryPolicy, Repair};
pub use usage::{Counters, Usage};

pub use flitwise_base::coding::Coding;
use flitwise_base::coding::Noise;
use flitwise_base::transaction::{Access, DelayBreakdown, EndpointId, Op, Request, Response, Sideband};
use flitwise_base::units::{Picos, Time};

pub trait Fabric: 'static {
    /// What crosses a link in one piece.
    type Packet: Send + OnWire;
    type Stack: Stack<Packet = Self::Packet>;
    type SwitchPort: SwitchPort<Packet = Self::Packet>;
    /// What the ends of a link have agreed on, and its bytes do not say. A capture stores it.
    type LinkParameters: Serialize;

    fn capabilities(&self) -> Capabilities;

    /// What one port of the scenario is, in a few characters.
    fn describe_port(&self) -> String;

    /// Prefetches what a link's next packet points to. For a second level of pointers, it is also
    /// shown the packet after that.
    fn prefetch(_next: Option<&Self::Packet>, _after: Option<&Self::Packet>) {}

    /// A stack of accelerator `id`, with a link for each of its ports, already up.
    fn stack(&self, id: EndpointId, links: Vec<Link>) -> Self::Stack;

    fn switch_port(&self, link: Link) -> Self::SwitchPort;

    /// What one port sends in `elapsed` whatever the traffic, such as markers. It is not simulated.
    fn periodic_usage(&self, elapsed: Picos) -> Usage;

    /// A packet as it is on the wire, if it may hold part of a transaction. Only `wire` has them.
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>>;

    /// The layers of each of the packets that one link has carried, from their bytes alone. A packet that holds no
    /// part of a transaction has none.
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>>;

    /// The codewords and lanes of a packet that starts a group, if its physical layer is public.
    fn coded(&self, _packet: &[u8]) -> Option<Coded> {
        None
    }

    fn stages(&self, propagation: Picos) -> Stages;

    /// Brings a link up between two ends, and gives whom each then takes its partner for. `None` if it has no
    /// messages for that.
    fn discover(&self, _ends: [Identity; 2]) -> Option<[Identity; 2]> {
        None
    }

    /// Of a link between an accelerator, which is its near end, and a `partner`.
    fn link_parameters(&self, partner: End) -> Self::LinkParameters;

    /// What the ends of that link have sent before time 0, to bring it up.
    fn start_up(&self, _partner: End) -> Vec<monitor::Sent> {
        Vec::new()
    }

    /// One port of accelerator `id`, for a test bench. With `at_tl`, UALink's has no data link.
    fn peer(&self, id: EndpointId, at_tl: bool) -> Box<dyn Peer>;

    /// Warns of what the counters of a run show, such as an assumed timer that shaped the result.
    fn review(&self, _counters: &Counters, _warnings: &mut Vec<String>) {}

    /// The share of payload by other ways of counting than `wire_bytes`, such as its own documents'.
    fn efficiencies(&self, _counters: &Counters, _payload: u64) -> Vec<(&'static str, f64)> {
        Vec::new()
    }
}

/// What is at one end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Accelerator,
    Switch,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Accelerator, Self::Switch];
}

/// One end of a link, by the numbers that management has given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub end: End,
    /// Of the accelerator or the switch.
    pub id: u16,
    pub port: u16,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "port {} of {} {}", self.port, ["accelerator", "switch"][self.end as usize], self.id)
    }
}

/// A link, as one of its ends sees it.
pub struct Link {
    pub own: Identity,
    pub partner: Identity,
    /// The errors in what this end sends. Only a link that is lossy has incidents.
    pub noise: Noise,
}

impl Link {
    /// Between two ends that have no numbers, and with no errors.
    pub fn sound(own: End, partner: End) -> Self {
        let [own, partner] = [own, partner].map(|end| Identity { end, id: 0, port: 0 });
        Self { own, partner, noise: Noise::default() }
    }
}

/// A packet as it leaves a port.
pub struct Transmission<P> {
    pub packet: P,
    /// When its last bit has left.
    pub ends: Time,
    /// When the far port sees it.
    pub arrives: Time,
    pub usage: Usage,
    /// Counts the resets of its port.
    pub epoch: u8,
}

/// What stacks and switch ports both offer the pod, beside traffic.
pub trait Inspect {
    /// It must be advanced afterwards.
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault);

    fn health(&self) -> Health;

    /// From `at` on its lines are clean and it repeats nothing, so that the run can end.
    fn wind_down(&mut self, at: Time);

    fn count(&self, counters: &mut Counters);

    /// By port.
    fn port_counters(&self) -> Vec<PortCounters>;

    /// Everything that is not as it should be once all traffic has drained: a protocol error, or
    /// credits that have not come back over a link that is up.
    fn audit(&self, findings: &mut Vec<String>);
}

/// The accelerator, as its stack sees it.
pub trait Host<P> {
    fn transmit(&mut self, port: usize, transmission: Transmission<P>);
    fn request(&mut self, request: Request);
    fn response(&mut self, response: Response);

    /// Fails every transaction that this stack has open to `target`, and those that follow until management's call.
    fn abandon(&mut self, target: EndpointId);

    /// Whether a response, or a part of one, is to a transaction that the accelerator has failed. Its tag may belong to
    /// another transaction by now, so the stack must pass it to `response` without touching that one's state.
    fn is_late(&self, _tag: u16, _stamp: &Sideband) -> bool {
        false
    }

    /// Whether a response can be to the open transaction with this tag. It always can where nothing is ever lost.
    fn may_answer(&self, _tag: u16, _stamp: &Sideband) -> bool {
        true
    }

    /// The same as `is_late`, for a stack that knows the source of a response but not its tag. Gives the tag and
    /// the operation of the failed transaction.
    fn late_transaction(&self, _source: EndpointId, _stamp: &Sideband) -> Option<(u16, Op)> {
        None
    }
}

/// The layers between an accelerator and one or more of its ports.
///
/// At any instant the accelerator calls `receive`, then `request` and `respond`, then `advance`.
pub trait Stack: Inspect + Send {
    type Packet;

    fn receive(&mut self, now: Time, port: usize, packet: Self::Packet, host: &mut impl Host<Self::Packet>);

    /// Queues a request. The accelerator's limit on outstanding transactions bounds the queue.
    fn request(&mut self, now: Time, request: Request);

    /// Whether enough requests wait to keep its port busy. Asked only of a fabric with no class for copies.
    fn is_backlogged(&self) -> bool {
        false
    }

    /// A posted write has no response.
    fn respond(&mut self, now: Time, access: &Access, response: Response);

    /// The accelerator has failed a transaction. A response may still come, and may be passed on.
    fn forget(&mut self, _now: Time, _tag: u16, _target: EndpointId) {}

    /// Management's call: it may try again what it has given up.
    fn recover(&mut self, _now: Time) {}

    /// After what it has been given, `advance` has nothing to do before this.
    fn ready_at(&self) -> Time;

    /// Does what is due, and says when more will be, unless something else is called first.
    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time;
}

/// What a switch routes and queues: a transaction or a frame.
pub trait Unit: Send {
    fn destination(&self) -> EndpointId;
    /// Its egress queue, below [`CLASSES`]. Classes never block one another.
    fn class(&self) -> usize;

    /// What ECMP hashes. Without it, the destination alone chooses among equal paths.
    fn flow(&self) -> Option<u32> {
        None
    }

    /// The bytes that it takes in a queue.
    fn size(&self) -> u32;

    /// Notes that it leaves a switch.
    fn pass(&mut self, hop: DelayBreakdown);

    /// Of the transactions in it.
    fn sidebands(&self) -> Vec<Sideband>;
}

pub const CLASSES: usize = 8;

/// Units that wait to leave a port.
pub trait Queues<U> {
    /// A bit for each class that has a unit waiting.
    fn waiting(&self) -> u8;

    /// The next unit of a class that is waiting.
    fn peek(&self, class: usize) -> Option<&U>;

    /// How many units of a class are waiting, if these queues count them.
    fn length(&self, _class: usize) -> Option<usize> {
        None
    }

    /// Of some classes that are waiting, the one that has waited longest; the lowest, where ages are not kept.
    fn oldest(&self, classes: u8) -> usize {
        classes.trailing_zeros() as usize
    }

    /// Removes the unit that `peek` showed. Its buffer is free once it has left, at `leaves`.
    fn pop(&mut self, class: usize, leaves: Time) -> U;
}

/// The room that units take in an ingress buffer, in the fabric's own terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CreditReturn {
    pub account: u8,
    /// Counts the resets of its port. A reset frees all the room, so an older receipt frees none.
    pub epoch: u8,
    pub units: u16,
    pub room: u32,
}

/// The switch's core, as one of its ports sees it.
pub trait Core<P, U>: Queues<U> {
    fn transmit(&mut self, transmission: Transmission<P>);

    /// Sends a unit across the crossbar. The receipt comes back to `release` when it has left.
    fn forward(&mut self, unit: U, credit_return: CreditReturn);

    /// Sends a unit of the port's own to each other accelerator of its switch that its own can reach.
    fn announce(&mut self, _unit: &dyn Fn() -> U) {}

    /// The sum of the sizes of the units that wait in a class.
    fn depth(&self, class: usize) -> u32;
}

/// One port of a switch. It is called in the same order as a [`Stack`].
pub trait SwitchPort: Inspect + Send {
    type Packet;
    type Unit: Unit;

    /// Says when `advance` must be called on account of it.
    fn receive(&mut self, now: Time, packet: Self::Packet, core: &mut impl Core<Self::Packet, Self::Unit>) -> Time;

    fn release(&mut self, now: Time, credit_return: CreditReturn);

    /// Where things can go wrong, says whether a unit may join its queues. One that is `lost` in the core may not.
    fn screen(&mut self, _unit: &Self::Unit, lost: bool) -> bool {
        !lost
    }

    /// Units and receipts from the core may as well wait until this.
    fn ready_at(&self) -> Time;

    fn advance(&mut self, now: Time, core: &mut impl Core<Self::Packet, Self::Unit>) -> Time;
}
