//! The blocks at the end of every page, which say what its figures are based on.

use serde_json::Value;

use super::Block;
use crate::report::grid::Grid;
use crate::report::settings;
use crate::study::{Figures, Setting};

pub const LIMITS: &str = "These are simulated figures. Only NVLink has been compared with real hardware, and only \
    UALink 200G is public bit for bit. Parts of the other protocols' layouts, and every setting below, are our \
    assumptions.";

/// Builds the tables of what some named runs have assumed. Prices get a table if the page `shows_cost`.
pub fn of_runs(runs: &[(&str, &Figures)], shows_cost: bool) -> Vec<Block> {
    let mut blocks = vec![assumed(&Vec::from_iter(runs.iter().map(|&(name, run)| (name, &run.settings[..]))))];
    if shows_cost {
        let grid = estimates(&Vec::from_iter(runs.iter().map(|&(name, run)| (name, &run.cost_settings[..]))));
        let summary = format!("The {} prices, powers and failure rates that we assumed", grid.rows.len() - 1);
        blocks.push(Block::FoldedTable(summary, grid));
    }
    blocks
}

/// Builds a table of the assumed and fitted settings. Each of `columns` is the name and the settings of a fabric or
/// pod.
pub fn assumed(columns: &[(&str, &[Setting])]) -> Block {
    let grid = estimates(columns);
    Block::FoldedTable(format!("The {} settings that we assumed or fitted", grid.rows.len() - 1), grid)
}

fn estimates(columns: &[(&str, &[Setting])]) -> Grid {
    let mut grid = Grid::new("", columns.iter().map(|(name, _)| *name));
    for Setting { key, .. } in
        columns.iter().flat_map(|(_, settings)| *settings).filter(|setting| setting.basis.is_estimate())
    {
        if grid.rows.iter().any(|row| row[0] == *key) {
            continue;
        }
        let cell = |settings: &[Setting]| {
            let setting = settings.iter().find(|setting| setting.key == *key && setting.basis.is_estimate());
            setting.map_or("-".into(), Setting::text)
        };
        grid.row(key, columns.iter().map(|(_, settings)| cell(settings)));
    }
    grid
}

/// Shows every setting as a scenario file that reproduces the run.
pub fn scenario(name: &str, settings: &[Setting], scenario: &Value) -> Block {
    let mut text = String::new();
    settings::write_toml(settings, scenario, &mut text).expect("settings are TOML");
    Block::FoldedCode(format!("Every setting of {name}"), text)
}
