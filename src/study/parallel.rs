//! Runs independent jobs on all cores.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};

use super::options::{Options, PROGRESS_INTERVAL, cores};

/// Calls `work` on each job, and returns the results in the order of the jobs.
///
/// No job is started after a stop has been requested, so the results may cover only the first jobs. `stage_name` gives
/// the name under which a job appears in progress reports.
pub fn map<J: Sync, R: Send>(
    jobs: &[J],
    options: &Options,
    stage_name: impl Fn(&J) -> &str,
    work: impl Fn(&J, &Options) -> R + Sync,
) -> Vec<R> {
    let workers = options.threads.map_or_else(cores, NonZeroUsize::get).min(jobs.len());
    // A single job may use all the cores, as any run does.
    let threads_per_job = if jobs.len() > 1 { Some(NonZeroUsize::MIN) } else { options.threads };
    let stop = &options.stop;
    let next_job = AtomicUsize::new(0);
    let worker = &|results: mpsc::Sender<(usize, R)>| {
        let job_options = Options { threads: threads_per_job, ..Options::default() }.stopped_by(stop);
        // A worker finishes every job that it takes, so that the results have no gap.
        while !stop.is_requested() {
            let index = next_job.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(index) else { break };
            if results.send((index, work(job, &job_options))).is_err() {
                break;
            }
        }
    };

    let (sender, receiver) = mpsc::channel();
    let mut results = Vec::new();
    std::thread::scope(|scope| {
        // This consumes `sender`, so the channel disconnects when the last worker ends.
        for sender in std::iter::repeat_n(sender, workers) {
            scope.spawn(move || worker(sender));
        }
        loop {
            match receiver.recv_timeout(PROGRESS_INTERVAL) {
                Ok(result) => results.push(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let latest = results.last().map_or(0, |(index, _)| *index);
            options.report_progress(stage_name(&jobs[latest]), results.len() as f64 / jobs.len() as f64);
        }
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
