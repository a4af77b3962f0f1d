//! One collective among all the ranks, back to back, as nccl-tests runs it.

use super::collective::Collective;
use super::graph::{Graph, MAX_CALL, MAX_NODES, Replay, Tuning};
use super::{Context, Platform, Settings, WorkloadInfo};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{DataType, EndpointId};
use flitwise_base::units::Bytes;

pub fn collective(
    given: &Settings,
    used: &mut Settings,
    context: Context,
    platform: &Platform,
    warnings: &mut Vec<String>,
) -> Result<Replay, Invalid> {
    if context.accelerators < 2 {
        return Err(Invalid::new("pod.accelerators", "a collective needs two accelerators", "choose 2 or more"));
    }
    let collective = *used.collective.insert(given.collective.unwrap_or(Collective::AllReduce));
    let size = if collective == Collective::Barrier { 0 } else { size(given, used, Bytes(1 << 20))? };
    let tuning = Tuning { is_strict: true, ..Tuning::new(given, used, platform, DataType::Fp32, true)? };
    let of = if size == 0 { String::new() } else { format!(" of {}", Bytes(size)) };
    let info = WorkloadInfo { description: format!("{}{of}", collective.name()), ..WorkloadInfo::default() };
    repeat((collective, size), context.accelerators, (given, used), &tuning, info, warnings)
}

pub fn size(given: &Settings, used: &mut Settings, usual: Bytes) -> Result<u64, Invalid> {
    let size = *used.size.insert(given.size.unwrap_or(usual));
    Ok(Invalid::unless_within("workload.size", size, Bytes(1)..=Bytes(MAX_CALL))?.0)
}

/// `workload.count` times.
pub fn repeat(
    call: (Collective, u64),
    ranks: EndpointId,
    (given, used): (&Settings, &mut Settings),
    tuning: &Tuning,
    mut info: WorkloadInfo,
    warnings: &mut Vec<String>,
) -> Result<Replay, Invalid> {
    let count = *used.count.insert(given.count.unwrap_or(1));
    Invalid::unless_within("workload.count", count, 1..=MAX_NODES / u64::from(ranks))?;
    let mut graph = Graph::new(ranks.into());
    let all = graph.group("all ranks".into(), (0..ranks).collect());
    for rank in 0..ranks {
        let add = |last, _| graph.add_collective(rank, all, call, last).map(Some);
        (0..count).try_fold(None, add).map_err(|(cause, remedy)| Invalid::new("workload.size", cause, remedy))?;
    }
    info.description.extend((count > 1).then(|| format!(", {count} times")));
    Replay::new(graph, tuning, info, "workload.size", warnings)
}
