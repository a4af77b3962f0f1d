//! The sending half of a TL, which chooses the requests, responses and credits for each control half-flit.
//!
//! The specification leaves this choice open. This packer never leaves the link idle: it fills a control half-flit from
//! what is queued at that moment. Compressed fields fill all eight sectors in almost any order. An uncompressed request
//! needs four aligned sectors, so in a stream of such requests, write responses are gathered until they fill the other
//! four.

use std::hint::cold_path;

use arbitrary_int::prelude::*;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;

use super::allowance::Allowance;
use super::cache::AddressCache;
use super::config::Config;
use super::field::{CompressedRequest, CompressedResponse, Control, Field, SECTORS};
use super::flit::{CREDITS_RELEASED, HALF_BYTES, Half, Train};
use super::returns::PendingReturns;
use super::sequencer::Sequencer;
use crate::ualink::credits::{Account, Amount, Credits};
use crate::ualink::upli::{Header, READ_RESPONSES, REQUESTS, Transfer, WRITE_RESPONSES};
use crate::{EgressQueues, PortCounters, Usage};

/// The number of sectors that an uncompressed request takes.
const FULL_REQUEST_SECTORS: usize = 4;
/// The largest number of control half-flits in a row that may hold two uncompressed requests while a response waits.
const MAX_RESPONSE_DEFERRALS: u8 = 3;
/// The bound on how far requests may get ahead of read responses, or fall behind them, in the round robin.
const MAX_LEAD: i8 = 2;

/// The sender's state. The receiver of the same end gives it the partner's credits, and the credits to return.
#[derive(Clone)]
pub struct Packer {
    config: Config,
    sequencer: Sequencer,
    allowance: Allowance,
    cache: AddressCache,
    /// The credits that this end may spend.
    credits: Credits,
    /// The credits that the partner granted at start-up, once it has sent Initial Credit Release Complete.
    granted: Option<Credits>,
    /// Whether this end has sent Initial Credit Release Complete.
    released: bool,
    pub returns: PendingReturns,
    /// A bit for each class whose next transfer lacks credits.
    stalled: u8,
    /// The number of requests packed lately minus the number of read responses. It makes the two take turns.
    request_lead: i8,
    /// Whether write responses crowded other transfers out of the last control half-flit, and so go last in the next.
    writes_yield: bool,
    /// The values that `requests` took after each of the last two uncompressed requests, the later first.
    last_uncompressed: [u64; 2],
    /// The number of control half-flits in a row that have held two uncompressed requests while a response waited.
    response_deferrals: u8,
    pub usage: Usage,
    pub port_counters: PortCounters,
    /// The number of requests sent.
    pub requests: u64,
    /// The number of those requests that were not compressed.
    pub uncompressed: u64,
}

/// A control half-flit that is being filled, from sector 0 up.
struct ControlBuilder<'a> {
    now: Time,
    control: Control,
    /// The first free sector.
    next: usize,
    /// The sectors from this one up are kept for credits.
    end: usize,
    /// A bit for each sector that was skipped to align a field.
    holes: u32,
    /// The number of request and response fields.
    fields: usize,
    /// The payload bytes of those requests and responses.
    payload: u64,
    /// The authentication tag of each field.
    tags: [u64; 4],
    train: &'a mut Train,
}

/// The form in which a control field is written. The numbers are ways of the address cache, and mean nothing for a
/// response.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// The field is not compressed.
    Full,
    /// The field is not compressed, and loads its address into the cache.
    Loading(u8),
    Compressed(u8),
}

impl Packer {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            sequencer: Sequencer::default(),
            allowance: Allowance::FULL,
            cache: AddressCache::default(),
            credits: Credits::default(),
            granted: None,
            released: false,
            returns: PendingReturns::new(&config.buffers),
            stalled: 0,
            request_lead: 0,
            writes_yield: false,
            last_uncompressed: [u64::MAX; 2],
            response_deferrals: 0,
            usage: Usage::default(),
            port_counters: PortCounters::default(),
            requests: 0,
            uncompressed: 0,
        }
    }

    /// Adds credits that the partner has granted or returned.
    #[inline(always)]
    pub fn credit(&mut self, account: Account, amount: Amount) {
        self.credits.add(account, amount);
        self.stalled = 0;
    }

    /// Handles the partner's Initial Credit Release Complete message.
    pub fn partner_released(&mut self, shared_data_buffers: bool) {
        if shared_data_buffers {
            self.credits.share_data_pools();
        }
        self.credits.settle();
        self.granted = Some(self.credits);
    }

    /// Returns the classes among `waiting` that may send. None may until both ends have released their credits.
    #[inline(always)]
    fn sendable(&self, waiting: u8) -> u8 {
        if self.released && self.granted.is_some() { waiting & !self.stalled } else { 0 }
    }

    #[inline(always)]
    pub fn has_work(&self, waiting: u8) -> bool {
        self.sequencer.owed() > 0 || self.sendable(waiting) != 0 || self.returns.pending() != 0 || !self.released
    }

    /// Adds `flits` flits to `train`. Returns false if it ran out of things to send first.
    #[inline(always)]
    pub fn fill(
        &mut self,
        now: Time,
        queues: &mut impl EgressQueues<Transfer>,
        train: &mut Train,
        mut flits: u32,
    ) -> bool {
        while flits > 0 {
            let sent = match self.sequencer.owed() {
                2.. => self.sequencer.send_data(train, flits),
                _ if self.has_work(queues.waiting()) && self.control_flit(now, queues, train) => 1,
                _ => return false,
            };
            self.allowance.tick(sent);
            flits -= sent;
        }
        true
    }

    /// Adds a flit whose lower half is a control half-flit or a message. Returns false if there is nothing to send.
    #[inline(never)]
    fn control_flit(&mut self, now: Time, queues: &mut impl EgressQueues<Transfer>, train: &mut Train) -> bool {
        if !self.released && self.returns.pending() == 0 {
            train.push(Half::message(CREDITS_RELEASED, self.config.shared_data_buffers.into()));
            train.push(Half::Blank);
            self.released = true;
            return true;
        }
        // If one half-flit of data is left, it swaps with the control half-flit and goes in the upper half.
        let swap = self.sequencer.owed() == 1;
        let end = SECTORS - usize::from(self.returns.is_urgent());
        let mut builder = ControlBuilder {
            now,
            control: Control::default(),
            next: 0,
            end,
            holes: 0,
            fields: 0,
            payload: 0,
            tags: [0; 4],
            train,
        };
        // Authentication tags need the upper half, so after a swap this flit can carry only credits.
        if !(swap && self.config.authenticated) {
            self.choose(swap, &mut builder, queues);
        }
        let credit_fields = self.return_credits(&mut builder);
        if !swap && builder.fields + credit_fields == 0 {
            return false;
        }

        let tags = (self.config.authenticated && builder.fields > 0).then_some(builder.tags);
        self.usage.payload += builder.payload;
        self.usage.transaction += (self.sequencer.owed() - u64::from(swap)) * HALF_BYTES as u64 - builder.payload;
        self.usage.flow_control += 4 * credit_fields as u64;
        // Zeros that pad a flit with a transaction in it count as that transaction's cost. Other zeros count as idle.
        if swap || builder.fields > 0 {
            let upper = if tags.is_some() || self.sequencer.owed() == 0 { HALF_BYTES } else { 0 };
            self.usage.transaction += (HALF_BYTES - 4 * credit_fields + upper) as u64;
        }
        self.sequencer.send_control(&builder.control, tags, builder.train);
        true
    }

    /// Chooses the requests and responses of a control half-flit. Write responses go first, since they are small,
    /// unless that left no room for others last time.
    #[inline(always)]
    fn choose(&mut self, swap: bool, builder: &mut ControlBuilder, queues: &mut impl EgressQueues<Transfer>) {
        let mut served = 0;
        if self.expects_uncompressed_request() {
            cold_path();
            self.lead_with_requests(swap, builder, queues);
            served = if builder.fields > 0 { REQUESTS } else { 0 };
        }
        let max_fields = if self.config.authenticated { builder.tags.len() } else { SECTORS };
        let sendable = self.sendable(queues.waiting());
        let has_writes = sendable >> WRITE_RESPONSES != 0;
        let writes_first = has_writes && !self.writes_yield;
        if writes_first {
            self.pack::<true>(WRITE_RESPONSES, max_fields - builder.fields, builder, queues);
        }
        let unserved = self.take_turns(sendable & !(1 << WRITE_RESPONSES), max_fields, builder, queues);
        if has_writes && !writes_first {
            self.pack::<true>(WRITE_RESPONSES, max_fields - builder.fields, builder, queues);
        }
        self.writes_yield = writes_first && unserved & !served & !self.stalled != 0;
    }

    /// Returns whether the last two requests were both uncompressed, so that the next probably is too.
    #[inline(always)]
    fn expects_uncompressed_request(&self) -> bool {
        let [last, before] = self.last_uncompressed;
        last == self.requests && before.wrapping_add(1) == last
    }

    /// Gives the lower four sectors to a request, if uncompressed requests compete with write responses alone. It gives
    /// the upper four to another request, unless responses and credits can fill them or have waited too long.
    #[inline(never)]
    fn lead_with_requests(
        &mut self,
        swap: bool,
        builder: &mut ControlBuilder,
        queues: &mut impl EgressQueues<Transfer>,
    ) {
        let deferrals = std::mem::take(&mut self.response_deferrals);
        let sendable = self.sendable(queues.waiting());
        if sendable & REQUESTS == 0 || sendable & !REQUESTS != 1 << WRITE_RESPONSES {
            return;
        }
        let Some(write_responses) = queues.length(WRITE_RESPONSES) else { return };
        let response_sectors = write_responses * if self.config.compress_responses { 1 } else { 2 };
        // This many write responses fill a control half-flit by themselves.
        if response_sectors >= SECTORS {
            return;
        }
        // Credits that will soon be due go with these responses, since on their own they would leave three sectors
        // empty.
        if self.returns.nearly_fills_field() {
            builder.end = SECTORS - 1;
        }
        let credit_sectors = SECTORS - builder.end;
        self.pack::<false>(queues.oldest(sendable & REQUESTS), 1, builder, queues);

        // If no data follows this control half-flit, the link has room to spare and deferring gains nothing.
        let has_data = swap || self.sequencer.owed() > 0;
        let requests = self.sendable(queues.waiting()) & REQUESTS;
        let fills_half = response_sectors + credit_sectors >= FULL_REQUEST_SECTORS;
        if !has_data || requests == 0 || fills_half || deferrals == MAX_RESPONSE_DEFERRALS {
            return;
        }
        // The credits wait with the responses, so the request may have their sector.
        builder.end = SECTORS;
        self.pack::<false>(queues.oldest(requests), 1, builder, queues);
        if builder.next == SECTORS {
            self.response_deferrals = deferrals + 1;
        } else {
            builder.end -= credit_sectors;
        }
    }

    /// Packs requests and read responses in turn, until the half-flit has `max_fields` fields. `open` has a bit for
    /// each class that may still have something that fits. Returns the classes of `open` that went unserved, where all
    /// requests count as one.
    #[inline(always)]
    fn take_turns(
        &mut self,
        mut open: u8,
        max_fields: usize,
        builder: &mut ControlBuilder,
        queues: &mut impl EgressQueues<Transfer>,
    ) -> u8 {
        let mut unserved = open;
        while open != 0 && builder.next < SECTORS && builder.fields < max_fields {
            let before = builder.fields;
            // A class that has no competitor takes all its turns at once.
            let turn = if open.is_power_of_two() { max_fields - builder.fields } else { 1 };
            // An odd sector goes to a response, because a request would leave it as a hole.
            let requests_turn = self.request_lead <= 0 && builder.next.is_multiple_of(2) && open & REQUESTS != 0;
            if open >> READ_RESPONSES != 0 && !requests_turn {
                let more = self.pack::<true>(READ_RESPONSES, turn, builder, queues);
                self.request_lead = (self.request_lead - (builder.fields - before) as i8).max(-MAX_LEAD);
                unserved &= !(u8::from(builder.fields > before) << READ_RESPONSES);
                open &= if more { queues.waiting() } else { !(1 << READ_RESPONSES) };
                continue;
            }
            let vc = queues.oldest(open & REQUESTS);
            let more = self.pack::<false>(vc, turn, builder, queues);
            if builder.fields > before {
                unserved &= !REQUESTS;
                self.request_lead = (self.request_lead + (builder.fields - before) as i8).min(MAX_LEAD);
            }
            if more {
                open &= queues.waiting();
            } else if self.stalled >> vc & 1 == 1 {
                open &= !(1 << vc);
            } else {
                // A request that lacks only room keeps its turn, so no other request may overtake it.
                open &= !REQUESTS;
            }
        }
        unserved
    }

    /// Packs up to `turn` transfers of one class. Returns false if it stopped for lack of allowance, room or credits.
    #[inline(never)]
    fn pack<const RESPONSES: bool>(
        &mut self,
        class: usize,
        turn: usize,
        builder: &mut ControlBuilder,
        queues: &mut impl EgressQueues<Transfer>,
    ) -> bool {
        let allowed = if RESPONSES { self.allowance.responses } else { self.allowance.requests };
        let limit = allowed.min(turn as u32);
        let mut packed = 0;
        let unhindered = loop {
            if queues.waiting() >> class & 1 == 0 {
                break true;
            }
            let Some(transfer) = queues.peek(class).filter(|_| packed < limit && builder.next < SECTORS) else {
                break packed == turn as u32;
            };
            let shape = transfer.shape;
            let cached = if RESPONSES { None } else { self.cache_key(transfer) };
            let mut form = Form::Full;
            if let Some((row, address)) = cached {
                form = self.cache.find(row, address).map_or(Form::Full, Form::Compressed);
            } else if RESPONSES && self.config.compress_responses && shape.compressible() {
                form = Form::Compressed(0);
            }
            // A compressed response takes one sector and a compressed request two. Uncompressed, each takes double.
            let sectors = if RESPONSES { 1 } else { 2 } << u8::from(form == Form::Full);
            let sector = (builder.next + sectors - 1) & !(sectors - 1);
            // If alignment leaves a hole, the credits can go there, and the sector kept for them is free.
            let end = if sector > builder.next || builder.holes != 0 { SECTORS } else { builder.end };
            if sector + sectors > end {
                break false;
            }
            // No credits can be returned while a transfer's data is owed, so it pays for all its beats now.
            let Some(account) = self.credits.pay(RESPONSES, shape.vc().value(), shape.cost()) else {
                self.stalled |= 1 << class;
                self.port_counters.stall(builder.now, class);
                break false;
            };
            self.port_counters.send(builder.now, class, 32 * shape.halves() as u64 + 4 * sectors as u64);

            if sector > builder.next {
                builder.holes |= (1 << sector) - (1 << builder.next);
            }
            if !RESPONSES && form == Form::Full {
                cold_path();
                self.uncompressed += 1;
                self.last_uncompressed = [self.requests + u64::from(packed) + 1, self.last_uncompressed[0]];
                if let Some((row, address)) = cached {
                    form = Form::Loading(self.cache.replace(row, address));
                }
            }
            let now = builder.now;
            let mut transfer = queues.pop(class, now);
            // Poison is injected as a transfer is popped, so this shape may differ from the one that was peeked.
            let popped = transfer.shape;
            let dispatch = |transfer: &mut Transfer| {
                transfer.shape = popped.with_account(account);
                transfer.sideband.depart(now);
            };
            if self.config.wire {
                cold_path();
                dispatch(&mut transfer);
                self.encode(transfer, form, sector, builder.fields + packed as usize, builder);
            } else {
                // The transfer is moved first and changed afterwards. Copying it just after a change would stall on the
                // store.
                dispatch(builder.train.attach(transfer));
                self.sequencer.owe_blank(shape.halves());
            }
            builder.next = sector + sectors;
            builder.payload += u64::from(shape.payload());
            packed += 1;
        };
        builder.fields += packed as usize;
        if RESPONSES {
            self.allowance.responses -= packed;
        } else {
            self.allowance.requests -= packed;
            self.requests += u64::from(packed);
        }
        unhindered
    }

    /// Returns the cache row and the address of a request, if the address cache could serve it.
    #[inline(always)]
    fn cache_key(&self, transfer: &Transfer) -> Option<(EndpointId, u64)> {
        match transfer.header() {
            Header::Request(request) if self.config.address_cache && transfer.shape.compressible() => {
                Some((self.config.role.row(request), request.address()))
            }
            _ => None,
        }
    }

    /// Writes the control field of `transfer` at `sector`, and queues its data. It is transfer number `index` of its
    /// control half-flit.
    #[inline(never)]
    fn encode(&mut self, transfer: Transfer, form: Form, sector: usize, index: usize, builder: &mut ControlBuilder) {
        let pool = transfer.shape.account().is_pool();
        let field = match (transfer.header(), form) {
            (Header::Request(request), Form::Compressed(way)) => {
                Field::CompressedRequest(CompressedRequest::of(request.with_pool(pool), way))
            }
            (Header::Request(request), Form::Loading(way)) => {
                Field::Request(request.with_pool(pool).with_cload(true).with_cway(u2::masked_new(way)))
            }
            (Header::Request(request), Form::Full) => Field::Request(request.with_pool(pool)),
            (Header::Response(response), Form::Compressed(_)) => {
                Field::CompressedResponse(CompressedResponse::of(response.with_pool(pool)))
            }
            (Header::Response(response), _) => Field::Response(response.with_pool(pool)),
        };
        builder.control.place(sector, field);
        self.sequencer.owe(&transfer);
        builder.train.sidebands.push(transfer.sideband);
        if let Some(tag) = builder.tags.get_mut(index) {
            let carried = transfer.beats.as_ref().map_or(0, |beats| beats.auth_tag);
            *tag = if self.config.terminates_auth_tags { transfer.stand_in_tag() } else { carried };
        }
    }

    /// Puts credit returns in the sectors that are left, and returns the number of fields that they took.
    #[inline(always)]
    fn return_credits(&mut self, builder: &mut ControlBuilder) -> usize {
        let mut spare = builder.holes | (0xFF << builder.next & 0xFF);
        let mut unserved = self.returns.pending();
        let mut fields = 0;
        while spare != 0 && unserved != 0 {
            builder
                .control
                .place(spare.trailing_zeros() as usize, Field::FlowControl(self.returns.field(&mut unserved)));
            spare &= spare - 1;
            fields += 1;
        }
        self.returns.close(fields > 0);
        fields
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        if self.granted != Some(self.credits) {
            let granted = self.granted.unwrap_or_default().total();
            let held = self.credits.total();
            let missing = |part: fn(Amount) -> u32| i64::from(part(granted)) - i64::from(part(held));
            let commands = missing(Amount::commands);
            let beats = missing(Amount::beats);
            findings.push(format!("waits for {commands} command and {beats} data credits of its TL"));
        }
    }
}
