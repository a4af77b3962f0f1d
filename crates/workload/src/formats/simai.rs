//! The text workloads of SimAI and AICB, and of ASTRA-sim 1.0. A file describes one iteration, which every rank runs.
//! If it has several stages, its rows are those of one stage, and they run as a pipeline.

mod iteration;
mod layout;
mod micro_batches;
mod order;
mod parse;
mod pipeline;
mod script;

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::config::{Choice, Diagnostic, KeyNames, Location, Resolver};
use flitwise_base::support::text::counted;
use flitwise_base::topology::DEFAULT_ACCELERATORS;
use flitwise_base::transaction::{DataType, MAX_ACCELERATORS};
use flitwise_base::units::Picos;

use self::iteration::{Cell, Iteration, MAX_PLACEHOLDER_COMPUTE, Parallelism, Pass, Scope};
use self::layout::RankLayout;
use self::order::Action;
pub use self::parse::{is_workload, read};
use self::pipeline::Pipeline;
use self::script::{Channel, Exchange, Script};
use crate::collective_kind::Collective;
use crate::graph::{CollectiveConfig, Graph, MAX_NODES, MessageKey, Placement};
use crate::keys::{ALL_GATHER_SIZE, AllGatherSize, COUNT, PATH};
use crate::kind::{Blueprint, Built};
use crate::platform::{Platform, WorkloadNodes};
use crate::trace_summary::{TraceFormat, TraceSummary};
use crate::workload::WorkloadInfo;

/// A pass adds at most its compute, its collective and the update after that to the graph.
const NODES_PER_PASS: usize = 3;
/// Nothing needs this gradient. Files list it and rely on the schedule to leave it out, so that draws no warning.
const FIRST_INPUT_GRADIENT: Cell = Cell { row: 0, pass: Pass::InputGradient };

impl Blueprint for Iteration {
    /// Returns the number of ranks that the file needs, unless it can run on pods of the default size.
    fn nodes(&self, pods: u32) -> Option<u32> {
        let header = &self.header;
        let expert = if self.has_experts() { header.expert.unwrap_or(1) } else { 1 };
        let mut min_ranks = header.tensor.unwrap_or(1).saturating_mul(header.stages).saturating_mul(expert);
        // On one replica, a file whose collectives are all data-parallel would move nothing.
        let scopes = BTreeSet::from_iter(self.calls().map(|(_, call)| call.scope));
        if scopes == BTreeSet::from([Scope::Data]) && min_ranks <= MAX_ACCELERATORS / 2 {
            min_ranks *= 2;
        }
        let network_ranks = self.dimensions.as_deref().map(layout::product);
        let fits_default_pod = (pods * DEFAULT_ACCELERATORS).is_multiple_of(min_ranks);
        header.ranks.or(network_ranks).or(if fits_default_pod { None } else { Some(min_ranks) })
    }

    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        let name = &self.name;
        let ranks = self.header.ranks.unwrap_or(context.ranks());
        context.check_ranks(name, ranks, resolver)?;
        let config = CollectiveConfig::resolve(resolver, platform, DataType::Bf16)?;

        let actions = self.actions();
        let mut notes = Vec::from_iter(self.ignored_compute(&actions));
        let layout = RankLayout::new(self, ranks)?;
        let pipeline = Pipeline::of(self, &layout, &mut notes);
        let count = resolver.get_within(&COUNT, 1, 1..=self.max_iterations(pipeline.as_ref())?)?;
        let mut exchanges = self.exchanges(&actions, &layout, resolver.names(), &mut notes)?;
        let mut convention = self.default_all_gather_size();
        if exchanges.values().any(|exchange| exchange.call.collective == Collective::AllGather) {
            convention = resolver.get_or(&ALL_GATHER_SIZE, convention)?;
            if !resolver.is_given(&ALL_GATHER_SIZE) && self.is_tool_unknown() {
                notes.push(ambiguity_of_sizes(convention, resolver.names()));
            }
        }
        for Exchange { call, communicator } in exchanges.values_mut() {
            if call.collective == Collective::AllGather && convention == AllGatherSize::Input {
                call.size = call.size.saturating_mul(communicator.size.into());
            }
        }
        for note in notes {
            resolver.warn(format!("{name}: {note}"));
        }

        let placement = Placement::resolve(resolver, layout.sizes())?;
        let mut graph = Graph::new(ranks as usize);
        let mut groups = BTreeMap::new();
        for &Exchange { communicator, .. } in exchanges.values() {
            groups
                .entry(communicator)
                .or_insert_with(|| graph.partition(|rank| communicator.group_of(placement.role_of(rank))));
        }
        let script = Script { iteration: self, exchanges: &exchanges };
        let written = match &pipeline {
            Some(pipeline) => {
                let stages = 0..self.header.stages as usize;
                Vec::from_iter(stages.map(|stage| script.write(&pipeline.actions(self, stage), count)))
            }
            None => vec![script.write(&actions, count)],
        };
        let programs = Vec::from_iter(written.into_iter().map(|(program, channels)| (graph.share(program), channels)));
        for rank in 0..ranks {
            let role = placement.role_of(rank);
            let (program, channels) = &programs[if pipeline.is_some() { layout.stage_of(role) } else { 0 }];
            let group_of = |&channel: &Channel| {
                let (direction, from, to) = match channel {
                    Channel::Collectives(communicator) => return groups[&communicator][rank as usize],
                    Channel::Sends(direction) => (direction, role, layout.neighbour(role, direction)),
                    Channel::Receives(direction) => (direction, layout.neighbour(role, direction.reversed()), role),
                };
                let [from, to] = [from, to].map(|role| placement.rank_of(role));
                graph.message_group(MessageKey { from, to, tag: direction as i64 })
            };
            let groups = channels.iter().map(group_of).collect();
            graph.add_rank(program, groups).map_err(|error| error.at(Location::Key(PATH.name())))?;
        }

        let mut reading = self.reading(ranks, convention);
        reading.groups = groups.keys().map(|communicator| (ranks / communicator.size) as usize).sum();
        let description = format!("SimAI workload {name}");
        let info = WorkloadInfo { description, trace: Some(reading), ..WorkloadInfo::default() };
        graph.build(&config, info, &PATH, resolver)
    }
}

impl Iteration {
    /// Returns the number of iterations that are sure to fit in a graph, which must be at least one.
    fn max_iterations(&self, pipeline: Option<&Pipeline>) -> Result<u64, Diagnostic> {
        let recomputed_rows: usize = self.header.recomputations.iter().map(|(row, checkpoint)| row - checkpoint).sum();
        let nodes_per_rank = (NODES_PER_PASS * (Pass::ALL.len() * self.rows.len() + recomputed_rows)) as u64;
        // Each stage of a pipeline has a program of its own.
        let of_stages =
            |pipeline: &Pipeline| u64::from(self.header.stages) * (nodes_per_rank + pipeline.messages() as u64);
        let max_iterations = MAX_NODES / pipeline.map_or(nodes_per_rank, of_stages);
        if max_iterations == 0 {
            let cause = format!("{} rows may be more than {MAX_NODES} nodes", self.rows.len());
            return Err(PATH.error(cause, "use fewer rows, as with less gradient accumulation"));
        }
        Ok(max_iterations)
    }

    /// Says how much compute the file lists in passes that its parallelism does not have.
    fn ignored_compute(&self, actions: &[Action]) -> Option<String> {
        let computed = order::computed(actions);
        let ignored = self.cells().filter(|cell| !computed.contains(cell) && *cell != FIRST_INPUT_GRADIENT);
        let times = ignored.map(|cell| self.work(cell).compute).filter(|&time| time > MAX_PLACEHOLDER_COMPUTE);
        let nanos: f64 = times.map(Picos::as_nanos).sum();
        let parallelism = self.header.parallelism.name();
        (nanos > 0.0).then(|| format!("the run leaves out {nanos} ns of compute that {parallelism} never runs"))
    }

    /// Finds the communicator of each collective that `actions` start. `notes` receives what is left out or guessed.
    fn exchanges(
        &self,
        actions: &[Action],
        layout: &RankLayout,
        key_names: &KeyNames,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<Cell, Exchange>, Diagnostic> {
        let started = order::started(actions);
        let mut exchanges = BTreeMap::new();
        let mut lone_scopes = Vec::new();
        let mut never_started = 0;
        for (cell, call) in self.calls() {
            if !started.contains(&cell) {
                never_started += u64::from(cell != FIRST_INPUT_GRADIENT);
                continue;
            }
            let communicator = layout.communicator(self.rows[cell.row].parallelism, call.scope)?;
            if communicator.size == 1 {
                lone_scopes.push(call.scope);
            } else {
                exchanges.insert(cell, Exchange { call, communicator });
            }
        }
        if never_started > 0 {
            let parallelism = self.header.parallelism.name();
            let collectives = counted(never_started, "collective");
            notes.push(format!("the run leaves out {collectives} that {parallelism} never starts"));
        }
        notes.extend(layout.guesses(&lone_scopes, key_names));
        let broadcasts =
            exchanges.values().filter(|exchange| exchange.call.collective == Collective::Broadcast).count();
        if broadcasts > 0 {
            let broadcasts = counted(broadcasts, "broadcast");
            notes.push(format!("the run includes {broadcasts} from the lowest rank, which SimAI would leave out"));
        }
        Ok(exchanges)
    }

    /// Returns the convention of the tool that wrote the file, or of the tool that most such files come from.
    fn default_all_gather_size(&self) -> AllGatherSize {
        match self.header.parallelism {
            Parallelism::Micro | Parallelism::TransformerWithRecomputation => AllGatherSize::Output,
            _ if self.header.has_simai_keys => AllGatherSize::Output,
            _ => AllGatherSize::Input,
        }
    }

    /// Returns whether both SimAI and ASTRA-sim 1.0 have files like this one, so that its all-gathers are ambiguous.
    fn is_tool_unknown(&self) -> bool {
        match self.header.parallelism {
            _ if self.header.has_simai_keys => false,
            Parallelism::Micro | Parallelism::Transformer => true,
            Parallelism::TransformerWithRecomputation => !self.has_mirrored_all_gather(),
            _ => false,
        }
    }

    /// Returns whether an all-gather has the size of a reduce-scatter in the same groups. Training pairs the two, and
    /// the pair has one size only if sizes count the whole buffer.
    fn has_mirrored_all_gather(&self) -> bool {
        let sizes_of = |collective: Collective| {
            let calls = self.calls().filter(move |(_, call)| call.collective == collective);
            BTreeSet::from_iter(calls.map(|(_, call)| (call.scope, call.size)))
        };
        !sizes_of(Collective::AllGather).is_disjoint(&sizes_of(Collective::ReduceScatter))
    }

    /// Returns the totals of the file as it is written.
    fn reading(&self, ranks: u32, convention: AllGatherSize) -> TraceSummary {
        let size_convention = match convention {
            AllGatherSize::Output => "the whole buffer, in bytes",
            AllGatherSize::Input => "one rank's input, in bytes",
        };
        let mut reading = TraceSummary::new(TraceFormat::SimAi, ranks, size_convention);
        reading.nodes = self.rows.len() as u64;
        for cell in self.cells() {
            let work = self.work(cell);
            reading.compute_ns += work.compute.as_nanos();
            if let Some(call) = work.call {
                let suffix = match call.scope {
                    Scope::Model | Scope::Data => "",
                    Scope::Expert => " (ep)",
                    Scope::ExpertData => " (dp-ep)",
                };
                reading
                    .add_communication(&format!("{} {}{suffix}", cell.pass.name(), call.collective.name()), call.size);
            }
        }
        reading
    }
}

/// Returns the warning that the size of an all-gather has been `taken` one way and could be meant the other.
fn ambiguity_of_sizes(taken: AllGatherSize, key_names: &KeyNames) -> String {
    let meaning = |convention| match convention {
        AllGatherSize::Output => "the whole buffer, as SimAI does",
        AllGatherSize::Input => "one rank's input, as ASTRA-sim does",
    };
    let other = if taken == AllGatherSize::Output { AllGatherSize::Input } else { AllGatherSize::Output };
    format!(
        "the header does not show which tool the file is for, so the size of an all-gather is ambiguous; it is read as \
         {}; to read it as {}, set `{} = \"{}\"`",
        meaning(taken),
        meaning(other),
        key_names.of(&ALL_GATHER_SIZE),
        other.name()
    )
}
