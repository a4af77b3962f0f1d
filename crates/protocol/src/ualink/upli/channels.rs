use std::collections::VecDeque;

use super::{READ_RESPONSES, REQUESTS, Transfer, WRITE_RESPONSES};
use crate::Queues;
use crate::ualink::credits::{Amount, Credits};
use flitwise_base::support::prefetch;
use flitwise_base::units::Time;

/// The four channels from an accelerator to its TL. The TL sees a transfer only once the accelerator
/// has paid UPLI credits for all its beats.
pub struct Channels {
    lanes: [Lane; WRITE_RESPONSES + 1],
    credits: Credits,
    /// A bit for each lane that has a paid transfer, and for each that has an unpaid one.
    paid: u8,
    unpaid: u8,
    /// Counts what has been pushed, to tell which is oldest.
    pushed: u64,
    /// Credits have come back since the last hand-over.
    refunded: bool,
}

#[derive(Default)]
struct Lane {
    transfers: VecDeque<(u64, Transfer)>,
    paid: usize,
}

/// One credit for each beat on each channel: a read response has no beat apart from its data.
#[inline(always)]
fn cost(lane: usize, transfer: &Transfer) -> Amount {
    Amount::new((lane != READ_RESPONSES).into(), transfer.shape.beats().into())
}

impl Channels {
    pub fn new(credits: Credits) -> Self {
        Self { lanes: Default::default(), credits, paid: 0, unpaid: 0, pushed: 0, refunded: false }
    }

    #[inline(always)]
    pub fn push(&mut self, lane: usize, transfer: Transfer) {
        prefetch::after(self.lanes[lane].transfers.push_back_mut((self.pushed, transfer)));
        self.pushed += 1;
        self.unpaid |= 1 << lane;
    }

    /// Hands over what the credits allow. Lanes of requests share a pool, so the oldest goes first.
    #[inline(always)]
    pub fn hand_over(&mut self) {
        let mut open = self.unpaid;
        self.refunded = false;
        while open != 0 {
            let rivals = open & REQUESTS & (open - 1) != 0;
            let index =
                if rivals { self.eldest(open & REQUESTS, |lane| lane.paid) } else { open.trailing_zeros() as usize };
            let lane = &mut self.lanes[index];
            loop {
                let Some((_, transfer)) = lane.transfers.get_mut(lane.paid) else {
                    self.unpaid &= !(1 << index);
                    open &= !(1 << index);
                    break;
                };
                let (response, vc) = (index >= READ_RESPONSES, transfer.shape.vc().value());
                let Some(account) = self.credits.pay(response, vc, cost(index, transfer)) else {
                    open &= !(1 << index);
                    break;
                };
                prefetch::after(transfer);
                transfer.shape = transfer.shape.with_account(account);
                lane.paid += 1;
                if rivals && lane.paid < lane.transfers.len() {
                    break;
                }
            }
            self.paid |= u8::from(lane.paid > 0) << index;
        }
    }

    /// The one of `lanes` whose transfer at `place` was pushed first.
    #[cold]
    fn eldest(&self, lanes: u8, place: impl Fn(&Lane) -> usize) -> usize {
        let age = |&index: &usize| self.lanes[index].transfers[place(&self.lanes[index])].0;
        (0..READ_RESPONSES).filter(|index| lanes >> index & 1 == 1).min_by_key(age).unwrap_or(0)
    }

    /// What `waiting` may say after the next `hand_over`.
    #[inline]
    pub fn waiting_soon(&self) -> u8 {
        self.paid | if self.refunded { self.unpaid } else { 0 }
    }

    /// The requests that wait, and their beats. The count stops soon after `most`.
    pub fn request_beats(&self, most: usize) -> usize {
        let requests = self.lanes[..READ_RESPONSES].iter().flat_map(|lane| &lane.transfers);
        requests.take(most).map(|(_, transfer)| 1 + usize::from(transfer.shape.beats())).sum()
    }

    pub fn len(&self) -> usize {
        self.lanes.iter().map(|lane| lane.transfers.len()).sum()
    }

    pub fn credits(&self) -> &Credits {
        &self.credits
    }
}

impl Queues<Transfer> for Channels {
    #[inline]
    fn waiting(&self) -> u8 {
        self.paid
    }

    #[inline(always)]
    fn peek(&self, class: usize) -> Option<&Transfer> {
        self.lanes[class].transfers.front().inspect(|entry| prefetch::after(*entry)).map(|(_, transfer)| transfer)
    }

    fn length(&self, class: usize) -> Option<usize> {
        Some(self.lanes[class].paid)
    }

    #[inline(always)]
    fn oldest(&self, classes: u8) -> usize {
        if classes.is_power_of_two() { classes.trailing_zeros() as usize } else { self.eldest(classes, |_| 0) }
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, _leaves: Time) -> Transfer {
        let lane = &mut self.lanes[class];
        let (_, transfer) = lane.transfers.pop_front().expect("the TL pops only what it has seen");
        lane.paid -= 1;
        if lane.paid == 0 {
            self.paid &= !(1 << class);
        }
        self.refunded = true;
        self.credits.add(transfer.shape.account(), cost(class, &transfer));
        transfer
    }
}
