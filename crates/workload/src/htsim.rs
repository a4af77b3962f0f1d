//! The reader of htsim's connection matrices (`.cm`).

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::SplitWhitespace;

use serde::{Deserialize, Serialize};

use super::trace::at_line;
use super::{Error, Settings};
use flitwise_base::support::Invalid;
use flitwise_base::support::text::{counted, file_name};
use flitwise_base::transaction::MAX_ACCELERATORS;
use flitwise_base::units::{Bytes, Picos, Time};

const MAX_FLOW_BYTES: u64 = 1 << 40;
const HEADERS: [&str; 4] = ["Nodes", "Connections", "Triggers", "Failures"];

/// htsim's programs disagree on the unit of `start`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartUnit {
    #[default]
    Ps,
    Us,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    pub nodes: u32,
    pub flows: Vec<Flow>,
    pub triggers: BTreeMap<u32, Trigger>,
    /// The unit in which `start` was read.
    pub start_unit: StartUnit,
    /// The size that `workload.size` gave to the flows that have none, if there are such flows.
    pub endless_size: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub source: u32,
    pub target: u32,
    pub size: u64,
    pub start: Start,
    pub send_done: Option<u32>,
    pub recv_done: Option<u32>,
    /// Messages with one id follow one another on a connection.
    pub connection: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    At(Time),
    On(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    /// Starts all its flows. It may be activated only once.
    Oneshot,
    /// Starts its next flow at each activation.
    Multishot,
    /// Starts all its flows at this activation.
    Barrier(u32),
}

/// What is wrong, and what to do about it.
type Problem = (String, String);

fn problem<T>(cause: impl Into<String>, remedy: impl Into<String>) -> Result<T, Problem> {
    Err((cause.into(), remedy.into()))
}

/// The words of a line, without its comment.
fn words_of(line: &str) -> SplitWhitespace<'_> {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

/// Whether a text is meant as a matrix: one of its first lines gives the number of nodes or of connections, or is a flow.
pub fn is_matrix(text: &str) -> bool {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let is_of_matrix = |line: &str| {
        let mut words = words_of(line);
        let first = words.next().unwrap_or_default();
        let is_header = HEADERS[..2].iter().any(|header| header.eq_ignore_ascii_case(first)) && words.count() <= 2;
        is_header || first.split_once("->").is_some_and(|(source, target)| is_number(source) && is_number(target))
    };
    text.lines().filter(|line| words_of(line).next().is_some()).take(10).any(is_of_matrix)
}

/// htsim takes `msg` only in its connection-reuse mode, which reads `start` in microseconds.
fn usual_start_unit(text: &str) -> StartUnit {
    let is_message = |line: &str| line.contains("->") && words_of(line).any(|word| word.eq_ignore_ascii_case("msg"));
    if text.lines().any(is_message) { StartUnit::Us } else { StartUnit::Ps }
}

pub fn parse(path: &Path, text: &str, settings: &Settings, warnings: &mut Vec<String>) -> Result<Matrix, Error> {
    let locate = |line: usize, (cause, remedy): Problem| at_line(path, text, line, cause, remedy);
    let mut reader = Reader { given_size: settings.size, ..Reader::default() };
    reader.matrix.start_unit = settings.start_unit.unwrap_or_else(|| usual_start_unit(text));
    for (number, line) in (1..).zip(text.lines()) {
        reader.line(number, line).map_err(|problem| locate(number, problem))?;
    }
    reader.check().map_err(|(line, problem)| locate(line, problem))?;
    if let Some(size) = reader.matrix.endless_size {
        Invalid::unless_within("workload.size", size, Bytes(1)..=Bytes(MAX_FLOW_BYTES))?;
    }

    let mut warn = |warning: String| warnings.push(format!("{}: {warning}", file_name(path)));
    for note in reader.ignored() {
        warn(note);
    }
    if let Some(doubt) = reader.doubt_about_start_unit().filter(|_| settings.start_unit.is_none()) {
        warn(doubt);
    }
    let mut matrix = reader.matrix;
    if matrix.nodes > MAX_ACCELERATORS {
        let declared = matrix.nodes;
        matrix.renumber();
        if matrix.nodes > MAX_ACCELERATORS {
            let cause = format!("{} nodes send or receive, and a pod has at most {MAX_ACCELERATORS}", matrix.nodes);
            return Err(locate(reader.declared[0].map_or(1, |(line, _)| line), (cause, "use a smaller matrix".into())));
        }
        warn(format!(
            "{declared} nodes are more than a pod has, so the {} in use are renumbered in order",
            matrix.nodes
        ));
    }
    let mut sent = vec![0; matrix.nodes as usize];
    for flow in &matrix.flows {
        sent[flow.source as usize] += flow.size;
        if sent[flow.source as usize] > super::MAX_SENT {
            let cause = format!("node {} sends more than 4 PiB", flow.source);
            return Err(locate(reader.declared[1].map_or(1, |(line, _)| line), (cause, "use a smaller matrix".into())));
        }
    }
    Ok(matrix)
}

impl Matrix {
    fn renumber(&mut self) {
        let used: BTreeSet<u32> = self.flows.iter().flat_map(|flow| [flow.source, flow.target]).collect();
        let numbers: BTreeMap<u32, u32> = used.into_iter().zip(0..).collect();
        for flow in &mut self.flows {
            (flow.source, flow.target) = (numbers[&flow.source], numbers[&flow.target]);
        }
        self.nodes = numbers.len() as u32;
    }
}

#[derive(Default)]
struct Reader {
    matrix: Matrix,
    /// `workload.size`, for the flows that never end.
    given_size: Option<Bytes>,
    /// For each of `HEADERS`, its line and its number.
    declared: [Option<(usize, u32)>; 4],
    flow_lines: Vec<usize>,
    /// The lines before the first flow that mean nothing. htsim skips them.
    unknown_header_lines: Vec<usize>,
    failures: usize,
    priorities: usize,
    addons: usize,
    /// The highest `start`, as it is written.
    latest_start: f64,
    has_fractional_start: bool,
}

fn value<T: std::str::FromStr>(word: &str, words: &mut SplitWhitespace) -> Result<T, Problem> {
    let found = words.next().unwrap_or_default();
    found.parse().or_else(|_| match found {
        "" => problem(format!("`{word}` has no number after it"), "add the number"),
        _ => problem(format!("`{found}` cannot follow `{word}`"), "write a number of zero or more, in digits alone"),
    })
}

fn id(word: &str, words: &mut SplitWhitespace) -> Result<u32, Problem> {
    match value(word, words)? {
        0 => problem(format!("`{word}` is 0"), "number from 1"),
        id => Ok(id),
    }
}

/// Reads a flow's size. Generators that divide a buffer write it with a fraction, which htsim drops.
fn flow_size(words: &mut SplitWhitespace) -> Result<u64, Problem> {
    let written = words.clone().next().and_then(|word| word.split_once('.'));
    if let Some((whole, fraction)) = written
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
        && let Ok(size) = whole.parse()
    {
        words.next();
        return Ok(size);
    }
    value("size", words)
}

impl Reader {
    /// Describes each kind of thing in the file that has no effect.
    fn ignored(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let [first, ..] = self.unknown_header_lines[..] {
            let lines = counted(self.unknown_header_lines.len(), "unknown line");
            notes.push(format!("the run skips {lines} of the header, as htsim does, starting at line {first}"));
        }
        if self.failures > 0 {
            notes.push(format!("{} `failure` lines are ignored: they name links of htsim's fat tree", self.failures));
        }
        if self.priorities > 0 {
            notes.push(format!("`prio` is ignored on {} flows", self.priorities));
        }
        if self.addons > 0 {
            notes.push(format!("`addon` is ignored on {}", counted(self.addons, "flow")));
        }
        notes
    }

    /// Says so if the start times look as if they were written in the other unit.
    fn doubt_about_start_unit(&self) -> Option<String> {
        let latest = self.latest_start;
        let (read, other, value) = match self.matrix.start_unit {
            StartUnit::Ps if latest > 0.0 && (latest < 1000.0 || self.has_fractional_start) => {
                ("picoseconds", "microseconds", "us")
            }
            StartUnit::Us if latest >= 1e6 => ("microseconds, since the file has `msg`", "picoseconds", "ps"),
            _ => return None,
        };
        Some(format!(
            "`start` is read as {read}, and the latest is {latest}; if {other} are meant, set `workload.start_unit = \"{value}\"`"
        ))
    }

    fn line(&mut self, number: usize, line: &str) -> Result<(), Problem> {
        let words = &mut words_of(line);
        let Some(first) = words.next() else { return Ok(()) };
        if let Some(header) = HEADERS.iter().position(|header| header.eq_ignore_ascii_case(first)) {
            if self.declared[header].replace((number, value(first, words)?)).is_some() {
                return problem(format!("`{first}` is given twice"), "remove one of the lines");
            }
            self.matrix.nodes = self.declared[0].map_or(0, |(_, nodes)| nodes);
            return words.next().map_or(Ok(()), |word| problem(format!("`{word}` follows the number"), "remove it"));
        }
        let is_in_header = self.flow_lines.is_empty() && self.matrix.triggers.is_empty() && self.failures == 0;
        match (first.to_ascii_lowercase().as_str(), first.split_once("->")) {
            ("trigger", _) => self.trigger(words),
            ("failure", _) => {
                self.failures += 1;
                Ok(())
            }
            (_, Some(_)) if self.declared[0].is_none() => lacks_nodes(),
            (_, Some(ends)) => {
                self.flow_lines.push(number);
                self.flow(ends, words)
            }
            _ if is_in_header && !line.contains("->") => {
                self.unknown_header_lines.push(number);
                Ok(())
            }
            _ => problem(
                format!("`{first}` starts no flow, trigger or failure"),
                "write a flow like `0->1 start 0 size 4096`, with no spaces around the arrow",
            ),
        }
    }

    fn flow(&mut self, (source, target): (&str, &str), words: &mut SplitWhitespace) -> Result<(), Problem> {
        let nodes = self.matrix.nodes;
        let node = |word: &str| match word.parse() {
            Ok(node) if node < nodes => Ok(node),
            _ => problem(format!("`{word}` is not one of the {nodes} nodes"), "number them from 0, or raise `Nodes`"),
        };
        let (source, target) = (node(source)?, node(target)?);
        if source == target {
            return problem(format!("node {source} sends to itself"), "remove the flow: it does not cross the fabric");
        }
        let (mut size, mut start, mut send_done, mut recv_done, mut flow_id, mut message) =
            (None, None, None, None, None, false);
        while let Some(word) = words.next() {
            let repeated = match &*word.to_ascii_lowercase() {
                "id" => flow_id.replace(id(word, words)?).is_some(),
                "size" => size.replace(flow_size(words)?).is_some(),
                "start" => start.replace(Start::At(self.start_time(value(word, words)?)?)).is_some(),
                "trigger" => start.replace(Start::On(id(word, words)?)).is_some(),
                "send_done_trigger" => send_done.replace(id(word, words)?).is_some(),
                "recv_done_trigger" => recv_done.replace(id(word, words)?).is_some(),
                "prio" => {
                    value::<i64>(word, words)?;
                    self.priorities += 1;
                    false
                }
                "addon" => {
                    self.addons += 1;
                    false
                }
                "msg" => {
                    if words.clone().next().is_some_and(|next| next.parse::<u64>().is_ok()) {
                        words.next();
                    }
                    std::mem::replace(&mut message, true)
                }
                _ => {
                    let known = "id, size, start, trigger, send_done_trigger, recv_done_trigger, prio, msg and addon";
                    return problem(format!("`{word}` is not an option of a flow"), format!("the options are {known}"));
                }
            };
            if repeated {
                return problem(
                    format!("`{word}` repeats or contradicts an earlier option"),
                    "give it once, and only one of `start` and `trigger`",
                );
            }
        }
        let Some(start) = start else { return problem("the flow has neither `start` nor `trigger`", "add `start 0`") };
        let size = match size {
            None | Some(0) => {
                let Some(size) = self.given_size else {
                    return problem(
                        "a flow of no size never ends, and a run has no time limit",
                        "set `workload.size`, which gives a size to every such flow, as in `--set workload.size=16MiB`",
                    );
                };
                self.matrix.endless_size = Some(size);
                size.0
            }
            Some(size) if size > MAX_FLOW_BYTES => return problem("the flow is larger than 1 TiB", "split it"),
            Some(size) => size,
        };
        self.matrix.flows.push(Flow {
            source,
            target,
            size,
            start,
            send_done,
            recv_done,
            connection: flow_id.filter(|_| message),
        });
        Ok(())
    }

    fn start_time(&mut self, start: f64) -> Result<Time, Problem> {
        let picos = if self.matrix.start_unit == StartUnit::Us { start * 1e6 } else { start };
        if !(0.0..=1e15).contains(&picos) {
            return problem(
                format!("`start {start}` is not between 0 and 1000 s"),
                "check it, and `workload.start_unit`",
            );
        }
        self.latest_start = self.latest_start.max(start);
        self.has_fractional_start |= start.fract() != 0.0;
        Ok(Time::ZERO + Picos(picos.round() as u64))
    }

    fn trigger(&mut self, words: &mut SplitWhitespace) -> Result<(), Problem> {
        let remedy = "write `trigger id 1 oneshot`, `trigger id 1 multishot` or `trigger id 1 barrier count 4`";
        let (mut trigger_id, mut kind, mut count) = (None, None, None);
        while let Some(word) = words.next() {
            match word.to_ascii_lowercase().as_str() {
                "id" if trigger_id.is_none() => trigger_id = Some(id(word, words)?),
                "count" if count.is_none() => count = Some(id(word, words)?),
                "oneshot" | "multishot" | "barrier" if kind.is_none() => kind = Some(word.to_ascii_lowercase()),
                _ => return problem(format!("`{word}` does not belong in this trigger"), remedy),
            }
        }
        let (id, trigger) = match (trigger_id, kind.as_deref(), count) {
            (Some(id), Some("oneshot"), None) => (id, Trigger::Oneshot),
            (Some(id), Some("multishot"), None) => (id, Trigger::Multishot),
            (Some(id), Some("barrier"), Some(count)) => (id, Trigger::Barrier(count)),
            _ => return problem("a trigger needs an id and a kind, and only a barrier has a count", remedy),
        };
        match self.matrix.triggers.insert(id, trigger) {
            Some(_) => problem(format!("trigger {id} is defined twice"), "give one of them another id"),
            None => Ok(()),
        }
    }

    /// What can be judged only when the whole file has been read. An error comes with its line.
    fn check(&self) -> Result<(), (usize, Problem)> {
        let Matrix { flows, triggers, .. } = &self.matrix;
        let [Some((nodes_line, _)), connections, ..] = self.declared else { return lacks_nodes().map_err(|p| (1, p)) };
        if connections.is_none() || flows.is_empty() {
            return problem("the matrix has no `Connections` line, or no flows", "add them")
                .map_err(|p| (nodes_line, p));
        }
        for (header, found) in [(1, flows.len()), (2, triggers.len()), (3, self.failures)] {
            let (name, (line, declared)) = (HEADERS[header], self.declared[header].unwrap_or((nodes_line, 0)));
            if declared as usize != found {
                let cause = format!("the header declares {declared} {}, but the file has {found}", name.to_lowercase());
                return Err((line, (cause, format!("write `{name} {found}`, or restore the missing lines"))));
            }
        }
        let mut activated = BTreeSet::new();
        for (flow, &line) in flows.iter().zip(&self.flow_lines) {
            let awaited = if let Start::On(id) = flow.start { Some(id) } else { None };
            if let Some(id) =
                [awaited, flow.send_done, flow.recv_done].into_iter().flatten().find(|id| !triggers.contains_key(id))
            {
                return Err((
                    line,
                    (format!("trigger {id} is not defined"), format!("add a line like `trigger id {id} oneshot`")),
                ));
            }
            for id in [flow.send_done, flow.recv_done].into_iter().flatten() {
                if triggers[&id] == Trigger::Oneshot && !activated.insert(id) {
                    let cause = format!("oneshot trigger {id} is activated a second time");
                    return Err((line, (cause, "make it a multishot or a barrier".into())));
                }
            }
        }
        Ok(())
    }
}

fn lacks_nodes() -> Result<(), Problem> {
    problem("the matrix does not give its number of nodes before its flows", "start it with a line like `Nodes 16`")
}
