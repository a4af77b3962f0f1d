//! The classes of operation that occur in one run, each with what the probes say of it.

use flitwise_base::transaction::{EndpointId, Engine, Op, Operation, Operator};
use flitwise_base::units::Picos;

use super::costs::{CableCosts, Cost, Delays, OperationClass, PathCosts, PathKinds, Place};
use super::links::{KindId, Links};
use super::probes::Probes;
use super::routes::Route;
use crate::pod::endpoint::completer::MIN_ACCESS_BYTES;

pub struct CostEntry {
    pub class: OperationClass,
    role: Role,
    /// The costs on each kind of cable, in each place that such a cable has in the pod.
    cables: Vec<[CableCosts; 3]>,
    pub path: PathCosts,
    pub delays: Delays,
    /// The part of those delays by which this path takes longer to its last switch than the pod's shortest does.
    pub transit: Picos,
}

/// How much must be known of an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Data,
    /// A flag that takes its share of the links.
    Flag,
    /// A flag that is too small to matter beside the run's data, and has only delays.
    WeightlessFlag,
}

impl CostEntry {
    fn probe(probes: &mut Probes, links: &Links, class: OperationClass, role: Role) -> Self {
        let mut entry = Self {
            class,
            role,
            cables: vec![Default::default(); links.kinds.len()],
            path: PathCosts::default(),
            delays: Delays::default(),
            transit: Picos(0),
        };
        match role {
            Role::Data => entry.probe_data(probes, links),
            Role::Flag => {
                entry.path = probes.flag_costs(class);
                let cost = entry.path.links;
                let payload = Cost::fixed(cost, cost);
                entry.cables.fill([CableCosts { payload, reverse: Cost::default() }; 3]);
            }
            Role::WeightlessFlag => {}
        }
        entry.delays = probes.delays(class, &entry.path);
        entry.transit = probes.transit(class.path).min(entry.delays.served);
        entry
    }

    fn probe_data(&mut self, probes: &mut Probes, links: &Links) {
        let class = self.class;
        let mut uses = Vec::from_iter(links.cables().iter().map(|link| (link.kind, link.is_trunk)));
        uses.sort_unstable();
        uses.dedup();
        for (kind, is_trunk) in uses {
            let places: &[Place] = if is_trunk { &[Place::Trunk] } else { &[Place::Source, Place::Target] };
            for &place in places {
                let mut costs = probes.cable_costs(class, kind, place);
                if class.to_switch {
                    // A link to a reducer has one peer, whatever it carries.
                    costs.payload = Cost::fixed(costs.payload.alone, costs.payload.on_wire);
                    costs.reverse = Cost::fixed(costs.reverse.alone, costs.reverse.on_wire);
                }
                self.cables[kind.index()][place as usize] = costs;
            }
        }
        let kinds = class.path.kinds();
        let cost_of_hop = |hop: usize| self.cable(kinds[hop], Place::of(hop, kinds.len())).payload.alone;
        let link_cost = (0..kinds.len()).map(cost_of_hop).fold(0.0, f32::max);
        self.path = probes.path_costs(class, link_cost, self.cable(kinds[0], Place::Source).payload.shared);
    }

    #[inline]
    pub fn cable(&self, kind: KindId, place: Place) -> &CableCosts {
        &self.cables[kind.index()][place as usize]
    }

    /// Returns the bytes that a target's memory moves for each byte of payload.
    #[inline]
    pub fn memory_bytes_per_byte(&self) -> f32 {
        (f32::from(MIN_ACCESS_BYTES) / self.path.transaction as f32).max(1.0)
    }

    pub fn is_data(&self) -> bool {
        self.role == Role::Data
    }
}

/// How a source issues an operation, beyond what the operation itself says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Manner {
    pub role: Role,
    pub is_concurrent: bool,
    pub to_switch: bool,
    /// The number of targets that the source has, or zero if that is not known.
    pub peers: EndpointId,
}

/// Everything that decides an operation's class.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    op: Op,
    operator: Operator,
    engine: Engine,
    size: u64,
    ports: usize,
    path: PathKinds,
    manner: Manner,
}

#[derive(Default)]
pub struct CostTable {
    pub entries: Vec<CostEntry>,
    /// The latest result of `find` for data, and the latest for a flag. Most operations are like the one before.
    last_data: Option<(Key, usize)>,
    last_flag: Option<(Key, usize)>,
}

impl CostTable {
    /// Returns the index of the entry for an operation. The first operation of a class runs its probes.
    #[inline]
    pub fn find(
        &mut self,
        probes: &mut Probes,
        links: &Links,
        operation: &Operation,
        route: &Route,
        manner: Manner,
    ) -> usize {
        let &Operation { op, operator, engine, size, .. } = operation;
        let Manner { role, is_concurrent, to_switch, peers } = manner;
        let key = Key { op, operator, engine, size, ports: route.ports, path: route.slowest, manner };
        let last = if role == Role::Data { &mut self.last_data } else { &mut self.last_flag };
        if let Some((last_key, index)) = *last
            && last_key == key
        {
            return index;
        }
        let class = OperationClass {
            op,
            operator,
            engine,
            size: probes.class_size(engine, size, route.ports, !is_concurrent),
            path: route.slowest,
            tag_factor: 1,
            is_concurrent,
            to_switch,
            peers,
        };
        let known = self.entries.iter().position(|entry| entry.class == class && entry.role == role);
        let index = known.unwrap_or_else(|| {
            self.entries.push(CostEntry::probe(probes, links, class, role));
            self.entries.len() - 1
        });
        *last = Some((key, index));
        index
    }
}
