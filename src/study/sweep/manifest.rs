//! What a sweep's folder is of, so that it can be taken up again and is never given another's results.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::{self, Checksums};
use crate::scenario::{Error, Place, Scenario, canonical};
use flitwise_base::support::Inputs;

pub const FILE: &str = "sweep.json";
const MAX_POINTS: usize = 100_000;
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    version: String,
    /// Keys, with their values as TOML.
    pub scenario: Vec<(String, String)>,
    pub vary: Vec<Varied>,
    /// Version 0.1 has a checksum here for each path that the scenario names, and no `files`.
    inputs: Checksums,
    /// The checksum of each file that a point reads.
    #[serde(default)]
    files: Checksums,
    /// The checksum of the four fields above. Each point carries it.
    pub checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Varied {
    pub key: String,
    /// As they were written, and as TOML that means the same in any working directory.
    pub values: Vec<String>,
    pub resolved: Vec<String>,
}

impl Manifest {
    /// Also returns the record of the files that its points read.
    pub fn new(scenario: &Scenario, vary: &[(String, Vec<String>)]) -> Result<(Self, Inputs), Error> {
        scenario.check_open()?;
        let mut all = Vec::<Varied>::new();
        let refuse = |cause: String, remedy: &str| Err(Error::new(cause, Place::Nowhere, remedy));
        let points = vary.iter().fold(1usize, |points, (_, values)| points.saturating_mul(values.len()));
        if points > MAX_POINTS {
            return refuse(
                format!("a sweep may have {MAX_POINTS} points, and this has {points}"),
                "vary fewer keys or values",
            );
        }
        for (key, values) in vary {
            let (name, mut resolved) = (key.trim(), Vec::new());
            if values.is_empty() || all.iter().any(|known| canonical(&known.key) == canonical(name)) {
                let cause = if values.is_empty() { "has no values" } else { "is varied twice" };
                return refuse(format!("`{name}` {cause}"), "give each key once, with all its values");
            }
            for value in values {
                let mut alone = Scenario::default();
                alone.set(name, value).map_err(Error::in_vary)?;
                // A list of faults sets many keys, and holds no path.
                let own = alone.assignments().into_iter().find(|(key, _)| *key == canonical(name));
                resolved.push(own.map_or_else(|| value.trim().into(), |(_, value)| value));
            }
            all.push(Varied {
                key: name.into(),
                values: values.iter().map(|value| value.trim().into()).collect(),
                resolved,
            });
        }
        if all.is_empty() {
            return refuse("a sweep needs a key to vary".into(), "give one, such as link.rate=400Gb/s,800Gb/s");
        }
        let mut scenario = scenario.clone();
        if all.iter().any(|varied| canonical(&varied.key) == "pod.preset") {
            scenario.drop_wiring_of_file();
        }
        let mut manifest = Self {
            format: 1,
            version: VERSION.into(),
            scenario: scenario.assignments(),
            vary: all,
            inputs: Checksums::new(),
            files: Checksums::new(),
            checksum: 0,
        };
        let inputs = files::read_by(&manifest.scenario()?, &manifest.vary);
        manifest.files = files::checksums(&inputs).map_err(|error| {
            Error::new(error.to_string(), Place::Nowhere, "save it as a file, which every point can read")
        })?;
        manifest.checksum = manifest.digest();
        Ok((manifest, inputs))
    }

    fn digest(&self) -> u32 {
        let checksums = if self.inputs.is_empty() { &self.files } else { &self.inputs };
        crc32fast::hash(
            &serde_json::to_vec(&(&self.scenario, &self.vary, checksums)).expect("its paths came from text"),
        )
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let read = || {
            let own: Self = serde_json::from_slice(&std::fs::read(&path)?)?;
            let is_whole = own.vary.iter().all(|key| key.values.len() == key.resolved.len());
            match own.format {
                1 if own.checksum != own.digest() => Err(io::Error::other("it has been changed since the sweep began")),
                1 if is_whole && (1..=MAX_POINTS).contains(&own.points()) => Ok(own),
                1 => Err(io::Error::other("its values are damaged")),
                _ => Err(io::Error::other(format!("it is from flitwise {}, whose format is newer", own.version))),
            }
        };
        let remedy = "to start a sweep, give the keys to vary and a new folder";
        read().map_err(|error| Error::new(format!("cannot read {}: {error}", path.display()), Place::Nowhere, remedy))
    }

    /// Fails if the folder has a manifest, even one that another process writes at the same moment.
    pub fn write_new(&self, folder: &Path) -> io::Result<()> {
        std::fs::create_dir_all(folder)?;
        flitwise_base::support::files::write_new(&folder.join(FILE), &serde_json::to_vec_pretty(self)?)
    }

    pub fn scenario(&self) -> Result<Scenario, Error> {
        let mut scenario = Scenario::default();
        self.scenario.iter().try_for_each(|(key, value)| scenario.set(key, value)).map(|()| scenario)
    }

    pub fn points(&self) -> usize {
        self.vary.iter().fold(1, |points: usize, key| points.saturating_mul(key.values.len()))
    }

    /// Which of its values each key has at a point.
    pub fn places(&self, point: usize) -> impl Iterator<Item = usize> {
        self.vary.iter().scan(self.points(), move |stride, key| {
            *stride /= key.values.len();
            Some(point / *stride % key.values.len())
        })
    }

    /// One way in which it is not the `wanted` sweep.
    pub fn difference(&self, wanted: &Self) -> Option<String> {
        let value = |of: &Self, key: &str| {
            of.scenario.iter().find(|own| own.0 == key).map_or("not set".into(), |own| own.1.clone())
        };
        let mut keys = self.scenario.iter().chain(&wanted.scenario).map(|(key, _)| key);
        if let Some(key) = keys.find(|key| value(self, key) != value(wanted, key)) {
            return Some(format!("there `{key}` is {}, and here it is {}", value(self, key), value(wanted, key)));
        }
        if self.vary != wanted.vary {
            let keys = self.vary.iter().map(|own| format!("{}={}", own.key, own.values.join(",")));
            return Some(format!("it varies {}", Vec::from_iter(keys).join(" and ")));
        }
        let order = (self.scenario != wanted.scenario).then(|| "its variants or workloads are in another order".into());
        self.changed_file(&wanted.files).or(order)
    }

    /// One way in which the files that its points read, whose checksums are `now`, differ from when the sweep began.
    pub fn changed_file(&self, now: &Checksums) -> Option<String> {
        if self.inputs.is_empty() {
            return files::first_change(&self.files, now);
        }
        let named = self.inputs.keys().map(|path| (path.clone(), files::checksum_of_named_path(path)));
        files::first_change(&self.inputs, &named.collect())
    }

    /// One way in which the files that a point has `read` differ from when the sweep began. The others need only still exist.
    pub fn changed_file_among(&self, read: Checksums) -> Option<String> {
        let mut now = self.files.clone();
        now.retain(|path, _| path.exists());
        now.extend(read);
        self.changed_file(&now)
    }

    pub fn warnings(&self) -> Vec<String> {
        let older = || {
            format!("flitwise {} began this sweep, and may have given other results than {VERSION} does", self.version)
        };
        Vec::from_iter((self.version != VERSION).then(older))
    }
}
