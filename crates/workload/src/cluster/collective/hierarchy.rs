//! Hierarchical collectives, which run the other algorithms along one dimension after another.

use std::collections::BTreeSet;
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Rank, Split, Stage, Traffic};

use super::groups::{Groups, Level};
use super::planner::{CallPlan, CallPlanner};
use crate::collective::{CollectiveChoices, KIB};
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::keys::Phases;
use crate::report::CallMethod;

/// The numbers of slices that the planner chooses among.
const SLICE_COUNTS: [u32; 4] = [1, 4, 16, 64];
/// The planner tries no slice in which a member of the first dimension has a smaller share than this.
const MIN_SLICE_SHARE: u64 = 64 * KIB;

/// One collective that all the groups along one dimension run.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// The place of the dimension among those that have several members.
    pub level: usize,
    pub collective: Collective,
    /// The size of the whole collective is this many times that of the phase.
    pub divisor: u32,
}

/// Lists the phases of a collective over levels of these sizes, if it has a hierarchical algorithm.
pub fn phases(collective: Collective, sizes: &[u32], style: Phases) -> Option<Vec<Phase>> {
    use Collective::*;
    let levels = 0..sizes.len();
    let last = sizes.len() - 1;
    let shrunk = |collective| move |level| Phase { level, collective, divisor: sizes[..level].iter().product() };
    Some(match collective {
        AllReduce if style == Phases::Scattered => {
            let upward = (0..last).map(shrunk(ReduceScatter));
            upward.chain([shrunk(AllReduce)(last)]).chain((0..last).rev().map(shrunk(AllGather))).collect()
        }
        ReduceScatter => levels.map(shrunk(ReduceScatter)).collect(),
        AllGather => levels.rev().map(shrunk(AllGather)).collect(),
        AllReduce | AllToAll | Barrier => levels.map(|level| Phase { level, collective, divisor: 1 }).collect(),
        _ => return None,
    })
}

/// Divides the members of a group into the groups along a level. `stride` is the product of the sizes of the earlier
/// levels.
pub fn along_level(members: &[Rank], stride: usize, size: usize) -> impl Iterator<Item = Arc<[Rank]>> {
    let in_run = move |run: &[Rank]| {
        Vec::from_iter((0..stride).map(|first| run[first..].iter().step_by(stride).copied().collect()))
    };
    members.chunks(stride * size).flat_map(in_run)
}

impl CallPlanner<'_, '_> {
    /// Returns `None` if the collective has no such algorithm, or if the members do not form a grid.
    pub(super) fn hierarchical(&mut self, groups: &mut Groups, call: CallSpec) -> Result<Option<CallPlan>, Diagnostic> {
        let mut levels = groups.levels.take().unwrap_or_else(|| self.levels_of(groups));
        let plan = self.plan_levels(groups.members, &mut levels, call);
        groups.levels = Some(levels);
        plan
    }

    /// Lists the dimensions in which a group has several members. The list is empty if the members do not form a grid.
    fn levels_of(&self, groups: &Groups) -> Vec<Level> {
        let mut sizes = vec![groups.max_in_pod(), groups.pods];
        if let Some(dimensions) = &self.choices.hierarchy.dimensions {
            sizes.clear();
            let mut stride = 1;
            for size in dimensions {
                sizes.push(BTreeSet::from_iter(groups.all[0].iter().map(|rank| rank / stride % size)).len() as u32);
                stride *= size;
            }
        }
        if sizes.iter().product::<u32>() != groups.members {
            return Vec::new();
        }
        let mut levels = Vec::new();
        let mut stride = 1;
        for (dimension, size) in sizes.into_iter().map(|size| size as usize).enumerate().filter(|&(_, size)| size > 1) {
            let along = groups.all.iter().flat_map(|members| along_level(members, stride, size));
            levels.push(Level { dimension, groups: Groups::new(along.collect(), self.model.links.network) });
            stride *= size;
        }
        levels
    }

    fn plan_levels(
        &mut self,
        members: u32,
        levels: &mut [Level],
        call: CallSpec,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        let sizes = Vec::from_iter(levels.iter().map(|level| level.groups.members));
        let hierarchy = &self.choices.hierarchy;
        let Some(phases) = sizes.first().and_then(|_| phases(call.collective, &sizes, hierarchy.phases)) else {
            return Ok(None);
        };
        if let [only] = levels {
            return self.plan_phase(only, call).map(Some);
        }
        let is_worth_trying = |&count: &u32| count == 1 || call.size / u64::from(count * sizes[0]) >= MIN_SLICE_SHARE;
        let counts = hierarchy
            .slices
            .map_or_else(|| SLICE_COUNTS.into_iter().filter(is_worth_trying).collect(), |count| vec![count]);
        let mut plans = Vec::new();
        for slices in counts {
            let mut plan = self.plan_slices(levels, &phases, call.size, slices)?;
            plan.method =
                CallMethod { ranks: members, algorithm: Algorithm::Hierarchical.name(), slices, ..plan.method };
            plans.push(plan);
        }
        Ok(self.fastest(plans))
    }

    /// Plans the phases for so many slices. The first slice passes through all of them, and each further one takes as
    /// long as the level that has the most to do for it.
    fn plan_slices(
        &mut self,
        levels: &mut [Level],
        phases: &[Phase],
        size: u64,
        slices: u32,
    ) -> Result<CallPlan, Diagnostic> {
        let mut level_times = vec![Split::default(); levels.len()];
        let mut whole: Option<CallPlan> = None;
        for &Phase { level, collective, divisor } in phases {
            let size = size.div_ceil(u64::from(divisor) * u64::from(slices));
            let plan = self.plan_phase(&mut levels[level], CallSpec { collective, size })?;
            level_times[level] += self.time_alone(&plan.stages);
            match &mut whole {
                Some(whole) => {
                    whole.stages.extend(plan.stages);
                    whole.uses_in_network |= plan.uses_in_network;
                }
                None => whole = Some(plan),
            }
        }
        let mut whole = whole.expect("a hierarchy has phases");
        if slices > 1 {
            let further_slices = f64::from(slices - 1);
            let of_first_slice = whole.stages.iter().flat_map(|stage| &stage.traffic);
            let traffic =
                of_first_slice.map(|first| Traffic { units: further_slices * first.units, ..*first }).collect();
            let pace = level_times.into_iter().fold(Split::default(), Split::or_longer) * further_slices;
            whole.stages.push(Stage { delay: Split::default(), pace, traffic });
        }
        Ok(whole)
    }

    fn plan_phase(&mut self, level: &mut Level, call: CallSpec) -> Result<CallPlan, Diagnostic> {
        let algorithms = self.choices.hierarchy.algorithms.as_ref();
        let algorithm = algorithms.map_or(Algorithm::Auto, |algorithms| algorithms[level.dimension]);
        let choices = &CollectiveChoices { algorithm, refuses_fallback: false, ..self.choices.clone() };
        CallPlanner { model: self.model, choices }.plan_on_one_level(&mut level.groups, call)
    }
}
