//! What a user has chosen about the collectives of one workload, whatever they run on.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, KeyRef, Resolver};
use flitwise_base::support::text::counted;
use flitwise_base::transaction::{Engine, Reduction};
use flitwise_cluster::Network;

use super::schedule::Schedule;
use crate::collective_kind::{Algorithm, Collective};
use crate::keys::{ALGORITHM, DIMENSION_ALGORITHMS, DIMENSIONS, PHASES, Phases, SLICES};
use crate::software::{ALGORITHMS, Framing};

#[derive(Clone)]
pub struct CollectiveChoices {
    pub reduction: Reduction,
    pub engine: Engine,
    pub algorithm: Algorithm,
    /// Whether direct algorithms read instead of writing.
    pub pulls: bool,
    pub hierarchy: Hierarchy,
    /// A schedule from a file, with its framing. If there is one, every call uses it.
    pub fixed_schedule: Option<(Arc<dyn Schedule>, Framing)>,
    /// Whether a collective that the algorithm lacks is refused. Otherwise it runs as `direct`, with a warning.
    pub refuses_fallback: bool,
}

/// The keys of the algorithm `hierarchical`. The default leaves every choice to the planner.
#[derive(Clone, Default)]
pub struct Hierarchy {
    /// The size of each dimension, unless they are the accelerators of a pod and the pods.
    pub dimensions: Option<Vec<u32>>,
    /// The algorithm of each dimension, unless all are `auto`.
    pub algorithms: Option<Vec<Algorithm>>,
    pub phases: Phases,
    pub slices: Option<u32>,
}

impl CollectiveChoices {
    /// Returns the choices that leave the algorithm to the planner.
    pub fn new(engine: Engine) -> Self {
        Self {
            reduction: Reduction::default(),
            engine,
            algorithm: Algorithm::Auto,
            pulls: false,
            hierarchy: Hierarchy::default(),
            fixed_schedule: None,
            refuses_fallback: false,
        }
    }

    /// Refuses a collective that the chosen algorithm lacks at some `place`, or warns that it runs as `direct`.
    pub fn note_fallback(
        &self,
        collective: Collective,
        place: &str,
        resolver: &mut Resolver,
    ) -> Result<(), Diagnostic> {
        let name = collective.name();
        let key: KeyRef = if self.algorithm == Algorithm::Auto { &ALGORITHMS } else { &ALGORITHM };
        let cause = match self.algorithm {
            Algorithm::Auto => format!("{place} can run no listed algorithm that supports {name}"),
            algorithm => format!("the algorithm `{}` does not support {name} on {place}", algorithm.name()),
        };
        if self.refuses_fallback {
            return Err(key.declaration().error(cause, "choose \"direct\", which supports every collective"));
        }
        let warning = format!("`{}`: {cause}, so those calls use `direct`", resolver.name(key));
        if !resolver.warnings().contains(&warning) {
            resolver.warn(warning);
        }
        Ok(())
    }
}

impl Hierarchy {
    /// Says whether the user has chosen nothing about the dimensions.
    pub fn is_left_to_planner(&self) -> bool {
        self.dimensions.is_none() && self.algorithms.is_none() && self.slices.is_none()
    }

    /// Reads the keys, if they apply to this algorithm and this cluster.
    pub fn resolve(
        resolver: &mut Resolver,
        algorithm: Algorithm,
        network: Option<&Network>,
    ) -> Result<Self, Diagnostic> {
        let Some(network) = network.filter(|_| algorithm == Algorithm::Hierarchical) else {
            return Ok(Self::default());
        };
        let dimensions = resolver.get_optional(&DIMENSIONS)?;
        if let Some(dimensions) = &dimensions {
            let product = dimensions.iter().fold(1u32, |product, &size| product.saturating_mul(size));
            if dimensions.is_empty() || product == 0 || !network.ranks().is_multiple_of(product) {
                let cause = format!("{dimensions:?} is not the shape of {} accelerators", network.ranks());
                return Err(DIMENSIONS.error(cause, format!("list sizes whose product is {}", network.ranks())));
            }
        }
        let count = dimensions.as_ref().map_or(2, Vec::len);
        let algorithms = resolver.get_optional(&DIMENSION_ALGORITHMS)?;
        if let Some(algorithms) = &algorithms {
            if algorithms.len() != count {
                let cause = format!(
                    "the list has {} for {}",
                    counted(algorithms.len(), "algorithm"),
                    counted(count, "dimension")
                );
                let remedy = format!(
                    "give one for each of `{}`, or else one for the pods and one for the network",
                    resolver.name(&DIMENSIONS)
                );
                return Err(DIMENSION_ALGORITHMS.error(cause, remedy));
            }
            if algorithms.contains(&Algorithm::Hierarchical) {
                return Err(
                    DIMENSION_ALGORITHMS.error("one dimension cannot be hierarchical", "choose another, or \"auto\"")
                );
            }
        }
        Ok(Self { dimensions, algorithms, phases: resolver.get(&PHASES)?, slices: resolver.get_optional(&SLICES)? })
    }
}
