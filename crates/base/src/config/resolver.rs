//! Reads typed values from what the user gave, and records what was read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::diagnostic::Diagnostic;
use super::key::{AnyKey, Key};
use super::value::KeyValue;

/// Values by the declared names of their keys.
pub type Values = BTreeMap<&'static str, Value>;

/// The source of every value that a run is configured with.
///
/// The scenario makes a resolver from the values that the user gave, and passes it to the `configure` function of each
/// part of the model in turn. Every `get` method checks the value that it returns and records it, so that afterwards
/// [`recorded_values`](Self::recorded_values) is the scenario as it runs. A key that does not apply is simply not
/// read. Once a key is recorded, every later `get` returns the same value.
///
/// Each workload, fault and vendor has a resolver of its own.
#[derive(Clone, Debug, Default)]
pub struct Resolver {
    given: Values,
    recorded: Values,
    names: KeyNames,
    warnings: Vec<String>,
    assumptions: Vec<String>,
}

/// Names keys as the user writes them. The key `workload.size` is `mix.loads.size` in a workload of a mix, `fault.at`
/// is `fault.2.at` in the second fault, and `endpoint.latency` is `vendor.acme.endpoint.latency` for a vendor.
#[derive(Clone, Debug, Default)]
pub struct KeyNames {
    /// The start of a declared name, and what takes its place.
    declared: String,
    written: String,
}

impl KeyNames {
    /// Returns names in which `written` takes the place of the prefix `declared`. Each is empty or ends with a dot.
    pub fn new(declared: impl Into<String>, written: impl Into<String>) -> Self {
        Self { declared: declared.into(), written: written.into() }
    }

    /// Returns the name of `key` for a message, without backticks.
    pub fn of(&self, key: &dyn AnyKey) -> String {
        self.written(key.name())
    }

    /// Returns the name under which the user writes the key that is declared as `name`.
    pub fn written(&self, name: &str) -> String {
        match name.strip_prefix(&self.declared) {
            Some(rest) => format!("{}{rest}", self.written),
            None => name.into(),
        }
    }
}

impl Resolver {
    /// Returns a resolver for values that [`ValueType::accept`](super::ValueType::accept) has returned.
    pub fn new(given: Values, names: KeyNames) -> Self {
        Self { given, names, ..Self::default() }
    }

    /// Adds a value as if the user had given it.
    pub fn with<T: KeyValue>(mut self, key: &Key<T>, value: T) -> Self {
        self.set(key, value);
        self
    }

    /// Gives a key a value in place of the user's, and of any that has been recorded.
    pub fn set<T: KeyValue>(&mut self, key: &Key<T>, value: T) {
        self.given.insert(key.name(), value.to_value());
        self.forget(key);
    }

    /// Reads a key that is declared with a constant default.
    pub fn get<T: KeyValue>(&mut self, key: &Key<T>) -> Result<T, Diagnostic> {
        let Some(default) = key.default.clone() else { panic!("`{}` has no constant default", key.name()) };
        self.get_or(key, default)
    }

    /// Reads a key whose default the caller has worked out. The declared range applies to that default too.
    pub fn get_or<T: KeyValue>(&mut self, key: &Key<T>, default: T) -> Result<T, Diagnostic> {
        let value = key.check(self.current(key)?.unwrap_or(default))?;
        self.record(key, value.clone());
        Ok(value)
    }

    /// Reads a key whose range depends on other keys. `range` takes the place of the declared range.
    pub fn get_within<T: KeyValue>(
        &mut self,
        key: &Key<T>,
        default: T,
        range: RangeInclusive<T::Bound>,
    ) -> Result<T, Diagnostic> {
        let value = key.check_within(self.current(key)?.unwrap_or(default), range)?;
        self.record(key, value.clone());
        Ok(value)
    }

    /// Reads a key that may be left out. If it is, nothing is recorded.
    pub fn get_optional<T: KeyValue>(&mut self, key: &Key<T>) -> Result<Option<T>, Diagnostic> {
        self.current(key)?.map(|value| self.get_or(key, value)).transpose()
    }

    /// Reads a key with a constant default if it `applies`. Otherwise a value that the user gave is ignored.
    pub fn get_if<T: KeyValue>(&mut self, applies: bool, key: &Key<T>) -> Result<Option<T>, Diagnostic> {
        applies.then(|| self.get(key)).transpose()
    }

    /// Returns the value that the user gave, without checking its range or recording it.
    pub fn peek<T: KeyValue>(&self, key: &Key<T>) -> Option<T> {
        T::from_value(self.given.get(key.name())?)
    }

    /// Returns whether the user, a preset or a study gave the key a value.
    pub fn is_given(&self, key: &dyn AnyKey) -> bool {
        self.given.contains_key(key.name())
    }

    /// Returns the value that has been recorded for the key so far.
    pub fn recorded<T: KeyValue>(&self, key: &Key<T>) -> Option<T> {
        T::from_value(self.recorded.get(key.name())?)
    }

    /// Records the value that the run uses, over any earlier one and without a check.
    pub fn record<T: KeyValue>(&mut self, key: &Key<T>, value: T) {
        self.recorded.insert(key.name(), value.to_value());
    }

    /// Records values as another resolver has recorded them.
    pub fn record_all(&mut self, values: Values) {
        self.recorded.extend(values);
    }

    /// Takes a key out of the record, because it has turned out to have no effect.
    pub fn forget(&mut self, key: &dyn AnyKey) {
        self.recorded.remove(key.name());
    }

    /// Returns the name of `key` as the user writes it here, for a message. It has no backticks.
    pub fn name(&self, key: &dyn AnyKey) -> String {
        self.names.of(key)
    }

    pub fn names(&self) -> &KeyNames {
        &self.names
    }

    /// Adds a warning: something that the user may want to change.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Adds an assumption: something that the result takes for granted beyond the values of its keys. Unlike a warning,
    /// it asks nothing of the user.
    pub fn assume(&mut self, assumption: impl Into<String>) {
        self.assumptions.push(assumption.into());
    }

    /// Adds the warnings and the assumptions of another resolver, such as a workload's, to this one's.
    pub fn adopt_notes(&mut self, other: &Self) {
        self.warnings.extend_from_slice(&other.warnings);
        self.assumptions.extend_from_slice(&other.assumptions);
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn assumptions(&self) -> &[String] {
        &self.assumptions
    }

    pub fn given_values(&self) -> &Values {
        &self.given
    }

    /// Returns every value that has been read, with the defaults filled in.
    pub fn recorded_values(&self) -> &Values {
        &self.recorded
    }

    /// Returns the recorded value of the key, or else the given one.
    fn current<T: KeyValue>(&self, key: &Key<T>) -> Result<Option<T>, Diagnostic> {
        let Some(value) = self.recorded.get(key.name()).or(self.given.get(key.name())) else { return Ok(None) };
        // Only a quantity that has overflowed prints as text that cannot be read back.
        let unreadable = || key.error(format!("{value} is far out of range"), "choose a smaller number");
        T::from_value(value).map(Some).ok_or_else(unreadable)
    }
}
