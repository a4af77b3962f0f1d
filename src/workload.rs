//! What accelerators ask of a fabric. Nothing here knows any fabric.

mod flows;
mod htsim;
mod moe;
mod settings;
mod traffic;

use std::path::PathBuf;

use settings::Kind;
pub use settings::Settings;

use crate::support::Invalid;
use crate::transaction::{Driver, Engine, Id};
use crate::units::{BitRate, Bytes, Picos};

/// A workload stays below this address, which UALink's 57 bits cover.
pub const ADDRESS_SPACE: u64 = 1 << 56;

pub trait Workload {
    fn outline(&self) -> Outline;

    /// One for each accelerator, at the start of a run. Memory nodes need none.
    fn drivers(&self) -> Vec<Box<dyn Driver>>;

    /// Whether an accelerator may send to a node.
    fn talks(&self, from: Id, to: Id) -> bool;
}

/// What the pod and the report must know of a workload.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// A line for the head of a report.
    pub description: String,
    /// All that its operations move, if that is known beforehand.
    pub payload: Option<Bytes>,
    /// The usual size of its operations.
    pub operation_size: Bytes,
    /// Every address that it uses is below this.
    pub extent: u64,
    pub engines: Vec<Engine>,
    /// The parts that are reported separately, if there are several.
    pub phases: &'static [&'static str],
    /// Further phases, of fences and flags. They take time, but do not count as its operations or payload.
    pub synchronisation: &'static [&'static str],
    /// Set if its drivers signal one another.
    pub signal_delay: Option<Picos>,
}

impl Outline {
    /// The number of its first phase of synchronisation.
    pub fn counted_phases(&self) -> usize {
        self.phases.len().max(1)
    }

    pub fn all_phases(&self) -> usize {
        self.counted_phases() + self.synchronisation.len()
    }
}

/// What a workload must know of the pod.
#[derive(Clone, Copy)]
pub struct Context {
    pub accelerators: u16,
    /// Numbered after the accelerators.
    pub memory_nodes: u16,
    pub seed: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    Setting(Invalid),
    File { path: PathBuf, line: usize, text: String, cause: String, remedy: String },
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Setting(invalid)
    }
}

/// A workload whose file, if it has one, has been read. The pod may take its size from that.
pub struct Source {
    settings: Settings,
    kind: Kind,
    matrix: Option<htsim::Matrix>,
}

impl Source {
    pub fn open(settings: &Settings, warnings: &mut Vec<String>) -> Result<Self, Error> {
        let kind = settings.kind.unwrap_or(if settings.path.is_some() { Kind::Trace } else { Kind::Traffic });
        let matrix = (kind == Kind::Trace).then(|| htsim::read(settings, warnings)).transpose()?;
        Ok(Self { settings: settings.clone(), kind, matrix })
    }

    pub fn nodes(&self) -> Option<u32> {
        self.matrix.as_ref().map(|matrix| matrix.nodes.max(2))
    }

    /// The workload, and the settings that it uses, with their defaults filled in.
    /// `rates` has that of all the ports of each accelerator.
    pub fn build(
        self,
        context: Context,
        rates: &[BitRate],
        warnings: &mut Vec<String>,
    ) -> Result<(Box<dyn Workload>, Settings), Invalid> {
        let mut used = Settings { kind: Some(self.kind), ..Settings::default() };
        let (given, out) = (&self.settings, &mut used);
        let workload: Box<dyn Workload> = match self.matrix {
            Some(matrix) => Box::new(flows::Flows::new(matrix, given, out, context)?),
            None if self.kind == Kind::Moe => Box::new(moe::Moe::new(given, out, context, warnings)?),
            None => Box::new(traffic::Traffic::new(self.kind, given, out, context, rates, warnings)?),
        };
        Ok((workload, used))
    }
}

/// The engine that a workload of large writes is sent by.
fn bulk_engine(given: &Settings, used: &mut Settings, usual: Engine) -> Result<Engine, Invalid> {
    match *used.engine.insert(given.engine.unwrap_or(usual)) {
        Engine::Management => {
            let remedy = "choose \"cores\" or \"copy\"";
            Err(Invalid::new("workload.engine", "the management engine only reads and writes registers", remedy))
        }
        engine => Ok(engine),
    }
}
