//! Finds the files of a trace by their names, such as `llama.3.et`, `job_3.et` or `rank3.et.gz`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;
use flitwise_cluster::MAX_RANKS;

use crate::keys::PATH;

const SEPARATORS: [char; 3] = ['.', '_', '-'];

/// The files of one trace.
pub struct TracePaths {
    /// What their names have in common.
    pub name: String,
    /// The ranks' files, in order from rank 0.
    pub paths: Vec<PathBuf>,
}

/// Returns the name of a trace's file without its endings, or `None` if it does not have them.
fn stem(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".gz").unwrap_or(name);
    name.strip_suffix(".et").or(name.strip_suffix(".eg"))
}

/// Splits the name of a rank's file into all that stands before the rank, and the rank.
fn split(name: &str) -> Option<(&str, u32)> {
    let stem = stem(name)?;
    let prefix = stem.trim_end_matches(|last: char| last.is_ascii_digit());
    Some((prefix, stem[prefix.len()..].parse().ok()?))
}

/// Returns whether the digits that end a name are a rank. Those of `resnet50.et` are not, unless `resnet0.et` is among
/// the `names`.
fn has_rank(name: &str, names: &[String]) -> bool {
    split(name).is_some_and(|(prefix, _)| {
        prefix.is_empty() || prefix.ends_with(SEPARATORS) || names.iter().any(|other| split(other) == Some((prefix, 0)))
    })
}

fn without_separator(prefix: &str) -> &str {
    prefix.strip_suffix(SEPARATORS).unwrap_or(prefix)
}

/// Which files of a folder a path stands for.
#[derive(Clone)]
enum Selection {
    /// The path is the folder.
    All,
    /// The path is one rank's file, which has this prefix.
    Siblings(String),
    /// The path is a prefix, with or without the separator that follows it.
    Prefix(String),
}

impl Selection {
    /// Returns the folder that a path points into, and the files there that it selects.
    fn of(path: &Path) -> (&Path, Self) {
        if path.is_dir() {
            return (path, Self::All);
        }
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let name = file_name(path);
        match split(&name) {
            Some((prefix, _)) => (folder, Self::Siblings(prefix.into())),
            None => (folder, Self::Prefix(name)),
        }
    }

    fn includes(&self, name: &str) -> bool {
        split(name).is_some_and(|(prefix, _)| match self {
            Self::All => true,
            Self::Siblings(wanted) => wanted == prefix,
            Self::Prefix(wanted) => wanted == prefix || wanted == without_separator(prefix),
        })
    }

    /// Returns the sorted names of the selected files. A gzipped copy of a file that is there too is left out.
    fn names_in(&self, folder: &Path) -> Vec<String> {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let all: Vec<String> = entries.map(|entry| file_name(&entry.path())).collect();
        let is_copy = |name: &str| name.strip_suffix(".gz").is_some_and(|plain| folder.join(plain).exists());
        let is_selected = |name: &&String| self.includes(name) && has_rank(name, &all) && !is_copy(name);
        let mut names: Vec<String> = all.iter().filter(is_selected).cloned().collect();
        names.sort();
        names
    }
}

/// Returns whether a path is meant for a Chakra trace.
pub fn is_named_by(path: &Path) -> bool {
    let (folder, selection) = Selection::of(path);
    match selection {
        Selection::All | Selection::Siblings(_) => true,
        Selection::Prefix(_) if stem(&file_name(path)).is_some() => true,
        Selection::Prefix(_) => !path.exists() && !selection.names_in(folder).is_empty(),
    }
}

impl TracePaths {
    /// Finds the files. `path` is a folder, a prefix, or the file of any one rank.
    pub fn find(path: &Path, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let (folder, selection) = Selection::of(path);
        let names = selection.names_in(folder);
        inputs.watch(folder, move |name| selection.includes(name));

        let Some((prefix, _)) = names.first().and_then(|name| split(name)) else {
            if path.is_file() {
                let cause = format!("the name of {} does not end in a rank", path.display());
                return Err(PATH.error(cause, "rename it to PREFIX.RANK.et, with ranks that count from 0"));
            }
            let cause = format!("there is no trace at {}", path.display());
            let remedy =
                "a Chakra trace is a file PREFIX.RANK.et for each rank from 0; give their folder or their prefix";
            return Err(PATH.error(cause, remedy));
        };
        let mut by_rank = BTreeMap::new();
        for name in &names {
            let Some((_, rank)) = split(name).filter(|&(other_prefix, _)| other_prefix == prefix) else {
                let cause = format!("{} holds several traces, such as {} and {name}", folder.display(), names[0]);
                return Err(PATH.error(cause, "give the prefix of one, or one of its files"));
            };
            if let Some(other) = by_rank.insert(rank, name) {
                let cause = format!("{other} and {name} are both the file of rank {rank}");
                return Err(PATH.error(cause, "move one of them away"));
            }
        }

        let name = match without_separator(prefix) {
            "" => file_name(folder),
            name => name.into(),
        };
        if let Some((&last, last_name)) = by_rank.last_key_value() {
            if last >= MAX_RANKS {
                let ranks = u64::from(last) + 1;
                let cause = format!("{name} has {ranks} ranks, and a cluster has at most {MAX_RANKS}");
                return Err(PATH.error(cause, "use a smaller trace"));
            }
            if let Some(missing) = (0..last).find(|rank| !by_rank.contains_key(rank)) {
                let cause = format!("the file of rank {missing} is missing, although there is {last_name}");
                return Err(PATH.error(cause, "every rank from 0 needs a file"));
            }
        }
        Ok(Self { name, paths: by_rank.into_values().map(|name| folder.join(name)).collect() })
    }
}
