//! Credit-based flow control, CBFC (§5.2). Both ends exchange running totals, so the next update makes up for a lost
//! one.

use crate::CLASSES;

/// The count of consumed credits has 20 bits on the wire.
const CONSUMED_MASK: u32 = (1 << 20) - 1;
/// The count of freed credits has 15 bits on the wire.
const FREED_MASK: u32 = (1 << 15) - 1;
/// The largest credit limit of a VC. It must stay below half of the range of the freed count.
pub const MAX_CREDITS: u32 = (1 << 14) - 1;

/// The credits that a receiver advertises.
#[derive(Clone, Copy, Debug, Hash, serde::Serialize, serde::Deserialize)]
pub struct Grant {
    /// The bytes that one credit stands for, a power of two.
    pub credit_size: u32,
    /// The credit limit of each VC.
    pub limits: [u32; CLASSES],
}

impl Grant {
    /// Returns the credits that a frame consumes.
    #[inline]
    pub fn cost(&self, frame_len: u16) -> u32 {
        debug_assert!(self.credit_size.is_power_of_two());
        (u32::from(frame_len) + self.credit_size - 1) >> self.credit_size.trailing_zeros()
    }
}

/// The sending half of CBFC, which spends the link partner's credits.
#[derive(Clone, Hash)]
pub struct Sender {
    grant: Grant,
    /// The running total of credits consumed on each VC.
    consumed: [u32; CLASSES],
    /// The partner's latest running total of credits freed on each VC.
    freed: [u16; CLASSES],
    /// The credits of each VC that have been consumed and not yet freed.
    pub in_use: [u32; CLASSES],
}

impl Sender {
    pub fn new(grant: Grant) -> Self {
        Self { grant, consumed: [0; CLASSES], freed: [0; CLASSES], in_use: [0; CLASSES] }
    }

    /// Consumes the credits for a frame, if the VC has enough. Returns whether it had.
    #[inline]
    pub fn charge(&mut self, vc: usize, frame_len: u16) -> bool {
        let cost = self.grant.cost(frame_len);
        let allowed = self.in_use[vc] + cost <= self.grant.limits[vc];
        if allowed {
            self.in_use[vc] += cost;
            self.consumed[vc] = (self.consumed[vc] + cost) & CONSUMED_MASK;
        }
        allowed
    }

    /// Handles one VC's count in a CF_Update. Returns false if it frees more credits than are in use.
    #[inline]
    pub fn on_freed(&mut self, vc: usize, freed: u16) -> bool {
        let returned = u32::from(freed.wrapping_sub(self.freed[vc])) & FREED_MASK;
        let possible = returned <= self.in_use[vc];
        self.freed[vc] = freed;
        self.in_use[vc] = self.in_use[vc].saturating_sub(returned);
        possible
    }

    /// Whether a VC has too few credits left for a frame.
    pub fn lacks(&self, vc: usize, frame_len: u16) -> bool {
        self.in_use[vc] + self.grant.cost(frame_len) > self.grant.limits[vc]
    }

    /// Returns the counts for a CC_Update.
    pub fn consumed(&self) -> Box<[u32; 16]> {
        Box::new(std::array::from_fn(|vc| self.consumed.get(vc).copied().unwrap_or(0)))
    }
}

/// The receiving half of CBFC, which accounts for the receive buffer. Its counts are running totals for each VC.
#[derive(Clone, Hash)]
pub struct Receiver {
    grant: Grant,
    consumed: [u32; CLASSES],
    freed: [u32; CLASSES],
    /// A bit for each VC whose freed count has changed since it was last reported to the partner.
    pub unreported: u8,
    /// The VC at which the round robin of `report` continues.
    next_vc: u32,
}

impl Receiver {
    pub fn new(grant: Grant) -> Self {
        Self { grant, consumed: [0; CLASSES], freed: [0; CLASSES], unreported: 0, next_vc: 0 }
    }

    /// Accounts for an arriving frame and returns its credits, or `None` if it overflows the buffer.
    #[inline]
    pub fn admit(&mut self, vc: usize, frame_len: u16) -> Option<u32> {
        let cost = self.grant.cost(frame_len);
        self.consumed[vc] = self.consumed[vc].wrapping_add(cost);
        if self.consumed[vc].wrapping_sub(self.freed[vc]) > self.grant.limits[vc] {
            self.free(vc, cost);
            return None;
        }
        Some(cost)
    }

    /// Frees the credits of frames that have left the buffer.
    #[inline]
    pub fn free(&mut self, vc: usize, credits: u32) {
        self.freed[vc] = self.freed[vc].wrapping_add(credits);
        self.unreported |= u8::from(credits > 0) << vc;
    }

    /// Handles a CC_Update, by freeing the credits of frames that never arrived. Returns false if the partner's counts
    /// are too far from ours for losses to explain.
    pub fn on_consumed(&mut self, counts: &[u32; 16]) -> bool {
        for (vc, count) in counts[..CLASSES].iter().enumerate() {
            let lost = count.wrapping_sub(self.consumed[vc]) & CONSUMED_MASK;
            if lost > MAX_CREDITS {
                return false;
            }
            self.consumed[vc] = self.consumed[vc].wrapping_add(lost);
            self.free(vc, lost);
        }
        true
    }

    /// Returns the VCs and counts for a CF_Update: the next two unreported VCs in round robin, or the only one twice.
    #[inline]
    pub fn report(&mut self) -> [(u8, u16); 2] {
        let mut vc = 0;
        let mut reports = [(0, 0); 2];
        for report in &mut reports {
            if self.unreported != 0 {
                vc = (self.unreported.rotate_right(self.next_vc).trailing_zeros() + self.next_vc) % u8::BITS;
                self.unreported &= !(1 << vc);
                self.next_vc = vc + 1;
            }
            *report = (vc as u8, (self.freed[vc as usize] & FREED_MASK) as u16);
        }
        reports
    }
}
