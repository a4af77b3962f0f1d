//! The kind `collective`: one collective among all the ranks, repeated back to back, as nccl-tests runs it.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::DataType;
use flitwise_base::units::Bytes;

use crate::collective_kind::Collective;
use crate::graph::{CollectiveConfig, RepeatedCollective};
use crate::keys::{self, ALGORITHM, COLLECTIVE, SIZE};
use crate::kind::{Built, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};
use crate::workload::WorkloadInfo;

pub const KIND: WorkloadKind = WorkloadKind {
    name: "collective",
    description: "All the accelerators run one collective, once or several times back to back, as nccl-tests does.",
    tables: &[&keys::COLLECTIVES],
    implied_by: &[&COLLECTIVE, &ALGORITHM],
    open: |_, _| Ok(Box::new(build)),
};

fn build(resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
    if context.ranks() < 2 {
        return Err(ACCELERATORS.error("a collective needs two accelerators", "choose 2 or more"));
    }
    let collective = resolver.get(&COLLECTIVE)?;
    let mut description = collective.name().to_owned();
    let mut size = Bytes(0);
    if collective != Collective::Barrier {
        size = resolver.get_or(&SIZE, RepeatedCollective::DEFAULT_SIZE)?;
        description += &format!(" of {size}");
    }
    let mut config = CollectiveConfig::resolve(resolver, platform, DataType::Fp32)?;
    config.choices.refuses_fallback = true;
    let info = WorkloadInfo { description, ..WorkloadInfo::default() };
    RepeatedCollective { collective, size, ranks: context.ranks() }.build(&config, info, resolver)
}
