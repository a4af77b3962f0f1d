//! A graph as a workload: a plan and addresses for each of its calls.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use super::rank::{Rank, Record};
use super::{Graph, Problem, Program, Report, Task, report};
use crate::support::Invalid;
use crate::transaction::{DataType, Driver, Engine, Groups, Id, Op, Operator, Reduction};
use crate::units::Bytes;
use crate::workload::collective::{Algorithm, Collective, Peer, Plan, Planner, Site};
use crate::workload::{ADDRESS_SPACE, Outline, Platform, Settings, UserBytes, Workload, bulk_engine};

/// At `wire`, the buffers of one collective over all its members.
const MOST_VALUES: u64 = 4 << 30;

pub struct Replay {
    shared: Arc<Shared>,
    outline: Outline,
    pairs: OnceLock<BTreeSet<(Id, Id)>>,
}

/// What every rank's driver reads, and where each leaves its times.
pub(super) struct Shared {
    pub ranks: Vec<Program>,
    /// By call, for those that move anything.
    pub sites: Vec<Option<Site>>,
    /// By rank: the first address of each call that can be written to, in order, with the call.
    pub inbound: Vec<Vec<(u64, u32)>>,
    pub engine: Engine,
    pub wire: bool,
    pub records: Mutex<BTreeMap<Id, Record>>,
}

/// The keys of `[workload]` that say how collectives are carried out.
pub struct Tuning<'a> {
    pub platform: &'a Platform<'a>,
    pub planner: Planner<'a>,
    pub algorithm: Algorithm,
    pub engine: Engine,
    /// For the graph's only kind of call, in place of any that the planner would make.
    pub given: Option<Arc<Plan>>,
    /// An algorithm that some collective lacks is refused, and not replaced.
    pub is_strict: bool,
}

impl<'a> Tuning<'a> {
    /// With `chooses`, the workload has no algorithm of its own.
    pub fn new(
        given: &Settings,
        used: &mut Settings,
        platform: &'a Platform,
        usual: DataType,
        chooses: bool,
    ) -> Result<Self, Invalid> {
        used.algorithm = chooses.then(|| given.algorithm.unwrap_or(Algorithm::Auto));
        let algorithm = used.algorithm.unwrap_or(Algorithm::Auto);
        if let (Algorithm::InNetwork, Err(why)) = (algorithm, &platform.in_network) {
            return Err(why.clone());
        }
        let can_pull = matches!(algorithm, Algorithm::Direct | Algorithm::OneShot | Algorithm::TwoShot);
        used.op = can_pull.then(|| given.op.unwrap_or(Op::Write));
        if !matches!(used.op, None | Some(Op::Read | Op::Write)) {
            return Err(Invalid::new(
                "workload.op",
                "a direct collective pushes or pulls",
                "choose \"write\" or \"read\"",
            ));
        }
        used.operator = platform.wire.then(|| given.operator.unwrap_or_default());
        let operator = used.operator.unwrap_or_default();
        if !matches!(operator, Operator::Add | Operator::Min | Operator::Max) {
            let cause = format!("a collective cannot reduce with {}", operator.name());
            return Err(Invalid::new("workload.operator", cause, "choose \"add\", \"min\" or \"max\""));
        }
        let reduction = Reduction { data_type: *used.data_type.insert(given.data_type.unwrap_or(usual)), operator };
        let planner = Planner {
            network: platform.network,
            software: platform.software,
            reduction,
            pulls: used.op == Some(Op::Read),
            is_linked: true,
        };
        let engine = bulk_engine(given, used, Engine::Cores)?;
        Ok(Self { platform, planner, algorithm, engine, given: None, is_strict: false })
    }

    /// `is_linked` says that every member has a route to every other.
    fn plan(
        &self,
        collective: Collective,
        members: usize,
        size: u64,
        is_linked: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<Plan>, Invalid> {
        if let Some(plan) = &self.given {
            return Ok(Arc::clone(plan));
        }
        let plan = |algorithm| Planner { is_linked, ..self.planner }.plan(collective, members as u32, size, algorithm);
        let algorithm = match self.algorithm {
            _ if collective == Collective::Send => Algorithm::Direct,
            Algorithm::Auto if !is_linked && !collective.is_point_to_point() => Algorithm::Ring,
            algorithm => algorithm,
        };
        if let Some(plan) = plan(algorithm) {
            return Ok(Arc::new(plan));
        }
        let (key, what) = match algorithm {
            Algorithm::Auto => ("software.algorithms", "none of them that this pod can run has"),
            _ => ("workload.algorithm", "it has no"),
        };
        if self.is_strict {
            return Err(Invalid::new(
                key,
                format!("{what} {}", collective.name()),
                "choose \"direct\", which has every collective",
            ));
        }
        let warning = format!("`{key}`: {what} {}, so those are direct", collective.name());
        warnings.extend(Some(warning).filter(|warning| !warnings.contains(warning)));
        Ok(Arc::new(plan(Algorithm::Direct).expect("every collective has a direct algorithm")))
    }
}

/// The members in an order in which each has a route to the next, if a short search finds one.
fn ring_order(members: &[Id], reaches: &dyn Fn(Id, Id) -> bool) -> Option<Vec<Id>> {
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
        outline: Outline,
        key: &'static str,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let order = graph.order().map_err(|(cause, remedy): Problem| Invalid::new(key, cause, remedy))?;
        let reaches = tuning.platform.reaches;
        let arrange = |members: &Arc<[Id]>| {
            let is_linked = members.iter().all(|&from| members.iter().all(|&to| reaches(from, to)));
            let ring = (!is_linked && tuning.given.is_none()).then(|| ring_order(members, reaches)).flatten();
            (ring.map_or_else(|| Arc::clone(members), Into::into), is_linked)
        };
        let groups: Vec<(Arc<[Id]>, bool)> = graph.groups.iter().map(|group| arrange(&group.members)).collect();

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

        let in_network = plans.values().any(|(_, plan)| plan.in_network);
        let (engine, wire, records) = (tuning.engine, tuning.platform.wire, Mutex::default());
        let shared = Arc::new(Shared { ranks: graph.ranks, sites, inbound, engine, wire, records });
        let outline = Outline {
            payload: Some(Bytes(payload)),
            user_bytes: Some(user),
            operation_size: Bytes(256),
            extent,
            engines: vec![engine],
            synchronisation: &["flag"],
            groups: in_network.then(|| Arc::clone(&shared) as _),
            plans: Some(plans.values().map(|(_, plan)| plan.signature()).collect()),
            ..outline
        };
        Ok(Self { shared, outline, pairs: OnceLock::new() })
    }
}

fn check_room(plan: &Plan, wire: bool) -> Result<(), Invalid> {
    let values = u128::from(plan.layout.members) * u128::from(plan.schedule.buffers(0).end) * u128::from(plan.block);
    if wire && values > MOST_VALUES.into() {
        let (name, size) = (plan.layout.collective.with_article(), Bytes(plan.size));
        let cause = format!("`wire` keeps real values, and those of {name} of {size} would take more than 4 GiB");
        return Err(Invalid::new("fidelity", cause, "choose \"flit\", which gives the same times, or \"flow\""));
    }
    Ok(())
}

impl Shared {
    /// The call that one of a rank's addresses belongs to.
    pub fn call_at(&self, rank: Id, address: u64) -> Option<u32> {
        let calls = self.inbound.get(usize::from(rank))?;
        Some(calls[calls.partition_point(|&(base, _)| base <= address).checked_sub(1)?].1)
    }
}

impl Groups for Shared {
    fn at(&self, source: Id, address: u64) -> (&[Id], Reduction) {
        let site = self.call_at(source, address).and_then(|call| self.sites[call as usize].as_ref());
        site.map(|site| (&*site.members, site.plan.reduction)).unwrap_or_default()
    }
}

impl Workload for Replay {
    fn outline(&self) -> Outline {
        self.outline.clone()
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        (0..self.shared.ranks.len() as Id)
            .map(|rank| Box::new(Rank::new(Arc::clone(&self.shared), rank)) as _)
            .collect()
    }

    fn talks(&self, from: Id, to: Id) -> bool {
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
