//! A pod of accelerators, links and switches, for any fabric.

mod accelerator;
mod assembly;
mod capture;
mod checker;
mod completer;
mod crossing;
mod egress;
mod faults;
mod flow;
mod inventory;
mod journal;
mod links;
mod log_scale;
pub mod management;
mod meter;
mod node;
mod originator;
mod outcome;
mod paths;
mod plan;
mod prepared;
mod recording;
mod reducer;
mod routing;
mod run;
mod schedule;
mod series;
mod split;
mod statistics;
mod switch;
mod tap;
mod telemetry;
#[cfg(test)]
mod tests;
mod topology;
mod trend;
mod watchdog;
mod wiring;

pub use capture::{Captured, Content};
pub use checker::Integrity;
pub use faults::{Fault, Kind as FaultKind};
pub use flow::FlowModel;
pub use inventory::{Chip, Inventory};
pub use journal::{Event, Journal};
pub use links::{Vertex, node_list};
use outcome::Ends;
pub use outcome::{Gauged, Outcome};
pub use plan::{Placement, Plan, Vendor};
pub use prepared::Prepared;
pub use recording::{Followed, Recording, Visit};
use run::{Audit, LONGEST_WINDOW};
pub use schedule::Schedule;
pub use series::Series;
pub use split::{PARTS, Splits};
pub use statistics::{Distribution, Phase};
pub use tap::{Hop, Journey};
pub use telemetry::{LinkLoad, Reading};
pub use topology::{Settings, Shape, Topology};
pub use trend::Window;
pub use wiring::{Jack, Wiring};

use crate::transaction::Driver;

/// By workload, and then by node. Nodes beyond the last driver have none: they are memory.
pub type Drivers = Vec<Vec<Box<dyn Driver>>>;
