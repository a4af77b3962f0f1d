//! What the components report of themselves after a run.

use crate::pod::checker::{Gaps, Integrity, Stragglers};
use crate::pod::fault::journal::Journal;
use crate::pod::observe::series::Series;
use crate::pod::observe::tap;
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::Counters;

/// The sum of all components' reports. Each component adds its part in `inspect`.
#[derive(Default)]
pub struct Audit {
    pub integrity: Integrity,
    /// The number of posted writes that were issued, less the number that arrived.
    pub missing_posted: i64,
    /// Once operations have failed, some posted writes may be missing with good reason. The missing requests are then
    /// listed one by one here, and `missing_posted` is ignored.
    pub gaps: Option<Gaps>,
    pub stragglers: Stragglers,
    pub journal: Journal,
    pub deliveries: Series,
    pub counters: Counters,
    pub findings: Vec<String>,
    pub waits: Vec<(EndpointId, String)>,
    pub notes: Vec<tap::Notes>,
}
