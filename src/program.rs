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
mod phase;
mod pointer;
mod probe;
mod processor;
mod spin;
mod translation;

use flitwise_base::config::{Diagnostic, Resolver, choices, keys};
use flitwise_base::transaction::Engine;
use flitwise_base::units::Bytes;
use flitwise_workload::WorkloadInfo;

pub(crate) use self::driver::ProgramRun;
pub use self::element::{Atomic, Cmp, Element, Integer};
pub use self::fault::{Fault, Status};
pub use self::pe::Pe;
pub use self::pending::Pending;
pub use self::pointer::{Pointer, Symmetric};
pub(crate) use self::probe::probe;
pub(crate) use self::processor::ProgramEnvironment;
pub use self::translation::Permission;
pub(crate) use self::translation::{AddressTranslation, Addressing};

keys! {
    /// These keys apply only when a program runs on the accelerators.
    pub(crate) static TABLE = "program";

    /// How a program's addresses reach another accelerator. With `translated`, they pass through the MMUs, which check
    /// permissions. With `flat`, an address is an accelerator and its system address. Nothing is checked then, so
    /// permissions and `revoke` have no effect.
    pub(crate) ADDRESSING: Addressing = "addressing" {
        default: Addressing::Translated,
        basis: Chosen,
        scope: Fabric,
    }

    /// The number of loads or atomics in a row that may change nothing and find nothing new. Further ones do not count
    /// as progress, so the run stalls once nothing else is going on. Raise it for a long loop that only reads the same
    /// values.
    pub(crate) SPIN_LIMIT: u64 = "spin_limit" {
        default: 100_000,
        range: 1..=u64::MAX,
        basis: Chosen,
        scope: Fabric,
    }
}

choices!(Addressing { Translated = "translated", Flat = "flat" });

/// The values of `[program]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub addressing: Addressing,
    pub spin_limit: u64,
}

impl Settings {
    /// Reads `[program]`. Only a run that has a program calls this, so that any other reports the keys as ignored.
    pub fn resolve(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        Ok(Self { addressing: resolver.get(&ADDRESSING)?, spin_limit: resolver.get(&SPIN_LIMIT)? })
    }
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
