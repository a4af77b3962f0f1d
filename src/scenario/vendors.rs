//! Accelerators that differ from the rest of their pod: `[vendor.NAME]`, with `accelerators` and some keys of the hardware.

use toml::Value;

use super::{Entries, Error, Place, Settings, variants};
use flitwise_base::support::Invalid;

pub const TABLE: &str = "vendor";
pub const MEMBERS: &str = "accelerators";

/// What an accelerator has to itself.
const OWN: [&str; 13] = [
    "endpoint.latency",
    "endpoint.store_size",
    "endpoint.memory_bandwidth",
    "endpoint.outstanding",
    "endpoint.outstanding_bytes",
    "endpoint.die_delays",
    "endpoint.timeout",
    "endpoint.atomics",
    "ualink.read_response",
    "ualink.upli_credits",
    "ualink.cipher_latency",
    "sue.bridge_latency",
    "ethlink.stack_latency",
];

/// What both ends of its links must agree on. A switch port follows the accelerator that it faces.
const LINKED: [&str; 9] = [
    "endpoint.buffer",
    "ualink.address_cache",
    "ualink.compress_responses",
    "ualink.shared_data_buffers",
    "ualink.command_credits",
    "ualink.replay_buffer",
    "ualink.strict_sequence",
    "ualink.ordering",
    "ualink.security",
];

/// Where a vendor sets the first, the pod's value of the second no longer counts.
const DEPENDENTS: [(&str, &str); 4] = [
    ("ualink.security", "ualink.compress_responses"),
    ("ualink.security", "ualink.cipher_latency"),
    ("ualink.ordering", "ualink.virtual_channels"),
    ("endpoint.outstanding", "endpoint.outstanding_bytes"),
];

/// The vendor that a key is in, and the rest of the key, which is empty for the vendor's own table.
pub fn split(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix("vendor.")?;
    Some(rest.split_once('.').unwrap_or((rest, "")))
}

pub fn check_key(name: &str, key: &str) -> Result<(), Error> {
    let (cause, remedy) = match () {
        () if !variants::is_plain(name) => {
            (format!("`{name}` cannot name a vendor"), "use up to 32 letters, digits, `-` and `_`".into())
        }
        () if key == MEMBERS || OWN.contains(&key) || LINKED.contains(&key) => return Ok(()),
        () => (
            format!("a vendor cannot set `{key}`"),
            format!("it takes `{MEMBERS}`, and `{}`, `{}`", OWN.join("`, `"), LINKED.join("`, `")),
        ),
    };
    Err(Error::new(cause, Place::Nowhere, remedy))
}

/// A number, or a list of them, as the text that names the same accelerators.
pub fn members_as_text(value: Value) -> Value {
    match value {
        Value::String(_) => value,
        Value::Array(items) => {
            let text = |item| members_as_text(item).as_str().unwrap_or_default().to_owned();
            items.into_iter().map(text).collect::<Vec<_>>().join(" ").into()
        }
        other => other.to_string().into(),
    }
}

pub struct Vendor {
    pub name: String,
    /// With keys as they would be outside it.
    pub(super) entries: Entries,
}

impl Vendor {
    pub fn members(&self) -> Option<&str> {
        self.entries.get(MEMBERS)?.0.as_str()
    }

    pub fn sets(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// One of its keys that the far ends of its links must share.
    pub fn linked_key(&self) -> Option<&'static str> {
        LINKED.into_iter().find(|key| self.sets(key))
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, (value, _))| (key.as_str(), value))
    }

    /// Its own over the pod's, whose defaults have been filled in.
    pub fn settings(&self, pod: &Settings) -> Settings {
        let mut tables = toml::Table::try_from(Settings { seed: 0, ..pod.clone() }).expect("settings are plain data");
        let stale = DEPENDENTS.into_iter().filter(|(key, _)| self.sets(key)).map(|(_, dependent)| (dependent, None));
        for (key, value) in stale.chain(self.values().map(|(key, value)| (key, Some(value.clone())))) {
            if let Some((table, key)) =
                key.split_once('.').and_then(|(table, key)| Some((tables.get_mut(table)?.as_table_mut()?, key)))
            {
                table.remove(key);
                table.extend(value.map(|value| (key.to_owned(), value)));
            }
        }
        tables.try_into().expect("each entry was checked as it was set")
    }

    /// Points a bad setting at its place, or at the vendor's if it is the pod's.
    pub fn locate(&self, Invalid { key, cause, remedy }: Invalid) -> Error {
        let entry = self.entries.get(key).or(self.entries.values().next());
        Error::new(
            format!("`{TABLE}.{}.{key}`: {cause}", self.name),
            entry.map_or(Place::Nowhere, |entry| entry.1.clone()),
            remedy,
        )
    }
}
