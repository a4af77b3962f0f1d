//! The keys that exist, and what each accepts. Both follow from the `Settings` type.

use std::sync::LazyLock;

use toml::{Table, Value};

use super::presets::{Preset, is_profile_file};
use super::settings::Protocol;
use super::{Error, Place, Settings, faults, mix, variants, vendors};
use flitwise_base::support::text::is_same_name;

/// Every dotted key.
pub(super) static KEYS: LazyLock<Vec<String>> =
    LazyLock::new(|| dotted_keys(&serde_json::to_value(Settings::default()).expect("settings are plain data")));

/// The keys of a scenario's settings, apart from its variants and its list of faults.
pub fn dotted_keys(scenario: &serde_json::Value) -> Vec<String> {
    fn walk(key: String, value: &serde_json::Value) -> Vec<String> {
        let Some(table) = value.as_object() else { return vec![key] };
        table.iter().flat_map(|(name, value)| walk(format!("{key}.{name}"), value)).collect()
    }
    let tables =
        scenario.as_object().into_iter().flatten().filter(|(name, value)| *name != "variant" && !value.is_array());
    tables.flat_map(|(name, value)| walk(name.clone(), value)).collect()
}

fn tables() -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(|key| Some(key.split_once('.')?.0))
}

/// The key with its table's name as we write it: `ETH_X.beat` is `eth-x.beat`.
pub fn canonical(key: &str) -> String {
    if let Some((name, inner)) = variants::split(key).filter(|(_, inner)| !inner.is_empty()) {
        return format!("variant.{name}.{}", canonical(inner));
    }
    if let Some((name, inner)) = vendors::split(key).filter(|(_, inner)| !inner.is_empty()) {
        return format!("vendor.{name}.{}", canonical(inner));
    }
    let (first, rest) = key.split_at(key.find('.').unwrap_or(key.len()));
    faults::numbered(tables().find(|table| is_same_name(table, first)).unwrap_or(first).to_owned() + rest)
}

/// The key as it would be outside any variant, vendor, mix or list of faults.
pub fn plain(key: &str) -> String {
    if let Some((_, inner)) = faults::split(key) {
        return format!("{}.{inner}", faults::TABLE).trim_end_matches('.').into();
    }
    match mix::split(key) {
        Some((_, "")) => "workload".into(),
        Some((_, inner)) => format!("workload.{inner}"),
        None => variants::split(key).or(vendors::split(key)).map_or(key, |(_, inner)| inner).into(),
    }
}

pub fn is_table(name: &str) -> bool {
    name == "variant"
        || name == mix::TABLE
        || name == vendors::TABLE
        || plain(name).is_empty() && !name.is_empty()
        || tables().any(|table| table == plain(name))
}

/// Whether its value is text even when it looks like a number.
pub fn is_name(key: &str) -> bool {
    is_path(key) || key == "pod.fabric"
}

/// A value from the command line that is not TOML: text, or where a list is wanted one with commas.
pub fn unquoted(key: &str, value: &str) -> Value {
    match &*plain(key) {
        "pod.links"
        | "endpoint.die_delays"
        | "endpoint.atomics"
        | "software.algorithms"
        | "management.virtual_pods" => {
            value.trim_matches(['[', ']']).split(',').map(str::trim).collect::<Vec<_>>().into()
        }
        _ => value.into(),
    }
}

pub fn is_path(key: &str) -> bool {
    matches!(&*plain(key), "workload.path" | "workload.groups")
}

/// Whether this value of this key is the path of a file, or of a trace's folder or prefix.
pub fn names_file(key: &str, value: &str) -> bool {
    is_path(key) || is_profile_file(key, value)
}

/// `holds_table` says that the user wrote `[key]`.
pub fn check_name(key: &str, holds_table: bool) -> Result<(), Error> {
    if let Some((number, _)) = faults::split(key) {
        return faults::check_number(number).and_then(|()| check_plain_name(&plain(key), holds_table));
    }
    match vendors::split(key).or((key == vendors::TABLE).then_some(("", ""))) {
        Some((_, "")) => {
            let remedy = "name each vendor and set a key in it, such as `vendor.acme.accelerators`";
            return Err(Error::new(format!("`{key}` is a table of keys"), Place::Nowhere, remedy));
        }
        Some((name, inner)) => return vendors::check_key(name, inner),
        None => {}
    }
    match mix::split(key).or((key == mix::TABLE).then_some(("", ""))) {
        Some((_, "")) => {
            let remedy = "name each workload of a mix and set a key in it, such as `mix.loads.op`";
            return Err(Error::new(format!("`{key}` is a table of keys"), Place::Nowhere, remedy));
        }
        Some((name, _)) => return check_plain_name(&plain(key), holds_table).map_err(|error| error.about(name)),
        None => {}
    }
    match variants::split(key).map(|(_, inner)| inner) {
        Some(variants::BASE) => Ok(()),
        Some(inner) if !inner.is_empty() => {
            variants::check_key(inner).and_then(|()| check_plain_name(inner, holds_table))
        }
        None if key != "variant" => check_plain_name(key, holds_table),
        _ => Err(Error::new(
            format!("`{key}` is a table of keys"),
            Place::Nowhere,
            "set a key in it, such as `variant.mine.base`",
        )),
    }
}

fn check_plain_name(key: &str, holds_table: bool) -> Result<(), Error> {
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
    let key: String = key.chars().take(100).collect::<String>().to_lowercase().replace(".type", ".kind");
    let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |known: &&str| {
        let whole = strsim::damerau_levenshtein(&key, known);
        (whole.min(2 * strsim::damerau_levenshtein(&last(&key), &last(known)) + 1), whole)
    };
    known.min_by_key(distance).unwrap_or_default()
}

/// Gives the value as we write it.
pub fn check_value(key: &str, value: Value) -> Result<Value, Error> {
    if plain(key) == vendors::MEMBERS {
        return Ok(vendors::members_as_text(value));
    }
    if let ("management.virtual_pods", Value::Array(pods)) = (key, &value) {
        return Ok(pods.iter().cloned().map(vendors::members_as_text).collect::<Vec<_>>().into());
    }
    if plain(key) == variants::BASE {
        let (cause, remedy) =
            (format!("`{key}`: {value} is not a protocol"), format!("choose from {}", variants::protocol_names()));
        let protocol = value.as_str().and_then(Protocol::named);
        return protocol.map(|protocol| protocol.name.into()).ok_or_else(|| Error::new(cause, Place::Nowhere, remedy));
    }
    match (value.as_str().and_then(|name| Preset::find(&plain(key), name)), mix::split(key)) {
        (Some(preset), _) => Ok(preset?.name().into()),
        (None, Some((name, _))) => check_type(&plain(key), value).map_err(|error| error.about(name)),
        (None, None) => check_type(&plain(key), value).map_err(|error| match faults::split(key) {
            Some((number, _)) => error.reworded(|text| faults::reword(text, number)),
            None => error,
        }),
    }
}

/// Tries a value alone, so that an error can belong to no other.
fn check_type(key: &str, value: Value) -> Result<Value, Error> {
    let Err(error) = assemble([(key, value.clone())]) else { return Ok(value) };
    let lenient = match &value {
        Value::String(name) if error.message().starts_with("unknown variant") => {
            let choices = error.message().rsplit_once(", expected ").map_or("", |(_, choices)| choices);
            choices.split('`').skip(1).step_by(2).find(|choice| is_same_name(choice, name)).map(Value::from)
        }
        Value::String(text) => count(text).map(as_written),
        Value::Float(number) => Some(as_written(*number)),
        _ => None,
    };
    if let Some(lenient) = lenient.as_ref().filter(|&lenient| assemble([(key, lenient.clone())]).is_ok()) {
        return Ok(lenient.clone());
    }

    let message = error.message().trim_end();
    let (cause, remedy) = match (message.rsplit_once(", expected "), message.split_once("; ")) {
        (Some((_, choices)), _) if message.starts_with("unknown variant") => {
            (format!("{value} is not one of its choices"), format!("choose {}", choices.trim_start_matches("one of ")))
        }
        // The key's own range is narrower than its type's, so naming the type's would mislead.
        (Some((_, "u8" | "u16" | "u32" | "u64" | "usize")), _) if is_too_large(lenient.as_ref().unwrap_or(&value)) => {
            (format!("{value} is far out of range"), "choose a smaller number".into())
        }
        (Some((_, expected)), _) => (format!("it cannot be {value}"), format!("give {}", in_words(key, expected))),
        (None, Some((cause, remedy))) => (cause.into(), remedy.into()),
        (None, None) => (format!("it cannot be {value}: {message}"), "see docs/reference/keys.md".into()),
    };
    Err(Error::new(format!("`{key}`: {cause}"), Place::Nowhere, remedy))
}

/// Whether a value that an integer type has refused, or an item of it, was refused for its size.
fn is_too_large(value: &Value) -> bool {
    match value {
        Value::Integer(number) => *number > u8::MAX.into(),
        Value::Float(number) => *number > 0.0 && number.fract() == 0.0,
        Value::Array(items) => items.iter().any(is_too_large),
        _ => false,
    }
}

/// A number in quotes, or with `k` or `M` for thousands or millions.
fn count(text: &str) -> Option<f64> {
    let exponents = [("k", "e3"), ("K", "e3"), ("M", "e6"), ("", "")];
    exponents
        .iter()
        .find_map(|(end, power)| format!("{}{power}", text.trim().strip_suffix(end)?.trim_end()).parse().ok())
}

/// A key that takes any number takes a whole one too.
fn as_written(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < 1e15 { Value::Integer(number as i64) } else { Value::Float(number) }
}

/// Rust's name for a type, as a user would say it.
fn in_words<'a>(key: &str, expected: &'a str) -> &'a str {
    match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a string" => "a name or text, in quotes",
        "a sequence" if key == "pod.links" => "a list, such as [\"0-7 to s0 x4\"]",
        "a sequence" if key == "endpoint.die_delays" => "a list, such as [0, \"40ns\"]",
        "a sequence" if key == "software.algorithms" => "a list, such as [\"ring\", \"tree\"]",
        "a sequence" if key == "endpoint.atomics" => "a list, such as [\"add\", \"swap\"]",
        "a sequence" if key == "management.virtual_pods" => "a list, such as [\"0-3\", \"4-7\"]",
        "a sequence" => "a list, such as [0, 1]",
        "string only" | "string or table" => "one of its names, which docs/reference/keys.md lists",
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
