//! The commands that a log shows between runs, as a terminal or `set -x` does.

use std::collections::{BTreeMap, BTreeSet};

use crate::study::validation::library::{Variable, other_kernels};
use crate::study::validation::names;
use crate::study::validation::run::TestRun;

/// Words that come before an assignment in a command. After any other plain word, the text is a sentence.
const BEFORE_ASSIGNMENT: [&str; 5] = ["export", "env", "sudo", "time", "setenv"];
/// MPICH's options that take a variable's name and its value as two words.
const SPACED_OPTIONS: [&str; 2] = ["-genv", "-env"];
/// What scripts print as the value of a variable that they have not set.
const UNSET: [&str; 6] = ["", "unset", "default", "auto", "none", "not"];

/// What the commands so far mean for the next run.
#[derive(Default)]
pub struct Shell {
    /// Variables that hold for every later run.
    exported: BTreeMap<String, Variable>,
    /// Variables that were set for the next command alone.
    for_next_run: BTreeMap<String, Variable>,
    /// The programs of nccl-tests that were mentioned since the last run.
    programs: BTreeSet<String>,
    /// The words after the last of those programs.
    arguments: Vec<String>,
    program_line: Option<usize>,
}

impl Shell {
    /// Reads a line that is neither the test's nor NCCL's.
    pub fn read(&mut self, line: usize, words: &[&str]) {
        let program = words.iter().position(|word| is_program(word));
        // A line that starts with `#` is a comment, unless that is the prompt before a command.
        if program.is_none() && words.first().is_some_and(|word| word.starts_with('#')) {
            return;
        }
        if let Some(assignment) = spaced_assignment(words) {
            return self.read(line, &[&assignment]);
        }
        if let Some(index) = program {
            self.programs.insert(file_name(words[index]).into());
            self.arguments = words[index + 1..].iter().map(|&word| word.into()).collect();
            self.program_line = Some(line);
        }
        if let Some(index) = words.iter().position(|&word| word == "unset") {
            for name in &words[index + 1..] {
                self.exported.remove(name.trim_end_matches(';'));
            }
        }
        let is_continued = words.last().is_some_and(|word| word.ends_with('\\'));
        let is_lasting = words.contains(&"export") || program.is_none() && !is_continued;
        for (index, word) in words.iter().enumerate() {
            let previous = if index == 0 { "" } else { words[index - 1] };
            let is_plain_word = !previous.is_empty() && previous.chars().all(char::is_alphabetic);
            if is_plain_word && !word.starts_with('-') && !BEFORE_ASSIGNMENT.contains(&previous) {
                continue;
            }
            let variables = if is_lasting { &mut self.exported } else { &mut self.for_next_run };
            let mut found = assignments(word);
            if SPACED_OPTIONS.contains(&previous)
                && word.starts_with("NCCL_")
                && found.is_empty()
                && let Some(value) = words.get(index + 1)
            {
                found.push((word, value.trim_matches(['"', '\''])));
            }
            for (name, value) in found {
                if UNSET.contains(&value.to_lowercase().as_str()) || value.starts_with(['(', '<']) {
                    variables.remove(name);
                } else {
                    variables.insert(name.into(), Variable { value: value.into(), line: Some(line) });
                }
            }
        }
    }

    /// Gives a run that is starting what the commands before it say.
    pub fn start(&mut self, run: &mut TestRun) {
        run.library.variables.extend(self.exported.clone());
        run.library.variables.append(&mut self.for_next_run);
        run.library.set_aside_unexpanded_variables();
        let mut programs = std::mem::take(&mut self.programs);
        // Several programs are a build's output or a loop, which do not tell what runs next.
        if programs.len() == 1 {
            run.command = programs.pop_first();
            read_arguments(&self.arguments, self.program_line, run);
        }
    }
}

/// Takes from a test's arguments the options that its output does not show.
pub fn read_arguments(arguments: &[String], line: Option<usize>, run: &mut TestRun) {
    let value = |short: &str, long: &str| {
        arguments.iter().enumerate().rev().find_map(|(index, argument)| {
            let attached = argument.strip_prefix(long).or(argument.strip_prefix(short))?.trim_start_matches('=');
            let text = if attached.is_empty() { arguments.get(index + 1)? } else { attached };
            text.parse::<u32>().ok()
        })
    };
    match value("-R", "--local_register") {
        Some(1) => run.flags.registers_buffers = true,
        Some(2) => run.refusal = Some(other_kernels(line, "symmetric-memory kernels", "-R 2")),
        _ => {}
    }
    if value("-D", "--device_implementation") > Some(0) {
        run.refusal = Some(other_kernels(line, "the test's own kernels", "-D"));
    }
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word).trim_matches(|c: char| !c.is_alphanumeric())
}

/// Returns whether a word names a program of nccl-tests, and not a log or an object file that is called after one.
fn is_program(word: &str) -> bool {
    let name = file_name(word);
    let is_test = || names::collective(name).is_some() || names::other_test_in(name).is_some();
    word.contains("_perf") && !name.contains('.') && is_test()
}

/// Rewrites a line such as `NCCL_ALGO: Ring` or `NCCL_ALGO = Ring`, as scripts echo their settings, in the shell's
/// form.
fn spaced_assignment(words: &[&str]) -> Option<String> {
    let (name, value) = match *words {
        [name, value] => (name.strip_suffix(':')?, value),
        [name, ":" | "=", value] => (name, value),
        _ => return None,
    };
    name.starts_with("NCCL_").then(|| format!("{name}={value}"))
}

/// Returns the assignments to NCCL's variables in one word, such as `--export=ALL,NCCL_ALGO=Ring,NCCL_PROTO=LL`.
fn assignments(word: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    for (start, _) in word.match_indices("NCCL_") {
        let is_within_name = word[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
        if !is_within_name && let Some((name, value)) = word[start..].split_once('=') {
            // A further assignment follows the last comma before its `=`.
            let next = value.split_once('=').and_then(|(before, _)| before.rfind(','));
            let value = &value[..next.unwrap_or(value.len())];
            found.push((name, value.trim_matches(['"', '\'', ';', ',', '\\'])));
        }
    }
    found
}
