//! Fabrics that a scenario defines: `[variant.NAME]`, with a `base` and any keys of the fabric's hardware.

use super::settings::{PROTOCOLS, Protocol};
use super::{Entries, Error, Place};
use flitwise_base::support::text::is_same_name;

const PREFIX: &str = "variant.";
pub const BASE: &str = "base";

/// What a comparison keeps the same for every fabric.
const SHARED: [&str; 13] = [
    "variant",
    "fault",
    "vendor",
    "management.virtual_pods",
    "seed",
    "fidelity",
    "workload",
    "mix",
    "software",
    "pod.fabric",
    "pod.preset",
    "pod.accelerators",
    "pod.memory_nodes",
];

/// The variant that a key is in, and the rest of the key, which is empty for the variant's own table.
pub fn split(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix(PREFIX)?;
    Some(rest.split_once('.').unwrap_or((rest, "")))
}

pub fn is_plain(name: &str) -> bool {
    (1..=32).contains(&name.chars().count()) && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

pub fn check_name(name: &str, others: &[(String, Place)]) -> Result<(), Error> {
    let (cause, remedy) = match Protocol::named(name) {
        Some(_) => ("is a fabric already", "choose another name, such as `mine`"),
        None if !is_plain(name) => ("cannot name a variant", "use up to 32 letters, digits, `-` and `_`"),
        None if others.iter().any(|(other, _)| is_same_name(other, name)) => {
            ("differs from another variant's name only in case, or in `-` and `_`", "write each name one way")
        }
        None => return Ok(()),
    };
    Err(Error::new(format!("`{name}` {cause}"), Place::Nowhere, remedy))
}

pub fn check_key(key: &str) -> Result<(), Error> {
    if SHARED.iter().any(|shared| key == *shared || key.starts_with(&format!("{shared}."))) {
        let cause = format!("a variant cannot set `{key}`, which is the same for every fabric");
        return Err(Error::new(cause, Place::Nowhere, "set it outside the variant"));
    }
    Ok(())
}

pub fn protocol_names() -> String {
    PROTOCOLS.each_ref().map(|protocol| protocol.name).join(", ")
}

pub struct Variant {
    pub name: String,
    pub base: &'static Protocol,
    /// With keys as they would be outside it.
    pub entries: Entries,
}

impl Variant {
    /// `names` are those of every variant, in the order of their first mention.
    pub fn all(names: &[(String, Place)], entries: &Entries) -> Result<Vec<Self>, Error> {
        names.iter().map(|(name, place)| Self::new(name, place, entries)).collect()
    }

    fn new(name: &str, place: &Place, all: &Entries) -> Result<Self, Error> {
        let own = |(key, entry): (&String, &_)| {
            Some((split(key).filter(|parts| parts.0 == name)?.1.into(), Clone::clone(entry)))
        };
        let mut entries: Entries = all.iter().filter_map(own).collect();
        let Some(base) = entries.remove(BASE).and_then(|(base, _)| Protocol::named(base.as_str()?)) else {
            let remedy = format!("give it one, as in base = \"sue\"; choose from {}", protocol_names());
            return Err(Error::new(format!("the variant `{name}` has no `base`"), place.clone(), remedy));
        };
        if let Some((key, (_, place))) = entries.iter().find(|(key, _)| base.is_foreign(key)) {
            let cause = format!("`{key}` is not a setting of {}, the base of `{name}`", base.title);
            return Err(Error::new(
                cause,
                place.clone(),
                format!("use the keys of `[{}]`", base.tables.join("]` and `[")),
            ));
        }
        Ok(Self { name: name.into(), base, entries })
    }

    pub fn is_called(&self, name: &str) -> bool {
        is_same_name(&self.name, name)
    }
}
