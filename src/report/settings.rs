//! A description as a scenario file, with each key's basis in a comment.

use std::fmt::{self, Write};

use serde_json::Value;

use super::format::assumption;
use crate::study::{Description, Setting};
use flitwise_base::support::text::printable;

const LEGEND: &str = "\
# specified: by the protocol. published: by a vendor. fitted: to a measurement.
# assumed: our guess. chosen: part of the question. yours: set by you.
# Defaults are filled in for this fabric. In `compare` they would bind the others too, `link.fec` among them.";

pub fn render(description: &Description, out: &mut impl Write) -> fmt::Result {
    let Description { heading, scenario, settings, hardware, assumptions, .. } = description;
    heading.iter().try_for_each(|line| writeln!(out, "# {}", printable(line)))?;
    writeln!(
        out,
        "# switch chips: {}; cables: {}; each port: {}",
        hardware.inventory.switch_chips, hardware.inventory.cables, hardware.port
    )?;
    assumptions.iter().try_for_each(|line| writeln!(out, "# {}", assumption(line)))?;
    writeln!(out, "#\n{LEGEND}\n")?;
    file(settings, scenario, out)
}

/// `scenario` has the faults and the variant.
pub fn file(settings: &[Setting], scenario: &Value, out: &mut impl Write) -> fmt::Result {
    let mut current = "";
    for Setting { key, value, basis, origin } in settings {
        let (table, name) = key.rsplit_once('.').unwrap_or(("", key));
        if std::mem::replace(&mut current, table) != table {
            let bare = |name: &str| if name.is_ascii() { name.into() } else { format!("\"{name}\"") };
            writeln!(out, "\n[{}]", table.split('.').map(bare).collect::<Vec<String>>().join("."))?;
        }
        let assignment = format!("{name} = {}", toml::Value::try_from(value).map_err(|_| fmt::Error)?);
        writeln!(out, "{assignment:32} # {basis} ({})", printable(origin))?;
    }
    for fault in scenario["fault"].as_array().into_iter().flatten() {
        write!(out, "\n[[fault]]\n{}", toml::to_string(fault).map_err(|_| fmt::Error)?)?;
    }
    for (name, variant) in scenario["variant"].as_object().into_iter().flatten() {
        writeln!(out, "\n[variant.{}]\nbase = {}", toml::Value::from(name.as_str()), variant["base"])?;
    }
    Ok(())
}
