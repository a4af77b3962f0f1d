//! The files that a user names for results.

use std::io;
use std::path::{Path, PathBuf};

use flitwise_base::config::Diagnostic;
use flitwise_base::support::{files, resolved};

use crate::scenario::{Error, Scenario};

/// A file to which a result will be written. Create it before a long run, to learn at once if it cannot be written, or
/// if it would overwrite one of the run's inputs.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let mut scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let report = flitwise::OutputFile::new(folder.path().join("report.html"), &mut scenario)?;
/// let run = flitwise::run(&scenario, &Default::default())?;
/// report.write(run.to_html())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct OutputFile(PathBuf);

impl OutputFile {
    /// Checks that the file can be written, and changes nothing on disk. From then on, any study of `scenario` is
    /// refused if it would read that file.
    pub fn new(path: impl AsRef<Path>, scenario: &mut Scenario) -> Result<Self, Error> {
        let path = path.as_ref();
        scenario.reserve_output(path)?;
        files::check_writable(path).map_err(|error| {
            let remedy = "choose a file in a folder that exists and that you may write in";
            Diagnostic::new(format!("cannot write {}: {error}", path.display()), remedy)
        })?;
        Ok(Self(path.into()))
    }

    /// Works like [`new`](Self::new), but also accepts a file in the `folder` of a sweep that has not created it yet.
    pub fn of_sweep(path: impl AsRef<Path>, folder: &Path, scenario: &mut Scenario) -> Result<Self, Error> {
        let path = path.as_ref();
        if folder.exists() || resolved(path).parent() != Some(&resolved(folder)) {
            return Self::new(path, scenario);
        }
        scenario.reserve_output(path)?;
        Ok(Self(path.into()))
    }

    /// Replaces the file in one step, so that it is never seen half written.
    pub fn write(&self, contents: impl AsRef<[u8]>) -> io::Result<()> {
        files::write(&self.0, contents.as_ref())
    }
}
