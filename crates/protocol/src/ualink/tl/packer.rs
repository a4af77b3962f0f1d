//! The sending half of a TL: which requests, responses and credits go into each control half-flit.
//!
//! The specification leaves this choice open. Ours never leaves the link idle: it fills a control half-flit from
//! what is queued at that moment. Compressed fields fill all eight sectors in almost any order. An uncompressed request
//! needs four aligned sectors, so beside a stream of those, write responses are gathered until they fill the other four.

use std::hint::cold_path;

use arbitrary_int::prelude::*;

use super::Config;
use super::allowance::Allowance;
use super::cache::AddressCache;
use super::field::{CompressedRequest, CompressedResponse, Control, Field, SECTORS};
use super::flit::{CREDITS_RELEASED, HALF_BYTES, Half, Train};
use super::returns::Returns;
use super::sequencer::Sequencer;
use crate::ualink::credits::{Account, Amount, Credits};
use crate::ualink::upli::{Header, READ_RESPONSES, REQUESTS, Transfer, WRITE_RESPONSES};
use crate::{PortCounters, Queues, Usage};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;

/// The sectors of an uncompressed request.
const FULL_REQUEST_SECTORS: usize = 4;
/// The most control half-flits in a row that hold two uncompressed requests while a response waits.
const MAX_RESPONSE_DEFERRALS: u8 = 3;

#[derive(Clone)]
pub struct Packer {
    config: Config,
    sequencer: Sequencer,
    allowance: Allowance,
    cache: AddressCache,
    /// What this end may spend.
    credits: Credits,
    /// What the partner granted at start-up, once it has said that that is all.
    granted: Option<Credits>,
    /// Whether this end has said so.
    released: bool,
    pub returns: Returns,
    /// A bit for each class whose next transfer lacks credits.
    starved: u8,
    /// Requests less read responses packed lately, so that they take turns.
    request_lead: i8,
    /// Write responses crowded another kind out of the last control half-flit.
    writes_yield: bool,
    /// The values that `requests` took after each of the last two uncompressed requests, the later first.
    last_uncompressed: [u64; 2],
    /// The control half-flits in a row that have held two uncompressed requests while a response waited.
    response_deferrals: u8,
    pub usage: Usage,
    pub port_counters: PortCounters,
    pub requests: u64,
    pub uncompressed: u64,
}

/// A control half-flit being filled, from sector 0 up.
struct Draft<'a> {
    now: Time,
    control: Control,
    next: usize,
    /// Sectors from here up are kept for credits.
    end: usize,
    /// A bit for each sector skipped to align a field.
    holes: u32,
    fields: usize,
    payload: u64,
    tags: [u64; 4],
    train: &'a mut Train,
}

/// How a field is written. The numbers are ways of the address cache, and mean nothing for a response.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Full,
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
            returns: Returns::new(&config.buffers),
            starved: 0,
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

    #[inline(always)]
    pub fn credit(&mut self, account: Account, amount: Amount) {
        self.credits.add(account, amount);
        self.starved = 0;
    }

    /// The partner's Initial Credit Release Complete message.
    pub fn partner_released(&mut self, shared_data_buffers: bool) {
        if shared_data_buffers {
            self.credits.share_data_pools();
        }
        self.credits.settle();
        self.granted = Some(self.credits);
    }

    #[inline(always)]
    fn sendable(&self, waiting: u8) -> u8 {
        if self.released && self.granted.is_some() { waiting & !self.starved } else { 0 }
    }

    #[inline(always)]
    pub fn has_work(&self, waiting: u8) -> bool {
        self.sequencer.owed() > 0 || self.sendable(waiting) != 0 || self.returns.pending() != 0 || !self.released
    }

    #[inline(always)]
    pub fn fill(&mut self, now: Time, queues: &mut impl Queues<Transfer>, train: &mut Train, mut flits: u32) -> bool {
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

    #[inline(never)]
    fn control_flit(&mut self, now: Time, queues: &mut impl Queues<Transfer>, train: &mut Train) -> bool {
        if !self.released && self.returns.pending() == 0 {
            train.push(Half::message(CREDITS_RELEASED, self.config.shared_data_buffers.into()));
            train.push(Half::Blank);
            self.released = true;
            return true;
        }
        let swap = self.sequencer.owed() == 1;
        let end = SECTORS - usize::from(self.returns.urgent());
        let mut draft = Draft {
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
        // Tags need the upper half, which a swap has taken.
        if !(swap && self.config.authenticated) {
            self.choose(swap, &mut draft, queues);
        }
        let credit_fields = self.return_credits(&mut draft);
        if !swap && draft.fields + credit_fields == 0 {
            return false;
        }

        let tags = (self.config.authenticated && draft.fields > 0).then_some(draft.tags);
        self.usage.payload += draft.payload;
        self.usage.transaction += (self.sequencer.owed() - u64::from(swap)) * HALF_BYTES as u64 - draft.payload;
        self.usage.flow_control += 4 * credit_fields as u64;
        // Zeros that pad a flit with a transaction in it are that transaction's cost. Other zeros are idle.
        if swap || draft.fields > 0 {
            let upper = if tags.is_some() || self.sequencer.owed() == 0 { HALF_BYTES } else { 0 };
            self.usage.transaction += (HALF_BYTES - 4 * credit_fields + upper) as u64;
        }
        self.sequencer.send_control(&draft.control, tags, draft.train);
        true
    }

    /// Write responses go first, since they are small, unless that has just left no room for others.
    #[inline(always)]
    fn choose(&mut self, swap: bool, draft: &mut Draft, queues: &mut impl Queues<Transfer>) {
        let mut served = 0;
        if self.expects_uncompressed_request() {
            cold_path();
            self.lead_with_requests(swap, draft, queues);
            served = if draft.fields > 0 { REQUESTS } else { 0 };
        }
        let most = if self.config.authenticated { draft.tags.len() } else { SECTORS };
        let sendable = self.sendable(queues.waiting());
        let (has_writes, others) = (sendable >> WRITE_RESPONSES != 0, sendable & !(1 << WRITE_RESPONSES));
        let writes_first = has_writes && !self.writes_yield;
        if writes_first {
            self.pack::<true>(WRITE_RESPONSES, most - draft.fields, draft, queues);
        }
        let unserved = self.take_turns(others, most, draft, queues);
        if has_writes && !writes_first {
            self.pack::<true>(WRITE_RESPONSES, most - draft.fields, draft, queues);
        }
        self.writes_yield = writes_first && unserved & !served & !self.starved != 0;
    }

    /// Whether the last two requests were both uncompressed, so that the next probably is too.
    #[inline(always)]
    fn expects_uncompressed_request(&self) -> bool {
        let [last, before] = self.last_uncompressed;
        last == self.requests && before.wrapping_add(1) == last
    }

    /// Where uncompressed requests compete with write responses alone, gives the lower four sectors to a request. It gives
    /// the upper four to another, unless responses and credits can fill them or have waited too long.
    #[inline(never)]
    fn lead_with_requests(&mut self, swap: bool, draft: &mut Draft, queues: &mut impl Queues<Transfer>) {
        let deferrals = std::mem::take(&mut self.response_deferrals);
        let sendable = self.sendable(queues.waiting());
        if sendable & REQUESTS == 0 || sendable & !REQUESTS != 1 << WRITE_RESPONSES {
            return;
        }
        let Some(write_responses) = queues.length(WRITE_RESPONSES) else { return };
        let response_sectors = write_responses * if self.config.compress_responses { 1 } else { 2 };
        // So many write responses fill a control half-flit by themselves.
        if response_sectors >= SECTORS {
            return;
        }
        // Credits that are soon due go with these responses, since later they would leave three sectors empty.
        if self.returns.nearly_fills_field() {
            draft.end = SECTORS - 1;
        }
        let credit_sectors = SECTORS - draft.end;
        self.pack::<false>(queues.oldest(sendable & REQUESTS), 1, draft, queues);

        // Without data to follow this control half-flit, there is room on the link and nothing to gain.
        let has_data = swap || self.sequencer.owed() > 0;
        let requests = self.sendable(queues.waiting()) & REQUESTS;
        let fills_half = response_sectors + credit_sectors >= FULL_REQUEST_SECTORS;
        if !has_data || requests == 0 || fills_half || deferrals == MAX_RESPONSE_DEFERRALS {
            return;
        }
        // The credits wait with the responses, so the request may have their sector.
        draft.end = SECTORS;
        self.pack::<false>(queues.oldest(requests), 1, draft, queues);
        if draft.next == SECTORS {
            self.response_deferrals = deferrals + 1;
        } else {
            draft.end -= credit_sectors;
        }
    }

    /// Packs requests and read responses in turn, up to `most` fields in all. `open` has the classes
    /// that may yet have something that fits. Gives those of them whose kind got no place.
    #[inline(always)]
    fn take_turns(&mut self, mut open: u8, most: usize, draft: &mut Draft, queues: &mut impl Queues<Transfer>) -> u8 {
        let mut unserved = open;
        while open != 0 && draft.next < SECTORS && draft.fields < most {
            // A class that has no rival takes all its turns at once.
            let (before, turn) = (draft.fields, if open.is_power_of_two() { most - draft.fields } else { 1 });
            // A response suits an odd sector better than the hole that a request would leave.
            let requests_turn = self.request_lead <= 0 && draft.next.is_multiple_of(2) && open & REQUESTS != 0;
            if open >> READ_RESPONSES != 0 && !requests_turn {
                let more = self.pack::<true>(READ_RESPONSES, turn, draft, queues);
                self.request_lead = (self.request_lead - (draft.fields - before) as i8).max(-2);
                unserved &= !(u8::from(draft.fields > before) << READ_RESPONSES);
                open &= if more { queues.waiting() } else { !(1 << READ_RESPONSES) };
                continue;
            }
            let vc = queues.oldest(open & REQUESTS);
            let more = self.pack::<false>(vc, turn, draft, queues);
            if draft.fields > before {
                unserved &= !REQUESTS;
                self.request_lead = (self.request_lead + (draft.fields - before) as i8).min(2);
            }
            open &= match more {
                true => queues.waiting(),
                false if self.starved >> vc & 1 == 1 => !(1 << vc),
                // A request that only lacks room keeps its turn.
                false => !REQUESTS,
            };
        }
        unserved
    }

    /// Places up to `turn` transfers of a class that is waiting. False if one of them lacked allowance,
    /// room or credits.
    #[inline(never)]
    fn pack<const RESPONSES: bool>(
        &mut self,
        class: usize,
        turn: usize,
        draft: &mut Draft,
        queues: &mut impl Queues<Transfer>,
    ) -> bool {
        let allowed = if RESPONSES { self.allowance.responses } else { self.allowance.requests };
        let (mut packed, most) = (0, allowed.min(turn as u32));
        let unhindered = loop {
            if queues.waiting() >> class & 1 == 0 {
                break true;
            }
            let Some(transfer) = queues.peek(class).filter(|_| packed < most && draft.next < SECTORS) else {
                break packed == turn as u32;
            };
            let shape = transfer.shape;
            let (mut form, cached) = (Form::Full, (!RESPONSES).then(|| self.cache_key(transfer)).flatten());
            if let Some((row, address)) = cached {
                form = self.cache.find(row, address).map_or(Form::Full, Form::Compressed);
            } else if RESPONSES && self.config.compress_responses && shape.compressible() {
                form = Form::Compressed(0);
            }
            let sectors = if RESPONSES { 1 } else { 2 } << u8::from(form == Form::Full);
            let sector = (draft.next + sectors - 1) & !(sectors - 1);
            // A hole serves the credits as well as the sector kept for them.
            if sector + sectors > if sector > draft.next || draft.holes != 0 { SECTORS } else { draft.end } {
                break false;
            }
            // No credits can be returned while its data is owed, so it takes all that it needs now.
            let Some(account) = self.credits.pay(RESPONSES, shape.vc().value(), shape.cost()) else {
                self.starved |= 1 << class;
                self.port_counters.stall(draft.now, class);
                break false;
            };
            self.port_counters.send(draft.now, class, 32 * shape.halves() as u64 + 4 * sectors as u64);

            if sector > draft.next {
                draft.holes |= (1 << sector) - (1 << draft.next);
            }
            if !RESPONSES && form == Form::Full {
                cold_path();
                self.uncompressed += 1;
                self.last_uncompressed = [self.requests + u64::from(packed) + 1, self.last_uncompressed[0]];
                form = cached.map_or(Form::Full, |(row, address)| Form::Loading(self.cache.replace(row, address)));
            }
            let (mut transfer, now) = (queues.pop(class, draft.now), draft.now);
            let popped = transfer.shape;
            let dispatch = |transfer: &mut Transfer| {
                transfer.shape = popped.with_account(account);
                transfer.sideband.depart(now);
            };
            if self.config.wire {
                cold_path();
                dispatch(&mut transfer);
                self.encode(transfer, form, sector, draft.fields + packed as usize, draft);
            } else {
                // Changed where it lands: a copy just after a change would wait for the store.
                dispatch(draft.train.attach(transfer));
                self.sequencer.owe_blank(shape.halves());
            }
            (draft.next, draft.payload, packed) =
                (sector + sectors, draft.payload + u64::from(shape.payload()), packed + 1);
        };
        draft.fields += packed as usize;
        *if RESPONSES { &mut self.allowance.responses } else { &mut self.allowance.requests } -= packed;
        self.requests += if RESPONSES { 0 } else { u64::from(packed) };
        unhindered
    }

    /// The row and the address of a request that the cache could serve.
    #[inline(always)]
    fn cache_key(&self, transfer: &Transfer) -> Option<(EndpointId, u64)> {
        match transfer.header() {
            Header::Request(request) if self.config.address_cache && transfer.shape.compressible() => {
                Some((self.config.role.row(request), request.address()))
            }
            _ => None,
        }
    }

    /// Writes the field of a control half-flit's transfer number `index`, and promises its data.
    #[inline(never)]
    fn encode(&mut self, transfer: Transfer, form: Form, sector: usize, index: usize, draft: &mut Draft) {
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
        draft.control.place(sector, field);
        self.sequencer.owe(&transfer);
        draft.train.sidebands.push(transfer.sideband);
        if let Some(tag) = draft.tags.get_mut(index) {
            let carried = transfer.beats.as_ref().map_or(0, |beats| beats.auth_tag);
            *tag = if self.config.ends_tags { transfer.stand_in_tag() } else { carried };
        }
    }

    /// Puts credits in the sectors left over, and says how many fields that took.
    #[inline(always)]
    fn return_credits(&mut self, draft: &mut Draft) -> usize {
        let mut spare = draft.holes | (0xFF << draft.next & 0xFF);
        let (mut unserved, mut fields) = (self.returns.pending(), 0);
        while spare != 0 && unserved != 0 {
            draft.control.place(spare.trailing_zeros() as usize, Field::FlowControl(self.returns.field(&mut unserved)));
            spare &= spare - 1;
            fields += 1;
        }
        self.returns.close(fields > 0);
        fields
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        if self.granted != Some(self.credits) {
            let (granted, held) = (self.granted.unwrap_or_default().total(), self.credits.total());
            let missing = |part: fn(Amount) -> u32| i64::from(part(granted)) - i64::from(part(held));
            let (commands, beats) = (missing(Amount::commands), missing(Amount::beats));
            findings.push(format!("waits for {commands} command and {beats} data credits of its TL"));
        }
    }
}
