//! What one step of an algorithm costs in software and in latency, within a pod and between pods.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, PatternId, Split};

use super::groups::Groups;
use super::layout::MAX_NCCL_NICS;
use super::planner::CallPlanner;
use crate::software::{Framing, picos, picos_per_byte};

/// The costs of the steps of one call. All times are in picoseconds.
pub struct StepCosts {
    /// The time for which a thread block waits for a message and posts the next.
    pub sync: f64,
    /// The time that one thread block takes for a byte.
    pub byte_time: f64,
    /// The number of NICs that the members of one pod use.
    pub nics: f64,
    /// The time from when a short message is sent within a pod until its receiver knows.
    pub within_pod: Split,
    /// The same time between pods, with the work of the proxies.
    pub between_pods: Split,
    /// The time that the proxies of one pod take for a byte.
    pub proxy_byte_time: f64,
}

pub fn in_software(time: f64) -> Split {
    Split::of(Cause::Software, time)
}

impl CallPlanner<'_, '_> {
    /// Returns the costs of the steps that have this framing and whose traffic is `pattern`.
    pub(super) fn step_costs(
        &mut self,
        groups: &Groups,
        pattern: PatternId,
        framing: Framing,
    ) -> Result<StepCosts, Diagnostic> {
        let software = self.software();
        let pattern = self.model.links.pattern(pattern);
        let mut costs = StepCosts {
            sync: picos(software.step_time(framing)),
            byte_time: picos_per_byte(software.rate(framing)),
            nics: f64::from(groups.min_nics.max(1)),
            within_pod: Split::default(),
            between_pods: Split::default(),
            proxy_byte_time: 0.0,
        };
        if software.is_nccl() {
            costs.nics = costs.nics.min(MAX_NCCL_NICS as f64);
        }
        if pattern.switches > 0 {
            let latency = Split::of(Cause::NetworkLatency, self.model.links.network.latency(pattern.switches));
            costs.between_pods = latency + in_software(picos(software.proxy_time(framing)));
            if framing == Framing::Ll {
                costs.proxy_byte_time = picos_per_byte(software.proxy_ll_rate) / costs.nics;
            }
        }
        if pattern.pod_hops > 0 {
            let latency = self.model.pod.hop(self.choices.engine, framing)?.latency;
            costs.within_pod = Split::of(Cause::PodLatency, f64::from(pattern.pod_hops) * latency);
            if groups.pods > 1 {
                costs.within_pod += in_software(picos(software.proxy_local_step));
            }
        }
        Ok(costs)
    }
}
