//! A scenario at every combination of some keys' values, kept in a folder.

mod files;
mod manifest;
mod results;

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use manifest::Manifest;
pub use results::{Cell, Row, RowDifference, SweepResults};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::experiment::{Experiment, Sources};
use super::{Options, Setting, parallel};
use crate::scenario::{Error, Place, Scenario, check_outputs};
use flitwise_base::support::files::{check_writable, remove_drafts, write};
use flitwise_base::support::{Inputs, resolved};

const POINTS: &str = "points";
const SLURM: &str = "slurm";
const RESULTS: &str = "results.csv";

const ANOTHER_FOLDER: &str = "choose another folder, or empty this one";

/// A sweep's folder. Several processes may work in one, each on a shard of its own.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let folder = std::env::temp_dir().join(format!("flitwise-sweep-{}", std::process::id()));
/// let vary = [("link.rate".into(), vec!["400G".into(), "800G".into()])];
/// flitwise::Sweep::create(&scenario, &vary, &folder)?.run(&Default::default())?;
///
/// let sweep = flitwise::Sweep::open(&folder)?;
/// assert!(sweep.points() == 2 && sweep.missing_points().is_empty());
/// println!("{}", sweep.merge()?);
/// # std::fs::remove_dir_all(folder)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sweep {
    folder: PathBuf,
    manifest: Manifest,
    scenario: Scenario,
    /// The files that its points read.
    inputs: Inputs,
}

/// What a point's file holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Point {
    format: u32,
    /// The checksum of its sweep's scenario, values and input files.
    sweep: u32,
    point: usize,
    /// Of the varied keys.
    values: Vec<String>,
    /// One of the two: the JSON of `run`, or why the scenario was refused.
    result: Option<Value>,
    error: Option<String>,
}

impl Sweep {
    /// Makes `folder` that of a sweep, or checks that it already is that of this one. `vary` has keys, each with its
    /// values as [`Scenario::set`] takes them. The last key changes fastest.
    pub fn create(
        scenario: &Scenario,
        vary: &[(String, Vec<String>)],
        folder: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let (manifest, inputs) = Manifest::new(scenario, vary)?;
        let wanted = Self { folder: folder.into(), scenario: manifest.scenario()?, manifest, inputs };
        wanted.check_outputs(scenario)?;
        wanted.claim_folder()?;

        // Every process runs what is stored, which may be the sweep of one that began at the same moment.
        let stored = Manifest::read(folder)?;
        if let Some(difference) = stored.difference(&wanted.manifest) {
            let cause = format!("{} holds another sweep: {difference}", folder.display());
            return Err(Error::new(cause, Place::Nowhere, ANOTHER_FOLDER));
        }
        let sweep = Self { manifest: stored, ..wanted };
        sweep.check_writable()?;
        Ok(sweep)
    }

    /// Stores the manifest, unless the folder has one. Nothing is written for a sweep that has no point that can run.
    fn claim_folder(&self) -> Result<(), Error> {
        let folder = &self.folder;
        let has_points = folder.join(POINTS).read_dir().is_ok_and(|mut entries| entries.next().is_some());
        let has_results = has_points || folder.join(RESULTS).exists();
        // The manifest is looked for last, since a sweep writes it first.
        let is_claimed = || folder.join(manifest::FILE).exists();
        if is_claimed() {
            return Ok(());
        }
        if has_results {
            let name = if has_points { "a folder of points" } else { "a results.csv" };
            let cause = format!("{} has {name}, and no {} to say what it is of", folder.display(), manifest::FILE);
            return Err(Error::new(cause, Place::Nowhere, ANOTHER_FOLDER));
        }
        if let Err(error) = self.experiment(0)
            && (1..self.points()).all(|point| self.experiment(point).is_err())
        {
            return Err(error.within("every point was refused, the first with this"));
        }
        match self.manifest.write_new(folder) {
            Err(error) if !is_claimed() => Err(unwritable(folder, &error)),
            _ => Ok(()),
        }
    }

    /// A folder that [`create`](Self::create) has made.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let manifest = Manifest::read(folder)?;
        let scenario = manifest.scenario()?;
        let inputs = files::read_by(&scenario, &manifest.vary);
        let change = manifest.changed_file(&files::checksums(&inputs).unwrap_or_default());
        let sweep = Self { folder: folder.into(), manifest, scenario, inputs };
        // A finished sweep needs none of its files.
        if let Some(change) = change.filter(|_| !sweep.missing_points().is_empty()) {
            let cause = format!("the sweep in {} cannot go on: {change}", folder.display());
            return Err(Error::new(cause, Place::Nowhere, "restore its files, or sweep into another folder"));
        }
        sweep.check_writable()?;
        Ok(sweep)
    }

    /// Refuses the sweep if one of its own files, or an output that is reserved in `scenario`, clashes with an input.
    #[doc(hidden)] // For the command.
    pub fn check_outputs(&self, scenario: &Scenario) -> Result<(), Error> {
        let mut all = scenario.inputs.clone();
        all.include(self.inputs.clone());
        all.reserve_output(&self.folder.join(manifest::FILE));
        all.reserve_output(&self.folder.join(RESULTS));
        let own_folders = [POINTS, SLURM].map(|name| resolved(&self.folder.join(name)));
        if let Some(input) =
            all.opened().find(|input| own_folders.iter().any(|folder| resolved(input).starts_with(folder)))
        {
            let cause = format!("the input {} is among the files that the sweep writes", input.display());
            return Err(Error::new(cause, Place::Nowhere, "move it, or sweep into another folder"));
        }
        all.watch(&self.folder.join(POINTS), is_point_file);
        all.watch_file(&self.folder.join(SLURM).join("job.sh"));
        check_outputs(&all)
    }

    fn check_writable(&self) -> Result<(), Error> {
        let check = || {
            std::fs::create_dir_all(self.folder.join(POINTS))?;
            check_writable(&self.folder.join(RESULTS))?;
            check_writable(&self.path(self.points()))
        };
        check().map_err(|error| unwritable(&self.folder, &error))
    }

    /// Marks this process as one that writes in the folder, until the returned file is dropped. A process that finds no
    /// other at work first removes the drafts that killed ones have left. Where files cannot be locked, drafts stay.
    fn begin_writing(&self) -> Option<File> {
        let lock = File::options().read(true).write(true).open(self.folder.join(manifest::FILE)).ok()?;
        if lock.try_lock().is_ok() {
            _ = remove_drafts(&self.folder, |name| [manifest::FILE, RESULTS].contains(&name));
            _ = remove_drafts(&self.folder.join(POINTS), is_point_file);
            lock.unlock().ok()?;
        }
        lock.lock_shared().ok()?;
        Some(lock)
    }

    /// How many points it has.
    pub fn points(&self) -> usize {
        self.manifest.points()
    }

    /// The numbers of those that have no file yet.
    pub fn missing_points(&self) -> Vec<usize> {
        (0..self.points()).filter(|&point| self.read(point).is_none()).collect()
    }

    /// Simulates the points that are missing, on all cores.
    pub fn run(&self, options: &Options) -> io::Result<()> {
        self.run_shard(0, NonZeroUsize::MIN, options)
    }

    /// The same for the points whose numbers leave `shard` when divided by `shards`.
    pub fn run_shard(&self, shard: usize, shards: NonZeroUsize, options: &Options) -> io::Result<()> {
        let _lock = self.begin_writing();
        let own =
            Vec::from_iter((shard..self.points()).step_by(shards.get()).filter(|&point| self.read(point).is_none()));
        // With a full disk, the remaining points would be simulated for nothing.
        let failure = std::sync::OnceLock::new();
        parallel::map(
            &own,
            options,
            |_| "sweep",
            |&point, options| {
                if failure.get().is_none()
                    && let Err(error) = self.simulate(point, options)
                {
                    _ = failure.set(error);
                }
            },
        );
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn experiment(&self, point: usize) -> Result<Experiment, Error> {
        self.experiment_reading(point, &mut Inputs::default())
    }

    /// Adds the files that the point reads to `inputs`.
    fn experiment_reading(&self, point: usize, inputs: &mut Inputs) -> Result<Experiment, Error> {
        let mut scenario = self.scenario.clone();
        for (own, place) in self.manifest.vary.iter().zip(self.manifest.places(point)) {
            scenario.set(&own.key, &own.resolved[place])?;
        }
        let layered = scenario.layered(None)?;
        inputs.include(layered.inputs.clone());
        let sources = Sources::read(&layered, false, inputs)?;
        Experiment::with(layered, &sources, false)
    }

    fn simulate(&self, point: usize, options: &Options) -> io::Result<()> {
        let mut inputs = Inputs::default();
        let experiment = self.experiment_reading(point, &mut inputs);
        if let Some(change) = self.manifest.changed_file_among(files::checksums(&inputs)?) {
            return Err(io::Error::other(format!("the sweep cannot go on: {change}")));
        }
        let run = experiment.map(|ready| serde_json::to_value(ready.run(options).0).expect("figures are plain data"));
        if options.stop.is_requested() {
            return Ok(());
        }
        let values =
            self.manifest.vary.iter().zip(self.manifest.places(point)).map(|(own, place)| own.values[place].clone());
        let (error, sweep) = (run.as_ref().err().map(Error::summary), self.manifest.checksum);
        let file = Point { format: 1, sweep, point, values: values.collect(), result: run.ok(), error };
        write(&self.path(point), &serde_json::to_vec_pretty(&file)?)
    }

    fn path(&self, point: usize) -> PathBuf {
        self.folder.join(POINTS).join(format!("{point}.json"))
    }

    /// A file that is damaged, or is of another sweep, counts as missing.
    fn read(&self, point: usize) -> Option<Point> {
        let own: Point = serde_json::from_slice(&std::fs::read(self.path(point)).ok()?).ok()?;
        let is_whole = own.result.is_some() != own.error.is_some() && own.values.len() == self.manifest.vary.len();
        (is_whole && (own.sweep, own.point) == (self.manifest.checksum, point)).then_some(own)
    }

    /// Stores the table that [`merge`](Self::merge) has made.
    pub(crate) fn write_results(&self, csv: &str) -> io::Result<()> {
        let _lock = self.begin_writing();
        write(&self.folder.join(RESULTS), csv.as_bytes())
    }

    pub(crate) fn results(&self) -> SweepResults {
        let keys = self.manifest.vary.iter().map(|varied| varied.key.clone()).collect();
        let mut results = SweepResults::of(keys, (0..self.points()).filter_map(|point| self.read(point)));
        results.missing = self.points() - results.rows.len();
        results.warnings.extend(self.manifest.warnings());
        results.scenario = self.manifest.scenario.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let first = results.rows.iter().find(|row| row.status != "refused");
        if let Some(experiment) = first.and_then(|row| self.experiment(row.point).ok()) {
            results.settings = Setting::all(&experiment);
        }
        results
    }
}

fn is_point_file(name: &str) -> bool {
    name.strip_suffix(".json").is_some_and(|number| number.parse::<usize>().is_ok())
}

fn unwritable(folder: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot write in {}: {error}", folder.display()), Place::Nowhere, "choose another folder")
}
