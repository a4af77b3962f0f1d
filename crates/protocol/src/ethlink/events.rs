//! Switch Event Notification: a switch tells its accelerators of a port that has gone down, or come back.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-15 | the usual header, with 0xFFFF for both ends and an EtherType of its own |
//! | 16, 18-19, 20-21, 22-23 | event (1 down, 2 up), switch port, GPU ID, event counter; then ICRC, pad and FCS |

use std::sync::Arc;

use super::frame::{Format, HEADER_BYTES, icrc};
use crate::ethernet::{self, Body, Command, FROM_SWITCH, Frame, MIN_FRAME, Message, Octets, Packet, Route, seal};
use crate::{Core, Counters, CreditReturn, End, Health, Inspect, Link, PortCounters, PortFault};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

pub const EVENT_CLASS: u8 = 5;
pub const EVENT_TYPE: [u8; 2] = [0x88, 0xB6];
const REPEAT: Picos = Picos::from_micros(100);
const BYTES: usize = HEADER_BYTES as usize + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub up: bool,
    pub switch_port: u16,
    pub gpu: EndpointId,
    pub counter: u16,
}

impl Event {
    pub fn route() -> Route {
        Route::new(FROM_SWITCH, FROM_SWITCH, EVENT_CLASS, None)
    }

    pub fn emit(self) -> Vec<u8> {
        let header = [FROM_SWITCH, BYTES as u16 + 4, 0, FROM_SWITCH, 0, 0, u16::from_be_bytes(EVENT_TYPE)];
        let rest = [
            1 << 8 | u16::from(EVENT_CLASS) << 2,
            (1 + u16::from(self.up)) << 8,
            self.switch_port,
            self.gpu,
            self.counter,
        ];
        let mut bytes: Vec<u8> = header.into_iter().chain(rest).flat_map(u16::to_be_bytes).collect();
        bytes.extend(icrc(&bytes));
        seal(&mut bytes);
        bytes
    }

    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (covered, rest) = frame.split_at_checked(BYTES)?;
        let field = |at: usize| u16::from_be_bytes([covered[at], covered[at + 1]]);
        let event = Self { up: covered[16] == 2, switch_port: field(18), gpu: field(20), counter: field(22) };
        (rest.starts_with(&icrc(covered)) && (1..=2).contains(&covered[16])).then_some(event)
    }
}

/// An Ethernet switch port that also tells of its link.
pub struct SwitchPort {
    port: ethernet::SwitchPort<Format>,
    herald: Option<Box<Herald>>,
}

struct Herald {
    /// The last that was sent.
    event: Event,
    has_signal: bool,
    /// From a change of the signal until the event is sent.
    delay: Picos,
    due: Time,
    until: Time,
    sent: u64,
}

impl SwitchPort {
    /// Without a `notice_delay`, the port sends no events.
    pub fn new(
        link: Link,
        notice_delay: Option<Picos>,
        port: impl FnOnce(Link) -> ethernet::SwitchPort<Format>,
    ) -> Self {
        let event = Event { up: true, switch_port: link.own.port, gpu: link.partner.id, counter: 0 };
        let herald =
            notice_delay.filter(|_| link.partner.end == End::Accelerator && link.noise.is_lossy()).map(|delay| {
                Box::new(Herald { event, has_signal: true, delay, due: Time::NEVER, until: Time::NEVER, sent: 0 })
            });
        Self { port: port(link), herald }
    }
}

impl Herald {
    /// Says when it next has something to say.
    #[cold]
    fn advance(&mut self, now: Time, core: &mut impl Core<Packet<Message<Command>>, Frame<Message<Command>>>) -> Time {
        if self.due <= now {
            if self.event.up != self.has_signal {
                (self.event.up, self.event.counter) = (self.has_signal, self.event.counter.wrapping_add(1));
            }
            let octets = Arc::new(Octets { bytes: self.event.emit(), sidebands: Vec::new() });
            let body = || Body::Bytes(Arc::clone(&octets));
            core.announce(&|| Frame { route: Event::route(), len: MIN_FRAME, poisoned: false, body: body() });
            (self.sent, self.due) =
                (self.sent + 1, if self.has_signal || now >= self.until { Time::NEVER } else { now + REPEAT });
        }
        self.due
    }
}

impl crate::SwitchPort for SwitchPort {
    type Packet = Packet<Message<Command>>;
    type Unit = Frame<Message<Command>>;

    #[inline(always)]
    fn receive(&mut self, now: Time, packet: Self::Packet, core: &mut impl Core<Self::Packet, Self::Unit>) -> Time {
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
    fn advance(&mut self, now: Time, core: &mut impl Core<Self::Packet, Self::Unit>) -> Time {
        let next = self.port.advance(now, core);
        self.herald.as_mut().map_or(next, |herald| next.min(herald.advance(now, core)))
    }
}

impl Inspect for SwitchPort {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.port.inject_fault(now, port, port_fault);
        if let (Some(herald), PortFault::Signal(present)) = (&mut self.herald, port_fault) {
            herald.has_signal = present;
            herald.due = if present && herald.event.up { Time::NEVER } else { now + herald.delay };
        }
    }

    fn health(&self) -> Health {
        self.port.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.port.wind_down(at);
        self.herald.iter_mut().for_each(|herald| herald.until = at);
    }

    fn count(&self, counters: &mut Counters) {
        self.port.count(counters);
        self.herald.iter().for_each(|herald| counters.add("switch_events", herald.sent));
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.port.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.port.audit(findings);
    }
}
