//! Accelerators that differ from the rest of their pod: `[vendor.NAME]`, with `accelerators` and some hardware keys.

use flitwise_base::config::{AnyKey, Diagnostic, KeyNames, KeyRef, NodeList, Resolver, Role, Scope, Value, keys};

use super::registry::Registry;
use super::sections::{self, Section};

keys! {
    /// Each table `[vendor.NAME]` gives some accelerators their own values. Beside `accelerators`, it takes any key
    /// whose scope is an accelerator, a link or end to end.
    pub static TABLE = "";

    /// The accelerators of this vendor, such as `"0-3 8"`.
    pub ACCELERATORS: NodeList = "accelerators" {
        derived: "none; every vendor needs it",
        basis: Chosen,
        scope: Scenario,
    }
}

/// The keys that one vendor sets, without those of protocols that are not running.
#[derive(Clone)]
pub struct VendorKeys {
    pub name: String,
    /// The values as the user wrote them, in the alphabetical order of their keys.
    pub values: Vec<(KeyRef, Value)>,
}

impl VendorKeys {
    pub fn sets(&self, key: &dyn AnyKey) -> bool {
        self.keys().any(|set| set.name() == key.name())
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyRef> {
        self.values.iter().map(|(key, _)| *key)
    }

    pub fn names(&self) -> KeyNames {
        Section::Vendor(&self.name).names()
    }

    /// Returns a resolver in which the vendor's values lie over those that the pod's resolver has recorded.
    pub fn resolver(&self, pod: &Resolver) -> Resolver {
        let mut values = pod.recorded_values().clone();
        for role in self.keys().flat_map(|key| key.declaration().roles) {
            if let Role::Resets(dependent) = role {
                values.remove(dependent.name());
            }
        }
        values.extend(self.values.iter().map(|(key, value)| (key.name(), value.clone())));
        Resolver::new(values, self.names())
    }
}

/// Returns whether the scope of a key lets a vendor set it.
pub fn can_set(key: KeyRef) -> bool {
    matches!(key.declaration().scope, Scope::Accelerator | Scope::Link | Scope::EndToEnd)
}

/// Finds the key that the vendor `name` writes as `key`, if a vendor may set it.
pub fn find_key(registry: &Registry, name: &str, key: &str) -> Result<KeyRef, Diagnostic> {
    if !sections::is_valid_name(name) {
        return Err(Diagnostic::new(format!("`{name}` cannot name a vendor"), sections::NAME_RULE));
    }
    let mut allowed = TABLE.keys.to_vec();
    allowed.extend(registry.keys().filter(|&key| can_set(key)));
    allowed.iter().copied().find(|allowed| allowed.name() == key).ok_or_else(|| {
        let names = Vec::from_iter(allowed.iter().map(|key| key.name()));
        Diagnostic::new(format!("a vendor cannot set `{key}`"), format!("it takes `{}`", names.join("`, `")))
    })
}
