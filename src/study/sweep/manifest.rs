//! The file that records which sweep a folder holds. It lets the sweep be resumed, and keeps out another sweep's
//! results.

use std::io;
use std::path::Path;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::Inputs;
use serde::{Deserialize, Serialize};

use super::files::{self, Checksums};
use super::varied::VariedKey;
use crate::scenario::{Error, Scenario, canonical};
use crate::study::common_fidelity::CommonFidelity;

pub const FILE: &str = "sweep.json";
const MAX_POINTS: usize = 100_000;
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// The version of flitwise that began the sweep.
    version: String,
    /// The keys that all points share, with their values as TOML.
    pub scenario: Vec<(String, String)>,
    pub vary: Vec<VariedKey>,
    /// Version 0.1 has a checksum here for each path that the scenario names, and no `files`.
    inputs: Checksums,
    /// The checksum of each file that a point reads.
    #[serde(default)]
    files: Checksums,
    /// The checksum of the four fields above. Each point carries it.
    pub checksum: u32,
    /// The fidelity that `auto` takes at every point. Versions up to 0.2 chose for each point alone, and stored none.
    #[serde(default)]
    pub auto: Option<CommonFidelity>,
}

impl Manifest {
    /// Describes a new sweep, and also returns the record of the files that its points read.
    pub fn new(scenario: &Scenario, vary: &[(String, Vec<String>)]) -> Result<(Self, Inputs), Error> {
        scenario.check_changeable()?;
        let refuse = |cause: String, remedy: &str| Err(Diagnostic::new(cause, remedy).into());
        if vary.is_empty() {
            return refuse("a sweep needs a key to vary".into(), "give one, such as link.rate=400Gb/s,800Gb/s");
        }
        let points = vary.iter().fold(1usize, |points, (_, values)| points.saturating_mul(values.len()));
        if points > MAX_POINTS {
            let cause = format!("a sweep may have {MAX_POINTS} points, and this has {points}");
            return refuse(cause, "vary fewer keys or values");
        }
        let mut varied_keys = Vec::<VariedKey>::new();
        for (key, values) in vary {
            let key = key.trim();
            let remedy = "give each key once, with all its values";
            if values.is_empty() {
                return refuse(format!("`{key}` has no values"), remedy);
            }
            if varied_keys.iter().any(|earlier| canonical(&earlier.key) == canonical(key)) {
                return refuse(format!("`{key}` is varied twice"), remedy);
            }
            varied_keys.push(VariedKey::new(key, values)?);
        }
        let mut scenario = scenario.clone();
        if varied_keys.iter().any(|varied| canonical(&varied.key) == "pod.preset") {
            scenario.drop_wiring_of_file();
        }
        let mut manifest = Self {
            format: 1,
            version: VERSION.into(),
            scenario: scenario.assignments(),
            vary: varied_keys,
            inputs: Checksums::new(),
            files: Checksums::new(),
            checksum: 0,
            auto: None,
        };
        let inputs = files::read_by(&manifest.scenario()?, &manifest.vary);
        manifest.files = files::checksums(&inputs)
            .map_err(|error| Diagnostic::new(error.to_string(), "save it as a file, which every point can read"))?;
        manifest.checksum = manifest.digest();
        Ok((manifest, inputs))
    }

    fn digest(&self) -> u32 {
        let checksums = if self.inputs.is_empty() { &self.files } else { &self.inputs };
        crc32fast::hash(
            &serde_json::to_vec(&(&self.scenario, &self.vary, checksums)).expect("the paths came from text"),
        )
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let read = || {
            let manifest: Self = serde_json::from_slice(&std::fs::read(&path)?)?;
            if manifest.format != 1 {
                return Err(io::Error::other(format!(
                    "it is from flitwise {}, whose format is newer",
                    manifest.version
                )));
            }
            if manifest.checksum != manifest.digest() {
                return Err(io::Error::other("it has been changed since the sweep began"));
            }
            let has_all_values = manifest.vary.iter().all(|key| key.values.len() == key.resolved.len());
            if !has_all_values || !(1..=MAX_POINTS).contains(&manifest.points()) {
                return Err(io::Error::other("its values are damaged"));
            }
            Ok(manifest)
        };
        let remedy = "to start a sweep, give the keys to vary and a new folder";
        read().map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", path.display()), remedy).into())
    }

    /// Writes the manifest into `folder`. This fails if the folder has a manifest, even one that another process writes
    /// at the same moment.
    pub fn write_new(&self, folder: &Path) -> io::Result<()> {
        std::fs::create_dir_all(folder)?;
        flitwise_base::support::files::write_new(&folder.join(FILE), &serde_json::to_vec_pretty(self)?)
    }

    pub fn scenario(&self) -> Result<Scenario, Error> {
        let mut scenario = Scenario::default();
        for (key, value) in &self.scenario {
            scenario.set(key, value)?;
        }
        Ok(scenario)
    }

    pub fn points(&self) -> usize {
        self.vary.iter().fold(1, |points: usize, key| points.saturating_mul(key.values.len()))
    }

    /// Returns, for each varied key, the index of the value that it has at `point`.
    pub fn value_indices(&self, point: usize) -> impl Iterator<Item = usize> {
        self.vary.iter().scan(self.points(), move |stride, key| {
            *stride /= key.values.len();
            Some(point / *stride % key.values.len())
        })
    }

    /// Describes one way in which this sweep differs from the `wanted` one, if it does.
    pub fn difference(&self, wanted: &Self) -> Option<String> {
        let value = |manifest: &Self, key: &str| {
            manifest.scenario.iter().find(|(name, _)| name == key).map_or("not set".into(), |(_, value)| value.clone())
        };
        let mut keys = self.scenario.iter().chain(&wanted.scenario).map(|(key, _)| key);
        if let Some(key) = keys.find(|key| value(self, key) != value(wanted, key)) {
            return Some(format!("there `{key}` is {}, and here it is {}", value(self, key), value(wanted, key)));
        }
        if self.vary != wanted.vary {
            let keys = self.vary.iter().map(|varied| format!("{}={}", varied.key, varied.values.join(",")));
            return Some(format!("it varies {}", Vec::from_iter(keys).join(" and ")));
        }
        let order = (self.scenario != wanted.scenario).then(|| "its variants or workloads are in another order".into());
        self.changed_file(&wanted.files).or(order)
    }

    /// Describes one way in which the files that the points read, whose checksums are `now`, differ from when the sweep
    /// began.
    pub fn changed_file(&self, now: &Checksums) -> Option<String> {
        if self.inputs.is_empty() {
            return files::first_change(&self.files, now);
        }
        let named = self.inputs.keys().map(|path| (path.clone(), files::checksum_of_named_path(path)));
        files::first_change(&self.inputs, &named.collect())
    }

    /// Describes one way in which the files that one point has `read` differ from when the sweep began. The sweep's
    /// other files need only still exist.
    pub fn changed_file_among(&self, read: Checksums) -> Option<String> {
        let mut now = self.files.clone();
        now.retain(|path, _| path.exists());
        now.extend(read);
        self.changed_file(&now)
    }

    /// Returns a warning if another version of flitwise began the sweep.
    pub fn version_warning(&self) -> Option<String> {
        let version = &self.version;
        (version != VERSION).then(|| {
            format!("flitwise {version} began this sweep, and may have given other results than {VERSION} does")
        })
    }
}
