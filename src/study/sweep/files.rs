//! The files that a sweep's points read, and their checksums.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use flitwise_base::support::Inputs;
use flitwise_base::support::text::file_name;

use super::varied::VariedKey;
use crate::scenario::Scenario;
use crate::study::experiment::Sources;

/// The CRC-32 of each file.
pub type Checksums = BTreeMap<PathBuf, u32>;

/// Reads the files of every point, once for each combination of the values that can change which files those are.
/// A file that is refused here is recorded all the same, and its points report the cause.
pub fn read_by(scenario: &Scenario, vary: &[VariedKey]) -> Inputs {
    let mut inputs = Inputs::default();
    let chooses_files = |varied: &&VariedKey| scenario.chooses_files(&varied.key);
    read_combinations(scenario, &Vec::from_iter(vary.iter().filter(chooses_files)), &mut inputs);
    inputs
}

fn read_combinations(scenario: &Scenario, vary: &[&VariedKey], inputs: &mut Inputs) {
    let Some((first, rest)) = vary.split_first() else {
        scenario.watch_named_files(inputs);
        // No fabric has files of its own, so any will do.
        if let Ok(fabric_scenario) = scenario.for_fabric(crate::fabrics().next()) {
            inputs.include(fabric_scenario.inputs.clone());
            _ = Sources::read(&fabric_scenario, inputs);
        }
        return;
    };
    for value in &first.resolved {
        let mut scenario = scenario.clone();
        if scenario.set(&first.key, value).is_ok() {
            read_combinations(&scenario, rest, inputs);
        }
    }
}

/// Computes the checksum of each file that was opened. It fails for a pipe, which only one point could read.
pub fn checksums(inputs: &Inputs) -> io::Result<Checksums> {
    let mut checksums = Checksums::new();
    for path in inputs.opened() {
        let mut hasher = crc32fast::Hasher::new();
        let hashed = if path.is_file() {
            hash_file(path, &mut hasher)
        } else {
            Err(io::Error::other("it is not a file that can be read again"))
        };
        hashed.map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))?;
        checksums.insert(path.into(), hasher.finalize());
    }
    Ok(checksums)
}

/// Describes the first file that has been added, removed or changed between `before` and `now`.
pub fn first_change(before: &Checksums, now: &Checksums) -> Option<String> {
    let path = before.keys().chain(now.keys()).find(|&path| before.get(path) != now.get(path))?;
    let change = match (before.contains_key(path), now.contains_key(path)) {
        (true, true) => "has changed",
        (true, false) => "has been removed, or cannot be read here,",
        _ => "has been added",
    };
    Some(format!("{} {change} since the sweep began", path.display()))
}

/// Returns the checksum that version 0.1 stored for a path in a scenario: of that file, of the files in that folder, or
/// of the files that start with that prefix. What cannot be read adds nothing.
pub fn checksum_of_named_path(path: &Path) -> u32 {
    let is_folder = path.is_dir();
    let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
    let prefix = if is_folder { String::new() } else { file_name(path) };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files =
        Vec::from_iter(entries.map(|entry| entry.path()).filter(|file| file_name(file).starts_with(&prefix)));
    files.retain(|file| file.is_file() && (file == path || !path.is_file()));
    files.sort();
    let mut hasher = crc32fast::Hasher::new();
    for file in files {
        _ = hash_file(&file, &mut hasher);
    }
    hasher.finalize()
}

fn hash_file(path: &Path, hasher: &mut crc32fast::Hasher) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.update(bytes);
        let len = bytes.len();
        file.consume(len);
    }
    Ok(())
}
