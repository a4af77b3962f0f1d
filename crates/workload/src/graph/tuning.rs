//! The choice of a plan for each collective.

use std::sync::Arc;

use crate::collective::{Algorithm, Collective, Plan, Planner};
use crate::{Platform, Settings, bulk_engine};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{DataType, Engine, Op, Operator, Reduction};

/// The keys of `[workload]` that say how collectives are carried out.
pub struct Tuning<'a> {
    pub platform: &'a Platform<'a>,
    pub planner: Planner<'a>,
    pub algorithm: Algorithm,
    pub engine: Engine,
    /// For the graph's only kind of call, in place of any that the planner would make.
    pub given: Option<Arc<Plan>>,
    /// An algorithm that some collective lacks is refused, and not replaced.
    pub is_strict: bool,
}

impl<'a> Tuning<'a> {
    /// With `chooses`, the workload has no algorithm of its own.
    pub fn new(
        given: &Settings,
        used: &mut Settings,
        platform: &'a Platform,
        usual: DataType,
        chooses: bool,
    ) -> Result<Self, Invalid> {
        used.algorithm = chooses.then(|| given.algorithm.unwrap_or(Algorithm::Auto));
        let algorithm = used.algorithm.unwrap_or(Algorithm::Auto);
        if let (Algorithm::InNetwork, Err(why)) = (algorithm, &platform.in_network) {
            return Err(why.clone());
        }
        let can_pull = matches!(algorithm, Algorithm::Direct | Algorithm::OneShot | Algorithm::TwoShot);
        used.op = can_pull.then(|| given.op.unwrap_or(Op::Write));
        if !matches!(used.op, None | Some(Op::Read | Op::Write)) {
            return Err(Invalid::new(
                "workload.op",
                "a direct collective pushes or pulls",
                "choose \"write\" or \"read\"",
            ));
        }
        used.operator = platform.wire.then(|| given.operator.unwrap_or_default());
        let operator = used.operator.unwrap_or_default();
        if !matches!(operator, Operator::Add | Operator::Min | Operator::Max) {
            let cause = format!("a collective cannot reduce with {}", operator.name());
            return Err(Invalid::new("workload.operator", cause, "choose \"add\", \"min\" or \"max\""));
        }
        let reduction = Reduction { data_type: *used.data_type.insert(given.data_type.unwrap_or(usual)), operator };
        let planner = Planner {
            network: platform.network,
            software: platform.software,
            reduction,
            pulls: used.op == Some(Op::Read),
            is_linked: true,
        };
        let engine = bulk_engine(given, used, Engine::Cores)?;
        Ok(Self { platform, planner, algorithm, engine, given: None, is_strict: false })
    }

    /// `is_linked` says that every member has a route to every other.
    pub(super) fn plan(
        &self,
        collective: Collective,
        members: usize,
        size: u64,
        is_linked: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<Plan>, Invalid> {
        if let Some(plan) = &self.given {
            return Ok(Arc::clone(plan));
        }
        let plan = |algorithm| Planner { is_linked, ..self.planner }.plan(collective, members as u32, size, algorithm);
        let algorithm = match self.algorithm {
            _ if collective == Collective::Send => Algorithm::Direct,
            Algorithm::Auto if !is_linked && !collective.is_point_to_point() => Algorithm::Ring,
            algorithm => algorithm,
        };
        if let Some(plan) = plan(algorithm) {
            return Ok(Arc::new(plan));
        }
        let (key, what) = match algorithm {
            Algorithm::Auto => ("software.algorithms", "none of them that this pod can run has"),
            _ => ("workload.algorithm", "it has no"),
        };
        if self.is_strict {
            return Err(Invalid::new(
                key,
                format!("{what} {}", collective.name()),
                "choose \"direct\", which has every collective",
            ));
        }
        let warning = format!("`{key}`: {what} {}, so those are direct", collective.name());
        warnings.extend(Some(warning).filter(|warning| !warnings.contains(warning)));
        Ok(Arc::new(plan(Algorithm::Direct).expect("every collective has a direct algorithm")))
    }
}
