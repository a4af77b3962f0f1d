//! A workload made ready to run on its part of a pod.

use super::{Ground, Hazards, resolve};
use crate::scenario::{Settings, reword};
use flitwise_base::support::{Invalid, mix};
use flitwise_base::topology::NodeId;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::BitRate;
use flitwise_simulator::pod::{Shape, Wiring};
use flitwise_workload::{self as workload, Confined, Context, Report, Source, Workload, WorkloadInfo};

/// One of the workloads that run together.
pub struct Member {
    /// If it is from `[mix]`.
    pub(super) name: Option<String>,
    pub info: WorkloadInfo,
    /// With the settings that it uses. A program has neither.
    pub(super) workload: Option<(Box<dyn Workload>, workload::Settings)>,
}

/// The pod, as far as it is known before its fabric is prepared.
pub struct Site<'a> {
    pub settings: &'a Settings,
    pub shape: &'a Shape,
    pub wiring: &'a Wiring,
    pub ground: &'a Ground,
    pub hazards: &'a Hazards,
}

impl Member {
    /// A message about `[workload]`, as it reads for this workload.
    pub fn reword(&self, text: &str) -> String {
        reword(text, self.name.as_deref())
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(if self.workload.is_some() { "workload" } else { "program" })
    }

    pub fn new(name: Option<&str>, source: &Source, site: &Site, warnings: &mut Vec<String>) -> Result<Self, Invalid> {
        let Site { settings, shape, wiring, ground, hazards } = site;
        let nodes: Vec<EndpointId> =
            source.virtual_pod().map_or_else(|| (0..shape.nodes).collect(), |pod| hazards.pods.members(pod));
        let accelerators = nodes.partition_point(|&id| id < shape.accelerators);
        if nodes.len() < 2 || accelerators == 0 {
            let cause =
                if nodes.is_empty() { "there is no such virtual pod" } else { "nothing in it can talk to another" };
            let remedy =
                "`management.virtual_pods` lists them, from 0; a workload needs an accelerator and a second node";
            return Err(Invalid::new("workload.virtual_pod", cause, remedy));
        }
        let rate = |&id: &EndpointId| BitRate(settings.link.rate.0 * shape.links.port_count(NodeId::from(id)) as u64);
        let rates: Vec<BitRate> = nodes[..accelerators].iter().map(rate).collect();
        // Two workloads with the same settings must not make the same choices.
        let seed = name.unwrap_or_default().bytes().fold(settings.seed, |seed, byte| mix(seed ^ u64::from(byte)));
        let context = Context {
            accelerators: accelerators as EndpointId,
            memory_nodes: (nodes.len() - accelerators) as EndpointId,
            seed,
        };
        let mut own = Vec::new();
        let (mut workload, used) = ground.platform(&settings.software, (wiring, &nodes), |platform| {
            source.build(context, &rates, platform, &mut own)
        })?;
        if let Some(number) = source.virtual_pod() {
            workload = Box::new(Confined { workload, number, members: nodes.into() });
        }
        resolve::check_routes(shape, wiring, &*workload)?;
        let senders = 0..if hazards.pods.is_divided() { shape.accelerators } else { 0 };
        let mut pairs = senders.flat_map(|from| (0..shape.nodes).map(move |to| (from, to)));
        if let Some((from, to)) =
            pairs.find(|&(from, to)| from != to && !hazards.pods.permits(from, to) && workload.talks(from, to))
        {
            own.push(format!(
                "accelerator {from} sends to {to} across virtual pods, which the switch denies; `workload.virtual_pod` keeps a \
                 workload in one"
            ));
        }
        warnings.extend(own.iter().map(|warning| reword(warning, name)));
        Ok(Self { name: name.map(Into::into), info: workload.info(), workload: Some((workload, used)) })
    }

    /// With their defaults filled in. A program has none.
    pub fn settings(&self) -> Option<&workload::Settings> {
        self.workload.as_ref().map(|(_, settings)| settings)
    }

    /// Once after each run.
    pub fn report(&self) -> Report {
        self.workload.as_ref().and_then(|(workload, _)| workload.report()).unwrap_or_default()
    }
}
