//! What accelerators ask of a fabric: synthetic traffic, collectives, models and the traces of other tools. Nothing
//! here knows any fabric.
//!
//! A scenario's workload is made in three steps:
//!
//! 1. [`WorkloadSource::open`] finds the [`WorkloadKind`] and reads any file, since the pod may take its size from
//!    that.
//! 2. [`WorkloadSource::build`] reads the remaining keys once the pod is known, and returns a [`Workload`].
//! 3. [`Workload::drivers`] makes one driver for each accelerator, at the start of each run.
//!
//! On a cluster the second step returns a [`cluster::ClusterWorkload`], which needs no drivers.
//!
//! To add a kind of workload, write one file in `kinds/` and list it in [`KINDS`].

pub mod accelerator;
pub mod cluster;
mod collective;
mod collective_kind;
mod confined;
mod formats;
mod graph;
mod interleaving;
mod job;
pub mod keys;
mod kind;
mod kinds;
mod platform;
mod report;
mod roofline;
pub mod software;
mod source;
pub mod token_exchange;
mod trace_summary;
mod workload;

pub use self::collective::{Geometry, Links, Transport, TrunkChoice};
pub use self::collective_kind::{Algorithm, Collective};
pub use self::confined::Confined;
pub use self::formats::FileKind;
pub use self::job::{Assessment, JobFigures, JobPlan, LayoutFigures, MemoryParts, Mode, StepSplit};
pub use self::kind::{Blueprint, Built, Wish, WorkloadKind};
pub use self::kinds::transformer::architecture::{HEADS, LAYERS, MODEL, is_model_name};
pub use self::kinds::transformer::keys as job_keys;
pub use self::kinds::{KINDS, collective::KIND as COLLECTIVE_KIND};
pub use self::platform::{Platform, PodLinks, WorkloadNodes};
pub use self::report::{Activity, Breakdown, CollectiveFigures, WorkloadReport};
pub use self::software::{Framing, Software};
pub use self::source::{WorkloadSource, kind_of, tables};
pub use self::trace_summary::TraceSummary;
pub use self::workload::{ADDRESS_SPACE, OfferedLoad, UserBytes, Workload, WorkloadInfo};
