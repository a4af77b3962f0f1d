//! Chakra execution traces: a file of nodes for each rank, and perhaps a file of groups.

mod arguments;
mod builder;
mod capture;
mod dependencies;
mod file;
mod findings;
mod groups;
mod names;
mod records;
mod work;

use std::collections::BTreeMap;
use std::path::Path;

use builder::Builder;
use file::File;
use findings::{Finding, Findings};
use groups::{Groups, Members};
use names::RankFiles;
pub use names::is_named_by;
use work::Work;

use super::collective::Collective;
use super::graph::{Graph, MAX_NODES, Replay, Tuning};
use super::roofline::Roofline;
use super::trace::{KEY, check_ranks};
use super::{Context, Platform, Reading, Settings, WorkloadInfo};
use flitwise_base::support::text::{counted, file_name};
use flitwise_base::support::{Inputs, Invalid, text};
use flitwise_base::transaction::{DataType, EndpointId, MAX_ACCELERATORS};
use flitwise_base::units::{Bytes, Picos};

const DAMAGED: &str = "check that the file is a whole Chakra trace";

/// The tool that wrote a file, as far as it changes what the file means.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Writer {
    /// Chakra's converter, from a capture of a PyTorch job.
    PyTorch,
    /// The generator STAGE, whose sizes count elements.
    Stage,
    #[default]
    Other,
}

pub struct Trace {
    name: String,
    files: Vec<File>,
    groups: Groups,
    /// The number of ranks of the job, if a file records it.
    world_size: Option<u32>,
    findings: Findings,
}

impl Trace {
    pub fn read(
        path: &Path,
        settings: &Settings,
        inputs: &mut Inputs,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let RankFiles { name, paths } = RankFiles::find(path, inputs)?;
        let mut files = Vec::new();
        let mut findings = Findings::default();
        let mut room = MAX_NODES;
        for (rank, path) in paths.iter().enumerate() {
            let file = File::read(path, room, inputs, &mut findings).map_err(|(cause, remedy)| {
                Invalid::new(KEY, format!("{}, rank {rank}: {cause}", file_name(path)), remedy)
            })?;
            room = room.saturating_sub(file.nodes.len() as u64);
            files.push(file);
        }
        let groups = Groups::read(settings.groups.as_deref(), &paths[0].with_file_name(&name), &files, inputs)?;
        let world_size = files.iter().find_map(|file| file.definitions.world_size);
        let trace = Self { name, files, groups, world_size, findings };
        trace.check_file_count()?;
        trace.check_communication()?;
        trace.check_compute()?;
        warnings.extend(trace.findings.warnings().map(|warning| format!("{}: {warning}", trace.name)));
        Ok(trace)
    }

    fn works(&self) -> impl Iterator<Item = Work> {
        self.files.iter().flat_map(|file| &file.nodes).copied()
    }

    /// There must be a file for each rank that the files record, or else only that of rank 0.
    fn check_file_count(&self) -> Result<(), Invalid> {
        let present = self.files.len() as u32;
        for file in &self.files {
            let (bound, recorded) = match file.definitions.world_size {
                Some(size) => ("", size),
                None => ("at least ", file.definitions.least_world_size.max(present)),
            };
            if recorded > MAX_ACCELERATORS {
                let cause = format!(
                    "{} records a job of {bound}{recorded} ranks, and a pod has at most {MAX_ACCELERATORS}",
                    file.name
                );
                return Err(Invalid::new(KEY, cause, "use a smaller trace"));
            }
            if present > 1 && recorded != present {
                let cause =
                    format!("{} records a job of {bound}{recorded} ranks, and there are {present} files", file.name);
                return Err(Invalid::new(KEY, cause, "give the files of all the ranks of one job"));
            }
        }
        Ok(())
    }

    /// A job that communicated must not pass for one that did not.
    fn check_communication(&self) -> Result<(), Invalid> {
        if self.works().any(Work::communicates) {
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
            return Err(Invalid::new(KEY, cause, remedy));
        }
        let calls = findings.count(Finding::CallWithoutKernel) + findings.count(Finding::UnprofiledCall);
        if calls > 0 {
            let calls = counted(calls, "communication call");
            let cause = format!("{name} has no communication to replay: the host makes {calls}, but none has a kernel");
            let remedy = "capture a job that uses NCCL with the profiler on, and link the two traces before converting";
            return Err(Invalid::new(KEY, cause, remedy));
        }
        Ok(())
    }

    /// A job that computed must not pass for one that did not.
    fn check_compute(&self) -> Result<(), Invalid> {
        let untimed = self.findings.count(Finding::UntimedCompute);
        let takes_time = |work| matches!(work, Work::Timed { time: Picos(1..), .. } | Work::Estimated { .. });
        if untimed == 0 || self.works().any(takes_time) {
            return Ok(());
        }
        let cause = format!(
            "{} has {}, and none has a time: there is no `duration_micros`, `num_ops` or `tensor_size`",
            self.name,
            counted(untimed, "compute node")
        );
        Err(Invalid::new(KEY, cause, "write one of those where the trace is made, or give the nodes type 0"))
    }

    /// The number of ranks, unless rank 0 has the only file and does not record it.
    pub fn ranks(&self) -> Option<u32> {
        match self.files.len() as u32 {
            1 => self.world_size,
            files => Some(files),
        }
    }

    /// Whether the sizes in the file of rank 0 would be the same in a job of any number of ranks, as DDP's are.
    fn suits_any_size(&self) -> bool {
        use Collective::{AllReduce, Barrier, Broadcast, Reduce};
        self.works().all(|work| match work {
            Work::Collective { collective: AllReduce | Broadcast | Reduce | Barrier, group, .. } => {
                self.groups.definition(self.files[0].groups.name(group), 0, &self.files) == Some(&Members::All)
            }
            _ => !work.communicates(),
        })
    }

    /// The number of ranks that run a copy of rank 0's file, which is the only one.
    fn copies(&self, context: Context, notes: &mut Vec<String>, warnings: &mut Vec<String>) -> Result<u32, Invalid> {
        let name = &self.name;
        let accelerators = u32::from(context.accelerators);
        let copies = self.world_size.filter(|_| !self.suits_any_size()).unwrap_or(accelerators);
        if self.files[0].nodes.len() as u64 * u64::from(copies) > MAX_NODES {
            let cause = format!("{copies} copies of {name} are more than {MAX_NODES} nodes");
            return Err(Invalid::new("pod.accelerators", cause, "choose fewer"));
        }
        match self.world_size {
            Some(size) if size == copies => {
                notes.push(format!("only rank 0 has a file, so each of the job's {size} ranks runs a copy of it"));
            }
            Some(size) => warnings.push(format!(
                "{name} is rank 0 of a job of {size}, and each of the {copies} accelerators runs a copy of it"
            )),
            None => warnings.push(format!(
                "{name} has only the file of rank 0, so each of the {copies} accelerators runs a copy of it"
            )),
        }
        Ok(copies)
    }

    pub fn build(
        &self,
        given: &Settings,
        used: &mut Settings,
        context: Context,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<Replay, Invalid> {
        let mut notes = Vec::new();
        let files = self.files.len() as u32;
        let ranks = if files == 1 { self.copies(context, &mut notes, warnings)? } else { files };
        check_ranks(&self.name, ranks, context, warnings)?;
        if files > 1 && files % 2 == 1 && self.world_size.is_none() {
            notes.push(format!(
                "no file records the number of ranks, so check that none is missing after these {files}"
            ));
        }

        used.groups.clone_from(&self.groups.path);
        let counts_elements = self.files[0].writer == Writer::Stage;
        let element = *used.element.insert(given.element.unwrap_or(Bytes(if counts_elements { 2 } else { 1 })));
        let element = Invalid::unless_within("workload.element", element, Bytes(1)..=Bytes(16))?.0;
        if counts_elements && given.element.is_none() {
            notes.push("STAGE's sizes count elements, whose width is taken as 2 B; `workload.element` sets it".into());
        }
        let is_estimated = self.works().any(|work| matches!(work, Work::Estimated { .. }));
        let unused = &mut Settings::default();
        let roofline = Roofline::new(given, if is_estimated { used } else { unused })?;
        if self.works().any(|work| matches!(work, Work::Collective { dimensions: Some(_), .. })) {
            used.dimensions.clone_from(&given.dimensions);
        }
        let tuning = Tuning::new(given, used, platform, DataType::Bf16, true)?;

        let mut builder = Builder::new(self, ranks, element, roofline, used.dimensions.as_deref());
        for rank in 0..ranks as EndpointId {
            builder.add_rank(rank).map_err(|error| self.explain_copies(error, ranks))?;
        }
        self.check_sizes(&builder.graph, warnings)?;
        notes.extend(self.findings_with(&builder).notes());
        let info = WorkloadInfo {
            memory_bound_share: builder.memory_bound_share(),
            description: format!("Chakra trace {}", self.name),
            reading: Some(self.reading(element, builder.group_count())),
            notes,
            ..WorkloadInfo::default()
        };
        Replay::new(builder.graph, &tuning, info, KEY, warnings)
    }

    /// Where all ranks run one file, that is the likely cause of any disagreement among them.
    fn explain_copies(&self, error: Invalid, ranks: u32) -> Invalid {
        if self.files.len() > 1 || error.key == "workload.dimensions" {
            return error;
        }
        let cause = format!("only rank 0 has a file, so all {ranks} ranks run it: {}", error.cause);
        Invalid { cause, remedy: "add the other ranks' files".into(), ..error }
    }

    /// Calls of size 0 move nothing. They are refused if no call moves anything, and otherwise draw a warning.
    fn check_sizes(&self, graph: &Graph, warnings: &mut Vec<String>) -> Result<(), Invalid> {
        let mut empty_calls = BTreeMap::<Collective, u64>::new();
        let mut has_traffic = false;
        for (collective, is_empty) in graph.call_kinds() {
            if is_empty {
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
            warnings.push(format!("{}: `comm_size` is 0 in {calls}, where no data is moved", self.name));
            return Ok(());
        }
        let cause = format!("{} has no traffic to replay: it has {calls}, and every `comm_size` is 0", self.name);
        Err(Invalid::new(
            KEY,
            cause,
            "write the sizes where the trace is made; a converter gives 0 if it finds no tensor",
        ))
    }

    /// Adds the findings that show only when the ranks are put together.
    fn findings_with(&self, builder: &Builder) -> Findings {
        use Collective::{Broadcast, Gather, Reduce, Scatter};
        let has_root =
            |(collective, _): &(Collective, bool)| matches!(collective, Reduce | Gather | Scatter | Broadcast);
        let mut findings = self.findings.clone();
        findings.add(Finding::UnnamedRoot, builder.graph.call_kinds().filter(has_root).count() as u64);
        findings.add(Finding::UnevenAllToAll, builder.graph.uneven_calls());
        findings.add(Finding::LoneMember, builder.lone_collectives);
        findings
    }

    fn reading(&self, element: u64, groups: usize) -> Reading {
        let unit = if element == 1 { "bytes".into() } else { format!("elements of {element} B") };
        let mut reading = Reading {
            format: "chakra",
            ranks: self.files.len() as u32,
            nodes: self.files.iter().map(|file| file.written_nodes).sum(),
            groups,
            size_convention: format!("one rank's input, in {unit}"),
            compute_ns: self.files.iter().map(|file| file.written_compute.as_nanos()).sum(),
            ..Reading::default()
        };
        for work in self.works() {
            match work {
                Work::Collective { collective, size, .. } => reading.count(collective.name(), size),
                Work::Message { sends, size, .. } => reading.count(if sends { "send" } else { "receive" }, size),
                Work::Nothing | Work::Timed { .. } | Work::Estimated { .. } => {}
            }
        }
        reading
    }
}
