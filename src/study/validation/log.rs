//! Reads the text that nccl-tests and rccl-tests print, in any version, with any number of runs in it.
//!
//! A line is recognised by its words, wherever in the line they start. That makes a launcher's prefix harmless, and
//! also the loss of the `#` before a comment.

mod layout;
mod shell;

use self::layout::{Layout, OpenRow, without_prefix};
use self::shell::Shell;
pub use self::shell::read_arguments;
use super::diagnostics::refusal;
use super::ranks::Rank;
use super::run::TestRun;

/// The words that come before the name of the algorithm in the output of `flitwise collective`, if one was forced.
pub const FORCED_ALGORITHM: &str = "Simulated with the algorithm";

/// Reads every run that a log has begun.
pub fn parse(text: &str) -> Vec<TestRun> {
    let mut reader = Reader::default();
    for (number, line) in (1..).zip(text.lines()) {
        reader.read_line(number, &without_markup(line));
    }
    reader.finish()
}

/// Removes colour codes, the bars of a Markdown table, and the tags of `mpirun --tag-output`, which can land anywhere.
/// One space is left between words.
fn without_markup(line: &str) -> String {
    let mut parts = line.split('\x1B');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        plain += part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest);
    }
    let mut untagged = String::new();
    for part in plain.split_inclusive(">:") {
        let is_tagged = part.ends_with("]<stdout>:") || part.ends_with("]<stderr>:");
        untagged += part.rsplit_once('[').filter(|_| is_tagged).map_or(part, |(before, _)| before);
        untagged += if is_tagged { " " } else { "" };
    }
    Vec::from_iter(untagged.replace('|', " ").split_whitespace()).join(" ")
}

/// Splits a line into the text before one of NCCL's messages, and the message.
fn split_message(line: &str) -> (&str, Option<&str>) {
    for marker in ["NCCL INFO ", "NCCL WARN "] {
        if let Some((before, message)) = line.split_once(marker) {
            return (before, Some(message));
        }
    }
    match line.find("NCCL version ") {
        Some(start) => (&line[..start], Some(&line[start..])),
        None => (line, None),
    }
}

/// Reads a line of the list of devices, which has had these forms:
///
/// ```text
/// Rank  0 Group  0 Pid  71 on  node device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
/// Rank  0 Pid  71 on  node device  0 [0x1b] A100-SXM4-40GB
/// Rank  0 on  node device  0 [0x1b] Tesla V100-SXM2-16GB
/// ```
fn parse_rank(words: &[&str]) -> Option<Rank> {
    let start = words.iter().position(|word| without_prefix(word) == "Rank")?;
    let words = &words[start + 1..];
    let (before, after) = words.split_at(words.iter().rposition(|&word| word == "device")?);
    let value = |key: &str| before.iter().skip_while(|&&word| word != key).nth(1).copied();
    let [_, device, rest @ ..] = after else { return None };
    let bus = rest.first().copied().filter(|word| word.starts_with('['));
    let name = &rest[usize::from(bus.is_some())..];
    // A colon belongs to the prefix of a message that was printed into this line.
    let name = Vec::from_iter(name.iter().copied().take_while(|word| !word.contains(':')));
    Some(Rank {
        number: before.first()?.parse().ok()?,
        group: value("Group").and_then(|group| group.parse().ok()),
        process: value("Pid").and_then(|process| process.parse().ok()),
        host: value("on").unwrap_or_default().into(),
        device: device.parse().ok()?,
        bus: bus.unwrap_or_default().into(),
        gpu: name.join(" "),
    })
}

/// Returns the number after a key in the line of options. rccl-tests has put a colon after each key.
fn option(words: &[&str], key: &[&str]) -> Option<u32> {
    words.windows(key.len() + 1).find_map(|window| {
        let is_key = key.iter().zip(window).all(|(key, word)| *key == word.trim_end_matches(':'));
        is_key.then(|| window[key.len()].parse().ok())?
    })
}

/// How far into its output the current run is. A line of an earlier stage starts a new run.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Name,
    Options,
    Devices,
    Table,
    /// The run has printed its summary, or no run has started yet.
    #[default]
    Ended,
}

#[derive(Default)]
struct Reader {
    /// The runs before the current one.
    earlier: Vec<TestRun>,
    run: TestRun,
    stage: Stage,
    layout: Option<Layout>,
    open_row: Option<OpenRow>,
    shell: Shell,
    /// NCCL's messages since the last run ended, with their lines. They belong to the next run, if there is one.
    early_messages: Vec<(usize, String)>,
}

impl Reader {
    fn read_line(&mut self, number: usize, line: &str) {
        let (text, message) = split_message(line);
        let text = if message.is_some() { self.without_message_prefix(text) } else { text };
        let words = Vec::from_iter(text.split_whitespace());
        if !self.read_test_output(number, text, &words) && message.is_none() {
            self.shell.read(number, &words);
        }
        let Some(message) = message else { return };
        if self.stage == Stage::Ended {
            self.early_messages.push((number, message.into()));
        } else {
            self.run.library.read_message(number, message);
        }
        // Output that is buffered can also put a row after a message.
        let words = Vec::from_iter(message.split_whitespace());
        if let Some(start) = layout::find_row(&words) {
            self.start_row(number, &words[start..]);
        }
    }

    /// Removes `host:pid:thread [device]` from the end of a text, if the host is one of the run's.
    fn without_message_prefix<'a>(&self, text: &'a str) -> &'a str {
        let before_ids = text.rsplit_once(" [").and_then(|(before, _)| before.rsplitn(3, ':').nth(2));
        // Most messages have a line to themselves, and need no search.
        let Some(before_ids) = before_ids.filter(|before| before.contains(' ')) else { return text };
        let stripped = self.run.ranks.iter().filter_map(|rank| before_ids.strip_suffix(&rank.host));
        stripped.min_by_key(|rest| rest.len()).unwrap_or(text)
    }

    /// Reads a line if the test printed it, and says whether it did.
    fn read_test_output(&mut self, number: usize, line: &str, words: &[&str]) -> bool {
        let word_after = |marker: &str| line.split_once(marker)?.1.split_whitespace().next();
        if let Some(start) = layout::find_row(words) {
            self.start_row(number, &words[start..]);
        } else if let Some(layout) = Layout::from_heading(words) {
            self.start_table(number, layout);
        } else if let Some(rank) = parse_rank(words) {
            self.enter(Stage::Devices, number);
            self.run.ranks.add(rank);
        } else if let Some(test) = word_after("Collective test starting:") {
            self.enter(Stage::Name, number);
            self.run.test = Some(test.into());
        } else if let Some(test) = word_after("Collective test concluded:") {
            self.run.test.get_or_insert_with(|| test.into());
            self.end_run();
        } else if let Some(gpus) = option(words, &["nGpus"]).filter(|_| line.contains("nThread")) {
            self.enter(Stage::Options, number);
            self.read_options(number, gpus, words);
        } else if line.contains("Blocking Enabled") {
            self.run.flags.is_blocking = true;
        } else if let Some(name) = word_after(FORCED_ALGORITHM) {
            self.run.forced_algorithm = serde_json::from_value(name.into()).ok();
        } else if line.contains("Out of bounds values") {
            self.run.passed_checks = Some(!line.contains("FAILED"));
            self.end_run();
        } else if line.contains("Avg bus bandwidth") {
            self.end_run();
        } else {
            if let Some(layout) = &self.layout
                && let Some(row) = &mut self.open_row
            {
                layout.resume(row, words);
            }
            return false;
        }
        true
    }

    fn read_options(&mut self, number: usize, gpus_per_thread: u32, words: &[&str]) {
        self.run.flags.gpus_per_thread = Some(gpus_per_thread);
        self.run.flags.aggregated_calls = option(words, &["agg", "iters"]);
        self.run.flags.graph_launches = option(words, &["graph"]);
        if let Some(ranks @ 2..) = option(words, &["nRanks"]) {
            let cause = format!("each GPU held {ranks} ranks, and the model has one on each");
            self.run.refusal = Some(refusal(Some(number), cause, "measure again with one rank for each GPU"));
        }
    }

    /// Moves to `stage`, in a new run if the current one is past it.
    fn enter(&mut self, stage: Stage, number: usize) {
        // An excerpt may put the name after the devices, and copies of the test that run at once repeat their first
        // lines.
        let is_late_name = stage == Stage::Name && self.stage < Stage::Table && self.run.test.is_none();
        let is_repeat = self.stage <= Stage::Options && self.run.ranks.is_empty();
        if stage < self.stage && !is_late_name && !is_repeat {
            self.start_run(number, TestRun::default());
        }
        self.stage = stage;
    }

    fn start_run(&mut self, number: usize, run: TestRun) {
        self.close_row();
        let finished = std::mem::replace(&mut self.run, TestRun { line: Some(number), ..run });
        // The reader starts with a run that no line belongs to.
        if finished.line.is_some() {
            self.earlier.push(finished);
        }
        self.layout = None;
        self.shell.start(&mut self.run);
        self.read_early_messages();
    }

    fn read_early_messages(&mut self) {
        for (number, message) in self.early_messages.drain(..) {
            self.run.library.read_message(number, &message);
        }
    }

    fn end_run(&mut self) {
        self.close_row();
        self.stage = Stage::Ended;
    }

    fn start_table(&mut self, number: usize, layout: Layout) {
        self.close_row();
        if self.stage == Stage::Ended || !self.run.rows.is_empty() {
            // An excerpt may have several tables after one list of devices.
            let TestRun { flags, ranks, library, .. } = &self.run;
            let mut run =
                TestRun { flags: *flags, ranks: ranks.clone(), library: library.clone(), ..TestRun::default() };
            run.library.choices.clear();
            self.start_run(number, run);
        }
        self.stage = Stage::Table;
        self.run.line = Some(number);
        self.run.columns = layout.columns;
        self.layout = Some(layout);
    }

    fn start_row(&mut self, number: usize, words: &[&str]) {
        self.close_row();
        if self.stage != Stage::Table {
            let Some(layout) = Layout::from_row(words) else { return };
            self.start_table(number, layout);
        }
        self.open_row = self.layout.as_ref().and_then(|layout| layout.open(number, words));
    }

    fn close_row(&mut self) {
        let Some(row) = self.open_row.take() else { return };
        let Some(layout) = &self.layout else { return };
        if row.size == 0 {
            return;
        }
        let line = row.line;
        match layout.close(row) {
            Ok(Some(row)) => self.run.rows.push(row),
            Ok(None) => self.run.cut_rows.push(Some(line)),
            Err(diagnostic) => {
                self.run.refusal.get_or_insert(diagnostic);
            }
        }
    }

    fn finish(mut self) -> Vec<TestRun> {
        self.close_row();
        self.read_early_messages();
        if self.run.line.is_some() {
            self.earlier.push(self.run);
        }
        self.earlier
    }
}
