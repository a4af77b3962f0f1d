//! The workloads of a scorecard's trials, and the measurements that several of its tables share.
//!
//! A trial's settings are written `key=value`, with spaces between them. Trials with the same text run only once.

use flitwise_base::coding::Fec;

use super::exchange::ExchangeStyle;
use super::runner::{FabricHandle, Hardware, TrialKind, TrialRunner};

/// The shortest time that a trial of throughput or of load lasts, which is about ten round trips.
pub const STEADY_NS: f64 = 10_000.0;
/// The sizes of the loads whose round trips are measured.
pub const LOAD_SIZES: [u64; 5] = [64, 128, 256, 1024, 4096];
/// The sizes of the all-reduces that run at `flit`.
pub const ALL_REDUCE_SIZES: [u64; 4] = [4 << 10, 128 << 10, 1 << 20, MAX_COLLECTIVE_AT_FLIT];
/// The sizes of the all-reduces that run at `flow`. No table has both these and the smaller ones.
pub const LARGE_ALL_REDUCE_SIZES: [u64; 3] = [16 << 20, 64 << 20, 1 << 30];
pub const EXCHANGE_SIZES: [u64; 5] = [8, 1 << 10, 16 << 10, 256 << 10, 1 << 20];
pub const IN_NETWORK: &str = "in-network";
pub const ALGORITHMS: [&str; 4] = ["ring", "tree", "direct", IN_NETWORK];

/// The share of codewords that a noisy link loses.
pub const NOISY_LOSS: f64 = 1e-4;
/// The share of codewords that a link in a replay storm loses.
pub const STORM_LOSS: f64 = 5e-3;

/// The largest collective that runs at the `flit` fidelity.
const MAX_COLLECTIVE_AT_FLIT: u64 = 4 << 20;

/// Joins settings into the text of one trial. Any of them may be empty.
pub fn join(settings: &[&str]) -> String {
    let present: Vec<&str> = settings.iter().copied().filter(|text| !text.is_empty()).collect();
    present.join(" ")
}

/// Returns the settings of operations to random peers, which arrive as a Poisson process at the given `load`.
pub fn open_loop(runner: &TrialRunner, op: &str, size: u64, load: f64) -> String {
    let count = runner.count(size, STEADY_NS * load).max(runner.samples());
    format!(
        "workload.pattern=uniform workload.op={op} workload.engine=cores workload.size={size} workload.load={load} \
         workload.count={count}"
    )
}

/// Returns the settings of writes from each sender to one peer, as fast as they go, for about `nanos`.
pub fn saturating(runner: &TrialRunner, size: u64, nanos: f64) -> String {
    format!("workload.size={size} workload.count={}", runner.count(size, nanos))
}

/// Asks for the trials whose results decide which loads are worth a trial.
pub fn want_capacities(runner: &TrialRunner) {
    for handle in runner.handles(Hardware::AsConfigured) {
        for size in LOAD_SIZES {
            read_capacity_gbps(handle, size);
        }
    }
}

fn read_capacity_gbps(handle: FabricHandle, size: u64) -> Option<f64> {
    let count = handle.runner.count(size, STEADY_NS).max(handle.runner.samples());
    handle.goodput(&format!(
        "workload.pattern=uniform workload.op=read workload.engine=cores workload.size={size} workload.count={count}"
    ))
}

/// Returns whether a fabric can carry reads of `size` at this `load`, with a margin. Near or beyond its capacity,
/// latency would only show how long the trial was.
pub fn is_below_capacity(handle: FabricHandle, size: u64, load: f64) -> bool {
    read_capacity_gbps(handle, size).is_some_and(|gbps| load * 8.0 * handle.runner.bytes_per_ns <= 0.98 * gbps)
}

/// Returns the mean time of a fence of the given `kind`, after `bytes` of stores to one peer.
pub fn fence_ns(handle: FabricHandle, kind: &str, bytes: u64, pod_settings: &str) -> Option<f64> {
    let stores_per_fence = bytes / 256;
    let fences = (1 << 18) / bytes.max(4096) + 4;
    let workload = format!(
        "workload.kind=fence workload.fence={kind} workload.fence_every={stores_per_fence} workload.count={}",
        stores_per_fence * fences
    );
    let run = handle.run(&join(&[&workload, pod_settings]))?;
    Some(run.phases.iter().find(|phase| phase.synchronisation)?.totals.latency_ns?.mean)
}

pub fn collective_ns(handle: FabricHandle, name: &str, algorithm: &str, bytes: u64) -> Option<f64> {
    let workload = format!("workload.collective={name} workload.algorithm={algorithm} workload.size={bytes}");
    let fidelity = if bytes > MAX_COLLECTIVE_AT_FLIT { "fidelity=flow" } else { "" };
    let switch = if algorithm == IN_NETWORK { "switch.in_network=true" } else { "" };
    let run = handle.run(&join(&[&workload, fidelity, switch]))?;
    Some(run.graph.collectives.first()?.time_ns.mean)
}

/// Returns the time until every accelerator has `bytes` from its peer.
pub fn exchange_ns(handle: FabricHandle, style: ExchangeStyle, bytes: u64, settings: &str) -> Option<f64> {
    handle.trial(TrialKind::Exchange(style, bytes), settings)?.measurement
}

/// Returns the bit error rate, to three digits, at which a fabric's FEC loses as many codewords in a second as
/// RS(544,514) does when it loses the share `loss`.
pub fn ber_for(handle: FabricHandle, loss: f64) -> f64 {
    let fec = handle.candidate().parts.fec;
    let wanted_loss = loss * fec.data().0 as f64 / Fec::Rs544.data().0 as f64;
    let mut low: f64 = 1e-15;
    let mut high = 0.1;
    for _ in 0..40 {
        let middle = (low * high).sqrt();
        if fec.loss(middle) < wanted_loss {
            low = middle;
        } else {
            high = middle;
        }
    }
    format!("{low:.2e}").parse().unwrap_or_default()
}

/// Returns the P99.9 latency of stores at a load of 30%, on links with the given bit error rate.
pub fn store_tail_ns(handle: FabricHandle, ber: f64, settings: &str) -> Option<f64> {
    let keys = join(&[&open_loop(handle.runner, "write", 256, 0.3), &ber_setting(ber), settings]);
    Some(handle.tail(&handle.run(&keys)?.totals)?.p999)
}

pub fn ber_setting(ber: f64) -> String {
    format!("link.ber={ber:e}")
}
