//! Chooses the algorithm and the framing of a call on a cluster.

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::{DataType, EndpointId};

use super::groups::Groups;
use super::layout::MAX_NCCL_NICS;
use super::nccl::Tuner;
use super::planner::{CallPlan, CallPlanner};
use super::steps::in_software;
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::software::{Framing, PROXY_SIMPLE_STEP};

/// The algorithms that `auto` chooses among by default. Of two that are about as fast, the earlier one is taken.
const DEFAULT_ALGORITHMS: [Algorithm; 5] =
    [Algorithm::Ring, Algorithm::Tree, Algorithm::Direct, Algorithm::Hierarchical, Algorithm::InNetwork];
/// A plan replaces an earlier one only if its time is below this share of that one's.
const IMPROVEMENT_THRESHOLD: f64 = 0.99;
/// NCCL's choice stands if it takes at most so many times as long as the fastest ring or tree. The measured runs of
/// NCCL show choices that are nearly this poor.
const MAX_SLOWDOWN: f64 = 2.0;
/// With the Simple framing, each member of a tree or a chain holds a whole chunk before it passes it on. NCCL's
/// estimate leaves that time out, which matters little in a server of 8 and much in a rack of 72. Such a choice has
/// this limit.
const MAX_SLOWDOWN_WITH_HELD_CHUNKS: f64 = 1.25;

impl CallPlanner<'_, '_> {
    /// Plans a call of some groups, with its launch. An all-to-all whose members' inputs differ has their sizes.
    pub fn plan_call(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        uneven_inputs: Option<&[u64]>,
    ) -> Result<CallPlan, Diagnostic> {
        let mut plan = match uneven_inputs {
            Some(inputs) => self.uneven_all_to_all(groups, call, inputs)?,
            None => self.plan(groups, call, true)?,
        };
        plan.stages[0].delay += in_software(plan.launch);
        self.model.pod.uses_in_network |= plan.uses_in_network;
        self.warn_of_free_proxies(groups);
        Ok(plan)
    }

    /// Plans one phase of a hierarchical collective.
    pub(super) fn plan_on_one_level(&mut self, groups: &mut Groups, call: CallSpec) -> Result<CallPlan, Diagnostic> {
        self.plan(groups, call, false)
    }

    fn plan(&mut self, groups: &mut Groups, call: CallSpec, may_have_levels: bool) -> Result<CallPlan, Diagnostic> {
        let algorithm = if call.collective == Collective::Send { Algorithm::Direct } else { self.choices.algorithm };
        let goes_by_dimensions = algorithm == Algorithm::Hierarchical && self.choices.hierarchy.dimensions.is_some();
        if goes_by_dimensions && let Some(plan) = self.hierarchical(groups, call)? {
            return Ok(plan);
        }
        if groups.pods == 1 {
            let local = groups.in_busiest_pod(self.model.links.network);
            if let Some(plan) = self.simulate_in_pod(groups, &local, call, algorithm)? {
                return Ok(plan);
            }
        }
        if let Some((schedule, framing)) = &self.choices.fixed_schedule {
            return self.written_schedule(groups, call, &**schedule, *framing);
        }

        let listed = self.software().algorithms.as_deref();
        let mut algorithms = match algorithm {
            // A library that lists its algorithms still has sends and receives.
            Algorithm::Auto if call.collective.is_point_to_point() && listed.is_some() => vec![Algorithm::Direct],
            Algorithm::Auto => listed.unwrap_or(&DEFAULT_ALGORITHMS).to_vec(),
            _ => vec![algorithm],
        };
        algorithms.retain(|&algorithm| may_have_levels || algorithm != Algorithm::Hierarchical);
        if let Some(plan) = self.best_plan(groups, call, &algorithms)? {
            return Ok(plan);
        }
        let place = if goes_by_dimensions {
            "these ranks, with the grid of `workload.dimensions`"
        } else {
            "ranks that are in several pods or need forwarding"
        };
        self.choices.note_fallback(call.collective, place, &mut self.model.pod.notes)?;
        Ok(self.best_plan(groups, call, &[Algorithm::Direct])?.expect("every collective has a direct algorithm"))
    }

    /// Returns the plan that the library picks among some algorithms, unless the call has none of them.
    fn best_plan(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        algorithms: &[Algorithm],
    ) -> Result<Option<CallPlan>, Diagnostic> {
        let software = self.software();
        let allowed = software.framing.unwrap_or(Framing::Simple);
        if software.is_nccl() && groups.pods > 1 {
            if call.collective.is_point_to_point() && algorithms == [Algorithm::Direct] {
                return match self.on_rails(groups, call, allowed)? {
                    Some(plan) => Ok(Some(plan)),
                    None => self.in_rounds(groups, call, Algorithm::OneShot, allowed),
                };
            }
            let is_nccls =
                |algorithm: &Algorithm| matches!(algorithm, Algorithm::Ring | Algorithm::Tree | Algorithm::InNetwork);
            if algorithms.iter().all(is_nccls) && !call.collective.is_point_to_point() {
                let tuner = self.tuner(groups, call, algorithms.len() > 1);
                let ranking = tuner.ranking(algorithms, allowed);
                if !ranking.is_empty() {
                    return self.tuned_plan(groups, call, &ranking, 1e6 * tuner.min_time());
                }
            }
        }
        let framings: &[Framing] = match allowed {
            Framing::Auto if call.collective.is_point_to_point() => &[Framing::Simple, Framing::Ll],
            Framing::Auto => &[Framing::Simple, Framing::Ll128, Framing::Ll],
            given => &[given],
        };
        let mut plans = Vec::new();
        for &algorithm in algorithms {
            plans.extend(self.plans_of(groups, call, algorithm, framings)?);
        }
        Ok(self.fastest(plans))
    }

    /// Returns the plan of the first choice in NCCL's `ranking`, unless a ring or a tree among the others is far
    /// faster. A vendor or an operator would correct so poor a choice, and it would otherwise decide how systems
    /// compare. No plan can take less than `min_time`.
    fn tuned_plan(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        ranking: &[(Algorithm, Framing)],
        min_time: f64,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        let (algorithm, framing) = ranking[0];
        let Some(first) = self.plans_of(groups, call, algorithm, &[framing])?.pop() else { return Ok(None) };
        let is_pipelined = match call.collective {
            Collective::AllReduce => algorithm == Algorithm::Tree,
            collective => matches!(collective, Collective::Broadcast | Collective::Reduce),
        };
        let holds_chunks = is_pipelined && framing == Framing::Simple;
        let max_slowdown = if holds_chunks { MAX_SLOWDOWN_WITH_HELD_CHUNKS } else { MAX_SLOWDOWN };
        if self.time_of(&first) <= max_slowdown * min_time {
            return Ok(Some(first));
        }

        let mut others = Vec::new();
        for &(algorithm, framing) in ranking[1..].iter().filter(|(algorithm, _)| *algorithm != Algorithm::InNetwork) {
            others.extend(self.plans_of(groups, call, algorithm, &[framing])?.pop());
        }
        let is_far_faster = |other: &CallPlan| max_slowdown * self.time_of(other) < self.time_of(&first);
        let Some(faster) = self.fastest(others).filter(is_far_faster) else { return Ok(Some(first)) };
        let assumption = format!(
            "NCCL's estimate would give some {} calls a far slower algorithm, and its choice is taken to be corrected",
            call.collective.name()
        );
        if !self.model.pod.notes.assumptions().contains(&assumption) {
            self.model.pod.notes.assume(assumption);
        }
        Ok(Some(faster))
    }

    /// Lists the plans of one algorithm with some framings. There are none if the call lacks that algorithm.
    fn plans_of(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        algorithm: Algorithm,
        framings: &[Framing],
    ) -> Result<Vec<CallPlan>, Diagnostic> {
        let is_all_to_all = call.collective == Collective::AllToAll;
        let is_by_rails = is_all_to_all && self.choices.hierarchy.is_left_to_planner();
        let mut plans = Vec::new();
        match algorithm {
            Algorithm::InNetwork if groups.pods > 1 => plans.push(self.nvls_tree(groups, call)?),
            Algorithm::Hierarchical if !is_by_rails || !groups.is_on_rails || groups.min_in_pod == 1 => {
                plans.push(self.hierarchical(groups, call)?);
            }
            _ => {
                for &framing in framings {
                    match algorithm {
                        Algorithm::Hierarchical => plans.push(self.on_rails(groups, call, framing)?),
                        // A pairwise all-to-all is never faster than a direct one, so it runs only if it is asked for.
                        Algorithm::Ring if is_all_to_all && self.choices.algorithm == Algorithm::Ring => {
                            plans.push(self.pairwise(groups, call, framing)?);
                        }
                        Algorithm::Ring => {
                            plans.extend([self.ring(groups, call, framing)?, self.chain(groups, call, framing)?])
                        }
                        Algorithm::Tree => plans.push(self.double_tree(groups, call, framing)?),
                        _ => {}
                    }
                    let in_rounds: &[Algorithm] = if algorithm == Algorithm::Direct {
                        &[Algorithm::OneShot, Algorithm::TwoShot]
                    } else {
                        &[algorithm]
                    };
                    for &algorithm in in_rounds {
                        plans.push(self.in_rounds(groups, call, algorithm, framing)?);
                    }
                }
            }
        }
        Ok(plans.into_iter().flatten().collect())
    }

    /// Returns the plan that takes the least time if nothing else runs.
    pub(super) fn fastest(&self, plans: Vec<CallPlan>) -> Option<CallPlan> {
        let time = |plan: &CallPlan| self.time_of(plan);
        plans
            .into_iter()
            .reduce(|best, plan| if time(&plan) < IMPROVEMENT_THRESHOLD * time(&best) { plan } else { best })
    }

    fn time_of(&self, plan: &CallPlan) -> f64 {
        plan.launch + self.time_alone(&plan.stages).total()
    }

    /// Describes a call to NCCL's estimate. Unless it `has_choice`, it takes NVLS-tree even where it would avoid that.
    fn tuner(&self, groups: &Groups, call: CallSpec, has_choice: bool) -> Tuner {
        let members = Vec::from_iter(groups.in_fullest_pod.iter().map(|&member| member as EndpointId));
        let avoids_nvls = groups.min_in_pod <= 2 || self.choices.reduction.data_type == DataType::Int8;
        Tuner {
            collective: call.collective,
            size: call.size.max(1) as f64,
            architecture: self.software().architecture.unwrap_or_default(),
            members: groups.members.into(),
            pods: groups.pods,
            nic_rate: self.model.links.network.nic_rate.0 as f64 / 8e9,
            nics: f64::from(groups.min_nics).min(MAX_NCCL_NICS as f64),
            link_rate: 1e3 * self.model.pod.platform.links.geometry.of_group(&members).member_rate(),
            nvls_heads: self.nvls_heads(groups, call).filter(|_| !(has_choice && avoids_nvls)),
        }
    }

    /// Warns if software has costs within a pod, but none for crossing the network.
    fn warn_of_free_proxies(&mut self, groups: &Groups) {
        let software = self.software();
        let has_proxy_costs = software.clone().proxy_times().iter().any(|time| time.is_some());
        if groups.pods > 1 && software.is_nccl() && software.charges_steps() && !has_proxy_costs {
            let notes = &mut self.model.pod.notes;
            let warning = format!(
                "[software] has no cost for crossing the network, so small calls between pods are too fast; set `{}` \
                 and the keys beside it, as the built-in profiles do",
                notes.name(&PROXY_SIMPLE_STEP)
            );
            if !notes.warnings().contains(&warning) {
                notes.warn(warning);
            }
        }
    }
}
