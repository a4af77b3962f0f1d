//! The configuration of one end's TL.

use flitwise_base::transaction::EndpointId;

use crate::ualink::credits::Credits;
use crate::ualink::upli::Request;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether requests and responses are encoded as bytes, as they are at `wire` fidelity.
    pub wire: bool,
    pub role: Role,
    /// This end's receive buffers, which it grants to its partner as credits.
    pub buffers: Credits,
    /// Whether requests and responses share the data buffers of the pools.
    pub shared_data_buffers: bool,
    /// Whether requests are compressed with the address cache.
    pub address_cache: bool,
    pub compress_responses: bool,
    /// Whether authentication tags follow each control half-flit (§5.1.1).
    pub authenticated: bool,
    /// Whether this end makes and checks the authentication tags. A switch only carries them.
    pub terminates_auth_tags: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Accelerator,
    Switch,
}

impl Role {
    /// Returns the row of the address cache for a request that an end with this role sends (§5.5).
    #[inline]
    pub(super) fn row(self, request: Request) -> EndpointId {
        match self {
            Self::Accelerator => request.destination().value(),
            Self::Switch => request.source().value(),
        }
    }

    /// Returns the role of the other end. On a direct link each end uses only one row, so an accelerator may treat its
    /// partner as a switch.
    pub(super) fn partner(self) -> Self {
        match self {
            Self::Accelerator => Self::Switch,
            Self::Switch => Self::Accelerator,
        }
    }
}
