//! The kind `traffic`: a pattern of equal operations, in a closed or an open loop. The kinds `kv-cache`, `atomic` and
//! `fence` are presets of it.

mod cluster;
mod in_pod;
mod sender;
mod steady;
mod stream;

use flitwise_base::config::{Diagnostic, Resolver, keys};
use flitwise_base::transaction::{Engine, Op, Operator};
use flitwise_base::units::Bytes;

use self::cluster::ClusterTraffic;
use self::in_pod::{OpenLoop, PodTraffic};
pub use self::stream::{Fence, Fencing, Pattern};
use self::stream::{OperationStream, Targets};
use crate::keys::{self, ADDRESS, COUNT, ENGINE, MAX_OPERATION_BYTES, OP, OPERATOR, SIZE, SPAN, STRIDE};
use crate::kind::{Blueprint, Built, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};
use crate::workload::MAX_SENT_BYTES;

pub const KIND: WorkloadKind = WorkloadKind {
    name: "traffic",
    description: "Each sender issues equal operations in a pattern, either as fast as it can or at an offered load.",
    tables: &[&TABLE, &keys::OPERATIONS],
    implied_by: &[],
    open: |_, _| Ok(Box::new(TrafficPreset::PLAIN)),
};

keys! {
    /// These keys belong to `traffic`, and to its presets `kv-cache`, `atomic` and `fence`.
    pub static TABLE = "workload";

    /// Who sends to whom, among the N accelerators of all the pods. In `pair`, 0 sends to 1. In `permutation`, each
    /// accelerator i sends to i + N/2. In `uniform`, each operation goes to a random peer. In `incast`, all the others
    /// send to 0. In `all-to-all`, each accelerator i sends to i + 1, i + 2 and so on, in turn.
    PATTERN: Pattern = "pattern" {
        derived: "`permutation`; `uniform` for `kv-cache`; `incast` for `atomic`",
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether the pattern sends to accelerators or to memory nodes. Among M memory nodes, `pair` and `incast` take
    /// the first, and in `permutation` accelerator i takes number i mod M. Memory nodes serve only their own pod.
    TARGETS: Targets = "targets" {
        derived: "`memory` if the pod has memory nodes; otherwise `accelerators`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The most operations that each sender keeps in flight. A value of 1 measures the unloaded latency.
    OUTSTANDING: u64 = "outstanding" {
        derived: "no limit; 32 for `kv-cache`; 256 for `atomic`",
        range: 1..=1 << 32,
        basis: Chosen,
        scope: Scenario,
    }
}

/// The largest access of the cores, and the largest message.
const MAX_ACCESS: Bytes = Bytes(256);
const REGISTER_SIZE: Bytes = Bytes(4);

/// The defaults and restrictions that make up one kind of traffic.
#[derive(Clone, Copy)]
pub struct TrafficPreset {
    /// The words that come before the description in a report.
    pub title: &'static str,
    pub pattern: Pattern,
    pub op: Op,
    /// The operations that a user may choose, if not all.
    pub allowed_ops: Option<&'static [Op]>,
    pub count: u64,
    pub outstanding: Option<u64>,
    /// The default size, if it does not follow from the operation.
    pub size: Option<Bytes>,
    /// The default engine, if it does not follow from the operation and its size.
    pub engine: Option<Engine>,
    pub span: DefaultSpan,
    /// The fences among the operations. They pace the senders, so that a load or a limit on operations does not apply.
    pub fencing: Option<Fencing>,
}

/// The default of `workload.span`.
#[derive(Clone, Copy)]
pub enum DefaultSpan {
    /// Addresses follow one another.
    None,
    /// Addresses are drawn from this many bytes.
    Fixed(Bytes),
    /// All operations have one address, unless the user gives a stride.
    OneOperation,
}

impl TrafficPreset {
    pub const PLAIN: Self = Self {
        title: "",
        pattern: Pattern::Permutation,
        op: Op::Write,
        allowed_ops: None,
        count: 10_000,
        outstanding: None,
        size: None,
        engine: None,
        span: DefaultSpan::None,
        fencing: None,
    };

    fn resolve_stream(&self, resolver: &mut Resolver, context: WorkloadNodes) -> Result<OperationStream, Diagnostic> {
        let op = resolver.get_or(&OP, self.op)?;
        if self.allowed_ops.is_some_and(|allowed| !allowed.contains(&op)) {
            let remedy = format!("remove it, or set `{}` to \"traffic\"", resolver.name(&keys::KIND));
            return Err(OP.error("this kind of workload cannot use that operation", remedy));
        }
        let is_atomic = matches!(op, Op::Atomic | Op::AtomicNoReturn);

        let default_size = match op {
            _ if resolver.peek(&ENGINE) == Some(Engine::Management) => REGISTER_SIZE,
            Op::Atomic | Op::AtomicNoReturn | Op::Message => Bytes(8),
            _ => MAX_ACCESS,
        };
        let size =
            resolver.get_within(&SIZE, self.size.unwrap_or(default_size), Bytes(1)..=Bytes(MAX_OPERATION_BYTES))?;
        let default_engine = match op {
            Op::Message => Engine::Control,
            _ if op == Op::WriteImmediate || size > MAX_ACCESS => Engine::Copy,
            _ => Engine::Cores,
        };
        let default_targets = if context.memory_nodes > 0 { Targets::Memory } else { Targets::Accelerators };

        let first_address = resolver.get(&ADDRESS)?.0;
        let stride = resolver.get_or(&STRIDE, size)?.0;
        let max_count = MAX_SENT_BYTES / op.payload(size.0).max(stride);
        Ok(OperationStream {
            context,
            pattern: resolver.get_or(&PATTERN, self.pattern)?,
            targets: resolver.get_or(&TARGETS, default_targets)?,
            op,
            operator: resolver.get_if(is_atomic, &OPERATOR)?.unwrap_or_default(),
            engine: resolver.get_or(&ENGINE, self.engine.unwrap_or(default_engine))?,
            size,
            count: resolver.get_within(&COUNT, self.count, 1..=max_count)?,
            first_address,
            stride,
            max_outstanding: match self.outstanding {
                _ if self.fencing.is_some() => None,
                Some(default) => Some(resolver.get_or(&OUTSTANDING, default)?),
                None => resolver.get_optional(&OUTSTANDING)?,
            },
            random_addresses: self.resolve_random_addresses(resolver, size, stride)?,
            fencing: self.fencing,
        })
    }

    /// Reads `workload.span`, and returns the number of addresses that it holds.
    fn resolve_random_addresses(
        &self,
        resolver: &mut Resolver,
        size: Bytes,
        stride: u64,
    ) -> Result<Option<u64>, Diagnostic> {
        // With no stride, all operations have one address anyway.
        if stride == 0 {
            return Ok(None);
        }
        let default_span = match self.span {
            DefaultSpan::Fixed(span) => Some(span),
            DefaultSpan::OneOperation if !resolver.is_given(&STRIDE) => Some(size),
            DefaultSpan::OneOperation | DefaultSpan::None => None,
        };
        let Some(span) = resolver.peek(&SPAN).or(default_span) else { return Ok(None) };
        let span = resolver.get_within(&SPAN, span, size..=Bytes(MAX_SENT_BYTES))?;
        Ok(Some((span.0 - size.0) / stride + 1))
    }
}

impl Blueprint for TrafficPreset {
    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        let stream = self.resolve_stream(resolver, context)?;
        check_targets(&stream)?;
        check_small_access(&stream, resolver)?;
        let open_loop =
            if self.fencing.is_some() { None } else { OpenLoop::resolve(resolver, &stream, platform.port_rates)? };
        let in_pod = PodTraffic { title: self.title, stream, open_loop };
        Ok(match platform.network {
            Some(_) => Built::Cluster(Box::new(ClusterTraffic { in_pod })),
            None => Built::Pod(Box::new(in_pod)),
        })
    }
}

fn check_targets(stream: &OperationStream) -> Result<(), Diagnostic> {
    match stream.targets {
        _ if stream.peers() > 0 => Ok(()),
        Targets::Accelerators if stream.context.pods > 1 => Ok(()),
        Targets::Memory => Err(TARGETS.error("the pod has no memory nodes", "set `pod.memory_nodes`")),
        Targets::Accelerators => Err(TARGETS.error("the pod has only one accelerator", "choose \"memory\"")),
    }
}

/// The sizes that an operation may have if it must fit in one aligned transaction.
struct SizeRule {
    /// The operation, for a message.
    subject: &'static str,
    /// The size is a power of two in this range.
    sizes: std::ops::RangeInclusive<Bytes>,
    remedy: &'static str,
}

impl SizeRule {
    /// Returns `None` for an operation that may have any size and address.
    fn of(stream: &OperationStream) -> Option<Self> {
        let rule = |subject, sizes, remedy| Some(Self { subject, sizes, remedy });
        match stream.op {
            _ if stream.engine == Engine::Management => {
                rule("a register access", REGISTER_SIZE..=REGISTER_SIZE, "choose 4B")
            }
            Op::Message => rule("a message", Bytes(1)..=MAX_ACCESS, "choose a power of two up to 256B"),
            _ if stream.operator == Operator::CompareSwap => {
                rule("a compare-and-swap", Bytes(1)..=Bytes(8), "choose 1B, 2B, 4B or 8B")
            }
            Op::Atomic | Op::AtomicNoReturn => {
                let remedy = "choose 1B, 2B, 4B or 8B, or a vector of 8 B elements: 16B, 32B or 64B";
                rule("an atomic", Bytes(1)..=Bytes(64), remedy)
            }
            _ => None,
        }
    }
}

/// Checks the size and the addresses of register accesses, messages and atomics.
fn check_small_access(stream: &OperationStream, resolver: &Resolver) -> Result<(), Diagnostic> {
    let size = stream.size;
    let is_register = stream.engine == Engine::Management;
    if is_register && !matches!(stream.op, Op::Read | Op::Write) {
        return Err(OP.error("the management engine only reads and writes registers", "choose \"read\" or \"write\""));
    }
    let Some(SizeRule { subject, sizes, remedy }) = SizeRule::of(stream) else { return Ok(()) };
    if !sizes.contains(&size) || !size.0.is_power_of_two() {
        return Err(SIZE.error(format!("{subject} cannot be {size}"), remedy));
    }
    for (key, offset) in [(&ADDRESS, stream.first_address), (&STRIDE, stream.stride)] {
        if !offset.is_multiple_of(size.0) {
            return Err(key.error(format!("{subject} must be aligned"), format!("choose a multiple of {size}")));
        }
    }
    if is_register && stream.extent() > 1 << 32 {
        let remedy = format!("lower it, `{}` or `{}`", resolver.name(&STRIDE), resolver.name(&COUNT));
        return Err(ADDRESS.error("registers have 32-bit addresses", remedy));
    }
    Ok(())
}
