//! The keys of `[workload]` that say how collectives are carried out, and the choice of a plan under those keys.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::{DataType, EndpointId, Engine, Op, Operator, Reduction};

use crate::collective::{CollectiveChoices, CollectivePlan, Geometry, Group, Hierarchy, PlanRequest};
use crate::collective_kind::{Algorithm, Collective};
use crate::keys::{ALGORITHM, DATA_TYPE, OP, OPERATOR, bulk_engine};
use crate::platform::Platform;

/// How the collectives of one workload are carried out, and the platform that they are planned for.
pub struct CollectiveConfig<'a> {
    pub platform: &'a Platform<'a>,
    pub choices: CollectiveChoices,
}

impl<'a> CollectiveConfig<'a> {
    /// Reads the keys of a workload that leaves the algorithm to `workload.algorithm`.
    pub fn resolve(
        resolver: &mut Resolver,
        platform: &'a Platform,
        default_type: DataType,
    ) -> Result<Self, Diagnostic> {
        let algorithm = resolver.get(&ALGORITHM)?;
        if algorithm == Algorithm::InNetwork {
            platform.in_network.clone()?;
        }
        let can_pull = matches!(algorithm, Algorithm::Direct | Algorithm::OneShot | Algorithm::TwoShot);
        let op = if can_pull { resolver.get_or(&OP, Op::Write)? } else { Op::Write };
        if !matches!(op, Op::Read | Op::Write) {
            return Err(OP.error("a direct collective either writes or reads", "choose \"write\" or \"read\""));
        }
        let config = Self::resolve_without_algorithm(resolver, platform, default_type)?;
        let hierarchy = Hierarchy::resolve(resolver, algorithm, platform.network)?;
        Ok(Self {
            platform,
            choices: CollectiveChoices { algorithm, pulls: op == Op::Read, hierarchy, ..config.choices },
        })
    }

    /// Reads the keys of a workload whose file gives the algorithm.
    pub fn resolve_without_algorithm(
        resolver: &mut Resolver,
        platform: &'a Platform,
        default_type: DataType,
    ) -> Result<Self, Diagnostic> {
        // Only `wire` has values to reduce.
        let operator = resolver.get_if(platform.wire, &OPERATOR)?.unwrap_or_default();
        if !matches!(operator, Operator::Add | Operator::Min | Operator::Max) {
            let cause = format!("a collective cannot reduce with {}", operator.name());
            return Err(OPERATOR.error(cause, "choose \"add\", \"min\" or \"max\""));
        }
        let choices = CollectiveChoices {
            reduction: Reduction { data_type: resolver.get_or(&DATA_TYPE, default_type)?, operator },
            ..CollectiveChoices::new(bulk_engine(resolver, Engine::Cores)?)
        };
        Ok(Self { platform, choices })
    }

    /// Returns the geometry of a group of the workload's accelerators.
    pub fn geometry(&self, members: &[EndpointId]) -> Geometry {
        let nodes: Vec<EndpointId> = members.iter().map(|&member| self.platform.nodes[usize::from(member)]).collect();
        self.platform.links.geometry.of_group(&nodes)
    }

    /// Prepares to plan for the groups that have this geometry.
    pub fn group(&self, geometry: Geometry) -> Group {
        let Platform { links, software, .. } = self.platform;
        Group::new(geometry, links.transports[self.choices.engine as usize], software.max_rings(links.ports))
    }

    /// Describes a collective to the planner.
    pub fn request<'b>(&'b self, collective: Collective, group: &'b Group, size: u64) -> PlanRequest<'b> {
        PlanRequest {
            collective,
            members: group.member_count(),
            size,
            reduction: self.choices.reduction,
            pulls: self.choices.pulls,
            group,
            in_network: self.platform.in_network.is_ok(),
            software: self.platform.software,
        }
    }

    pub(super) fn plan(
        &self,
        request: PlanRequest,
        resolver: &mut Resolver,
    ) -> Result<Arc<CollectivePlan>, Diagnostic> {
        if let Some((schedule, framing)) = &self.choices.fixed_schedule {
            return Ok(Arc::new(request.plan_msccl(Arc::clone(schedule), *framing)));
        }
        let collective = request.collective;
        let algorithm = if collective == Collective::Send { Algorithm::Direct } else { self.choices.algorithm };
        if let Some(plan) = request.plan(algorithm) {
            return Ok(Arc::new(plan));
        }

        self.choices.note_fallback(collective, "this pod", resolver)?;
        Ok(Arc::new(request.plan(Algorithm::Direct).expect("every collective has a direct algorithm")))
    }
}
