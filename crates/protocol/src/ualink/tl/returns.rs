//! The return of TL credits to the partner (§5.8).

use super::field::FlowControl;
use crate::ualink::credits::{ACCOUNT_SLOTS, Account, Amount, Credits};

/// Credits become urgent once this many control half-flits in a row have returned none.
const MAX_DEFERRALS: u8 = 2;
// These are the masks of the accounts for requests and for responses.
const REQUEST_ACCOUNTS: u16 = 0x00FF;
const RESPONSE_ACCOUNTS: u16 = 0xFF00;

/// The credits that this end owes its partner: at first its whole receive buffer, and later what it has freed.
///
/// For each control half-flit, the packer calls `field` for each sector that it can spare, and then `close`.
#[derive(Clone, Hash)]
pub struct PendingReturns {
    owed: [Amount; ACCOUNT_SLOTS],
    /// A bit for each account to which something is owed.
    pending: u16,
    /// The number of control half-flits in a row that have returned nothing while something was owed.
    deferrals: u8,
}

impl PendingReturns {
    pub fn new(buffers: &Credits) -> Self {
        let pending =
            (0..ACCOUNT_SLOTS).filter(|&index| buffers.held[index] != Amount::NONE).map(|index| 1 << index).sum();
        Self { owed: buffers.held, pending, deferrals: 0 }
    }

    #[inline(always)]
    pub fn owe(&mut self, account: Account, amount: Amount) {
        self.owed[account.index()] += amount;
        self.pending |= 1 << account.index();
    }

    #[inline]
    pub fn pending(&self) -> u16 {
        self.pending
    }

    /// Returns whether credits have waited long enough to take a sector from a request or a response. Until then they
    /// travel only in sectors that would stay empty, which is what lets a full link reach 95% efficiency.
    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.deferrals >= MAX_DEFERRALS
    }

    /// Returns whether two more command credits would fill a field for some account.
    pub fn nearly_fills_field(&self) -> bool {
        accounts(self.pending)
            .any(|account| self.owed[account.index()].commands() + 2 >= FlowControl::MAX_RETURN.commands())
    }

    /// Notes that a control half-flit is complete. Credits that fill a whole field become urgent at once.
    #[inline]
    pub fn close(&mut self, returned_any: bool) {
        let full = |account: Account| {
            let owed = self.owed[account.index()];
            owed.commands() >= FlowControl::MAX_RETURN.commands() || owed.beats() >= FlowControl::MAX_RETURN.beats()
        };
        self.deferrals = match self.pending {
            0 => 0,
            _ if accounts(self.pending).any(full) => MAX_DEFERRALS,
            _ if returned_any => 0,
            _ => self.deferrals.saturating_add(1),
        };
    }

    /// Returns a field for the request account and the response account that are owed most among `unserved`, a subset
    /// of `pending`. Those accounts leave `unserved`, since one half-flit may name an account only once (§5.7).
    #[inline]
    pub fn field(&mut self, unserved: &mut u16) -> FlowControl {
        let mut field = FlowControl::default();
        for mask in [REQUEST_ACCOUNTS, RESPONSE_ACCOUNTS] {
            let total = |account: &Account| self.owed[account.index()].commands() + self.owed[account.index()].beats();
            let Some(account) = accounts(*unserved & mask).max_by_key(total) else { continue };
            let owed = &mut self.owed[account.index()];
            let max = FlowControl::MAX_RETURN;
            let paid = Amount::new(owed.commands().min(max.commands()), owed.beats().min(max.beats()));
            *owed = Amount::new(owed.commands() - paid.commands(), owed.beats() - paid.beats());
            *unserved &= !(1 << account.index());
            self.pending &= !(u16::from(*owed == Amount::NONE) << account.index());
            field = field.with(account, paid);
        }
        field
    }
}

/// Iterates over the accounts that have a bit in `set`.
#[inline]
fn accounts(mut set: u16) -> impl Iterator<Item = Account> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| Account(set.trailing_zeros() as u8))?;
        set &= set - 1;
        Some(first)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::exhaustive::{System, explore};

    /// The transfers to send. Each is whether it is a response, its VC, and its number of beats.
    const TRANSFERS: [(bool, u8, u32); 7] =
        [(false, 0, 4), (false, 0, 4), (true, 1, 4), (false, 1, 0), (true, 1, 4), (false, 0, 1), (false, 0, 4)];

    /// A sender that starts with no credits, and a receiver that frees its buffer in any order.
    #[derive(Clone, Hash)]
    struct Link {
        buffers: Credits,
        credits: Credits,
        returns: PendingReturns,
        sent: usize,
        held: VecDeque<(Account, Amount)>,
        fields: VecDeque<u32>,
    }

    impl System for Link {
        const MOVES: u8 = 6;
        const ERROR_FREE_MOVES: u8 = 4;

        fn play(&mut self, choice: u8) -> bool {
            match choice {
                0 => {
                    let Some(&(response, vc, beats)) = TRANSFERS.get(self.sent) else { return false };
                    let Some(account) = self.credits.pay(response, vc, Amount::new(1, beats)) else { return false };
                    self.held.push_back((account, Amount::new(1, beats)));
                    self.sent += 1;
                }
                1 | 4 => {
                    let freed = if choice == 1 { self.held.pop_front() } else { self.held.pop_back() };
                    if let Some((account, amount)) = freed {
                        self.returns.owe(account, amount);
                    }
                }
                2 if self.returns.pending() != 0 && self.fields.len() < 2 => {
                    self.fields.push_back(self.returns.field(&mut self.returns.pending()).0);
                    self.returns.close(true);
                }
                3 => {
                    let Some(field) = self.fields.pop_front().map(FlowControl) else { return false };
                    for response in [false, true] {
                        let [commands, data] = field.get(response);
                        self.credits.add(commands.account, Amount::new(commands.count, 0));
                        self.credits.add(data.account, Amount::new(0, data.count));
                    }
                    self.credits.settle();
                }
                5 if !self.returns.is_urgent() => self.returns.close(false),
                _ => return false,
            }
            true
        }

        fn is_safe(&self) -> bool {
            (0..ACCOUNT_SLOTS).all(|index| {
                let mut claimed = self.credits.held[index];
                for &(account, amount) in &self.held {
                    if account.index() == index {
                        claimed += amount;
                    }
                }
                self.buffers.held[index].checked_sub(claimed).is_some()
            })
        }

        fn is_done(&self) -> bool {
            self.sent == TRANSFERS.len() && self.credits.held == self.buffers.held
        }
    }

    #[test]
    fn in_any_order_credits_never_overdraw_a_buffer_and_all_come_back() {
        for (each, vc_halves) in
            [(Amount::new(9, 4), 0), (Amount::new(4, 16), 1), (Amount::new(2, 8), 2), (Amount::new(3, 40), 0)]
        {
            let buffers = Credits::split(each, 2, vc_halves);
            let link = Link {
                buffers,
                credits: Credits::default(),
                returns: PendingReturns::new(&buffers),
                sent: 0,
                held: VecDeque::new(),
                fields: VecDeque::new(),
            };
            assert!(explore(link).unwrap() > 50);
        }
    }
}
