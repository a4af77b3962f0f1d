//! What every algorithm has to hand while it works out the stages of a call.

use flitwise_base::config::Diagnostic;
use flitwise_cluster::{Cause, PatternId, Split, Stage, Traffic};

use super::groups::Groups;
use super::layout::{Layout, Library};
use crate::cluster::model::{ClusterModel, Messages};
use crate::cluster::pod::TimedCall;
use crate::collective::CollectiveChoices;
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::CallSpec;
use crate::report::CallMethod;
use crate::software::{Framing, Software, picos};

/// Software works while the links move its data, so the links limit a call only if they are busy for this share of it.
const SATURATED: f64 = 0.8;

/// Plans the calls of one workload. Each algorithm adds its methods in a file of its own.
pub struct CallPlanner<'m, 'a> {
    pub model: &'m mut ClusterModel<'a>,
    pub choices: &'m CollectiveChoices,
}

/// How a class of groups carries out a call.
pub struct CallPlan {
    pub stages: Vec<Stage>,
    pub method: CallMethod,
    /// The picoseconds of software before the first stage.
    pub(super) launch: f64,
    pub(super) uses_in_network: bool,
}

impl<'a> CallPlanner<'_, 'a> {
    pub(super) fn software(&self) -> &'a Software {
        self.model.pod.platform.software
    }

    pub(super) fn pattern(&mut self, groups: &mut Groups, layout: Layout) -> Result<PatternId, Diagnostic> {
        let pod_links = self.model.pod.platform.links;
        let is_nccl = self.software().is_nccl();
        let library = Library {
            is_nccl,
            max_rings: self.software().max_rings(pod_links.ports),
            keeps_pod_rate: is_nccl && pod_links.geometry.is_flat(),
        };
        groups.pattern(layout, library, &mut self.model.links)
    }

    pub(super) fn messages(&self, framing: Framing, size: f64) -> Messages {
        Messages { engine: self.choices.engine, framing, size: size.ceil() as u64 }
    }

    /// Returns so many units of a layout, which travel as these messages.
    pub(super) fn traffic(
        &mut self,
        groups: &mut Groups,
        layout: Layout,
        units: f64,
        messages: Messages,
    ) -> Result<Traffic, Diagnostic> {
        let pattern = self.pattern(groups, layout)?;
        self.model.traffic(pattern, units, messages)
    }

    /// Returns a plan that the library starts with one launch.
    pub(super) fn plan_of(
        &self,
        groups: &Groups,
        algorithm: &'static str,
        framing: Framing,
        stages: Vec<Stage>,
    ) -> CallPlan {
        let method = CallMethod { ranks: groups.members, algorithm, framing: framing.name(), slices: 1 };
        CallPlan { stages, method, launch: picos(self.software().launch), uses_in_network: false }
    }

    /// Returns the time of some stages if nothing else runs.
    pub(super) fn time_alone(&self, stages: &[Stage]) -> Split {
        stages.iter().fold(Split::default(), |time, stage| time + stage.time_alone(self.model.links.patterns()))
    }

    /// Plans a call by simulating it on one pod. The `local` groups, which are numbered within the pod, stand for the
    /// parts that all the `groups` have in all their pods. Returns `None` if the call lacks a route.
    pub(super) fn simulate_in_pod(
        &mut self,
        groups: &mut Groups,
        local: &[Vec<u32>],
        call: CallSpec,
        algorithm: Algorithm,
    ) -> Result<Option<CallPlan>, Diagnostic> {
        let choices = CollectiveChoices { algorithm, ..self.choices.clone() };
        let Some(timed) = self.model.pod.time_call(local, call, choices)? else { return Ok(None) };
        let TimedCall { method, launch, time, sent_bytes, framed_bytes, steps } = timed;
        let of_each_peer = sent_bytes * f64::from(groups.members) / f64::from(groups.members - 1);
        let (layout, units) = match call.collective {
            Collective::Send | Collective::Scatter => (Layout::FromRoot, of_each_peer),
            Collective::Gather => (Layout::ToRoot, of_each_peer),
            _ => (Layout::WithinPods, sent_bytes),
        };
        let mut traffic = self.traffic(groups, layout, units, self.messages(Framing::Simple, 0.0))?;
        traffic.pod_cost *= (framed_bytes / sent_bytes.max(1.0)).max(1.0);

        // The call takes the simulated time. Its traffic holds the links for a part of that time, which matters only to
        // other traffic. Without software, that part is all but the latency of the steps. With software, it is the time
        // that the bytes would take at the cost of a hop.
        let estimate = traffic.time(self.model.links.patterns()).total();
        let latency = f64::from(steps) * self.model.pod.hop(self.choices.engine, Framing::Simple)?.latency;
        let has_software = self.software().charges_steps();
        let link_time = if has_software { estimate } else { estimate.max(time - latency) }.min(time);
        if estimate > 0.0 {
            traffic.pod_cost *= link_time / estimate;
        }
        let pace = match has_software {
            true if link_time < SATURATED * time => Split::of(Cause::Software, time),
            true => Split::of(Cause::PodLinks, link_time) + Split::of(Cause::Software, time - link_time),
            false => Split::of(Cause::PodLinks, link_time) + Split::of(Cause::PodLatency, time - link_time),
        };
        let stages = vec![Stage { delay: Split::default(), pace, traffic: vec![traffic] }];
        Ok(Some(CallPlan { stages, method, launch, uses_in_network: method.algorithm == Algorithm::InNetwork.name() }))
    }
}
