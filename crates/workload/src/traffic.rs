//! Synthetic traffic: a pattern of equal operations, in a closed or an open loop. The kinds `kv-cache`, `atomic`
//! and `fence` are traffic too, with defaults of their own.

mod sender;

use sender::Sender;
use serde::{Deserialize, Serialize};

use super::{Context, Kind, MAX_SENT, Offer, Settings, Workload, WorkloadInfo};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{Driver, EndpointId, Engine, IMMEDIATE, Op, Operator};
use flitwise_base::units::{BitRate, Bytes, Picos};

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

/// What ends each batch of writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fence {
    /// It waits until they are all done.
    Quiet,
    /// It waits only for those that a later write to the same target could pass.
    Order,
}

/// The most that the cores, or a message, move in one access.
const MAX_ACCESS: Bytes = Bytes(256);

pub struct Traffic {
    kind: Kind,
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
    operator: Operator,
    engine: Engine,
    size: Bytes,
    count: u64,
    address: u64,
    stride: u64,
    /// Set if each address is drawn at random: from how many strides.
    slots: Option<u64>,
    outstanding: u64,
    /// With the operations before each.
    fence: Option<(Fence, u64)>,
}

/// What an operation carries beside its size.
fn immediate(op: Op) -> u64 {
    if op == Op::WriteImmediate { IMMEDIATE } else { 0 }
}

/// A kind's pattern, op and count; its other defaults; and the operations that it is about, if not all.
fn usual(kind: Kind) -> ((Pattern, Op, u64), Settings, &'static [Op]) {
    let (pattern, op, count, outstanding, ops): (_, _, _, _, &[Op]) = match kind {
        Kind::KvCache => (Pattern::Uniform, Op::Read, 1000, Some(32), &[Op::Read]),
        Kind::Atomic => (Pattern::Incast, Op::Atomic, 1000, Some(256), &[Op::Atomic, Op::AtomicNoReturn]),
        Kind::Fence => (Pattern::Permutation, Op::Write, 1000, None, &[Op::Write, Op::AtomicNoReturn]),
        _ => (Pattern::Permutation, Op::Write, 10_000, None, &[]),
    };
    let mut usual = Settings { outstanding, ..Settings::default() };
    if kind == Kind::KvCache {
        (usual.size, usual.span, usual.engine) = (Some(Bytes::kib(16)), Some(Bytes(16 << 30)), Some(Engine::Cores));
    }
    ((pattern, op, count), usual, ops)
}

impl Traffic {
    pub fn new(
        kind: Kind,
        given: &Settings,
        used: &mut Settings,
        context: Context,
        rates: &[BitRate],
    ) -> Result<Self, Invalid> {
        let ((pattern, op, count), usual, ops) = usual(kind);
        let pattern = *used.pattern.insert(given.pattern.unwrap_or(pattern));
        let op = *used.op.insert(given.op.unwrap_or(op));
        if !ops.is_empty() && !ops.contains(&op) {
            let remedy = "remove it, or set `workload.kind` to \"traffic\"";
            return Err(Invalid::new("workload.op", "this kind of workload has no such operations", remedy));
        }
        let is_atomic = matches!(op, Op::Atomic | Op::AtomicNoReturn);
        used.operator = is_atomic.then(|| given.operator.unwrap_or_default());
        let usual_size = match op {
            _ if given.engine == Some(Engine::Management) => Bytes(4),
            Op::Atomic | Op::AtomicNoReturn | Op::Message => Bytes(8),
            _ => MAX_ACCESS,
        };
        let size = *used.size.insert(given.size.or(usual.size).unwrap_or(usual_size));
        let usual_engine = match op {
            Op::Message => Engine::Control,
            _ if op == Op::WriteImmediate || size > MAX_ACCESS => Engine::Copy,
            _ => Engine::Cores,
        };
        let engine = *used.engine.insert(given.engine.or(usual.engine).unwrap_or(usual_engine));
        let usual_targets = if context.memory_nodes > 0 { Targets::Memory } else { Targets::Accelerators };
        let targets = *used.targets.insert(given.targets.unwrap_or(usual_targets));
        let count = *used.count.insert(given.count.unwrap_or(count));
        let address = used.address.insert(given.address.unwrap_or(Bytes(0))).0;
        let stride = used.stride.insert(given.stride.unwrap_or(size)).0;
        used.span = given.span.or(usual.span).or((kind == Kind::Atomic && given.stride.is_none()).then_some(size));
        used.span.take_if(|_| stride == 0);
        let mut fence = None;
        if kind == Kind::Fence {
            let batch = Invalid::unless_within(
                "workload.fence_every",
                *used.fence_every.insert(given.fence_every.unwrap_or(8)),
                1..=1 << 32,
            )?;
            fence = Some((*used.fence.insert(given.fence.unwrap_or(Fence::Quiet)), batch));
        } else {
            (used.load, used.outstanding) = (given.load, given.outstanding.or(usual.outstanding));
        }

        Invalid::unless_within("workload.size", size, Bytes(1)..=Bytes(1 << 40))?;
        for (key, offset) in [("workload.address", address), ("workload.stride", stride)] {
            Invalid::unless_within(key, Bytes(offset), Bytes(0)..=Bytes(1 << 50))?;
        }
        Invalid::unless_within("workload.count", count, 1..=MAX_SENT / (size.0 + immediate(op)).max(stride))?;
        let outstanding =
            Invalid::unless_within("workload.outstanding", used.outstanding.unwrap_or(1 << 32), 1..=1 << 32)?;
        let span = used.span.map(|span| Invalid::unless_within("workload.span", span, size..=Bytes(MAX_SENT)));
        let slots = span.transpose()?.map(|span| (span.0 - size.0) / stride + 1);
        let operator = used.operator.unwrap_or_default();
        let plan = Plan {
            context,
            pattern,
            targets,
            op,
            operator,
            engine,
            size,
            count,
            address,
            stride,
            slots,
            outstanding,
            fence,
        };
        plan.check()?;

        let mut arrivals = None;
        if let Some(load) = used.load {
            let gaps: Vec<f64> = rates.iter().map(|rate| size.0 as f64 * 8e12 / (load * rate.0 as f64)).collect();
            if !(load > 0.0 && load <= 10.0) {
                let remedy = "choose a share of the port rates above 0 and at most 10, such as 0.5 for 50%";
                return Err(Invalid::new("workload.load", format!("{load} is out of range"), remedy));
            }
            if gaps.iter().any(|gap| gap * count as f64 > Picos::LONGEST.0 as f64) {
                let cause = "at this load the operations would take more than 1000 s to arrive";
                return Err(Invalid::new("workload.load", cause, "raise it, or lower `workload.count`"));
            }
            arrivals = Some((load, gaps));
        }
        Ok(Self { kind, plan, arrivals })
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
            Op::Message => ("a message", MAX_ACCESS.0, "choose a power of two up to 256B"),
            _ if self.operator == Operator::CompareSwap => ("a compare-and-swap", 8, "choose 1B, 2B, 4B or 8B"),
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
        if register && self.extent() > 1 << 32 {
            let remedy = "lower it, `workload.stride` or `workload.count`";
            return Err(Invalid::new("workload.address", "registers have 32-bit addresses", remedy));
        }
        Ok(())
    }

    fn extent(&self) -> u64 {
        self.address + (self.slots.unwrap_or(self.count) - 1) * self.stride + self.size.0
    }

    /// The nodes that one sender can be aimed at.
    fn peers(&self) -> EndpointId {
        if self.targets == Targets::Memory { self.context.memory_nodes } else { self.context.accelerators - 1 }
    }

    fn sends(&self, id: EndpointId) -> bool {
        match self.pattern {
            Pattern::Pair => id == 0,
            Pattern::Incast => id != 0 || self.targets == Targets::Memory,
            _ => true,
        }
    }

    /// `turn` counts through the peers, for the patterns that have several.
    #[inline(always)]
    fn target(&self, id: EndpointId, turn: EndpointId) -> EndpointId {
        let accelerators = self.context.accelerators;
        let (ahead, memory) = match self.pattern {
            Pattern::Pair => (1, 0),
            Pattern::Permutation => (accelerators / 2, id),
            Pattern::Incast => (accelerators - id, 0),
            Pattern::Uniform | Pattern::AllToAll => (1 + turn, id + turn),
        };
        match self.targets {
            // Neither is above the count, so a division can be spared.
            Targets::Accelerators => (id + ahead).checked_sub(accelerators).unwrap_or(id + ahead),
            Targets::Memory => accelerators + memory % self.context.memory_nodes,
        }
    }
}

impl Workload for Traffic {
    fn info(&self) -> WorkloadInfo {
        let Plan { context, op, engine, size, count, fence, .. } = self.plan;
        let senders = (0..context.accelerators).filter(|&id| self.plan.sends(id)).count() as u64;
        let offer = self.arrivals.as_ref().map(|&(load, ref gaps)| {
            let sending = (0..).zip(gaps).filter(|&(id, _)| self.plan.sends(id));
            let longest_gap = sending.map(|(_, &gap)| gap).fold(0.0, f64::max);
            Offer { load, count, duration: Picos((longest_gap * count as f64) as u64) }
        });
        WorkloadInfo {
            offer,
            description: self.describe(),
            payload: Some(Bytes(senders * count * (size.0 + immediate(op)))),
            operation_size: size,
            extent: self.plan.extent(),
            engines: vec![engine],
            synchronisation: if fence.is_some() { &["fence"] } else { &[] },
            ..WorkloadInfo::default()
        }
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        let gap = |id: EndpointId| self.arrivals.as_ref().map(|(_, gaps)| gaps[usize::from(id)]);
        (0..self.plan.context.accelerators).map(|id| Box::new(Sender::new(self.plan, id, gap(id))) as _).collect()
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        let plan = &self.plan;
        let turns = match plan.pattern {
            Pattern::Uniform => plan.peers(),
            Pattern::AllToAll => plan.count.min(plan.peers().into()) as EndpointId,
            _ => 1,
        };
        plan.sends(from) && (0..turns).any(|turn| plan.target(from, turn) == to)
    }
}

impl Traffic {
    fn describe(&self) -> String {
        let Plan { pattern, targets, op, operator, engine, size, count, slots, fence, .. } = self.plan;
        let title = match self.kind {
            Kind::KvCache => "KV-cache reads, ",
            Kind::Atomic => "atomic hot spot, ",
            _ => "",
        };
        let pattern = ["pair", "permutation", "uniform", "incast", "all-to-all"][pattern as usize];
        let targets = if targets == Targets::Memory { " to memory nodes" } else { "" };
        let op = match op {
            Op::Atomic => format!("atomic {}", operator.name()),
            Op::AtomicNoReturn => format!("atomic {} without return", operator.name()),
            Op::Message => "message".into(),
            Op::WriteImmediate => "write with immediate".into(),
            Op::Read => "read".into(),
            _ => "write".into(),
        };
        let engine = ["cores", "copy engine", "control engine", "management engine"][engine as usize];
        let mut line = format!("{title}{pattern} traffic{targets}: {count} x {size} {op} from each sender's {engine}");
        line.extend(
            slots
                .map(|slots| if slots == 1 { ", to one address".into() } else { format!(", among {slots} addresses") }),
        );
        line.extend(self.arrivals.as_ref().map(|(load, _)| format!(", at load {load}")));
        let name = |fence| if fence == Fence::Quiet { "a quiet" } else { "an ordering fence" };
        line.extend(fence.map(|(fence, batch)| format!(", with {} after every {batch}", name(fence))));
        line
    }
}
