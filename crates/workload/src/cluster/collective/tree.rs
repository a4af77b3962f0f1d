//! The algorithms in which chunks follow one another along a tree or a chain.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, Split, Stage, Traffic};

use super::chunks::Chunks;
use super::double_tree;
use super::groups::Groups;
use super::layout::Layout;
use super::planner::{CallPlan, CallPlanner};
use super::steps::in_software;
use crate::collective::MAX_NVLS_HEADS;
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::software::{Framing, picos_per_byte};

/// The longest way that a chunk takes.
struct Path {
    pod_hops: u32,
    network_hops: u32,
}

/// Returns how often the busiest pod of a double tree sends the data. With two pods, each has only one neighbour.
fn sends_in_trees(groups: &Groups) -> f64 {
    if groups.pods > 2 { 2.0 } else { 1.0 }
}

impl CallPlanner<'_, '_> {
    /// Plans the double tree, in which the members of each pod form a chain. Returns `None` if the collective has none.
    pub(super) fn double_tree(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        framing: Framing,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        if call.collective != Collective::AllReduce {
            return Ok(None);
        }
        let path = Path { pod_hops: 2 * (groups.max_in_pod() - 1), network_hops: 2 * double_tree::depth(groups.pods) };
        let stages = self.pipeline(groups, Layout::Trees, path, call.size as f64, framing)?;
        Ok(Some(self.plan_of(groups, Algorithm::Tree.name(), framing, stages)))
    }

    /// Plans the ring of a collective that has a root, which is a chain through all the members.
    pub(super) fn chain(
        &mut self,
        groups: &mut Groups,
        call: CallSpec,
        framing: Framing,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        if !matches!(call.collective, Collective::Broadcast | Collective::Reduce) {
            return Ok(None);
        }
        let path = Path { pod_hops: groups.members - groups.pods, network_hops: groups.pods - 1 };
        let stages = self.pipeline(groups, Layout::Chain, path, call.size as f64, framing)?;
        Ok(Some(self.plan_of(groups, Algorithm::Ring.name(), framing, stages)))
    }

    /// Returns the stages in which `size` bytes flow through a layout. The first chunk takes the whole path, and the
    /// others follow it at the rate of the slowest part.
    fn pipeline(
        &mut self,
        groups: &mut Groups,
        layout: Layout,
        path: Path,
        size: f64,
        framing: Framing,
    ) -> Result<Vec<Stage>, Diagnostic> {
        let pattern = self.pattern(groups, layout)?;
        let costs = self.step_costs(groups, pattern, framing)?;
        let chunks = Chunks::of(groups, size, path.pod_hops + path.network_hops, framing, self.software());
        let chunk = chunks.bytes;
        let round = chunks.round();
        let rest = self.model.traffic(pattern, size - round, self.messages(framing, chunk))?;
        // In a tree, each chunk passes through a member on its way up and again on its way down.
        let (passes, sends) = if layout == Layout::Trees { (2.0, sends_in_trees(groups)) } else { (1.0, 1.0) };

        // With flags among the data, lines are passed on within a pod as they come. The proxy waits for a whole chunk.
        let held = match framing {
            Framing::Ll => 0.0,
            Framing::Ll128 => chunk.min(framing.min_thread_block_bytes() as f64),
            Framing::Simple | Framing::Auto => chunk,
        };
        let patterns = self.model.links.patterns();
        let on_pod_links = Traffic { units: held * chunks.channels / passes, network_cost: 0.0, ..rest }.time(patterns);
        let pod_hop =
            in_software(costs.sync) + in_software(held * costs.byte_time).or_longer(on_pod_links) + costs.within_pod;
        let on_network = Traffic { units: round / passes, pod_cost: 0.0, ..rest }.time(patterns);
        let on_network = on_network.or_longer(in_software(round * costs.proxy_byte_time));
        let network_hop = in_software(costs.sync + chunk * costs.byte_time) + costs.between_pods + on_network;
        let whole_path = pod_hop * f64::from(path.pod_hops) + network_hop * f64::from(path.network_hops);

        let share = rest.units / f64::from(self.software().thread_blocks());
        let syncs = if framing == Framing::Simple { share / chunk } else { 0.0 };
        let in_thread_blocks = syncs * costs.sync + passes * share * costs.byte_time;
        let pace = in_software(in_thread_blocks.max(sends * rest.units * costs.proxy_byte_time));
        let first_round =
            Stage { pace: whole_path, traffic: vec![Traffic { units: round, ..rest }], ..Stage::default() };
        Ok(vec![first_round, Stage { pace, traffic: vec![rest], ..Stage::default() }])
    }

    /// Returns the number of members of each pod that load-reduce in NVLS-tree, if these groups can run it.
    pub(super) fn nvls_heads(&self, groups: &Groups, call: CallSpec) -> Option<u32> {
        let can_run = call.collective == Collective::AllReduce && groups.min_in_pod > 1;
        (can_run && self.model.pod.platform.in_network.is_ok()).then(|| groups.min_in_pod.min(MAX_NVLS_HEADS))
    }

    /// Plans NVLS-tree. Each head load-reduces its share in the pod's switches, joins a double tree with the same head
    /// of the other pods, and multicasts the result.
    pub(super) fn nvls_tree(&mut self, groups: &mut Groups, call: CallSpec) -> Result<Option<CallPlan>, Diagnostic> {
        let Some(heads) = self.nvls_heads(groups, call) else { return Ok(None) };
        let local = [groups.in_fullest_pod.clone()];
        let Some(mut plan) = self.simulate_in_pod(groups, &local, call, Algorithm::InNetwork)? else { return Ok(None) };
        let framing = Framing::Simple;
        let pattern = self.pattern(groups, Layout::TreesBetweenPods)?;
        let costs = self.step_costs(groups, pattern, framing)?;
        let size = call.size as f64;
        let chunks = Chunks::of_nvls_tree(groups, size, heads);
        let chunk = chunks.bytes;
        let traffic = self.model.traffic(pattern, size, self.messages(framing, chunk))?;

        let sends = sends_in_trees(groups);
        let on_network = Traffic { units: chunks.round() / sends, ..traffic }.time(self.model.links.patterns());
        let hop = in_software(costs.sync + chunk * costs.byte_time) + costs.between_pods + on_network;
        // Beside its work in the pod, a head copies all that it sends to other pods and receives from them.
        let software = self.software();
        let copied = 2.0 * sends * size / chunks.channels;
        let stage = &mut plan.stages[0];
        stage.delay = hop * f64::from(2 * double_tree::depth(groups.pods));
        stage.pace += Split::of(Cause::Software, copied * picos_per_byte(software.copy_rate.or(software.simple_rate)));
        stage.traffic.push(traffic);
        plan.method = self.plan_of(groups, "nvls-tree", framing, Vec::new()).method;
        Ok(Some(plan))
    }
}
