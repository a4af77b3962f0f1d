//! Checks the name and the value of one key against the declarations.

use flitwise_base::config::{Diagnostic, KeyNames, KeyRef, KeyValue, Value, ValueType};
use flitwise_workload as workload;

use super::presets::{self, Preset};
use super::registry::Registry;
use super::sections::{FAULT, MIX, Section, VARIANT, VENDOR, declared_name};
use super::{variants, vendors};

const MAX_FAULTS: usize = 1000;

/// Returns whether `name` is that of a table, whose keys are to be read one by one.
pub fn is_table(registry: &Registry, name: &str) -> bool {
    let declared = declared_name(name);
    let is_section = declared.is_empty() && !name.is_empty();
    is_section || [VARIANT, VENDOR, MIX].contains(&name) || is_declared_table(registry, &declared)
}

fn is_declared_table(registry: &Registry, name: &str) -> bool {
    registry.table_names().any(|table| table == name)
}

/// Finds the declaration of a key as the user writes it. `holds_table` says that the user wrote `[key]`.
pub fn find_key(registry: &Registry, key: &str, holds_table: bool) -> Result<KeyRef, Diagnostic> {
    let is_a_table = |remedy: &str| Err(Diagnostic::new(format!("`{key}` is a table of keys"), remedy));
    match Section::split(key) {
        (Section::Main, VARIANT) | (Section::Variant(_), "") => {
            is_a_table("set a key in it, such as `variant.mine.base`")
        }
        (Section::Main, VENDOR) | (Section::Vendor(_), "") => {
            is_a_table("name each vendor and set a key in it, such as `vendor.acme.accelerators`")
        }
        (Section::Main, MIX) | (Section::Mix(_), "") => {
            is_a_table("name each workload of a mix and set a key in it, such as `mix.loads.op`")
        }
        (Section::Main, _) => find_declared(registry, key, holds_table, &KeyNames::default()),
        (Section::Vendor(name), inner) => vendors::find_key(registry, name, inner),
        (Section::Variant(_), inner) if inner == variants::BASE.name() => Ok(&variants::BASE),
        (Section::Variant(_), inner) => {
            variants::check_key(registry, inner)?;
            find_declared(registry, inner, holds_table, &KeyNames::default())
        }
        (section @ Section::Mix(_), _) => find_declared(registry, &declared_name(key), holds_table, &section.names()),
        (Section::Fault(number), _) => {
            check_fault_number(number)?;
            find_declared(registry, &declared_name(key), holds_table, &KeyNames::default())
        }
    }
}

pub fn check_fault_number(number: usize) -> Result<(), Diagnostic> {
    if !(1..=MAX_FAULTS).contains(&number) {
        let remedy = format!("faults count from 1 to {MAX_FAULTS}");
        return Err(Diagnostic::new(format!("there can be no {FAULT} {number}"), remedy));
    }
    Ok(())
}

/// Finds a key by its declared name, or suggests the nearest one. A message names keys as `names` does.
fn find_declared(registry: &Registry, name: &str, holds_table: bool, names: &KeyNames) -> Result<KeyRef, Diagnostic> {
    if let Some(key) = registry.key(name) {
        return Ok(key);
    }
    let written = names.written(name);
    let prefix = format!("{name}.");
    if let Some(example) = registry.keys().find(|key| key.name().starts_with(&prefix)) {
        let remedy = format!("set a key in it, such as `{}`", names.of(example));
        return Err(Diagnostic::new(format!("`{written}` is a table of keys"), remedy));
    }
    if holds_table && !name.contains('.') {
        let remedy = format!("the nearest known table is `{}`", nearest(name, registry.table_names()));
        return Err(Diagnostic::new(format!("unknown table `{written}`"), remedy));
    }
    let suggestion = names.written(nearest(name, registry.keys().map(|key| key.name())));
    Err(Diagnostic::new(format!("unknown key `{written}`"), format!("the nearest known key is `{suggestion}`")))
}

/// Returns the known name that is nearest to `name`. The right name in the wrong table counts as one typing mistake.
fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    fn last_part(name: &str) -> &str {
        name.rsplit_once('.').map_or(name, |(_, last)| last)
    }
    let name = name.chars().take(100).collect::<String>().to_lowercase().replace(".type", ".kind");
    let distance = |known: &&str| {
        let whole = strsim::damerau_levenshtein(&name, known);
        let in_another_table = 2 * strsim::damerau_levenshtein(last_part(&name), last_part(known)) + 1;
        (whole.min(in_another_table), whole)
    };
    known.min_by_key(distance).unwrap_or_default()
}

/// Checks a value against its key's type, and returns it with any name spelled as we spell it. `written` is the name
/// of the key for a message. The key's range is checked only when a run reads the key.
pub fn accept_value(registry: &Registry, key: KeyRef, written: &str, value: &Value) -> Result<Value, Diagnostic> {
    let declaration = key.declaration();
    let accepted = match value.as_str() {
        _ if key.name() == variants::BASE.name() => variants::accept_base(registry, value),
        _ if key.name() == workload::keys::KIND.name() => ValueType::accept_choice(&registry.choices(key), value),
        Some(name) if presets::names_preset(key.name(), name) => {
            Preset::find(key.name(), name).map(|preset| preset.name().into())
        }
        _ => declaration.value_type.accept(value, declaration.example),
    };
    accepted.map_err(|diagnostic| diagnostic.within(&format!("`{written}`")))
}

/// Returns whether this value of a key is the path of a file, or of a trace's folder or prefix.
pub fn names_file(key: KeyRef, value: &str) -> bool {
    let is_model_file = key.name() == workload::MODEL.name() && !workload::is_model_name(value);
    key.declaration().value_type == ValueType::Path || is_model_file || presets::is_profile_file(key.name(), value)
}

/// Reads a value as it is written on the command line: as TOML, or else as text that needs no quotes. A list may be
/// written with commas alone.
pub fn parse_value(key: KeyRef, text: &str) -> Value {
    match (text.parse::<toml::Value>(), key.declaration().value_type) {
        (Ok(toml::Value::String(unquoted)), _) => unquoted.into(),
        // A name or a path is text even where it looks like a number.
        (_, ValueType::Text | ValueType::Path) => text.into(),
        (Ok(value), _) => from_toml(value),
        (Err(_), ValueType::List { .. }) => text.trim_matches(['[', ']']).split(',').map(str::trim).collect(),
        (Err(_), _) => text.into(),
    }
}

/// Reads a value that is written on the command line as a number, if its key takes a number or a quantity. A quantity
/// is counted in its base unit, such as picoseconds.
pub fn numeric_value(key: &str, text: &str) -> Option<f64> {
    let registry = Registry::built_in();
    let key = registry.key(&declared_name(&registry.canonical(key)))?;
    let value_type = key.declaration().value_type;
    let value = value_type.accept(&parse_value(key, text), None).ok()?;
    match value_type {
        ValueType::Integer { .. } | ValueType::Number => f64::from_value(&value).filter(|number| number.is_finite()),
        ValueType::Quantity(quantity) => {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            quantity.parse(&text).ok().map(|count| count as f64)
        }
        _ => None,
    }
}

/// Converts a TOML value. What JSON lacks, such as a date or `nan`, becomes text.
pub fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Boolean(is_on) => is_on.into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(name, value)| (name, from_toml(value))).collect(),
        toml::Value::Float(_) | toml::Value::Datetime(_) => value.to_string().into(),
    }
}

/// Writes a value as [`parse_value`] reads it, with no quotes round text and only commas in a list.
pub fn value_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(value_text)).join(","),
        other => other.to_string(),
    }
}
