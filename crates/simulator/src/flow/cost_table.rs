//! The classes of operation that occur in one run, each with what the probes say of it.

use flitwise_base::topology::LinkClassId;
use flitwise_base::transaction::{Engine, Op, Operation, Operator};
use flitwise_protocol::Usage;

use super::costs::{Costs, Delays, OperationClass, TagWindow};
use super::probes::Probes;
use super::routes::{PathSet, Route};

pub struct CostEntry {
    class: OperationClass,
    /// Whether the operations take a share of their links. Flags are too small for that, and have only delays.
    pub is_fluid: bool,
    pub costs: Costs,
    /// The costs on each class of link, if the pod's links have unequal rates. Otherwise `costs` holds for every link.
    link_costs: Vec<Costs>,
    pub delays: Delays,
    /// The window of one link.
    window: TagWindow,
    /// The payload that these operations have put on the accelerators' links so far.
    pub payload: u64,
}

impl CostEntry {
    fn probe(probes: &mut Probes, class: OperationClass, is_fluid: bool) -> Self {
        let mut costs = if is_fluid { probes.costs(class) } else { Costs::default() };
        let link_costs = if is_fluid { probes.costs_of_unequal_links(class) } else { Vec::new() };
        if let Some(first_link) = link_costs.get(class.path.links[0].index()) {
            // The links charge only for their own rates, so the probe of the whole path must limit the flow.
            costs.min_cost = Some(costs.pair.max(costs.min_cost.unwrap_or(0.0)));
            costs.utilisation = first_link.utilisation;
        }
        let delays = probes.delays(class, is_fluid);
        let round_trip = delays.completed;
        let in_flight =
            if class.to_switch { 0.0 } else { round_trip.0 as f64 / f64::from(costs.pair + costs.response[0]) };
        let outstanding = probes.max_outstanding_bytes(class) as f64;
        let window =
            TagWindow { in_flight: in_flight.min(outstanding), slack: (outstanding - in_flight).max(0.0), round_trip };
        Self { class, is_fluid, costs, link_costs, delays, window, payload: 0 }
    }

    #[inline]
    pub fn costs_of_link(&self, class: LinkClassId) -> &Costs {
        self.link_costs.get(class.index()).unwrap_or(&self.costs)
    }

    /// Returns the window of all the paths of `path_set` together.
    #[inline]
    pub fn window(&self, path_set: PathSet) -> TagWindow {
        let paths = path_set.paths as f64;
        TagWindow { in_flight: self.window.in_flight * paths, slack: self.window.slack * paths, ..self.window }
    }
}

/// Everything that decides an operation's class.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    op: Op,
    operator: Operator,
    engine: Engine,
    size: u64,
    path_set: PathSet,
    is_concurrent: bool,
    to_switch: bool,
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
        operation: &Operation,
        route: &Route,
        is_concurrent: bool,
        is_fluid: bool,
    ) -> usize {
        let &Operation { op, operator, engine, size, .. } = operation;
        let to_switch = route.from == route.to;
        let key = Key { op, operator, engine, size, path_set: route.path_set, is_concurrent, to_switch };
        let last = if is_fluid { &mut self.last_data } else { &mut self.last_flag };
        if let Some((last_key, index)) = *last
            && last_key == key
        {
            return index;
        }
        let size = probes.class_size(engine, size, route.path_set.paths, !is_concurrent);
        let class = OperationClass {
            op,
            operator,
            engine,
            size,
            path: route.path_set.path,
            has_all_tags: false,
            is_concurrent,
            to_switch,
        };
        let known = self.entries.iter().position(|entry| entry.class == class && entry.is_fluid == is_fluid);
        let index = known.unwrap_or_else(|| {
            self.entries.push(CostEntry::probe(probes, class, is_fluid));
            self.entries.len() - 1
        });
        *last = Some((key, index));
        index
    }

    /// Estimates what the accelerators' ports have sent. Overheads are in the same proportion to the payload as in the
    /// probes, but are scaled down if the sum would exceed `capacity`, the most bytes that the ports had time for.
    pub fn usage(&self, capacity: u64) -> Usage {
        let extrapolate = |part: fn(&Usage) -> u64| {
            let of_entry = |entry: &CostEntry| {
                let sample = &entry.costs.sample;
                part(&sample.usage) as f64 / sample.payload.max(1) as f64 * entry.payload as f64
            };
            self.entries.iter().map(of_entry).sum::<f64>()
        };
        let payload = self.entries.iter().map(|entry| entry.payload).sum::<u64>();
        let overhead = extrapolate(|usage| usage.total() - usage.payload);
        let scale = (capacity.saturating_sub(payload) as f64 / overhead).min(1.0);
        let scaled = |part| (extrapolate(part) * scale) as u64;
        Usage {
            payload,
            transaction: scaled(|usage| usage.transaction),
            link: scaled(|usage| usage.link),
            flow_control: scaled(|usage| usage.flow_control),
            retransmitted: scaled(|usage| usage.retransmitted),
        }
    }
}
