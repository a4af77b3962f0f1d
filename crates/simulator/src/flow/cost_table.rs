//! The classes of operation that occur in one run, each with what the probes say of it.

use std::collections::BTreeSet;

use flitwise_base::transaction::{EndpointId, Engine, Op, Operation, Operator};
use flitwise_base::units::Picos;

use super::costs::{CableCosts, Cost, Delays, OperationClass, PathCosts, PathKinds, Place};
use super::links::{KindId, Links};
use super::probes::Probes;
use super::routes::Route;
use super::tag_loss::{TagLoss, TagSets};
use crate::pod::endpoint::completer::MIN_ACCESS_BYTES;

/// A cable counts as slow if it costs this many times what the fastest does.
const MIN_SLOW_COST: f32 = 1.3;

pub struct CostEntry {
    pub class: OperationClass,
    role: Role,
    is_relayed: bool,
    /// The costs on each kind of cable, in each place that such a cable has in the pod.
    cables: Vec<[CableCosts; 3]>,
    pub path: PathCosts,
    pub delays: Delays,
    /// The part of those delays by which this path takes longer to its last switch than the pod's shortest does.
    pub transit: Picos,
    /// The number of the source's ports that the operations can take.
    ports: usize,
    pub tag_loss: TagLoss,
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
    fn probe(
        probes: &mut Probes,
        links: &Links,
        class: OperationClass,
        role: Role,
        ports: usize,
        is_relayed: bool,
    ) -> Self {
        let mut entry = Self {
            class,
            role,
            is_relayed,
            cables: vec![Default::default(); links.kinds.len()],
            path: PathCosts::default(),
            delays: Delays::default(),
            transit: Picos(0),
            ports,
            tag_loss: TagLoss::default(),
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
                if class.to_switch && !is_trunk {
                    costs = probes.reducer_cable_costs(class, kind, place, costs);
                }
                self.cables[kind.index()][place as usize] = costs;
            }
        }
        let kinds = class.path.kinds();
        let cost_of_hop = |hop: usize| self.cable(kinds[hop], Place::of(hop, kinds.len())).payload.alone;
        let link_cost = (0..kinds.len()).map(cost_of_hop).fold(0.0, f32::max);
        self.path = probes.path_costs(class, link_cost, self.cable(kinds[0], Place::Source).payload.shared);

        if self.is_relayed {
            self.probe_relay(probes);
        }
        // Without switches, transfers to different targets take different ports.
        if class.path.switches > 0 {
            self.find_tag_loss(probes);
        }
    }

    /// Finds the cables that are slower still while they carry data both ways. What their accelerator's own data adds
    /// counts as a cost of the reverse direction.
    fn probe_exchanges(&mut self, probes: &mut Probes, links: &Links) {
        let kinds = BTreeSet::from_iter(links.cables().iter().filter(|link| !link.is_trunk).map(|link| link.kind));
        // The link into an accelerator carries the payload of one kind of trip, and the reverse of the other.
        let (of_payload, of_reverse) =
            if self.class.op == Op::Read { (Place::Source, Place::Target) } else { (Place::Target, Place::Source) };
        let cost_of = |entry: &Self, kind| entry.cable(kind, of_payload).payload.alone;
        let Some(&fast) = kinds.iter().min_by(|&&a, &&b| cost_of(self, a).total_cmp(&cost_of(self, b))) else { return };
        for slow in kinds {
            let payload = cost_of(self, slow);
            let reverse = self.cable(slow, of_reverse).reverse;
            // A slow clock slows the accelerator itself, and not only its cable.
            let has_slow_clock = probes.pod.kind(slow).impairment.clock.is_some();
            if payload > MIN_SLOW_COST * cost_of(self, fast)
                && !has_slow_clock
                && let Some(cost) = probes.exchange_cost(self.class, [fast, slow], payload + reverse.alone)
            {
                self.cables[slow.index()][of_reverse as usize].reverse = Cost::fixed(cost - payload, reverse.on_wire);
            }
        }
    }

    fn probe_relay(&mut self, probes: &mut Probes) {
        let kind = self.class.path.links[usize::from(self.class.path.switches)];
        let costs = &mut self.cables[kind.index()][Place::Target as usize];
        if let Some(cost) = probes.relay_cost(self.class, kind, *costs) {
            let Cost { alone, shared, among_all, on_wire } = costs.payload;
            costs.payload =
                Cost { alone: alone.max(cost), shared: shared.max(cost), among_all: among_all.max(cost), on_wire };
        }
    }

    fn find_tag_loss(&mut self, probes: &Probes) {
        let capabilities = &probes.pod.real.main().capabilities;
        let ports_per_set = capabilities.links_per_stack();
        self.tag_loss = TagLoss::new(TagSets {
            segmentation: &capabilities.segmentation[self.class.engine as usize],
            transaction: self.path.transaction,
            ports: self.ports,
            ports_per_set,
            tags_per_set: self.path.window as u64 * ports_per_set as u64 / self.path.transaction,
        });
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
    is_relayed: bool,
}

pub struct CostTable {
    /// Whether the run is long enough for its links to settle.
    is_sustained: bool,
    pub entries: Vec<CostEntry>,
    /// The latest result of `find` for data, and the latest for a flag. Most operations are like the one before.
    last_data: Option<(Key, usize)>,
    last_flag: Option<(Key, usize)>,
}

impl CostTable {
    pub fn new(is_sustained: bool) -> Self {
        Self { is_sustained, entries: Vec::new(), last_data: None, last_flag: None }
    }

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
        let is_relayed = operation.is_relayed && op == Op::Write && !to_switch;
        let key = Key { op, operator, engine, size, ports: route.ports, path: route.slowest, manner, is_relayed };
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
        let known = self.entries.iter().position(|entry| {
            (entry.class, entry.role, entry.ports, entry.is_relayed) == (class, role, route.ports, is_relayed)
        });
        let index = known.unwrap_or_else(|| {
            let mut entry = CostEntry::probe(probes, links, class, role, route.ports, is_relayed);
            if self.is_sustained && role == Role::Data && class.path.switches > 0 && !to_switch {
                entry.probe_exchanges(probes, links);
            }
            self.entries.push(entry);
            self.entries.len() - 1
        });
        *last = Some((key, index));
        index
    }
}
