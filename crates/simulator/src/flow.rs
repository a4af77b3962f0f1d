//! The `flow` fidelity: whole operations as fluid, sharing links max-min fairly.
//!
//! It runs the drivers that `flit` runs. All that it knows of a fabric, it learns from probes at `flit`.

mod agenda;
mod kinds;
mod probes;
mod queues;
mod routes;
mod run;
mod sharing;

use probes::Probes;
use routes::Routes;

use crate::pod::{Drivers, DynFabric, Outcome, Placement, Plan};

/// It keeps what its probes find, so further runs on the same pod are quick.
pub struct FlowModel<'a> {
    plan: &'a Plan,
    probes: Probes<'a>,
    routes: Routes<'a>,
}

impl<'a> FlowModel<'a> {
    pub fn new(fabric: &'a DynFabric, plan: &'a Plan) -> Self {
        Self { plan, probes: Probes::new(fabric, plan), routes: Routes::new(plan) }
    }

    /// `places` has one for each workload. `observe` is told from time to time how many bytes have been delivered.
    pub fn simulate(&mut self, places: &[Placement], drivers: Drivers, observe: &mut dyn FnMut(u64)) -> Outcome {
        run::Run::new(self, places, drivers).finish(observe)
    }
}
