//! The speed and memory of the simulator. `docs/reference/performance.md` gives the method.
//!
//!     cargo bench --bench speed                       # compares with ns-3
//!     cargo bench --bench speed -- large [FABRIC]...  # uniform traffic on the largest pod
//!     cargo bench --bench speed -- against PROGRAM    # compares with another build of flitwise
//!
//! Identical runs differ widely on a shared machine. So the programs take turns, and each ratio is the median of the
//! ratios within a round.

mod common;

use self::common::{FLITWISE, Ns3, Result, is_benchmarking, median, run_arguments, time_command, time_run};

const ROUNDS: usize = 5;

fn main() -> Result<()> {
    if !is_benchmarking() {
        return Ok(());
    }
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        [] => compare_with_ns3(),
        ["large"] => flitwise::fabrics().try_for_each(measure_largest_pod),
        ["large", ref fabrics @ ..] => fabrics.iter().copied().try_for_each(measure_largest_pod),
        ["against", program] => compare_with_build(program),
        _ => Err("the arguments are none, `large [FABRIC]...` or `against PROGRAM`".into()),
    }
}

/// Returns the settings for `count` writes of 256 B from each sender.
fn writes(fabric: &str, accelerators: u32, pattern: &str, count: u32) -> String {
    format!(
        "fidelity=flit pod.fabric={fabric} pod.accelerators={accelerators} \
         workload.pattern={pattern} workload.op=write workload.size=256B workload.count={count}"
    )
}

/// Prints one row of a table that has a column for each fabric.
fn print_row(cells: impl IntoIterator<Item = String>, label: &str) {
    for cell in cells {
        print!("{cell:>12}");
    }
    println!("  {label}");
}

fn compare_with_ns3() -> Result<()> {
    let ns3 = Ns3::build()?;
    let mut ns3_rates = Vec::new();
    // The figures of each round, for each fabric.
    let mut rounds = Vec::new();
    for number in 1..=ROUNDS {
        eprintln!("round {number} of {ROUNDS}");
        let ns3_rate = ns3.packets_per_second()?;
        ns3_rates.push(ns3_rate);
        rounds.push(flitwise::fabrics().map(|fabric| measure_round(fabric, ns3_rate)).collect::<Result<Vec<_>>>()?);
    }
    println!("ns-3, 64 hosts: {:.0} packets/s", median(ns3_rates));
    print_row(flitwise::fabrics().map(String::from), "");
    for (row, figure) in rounds[0][0].iter().enumerate() {
        let cell = |fabric: usize| format!("{:.2}", median(rounds.iter().map(|round| round[fabric][row].value)));
        print_row((0..rounds[0].len()).map(cell), figure.label);
    }
    Ok(())
}

struct Figure {
    label: &'static str,
    value: f64,
}

fn measure_round(fabric: &str, ns3_rate: f64) -> Result<Vec<Figure>> {
    let on_64 = writes(fabric, 64, "permutation", 40_000);
    let rate = 64.0 * 40_000.0 / time_run(&on_64)?.seconds;
    let two_thread_rate = 64.0 * 40_000.0 / time_command(FLITWISE, &run_arguments("2", &on_64))?.seconds;
    let wire_rate =
        64.0 * 10_000.0 / time_run(&(writes(fabric, 64, "permutation", 10_000) + " fidelity=wire"))?.seconds;
    let on_1024 = time_run(&writes(fabric, 1024, "permutation", 5_000))?;
    let rate_on_1024 = 1024.0 * 5_000.0 / on_1024.seconds;
    let pair_seconds = |accelerators| -> Result<f64> {
        let set_up = time_run(&writes(fabric, accelerators, "pair", 1))?;
        Ok(time_run(&writes(fabric, accelerators, "pair", 600_000))?.seconds - set_up.seconds)
    };
    let small_run = time_run(&writes(fabric, 8, "permutation", 1_000))?;

    let figure = |label, value| Figure { label, value };
    Ok(vec![
        figure("million writes a second on 64 accelerators", rate / 1e6),
        figure("times as fast as ns-3", rate / ns3_rate),
        figure("times as fast as ns-3, at `wire`", wire_rate / ns3_rate),
        figure("times as fast on two threads", two_thread_rate / rate),
        figure("times the cost of a write on 1024 accelerators", rate / rate_on_1024),
        figure("MiB on 1024 accelerators", on_1024.peak_mib),
        figure("times the cost for a pair among 1024, without set-up", pair_seconds(1024)? / pair_seconds(2)?),
        figure("ms for a whole run of 8,000 writes on 8 accelerators", 1e3 * small_run.seconds),
    ])
}

/// Runs uniform traffic on 1024 accelerators with 4 ports each, and then the same for ten times as long.
fn measure_largest_pod(fabric: &str) -> Result<()> {
    let uniform = |count| time_run(&(writes(fabric, 1024, "uniform", count) + " pod.ports=4"));
    let seconds_per_write_on_64 =
        || time_run(&writes(fabric, 64, "permutation", 40_000)).map(|cost| cost.seconds / 64.0 / 40_000.0);
    let before = seconds_per_write_on_64()?;
    let short = uniform(4_000)?;
    let between = seconds_per_write_on_64()?;
    let long = uniform(40_000)?;
    let after = seconds_per_write_on_64()?;
    println!(
        "{fabric}: a write costs {:.1} times as much as on 64; {:.0} MiB, and {:.0} MiB for ten times as long",
        long.seconds / 1024.0 / 40_000.0 / median([before, between, after]),
        short.peak_mib,
        long.peak_mib,
    );
    Ok(())
}

/// Prints the time that this build takes for several kinds of job, as a multiple of the time that `program` takes.
fn compare_with_build(program: &str) -> Result<()> {
    let jobs = [
        ("writes on 64 accelerators", "pod.accelerators=64 workload.count=15000"),
        ("the same at `wire`", "pod.accelerators=64 workload.count=3000 fidelity=wire"),
        ("writes on 1024 accelerators", "pod.accelerators=1024 workload.count=500"),
        ("writes with time-outs", "pod.accelerators=64 workload.count=8000 endpoint.timeout=1ms"),
        ("MoE on 16 accelerators", "pod.accelerators=16 pod.ports=4 workload.kind=moe workload.tokens=32"),
        (
            "a ring all-reduce on 512 at `flow`",
            "pod.accelerators=512 fidelity=flow workload.algorithm=ring workload.size=64MiB",
        ),
    ];
    print_row(flitwise::fabrics().map(String::from), "");
    for (label, settings) in jobs {
        let mut cells = Vec::new();
        for fabric in flitwise::fabrics() {
            let settings = format!("pod.fabric={fabric} {settings}");
            let arguments = run_arguments("1", &settings);
            let mut ratios = Vec::new();
            for _ in 0..ROUNDS {
                ratios.push(time_command(FLITWISE, &arguments)?.seconds / time_command(program, &arguments)?.seconds);
            }
            cells.push(format!("{:.2}", median(ratios)));
        }
        print_row(cells, label);
    }
    Ok(())
}
