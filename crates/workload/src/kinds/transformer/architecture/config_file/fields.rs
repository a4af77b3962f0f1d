//! The fields of a `config.json`, with their types checked, and the errors that point at them.

use std::ops::RangeInclusive;

use flitwise_base::config::{Diagnostic, Key};
use serde_json::{Map, Value};

use crate::formats::TextFile;

/// The remedy for a file that describes a model which we cannot run as it is.
pub const APPROXIMATE: &str = "to approximate the model, give its dimensions with `workload.layers`, \
                               `workload.hidden` and the other keys, and set `workload.kind` to \"transformer\"";

/// The top-level fields of a file. A field that is null counts as absent, except in [`has`](Self::has).
pub struct Fields<'a> {
    file: TextFile<'a>,
    values: Map<String, Value>,
    /// What the reader has taken for granted so far.
    pub assumptions: Vec<String>,
}

impl<'a> Fields<'a> {
    pub fn parse(file: TextFile<'a>) -> Result<Self, Diagnostic> {
        let remedy = "give the config.json of a Hugging Face model, as it is in the model's repository";
        let values = serde_json::from_str(file.text).map_err(|error| {
            file.error(error.line().max(1), format!("{} is not a JSON object: {error}", file.name()), remedy)
        })?;
        Ok(Self { file, values, assumptions: Vec::new() })
    }

    /// Returns the names of the fields that are [active](Self::is_active).
    pub fn active_names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str).filter(|name| self.is_active(name))
    }

    /// Returns whether the file mentions the field, even as null.
    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name).filter(|value| !value.is_null())
    }

    /// Returns whether the field is there, and is not null, false, zero or empty.
    pub fn is_active(&self, name: &str) -> bool {
        match self.get(name) {
            None | Some(Value::Null) => false,
            Some(Value::Bool(is_on)) => *is_on,
            Some(Value::Number(number)) => number.as_f64() != Some(0.0),
            Some(Value::String(text)) => !text.is_empty(),
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(fields)) => !fields.is_empty(),
        }
    }

    /// Reads a dimension that has the range of `key`.
    pub fn required(&self, name: &str, key: &Key<u32>) -> Result<u32, Diagnostic> {
        self.optional(name, key)?.ok_or_else(|| self.missing(name))
    }

    /// Reads a dimension that has the range of `key`, and may be absent.
    pub fn optional(&self, name: &str, key: &Key<u32>) -> Result<Option<u32>, Diagnostic> {
        self.number(name, key.range.clone().unwrap_or(0..=u32::MAX))
    }

    pub fn number(&self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Diagnostic> {
        if self.get(name).is_some_and(Value::is_array) {
            return Err(self.unmodelled(name, "layers that differ in their dimensions"));
        }
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        self.typed(name, &wanted, |value| whole_number(value).filter(|number| range.contains(number)))
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<u32>, Diagnostic> {
        let read = |value: &Value| value.as_array()?.iter().map(whole_number).collect();
        Ok(self.typed(name, "a list of whole numbers", read)?.unwrap_or_default())
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Diagnostic> {
        self.typed(name, "true or false", Value::as_bool)
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, Diagnostic> {
        self.typed(name, "text in quotes", Value::as_str)
    }

    /// Reads a list of names.
    pub fn texts(&self, name: &str) -> Result<Vec<&str>, Diagnostic> {
        let texts = self.typed(name, "a list of names", |value| value.as_array()?.iter().map(Value::as_str).collect());
        Ok(texts?.unwrap_or_default())
    }

    /// Notes the `consequence` that the reader draws from the absence of a field.
    pub fn assume_absent(&mut self, name: &str, consequence: &str) {
        self.assumptions.push(format!("{consequence}, because {} does not give `{name}`", self.file.name()));
    }

    pub fn missing(&self, name: &str) -> Diagnostic {
        let cause = format!("{} does not give `{name}`", self.file.name());
        self.file.error(self.line_of(name), cause, "add that field, or use the file as it is in the model's repository")
    }

    /// Refuses a field that stands for a `feature` which we do not model.
    pub fn unmodelled(&self, name: &str, feature: &str) -> Diagnostic {
        self.error(name, &format!("calls for {feature}, which flitwise does not model"), APPROXIMATE)
    }

    /// Refuses a field. `cause` continues a sentence that starts with the field's name.
    pub fn error(&self, name: &str, cause: &str, remedy: &str) -> Diagnostic {
        self.file.error(self.line_of(name), format!("`{name}` in {} {cause}", self.file.name()), remedy)
    }

    fn typed<'b, T>(
        &'b self,
        name: &str,
        wanted: &str,
        read: impl Fn(&'b Value) -> Option<T>,
    ) -> Result<Option<T>, Diagnostic> {
        let Some(value) = self.get(name) else { return Ok(None) };
        read(value).map(Some).ok_or_else(|| self.error(name, &format!("cannot be {value}"), &format!("give {wanted}")))
    }

    /// Returns the least indented line that has the field, since a nested object may repeat its name, or else line 1.
    fn line_of(&self, name: &str) -> usize {
        let quoted = format!("\"{name}\"");
        let lines = self.file.text.lines().enumerate().filter(|(_, line)| line.contains(&quoted));
        lines.min_by_key(|(_, line)| line.len() - line.trim_start().len()).map_or(1, |(index, _)| index + 1)
    }
}

/// Reads a whole number, which a script may have written as `4096.0`.
fn whole_number(value: &Value) -> Option<u32> {
    let number = value.as_f64()?;
    (f64::from(number as u32) == number).then_some(number as u32)
}
