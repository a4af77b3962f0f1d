use std::collections::VecDeque;

use crate::protocol::Usage;
use crate::support::prefetch;
use crate::units::Time;

/// Adds up what leaves an accelerator's ports. A packet counts only if it has left by the end of the
/// run, which is not known until afterwards, so the latest are kept apart.
#[derive(Default)]
pub struct Meter {
    settled: Usage,
    recent: VecDeque<(Time, Usage)>,
}

impl Meter {
    #[inline]
    pub fn record(&mut self, ends: Time, usage: Usage) {
        if usage.total() > 0 {
            prefetch::after(self.recent.push_back_mut((ends, usage)));
        }
    }

    /// The run is known not to have ended before `time`.
    #[inline]
    pub fn settle(&mut self, time: Time) {
        while let Some((_, usage)) = self.recent.pop_front_if(|(ends, _)| *ends <= time) {
            self.settled += usage;
        }
    }

    pub fn until(&self, end: Time) -> Usage {
        let mut sum = self.settled;
        self.recent.iter().filter(|(ends, _)| *ends <= end).for_each(|&(_, usage)| sum += usage);
        sum
    }
}
