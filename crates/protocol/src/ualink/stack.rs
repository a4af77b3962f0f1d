//! An accelerator's originator and completer, above one port.

mod lone;

use arbitrary_int::prelude::*;
pub use lone::StandalonePort;

use super::credits::Credits;
use super::dl::{Format, Packet};
use super::port::Port;
use super::settings::{Ordering, ReadResponse, Resolved};
use super::upli::{self, BEAT, Channels, Header, READ_RESPONSES, REGION, Transfer, WRITE_RESPONSES};
use super::{Checked, Violation, rules};
use crate::{Counters, Health, Host, Inspect, PortCounters, PortFault, SwitchPort, Unit};
use flitwise_base::support::mix;
use flitwise_base::transaction::{Access, Data, EndpointId, Op, Request, Response, Sideband, Status};
use flitwise_base::units::Time;

/// Requests and their beats that fill a DL flit, whatever they are.
const BACKLOG: usize = 40;

pub struct Stack<F: Format> {
    id: EndpointId,
    port: Port<F>,
    channels: Channels,
    upli_credits: Credits,
    ordering: Ordering,
    virtual_channels: u8,
    read_response: ReadResponse,
    /// By tag, where values matter.
    reads: Option<Vec<Read>>,
    beats: Beats,
}

/// By tag, of the responses that come a beat at a time: how many have come in order, and whether one was poisoned.
#[derive(Default)]
struct Beats(Vec<(u8, bool)>);

impl Beats {
    /// Says whether any so far was poisoned. `None` if one is missing, so that the read must time out.
    #[inline(never)]
    fn count(&mut self, header: upli::Response, poisoned: bool) -> Option<bool> {
        let (tag, offset) = (usize::from(header.tag().value()), header.offset().value());
        self.0.resize(self.0.len().max(tag + 1), (0, false));
        let (seen, spoilt) = std::mem::take(&mut self.0[tag]);
        let poisoned = (offset == 0 || offset == seen).then_some(poisoned || offset > 0 && spoilt)?;
        if !header.is_final() {
            self.0[tag] = (offset + 1, poisoned);
        }
        Some(poisoned)
    }
}

/// A read whose beats are being gathered.
#[derive(Clone, Default)]
struct Read {
    first_lane: usize,
    data: Data,
}

impl<F: Format> Stack<F> {
    pub fn new(id: EndpointId, port: Port<F>, resolved: &Resolved) -> Self {
        let &Resolved { upli_credits, ordering, virtual_channels, read_response, .. } = resolved;
        let (channels, reads) = (Channels::new(upli_credits), resolved.values.then(Vec::new));
        Self {
            id,
            port,
            channels,
            upli_credits,
            ordering,
            virtual_channels,
            read_response,
            reads,
            beats: Beats::default(),
        }
    }

    /// Queues beats `offset..offset + beats` of a read response.
    #[inline]
    fn respond_with_beats(&mut self, header: upli::Response, access: &Access, response: &Response) {
        let mut transfer = Transfer::of_response(header, response.sideband);
        let (in_data, in_beats) = overlap(access.address as usize % BEAT, access.len.into(), header);
        // An atomic's operand has been counted as its payload.
        transfer.shape.set_payload(if access.op == Op::Read { in_data.len() as u16 } else { 0 });
        if let Some(data) = &response.data {
            transfer.beats_mut().bytes[in_beats].copy_from_slice(&data[in_data]);
        }
        self.channels.push(READ_RESPONSES, transfer);
    }
}

/// The bytes of a read that one response holds: where they lie in the read's data, and in its beats.
#[inline]
fn overlap(first_lane: usize, len: usize, header: upli::Response) -> (std::ops::Range<usize>, std::ops::Range<usize>) {
    let start = usize::from(header.offset().value()) * BEAT;
    let end = start + (usize::from(header.num_beats().value()) + 1) * BEAT;
    let (from, to) = (start.max(first_lane), end.min(first_lane + len));
    if from < to { (from - first_lane..to - first_lane, from - start..to - start) } else { (0..0, 0..0) }
}

#[cold]
fn answer_at_once(channels: &mut Channels, request: upli::Request, status: Status, sideband: Sideband) {
    let transfer = Transfer::of_response(request.answer(status as u8), sideband);
    channels.push(transfer.class(), transfer);
}

/// The originator's part: gathers a response's beats, and completes its tag with the last.
#[inline(always)]
fn complete(
    reads: &mut Option<Vec<Read>>,
    beats: &mut Beats,
    header: upli::Response,
    transfer: Transfer,
    is_late: impl Fn(u16, &Sideband) -> bool,
) -> Checked<Option<Response>> {
    let (tag, code) = (header.tag().value(), header.status().value());
    let Some(status) = Status::from_code(code) else {
        return Err(rules::STATUS.by("Status", code));
    };
    let mut poisoned = transfer.shape.poison() != 0;
    let is_single_beat = header.read() && (!header.is_final() || header.offset().value() > 0);
    if (is_single_beat || reads.is_some()) && is_late(tag, &transfer.sideband) {
        return Ok(header.is_final().then_some(Response { tag, status, data: None, sideband: transfer.sideband }));
    }
    if is_single_beat {
        let Some(any) = beats.count(header, poisoned) else { return Ok(None) };
        poisoned = any;
    }
    let (status, mut data) = (if poisoned { Status::Poisoned } else { status }, None);
    if let Some(beats) = transfer.beats.filter(|_| header.read())
        && let Some(read) = reads.as_mut().and_then(|reads| reads.get_mut(usize::from(tag)))
        && let Some(gathered) = &mut read.data
    {
        let (in_data, in_beats) = overlap(read.first_lane, gathered.len(), header);
        gathered[in_data].copy_from_slice(&beats.bytes[in_beats]);
        data = read.data.take_if(|_| header.is_final());
    }
    Ok(header.is_final().then_some(Response { tag, status, data, sideband: transfer.sideband }))
}

/// Hands a transfer on, and so frees its room at once. `violation` keeps the first.
#[inline(always)]
fn accept<F: Format>(
    (channels, reads, beats): (&mut Channels, &mut Option<Vec<Read>>, &mut Beats),
    transfer: Transfer,
    host: &mut impl Host<Packet<F>>,
    violation: &mut Option<Box<Violation>>,
) -> bool {
    let handled = match transfer.header() {
        Header::Request(header) => header.check().map(
            #[inline(always)]
            |()| {
                let sideband = transfer.sideband;
                match transfer.into_request(header) {
                    Ok(request) => host.request(request),
                    Err(status) => answer_at_once(channels, header, status, sideband),
                }
            },
        ),
        Header::Response(header) => {
            match complete(reads, beats, header, transfer, |tag, sideband| host.is_late(tag, sideband)) {
                Ok(Some(response)) => {
                    host.response(response);
                    Ok(())
                }
                other => other.map(drop),
            }
        }
    };
    if let Err(found) = handled {
        violation.get_or_insert(found);
    }
    true
}

impl<F: Format> crate::Stack for Stack<F> {
    type Packet = Packet<F>;

    #[inline]
    fn receive(&mut self, _now: Time, _port: usize, packet: Packet<F>, host: &mut impl Host<Packet<F>>) {
        let (Self { port, channels, reads, beats, .. }, mut violation) = (self, None);
        port.receive(
            packet,
            #[inline(always)]
            |transfer| accept::<F>((channels, reads, beats), transfer, host, &mut violation),
        );
        if let Some(violation) = violation {
            port.fail(violation);
        }
    }

    #[inline(always)]
    fn request(&mut self, _now: Time, mut request: Request) {
        let access = &mut request.access;
        if self.virtual_channels > 1 {
            // One region keeps to one VC, which is all the order that non-strict mode promises.
            access.vc = (mix(access.address / REGION) % u64::from(self.virtual_channels)) as u8;
        }
        if let Some(reads) = self.reads.as_mut().filter(|_| access.op.returns_data()) {
            let (tag, data) = (usize::from(access.tag), vec![0; access.len.into()]);
            reads.resize(reads.len().max(tag + 1), Read::default());
            reads[tag] = Read { first_lane: access.address as usize % BEAT, data: Some(data.into()) };
        }
        let lane = if self.ordering == Ordering::Strict { 0 } else { access.vc.into() };
        self.channels.push(lane, Transfer::of_access(request));
    }

    fn is_backlogged(&self) -> bool {
        self.channels.request_beats(BACKLOG) >= BACKLOG
    }

    #[inline(always)]
    fn respond(&mut self, _now: Time, access: &Access, response: Response) {
        let read = access.op.returns_data();
        let header = upli::Response::default()
            .with_vc(u2::masked_new(access.vc))
            .with_tag(u11::masked_new(response.tag))
            .with_status(u4::masked_new(response.status as u8))
            .with_read(read)
            .with_last(read)
            .with_source(u10::masked_new(self.id))
            .with_destination(u10::masked_new(access.source));
        let last_beat = ((access.address as usize % BEAT + usize::from(access.len) - 1) / BEAT) as u8;
        if !read {
            self.channels.push(WRITE_RESPONSES, Transfer::of_response(header, response.sideband));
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
        // UPLI credits that one flit frees serve the next.
        self.channels.hand_over();
        if let Some(transmission) = self.port.transmit(now, &mut self.channels) {
            host.transmit(0, transmission);
        }
        self.port.next_transmission(self.channels.waiting_soon())
    }
}

impl<F: Format> Inspect for Stack<F> {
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
