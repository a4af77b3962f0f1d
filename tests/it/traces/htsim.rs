//! Connection matrices, which are read as htsim's programs read them.

use super::{outcome, warnings};
use crate::{assert_near, at};

#[test]
fn a_matrix_of_messages_starts_them_in_microseconds() {
    let messages = "Nodes 2\nConnections 2\n0->1 id 1 msg 1 start 0 size 4096\n0->1 id 1 msg 2 start 1000 size 4096";
    let result = outcome("messages.cm", messages, "").unwrap();
    assert_near(at(&result, "completion_ns"), 1e6, 0.002);
    assert_eq!(warnings(&result), "");
    assert!(at(&outcome("messages.cm", messages, "workload.start_unit=ps").unwrap(), "completion_ns") < 2000.0);
}

#[test]
fn start_times_that_suit_the_other_unit_draw_a_warning() {
    let warnings_for = |options: &str, settings: &str| {
        warnings(
            &outcome("unit.cm", &format!("Nodes 2\nConnections 1\n0->1 id 1 {options} size 64"), settings).unwrap(),
        )
    };
    assert!(warnings_for("start 16", "").contains("`workload.start_unit = \"us\"`"));
    assert!(warnings_for("msg start 16000000", "").contains("`workload.start_unit = \"ps\"`"));
    assert_eq!(warnings_for("start 16", "workload.start_unit=ps") + &warnings_for("start 16000000", ""), "");
}

#[test]
fn addon_is_ignored() {
    let run =
        |option: &str| outcome("addon.cm", &format!("Nodes 2\nConnections 1\n0->1 {option} start 0 size 4096"), "");
    let with_addon = run("addon").unwrap();
    assert_eq!(with_addon["completion_ns"], run("").unwrap()["completion_ns"]);
    assert_eq!(warnings(&with_addon), "addon.cm: `addon` is ignored on 1 flow");
}

#[test]
fn a_key_gives_endless_flows_a_size() {
    let text = "Nodes 4\nConnections 3\n1->0 start 0 size 0\n2->0 start 0\n3->0 start 0 size 100";
    let error = outcome("endless.cm", text, "").unwrap_err();
    assert!(error.contains("endless.cm:3:"), "{error}");
    assert!(error.contains("`workload.size`"), "{error}");
    let result = outcome("endless.cm", text, "workload.size=4KiB").unwrap();
    assert_eq!(at(&result, "payload_bytes"), 8292.0);
    assert_eq!(warnings(&result), String::new());
}
