use super::field::FlowControl;
use crate::ualink::credits::{Account, Amount, Credits};

/// Credits that this end owes its partner: at first its whole buffer, later what it has freed.
#[derive(Clone, Hash)]
pub struct Returns {
    owed: [Amount; 16],
    /// A bit for each account with something owed.
    pending: u16,
    /// Control half-flits in a row that have left without paying all that was owed.
    passed_over: u8,
}

impl Returns {
    pub fn new(buffers: &Credits) -> Self {
        let pending = (0..16).filter(|&index| buffers.held[index] != Amount::NONE).map(|index| 1 << index).sum();
        Self { owed: buffers.held, pending, passed_over: 0 }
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

    /// Whether credits have waited long enough to take a sector from a request or response. Until
    /// then they ride only in sectors that would stay empty, which is what lets a full link reach 95%.
    #[inline]
    pub fn urgent(&self) -> bool {
        self.passed_over >= 2
    }

    /// Whether two more commands would make some account's debt as much as one field can pay.
    pub fn nearly_fills_field(&self) -> bool {
        accounts(self.pending).any(|account| self.owed[account.index()].commands() + 2 >= FlowControl::MOST.commands())
    }

    /// Notes that a control half-flit is complete. A debt that fills a field cannot wait.
    #[inline]
    pub fn close(&mut self, returned_any: bool) {
        let most = FlowControl::MOST;
        let full = |account: Account| {
            self.owed[account.index()].commands() >= most.commands()
                || self.owed[account.index()].beats() >= most.beats()
        };
        self.passed_over = match self.pending {
            0 => 0,
            _ if accounts(self.pending).any(full) => 2,
            _ if returned_any => 0,
            _ => self.passed_over.saturating_add(1),
        };
    }

    /// A field that pays the largest debt of requests, and of responses, among `unserved`, a subset of
    /// `pending`. Those accounts leave the set, since one half-flit may name an account only once (§5.7).
    #[inline]
    pub fn field(&mut self, unserved: &mut u16) -> FlowControl {
        let mut field = FlowControl::default();
        for kind in [0x00FF, 0xFF00] {
            let debt = |account: &Account| self.owed[account.index()].commands() + self.owed[account.index()].beats();
            let Some(account) = accounts(*unserved & kind).max_by_key(debt) else { continue };
            let (owed, most) = (&mut self.owed[account.index()], FlowControl::MOST);
            let paid = Amount::new(owed.commands().min(most.commands()), owed.beats().min(most.beats()));
            *owed = Amount::new(owed.commands() - paid.commands(), owed.beats() - paid.beats());
            *unserved &= !(1 << account.index());
            self.pending &= !(u16::from(*owed == Amount::NONE) << account.index());
            field = field.with(account, paid);
        }
        field
    }
}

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

    /// What is to be sent: whether it is a response, its VC and its beats.
    const TRANSFERS: [(bool, u8, u32); 7] =
        [(false, 0, 4), (false, 0, 4), (true, 1, 4), (false, 1, 0), (true, 1, 4), (false, 0, 1), (false, 0, 4)];

    /// A sender that starts with no credits, and a receiver that frees its buffer in any order.
    #[derive(Clone, Hash)]
    struct Link {
        buffers: Credits,
        credits: Credits,
        returns: Returns,
        sent: usize,
        held: VecDeque<(Account, Amount)>,
        fields: VecDeque<u32>,
    }

    impl System for Link {
        const MOVES: u8 = 6;
        const SOUND_MOVES: u8 = 4;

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
                    freed.into_iter().for_each(|(account, amount)| self.returns.owe(account, amount));
                }
                2 if self.returns.pending() != 0 && self.fields.len() < 2 => {
                    self.fields.push_back(self.returns.field(&mut self.returns.pending()).0);
                    self.returns.close(true);
                }
                3 => {
                    let Some(field) = self.fields.pop_front().map(FlowControl) else { return false };
                    for [(for_commands, commands), (for_beats, beats)] in
                        [false, true].map(|response| field.get(response))
                    {
                        self.credits.add(for_commands, Amount::new(commands, 0));
                        self.credits.add(for_beats, Amount::new(0, beats));
                    }
                    self.credits.settle();
                }
                5 if !self.returns.urgent() => self.returns.close(false),
                _ => return false,
            }
            true
        }

        fn is_safe(&self) -> bool {
            (0..16).all(|index| {
                let mut claimed = self.credits.held[index];
                self.held.iter().filter(|held| held.0.index() == index).for_each(|held| claimed += held.1);
                self.buffers.held[index].checked_sub(claimed).is_some()
            })
        }

        fn is_done(&self) -> bool {
            self.sent == TRANSFERS.len() && self.credits.held == self.buffers.held
        }
    }

    #[test]
    fn in_any_order_credits_never_overdraw_a_buffer_and_all_come_back() {
        for (each, to_vcs) in
            [(Amount::new(9, 4), 0), (Amount::new(4, 16), 1), (Amount::new(2, 8), 2), (Amount::new(3, 40), 0)]
        {
            let (buffers, (credits, sent, held, fields)) = (Credits::split(each, 2, to_vcs), Default::default());
            assert!(
                explore(Link { buffers, credits, returns: Returns::new(&buffers), sent, held, fields }).unwrap() > 50
            );
        }
    }
}
