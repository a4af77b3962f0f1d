//! The state of one workload on one node.

use flitwise_base::transaction::{Driver, DriverCapabilities, EndpointId, IssueMode, Operation};
use flitwise_base::units::Time;

use crate::ordering::FenceTracker;

pub struct Stream {
    pub driver: Box<dyn Driver>,
    pub capabilities: DriverCapabilities,
    pub node: EndpointId,
    pub workload: usize,
    /// The time when the stream's `Poll` event is due. Such events at other times are stale.
    pub poll_at: Time,
    /// The number of transfers that the stream has had, and of those that have not been issued completely.
    pub transfers: u32,
    pub unissued: u32,
    pub tracker: FenceTracker,
    /// The fence that the driver waits for. Its phase is counted among those of all workloads.
    pub fence: Option<Operation>,
    /// The target of the stream's latest data.
    pub last_target: Option<EndpointId>,
    pub last_completion: Time,
    pub has_sent: bool,
}

impl Stream {
    pub fn new(driver: Box<dyn Driver>, node: EndpointId, workload: usize) -> Self {
        Self {
            capabilities: driver.capabilities(),
            driver,
            node,
            workload,
            poll_at: Time::NEVER,
            transfers: 0,
            unissued: 0,
            tracker: FenceTracker::default(),
            fence: None,
            last_target: None,
            last_completion: Time::ZERO,
            has_sent: false,
        }
    }

    /// Says whether the driver's operations are issued side by side.
    #[inline]
    pub fn is_concurrent(&self) -> bool {
        self.capabilities.issue != IssueMode::OneByOne
    }
}
