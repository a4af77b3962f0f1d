//! Switch Event Notification: a switch tells its accelerators that a port has gone down, or has come back.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-15 | the network header, with 0xFFFF for both ends and a separate EtherType |
//! | 16, 18-19, 20-21, 22-23 | event (1 down, 2 up), switch port, GPU ID, event counter; then ICRC, pad and FCS |

use std::sync::Arc;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

pub use super::frame::EVENT_CLASS;
use super::frame::{EVENT_TYPE, Format, HEADER_BYTES, event_route, icrc};
use crate::ethernet::{self, Body, Command, FROM_SWITCH, Frame, FrameBytes, MIN_FRAME, Message, Packet, seal};
use crate::{
    Counter, Counters, CreditReturn, DeviceKind, Health, LinkEnd, PortCounters, PortFault, PortManagement, SwitchCore,
};

/// How often a switch repeats the event for a port that is still down.
const REPEAT_PERIOD: Picos = Picos::from_micros(100);
/// The size of an event frame up to its ICRC.
const EVENT_BYTES: usize = HEADER_BYTES as usize + 8;
const PORT_DOWN: u8 = 1;
const PORT_UP: u8 = 2;

/// A change in the state of one switch port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub up: bool,
    pub switch_port: u16,
    /// The accelerator that the port leads to.
    pub gpu: EndpointId,
    /// The number of changes so far, by which a receiver recognises a stale event.
    pub counter: u16,
}

impl Event {
    /// Returns the whole frame, with its pad and FCS.
    pub fn emit(self) -> Vec<u8> {
        let header = [FROM_SWITCH, EVENT_BYTES as u16 + 4, 0, FROM_SWITCH, 0, 0, u16::from_be_bytes(EVENT_TYPE)];
        let rest = [
            1 << 8 | u16::from(EVENT_CLASS) << 2,
            u16::from(if self.up { PORT_UP } else { PORT_DOWN }) << 8,
            self.switch_port,
            self.gpu,
            self.counter,
        ];
        let mut bytes: Vec<u8> = header.into_iter().chain(rest).flat_map(u16::to_be_bytes).collect();
        bytes.extend(icrc(&bytes));
        seal(&mut bytes);
        bytes
    }

    /// Returns `None` if `frame` has a bad ICRC or an unknown event.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (covered, rest) = frame.split_at_checked(EVENT_BYTES)?;
        let field = |at: usize| u16::from_be_bytes([covered[at], covered[at + 1]]);
        if !rest.starts_with(&icrc(covered)) {
            return None;
        }
        let up = match covered[16] {
            PORT_DOWN => false,
            PORT_UP => true,
            _ => return None,
        };
        Some(Self { up, switch_port: field(18), gpu: field(20), counter: field(22) })
    }
}

/// An Ethernet switch port that also announces changes in the state of its link.
pub struct SwitchPort {
    port: ethernet::SwitchPort<Format>,
    notifier: Option<Box<Notifier>>,
}

/// Sends the events of one switch port.
struct Notifier {
    /// The latest event that was sent.
    event: Event,
    has_signal: bool,
    /// The delay from a change of the signal until its event is sent.
    delay: Picos,
    /// The time when the next event is sent.
    due: Time,
    /// From this time on events are not repeated, so that the run can end.
    repeat_until: Time,
    /// The number of events sent.
    sent: u64,
}

impl SwitchPort {
    /// Builds the Ethernet port with `port`. Without a `notice_delay`, the port sends no events.
    pub fn new(
        link: LinkEnd,
        notice_delay: Option<Picos>,
        port: impl FnOnce(LinkEnd) -> ethernet::SwitchPort<Format>,
    ) -> Self {
        let event = Event { up: true, switch_port: link.local.port, gpu: link.partner.id, counter: 0 };
        let notifier = notice_delay
            .filter(|_| link.partner.end == DeviceKind::Accelerator && link.noise.is_lossy())
            .map(|delay| {
                Box::new(Notifier {
                    event,
                    has_signal: true,
                    delay,
                    due: Time::NEVER,
                    repeat_until: Time::NEVER,
                    sent: 0,
                })
            });
        Self { port: port(link), notifier }
    }
}

impl Notifier {
    /// Sends the event that is due, and returns when the next is due.
    #[cold]
    fn advance(
        &mut self,
        now: Time,
        core: &mut impl SwitchCore<Packet<Message<Command>>, Frame<Message<Command>>>,
    ) -> Time {
        if self.due <= now {
            if self.event.up != self.has_signal {
                self.event.up = self.has_signal;
                self.event.counter = self.event.counter.wrapping_add(1);
            }
            let octets = Arc::new(FrameBytes::without_sidebands(self.event.emit()));
            let body = || Body::Bytes(Arc::clone(&octets));
            core.announce(&|| Frame { route: event_route(), len: MIN_FRAME, poisoned: false, body: body() });
            self.sent += 1;
            self.due = if self.has_signal || now >= self.repeat_until { Time::NEVER } else { now + REPEAT_PERIOD };
        }
        self.due
    }
}

impl crate::SwitchPort for SwitchPort {
    type Packet = Packet<Message<Command>>;
    type Unit = Frame<Message<Command>>;

    #[inline(always)]
    fn receive(
        &mut self,
        now: Time,
        packet: Self::Packet,
        core: &mut impl SwitchCore<Self::Packet, Self::Unit>,
    ) -> Time {
        self.port.receive(now, packet, core)
    }

    #[inline(always)]
    fn release(&mut self, now: Time, credit_return: CreditReturn) {
        self.port.release(now, credit_return);
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        self.port.ready_at()
    }

    #[inline(always)]
    fn advance(&mut self, now: Time, core: &mut impl SwitchCore<Self::Packet, Self::Unit>) -> Time {
        let next = self.port.advance(now, core);
        match &mut self.notifier {
            Some(notifier) => next.min(notifier.advance(now, core)),
            None => next,
        }
    }
}

impl PortManagement for SwitchPort {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.port.inject_fault(now, port, port_fault);
        if let Some(notifier) = &mut self.notifier
            && let PortFault::Signal(present) = port_fault
        {
            notifier.has_signal = present;
            notifier.due = if present && notifier.event.up { Time::NEVER } else { now + notifier.delay };
        }
    }

    fn health(&self) -> Health {
        self.port.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.port.wind_down(at);
        if let Some(notifier) = &mut self.notifier {
            notifier.repeat_until = at;
        }
    }

    fn count(&self, counters: &mut Counters) {
        self.port.count(counters);
        if let Some(notifier) = &self.notifier {
            counters.add(Counter::SwitchEvents, notifier.sent);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.port.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.port.audit(findings);
    }
}
