//! One stretch of communication, in which the same traffic flows from start to end.

use crate::cause::{Cause, Split};
use crate::pattern::{PatternId, Patterns};

/// Some units of a pattern.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub pattern: PatternId,
    pub units: f64,
    /// How many times as long a byte of payload holds the links of a pod as it would with no overhead.
    pub pod_cost: f64,
    /// The bytes on the network's wires for each byte of payload.
    pub network_cost: f64,
    /// Whether the bytes count in the totals. The requests of reads, for example, do not.
    pub is_payload: bool,
}

impl Traffic {
    /// Returns the factor on the pattern's loads on links of one kind.
    pub(crate) fn factor(&self, cause: Cause) -> f64 {
        self.units * if cause == Cause::PodLinks { self.pod_cost } else { self.network_cost }
    }

    /// Returns the time of the fullest link, under the cause that stands for its kind.
    pub fn time(&self, patterns: &Patterns) -> Split {
        Stage { traffic: vec![*self], ..Stage::default() }.link_time(patterns)
    }
}

/// A delay, and then traffic that takes as long as its fullest link or as its `pace`, whichever is longer.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// The time in which the stage uses no link.
    pub delay: Split,
    /// The time that the traffic would take on links without any limit.
    pub pace: Split,
    pub traffic: Vec<Traffic>,
}

impl Stage {
    /// Returns the time of the fullest link. Different patterns are taken to have their fullest links in common.
    fn link_time(&self, patterns: &Patterns) -> Split {
        let mut longest = Split::default();
        for cause in [Cause::PodLinks, Cause::Nics, Cause::Uplinks] {
            let times =
                self.traffic.iter().map(|traffic| patterns[traffic.pattern].peaks[cause] * traffic.factor(cause));
            longest = longest.or_longer(Split::of(cause, times.sum()));
        }
        longest
    }

    /// Estimates the time of the stage if nothing else runs. It is exact for a stage that has one pattern.
    pub fn time_alone(&self, patterns: &Patterns) -> Split {
        self.delay + self.pace.or_longer(self.link_time(patterns))
    }
}
