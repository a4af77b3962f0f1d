//! What sets a pod apart from one that is undivided, alike throughout and free of faults.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::units::Picos;
use flitwise_protocol::hardware::endpoint;
use flitwise_simulator::pod::management::VirtualPods;
use flitwise_simulator::pod::{FaultKind, fault};

use super::cluster::is_network_fault;
use super::pod::WiredPod;
use crate::scenario::{FabricScenario, VendorKeys};

/// A scenario's faults, virtual pods and vendors. They limit what `flow` and in-network compute can model.
pub struct Irregularities {
    /// The keys of each fault of the pod. Once the plan is built, each resolver also holds the record of its fault.
    pub faults: Vec<Resolver>,
    pub virtual_pods: VirtualPods,
    pub vendors: Vec<VendorKeys>,
    /// The time-out that the user has set, if any.
    pub timeout: Option<Picos>,
    /// The name of a key that makes targets refuse some transactions, if there is one.
    pub refusing_key: Option<&'static str>,
}

impl Irregularities {
    pub fn new(scenario: &FabricScenario, resolver: &mut Resolver, pod: &WiredPod) -> Result<Self, Diagnostic> {
        let refusing_key = if resolver.is_given(&endpoint::ATOMICS) {
            Some(endpoint::ATOMICS.name())
        } else {
            (scenario.protocol.refusing_key)(resolver)
        };
        let virtual_pods = VirtualPods::configure(resolver, &pod.wiring.network)?;
        Ok(Self {
            faults: scenario.faults().into_iter().filter(|keys| !is_network_fault(keys)).collect(),
            virtual_pods,
            vendors: scenario.vendors(),
            timeout: resolver.peek(&endpoint::TIMEOUT),
            refusing_key,
        })
    }

    /// Returns whether any fault is of a kind that `is_wanted` accepts.
    pub fn has_fault(&self, is_wanted: impl Fn(FaultKind) -> bool) -> bool {
        self.faults.iter().filter_map(|keys| keys.peek(&fault::keys::KIND)).any(is_wanted)
    }

    /// Names the first thing in the scenario beside which in-network compute is not modelled.
    pub fn obstacle_to_in_network(&self) -> Option<&'static str> {
        if self.virtual_pods.is_divided() {
            Some("virtual pods")
        } else if !self.vendors.is_empty() {
            Some("vendors")
        } else if self.has_fault(FaultKind::is_destructive) {
            Some("a fault that can lose traffic")
        } else {
            None
        }
    }
}
