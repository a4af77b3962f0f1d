//! What accelerators ask of a fabric. Nothing here knows any fabric.

mod chakra;
mod collective;
mod confined;
mod file_kind;
mod flows;
mod graph;
mod htsim;
mod moe;
mod msccl;
mod repeated;
mod roofline;
mod settings;
mod simai;
mod software;
mod trace;
mod traffic;
mod transformer;

use std::path::PathBuf;
use std::sync::Arc;

pub use collective::{Algorithm, Collective, Network};
pub use confined::Confined;
pub use file_kind::FileKind;
pub use graph::{Activity, Breakdown, CollectiveFigures, Report};
pub use settings::{Kind, Settings};
pub use software::{Framing, Software};
pub use trace::Reading;
use trace::Trace;

use flitwise_base::support::{Inputs, Invalid};
use flitwise_base::transaction::{Driver, EndpointId, Engine, Groups};
use flitwise_base::units::{BitRate, Bytes, Picos};

/// A workload stays below this address, which UALink's 57 bits cover.
pub const ADDRESS_SPACE: u64 = 1 << 56;
/// By one sender: 4 PiB, below which `flow` can count single bytes in a float.
const MAX_SENT: u64 = 1 << 52;

pub trait Workload {
    fn info(&self) -> WorkloadInfo;

    /// One for each accelerator, at the start of a run. Memory nodes need none.
    fn drivers(&self) -> Vec<Box<dyn Driver>>;

    /// Whether an accelerator may send to a node.
    fn talks(&self, from: EndpointId, to: EndpointId) -> bool;

    /// What its drivers have found, once after each run that they finished.
    fn report(&self) -> Option<Report> {
        None
    }
}

/// What the pod and the report must know of a workload.
#[derive(Clone, Default)]
pub struct WorkloadInfo {
    /// A line for the head of a report.
    pub description: String,
    /// All that its operations move, if that is known beforehand.
    pub payload: Option<Bytes>,
    /// Set if that is not just the user's data.
    pub user_bytes: Option<UserBytes>,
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
    /// Set if it is made of collectives, which `[software]` and in-network compute are for: how each is carried out.
    pub plans: Option<Vec<String>>,
    /// Set if it has multicast addresses.
    pub groups: Option<Arc<dyn Groups>>,
    /// What its file holds.
    pub reading: Option<Reading>,
    /// How its reader took what the file leaves open, where that is routine and so needs no warning.
    pub notes: Vec<String>,
    /// Set if its operations arrive at a rate, whether or not the fabric keeps up.
    pub offer: Option<Offer>,
    /// Set if a roofline gives its compute: the share of that time which memory bandwidth limits.
    pub memory_bound_share: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// The offered load, as a share of the senders' port rates.
    pub load: f64,
    /// The operations of one sender, and the mean time in which they all arrive.
    pub count: u64,
    pub duration: Picos,
}

/// Without flags, even those among the data.
#[derive(Clone, Copy, Debug, Default)]
pub struct UserBytes {
    pub issued: u64,
    /// With the copies that switches make.
    pub delivered: u64,
}

impl WorkloadInfo {
    /// The user's bytes that it delivers, if that is known beforehand.
    pub fn delivered(&self) -> Option<u64> {
        self.user_bytes.map(|user| user.delivered).or(self.payload.map(|payload| payload.0))
    }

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

/// What collectives run on.
pub struct Platform<'a> {
    pub network: Network,
    pub software: &'a Software,
    /// Or why there is none.
    pub in_network: Result<(), Invalid>,
    /// Whether values are real.
    pub wire: bool,
    pub reaches: &'a dyn Fn(EndpointId, EndpointId) -> bool,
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
    trace: Option<Trace>,
    warnings: Vec<String>,
}

impl Source {
    pub fn open(settings: &Settings, inputs: &mut Inputs) -> Result<Self, Error> {
        let (kind, mut warnings) = (settings.kind(), Vec::new());
        let trace = (kind == Kind::Trace).then(|| Trace::read(settings, inputs, &mut warnings)).transpose()?;
        Ok(Self { settings: settings.clone(), kind, trace, warnings })
    }

    pub fn virtual_pod(&self) -> Option<u16> {
        self.settings.virtual_pod
    }

    pub fn nodes(&self) -> Option<u32> {
        match self.kind {
            _ if self.virtual_pod().is_some() => None,
            Kind::Transformer => transformer::ranks(&self.settings),
            _ => self.trace.as_ref()?.nodes(),
        }
    }

    /// The workload, and the settings that it uses, with their defaults filled in.
    /// `rates` has that of all the ports of each accelerator.
    pub fn build(
        &self,
        context: Context,
        rates: &[BitRate],
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<(Box<dyn Workload>, Settings), Invalid> {
        let mut used = Settings { kind: Some(self.kind), virtual_pod: self.virtual_pod(), ..Settings::default() };
        let (given, out) = (&self.settings, &mut used);
        warnings.extend_from_slice(&self.warnings);
        let workload: Box<dyn Workload> = match (&self.trace, self.kind) {
            (Some(trace), _) => trace.build(given, out, context, platform, warnings)?,
            (None, Kind::Moe) => Box::new(moe::Moe::new(given, out, context, warnings)?),
            (None, Kind::Collective) => Box::new(repeated::collective(given, out, context, platform, warnings)?),
            (None, Kind::Transformer) => Box::new(transformer::build(given, out, context, platform, warnings)?),
            (None, _) => Box::new(traffic::Traffic::new(self.kind, given, out, context, rates)?),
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
