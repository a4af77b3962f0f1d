//! The text workloads of SimAI and AICB, and of ASTRA-sim 1.0. A file describes one iteration, which every rank runs.

mod layout;
mod order;
mod parse;

use std::collections::{BTreeMap, BTreeSet};

use layout::{Communicator, Layout};
use order::Action;
pub use parse::is_workload;
use serde::{Deserialize, Serialize};

use super::collective::Collective;
use super::graph::{Graph, MAX_NODES, Problem, Replay, Task, Tuning};
use super::trace::{KEY, check_ranks};
use super::{Context, Platform, Reading, Settings, WorkloadInfo};
use flitwise_base::support::Invalid;
use flitwise_base::support::text::counted;
use flitwise_base::transaction::{DataType, EndpointId, MAX_ACCELERATORS};
use flitwise_base::units::Picos;

/// The accelerators of a pod whose size nothing sets.
const DEFAULT_RANKS: u32 = 8;
/// A pass adds at most its compute, its collective and the update after that to the graph.
const NODES_PER_PASS: usize = 3;
/// Files give a few nanoseconds to a pass that has no compute.
const MAX_PLACEHOLDER_COMPUTE: Picos = Picos::from_nanos(10);
/// Nothing needs this gradient. Files list it and rely on the schedule to leave it out, so that draws no warning.
const FIRST_INPUT_GRADIENT: Cell = Cell { row: 0, pass: Pass::InputGradient };

/// What the size of an all-gather counts. SimAI and ASTRA-sim 1.0 read the same column differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AllGatherSize {
    /// The gathered result, as in SimAI.
    Output,
    /// One rank's contribution, as in ASTRA-sim 1.0.
    Input,
}

/// The first word of a file. It sets the order of the passes and which ranks communicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Parallelism {
    Micro,
    Data,
    Model,
    Inference,
    Transformer,
    TransformerWithRecomputation,
    DataModel,
    ModelData,
    Customized,
    Dlrm,
    DlrmEnhanced,
}

pub struct Iteration {
    header: Header,
    rows: Vec<Row>,
    /// The shape of the network, from `workload.dimensions`, if the groups depend on it.
    dimensions: Option<Vec<u32>>,
}

struct Header {
    parallelism: Parallelism,
    tensor: Option<u32>,
    expert: Option<u32>,
    stages: u32,
    ranks: Option<u32>,
    /// Whether it has `mode: 1`, which marks AICB's inference workloads.
    is_inference: bool,
    /// Whether it has a key that SimAI added to ASTRA-sim's format.
    has_simai_keys: bool,
    /// For each row that starts a recomputation, the checkpoint row from which the forward pass is repeated.
    recomputations: BTreeMap<usize, usize>,
    /// The last row of a DLRM's bottom MLP.
    last_bottom_row: usize,
}

struct Row {
    /// The work of the row's three passes, in the order of [`Pass::ALL`].
    passes: [Work; 3],
    /// The time to apply the result of each of its collectives.
    update: Picos,
    /// The file's parallelism, or under `HYBRID_CUSTOMIZED` the row's own.
    parallelism: Parallelism,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    Forward,
    InputGradient,
    WeightGradient,
}

impl Pass {
    const ALL: [Self; 3] = [Self::Forward, Self::InputGradient, Self::WeightGradient];

    fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::InputGradient => "input-gradient",
            Self::WeightGradient => "weight-gradient",
        }
    }
}

/// What one row does in one pass.
#[derive(Clone, Copy)]
struct Work {
    compute: Picos,
    call: Option<Call>,
}

#[derive(Clone, Copy)]
struct Call {
    collective: Collective,
    scope: Scope,
    /// The collective's size, as the file writes it.
    size: u64,
}

/// Which kind of parallel group takes part in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Model,
    Data,
    Expert,
    ExpertData,
}

/// One pass of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    row: usize,
    pass: Pass,
}

/// A collective that the iteration starts and that moves data.
#[derive(Clone, Copy)]
struct Exchange {
    call: Call,
    communicator: Communicator,
}

impl Iteration {
    /// The ranks that the file needs, unless it runs on a pod of the default size.
    pub fn ranks(&self) -> Option<u32> {
        let header = &self.header;
        let has_experts = self.calls().any(|(_, call)| matches!(call.scope, Scope::Expert | Scope::ExpertData));
        let expert = header.expert.filter(|_| has_experts).unwrap_or(1);
        let mut fewest = header.tensor.unwrap_or(1) * header.stages * expert;
        // On one replica, a file whose collectives are all data-parallel would move nothing.
        let scopes = BTreeSet::from_iter(self.calls().map(|(_, call)| call.scope));
        if scopes == BTreeSet::from([Scope::Data]) && 2 * fewest <= MAX_ACCELERATORS {
            fewest *= 2;
        }
        let of_network = self.dimensions.as_deref().map(layout::product);
        header.ranks.or(of_network).or((!DEFAULT_RANKS.is_multiple_of(fewest)).then_some(fewest))
    }

    fn work(&self, cell: Cell) -> Work {
        self.rows[cell.row].passes[cell.pass as usize]
    }

    fn cells(&self) -> impl Iterator<Item = Cell> {
        (0..self.rows.len()).flat_map(|row| Pass::ALL.map(|pass| Cell { row, pass }))
    }

    /// The collectives in the file, apart from the placeholders of size 0.
    fn calls(&self) -> impl Iterator<Item = (Cell, Call)> {
        self.cells().filter_map(|cell| Some((cell, self.work(cell).call.filter(|call| call.size > 0)?)))
    }

    pub fn build(
        &self,
        name: &str,
        given: &Settings,
        used: &mut Settings,
        context: Context,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<Replay, Invalid> {
        let ranks = self.header.ranks.unwrap_or(context.accelerators.into());
        check_ranks(name, ranks, context, warnings)?;
        used.dimensions.clone_from(&self.dimensions);

        let recomputed: usize = self.header.recomputations.iter().map(|(row, checkpoint)| row - checkpoint).sum();
        let nodes = (NODES_PER_PASS * (Pass::ALL.len() * self.rows.len() + recomputed)) as u64;
        let max_count = MAX_NODES / nodes.saturating_mul(ranks.into());
        if max_count == 0 {
            let cause = format!("{} rows on {ranks} ranks may be more than {MAX_NODES} nodes", self.rows.len());
            return Err(Invalid::new(KEY, cause, "use fewer rows, as with less gradient accumulation"));
        }
        let count = *used.count.insert(given.count.unwrap_or(1));
        Invalid::unless_within("workload.count", count, 1..=max_count)?;
        let tuning = Tuning::new(given, used, platform, DataType::Bf16, true)?;

        let actions = self.actions();
        let mut notes = Vec::from_iter(self.ignored_compute(&actions));
        let mut exchanges = self.exchanges(&actions, &Layout::new(self, name, ranks)?, &mut notes)?;
        let has_all_gather = exchanges.values().any(|exchange| exchange.call.collective == Collective::AllGather);
        let convention = given.all_gather_size.filter(|_| has_all_gather).unwrap_or(self.usual_all_gather_size());
        used.all_gather_size = has_all_gather.then_some(convention);
        if has_all_gather && given.all_gather_size.is_none() && self.is_tool_unknown() {
            notes.push(ambiguity_of_sizes(convention));
        }
        for Exchange { call, communicator } in exchanges.values_mut() {
            if call.collective == Collective::AllGather && convention == AllGatherSize::Input {
                call.size = call.size.saturating_mul(communicator.size.into());
            }
        }
        warnings.extend(notes.iter().map(|note| format!("{name}: {note}")));

        let mut graph = Graph::new(ranks as usize);
        let mut groups = BTreeMap::new();
        for &Exchange { communicator, .. } in exchanges.values() {
            groups.entry(communicator).or_insert_with(|| graph.partition(|rank| communicator.group_of(rank)));
        }
        let script = Script { iteration: self, actions, exchanges, groups };
        for rank in 0..ranks as EndpointId {
            script.write(&mut graph, rank, count).map_err(|(cause, remedy)| Invalid::new(KEY, cause, remedy))?;
        }

        let mut reading = self.reading(ranks, convention);
        reading.groups = script.groups.keys().map(|communicator| (ranks / communicator.size) as usize).sum();
        let description = format!("SimAI workload {name}");
        let info = WorkloadInfo { description, reading: Some(reading), ..WorkloadInfo::default() };
        Replay::new(graph, &tuning, info, KEY, warnings)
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
        layout: &Layout,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<Cell, Exchange>, Invalid> {
        let started = order::started(actions);
        let mut exchanges = BTreeMap::new();
        let mut alone = Vec::new();
        let mut never_started = 0;
        for (cell, call) in self.calls() {
            if !started.contains(&cell) {
                never_started += u64::from(cell != FIRST_INPUT_GRADIENT);
                continue;
            }
            let communicator = layout.communicator(self.rows[cell.row].parallelism, call.scope)?;
            if communicator.size == 1 {
                alone.push(call.scope);
            } else {
                exchanges.insert(cell, Exchange { call, communicator });
            }
        }
        if never_started > 0 {
            let parallelism = self.header.parallelism.name();
            let collectives = counted(never_started, "collective");
            notes.push(format!("the run leaves out {collectives} that {parallelism} never starts"));
        }
        notes.extend(layout.guesses(&alone));
        let broadcasts = exchanges.values().filter(|own| own.call.collective == Collective::Broadcast).count();
        if broadcasts > 0 {
            let broadcasts = counted(broadcasts, "broadcast");
            notes.push(format!("the run includes {broadcasts} from the lowest rank, which SimAI would leave out"));
        }
        Ok(exchanges)
    }

    /// The convention of the tool that wrote the file, or of the tool that most such files come from.
    fn usual_all_gather_size(&self) -> AllGatherSize {
        match self.header.parallelism {
            Parallelism::Micro | Parallelism::TransformerWithRecomputation => AllGatherSize::Output,
            _ if self.header.has_simai_keys => AllGatherSize::Output,
            _ => AllGatherSize::Input,
        }
    }

    /// Whether both SimAI and ASTRA-sim 1.0 have files like this one, so that its all-gathers are ambiguous.
    fn is_tool_unknown(&self) -> bool {
        match self.header.parallelism {
            _ if self.header.has_simai_keys => false,
            Parallelism::Micro | Parallelism::Transformer => true,
            Parallelism::TransformerWithRecomputation => !self.has_mirrored_all_gather(),
            _ => false,
        }
    }

    /// Whether an all-gather has the size of a reduce-scatter in the same groups. Training pairs the two, and the pair has
    /// one size only if sizes count the whole buffer.
    fn has_mirrored_all_gather(&self) -> bool {
        let sizes_of = |collective: Collective| {
            let calls = self.calls().filter(move |(_, call)| call.collective == collective);
            BTreeSet::from_iter(calls.map(|(_, call)| (call.scope, call.size)))
        };
        !sizes_of(Collective::AllGather).is_disjoint(&sizes_of(Collective::ReduceScatter))
    }

    /// The totals of the file as it is written.
    fn reading(&self, ranks: u32, convention: AllGatherSize) -> Reading {
        let size_convention = match convention {
            AllGatherSize::Output => "the whole buffer, in bytes".into(),
            AllGatherSize::Input => "one rank's input, in bytes".into(),
        };
        let nodes = self.rows.len() as u64;
        let mut reading = Reading { format: "simai", ranks, nodes, size_convention, ..Reading::default() };
        for cell in self.cells() {
            let work = self.work(cell);
            reading.compute_ns += work.compute.as_nanos();
            if let Some(call) = work.call {
                let suffix = match call.scope {
                    Scope::Model | Scope::Data => "",
                    Scope::Expert => " (ep)",
                    Scope::ExpertData => " (dp-ep)",
                };
                reading.count(&format!("{} {}{suffix}", cell.pass.name(), call.collective.name()), call.size);
            }
        }
        reading
    }
}

fn ambiguity_of_sizes(taken: AllGatherSize) -> String {
    let output = "the whole buffer, as SimAI does";
    let input = "one rank's input, as ASTRA-sim does";
    let (taken, other, value) = match taken {
        AllGatherSize::Output => (output, input, "input"),
        AllGatherSize::Input => (input, output, "output"),
    };
    format!(
        "the header does not show which tool the file is for, so the size of an all-gather is ambiguous; it is read as \
         {taken}; to read it as {other}, set `workload.all_gather_size = \"{value}\"`"
    )
}

/// What every rank does in an iteration.
struct Script<'a> {
    iteration: &'a Iteration,
    actions: Vec<Action>,
    exchanges: BTreeMap<Cell, Exchange>,
    /// For each communicator, the group of each rank.
    groups: BTreeMap<Communicator, Vec<u32>>,
}

impl Script<'_> {
    /// Adds the nodes of `count` iterations of one rank to the graph.
    fn write(&self, graph: &mut Graph, rank: EndpointId, count: u64) -> Result<(), Problem> {
        let mut last = None;
        // The last node of each collective that runs in the background, and those that the next compute waits for.
        let mut in_background = BTreeMap::new();
        let mut awaited = Vec::new();
        for &action in (0..count).flat_map(|_| &self.actions) {
            match action {
                Action::Compute(cell) => {
                    let task = Task::Compute(self.iteration.work(cell).compute);
                    last = Some(graph.add(rank, task, last.into_iter().chain(awaited.drain(..))));
                }
                Action::Run(cell) => last = self.add_collective(graph, rank, cell, last)?.or(last),
                Action::Start(cell) => {
                    if let Some(end) = self.add_collective(graph, rank, cell, last)? {
                        in_background.insert(cell, end);
                    }
                }
                Action::Wait(cell) => awaited.extend(in_background.remove(&cell)),
            }
        }
        Ok(())
    }

    /// Adds a cell's collective and the update after it, if it moves data. Returns the node of the update.
    fn add_collective(
        &self,
        graph: &mut Graph,
        rank: EndpointId,
        cell: Cell,
        after: Option<u32>,
    ) -> Result<Option<u32>, Problem> {
        let Some(Exchange { call, communicator }) = self.exchanges.get(&cell) else { return Ok(None) };
        let group = self.groups[communicator][usize::from(rank)];
        let node = graph.add_collective(rank, group, (call.collective, call.size), after)?;
        Ok(Some(graph.add(rank, Task::Delay(self.iteration.rows[cell.row].update), [node])))
    }
}
