//! The credits of one direction, as the wire shows them. It shares nothing with the sender's own count.

use crate::monitor::{Doubt, Notes};
use crate::ualink::credits::{Account, Amount};
use crate::ualink::rules;

const CLASSES: [[&str; 2]; 2] = [["ReqCmd", "ReqData"], ["RspCmd", "RspData"]];

/// By account, and then for commands and for data. A count can be negative in a stream that was joined late.
#[derive(Default)]
pub struct Ledger {
    held: [[i64; 2]; 16],
    /// What was held when the receiver said that it had granted all.
    granted: Option<[[i64; 2]; 16]>,
    shares_data: bool,
}

impl Ledger {
    fn parts(&self, account: Account, amount: Amount) -> impl Iterator<Item = (usize, usize, i64)> + use<> {
        let for_data = if self.shares_data && account.is_pool() { Account::new(false, true, 0) } else { account };
        [(account.index(), 0, amount.commands().into()), (for_data.index(), 1, amount.beats().into())]
            .into_iter()
            .filter(|part| part.2 > 0)
    }

    pub fn release(&mut self, shares_data: bool) {
        if shares_data {
            let [requests, responses] = [false, true].map(|response| Account::new(response, true, 0).index());
            self.held[requests][1] += std::mem::take(&mut self.held[responses][1]);
        }
        (self.granted, self.shares_data) = (Some(self.held), shares_data);
    }

    pub fn give(&mut self, account: Account, amount: Amount, doubt: Option<Doubt>, notes: &mut Notes) {
        for (index, class, count) in self.parts(account, amount) {
            self.held[index][class] += count;
            match (self.granted.map(|granted| granted[index][class]), doubt) {
                (Some(granted), None) if self.held[index][class] > granted => {
                    let spent = granted - std::mem::replace(&mut self.held[index][class], granted) + count;
                    let violation =
                        rules::CREDIT_RETURN.by(CLASSES[usize::from(account.is_response())][class], count as u64);
                    notes.broken(violation.hint(format!("{} had {spent} in use", name(account))));
                }
                (Some(_), Some(doubt)) => notes.pass_over(rules::CREDIT_RETURN.id, doubt),
                _ => {}
            }
        }
    }

    pub fn spend(&mut self, account: Account, amount: Amount, doubt: Option<Doubt>, notes: &mut Notes) {
        if let Some(doubt) = doubt {
            self.parts(account, amount).for_each(|(index, class, count)| self.held[index][class] -= count);
            let rules = [&rules::CREDIT, &rules::CREDIT_RETURN, &rules::START_UP];
            let unjudged = &rules[..if self.granted.is_none() { 3 } else { 1 }];
            return unjudged.iter().for_each(|rule| notes.pass_over(rule.id, doubt));
        }
        if self.granted.is_none() {
            notes.broken(rules::START_UP.by("POOL", account.is_pool()));
        }
        for (index, class, count) in self.parts(account, amount) {
            let held = self.held[index][class];
            self.held[index][class] -= count;
            notes.saw_if(held < 2 * count, "credits-exhausted");
            if held < count && self.granted.is_some() {
                let violation = rules::CREDIT.by(CLASSES[usize::from(account.is_response())][class], count as u64);
                notes.broken(violation.hint(format!("{} had {}", name(account), held.max(0))));
            }
        }
    }
}

fn name(account: Account) -> String {
    if account.is_pool() { "the pool".into() } else { format!("VC {}", account.vc()) }
}
