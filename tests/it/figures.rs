//! Every table of docs/reference/validation.md. Each test checks the simulated figures against their sources, and then
//! checks that the page shows those figures. This command rewrites the tables:
//!
//!     FLITWISE_REWRITE=1 FLITWISE_DATA=<folder> cargo test --test it figures:: -- --include-ignored
//!
//! The folder holds published measurements, which `published.rs` describes. Without it, add `--skip measured::` to
//! write the other tables.

mod measured;

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Mutex;

use crate::{at, run};

/// Checks the table that follows the comment `<!-- name -->` on the page, or rewrites it if `FLITWISE_REWRITE` is set.
fn publish(name: &str, heading: &str, rows: &str) {
    static PAGE: Mutex<()> = Mutex::new(());
    let _lock = PAGE.lock();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference/validation.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let mark = format!("<!-- {name} -->\n\n");
    let (before, rest) = page.split_once(&mark).unwrap();
    let (old, after) = rest.split_once("\n\n").unwrap();
    let table = format!("| {heading} |\n|{}\n{}", "---|".repeat(heading.split('|').count()), rows.trim_end());
    match std::env::var_os("FLITWISE_REWRITE") {
        Some(_) => std::fs::write(&path, format!("{before}{mark}{table}\n\n{after}")).unwrap(),
        None => assert!(
            old == table,
            "docs/reference/validation.md is stale; figures.rs says how to rewrite it. It should have:\n{table}"
        ),
    }
}

/// A simulated figure.
#[derive(Clone, Copy)]
struct Figure {
    value: f64,
    /// The unit as the table prints it after the value.
    unit: &'static str,
}

impl Figure {
    fn percent(value: f64) -> Self {
        Self { value, unit: "%" }
    }
}

/// The columns are the source, the figure's name, its published value, the simulated figure, and its allowed range.
type Row = (&'static str, &'static str, &'static str, Figure, RangeInclusive<f64>);

fn publish_rows(name: &str, rows: &[Row]) {
    let mut text = String::new();
    for (source, figure, theirs, Figure { value: ours, unit }, range) in rows {
        assert!(range.contains(ours), "{figure}: {ours}");
        let digits = if *unit == "%" { 2 } else { 1 };
        _ = writeln!(text, "| {figure} | {theirs} | {ours:.digits$}{unit} | {source} |");
    }
    publish(name, "Figure | Published | Ours | Source", &text);
}

/// Returns the goodput between two accelerators, as a percentage of `gbps`.
fn share_of(gbps: f64, settings: &str) -> Figure {
    Figure::percent(100.0 * at(&run(&format!("pod.accelerators=2 {settings}")), "goodput_gbps") / gbps)
}

#[test]
#[ignore = "slow: a table of long runs, whose efficiencies the module `ualink` checks too"]
fn ualink_efficiencies_lie_in_their_ranges() {
    // This is the rate that the DL and the alignment markers leave to the TL.
    let tl_gbps = 800.0 * 628.0 / 640.0 * 1023.0 / 1024.0;
    let tl = |more: &str| share_of(tl_gbps, &format!("workload.count=1000000 {more}"));
    let writes = tl("");
    let plain = "ualink.address_cache=false ualink.compress_responses=false";
    let rows = [
        ("UALink 200G 1.0, Table 5-18", "TL, writes", "95.24%", writes, 94.9..=95.33),
        ("Table 5-20", "TL, reads", "95.24%", tl("workload.op=read"), 94.9..=95.33),
        ("Table 5-15", "TL, writes with nothing compressed", "88.89%", tl(plain), 88.7..=91.4),
        ("Table 5-19", "TL, writes with authentication tags", "88.89%", tl("ualink.security=tags"), 88.7..=88.9),
        (
            "Reports of the consortium's claims",
            "Payload, as a share of the port's rate",
            "93%",
            Figure::percent(writes.value * tl_gbps / 800.0),
            93.0..=93.5,
        ),
    ];
    publish_rows("ualink", &rows);
}

/// A row that is marked "not met" misses its published figure, and its range only guards against change.
#[test]
fn nvlink_eth_x_and_ethlink_efficiencies_lie_in_their_ranges() {
    let eth_x = |name: &str, more: &str| {
        let loads = "pod.fabric=eth-x pod.accelerators=2 workload.pattern=pair workload.op=read \
                     workload.size=128B workload.count=400";
        let result = run(&format!("{loads} {more}"));
        Figure::percent(100.0 * at(&result, &format!("efficiency.white_paper_{name}_header")))
    };
    let alone = "ethernet.packing=false";
    let in_fours = "workload.outstanding=4 ethernet.packing_wait=20ns";
    let copy = |fabric| {
        share_of(800.0, &format!("pod.fabric={fabric} workload.pattern=pair workload.size=64MiB workload.count=1"))
    };
    let pascal = share_of(160.0, "pod.preset=dgx-1-p100 workload.pattern=pair workload.count=200000");
    let paper = "ETH-X white paper 1.0";
    let same = "The same";
    let rows = [
        ("NVIDIA's white paper on Pascal", "NVLink 1, writes of 256 B", "about 94%", pascal, 93.6..=94.2),
        (paper, "ETH-X, a load of 128 B with no header", "80%", eth_x("no", alone), 79.5..=80.5),
        (same, "ETH-X, with Ethernet and IP headers", "56%", eth_x("34b", alone), 55.5..=56.5),
        (same, "ETH-X, with a header of 6 B", "74%", eth_x("6b", alone), 73.5..=74.5),
        (same, "ETH-X, four loads to a 12 B header", "77%", eth_x("12b", in_fours), 76.5..=77.5),
        ("Notes on one PAXI core", "ETH-X, a bulk copy: **not met**", "over 99%", copy("eth-x"), 90.0..=94.0),
        ("DeepLink's white paper", "EthLink, a bulk copy", "over 95%", copy("ethlink"), 95.0..=98.4),
    ];
    publish_rows("others", &rows);
}

/// A row that is marked "not met" misses its published figure, and its range only guards against change.
#[test]
fn latencies_lie_in_their_ranges() {
    let lone = |field: &str, more: &str| {
        let result = run(&format!("pod.accelerators=2 workload.pattern=pair workload.count=1 workload.size=8B {more}"));
        Figure { value: at(&result, field), unit: " ns" }
    };
    let one_way = |more: &str| lone("delivery_ns.max", more);
    let fibre = |metres| one_way(&format!("pod.fabric=sue link.medium=linear-optical link.cable={metres}m"));
    let axi = "pod.fabric=eth-x pod.topology=direct link.rate=400G link.cable=0 eth-x.ucie_latency=0";
    let read = lone("latency_ns.max", "workload.op=read workload.size=64B");
    let rows = [
        ("UALink's white paper", "UALink, request to response", "under 1000 ns", read, 800.0..=1000.0),
        (
            "SUE 1.0, Appendix A",
            "SUE, one way with 3 m of twinax",
            "477.6 ns",
            one_way("pod.fabric=sue"),
            477.6..=479.0,
        ),
        ("The same", "SUE, with 10 m of single-mode fibre", "549.2 ns", fibre(10), 549.2..=550.6),
        ("The same", "SUE, with 30 m of fibre", "747.6 ns", fibre(30), 747.6..=749.0),
        (
            "Broadcom's announcement",
            "SUE, one way: **not met**",
            "under 400 ns",
            one_way("pod.fabric=sue"),
            477.6..=479.0,
        ),
        ("Notes on one PAXI core", "ETH-X, AXI to AXI on a direct 400G link", "150 ns", one_way(axi), 150.0..=160.0),
        (
            "DeepLink's white paper",
            "EthLink, one way: **not met**",
            "under 400 ns",
            one_way("pod.fabric=ethlink"),
            400.0..=440.0,
        ),
    ];
    publish_rows("latencies", &rows);
}

/// Returns the probability that more than `correctable` of a codeword's ten-bit symbols are wrong.
pub fn binomial_loss(symbols: i32, correctable: i32, ber: f64) -> f64 {
    let wrong = 1.0 - (1.0 - ber).powi(10);
    let ways = |k: i32| (0..k).map(|i| f64::from(symbols - i) / f64::from(i + 1)).product::<f64>();
    1.0 - (0..=correctable).map(|k| ways(k) * wrong.powi(k) * (1.0 - wrong).powi(symbols - k)).sum::<f64>()
}

#[test]
#[ignore = "slow: a table of long runs, whose losses the modules `physical` and `every_fabric` check too"]
fn wire_flit_and_the_binomial_agree_on_codeword_loss() {
    let mut rows = String::new();
    for (fabric, symbols, correctable, ber) in
        [("ualink", 544, 15, 1.5e-3), ("sue", 544, 15, 1.5e-3), ("ethlink", 272, 7, 1e-3)]
    {
        let share = binomial_loss(symbols, correctable, ber);
        let [wire, flit] = ["wire", "flit"].map(|fidelity| {
            let result = run(&format!(
                "pod.fabric={fabric} pod.accelerators=2 fidelity={fidelity} link.ber={ber} workload.count=20000"
            ));
            let [all, lost] =
                ["codewords", "uncorrectable_codewords"].map(|name| at(&result, &format!("counters.{name}")));
            assert!(all * share > 200.0, "{fabric} {fidelity}");
            assert!((lost - all * share).abs() < 4.0 * (all * share).sqrt(), "{fabric} {fidelity}");
            assert!(at(&result, "counters.replays") > 20.0);
            assert!(at(&result, "operations.completed") == 40_000.0);
            format!("{:.3}% ± {:.3}", 100.0 * lost / all, 100.0 * lost.sqrt() / all)
        });
        _ = writeln!(
            rows,
            "| `{fabric}` | RS({symbols},{}) | {ber:e} | {:.3}% | {wire} | {flit} |",
            symbols - 2 * correctable,
            100.0 * share
        );
    }
    publish("codewords", "Fabric | Code | Bit error rate | Binomial | `wire` | `flit`", &rows);
}

/// The times are from AMD's ROCm blog and from Oracle's quick starts for its GPUs. No cost is fitted to them.
#[test]
fn amd_meshes_against_rccl_tests() {
    // The columns are the preset, the collective, the size, the measured time in µs, and the allowed error.
    let points = [
        ("mi300x", "all-reduce", "1 KiB", 13.11, 0.65),
        ("mi300x", "all-reduce", "64 KiB", 13.77, 0.65),
        ("mi300x", "all-reduce", "1 MiB", 27.42, 0.25),
        ("mi300x", "all-reduce", "4 MiB", 51.72, 0.25),
        ("mi300x", "all-reduce", "16 MiB", 148.8, 0.25),
        ("mi300x", "all-reduce", "64 MiB", 429.1, 0.1),
        ("mi300x", "all-reduce", "1 GiB", 5971.0, 0.05),
        ("mi300x", "all-reduce", "16 GiB", 94_254.0, 0.05),
        ("mi355x", "all-reduce", "16 GiB", 73_913.0, 0.05),
        ("mi355x", "all-to-all", "16 GiB", 41_593.0, 0.15),
    ];
    let mut rows = String::new();
    for (preset, collective, size, theirs, tolerance) in points {
        let bytes = size.replace(' ', "");
        let result =
            run(&format!("pod.preset={preset} fidelity=flow workload.collective={collective} workload.size={bytes}"));
        assert_eq!(result["warnings"], serde_json::json!([]), "{preset}, {collective} of {size}");
        let ours = at(&result["collectives"][0], "time_ns.mean") / 1e3;
        let percent = 100.0 * (ours / theirs - 1.0);
        assert!(percent.abs() <= 100.0 * tolerance, "{preset}, {collective} of {size}: {ours} µs");
        _ = writeln!(rows, "| `{preset}` | {collective} | {size} | {theirs:.1} | {ours:.1} | {percent:+.0}% |");
    }
    publish("rccl", "Preset | Collective | Size | Measured, µs | Ours, µs | Error", &rows);
}
