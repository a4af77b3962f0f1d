//! Whole systems, switch chips and software. Each is a scenario file in `presets/`, built in. Its first line
//! describes it, and a comment after each key starts with that key's basis.

use std::path::Path;

use super::{Entries, Error, Place, Scenario};
use flitwise_base::support::text::is_same_name;

/// A named set of settings.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    key: &'static str,
    name: &'static str,
    text: &'static str,
}

macro_rules! bundle {
    ($($key:literal in $folder:literal: $($name:literal),*;)*) => {
        &[$($(Preset { key: $key, name: $name, text: include_str!(concat!("../../presets/", $folder, $name, ".toml")) }),*),*]
    };
}

static PRESETS: &[Preset] = bundle! {
    "pod.preset" in "":
        "dgx-1-p100", "dgx-1-v100", "dgx-2", "dgx-a100", "dgx-h100", "dgx-h200", "dgx-b200", "gb200-nvl72",
        "ualink-1024", "ualink-128g-8", "sue-64", "eth-x-64", "ethlink-64";
    "ethernet.switch" in "switches/": "tomahawk-5", "tomahawk-ultra";
    "software.profile" in "software/": "nccl-a100", "nccl-h100", "nccl-b200", "nccl-gb200", "none";
};

/// The systems, switch chips and software profiles that are built in.
///
/// ```
/// let preset = flitwise::presets().find(|preset| preset.name() == "dgx-h100").unwrap();
/// println!("{}\n{}", preset.description(), preset.text());
/// flitwise::Scenario::default().set(preset.key(), preset.name())?;
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn presets() -> impl Iterator<Item = Preset> {
    PRESETS.iter().copied()
}

impl Preset {
    /// The key that selects it: `pod.preset`, `ethernet.switch` or `software.profile`.
    pub fn key(&self) -> &'static str {
        self.key
    }

    /// That key's value.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it is, in one line.
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// Its settings as TOML, with their sources in comments.
    pub fn text(&self) -> &'static str {
        self.text
    }

    /// `None` if `key` is not one that selects a preset.
    pub(super) fn find(key: &str, name: &str) -> Option<Result<Self, Error>> {
        let known: Vec<Self> = presets().filter(|preset| preset.key == key).collect();
        let unknown = || {
            let names: Vec<&str> = known.iter().map(Self::name).collect();
            Error::new(
                format!("`{key}`: there is no preset {name:?}"),
                Place::Nowhere,
                format!("choose from {}", names.join(", ")),
            )
        };
        (!known.is_empty() && !is_profile_file(key, name))
            .then(|| known.iter().copied().find(|preset| is_same_name(preset.name, name)).ok_or_else(unknown))
    }

    pub(super) fn entries(&self) -> Entries {
        let mut entries =
            Scenario::parse_at(self.text, Path::new(self.name)).expect("a test reads every preset").entries;
        for (_, place) in entries.values_mut() {
            let Place::File { line, .. } = *place else { continue };
            let comment =
                self.text.lines().nth(line - 1).and_then(|line| line.split_once(" # ")).map_or("", |parts| parts.1);
            *place = Place::Preset { name: self.name, basis: comment.split(':').next().unwrap_or_default() };
        }
        entries
    }
}

/// Whether a key says what the pod and its links are. Memory nodes and link errors belong to the question instead.
pub fn is_wiring(key: &str) -> bool {
    let is_of_question = ["pod.memory_nodes", "link.ber", "link.burst_length", "link.retrain_time"].contains(&key);
    (key.starts_with("pod.") || key.starts_with("link.")) && !is_of_question
}

/// A software profile may be a file of the user's.
pub fn is_profile_file(key: &str, value: &str) -> bool {
    key.ends_with("software.profile") && value.ends_with(".toml")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_bundled_and_every_key_has_a_basis() {
        let files = |folder: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap().count();
        assert_eq!(files("presets") - 2 + files("presets/switches") + files("presets/software"), PRESETS.len());
        for (key, (_, place)) in presets().flat_map(|preset| preset.entries()) {
            let Place::Preset { name, basis } = place else { panic!("{key} has no line") };
            assert!(["specified", "published", "fitted", "assumed"].contains(&basis), "{name}: {key}");
        }
    }
}
