//! Runs independent jobs on all cores.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::options::{Options, PROGRESS_INTERVAL, Progress, cores};

/// How far one worker has got.
#[derive(Default)]
struct WorkerProgress {
    /// The number of jobs that it has ended.
    ended: usize,
    /// The share of its current job that is done.
    fraction: f64,
    /// What would make its current job quicker.
    quicker: Option<String>,
}

impl WorkerProgress {
    fn end_job(&mut self) {
        *self = Self { ended: self.ended + 1, ..Self::default() };
    }
}

fn lock(progress: &Mutex<WorkerProgress>) -> MutexGuard<'_, WorkerProgress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does as [`map`] does, for jobs that all appear under one name in progress reports.
pub fn map_as<J: Sync, R: Send>(
    stage: &str,
    jobs: &[J],
    options: &Options,
    work: impl Fn(&J, &Options) -> R + Sync,
) -> Vec<R> {
    let named = Vec::from_iter(jobs.iter().map(|job| (stage, job)));
    map(&named, options, |(stage, _)| stage, |(_, job), options| work(job, options))
}

/// Calls `work` on each job, and returns the results in the order of the jobs.
///
/// No job is started after a stop has been requested, so the results may cover only the first jobs. `stage_name` gives
/// the name under which a job appears in progress reports. A job that simulates must reserve its memory through the
/// options that it is given, and then waits while the others leave no room for it.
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
    let memory = &options.memory;
    let in_progress = Vec::from_iter((0..workers).map(|_| Mutex::<WorkerProgress>::default()));
    let worker = &|results: mpsc::Sender<(usize, R)>, current: &Mutex<WorkerProgress>| {
        let observer = |progress: &Progress| {
            let mut current = lock(current);
            current.fraction = progress.overall.unwrap_or(0.0);
            current.quicker = progress.quicker.map(Into::into);
        };
        let job_options = Options { threads: threads_per_job, memory: memory.clone(), ..Options::default() }
            .on_progress(&observer)
            .stopped_by(stop);
        // A worker finishes every job that it takes, so that the results have no gap.
        while !stop.is_requested() {
            let index = next_job.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(index) else { break };
            let result = work(job, &job_options);
            lock(current).end_job();
            if results.send((index, result)).is_err() {
                break;
            }
        }
    };

    let (sender, receiver) = mpsc::channel();
    let mut results = Vec::new();
    std::thread::scope(|scope| {
        // This consumes `sender`, so the channel disconnects when the last worker ends.
        for (sender, current) in std::iter::repeat_n(sender, workers).zip(&in_progress) {
            scope.spawn(move || worker(sender, current));
        }
        loop {
            match receiver.recv_timeout(PROGRESS_INTERVAL) {
                Ok(result) => results.push(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let latest = results.last().map_or(0, |(index, _)| *index);
            let mut done = 0.0;
            let mut quicker = None;
            for current in &in_progress {
                let current = lock(current);
                done += current.ended as f64 + current.fraction;
                quicker = quicker.or_else(|| current.quicker.clone());
            }
            options.report_progress_with(stage_name(&jobs[latest]), done / jobs.len() as f64, quicker.as_deref());
        }
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
