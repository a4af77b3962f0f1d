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

use self::probe_pod::ProbePod;
use self::probes::Probes;
use self::routes::Routes;
use self::run::FlowRun;
use crate::pod::{Backend, Drivers, PodModel, Setup};
use crate::simulation::Model;

/// One pod at `flow`. The model keeps what its probes find, so further runs on the same pod are quick.
pub struct FlowModel<'a> {
    probes: Probes<'a>,
    routes: Routes<'a>,
}

impl<'a> FlowModel<'a> {
    /// Models the pod of `setup`. `probe_model` is the simulator of that pod's fabric, which runs the probes.
    pub fn new(probe_model: PodModel, setup: Setup<'a>) -> Self {
        let probe_pod = ProbePod::new(probe_model, setup.pod, setup.workloads.doorbell);
        Self { probes: Probes::new(probe_pod), routes: Routes::new(setup.pod) }
    }
}

/// The setup of a run may differ from the model's in its workloads, but not in its pod.
impl<'r> Model<'r> for &'r mut FlowModel<'_> {
    fn start(self, setup: Setup<'r>, drivers: Drivers) -> Box<dyn Backend + 'r> {
        Box::new(FlowRun::new(&mut self.probes, &self.routes, setup, drivers))
    }
}
