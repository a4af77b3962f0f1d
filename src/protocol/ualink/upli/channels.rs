use std::collections::VecDeque;

use super::{READ_RESPONSES, Transfer, WRITE_RESPONSES};
use crate::protocol::Queues;
use crate::protocol::ualink::credits::{Amount, Credits};
use crate::units::Time;

/// The four channels from an accelerator to its TL. The TL sees a transfer only once the accelerator
/// has paid UPLI credits for all its beats.
pub struct Channels {
    lanes: [Lane; WRITE_RESPONSES + 1],
    credits: Credits,
    /// A bit for each lane that has a paid transfer, and for each that has an unpaid one.
    paid: u8,
    unpaid: u8,
}

#[derive(Default)]
struct Lane {
    transfers: VecDeque<Transfer>,
    paid: usize,
}

/// One credit for each beat on each channel: a read response has no beat apart from its data.
#[inline(always)]
fn cost(lane: usize, transfer: &Transfer) -> Amount {
    Amount::new((lane != READ_RESPONSES).into(), transfer.shape.beats().into())
}

impl Channels {
    pub fn new(credits: Credits) -> Self {
        Self { lanes: Default::default(), credits, paid: 0, unpaid: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, lane: usize, transfer: Transfer) {
        self.lanes[lane].transfers.push_back(transfer);
        self.unpaid |= 1 << lane;
    }

    /// Hands over what the credits allow, a transfer from each lane in turn.
    #[inline]
    pub fn hand_over(&mut self) {
        let (mut trying, mut round) = (self.unpaid, self.unpaid);
        while trying != 0 {
            let index = round.trailing_zeros() as usize;
            let (bit, lane) = (1 << index, &mut self.lanes[index]);
            let transfer = &mut lane.transfers[lane.paid];
            match self.credits.pay(index >= READ_RESPONSES, transfer.shape.vc().value(), cost(index, transfer)) {
                Some(pool) => {
                    transfer.shape.set_pool(pool);
                    (lane.paid, self.paid) = (lane.paid + 1, self.paid | bit);
                    if lane.paid == lane.transfers.len() {
                        (self.unpaid, trying) = (self.unpaid & !bit, trying & !bit);
                    }
                }
                None => trying &= !bit,
            }
            round = if round == bit { trying } else { round & !bit };
        }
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
        self.lanes[class].transfers.front().filter(|_| self.lanes[class].paid > 0)
    }

    #[inline(always)]
    fn pop(&mut self, class: usize, _leaves: Time) -> Transfer {
        let lane = &mut self.lanes[class];
        let transfer = lane.transfers.pop_front().expect("the TL pops only what it has seen");
        lane.paid -= 1;
        if lane.paid == 0 {
            self.paid &= !(1 << class);
        }
        self.credits.add(transfer.shape.account(), cost(class, &transfer));
        transfer
    }
}
