//! The receiving half of a TL: a parser, and the buffer behind it. The first broken rule ends it.

use super::Config;
use super::flit::Train;
use super::packer::Packer;
use super::parser::{Listener, Parser};
use crate::ualink::credits::{Account, Amount, Credits};
use crate::ualink::upli::Transfer;
use crate::ualink::{Checked, rules};
use flitwise_base::transaction::Sideband;

#[derive(Clone)]
pub struct Receiver {
    parser: Parser,
    /// Free buffer, to catch a partner that sends without credits.
    room: Credits,
    ends_tags: bool,
}

/// Where a parser's findings go.
struct Out<'a, D> {
    room: &'a mut Credits,
    packer: &'a mut Packer,
    deliver: D,
    /// For the fields still to be decoded.
    sidebands: &'a [Sideband],
    ends_tags: bool,
}

impl Receiver {
    pub fn new(config: Config) -> Self {
        let mut room = config.buffers;
        if config.shared_data_buffers {
            room.share_data_pools();
        }
        Self {
            parser: Parser::new(Some(config.role.partner()), config.authenticated),
            room,
            ends_tags: config.ends_tags,
        }
    }

    #[inline(always)]
    pub fn free(&mut self, account: Account, amount: Amount, packer: &mut Packer) {
        self.room.add(account, amount);
        packer.returns.owe(account, amount);
    }

    #[inline]
    pub fn receive(
        &mut self,
        train: &mut Train,
        sidebands: &[Sideband],
        packer: &mut Packer,
        deliver: impl FnMut(Transfer) -> bool,
    ) -> Checked {
        self.parser
            .parse(train, &mut Out { room: &mut self.room, packer, deliver, sidebands, ends_tags: self.ends_tags })
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        if self.parser.owed > 0 {
            findings.push(format!("waits for {} half-flits of data", self.parser.owed));
        }
    }
}

impl<D: FnMut(Transfer) -> bool> Listener for Out<'_, D> {
    #[inline(always)]
    fn credit(&mut self, account: Account, amount: Amount) {
        self.packer.credit(account, amount);
    }

    fn released(&mut self, shared_data_buffers: bool) {
        self.packer.partner_released(shared_data_buffers);
    }

    fn adopt(&mut self, transfer: &mut Transfer) -> Checked {
        transfer.sideband = self.sidebands.split_off_first().copied().unwrap_or(Sideband::BLANK);
        let tag = transfer.beats.as_ref().map_or(0, |beats| beats.auth_tag);
        if self.ends_tags && tag != transfer.stand_in_tag() {
            Err(rules::STAND_IN_TAG.by("AuthTag", tag))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn admit(&mut self, transfer: &Transfer) -> Checked {
        let account = transfer.shape.account();
        match self.room.take(account, transfer.shape.cost(), false) {
            true => Ok(()),
            false => Err(rules::CREDIT.by("POOL", account.is_pool())),
        }
    }

    #[inline(always)]
    fn deliver(&mut self, transfer: Transfer) {
        let (account, cost) = (transfer.shape.account(), transfer.shape.cost());
        if (self.deliver)(transfer) {
            self.room.add(account, cost);
            self.packer.returns.owe(account, cost);
        }
    }
}
