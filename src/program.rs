//! Programs in the shape that OpenSHMEM and NVSHMEM users know: ordinary `async` code for each accelerator, which
//! runs in simulated time on any fabric.
//!
//! ```
//! use flitwise::program::{Cmp, Fault, Pe};
//!
//! async fn pass_a_message(pe: Pe) -> Result<u64, Fault> {
//!     let message = pe.alloc::<u64>(1)?;
//!     let flag = pe.alloc::<u64>(1)?;
//!     if pe.id() == 0 {
//!         pe.store(message.on(1), 42).await?;
//!         pe.fence().await?;
//!         pe.store(flag.on(1), 1).await?;
//!         return Ok(0);
//!     }
//!     pe.wait_until(flag, Cmp::Eq, 1).await?;
//!     pe.load(message.on(1)).await
//! }
//!
//! let scenario = flitwise::Scenario::parse("pod = { fabric = 'sue', accelerators = 2, ports = 4 }")?;
//! let execution = flitwise::run_program(&scenario, &Default::default(), pass_a_message)?;
//! assert_eq!(execution.results(), Some(&[0, 42][..]));
//! println!("{}", execution.run());
//! # Ok::<(), flitwise::Error>(())
//! ```
//!
//! `docs/guides/programs.md` says what each fabric promises a program.

mod cache;
mod call;
mod driver;
mod element;
mod fault;
mod heap;
mod masked;
mod pe;
mod pending;
mod pointer;
mod probe;
mod processor;
mod spin;
mod translation;

pub(crate) use driver::Launch;
pub use element::{Atomic, Cmp, Element, Integer};
pub use fault::{Fault, Status};
pub use pe::Pe;
pub use pending::Pending;
pub use pointer::{Pointer, Symmetric};
pub(crate) use probe::probe;
pub(crate) use processor::Surroundings;
use serde::{Deserialize, Serialize};
pub use translation::Permission;
pub(crate) use translation::{Addressing, Trail};

use flitwise_base::support::Invalid;
use flitwise_base::transaction::Engine;
use flitwise_base::units::Bytes;
use flitwise_workload::WorkloadInfo;

/// `[program]`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub addressing: Option<Addressing>,
    /// Polls in a row that find nothing new, after which further ones are no progress.
    pub spin_limit: Option<u64>,
}

impl Settings {
    /// Fills in the defaults if a program `runs`. Otherwise no key has an effect.
    pub fn resolve(&mut self, runs: bool) -> Result<(), Invalid> {
        self.addressing = runs.then(|| self.addressing.unwrap_or_default());
        self.spin_limit = runs.then(|| self.spin_limit.unwrap_or(100_000));
        Invalid::unless_within("program.spin_limit", self.spin_limit.unwrap_or(1), 1..=u64::MAX).map(drop)
    }
}

/// The phases of a program's statistics, in the order in which [`info`] names them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Load,
    Store,
    Atomic,
    Copy,
    Fence,
    Flag,
}

/// Describes a program as a workload, so that the pod can be sized before the program has run.
pub(crate) fn info() -> WorkloadInfo {
    WorkloadInfo {
        description: "a program".into(),
        payload: None,
        operation_size: Bytes(8),
        extent: translation::EXTENT,
        engines: vec![Engine::Cores, Engine::Copy],
        phases: &["load", "store", "atomic", "copy"],
        synchronisation: &["fence", "flag"],
        ..WorkloadInfo::default()
    }
}
