//! Parses half-flits back into requests and responses. The parser takes any legal stream, not only what this model's
//! packer sends, and it never guesses the framing.

use std::collections::VecDeque;

use arbitrary_int::prelude::*;
use flitwise_base::transaction::Sideband;

use super::allowance::Allowance;
use super::cache::AddressCache;
use super::config::Role;
use super::field::{CompressedRequest, Control, Field, FlowControl};
use super::flit::{CREDITS_RELEASED, Flit, HALF_BYTES, Half, HalfBytes, NOP_MESSAGE, POISON, Train};
use super::sequencer::{first_enable_slot, to_words};
use crate::SwitchUnit;
use crate::ualink::credits::{Account, Amount};
use crate::ualink::upli::{Request, Transfer, WRITE_RESPONSES};
use crate::ualink::{Checked, Violation, rules};

/// The kind of a half-flit, which follows from its position in the stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HalfKind {
    Control,
    Nop,
    Data,
    ByteEnable,
    AuthTags,
    Message,
}

/// The consumer of what a parser finds: either a receiver or a monitor.
///
/// For each request or response the parser calls `on_decoded` (only if it came as bytes), then `admit`, and finally
/// `deliver` when its data is complete.
pub trait Listener {
    /// Handles credits that the sender grants or returns.
    fn credit(&mut self, account: Account, amount: Amount);

    /// Handles the sender's Initial Credit Release Complete message.
    fn released(&mut self, shared_data_buffers: bool);

    /// Handles the control field of a request or a response, whose data has yet to come.
    fn admit(&mut self, transfer: &Transfer) -> Checked;

    /// Takes a request or a response with all its data.
    fn deliver(&mut self, transfer: Transfer);

    /// Completes or checks a transfer that has just been decoded from bytes.
    fn on_decoded(&mut self, _transfer: &mut Transfer) -> Checked {
        Ok(())
    }

    /// Handles a violation that leaves the framing intact. A monitor returns `Ok` to go on parsing.
    fn on_recoverable_violation(&mut self, violation: Box<Violation>) -> Checked {
        Err(violation)
    }

    /// Handles a compressed request that names a way of the cache which was never loaded.
    fn on_empty_way(&mut self, way: u8) -> Checked {
        Err(rules::CACHE.violation("CWAY", way))
    }

    /// Notes the kind of a half-flit that has just been parsed.
    fn on_half(&mut self, _kind: HalfKind) {}
}

/// The parser of one direction of a link. After it has returned an error, its framing is no longer valid.
#[derive(Clone)]
pub struct Parser {
    /// The role of the end that sends. A monitor does not know it.
    sender: Option<Role>,
    authenticated: bool,
    pub allowance: Allowance,
    cache: AddressCache,
    /// The transfers whose control fields have come, in order. The first waits for its half-flits, and the rest wait
    /// behind it.
    pending: VecDeque<Transfer>,
    /// The number of half-flits that the first pending transfer has received.
    received: u32,
    /// The number of half-flits that all the pending transfers still need.
    pub owed: u32,
}

impl Parser {
    pub fn new(sender: Option<Role>, authenticated: bool) -> Self {
        Self {
            sender,
            authenticated,
            allowance: Allowance::FULL,
            cache: AddressCache::default(),
            pending: VecDeque::new(),
            received: 0,
            owed: 0,
        }
    }

    /// Parses all the flits of `train`, and tells `listener` what they hold.
    #[inline]
    pub fn parse(&mut self, train: &mut Train, listener: &mut impl Listener) -> Checked {
        let (mut flits, mut transfers) = train.unload();
        loop {
            let blank = flits.skip_blank(self.owed / 2);
            if blank > 0 {
                self.count_received(2 * blank, listener);
                self.allowance.tick(blank);
            }
            let Some(flit) = flits.next() else { return Ok(()) };
            if self.owed >= 2 {
                self.owed_half(flit.lower, listener)?;
                self.owed_half(flit.upper, listener)?;
            } else {
                self.control_flit(flit, &mut transfers, listener)?;
            }
            self.allowance.tick(1);
        }
    }

    /// Parses a flit whose lower half is a control half-flit or a message.
    #[inline(always)]
    fn control_flit(
        &mut self,
        Flit { lower, upper, attached }: Flit,
        transfers: &mut impl Iterator<Item = Transfer>,
        listener: &mut impl Listener,
    ) -> Checked {
        let decoded = match lower {
            Half::Blank => 0,
            Half::Message(bytes) => {
                inserted_message(bytes, listener)?;
                0
            }
            Half::Bytes(bytes) => self.decode(&Control(*bytes), upper, listener)?,
        };
        for transfer in transfers.take(attached.into()) {
            self.admit(transfer, listener)?;
        }
        match upper {
            _ if self.authenticated && decoded + usize::from(attached) > 0 => listener.on_half(HalfKind::AuthTags),
            _ if self.owed > 0 => self.owed_half(upper, listener)?,
            Half::Message(bytes) => inserted_message(bytes, listener)?,
            Half::Bytes(bytes) if *bytes != [0; HALF_BYTES] => {
                let first = to_words(bytes).into_iter().find(|&word| word != 0).unwrap_or(0);
                return Err(rules::NOP.violation("upper half-flit", first));
            }
            _ => listener.on_half(HalfKind::Nop),
        }
        Ok(())
    }

    /// Acts on the fields of a control half-flit, and returns how many of them were requests and responses.
    #[inline(never)]
    fn decode(&mut self, control: &Control, upper: Half<&HalfBytes>, listener: &mut impl Listener) -> Checked<usize> {
        let swap = self.owed == 1;
        let mut count = 0;
        let mut named = NamedAccounts::default();
        listener.on_half(HalfKind::Control);
        for field in control.fields()? {
            let mut transfer = match field {
                Field::FlowControl(field) => {
                    credits(field, &mut named, listener)?;
                    continue;
                }
                Field::Request(request) => Transfer::from_request(self.uncompressed(request)?, Sideband::BLANK),
                Field::CompressedRequest(field) => {
                    Transfer::from_request(self.expand(field, listener)?, Sideband::BLANK)
                }
                Field::Response(response) => Transfer::from_response(response, Sideband::BLANK),
                Field::CompressedResponse(field) => Transfer::from_response(field.expand(), Sideband::BLANK),
            };
            match upper {
                _ if !self.authenticated => {}
                _ if swap || count == 4 => {
                    return Err(rules::TAG_ROOM.violation("requests and responses", count as u64 + 1));
                }
                Half::Message(bytes) => return Err(rules::TAG_DISPLACED.violation("message type", bytes[0])),
                Half::Bytes(bytes) => transfer.beats_mut().auth_tag = to_words(bytes)[count],
                Half::Blank => {}
            }
            listener.on_decoded(&mut transfer)?;
            count += 1;
            self.admit(transfer, listener)?;
        }
        if self.authenticated
            && count > 0
            && let Half::Bytes(bytes) = upper
            && let Some(&tag) = to_words(bytes)[count..].iter().find(|&&tag| tag != 0)
        {
            listener.on_recoverable_violation(rules::TAG_UNUSED.violation("AuthTag", tag))?;
        }
        Ok(count)
    }

    /// Returns the cache row of a request. One of a request's two ids is the same for all requests on a link, so if the
    /// sender's role is unknown, the XOR of both ids tells the rows apart just as well.
    #[inline(always)]
    fn row(&self, request: Request) -> u16 {
        self.sender.map_or_else(|| request.source().value() ^ request.destination().value(), |role| role.row(request))
    }

    /// Checks an uncompressed request, and loads its address into the cache if it asks for that.
    #[inline]
    fn uncompressed(&mut self, request: Request) -> Checked<Request> {
        request.command().check()?;
        if request.cload() {
            self.cache.load(self.row(request), request.cway().value(), request.address());
        }
        Ok(request.with_cload(false).with_cway(u2::ZERO))
    }

    #[inline(always)]
    fn expand(&self, field: CompressedRequest, listener: &mut impl Listener) -> Checked<Request> {
        let way = field.cway().value();
        match self.cache.base(self.row(Request::default().with_ids(field.ids())), way) {
            Some(base) => field.expand(base),
            None => {
                let request = field.expand(0)?;
                listener.on_empty_way(way)?;
                Ok(request)
            }
        }
    }

    #[inline(always)]
    fn admit(&mut self, transfer: Transfer, listener: &mut impl Listener) -> Checked {
        self.allowance
            .spend(transfer.shape.account().is_response())
            .or_else(|violation| listener.on_recoverable_violation(violation))?;
        listener.admit(&transfer)?;
        // Requests must stay in order, but a write response need not wait behind the data of other transfers.
        let halves = transfer.shape.halves();
        if transfer.class() == WRITE_RESPONSES || halves == 0 && self.pending.is_empty() {
            listener.deliver(transfer);
        } else {
            self.owed += u32::from(halves);
            self.pending.push_back(transfer);
        }
        Ok(())
    }

    /// Parses a half-flit at a position where data or byte enables are due.
    #[inline(always)]
    fn owed_half(&mut self, half: Half<&HalfBytes>, listener: &mut impl Listener) -> Checked {
        match half {
            Half::Blank => {}
            Half::Message(bytes) if bytes[0] != POISON => return inserted_message(bytes, listener),
            Half::Message(_) => listener.on_half(self.store(None)?),
            Half::Bytes(bytes) => listener.on_half(self.store(Some(bytes))?),
        }
        self.count_received(1, listener);
        Ok(())
    }

    /// Stores the next half-flit of the first pending transfer. `None` stands for a poison message.
    fn store(&mut self, bytes: Option<&HalfBytes>) -> Checked<HalfKind> {
        let transfer = &mut self.pending[0];
        let shape = transfer.shape;
        let index = self.received;
        let is_data = index / 2 < shape.beats().into();
        let is_second_half = index % 2 == 1;
        let poisoned = shape.poison() >> (index / 2) & 1 == 1;
        match bytes {
            Some(bytes) if !is_data => {
                let slots = to_words(bytes);
                let first = first_enable_slot(transfer);
                transfer.set_enables(std::array::from_fn(|beat| slots[(first + beat) % 4]));
                Ok(HalfKind::ByteEnable)
            }
            Some(bytes) if !poisoned => {
                transfer.beats_mut().bytes.as_chunks_mut().0[index as usize] = *bytes;
                Ok(HalfKind::Data)
            }
            None if !is_data => Err(rules::STRAY_POISON.violation("message type", POISON)),
            // Poison must either start a beat, or end a beat that it has started.
            None if is_second_half == poisoned => {
                transfer.shape = shape.with_poison(shape.poison() | 1 << (index / 2));
                Ok(HalfKind::Message)
            }
            _ => Err(rules::HALF_POISON.violation("data half-flit", index)),
        }
    }

    /// Counts `halves` more half-flits as received, and delivers every transfer that is then complete.
    #[inline(always)]
    fn count_received(&mut self, halves: u32, listener: &mut impl Listener) {
        self.owed -= halves;
        self.received += halves;
        if self.pending.front().is_some_and(|first| self.received >= first.shape.halves().into()) {
            self.deliver_complete(listener);
        }
    }

    #[inline(never)]
    fn deliver_complete(&mut self, listener: &mut impl Listener) {
        while let Some(transfer) = self.pending.pop_front_if(|first| self.received >= first.shape.halves().into()) {
            self.received -= u32::from(transfer.shape.halves());
            listener.deliver(transfer);
        }
    }
}

/// The accounts to which one control half-flit has returned credits so far, with a bit for each.
#[derive(Default)]
struct NamedAccounts {
    commands: u16,
    data: u16,
}

/// Passes on the credits of a flow-control field, and checks that the half-flit names no account twice (§5.7).
#[inline]
fn credits(field: FlowControl, named: &mut NamedAccounts, listener: &mut impl Listener) -> Checked {
    let mut twice = 0;
    for response in [false, true] {
        let [commands, data] = field.get(response);
        let command_bit = u16::from(commands.count > 0) << commands.account.index();
        let data_bit = u16::from(data.count > 0) << data.account.index();
        twice |= named.commands & command_bit | named.data & data_bit;
        named.commands |= command_bit;
        named.data |= data_bit;
        listener.credit(commands.account, Amount::new(commands.count, 0));
        listener.credit(data.account, Amount::new(0, data.count));
    }
    if twice == 0 {
        Ok(())
    } else {
        listener.on_recoverable_violation(rules::ACCOUNT_TWICE.violation("flow control", field.0))
    }
}

/// Handles a message that is inserted into the stream. Unlike poison, it replaces no other half-flit.
fn inserted_message(bytes: &HalfBytes, listener: &mut impl Listener) -> Checked {
    listener.on_half(HalfKind::Message);
    match bytes[0] {
        NOP_MESSAGE => {}
        CREDITS_RELEASED => listener.released(bytes[1] & 1 == 1),
        POISON => return Err(rules::STRAY_POISON.violation("message type", POISON)),
        other => return Err(rules::MESSAGE.violation("message type", other)),
    }
    Ok(())
}
