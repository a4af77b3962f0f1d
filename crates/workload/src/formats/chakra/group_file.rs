//! The JSON file of communicator groups, and the search for a group's definition in it and in the ranks' files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;
use flitwise_cluster::Rank;

use super::file::RankFile;
use super::groups::{DEFAULT_GROUP, Members, canonical};
use crate::keys::GROUPS;

/// The contents of the JSON file of groups. It is empty if the trace has no such file.
#[derive(Default)]
pub struct GroupFile {
    pub path: Option<PathBuf>,
    listed: BTreeMap<String, Members>,
}

impl GroupFile {
    /// Reads the file at `path`. Without one, a trace that names groups takes `PREFIX.json` or `comm_group.json` from
    /// beside it.
    pub fn read(
        path: Option<&Path>,
        prefix: &Path,
        files: &[RankFile],
        inputs: &mut Inputs,
    ) -> Result<Self, Diagnostic> {
        let mut path = path.map(Path::to_owned);
        if path.is_none() && files.iter().any(|file| file.groups.has_any()) {
            let candidates = [prefix.with_added_extension("json"), prefix.with_file_name("comm_group.json")];
            for candidate in &candidates {
                inputs.watch_file(candidate);
            }
            path = candidates.into_iter().find(|candidate| candidate.is_file());
        }
        let Some(path) = path else { return Ok(Self::default()) };

        let unreadable = |error: String| {
            let remedy = r#"a file of groups is like {"1": [0, 1], "2": [2, 3]}"#;
            GROUPS.error(format!("cannot read {}: {error}", path.display()), remedy)
        };
        let text = inputs.read_text(&path).map_err(|error| unreadable(error.to_string()))?;
        let written: BTreeMap<String, Vec<u32>> =
            serde_json::from_str(&text).map_err(|error| unreadable(error.to_string()))?;
        let mut spellings = BTreeMap::new();
        let mut listed = BTreeMap::new();
        for (name, ranks) in written {
            if let Some(other) = spellings.insert(canonical(&name), name.clone()) {
                return Err(unreadable(format!("{other:?} and {name:?} name the same group")));
            }
            listed.insert(canonical(&name), Members::Listed(ranks));
        }
        Ok(Self { path: Some(path), listed })
    }

    /// Returns what a group's name means to `rank`. The file of groups is asked first, then the rank's own file, and
    /// then those of the others. The first definition that has the rank in it holds.
    pub fn definition<'a>(&'a self, name: &str, rank: Rank, files: &'a [RankFile]) -> Option<&'a Members> {
        if name.is_empty() {
            return Some(&Members::All);
        }
        let rank_file = &files[rank as usize % files.len()];
        let in_files = [rank_file].into_iter().chain(files).map(|file| &file.definitions.groups);
        let mut definitions = [&self.listed].into_iter().chain(in_files).filter_map(|groups| groups.get(name));
        let first = definitions.clone().next();
        let default = (name == DEFAULT_GROUP).then_some(&Members::All);
        definitions.find(|members| members.contains(rank)).or(first).or(default)
    }

    /// Refuses a group that nothing defines. `node_name` is the node in `file` that names the group.
    pub fn undefined(&self, name: &str, node_name: &str, file: &RankFile) -> Diagnostic {
        let mut cause = format!("{node_name} names group {name}, which {} does not define", self.source(name, true));
        if file.definitions.is_cut {
            cause += "; PyTorch cut the trace's own list of groups short";
        }
        GROUPS.error(cause, r#"give the path of a JSON file of groups, such as {"1": [0, 1], "2": [2, 3]}"#)
    }

    /// Sorts the `listed` members of a group, and checks them against the trace's number of `ranks`.
    pub fn checked(&self, name: &str, listed: &[u32], ranks: u32, node_name: &str) -> Result<Vec<Rank>, Diagnostic> {
        let source = self.source(name, false);
        let mut members = listed.to_vec();
        members.sort_unstable();
        if let Some(absent) = members.last().filter(|&&last| last >= ranks) {
            let cause = format!("{node_name} names group {name} of {source}, whose rank {absent} has no file");
            let remedy = "check that no rank's file is missing, and that the groups are this trace's";
            return Err(GROUPS.error(cause, remedy));
        }
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            let cause = format!("group {name} of {source} has rank {} twice", pair[0]);
            return Err(GROUPS.error(cause, "list it once"));
        }
        Ok(members.into_iter().collect())
    }

    /// Names the place where a group is defined, or where it should be if it `is_missing`.
    fn source(&self, name: &str, is_missing: bool) -> String {
        let path = self.path.as_deref().filter(|_| is_missing || self.listed.contains_key(name));
        path.map_or("the trace".into(), file_name)
    }
}
