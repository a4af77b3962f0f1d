//! The probe of steady traffic: a short stretch of the traffic itself at `flit`, among a few of the pod's nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use flitwise_base::topology::{Cabling, Network, NodeId, Vertex};
use flitwise_base::transaction::{EndpointId, Op, SteadyTraffic};
use flitwise_base::units::{Picos, Time};

use super::rates::traffic_of;
use crate::flow::probe_pod::{CLOCK_SETTLING, probe_faults};
use crate::flow::probes::Probes;
use crate::pod::{
    Drivers, FaultConfig, FaultKind, Outcome, Placement, PodConfig, RunOptions, Setup, Wiring, WorkloadLayout,
};
use crate::simulation::Simulation;

/// The most accelerators in a probe.
const MAX_ACCELERATORS: EndpointId = 128;
/// The number of accelerators that a probe of steady traffic keeps, however long that makes it.
pub const MIN_PROBE_ACCELERATORS: EndpointId = 8;
/// A probe lasts until each sender has had this many times what it can have outstanding.
const WINDOWS: u64 = 10;
/// Accelerators with very many ports have only this many windows, or their probe would take too long.
const MIN_WINDOWS: u64 = 4;
/// The fewest transactions of a probe, and the number beyond which it has fewer accelerators.
const MIN_TRANSACTIONS: u64 = 50_000;
const MAX_TRANSACTIONS: u64 = 400_000;
/// The most bytes that count as one transaction in the length of a probe. A longer transaction takes as long to
/// simulate as several of this size.
const MAX_TRANSACTION_BYTES: u64 = 256;
/// Operations that arrive at random need this many to show their mean rate within about 2%.
const MIN_RANDOM_ARRIVALS: u64 = 3000;
/// Which ports the targets of a sender take changes with each stripe of addresses, so a probe covers this many.
const MIN_STRIPES: u64 = 12;
/// A probe goes on for a workload that gets little through, but at most until it is this many times as long.
const MAX_STRETCH: u64 = 3;
/// A rate is measured after this share of the probe, when queues have filled.
const WARM_UP_SHARE: f64 = 0.25;
/// Progress is read this many times in a round trip, and later this many times in the time so far.
const READINGS_PER_ROUND_TRIP: u64 = 16;
const MAX_READINGS: u64 = 400;
/// The end of a short job is uncertain by this many windows, and by this many standard deviations of its operations.
const UNCERTAIN_WINDOWS: f64 = 0.6;
const CHANCE_DEVIATIONS: f64 = 2.0;
/// An operation that is shortened is still a multiple of this many bytes.
const PAGE: u64 = 4096;
/// A sender with this many bytes does not run out of them in a probe.
const ENDLESS_BYTES: u64 = 1 << 42;

pub const SMALL_POD_HAS_ROUTES: &str = "a small pod is made only if its traffic has routes";

/// A few of a pod's nodes with the links between them, or the whole pod if it is small.
pub struct SmallPod<'a> {
    real: Setup<'a>,
    /// The pod, unless it is the real one.
    pod: Option<PodConfig>,
    accelerators: Vec<EndpointId>,
    memory_nodes: EndpointId,
    faults: FaultConfig,
    options: RunOptions,
}

/// How one workload fared in a probe. Its progress is a line, which leaves zero at `delay`.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The rate of all its senders together, in bytes for each picosecond.
    pub rate: f64,
    pub delay: Picos,
}

impl<'a> SmallPod<'a> {
    /// Keeps as many nodes as a probe can afford, evenly spaced, so that they lie on different switches as all do.
    pub fn new(real: Setup<'a>) -> Self {
        let mut small = Self::whole(real);
        let [accelerators, memory_nodes] = traffic_of(&real.workloads.placements[0]).nodes();
        let spaced = |count: EndpointId, of: EndpointId| {
            Vec::from_iter((0..count).map(|index| (u32::from(index) * u32::from(of) / u32::from(count)) as EndpointId))
        };
        let mut count = accelerators.min(MAX_ACCELERATORS);
        loop {
            small.accelerators = spaced(count, accelerators);
            small.memory_nodes = memory_nodes.min(MAX_ACCELERATORS);
            let layout = small.layout();
            if count <= MIN_PROBE_ACCELERATORS
                || small.length(&layout).min(small.job_length(&layout)) <= MAX_TRANSACTIONS
            {
                break;
            }
            count = ((count * 3 / 4) & !1).max(MIN_PROBE_ACCELERATORS);
        }
        if count < accelerators || small.memory_nodes < memory_nodes {
            let kept_memory = spaced(small.memory_nodes, memory_nodes).into_iter().map(|node| accelerators + node);
            let nodes = Vec::from_iter(small.accelerators.iter().copied().chain(kept_memory));
            // Among a few nodes of a pod that is only partly connected, a pattern may have pairs with no route.
            let Some(pod) = pod_among(real.pod, &nodes).filter(|pod| small.has_routes(pod)) else {
                return Self::whole(real);
            };
            small.pod = Some(pod);
            small.faults = FaultConfig::default();
        }
        small
    }

    pub fn is_whole_pod(&self) -> bool {
        self.pod.is_none()
    }

    /// Says whether some senders may fare better than others in the same pattern. Another workload can cause that too.
    pub fn has_unequal_paths(&self) -> bool {
        let Setup { pod, faults, workloads, .. } = self.real;
        let is_regular = pod.wiring.uniform && pod.wiring.hops() <= 1 && pod.classes().len() == 1;
        !is_regular || !faults.plan.faults.is_empty() || workloads.placements.len() > 1
    }

    fn has_routes(&self, pod: &PodConfig) -> bool {
        self.endless_layout().placements.iter().map(traffic_of).all(|traffic| {
            let has_routes = |from| traffic.targets(from).into_iter().all(|to| pod.wiring.reaches(from, to));
            (0..self.accelerators.len() as EndpointId).all(has_routes)
        })
    }

    fn whole(real: Setup<'a>) -> Self {
        let [accelerators, memory_nodes] = traffic_of(&real.workloads.placements[0]).nodes();
        Self {
            real,
            pod: None,
            accelerators: (0..accelerators).collect(),
            memory_nodes,
            faults: probe_faults(real.pod, Arc::clone(&real.faults.plan)),
            options: RunOptions { halt: Arc::clone(&real.options.halt), ..RunOptions::default() },
        }
    }

    /// Returns the real workloads among the small pod's nodes.
    pub fn layout(&self) -> WorkloadLayout {
        self.layout_of(|traffic| traffic.among(&self.accelerators, self.memory_nodes))
    }

    /// Returns the same, but with senders that never run out of operations.
    pub fn endless_layout(&self) -> WorkloadLayout {
        self.layout_of(|traffic| {
            let size = traffic.operation().size;
            traffic.among(&self.accelerators, self.memory_nodes).with_operations(ENDLESS_BYTES / size, size)
        })
    }

    /// Returns the workloads among the small pod's nodes, all shortened alike until a probe can run them to their end.
    pub fn shortened_layout(&self) -> WorkloadLayout {
        let layout = self.layout();
        let share = self.length(&layout) as f64 / self.job_length(&layout) as f64;
        self.layout_of(|traffic| {
            let size = traffic.operation().size;
            let count = share.min(1.0) * traffic.count() as f64;
            let size =
                if count < 1.0 { size.min(((count * size as f64) as u64 + 1).next_multiple_of(PAGE)) } else { size };
            traffic.among(&self.accelerators, self.memory_nodes).with_operations(count.ceil() as u64, size)
        })
    }

    /// Returns the share by which chance and the start of a run can change the time of a shortened workload.
    pub fn uncertainty(&self, traffic: &dyn SteadyTraffic) -> f64 {
        let has_choice = (0..self.accelerators.len() as EndpointId).any(|id| traffic.targets(id).len() > 1);
        let is_random = has_choice || traffic.pacing().has_load;
        let by_chance = if is_random { CHANCE_DEVIATIONS / (traffic.count() as f64).sqrt() } else { 0.0 };
        UNCERTAIN_WINDOWS / self.length_in_windows(traffic) + by_chance
    }

    /// Returns how many times a sender issues all that it can have outstanding.
    pub fn length_in_windows(&self, traffic: &dyn SteadyTraffic) -> f64 {
        self.transactions(traffic) as f64 / self.windows_of_senders(traffic) as f64
    }

    fn layout_of(&self, change: impl Fn(&dyn SteadyTraffic) -> Arc<dyn SteadyTraffic>) -> WorkloadLayout {
        let changed =
            |placement: &Placement| Placement { steady: Some(change(traffic_of(placement))), ..placement.clone() };
        let placements = self.real.workloads.placements.iter().map(changed).collect();
        WorkloadLayout { placements, ..self.real.workloads.clone() }
    }

    pub fn setup<'s>(&'s self, workloads: &'s WorkloadLayout) -> Setup<'s> {
        Setup {
            pod: self.pod.as_ref().unwrap_or(self.real.pod),
            faults: &self.faults,
            workloads,
            options: &self.options,
        }
    }

    /// Says whether the workloads have no more transactions among these nodes than their probes would.
    pub fn covers_whole_job(&self) -> bool {
        let layout = self.layout();
        let probes = if self.has_unequal_paths() { 2 } else { 1 };
        self.job_length(&layout) <= probes * self.length(&layout)
    }

    /// Returns the number of transactions that some workloads have in all.
    fn job_length(&self, layout: &WorkloadLayout) -> u64 {
        layout.placements.iter().map(|placement| self.transactions(traffic_of(placement))).fold(0, u64::saturating_add)
    }

    fn transactions(&self, traffic: &dyn SteadyTraffic) -> u64 {
        (self.senders(traffic) * self.transactions_of_operation(traffic)).saturating_mul(traffic.count())
    }

    /// Runs the workloads to their end.
    pub fn run_whole_job(&self, probes: &mut Probes, layout: &WorkloadLayout) -> Outcome {
        let drivers = layout.placements.iter().map(|placement| traffic_of(placement).drivers()).collect();
        let outcome = Simulation::new(probes.pod.model, self.setup(layout), drivers).finish(&mut |_| {});
        probes.check(&outcome);
        outcome
    }

    /// Runs some of the workloads of an endless layout together, and returns the progress of each of the layout's.
    pub fn measure(&self, probes: &mut Probes, layout: &WorkloadLayout, is_running: &[bool]) -> Vec<Progress> {
        let workloads = || layout.placements.iter().zip(is_running);
        let drivers_of =
            |(placement, &runs): (&Placement, &bool)| if runs { traffic_of(placement).drivers() } else { Vec::new() };
        let drivers: Drivers = workloads().map(drivers_of).collect();
        let mut simulation = Simulation::new(probes.pod.model, self.setup(layout), drivers);

        let has_slow_clock = self.faults.plan.faults.iter().any(|fault| fault.fault.kind == FaultKind::SlowClock);
        let start = Time::ZERO + if has_slow_clock { CLOCK_SETTLING } else { Picos(0) };
        simulation.run_until(start);
        let at_start = simulation.payloads();
        let round_trip = self.real.pod.main().hardware.round_trip;
        let mut readings = Vec::new();
        while let Some(next) = simulation.next_event() {
            let step = (round_trip / READINGS_PER_ROUND_TRIP).max((simulation.now() - start) / MAX_READINGS);
            simulation.run_until(next.max(simulation.now() + step));
            let payloads = simulation.payloads();
            let mut done = 0;
            let mut wanted = 0;
            let mut has_enough_of_each = true;
            for (placement, _) in workloads().filter(|&(_, &runs)| runs) {
                let traffic = traffic_of(placement);
                let phase = usize::from(placement.first_phase);
                let operations = (payloads[phase] - at_start[phase]) as f64 / payload_of_operation(traffic) as f64;
                let transactions = (operations * self.transactions_of_operation(traffic) as f64) as u64;
                let length = self.length_of_workload(traffic);
                done += transactions;
                wanted += length;
                has_enough_of_each &= transactions >= length;
            }
            readings.push((simulation.now(), payloads));
            let wanted = wanted.max(self.min_length());
            if done >= wanted && has_enough_of_each || done >= MAX_STRETCH * wanted {
                let measured_from = start + Picos(((simulation.now() - start).0 as f64 * WARM_UP_SHARE) as u64);
                readings.retain(|&(at, _)| at >= measured_from);
                return layout.placements.iter().map(|placement| fit_line(placement, &readings)).collect();
            }
        }
        probes.check(&simulation.finish(&mut |_| {}));
        vec![Progress::default(); is_running.len()]
    }

    /// Returns the number of transactions that a probe of some workloads should have.
    fn length(&self, layout: &WorkloadLayout) -> u64 {
        let lengths = layout.placements.iter().map(|placement| self.length_of_workload(traffic_of(placement)));
        lengths.sum::<u64>().max(self.min_length())
    }

    /// Where paths are unequal, tags gather little by little at the slowest, and rates take long to settle.
    fn min_length(&self) -> u64 {
        if self.has_unequal_paths() { MAX_TRANSACTIONS } else { MIN_TRANSACTIONS }
    }

    fn length_of_workload(&self, traffic: &dyn SteadyTraffic) -> u64 {
        let operation = traffic.operation();
        let per_operation = self.transactions_of_operation(traffic);
        let for_arrivals = if traffic.pacing().has_load { MIN_RANDOM_ARRIVALS * per_operation } else { 0 };
        let ports = self.ports();
        let stripe = ports * self.real.pod.main().capabilities.segmentation[operation.engine as usize].line;
        let peers = if ports > 1 { traffic.targets(0).len().saturating_sub(1) as u64 } else { 0 };
        let for_stripes =
            self.senders(traffic) * peers * MIN_STRIPES * (stripe / operation.size).max(1) * per_operation;
        let windows = self.windows_of_senders(traffic);
        let for_windows = (WINDOWS * windows).min((MIN_WINDOWS * windows).max(2 * MAX_TRANSACTIONS));
        for_windows.max(for_arrivals).max(for_stripes.min(MAX_TRANSACTIONS))
    }

    /// Returns the number of transactions that all the senders of a workload can have outstanding together.
    fn windows_of_senders(&self, traffic: &dyn SteadyTraffic) -> u64 {
        let hardware = &self.real.pod.main().hardware;
        let per_operation = self.transactions_of_operation(traffic);
        let transaction = traffic.operation().size.div_ceil(per_operation);
        let window =
            self.ports() * u64::from(hardware.outstanding).min(hardware.outstanding_bytes.0.div_ceil(transaction));
        let pacing = traffic.pacing();
        let quiet_batch = pacing.fence.filter(|&(fence, _)| fence == Op::Quiet).map(|(_, batch)| batch);
        let own_window =
            pacing.max_outstanding.or(quiet_batch).map_or(window, |count| count.saturating_mul(per_operation));
        self.senders(traffic) * window.min(own_window)
    }

    fn ports(&self) -> u64 {
        self.real.pod.wiring.far_ends(0).len().div_ceil(self.real.pod.main().capabilities.links_per_port) as u64
    }

    fn senders(&self, traffic: &dyn SteadyTraffic) -> u64 {
        (0..self.accelerators.len() as EndpointId).filter(|&id| traffic.is_sender(id)).count() as u64
    }

    fn transactions_of_operation(&self, traffic: &dyn SteadyTraffic) -> u64 {
        let operation = traffic.operation();
        let block = self.real.pod.main().capabilities.segmentation[operation.engine as usize].block;
        operation.size.div_ceil(block.min(MAX_TRANSACTION_BYTES))
    }
}

pub fn payload_of_operation(traffic: &dyn SteadyTraffic) -> u64 {
    let operation = traffic.operation();
    operation.op.payload(operation.size)
}

/// Fits a line to a workload's progress by least squares. That evens out senders that go in bursts.
fn fit_line(placement: &Placement, readings: &[(Time, Vec<u64>)]) -> Progress {
    let traffic = traffic_of(placement);
    let bytes_per_payload = traffic.operation().size as f64 / payload_of_operation(traffic) as f64;
    let phase = usize::from(placement.first_phase);
    let points = readings.iter().map(|(at, payloads)| (at.0 as f64, payloads[phase] as f64 * bytes_per_payload));
    let count = readings.len() as f64;
    let mean_time = points.clone().map(|(time, _)| time).sum::<f64>() / count;
    let mean_bytes = points.clone().map(|(_, bytes)| bytes).sum::<f64>() / count;
    let covariance: f64 = points.clone().map(|(time, bytes)| (time - mean_time) * (bytes - mean_bytes)).sum();
    let variance: f64 = points.map(|(time, _)| (time - mean_time).powi(2)).sum();
    let rate = if variance > 0.0 { covariance / variance } else { mean_bytes / mean_time };
    Progress { rate, delay: Picos((mean_time - mean_bytes / rate) as u64) }
}

/// Returns the pod that some nodes form with their links, their switches and the spines above those. Returns `None` if
/// one of them would be left without a link.
fn pod_among(real: &PodConfig, nodes: &[EndpointId]) -> Option<PodConfig> {
    let network = &real.wiring.network;
    let number_of = |node: NodeId| nodes.binary_search(&(node.0 as EndpointId)).ok().map(|index| NodeId(index as u32));
    let mut kept_switches = BTreeSet::new();
    for switch in network.switches() {
        let mut locals = network.table(switch).locals().peekable();
        if locals.peek().is_none() || locals.any(|node| number_of(node).is_some()) {
            kept_switches.insert(switch);
        }
    }
    let keep = |vertex: Vertex| match vertex {
        Vertex::Node(node) => number_of(node).map(Vertex::from),
        Vertex::Switch(switch) => kept_switches.contains(&switch).then_some(vertex),
    };
    let mut cabling = Cabling::with_classes(network.classes());
    for link in network.links() {
        if let [Some(one), Some(other)] = link.ends.map(|end| keep(end.vertex)) {
            cabling.join(one, other, 1, network.classes()[link.class.index()]);
        }
    }
    if (0..nodes.len() as u32).any(|node| cabling.port_count(NodeId(node)) == 0) {
        return None;
    }
    let wiring = Wiring::new(Arc::new(Network::new(&cabling, real.seed).ok()?));
    Some(PodConfig::new(Arc::new(wiring), real.seed, real.classes().to_vec(), Vec::new()))
}
