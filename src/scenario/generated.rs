//! Generates the JSON schema and the reference page from the declarations of the keys.
//!
//! Both are committed. The test here fails when one is stale, and `FLITWISE_REWRITE=1 cargo test --lib generated`
//! rewrites them.

mod reference;
mod schema;
mod words;

use std::path::Path;

pub use self::reference::reference_page;
pub use self::schema::schema;
use super::registry::Registry;

#[test]
fn the_schema_and_the_reference_page_are_up_to_date() {
    let registry = Registry::built_in();
    let files = [
        ("assets/scenario.schema.json", format!("{:#}\n", schema(registry))),
        ("docs/reference/keys.md", reference_page(registry)),
    ];
    for (name, wanted) in files {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        if std::env::var_os("FLITWISE_REWRITE").is_some() {
            std::fs::write(&path, &wanted).unwrap();
        }
        let committed = std::fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
        assert!(committed == wanted, "{name} is stale: run `FLITWISE_REWRITE=1 cargo test --lib generated`");
    }
}

#[test]
fn every_declaration_is_consistent() {
    use flitwise_base::config::{Basis, Role};

    let registry = Registry::built_in();
    for key in registry.keys() {
        let name = key.name();
        let declaration = key.declaration();
        assert_ne!(declaration.basis, Basis::Yours, "{name}");
        assert!(declaration.description.trim_end().ends_with('.'), "{name} is not described in whole sentences");

        let mut values = Vec::from_iter(key.default_value());
        values.extend(declaration.example.map(|text| super::parse_value(key, text)));
        for role in declaration.roles {
            if let Role::Overhead(text) | Role::OverheadWithoutTimeouts(text) = role {
                values.push(super::parse_value(key, text));
            }
        }
        for value in values {
            assert!(declaration.value_type.accept(&value, None).is_ok(), "{name} cannot be {value}");
        }
    }
}
