//! Renders a description as a scenario file, with the basis of each key in a comment.

use std::fmt::{self, Write};

use flitwise_base::support::text::printable;
use serde_json::Value;

use super::format::assumption;
use crate::study::{Description, Setting};

const LEGEND: &str = "\
# The comment after each key gives the basis of its value:
#   specified: the protocol requires it.   published: a vendor states it.   fitted: it was fitted to measurements.
#   assumed: it is our estimate.   chosen: it is part of the question.   yours: you set it.
# Defaults are filled in for this fabric. Given to `compare`, this file would impose them on the other fabrics too,
# including `link.fec`.";

pub fn render(description: &Description, out: &mut impl Write) -> fmt::Result {
    let Description { heading, scenario, settings, hardware, assumptions, .. } = description;
    for line in heading {
        writeln!(out, "# {}", printable(line))?;
    }
    let inventory = hardware.inventory;
    writeln!(
        out,
        "# switch chips: {}; cables: {}; each port: {}",
        inventory.switch_chips, inventory.cables, hardware.port
    )?;
    for text in assumptions {
        writeln!(out, "# {}", assumption(text))?;
    }
    writeln!(out, "#\n{LEGEND}\n")?;
    write_toml(settings, scenario, out)
}

/// Writes `settings` as TOML, followed by the faults and the variant in `scenario`.
pub fn write_toml(settings: &[Setting], scenario: &Value, out: &mut impl Write) -> fmt::Result {
    let mut current_table = "";
    for Setting { key, value, basis, origin, .. } in settings {
        let (table, name) = key.rsplit_once('.').unwrap_or(("", key));
        if table != current_table {
            let quoted_if_needed = |name: &str| if name.is_ascii() { name.into() } else { format!("\"{name}\"") };
            writeln!(out, "\n[{}]", table.split('.').map(quoted_if_needed).collect::<Vec<String>>().join("."))?;
            current_table = table;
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
