//! What a workload is told about the pod that it runs on.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::text::counted;
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::{ENGINES, EndpointId, MAX_ACCELERATORS};
use flitwise_base::units::BitRate;
use flitwise_cluster::keys::PODS;
use flitwise_cluster::{MAX_RANKS, Network};

use crate::accelerator::Accelerator;
use crate::collective::{Geometry, Transport};
use crate::software::Software;

/// The nodes that a workload has, and its seed. It is small enough for every driver to keep a copy.
#[derive(Clone, Copy, Debug)]
pub struct WorkloadNodes {
    /// The number of accelerators in each pod.
    pub accelerators: u16,
    pub pods: u32,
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
#[derive(Clone)]
pub struct Platform<'a> {
    /// The rate of all the ports of each accelerator.
    pub port_rates: &'a [BitRate],
    pub links: &'a PodLinks,
    /// The pod's id of each of the workload's nodes.
    pub nodes: &'a [EndpointId],
    pub software: &'a Software,
    pub accelerator: &'a Accelerator,
    /// Whether the pod has in-network compute. The error says why it has none.
    pub in_network: Result<(), Diagnostic>,
    /// Whether the fidelity is `wire`, at which operations carry real values.
    pub wire: bool,
    /// The network, if the workload is to run on the model of a cluster. That may have only one pod.
    pub network: Option<&'a Network>,
}

impl WorkloadNodes {
    /// Returns the number of accelerators in all the pods together.
    pub fn ranks(self) -> u32 {
        self.pods * u32::from(self.accelerators)
    }

    /// Checks that there is an accelerator for each rank of the workload `name`, and warns if some are left idle.
    pub(crate) fn check_ranks(self, name: &str, ranks: u32, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        let accelerators = self.ranks();
        if ranks > accelerators {
            return Err(self.too_small(format!("{name} has {ranks} ranks"), ranks));
        }
        if ranks < accelerators {
            let idle = accelerators - ranks;
            let ranks = counted(ranks, "rank");
            resolver.warn(format!("{name} has {ranks}, so {idle} of the {accelerators} accelerators are idle"));
        }
        Ok(())
    }

    /// Refuses a workload that needs more `ranks` than there are. `need` is a clause that says so.
    pub(crate) fn too_small(self, need: String, ranks: u32) -> Diagnostic {
        let Self { accelerators, pods, .. } = self;
        let pods_needed = ranks.div_ceil(accelerators.into());
        if ranks > MAX_RANKS {
            return PODS.error(format!("{need}, and a cluster has at most {MAX_RANKS}"), "use a smaller workload");
        }
        if pods > 1 {
            let cause = format!("{need}, and {pods} pods of {accelerators} have {} accelerators", self.ranks());
            return PODS.error(cause, format!("choose {pods_needed}, or make the pods larger"));
        }
        let mut remedy = format!("set `{} = {pods_needed}` for a cluster of such pods", PODS.name());
        if ranks <= MAX_ACCELERATORS {
            remedy += ", or remove this key and any preset so that the pod takes the workload's size";
        }
        ACCELERATORS.error(format!("{need}, and the pod has {accelerators} accelerators"), remedy)
    }
}
