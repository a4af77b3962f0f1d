//! The transaction layer, TL (§5). It carries all four UPLI channels in one stream of 64 B flits.

mod allowance;
mod cache;
mod config;
mod field;
mod flit;
mod packer;
mod parser;
mod receiver;
mod returns;
mod sequencer;
#[cfg(test)]
mod tests;

use flitwise_base::transaction::Sideband;
use flitwise_base::units::Time;

pub use self::config::{Config, Role};
pub use self::field::{CompressedRequest, CompressedResponse, Control, Field, FlowControl};
pub use self::flit::{CREDITS_RELEASED, FLIT_BYTES, HALF_BYTES, HalfBytes, NOP_MESSAGE, POISON, Train, WireFlit};
use self::packer::Packer;
pub use self::parser::{HalfKind, Listener, Parser};
use self::receiver::Receiver;
use super::Checked;
use super::credits::{Account, Amount};
use super::upli::Transfer;
use crate::{CreditReturn, EgressQueues, PortCounters, Usage};

/// The transaction layer of one end of a link.
///
/// The port calls `fill` whenever `has_work` is true and the DL has room, and `receive` with the flits that the DL has
/// accepted. The first flits that it sends grant its receive buffers to the partner.
#[derive(Clone)]
pub struct Tl {
    packer: Packer,
    receiver: Receiver,
}

impl Tl {
    pub fn new(config: Config) -> Self {
        Self { packer: Packer::new(config), receiver: Receiver::new(config) }
    }

    /// Returns whether `fill` may produce a flit. `waiting` has a bit for each class that has a transfer queued.
    #[inline]
    pub fn has_work(&self, waiting: u8) -> bool {
        self.packer.has_work(waiting)
    }

    /// Adds `flits` flits to `train`. Returns false if it ran out of things to send first.
    #[inline]
    pub fn fill(&mut self, now: Time, queues: &mut impl EgressQueues<Transfer>, train: &mut Train, flits: u32) -> bool {
        self.packer.fill(now, queues, train, flits)
    }

    pub fn port_counters(&self) -> &PortCounters {
        &self.packer.port_counters
    }

    /// Starts afresh, and keeps only the port's counters.
    pub fn reset(&mut self, now: Time, config: Config) {
        self.packer.port_counters.close(now);
        let port_counters = std::mem::take(&mut self.packer.port_counters);
        *self = Self::new(config);
        self.packer.port_counters = port_counters;
    }

    /// Returns the bytes packed since the last call, by what they were used for.
    #[inline(always)]
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.packer.usage)
    }

    /// Parses the flits of `train`, and gives each complete transfer to `deliver`. That returns whether the transfer
    /// has already left the receive buffer. If it has not, `release` must be called when it does.
    #[inline]
    pub fn receive(
        &mut self,
        train: &mut Train,
        sidebands: &[Sideband],
        deliver: impl FnMut(Transfer) -> bool,
    ) -> Checked {
        self.receiver.receive(train, sidebands, &mut self.packer, deliver)
    }

    #[inline]
    pub fn release(&mut self, credit_return: CreditReturn) {
        let amount = Amount::new(credit_return.units.into(), credit_return.occupancy);
        self.receiver.free(Account(credit_return.account), amount, &mut self.packer);
    }

    /// Returns the number of requests sent with a compressed address.
    pub fn compressed_requests(&self) -> u64 {
        self.packer.requests - self.packer.uncompressed
    }

    /// Returns the number of requests sent with their whole address.
    pub fn uncompressed_requests(&self) -> u64 {
        self.packer.uncompressed
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        self.packer.audit(findings);
        self.receiver.audit(findings);
    }
}
