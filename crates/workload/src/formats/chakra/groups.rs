//! Communicator groups, from a JSON file or from the trace itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::file::File;
use crate::keys::GROUPS;
use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;
use flitwise_base::transaction::EndpointId;

/// PyTorch's name for the group of all ranks.
const DEFAULT_GROUP: &str = "0";
/// The number of the empty name in any file's [`GroupNames`].
pub const UNNAMED: u32 = 0;

/// Some writers have "1.0" for "1".
pub fn canonical(name: &str) -> String {
    let name = name.trim();
    let whole = name.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(name, |(whole, _)| whole).parse::<u64>().map_or_else(|_| name.into(), |number| number.to_string())
}

/// Numbers the groups that the nodes of one file name.
pub struct GroupNames {
    names: Vec<String>,
    numbers: BTreeMap<String, u32>,
}

impl Default for GroupNames {
    fn default() -> Self {
        Self { names: vec![String::new()], numbers: BTreeMap::from([(String::new(), UNNAMED)]) }
    }
}

impl GroupNames {
    pub fn number(&mut self, name: &str) -> u32 {
        *self.numbers.entry(canonical(name)).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        })
    }

    pub fn name(&self, number: u32) -> &str {
        &self.names[number as usize]
    }

    fn has_any(&self) -> bool {
        self.names.len() > 1
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Members {
    All,
    Listed(Vec<u32>),
}

impl Members {
    fn contains(&self, rank: EndpointId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(ranks) => ranks.contains(&rank.into()),
        }
    }
}

/// The groups that one rank's file defines. Sibling groups may share a name, so they hold for that rank first.
#[derive(Default)]
pub struct Definitions {
    groups: BTreeMap<String, Members>,
    /// The number of ranks of the job, if the file records it.
    pub world_size: Option<u32>,
    /// The number of ranks up to the highest that it names.
    pub least_world_size: u32,
    /// Whether PyTorch cut its list of groups short.
    pub is_cut: bool,
}

impl Definitions {
    /// Reads the arguments of a `process_group:init` node, which hold a JSON array as a string. PyTorch cuts long
    /// strings, so the array is read an object at a time.
    pub fn add_list(&mut self, arguments: &str) {
        let mut rest = arguments;
        while let Some(start) = rest.find('{') {
            let mut objects = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
            let Some(Ok(object)) = objects.next() else { break };
            self.add_object(&object);
            rest = &rest[start + objects.byte_offset()..];
        }
        self.is_cut |= arguments.contains('{') && !rest.trim_start().starts_with(']');
    }

    fn add_object(&mut self, object: &Value) {
        let name = match &object["pg_name"] {
            Value::String(name) => canonical(name),
            Value::Number(number) => number.to_string(),
            _ => return,
        };
        let Ok(ranks) = serde_json::from_value::<Vec<u32>>(object["ranks"].clone()) else { return };
        // PyTorch lists no ranks for a group that has them all.
        if ranks.is_empty() {
            let size = object["group_size"].as_u64().and_then(|size| u32::try_from(size).ok());
            self.world_size = self.world_size.or(size.filter(|&size| size > 0));
            self.groups.insert(name, Members::All);
        } else {
            self.add_members(name, ranks);
        }
    }

    /// Adds the group that the record of a call describes, unless it is defined already or the record has no `ranks`.
    pub fn add_recorded(&mut self, name: &str, ranks: impl FnOnce() -> Option<Vec<u32>>) {
        let name = canonical(name);
        if self.groups.contains_key(&name) {
            return;
        }
        let Some(ranks) = ranks() else { return };
        if name == DEFAULT_GROUP && ranks.iter().copied().eq(0..ranks.len() as u32) {
            self.world_size = self.world_size.or(Some(ranks.len() as u32));
            self.groups.insert(name, Members::All);
        } else {
            self.add_members(name, ranks);
        }
    }

    fn add_members(&mut self, name: String, ranks: Vec<u32>) {
        let highest = ranks.iter().copied().max().unwrap_or(0);
        self.least_world_size = self.least_world_size.max(highest.saturating_add(1));
        self.groups.insert(name, Members::Listed(ranks));
    }
}

/// The file of groups, if there is one.
#[derive(Default)]
pub struct Groups {
    pub path: Option<PathBuf>,
    listed: BTreeMap<String, Members>,
}

impl Groups {
    /// Without a `path`, a trace that names groups takes `PREFIX.json` or `comm_group.json` from beside it.
    pub fn read(path: Option<&Path>, prefix: &Path, files: &[File], inputs: &mut Inputs) -> Result<Self, Diagnostic> {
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

    /// What a group's name means to `rank`. The file of groups is asked first, then the rank's own file, and then
    /// those of the others. The first definition that has the rank in it holds.
    pub fn definition<'a>(&'a self, name: &str, rank: EndpointId, files: &'a [File]) -> Option<&'a Members> {
        if name.is_empty() {
            return Some(&Members::All);
        }
        let own = &files[usize::from(rank) % files.len()];
        let in_files = [own].into_iter().chain(files).map(|file| &file.definitions.groups);
        let mut definitions = [&self.listed].into_iter().chain(in_files).filter_map(|groups| groups.get(name));
        let first = definitions.clone().next();
        let default = (name == DEFAULT_GROUP).then_some(&Members::All);
        definitions.find(|members| members.contains(rank)).or(first).or(default)
    }

    /// The refusal of a group that nothing defines. `user` is the node that names it, in `file`.
    pub fn undefined(&self, name: &str, user: &str, file: &File) -> Diagnostic {
        let mut cause = format!("{user} names group {name}, which {} does not define", self.source(name, true));
        if file.definitions.is_cut {
            cause += "; PyTorch cut the trace's own list of groups short";
        }
        GROUPS.error(cause, r#"give the path of a JSON file of groups, such as {"1": [0, 1], "2": [2, 3]}"#)
    }

    /// Sorts the `listed` members of a group, and checks them against the trace's number of `ranks`.
    pub fn checked(&self, name: &str, listed: &[u32], ranks: u32, user: &str) -> Result<Vec<EndpointId>, Diagnostic> {
        let source = self.source(name, false);
        let mut members = listed.to_vec();
        members.sort_unstable();
        if let Some(absent) = members.last().filter(|&&last| last >= ranks) {
            let cause = format!("{user} names group {name} of {source}, whose rank {absent} has no file");
            let remedy = "check that no rank's file is missing, and that the groups are this trace's";
            return Err(GROUPS.error(cause, remedy));
        }
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            let cause = format!("group {name} of {source} has rank {} twice", pair[0]);
            return Err(GROUPS.error(cause, "list it once"));
        }
        Ok(members.into_iter().map(|rank| rank as EndpointId).collect())
    }

    /// Where a group is defined, or where it should be if it `is_missing`.
    fn source(&self, name: &str, is_missing: bool) -> String {
        let path = self.path.as_deref().filter(|_| is_missing || self.listed.contains_key(name));
        path.map_or("the trace".into(), file_name)
    }
}
