//! Reads the records that rccl-tests writes with `-x FILE -Z csv` or `-Z json`: one for each size and placement.
//!
//! They name neither the GPUs nor the hosts, so the user must give the pod.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_workload::Collective;
use serde_json::Value;

use super::csv_file::{CsvFile, malformed};
use super::diagnostics::refusal;
use super::names;
use super::row::{Check, PrintedNumber, SizeRow};
use super::run::TestRun;

/// The text of each field of one record, by its name in lower case.
struct Record {
    line: Option<usize>,
    fields: BTreeMap<String, String>,
}

/// What the records of one run have in common.
#[derive(PartialEq)]
struct Setup {
    test: String,
    nodes: u32,
    processes: u32,
    gpus_per_process: u32,
}

/// Returns whether a JSON value is one record.
pub fn is_record(value: &Value) -> bool {
    !value["algBw"].is_null() && !value["inPlace"].is_null()
}

/// Reads the runs of some records, each of which is a JSON object.
pub fn parse_json(values: &[Value]) -> Result<Vec<TestRun>, Diagnostic> {
    let mut records = Vec::new();
    for value in values {
        let mut fields = BTreeMap::new();
        for (name, field) in value.as_object().into_iter().flatten() {
            fields.insert(name.to_lowercase(), field.as_str().map_or_else(|| field.to_string(), String::from));
        }
        records.push(Record { line: None, fields });
    }
    runs(&records)
}

/// Reads the runs of a CSV.
pub fn parse_csv(csv_file: &CsvFile) -> Result<Vec<TestRun>, Diagnostic> {
    if csv_file.rows.is_empty() {
        return Err(csv_file.has_no_measurement());
    }
    // Some versions write the number of nodes before that of the ranks, and leave it out of the heading.
    let heading = &csv_file.heading.cells;
    let mut with_nodes = heading.clone();
    if let Some(index) = heading.iter().position(|name| name == "ranks") {
        with_nodes.insert(index, "nodes".into());
    }
    let mut records = Vec::new();
    for row in &csv_file.rows {
        let names = [heading, &with_nodes].into_iter().find(|names| names.len() == row.cells.len());
        let names = names.ok_or_else(|| malformed(row.number))?;
        let fields = names.iter().cloned().zip(row.cells.iter().cloned()).collect();
        records.push(Record { line: Some(row.number), fields });
    }
    runs(&records)
}

fn damaged(line: Option<usize>) -> Diagnostic {
    let cause = "a record lacks a field that rccl-tests writes, or has no number in one";
    refusal(line, cause, "give the file as the test wrote it, or give its log")
}

/// Gathers consecutive records of one test on the same ranks into a run.
fn runs(records: &[Record]) -> Result<Vec<TestRun>, Diagnostic> {
    let mut runs = Vec::new();
    for records in records.chunk_by(|a, b| a.setup() == b.setup()) {
        let line = records[0].line;
        let setup = records[0].setup().ok_or_else(|| damaged(line))?;
        let ranks = setup.processes.saturating_mul(setup.gpus_per_process);
        let mut run = TestRun { line, test: Some(setup.test), ..TestRun::default() };
        // The records do not tell threads from GPUs per thread, so `-g`, which is more common, is assumed.
        run.flags.gpus_per_thread = Some(setup.gpus_per_process);
        run.library.ranks = Some(ranks);
        // Some versions write 1 for `nodes` whatever their number, so only one process proves one host.
        run.library.domains = (setup.nodes > 1 || setup.processes == 1).then_some(setup.nodes);

        let has_out_of_place = records.iter().any(|record| !record.is_in_place());
        for record in records.iter().filter(|record| record.text("size") != Some("0")) {
            let row = record.row(ranks).ok_or_else(|| damaged(record.line))?;
            if !record.is_in_place() || !has_out_of_place {
                run.rows.push(row);
            } else if let Some(out_of_place) = run.rows.last_mut().filter(|last| last.size == row.size) {
                out_of_place.in_place_check = Some(row.check);
            }
        }
        runs.push(run);
    }
    Ok(runs)
}

impl Record {
    fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    /// Returns the name of the test, which the JSON and the CSV give under different names.
    fn test(&self) -> Option<&str> {
        self.text("name").or(self.text("collective"))
    }

    fn is_in_place(&self) -> bool {
        matches!(self.text("inplace"), Some("1" | "true"))
    }

    fn setup(&self) -> Option<Setup> {
        Some(Setup {
            test: self.test()?.into(),
            nodes: self.text("nodes").unwrap_or("1").parse().ok()?,
            processes: self.text("ranks").unwrap_or("1").parse().ok()?,
            gpus_per_process: self.text("gpusperrank").or(self.text("gpus"))?.parse().ok()?,
        })
    }

    fn row(&self, ranks: u32) -> Option<SizeRow> {
        let figure = |name: &str| PrintedNumber::parse(self.text(name)?);
        let mut row = SizeRow {
            line: self.line,
            size: self.text("size")?.parse().ok()?,
            count: None,
            data_type: self.text("type")?.into(),
            operator: self.text("redop").filter(|operator| !operator.is_empty()).map(String::from),
            has_root: false,
            micros: Some(figure("time")?),
            algbw: figure("algbw")?,
            busbw: figure("busbw")?,
            check: match self.text("wrong") {
                None | Some("N/A") => Check::Skipped,
                Some("0") => Check::Passed,
                Some(_) => Check::Failed,
            },
            in_place_check: None,
            algorithm_and_protocol: None,
        };
        // `size` is what one rank receives, which for a reduce-scatter or a scatter is a share of the log's size.
        if matches!(names::collective(self.test()?), Some(Collective::ReduceScatter | Collective::Scatter))
            && row.verify().is_err()
        {
            row.size = row.size.checked_mul(ranks.into())?;
        }
        Some(row)
    }
}
