use std::collections::VecDeque;

use crate::pod::observe::telemetry::History;
use flitwise_base::support::prefetch;
use flitwise_base::units::Time;
use flitwise_protocol::Usage;

/// Adds up what leaves an accelerator's ports. A packet counts only if it has left by the end of the
/// run, which is not known until afterwards, so the latest are kept apart.
#[derive(Default)]
pub struct Meter {
    settled: Usage,
    recent: VecDeque<(Time, Usage)>,
    /// By port, if the run is recorded.
    pub histories: Vec<History>,
}

impl Meter {
    /// It keeps the history of so many ports.
    pub fn new(ports: usize) -> Self {
        Self { histories: vec![History::default(); ports], ..Self::default() }
    }

    #[inline]
    pub fn record(&mut self, port: usize, ends: Time, usage: Usage) {
        if usage.total() > 0 {
            if let Some(history) = self.histories.get_mut(port) {
                std::hint::cold_path();
                history.bytes.record(ends, usage.total());
            }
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
