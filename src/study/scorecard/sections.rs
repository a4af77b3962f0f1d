//! The trials of a scorecard, and the tables that they fill.

use super::exchange::ExchangeStyle;
use super::runner::{FabricHandle, Hardware, TrialKind, TrialRunner};
use super::{Row, SAMPLES, ScoreTable, Section, Unit};
use crate::study::Figures;
use crate::study::figures::Latency;
use flitwise_base::coding::Fec;
use flitwise_base::support::text::size;

pub fn all(runner: &TrialRunner) -> Vec<Section> {
    let sections = [
        ("Round trip", round_trip(runner)),
        ("Small transactions", small_transactions(runner)),
        ("Atomics and fences", synchronisation(runner)),
        ("Order against load balance", spreading(runner)),
        ("What each switch feature buys", features(runner)),
        ("Collectives", collectives(runner)),
        ("Errors and failures", failures(runner)),
    ];
    sections.into_iter().map(|(title, tables)| Section { title, tables }).collect()
}

type Percentile = (&'static str, fn(Latency) -> f64);
const PERCENTILES: [Percentile; 3] = [("P50", |own| own.p50), ("P99", |own| own.p99), ("P99.9", |own| own.p999)];

/// How long a trial of throughput or of load lasts at least: about ten round trips.
const STEADY_NS: f64 = 10_000.0;

/// To random peers, in Poisson arrivals.
fn offered(runner: &TrialRunner, op: &str, size: u64, load: f64) -> String {
    let count = runner.count(size, STEADY_NS * load).max(runner.samples());
    format!(
        "workload.pattern=uniform workload.op={op} workload.engine=cores workload.size={size} workload.load={load} workload.count={count}"
    )
}

/// Writes, each sender to one peer, as fast as they go.
fn saturating(runner: &TrialRunner, size: u64, nanos: f64) -> String {
    format!("workload.size={size} workload.count={}", runner.count(size, nanos))
}

fn unloaded(runner: &TrialRunner, op: &str, size: u64) -> String {
    format!("workload.op={op} workload.size={size} workload.outstanding=1 workload.count={}", runner.samples())
}

const SIZES: [u64; 5] = [64, 128, 256, 1024, 4096];

/// The trials that say which loads are worth a trial.
pub fn want_capacities(runner: &TrialRunner) {
    runner
        .handles(Hardware::AsConfigured)
        .for_each(|handle| SIZES.into_iter().for_each(|size| _ = is_below_capacity(handle, size, 0.0)));
}

/// Beyond it, or close to it, latency would only show how long the trial was.
fn is_below_capacity(handle: FabricHandle, size: u64, load: f64) -> bool {
    let count = handle.runner.count(size, STEADY_NS).max(handle.runner.samples());
    let most = handle.goodput(&format!(
        "workload.pattern=uniform workload.op=read workload.engine=cores workload.size={size} workload.count={count}"
    ));
    most.is_some_and(|gbps| load * 8.0 * handle.runner.bytes_per_ns <= 0.98 * gbps)
}

fn round_trip(runner: &TrialRunner) -> Vec<ScoreTable> {
    const LOADS: [f64; 7] = [0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9];
    let each = || SIZES.into_iter().flat_map(|bytes| PERCENTILES.map(|percentile| (bytes, percentile)));
    let alone = each().map(|(bytes, (name, read))| {
        let keys = unloaded(runner, "read", bytes) + " workload.engine=cores";
        runner.row(format!("{}, {name}", size(bytes)), Unit::Ns, |handle| {
            handle.tail(&handle.run(&keys)?.whole).map(read)
        })
    });
    let loaded = each().map(|(bytes, (name, read))| {
        let row = |load: f64| {
            let keys = offered(runner, "read", bytes, load);
            runner.row(format!("load {:.0}%", 100.0 * load), Unit::Ns, |handle| {
                handle.tail(&is_below_capacity(handle, bytes, load).then(|| handle.run(&keys))??.whole).map(read)
            })
        };
        let method = "Loads from random peers, offered as a share of the port rates. A fabric has no figure beyond 98% of the most that it can carry.";
        let table = ScoreTable::new(format!("{name} of {} against load", size(bytes)), method, LOADS.map(row));
        table.curve(Unit::Share, LOADS).detail(name != "P99")
    });
    [ScoreTable::new("Unloaded", "Each accelerator loads from one peer, one operation at a time.", alone)]
        .into_iter()
        .chain(loaded)
        .collect()
}

fn small_transactions(runner: &TrialRunner) -> Vec<ScoreTable> {
    // Each with the keys of the protocols that have such a choice.
    let cases: [(&str, &[(&str, &str)]); 5] = [
        ("standard IP header", &[("sue", "sue.header=ipv4"), ("eth-x", "eth-x.header=ip")]),
        ("compressed header", &[("sue", "sue.header=afh2-compressed"), ("eth-x", "eth-x.header=pri"), ("ethlink", "")]),
        ("standard, packing off", &[("sue", "sue.header=ipv4"), ("eth-x", "eth-x.header=ip")]),
        (
            "compressed, packing off",
            &[("sue", "sue.header=afh2-compressed"), ("eth-x", "eth-x.header=pri"), ("ethlink", "")],
        ),
        (
            "address cache off",
            &[("ualink", "ualink.address_cache=false"), ("ualink-128g", "ualink.address_cache=false")],
        ),
    ];
    let table = |bytes| {
        let keys = saturating(runner, bytes, STEADY_NS / 2.0);
        let rows = cases.map(|(label, choices)| {
            runner.row(label, Unit::Gbps, |handle| {
                let (_, own) = choices.iter().find(|(protocol, _)| *protocol == handle.candidate().protocol.name)?;
                let packing = if label.ends_with("packing off") { " ethernet.packing=false" } else { "" };
                handle.goodput(format!("{keys} {own}{packing}").trim())
            })
        });
        let method = "Of each sender, to one peer at rising addresses, once the first store is answered. A fabric that lacks a choice has no figure for it.";
        ScoreTable::new(
            format!("Goodput of {} stores", size(bytes)),
            method,
            [runner.row("as configured", Unit::Gbps, |handle| handle.goodput(&keys))].into_iter().chain(rows),
        )
    };
    [32, 64, 256].map(table).into()
}

pub fn fence(handle: FabricHandle, kind: &str, bytes: u64, pod: &str) -> Option<f64> {
    let (batch, batches) = (bytes / 256, (1 << 18) / bytes.max(4096) + 4);
    let keys = format!(
        "workload.kind=fence workload.fence={kind} workload.fence_every={batch} workload.count={} {pod}",
        batch * batches
    );
    let run = handle.run(keys.trim())?;
    Some(run.phases.iter().find(|phase| phase.synchronisation)?.part.latency_ns?.mean)
}

fn synchronisation(runner: &TrialRunner) -> Vec<ScoreTable> {
    let sizes =
        [2, 8, 64, 256].map(|count| (format!("{count} accelerators"), format!("pod.accelerators={count}"), count));
    let dies = [("1 IO die", "0ns"), ("2 IO dies", "0,40ns"), ("4 IO dies", "0,20ns,40ns,60ns")];
    let dies = dies.map(|(label, delays)| (label.into(), format!("endpoint.die_delays={delays}"), runner.accelerators));
    let paths = [(1, "port"), (2, "ports"), (4, "ports"), (8, "ports")];
    let paths =
        paths.map(|(count, noun)| (format!("{count} {noun}"), format!("pod.ports={count}"), runner.accelerators));
    let pods = [&sizes[..], &dies, &paths].concat();
    let table = |title, method: &str, cell: &dyn Fn(FabricHandle, &str, u64) -> Option<f64>| {
        let rows =
            pods.iter().map(|(label, keys, count)| runner.row(label, Unit::Ns, |handle| cell(handle, keys, *count)));
        ScoreTable::new(title, format!("{method} Further IO dies are up to 60 ns away."), rows)
    };
    let atomic = |handle: FabricHandle, pod: &str, accelerators: u64| {
        let count = SAMPLES.div_ceil(accelerators - 1);
        // The words lie on every port, and so behind every die.
        handle.tail(
            &handle
                .run(&format!(
                    "workload.kind=atomic workload.span=64KiB workload.outstanding=1 workload.count={count} {pod}"
                ))?
                .whole,
        )
    };
    let hot = "All add to counters on one accelerator, one at a time each.";
    vec![
        table("Atomic, mean", hot, &|handle, pod, count| Some(atomic(handle, pod, count)?.mean)),
        table("Atomic, P99", hot, &|handle, pod, count| Some(atomic(handle, pod, count)?.p99)).detail(true),
        table(
            "Ordering fence, mean",
            "After 2 KiB of stores to one peer. It is free on one ordered path; a port of NVLink may be several links.",
            &|handle, pod, _| fence(handle, "order", 2048, pod),
        ),
        table("Quiet, mean", "It waits until 2 KiB of stores to one peer are done.", &|handle, pod, _| {
            fence(handle, "quiet", 2048, pod)
        })
        .detail(true),
    ]
}

fn spreading(runner: &TrialRunner) -> Vec<ScoreTable> {
    let rows = |unit, cell: &dyn Fn(FabricHandle, &str) -> Option<f64>| {
        let policies = ["destination", "block", "transaction"];
        policies.map(|policy| {
            runner.row(format!("a port for each {policy}"), unit, |handle| {
                cell(handle, &format!(" endpoint.spreading={policy}"))
            })
        })
    };
    let goodput = rows(Unit::Gbps, &|handle, policy| handle.goodput(&(saturating(runner, 256, STEADY_NS) + policy)));
    let reordering = rows(Unit::Share, &|handle, policy| {
        handle.trial(TrialKind::Reordering, &(offered(runner, "write", 256, 0.4) + policy))?.measurement
    });
    vec![
        ScoreTable::new(
            "Goodput to one peer",
            "Stores of 256 B. A port for each transaction is a what-if on UALink and ETH-X, which forbid it.",
            goodput,
        ),
        ScoreTable::new(
            "Stores that a later one passes",
            "Of the same source and target: 256 B to random peers, at a load of 40%.",
            reordering,
        ),
    ]
}

/// The bit error rate at which a fabric's FEC loses a share of what it protects.
fn ber_for(handle: FabricHandle, loss: f64) -> f64 {
    let fec = handle.candidate().parts.fec;
    // For every code, as many losses in a second.
    let loss = loss * fec.data().0 as f64 / Fec::Rs544.data().0 as f64;
    let halve = |(low, high): (f64, f64), _| match (low * high).sqrt() {
        middle if fec.loss(middle) < loss => (middle, high),
        middle => (low, middle),
    };
    format!("{:.2e}", (0..40).fold((1e-15, 0.1), halve).0).parse().unwrap_or_default()
}

/// The shares of codewords that a noisy link loses, and one in a replay storm.
const NOISY: f64 = 1e-4;
const STORMY: f64 = 5e-3;

fn noisy_tail(handle: FabricHandle, more: &str) -> Option<f64> {
    let keys = format!("{} link.ber={:e}{more}", offered(handle.runner, "write", 256, 0.3), ber_for(handle, NOISY));
    Some(handle.tail(&handle.run(&keys)?.whole)?.p999)
}

fn features(runner: &TrialRunner) -> Vec<ScoreTable> {
    let pair = |labels: [&str; 2], unit, keys: [&str; 2], cell: &dyn Fn(FabricHandle, &str) -> Option<f64>| {
        [0, 1].map(|side| runner.row(labels[side], unit, |handle| cell(handle, keys[side])))
    };
    // The others have only the first of each pair.
    let ethernet = |handle: FabricHandle, keys: &'static str, first: bool| {
        if handle.candidate().protocol.is_ethernet() { Some(keys) } else { first.then_some("") }
    };
    let choice =
        |labels: [&str; 2], unit, keys: [&'static str; 2], cell: &dyn Fn(FabricHandle, &str) -> Option<f64>| {
            [0, 1].map(|side| {
                runner.row(labels[side], unit, |handle| cell(handle, ethernet(handle, keys[side], side == 0)?))
            })
        };
    let cut = choice(
        ["cut-through", "store and forward"],
        Unit::Ns,
        [" switch.cut_through=true", " switch.cut_through=false"],
        &|handle, keys| {
            Some(
                handle.run(&format!(
                    "workload.size=4KiB workload.outstanding=1 workload.count=50 endpoint.spreading=destination{keys}"
                ))?
                .whole
                .latency_ns?
                .p50,
            )
        },
    );
    let retry =
        choice(["with link retry", "without"], Unit::Ns, [" ethernet.llr=true", " ethernet.llr=false"], &noisy_tail);
    let control = choice(
        ["credits (CBFC on Ethernet)", "PFC"],
        Unit::Gbps,
        [" ethernet.flow_control=cbfc", " ethernet.flow_control=pfc"],
        &|handle, keys| {
            handle.goodput(&format!(
                "{} workload.pattern=uniform switch.buffer=256KiB{keys}",
                saturating(runner, 256, 2.0 * STEADY_NS)
            ))
        },
    );
    let qos = pair(["with QoS", "without"], Unit::Ns, ["true", "false"], &|handle, is_on| {
        let (count, load) = (runner.samples(), 0.01);
        let copies = runner.count(1 << 20, count as f64 * 64.0 / load / runner.bytes_per_ns) + 1;
        let loads = format!("mix.loads.op=read mix.loads.size=64B mix.loads.load={load} mix.loads.count={count}");
        let run = handle.run(&format!("{loads} mix.bulk.size=1MiB mix.bulk.count={copies} endpoint.qos={is_on}"))?;
        Some(handle.tail(&run.workloads.first()?.whole)?.p99)
    });
    vec![
        ScoreTable::new(
            "Cut-through: a copy of 4 KiB, unloaded",
            "On one path. The switches of the flit fabrics always forward a transaction once it is whole.",
            cut,
        ),
        ScoreTable::new(
            "LLR: P99.9 of a store on noisy links",
            format!(
                "One codeword in {:.0} is lost, at a load of 30%. With no figure, stores failed, or the fabric always retries.",
                1.0 / NOISY
            ),
            retry,
        ),
        ScoreTable::new(
            "Flow control: goodput with small buffers",
            "Stores of 256 B to random peers, with 256 KiB at each port of the switch. Its classes share that, and PFC keeps headroom in each.",
            control,
        ),
        ScoreTable::new(
            "QoS: P99 of a 64 B load beside a bulk copy",
            "Both go to the same peer, and the copy fills the ports.",
            qos,
        ),
    ]
}

pub const ALL_REDUCE_SIZES: [u64; 6] = [4 << 10, 128 << 10, 1 << 20, 4 << 20, 64 << 20, 1 << 30];
pub const ALGORITHMS: [&str; 4] = ["ring", "tree", "direct", "in-network"];
pub const EXCHANGE_SIZES: [u64; 5] = [8, 1 << 10, 16 << 10, 256 << 10, 1 << 20];

pub fn collective(handle: FabricHandle, name: &str, algorithm: &str, bytes: u64) -> Option<f64> {
    let fidelity = if bytes > 4 << 20 { " fidelity=flow" } else { "" };
    let switch = if algorithm == "in-network" { " switch.in_network=true" } else { "" };
    let run = handle.run(&format!(
        "workload.collective={name} workload.algorithm={algorithm} workload.size={bytes}{fidelity}{switch}"
    ))?;
    Some(run.graph.collectives.first()?.time_ns.mean)
}

pub fn exchange(handle: FabricHandle, style: ExchangeStyle, bytes: u64, keys: &str) -> Option<f64> {
    handle.trial(TrialKind::Exchange(style, bytes), keys)?.measurement
}

fn collectives(runner: &TrialRunner) -> Vec<ScoreTable> {
    let table = |name: &str, title: &str, algorithms: &[&str], sizes: &[u64]| {
        let cases = sizes.iter().flat_map(|&bytes| algorithms.iter().map(move |algorithm| (bytes, algorithm)));
        let rows = cases.map(|(bytes, algorithm)| {
            runner.row(format!("{}, {algorithm}", size(bytes)), Unit::Ns, |handle| {
                collective(handle, name, algorithm, bytes)
            })
        });
        ScoreTable::new(
            title,
            "Beyond 4 MiB, at the flow fidelity. In-network compute is one model for all. It is off by default on Ethernet, though Tomahawk Ultra has it.",
            rows,
        )
    };
    let styles = [
        ("copy and flag (NCCL)", ExchangeStyle::CopyAndFlag, ""),
        ("direct stores (SHMEM)", ExchangeStyle::DirectStores, ""),
        ("the same on one path", ExchangeStyle::DirectStores, "endpoint.spreading=destination"),
    ];
    let cases = EXCHANGE_SIZES.into_iter().flat_map(|bytes| styles.map(|style| (bytes, style)));
    let rows = cases.map(|(bytes, (label, style, keys))| {
        runner.row(format!("{}, {label}", size(bytes)), Unit::Ns, |handle| exchange(handle, style, bytes, keys))
    });
    let method = "Until each has its peer's data: a copy, a flag once that is done, and a read of the buffer; or stores with a signal, which must wait for them unless they keep to one path. Neither pays for software.";
    vec![
        table("all-reduce", "All-reduce", &ALGORITHMS, &ALL_REDUCE_SIZES),
        table("all-gather", "All-gather", &ALGORITHMS, &[4 << 10, 1 << 20, 1 << 30]).detail(true),
        table("all-to-all", "All-to-all", &["ring", "direct"], &[4 << 10, 1 << 20, 1 << 30]).detail(true),
        ScoreTable::new("One exchange, two ways", method, rows),
    ]
}

fn failures(runner: &TrialRunner) -> Vec<ScoreTable> {
    // In a short trial, one replay on one link would decide the time.
    let stores = saturating(runner, 256, 5.0 * STEADY_NS);
    let noisy = |loss| {
        runner.row("  goodput", Unit::Gbps, |handle| {
            handle.goodput(&format!("{stores} link.ber={:e}", ber_for(handle, loss)))
        })
    };
    let errors = [
        runner.row("Clean links: goodput", Unit::Gbps, |handle| handle.goodput(&format!("{stores} link.ber=0"))),
        runner.row("  P99.9 at a load of 30%", Unit::Ns, |handle| {
            Some(handle.tail(&handle.run(&(offered(runner, "write", 256, 0.3) + " link.ber=0"))?.whole)?.p999)
        }),
        runner.row("Noisy links: bit error rate", Unit::Ber, |handle| Some(ber_for(handle, NOISY))),
        noisy(NOISY),
        runner.row("  P99.9 at a load of 30%", Unit::Ns, |handle| noisy_tail(handle, "")),
        runner.row("Replay storm: bit error rate", Unit::Ber, |handle| Some(ber_for(handle, STORMY))),
        noisy(STORMY),
    ];
    let method = format!(
        "Stores of 256 B. Each fabric has the bit error rate at which its FEC loses as much as RS-544 does with one codeword in {:.0}, or in {:.0}.",
        1.0 / NOISY,
        1.0 / STORMY
    );

    let timers = [("endpoint.timeout", "300us"), ("management.recovery_delay", "200us")];
    let timers: String =
        timers.iter().filter(|(key, _)| !runner.has(key)).map(|(key, value)| format!(" {key}={value}")).collect();
    let (count, length_ns) = (runner.samples(), 2e6);
    let load = count as f64 * 256.0 / length_ns / runner.bytes_per_ns;
    let failure = |title: &str, kind: &str| -> [Row; 3] {
        let keys = format!(
            "workload.pattern=uniform workload.count={count} workload.load={load:e} fault.kind={kind} fault.accelerator=0 fault.at=500us{timers}"
        );
        let row = |label: &str, unit, read: fn(&Figures) -> Option<f64>| {
            runner.row(label, unit, |handle| read(&handle.trial(TrialKind::Plain, &keys)?.figures))
        };
        [
            row(&format!("{title}: stores that fail"), Unit::Share, |run| {
                Some(run.whole.operations.failed as f64 / run.whole.operations.issued as f64)
            }),
            row("  time to detect", Unit::Ns, |run| run.faults.first()?.time_to_detect_ns),
            row("  time to recover", Unit::Ns, |run| run.faults.first()?.time_to_recover_ns),
        ]
    };
    let failed = [failure("A link", "link-down"), failure("An accelerator", "dead-accelerator")].concat();
    let how = "It fails for good, 0.5 ms into 2 ms of light traffic. Timers decide most of this, and all are assumed: unless the scenario sets them, an accelerator waits 300 us for a response and management 200 us.";

    let stores = saturating(runner, 256, 2.0 * STEADY_NS);
    let degraded =
        [("one link down", "link-down"), ("one link at half width", "reduced-width")].map(|(label, kind)| {
            runner.row(label, Unit::Ratio, |handle| {
                let (whole, less) =
                    (handle.run(&stores), handle.run(&format!("{stores} fault.kind={kind} fault.accelerator=0")));
                Some(less?.completion_ns / whole?.completion_ns)
            })
        });
    vec![
        ScoreTable::new("Link errors", method, errors),
        ScoreTable::new("Failures", how, failed),
        ScoreTable::new(
            "Running degraded",
            "How much longer the pod takes for stores to one peer each, with the fault known from the start. More than twice as long at half width means that credits also run short.",
            degraded,
        ),
    ]
}
