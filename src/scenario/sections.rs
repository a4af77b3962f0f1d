//! The parts of a scenario that repeat other keys under a name or a number: variants, vendors, the workloads of a mix,
//! and faults.

use flitwise_base::config::{KeyNames, Value};

pub const VARIANT: &str = "variant";
pub const VENDOR: &str = "vendor";
pub const MIX: &str = "mix";
pub const FAULT: &str = "fault";
pub const WORKLOAD: &str = "workload";

/// The part of a scenario that a key is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section<'a> {
    /// The key is written just as it is declared.
    Main,
    /// `[variant.NAME]` defines a fabric, with a `base` and any keys of that fabric's hardware.
    Variant(&'a str),
    /// `[vendor.NAME]` gives some accelerators their own values of some keys.
    Vendor(&'a str),
    /// `[mix.NAME]` is one of several workloads that run together. It takes the keys of `[workload]`.
    Mix(&'a str),
    /// `[[fault]]` is a list, and its keys are numbered from 1: `fault.2.at` belongs to the second fault.
    Fault(usize),
}

impl<'a> Section<'a> {
    /// Splits a key as the user writes it into its section and the rest, which is empty for the section's own table.
    pub fn split(key: &'a str) -> (Self, &'a str) {
        let Some((table, rest)) = key.split_once('.') else { return (Self::Main, key) };
        let (name, inner) = rest.split_once('.').unwrap_or((rest, ""));
        let is_number = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
        match table {
            VARIANT => (Self::Variant(name), inner),
            VENDOR => (Self::Vendor(name), inner),
            MIX => (Self::Mix(name), inner),
            FAULT if is_number => (Self::Fault(name.parse().unwrap_or(usize::MAX)), inner),
            _ => (Self::Main, key),
        }
    }

    pub fn of(key: &'a str) -> Self {
        Self::split(key).0
    }

    /// Returns how the keys of this section are named.
    pub fn names(self) -> KeyNames {
        match self {
            Self::Main => KeyNames::default(),
            Self::Variant(name) => KeyNames::new("", format!("{VARIANT}.{name}.")),
            Self::Vendor(name) => KeyNames::new("", format!("{VENDOR}.{name}.")),
            Self::Mix(name) => KeyNames::new(format!("{WORKLOAD}."), format!("{MIX}.{name}.")),
            Self::Fault(number) => KeyNames::new(format!("{FAULT}."), format!("{FAULT}.{number}.")),
        }
    }
}

/// Returns the name under which a key or a table is declared: `mix.loads.op` is declared as `workload.op`.
pub fn declared_name(key: &str) -> String {
    match Section::split(key) {
        (Section::Main | Section::Variant(_) | Section::Vendor(_), inner) => inner.into(),
        (Section::Mix(_), inner) => join(WORKLOAD, inner),
        (Section::Fault(_), inner) => join(FAULT, inner),
    }
}

/// Joins a table's name and the rest of a key, which may be empty.
pub fn join(table: &str, rest: &str) -> String {
    if rest.is_empty() { table.into() } else { format!("{table}.{rest}") }
}

/// Returns the first part of a dotted key.
pub fn table_of(key: &str) -> &str {
    key.split_once('.').map_or(key, |(table, _)| table)
}

/// Returns whether `name` can name a variant, a vendor or a workload of a mix.
pub fn is_valid_name(name: &str) -> bool {
    (1..=32).contains(&name.chars().count()) && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

/// The remedy for a name that [`is_valid_name`] refuses.
pub const NAME_RULE: &str = "use up to 32 letters, digits, `-` and `_`";

/// Lists the keys in the JSON `scenario` of a result, apart from those of its variant and its faults.
pub fn dotted_keys(scenario: &Value) -> Vec<String> {
    fn walk(key: String, value: &Value, keys: &mut Vec<String>) {
        let Some(table) = value.as_object() else { return keys.push(key) };
        for (name, value) in table {
            walk(format!("{key}.{name}"), value, keys);
        }
    }
    let mut keys = Vec::new();
    for (name, value) in scenario.as_object().into_iter().flatten() {
        if name != VARIANT && name != FAULT {
            walk(name.clone(), value, &mut keys);
        }
    }
    keys
}
