//! Configures the fabric again for each vendor's accelerators, and checks that they fit the rest of the pod.

use flitwise_base::config::{Diagnostic, KeyRef, Resolver, Scope};
use flitwise_base::topology::{Network, NodeId, parse_nodes};
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::Hardware;
use flitwise_protocol::hardware::endpoint;
use flitwise_simulator::pod::Vendor;

use super::hardware::PortBuilder;
use super::irregularities::Irregularities;
use crate::scenario::{Error, FabricScenario, VENDOR_ACCELERATORS, VendorKeys, ignored_key_warning};

/// Builds every vendor of a scenario. `resolver` has read all the keys of the pod, and `pod` is its hardware.
pub fn build_all(
    scenario: &FabricScenario,
    resolver: &mut Resolver,
    irregularities: &Irregularities,
    builder: &PortBuilder,
    pod: &Hardware,
) -> Result<Vec<Vendor>, Error> {
    let mut vendors = Vec::new();
    let mut records = Vec::new();
    for keys in &irregularities.vendors {
        let locate = |error| scenario.locate_in(&keys.names(), error);
        let mut record = keys.resolver(resolver);
        let members = read_members(keys, &mut record, builder.network, &vendors).map_err(locate)?;
        let is_outstanding_chosen = keys.sets(&endpoint::OUTSTANDING);
        let ports = builder.build(&mut record, is_outstanding_chosen).map_err(locate)?.configs;
        let timeout =
            if keys.sets(&endpoint::TIMEOUT) { record.get_optional(&endpoint::TIMEOUT).map_err(locate)? } else { None };
        let vendor = Vendor { members, ports, timeout };
        for warning in warnings(keys, &vendor, &record, resolver, pod) {
            resolver.warn(format!("vendor `{}`: {warning}", keys.name));
        }
        vendors.push(vendor);
        records.push(record);
    }

    // A key whose scope is end to end must be the same for all accelerators that can talk to one another.
    let record_of =
        |id| vendors.iter().position(|vendor| vendor.members.contains(&id)).map_or(&*resolver, |at| &records[at]);
    for (keys, vendor) in irregularities.vendors.iter().zip(&vendors) {
        let can_talk =
            |&peer: &EndpointId| vendor.members.iter().any(|&id| irregularities.virtual_pods.permits(id, peer));
        for peer in (0..builder.pod.nodes).filter(can_talk) {
            check_agreement(keys, record_of(vendor.members[0]), peer, record_of(peer))
                .map_err(|error| scenario.locate_in(&keys.names(), error))?;
        }
    }
    Ok(vendors)
}

/// Reads which accelerators a vendor has, and checks them against the `earlier` vendors and against their links.
fn read_members(
    keys: &VendorKeys,
    resolver: &mut Resolver,
    network: &Network,
    earlier: &[Vendor],
) -> Result<Vec<EndpointId>, Diagnostic> {
    let Some(list) = resolver.get_optional(&VENDOR_ACCELERATORS)? else {
        return Err(VENDOR_ACCELERATORS.error("a vendor needs it", "list them, as in accelerators = \"4-7\""));
    };
    let members = parse_nodes(VENDOR_ACCELERATORS.name(), &list.0, network.node_count() as EndpointId)?;
    if let Some(id) = members.iter().find(|id| earlier.iter().any(|vendor| vendor.members.contains(id))) {
        return Err(VENDOR_ACCELERATORS.error(format!("accelerator {id} has two vendors"), "give it one"));
    }
    // A switch port follows the accelerator that it faces, but another accelerator does not.
    let binds_far_end = |key: &KeyRef| matches!(key.declaration().scope, Scope::Link | Scope::EndToEnd);
    let has_direct_link =
        |id: &&EndpointId| network.ports_of(NodeId::from(**id)).any(|port| network.far(port).vertex.node().is_some());
    if let Some(key) = keys.keys().find(binds_far_end)
        && let Some(id) = members.iter().find(has_direct_link)
    {
        let cause = format!("both ends of a link must agree on it, and accelerator {id} is linked directly to another");
        return Err(key.declaration().error(cause, "set it for the whole pod, or choose a switched one"));
    }
    Ok(members)
}

/// Returns the warnings that a vendor has and the `pod` lacks.
fn warnings(
    keys: &VendorKeys,
    vendor: &Vendor,
    record: &Resolver,
    pod: &Resolver,
    pod_hardware: &Hardware,
) -> Vec<String> {
    let round_trip = vendor.ports[0].hardware.round_trip;
    let mut warnings = record.warnings().to_vec();
    warnings.retain(|warning| !pod.warnings().contains(warning));
    if round_trip > pod_hardware.round_trip * 3 / 2 && !pod.is_given(&endpoint::OUTSTANDING) {
        warnings.push(format!(
            "`endpoint.outstanding` is sized for the pod's round trip of {}, and may limit traffic to these \
             accelerators, whose round trip is {}",
            pod_hardware.round_trip, round_trip
        ));
    }
    for key in keys.keys().filter(|key| !record.recorded_values().contains_key(key.name())) {
        warnings.push(ignored_key_warning(key.name()));
    }
    warnings
}

/// Refuses an end-to-end key of a vendor, if the accelerator `peer` has another value of it.
fn check_agreement(keys: &VendorKeys, ours: &Resolver, peer: EndpointId, theirs: &Resolver) -> Result<(), Diagnostic> {
    for key in keys.keys().filter(|key| key.declaration().scope == Scope::EndToEnd) {
        if ours.recorded_values().get(key.name()) != theirs.recorded_values().get(key.name()) {
            let cause =
                format!("accelerator {peer} has another, and the fabric needs the same throughout a virtual pod");
            return Err(key.declaration().error(cause, "make them agree, or part them with `management.virtual_pods`"));
        }
    }
    Ok(())
}
