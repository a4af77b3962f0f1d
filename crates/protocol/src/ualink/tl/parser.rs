//! Half-flits back into requests and responses. It takes any legal stream, not only our packer's, and never guesses the
//! framing.

use std::collections::VecDeque;

use arbitrary_int::prelude::*;

use super::Role;
use super::allowance::Allowance;
use super::cache::AddressCache;
use super::field::{CompressedRequest, Control, Field, FlowControl};
use super::flit::{CREDITS_RELEASED, Flit, HALF_BYTES, Half, HalfBytes, NOP_MESSAGE, POISON, Train};
use super::sequencer::{first_enable_slot, split};
use crate::Unit;
use crate::ualink::credits::{Account, Amount};
use crate::ualink::upli::{Request, Transfer, WRITE_RESPONSES};
use crate::ualink::{Checked, Violation, rules};
use flitwise_base::transaction::Sideband;

/// What a half-flit is, by its place in the stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Control,
    Nop,
    Data,
    ByteEnable,
    AuthTags,
    Message,
}

/// A receiver, or a monitor.
pub trait Listener {
    fn credit(&mut self, account: Account, amount: Amount);

    /// The Initial Credit Release Complete message.
    fn released(&mut self, shared_data_buffers: bool);

    /// A request's or a response's field has come. Its data has not.
    fn admit(&mut self, transfer: &Transfer) -> Checked;

    fn deliver(&mut self, transfer: Transfer);

    /// For a request or a response that has just been decoded.
    fn adopt(&mut self, _transfer: &mut Transfer) -> Checked {
        Ok(())
    }

    /// A rule is broken that leaves the framing as it was, so a monitor can go on.
    fn bear(&mut self, violation: Box<Violation>) -> Checked {
        Err(violation)
    }

    /// A compressed request names a way that holds nothing.
    fn on_empty_way(&mut self, way: u8) -> Checked {
        Err(rules::CACHE.by("CWAY", way))
    }

    fn on_half(&mut self, _kind: Kind) {}
}

#[derive(Clone)]
pub struct Parser {
    /// Of the end that sends, if it is known.
    sender: Option<Role>,
    authenticated: bool,
    pub allowance: Allowance,
    cache: AddressCache,
    /// Fields in order of arrival. The first is waiting for half-flits; the rest wait behind it.
    pending: VecDeque<Transfer>,
    /// Half-flits that the first has received.
    received: u32,
    /// Half-flits that all of them still owe.
    pub owed: u32,
}

impl Parser {
    pub fn new(sender: Option<Role>, authenticated: bool) -> Self {
        let (cache, pending) = Default::default();
        Self { sender, authenticated, allowance: Allowance::FULL, cache, pending, received: 0, owed: 0 }
    }

    #[inline]
    pub fn parse(&mut self, train: &mut Train, out: &mut impl Listener) -> Checked {
        let (mut flits, mut transfers) = train.unload();
        loop {
            let blank = flits.skip_blank(self.owed / 2);
            if blank > 0 {
                self.count_received(2 * blank, out);
                self.allowance.tick(blank);
            }
            let Some(flit) = flits.next() else { return Ok(()) };
            if self.owed >= 2 {
                self.owed_half(flit.lower, out)?;
                self.owed_half(flit.upper, out)?;
            } else {
                self.control_flit(flit, &mut transfers, out)?;
            }
            self.allowance.tick(1);
        }
    }

    #[inline(always)]
    fn control_flit(
        &mut self,
        Flit { lower, upper, beside }: Flit,
        transfers: &mut impl Iterator<Item = Transfer>,
        out: &mut impl Listener,
    ) -> Checked {
        let decoded = match lower {
            Half::Blank => 0,
            Half::Message(bytes) => inserted(bytes, out).map(|()| 0)?,
            Half::Bytes(bytes) => self.decode(&Control(*bytes), upper, out)?,
        };
        for transfer in transfers.take(beside.into()) {
            self.admit(transfer, out)?;
        }
        match upper {
            _ if self.authenticated && decoded + usize::from(beside) > 0 => out.on_half(Kind::AuthTags),
            _ if self.owed > 0 => self.owed_half(upper, out)?,
            Half::Message(bytes) => inserted(bytes, out)?,
            Half::Bytes(bytes) if *bytes != [0; HALF_BYTES] => {
                let first = split(bytes).into_iter().find(|&word| word != 0).unwrap_or(0);
                return Err(rules::NOP.by("upper half-flit", first));
            }
            _ => out.on_half(Kind::Nop),
        }
        Ok(())
    }

    /// Acts on the fields of a control half-flit, and says how many were requests and responses.
    #[inline(never)]
    fn decode(&mut self, control: &Control, upper: Half<&HalfBytes>, out: &mut impl Listener) -> Checked<usize> {
        let (swap, mut count, mut named) = (self.owed == 1, 0, [0; 2]);
        out.on_half(Kind::Control);
        for field in control.fields()? {
            let mut transfer = match field {
                Field::FlowControl(field) => {
                    credits(field, &mut named, out)?;
                    continue;
                }
                Field::Request(request) => Transfer::of_request(self.uncompressed(request)?, Sideband::BLANK),
                Field::CompressedRequest(field) => Transfer::of_request(self.expand(field, out)?, Sideband::BLANK),
                Field::Response(response) => Transfer::of_response(response, Sideband::BLANK),
                Field::CompressedResponse(field) => Transfer::of_response(field.expand(), Sideband::BLANK),
            };
            match upper {
                _ if !self.authenticated => {}
                _ if swap || count == 4 => return Err(rules::TAG_ROOM.by("requests and responses", count as u64 + 1)),
                Half::Message(bytes) => return Err(rules::TAG_DISPLACED.by("message type", bytes[0])),
                Half::Bytes(bytes) => transfer.beats_mut().auth_tag = split(bytes)[count],
                Half::Blank => {}
            }
            out.adopt(&mut transfer)?;
            count += 1;
            self.admit(transfer, out)?;
        }
        if let (true, 1.., Half::Bytes(bytes)) = (self.authenticated, count, upper)
            && let Some(&tag) = split(bytes)[count..].iter().find(|&&tag| tag != 0)
        {
            out.bear(rules::TAG_UNUSED.by("AuthTag", tag))?;
        }
        Ok(count)
    }

    /// One of a request's two ends is the same all along a link, so together they do for either direction's row.
    #[inline(always)]
    fn row(&self, request: Request) -> u16 {
        self.sender.map_or_else(|| request.source().value() ^ request.destination().value(), |role| role.row(request))
    }

    #[inline]
    fn uncompressed(&mut self, request: Request) -> Checked<Request> {
        request.command().check()?;
        if request.cload() {
            self.cache.load(self.row(request), request.cway().value(), request.address());
        }
        Ok(request.with_cload(false).with_cway(u2::ZERO))
    }

    #[inline(always)]
    fn expand(&self, field: CompressedRequest, out: &mut impl Listener) -> Checked<Request> {
        let way = field.cway().value();
        match self.cache.base(self.row(Request::default().with_ids(field.ids())), way) {
            Some(base) => field.expand(base),
            None => field.expand(0).and_then(|request| out.on_empty_way(way).map(|()| request)),
        }
    }

    #[inline(always)]
    fn admit(&mut self, transfer: Transfer, out: &mut impl Listener) -> Checked {
        self.allowance.spend(transfer.shape.account().is_response()).or_else(|violation| out.bear(violation))?;
        out.admit(&transfer)?;
        // Requests must stay in order, but nothing orders a write response behind data.
        let halves = transfer.shape.halves();
        if transfer.class() == WRITE_RESPONSES || halves == 0 && self.pending.is_empty() {
            out.deliver(transfer);
        } else {
            self.owed += u32::from(halves);
            self.pending.push_back(transfer);
        }
        Ok(())
    }

    /// A half-flit where an owed one is due.
    #[inline(always)]
    fn owed_half(&mut self, half: Half<&HalfBytes>, out: &mut impl Listener) -> Checked {
        match half {
            Half::Blank => {}
            Half::Message(bytes) if bytes[0] != POISON => return inserted(bytes, out),
            Half::Message(_) => out.on_half(self.store(None)?),
            Half::Bytes(bytes) => out.on_half(self.store(Some(bytes))?),
        }
        self.count_received(1, out);
        Ok(())
    }

    /// Keeps the next owed half-flit; `None` is poison.
    fn store(&mut self, bytes: Option<&HalfBytes>) -> Checked<Kind> {
        let (transfer, index) = (&mut self.pending[0], self.received);
        let (shape, second) = (transfer.shape, index % 2 == 1);
        let (is_data, poisoned) = (index / 2 < shape.beats().into(), shape.poison() >> (index / 2) & 1 == 1);
        match bytes {
            Some(bytes) if !is_data => {
                let (slots, first) = (split(bytes), first_enable_slot(transfer));
                transfer.set_enables(std::array::from_fn(|beat| slots[(first + beat) % 4]));
                Ok(Kind::ByteEnable)
            }
            Some(bytes) if !poisoned => {
                transfer.beats_mut().bytes.as_chunks_mut().0[index as usize] = *bytes;
                Ok(Kind::Data)
            }
            None if !is_data => Err(rules::STRAY_POISON.by("message type", POISON)),
            None if second == poisoned => {
                transfer.shape = shape.with_poison(shape.poison() | 1 << (index / 2));
                Ok(Kind::Message)
            }
            _ => Err(rules::HALF_POISON.by("data half-flit", index)),
        }
    }

    /// Delivers every transfer that is complete once `halves` more have come.
    #[inline(always)]
    fn count_received(&mut self, halves: u32, out: &mut impl Listener) {
        (self.owed, self.received) = (self.owed - halves, self.received + halves);
        if self.pending.front().is_some_and(|first| self.received >= first.shape.halves().into()) {
            self.deliver_complete(out);
        }
    }

    #[inline(never)]
    fn deliver_complete(&mut self, out: &mut impl Listener) {
        while let Some(transfer) = self.pending.pop_front_if(|first| self.received >= first.shape.halves().into()) {
            self.received -= u32::from(transfer.shape.halves());
            out.deliver(transfer);
        }
    }
}

/// `named` has the accounts to which this half-flit has returned command credits, and data credits.
#[inline]
fn credits(field: FlowControl, named: &mut [u16; 2], out: &mut impl Listener) -> Checked {
    let mut twice = 0;
    for response in [false, true] {
        let [(command_account, commands), (data_account, beats)] = field.get(response);
        let bits = [u16::from(commands > 0) << command_account.index(), u16::from(beats > 0) << data_account.index()];
        twice |= named[0] & bits[0] | named[1] & bits[1];
        *named = [named[0] | bits[0], named[1] | bits[1]];
        out.credit(command_account, Amount::new(commands, 0));
        out.credit(data_account, Amount::new(0, beats));
    }
    if twice == 0 { Ok(()) } else { out.bear(rules::ACCOUNT_TWICE.by("flow control", field.0)) }
}

/// A message that takes no other half-flit's place.
fn inserted(bytes: &HalfBytes, out: &mut impl Listener) -> Checked {
    out.on_half(Kind::Message);
    match bytes[0] {
        NOP_MESSAGE => {}
        CREDITS_RELEASED => out.released(bytes[1] & 1 == 1),
        POISON => return Err(rules::STRAY_POISON.by("message type", POISON)),
        other => return Err(rules::MESSAGE.by("message type", other)),
    }
    Ok(())
}
