//! The workloads of a scenario with their files read, which the experiments on several fabrics can share.

use flitwise_base::config::KeyNames;
use flitwise_base::support::Inputs;
use flitwise_workload::{Wish, WorkloadSource};

use crate::scenario::{Error, FabricScenario, NamedResolver, check_outputs};

/// Everything that is to run on a pod, before the pod is known.
pub struct Sources {
    has_program: bool,
    pub(super) workloads: Vec<NamedSource>,
}

/// One workload whose file, if it has one, has been read.
pub(super) struct NamedSource {
    /// The name of the workload, if it is part of a mix.
    pub name: Option<String>,
    pub key_names: KeyNames,
    pub source: WorkloadSource,
}

impl Sources {
    /// Reads the workloads' files, and checks that no output of the run would harm one of them.
    pub fn open(scenario: &FabricScenario) -> Result<Self, Error> {
        Self::read_and_check(scenario, false)
    }

    /// Does as [`open`](Self::open) does, for the workloads that run beside a program.
    pub fn open_beside_program(scenario: &FabricScenario) -> Result<Self, Error> {
        Self::read_and_check(scenario, true)
    }

    /// Reads the workloads' files, and adds them all to `inputs` even if one is refused.
    pub fn read(scenario: &FabricScenario, inputs: &mut Inputs) -> Result<Self, Error> {
        Self::read_all(scenario, false, inputs)
    }

    pub fn has_program(&self) -> bool {
        self.has_program
    }

    /// Returns the number of nodes that the workloads ask for on so many pods, if any does.
    pub fn nodes(&self, pods: u32) -> Option<u32> {
        self.workloads.iter().filter_map(|workload| workload.source.nodes(pods)).max()
    }

    /// Says whether the only workload is a transformer that has the whole pod, and so has layouts to choose among.
    pub fn is_one_transformer(&self) -> bool {
        let [NamedSource { name: None, source, .. }] = &self.workloads[..] else { return false };
        source.kind().name == "transformer" && source.virtual_pod().is_none()
    }

    /// Says whether any workload has collectives that go through dimensions of its own.
    pub fn has_dimensions(&self) -> bool {
        self.workloads.iter().any(|workload| workload.source.is_hierarchical())
    }

    /// Says whether a single pod should run on the model of a cluster. A mix does so only if it must.
    pub fn times_calls_once(&self) -> Wish {
        let wish = self.workloads.iter().map(|workload| workload.source.times_calls_once()).max().unwrap_or(Wish::No);
        let is_alone = self.workloads.len() == 1 && !self.has_program;
        if is_alone || wish == Wish::Required { wish } else { Wish::No }
    }

    fn read_and_check(scenario: &FabricScenario, has_program: bool) -> Result<Self, Error> {
        let mut inputs = scenario.inputs.clone();
        let sources = Self::read_all(scenario, has_program, &mut inputs);
        check_outputs(&inputs)?;
        sources
    }

    fn read_all(scenario: &FabricScenario, has_program: bool, inputs: &mut Inputs) -> Result<Self, Error> {
        let mut results = Vec::new();
        for NamedResolver { name, resolver } in scenario.workloads(has_program) {
            let key_names = resolver.names().clone();
            results.push(match WorkloadSource::open(&scenario.registry.kinds, resolver, inputs) {
                Ok(source) => Ok(NamedSource { name, key_names, source }),
                Err(error) => Err(scenario.locate_in(&key_names, error)),
            });
        }
        Ok(Self { has_program, workloads: results.into_iter().collect::<Result<_, _>>()? })
    }
}
