//! What the fabric within a pod costs, as simulations of one pod find it.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::keys::LINKS;
use flitwise_base::transaction::Engine;
use flitwise_base::units::Picos;
use flitwise_cluster::Rank;

use super::pod_routes::PodRoutes;
use crate::collective::{CollectiveChoices, Route, Routes};
use crate::collective_kind::{Algorithm, Collective};
use crate::graph::{CallSpec, CollectiveConfig, SingleCall};
use crate::platform::Platform;
use crate::report::CallMethod;
use crate::software::{Framing, Software};
use crate::workload::Workload;

/// The size of the message whose time is the latency of a hop.
const SHORT_MESSAGE_BYTES: u64 = 16;
/// The cost of a byte is measured with a message that would take this many picoseconds on links without overhead.
const LONG_MESSAGE_PICOS: f64 = 1e9;
/// The cost of a byte in an all-to-all is measured among at most this many ranks. More change it little.
const MAX_MEASURED_RANKS: u32 = 8;

/// Simulates one pod of a cluster, with its real fabric.
pub trait PodSimulator {
    /// Returns the time that a workload takes alone on the pod, or `None` if it sends between nodes that have no route.
    /// Workloads with the same `key` take the same time, so the simulator may keep its results.
    fn time(&mut self, key: String, workload: &dyn Workload) -> Result<Option<Picos>, Diagnostic>;
}

/// What it takes to send a message to a neighbour in the pod, without any software.
#[derive(Clone, Copy)]
pub struct Hop {
    /// The picoseconds until the receiver knows that a short message has arrived.
    pub latency: f64,
    /// How many times as long a long message takes as it would on links without overhead.
    pub cost: f64,
}

/// A call that has been simulated within a pod.
pub struct TimedCall {
    pub method: CallMethod,
    /// The picoseconds before the first step, and those from then until the end.
    pub launch: f64,
    pub time: f64,
    /// The user's bytes that a member sends on average, and the same with the flags among them.
    pub sent_bytes: f64,
    pub framed_bytes: f64,
    /// The most messages that follow one another.
    pub steps: u32,
}

pub struct PodCosts<'a> {
    pub platform: Platform<'a>,
    simulator: &'a mut dyn PodSimulator,
    hops: Vec<(Engine, Framing, Hop)>,
    /// This collects the warnings and the assumptions of the plans.
    pub notes: Resolver,
    pub uses_in_network: bool,
}

impl<'a> PodCosts<'a> {
    pub fn new(platform: Platform<'a>, simulator: &'a mut dyn PodSimulator) -> Self {
        let platform = Platform { network: None, ..platform };
        Self { platform, simulator, hops: Vec::new(), notes: Resolver::default(), uses_in_network: false }
    }

    /// Returns the picoseconds of a workload that `key` describes fully, or `None` if it lacks a route.
    pub fn time(&mut self, key: String, workload: &dyn Workload) -> Result<Option<f64>, Diagnostic> {
        Ok(self.simulator.time(key, workload)?.map(|time| time.0 as f64))
    }

    /// Times a call that some groups of one pod all make at once. Returns `None` if it lacks a route.
    pub fn time_call(
        &mut self,
        groups: &[Vec<Rank>],
        call: CallSpec,
        choices: CollectiveChoices,
    ) -> Result<Option<TimedCall>, Diagnostic> {
        self.time_call_with(self.platform.software, groups, call, choices)
    }

    fn time_call_with(
        &mut self,
        software: &Software,
        groups: &[Vec<Rank>],
        call: CallSpec,
        choices: CollectiveChoices,
    ) -> Result<Option<TimedCall>, Diagnostic> {
        let engine = choices.engine;
        let config = CollectiveConfig { platform: &Platform { software, ..self.platform.clone() }, choices };
        let single = SingleCall::new(groups, call, &config, &mut self.notes)?;
        let key = format!("{groups:?} {engine:?} {:?}", single.workload.info().plans);
        let members = groups[0].len() as f64;
        Ok(self.time(key, &single.workload)?.map(|time| TimedCall {
            method: single.method,
            launch: single.launch,
            time: time - single.launch,
            sent_bytes: single.sent_bytes / members,
            framed_bytes: single.framed_bytes / members,
            steps: single.steps,
        }))
    }

    /// Measures a hop, with two neighbours that send to each other.
    pub fn hop(&mut self, engine: Engine, framing: Framing) -> Result<Hop, Diagnostic> {
        if let Some(&(.., hop)) = self.hops.iter().find(|known| known.0 == engine && known.1 == framing) {
            return Ok(hop);
        }
        let links = self.platform.links;
        let routes = Routes::new(links.geometry.clone(), links.transports[engine as usize], false);
        let mut route = Route::default();
        let accelerators = self.platform.port_rates.len() as u32;
        let mut pairs = (0..accelerators).flat_map(|from| (from + 1..accelerators).map(move |to| vec![from, to]));
        let no_route = || LINKS.error("no two accelerators of a pod have a route between them", "link some of them");
        let pair = [pairs.find(|pair| routes.find(pair[0], pair[1], &mut route)).ok_or_else(no_route)?];

        let software = Software { framing: Some(framing), channels: Some(links.ports), ..Software::default() };
        let mut time_of = |size: u64| {
            let choices = CollectiveChoices { algorithm: Algorithm::OneShot, ..CollectiveChoices::new(engine) };
            let timed =
                self.time_call_with(&software, &pair, CallSpec { collective: Collective::SendRecv, size }, choices)?;
            timed.map(|timed| timed.time).ok_or_else(no_route)
        };
        let latency = time_of(SHORT_MESSAGE_BYTES)?;
        let cost = (time_of((route.rate * LONG_MESSAGE_PICOS) as u64)? - latency) / LONG_MESSAGE_PICOS;
        self.hops.push((engine, framing, Hop { latency, cost }));
        Ok(Hop { latency, cost })
    }

    /// Returns how many times as long a large all-to-all among the first `ranks` takes as it would on links without
    /// overhead. Returns `None` if there is only one rank, or if some have no route to each other.
    pub fn all_to_all_cost(&mut self, ranks: u32, engine: Engine) -> Result<Option<f64>, Diagnostic> {
        let ranks = ranks.min(MAX_MEASURED_RANKS);
        if ranks < 2 {
            return Ok(None);
        }
        let members = [Vec::from_iter(0..ranks)];
        let links = self.platform.links;
        let byte_time = PodRoutes::new(links, self.platform.port_rates.len() as u32).exchange(&members[0]).peak();
        if byte_time == 0.0 {
            return Ok(None);
        }
        let size = (LONG_MESSAGE_PICOS / byte_time) as u64 * u64::from(ranks);
        let software = Software { channels: Some(links.ports.max(ranks)), ..Software::default() };
        let choices = CollectiveChoices { algorithm: Algorithm::OneShot, ..CollectiveChoices::new(engine) };
        let call = CallSpec { collective: Collective::AllToAll, size };
        let timed = self.time_call_with(&software, &members, call, choices)?;
        Ok(timed.map(|timed| timed.time / LONG_MESSAGE_PICOS))
    }
}
