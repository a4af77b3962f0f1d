//! The reference page of all keys.

use flitwise_base::config::{KeyRef, Scope, Table, ValueType};
use flitwise_base::support::text::list;

use super::words;
use crate::scenario::registry::Registry;
use crate::scenario::sections::{FAULT, VARIANT, VENDOR, WORKLOAD};
use crate::scenario::{variants, vendors};

const INTRODUCTION: &str = "\
# Keys

<!-- This page is generated from the declarations of the keys. Edit those, and then run
     `FLITWISE_REWRITE=1 cargo test --lib generated`. -->

This page lists every key of a scenario, table by table. `flitwise show` prints the values that one scenario uses.

The **basis** of a key says what its default rests on.

| Basis | Meaning |
|---|---|
| specified | The protocol's own documents give the value. |
| published | A vendor or a measurement has made the value public. |
| fitted | The value is fitted to measurements of real hardware. |
| assumed | The value is our estimate. |
| chosen | The value says what to simulate, and claims nothing about any hardware. |

The **scope** of a key says how much of a scenario must share one value.

| Scope | Meaning |
|---|---|
| scenario | All the fabrics of a comparison have the same value. |
| fabric | The whole pod has one value. A variant can have its own. |
| end to end | A vendor can have its own value, but all accelerators that can talk to one another must agree. |
| link | A vendor can have its own value, but the two ends of a link must agree. |
| accelerator | A vendor can have its own value. |

A switch port takes the values of the accelerator that it faces, so the two ends of a link to a switch always agree.
";

pub fn reference_page(registry: &Registry) -> String {
    let mut names = Vec::from_iter(registry.tables.iter().map(|table| table.name));
    names.dedup();
    let mut sections = Vec::new();
    for name in names {
        let tables = registry.tables.iter().copied().filter(|table| table.name == name);
        sections.push(section(registry, &heading(name), "", tables));
    }
    for (name, table) in [(VARIANT, &variants::TABLE), (VENDOR, &vendors::TABLE)] {
        let prefix = format!("{name}.NAME.");
        sections.push(section(registry, &format!("`[{name}.NAME]`"), &prefix, [table].into_iter()));
    }
    format!("{INTRODUCTION}\n{}\n", sections.join("\n\n"))
}

fn heading(table: &str) -> String {
    match table {
        "" => "The run".into(),
        FAULT => format!("`[[{FAULT}]]`"),
        WORKLOAD => format!("`[{WORKLOAD}]` and `[mix.NAME]`"),
        _ => format!("`[{table}]`"),
    }
}

/// Describes all the declarations that make up one table. `prefix` goes in front of the name of each key.
fn section(registry: &Registry, heading: &str, prefix: &str, tables: impl Iterator<Item = &'static Table>) -> String {
    let mut paragraphs = vec![format!("## {heading}")];
    for (index, table) in tables.enumerate() {
        if index > 0 {
            paragraphs.push("---".into());
        }
        paragraphs.push(words::markdown(table.description));
        for &key in table.keys {
            paragraphs.push(format!("### `{prefix}{}`", key.name()));
            paragraphs.push(words::markdown(key.declaration().description));
            if key.name() == flitwise_workload::keys::KIND.name() {
                let kinds = registry.kinds.iter().map(|kind| format!("- `{}`: {}", kind.name, kind.description));
                paragraphs.push(Vec::from_iter(kinds).join("\n"));
            }
            paragraphs.push(facts(registry, key));
        }
    }
    paragraphs.join("\n\n")
}

/// Writes the type, the default, the range, the basis and the scope of a key, each on a line of one quotation.
fn facts(registry: &Registry, key: KeyRef) -> String {
    let declaration = key.declaration();
    let value_type = match &registry.choices(key)[..] {
        [] => type_name(&declaration.value_type),
        choices => one_of(choices),
    };
    let mut facts = vec![format!("**Type:** {value_type}."), format!("**Default:** {}.", words::default(key))];
    facts.extend(words::range(key).map(|range| format!("**Range:** {range}.")));
    facts.push(format!("**Basis:** {}.", basis(registry, key)));
    facts.push(format!("**Scope:** {}.", scope_name(declaration.scope)));
    format!("> {}", facts.join("\n> "))
}

fn type_name(value_type: &ValueType) -> String {
    match value_type {
        ValueType::Boolean => "`true` or `false`".into(),
        ValueType::Integer { .. } => "whole number".into(),
        ValueType::Number => "number".into(),
        ValueType::Quantity(quantity) => quantity.noun().into(),
        ValueType::Text => "text".into(),
        ValueType::Path => "path".into(),
        ValueType::NodeList => "set of nodes".into(),
        ValueType::Choice(names) => one_of(names),
        ValueType::List { item, len: None } => format!("list (each item: {})", type_name(item)),
        ValueType::List { item, len: Some(len) } => format!("list of {len} (each item: {})", type_name(item)),
    }
}

fn one_of(names: &[&str]) -> String {
    format!("one of `{}`", names.join("`, `"))
}

/// Names the basis of a key's default, and the fabrics on which it has another.
fn basis(registry: &Registry, key: KeyRef) -> String {
    let mut exceptions: Vec<(&str, Vec<&str>)> = Vec::new();
    for protocol in &registry.protocols {
        let Some(basis) = protocol.basis_of(key.name()) else { continue };
        match exceptions.iter_mut().find(|(name, _)| *name == basis.name()) {
            Some((_, titles)) => titles.push(protocol.title),
            None => exceptions.push((basis.name(), vec![protocol.title])),
        }
    }
    let mut text = key.declaration().basis.to_string();
    for (basis, titles) in exceptions {
        text += &format!("; {basis} on {}", list(titles));
    }
    text
}

fn scope_name(scope: Scope) -> &'static str {
    match scope {
        Scope::Scenario => "scenario",
        Scope::Fabric => "fabric",
        Scope::EndToEnd => "end to end",
        Scope::Link => "link",
        Scope::Accelerator => "accelerator",
    }
}
