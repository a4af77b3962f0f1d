//! A sweep's points as a Slurm job array. The script holds only two paths: each task reads the scenario from the folder.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;

use clap::Args;
use flitwise::OutputFile;

use crate::tell;

#[derive(Args)]
#[group(skip)]
pub struct Slurm {
    /// Run the points as a Slurm job array, and wait for it
    #[arg(id = "slurm", long = "slurm")]
    pub is_wanted: bool,
    /// The most tasks in the job array; Slurm's usual MaxArraySize allows 1000
    #[arg(long, value_name = "N", default_value = "1000", requires = "slurm")]
    array_size: NonZeroUsize,
    /// The most tasks of the job array that may run at once [default: no limit]
    #[arg(long, value_name = "N", requires = "slurm")]
    array_throttle: Option<NonZeroUsize>,
    /// An option for sbatch, such as --sbatch=--partition=short; may be repeated
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

/// As one word of a shell.
fn quoted(path: &Path) -> io::Result<String> {
    let text = path.to_str().ok_or_else(|| io::Error::other(format!("{} is not UTF-8 text", path.display())))?;
    Ok(format!("'{}'", text.replace('\'', r"'\''")))
}

/// Slurm expands `%` in the whole path, even in a working directory. After a backslash it expands nothing, and all tasks
/// share one log.
fn log_pattern(logs: &Path) -> String {
    match logs.display().to_string() {
        path if path.contains('\\') => format!("{}/all.log", path.replace('\\', r"\\")),
        path => format!("{}/%a.log", path.replace('%', "%%")),
    }
}

/// As `0-3,7`.
fn ranges(tasks: &[usize]) -> String {
    let runs = tasks.chunk_by(|task, next| task + 1 == *next).map(|run| format!("{}-{}", run[0], run[run.len() - 1]));
    Vec::from_iter(runs).join(",")
}

impl Slurm {
    /// Runs the `missing` of so many points, and waits.
    pub fn submit(&self, folder: &Path, points: usize, missing: &[usize], threads: Option<u16>) -> io::Result<()> {
        let folder = std::path::absolute(folder)?;
        let shards = points.min(self.array_size.get());
        let threads = threads.unwrap_or(1);
        let throttle = self.array_throttle.map_or(String::new(), |limit| format!("%{limit}"));
        let (logs, program) = (folder.join("slurm"), quoted(&std::env::current_exe()?)?);
        std::fs::create_dir_all(&logs)?;
        // sbatch reads options only from the comments above the first command, where no path is.
        let script = format!(
            "#!/bin/sh\n#SBATCH --job-name=flitwise\nexec {program} sweep --out {} --shard \"$SLURM_ARRAY_TASK_ID/{shards}\" --threads {threads}\n",
            quoted(&folder)?
        );
        OutputFile::new(logs.join("job.sh"), &mut Default::default()).map_err(io::Error::other)?.write(script)?;

        let tasks = Vec::from_iter(BTreeSet::from_iter(missing.iter().map(|point| point % shards)));
        tell(&format!(
            "submitting {} points to Slurm, and waiting; the tasks' logs are in {}",
            missing.len(),
            logs.display()
        ));
        let own = [
            "--wait".into(),
            format!("--array={}{throttle}", ranges(&tasks)),
            format!("--cpus-per-task={threads}"),
            format!("--output={}", log_pattern(&logs)),
        ];
        let mut sbatch = Command::new("sbatch");
        sbatch.current_dir(&logs).args(own).args(&self.sbatch).arg("job.sh").stdout(io::stderr());
        match sbatch.status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(io::Error::other(format!(
                "sbatch ended with {status}; see above, and the logs in {}",
                logs.display()
            ))),
            Err(error) => Err(io::Error::other(format!(
                "cannot run sbatch: {error}\nhelp: run this where Slurm's commands are, or without --slurm"
            ))),
        }
    }
}
