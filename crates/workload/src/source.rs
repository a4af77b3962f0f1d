//! Finds the kind of a scenario's workload in a registry, and builds the workload.

use flitwise_base::config::{Diagnostic, Location, Resolver, Table, ValueType, Values};
use flitwise_base::support::Inputs;

use crate::collective_kind::Algorithm;
use crate::job::Assessment;
use crate::keys::{self, ALGORITHM, DIMENSIONS, KIND, VIRTUAL_POD};
use crate::kind::{Blueprint, Built, Wish, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};

/// Returns the tables that make up `[workload]`: the common one, and then those of each kind, without repeats.
pub fn tables(kinds: &[&WorkloadKind]) -> Vec<&'static Table> {
    let mut tables = vec![&keys::COMMON];
    for &table in kinds.iter().flat_map(|kind| kind.tables) {
        if !tables.iter().any(|&listed| std::ptr::eq(listed, table)) {
            tables.push(table);
        }
    }
    tables
}

/// Returns the kind that `workload.kind` names, or else the one that the other keys imply, or else the first.
pub fn kind_of(kinds: &[&'static WorkloadKind], resolver: &Resolver) -> Result<&'static WorkloadKind, Diagnostic> {
    let Some(written) = resolver.peek(&KIND) else {
        let implied = kinds.iter().rfind(|kind| kind.implied_by.iter().any(|&key| resolver.is_given(key)));
        return Ok(implied.unwrap_or(&kinds[0]));
    };
    let names: Vec<&str> = kinds.iter().map(|kind| kind.name).collect();
    let name =
        ValueType::accept_choice(&names, &written.into()).map_err(|error| error.at(Location::Key(KIND.name())))?;
    Ok(kinds.iter().find(|kind| name == kind.name).expect("an accepted name is that of a kind"))
}

/// A workload whose file, if it has one, has been read. It can be built for any number of pods.
pub struct WorkloadSource {
    kind: &'static WorkloadKind,
    virtual_pod: Option<u16>,
    blueprint: Box<dyn Blueprint>,
    /// The workload's keys, with the values and warnings that were recorded while it was opened.
    resolver: Resolver,
}

impl WorkloadSource {
    /// Opens the workload whose keys `resolver` has, and adds the files that it reads to `inputs`.
    pub fn open(
        kinds: &[&'static WorkloadKind],
        mut resolver: Resolver,
        inputs: &mut Inputs,
    ) -> Result<Self, Diagnostic> {
        let kind = kind_of(kinds, &resolver)?;
        resolver.record(&KIND, kind.name.into());
        let virtual_pod = resolver.get_optional(&VIRTUAL_POD)?;
        let blueprint = (kind.open)(&mut resolver, inputs)?;
        Ok(Self { kind, virtual_pod, blueprint, resolver })
    }

    pub fn kind(&self) -> &'static WorkloadKind {
        self.kind
    }

    pub fn virtual_pod(&self) -> Option<u16> {
        self.virtual_pod
    }

    /// Returns the number of nodes that so many pods should have together by default. A workload in a virtual pod has
    /// no say in that.
    pub fn nodes(&self, pods: u32) -> Option<u32> {
        if self.virtual_pod.is_some() { None } else { self.blueprint.nodes(pods) }
    }

    /// Says whether the workload's collectives go through several dimensions, which only a cluster's model can time.
    pub fn is_hierarchical(&self) -> bool {
        self.resolver.peek(&ALGORITHM) == Some(Algorithm::Hierarchical) && self.resolver.is_given(&DIMENSIONS)
    }

    pub fn times_calls_once(&self) -> Wish {
        self.blueprint.times_calls_once()
    }

    /// Estimates the step of a job, with `settings` laid over the keys of its layout. Returns `None` for any other workload.
    pub fn assess(
        &self,
        settings: &Values,
        context: WorkloadNodes,
        platform: &Platform,
    ) -> Option<Result<Assessment, Diagnostic>> {
        let mut given = self.resolver.given_values().clone();
        given.extend(settings.clone());
        let mut resolver = Resolver::new(given, self.resolver.names().clone());
        resolver.record_all(self.resolver.recorded_values().clone());
        self.blueprint.assess(&mut resolver, context, platform)
    }

    /// Builds the workload for a pod or a cluster. The resolver that comes with it holds the keys that it used and its
    /// warnings.
    pub fn build(&self, context: WorkloadNodes, platform: &Platform) -> Result<(Built, Resolver), Diagnostic> {
        let mut resolver = self.resolver.clone();
        let workload = self.blueprint.build(&mut resolver, context, platform)?;
        Ok((workload, resolver))
    }
}
