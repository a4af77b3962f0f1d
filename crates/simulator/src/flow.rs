//! The `flow` fidelity: whole operations share links, and no transaction is simulated.
//!
//! All that it knows of a fabric, it learns from probes, which are short runs at `flit`. It runs the same drivers as
//! `flit`, and moves their transfers in chunks if they are short and as a fluid if they are long. Steady traffic needs
//! no drivers: its rates are worked out directly.

mod addresses;
mod chunks;
mod claims;
mod cost_table;
mod costs;
mod event_queue;
mod fluid;
mod links;
mod method;
mod probe_pod;
mod probes;
mod routes;
mod run;
mod sharing;
mod steady;
mod symmetry;
mod tag_loss;
mod totals;
mod transfer;
mod walker;

use flitwise_base::transaction::{EndpointId, Folding, GroupLinks, Role};

use self::chunks::Chunks;
use self::fluid::Fluid;
use self::method::Method;
use self::probe_pod::ProbePod;
use self::probes::Probes;
pub use self::probes::{Anomaly, ErrorEffect};
use self::routes::Routes;
use self::run::FlowRun;
use self::steady::SteadyRun;
pub use self::steady::{MIN_PROBE_ACCELERATORS, is_steady, outgrows_its_probe};
use self::symmetry::Symmetry;
use crate::pod::{Backend, Drivers, PodModel, Setup};
use crate::simulation::Model;

/// The share of a switch port's buffer that one class of traffic can fill. The rest is for the other classes.
const BUFFER_SHARE: f32 = 0.5;

/// One pod at `flow`. The model keeps what its probes find, so further runs on the same pod are quick.
pub struct FlowModel<'a> {
    probes: Probes<'a>,
    routes: Routes<'a>,
    symmetry: Symmetry,
}

impl<'a> FlowModel<'a> {
    /// Models the pod of `setup`, as its lasting faults leave it. `probe_model` is the simulator of that pod's fabric,
    /// which runs the probes.
    pub fn new(probe_model: PodModel, setup: Setup<'a>) -> Self {
        let routes = Routes::new(setup.pod, &setup.faults.plan, addresses::are_spread_evenly(setup));
        let probe_pod = ProbePod::new(probe_model, setup.pod, routes.links.kinds.clone(), setup.workloads.doorbell);
        Self { probes: Probes::new(probe_pod), symmetry: Symmetry::none(&routes), routes }
    }

    /// Finds the nodes that behave alike in a workload, given the role of each of the first nodes. From now on the
    /// model simulates only one node of each set, and its runs must have that workload alone.
    pub fn fold(&mut self, roles: &[Role]) -> Folding {
        self.symmetry = Symmetry::find(&self.routes, roles);
        self.symmetry.nodes.clone()
    }

    /// Makes the model simulate every node again.
    pub fn unfold(&mut self) {
        self.symmetry = Symmetry::none(&self.routes);
    }

    /// Says whether a route that works joins two nodes.
    pub fn reaches(&self, from: EndpointId, to: EndpointId) -> bool {
        self.routes.reaches(from, to)
    }

    /// Probes every kind of link in the pod, and returns the worst that bit errors do on any.
    pub fn effect_of_errors(&mut self) -> ErrorEffect {
        self.routes.links.kind_ids().map(|kind| self.probes.effect_of_errors(kind)).max().unwrap_or(ErrorEffect::None)
    }

    /// Probes every kind of link in the pod for a behaviour that only steady traffic can be modelled with.
    pub fn find_anomaly(&mut self) -> Option<Anomaly> {
        self.routes.links.kind_ids().find_map(|kind| self.probes.find_anomaly(kind))
    }
}

impl GroupLinks for FlowModel<'_> {
    fn crosses_trunk(&self, members: &[EndpointId]) -> bool {
        self.routes.crosses_trunk(members)
    }
}

/// The setup of a run may differ from the model's in its workloads, but not in its pod or its faults.
impl<'r> Model<'r> for &'r mut FlowModel<'_> {
    fn start(self, setup: Setup<'r>, drivers: Drivers) -> Box<dyn Backend + 'r> {
        let FlowModel { probes, routes, symmetry } = self;
        if is_steady(setup) {
            return Box::new(SteadyRun::new(probes, setup));
        }
        match Method::choose(setup, routes) {
            Method::Fluid => Box::new(FlowRun::new(probes, routes, symmetry, Fluid::new(routes), setup, drivers)),
            Method::Chunks(grain) => {
                let switch_buffer = BUFFER_SHARE * setup.pod.main().hardware.switch_buffer.0 as f32;
                let chunks = Chunks::new(routes, drivers.len(), grain, switch_buffer);
                Box::new(FlowRun::new(probes, routes, symmetry, chunks, setup, drivers))
            }
        }
    }
}
