//! The files of other tools: which format a path has, and what a run says of what it read.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::{Context, Error, Platform, Settings, Workload, chakra, flows, htsim, msccl, simai};
use crate::support::{Inputs, Invalid};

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
        let plural = if *groups == 1 { "" } else { "s" };
        let noun = match self.format {
            "simai" => "rows",
            "msccl" => "steps",
            "htsim" => "flows",
            _ => "nodes",
        };
        let unit = if size_convention.contains("elements") { "elements" } else { "B" };
        let volume = |(kind, volume): (&String, &Volume)| format!("{} {kind} ({} {unit})", volume.count, volume.bytes);
        let volumes = communication.iter().map(volume).collect::<Vec<_>>().join(", ");
        [
            format!("  read: {ranks} ranks, {nodes} {noun}, {groups} group{plural}; a size is {size_convention}"),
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
            return Ok(Self::Chakra(chakra::Trace::read(path, settings, inputs, warnings)?));
        }
        let text = inputs.read_text(path).map_err(|error| {
            let remedy =
                "check the path, which in a scenario file is relative to that file; a Chakra trace is PREFIX.RANK.et";
            Invalid::new(KEY, format!("cannot read {}: {error}", path.display()), remedy)
        })?;
        let first = text.split_whitespace().next().unwrap_or_default();
        if first.starts_with('{') || text.contains("npus_count") {
            let cause = format!("{} is not a workload", file_name(path));
            return Err(Invalid::new(
                KEY,
                cause,
                "convert ASTRA-sim's network and system files with `flitwise import`",
            )
            .into());
        }
        Ok(match first {
            _ if first.starts_with('<') => Self::Msccl(msccl::File::parse(path, &text, settings)?),
            _ if simai::is_workload(&text) => Self::SimAi(simai::Iteration::parse(path, &text, warnings)?),
            _ => Self::Htsim(htsim::parse(path, &text, settings.start_unit, warnings)?),
        })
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

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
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
            "{name} has {ranks} ranks, so {} of the {accelerators} accelerators are idle",
            accelerators - ranks
        ));
    }
    Ok(())
}
