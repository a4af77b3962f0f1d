//! The keys that exist, and what each accepts. Both follow from the `Settings` type.

use std::sync::LazyLock;

use toml::{Table, Value};

use super::{Error, Place, Settings};

/// Every dotted key.
static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let defaults = serde_json::to_value(Settings::default()).expect("settings are plain data");
    let mut keys = Vec::new();
    for (name, value) in defaults.as_object().into_iter().flatten() {
        match value.as_object() {
            Some(table) => keys.extend(table.keys().map(|key| format!("{name}.{key}"))),
            None => keys.push(name.clone()),
        }
    }
    keys
});

fn tables() -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(|key| Some(key.split_once('.')?.0))
}

pub fn is_table(name: &str) -> bool {
    tables().any(|table| table == name)
}

pub fn is_path(key: &str) -> bool {
    key == "workload.path"
}

/// `holds_table` says that the user wrote `[key]`.
pub fn check_name(key: &str, holds_table: bool) -> Result<(), Error> {
    if KEYS.iter().any(|known| known == key) {
        return Ok(());
    }
    let (cause, remedy) = if let Some(example) = KEYS.iter().find(|known| known.starts_with(&format!("{key}."))) {
        (format!("`{key}` is a table of keys"), format!("set a key in it, such as `{example}`"))
    } else if holds_table && !key.contains('.') {
        (format!("unknown table `{key}`"), format!("the nearest known table is `{}`", nearest(key, tables())))
    } else {
        (
            format!("unknown key `{key}`"),
            format!("the nearest known key is `{}`", nearest(key, KEYS.iter().map(String::as_str))),
        )
    };
    Err(Error::new(cause, Place::Nowhere, remedy))
}

/// The right name in the wrong table is as near as one slip of the finger.
fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let key: String = key.chars().take(100).collect::<String>().to_lowercase();
    let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |known: &&str| {
        let whole = strsim::damerau_levenshtein(&key, known);
        (whole.min(2 * strsim::damerau_levenshtein(&last(&key), &last(known)) + 1), whole)
    };
    known.min_by_key(distance).unwrap_or_default()
}

/// Tries a value alone, so that an error can belong to no other. Names may be in any case and use `_` for `-`.
pub fn check_value(key: &str, value: Value) -> Result<Value, Error> {
    let Err(error) = assemble([(key, value.clone())]) else { return Ok(value) };
    let relaxed = match &value {
        Value::String(name) if error.message().starts_with("unknown variant") => {
            Some(name.to_lowercase().replace('_', "-").into())
        }
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => Some(Value::Integer(*number as i64)),
        _ => None,
    };
    if let Some(relaxed) = relaxed.filter(|relaxed| assemble([(key, relaxed.clone())]).is_ok()) {
        return Ok(relaxed);
    }

    let message = error.message().trim_end();
    let (cause, remedy) = match (message.rsplit_once(", expected "), message.split_once("; ")) {
        (Some((_, choices)), _) if message.starts_with("unknown variant") => {
            (format!("{value} is not one of its choices"), format!("choose {}", choices.trim_start_matches("one of ")))
        }
        (Some((_, expected)), _) => (format!("it cannot be {value}"), format!("give {}", in_words(expected))),
        (None, Some((cause, remedy))) => (cause.into(), remedy.into()),
        (None, None) => (format!("it cannot be {value}: {message}"), "see docs/scenario.md".into()),
    };
    Err(Error::new(format!("`{key}`: {cause}"), Place::Nowhere, remedy))
}

/// Rust's name for a type, as a user would say it.
fn in_words(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number from 0 to 9223372036854775807",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list, such as [0, 1]",
        "string only" | "string or table" => "one of its names, which docs/scenario.md lists",
        "path string" => "a path in quotes",
        other => other,
    }
}

pub fn assemble<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Settings, toml::de::Error> {
    let mut root = Table::new();
    for (key, value) in entries {
        match key.split_once('.') {
            Some((table, key)) => {
                let table = root.entry(table).or_insert_with(|| Table::new().into());
                table.as_table_mut().map(|table| table.insert(key.into(), value))
            }
            None => Some(root.insert(key.into(), value)),
        };
    }
    root.try_into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_key() {
        let manual = include_str!("../../docs/scenario.md");
        let missing: Vec<_> = KEYS.iter().filter(|key| !manual.contains(&format!("| `{key}` |"))).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
