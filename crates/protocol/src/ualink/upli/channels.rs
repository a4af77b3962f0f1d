//! The queues between an accelerator and its TL, and the UPLI credits that govern them (§2.6).

use std::collections::VecDeque;

use flitwise_base::support::prefetch;
use flitwise_base::units::Time;

use super::{READ_RESPONSES, REQUESTS, Transfer, WRITE_RESPONSES};
use crate::EgressQueues;
use crate::ualink::credits::{Amount, Credits};

/// The four UPLI channels from an accelerator to its TL, as one queue for each class.
///
/// The accelerator calls `push`. `spend_credits` then pays UPLI credits for as many transfers as it can. The TL, which
/// reads through [`EgressQueues`], sees a transfer only once all its beats are paid for, and returns the credits when
/// it pops the transfer.
pub struct Channels {
    queues: [Queue; WRITE_RESPONSES + 1],
    credits: Credits,
    /// A bit for each class that has a transfer which is paid for.
    paid: u8,
    /// A bit for each class that has a transfer which is not yet paid for.
    unpaid: u8,
    /// The number of transfers pushed so far.
    pushed: u64,
    /// Whether credits have come back since the last call of `spend_credits`.
    credits_returned: bool,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    /// The number of entries, from the front, that are paid for.
    paid: usize,
}

struct Entry {
    /// The number of transfers that were pushed before this one, in any class.
    order: u64,
    transfer: Transfer,
}

/// Returns the UPLI credits that a transfer costs: one for each beat on each channel. A read response has no beat apart
/// from its data.
#[inline(always)]
fn cost(class: usize, transfer: &Transfer) -> Amount {
    Amount::new((class != READ_RESPONSES).into(), transfer.shape.beats().into())
}

impl Channels {
    pub fn new(credits: Credits) -> Self {
        Self { queues: Default::default(), credits, paid: 0, unpaid: 0, pushed: 0, credits_returned: false }
    }

    #[inline(always)]
    pub fn push(&mut self, class: usize, transfer: Transfer) {
        prefetch::after(self.queues[class].entries.push_back_mut(Entry { order: self.pushed, transfer }));
        self.pushed += 1;
        self.unpaid |= 1 << class;
    }

    /// Pays for as many transfers as the credits allow. The request classes share a pool, so among them the oldest
    /// transfer goes first.
    #[inline(always)]
    pub fn spend_credits(&mut self) {
        let mut candidates = self.unpaid;
        self.credits_returned = false;
        while candidates != 0 {
            // This is true if two or more request classes compete.
            let contended = candidates & REQUESTS & (candidates - 1) != 0;
            let class = if contended {
                self.oldest_request(candidates & REQUESTS, |queue| queue.paid)
            } else {
                candidates.trailing_zeros() as usize
            };
            let queue = &mut self.queues[class];
            loop {
                let Some(Entry { transfer, .. }) = queue.entries.get_mut(queue.paid) else {
                    self.unpaid &= !(1 << class);
                    candidates &= !(1 << class);
                    break;
                };
                let is_response = class >= READ_RESPONSES;
                let Some(account) = self.credits.pay(is_response, transfer.shape.vc().value(), cost(class, transfer))
                else {
                    candidates &= !(1 << class);
                    break;
                };
                prefetch::after(transfer);
                transfer.shape = transfer.shape.with_account(account);
                queue.paid += 1;
                if contended && queue.paid < queue.entries.len() {
                    break;
                }
            }
            self.paid |= u8::from(queue.paid > 0) << class;
        }
    }

    /// Returns the request class, among `classes`, whose entry at `position` was pushed first.
    #[cold]
    fn oldest_request(&self, classes: u8, position: impl Fn(&Queue) -> usize) -> usize {
        let order = |&class: &usize| self.queues[class].entries[position(&self.queues[class])].order;
        (0..READ_RESPONSES).filter(|class| classes >> class & 1 == 1).min_by_key(order).unwrap_or(0)
    }

    /// Returns the classes that may be waiting for the TL after the next call of `spend_credits`.
    #[inline]
    pub fn waiting_soon(&self) -> u8 {
        self.paid | if self.credits_returned { self.unpaid } else { 0 }
    }

    /// Counts the queued requests and their data beats together. It looks at no more than `limit` requests.
    pub fn request_beats(&self, limit: usize) -> usize {
        let requests = self.queues[..READ_RESPONSES].iter().flat_map(|queue| &queue.entries);
        requests.take(limit).map(|entry| 1 + usize::from(entry.transfer.shape.beats())).sum()
    }

    pub fn len(&self) -> usize {
        self.queues.iter().map(|queue| queue.entries.len()).sum()
    }

    pub fn credits(&self) -> &Credits {
        &self.credits
    }
}

impl EgressQueues<Transfer> for Channels {
    #[inline]
    fn waiting(&self) -> u8 {
        self.paid
    }

    #[inline(always)]
    fn peek(&self, class: usize) -> Option<&Transfer> {
        let entry = self.queues[class].entries.front()?;
        prefetch::after(entry);
        Some(&entry.transfer)
    }

    fn length(&self, class: usize) -> Option<usize> {
        Some(self.queues[class].paid)
    }

    #[inline(always)]
    fn oldest(&self, classes: u8) -> usize {
        if classes.is_power_of_two() { classes.trailing_zeros() as usize } else { self.oldest_request(classes, |_| 0) }
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, _leaves: Time) -> Transfer {
        let queue = &mut self.queues[class];
        debug_assert!(queue.paid > 0, "the TL popped a transfer that was not paid for");
        let Entry { transfer, .. } = queue.entries.pop_front().expect("the TL pops only what it has seen");
        queue.paid -= 1;
        if queue.paid == 0 {
            self.paid &= !(1 << class);
        }
        self.credits_returned = true;
        self.credits.add(transfer.shape.account(), cost(class, &transfer));
        transfer
    }
}
