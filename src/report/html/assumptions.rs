//! The end of every page: what its figures rest on.

use serde_json::Value;

use super::Block;
use crate::report::grid::Grid;
use crate::report::settings;
use crate::study::Setting;

pub const LIMITS: &str = "These are simulated figures. Only NVLink has been compared with real hardware. Only UALink 200G is \
    public bit for bit: parts of the other protocols' layouts, and every setting below, are our assumptions.";

/// Of each fabric or pod, with its name.
pub fn assumed(columns: &[(&str, &[Setting])]) -> Block {
    let mut grid = Grid::new("", columns.iter().map(|(name, _)| *name));
    for Setting { key, .. } in columns.iter().flat_map(|(_, all)| *all).filter(|own| own.is_guess()) {
        if grid.rows.iter().all(|row| row[0] != *key) {
            let value = |all: &[Setting]| all.iter().find(|own| own.key == *key && own.is_guess()).map(Setting::text);
            grid.row(key, columns.iter().map(|(_, all)| value(all).unwrap_or("-".into())));
        }
    }
    Block::FoldedTable(format!("The {} settings that we assume or fitted", grid.rows.len() - 1), grid)
}

/// As a file that runs the same.
pub fn scenario(name: &str, all: &[Setting], scenario: &Value) -> Block {
    let mut text = String::new();
    settings::file(all, scenario, &mut text).expect("settings are TOML");
    Block::FoldedCode(format!("Every setting of {name}"), text)
}
