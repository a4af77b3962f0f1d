//! Finds where the members of each group lie in the pod, and plans collectives for that geometry.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::EndpointId;

use super::collective_config::CollectiveConfig;
use crate::collective::{CollectivePlan, Geometry, Group};
use crate::collective_kind::Collective;
use crate::token_exchange::ExpertKernel;

/// Names the geometry of a group, which is its size and the links among its members. Groups with the same geometry
/// share their plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct GeometryId(u32);

/// A group that is ready to be planned for.
#[derive(Clone)]
pub(super) struct ArrangedGroup {
    /// The members, in the order in which the group's collectives number them. The first member stays first.
    pub members: Arc<[EndpointId]>,
    pub geometry: GeometryId,
}

/// Plans the collectives of one workload.
///
/// Call [`arrange`](Self::arrange) for every group first, and then [`plan`](Self::plan) once for each combination of a
/// collective, a geometry and a size.
pub(super) struct GroupPlanner<'a> {
    config: &'a CollectiveConfig<'a>,
    groups: Vec<Group>,
    ids: BTreeMap<Geometry, GeometryId>,
}

impl<'a> GroupPlanner<'a> {
    pub fn new(config: &'a CollectiveConfig<'a>) -> Self {
        Self { config, groups: Vec::new(), ids: BTreeMap::new() }
    }

    /// Finds the geometry of a group. If some member has no route to the next and the algorithm is ours to choose, the
    /// members are put in the order of a ring that has routes.
    pub fn arrange(&mut self, members: &Arc<[EndpointId]>) -> ArrangedGroup {
        let geometry = self.identify(members);
        if self.config.choices.fixed_schedule.is_none()
            && let Some(order) = self.groups[geometry.0 as usize].order_with_routes()
        {
            let members: Arc<[EndpointId]> = order.iter().map(|&member| members[member as usize]).collect();
            return ArrangedGroup { geometry: self.identify(&members), members };
        }
        ArrangedGroup { members: Arc::clone(members), geometry }
    }

    /// Plans a collective of `size` bytes for every group that has this geometry.
    pub fn plan(
        &self,
        collective: Collective,
        geometry: GeometryId,
        size: u64,
        resolver: &mut Resolver,
    ) -> Result<Arc<CollectivePlan>, Diagnostic> {
        let group = &self.groups[geometry.0 as usize];
        self.config.plan(self.config.request(collective, group, size), resolver)
    }

    /// Plans a dispatch or a combine of `size` bytes for every group that has this geometry.
    pub fn plan_exchange(&self, kernel: &ExpertKernel, geometry: GeometryId, size: u64) -> Arc<CollectivePlan> {
        let group = &self.groups[geometry.0 as usize];
        Arc::new(self.config.request(Collective::AllToAll, group, size).plan_exchange(kernel))
    }

    fn identify(&mut self, members: &[EndpointId]) -> GeometryId {
        *self.ids.entry(self.config.geometry(members)).or_insert_with_key(|geometry| {
            self.groups.push(self.config.group(geometry.clone()));
            GeometryId(self.groups.len() as u32 - 1)
        })
    }
}
