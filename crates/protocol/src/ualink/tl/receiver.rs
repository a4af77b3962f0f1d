//! The receiving half of a TL: a parser, and the receive buffer behind it. It stops at the first broken rule.

use flitwise_base::transaction::Sideband;

use super::config::Config;
use super::flit::Train;
use super::packer::Packer;
use super::parser::{Listener, Parser};
use crate::ualink::credits::{Account, Amount, Credits};
use crate::ualink::upli::Transfer;
use crate::ualink::{Checked, rules};

#[derive(Clone)]
pub struct Receiver {
    parser: Parser,
    /// The free receive buffer, which is tracked to catch a partner that sends without credits.
    free_buffer: Credits,
    terminates_auth_tags: bool,
}

/// The listener that a receiver gives its parser, for the length of one train.
struct BufferListener<'a, D> {
    free_buffer: &'a mut Credits,
    packer: &'a mut Packer,
    deliver: D,
    /// The sidebands of the fields that are still to be decoded.
    sidebands: &'a [Sideband],
    terminates_auth_tags: bool,
}

impl Receiver {
    pub fn new(config: Config) -> Self {
        let mut free_buffer = config.buffers;
        if config.shared_data_buffers {
            free_buffer.share_data_pools();
        }
        Self {
            parser: Parser::new(Some(config.role.partner()), config.authenticated),
            free_buffer,
            terminates_auth_tags: config.terminates_auth_tags,
        }
    }

    /// Frees receive buffer, and has `packer` return the credits for it.
    #[inline(always)]
    pub fn free(&mut self, account: Account, amount: Amount, packer: &mut Packer) {
        self.free_buffer.add(account, amount);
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
        self.parser.parse(
            train,
            &mut BufferListener {
                free_buffer: &mut self.free_buffer,
                packer,
                deliver,
                sidebands,
                terminates_auth_tags: self.terminates_auth_tags,
            },
        )
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        if self.parser.owed > 0 {
            findings.push(format!("waits for {} half-flits of data", self.parser.owed));
        }
    }
}

impl<D: FnMut(Transfer) -> bool> Listener for BufferListener<'_, D> {
    #[inline(always)]
    fn credit(&mut self, account: Account, amount: Amount) {
        self.packer.credit(account, amount);
    }

    fn released(&mut self, shared_data_buffers: bool) {
        self.packer.partner_released(shared_data_buffers);
    }

    fn on_decoded(&mut self, transfer: &mut Transfer) -> Checked {
        transfer.sideband = self.sidebands.split_off_first().copied().unwrap_or(Sideband::BLANK);
        let tag = transfer.beats.as_ref().map_or(0, |beats| beats.auth_tag);
        if self.terminates_auth_tags && tag != transfer.stand_in_tag() {
            Err(rules::STAND_IN_TAG.violation("AuthTag", tag))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn admit(&mut self, transfer: &Transfer) -> Checked {
        let account = transfer.shape.account();
        if self.free_buffer.take(account, transfer.shape.cost(), false) {
            Ok(())
        } else {
            Err(rules::CREDIT.violation("POOL", account.is_pool()))
        }
    }

    #[inline(always)]
    fn deliver(&mut self, transfer: Transfer) {
        let account = transfer.shape.account();
        let cost = transfer.shape.cost();
        if (self.deliver)(transfer) {
            self.free_buffer.add(account, cost);
            self.packer.returns.owe(account, cost);
        }
    }
}
