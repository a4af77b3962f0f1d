//! The communicator groups that one rank's file names and defines.

use std::collections::BTreeMap;

use flitwise_cluster::Rank;
use serde_json::Value;

/// PyTorch's name for the group of all ranks.
pub const DEFAULT_GROUP: &str = "0";
/// The number of the empty name in any file's [`GroupNames`].
pub const UNNAMED: u32 = 0;

/// Returns the one spelling of a group's name. Some writers have "1.0" for "1".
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
    /// Returns the number of a name, and gives it one if it is new.
    pub fn number(&mut self, name: &str) -> u32 {
        *self.numbers.entry(canonical(name)).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        })
    }

    pub fn name(&self, number: u32) -> &str {
        &self.names[number as usize]
    }

    /// Returns whether any node names a group.
    pub fn has_any(&self) -> bool {
        self.names.len() > 1
    }
}

/// The ranks of a group.
#[derive(Clone, PartialEq, Eq)]
pub enum Members {
    All,
    Listed(Vec<u32>),
}

impl Members {
    pub fn contains(&self, rank: Rank) -> bool {
        match self {
            Self::All => true,
            Self::Listed(ranks) => ranks.contains(&rank),
        }
    }
}

/// The groups that one rank's file defines. Sibling groups may share a name, so they hold for that rank first.
#[derive(Default)]
pub struct Definitions {
    pub groups: BTreeMap<String, Members>,
    /// The number of ranks of the job, if the file records it.
    pub world_size: Option<u32>,
    /// The number of ranks up to the highest that the file names.
    pub min_world_size: u32,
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
        self.min_world_size = self.min_world_size.max(highest.saturating_add(1));
        self.groups.insert(name, Members::Listed(ranks));
    }
}
