//! Credit accounts. UPLI (§2.6) and the TL (§5.8) both keep a pool and four VC accounts for requests,
//! and again for responses. Each account holds command credits and data credits.

use crate::CreditReturn;

/// The size of a table that [`Account::index`] indexes. Only ten of its entries are used.
pub const ACCOUNT_SLOTS: usize = 16;

/// One of the ten accounts. Bit 3 is set for responses and bit 2 for a pool. Otherwise bits 1:0 are the virtual channel
/// (VC).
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
        usize::from(self.0) % ACCOUNT_SLOTS
    }

    /// Returns the record that a switch core hands back to the port when `amount` of this account's buffer is free.
    #[inline]
    pub fn credit_return(self, amount: Amount) -> CreditReturn {
        CreditReturn { account: self.0, epoch: 0, units: amount.commands() as u16, occupancy: amount.beats() }
    }
}

/// A number of command credits and of data credits. They are spent together, so they share one word. Each stays below
/// 2^31.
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

    /// Returns `None` if there are too few credits of either kind.
    #[inline]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        const SIGNS: u64 = Amount::new(1 << 31, 1 << 31).0;
        let left = self.0.wrapping_sub(other.0);
        (left & SIGNS == 0).then_some(Self(left))
    }
}

impl std::ops::AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// The balance of every account: either the credits that a sender may spend, or a receiver's free buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Credits {
    pub held: [Amount; ACCOUNT_SLOTS],
    /// The data credits of both pools, if the receiver shares its data buffers. The pools then hold only command
    /// credits.
    shared: Option<SharedPool>,
    /// Whether any VC account was granted credits. If none was, `pay` goes straight to the pool.
    has_vcs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct SharedPool {
    beats: u32,
    /// Requests may not spend the last `reserve` beats, so that they can never block responses.
    reserve: u32,
}

impl Credits {
    /// Grants `each` to requests and again to responses. `vc_halves` (0, 1 or 2) says how many halves of it are divided
    /// evenly among the first `vcs` VCs. The rest goes to the pool.
    pub fn split(each: Amount, vcs: u8, vc_halves: u32) -> Self {
        let part =
            |halves: u32, ways: u32| Amount::new(each.commands() * halves / 2 / ways, each.beats() * halves / 2 / ways);
        let mut credits = Self::default();
        for response in [false, true] {
            for vc in 0..vcs {
                credits.add(Account::new(response, false, vc), part(vc_halves, vcs.into()));
            }
            credits.add(Account::new(response, true, 0), part(2 - vc_halves, 1));
        }
        credits.settle();
        credits
    }

    /// Records that the initial grant is complete. It must be called before `pay` can use a VC account.
    pub fn settle(&mut self) {
        let mut accounts = (0..ACCOUNT_SLOTS as u8).map(Account);
        self.has_vcs = accounts.any(|account| !account.is_pool() && self.held[account.index()] != Amount::NONE);
    }

    /// Returns whether these credits can pay for one 256 B request on VC 0.
    pub fn can_pay_for_one_transaction(mut self) -> bool {
        self.pay(false, 0, Amount::new(1, 4)).is_some()
    }

    /// Merges the data credits of the request pool and the response pool, for a receiver with shared data buffers.
    pub fn share_data_pools(&mut self) {
        let mut beats = 0;
        for response in [false, true] {
            let pool = &mut self.held[Account::new(response, true, 0).index()];
            beats += std::mem::replace(pool, Amount::new(pool.commands(), 0)).beats();
        }
        self.shared = Some(SharedPool { beats, reserve: (beats / 4).max(4) });
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::new(0, self.shared.map_or(0, |shared| shared.beats));
        for &held in &self.held {
            total += held;
        }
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

    /// Takes all of `amount` from `account` and returns true, or takes nothing. With `keep_reserve`, it leaves the
    /// beats of a shared pool that are reserved for responses.
    #[inline(always)]
    pub fn take(&mut self, account: Account, amount: Amount, keep_reserve: bool) -> bool {
        let held = &mut self.held[account.index()];
        if let Some(left) = held.checked_sub(amount) {
            *held = left;
            return true;
        }
        std::hint::cold_path();
        if account.is_pool()
            && let Some(shared) = &mut self.shared
            && shared.beats >= amount.beats() + if keep_reserve { shared.reserve } else { 0 }
            && let Some(left) = held.checked_sub(Amount::new(amount.commands(), 0))
        {
            *held = left;
            shared.beats -= amount.beats();
            return true;
        }
        false
    }

    /// Pays from the VC's account if it can, and otherwise from the pool. Returns the account that paid.
    #[inline(always)]
    pub fn pay(&mut self, response: bool, vc: u8, amount: Amount) -> Option<Account> {
        let vc_account = Account::new(response, false, vc);
        if self.has_vcs && self.take(vc_account, amount, false) {
            return Some(vc_account);
        }
        let pool = Account::new(response, true, 0);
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
