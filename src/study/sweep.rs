//! Runs a scenario at every combination of some keys' values, and keeps the results in a folder.

mod files;
mod manifest;
mod point;
mod results;
mod varied;

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::files::{check_writable, remove_drafts, write};
use flitwise_base::support::{Inputs, resolved};

use self::manifest::Manifest;
use self::point::PointFile;
pub use self::results::{Cell, PointStatus, RowDifference, SweepResults, SweepRow};
use super::common_fidelity::{CommonFidelity, RunChoice};
use super::experiment::{Experiment, Sources};
use super::figures::heading;
use super::{Options, parallel};
use crate::scenario::{Error, Fidelity, Scenario, check_outputs};

const POINTS: &str = "points";
const SLURM: &str = "slurm";
const RESULTS: &str = "results.csv";

const ANOTHER_FOLDER: &str = "choose another folder, or empty this one";

/// A sweep and the folder that holds its results. Each combination of values is a *point*.
///
/// [`create`](Self::create) or [`open`](Self::open) it, [`run`](Self::run) the points that are missing, and then
/// [`merge`](Self::merge) their results. Several processes may work in one folder, each on a shard of its own.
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
    /// The files that the points read.
    inputs: Inputs,
}

impl Sweep {
    /// Starts a sweep in `folder`, or resumes it if the folder already holds the same sweep. `vary` lists the keys,
    /// each with its values as [`Scenario::set`] takes them. The last key changes fastest.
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

        // Another process may have stored its own sweep at the same moment. Every process runs the one that is stored.
        let stored = Manifest::read(folder)?;
        if let Some(difference) = stored.difference(&wanted.manifest) {
            let cause = format!("{} holds another sweep: {difference}", folder.display());
            return Err(Diagnostic::new(cause, ANOTHER_FOLDER).into());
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
            let cause =
                format!("{} has {name}, and no {} to say which sweep made it", folder.display(), manifest::FILE);
            return Err(Diagnostic::new(cause, ANOTHER_FOLDER).into());
        }
        if let Err(error) = self.experiment(0, Some(Fidelity::Flit))
            && (1..self.points()).all(|point| self.experiment(point, Some(Fidelity::Flit)).is_err())
        {
            return Err(error.within("every point was refused, the first with this"));
        }
        let mut manifest = self.manifest.clone();
        manifest.auto = Some(self.choose_fidelity());
        match manifest.write_new(folder) {
            Err(error) if !is_claimed() => Err(unwritable(folder, &error)),
            _ => Ok(()),
        }
    }

    fn choose_fidelity(&self) -> CommonFidelity {
        CommonFidelity::choose(self.points(), |point, preferred| {
            RunChoice::of(&self.experiment(point, preferred).ok()?)
        })
    }

    /// Returns the fidelity that `auto` takes at every point. If an earlier version has stored none, the missing points
    /// follow those that have run, provided that they all ran at one fidelity.
    fn auto_fidelity(&self) -> Fidelity {
        if let Some(auto) = &self.manifest.auto {
            return auto.fidelity;
        }
        let results = (0..self.points()).filter_map(|point| self.read(point)?.result);
        let mut are_at_flow = results.map(|result| result["fidelity"] == "flow");
        match are_at_flow.next() {
            Some(true) if are_at_flow.all(|is_at_flow| is_at_flow) => Fidelity::Flow,
            Some(false) if !are_at_flow.any(|is_at_flow| is_at_flow) => Fidelity::Flit,
            _ => self.choose_fidelity().fidelity,
        }
    }

    /// Opens a folder that [`create`](Self::create) has made.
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
            return Err(Diagnostic::new(cause, "restore its files, or sweep into another folder").into());
        }
        sweep.check_writable()?;
        Ok(sweep)
    }

    /// Refuses the sweep if one of its own files, or an output that is reserved in `scenario`, clashes with an input.
    /// Outputs are reserved with [`OutputFile`](crate::OutputFile).
    ///
    /// [`create`](Self::create) makes this check itself. Call it after [`open`](Self::open), before writing any output.
    pub fn check_outputs(&self, scenario: &Scenario) -> Result<(), Error> {
        let mut files = scenario.inputs.clone();
        files.include(self.inputs.clone());
        files.reserve_output(&self.folder.join(manifest::FILE));
        files.reserve_output(&self.folder.join(RESULTS));
        let output_folders = [POINTS, SLURM].map(|name| resolved(&self.folder.join(name)));
        if let Some(input) =
            files.opened().find(|input| output_folders.iter().any(|folder| resolved(input).starts_with(folder)))
        {
            let cause = format!("the input {} is among the files that the sweep writes", input.display());
            return Err(Diagnostic::new(cause, "move it, or sweep into another folder").into());
        }
        files.watch(&self.folder.join(POINTS), is_point_file);
        files.watch_file(&self.folder.join(SLURM).join("job.sh"));
        check_outputs(&files)
    }

    fn check_writable(&self) -> Result<(), Error> {
        let check = || {
            std::fs::create_dir_all(self.folder.join(POINTS))?;
            check_writable(&self.folder.join(RESULTS))?;
            check_writable(&self.path(self.points()))
        };
        check().map_err(|error| unwritable(&self.folder, &error))
    }

    /// Marks this process as one that writes in the folder, until the returned file is dropped. If no other process is
    /// writing, it first removes the temporary files that killed processes have left. Those stay if files cannot be
    /// locked.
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

    /// Returns how many points the sweep has.
    pub fn points(&self) -> usize {
        self.manifest.points()
    }

    /// Returns the numbers of the points that have no result yet.
    pub fn missing_points(&self) -> Vec<usize> {
        (0..self.points()).filter(|&point| self.read(point).is_none()).collect()
    }

    /// Simulates the points that are missing, on all cores.
    pub fn run(&self, options: &Options) -> io::Result<()> {
        self.run_shard(0, NonZeroUsize::MIN, options)
    }

    /// Simulates the missing points whose number, divided by `shards`, leaves the remainder `shard`.
    pub fn run_shard(&self, shard: usize, shards: NonZeroUsize, options: &Options) -> io::Result<()> {
        let _lock = self.begin_writing();
        let missing =
            Vec::from_iter((shard..self.points()).step_by(shards.get()).filter(|&point| self.read(point).is_none()));
        let fidelity = self.auto_fidelity();
        // After a failure, such as a full disk, the remaining points would be simulated for nothing.
        let failure = OnceLock::new();
        let simulate = |&point: &usize, options: &Options| {
            if failure.get().is_some() {
                return None;
            }
            match self.simulate(point, fidelity, options) {
                Ok(()) => None,
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Some(error),
                Err(error) => {
                    _ = failure.set(error);
                    None
                }
            }
        };
        let first_too_large = parallel::map(&missing, options, |_| "sweep", simulate).into_iter().flatten().next();
        failure.into_inner().or(first_too_large).map_or(Ok(()), Err)
    }

    fn experiment(&self, point: usize, preferred: Option<Fidelity>) -> Result<Experiment, Error> {
        self.experiment_reading(point, preferred, &mut Inputs::default())
    }

    /// Prepares the experiment of a point, and adds the files that it reads to `inputs`.
    fn experiment_reading(
        &self,
        point: usize,
        preferred: Option<Fidelity>,
        inputs: &mut Inputs,
    ) -> Result<Experiment, Error> {
        let mut scenario = self.scenario.clone();
        for (varied, index) in self.manifest.vary.iter().zip(self.manifest.value_indices(point)) {
            scenario.set(&varied.key, &varied.resolved[index])?;
        }
        let mut fabric_scenario = scenario.for_fabric(None)?;
        fabric_scenario.preferred_fidelity = preferred;
        inputs.include(fabric_scenario.inputs.clone());
        let sources = Sources::read(&fabric_scenario, inputs)?;
        Experiment::with(fabric_scenario, &sources)
    }

    /// Simulates a point and stores its result. A point that does not fit in memory stays missing, since another machine
    /// may be able to run it.
    fn simulate(&self, point: usize, fidelity: Fidelity, options: &Options) -> io::Result<()> {
        let mut inputs = Inputs::default();
        let experiment = self.experiment_reading(point, Some(fidelity), &mut inputs);
        if let Some(change) = self.manifest.changed_file_among(files::checksums(&inputs)?) {
            return Err(io::Error::other(format!("the sweep cannot go on: {change}")));
        }
        let too_large = |error: Error| io::Error::new(io::ErrorKind::OutOfMemory, format!("point {point}: {error}"));
        let run = match experiment {
            Ok(experiment) => {
                let run = experiment.run(options).map_err(too_large)?;
                Ok(serde_json::to_value(run.0).expect("figures are plain data"))
            }
            Err(refusal) => Err(refusal),
        };
        if options.stop.is_requested() {
            return Ok(());
        }
        let values = self
            .manifest
            .vary
            .iter()
            .zip(self.manifest.value_indices(point))
            .map(|(varied, index)| varied.values[index].clone());
        let error = run.as_ref().err().map(Error::summary);
        let file = PointFile {
            format: 1,
            sweep: self.manifest.checksum,
            point,
            values: values.collect(),
            result: run.ok(),
            error,
        };
        write(&self.path(point), &serde_json::to_vec_pretty(&file)?)
    }

    fn path(&self, point: usize) -> PathBuf {
        self.folder.join(POINTS).join(format!("{point}.json"))
    }

    /// Reads a point's file. A file that is damaged, or belongs to another sweep, counts as missing.
    fn read(&self, point: usize) -> Option<PointFile> {
        let file: PointFile = serde_json::from_slice(&std::fs::read(self.path(point)).ok()?).ok()?;
        let is_intact = file.result.is_some() != file.error.is_some() && file.values.len() == self.manifest.vary.len();
        (is_intact && file.sweep == self.manifest.checksum && file.point == point).then_some(file)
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
        if let Some(warning) = self.manifest.version_warning() {
            results.warnings.push(warning);
        }
        results.warnings.extend(self.manifest.auto.as_ref().and_then(|auto| auto.warning("sweep")));
        results.scenario = self.manifest.scenario.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let first = results.rows.iter().find(|row| row.status != PointStatus::Refused);
        let preferred = self.manifest.auto.as_ref().map(|auto| auto.fidelity);
        if let Some(experiment) = first.and_then(|row| self.experiment(row.point, preferred).ok()) {
            results.settings = experiment.settings();
            results.heading = heading(&experiment);
        } else if let Some(result) = first.and_then(|row| self.read(row.point)?.result) {
            // The files of a finished sweep may be gone.
            let kind = result["scenario"]["workload"]["kind"].as_str().unwrap_or("mix");
            results.heading = vec![format!("a workload of the kind {kind}")];
        }
        results
    }
}

fn is_point_file(name: &str) -> bool {
    name.strip_suffix(".json").is_some_and(|number| number.parse::<usize>().is_ok())
}

fn unwritable(folder: &Path, error: &io::Error) -> Error {
    Diagnostic::new(format!("cannot write in {}: {error}", folder.display()), "choose another folder").into()
}
