//! Reads a CSV with the columns `system`, `gpus`, `collective`, `bytes` and `time_us`, and perhaps `algorithm`,
//! `source`, `launch`, `nodes`, `nics_per_node`, `nic_gbps` and `network`.

use std::str::FromStr;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::{bare_name, is_same_name};
use flitwise_workload::{Algorithm, Collective};

use super::csv_file::{CsvFile, malformed};
use super::diagnostics::refusal;
use super::names;
use super::series::{Launch, MAX_SIZE, MeasuredCluster, Series, Tuning, UserChoices};
use super::systems::System;

const REQUIRED_COLUMNS: [&str; 5] = ["system", "gpus", "collective", "bytes", "time_us"];

/// Publishers who drive all their GPUs from one thread, for a CSV that has no column `launch`.
const ONE_THREAD_PUBLISHERS: [&str; 3] = ["superbenchmark", "AI-benchmarking-guide", "li-plus/playground"];

/// How far a column of busbw may be from what the other columns give, as a share and in GB/s.
const BUSBW_TOLERANCE: f64 = 0.05;
const BUSBW_ROUNDING: f64 = 0.01;

/// The rows that have the same [`SeriesKey`].
pub struct RowGroup {
    key: SeriesKey,
    /// The line of the first row.
    line: usize,
    times: Vec<(u64, f64)>,
    /// The lines whose busbw is not that of their size, time, collective and GPUs.
    odd_busbw_lines: Vec<usize>,
}

/// What the rows of one series have in common.
#[derive(PartialEq)]
struct SeriesKey {
    system: String,
    gpus: u32,
    hosts: Option<u32>,
    nics: Option<u32>,
    nic_gbps: Option<u32>,
    /// The name of the network, as the file gives it.
    network: String,
    collective: Collective,
    /// The algorithm, or `None` for NCCL's symmetric-memory kernels.
    algorithm: Option<Algorithm>,
    source: String,
    launch: Launch,
}

/// The cells of one row, by the names of their columns.
struct Cells<'a> {
    line: usize,
    names: &'a [String],
    cells: &'a [String],
}

/// Parses a whole number, to which a spreadsheet may have added one decimal. Three are not accepted, because the mark
/// could then be a separator of thousands.
fn whole_number<T: FromStr>(text: &str) -> Option<T> {
    text.strip_suffix(".0").or(text.strip_suffix(",0")).unwrap_or(text).parse().ok()
}

fn decimal(text: &str, has_decimal_commas: bool) -> Option<f64> {
    if !has_decimal_commas {
        text.parse().ok()
    } else if text.contains('.') {
        None
    } else {
        text.replace(',', ".").parse().ok()
    }
}

/// Gathers the rows of a file into series. `source` is for rows that name none.
pub fn parse(csv_file: &CsvFile, source: &str) -> Result<Vec<RowGroup>, Diagnostic> {
    let names = &csv_file.heading.cells;
    if let Some(missing) = REQUIRED_COLUMNS.iter().find(|name| !names.contains(&bare_name(name))) {
        let remedy = "a CSV needs system, gpus, collective, bytes and time_us";
        return Err(refusal(Some(csv_file.heading.number), format!("there is no column `{missing}`"), remedy));
    }
    let rows = Vec::from_iter(csv_file.rows.iter().map(|row| Cells { line: row.number, names, cells: &row.cells }));
    // A comma with three digits after it could be between thousands, so another must settle it.
    let mut fractions = rows.iter().filter_map(|row| row.get("time_us")?.rsplit_once(','));
    let has_decimal_commas = fractions.any(|(_, digits)| digits.len() != 3 && !digits.contains('.'));

    let mut groups = Vec::<RowGroup>::new();
    for row in rows {
        if row.cells.len() != names.len() {
            return Err(malformed(row.line));
        }
        let key = row.key(source)?;
        let parse_size = |text: &str| whole_number(text).filter(|&size| size <= MAX_SIZE);
        let size = row.read("bytes", parse_size, "give a whole number up to 4 TiB, with no mark between thousands")?;
        let positive = |text: &str| decimal(text, has_decimal_commas).filter(|time| time.is_normal() && *time > 0.0);
        let micros = row.read("time_us", positive, "give a number above zero, with no mark between thousands")?;
        if size == 0 {
            continue;
        }
        let expected_busbw = key.collective.bus_factor(key.gpus as usize) * size as f64 / micros / 1e3;
        let busbw =
            ["busbw", "busbw_gbs", "busbw_gbps"].iter().find_map(|name| decimal(row.get(name)?, has_decimal_commas));

        let index = groups.iter().rposition(|group| group.key == key).unwrap_or(groups.len());
        if index == groups.len() {
            groups.push(RowGroup { key, line: row.line, times: Vec::new(), odd_busbw_lines: Vec::new() });
        }
        groups[index].times.push((size, micros));
        if busbw.is_some_and(|busbw| (busbw - expected_busbw).abs() > BUSBW_ROUNDING + BUSBW_TOLERANCE * busbw) {
            groups[index].odd_busbw_lines.push(row.line);
        }
    }
    if groups.is_empty() {
        return Err(csv_file.has_no_measurement());
    }
    Ok(groups)
}

impl Cells<'_> {
    fn get(&self, column: &str) -> Option<&str> {
        let column = bare_name(column);
        self.cells.get(self.names.iter().position(|name| *name == column)?).map(String::as_str)
    }

    /// Reads a cell with `parse`, and refuses it with `remedy` if that fails. A missing column has empty cells.
    fn read<T>(&self, column: &str, parse: impl Fn(&str) -> Option<T>, remedy: &str) -> Result<T, Diagnostic> {
        let text = self.get(column).unwrap_or_default();
        parse(text).ok_or_else(|| refusal(Some(self.line), format!("`{column}` cannot be {text:?}"), remedy))
    }

    fn key(&self, default_source: &str) -> Result<SeriesKey, Diagnostic> {
        let parse_algorithm = |text: &str| match bare_name(text).as_str() {
            "" | "auto" => Some(Some(Algorithm::Auto)),
            "symmetric" => Some(None),
            name => names::algorithm(name).or(names::algorithm_between_pods(name)).map(Some),
        };
        let parse_count = |text: &str| match text {
            "" => Some(None),
            _ => whole_number(text).filter(|&count| count > 0).map(Some),
        };
        let parse_gpus = |text: &str| whole_number(text).filter(|&gpus| gpus >= 2);
        let hosts_column = if self.get("hosts").is_some() { "hosts" } else { "nodes" };
        let source = self.get("source").unwrap_or(default_source);
        let has_one_thread = match self.get("launch") {
            Some(launch) => is_same_name(launch, "one-thread"),
            None => ONE_THREAD_PUBLISHERS.iter().any(|publisher| source.contains(publisher)),
        };
        Ok(SeriesKey {
            system: self.get("system").unwrap_or_default().into(),
            gpus: self.read("gpus", parse_gpus, "give a whole number from 2")?,
            hosts: self.read(hosts_column, parse_count, "give a whole number from 1")?,
            nics: self.read("nics_per_node", parse_count, "give a whole number from 1")?,
            nic_gbps: self.read("nic_gbps", parse_count, "give a whole number from 1")?,
            network: self.get("network").unwrap_or_default().into(),
            collective: self.read("collective", names::collective, "name it as nccl-tests does, such as all_reduce")?,
            algorithm: self.read("algorithm", parse_algorithm, "choose auto, ring, tree or nvls")?,
            source: source.into(),
            launch: if has_one_thread { Launch::OneThread } else { Launch::Plain },
        })
    }
}

impl RowGroup {
    /// Returns the name of the group's GPUs.
    pub fn system(&self) -> &str {
        &self.key.system
    }

    /// Returns the line of the group's first row.
    pub fn line(&self) -> usize {
        self.line
    }

    fn cluster(&self, pods: u32, warnings: &mut Vec<String>) -> MeasuredCluster {
        let SeriesKey { hosts, nics, nic_gbps, network, .. } = &self.key;
        if pods == 1 {
            return MeasuredCluster { pods, ..MeasuredCluster::default() };
        }
        let transport = match bare_name(network).as_str() {
            "" | "rdma" => None,
            "infiniband" | "ib" => Some("infiniband"),
            "roce" | "rocev2" => Some("roce"),
            "uet" => Some("uet"),
            _ => {
                warnings.push(format!("the network {network:?} is not modelled, so RoCE stands in for it"));
                Some("roce")
            }
        };
        let hosts_in_pod = hosts.map_or(1, |hosts| hosts.div_ceil(pods));
        MeasuredCluster {
            pods,
            nics: nics.map(|nics| nics.saturating_mul(hosts_in_pod)),
            nic_gbps: *nic_gbps,
            transport,
        }
    }

    pub fn series(&self, given: &UserChoices) -> Result<Series, Diagnostic> {
        let SeriesKey { gpus, hosts, collective, launch, .. } = self.key;
        let line = Some(self.line);
        let mut warnings = Vec::new();
        let system = System {
            name: self.system(),
            gpus,
            hosts,
            is_one_domain: None,
            domains: None,
            has_unequal_hosts: false,
            line,
        };
        let pods = system.pods(given, &mut warnings)?;
        let pod = system.pod(pods, given, &mut warnings)?;
        let cluster = self.cluster(pods, &mut warnings);
        let algorithm = match self.key.algorithm {
            None => {
                let count = self.times.len();
                let cause = format!(
                    "{count} times are of symmetric-memory kernels, and a software profile describes NCCL's standard \
                     kernels"
                );
                return Err(refusal(line, cause, "give times that were measured without -R 2"));
            }
            // NCCL's sends and receives are the same whatever its algorithm.
            Some(_) if collective.is_point_to_point() => Algorithm::Auto,
            Some(Algorithm::Auto) => given.algorithm_for(collective).unwrap_or(Algorithm::Auto),
            // NCCL has a tree only for all-reduce, and runs the others on its ring.
            Some(Algorithm::Tree) if collective != Collective::AllReduce => Algorithm::Ring,
            Some(Algorithm::InNetwork) if system.lacks_nvls() && !given.has_pod => {
                let cause = format!("the algorithm is nvls, which NCCL cannot use on {gpus} x {}", system.name);
                return Err(refusal(line, cause, "give the algorithm that ran, which is ring, or give auto"));
            }
            Some(algorithm) => algorithm,
        };
        if let Some(first) = self.odd_busbw_lines.first() {
            warnings.push(format!(
                "in {} of {} rows, the first at line {first}, busbw is not what `bytes` and `time_us` give for {} on \
                 {gpus} GPUs; `bytes` must be the size that nccl-tests prints",
                self.odd_busbw_lines.len(),
                self.times.len(),
                collective.with_article()
            ));
        }
        let mut times = self.times.clone();
        times.sort_by_key(|&(size, _)| size);
        Ok(Series {
            system: self.key.system.clone(),
            pod,
            cluster,
            gpus,
            hosts,
            collective,
            tuning: Tuning::with_algorithm(algorithm),
            source: self.key.source.clone(),
            launch,
            times,
            conditions: Vec::new(),
            warnings,
        })
    }
}
