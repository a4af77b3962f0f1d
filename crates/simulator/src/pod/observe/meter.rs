//! Counts the bytes that an accelerator puts on the wire.

use std::collections::VecDeque;

use flitwise_base::support::prefetch;
use flitwise_base::units::Time;
use flitwise_protocol::Usage;

/// Adds up what leaves an accelerator's ports.
///
/// A packet counts only if it has left by the end of the run. That time is not known until afterwards, so the meter
/// keeps the latest packets apart until `settle` rules out an earlier end.
#[derive(Default)]
pub struct Meter {
    settled: Usage,
    /// The packets that may yet be cut off, each with the time at which its last bit leaves.
    recent: VecDeque<(Time, Usage)>,
}

impl Meter {
    /// Records a packet whose last bit leaves at `ends`.
    #[inline]
    pub fn record(&mut self, ends: Time, usage: Usage) {
        if usage.total() > 0 {
            prefetch::after(self.recent.push_back_mut((ends, usage)));
        }
    }

    /// Counts for good the packets that have left by `time`, which the run is known to have reached.
    #[inline]
    pub fn settle(&mut self, time: Time) {
        while let Some((_, usage)) = self.recent.pop_front_if(|(ends, _)| *ends <= time) {
            self.settled += usage;
        }
    }

    /// The sum of the packets that have left by `end`.
    pub fn until(&self, end: Time) -> Usage {
        let mut sum = self.settled;
        for &(ends, usage) in &self.recent {
            if ends <= end {
                sum += usage;
            }
        }
        sum
    }
}
