//! Runs a sweep's points as a Slurm job array. The job script holds only the paths of the program and of the sweep's
//! folder. Each task reads the scenario from that folder.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;

use clap::Args;
use flitwise::OutputFile;

use crate::console::print_to_stderr;

#[derive(Args)]
#[group(skip)]
pub struct SlurmArgs {
    /// Run the points as a Slurm job array, and wait for it
    #[arg(id = "slurm", long = "slurm")]
    pub is_wanted: bool,
    /// The most tasks in the job array; Slurm's default MaxArraySize allows 1000
    #[arg(long, value_name = "N", default_value = "1000", requires = "slurm")]
    array_size: NonZeroUsize,
    /// The most tasks of the job array that may run at once [default: no limit]
    #[arg(long, value_name = "N", requires = "slurm")]
    array_throttle: Option<NonZeroUsize>,
    /// An option for sbatch, such as --sbatch=--partition=short; may be repeated
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

/// Quotes a path as one word of a shell script.
fn quoted(path: &Path) -> io::Result<String> {
    let text = path.to_str().ok_or_else(|| io::Error::other(format!("{} is not UTF-8 text", path.display())))?;
    Ok(format!("'{}'", text.replace('\'', r"'\''")))
}

/// Returns the pattern for the tasks' log files. Slurm expands `%` in the whole path, even in a working directory. If
/// the path has a backslash it expands nothing, so all tasks must then share one log.
fn log_pattern(logs: &Path) -> String {
    match logs.display().to_string() {
        path if path.contains('\\') => format!("{}/all.log", path.replace('\\', r"\\")),
        path => format!("{}/%a.log", path.replace('%', "%%")),
    }
}

/// Writes ascending task numbers as ranges, as in `0-3,7-7`.
fn ranges(tasks: &[usize]) -> String {
    let runs = tasks.chunk_by(|task, next| task + 1 == *next).map(|run| format!("{}-{}", run[0], run[run.len() - 1]));
    Vec::from_iter(runs).join(",")
}

impl SlurmArgs {
    /// Submits a job array for the `missing` points of a sweep that has `points` in all, and waits for it to finish.
    pub fn submit(&self, folder: &Path, points: usize, missing: &[usize], threads: Option<u16>) -> io::Result<()> {
        let folder = std::path::absolute(folder)?;
        let shards = points.min(self.array_size.get());
        let threads = threads.unwrap_or(1);
        let throttle = self.array_throttle.map_or(String::new(), |limit| format!("%{limit}"));
        let logs = folder.join("slurm");
        let program = quoted(&std::env::current_exe()?)?;
        std::fs::create_dir_all(&logs)?;
        // sbatch reads options only from the comments above the first command, so no path can pass for an option.
        let script = format!(
            "#!/bin/sh\n#SBATCH --job-name=flitwise\n\
             exec {program} sweep --out {} --shard \"$SLURM_ARRAY_TASK_ID/{shards}\" --threads {threads}\n",
            quoted(&folder)?
        );
        OutputFile::new(logs.join("job.sh"), &mut Default::default()).map_err(io::Error::other)?.write(script)?;

        let tasks = Vec::from_iter(BTreeSet::from_iter(missing.iter().map(|point| point % shards)));
        print_to_stderr(&format!(
            "submitting {} points to Slurm, and waiting; the tasks' logs are in {}",
            missing.len(),
            logs.display()
        ));
        let options = [
            "--wait".into(),
            format!("--array={}{throttle}", ranges(&tasks)),
            format!("--cpus-per-task={threads}"),
            format!("--output={}", log_pattern(&logs)),
        ];
        let mut sbatch = Command::new("sbatch");
        sbatch.current_dir(&logs).args(options).args(&self.sbatch).arg("job.sh").stdout(io::stderr());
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
