//! The `presets` command.

use crate::console::CommandError;

/// Returns the file of the preset called `name`. Without a name, it lists all the presets.
pub fn show(name: Option<&str>) -> Result<String, CommandError> {
    let Some(name) = name else { return Ok(list()) };
    if let Some(preset) = flitwise::presets().find(|preset| preset.name().eq_ignore_ascii_case(name)) {
        return Ok(preset.text().into());
    }
    let names = Vec::from_iter(flitwise::presets().map(|preset| preset.name())).join(", ");
    Err(format!("there is no preset {name:?}\nhelp: choose from {names}").into())
}

/// Lists the presets, grouped under the key that selects them.
fn list() -> String {
    let mut list = String::new();
    let mut current_key = "";
    for preset in flitwise::presets() {
        if preset.key() != current_key {
            current_key = preset.key();
            list += &format!("\n--set {current_key}=\n");
        }
        list += &format!("  {:18}{}\n", preset.name(), preset.description());
    }
    list.trim_start().into()
}
