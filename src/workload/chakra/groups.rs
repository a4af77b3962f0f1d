//! Communicator groups, from a JSON file or from the trace itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::file::File;
use crate::support::{Inputs, Invalid};
use crate::transaction::Id;
use crate::workload::trace::file_name;

const KEY: &str = "workload.groups";

pub struct Groups {
    pub path: Option<PathBuf>,
    /// `None` is every rank.
    ranks: BTreeMap<String, Option<Vec<u32>>>,
}

#[derive(Deserialize)]
struct Definition {
    pg_name: String,
    ranks: Vec<u32>,
}

/// Some writers have "1.0" for "1".
pub fn canonical(name: &str) -> String {
    let name = name.trim();
    let whole = name.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(name, |(whole, _)| whole).parse::<u64>().map_or_else(|_| name.into(), |number| number.to_string())
}

impl Groups {
    /// Without a `path`, a trace that names groups takes `PREFIX.json` or `comm_group.json` from beside it.
    pub fn read(path: Option<&Path>, prefix: &Path, files: &[File], inputs: &mut Inputs) -> Result<Self, Invalid> {
        let mut ranks = BTreeMap::new();
        for (file, json) in files.iter().flat_map(|file| file.definitions.iter().map(move |json| (file, json))) {
            let definitions: Vec<Definition> = serde_json::from_str(json).map_err(|error| {
                let cause = format!("{}: its `process_group:init` node cannot be read: {error}", file.name);
                Invalid::new("workload.path", cause, "check that the file is a whole Chakra trace")
            })?;
            let entry =
                |Definition { pg_name, ranks }| (canonical(&pg_name), Some(ranks).filter(|ranks| !ranks.is_empty()));
            ranks.extend(definitions.into_iter().map(entry));
        }
        let names_groups = files.iter().flat_map(|file| &file.groups).any(|name| !name.is_empty());
        let beside = [prefix.with_added_extension("json"), prefix.with_file_name("comm_group.json")];
        if path.is_none() && names_groups {
            for candidate in &beside {
                inputs.watch_file(candidate);
            }
        }
        let path = path.map(Path::to_owned).or(beside.into_iter().find(|path| names_groups && path.is_file()));
        if let Some(path) = &path {
            let unreadable = |error: String| {
                let remedy = r#"a file of groups is like {"1": [0, 1], "2": [2, 3]}"#;
                Invalid::new(KEY, format!("cannot read {}: {error}", path.display()), remedy)
            };
            let text = inputs.read_text(path).map_err(|error| unreadable(error.to_string()))?;
            let listed: BTreeMap<String, Vec<u32>> =
                serde_json::from_str(&text).map_err(|error| unreadable(error.to_string()))?;
            let mut names = BTreeMap::new();
            for (name, members) in listed {
                if let Some(other) = names.insert(canonical(&name), name.clone()) {
                    return Err(unreadable(format!("{other:?} and {name:?} name the same group")));
                }
                ranks.insert(canonical(&name), Some(members));
            }
        }
        Ok(Self { path, ranks })
    }

    pub fn defines(&self, name: &str) -> bool {
        self.ranks.contains_key(name)
    }

    /// In ascending order. The trace has `ranks`, and `user` names the node that asks.
    pub fn members(&self, name: &str, ranks: u32, user: impl Fn() -> String) -> Result<Vec<Id>, Invalid> {
        let source = self.path.as_deref().map_or("the trace".into(), file_name);
        let Some(listed) = self.ranks.get(name) else {
            let cause = format!("{} names group {name}, which {source} does not define", user());
            return Err(Invalid::new(KEY, cause, "give the path of the trace's JSON file of groups"));
        };
        let mut members = listed.clone().unwrap_or_else(|| (0..ranks).collect());
        members.sort_unstable();
        if let Some(absent) = members.last().filter(|&&last| last >= ranks) {
            let cause = format!("{} names group {name} of {source}, whose rank {absent} has no file", user());
            return Err(Invalid::new(
                KEY,
                cause,
                "check that no rank's file is missing, and that the groups are this trace's",
            ));
        }
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Invalid::new(
                KEY,
                format!("group {name} of {source} has rank {} twice", pair[0]),
                "list it once",
            ));
        }
        Ok(members.into_iter().map(|rank| rank as Id).collect())
    }
}
