//! The lines of a SimAI workload: a header, the number of rows, and a row for each layer.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::text::{bare_name, counted, list};
use flitwise_base::units::Picos;
use flitwise_cluster::MAX_RANKS;

use super::iteration::{Header, Iteration, Parallelism, Row, RowCollective, Scope, Work};
use crate::collective_kind::Collective;
use crate::formats::text_file::TextFile;
use crate::keys::DIMENSIONS;

const COLUMNS: usize = 12;

/// The header keys that SimAI added to ASTRA-sim's format.
const SIMAI_KEYS: [&str; 8] = ["all_gpus", "ep", "expert_parallel_npu_group", "pp", "vpp", "ga", "pp_comm", "mode"];

const PARALLELISMS: [(&str, Parallelism); 11] = [
    ("HYBRID_TRANSFORMER_FWD_IN_BCKWD", Parallelism::TransformerWithRecomputation),
    ("HYBRID_TRANSFORMER", Parallelism::Transformer),
    ("MICRO", Parallelism::Micro),
    ("DATA", Parallelism::Data),
    ("MODEL", Parallelism::Model),
    ("DISTRIBUTED_INFERENCE", Parallelism::Inference),
    ("HYBRID_DATA_MODEL", Parallelism::DataModel),
    ("HYBRID_MODEL_DATA", Parallelism::ModelData),
    ("HYBRID_DLRM", Parallelism::Dlrm),
    ("HYBRID_DLRM_ENHANCED", Parallelism::DlrmEnhanced),
    ("HYBRID_CUSTOMIZED", Parallelism::Customized),
];

impl Parallelism {
    fn parse(word: &str) -> Result<Self, Diagnostic> {
        match PARALLELISMS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
            Some(&(_, parallelism)) => Ok(parallelism),
            None => Err(Diagnostic::new(
                format!("`{word}` is not a parallelism of SimAI or ASTRA-sim"),
                format!("the choices are {}", list(PARALLELISMS.map(|(name, _)| name))),
            )),
        }
    }

    pub(super) fn name(self) -> &'static str {
        PARALLELISMS.iter().find(|&&(_, parallelism)| parallelism == self).map_or("", |(name, _)| name)
    }
}

/// Cuts off the comment of a line, which starts at a word that starts with `#`.
fn without_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    let start = line.match_indices('#').map(|(at, _)| at).find(starts_word);
    &line[..start.unwrap_or(line.len())]
}

/// Lists the lines that are not blank, each with its number and without its comment.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(without_comment)).filter(|(_, line)| !line.trim().is_empty())
}

/// Returns whether a text is meant as a workload: it starts with a parallelism, or one of its first lines is a row.
pub fn is_workload(text: &str) -> bool {
    let first_lines: Vec<Vec<&str>> = lines(text).take(3).map(|(_, line)| line.split_whitespace().collect()).collect();
    let is_row = |words: &Vec<&str>| words.len() >= COLUMNS && collective(words[3], Scope::Model).is_ok();
    match &first_lines[..] {
        [] => false,
        // A table whose first column is `model` or `data` is not a workload.
        [header, second, ..] if second[0].parse::<f64>().is_err() && !header[0].contains('_') => {
            first_lines.iter().any(is_row)
        }
        [header, ..] => Parallelism::parse(header[0]).is_ok() || first_lines.iter().any(is_row),
    }
}

/// Parses a whole number. Some generators write whole numbers as `8388608.0`.
fn number(word: &str, what: &str) -> Result<u64, Diagnostic> {
    if let Ok(whole) = word.parse() {
        return Ok(whole);
    }
    match word.parse::<f64>() {
        Ok(value) if (0.0..1e18).contains(&value) => Ok(value.round() as u64),
        _ if word.is_empty() => Err(Diagnostic::new(format!("{what} has no value"), "give a number of zero or more")),
        _ => Err(Diagnostic::new(format!("{what} cannot be `{word}`"), "give a number of zero or more")),
    }
}

pub fn read(file: TextFile, resolver: &mut Resolver) -> Result<Iteration, Diagnostic> {
    let mut lines = lines(file.text);
    let (header_line, header) = lines.next().unwrap_or((1, ""));
    let keys = HeaderKeys::parse(header).map_err(|error| file.locate(header_line, error))?;
    let (count_line, count) = lines.next().unwrap_or((header_line + 1, ""));
    let declared_rows = number(count.trim(), "the number of rows").map_err(|error| file.locate(count_line, error))?;

    let mut rows = Vec::new();
    for (line_number, line) in lines.by_ref().take(declared_rows as usize) {
        rows.push(keys.row(line).map_err(|error| file.locate(line_number, error))?);
    }
    let surplus_lines = lines.count();
    if rows.len() as u64 != declared_rows || rows.is_empty() {
        let cause = format!("the file declares {declared_rows} rows and has {}", rows.len() + surplus_lines);
        return Err(file.error(count_line, cause, "check that the file is complete; if it is, correct the count"));
    }

    let mut notes = Vec::new();
    if surplus_lines > 0 {
        notes.push(format!(
            "line {count_line} declares {}, so the run leaves out {} after that, as SimAI does",
            counted(declared_rows, "row"),
            counted(surplus_lines, "line")
        ));
    }
    let header = keys.into_header(rows.len(), &mut notes).map_err(|error| file.locate(header_line, error))?;
    let name = file.name();
    for note in notes {
        resolver.warn(format!("{name}: {note}"));
    }
    let needs_dimensions = rows.iter().any(|row| row.parallelism.follows_dimensions());
    let dimensions = if needs_dimensions { resolver.get_optional(&DIMENSIONS)? } else { None };
    Ok(Iteration { name, header, rows, dimensions })
}

/// The first line as it is written, before it is checked against the rows.
struct HeaderKeys<'a> {
    header: Header,
    checkpoints: BTreeSet<usize>,
    initiators: BTreeSet<usize>,
    last_bottom_row: Option<usize>,
    unknown: Vec<&'a str>,
}

/// Reads the number after a key.
fn value<'a>(key: &str, words: &mut impl Iterator<Item = &'a str>) -> Result<u64, Diagnostic> {
    number(words.next().unwrap_or_default(), &format!("`{key}:`"))
}

/// Reads a number of ranks. Generators write 0 for a kind of parallelism that is not used, which makes groups of one.
fn group_size<'a>(key: &str, words: &mut impl Iterator<Item = &'a str>) -> Result<u32, Diagnostic> {
    match value(key, words)? {
        0 if key != "all_gpus" => Ok(1),
        size if (1..=MAX_RANKS.into()).contains(&size) => Ok(size as u32),
        size => Err(Diagnostic::new(
            format!("`{key}:` is {size}, and a cluster has 1 to {MAX_RANKS} ranks"),
            "use a smaller workload",
        )),
    }
}

/// Reads a count, and then that many row numbers.
fn row_numbers<'a>(key: &str, words: &mut impl Iterator<Item = &'a str>) -> Result<BTreeSet<usize>, Diagnostic> {
    let count = value(key, words)?;
    (0..count).map(|_| value(key, words).map(|row| row as usize)).collect()
}

impl<'a> HeaderKeys<'a> {
    fn parse(line: &'a str) -> Result<Self, Diagnostic> {
        let words = &mut line.split(|c: char| c.is_whitespace() || c == ':').filter(|word| !word.is_empty());
        let parallelism = Parallelism::parse(words.next().unwrap_or_default())?;
        let is_dlrm = matches!(parallelism, Parallelism::Dlrm | Parallelism::DlrmEnhanced);
        let mut keys = Self {
            header: Header {
                parallelism,
                tensor: None,
                expert: None,
                stages: 1,
                virtual_stages: 1,
                micro_batches: 1,
                message_bytes: 0,
                ranks: None,
                is_inference: false,
                has_simai_keys: false,
                recomputations: BTreeMap::new(),
                last_bottom_row: 0,
            },
            checkpoints: BTreeSet::new(),
            initiators: BTreeSet::new(),
            last_bottom_row: None,
            unknown: Vec::new(),
        };
        while let Some(word) = words.next() {
            let key = word.to_ascii_lowercase();
            let header = &mut keys.header;
            header.has_simai_keys |= SIMAI_KEYS.contains(&key.as_str());
            match key.as_str() {
                "model_parallel_npu_group" => header.tensor = Some(group_size(word, words)?),
                "ep" | "expert_parallel_npu_group" => header.expert = Some(group_size(word, words)?),
                "pp" => header.stages = group_size(word, words)?,
                "all_gpus" => header.ranks = Some(group_size(&key, words)?),
                "mode" => header.is_inference = value(word, words)? == 1,
                "ga" => header.micro_batches = value(word, words)?.max(1) as usize,
                "vpp" => header.virtual_stages = value(word, words)?.max(1) as usize,
                "pp_comm" => header.message_bytes = value(word, words)?,
                "checkpoints" => keys.checkpoints = row_numbers(word, words)?,
                "checkpoint_initiates" => keys.initiators = row_numbers(word, words)?,
                "dlrm_last_bottom_layer" => keys.last_bottom_row = Some(value(word, words)? as usize),
                _ if is_dlrm && keys.last_bottom_row.is_none() && word.parse::<usize>().is_ok() => {
                    keys.last_bottom_row = word.parse().ok();
                }
                _ => keys.unknown.push(word),
            }
        }
        Ok(keys)
    }

    /// Checks the row numbers that the header names. `notes` receives what is ignored.
    fn into_header(self, rows: usize, notes: &mut Vec<String>) -> Result<Header, Diagnostic> {
        let mut header = self.header;
        let mut named = self.checkpoints.iter().chain(&self.initiators).chain(&self.last_bottom_row);
        if let Some(row) = named.find(|&&row| row >= rows) {
            return Err(Diagnostic::new(format!("the header names row {row} of {rows}"), "rows are counted from 0"));
        }
        if !self.unknown.is_empty() {
            notes.push(format!("`{}` in the header is ignored", self.unknown.join(" ")));
        }

        if header.parallelism == Parallelism::TransformerWithRecomputation {
            for &row in &self.initiators {
                let Some(&checkpoint) = self.checkpoints.range(..=row).next_back() else {
                    let cause = format!("row {row} starts a recomputation, and there is no checkpoint before it");
                    return Err(Diagnostic::new(cause, "list the row to recompute from in `checkpoints:`"));
                };
                header.recomputations.insert(row, checkpoint);
            }
        } else if !self.initiators.is_empty() {
            let recomputations = counted(self.initiators.len(), "recomputation");
            notes.push(format!("the run leaves out {recomputations}: only HYBRID_TRANSFORMER_FWD_IN_BCKWD recomputes"));
        }

        match header.parallelism {
            Parallelism::Dlrm | Parallelism::DlrmEnhanced => {
                header.last_bottom_row = self.last_bottom_row.ok_or_else(|| {
                    let remedy = "add its number, counted from 0, as in `HYBRID_DLRM 4`";
                    Diagnostic::new("the header does not name the last row of the bottom MLP", remedy)
                })?;
            }
            Parallelism::Data | Parallelism::Micro => {
                if let Some(tensor @ 2..) = header.tensor.take() {
                    let name = header.parallelism.name();
                    notes.push(format!("`model_parallel_NPU_group: {tensor}` is ignored: {name} has one group"));
                }
            }
            _ => {}
        }
        Ok(header)
    }

    fn row(&self, line: &str) -> Result<Row, Diagnostic> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_customized = self.header.parallelism == Parallelism::Customized;
        let columns = COLUMNS + usize::from(is_customized);
        if words.len() != columns {
            let mut remedy =
                String::from("a row has a name, -1, three times a compute time, a collective and a size, and a delay");
            if is_customized {
                remedy += "; under HYBRID_CUSTOMIZED, its parallelism follows";
            }
            return Err(Diagnostic::new(format!("the row has {} columns, not {columns}", words.len()), remedy));
        }
        let parallelism = if is_customized { Parallelism::parse(words[COLUMNS])? } else { self.header.parallelism };
        // Each pass has three columns: its compute, its collective and that collective's size.
        let forward = self.work(&words, 2, Scope::Model)?;
        let input_gradient = self.work(&words, 5, Scope::Model)?;
        let weight_gradient = self.work(&words, 8, Scope::Data)?;
        let parallelism = match parallelism {
            // Only a whole file can be a DLRM. In a single row, these names mean the groups of its MLPs.
            Parallelism::Dlrm | Parallelism::DlrmEnhanced if is_customized => Parallelism::Data,
            other => other,
        };
        let update = time(&words, COLUMNS - 1)?;
        Ok(Row { name: words[0].into(), forward, input_gradient, weight_gradient, update, parallelism })
    }

    /// Reads the three columns of one pass, which start at the column `first`.
    fn work(&self, words: &[&str], first: usize, default_scope: Scope) -> Result<Work, Diagnostic> {
        let compute = time(words, first)?;
        let named = collective(words[first + 1], default_scope)?;
        let size = column(words, first + 2)?;
        let Some((collective, scope)) = named else { return Ok(Work { compute, call: None }) };
        if size > 0 && scope.is_expert() && self.header.expert.is_none() {
            let cause = format!("{} needs the size of the expert groups", words[first + 1]);
            return Err(Diagnostic::new(cause, "add `ep:` to the header"));
        }
        Ok(Work { compute, call: Some(RowCollective { collective, scope, size }) })
    }
}

fn column(words: &[&str], index: usize) -> Result<u64, Diagnostic> {
    number(words[index], &format!("column {}", index + 1))
}

/// Reads a column of nanoseconds.
fn time(words: &[&str], index: usize) -> Result<Picos, Diagnostic> {
    column(words, index)?.checked_mul(1000).map(Picos).ok_or_else(|| {
        let cause = format!("column {} is {} ns, which is more than a rank may compute", index + 1, words[index]);
        Diagnostic::new(cause, "give times in nanoseconds, at most four hours in all")
    })
}

/// Reads a word such as `ALLTOALL_EP`. A word without a suffix has `default_scope`, and `NONE` gives `None`.
fn collective(word: &str, default_scope: Scope) -> Result<Option<(Collective, Scope)>, Diagnostic> {
    let upper = word.to_uppercase();
    let (name, scope) = if let Some(name) = upper.strip_suffix("_DP_EP") {
        (name, Scope::ExpertData)
    } else if let Some(name) = upper.strip_suffix("_EP") {
        (name, Scope::Expert)
    } else {
        (upper.as_str(), default_scope)
    };
    let collective = match bare_name(name).as_str() {
        "none" => return Ok(None),
        "allreduce" => Collective::AllReduce,
        "allgather" => Collective::AllGather,
        "reducescatter" => Collective::ReduceScatter,
        "alltoall" => Collective::AllToAll,
        "broadcast" => Collective::Broadcast,
        _ => {
            let remedy =
                "write NONE, ALLREDUCE, ALLGATHER, REDUCESCATTER, ALLTOALL or BROADCAST, perhaps with _EP or _DP_EP";
            return Err(Diagnostic::new(format!("`{word}` is not a collective"), remedy));
        }
    };
    Ok(Some((collective, scope)))
}
