//! Collectives: the schedules that carry them out, their plans, and one member's part in a running one.
//!
//! A collective passes through four forms:
//!
//! 1. A [`Collective`](crate::Collective) defines the result.
//! 2. A [`Schedule`] says which member sends which block of the buffer to whom, and in what order. It has no sizes.
//! 3. A [`CollectivePlan`] applies a schedule to one size. It adds slices, framing, addresses and software's costs.
//!    [`PlanRequest::plan`] chooses it.
//! 4. An [`ActiveCall`] turns one member's steps of a plan into writes, reads and flags while the simulation runs.

mod call;
mod choices;
mod congestion;
mod costs;
mod direct;
mod estimate;
mod geometry;
mod group;
mod link_loads;
mod nccl;
mod nccl_kernel;
mod nccl_tuner;
mod placed;
mod plan;
mod planner;
mod proof;
mod reference;
mod request;
mod ring;
mod ring_choice;
mod ring_order;
mod ring_packing;
mod routes;
mod schedule;
mod survey;
#[cfg(test)]
pub mod testing;
mod transfers;
mod transport;
mod tree;
mod values;

pub use self::call::{ActiveCall, RankContext};
pub use self::choices::{CollectiveChoices, Hierarchy};
pub use self::geometry::{Geometry, Links};
pub use self::group::Group;
pub use self::nccl::{MAX_LL_SEND, MAX_NVLS_HEADS};
pub use self::nccl_kernel::{KIB, RingKernel, slot_bytes};
pub use self::placed::PlacedCollective;
pub use self::plan::{CollectivePlan, FLAG_BYTES, PlanTotals, block_bytes};
pub use self::proof::{ScheduleError, StuckStep, prove};
pub use self::request::PlanRequest;
pub use self::routes::{Route, Routes};
pub use self::schedule::{Buffers, CopyOp, Peer, ReceiveOp, Schedule, ScheduleShape, SendOp, Step, StepId};
pub use self::transfers::TransferLabel;
pub use self::transport::{Transport, TrunkChoice};
pub use self::values::WrongElement;
