//! The configuration of one end of a link.

use flitwise_base::units::Picos;

use crate::nvlink::replay;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether packets travel as flits of bytes, as they do at `wire` fidelity.
    pub wire: bool,
    pub flit_time: Picos,
    /// The time from a header's first bit leaving until the far port has the whole header.
    pub delay: Picos,
    /// The time for which an acknowledgement or a credit waits for a packet to carry it.
    pub ack_delay: Picos,
    pub replay: replay::Config,
    /// Writes of up to this many bytes always carry an address extension.
    pub extended_writes: u16,
    /// Read responses of more than this many bytes always carry an address extension.
    pub extended_responses: u16,
    /// Whether a request's header names its requester and its target.
    pub ids_in_header: bool,
    /// Whether the copy engine's posted writes are confirmed separately from other writes.
    pub confirms_copies_separately: bool,
    /// The time after which the fabric manager resets a link that is down, if it ever does.
    pub recovery_delay: Option<Picos>,
}

impl Config {
    /// Returns the configuration with only one in `by` of the link's lanes working.
    pub(super) fn narrowed(self, by: u64) -> Self {
        let flit_time = self.flit_time * by;
        Self {
            flit_time,
            delay: self.delay + flit_time - self.flit_time,
            ack_delay: self.ack_delay * by,
            replay: replay::Config { timeout: self.replay.timeout * by, ..self.replay },
            ..self
        }
    }
}
