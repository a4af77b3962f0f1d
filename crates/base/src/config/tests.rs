use std::path::Path;

use serde_json::json;

use super::*;
use crate::coding::Fec;
use crate::units::{Bytes, Picos};

keys! {
    /// A table for these tests.
    static TABLE = "test";

    /// A key with a constant default.
    LATENCY: Picos = "latency" {
        default: Picos::from_nanos(100),
        range: Picos(0)..=Picos::from_micros(1),
        basis: Assumed,
        scope: Accelerator,
        roles: [Device, Overrides(&WEIGHTS)],
    }

    /// A key whose default follows from others.
    BUFFER: Bytes = "buffer" {
        derived: "one round trip",
        limits: "at least one frame",
        basis: Assumed,
        scope: Link,
    }

    /// A list.
    WEIGHTS: Vec<u8> = "weights" {
        derived: "none",
        range: 1..=9,
        example: "[1, 2]",
        basis: Chosen,
        scope: Fabric,
        roles: [Overrides(&LATENCY)],
    }
}

#[test]
fn the_record_holds_what_was_read_and_nothing_else() {
    let mut resolver = Resolver::default().with(&BUFFER, Bytes(4096)).with(&WEIGHTS, vec![1]);
    assert_eq!(resolver.get(&LATENCY), Ok(Picos::from_nanos(100)));
    assert_eq!(resolver.get_or(&BUFFER, Bytes(64)), Ok(Bytes(4096)));
    assert_eq!(resolver.peek(&WEIGHTS), Some(vec![1]));
    assert_eq!(json!(resolver.recorded_values()), json!({"test.buffer": "4KiB", "test.latency": "100ns"}));
    assert_eq!(TABLE.keys.len(), 3);
}

#[test]
fn a_recorded_value_is_final() {
    let mut resolver = Resolver::default().with(&BUFFER, Bytes(4096));
    resolver.record(&BUFFER, Bytes(1024));
    assert_eq!(resolver.get_optional(&BUFFER), Ok(Some(Bytes(1024))));
}

#[test]
fn a_range_applies_to_each_item_of_a_list() {
    let error = Resolver::default().with(&WEIGHTS, vec![1, 10]).get_optional(&WEIGHTS).unwrap_err();
    assert_eq!(error.summary(), "`test.weights`: 10 is out of range; choose from 1 to 9");
}

#[test]
fn a_table_under_another_prefix_names_its_own_keys() {
    assert_eq!(KeyNames::new("test.", "mix.a.").of(&BUFFER), "mix.a.buffer");
    assert_eq!(KeyNames::new("", "vendor.a.").of(&BUFFER), "vendor.a.test.buffer");
    assert_eq!(KeyNames::new("fault.", "fault.2.").of(&BUFFER), "test.buffer");
}

#[test]
fn values_are_accepted_in_any_clear_spelling() {
    assert_eq!(u32::TYPE.accept(&json!("1.5k"), None), Ok(json!(1500)));
    assert_eq!(Fec::TYPE.accept(&json!("RS_544"), None), Ok(json!("rs544")));
    assert_eq!(NodeList::TYPE.accept(&json!([1, "4-5"]), None), Ok(json!("1 4-5")));
    assert!(u8::TYPE.accept(&json!(256), None).is_err());
    assert!(u8::TYPE.accept(&json!(-1), None).is_err());
    assert!(<[u8; 2]>::TYPE.accept(&json!([1]), None).is_err());
}

#[test]
fn a_message_marks_its_place_and_holds_no_control_character() {
    let text = "seed = 1\n八 = 800 # \u{1b}[2J\n";
    let location = Location::in_text(Path::new("a.toml"), text, 15..18);
    let message = Diagnostic::new("no unit", "add one").at(location).to_string();
    assert_eq!(message, "no unit\n  --> a.toml:2:5\n2 | 八 = 800 #  [2J\n  |      ^^^\nhelp: add one");
}

#[test]
fn any_span_of_any_line_can_be_drawn() {
    let long = "八 ".repeat(200);
    for text in ["", " ", "\t\u{301}x", "a\u{202e}b\n", &long] {
        for start in 0..=text.len() {
            for len in [0, 1, 1000] {
                let location = Location::in_text(Path::new("a"), text, start..start + len);
                assert!(Diagnostic::new("", "").at(location).to_string().contains("\n  --> a:"));
            }
        }
    }
}
