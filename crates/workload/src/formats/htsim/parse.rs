//! Parses a connection matrix: a header of counts, and then a line for each flow, trigger and failure.

use std::collections::BTreeSet;
use std::str::{FromStr, SplitWhitespace};

use flitwise_base::config::{Diagnostic, KeyNames, Resolver};
use flitwise_base::support::text::counted;
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_cluster::MAX_RANKS;

use super::matrix::{Flow, Matrix, Start, Trigger};
use crate::formats::text_file::TextFile;
use crate::keys::{MAX_OPERATION_BYTES, SIZE, START_UNIT, StartUnit};
use crate::workload::MAX_SENT_BYTES;

/// Returns the words of a line, without its comment.
fn words_of(line: &str) -> SplitWhitespace<'_> {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

/// Returns whether a text is meant as a matrix: one of its first lines gives the number of nodes or of connections, or
/// is a flow.
pub fn is_matrix(text: &str) -> bool {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let is_line_of_matrix = |line: &str| {
        let mut words = words_of(line);
        let first = words.next().unwrap_or_default();
        let is_header = ["Nodes", "Connections"].iter().any(|header| header.eq_ignore_ascii_case(first));
        let is_flow = first.split_once("->").is_some_and(|(source, target)| is_number(source) && is_number(target));
        is_header && words.count() <= 2 || is_flow
    };
    text.lines().filter(|line| words_of(line).next().is_some()).take(10).any(is_line_of_matrix)
}

/// htsim takes `msg` only in its connection-reuse mode, which reads `start` in microseconds.
fn default_start_unit(text: &str) -> StartUnit {
    let is_message = |line: &str| line.contains("->") && words_of(line).any(|word| word.eq_ignore_ascii_case("msg"));
    if text.lines().any(is_message) { StartUnit::Microseconds } else { StartUnit::Picoseconds }
}

pub fn read(file: TextFile, resolver: &mut Resolver) -> Result<Matrix, Diagnostic> {
    let mut parser = Parser {
        start_unit: resolver.get_or(&START_UNIT, default_start_unit(file.text))?,
        default_flow_size: resolver.peek(&SIZE),
        key_names: resolver.names().clone(),
        ..Parser::default()
    };
    for (number, line) in (1..).zip(file.text.lines()) {
        parser.parse_line(number, line).map_err(|error| file.locate(number, error))?;
    }
    parser.check_counts(file)?;
    parser.check_triggers(file)?;
    if parser.uses_default_flow_size
        && let Some(size) = parser.default_flow_size
    {
        resolver.get_within(&SIZE, size, Bytes(1)..=Bytes(MAX_OPERATION_BYTES))?;
    }

    let mut warnings = parser.describe_ignored();
    if !resolver.is_given(&START_UNIT) {
        warnings.extend(parser.doubt_about_start_unit());
    }
    let line_of = |count: Option<DeclaredCount>| count.map_or(1, |count| count.line);
    let mut matrix = Matrix { name: file.name(), ..parser.matrix };
    if matrix.nodes > MAX_RANKS {
        warnings.push(matrix.renumber("a cluster"));
        if matrix.nodes > MAX_RANKS {
            let cause = format!("{} nodes send or receive, and a cluster has at most {MAX_RANKS}", matrix.nodes);
            return Err(file.error(line_of(parser.header.nodes), cause, "use a smaller matrix"));
        }
    }
    let mut sent_bytes = vec![0; matrix.nodes as usize];
    for flow in &matrix.flows {
        sent_bytes[flow.source as usize] += flow.size;
        if sent_bytes[flow.source as usize] > MAX_SENT_BYTES {
            let cause = format!("node {} sends more than 4 PiB", flow.source);
            return Err(file.error(line_of(parser.header.connections), cause, "use a smaller matrix"));
        }
    }
    for warning in warnings {
        resolver.warn(format!("{}: {warning}", matrix.name));
    }
    Ok(matrix)
}

/// The counts that a file declares before its flows.
#[derive(Default)]
struct Header {
    nodes: Option<DeclaredCount>,
    connections: Option<DeclaredCount>,
    triggers: Option<DeclaredCount>,
    failures: Option<DeclaredCount>,
}

#[derive(Clone, Copy)]
struct DeclaredCount {
    line: usize,
    count: u32,
}

impl Header {
    /// Returns the count that a line starting with this lower-case word declares, if it is a line of the header.
    fn count_named(&mut self, word: &str) -> Option<&mut Option<DeclaredCount>> {
        match word {
            "nodes" => Some(&mut self.nodes),
            "connections" => Some(&mut self.connections),
            "triggers" => Some(&mut self.triggers),
            "failures" => Some(&mut self.failures),
            _ => None,
        }
    }
}

/// The options of one flow, as far as its line has been read.
#[derive(Default)]
struct FlowOptions {
    id: Option<u32>,
    size: Option<u64>,
    start: Option<Start>,
    send_done_trigger: Option<u32>,
    recv_done_trigger: Option<u32>,
    is_message: bool,
}

#[derive(Default)]
struct Parser {
    start_unit: StartUnit,
    /// The value of `workload.size`, which is the size of the flows that would never end in htsim.
    default_flow_size: Option<Bytes>,
    uses_default_flow_size: bool,
    key_names: KeyNames,
    header: Header,
    matrix: Matrix,
    /// The number of the line of each flow.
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

/// Reads the number that follows the option `name`.
fn number<T: FromStr>(name: &str, words: &mut SplitWhitespace) -> Result<T, Diagnostic> {
    let Some(word) = words.next() else {
        return Err(Diagnostic::new(format!("`{name}` has no number after it"), "add the number"));
    };
    let remedy = "write a number of zero or more, in digits alone";
    word.parse().map_err(|_| Diagnostic::new(format!("`{word}` cannot follow `{name}`"), remedy))
}

/// Reads the number that follows the option `name`, which must not be zero.
fn positive_number(name: &str, words: &mut SplitWhitespace) -> Result<u32, Diagnostic> {
    match number(name, words)? {
        0 => Err(Diagnostic::new(format!("`{name}` is 0"), "use a number from 1 upwards")),
        number => Ok(number),
    }
}

/// Reads a flow's size. Generators that divide a buffer write it with a fraction, which htsim drops.
fn flow_size(words: &mut SplitWhitespace) -> Result<u64, Diagnostic> {
    let written = words.clone().next().and_then(|word| word.split_once('.'));
    if let Some((whole, fraction)) = written
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
        && let Ok(size) = whole.parse()
    {
        words.next();
        return Ok(size);
    }
    number("size", words)
}

fn missing_nodes() -> Diagnostic {
    let cause = "the matrix does not give its number of nodes before its flows";
    Diagnostic::new(cause, "start it with a line like `Nodes 16`")
}

impl Parser {
    fn parse_line(&mut self, line_number: usize, line: &str) -> Result<(), Diagnostic> {
        let words = &mut words_of(line);
        let Some(first) = words.next() else { return Ok(()) };
        let keyword = first.to_ascii_lowercase();
        if let Some(declared) = self.header.count_named(&keyword) {
            let count = number(first, words)?;
            if declared.replace(DeclaredCount { line: line_number, count }).is_some() {
                return Err(Diagnostic::new(format!("`{first}` is given twice"), "remove one of the lines"));
            }
            if let Some(word) = words.next() {
                return Err(Diagnostic::new(format!("`{word}` follows the number"), "remove it"));
            }
            self.matrix.nodes = self.header.nodes.map_or(0, |nodes| nodes.count);
            return Ok(());
        }

        let is_in_header = self.flow_lines.is_empty() && self.matrix.triggers.is_empty() && self.failures == 0;
        if keyword == "trigger" {
            self.parse_trigger(words)?;
        } else if keyword == "failure" {
            self.failures += 1;
        } else if let Some((source, target)) = first.split_once("->") {
            if self.header.nodes.is_none() {
                return Err(missing_nodes());
            }
            self.flow_lines.push(line_number);
            self.parse_flow(source, target, words)?;
        } else if is_in_header && !line.contains("->") {
            self.unknown_header_lines.push(line_number);
        } else {
            let remedy = "write a flow like `0->1 start 0 size 4096`, with no spaces around the arrow";
            return Err(Diagnostic::new(
                format!("`{first}` is not the start of a flow, a trigger or a failure"),
                remedy,
            ));
        }
        Ok(())
    }

    fn parse_node(&self, word: &str) -> Result<u32, Diagnostic> {
        let nodes = self.matrix.nodes;
        match word.parse() {
            Ok(node) if node < nodes => Ok(node),
            _ => {
                let cause = format!("`{word}` is not one of the {nodes} nodes");
                Err(Diagnostic::new(cause, "number them from 0, or raise `Nodes`"))
            }
        }
    }

    fn parse_flow(&mut self, source: &str, target: &str, words: &mut SplitWhitespace) -> Result<(), Diagnostic> {
        let source = self.parse_node(source)?;
        let target = self.parse_node(target)?;
        if source == target {
            let remedy = "remove the flow: it does not cross the fabric";
            return Err(Diagnostic::new(format!("node {source} sends to itself"), remedy));
        }
        let options = self.parse_flow_options(words)?;
        let Some(start) = options.start else {
            return Err(Diagnostic::new("the flow has neither `start` nor `trigger`", "add `start 0`"));
        };
        let size = match options.size {
            None | Some(0) => self.use_default_flow_size()?,
            Some(size) if size > MAX_OPERATION_BYTES => {
                return Err(Diagnostic::new("the flow is larger than 1 TiB", "split it"));
            }
            Some(size) => size,
        };
        self.matrix.flows.push(Flow {
            source,
            target,
            size,
            start,
            send_done_trigger: options.send_done_trigger,
            recv_done_trigger: options.recv_done_trigger,
            connection: if options.is_message { options.id } else { None },
        });
        Ok(())
    }

    fn parse_flow_options(&mut self, words: &mut SplitWhitespace) -> Result<FlowOptions, Diagnostic> {
        let mut options = FlowOptions::default();
        while let Some(word) = words.next() {
            let is_repeated = match word.to_ascii_lowercase().as_str() {
                "id" => options.id.replace(positive_number(word, words)?).is_some(),
                "size" => options.size.replace(flow_size(words)?).is_some(),
                "start" => options.start.replace(Start::At(self.start_time(number(word, words)?)?)).is_some(),
                "trigger" => options.start.replace(Start::OnTrigger(positive_number(word, words)?)).is_some(),
                "send_done_trigger" => options.send_done_trigger.replace(positive_number(word, words)?).is_some(),
                "recv_done_trigger" => options.recv_done_trigger.replace(positive_number(word, words)?).is_some(),
                "prio" => {
                    number::<i64>(word, words)?;
                    self.priorities += 1;
                    false
                }
                "addon" => {
                    self.addons += 1;
                    false
                }
                "msg" => {
                    // A number may follow, which has no effect here.
                    if words.clone().next().is_some_and(|next| next.parse::<u64>().is_ok()) {
                        words.next();
                    }
                    std::mem::replace(&mut options.is_message, true)
                }
                _ => {
                    let remedy = "the options are id, size, start, trigger, send_done_trigger, recv_done_trigger, \
                                  prio, msg and addon";
                    return Err(Diagnostic::new(format!("`{word}` is not an option of a flow"), remedy));
                }
            };
            if is_repeated {
                let remedy = "give it once, and only one of `start` and `trigger`";
                return Err(Diagnostic::new(format!("`{word}` repeats or contradicts an earlier option"), remedy));
            }
        }
        Ok(options)
    }

    fn use_default_flow_size(&mut self) -> Result<u64, Diagnostic> {
        let Some(size) = self.default_flow_size else {
            let key = self.key_names.of(&SIZE);
            let remedy = format!("set `{key}`, which gives a size to every such flow, as in `--set {key}=16MiB`");
            return Err(Diagnostic::new("a flow without a size never ends, and a run has no time limit", remedy));
        };
        self.uses_default_flow_size = true;
        Ok(size.0)
    }

    /// Converts the value of a flow's `start` to a time.
    fn start_time(&mut self, start: f64) -> Result<Time, Diagnostic> {
        let picos = if self.start_unit == StartUnit::Microseconds { start * 1e6 } else { start };
        if !(0.0..=1e15).contains(&picos) {
            let remedy = format!("check it, and `{}`", self.key_names.of(&START_UNIT));
            return Err(Diagnostic::new(format!("`start {start}` is not between 0 and 1000 s"), remedy));
        }
        self.latest_start = self.latest_start.max(start);
        self.has_fractional_start |= start.fract() != 0.0;
        Ok(Time::ZERO + Picos(picos.round() as u64))
    }

    fn parse_trigger(&mut self, words: &mut SplitWhitespace) -> Result<(), Diagnostic> {
        let remedy = "write `trigger id 1 oneshot`, `trigger id 1 multishot` or `trigger id 1 barrier count 4`";
        let mut id = None;
        let mut kind = None;
        let mut count = None;
        while let Some(word) = words.next() {
            match word.to_ascii_lowercase().as_str() {
                "id" if id.is_none() => id = Some(positive_number(word, words)?),
                "count" if count.is_none() => count = Some(positive_number(word, words)?),
                "oneshot" | "multishot" | "barrier" if kind.is_none() => kind = Some(word.to_ascii_lowercase()),
                _ => return Err(Diagnostic::new(format!("`{word}` does not belong in this trigger"), remedy)),
            }
        }
        let incomplete = || Diagnostic::new("a trigger needs an id and a kind, and only a barrier has a count", remedy);
        let id = id.ok_or_else(incomplete)?;
        let trigger = match (kind.as_deref(), count) {
            (Some("oneshot"), None) => Trigger::Oneshot,
            (Some("multishot"), None) => Trigger::Multishot,
            (Some("barrier"), Some(count)) => Trigger::Barrier(count),
            _ => return Err(incomplete()),
        };
        if self.matrix.triggers.insert(id, trigger).is_some() {
            return Err(Diagnostic::new(format!("trigger {id} is defined twice"), "give one of them another id"));
        }
        Ok(())
    }

    /// Checks that the file has as many lines of each kind as its header declares.
    fn check_counts(&self, file: TextFile) -> Result<(), Diagnostic> {
        let Matrix { flows, triggers, .. } = &self.matrix;
        let Some(nodes) = self.header.nodes else { return Err(file.locate(1, missing_nodes())) };
        if self.header.connections.is_none() || flows.is_empty() {
            return Err(file.error(nodes.line, "the matrix has no `Connections` line, or no flows", "add them"));
        }
        let check = |name: &str, declared: Option<DeclaredCount>, found: usize| {
            let DeclaredCount { line, count } = declared.unwrap_or(DeclaredCount { line: nodes.line, count: 0 });
            if count as usize == found {
                return Ok(());
            }
            let cause = format!("the header declares {count} {}, but the file has {found}", name.to_lowercase());
            Err(file.error(line, cause, format!("write `{name} {found}`, or restore the missing lines")))
        };
        check("Connections", self.header.connections, flows.len())?;
        check("Triggers", self.header.triggers, triggers.len())?;
        check("Failures", self.header.failures, self.failures)
    }

    /// Checks that every trigger that a flow names is defined, and that no oneshot trigger is activated twice.
    fn check_triggers(&self, file: TextFile) -> Result<(), Diagnostic> {
        let Matrix { flows, triggers, .. } = &self.matrix;
        let mut activated_oneshots = BTreeSet::new();
        for (flow, &line) in flows.iter().zip(&self.flow_lines) {
            let awaited = if let Start::OnTrigger(id) = flow.start { Some(id) } else { None };
            let activated = [flow.send_done_trigger, flow.recv_done_trigger].into_iter().flatten();
            if let Some(id) = awaited.into_iter().chain(activated.clone()).find(|id| !triggers.contains_key(id)) {
                let remedy = format!("add a line like `trigger id {id} oneshot`");
                return Err(file.error(line, format!("trigger {id} is not defined"), remedy));
            }
            for id in activated {
                if triggers[&id] == Trigger::Oneshot && !activated_oneshots.insert(id) {
                    let cause = format!("oneshot trigger {id} is activated a second time");
                    return Err(file.error(line, cause, "make it a multishot or a barrier"));
                }
            }
        }
        Ok(())
    }

    /// Describes each kind of thing in the file that has no effect.
    fn describe_ignored(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(first) = self.unknown_header_lines.first() {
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

    /// Returns a warning if the start times look as if they were written in the other unit.
    fn doubt_about_start_unit(&self) -> Option<String> {
        let latest = self.latest_start;
        let key = self.key_names.of(&START_UNIT);
        match self.start_unit {
            StartUnit::Picoseconds if latest > 0.0 && (latest < 1000.0 || self.has_fractional_start) => Some(format!(
                "`start` is read as picoseconds, and the latest is {latest}; if microseconds are meant, set \
                 `{key} = \"us\"`"
            )),
            StartUnit::Microseconds if latest >= 1e6 => Some(format!(
                "`start` is read as microseconds, since the file has `msg`, and the latest is {latest}; if picoseconds \
                 are meant, set `{key} = \"ps\"`"
            )),
            _ => None,
        }
    }
}
