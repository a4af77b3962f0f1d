//! The pod's components as the engine sees them, and the channels between them.

use crate::engine::{self, Address, Channel, Component, Window};
use crate::pod::endpoint::accelerator::Accelerator;
use crate::pod::observe::capture::Sniffer;
use crate::pod::observe::statistics::Phase;
use crate::pod::switch::Switch;
use crate::pod::switch::reducer::{Errand, Reducer};
use crate::pod::{Audit, Gauged, Wiring};
use flitwise_base::units::Time;
use flitwise_protocol::{CreditReturn, Fabric, SwitchPort};

pub type UnitOf<F> = <<F as Fabric>::SwitchPort as SwitchPort>::Unit;

pub enum Node<F: Fabric> {
    Accelerator(Box<Accelerator<F>>),
    Switch(Box<Switch<F>>),
    Reducer(Box<Reducer<F>>),
}

/// A unit that holds room in the ingress buffer of port `ingress` of its switch.
pub struct Forwarded<U> {
    pub unit: U,
    pub credit_return: CreditReturn,
    pub ingress: u16,
}

pub enum Message<F: Fabric> {
    Link(usize, F::Packet),
    Crossbar(Forwarded<UnitOf<F>>),
    Freed(CreditReturn),
    /// For one workload's driver.
    Signal(u8, u32),
    Errand(Box<Errand>),
}

pub struct Inbox<F: Fabric> {
    pub links: Vec<Channel<F::Packet>>,
    pub crossbar: Channel<Forwarded<UnitOf<F>>>,
    pub freed: Channel<CreditReturn>,
    pub signals: Channel<(u8, u32)>,
    pub errands: Channel<Box<Errand>>,
}

impl<F: Fabric> Inbox<F> {
    pub fn new(links: usize) -> Self {
        let (crossbar, freed, signals, errands) = Default::default();
        Self { links: (0..links).map(|_| Channel::default()).collect(), crossbar, freed, signals, errands }
    }
}

impl<F: Fabric> engine::Inbox for Inbox<F> {
    type Message = Message<F>;

    #[inline(always)]
    fn accept(&mut self, at: Time, from: Address, message: Message<F>) {
        match message {
            Message::Link(port, packet) => self.links[port].push(at, from, packet),
            Message::Crossbar(forwarded) => self.crossbar.push(at, from, forwarded),
            Message::Freed(credit_return) => self.freed.push(at, from, credit_return),
            Message::Signal(workload, number) => self.signals.push(at, from, (workload, number)),
            Message::Errand(errand) => self.errands.push(at, from, errand),
        }
    }
}

impl<F: Fabric> Component for Node<F> {
    type Inbox = Inbox<F>;
    type Tally = Vec<Phase>;

    fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut Window<Self>) -> Time {
        inbox.links.iter_mut().for_each(Channel::settle);
        inbox.crossbar.settle();
        inbox.freed.settle();
        inbox.signals.settle();
        match self {
            Self::Accelerator(accelerator) => accelerator.advance(inbox, window),
            Self::Switch(switch) => switch.advance(inbox, window),
            Self::Reducer(reducer) => reducer.advance(inbox, window),
        }
    }
}

impl<F: Fabric> Node<F> {
    pub fn take_sniffers(&mut self) -> Vec<Sniffer> {
        match self {
            Self::Accelerator(accelerator) => std::mem::take(&mut accelerator.sniffers),
            Self::Switch(switch) => switch.take_sniffers(),
            Self::Reducer(_) => Vec::new(),
        }
    }

    pub fn wind_down(&mut self, at: Time) {
        match self {
            Self::Accelerator(accelerator) => accelerator.wind_down(at),
            Self::Switch(switch) => switch.wind_down(at),
            Self::Reducer(reducer) => reducer.wind_down(at),
        }
    }

    pub fn read_gauges(&self, address: Address, wiring: &Wiring, gauged: &mut Gauged) {
        match self {
            Self::Accelerator(accelerator) => accelerator.read_gauges(address, gauged),
            Self::Switch(switch) => switch.read_gauges(wiring, gauged),
            Self::Reducer(_) => {}
        }
    }

    pub fn inspect(&self, address: Address, audit: &mut Audit) {
        match self {
            Self::Accelerator(accelerator) => accelerator.inspect(address, audit),
            Self::Switch(switch) => switch.inspect(address, audit),
            Self::Reducer(reducer) => reducer.inspect(audit),
        }
    }
}
