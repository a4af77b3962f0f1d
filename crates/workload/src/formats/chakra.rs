//! Chakra execution traces, which have a file of nodes for each rank and perhaps a file of communicator groups.

mod arguments;
mod builder;
mod capture;
mod dependencies;
mod file;
mod findings;
mod group_file;
mod groups;
mod names;
mod reader;
mod records;
mod work;

use std::collections::BTreeMap;
use std::path::Path;

use flitwise_base::config::{Diagnostic, Location, Resolver};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::{self, counted, file_name};
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::DataType;
use flitwise_base::units::{Bytes, Picos};
use flitwise_cluster::MAX_RANKS;

use self::builder::GraphBuilder;
use self::file::RankFile;
use self::findings::{Finding, Findings};
use self::group_file::GroupFile;
use self::groups::{Definitions, Members};
use self::names::TracePaths;
pub use self::names::is_named_by;
use self::records::Writer;
use self::work::Work;
use crate::collective_kind::Collective;
use crate::graph::{CollectiveConfig, Graph, MAX_NODES};
use crate::keys::{DIMENSIONS, ELEMENT, GROUPS, PATH};
use crate::kind::{Blueprint, Built};
use crate::platform::{Platform, WorkloadNodes};
use crate::roofline::Roofline;
use crate::trace_summary::{TraceFormat, TraceSummary};
use crate::workload::WorkloadInfo;

/// The files of one trace.
pub struct Trace {
    /// What the names of the files have in common.
    name: String,
    /// The file of each rank, or only that of rank 0.
    files: Vec<RankFile>,
    groups: GroupFile,
    /// The number of ranks of the job, if a file records it.
    world_size: Option<u32>,
    findings: Findings,
}

impl Trace {
    /// Reads the files of all the ranks. `path` is a folder, a prefix, or the file of any one rank.
    pub fn read(path: &Path, resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let TracePaths { name, paths } = TracePaths::find(path, inputs)?;
        let mut files = Vec::new();
        let mut findings = Findings::default();
        let mut nodes_left = MAX_NODES;
        for (rank, path) in paths.iter().enumerate() {
            let file = reader::read(path, nodes_left, inputs, &mut findings).map_err(|error| {
                error.within(&format!("{}, rank {rank}", file_name(path))).at(Location::Key(PATH.name()))
            })?;
            nodes_left = nodes_left.saturating_sub(file.nodes.len() as u64);
            files.push(file);
        }
        let groups =
            GroupFile::read(resolver.peek(&GROUPS).as_deref(), &paths[0].with_file_name(&name), &files, inputs)?;
        if let Some(path) = &groups.path {
            resolver.record(&GROUPS, path.clone());
        }
        let world_size = files.iter().find_map(|file| file.definitions.world_size);
        let trace = Self { name, files, groups, world_size, findings };
        trace.check_file_count()?;
        trace.check_communication()?;
        trace.check_compute()?;
        for warning in trace.findings.warnings() {
            resolver.warn(format!("{}: {warning}", trace.name));
        }
        Ok(trace)
    }

    fn all_work(&self) -> impl Iterator<Item = Work> {
        self.files.iter().flat_map(|file| &file.nodes).copied()
    }

    /// Checks that there is a file for each rank that the files record, or else only that of rank 0.
    fn check_file_count(&self) -> Result<(), Diagnostic> {
        let present = self.files.len() as u32;
        for file in &self.files {
            let Definitions { world_size, min_world_size, .. } = file.definitions;
            let recorded = world_size.unwrap_or(min_world_size.max(present));
            let bound = if world_size.is_some() { "" } else { "at least " };
            if recorded > MAX_RANKS {
                let cause = format!(
                    "{} records a job of {bound}{recorded} ranks, and a cluster has at most {MAX_RANKS}",
                    file.name
                );
                return Err(PATH.error(cause, "use a smaller trace"));
            }
            if present > 1 && recorded != present {
                let cause =
                    format!("{} records a job of {bound}{recorded} ranks, and there are {present} files", file.name);
                return Err(PATH.error(cause, "give the files of all the ranks of one job"));
            }
        }
        Ok(())
    }

    /// Refuses the trace of a job that communicated, if none of that communication can be replayed.
    fn check_communication(&self) -> Result<(), Diagnostic> {
        if self.all_work().any(Work::communicates) {
            return Ok(());
        }
        let Self { name, findings, .. } = self;
        let mistyped = findings.count(Finding::CommunicationAsCompute);
        if mistyped > 0 {
            let cause = format!(
                "{name} has no communication to replay: its converter typed {} as compute, such as {}",
                counted(mistyped, "communication kernel"),
                findings.mistyped_name
            );
            let remedy = "convert the capture again with a Chakra release that knows these kernels' names";
            return Err(PATH.error(cause, remedy));
        }
        let calls = findings.count(Finding::CallWithoutKernel) + findings.count(Finding::UnprofiledCall);
        if calls > 0 {
            let calls = counted(calls, "communication call");
            let cause = format!("{name} has no communication to replay: the host makes {calls}, but none has a kernel");
            let remedy = "capture a job that uses NCCL with the profiler on, and link the two traces before converting";
            return Err(PATH.error(cause, remedy));
        }
        Ok(())
    }

    /// Refuses the trace of a job that computed, if none of that compute has a time.
    fn check_compute(&self) -> Result<(), Diagnostic> {
        let untimed = self.findings.count(Finding::UntimedCompute);
        let takes_time = |work| matches!(work, Work::Timed { time: Picos(1..), .. } | Work::Estimated { .. });
        if untimed == 0 || self.all_work().any(takes_time) {
            return Ok(());
        }
        let cause = format!(
            "{} has {}, and none has a time: there is no `duration_micros`, `num_ops` or `tensor_size`",
            self.name,
            counted(untimed, "compute node")
        );
        Err(PATH.error(cause, "write one of those where the trace is made, or give the nodes type 0"))
    }

    /// Returns whether the sizes in the file of rank 0 would be the same in a job of any number of ranks, as DDP's are.
    fn suits_any_size(&self) -> bool {
        use Collective::{AllReduce, Barrier, Broadcast, Reduce};
        self.all_work().all(|work| match work {
            Work::Collective { collective: AllReduce | Broadcast | Reduce | Barrier, group, .. } => {
                self.groups.definition(self.files[0].groups.name(group), 0, &self.files) == Some(&Members::All)
            }
            _ => !work.communicates(),
        })
    }

    /// Returns the number of ranks that run a copy of rank 0's file, when that is the only one.
    fn copies(
        &self,
        context: WorkloadNodes,
        notes: &mut Vec<String>,
        resolver: &mut Resolver,
    ) -> Result<u32, Diagnostic> {
        let name = &self.name;
        let accelerators = context.ranks();
        let copies = self.world_size.filter(|_| !self.suits_any_size()).unwrap_or(accelerators);
        if self.files[0].nodes.len() as u64 * u64::from(copies) > MAX_NODES {
            let cause = format!("{copies} copies of {name} are more than {MAX_NODES} nodes");
            return Err(ACCELERATORS.error(cause, "choose fewer accelerators"));
        }
        match self.world_size {
            Some(size) if size == copies => {
                notes.push(format!("only rank 0 has a file, so each of the job's {size} ranks runs a copy of it"));
            }
            Some(size) => resolver.warn(format!(
                "{name} is rank 0 of a job of {size}, and each of the {copies} accelerators runs a copy of it"
            )),
            None => resolver.warn(format!(
                "{name} has only the file of rank 0, so each of the {copies} accelerators runs a copy of it"
            )),
        }
        Ok(copies)
    }

    /// Adds to an error that all ranks run one file, if they do, since that is the likely cause of any disagreement.
    fn explain_copies(&self, error: Diagnostic, ranks: u32) -> Diagnostic {
        if self.files.len() > 1 || error.location == Location::Key(DIMENSIONS.name()) {
            return error;
        }
        let cause = format!("only rank 0 has a file, so all {ranks} ranks run it: {}", error.cause);
        Diagnostic { cause, remedy: "add the other ranks' files".into(), ..error }
    }

    /// Warns of the calls of size 0, which move nothing, and refuses a trace in which no call moves anything.
    fn check_sizes(&self, graph: &Graph, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        let mut empty_calls = BTreeMap::<Collective, u64>::new();
        let mut has_traffic = false;
        for (collective, has_no_bytes) in graph.collectives() {
            if has_no_bytes {
                *empty_calls.entry(collective).or_default() += 1;
            } else if collective != Collective::Barrier {
                has_traffic = true;
            }
        }
        if empty_calls.is_empty() {
            return Ok(());
        }
        let calls = text::list(empty_calls.iter().map(|(collective, &count)| counted(count, collective.name())));
        if has_traffic {
            resolver.warn(format!("{}: `comm_size` is 0 in {calls}, where no data is moved", self.name));
            return Ok(());
        }
        let cause = format!("{} has no traffic to replay: it has {calls}, and every `comm_size` is 0", self.name);
        Err(PATH.error(cause, "write the sizes where the trace is made; a converter gives 0 if it finds no tensor"))
    }

    /// Returns the findings of the files, together with those that show only when the ranks are put together.
    fn findings_with(&self, builder: &GraphBuilder) -> Findings {
        use Collective::{Broadcast, Gather, Reduce, Scatter};
        let has_root =
            |(collective, _): &(Collective, bool)| matches!(collective, Reduce | Gather | Scatter | Broadcast);
        let mut findings = self.findings.clone();
        findings.add(Finding::UnnamedRoot, builder.graph.collectives().filter(has_root).count() as u64);
        findings.add(Finding::UnevenAllToAll, builder.graph.uneven_calls());
        findings.add(Finding::LoneMember, builder.lone_collectives);
        findings
    }

    fn reading(&self, element: u64, groups: usize) -> TraceSummary {
        let unit = if element == 1 { "bytes".into() } else { format!("elements of {element} B") };
        let size_convention = format!("one rank's input, in {unit}");
        let mut reading = TraceSummary {
            nodes: self.files.iter().map(|file| file.written_nodes).sum(),
            groups,
            counts_elements: element != 1,
            compute_ns: self.files.iter().map(|file| file.written_compute.as_nanos()).sum(),
            ..TraceSummary::new(TraceFormat::Chakra, self.files.len() as u32, size_convention)
        };
        for work in self.all_work() {
            match work {
                Work::Collective { collective, size, .. } => reading.add_communication(collective.name(), size),
                Work::Message { sends, size, .. } => {
                    reading.add_communication(if sends { "send" } else { "receive" }, size)
                }
                Work::Nothing | Work::Timed { .. } | Work::Estimated { .. } => {}
            }
        }
        reading
    }
}

impl Blueprint for Trace {
    /// Returns the number of ranks, unless rank 0 has the only file and does not record it.
    fn nodes(&self, _pods: u32) -> Option<u32> {
        match self.files.len() as u32 {
            1 => self.world_size,
            files => Some(files),
        }
    }

    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        let mut notes = Vec::new();
        let files = self.files.len() as u32;
        let ranks = if files == 1 { self.copies(context, &mut notes, resolver)? } else { files };
        context.check_ranks(&self.name, ranks, resolver)?;
        if files > 1 && files % 2 == 1 && self.world_size.is_none() {
            notes.push(format!(
                "no file records the number of ranks, so check that none is missing after these {files}"
            ));
        }

        let counts_elements = self.files[0].writer == Writer::Stage;
        let element = resolver.get_or(&ELEMENT, Bytes(if counts_elements { 2 } else { 1 }))?.0;
        if counts_elements && !resolver.is_given(&ELEMENT) {
            let key = resolver.name(&ELEMENT);
            notes.push(format!("STAGE's sizes count elements, whose width is taken as 2 B; `{key}` sets it"));
        }
        let needs_roofline = self.all_work().any(|work| matches!(work, Work::Estimated { .. }));
        let roofline = if needs_roofline { Some(Roofline::resolve(resolver)?) } else { None };
        let needs_dimensions = self.all_work().any(|work| matches!(work, Work::Collective { dimensions: Some(_), .. }));
        let dimensions = if needs_dimensions { resolver.get_optional(&DIMENSIONS)? } else { None };
        let config = CollectiveConfig::resolve(resolver, platform, DataType::Bf16)?;

        let mut builder = GraphBuilder::new(&self.files, &self.groups, ranks, element, roofline, dimensions.as_deref());
        for rank in 0..ranks {
            builder.add_rank(rank).map_err(|error| self.explain_copies(error, ranks))?;
        }
        self.check_sizes(&builder.graph, resolver)?;
        notes.extend(self.findings_with(&builder).notes());
        let info = WorkloadInfo {
            memory_bound_share: builder.memory_bound_share(),
            description: format!("Chakra trace {}", self.name),
            trace: Some(self.reading(element, builder.group_count())),
            notes,
            ..WorkloadInfo::default()
        };
        builder.graph.build(&config, info, &PATH, resolver)
    }
}
