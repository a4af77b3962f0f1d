//! Finds where the members of each group lie in the pod, and plans collectives for that geometry.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::EndpointId;

use super::collective_config::CollectiveConfig;
use crate::collective::{CollectivePlan, PlanRequest};
use crate::collective_kind::Collective;

/// The search for a ring gives up after this many steps.
const MAX_RING_SEARCH_STEPS: usize = 100_000;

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

#[derive(Clone, Copy, PartialEq, Eq)]
struct Geometry {
    members: u32,
    /// Whether every member has a route to every other.
    is_fully_connected: bool,
}

/// Plans the collectives of one workload.
///
/// Call [`arrange`](Self::arrange) for every group first, and then [`plan`](Self::plan) once for each combination of a
/// collective, a geometry and a size.
pub(super) struct GroupPlanner<'a> {
    config: &'a CollectiveConfig<'a>,
    geometries: Vec<Geometry>,
}

impl<'a> GroupPlanner<'a> {
    pub fn new(config: &'a CollectiveConfig<'a>) -> Self {
        Self { config, geometries: Vec::new() }
    }

    /// Finds the geometry of a group. If some pairs have no route and the algorithm is ours to choose, the members are
    /// put in the order of a ring that has routes.
    pub fn arrange(&mut self, members: &Arc<[EndpointId]>) -> ArrangedGroup {
        let reaches = self.config.platform.reaches;
        let is_fully_connected = members.iter().all(|&from| members.iter().all(|&to| reaches(from, to)));
        let geometry = self.identify(Geometry { members: members.len() as u32, is_fully_connected });
        if !is_fully_connected
            && self.config.fixed_plan.is_none()
            && let Some(ring) = find_ring(members, reaches)
        {
            return ArrangedGroup { members: ring.into(), geometry };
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
        let Geometry { members, is_fully_connected } = self.geometries[geometry.0 as usize];
        let request = self.config.request(collective, members, size);
        self.config.plan(PlanRequest { is_fully_connected, ..request }, resolver)
    }

    fn identify(&mut self, geometry: Geometry) -> GeometryId {
        if let Some(index) = self.geometries.iter().position(|&known| known == geometry) {
            return GeometryId(index as u32);
        }
        self.geometries.push(geometry);
        GeometryId(self.geometries.len() as u32 - 1)
    }
}

/// Searches depth first for an order of the members in which each has a route to the next.
fn find_ring(members: &[EndpointId], reaches: &dyn Fn(EndpointId, EndpointId) -> bool) -> Option<Vec<EndpointId>> {
    let mut ring = vec![members[0]];
    // For each member of the ring, this holds the index of the first candidate that has not been tried after it.
    let mut untried = vec![0];
    for _ in 0..MAX_RING_SEARCH_STEPS {
        let last = *ring.last()?;
        let first_untried = untried.last_mut()?;
        if ring.len() == members.len() && reaches(last, ring[0]) {
            return Some(ring);
        }
        let can_follow = |&index: &usize| reaches(last, members[index]) && !ring.contains(&members[index]);
        if let Some(next) = (*first_untried..members.len()).find(can_follow) {
            *first_untried = next + 1;
            ring.push(members[next]);
            untried.push(0);
        } else {
            ring.pop();
            untried.pop();
        }
    }
    None
}
