//! The `flow` fidelity: whole operations move as a fluid, and share links max-min fairly.
//!
//! It runs the same drivers as `flit`. All that it knows of a fabric, it learns from probes, which are short runs at
//! `flit`.

mod cost_table;
mod costs;
mod event_queue;
mod probe_pod;
mod probes;
mod queue_state;
mod queues;
mod routes;
mod run;
mod sharing;

use probes::Probes;
use routes::Routes;
use run::FlowRun;

use crate::pod::{Backend, Drivers, DynFabric, Plan};
use crate::simulation::Model;

/// One pod at `flow`. The model keeps what its probes find, so further runs on the same pod are quick.
pub struct FlowModel<'a> {
    probes: Probes<'a>,
    routes: Routes<'a>,
}

impl<'a> FlowModel<'a> {
    pub fn new(fabric: &'a DynFabric, plan: &'a Plan) -> Self {
        Self { probes: Probes::new(fabric, plan), routes: Routes::new(plan) }
    }
}

/// The plan of a run may differ from the model's in its workloads, but not in its pod.
impl<'r> Model<'r> for &'r mut FlowModel<'_> {
    fn start(self, plan: &'r Plan, drivers: Drivers) -> Box<dyn Backend + 'r> {
        Box::new(FlowRun::new(&mut self.probes, &self.routes, plan, drivers))
    }
}
