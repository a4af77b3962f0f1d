//! The XML algorithms of MSCCL and RCCL, each of which is the whole schedule of one collective. A schedule is proved
//! right before it is run.

mod algorithm;
mod element;
mod parse;

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::DataType;
use flitwise_base::units::Bytes;

use self::algorithm::MscclAlgorithm;
use super::text_file::TextFile;
use crate::collective::{ScheduleError, ScheduleShape, StuckStep, block_bytes, prove};
use crate::graph::{CollectiveConfig, RepeatedCollective};
use crate::keys::{COLLECTIVE, SIZE};
use crate::kind::{Blueprint, Built};
use crate::platform::{Platform, WorkloadNodes};
use crate::trace_summary::{TraceFormat, TraceSummary};
use crate::workload::WorkloadInfo;

/// The message about a deadlock names this many of the steps that wait.
const MAX_NAMED_STEPS: usize = 4;

pub struct MscclFile {
    name: String,
    algorithm: Arc<MscclAlgorithm>,
}

pub fn read(file: TextFile, resolver: &mut Resolver) -> Result<MscclFile, Diagnostic> {
    let mut algorithm = parse::algorithm(file, resolver, false)?;
    if let Err(error) = prove(&algorithm) {
        // The oldest files do not say whether they work in place, so a wrong result may only mean that they do.
        if matches!(error, ScheduleError::WrongResult { .. })
            && !algorithm.declares_placement
            && let Ok(in_place) = parse::algorithm(file, resolver, true)
            && prove(&in_place).is_ok()
        {
            algorithm = in_place;
        } else {
            return Err(explain(&error, &algorithm, file));
        }
    }
    Ok(MscclFile { name: file.name(), algorithm: Arc::new(algorithm) })
}

/// Turns a failed proof into a diagnostic at the line of the rank or of the step that it concerns.
fn explain(error: &ScheduleError, algorithm: &MscclAlgorithm, file: TextFile) -> Diagnostic {
    match error {
        &ScheduleError::WrongResult { member, block } => {
            let collective = algorithm.shape.collective.name();
            let cause =
                format!("the schedule is not a correct {collective}: chunk {block} of rank {member}'s output is wrong");
            let remedy = "check the steps that lead to that chunk, their dependencies, and `inplace`";
            file.error(algorithm.gpus[member as usize].line, cause, remedy)
        }
        ScheduleError::Deadlock(stuck_steps) => {
            let instruction = |stuck: &StuckStep| algorithm.gpus[stuck.member as usize].instruction(stuck.step);
            let describe = |stuck: &StuckStep| {
                let number = instruction(stuck).number.unwrap_or_default();
                format!("rank {}, thread block {}, step {number}", stuck.member, stuck.step.channel)
            };
            let places: Vec<String> = stuck_steps.iter().take(MAX_NAMED_STEPS).map(describe).collect();
            let cause = format!(
                "the schedule deadlocks: {} thread blocks never end, and wait at {}",
                stuck_steps.len(),
                places.join("; ")
            );
            let remedy = "check the order of sends and receives, and `depid` and `deps`";
            file.error(instruction(&stuck_steps[0]).line, cause, remedy)
        }
    }
}

impl MscclFile {
    /// Reads `workload.size`, and warns if the algorithm does not suit it.
    fn resolve_size(&self, resolver: &mut Resolver, data_type: DataType) -> Result<Bytes, Diagnostic> {
        let name = &self.name;
        let chunks = self.algorithm.shape.blocks;
        let MscclAlgorithm { min_bytes, max_bytes, .. } = *self.algorithm;
        // A size that is a multiple of this divides into chunks of whole elements.
        let granule = u64::from(chunks) * data_type.width() as u64;
        let nearest = RepeatedCollective::DEFAULT_SIZE.0.max(min_bytes.next_multiple_of(granule)).min(max_bytes);
        let size = resolver.get_or(&SIZE, Bytes((nearest / granule).max(1) * granule))?.0;
        if !(min_bytes..=max_bytes).contains(&size) {
            resolver.warn(format!(
                "{name} is meant for {min_bytes} to {max_bytes} B, so a library would not pick it for {size} B"
            ));
        }
        if !size.is_multiple_of(granule) {
            let padded = size.next_multiple_of(granule);
            resolver.warn(format!("{size} B is not {chunks} chunks of whole elements, so {name} runs on {padded} B"));
        }
        Ok(Bytes(size))
    }

    fn reading(&self, block_bytes: u64) -> TraceSummary {
        let size_convention = format!("the whole buffer, in {} chunks of {block_bytes} B", self.algorithm.shape.blocks);
        let mut reading = TraceSummary::new(TraceFormat::Msccl, self.algorithm.shape.members, size_convention);
        reading.groups = 1;
        let instructions = self.algorithm.gpus.iter().flat_map(|gpu| &gpu.thread_blocks).flatten();
        for instruction in instructions.filter(|instruction| instruction.number.is_some()) {
            reading.nodes += 1;
            reading.add_communication(instruction.opcode.name(), u64::from(instruction.count) * block_bytes);
        }
        reading
    }
}

impl Blueprint for MscclFile {
    fn nodes(&self, _pods: u32) -> Option<u32> {
        Some(self.algorithm.shape.members)
    }

    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        let ScheduleShape { collective, members, .. } = self.algorithm.shape;
        context.check_ranks(&self.name, members, resolver)?;
        if !self.algorithm.declares_collective {
            resolver.record(&COLLECTIVE, collective);
        }
        let mut config = CollectiveConfig::resolve_without_algorithm(resolver, platform, DataType::Fp32)?;
        let size = self.resolve_size(resolver, config.choices.reduction.data_type)?;
        let info = WorkloadInfo {
            description: format!("MSCCL algorithm {}: {} of {size}", self.name, collective.name()),
            trace: Some(self.reading(block_bytes(&self.algorithm.shape, size.0, config.choices.reduction))),
            ..WorkloadInfo::default()
        };
        config.choices.fixed_schedule = Some((Arc::clone(&self.algorithm) as _, self.algorithm.framing));
        RepeatedCollective { collective, size, ranks: members }.build(&config, info, resolver)
    }
}
