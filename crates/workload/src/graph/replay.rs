//! A graph as a workload: a plan and addresses for each of its calls.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use super::rank::{Rank, Record};
use super::uneven::Whole;
use super::{Graph, Problem, Program, Report, Task, Tuning, report};
use crate::collective::{Collective, Layout, Peer, Plan, Site};
use crate::{ADDRESS_SPACE, UserBytes, Workload, WorkloadInfo};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{Driver, EndpointId, Engine, Groups, Reduction};
use flitwise_base::units::Bytes;

/// At `wire`, the buffers and messages of one collective over all its members.
const MAX_VALUES: u64 = 4 << 30;

pub struct Replay {
    shared: Arc<Shared>,
    info: WorkloadInfo,
    pairs: OnceLock<BTreeSet<(EndpointId, EndpointId)>>,
}

/// What every rank's driver reads, and where each leaves its times.
pub(super) struct Shared {
    pub ranks: Vec<Program>,
    /// By call, for those that move anything.
    pub sites: Vec<Option<Site>>,
    /// By rank: the first address of each call that can be written to, in order, with the call.
    pub inbound: Vec<Vec<(u64, u32)>>,
    /// The all-to-all of uneven sizes that a call is a part of, keyed by that call.
    pub wholes: BTreeMap<u32, Whole>,
    pub engine: Engine,
    pub wire: bool,
    pub records: Mutex<BTreeMap<EndpointId, Record>>,
}

/// The members in an order in which each has a route to the next, if a short search finds one.
fn ring_order(members: &[EndpointId], reaches: &dyn Fn(EndpointId, EndpointId) -> bool) -> Option<Vec<EndpointId>> {
    let (mut ring, mut tried) = (vec![members[0]], vec![0]);
    for _ in 0..100_000 {
        let (&last, from) = ring.last().zip(tried.last_mut())?;
        if ring.len() == members.len() && reaches(last, ring[0]) {
            return Some(ring);
        }
        match (*from..members.len()).find(|&next| reaches(last, members[next]) && !ring.contains(&members[next])) {
            Some(next) => {
                *from = next + 1;
                ring.push(members[next]);
                tried.push(0);
            }
            None => _ = (ring.pop(), tried.pop()),
        }
    }
    None
}

impl Replay {
    /// `outline` has what only the graph's maker knows. A `Problem` is blamed on `key`.
    pub fn new(
        mut graph: Graph,
        tuning: &Tuning,
        info: WorkloadInfo,
        key: &'static str,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let invalid = |(cause, remedy): Problem| Invalid::new(key, cause, remedy);
        let mut order = graph.order(warnings).map_err(invalid)?;
        let wholes = graph.split_uneven_calls(&mut order).map_err(invalid)?;
        let reaches = tuning.platform.reaches;
        let arrange = |members: &Arc<[EndpointId]>| {
            let is_linked = members.iter().all(|&from| members.iter().all(|&to| reaches(from, to)));
            let ring = (!is_linked && tuning.given.is_none()).then(|| ring_order(members, reaches)).flatten();
            (ring.map_or_else(|| Arc::clone(members), Into::into), is_linked)
        };
        let groups: Vec<(Arc<[EndpointId]>, bool)> = graph.groups.iter().map(|group| arrange(&group.members)).collect();

        let (mut plans, mut sites) = (BTreeMap::new(), vec![None; graph.calls.len()]);
        let (mut ends, mut inbound) = (vec![0u64; graph.ranks.len()], vec![Vec::new(); graph.ranks.len()]);
        let (mut payload, mut user) = (0u64, UserBytes::default());
        for call in order {
            let spec = graph.calls[call as usize];
            let (members, is_linked) = groups[spec.group as usize].clone();
            let key = (spec.collective, members.len(), spec.size, is_linked);
            if let Entry::Vacant(entry) = plans.entry(key) {
                let plan = tuning.plan(spec.collective, members.len(), spec.size, is_linked, warnings)?;
                check_room(&plan, tuning.platform.wire)?;
                entry.insert((plan.totals(), plan));
            }
            let (totals, plan) = plans[&key].clone();
            payload = payload.saturating_add(totals.issued);
            (user.issued, user.delivered) =
                (user.issued.saturating_add(totals.user), user.delivered.saturating_add(totals.delivered));
            let written = &members[usize::from(spec.collective == Collective::Send)..];
            let base = written.iter().map(|&rank| ends[usize::from(rank)]).max().unwrap_or(0);
            for &rank in written {
                ends[usize::from(rank)] = base.saturating_add(plan.extent());
                inbound[usize::from(rank)].push((base, call));
            }
            sites[call as usize] = Some(Site { plan, members, base });
        }
        let extent = ends.into_iter().max().unwrap_or(0);
        if extent > ADDRESS_SPACE || user.delivered > ADDRESS_SPACE {
            return Err(Invalid::new(key, "its collectives add up to more than 64 PiB", "use a smaller workload"));
        }

        if tuning.platform.software.charges_steps() {
            let free = plans.values().filter(|(_, plan)| plan.is_free());
            let names = BTreeSet::from_iter(
                free.map(|(_, plan)| if plan.in_network { "in_network" } else { plan.framing.name() }),
            );
            warnings.extend(names.into_iter().map(|name| {
                format!(
                    "some collectives pay none of the costs in [software], since theirs are `software.{name}_step` and \
                     `software.{name}_rate`; set one, or choose another algorithm or framing"
                )
            }));
        }
        let in_network = plans.values().any(|(_, plan)| plan.in_network);
        let (engine, wire, records) = (tuning.engine, tuning.platform.wire, Mutex::default());
        let shared = Arc::new(Shared { ranks: graph.ranks, sites, inbound, wholes, engine, wire, records });
        let info = WorkloadInfo {
            payload: Some(Bytes(payload)),
            user_bytes: Some(user),
            operation_size: Bytes(256),
            extent,
            engines: vec![engine],
            synchronisation: &["flag"],
            groups: in_network.then(|| Arc::clone(&shared) as _),
            plans: Some(plans.values().map(|(_, plan)| plan.signature()).collect()),
            ..info
        };
        Ok(Self { shared, info, pairs: OnceLock::new() })
    }
}

fn check_room(plan: &Plan, wire: bool) -> Result<(), Invalid> {
    let Layout { members, lanes, width, longest, .. } = plan.layout;
    let on_their_way: u128 = [lanes, width, longest].map(u128::from).iter().product();
    let values =
        u128::from(members) * (u128::from(plan.schedule.buffers(0).end) + on_their_way) * u128::from(plan.block);
    if wire && values > MAX_VALUES.into() {
        let (name, size) = (plan.layout.collective.with_article(), Bytes(plan.size));
        let cause = format!("`wire` keeps real values, and those of {name} of {size} would take more than 4 GiB");
        return Err(Invalid::new("fidelity", cause, "choose \"flit\", which gives the same times, or \"flow\""));
    }
    Ok(())
}

impl Shared {
    /// The call that stands for all the parts of a collective. A call that is not a part stands for itself.
    pub fn whole_of(&self, call: u32) -> u32 {
        self.wholes.get(&call).map_or(call, |whole| whole.first_part)
    }

    /// The collective and the size that a call is reported as. Of the parts of a collective, only the first is.
    pub fn reported_as(&self, call: u32) -> Option<(Collective, u64)> {
        let plan = &self.sites[call as usize].as_ref()?.plan;
        match self.wholes.get(&call) {
            Some(whole) => (whole.first_part == call).then_some((Collective::AllToAll, whole.size)),
            None => Some((plan.layout.collective, plan.size)),
        }
    }

    /// The call that one of a rank's addresses belongs to.
    pub fn call_at(&self, rank: EndpointId, address: u64) -> Option<u32> {
        let calls = self.inbound.get(usize::from(rank))?;
        Some(calls[calls.partition_point(|&(base, _)| base <= address).checked_sub(1)?].1)
    }
}

impl Groups for Shared {
    fn at(&self, source: EndpointId, address: u64) -> (&[EndpointId], Reduction) {
        let site = self.call_at(source, address).and_then(|call| self.sites[call as usize].as_ref());
        site.map(|site| (&*site.members, site.plan.reduction)).unwrap_or_default()
    }
}

impl Workload for Replay {
    fn info(&self) -> WorkloadInfo {
        self.info.clone()
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        (0..self.shared.ranks.len() as EndpointId)
            .map(|rank| Box::new(Rank::new(Arc::clone(&self.shared), rank)) as _)
            .collect()
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        let find = || {
            let (mut pairs, mut seen) = (BTreeSet::new(), BTreeSet::new());
            for Site { plan, members, .. } in self.shared.sites.iter().flatten() {
                if seen.insert((Arc::as_ptr(plan), members.as_ptr())) {
                    plan.for_each_step(|member, step| {
                        let peers =
                            step.sends.iter().map(|send| send.peer).chain(step.loads.iter().map(|load| load.peer));
                        let peers =
                            peers.filter_map(|peer| if let Peer::Member(peer) = peer { Some(peer) } else { None });
                        pairs.extend(peers.map(|peer| (members[member as usize], members[peer as usize])));
                    });
                }
            }
            pairs
        };
        self.pairs.get_or_init(find).contains(&(from, to))
    }

    fn report(&self) -> Option<Report> {
        let records = std::mem::take(&mut *self.shared.records.lock().ok()?);
        let has_compute = self
            .shared
            .ranks
            .iter()
            .flat_map(|rank| &rank.tasks)
            .any(|task| matches!(task, Task::Compute(_) | Task::Host(_)));
        (records.len() == self.shared.ranks.len()).then(|| report::of(&self.shared, &records, has_compute))
    }
}
