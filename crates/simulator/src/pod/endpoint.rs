//! An accelerator or a memory node, as one component of the simulation.
//!
//! ```text
//! drivers ── originator ──┐   ┌╌╌╌╌╌╌╌╌╌╌╌╌ pipeline ╌╌╌╌╌╌╌╌╌╌╌╌┐
//!                         ├───┤ die-to-die delay ── copy queue   ├── watchdog ── checker ── stack ══ links
//! memory ─── completer ───┘   └╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌┘
//! ```
//!
//! An accelerator has one originator and one completer, and everything to their right once for each stack. Most runs
//! need neither the pipeline nor the watchdog, and then transactions go straight to the checker and the stack.
//!
//! Only [`accelerator`] depends on the fabric's types. The rest is compiled once for all fabrics.

pub mod accelerator;
pub mod completer;
mod copy_queue;
mod datapath;
mod delay_line;
pub mod originator;
pub mod outstanding;
pub mod pipeline;
pub mod recovery;
pub mod state;
pub mod watchdog;
