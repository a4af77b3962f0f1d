//! The workload in which some groups of one pod each make one call, by which a cluster times the calls within its pods.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_cluster::Rank;

use super::builder::{Graph, MessageKey};
use super::classes::Classes;
use super::collective_config::CollectiveConfig;
use super::nodes::CallSpec;
use super::program_writer::ProgramWriter;
use super::workload::GraphWorkload;
use crate::collective_kind::Collective;
use crate::keys::SIZE;
use crate::report::CallMethod;
use crate::workload::WorkloadInfo;

pub struct SingleCall {
    pub workload: GraphWorkload,
    pub method: CallMethod,
    /// The time before the call's first step, in picoseconds.
    pub launch: f64,
    /// The user's bytes that the members of one group send, all together.
    pub sent_bytes: f64,
    /// The bytes that they send with the flags among them.
    pub framed_bytes: f64,
    /// The most messages that follow one another.
    pub steps: u32,
}

impl SingleCall {
    /// The members of each group are numbered within their pod, and are in ascending order, except that the sender of
    /// a message comes first. The call must move data.
    pub fn new(
        groups: &[Vec<Rank>],
        call: CallSpec,
        config: &CollectiveConfig,
        resolver: &mut Resolver,
    ) -> Result<Self, Diagnostic> {
        let ranks = groups.iter().flatten().max().map_or(0, |last| last + 1);
        let mut graph = Graph::new(ranks as usize);
        let mut writers = Vec::from_iter((0..ranks).map(|_| ProgramWriter::new()));
        for (tag, members) in (0..).zip(groups) {
            let group = match call.collective {
                Collective::Send => graph.message_group(MessageKey { from: members[0], to: members[1], tag }),
                _ => graph.add_group(String::new(), members.clone()),
            };
            for &member in members {
                writers[member as usize].add_call(group, call, None);
            }
        }
        for writer in writers {
            let (program, groups) = writer.finish();
            let program = graph.share(program);
            graph.add_rank(&program, groups)?;
        }
        let classes = Classes::of_like_ranks(&graph);
        let workload = GraphWorkload::new(graph, &classes, config, WorkloadInfo::default(), &SIZE, resolver)?;
        let planned = workload.first_call();
        let plan = &planned.parts[0].plan;
        // The switch asks every member for its part of a load-reduce, or sends every member a copy of a multicast.
        let through_switch =
            if plan.source.is_in_network() { f64::from(plan.shape.members - 1) * call.size as f64 } else { 0.0 };
        Ok(Self {
            method: CallMethod::of(plan),
            launch: plan.costs.launch.0 as f64,
            sent_bytes: planned.totals.user_issued as f64 + through_switch,
            framed_bytes: planned.totals.issued as f64 + through_switch,
            steps: plan.shape.steps * plan.shape.depth,
            workload,
        })
    }
}
