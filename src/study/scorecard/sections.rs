//! The tables of a scorecard, section by section.

use flitwise_base::support::text::size;
use flitwise_protocol::descriptor::Features;

use super::exchange::ExchangeStyle;
use super::runner::{FabricHandle, TrialKind, TrialRunner};
use super::table::{Row, SAMPLES, ScoreTable, Section, Unit};
use super::trials::{
    ALGORITHMS, ALL_REDUCE_SIZES, EXCHANGE_SIZES, LARGE_ALL_REDUCE_SIZES, LOAD_SIZES, NOISY_LOSS, STEADY_NS,
    STORM_LOSS, ber_for, ber_setting, collective_ns, exchange_ns, fence_ns, is_below_capacity, join, open_loop,
    saturating, store_tail_ns,
};
use crate::study::Figures;
use crate::study::figures::Latency;

/// Fills every table from the trials that have run so far, and asks for the rest.
pub fn all(runner: &TrialRunner) -> Vec<Section> {
    vec![
        Section { title: "Round trip", tables: round_trip(runner) },
        Section { title: "Small transactions", tables: small_transactions(runner) },
        Section { title: "Atomics and fences", tables: synchronisation(runner) },
        Section { title: "Order against load balance", tables: load_balancing(runner) },
        Section {
            title: "What each switch feature buys",
            tables: vec![cut_through(runner), link_retry(runner), flow_control(runner), qos(runner)],
        },
        Section { title: "Collectives", tables: collectives(runner) },
        Section { title: "Errors and failures", tables: vec![link_errors(runner), failures(runner), degraded(runner)] },
    ]
}

struct Percentile {
    name: &'static str,
    read: fn(Latency) -> f64,
    /// Whether its curves against load are only for looking things up.
    is_detail: bool,
}

const PERCENTILES: [Percentile; 3] = [
    Percentile { name: "P50", read: |latency| latency.p50, is_detail: true },
    Percentile { name: "P99", read: |latency| latency.p99, is_detail: false },
    Percentile { name: "P99.9", read: |latency| latency.p999, is_detail: true },
];

fn round_trip(runner: &TrialRunner) -> Vec<ScoreTable> {
    let mut unloaded = Vec::new();
    let mut curves = Vec::new();
    for bytes in LOAD_SIZES {
        let keys = format!(
            "workload.op=read workload.size={bytes} workload.outstanding=1 workload.count={} workload.engine=cores",
            runner.samples()
        );
        for percentile in &PERCENTILES {
            let label = format!("{}, {}", size(bytes), percentile.name);
            let cell = |handle: FabricHandle| handle.tail(&handle.run(&keys)?.totals).map(percentile.read);
            unloaded.push(runner.row(label, Unit::Ns, cell));
            curves.push(latency_against_load(runner, bytes, percentile));
        }
    }
    let method = "Each accelerator loads from one peer, one operation at a time.";
    let mut tables = vec![ScoreTable::new("Unloaded", method, unloaded)];
    tables.extend(curves);
    tables
}

fn latency_against_load(runner: &TrialRunner, bytes: u64, percentile: &Percentile) -> ScoreTable {
    const LOADS: [f64; 7] = [0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9];
    let rows = LOADS.map(|load| {
        let keys = open_loop(runner, "read", bytes, load);
        runner.row(format!("load {:.0}%", 100.0 * load), Unit::Ns, |handle| {
            if !is_below_capacity(handle, bytes, load) {
                return None;
            }
            handle.tail(&handle.run(&keys)?.totals).map(percentile.read)
        })
    });
    let title = format!("{} of {} against load", percentile.name, size(bytes));
    let method = "Each accelerator loads from random peers, and the offered load is a share of its port rates. A \
                  fabric has no figure beyond 98% of the most that it can carry.";
    ScoreTable::new(title, method, rows).curve(Unit::Share, LOADS).detail(percentile.is_detail)
}

/// Returns a row in which each fabric runs with the settings that `select` takes from its features. A fabric that lacks
/// the choice has no figure.
fn feature_row(
    runner: &TrialRunner,
    label: &str,
    unit: Unit,
    select: fn(&Features) -> Option<&'static str>,
    cell: impl Fn(FabricHandle, &str) -> Option<f64>,
) -> Row {
    runner.row(label, unit, |handle| cell(handle, select(&handle.candidate().protocol.features)?))
}

fn small_transactions(runner: &TrialRunner) -> Vec<ScoreTable> {
    let table = |bytes| {
        let stores = saturating(runner, bytes, STEADY_NS / 2.0);
        let goodput = |handle: FabricHandle, settings: &str| handle.goodput(&join(&[&stores, settings]));
        let unpacked = |handle: FabricHandle, header: &str| {
            goodput(handle, &join(&[header, handle.candidate().protocol.features.no_packing?]))
        };
        let rows = [
            runner.row("as configured", Unit::Gbps, |handle| goodput(handle, "")),
            feature_row(runner, "standard IP header", Unit::Gbps, |has| has.standard_header, goodput),
            feature_row(runner, "compressed header", Unit::Gbps, |has| has.compressed_header, goodput),
            feature_row(runner, "standard, packing off", Unit::Gbps, |has| has.standard_header, unpacked),
            feature_row(runner, "compressed, packing off", Unit::Gbps, |has| has.compressed_header, unpacked),
            feature_row(runner, "address cache off", Unit::Gbps, |has| has.no_address_cache, goodput),
        ];
        let method = "Each sender stores to one peer at rising addresses, and its goodput is taken from when its first \
                      store is answered. A fabric that lacks a choice has no figure for it.";
        ScoreTable::new(format!("Goodput of {} stores", size(bytes)), method, rows)
    };
    [32, 64, 256].map(table).into()
}

/// A change to the pod, under which atomics and fences are measured.
struct PodVariation {
    label: String,
    settings: String,
    accelerators: u64,
}

impl PodVariation {
    fn all(runner: &TrialRunner) -> Vec<Self> {
        let mut all = Vec::new();
        for accelerators in [2, 8, 64, 256] {
            let settings = format!("pod.accelerators={accelerators}");
            all.push(Self { label: format!("{accelerators} accelerators"), settings, accelerators });
        }
        let accelerators = runner.accelerators;
        for (label, delays) in [("1 IO die", "0ns"), ("2 IO dies", "0,40ns"), ("4 IO dies", "0,20ns,40ns,60ns")] {
            all.push(Self { label: label.into(), settings: format!("endpoint.die_delays={delays}"), accelerators });
        }
        for ports in [1, 2, 4, 8] {
            let label = if ports == 1 { "1 port".into() } else { format!("{ports} ports") };
            all.push(Self { label, settings: format!("pod.ports={ports}"), accelerators });
        }
        all
    }

    fn atomic_latency(&self, handle: FabricHandle) -> Option<Latency> {
        // The span puts counters on every port, and so behind every die.
        let keys = format!(
            "workload.kind=atomic workload.span=64KiB workload.outstanding=1 workload.count={} {}",
            SAMPLES.div_ceil(self.accelerators - 1),
            self.settings
        );
        handle.tail(&handle.run(&keys)?.totals)
    }
}

fn synchronisation(runner: &TrialRunner) -> Vec<ScoreTable> {
    let pods = PodVariation::all(runner);
    let table = |title, method: &str, cell: fn(FabricHandle, &PodVariation) -> Option<f64>| {
        let rows = pods.iter().map(|pod| runner.row(&pod.label, Unit::Ns, |handle| cell(handle, pod)));
        ScoreTable::new(title, format!("{method} Further IO dies are up to 60 ns away."), rows)
    };
    let atomics = "All accelerators add to counters on one of them, and each has one atomic in flight.";
    let order = "The fence follows 2 KiB of stores to one peer. It is free on one ordered path, but on some fabrics a \
                 port is several links.";
    let quiet = "The quiet waits until 2 KiB of stores to one peer are done.";
    vec![
        table("Atomic, mean", atomics, |handle, pod| Some(pod.atomic_latency(handle)?.mean)),
        table("Atomic, P99", atomics, |handle, pod| Some(pod.atomic_latency(handle)?.p99)).detail(true),
        table("Ordering fence, mean", order, |handle, pod| fence_ns(handle, "order", 2048, &pod.settings)),
        table("Quiet, mean", quiet, |handle, pod| fence_ns(handle, "quiet", 2048, &pod.settings)).detail(true),
    ]
}

fn load_balancing(runner: &TrialRunner) -> Vec<ScoreTable> {
    let rows = |unit, workload: String, cell: fn(FabricHandle, &str) -> Option<f64>| {
        ["destination", "block", "transaction"].map(|policy| {
            let keys = format!("{workload} endpoint.spreading={policy}");
            runner.row(format!("a port for each {policy}"), unit, |handle| cell(handle, &keys))
        })
    };
    vec![
        ScoreTable::new(
            "Goodput to one peer",
            "The stores are of 256 B. A port for each transaction is a what-if on the fabrics that forbid it.",
            rows(Unit::Gbps, saturating(runner, 256, STEADY_NS), |handle, keys| handle.goodput(keys)),
        ),
        ScoreTable::new(
            "Stores that a later one passes",
            "Stores of 256 B go to random peers at a load of 40%. Only a later store of the same source and target \
             counts.",
            rows(Unit::Share, open_loop(runner, "write", 256, 0.4), |handle, keys| {
                handle.trial(TrialKind::Reordering, keys)?.measurement
            }),
        ),
    ]
}

fn cut_through(runner: &TrialRunner) -> ScoreTable {
    let copies = "workload.size=4KiB workload.outstanding=1 workload.count=50 endpoint.spreading=destination";
    let median =
        |handle: FabricHandle, settings: &str| Some(handle.run(&join(&[copies, settings]))?.totals.latency_ns?.p50);
    ScoreTable::new(
        "Cut-through: a copy of 4 KiB, unloaded",
        "The copy keeps to one path. The switches of the flit fabrics always forward a transaction once it is whole.",
        [
            feature_row(runner, "cut-through", Unit::Ns, |has| has.cut_through, median),
            feature_row(runner, "store and forward", Unit::Ns, |has| has.store_and_forward, median),
        ],
    )
}

fn link_retry(runner: &TrialRunner) -> ScoreTable {
    let tail = |handle: FabricHandle, settings: &str| store_tail_ns(handle, ber_for(handle, NOISY_LOSS), settings);
    ScoreTable::new(
        "LLR: P99.9 of a store on noisy links",
        format!(
            "One codeword in {:.0} is lost, at a load of 30%. Where there is no figure, either stores failed or the \
             fabric always retries.",
            1.0 / NOISY_LOSS
        ),
        [
            feature_row(runner, "with link retry", Unit::Ns, |has| has.link_retry, tail),
            feature_row(runner, "without", Unit::Ns, |has| has.no_link_retry, tail),
        ],
    )
}

fn flow_control(runner: &TrialRunner) -> ScoreTable {
    let stores = saturating(runner, 256, 2.0 * STEADY_NS) + " workload.pattern=uniform switch.buffer=256KiB";
    let goodput = |handle: FabricHandle, settings: &str| handle.goodput(&join(&[&stores, settings]));
    ScoreTable::new(
        "Flow control: goodput with small buffers",
        "Stores of 256 B go to random peers, and each port of the switch has 256 KiB of buffer. The traffic classes \
         share that, and PFC keeps headroom in each.",
        [
            feature_row(runner, "credits (CBFC on Ethernet)", Unit::Gbps, |has| has.credits, goodput),
            feature_row(runner, "PFC", Unit::Gbps, |has| has.pfc, goodput),
        ],
    )
}

fn qos(runner: &TrialRunner) -> ScoreTable {
    const LOAD: f64 = 0.01;
    let loads = runner.samples();
    // The copies must outlast the loads.
    let copies = runner.count(1 << 20, loads as f64 * 64.0 / LOAD / runner.bytes_per_ns) + 1;
    let rows = [("with QoS", true), ("without", false)].map(|(label, is_on)| {
        let keys = format!(
            "mix.loads.op=read mix.loads.size=64B mix.loads.load={LOAD} mix.loads.count={loads} mix.bulk.size=1MiB \
             mix.bulk.count={copies} endpoint.qos={is_on}"
        );
        runner.row(label, Unit::Ns, |handle| Some(handle.tail(&handle.run(&keys)?.workloads.first()?.whole)?.p99))
    });
    let method = "Both go to the same peer, and the copy fills the ports.";
    ScoreTable::new("QoS: P99 of a 64 B load beside a bulk copy", method, rows)
}

fn collectives(runner: &TrialRunner) -> Vec<ScoreTable> {
    const FEW_SIZES: [u64; 2] = [4 << 10, 1 << 20];
    const LARGE_SIZE: [u64; 1] = [1 << 30];
    let table = |name: &str, title: &str, algorithms: &[&str], sizes: &[u64]| {
        let mut rows = Vec::new();
        for &bytes in sizes {
            for algorithm in algorithms {
                let label = format!("{}, {algorithm}", size(bytes));
                rows.push(runner.row(label, Unit::Ns, |handle| collective_ns(handle, name, algorithm, bytes)));
            }
        }
        let method = "The tables of large collectives run at the flow fidelity, and the others at flit. All fabrics \
                      share one model of in-network compute. It is off by default on Ethernet, though Tomahawk Ultra \
                      has it.";
        ScoreTable::new(title, method, rows)
    };
    vec![
        table("all-reduce", "All-reduce", &ALGORITHMS, &ALL_REDUCE_SIZES),
        table("all-gather", "All-gather", &ALGORITHMS, &FEW_SIZES).detail(true),
        table("all-to-all", "All-to-all", &["ring", "direct"], &FEW_SIZES).detail(true),
        exchanges(runner),
        table("all-reduce", "Large all-reduce", &ALGORITHMS, &LARGE_ALL_REDUCE_SIZES),
        table("all-gather", "Large all-gather", &ALGORITHMS, &LARGE_SIZE).detail(true),
        table("all-to-all", "Large all-to-all", &["ring", "direct"], &LARGE_SIZE).detail(true),
    ]
}

fn exchanges(runner: &TrialRunner) -> ScoreTable {
    let mut rows = Vec::new();
    for bytes in EXCHANGE_SIZES {
        let row = |label: &str, style, settings| {
            let label = format!("{}, {label}", size(bytes));
            runner.row(label, Unit::Ns, |handle| exchange_ns(handle, style, bytes, settings))
        };
        rows.push(row("copy and flag (NCCL)", ExchangeStyle::CopyAndFlag, ""));
        rows.push(row("direct stores (SHMEM)", ExchangeStyle::DirectStores, ""));
        rows.push(row("the same on one path", ExchangeStyle::DirectStores, "endpoint.spreading=destination"));
    }
    let method = "The time runs until each accelerator has its peer's data. One way is a copy, a flag once the copy is \
                  done, and a read of the buffer. The other is stores with a signal, which must wait for the stores \
                  unless they keep to one path. Neither pays for software.";
    ScoreTable::new("One exchange, two ways", method, rows)
}

fn link_errors(runner: &TrialRunner) -> ScoreTable {
    // In a short trial, one replay on one link would decide the time.
    let stores = saturating(runner, 256, 5.0 * STEADY_NS);
    let goodput = |handle: FabricHandle, ber| handle.goodput(&join(&[&stores, &ber_setting(ber)]));
    let noisy = |handle: FabricHandle| ber_for(handle, NOISY_LOSS);
    let storm = |handle: FabricHandle| ber_for(handle, STORM_LOSS);
    let rows = [
        runner.row("Clean links: goodput", Unit::Gbps, |handle| goodput(handle, 0.0)),
        runner.row("  P99.9 at a load of 30%", Unit::Ns, |handle| store_tail_ns(handle, 0.0, "")),
        runner.row("Noisy links: bit error rate", Unit::Ber, |handle| Some(noisy(handle))),
        runner.row("  goodput", Unit::Gbps, |handle| goodput(handle, noisy(handle))),
        runner.row("  P99.9 at a load of 30%", Unit::Ns, |handle| store_tail_ns(handle, noisy(handle), "")),
        runner.row("Replay storm: bit error rate", Unit::Ber, |handle| Some(storm(handle))),
        runner.row("  goodput", Unit::Gbps, |handle| goodput(handle, storm(handle))),
    ];
    let method = format!(
        "The stores are of 256 B. Each fabric has the bit error rate at which its FEC loses as much as RS-544 does \
         with one codeword in {:.0}, or in {:.0}.",
        1.0 / NOISY_LOSS,
        1.0 / STORM_LOSS
    );
    ScoreTable::new("Link errors", method, rows)
}

fn failures(runner: &TrialRunner) -> ScoreTable {
    const LENGTH_NS: f64 = 2e6;
    let count = runner.samples();
    let load = count as f64 * 256.0 / LENGTH_NS / runner.bytes_per_ns;
    let mut rows = Vec::new();
    for (what, kind) in [("A link", "link-down"), ("An accelerator", "dead-accelerator")] {
        let mut keys = format!(
            "workload.pattern=uniform workload.count={count} workload.load={load:e} fault.kind={kind} \
             fault.accelerator=0 fault.at=500us"
        );
        for (key, value) in [("endpoint.timeout", "300us"), ("management.recovery_delay", "200us")] {
            if !runner.has(key) {
                keys += &format!(" {key}={value}");
            }
        }
        let row = |label: &str, unit, read: fn(&Figures) -> Option<f64>| {
            runner.row(label, unit, |handle| read(&handle.trial(TrialKind::Plain, &keys)?.figures))
        };
        rows.push(row(&format!("{what}: stores that fail"), Unit::Share, |run| {
            Some(run.totals.operations.failed as f64 / run.totals.operations.issued as f64)
        }));
        rows.push(row("  time to detect", Unit::Ns, |run| run.faults.first()?.time_to_detect_ns));
        rows.push(row("  time to recover", Unit::Ns, |run| run.faults.first()?.time_to_recover_ns));
    }
    let method = "A link or an accelerator fails for good, 0.5 ms into 2 ms of light traffic. Timers decide most of \
                  these figures, and all are assumed: unless the scenario sets them, an accelerator waits 300 us for a \
                  response, and the fabric manager waits 200 us before it recovers.";
    ScoreTable::new("Failures", method, rows)
}

fn degraded(runner: &TrialRunner) -> ScoreTable {
    let stores = saturating(runner, 256, 2.0 * STEADY_NS);
    let rows = [("one link down", "link-down"), ("one link at half width", "reduced-width")].map(|(label, kind)| {
        runner.row(label, Unit::Ratio, |handle| {
            // Both trials are asked for before either is missed, so that they run together.
            let healthy = handle.run(&stores);
            let faulty = handle.run(&format!("{stores} fault.kind={kind} fault.accelerator=0"));
            Some(faulty?.completion_ns / healthy?.completion_ns)
        })
    });
    let method = "Each accelerator stores to one peer, and the figure is how many times as long the pod takes with the \
                  fault, which is known from the start. More than twice as long at half width means that credits also \
                  run short.";
    ScoreTable::new("Running degraded", method, rows)
}
