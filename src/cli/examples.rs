//! The scenarios in `examples/`, built in so that an installed binary has them.

use crate::console::CommandError;

macro_rules! bundle {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../examples/", $name, ".toml")))),*]
    };
}

const EXAMPLES: [(&str, &str); 20] = bundle!(
    "pod-size",
    "moe-64",
    "moe-hot",
    "all-reduce",
    "llama3-405b",
    "deepseek-v3-prefill",
    "tp-decode",
    "cluster",
    "read-latency",
    "uniform-load",
    "incast",
    "noisy-link",
    "link-down",
    "virtual-pods",
    "kv-cache",
    "fence",
    "loads-beside-copy",
    "two-tier",
    "memory-pool",
    "variants"
);

/// Returns the example called `name`. Without a name, it lists all the examples, each with its first line.
pub fn show(name: Option<&str>) -> Result<String, CommandError> {
    let Some(name) = name else {
        let line = |(name, text): (&str, &str)| {
            format!("{name:21}{}\n", text.lines().next().unwrap_or_default().trim_start_matches("# "))
        };
        return Ok(EXAMPLES.map(line).concat());
    };
    if let Some((_, text)) = EXAMPLES.into_iter().find(|(known, _)| *known == name.trim_end_matches(".toml")) {
        return Ok(text.into());
    }
    let names = EXAMPLES.map(|(name, _)| name).join(", ");
    Err(format!("there is no example {name:?}\nhelp: choose from {names}").into())
}
