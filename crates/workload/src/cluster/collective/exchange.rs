//! The all-to-alls that the expert kernels carry out.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{PatternId, Rank};

use super::groups::Groups;
use super::layout::Layout;
use super::planner::{CallPlan, CallPlanner};
use crate::cluster::exchange::TokenTraffic;
use crate::cluster::links::ClusterLinks;
use crate::graph::CallSpec;
use crate::keys::OncePer;
use crate::software::Framing;
use crate::token_exchange::{Direction, ExpertGroup, ExpertKernel};

impl CallPlanner<'_, '_> {
    /// Plans a dispatch or a combine of some groups. All the calls of those groups must have the same kernel.
    pub fn plan_exchange(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        kernel: &ExpertKernel,
    ) -> Result<CallPlan, Diagnostic> {
        let group = ExpertGroup { ranks: groups.members, pods: groups.pods };
        let is_relayed = kernel.once_per == OncePer::Pod && groups.pods > 1;
        let pattern =
            if is_relayed { self.relayed_pattern(groups, kernel)? } else { self.pattern(groups, Layout::AllPairs)? };
        let units = call.size as f64 / f64::from(group.ranks);
        let traffic = TokenTraffic { pattern, units, messages: self.messages(Framing::Simple, units) };
        let mut stage = self.model.exchange_stage(kernel, group, traffic, kernel.times_of_call(group, call.size))?;
        self.model.charge_many_peers(&mut stage, groups.max_in_pod(), self.choices.engine)?;
        Ok(self.plan_of(groups, kernel.direction.name(), Framing::Simple, vec![stage]))
    }

    fn relayed_pattern(&mut self, groups: &mut Groups, kernel: &ExpertKernel) -> Result<PatternId, Diagnostic> {
        if let Some(pattern) = groups.relayed_pattern {
            return Ok(pattern);
        }
        let ranks = f64::from(groups.members);
        let to_each_rank = kernel.copies(groups.members) / ranks;
        let to_pod = Vec::from_iter((1..=groups.members.min(self.model.links.network.pod_size)).map(|in_pod| {
            let pods_of_this_size = ranks / f64::from(in_pod);
            let reached = kernel.routing.mean_destinations(pods_of_this_size) / pods_of_this_size;
            reached / to_each_rank
        }));
        for members in &groups.all {
            add_relayed(members, &to_pod, groups.is_on_rails, kernel.direction, &mut self.model.links);
        }
        let pattern = self.model.links.finish_pattern()?;
        groups.relayed_pattern = Some(pattern);
        Ok(pattern)
    }
}

/// Adds an exchange that delivers one byte from each member to each, through a relay in the target's pod. A member
/// sends `to_pod[n - 1]` bytes to a pod that has `n` members.
///
/// On rails, the relay is the member that has the sender's place. Otherwise a pod's members share that work evenly.
fn add_relayed(members: &[Rank], to_pod: &[f64], is_on_rails: bool, direction: Direction, links: &mut ClusterLinks) {
    let pods = links.network.by_pod(members);
    for in_pod in &pods {
        links.add_relayed_pod_exchange(in_pod, members.len() as f64 / in_pod.len() as f64);
    }
    if is_on_rails {
        let in_each_pod = pods[0].len();
        for place in 0..in_each_pod {
            let on_rail = Vec::from_iter(pods.iter().map(|in_pod| in_pod[place]));
            links.add_network_exchange(&on_rail, |_| to_pod[in_each_pod - 1], |_| 1.0);
        }
        return;
    }
    let mut to_relay = Vec::new();
    for in_pod in &pods {
        to_relay.extend(in_pod.iter().map(|_| to_pod[in_pod.len() - 1] / in_pod.len() as f64));
    }
    match direction {
        Direction::Dispatch => links.add_network_exchange(members, |_| 1.0, |place| to_relay[place]),
        Direction::Combine => links.add_network_exchange(members, |place| to_relay[place], |_| 1.0),
    }
}
