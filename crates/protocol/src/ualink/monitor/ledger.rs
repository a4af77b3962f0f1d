//! Tracks the TL credits of one direction from what the wire shows. It shares no logic with the sender's own count.

use crate::monitor::{Doubt, Findings};
use crate::ualink::credits::{ACCOUNT_SLOTS, Account, Amount};
use crate::ualink::rules;

#[derive(Clone, Copy)]
enum CreditType {
    Command,
    Data,
}

/// The balances of command credits and of data credits, by account. A balance can be negative in a stream that does not
/// start at reset.
type Balances = [[i64; 2]; ACCOUNT_SLOTS];

/// The credits that one side holds.
#[derive(Default)]
pub struct CreditLedger {
    held: Balances,
    /// The balances at the moment when the receiver sent Initial Credit Release Complete.
    granted: Option<Balances>,
    /// Whether both pools draw on the data credits that are booked to the request pool.
    shares_data: bool,
}

/// A change to one balance.
struct Posting {
    slot: usize,
    credit_type: CreditType,
    count: i64,
}

impl CreditLedger {
    /// Splits `amount` into its command credits and its data credits, and leaves out either if it is zero.
    fn postings(&self, account: Account, amount: Amount) -> impl Iterator<Item = Posting> + use<> {
        let for_data = if self.shares_data && account.is_pool() { Account::new(false, true, 0) } else { account };
        let commands =
            Posting { slot: account.index(), credit_type: CreditType::Command, count: amount.commands().into() };
        let data = Posting { slot: for_data.index(), credit_type: CreditType::Data, count: amount.beats().into() };
        [commands, data].into_iter().filter(|posting| posting.count > 0)
    }

    /// Handles the receiver's Initial Credit Release Complete message.
    pub fn release(&mut self, shares_data: bool) {
        if shares_data {
            let [requests, responses] = [false, true].map(|response| Account::new(response, true, 0).index());
            let data = CreditType::Data as usize;
            self.held[requests][data] += std::mem::take(&mut self.held[responses][data]);
        }
        self.granted = Some(self.held);
        self.shares_data = shares_data;
    }

    /// Books credits that the receiver grants or returns. With a `doubt`, no rule is judged.
    pub fn give(&mut self, account: Account, amount: Amount, doubt: Option<Doubt>, findings: &mut Findings) {
        for Posting { slot, credit_type, count } in self.postings(account, amount) {
            let held = &mut self.held[slot][credit_type as usize];
            let before = *held;
            *held += count;
            let Some(granted) = self.granted.map(|granted| granted[slot][credit_type as usize]) else { continue };
            if let Some(doubt) = doubt {
                findings.count_unjudged(rules::CREDIT_RETURN.id, doubt);
            } else if *held > granted {
                *held = granted;
                let violation = rules::CREDIT_RETURN.violation(field_name(account, credit_type), count as u64);
                findings.report(violation.hint(format!("{} had {} in use", name(account), granted - before)));
            }
        }
    }

    /// Books the credits that a request or a response spends. With a `doubt`, no rule is judged.
    pub fn spend(&mut self, account: Account, amount: Amount, doubt: Option<Doubt>, findings: &mut Findings) {
        if let Some(doubt) = doubt {
            for Posting { slot, credit_type, count } in self.postings(account, amount) {
                self.held[slot][credit_type as usize] -= count;
            }
            findings.count_unjudged(rules::CREDIT.id, doubt);
            if self.granted.is_none() {
                findings.count_unjudged(rules::CREDIT_RETURN.id, doubt);
                findings.count_unjudged(rules::START_UP.id, doubt);
            }
            return;
        }
        if self.granted.is_none() {
            findings.report(rules::START_UP.violation("POOL", account.is_pool()));
        }
        for Posting { slot, credit_type, count } in self.postings(account, amount) {
            let held = self.held[slot][credit_type as usize];
            self.held[slot][credit_type as usize] -= count;
            findings.cover_if(held < 2 * count, "credits-exhausted");
            if held < count && self.granted.is_some() {
                let violation = rules::CREDIT.violation(field_name(account, credit_type), count as u64);
                findings.report(violation.hint(format!("{} had {}", name(account), held.max(0))));
            }
        }
    }
}

/// Returns the specification's name for the part of a flow-control field that carries these credits.
fn field_name(account: Account, credit_type: CreditType) -> &'static str {
    match (account.is_response(), credit_type) {
        (false, CreditType::Command) => "ReqCmd",
        (false, CreditType::Data) => "ReqData",
        (true, CreditType::Command) => "RspCmd",
        (true, CreditType::Data) => "RspData",
    }
}

fn name(account: Account) -> String {
    if account.is_pool() { "the pool".into() } else { format!("VC {}", account.vc()) }
}
