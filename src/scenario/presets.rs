//! Built-in descriptions of whole systems, of accelerators, of switch chips and of software.
//!
//! Each preset is a scenario file in `presets/`. Its first line describes it. Each key is followed by a comment that
//! opens with the value's basis and goes on with its source, as in `ports = 18 # published: NCCL topology dumps`. The
//! comment is both what a user of `flitwise presets` reads and what results report, so the two cannot disagree.

use flitwise_base::config::{Basis, Diagnostic};
use flitwise_base::support::text::is_same_name;
use flitwise_workload::software;

/// A named set of settings that is built in.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    key: &'static str,
    name: &'static str,
    text: &'static str,
}

/// Lists the presets that each key selects, from the files in one folder of `presets/`.
macro_rules! bundle {
    ($($key:literal in $folder:literal: $($name:literal),*;)*) => {
        &[$($(Preset {
            key: $key,
            name: $name,
            text: include_str!(concat!("../../presets/", $folder, $name, ".toml")),
        }),*),*]
    };
}

static PRESETS: &[Preset] = bundle! {
    "pod.preset" in "":
        "dgx-1-p100", "dgx-1-v100", "dgx-2", "dgx-a100", "dgx-h100", "dgx-h200", "dgx-h800", "dgx-b200", "dgx-b300",
        "gb200-nvl72", "gb300-nvl72", "vera-rubin-nvl72", "mi300x", "mi355x", "helios",
        "ualink-1024", "ualink-128g-8", "sue-64", "eth-x-64", "ethlink-64";
    "accelerator.model" in "accelerators/":
        "p100", "v100", "a100", "h100", "h200", "b200", "gb200", "b300", "gb300", "rubin", "mi300x", "mi355x", "mi455x";
    "ethernet.switch" in "switches/": "tomahawk-5", "tomahawk-ultra";
    "software.profile" in "software/":
        "nccl-a100", "nccl-h100", "nccl-b200", "nccl-gb200", "nccl-rubin", "rccl-mi300x", "rccl-mi455x", "none";
};

/// Lists the systems, accelerators, switch chips and software profiles that are built in.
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
    /// Returns the key that selects the preset: `pod.preset`, `accelerator.model`, `ethernet.switch` or
    /// `software.profile`.
    pub fn key(&self) -> &'static str {
        self.key
    }

    /// Returns the value of that key which selects the preset.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Says in one line what the preset describes.
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// Returns the preset's settings as TOML, with their sources in comments.
    pub fn text(&self) -> &'static str {
        self.text
    }

    /// Finds the preset that `name` selects as the value of `key`.
    pub(super) fn find(key: &str, name: &str) -> Result<Self, Diagnostic> {
        let candidates = || presets().filter(|preset| preset.key == key);
        candidates().find(|preset| is_same_name(preset.name, name)).ok_or_else(|| {
            let names = Vec::from_iter(candidates().map(|preset| preset.name));
            Diagnostic::new(format!("there is no preset {name:?}"), format!("choose from {}", names.join(", ")))
        })
    }

    /// Returns the basis of the key on the line with this number, counted from 1.
    pub(super) fn basis_at(&self, line: usize) -> Option<Basis> {
        let (_, comment) = self.text.lines().nth(line - 1)?.split_once(" # ")?;
        let word = comment.split_once(':').map_or(comment, |(word, _)| word);
        let bases = [Basis::Specified, Basis::Published, Basis::Fitted, Basis::Assumed];
        bases.into_iter().find(|basis| basis.name() == word)
    }
}

/// Returns each key that selects presets once, in the order in which their presets are applied.
pub fn selecting_keys() -> Vec<&'static str> {
    let mut keys = Vec::from_iter(presets().map(|preset| preset.key));
    keys.dedup();
    keys
}

/// Returns whether this value of a key must be the name of a preset.
pub fn names_preset(key: &str, value: &str) -> bool {
    presets().any(|preset| preset.key == key) && !is_profile_file(key, value)
}

/// Returns whether this value of a key is a software profile in a file of the user's.
pub fn is_profile_file(key: &str, value: &str) -> bool {
    key == software::PROFILE.name() && value.ends_with(".toml")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_file_is_bundled() {
        let files = |folder: &str| {
            let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
            entries.filter(|entry| entry.as_ref().unwrap().path().is_file()).count()
        };
        let folders = ["presets", "presets/accelerators", "presets/switches", "presets/software"];
        assert_eq!(folders.map(files).iter().sum::<usize>(), PRESETS.len());
    }
}
