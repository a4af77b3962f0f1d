//! Chooses what a link is made of, from its length and the rate of its lanes.

use flitwise_base::config::{Diagnostic, Key, Resolver};
use flitwise_base::topology::Medium;
use flitwise_base::units::Millimetres;

use super::keys::{self, Optics};
use super::system::PodLinks;

/// The keys of reach hold for lanes of up to this rate.
const REACH_LANE_GBPS: f64 = 100.0;
/// A link of the network has four lanes, as InfiniBand's have, unless that would make them faster than any that exist.
const NETWORK_LANES: f64 = 4.0;
const MAX_LANE_GBPS: f64 = 200.0;

/// What is bought for a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cable {
    PassiveCopper,
    ActiveCopper,
    Fibre(Optics),
}

impl Cable {
    /// Chooses for links of a pod. `names_copper` says that the user has asked for copper.
    pub fn in_pod(resolver: &mut Resolver, links: &PodLinks, names_copper: bool) -> Result<Self, Diagnostic> {
        match links.medium {
            Medium::Optical => return Ok(Self::Fibre(Optics::WithDsp)),
            Medium::LinearOptical => return Ok(Self::Fibre(Optics::Linear)),
            Medium::Copper => {}
        }
        let length = match links.length {
            Some(length) => length,
            None => resolver.get(&keys::TRUNK_CABLE)?,
        };
        if resolver.get_optional(&keys::BACKPLANE_REACH)?.is_some_and(|reach| length <= reach) {
            return Ok(Self::PassiveCopper);
        }
        match Self::copper(resolver, length, links.lane_gbps)? {
            Some(copper) => Ok(copper),
            None if resolver.get_or(&keys::KEEP_COPPER, names_copper)? => Ok(Self::ActiveCopper),
            None => Ok(Self::Fibre(resolver.get(&keys::OPTICS)?)),
        }
    }

    /// Chooses for a link of the network between the pods.
    pub fn in_network(resolver: &mut Resolver, length: Millimetres, gbps: f64) -> Result<Self, Diagnostic> {
        let lane_gbps = (gbps / NETWORK_LANES).min(MAX_LANE_GBPS);
        match Self::copper(resolver, length, lane_gbps)? {
            Some(copper) => Ok(copper),
            None => Ok(Self::Fibre(resolver.get(&keys::OPTICS)?)),
        }
    }

    /// Returns the simplest copper cable that reaches so far, if any does.
    fn copper(resolver: &mut Resolver, length: Millimetres, lane_gbps: f64) -> Result<Option<Self>, Diagnostic> {
        let share_of_reach = (REACH_LANE_GBPS / lane_gbps).min(1.0);
        let mut reaches = |key: &Key<Millimetres>| {
            Ok::<_, Diagnostic>(length.0 as f64 <= resolver.get(key)?.0 as f64 * share_of_reach)
        };
        if reaches(&keys::PASSIVE_REACH)? {
            return Ok(Some(Self::PassiveCopper));
        }
        Ok(reaches(&keys::ACTIVE_REACH)?.then_some(Self::ActiveCopper))
    }
}
