//! The messages that a pod's components send one another, and the inbox in which they wait.

use flitwise_base::transaction::{Access, Data, Status};
use flitwise_base::units::Time;
use flitwise_protocol::{CreditReturn, Fabric, SwitchPort};

use crate::engine::{self, Address, Channel, Window};
use crate::pod::observe::statistics::Phase;

/// What the switches of fabric `F` route and queue: a transaction or a frame.
pub type UnitOf<F> = <<F as Fabric>::SwitchPort as SwitchPort>::Unit;

/// The engine's window, as a pod's component sees it. Its tally holds the statistics of each phase of the workloads.
pub type PodWindow<'a, F> = Window<'a, Inbox<F>, Vec<Phase>>;

pub enum Message<F: Fabric> {
    /// A packet that arrives over a link, at one of the receiving component's ports.
    Link {
        port: usize,
        packet: F::Packet,
    },
    /// A unit that has crossed a switch to its egress port.
    Crossbar(Forwarded<UnitOf<F>>),
    /// Tells a switch's ingress port that units have left, so that their buffer space is free.
    CreditReturn(CreditReturn),
    Signal(DriverSignal),
    Reduction(Box<ReductionMessage>),
}

/// A unit on its way through a switch. It occupies the buffer of its ingress port until it leaves.
pub struct Forwarded<U> {
    pub unit: U,
    /// The credits that go back to the ingress port once the unit has left.
    pub credit_return: CreditReturn,
    /// The number of the ingress port on its switch.
    pub ingress: u16,
}

/// A signal for the driver of one workload, from that workload's driver on another accelerator.
#[derive(Clone, Copy)]
pub struct DriverSignal {
    pub workload: u8,
    pub number: u32,
}

/// What the reducers of one switch send one another across its crossbar.
pub enum ReductionMessage {
    /// Asks a group member's reducer to carry out an access on its accelerator.
    Request {
        part: JobPart,
        access: Access,
        data: Data,
    },
    Response {
        part: JobPart,
        status: Status,
        data: Data,
    },
}

/// Identifies one member's part in a load-reduce or a multicast store.
#[derive(Clone, Copy)]
pub struct JobPart {
    /// The reducer that started the job.
    pub requester: Address,
    pub kind: JobKind,
    /// The number of the job among that reducer's jobs of its kind.
    pub job: u64,
    /// The member's position in its group.
    pub member: usize,
}

/// A reducer answers its loads in order and its stores in order, and neither kind waits for the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Load,
    Store,
}

/// One component's incoming channels, with one channel for each kind of message and for each link.
pub struct Inbox<F: Fabric> {
    pub links: Vec<Channel<F::Packet>>,
    pub crossbar: Channel<Forwarded<UnitOf<F>>>,
    pub credit_returns: Channel<CreditReturn>,
    pub signals: Channel<DriverSignal>,
    pub reductions: Channel<Box<ReductionMessage>>,
}

impl<F: Fabric> Inbox<F> {
    pub fn new(links: usize) -> Self {
        Self {
            links: (0..links).map(|_| Channel::default()).collect(),
            crossbar: Channel::default(),
            credit_returns: Channel::default(),
            signals: Channel::default(),
            reductions: Channel::default(),
        }
    }
}

impl<F: Fabric> engine::Inbox for Inbox<F> {
    type Message = Message<F>;

    #[inline(always)]
    fn accept(&mut self, at: Time, from: Address, message: Message<F>) {
        match message {
            Message::Link { port, packet } => self.links[port].push(at, from, packet),
            Message::Crossbar(forwarded) => self.crossbar.push(at, from, forwarded),
            Message::CreditReturn(credit_return) => self.credit_returns.push(at, from, credit_return),
            Message::Signal(signal) => self.signals.push(at, from, signal),
            Message::Reduction(message) => self.reductions.push(at, from, message),
        }
    }
}
