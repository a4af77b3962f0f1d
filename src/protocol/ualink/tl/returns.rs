use super::field::FlowControl;
use crate::protocol::ualink::credits::{Account, Amount, Credits};

/// Credits that this end owes its partner: at first its whole buffer, later what it has freed.
#[derive(Clone)]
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
