//! The JSON schema of a scenario file.

use flitwise_base::config::{KeyRef, Scope, Value, ValueType};
use flitwise_base::topology::keys as pod;
use flitwise_base::units::Quantity;
use serde_json::{Map, json};

use super::words;
use crate::scenario::presets::presets;
use crate::scenario::registry::Registry;
use crate::scenario::sections::{FAULT, MIX, VARIANT, VENDOR, WORKLOAD};
use crate::scenario::{variants, vendors};

/// Returns the schema. Each key is defined once, under its dotted name, and every table that takes it refers to that.
pub fn schema(registry: &Registry) -> Value {
    let mut definitions = Map::new();
    for key in registry.keys().chain([&variants::BASE as KeyRef, &vendors::ACCELERATORS]) {
        definitions.insert(key.name().into(), definition(registry, key));
    }

    let in_variant = registry.keys().filter(|key| key.declaration().scope != Scope::Scenario);
    let mut variant = table(variants::TABLE.keys.iter().copied().chain(in_variant));
    variant["required"] = json!([variants::BASE.name()]);
    let in_vendor = registry.keys().filter(|&key| vendors::can_set(key));
    let vendor = table(vendors::TABLE.keys.iter().copied().chain(in_vendor));

    let mut properties = table(registry.keys())["properties"].take();
    properties[FAULT] = json!({ "type": "array", "items": properties[FAULT] });
    properties[MIX] = tables_by_name(json!({ "$ref": format!("#/properties/{WORKLOAD}") }));
    properties[VARIANT] = tables_by_name(variant);
    properties[VENDOR] = tables_by_name(vendor);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A flitwise scenario",
        "type": "object",
        "additionalProperties": false,
        "properties": properties,
        "definitions": definitions,
    })
}

/// Describes a table that takes just these keys, nested by the dots in their names.
fn table(keys: impl Iterator<Item = KeyRef>) -> Value {
    let empty = json!({ "type": "object", "additionalProperties": false, "properties": {} });
    let mut root = empty.clone();
    for key in keys {
        let mut place = &mut root;
        for part in key.name().split('.') {
            if place.is_null() {
                *place = empty.clone();
            }
            place = &mut place["properties"][part];
        }
        *place = json!({ "$ref": format!("#/definitions/{}", key.name()) });
    }
    root
}

/// Describes a table of tables whose names the user chooses.
fn tables_by_name(each: Value) -> Value {
    json!({ "type": "object", "additionalProperties": each })
}

fn definition(registry: &Registry, key: KeyRef) -> Value {
    let mut definition = of_type(key, &key.declaration().value_type);
    let choices = registry.choices(key);
    let named_presets = presets().filter(|preset| preset.key() == key.name());
    let named_presets = Vec::from_iter(named_presets.map(|preset| preset.name()));
    if !choices.is_empty() {
        definition["enum"] = json!(choices);
    } else if !named_presets.is_empty() {
        definition["examples"] = json!(named_presets);
    } else if key.name() == variants::BASE.name() {
        definition["enum"] = json!(registry.protocol_names());
    } else if key.name() == pod::FABRIC.name() {
        definition["examples"] = json!(registry.protocol_names());
    }
    if let Some(default) = key.default_value() {
        definition["default"] = default;
    }

    let mut description = words::unwrapped(key.declaration().description);
    description += &format!("\nDefault: {}.", words::default(key));
    if let Some(range) = words::range(key) {
        description += &format!("\nRange: {range}.");
    }
    definition["description"] = description.into();
    definition
}

/// Describes the values of a key, or the items of its list. A schema cannot state the range of a quantity, which is
/// text, so only the description has that.
fn of_type(key: KeyRef, value_type: &ValueType) -> Value {
    let range = key.range_values();
    match (*value_type, range) {
        (ValueType::Boolean, _) => json!({ "type": "boolean" }),
        (ValueType::Integer { .. }, None) => json!({ "type": "integer", "minimum": 0 }),
        (ValueType::Integer { .. }, Some(range)) => {
            json!({ "type": "integer", "minimum": range.start(), "maximum": range.end() })
        }
        (ValueType::Number, None) => json!({ "type": "number" }),
        (ValueType::Number, Some(range)) => {
            json!({ "type": "number", "minimum": range.start(), "maximum": range.end() })
        }
        (ValueType::Quantity(quantity), _) => {
            let mut schema = json!({ "type": ["string", "integer"], "pattern": quantity.pattern(), "minimum": 0 });
            // A bare number is a size in bytes. Of any other quantity, only zero needs no unit.
            if quantity != Quantity::Size {
                schema["maximum"] = 0.into();
            }
            schema
        }
        (ValueType::Text | ValueType::Path | ValueType::NodeList, _) => json!({ "type": "string" }),
        (ValueType::Choice(names), _) => json!({ "type": "string", "enum": names }),
        (ValueType::List { item, len }, _) => {
            let mut schema = json!({ "type": "array", "items": of_type(key, item) });
            if let Some(len) = len {
                schema["minItems"] = len.into();
                schema["maxItems"] = len.into();
            }
            schema
        }
    }
}
