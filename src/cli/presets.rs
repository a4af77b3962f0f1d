use crate::Failure;

/// One preset's file, or the list of all under the key that selects each.
pub fn show(name: Option<&str>) -> Result<String, Failure> {
    let Some(name) = name else {
        let (mut list, mut key) = (String::new(), "");
        for preset in flitwise::presets() {
            if std::mem::replace(&mut key, preset.key()) != preset.key() {
                list += &format!("\n--set {key}=\n");
            }
            list += &format!("  {:16}{}\n", preset.name(), preset.description());
        }
        return Ok(list.trim_start().into());
    };
    let found = flitwise::presets().find(|preset| preset.name().eq_ignore_ascii_case(name));
    let names = || flitwise::presets().map(|preset| preset.name()).collect::<Vec<_>>().join(", ");
    found
        .map(|preset| preset.text().into())
        .ok_or_else(|| format!("there is no preset {name:?}\nhelp: choose from {}", names()).into())
}
