//! Prints a sweep of sizes in the format of nccl-tests, so that any tool that reads its logs can read ours.
//!
//! Each row has exactly the 13 columns of nccl-tests. Anything for which it has no column goes in comments.

use std::fmt::{self, Write};

use flitwise_base::support::text::{self, printable};
use flitwise_base::transaction::{DataType, Operator};
use flitwise_workload::keys;
use flitwise_workload::{Algorithm, Collective, CollectiveFigures};

use crate::scenario::title;
use crate::study::{FORCED_ALGORITHM, SIMULATED, SizeSweep};

pub fn render(sweep: &SizeSweep, out: &mut impl Write) -> fmt::Result {
    let collective = sweep.workload.recorded(&keys::COLLECTIVE).unwrap_or(Collective::AllReduce);
    writeln!(out, "# {} on {}: {}", collective.name(), printable(title(&sweep.fabric)), printable(&sweep.pod))?;
    writeln!(out, "# Collective test starting: {}", program(collective))?;
    if let Some(algorithm) = sweep.workload.recorded(&keys::ALGORITHM).filter(|&algorithm| algorithm != Algorithm::Auto)
    {
        writeln!(out, "# {FORCED_ALGORITHM} {}", algorithm.name())?;
    }
    write_options(sweep, out)?;
    writeln!(out, "#\n# Using devices")?;
    let gpu = format!("{SIMULATED}{}", printable(&sweep.system));
    let pod_size = sweep.ranks / sweep.pods;
    for rank in 0..sweep.ranks {
        let host = if sweep.pods > 1 { format!("pod{}", rank / pod_size) } else { "flitwise".into() };
        let device = rank % pod_size;
        writeln!(out, "#  Rank {rank:2} Group  0 Pid {rank:6} on {host:>10} device {device:2} [0000:00:00] {gpu}")?;
    }

    writeln!(out, "#\n#{:62}{:35}in-place", "", "out-of-place")?;
    write_row(out, "#", ["size", "count", "type", "redop", "root"], [["time", "algbw", "busbw", "#wrong"]; 2])?;
    write_row(out, "#", ["(B)", "(elements)", "", "", ""], [["(us)", "(GB/s)", "(GB/s)", ""]; 2])?;
    for point in &sweep.points {
        write_point(sweep, point, out)?;
    }

    let failures = sweep.failed_sizes.len();
    writeln!(out, "# Out of bounds values : {failures} {}", if failures == 0 { "OK" } else { "FAILED" })?;
    let total: f64 = sweep.points.iter().map(|point| point.busbw_gbytes_per_s).sum();
    writeln!(out, "# Avg bus bandwidth    : {:.3}\n#", total / sweep.points.len().max(1) as f64)?;
    write_algorithms(&sweep.points, out)?;
    for assumption in &sweep.assumptions {
        writeln!(out, "# Note: {assumption}")?;
    }
    write!(out, "# Collective test concluded: {}", program(collective))
}

/// Returns the name of the nccl-tests program that times a collective.
fn program(collective: Collective) -> String {
    match collective {
        Collective::AllToAll => "alltoall_perf".into(),
        Collective::SendRecv => "sendrecv_perf".into(),
        _ => format!("{}_perf", collective.name().replace('-', "_")),
    }
}

/// Writes the line in which nccl-tests repeats its options.
fn write_options(sweep: &SizeSweep, out: &mut impl Write) -> fmt::Result {
    let sizes = Vec::from_iter(sweep.points.iter().map(|point| point.size_bytes));
    let smallest = sizes.iter().min().unwrap_or(&0);
    let largest = sizes.iter().max().unwrap_or(&0);
    let factor = match sizes[..] {
        [first, second, ..] => second / first.max(1),
        _ => 1,
    };
    let iterations = sweep.workload.recorded(&keys::COUNT).unwrap_or(1);
    let validation = u8::from(sweep.checks_values());
    writeln!(
        out,
        "# nThread 1 nGpus 1 minBytes {smallest} maxBytes {largest} step: {factor}(factor) warmup iters: 0 \
         iters: {iterations} agg iters: 1 validation: {validation} graph: 0"
    )
}

/// Writes a line of the table, in the widths of nccl-tests: what was called, and then the figures out of place and in
/// place. `start` is empty, or `#` for a comment.
fn write_row(out: &mut impl Write, start: &str, call: [&str; 5], placements: [[&str; 4]; 2]) -> fmt::Result {
    let [size, count, data_type, operator, root] = call;
    let size_width = 12 - start.len();
    let mut line = format!("{start}{size:>size_width$}  {count:>12}  {data_type:>8}  {operator:>6}  {root:>6}");
    for [time, algbw, busbw, wrong] in placements {
        write!(line, "  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}")?;
    }
    writeln!(out, "{}", line.trim_end())
}

/// Formats a number with `max_decimals`, or with fewer if it would then be wider than its column.
fn figure(value: f64, max_decimals: usize, width: usize) -> String {
    let mut texts = (1..=max_decimals).rev().map(|decimals| format!("{value:.decimals$}"));
    texts.find(|text| text.len() <= width).unwrap_or_else(|| format!("{value:.0}"))
}

fn write_point(sweep: &SizeSweep, point: &CollectiveFigures, out: &mut impl Write) -> fmt::Result {
    let collective = point.collective;
    let data_type = sweep.workload.recorded(&keys::DATA_TYPE).unwrap_or_default();
    let shares = if collective.has_shares() { u64::from(point.ranks) } else { 1 };
    let count = point.size_bytes.div_ceil(data_type.width() as u64 * shares);
    let type_name = match data_type {
        DataType::Fp32 => "float",
        DataType::Bf16 => "bfloat16",
        DataType::Fp16 => "half",
        DataType::Int8 => "int8",
        DataType::Int32 => "int32",
        DataType::Int64 => "int64",
    };
    let operator = match sweep.workload.recorded(&keys::OPERATOR) {
        // nccl-tests prints `sum` for sendrecv, though nothing is summed.
        _ if collective == Collective::SendRecv => "sum",
        _ if !collective.reduces() => "none",
        Some(Operator::Min) => "min",
        Some(Operator::Max) => "max",
        _ => "sum",
    };
    let has_root =
        matches!(collective, Collective::Broadcast | Collective::Reduce | Collective::Gather | Collective::Scatter);
    let root = if has_root { "0" } else { "-1" };
    // A rank stops checking at its first wrong element, so a failure counts as one.
    let wrong = match (sweep.checks_values(), sweep.failed_sizes.contains(&point.size_bytes)) {
        (false, _) => "N/A",
        (true, false) => "0",
        (true, true) => "1",
    };

    // A fabric without software can take less than a microsecond, and two decimals would hide 1% of that.
    let micros = point.time_ns.mean / 1e3;
    let time = figure(micros, if micros < 1.0 { 3 } else { 2 }, 7);
    let algbw = figure(point.algbw_gbytes_per_s, 2, 6);
    let busbw = figure(point.busbw_gbytes_per_s, 2, 6);
    // The model takes the same time in place. That call is not simulated, so its values are never checked.
    let placements = [[&*time, &algbw, &busbw, wrong], [&time, &algbw, &busbw, "N/A"]];
    write_row(out, "", [&point.size_bytes.to_string(), &count.to_string(), type_name, operator, root], placements)
}

/// Writes a comment for each range of sizes that has one algorithm and framing.
fn write_algorithms(points: &[CollectiveFigures], out: &mut impl Write) -> fmt::Result {
    for range in points.chunk_by(|a, b| (a.algorithm, a.framing) == (b.algorithm, b.framing)) {
        let first = &range[0];
        write!(out, "# Algorithm {}/{}: {}", first.algorithm, first.framing, text::size(first.size_bytes))?;
        if let [_, .., last] = range {
            write!(out, " to {}", text::size(last.size_bytes))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
