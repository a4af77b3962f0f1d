//! Fabrics that a scenario defines: `[variant.NAME]`, with a `base` and any keys of that fabric's hardware.

use flitwise_base::config::{Diagnostic, KeyRef, Scope, Value, keys};
use flitwise_base::support::text::is_same_name;
use flitwise_simulator::fabrics::Protocol;

use super::entry::{Entries, Origin};
use super::registry::Registry;
use super::sections::{self, MIX, Section, VARIANT, VENDOR, table_of};

keys! {
    /// Each table `[variant.NAME]` defines a fabric of your own, which `pod.fabric` and `compare` can then name. Beside
    /// `base`, it takes any key of its base protocol or of the shared hardware, unless that key's scope is the
    /// scenario.
    pub static TABLE = "";

    /// The protocol that the variant changes.
    pub BASE: String = "base" {
        derived: "none; every variant needs it",
        basis: Chosen,
        scope: Fabric,
    }
}

/// The name of a variant, and where the scenario first mentions it.
#[derive(Clone, Debug)]
pub struct VariantName {
    pub name: String,
    pub origin: Origin,
}

/// A variant whose keys have been checked against its base.
pub struct Variant {
    pub name: String,
    pub base: Protocol,
    /// The variant's keys, under their declared names.
    pub entries: Entries,
}

impl Variant {
    /// Collects the keys of one variant from all the entries of a scenario.
    pub fn new(registry: &Registry, variant: &VariantName, all: &Entries) -> Result<Self, Diagnostic> {
        let VariantName { name, origin } = variant;
        let mut entries = Entries::new();
        for (key, entry) in all {
            let (section, inner) = Section::split(key);
            if section == Section::Variant(name) {
                entries.insert(inner.into(), entry.clone());
            }
        }
        let Some(base) = entries.remove(BASE.name()).and_then(|base| registry.protocol(base.value.as_str()?)) else {
            let protocols = registry.protocol_names();
            let remedy = format!("give it one, as in base = {:?}; choose from {}", protocols[0], protocols.join(", "));
            return Err(Diagnostic::new(format!("the variant `{name}` has no `base`"), remedy).at(origin.location()));
        };
        if let Some((key, entry)) = entries.iter().find(|(key, _)| registry.is_foreign(&base, key)) {
            let cause = format!("`{key}` is not a setting of {}, the base of `{name}`", base.title);
            let tables = Vec::from_iter(base.tables.iter().map(|table| format!("`[{}]`", table.name)));
            let remedy = format!("use the keys of {}", tables.join(" and "));
            return Err(Diagnostic::new(cause, remedy).at(entry.origin.location()));
        }
        Ok(Self { name: name.clone(), base, entries })
    }
}

/// Checks the name of a new variant against the protocols and against the `others` of its scenario.
pub fn check_name(registry: &Registry, name: &str, others: &[VariantName]) -> Result<(), Diagnostic> {
    let refuse = |cause: &str, remedy: &str| Err(Diagnostic::new(format!("`{name}` {cause}"), remedy));
    if registry.protocol(name).is_some() {
        return refuse("is a fabric already", "choose another name, such as `mine`");
    }
    if !sections::is_valid_name(name) {
        return refuse("cannot name a variant", sections::NAME_RULE);
    }
    if others.iter().any(|other| is_same_name(&other.name, name)) {
        return refuse(
            "differs from another variant's name only in case, or in `-` and `_`",
            "write each name one way",
        );
    }
    Ok(())
}

/// Refuses a key that a comparison keeps the same for every fabric. `key` is written as it would be outside a variant.
pub fn check_key(registry: &Registry, key: &str) -> Result<(), Diagnostic> {
    let is_shared = |declared: &KeyRef| declared.declaration().scope == Scope::Scenario;
    let table = table_of(key);
    let mut keys_of_table = registry.keys().filter(|declared| table_of(declared.name()) == table).peekable();
    let is_table_shared = keys_of_table.peek().is_some() && keys_of_table.all(|declared| is_shared(&declared));
    if is_table_shared || [VARIANT, VENDOR, MIX].contains(&table) || registry.key(key).as_ref().is_some_and(is_shared) {
        let cause = format!("a variant cannot set `{key}`, which is the same for every fabric");
        return Err(Diagnostic::new(cause, "set it outside the variant"));
    }
    Ok(())
}

/// Checks the value of `base`, and returns the protocol's name as we spell it.
pub fn accept_base(registry: &Registry, value: &Value) -> Result<Value, Diagnostic> {
    let Some(protocol) = value.as_str().and_then(|name| registry.protocol(name)) else {
        let remedy = format!("choose from {}", registry.protocol_names().join(", "));
        return Err(Diagnostic::new(format!("{value} is not a protocol"), remedy));
    };
    Ok(protocol.name.into())
}
