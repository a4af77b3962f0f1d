//! The descriptor that each kind of workload provides.

use flitwise_base::config::{Diagnostic, KeyRef, Resolver, Table};
use flitwise_base::support::Inputs;

use crate::cluster::ClusterWorkload;
use crate::job::Assessment;
use crate::platform::{Platform, WorkloadNodes};
use crate::workload::{Workload, WorkloadInfo};

/// Describes one value of `workload.kind`.
pub struct WorkloadKind {
    /// The value of `workload.kind` that selects this kind.
    pub name: &'static str,
    /// What the workload does, as Markdown for the reference page.
    pub description: &'static str,
    /// The tables of keys that it reads, apart from [`keys::COMMON`](crate::keys::COMMON).
    pub tables: &'static [&'static Table],
    /// The keys whose presence selects this kind when `workload.kind` is not set.
    pub implied_by: &'static [KeyRef],
    /// Does whatever must come before the pod is sized, such as reading a file. A kind that has nothing to do then
    /// returns its build function: `|_, _| Ok(Box::new(build))`.
    pub open: OpenFn,
}

type OpenFn = fn(&mut Resolver, &mut Inputs) -> Result<Box<dyn Blueprint>, Diagnostic>;

/// A workload that is ready to run. It is for a cluster if the [`Platform`] that it was built for has a network.
pub enum Built {
    Pod(Box<dyn Workload>),
    Cluster(Box<dyn ClusterWorkload>),
}

impl Built {
    pub fn info(&self) -> WorkloadInfo {
        match self {
            Self::Pod(workload) => workload.info(),
            Self::Cluster(workload) => workload.info(),
        }
    }
}

/// How strongly a workload asks for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    No,
    /// It is the workload's default, which gives way to anything else in the scenario.
    IfPossible,
    Required,
}

/// A workload that does not know its pod yet. A comparison builds one blueprint for each of its fabrics.
pub trait Blueprint: Send + Sync {
    /// Returns the number of nodes that the workload needs on so many pods, if it has a size of its own. The pods share
    /// that number unless the scenario gives them another size.
    fn nodes(&self, _pods: u32) -> Option<u32> {
        None
    }

    /// Says whether a single pod should run on the model of a cluster, which times each kind of call only once.
    fn times_calls_once(&self) -> Wish {
        Wish::No
    }

    /// Reads the workload's keys, and estimates its step without building it. Only a job has such an estimate.
    fn assess(
        &self,
        _resolver: &mut Resolver,
        _context: WorkloadNodes,
        _platform: &Platform,
    ) -> Option<Result<Assessment, Diagnostic>> {
        None
    }

    /// Reads the workload's keys, and makes it ready to run on a pod.
    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic>;
}

/// A plain function serves as the blueprint of a workload that has no file and no size of its own.
impl<F> Blueprint for F
where
    F: Fn(&mut Resolver, WorkloadNodes, &Platform) -> Result<Built, Diagnostic> + Send + Sync,
{
    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        self(resolver, context, platform)
    }
}
