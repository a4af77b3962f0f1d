//! The value of one key in a scenario, and where it came from.

use std::collections::BTreeMap;

use flitwise_base::config::{Basis, Location, Value};

/// Entries by the names of their keys, as the user writes them.
pub type Entries = BTreeMap<String, Entry>;

#[derive(Clone, Debug)]
pub struct Entry {
    /// A value that the key's type has accepted.
    pub value: Value,
    pub origin: Origin,
}

/// Where a value came from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The user wrote the value at this line of a file, or in this flag.
    User(Location),
    /// The value is from the named file, which holds the JSON of an earlier run.
    SavedResult(String),
    Preset {
        name: &'static str,
        basis: Basis,
    },
    /// The named study chose the value.
    Study(&'static str),
}

impl Origin {
    /// Returns the place that a message about the value points at.
    pub fn location(&self) -> Location {
        match self {
            Self::User(location) => location.clone(),
            Self::SavedResult(file) => Location::Other(file.clone()),
            Self::Preset { name, .. } => Location::Other(format!("the preset {name}")),
            Self::Study(study) => Location::Other(format!("set by {study}")),
        }
    }

    pub fn basis(&self) -> Basis {
        match self {
            Self::User(_) | Self::SavedResult(_) => Basis::Yours,
            Self::Preset { basis, .. } => *basis,
            Self::Study(_) => Basis::Chosen,
        }
    }

    /// Returns the few words that `flitwise show` prints after the value's basis.
    pub fn label(&self) -> String {
        match self {
            Self::User(Location::Line(excerpt)) => format!("{}:{}", excerpt.file, excerpt.line),
            Self::User(_) => "--set".into(),
            Self::SavedResult(file) => file.clone(),
            Self::Preset { name, .. } => format!("preset {name}"),
            Self::Study(study) => (*study).into(),
        }
    }

    /// Returns whether the user asked for the value, and so should be told if it has no effect.
    pub fn is_user(&self) -> bool {
        matches!(self, Self::User(_) | Self::SavedResult(_))
    }
}
