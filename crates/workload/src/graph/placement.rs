//! Says which rank takes which part in a model that is divided along several dimensions.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_cluster::Rank;

use crate::keys::{Dimension, PLACEMENT};

/// Converts between ranks and *roles*. Roles count through the dimensions in the default order, and ranks in the order
/// of `workload.placement`.
#[derive(Clone)]
pub struct Placement {
    axes: Vec<Axis>,
}

/// One dimension, with the distance between neighbours along it.
#[derive(Clone)]
struct Axis {
    size: u32,
    role_stride: u32,
    rank_stride: u32,
}

impl Placement {
    /// `sizes` has the size of each dimension, in the default order.
    pub fn resolve(resolver: &mut Resolver, sizes: [(Dimension, u32); 3]) -> Result<Self, Diagnostic> {
        let default_order = sizes.map(|(dimension, _)| dimension);
        let order = resolver.get_optional(&PLACEMENT)?.unwrap_or(default_order.into());
        if order.len() != sizes.len() || !default_order.iter().all(|dimension| order.contains(dimension)) {
            let remedy = "list \"tensor\", \"data\" and \"pipeline\", from the innermost to the outermost";
            return Err(PLACEMENT.error("the list must have each parallel dimension once", remedy));
        }
        let stride_in = |order: &[Dimension], dimension: Dimension| {
            let inner = &order[..order.iter().take_while(|&&other| other != dimension).count()];
            sizes.iter().filter(|(other, _)| inner.contains(other)).map(|&(_, size)| size).product()
        };
        let axis = |(dimension, size)| Axis {
            size,
            role_stride: stride_in(&default_order, dimension),
            rank_stride: stride_in(&order, dimension),
        };
        Ok(Self { axes: sizes.map(axis).into() })
    }

    pub fn role_of(&self, rank: Rank) -> u32 {
        self.axes.iter().map(|axis| rank / axis.rank_stride % axis.size * axis.role_stride).sum()
    }

    /// Counts how many of some roles, of which the first is 0, have their ranks in the first pod.
    pub fn count_in_first_pod(&self, roles: impl Iterator<Item = u32>, pod_size: u32) -> u32 {
        roles.take_while(|&role| self.rank_of(role) < pod_size).count() as u32
    }

    pub fn rank_of(&self, role: u32) -> Rank {
        self.axes.iter().map(|axis| role / axis.role_stride % axis.size * axis.rank_stride).sum()
    }
}
