//! Credit-based flow control (§5.2). Both ends exchange running totals, so the next update heals a
//! lost one.

use crate::CLASSES;

const CONSUMED_MASK: u32 = (1 << 20) - 1;
const FREED_MASK: u32 = (1 << 15) - 1;
/// A VC's limit must stay below half of what the freed counter can hold.
pub const MAX_CREDITS: u32 = (1 << 14) - 1;

/// A receiver's offer.
#[derive(Clone, Copy, Debug, Hash, serde::Serialize, serde::Deserialize)]
pub struct Grant {
    /// Bytes that one credit stands for, a power of two.
    pub credit_size: u32,
    pub limits: [u32; CLASSES],
}

impl Grant {
    #[inline]
    pub fn cost(&self, frame_len: u16) -> u32 {
        (u32::from(frame_len) + self.credit_size - 1) >> self.credit_size.trailing_zeros()
    }
}

#[derive(Clone, Hash)]
pub struct Sender {
    grant: Grant,
    consumed: [u32; CLASSES],
    freed: [u16; CLASSES],
    pub in_use: [u32; CLASSES],
}

impl Sender {
    pub fn new(grant: Grant) -> Self {
        Self { grant, consumed: [0; CLASSES], freed: [0; CLASSES], in_use: [0; CLASSES] }
    }

    /// Charges a frame, if the VC has the credits.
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

    /// One VC of a CF_Update. False if it frees more than is in use.
    #[inline]
    pub fn on_freed(&mut self, vc: usize, freed: u16) -> bool {
        let returned = u32::from(freed.wrapping_sub(self.freed[vc])) & FREED_MASK;
        let possible = returned <= self.in_use[vc];
        (self.freed[vc], self.in_use[vc]) = (freed, self.in_use[vc].saturating_sub(returned));
        possible
    }

    /// Whether a VC could not pay for a frame.
    pub fn lacks(&self, vc: usize, frame_len: u16) -> bool {
        self.in_use[vc] + self.grant.cost(frame_len) > self.grant.limits[vc]
    }

    /// The contents of a CC_Update.
    pub fn consumed(&self) -> Box<[u32; 16]> {
        Box::new(std::array::from_fn(|vc| self.consumed.get(vc).copied().unwrap_or(0)))
    }
}

#[derive(Clone, Hash)]
pub struct Receiver {
    grant: Grant,
    consumed: [u32; CLASSES],
    freed: [u32; CLASSES],
    /// A bit for each VC whose freed count the partner has not been told.
    pub unreported: u8,
    next_vc: u32,
}

impl Receiver {
    pub fn new(grant: Grant) -> Self {
        Self { grant, consumed: [0; CLASSES], freed: [0; CLASSES], unreported: 0, next_vc: 0 }
    }

    /// Counts an arriving frame and gives its cost, unless it overflows the buffer.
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

    #[inline]
    pub fn free(&mut self, vc: usize, credits: u32) {
        self.freed[vc] = self.freed[vc].wrapping_add(credits);
        self.unreported |= u8::from(credits > 0) << vc;
    }

    /// Frees the credits of frames that never arrived. False if the counts are too far apart to be true.
    pub fn on_consumed(&mut self, counts: &[u32; 16]) -> bool {
        (0..CLASSES).all(|vc| {
            let lost = counts[vc].wrapping_sub(self.consumed[vc]) & CONSUMED_MASK;
            if lost <= MAX_CREDITS {
                self.consumed[vc] = self.consumed[vc].wrapping_add(lost);
                self.free(vc, lost);
            }
            lost <= MAX_CREDITS
        })
    }

    /// The contents of a CF_Update: the next two unreported VCs in turn, or one of them twice.
    #[inline]
    pub fn report(&mut self) -> [(u8, u16); 2] {
        let mut vc = 0;
        [(); 2].map(|()| {
            if self.unreported != 0 {
                vc = (self.unreported.rotate_right(self.next_vc).trailing_zeros() + self.next_vc) % 8;
                (self.unreported, self.next_vc) = (self.unreported & !(1 << vc), vc + 1);
            }
            (vc as u8, (self.freed[vc as usize] & FREED_MASK) as u16)
        })
    }
}
