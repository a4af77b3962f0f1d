//! Synthetic traffic: a pattern of equal operations, in a closed or an open loop.

use serde::{Deserialize, Serialize};

use super::{ADDRESS_SPACE, Context, Settings, Workload};
use crate::support::{Invalid, PeerMap, Rng};
use crate::transaction::{Driver, Engine, IMMEDIATE, Id, Op, Operation, Signal};
use crate::units::{BitRate, Bytes, Picos, Time};

/// The most simulated time that an open loop may be expected to last, far from the end of `Time`.
const LONGEST: Picos = Picos::from_micros(1_000_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// 0 sends to 1.
    Pair,
    /// Every i sends to (i + N/2) mod N.
    Permutation,
    /// Each operation goes to a random peer.
    Uniform,
    /// All send to 0.
    Incast,
    /// Every i sends to i + 1, i + 2 and so on, round and round.
    AllToAll,
}

/// Whom a pattern is aimed at. Among memory nodes, `Pair` and `Incast` take the first, and `Permutation`
/// takes number i mod M.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Targets {
    Accelerators,
    Memory,
}

/// The most that the cores, or a message, move in one access.
const LARGEST_ACCESS: Bytes = Bytes(256);

pub struct Traffic {
    plan: Plan,
    /// In an open loop: the load, and each sender's mean time between operations in picoseconds.
    arrivals: Option<(f64, Vec<f64>)>,
}

#[derive(Clone, Copy)]
struct Plan {
    context: Context,
    pattern: Pattern,
    targets: Targets,
    op: Op,
    engine: Engine,
    size: Bytes,
    count: u64,
    address: u64,
    stride: u64,
    outstanding: u64,
}

impl Traffic {
    pub fn new(
        given: &Settings,
        used: &mut Settings,
        context: Context,
        rates: &[BitRate],
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let pattern = *used.pattern.insert(given.pattern.unwrap_or(Pattern::Permutation));
        let op = *used.op.insert(given.op.unwrap_or(Op::Write));
        let usual_size = match op {
            _ if given.engine == Some(Engine::Management) => Bytes(4),
            Op::Atomic | Op::AtomicNoReturn | Op::Message => Bytes(8),
            _ => LARGEST_ACCESS,
        };
        let size = *used.size.insert(given.size.unwrap_or(usual_size));
        let usual_engine = match op {
            Op::Message => Engine::Control,
            _ if op == Op::WriteImmediate || size > LARGEST_ACCESS => Engine::Copy,
            _ => Engine::Cores,
        };
        let engine = *used.engine.insert(given.engine.unwrap_or(usual_engine));
        let usual_targets = if context.memory_nodes > 0 { Targets::Memory } else { Targets::Accelerators };
        let targets = *used.targets.insert(given.targets.unwrap_or(usual_targets));
        let count = *used.count.insert(given.count.unwrap_or(10_000));
        let address = used.address.insert(given.address.unwrap_or(Bytes(0))).0;
        let stride = used.stride.insert(given.stride.unwrap_or(size)).0;
        (used.load, used.outstanding) = (given.load, given.outstanding);

        Invalid::unless_within("workload.size", size, Bytes(1)..=Bytes(1 << 40))?;
        Invalid::unless_within("workload.count", count, 1..=(ADDRESS_SPACE >> 4) / size.0.max(stride))?;
        let outstanding =
            Invalid::unless_within("workload.outstanding", given.outstanding.unwrap_or(1 << 32), 1..=1 << 32)?;
        let plan = Plan { context, pattern, targets, op, engine, size, count, address, stride, outstanding };
        plan.check()?;

        let mut arrivals = None;
        if let Some(load) = given.load {
            let gaps: Vec<f64> = rates.iter().map(|rate| size.0 as f64 * 8e12 / (load * rate.0 as f64)).collect();
            if !(load > 0.0 && load <= 10.0) {
                let remedy = "choose a share of the port rates above 0 and at most 10, such as 0.5 for 50%";
                return Err(Invalid::new("workload.load", format!("{load} is out of range"), remedy));
            }
            if gaps.iter().any(|gap| gap * count as f64 > LONGEST.0 as f64) {
                let cause = "at this load the operations would take more than 1000 s to arrive";
                return Err(Invalid::new("workload.load", cause, "raise it, or lower `workload.count`"));
            }
            if load > 1.0 {
                warnings
                    .push(format!("`workload.load` is {load} times the port rates, so latency grows with the count"));
            }
            arrivals = Some((load, gaps));
        }
        Ok(Self { plan, arrivals })
    }
}

impl Plan {
    fn check(&self) -> Result<(), Invalid> {
        let Self { targets, op, engine, size, address, stride, .. } = *self;
        if self.peers() == 0 {
            let (cause, remedy) = match targets {
                Targets::Memory => ("the pod has no memory nodes", "set `pod.memory_nodes`"),
                Targets::Accelerators => ("the pod has only one accelerator", "choose \"memory\""),
            };
            return Err(Invalid::new("workload.targets", cause, remedy));
        }
        let register = engine == Engine::Management;
        if register && !matches!(op, Op::Read | Op::Write) {
            let cause = "the management engine only reads and writes registers";
            return Err(Invalid::new("workload.op", cause, "choose \"read\" or \"write\""));
        }
        let (what, most, remedy) = match op {
            _ if register => ("a register access", 4, "choose 4B"),
            Op::Message => ("a message", LARGEST_ACCESS.0, "choose a power of two up to 256B"),
            Op::Atomic | Op::AtomicNoReturn => {
                ("an atomic", 64, "choose 1B, 2B, 4B or 8B, or a vector of 8 B elements: 16B, 32B or 64B")
            }
            _ => return Ok(()),
        };
        if size.0 > most || !size.0.is_power_of_two() || register && size.0 < most {
            return Err(Invalid::new("workload.size", format!("{what} cannot be {size}"), remedy));
        }
        for (key, value) in [("workload.address", address), ("workload.stride", stride)] {
            if !value.is_multiple_of(size.0) {
                return Err(Invalid::new(
                    key,
                    format!("{what} must be aligned"),
                    format!("choose a multiple of {size}"),
                ));
            }
        }
        if register && address + self.count * stride > 1 << 32 {
            let remedy = "lower it, `workload.stride` or `workload.count`";
            return Err(Invalid::new("workload.address", "registers have 32-bit addresses", remedy));
        }
        Ok(())
    }

    /// The nodes that one sender can be aimed at.
    fn peers(&self) -> Id {
        if self.targets == Targets::Memory { self.context.memory_nodes } else { self.context.accelerators - 1 }
    }

    fn sends(&self, id: Id) -> bool {
        match self.pattern {
            Pattern::Pair => id == 0,
            Pattern::Incast => id != 0 || self.targets == Targets::Memory,
            _ => true,
        }
    }

    /// `turn` counts through the peers, for the patterns that have several.
    #[inline(always)]
    fn target(&self, id: Id, turn: Id) -> Id {
        let accelerators = self.context.accelerators;
        let (ahead, memory) = match self.pattern {
            Pattern::Pair => (1, 0),
            Pattern::Permutation => (accelerators / 2, id),
            Pattern::Incast => (accelerators - id, 0),
            Pattern::Uniform | Pattern::AllToAll => (1 + turn, id + turn),
        };
        match self.targets {
            Targets::Accelerators => (id + ahead) % accelerators,
            Targets::Memory => accelerators + memory % self.context.memory_nodes,
        }
    }
}

impl Workload for Traffic {
    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let plan = self.plan;
        let driver = |id| {
            let mut sender = Sender {
                plan,
                id,
                gap: self.arrivals.as_ref().map(|(_, gaps)| gaps[usize::from(id)]),
                rng: Rng::new(plan.context.seed, &[Rng::WORKLOAD, id.into()]),
                sent: if plan.sends(id) { 0 } else { plan.count },
                in_flight: 0,
                due: Time::ZERO,
                sent_to: PeerMap::default(),
            };
            sender.draw_arrival();
            Box::new(sender) as Box<dyn Driver>
        };
        (0..plan.context.accelerators).map(driver).collect()
    }

    fn payload(&self) -> Bytes {
        let Plan { context, op, size, count, .. } = self.plan;
        let senders = (0..context.accelerators).filter(|&id| self.plan.sends(id)).count() as u64;
        Bytes(senders * count * (size.0 + if op == Op::WriteImmediate { IMMEDIATE } else { 0 }))
    }

    fn operation_size(&self) -> Bytes {
        self.plan.size
    }

    fn extent(&self) -> u64 {
        self.plan.address + (self.plan.count - 1) * self.plan.stride + self.plan.size.0
    }

    fn engine(&self) -> Engine {
        self.plan.engine
    }

    fn talks(&self, from: Id, to: Id) -> bool {
        let plan = &self.plan;
        let turns = match plan.pattern {
            Pattern::Uniform => plan.peers(),
            Pattern::AllToAll => plan.count.min(plan.peers().into()) as Id,
            _ => 1,
        };
        plan.sends(from) && (0..turns).any(|turn| plan.target(from, turn) == to)
    }

    fn describe(&self) -> String {
        let Plan { pattern, targets, op, engine, size, count, .. } = self.plan;
        let pattern = ["pair", "permutation", "uniform", "incast", "all-to-all"][pattern as usize];
        let targets = if targets == Targets::Memory { " to memory nodes" } else { "" };
        let op = ["read", "write", "atomic", "atomic without return", "message", "write with immediate"][op as usize];
        let engine = ["cores", "copy engine", "control engine", "management engine"][engine as usize];
        let load = self.arrivals.as_ref().map_or(String::new(), |(load, _)| format!(", at load {load}"));
        format!("{pattern} traffic{targets}: {count} x {size} {op} from each sender's {engine}{load}")
    }
}

struct Sender {
    plan: Plan,
    id: Id,
    gap: Option<f64>,
    rng: Rng,
    sent: u64,
    in_flight: u64,
    due: Time,
    /// Addresses run on separately for each target.
    sent_to: PeerMap<u64>,
}

impl Sender {
    fn draw_arrival(&mut self) {
        if let Some(gap) = self.gap {
            self.due += Picos(self.rng.exponential(gap).round() as u64);
        }
    }
}

impl Driver for Sender {
    fn next_due(&self) -> Time {
        if self.exhausted() || self.in_flight == self.plan.outstanding { Time::NEVER } else { self.due }
    }

    fn poll(&mut self) -> Operation {
        let Plan { pattern, op, engine, size, address, stride, .. } = self.plan;
        let turn = match pattern {
            Pattern::Uniform => self.rng.below(self.plan.peers().into()),
            Pattern::AllToAll => self.sent % u64::from(self.plan.peers()),
            _ => 0,
        };
        let target = self.plan.target(self.id, turn as Id);
        let earlier = self.sent_to.entry(target);
        let (address, due) = (address + *earlier * stride, self.gap.map(|_| self.due));
        (*earlier, self.sent, self.in_flight) = (*earlier + 1, self.sent + 1, self.in_flight + 1);
        self.draw_arrival();
        Operation { op, engine, target, address, size: size.0, due, phase: 0, label: 0 }
    }

    fn exhausted(&self) -> bool {
        self.sent == self.plan.count
    }

    fn on_completed(&mut self, _label: u32, _succeeded: bool, _signals: &mut Vec<Signal>) {
        self.in_flight -= 1;
    }
}
