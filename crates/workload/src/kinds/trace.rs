//! The kind `trace`: a workload from another tool's file. This finds the file's format, and hands it to that format's
//! reader.

use std::path::Path;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;

use crate::formats::{FileKind, TextFile, chakra, htsim, msccl, simai};
use crate::keys::{self, PATH};
use crate::kind::{Blueprint, Built, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};

pub const KIND: WorkloadKind = WorkloadKind {
    name: "trace",
    description: "The accelerators replay a Chakra trace, a SimAI workload, an MSCCL algorithm or an htsim connection \
                  matrix. The pod takes its size from the file.",
    tables: &[&keys::COLLECTIVES, &keys::ROOFLINE, &keys::PARALLELISM, &keys::TRACES],
    implied_by: &[&PATH],
    open,
};

/// A pod needs two nodes, even for a trace that has one rank.
const MIN_NODES: u32 = 2;

/// A file that has been read, in any of the formats.
struct Trace(Box<dyn Blueprint>);

impl Blueprint for Trace {
    fn nodes(&self, pods: u32) -> Option<u32> {
        self.0.nodes(pods).map(|nodes| nodes.max(MIN_NODES))
    }

    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        self.0.build(resolver, context, platform)
    }
}

fn open(resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Box<dyn Blueprint>, Diagnostic> {
    let Some(path) = resolver.get_optional(&PATH)? else {
        let remedy = "give a Chakra trace, a SimAI workload, an MSCCL algorithm or an htsim matrix";
        return Err(PATH.error("a `trace` workload needs a file", remedy));
    };
    let read = if chakra::is_named_by(&path) { read_chakra } else { read_text };
    Ok(Box::new(Trace(read(&path, resolver, inputs)?)))
}

fn read_chakra(path: &Path, resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Box<dyn Blueprint>, Diagnostic> {
    match chakra::Trace::read(path, resolver, inputs) {
        Ok(trace) => Ok(Box::new(trace)),
        // Another kind of file may have been given the name of a trace.
        Err(error) => match FileKind::of_file(path, inputs) {
            Some(kind) if kind.excludes_chakra() => Err(misnamed(path, &kind)),
            _ => Err(error),
        },
    }
}

fn read_text(path: &Path, resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Box<dyn Blueprint>, Diagnostic> {
    let text = match inputs.read_text(path) {
        Ok(text) => text,
        Err(error) => {
            // Profiles are often larger than a text may be, and their kind is the better explanation.
            if let Some(kind) = FileKind::of_file(path, inputs).filter(FileKind::is_other_tools_file) {
                return Err(not_a_workload(path, &kind));
            }
            let remedy =
                "check the path, which in a scenario file is relative to that file; a Chakra trace is PREFIX.RANK.et";
            return Err(PATH.error(format!("cannot read {}: {error}", path.display()), remedy));
        }
    };
    let file = TextFile { path, text: &text };
    match FileKind::of_text(&text) {
        FileKind::Msccl => Ok(Box::new(msccl::read(file, resolver)?)),
        FileKind::SimAi => Ok(Box::new(simai::read(file, resolver)?)),
        FileKind::Matrix => Ok(Box::new(htsim::read(file, resolver)?)),
        FileKind::Binary => Err(not_a_workload(path, &FileKind::of_file(path, inputs).unwrap_or(FileKind::Binary))),
        kind => Err(file.locate(1, not_a_workload(path, &kind))),
    }
}

/// Refuses a file that `workload.path` cannot take.
fn not_a_workload(path: &Path, kind: &FileKind) -> Diagnostic {
    let formats = "a Chakra trace, a SimAI workload, an MSCCL algorithm or an htsim connection matrix";
    let name = file_name(path);
    let advice = kind.advice();
    let cause = match kind {
        FileKind::Chakra => format!("{name} is {}, but it is not named as one", advice.what),
        FileKind::Gzipped(_) => format!("{name} is {}", advice.what),
        _ => format!("{name} is {}, not {formats}", advice.what),
    };
    PATH.error(cause, advice.remedy)
}

/// Refuses a file that has the name of a Chakra trace and is something else.
fn misnamed(path: &Path, kind: &FileKind) -> Diagnostic {
    let advice = kind.advice();
    let cause = format!("{} is named as a Chakra trace, but it is {}", file_name(path), advice.what);
    match kind {
        FileKind::SimAi | FileKind::Msccl | FileKind::Matrix => {
            PATH.error(cause, "rename it so that it does not end in .et or .eg")
        }
        _ => PATH.error(cause, advice.remedy),
    }
}
