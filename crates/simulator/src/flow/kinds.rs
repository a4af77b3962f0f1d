//! The kinds of operation in one run, each with what the probes say of it.

use super::probes::{Class, Costs, Delays, Probes};
use super::queues::Window;
use super::routes::{Traffic, Way};
use crate::pod::Plan;
use flitwise_base::transaction::{Engine, Op, Operation, Operator};
use flitwise_base::units::Time;
use flitwise_protocol::Usage;

pub struct Kind {
    class: Class,
    /// Unless they are flags, which are too small to take any share of a link.
    pub is_fluid: bool,
    pub costs: Costs,
    pub delays: Delays,
    /// Of one link.
    window: Window,
    /// What they have put on accelerators' links.
    pub bytes: u64,
}

impl Kind {
    #[inline]
    pub fn window(&self, way: Way) -> Window {
        let (Window { room, in_flight, round_trip }, links) = (self.window, way.paths as f64);
        Window { room: room * links, in_flight: in_flight * links, round_trip }
    }
}

/// All that decides an operation's kind.
type Key = (Op, Operator, Engine, u64, Way, bool, bool);

#[derive(Default)]
pub struct Kinds {
    pub all: Vec<Kind>,
    /// The last kind of flag, and of data.
    recent: [Option<(Key, usize)>; 2],
}

impl Kinds {
    #[inline]
    pub fn find(
        &mut self,
        probes: &mut Probes,
        operation: &Operation,
        traffic: &Traffic,
        concurrent: bool,
        is_fluid: bool,
    ) -> usize {
        let (&Operation { op, operator, engine, size, .. }, to_switch) = (operation, traffic.from == traffic.to);
        let key = (op, operator, engine, size, traffic.way, concurrent, to_switch);
        if let Some((_, kind)) = self.recent[usize::from(is_fluid)].filter(|(known, _)| *known == key) {
            return kind;
        }
        let size = probes.size(engine, size, traffic.way.paths, !concurrent);
        let class = Class { op, operator, engine, size, hops: traffic.way.hops, concurrent, to_switch };
        let kind =
            self.all.iter().position(|kind| (kind.class, kind.is_fluid) == (class, is_fluid)).unwrap_or_else(|| {
                let (costs, delays) =
                    (if is_fluid { probes.costs(class) } else { Costs::default() }, probes.delays(class, is_fluid));
                let in_flight =
                    if to_switch { 0.0 } else { delays.completed.0 as f64 / f64::from(costs.pair + costs.back[0]) };
                let (tags, round_trip) = (probes.window(class) as f64, delays.completed);
                let window = Window { room: (tags - in_flight).max(0.0), in_flight: in_flight.min(tags), round_trip };
                self.all.push(Kind { class, is_fluid, costs, delays, window, bytes: 0 });
                self.all.len() - 1
            });
        self.recent[usize::from(is_fluid)] = Some((key, kind));
        kind
    }

    /// Overheads are in proportion to the probes', as far as the ports had time for them before `end`.
    pub fn usage(&self, plan: &Plan, end: Time) -> Usage {
        let part = |part: fn(&Usage) -> u64| {
            let of = |&Kind { costs: Costs { usage: (usage, payload), .. }, bytes, .. }: &Kind| {
                part(&usage) as f64 / payload.max(1) as f64 * bytes as f64
            };
            self.all.iter().map(of).sum::<f64>()
        };
        let payload = self.all.iter().map(|kind| kind.bytes).sum::<u64>();
        let room =
            plan.capabilities.coding.rate.bytes_in(end.since_start()).0.saturating_mul(plan.wiring.ports() as u64);
        let scale = (room.saturating_sub(payload) as f64 / part(|usage| usage.total() - usage.payload)).min(1.0);
        let scaled = |which| (part(which) * scale) as u64;
        Usage {
            payload,
            transaction: scaled(|usage| usage.transaction),
            link: scaled(|usage| usage.link),
            flow_control: scaled(|usage| usage.flow_control),
            retransmitted: scaled(|usage| usage.retransmitted),
        }
    }
}
