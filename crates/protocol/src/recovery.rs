//! How a fabric's accelerators contain a failure, and when the fabric manager restores a link.

use flitwise_base::transaction::Status;
use flitwise_base::units::{Picos, Time};

/// How an accelerator handles the failures of its fabric.
#[derive(Clone, Copy, Debug)]
pub struct RecoveryPolicy {
    /// The shortest default time-out for a response.
    pub timeout: Picos,
    /// The status of a transaction that has timed out.
    pub timed_out: Status,
    /// The status of a transaction that the accelerator fails without sending it.
    pub refused: Status,
    pub containment: ContainmentMode,
    /// Whether the settings let the fabric lose traffic even on error-free links.
    pub may_lose: bool,
    /// The largest factor by which a link's lanes can be divided.
    pub max_width_divisor: u64,
    /// The time for which a link is down while it retrains at another width.
    pub retraining: Picos,
}

/// What a failure takes out of use, and which layer recovers from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainmentMode {
    /// A time-out or a failed link isolates its whole station until fabric-manager recovery. The field is the number of
    /// ports in a station.
    Station(usize),
    /// A link that has failed stays down until fabric-manager recovery.
    Link,
    /// Nothing retransmits what a link has lost, so a flush of the link fails every outstanding transaction.
    Flush,
    /// The transport retransmits, and tells the accelerator when it gives up.
    Resend,
    /// The transport retransmits, and the stack also moves traffic to other paths by itself.
    Failover,
}

impl RecoveryPolicy {
    /// Returns a policy with an assumed time-out of 100 µs, for a fabric that loses nothing on error-free links.
    pub fn new(containment: ContainmentMode, max_width_divisor: u64, retraining: Picos) -> Self {
        Self {
            timeout: Picos::from_micros(100),
            timed_out: Status::Timeout,
            refused: Status::Unreachable,
            containment,
            may_lose: false,
            max_width_divisor,
            retraining,
        }
    }
}

/// The timer after which the fabric manager restores one end of a link that does not come back by itself.
///
/// The port calls `on_down` and `on_signal` as those events happen, and `poll` at the time that `poll_timeout` returns.
#[derive(Clone, Copy, Debug)]
pub struct RepairTimer {
    /// The fabric manager's delay, or `None` if it never restores anything.
    delay: Option<Picos>,
    has_signal: bool,
    /// The time when the link went down or, if that is later, when its signal last changed. `None` while the link is
    /// up.
    down_since: Option<Time>,
}

impl RepairTimer {
    pub fn new(delay: Option<Picos>) -> Self {
        Self { delay, has_signal: true, down_since: None }
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn has_signal(&self) -> bool {
        self.has_signal
    }

    pub fn on_down(&mut self, now: Time) {
        self.down_since = Some(now);
    }

    /// Records that the signal has gone or come back. On a link that is down, this restarts the timer.
    pub fn on_signal(&mut self, now: Time, present: bool) {
        self.has_signal = present;
        if self.is_down() {
            self.down_since = Some(now);
        }
    }

    /// Returns when the link will be restored. That is never while it is up, or has no signal.
    pub fn poll_timeout(&self) -> Time {
        match (self.down_since, self.delay) {
            (Some(since), Some(delay)) if self.has_signal => since + delay,
            _ => Time::NEVER,
        }
    }

    /// Returns whether the port must be reset and brought up now.
    pub fn poll(&mut self, now: Time) -> bool {
        self.poll_timeout() <= now && self.down_since.take().is_some()
    }
}
