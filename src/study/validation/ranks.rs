//! The list of devices at the head of a run, and how many ranks and hosts it shows.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::config::Diagnostic;

use super::diagnostics::refusal;

/// One line of the list.
#[derive(Clone, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    /// The communicator that `NCCL_TESTS_SPLIT` put it in. Old versions, and some of rccl-tests, do not print it.
    pub group: Option<u32>,
    pub process: Option<u32>,
    pub host: String,
    /// The index of its GPU on the host, and that GPU's PCI address.
    pub device: u32,
    pub bus: String,
    pub gpu: String,
}

/// The ranks that a run lists, by number.
#[derive(Clone, Default)]
pub struct Ranks {
    listed: BTreeMap<u32, Rank>,
    /// Whether two different ranks had the same number.
    has_copies: bool,
}

/// What a list of ranks shows about each communicator of its run.
#[derive(Clone, Copy)]
pub struct RankLayout {
    /// The ranks of all communicators together.
    pub all_ranks: u32,
    /// The ranks of one communicator. An excerpt of a split run does not show them.
    pub ranks: Option<u32>,
    /// The most hosts that one communicator is on.
    pub hosts: u32,
    /// Whether the hosts of a communicator are known to have different numbers of its ranks.
    pub has_unequal_hosts: bool,
    /// The communicators that ran at once, if the list has a column for them.
    pub groups: Option<usize>,
    /// The ranks that the list lacks, because the log is an excerpt.
    pub missing: u32,
}

impl Ranks {
    pub fn add(&mut self, rank: Rank) {
        let known = self.listed.entry(rank.number).or_insert_with(|| rank.clone());
        self.has_copies |= *known != rank;
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rank> {
        self.listed.values()
    }

    /// Returns whether some process has more than one rank.
    pub fn shares_a_process(&self) -> bool {
        let mut seen = BTreeSet::new();
        self.iter().any(|rank| rank.process.is_none() || !seen.insert((&rank.host, rank.process)))
    }

    /// Counts the ranks and the hosts. Returns `None` if no rank is listed. `line` is where a refusal points.
    pub fn layout(&self, line: Option<usize>) -> Result<Option<RankLayout>, Diagnostic> {
        let Some((&last, _)) = self.listed.last_key_value() else { return Ok(None) };
        if self.has_copies {
            let cause = "several processes call themselves the same rank, so separate copies of the test ran at once";
            return Err(refusal(line, cause, "build the tests with MPI=1 to run them under mpirun or srun"));
        }
        let mut groups = BTreeMap::<Option<u32>, Vec<&Rank>>::new();
        for rank in self.iter() {
            groups.entry(rank.group).or_default().push(rank);
        }
        let all_ranks = last.saturating_add(1);
        let missing = all_ranks - self.listed.len() as u32;
        let mut hosts = groups.values().map(|members| count_hosts(members)).max().unwrap_or(1);
        let is_split = groups.keys().any(|group| group.is_some_and(|group| group > 0));

        let ranks = if missing == 0 {
            let sizes = BTreeSet::from_iter(groups.values().map(Vec::len));
            if sizes.len() > 1 {
                let cause = "the run is split into groups of different sizes, and its times are averaged over them";
                return Err(refusal(line, cause, "give NCCL_TESTS_SPLIT a value that makes equal groups"));
            }
            sizes.first().map(|&size| size as u32)
        } else {
            // Each host numbers its devices from 0, so rank 15 on device 7 is on a second host.
            let last_device = self.iter().map(|rank| rank.device).max().unwrap_or(0);
            hosts = hosts.max(all_ranks.div_ceil(last_device.saturating_add(1)));
            (!is_split).then_some(all_ranks)
        };
        let has_unequal_hosts = missing == 0 && groups.values().any(|members| has_unequal_hosts(members));
        let groups = (!groups.contains_key(&None)).then_some(groups.len());
        Ok(Some(RankLayout { all_ranks, ranks, hosts, has_unequal_hosts, groups, missing }))
    }
}

fn has_unequal_hosts(ranks: &[&Rank]) -> bool {
    let mut by_name = BTreeMap::<&str, Vec<&Rank>>::new();
    for &rank in ranks {
        by_name.entry(&rank.host).or_default().push(rank);
    }
    let on_each_host = |ranks: &Vec<&Rank>| ranks.len().div_ceil(count_hosts(ranks) as usize);
    BTreeSet::from_iter(by_name.values().map(on_each_host)).len() > 1
}

/// Counts the hosts of some ranks.
///
/// Hosts can share a name, since the tests cut it at the first dot and containers often have the same one. Two ranks
/// never share a GPU, so a GPU that is listed twice under one name is on two hosts.
fn count_hosts(ranks: &[&Rank]) -> u32 {
    let mut uses_of_gpu = BTreeMap::new();
    let mut hosts_by_name = BTreeMap::new();
    for rank in ranks {
        let uses = uses_of_gpu.entry((&rank.host, rank.device, &rank.bus)).or_insert(0);
        *uses += 1;
        let hosts = hosts_by_name.entry(&rank.host).or_insert(0);
        *hosts = u32::max(*hosts, *uses);
    }
    hosts_by_name.values().sum()
}
