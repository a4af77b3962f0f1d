//! The files of other tools: which format a path has, and what a run says of what it read.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::file_kind::FileKind;
use super::{Context, Error, Platform, Settings, Workload, chakra, flows, htsim, msccl, simai};
use flitwise_base::support::text::{counted, file_name};
use flitwise_base::support::{Inputs, Invalid};

pub const KEY: &str = "workload.path";

pub enum Trace {
    Htsim(htsim::Matrix),
    Chakra(chakra::Trace),
    SimAi(simai::Iteration),
    Msccl(msccl::File),
}

/// What a trace holds. Counts and sizes are as it writes them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Reading {
    pub format: &'static str,
    pub ranks: u32,
    /// Chakra's nodes over all ranks, SimAI's rows, MSCCL's steps, or htsim's flows.
    pub nodes: u64,
    pub groups: usize,
    pub size_convention: String,
    pub communication: BTreeMap<String, Volume>,
    /// The sum of the durations of compute.
    pub compute_ns: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Volume {
    pub count: u64,
    pub bytes: u64,
}

impl Reading {
    /// For the head of a report.
    pub fn lines(&self) -> [String; 2] {
        let Self { ranks, nodes, groups, size_convention, communication, .. } = self;
        let noun = match self.format {
            "simai" => "row",
            "msccl" => "step",
            "htsim" => "flow",
            _ => "node",
        };
        let unit = if size_convention.contains("elements") { "elements" } else { "B" };
        let volume = |(kind, volume): (&String, &Volume)| format!("{} {kind} ({} {unit})", volume.count, volume.bytes);
        let volumes = communication.iter().map(volume).collect::<Vec<_>>().join(", ");
        [
            format!(
                "  read: {}, {}, {}; a size is {size_convention}",
                counted(ranks, "rank"),
                counted(nodes, noun),
                counted(groups, "group")
            ),
            format!("  as written: {}", if volumes.is_empty() { "no communication" } else { &volumes }),
        ]
    }

    pub fn count(&mut self, kind: &str, bytes: u64) {
        let volume = self.communication.entry(kind.into()).or_default();
        (volume.count, volume.bytes) = (volume.count + 1, volume.bytes.saturating_add(bytes));
    }
}

impl Trace {
    pub fn read(settings: &Settings, inputs: &mut Inputs, warnings: &mut Vec<String>) -> Result<Self, Error> {
        let Some(path) = &settings.path else {
            let remedy = "give a Chakra trace, a SimAI workload, an MSCCL algorithm or an htsim matrix";
            return Err(Invalid::new(KEY, "a `trace` workload needs a file", remedy).into());
        };
        if chakra::is_named_by(path) {
            return match chakra::Trace::read(path, settings, inputs, warnings) {
                Ok(trace) => Ok(Self::Chakra(trace)),
                // Another kind of file may have been given the name of a trace.
                Err(error) => match FileKind::of_file(path, inputs) {
                    Some(kind) if kind.excludes_chakra() => Err(misnamed(path, &kind)),
                    _ => Err(error.into()),
                },
            };
        }
        let text = match inputs.read_text(path) {
            Ok(text) => text,
            Err(error) => {
                // Profiles are often larger than a text may be, and their kind is the better explanation.
                if let Some(kind) = FileKind::of_file(path, inputs).filter(|kind| kind.is_other_tools_file()) {
                    return Err(not_a_workload(path, &kind).into());
                }
                let remedy = "check the path, which in a scenario file is relative to that file; a Chakra trace is PREFIX.RANK.et";
                return Err(Invalid::new(KEY, format!("cannot read {}: {error}", path.display()), remedy).into());
            }
        };
        match FileKind::of_text(&text) {
            FileKind::Msccl => Ok(Self::Msccl(msccl::File::parse(path, &text, settings)?)),
            FileKind::SimAi => Ok(Self::SimAi(simai::Iteration::parse(path, &text, settings, warnings)?)),
            FileKind::Matrix => Ok(Self::Htsim(htsim::parse(path, &text, settings, warnings)?)),
            FileKind::Binary => {
                let kind = FileKind::of_file(path, inputs).unwrap_or(FileKind::Binary);
                Err(not_a_workload(path, &kind).into())
            }
            kind => {
                let Invalid { cause, remedy, .. } = not_a_workload(path, &kind);
                Err(at_line(path, &text, 1, cause, remedy))
            }
        }
    }

    /// As many as it names, if it does.
    pub fn nodes(&self) -> Option<u32> {
        let ranks = match self {
            Self::Htsim(matrix) => Some(matrix.nodes),
            Self::Chakra(trace) => trace.ranks(),
            Self::SimAi(iteration) => iteration.ranks(),
            Self::Msccl(file) => Some(file.ranks()),
        };
        ranks.map(|ranks| ranks.max(2))
    }

    pub fn build(
        &self,
        given: &Settings,
        used: &mut Settings,
        context: Context,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<Box<dyn Workload>, Invalid> {
        used.path.clone_from(&given.path);
        let name = given.path.as_deref().map(file_name).unwrap_or_default();
        Ok(match self {
            Self::Htsim(matrix) => Box::new(flows::Flows::new(matrix.clone(), name, given, used, context)?),
            Self::Chakra(trace) => Box::new(trace.build(given, used, context, platform, warnings)?),
            Self::SimAi(iteration) => Box::new(iteration.build(&name, given, used, context, platform, warnings)?),
            Self::Msccl(file) => Box::new(file.build(&name, given, used, context, platform, warnings)?),
        })
    }
}

/// The refusal of a file that `workload.path` cannot take.
fn not_a_workload(path: &Path, kind: &FileKind) -> Invalid {
    let formats = "a Chakra trace, a SimAI workload, an MSCCL algorithm or an htsim connection matrix";
    let name = file_name(path);
    let advice = kind.advice();
    let cause = match kind {
        FileKind::Chakra => format!("{name} is {}, but it is not named as one", advice.what),
        FileKind::Gzipped(_) => format!("{name} is {}", advice.what),
        _ => format!("{name} is {}, not {formats}", advice.what),
    };
    Invalid::new(KEY, cause, advice.remedy)
}

/// The refusal of a file that has the name of a Chakra trace and is something else.
fn misnamed(path: &Path, kind: &FileKind) -> Error {
    let advice = kind.advice();
    let cause = format!("{} is named as a Chakra trace, but it is {}", file_name(path), advice.what);
    let remedy = match kind {
        FileKind::SimAi | FileKind::Msccl | FileKind::Matrix => {
            "rename it so that it does not end in .et or .eg".into()
        }
        _ => advice.remedy,
    };
    Invalid::new(KEY, cause, remedy).into()
}

/// An error in a line of a text, counted from 1.
pub fn at_line(path: &Path, text: &str, line: usize, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    let text = text.lines().nth(line - 1).unwrap_or_default().trim_end().to_owned();
    Error::File { path: path.to_owned(), line, text, cause: cause.into(), remedy: remedy.into() }
}

/// The pod must have an accelerator for each rank.
pub fn check_ranks(name: &str, ranks: u32, context: Context, warnings: &mut Vec<String>) -> Result<(), Invalid> {
    let accelerators = u32::from(context.accelerators);
    if ranks > accelerators {
        let cause = format!("{name} has {ranks} ranks, and the pod has {accelerators} accelerators");
        let remedy = "give the pod as many: without this key or a preset, it takes the workload's size";
        return Err(Invalid::new("pod.accelerators", cause, remedy));
    }
    if ranks < accelerators {
        warnings.push(format!(
            "{name} has {}, so {} of the {accelerators} accelerators are idle",
            counted(ranks, "rank"),
            accelerators - ranks
        ));
    }
    Ok(())
}
