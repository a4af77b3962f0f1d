//! Reads the class of link that each tier of a pod has by default.

use super::ids::Vertex;
use super::keys;
use super::link_class::LinkClass;
use crate::config::{Diagnostic, Resolver};

/// The classes that `[link]` and `[uplink]` describe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tiers {
    /// The class of a node's links.
    pub access: LinkClass,
    /// The class of the links between switches.
    pub uplink: LinkClass,
}

impl Tiers {
    pub(super) fn configure(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        let access = read_access(resolver)?;
        Ok(Self { access, uplink: read_uplink(resolver, access)? })
    }

    /// Returns the class of a link between two vertices.
    pub(super) fn between(&self, one: Vertex, other: Vertex) -> LinkClass {
        if one.switch().is_some() && other.switch().is_some() { self.uplink } else { self.access }
    }
}

fn read_access(resolver: &mut Resolver) -> Result<LinkClass, Diagnostic> {
    let mut class = LinkClass::default().with_medium(resolver.get(&keys::LINK_MEDIUM)?);
    class.rate = resolver.get(&keys::LINK_RATE)?;
    class.cable = resolver.get(&keys::LINK_CABLE)?;
    if class.medium.has_modules() {
        class.module_latency = resolver.get_or(&keys::LINK_MODULE_LATENCY, class.module_latency)?;
    }
    Ok(class)
}

/// A value that only repeats `[link]` is not recorded, so that it goes on following `[link]` when a study moves that.
fn read_uplink(resolver: &mut Resolver, access: LinkClass) -> Result<LinkClass, Diagnostic> {
    let mut class = access.with_medium(resolver.get_optional(&keys::UPLINK_MEDIUM)?.unwrap_or(access.medium));
    class.rate = resolver.get_optional(&keys::UPLINK_RATE)?.unwrap_or(access.rate);
    class.cable = resolver.get_optional(&keys::UPLINK_CABLE)?.unwrap_or(access.cable);
    let has_modules_of_its_own = class.medium != access.medium || resolver.is_given(&keys::UPLINK_MODULE_LATENCY);
    if class.medium.has_modules() && has_modules_of_its_own {
        class.module_latency = resolver.get_or(&keys::UPLINK_MODULE_LATENCY, class.module_latency)?;
    }
    Ok(class)
}
