//! The load that some traffic puts on the links of a cluster, whatever its size.

use std::ops::Index;

use flitwise_base::support::mix;
use foldhash::HashMap;

use crate::cause::{Cause, Split};

/// The time for which one unit of traffic holds one direction of a link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub link: u32,
    /// The kind of the link.
    pub cause: Cause,
    pub picos: f64,
}

/// Traffic whose parts have fixed proportions. All its figures are for one unit, and its maker says what that is.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    pub(crate) loads: Vec<Load>,
    /// The load on the fullest link of each kind.
    pub peaks: Split,
    /// The bytes that accelerators send over the links of their pods. A byte that is forwarded counts each time.
    pub pod_bytes: f64,
    /// The bytes that NICs send.
    pub network_bytes: f64,
    /// The most switches of the network on any path. It is zero if nothing crosses the network.
    pub switches: u32,
    /// The most times that any byte is sent within pods.
    pub pod_hops: u32,
    /// Whether any byte is sent both within a pod and over the network.
    pub is_forwarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatternId(pub(crate) u32);

/// All the patterns of one run.
#[derive(Default)]
pub struct Patterns(Vec<Pattern>);

impl Index<PatternId> for Patterns {
    type Output = Pattern;

    fn index(&self, id: PatternId) -> &Pattern {
        &self.0[id.0 as usize]
    }
}

impl Patterns {
    pub fn add(&mut self, pattern: Pattern) -> PatternId {
        self.0.push(pattern);
        PatternId(self.0.len() as u32 - 1)
    }

    /// Merges the links of one kind that carry the same patterns, and returns the kind of each merged link.
    ///
    /// A merged link has the load of the fullest of its links in each pattern. A pattern alone therefore takes exactly
    /// as long as before, and patterns that run together are taken to have their fullest links in common.
    pub(crate) fn merge_links(&mut self) -> Vec<Cause> {
        let links = self.0.iter().flat_map(|pattern| &pattern.loads).map(|load| load.link as usize + 1).max();
        let mut signatures = vec![0u64; links.unwrap_or(0)];
        for (number, pattern) in (1..).zip(&self.0) {
            for load in &pattern.loads {
                let signature = &mut signatures[load.link as usize];
                *signature = mix(signature.wrapping_add(number));
            }
        }

        let mut merged_links = HashMap::default();
        let mut causes = Vec::new();
        for pattern in &mut self.0 {
            for load in &mut pattern.loads {
                let key = (signatures[load.link as usize], load.cause as u8);
                load.link = *merged_links.entry(key).or_insert_with(|| {
                    causes.push(load.cause);
                    causes.len() as u32 - 1
                });
            }
            pattern.loads.sort_unstable_by(|a, b| a.link.cmp(&b.link).then(b.picos.total_cmp(&a.picos)));
            pattern.loads.dedup_by_key(|load| load.link);
            pattern.loads.shrink_to_fit();
        }
        causes
    }
}
