//! What a workload is told about the pod that it runs on.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::text::counted;
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::{ENGINES, EndpointId};
use flitwise_base::units::BitRate;

use crate::collective::{Geometry, Transport};
use crate::software::Software;

/// The nodes that a workload has, and its seed. It is small enough for every driver to keep a copy.
#[derive(Clone, Copy)]
pub struct WorkloadNodes {
    pub accelerators: u16,
    /// The number of memory nodes, which are numbered after the accelerators.
    pub memory_nodes: u16,
    pub seed: u64,
}

/// What a collective library knows of its pod's links and of its fabric.
pub struct PodLinks {
    /// The geometry of all the pod's nodes.
    pub geometry: Geometry,
    /// How the fabric carries the operations of each engine.
    pub transports: [Transport; ENGINES],
    /// The number of an accelerator's ports.
    pub ports: u32,
}

/// The rates, routes and software of the pod, which a workload needs only while it is built.
pub struct Platform<'a> {
    /// The rate of all the ports of each accelerator.
    pub port_rates: &'a [BitRate],
    pub links: &'a PodLinks,
    /// The pod's id of each of the workload's nodes.
    pub nodes: &'a [EndpointId],
    pub software: &'a Software,
    /// Whether the pod has in-network compute. The error says why it has none.
    pub in_network: Result<(), Diagnostic>,
    /// Whether the fidelity is `wire`, at which operations carry real values.
    pub wire: bool,
}

impl WorkloadNodes {
    /// Checks that there is an accelerator for each rank of the workload `name`, and warns if some are left idle.
    pub(crate) fn check_ranks(self, name: &str, ranks: u32, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        let accelerators = u32::from(self.accelerators);
        if ranks > accelerators {
            let cause = format!("{name} has {ranks} ranks, and the pod has {accelerators} accelerators");
            let remedy = "give the pod that many accelerators, or remove this key and any preset so that the pod takes \
                          the workload's size";
            return Err(ACCELERATORS.error(cause, remedy));
        }
        if ranks < accelerators {
            let idle = accelerators - ranks;
            let ranks = counted(ranks, "rank");
            resolver.warn(format!("{name} has {ranks}, so {idle} of the {accelerators} accelerators are idle"));
        }
        Ok(())
    }
}
