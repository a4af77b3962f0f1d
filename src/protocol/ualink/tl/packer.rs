//! The sending half of a TL: which requests, responses and credits go into each control half-flit.
//!
//! The specification leaves this choice open. Ours never waits: it fills a control half-flit from
//! what is queued at that moment. A busy link always has enough queued to fill all eight sectors.

use arbitrary_int::prelude::*;

use super::Config;
use super::allowance::Allowance;
use super::cache::AddressCache;
use super::field::{CompressedRequest, CompressedResponse, Control, Field, SECTORS};
use super::flit::{CREDITS_RELEASED, HALF_BYTES, Half, Train};
use super::returns::Returns;
use super::sequencer::Sequencer;
use crate::protocol::ualink::credits::{Account, Amount, Credits};
use crate::protocol::ualink::upli::{Header, READ_RESPONSES, REQUESTS, Shape, Transfer, WRITE_RESPONSES};
use crate::protocol::{Queues, Usage};
use crate::units::Time;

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
    next_vc: u8,
    pub usage: Usage,
    pub compressed: u64,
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
    tags: [u64; 4],
    train: &'a mut Train,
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
            next_vc: 0,
            usage: Usage::default(),
            compressed: 0,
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
        self.granted = Some(self.credits);
    }

    #[inline]
    fn sendable(&self, waiting: u8) -> u8 {
        if self.released && self.granted.is_some() { waiting & !self.starved } else { 0 }
    }

    #[inline]
    pub fn has_work(&self, waiting: u8) -> bool {
        self.sequencer.owed() > 0 || self.sendable(waiting) != 0 || self.returns.pending() != 0 || !self.released
    }

    #[inline]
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
        let mut draft =
            Draft { now, control: Control::default(), next: 0, end, holes: 0, fields: 0, tags: [0; 4], train };
        // Tags need the upper half, which a swap has taken.
        if !(swap && self.config.authenticated) {
            self.choose(&mut draft, queues);
        }
        let credit_fields = self.return_credits(&mut draft);
        if !swap && draft.fields + credit_fields == 0 {
            return false;
        }

        let tags = (self.config.authenticated && draft.fields > 0).then_some(draft.tags);
        self.usage.flow_control += 4 * credit_fields as u64;
        // Zeros that pad a flit with a transaction in it are that transaction's cost. Other zeros are idle.
        if swap || draft.fields > 0 {
            let upper = if tags.is_some() || self.sequencer.owed() == 0 { HALF_BYTES } else { 0 };
            self.usage.transaction += (HALF_BYTES - 4 * credit_fields + upper) as u64;
        }
        self.sequencer.send_control(&draft.control, tags, draft.train);
        true
    }

    /// Write responses go first: they are small, and there are never more than the partner's writes.
    /// Requests and read responses then take turns.
    #[inline(always)]
    fn choose(&mut self, draft: &mut Draft, queues: &mut impl Queues<Transfer>) {
        // The classes that may yet have something that fits.
        let mut open = self.sendable(u8::MAX);
        while draft.next < SECTORS && !(self.config.authenticated && draft.fields == draft.tags.len()) {
            let ready = open & queues.waiting();
            // A response suits an odd sector better than the hole that a request would leave.
            let requests_turn = self.request_lead <= 0 && draft.next.is_multiple_of(2) && ready & REQUESTS != 0;
            if ready >> WRITE_RESPONSES != 0 {
                open &= !(u8::from(!self.pack_response(WRITE_RESPONSES, draft, queues)) << WRITE_RESPONSES);
            } else if ready >> READ_RESPONSES != 0 && !requests_turn {
                match self.pack_response(READ_RESPONSES, draft, queues) {
                    true => self.request_lead = (self.request_lead - 1).max(-2),
                    false => open &= !(1 << READ_RESPONSES),
                }
            } else if ready != 0 {
                // Round robin over the VCs that have a queue of their own.
                let twice = (ready & REQUESTS) * 0x11;
                let vc = ((twice >> self.next_vc).trailing_zeros() as u8 + self.next_vc) % 4;
                match self.pack_request(vc.into(), draft, queues) {
                    true => (self.next_vc, self.request_lead) = ((vc + 1) % 4, (self.request_lead + 1).min(2)),
                    false if self.starved >> vc & 1 == 1 => open &= !(1 << vc),
                    // A request that only lacks room keeps its turn.
                    false => open &= !REQUESTS,
                }
            } else {
                break;
            }
        }
    }

    /// Places the next request of a class, if allowance, room and credits permit.
    #[inline(always)]
    fn pack_request(&mut self, class: usize, draft: &mut Draft, queues: &mut impl Queues<Transfer>) -> bool {
        let Some(transfer) = queues.peek(class).filter(|_| self.allowance.requests > 0) else { return false };
        let Header::Request(request) = transfer.header() else { return false };
        let (row, address) = (self.config.role.row(request), request.address());
        let cacheable = self.config.address_cache && transfer.shape.compressible();
        let hit = if cacheable { self.cache.find(row, address) } else { None };
        let sectors = if hit.is_some() { 2 } else { 4 };
        let Some(pool) = self.reserve(class, sectors, transfer.shape, draft) else { return false };

        let load = (cacheable && hit.is_none()).then(|| self.cache.replace(row, address));
        *if hit.is_some() { &mut self.compressed } else { &mut self.uncompressed } += 1;
        self.allowance.requests -= 1;
        self.carry(queues.pop(class, draft.now), pool, sectors, draft, || match (request.with_pool(pool), hit) {
            (request, Some(way)) => Field::CompressedRequest(CompressedRequest::of(request, way)),
            (request, None) => {
                Field::Request(request.with_cload(load.is_some()).with_cway(u2::masked_new(load.unwrap_or(0))))
            }
        });
        true
    }

    #[inline(always)]
    fn pack_response(&mut self, class: usize, draft: &mut Draft, queues: &mut impl Queues<Transfer>) -> bool {
        let Some(transfer) = queues.peek(class).filter(|_| self.allowance.responses > 0) else { return false };
        let Header::Response(response) = transfer.header() else { return false };
        let compress = self.config.compress_responses && response.status().value() == 0;
        let sectors = if compress { 1 } else { 2 };
        let Some(pool) = self.reserve(class, sectors, transfer.shape, draft) else { return false };

        self.allowance.responses -= 1;
        self.carry(queues.pop(class, draft.now), pool, sectors, draft, || match response.with_pool(pool) {
            response if compress => Field::CompressedResponse(CompressedResponse::of(response)),
            response => Field::Response(response),
        });
        true
    }

    /// Takes the next aligned `sectors` and every credit that a field needs, or nothing: no credits can
    /// be returned while its data is owed, so it must not stall halfway. Says whether the pool paid.
    #[inline(always)]
    fn reserve(&mut self, class: usize, sectors: usize, shape: Shape, draft: &mut Draft) -> Option<bool> {
        let sector = (draft.next + sectors - 1) & !(sectors - 1);
        let holes = draft.holes | ((1 << sector) - (1 << draft.next));
        // A hole serves the credits as well as the sector kept for them.
        if sector + sectors > if holes == 0 { draft.end } else { SECTORS } {
            return None;
        }
        let pool = self.credits.pay(class >= READ_RESPONSES, shape.vc().value(), shape.cost());
        match pool {
            Some(_) => (draft.next, draft.holes) = (sector + sectors, holes),
            None => self.starved |= 1 << class,
        }
        pool
    }

    /// Sends a transfer whose `sectors` have just been reserved: as its field and its data, or whole.
    #[inline(always)]
    fn carry(
        &mut self,
        mut transfer: Transfer,
        pool: bool,
        sectors: usize,
        draft: &mut Draft,
        field: impl FnOnce() -> Field,
    ) {
        let (payload, halves) = (u64::from(transfer.shape.payload()), transfer.shape.halves());
        self.usage.payload += payload;
        self.usage.transaction += u64::from(halves) * HALF_BYTES as u64 - payload;
        transfer.stamp.depart(draft.now);
        if self.config.wire {
            draft.control.place(draft.next - sectors, field());
            self.encode(transfer, draft);
        } else {
            transfer.shape.set_pool(pool);
            self.sequencer.owe_blank(halves);
            draft.train.attach(transfer);
        }
        draft.fields += 1;
    }

    #[inline(never)]
    fn encode(&mut self, transfer: Transfer, draft: &mut Draft) {
        self.sequencer.owe(&transfer);
        draft.train.stamps.push(transfer.stamp);
        if let (Some(beats), Some(tag)) = (&transfer.beats, draft.tags.get_mut(draft.fields)) {
            *tag = beats.auth_tag;
        }
    }

    /// Puts credits in the sectors left over, and says how many fields that took.
    #[inline]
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
