//! Like groups of ranks that make their calls at the same times.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Network, PatternId, Rank};

use super::layout::{Layout, Library};
use crate::cluster::links::ClusterLinks;

/// Groups that are divided alike among pods, with the patterns that their calls have needed so far.
pub struct Groups {
    /// The members of each group. They are in ascending order, except that the sender of messages comes first.
    pub(super) all: Vec<Arc<[Rank]>>,
    /// The number of members of a group, and the number of pods that they are in.
    pub(super) members: u32,
    pub(super) pods: u32,
    /// The members in the pod that has the most of them, numbered within that pod.
    pub(super) in_fullest_pod: Vec<Rank>,
    /// The fewest members in any of a group's pods, and the fewest NICs that they have there.
    pub(super) min_in_pod: u32,
    pub(super) min_nics: u32,
    /// Whether each group has its members in the same places of all its pods.
    pub(super) is_on_rails: bool,
    patterns: BTreeMap<Layout, PatternId>,
    /// The traffic of the groups' dispatch or combine, if relays pass its tokens on.
    pub(super) relayed_pattern: Option<PatternId>,
    /// The smaller groups of a hierarchical algorithm, once it has been tried.
    pub(super) levels: Option<Vec<Level>>,
}

/// The groups along one dimension.
pub(super) struct Level {
    pub dimension: usize,
    pub groups: Groups,
}

impl Groups {
    pub fn new(all: Vec<Arc<[Rank]>>, network: &Network) -> Self {
        // The groups along a dimension can differ in their pods, and then the most scattered one stands for all.
        let widest = all.iter().max_by_key(|members| network.by_pod(members).len()).expect("there is a group");
        let in_pods = network.by_pod(widest);
        let fullest = in_pods.iter().max_by_key(|in_pod| in_pod.len()).expect("a group has members");
        let is_on_rails = |members: &Arc<[Rank]>| {
            network.by_pod(members).windows(2).all(|pair| network.within_pod(pair[0]) == network.within_pod(pair[1]))
        };
        let nics = |in_pod: &&[Rank]| if in_pods.len() > 1 { network.nics_of(in_pod).len() as u32 } else { 0 };
        Self {
            members: widest.len() as u32,
            pods: in_pods.len() as u32,
            in_fullest_pod: network.within_pod(fullest),
            min_in_pod: in_pods.iter().map(|in_pod| in_pod.len() as u32).min().unwrap_or(0),
            min_nics: in_pods.iter().map(nics).min().unwrap_or(0),
            is_on_rails: all.iter().all(is_on_rails),
            patterns: BTreeMap::new(),
            relayed_pattern: None,
            levels: None,
            all,
        }
    }

    /// Returns the most members in one pod.
    pub(super) fn max_in_pod(&self) -> u32 {
        self.in_fullest_pod.len() as u32
    }

    /// Returns the traffic of all the groups together, if each has this layout.
    pub(super) fn pattern(
        &mut self,
        layout: Layout,
        library: Library,
        links: &mut ClusterLinks,
    ) -> Result<PatternId, Diagnostic> {
        if let Some(&pattern) = self.patterns.get(&layout) {
            return Ok(pattern);
        }
        for members in &self.all {
            layout.add(members, library, links);
        }
        let pattern = links.finish_pattern()?;
        self.patterns.insert(layout, pattern);
        Ok(pattern)
    }

    /// Lists the groups in the pod that has the most of them, if each group is within one pod. Their members are
    /// numbered within the pod.
    pub(super) fn in_busiest_pod(&self, network: &Network) -> Vec<Vec<Rank>> {
        let mut by_pod = BTreeMap::<u32, Vec<&[Rank]>>::new();
        for members in &self.all {
            by_pod.entry(network.pod_of(members[0])).or_default().push(members);
        }
        let busiest = by_pod.into_values().max_by_key(Vec::len).unwrap_or_default();
        busiest.into_iter().map(|members| network.within_pod(members)).collect()
    }
}
