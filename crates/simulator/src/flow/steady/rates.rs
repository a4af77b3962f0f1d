//! The rates that fair sharing gives the senders of steady traffic on one pod.

use std::collections::BTreeSet;

use flitwise_base::transaction::{EndpointId, Engine, Op, Operation, Pacing, SteadyTraffic};
use flitwise_base::units::Picos;
use flitwise_protocol::Reach;

use crate::flow::addresses;
use crate::flow::claims::{ClaimBuilder, Traffic};
use crate::flow::cost_table::{CostTable, Manner, Role};
use crate::flow::method::is_sustained;
use crate::flow::probes::Probes;
use crate::flow::routes::{LARGE_OPERATION, Routes};
use crate::flow::sharing::{Claim, Sharing};
use crate::flow::symmetry::Symmetry;
use crate::flow::totals::Totals;
use crate::flow::transfer::{Trip, memory_cost};
use crate::load_balancing::LoadBalancer;
use crate::ordering::order_over_ports;
use crate::pod::fault::Impairment;
use crate::pod::{Placement, Setup};

/// What holds a sender back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// Its tags, its own pacing, or a window for one pair.
    Own,
    Cable,
    Trunk,
    /// A cable or a trunk that a fault has impaired.
    Impaired,
    Memory,
}

/// One workload on one node.
pub struct Sender {
    pub node: EndpointId,
    pub workload: usize,
    /// What one byte needs of each link.
    claims: Vec<Claim>,
    /// The rate that the sender cannot exceed whatever its links and its load, and the rate that its load offers.
    /// Rates are in bytes for each picosecond.
    max_rate: f64,
    pub offered_rate: f64,
    transaction: f64,
    /// The sets of tags that the sender waits for. It is empty if the sender sets its own pace.
    tags: BTreeSet<u32>,
    /// The index of the first of the node's senders that wait for the same tags. They take turns, a transaction each.
    leader: usize,
    /// The mean time from when an operation has crossed its links until it completes.
    pub delay: Picos,
}

/// The senders of a pod. Call `set_sending` to choose which are sending, then `solve`, and then read each `rate`.
pub struct Rates<'a> {
    pub routes: Routes<'a>,
    pub symmetry: Symmetry,
    pub cost_table: CostTable,
    /// What the links have carried once all the senders have finished.
    pub totals: Totals,
    pub senders: Vec<Sender>,
    is_sending: Vec<bool>,
    heeds_loads: bool,
    /// The leaders whose senders have changed since the last solution.
    changed: BTreeSet<usize>,
    builder: ClaimBuilder,
    sharing: Sharing,
}

pub fn traffic_of(placement: &Placement) -> &dyn SteadyTraffic {
    placement.steady.as_deref().expect("every workload of a steady run is steady")
}

impl<'a> Rates<'a> {
    /// Works out what each sender needs. Returns `None` if some sender has no route to one of its targets.
    pub fn new(probes: &mut Probes, setup: Setup<'a>) -> Option<Self> {
        let placements = &setup.workloads.placements;
        let lines = Vec::from_iter(placements.iter().map(|placement| addresses::lines_to_route(setup, placement)));
        Self::over_lines(probes, setup, &lines)
    }

    /// Does the same, but routes the given lines of addresses for each workload, as `lines_to_route` lists them.
    pub fn over_lines(probes: &mut Probes, setup: Setup<'a>, lines: &[Option<Vec<u64>>]) -> Option<Self> {
        let placements = &setup.workloads.placements;
        let routes = Routes::new(setup.pod, &setup.faults.plan, lines.iter().all(Option::is_none));
        let mut rates = Self {
            symmetry: Symmetry::none(&routes),
            cost_table: CostTable::new(is_sustained(setup)),
            totals: Totals::new(&routes),
            senders: Vec::new(),
            is_sending: Vec::new(),
            heeds_loads: true,
            changed: BTreeSet::new(),
            builder: ClaimBuilder::new(&routes),
            sharing: Sharing::new(placements.len() * usize::from(routes.nodes()), ClaimBuilder::solver_links(&routes)),
            routes,
        };
        for node in 0..traffic_of(&placements[0]).nodes()[0] {
            for (workload, lines) in lines.iter().enumerate() {
                rates.add_sender(probes, setup, node, workload, lines.as_deref())?;
            }
        }
        Some(rates)
    }

    fn add_sender(
        &mut self,
        probes: &mut Probes,
        setup: Setup,
        node: EndpointId,
        workload: usize,
        lines: Option<&[u64]>,
    ) -> Option<()> {
        let traffic = traffic_of(&setup.workloads.placements[workload]);
        let targets = traffic.targets(node);
        if targets.is_empty() {
            return Some(());
        }
        let main = setup.pod.main();
        let operation = traffic.operation();
        let bytes = operation.size * traffic.count();
        let peers = targets.len() as EndpointId;
        let manner = Manner { role: Role::Data, is_concurrent: false, to_switch: false, peers };
        let is_apart = operation.engine == Engine::Copy && main.hardware.qos == Some(true);
        let segmentation = &main.capabilities.segmentation[operation.engine as usize];
        let weight = 1.0 / targets.len() as f64;

        let mut balancer = LoadBalancer::new(node);
        let mut max_rate = f64::INFINITY;
        let mut means = MeanTimes::default();
        let mut tags = BTreeSet::new();
        let mut transaction = 1;
        let mut is_ordered = true;
        for (position, &target) in (0..).zip(&targets) {
            let route = match lines {
                Some(lines) => self.routes.of_lines(node, &Operation { target, ..operation }, lines),
                None => {
                    let spread = Operation { target, size: LARGE_OPERATION, ..operation };
                    self.routes.of_operation(node, &spread, &mut balancer)
                }
            };
            route.paths.first()?;
            let index = self.cost_table.find(probes, &self.routes.links, &operation, &route, manner);
            let entry = &self.cost_table.entries[index];
            let cost = f64::from(entry.path.pair()) / route.ports as f64;
            if entry.path.pair_limit.is_some() {
                max_rate = max_rate.min(1.0 / (cost * weight));
            }
            means.delay += weight * entry.delays.completed.0 as f64;
            means.byte_time += weight * cost;
            means.operation_time += weight * entry.path.time_of_bytes(entry.class.size as f32).0 as f64;
            transaction = entry.path.transaction;
            is_ordered &=
                order_over_ports(segmentation, route.ports, main.capabilities.ports_per_stack).reach == Reach::All;
            tags.extend(route.paths.iter().map(|path| 2 * path.tags + u32::from(is_apart)));

            let trip = Trip::new(node, target, operation.op, route);
            let bytes_of_target = (bytes + position) / u64::from(peers);
            self.totals.add(&self.routes, &self.symmetry, &trip, (index, entry), bytes_of_target);
            let traffic =
                Traffic { trip: &trip, entry, weight: weight as f32, is_apart, peers: peers.into(), trips: 1 };
            self.builder.add(&self.routes, traffic, memory_cost(setup.pod));
        }

        let offered_rate = traffic.arrival_time(node).map_or(f64::INFINITY, |time| bytes as f64 / time.0.max(1) as f64);
        let paced_rate = means.paced_rate(operation.size, traffic.pacing(), is_ordered);
        if paced_rate.min(offered_rate) * means.byte_time < 1.0 {
            tags.clear();
        }
        let is_tied = |other: &&Sender| other.node == node && !other.tags.is_disjoint(&tags);
        let tied = self.senders.iter().rev().take(workload).find(is_tied);
        let leader = tied.map_or(self.senders.len(), |other| other.leader);
        self.senders.push(Sender {
            node,
            workload,
            claims: self.builder.finish(node, &self.symmetry).to_vec(),
            max_rate: max_rate.min(paced_rate),
            offered_rate,
            transaction: transaction as f64,
            tags,
            leader,
            delay: Picos(means.delay as u64),
        });
        self.is_sending.push(true);
        self.changed.insert(leader);
        Some(())
    }

    /// Makes the rates those that the senders could have if they offered more. Call it before the first `solve`.
    pub fn ignore_loads(&mut self) {
        self.heeds_loads = false;
    }

    pub fn set_sending(&mut self, sender: usize, is_sending: bool) {
        if std::mem::replace(&mut self.is_sending[sender], is_sending) != is_sending {
            self.changed.insert(self.senders[sender].leader);
        }
    }

    pub fn solve(&mut self) {
        for leader in std::mem::take(&mut self.changed) {
            let node = self.senders[leader].node;
            let of_node =
                self.senders.iter().zip(&self.is_sending).skip(leader).take_while(|(other, _)| other.node == node);
            let mut max_rate = f64::INFINITY;
            for (sender, _) in of_node.filter(|&(sender, &is_sending)| is_sending && sender.leader == leader) {
                self.builder.add_claims(&sender.claims, sender.transaction as f32);
                let offered_rate = if self.heeds_loads { sender.offered_rate } else { f64::INFINITY };
                max_rate = max_rate.min(sender.max_rate.min(offered_rate) / sender.transaction);
            }
            self.sharing.set(leader as u32, self.builder.finish(node, &self.symmetry), max_rate);
        }
        self.sharing.solve(&mut Vec::new());
    }

    /// Returns the rate of a sender that is sending, in bytes for each picosecond.
    pub fn rate(&self, sender: usize) -> f64 {
        let Sender { leader, transaction, .. } = self.senders[sender];
        self.sharing.rate(leader as u32) * transaction
    }

    pub fn limit(&self, sender: usize) -> Limit {
        let links = &self.routes.links;
        match self.sharing.tightest_link(self.senders[sender].leader as u32).map(|link| link as usize) {
            Some(link) if link < links.cables().len() => {
                let cable = links.cables()[link];
                if links.kinds[cable.kind.index()].impairment != Impairment::default() {
                    Limit::Impaired
                } else if cable.is_trunk {
                    Limit::Trunk
                } else {
                    Limit::Cable
                }
            }
            Some(link) if link < links.count() => Limit::Memory,
            _ => Limit::Own,
        }
    }
}

/// A sender's times on an idle pod, in picoseconds and as the mean over its targets.
#[derive(Default)]
struct MeanTimes {
    delay: f64,
    /// The time of a byte when all the ports share the traffic, and that of one operation on the ports that it takes.
    byte_time: f64,
    operation_time: f64,
}

impl MeanTimes {
    /// Returns the rate that a sender's limit on operations, or its fences, allow it.
    fn paced_rate(&self, size: u64, pacing: Pacing, is_ordered: bool) -> f64 {
        let size = size as f64;
        let round_trip = self.delay + self.operation_time.max(size * self.byte_time);
        match pacing {
            Pacing { max_outstanding: Some(operations), .. } => operations as f64 * size / round_trip,
            Pacing { fence: Some((fence, batch)), .. } if fence == Op::Quiet || !is_ordered => {
                batch as f64 * size / (round_trip + (batch - 1) as f64 * size * self.byte_time)
            }
            _ => f64::INFINITY,
        }
    }
}
