//! Credit accounts. UPLI (§2.6) and the TL (§5.8) both keep a pool and four VC accounts for requests,
//! and again for responses. Each account holds command credits and data credits.

use crate::CreditReturn;

/// One of the ten accounts: bit 3 for responses, bit 2 for the pool, or else the VC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Account(pub u8);

impl Account {
    const RESPONSES: u8 = 8;
    const POOL: u8 = 4;

    #[inline]
    pub fn new(response: bool, pool: bool, vc: u8) -> Self {
        Self((u8::from(response) * Self::RESPONSES) | if pool { Self::POOL } else { vc & 3 })
    }

    #[inline]
    pub fn is_response(self) -> bool {
        self.0 & Self::RESPONSES != 0
    }

    #[inline]
    pub fn is_pool(self) -> bool {
        self.0 & Self::POOL != 0
    }

    #[inline]
    pub fn vc(self) -> u8 {
        self.0 & 3
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % 16
    }

    #[inline]
    pub fn credit_return(self, amount: Amount) -> CreditReturn {
        CreditReturn { account: self.0, epoch: 0, units: amount.commands() as u16, room: amount.beats() }
    }
}

/// Command and data credits, which are spent together and so are kept in one word. Each stays below 2^31.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amount(u64);

impl Amount {
    pub const NONE: Self = Self(0);

    #[inline]
    pub const fn new(commands: u32, beats: u32) -> Self {
        Self((commands as u64) << 32 | beats as u64)
    }

    #[inline]
    pub fn commands(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn beats(self) -> u32 {
        self.0 as u32
    }

    /// `None` if there are too few of either kind.
    #[inline]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        const SIGNS: u64 = Amount::new(1 << 31, 1 << 31).0;
        Some(Self(self.0.wrapping_sub(other.0))).filter(|left| left.0 & SIGNS == 0)
    }
}

impl std::ops::AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Credits {
    pub held: [Amount; 16],
    /// With shared data buffers, the data credits of both pools, which then hold none of their own.
    shared: Option<Shared>,
    /// Whether a VC account was granted anything.
    has_vcs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shared {
    beats: u32,
    /// Requests leave this many alone, so that they can never block responses.
    reserve: u32,
}

impl Credits {
    /// Grants `each` to requests and again to responses. `to_vcs` halves of it go evenly to the first
    /// `vcs` VCs, and the rest to the pool.
    pub fn split(each: Amount, vcs: u8, to_vcs: u32) -> Self {
        let part =
            |halves: u32, ways: u32| Amount::new(each.commands() * halves / 2 / ways, each.beats() * halves / 2 / ways);
        let mut credits = Self::default();
        for response in [false, true] {
            (0..vcs).for_each(|vc| credits.add(Account::new(response, false, vc), part(to_vcs, vcs.into())));
            credits.add(Account::new(response, true, 0), part(2 - to_vcs, 1));
        }
        credits.settle();
        credits
    }

    /// Notes that all has been granted.
    pub fn settle(&mut self) {
        self.has_vcs =
            (0..16).map(Account).any(|account| !account.is_pool() && self.held[account.index()] != Amount::NONE);
    }

    /// Whether a 256 B request or response on VC 0 can be paid for.
    pub fn cover_one_transaction(mut self) -> bool {
        self.pay(false, 0, Amount::new(1, 4)).is_some()
    }

    pub fn share_data_pools(&mut self) {
        let mut beats = 0;
        for response in [false, true] {
            let pool = &mut self.held[Account::new(response, true, 0).index()];
            beats += std::mem::replace(pool, Amount::new(pool.commands(), 0)).beats();
        }
        self.shared = Some(Shared { beats, reserve: (beats / 4).max(4) });
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::new(0, self.shared.map_or(0, |shared| shared.beats));
        self.held.iter().for_each(|&held| total += held);
        total
    }

    #[inline(always)]
    pub fn add(&mut self, account: Account, mut amount: Amount) {
        if let Some(shared) = &mut self.shared
            && account.is_pool()
        {
            std::hint::cold_path();
            shared.beats = shared.beats.wrapping_add(amount.beats());
            amount = Amount::new(amount.commands(), 0);
        }
        self.held[account.index()] += amount;
    }

    /// Takes all of `amount`, or nothing. A thrifty taker leaves the reserve of a shared pool.
    #[inline(always)]
    pub fn take(&mut self, account: Account, amount: Amount, thrifty: bool) -> bool {
        let held = &mut self.held[account.index()];
        if let Some(left) = held.checked_sub(amount) {
            *held = left;
            return true;
        }
        std::hint::cold_path();
        if account.is_pool()
            && let Some(shared) = &mut self.shared
            && shared.beats >= amount.beats() + if thrifty { shared.reserve } else { 0 }
            && let Some(left) = held.checked_sub(Amount::new(amount.commands(), 0))
        {
            (*held, shared.beats) = (left, shared.beats - amount.beats());
            return true;
        }
        false
    }

    /// Pays from the VC's own account, or else from the pool, and says which.
    #[inline(always)]
    pub fn pay(&mut self, response: bool, vc: u8, amount: Amount) -> Option<Account> {
        let (own, pool) = (Account::new(response, false, vc), Account::new(response, true, 0));
        if self.has_vcs && self.take(own, amount, false) {
            return Some(own);
        }
        self.take(pool, amount, !response).then_some(pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: Amount = Amount::new(1, 4);

    #[test]
    fn a_vc_credit_serves_only_its_vc_and_a_pool_credit_any() {
        let mut credits = Credits::split(Amount::new(16, 16), 2, 1);
        let paid = [0, 0, 3, 0, 1, 1].map(|vc| credits.pay(false, vc, BLOCK).map(Account::is_pool));
        assert_eq!(paid, [Some(false), Some(true), Some(true), None, Some(false), None]);
        assert_eq!(credits.pay(true, 0, BLOCK), Some(Account::new(true, false, 0)));
    }

    #[test]
    fn requests_cannot_use_up_shared_data_buffers() {
        let mut credits = Credits::split(Amount::new(64, 16), 1, 0);
        credits.share_data_pools();
        assert_eq!(std::iter::from_fn(|| credits.pay(false, 0, BLOCK)).count(), 6);
        assert_eq!(std::iter::from_fn(|| credits.pay(true, 0, BLOCK)).count(), 2);
    }
}
