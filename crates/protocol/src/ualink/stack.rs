//! An accelerator's UPLI originator and completer, above one port.

mod reads;
mod standalone;

use arbitrary_int::prelude::*;
use flitwise_base::support::mix;
use flitwise_base::transaction::{Access, EndpointId, Op, Request, Response, Sideband, Status};
use flitwise_base::units::Time;

use self::reads::{Overlap, Reads, overlap};
pub use self::standalone::StandaloneStack;
use super::Violation;
use super::credits::Credits;
use super::dl::{Format, Packet};
use super::keys::{Ordering, ReadResponse};
use super::port::Port;
use super::settings::UalinkConfig;
use super::upli::{self, BEAT, Channels, Header, READ_RESPONSES, REGION, Transfer, WRITE_RESPONSES};
use crate::{Counters, Health, Host, PortCounters, PortFault, PortManagement, SwitchPort, SwitchUnit};

/// A backlog of this many requests and data beats together fills a DL flit, whatever the requests are.
const BACKLOG: usize = 40;

/// The layers between an accelerator and one port. It is called in the order that [`crate::Stack`] gives.
pub struct Stack<F: Format> {
    id: EndpointId,
    port: Port<F>,
    channels: Channels,
    /// The credits that `channels` starts with, all of which must be back at the end of a run.
    upli_credits: Credits,
    ordering: Ordering,
    virtual_channels: u8,
    read_response: ReadResponse,
    reads: Reads,
}

impl<F: Format> Stack<F> {
    pub fn new(id: EndpointId, port: Port<F>, config: &UalinkConfig) -> Self {
        let &UalinkConfig { upli_credits, ordering, virtual_channels, read_response, .. } = config;
        Self {
            id,
            port,
            channels: Channels::new(upli_credits),
            upli_credits,
            ordering,
            virtual_channels,
            read_response,
            reads: Reads::new(config.values),
        }
    }

    /// Queues a read response with the beats that `header` names.
    #[inline]
    fn respond_with_beats(&mut self, header: upli::Response, access: &Access, response: &Response) {
        let mut transfer = Transfer::from_response(header, response.sideband);
        let Overlap { in_data, in_beats } = overlap(access.address as usize % BEAT, access.len.into(), header);
        // The operand of an atomic was counted as its payload, so the returned value is not.
        transfer.shape.set_payload(if access.op == Op::Read { in_data.len() as u16 } else { 0 });
        if let Some(data) = &response.data {
            transfer.beats_mut().bytes[in_beats].copy_from_slice(&data[in_data]);
        }
        self.channels.push(READ_RESPONSES, transfer);
    }
}

/// Queues a response that carries only a status, for a request that never reaches memory.
#[cold]
fn answer_at_once(channels: &mut Channels, request: upli::Request, status: Status, sideband: Sideband) {
    let transfer = Transfer::from_response(request.answer(status as u8), sideband);
    channels.push(transfer.class(), transfer);
}

/// Passes a received transfer to the accelerator, and records the first protocol error in `violation`. It always
/// returns true, since the transfer leaves the receive buffer at once.
#[inline(always)]
fn accept<F: Format>(
    channels: &mut Channels,
    reads: &mut Reads,
    transfer: Transfer,
    host: &mut impl Host<Packet<F>>,
    violation: &mut Option<Box<Violation>>,
) -> bool {
    let found = match transfer.header() {
        Header::Request(header) => match header.check() {
            Ok(()) => {
                let sideband = transfer.sideband;
                match transfer.into_request(header) {
                    Ok(request) => host.request(request),
                    Err(status) => answer_at_once(channels, header, status, sideband),
                }
                return true;
            }
            Err(found) => found,
        },
        Header::Response(header) => match reads.complete(header, transfer, |tag, sideband| host.is_late(tag, sideband))
        {
            Ok(Some(response)) => {
                host.response(response);
                return true;
            }
            Ok(None) => return true,
            Err(found) => found,
        },
    };
    violation.get_or_insert(found);
    true
}

impl<F: Format> crate::Stack for Stack<F> {
    type Packet = Packet<F>;

    #[inline]
    fn receive(&mut self, _now: Time, _port: usize, packet: Packet<F>, host: &mut impl Host<Packet<F>>) {
        let Self { port, channels, reads, .. } = self;
        let mut violation = None;
        port.receive(
            packet,
            #[inline(always)]
            |transfer| accept::<F>(channels, reads, transfer, host, &mut violation),
        );
        if let Some(violation) = violation {
            port.fail(violation);
        }
    }

    #[inline(always)]
    fn request(&mut self, _now: Time, mut request: Request) {
        let access = &mut request.access;
        if self.virtual_channels > 1 {
            // All requests to one 256 B region use one VC. That is all the order that non-strict mode promises.
            access.vc = (mix(access.address / REGION) % u64::from(self.virtual_channels)) as u8;
        }
        self.reads.open(access);
        let class = if self.ordering == Ordering::Strict { 0 } else { access.vc.into() };
        self.channels.push(class, Transfer::from_access(request));
    }

    fn is_backlogged(&self) -> bool {
        self.channels.request_beats(BACKLOG) >= BACKLOG
    }

    #[inline(always)]
    fn respond(&mut self, _now: Time, access: &Access, response: Response) {
        let read = access.op.returns_data();
        let header = upli::Response::default()
            .with_vc(u2::masked_new(access.vc))
            .with_tag(upli::tag_field(response.tag))
            .with_status(u4::masked_new(response.status as u8))
            .with_read(read)
            .with_last(read)
            .with_source(upli::id_field(self.id))
            .with_destination(upli::id_field(access.source));
        let last_beat = ((access.address as usize % BEAT + usize::from(access.len) - 1) / BEAT) as u8;
        if !read {
            self.channels.push(WRITE_RESPONSES, Transfer::from_response(header, response.sideband));
        } else if self.read_response == ReadResponse::MultiBeat {
            self.respond_with_beats(header.with_num_beats(u2::masked_new(last_beat)), access, &response);
        } else {
            for offset in 0..=last_beat {
                let header = header.with_offset(u2::masked_new(offset)).with_last(offset == last_beat);
                self.respond_with_beats(header, access, &response);
            }
        }
    }

    #[inline]
    fn ready_at(&self) -> Time {
        self.port.ready_at()
    }

    #[inline]
    fn advance(&mut self, now: Time, host: &mut impl Host<Packet<F>>) -> Time {
        // The UPLI credits that the last flit freed can pay for transfers in this one.
        self.channels.spend_credits();
        if let Some(transmission) = self.port.transmit(now, &mut self.channels) {
            host.transmit(0, transmission);
        }
        self.port.poll_timeout(self.channels.waiting_soon())
    }
}

impl<F: Format> PortManagement for Stack<F> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.port.inject_fault(now, port, port_fault);
    }

    fn health(&self) -> Health {
        self.port.health()
    }

    fn wind_down(&mut self, at: Time) {
        self.port.wind_down(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.port.count(counters);
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.port.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.port.audit(findings);
        if self.channels.len() > 0 {
            findings.push(format!("holds {} unsent requests and responses", self.channels.len()));
        } else if *self.channels.credits() != self.upli_credits {
            findings.push("has lost or gained UPLI credits".into());
        }
    }
}
