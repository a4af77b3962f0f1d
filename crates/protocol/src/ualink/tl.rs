//! The transaction layer (§5): all four UPLI channels in one stream of 64 B flits.

mod allowance;
mod cache;
mod field;
mod flit;
mod packer;
mod parser;
mod receiver;
mod returns;
mod sequencer;
#[cfg(test)]
mod tests;

pub use field::{CompressedRequest, CompressedResponse, Control, Field, FlowControl};
pub use flit::{CREDITS_RELEASED, FLIT_BYTES, HALF_BYTES, HalfBytes, NOP_MESSAGE, POISON, Train};
use packer::Packer;
pub use parser::{Kind, Listener, Parser};
use receiver::Receiver;

use super::Checked;
use super::credits::{Account, Amount, Credits};
use super::upli::{Request, Transfer};
use crate::{CreditReturn, PortCounters, Queues, Usage};
use flitwise_base::transaction::{EndpointId, Sideband};
use flitwise_base::units::Time;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether requests and responses are encoded.
    pub wire: bool,
    pub role: Role,
    /// This end's receive buffers.
    pub buffers: Credits,
    pub shared_data_buffers: bool,
    pub address_cache: bool,
    pub compress_responses: bool,
    /// Whether authentication tags follow each control half-flit (§5.1.1).
    pub authenticated: bool,
    /// Whether tags are made and checked here, and not just carried.
    pub ends_tags: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Accelerator,
    Switch,
}

impl Role {
    /// The address cache's row for a request that this end sends (§5.5).
    #[inline]
    fn row(self, request: Request) -> EndpointId {
        if self == Self::Accelerator { request.destination() } else { request.source() }.value()
    }

    /// On a direct link each end uses a single row, so it may as well take its partner for a switch.
    fn partner(self) -> Self {
        if self == Self::Accelerator { Self::Switch } else { Self::Accelerator }
    }
}

/// One end of a link.
#[derive(Clone)]
pub struct Tl {
    packer: Packer,
    receiver: Receiver,
}

impl Tl {
    pub fn new(config: Config) -> Self {
        Self { packer: Packer::new(config), receiver: Receiver::new(config) }
    }

    /// Whether `fill` may give a flit, with these classes waiting.
    #[inline]
    pub fn has_work(&self, waiting: u8) -> bool {
        self.packer.has_work(waiting)
    }

    /// Adds `flits` flits to `train`. False if it ran out of things to send first.
    #[inline]
    pub fn fill(&mut self, now: Time, queues: &mut impl Queues<Transfer>, train: &mut Train, flits: u32) -> bool {
        self.packer.fill(now, queues, train, flits)
    }

    pub fn port_counters(&self) -> &PortCounters {
        &self.packer.port_counters
    }

    /// As it starts afresh.
    pub fn reset(&mut self, now: Time, config: Config) {
        self.packer.port_counters.close(now);
        let port_counters = std::mem::take(&mut self.packer.port_counters);
        *self = Self::new(config);
        self.packer.port_counters = port_counters;
    }

    /// The bytes packed since the last call.
    #[inline(always)]
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.packer.usage)
    }

    /// `deliver` says whether the transfer has left the receive buffer at once; if not, `release` must follow.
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
        let amount = Amount::new(credit_return.units.into(), credit_return.room);
        self.receiver.free(Account(credit_return.account), amount, &mut self.packer);
    }

    /// Requests sent with a compressed address, and without.
    pub fn requests_sent(&self) -> (u64, u64) {
        (self.packer.requests - self.packer.uncompressed, self.packer.uncompressed)
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        self.packer.audit(findings);
        self.receiver.audit(findings);
    }
}
