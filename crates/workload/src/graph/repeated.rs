//! The graph in which all ranks run one collective several times back to back.

use flitwise_base::config::{Diagnostic, Location, Resolver};
use flitwise_base::units::Bytes;
use flitwise_cluster::Rank;

use super::builder::{Graph, MAX_NODES};
use super::collective_config::CollectiveConfig;
use super::nodes::CallSpec;
use super::program_writer::ProgramWriter;
use crate::collective_kind::Collective;
use crate::keys::{COUNT, SIZE};
use crate::kind::Built;
use crate::workload::WorkloadInfo;

pub struct RepeatedCollective {
    pub collective: Collective,
    pub size: Bytes,
    pub ranks: Rank,
}

impl RepeatedCollective {
    pub const DEFAULT_SIZE: Bytes = Bytes(1 << 20);

    /// Builds the workload that runs the collective `workload.count` times. `info` describes a single call.
    pub fn build(
        self,
        config: &CollectiveConfig,
        mut info: WorkloadInfo,
        resolver: &mut Resolver,
    ) -> Result<Built, Diagnostic> {
        let Self { collective, size, ranks } = self;
        let count = resolver.get_within(&COUNT, 1, 1..=MAX_NODES)?;
        let mut graph = Graph::new(ranks as usize);
        let group = graph.add_group("all ranks".into(), (0..ranks).collect());
        let mut writer = ProgramWriter::new();
        let mut previous = None;
        for _ in 0..count {
            previous = Some(writer.add_call(group, CallSpec { collective, size: size.0 }, previous));
        }
        let (program, groups) = writer.finish();
        let program = graph.share(program);
        for _ in 0..ranks {
            graph.add_rank(&program, groups.clone()).map_err(|error| error.at(Location::Key(SIZE.name())))?;
        }
        if count > 1 {
            info.description += &format!(", {count} times");
        }
        graph.build(config, info, &SIZE, resolver)
    }
}
