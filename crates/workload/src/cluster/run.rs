//! Runs the jobs of a cluster side by side, and adds up what they spend.

use flitwise_base::config::Diagnostic;
use flitwise_base::support::Pool;
use flitwise_base::units::Time;
use flitwise_cluster::{Activity, Engine, Finished, Split};

use super::job::{ClusterWorkload, Job, Start};
use super::model::ClusterModel;
use crate::report::WorkloadReport;

/// A run may last fifty days, which leaves room in a `Time` for any sum of its delays.
const MAX_END: Time = Time(50 * 86_400 * 1_000_000_000_000);
/// The observer hears of the run's progress after this many instants.
const INSTANTS_BETWEEN_REPORTS: u64 = 1024;

/// Everything that the run of a cluster has measured.
pub struct ClusterOutcome {
    pub end: Time,
    /// The outcome of each workload.
    pub jobs: Vec<JobOutcome>,
    /// The time for which the busiest link of each kind was in use.
    pub busiest_links: Split,
    /// Whether the run was told to stop before its end.
    pub is_halted: bool,
    /// Whether any collective has used the in-network compute of the pods.
    pub uses_in_network: bool,
    pub warnings: Vec<String>,
    pub assumptions: Vec<String>,
}

#[derive(Clone, Default)]
pub struct JobOutcome {
    pub end: Time,
    pub senders: u32,
    pub phases: Vec<PhaseTotals>,
    /// What held the communication of the mean sender back. Work that overlaps other work counts in full.
    pub spent: Split,
    /// The bytes that accelerators sent within pods, and that NICs sent. A byte counts each time that it is sent.
    pub pod_bytes: f64,
    pub network_bytes: f64,
    pub report: WorkloadReport,
}

#[derive(Clone, Copy)]
pub struct PhaseTotals {
    pub start: Time,
    pub end: Time,
    pub operations: u64,
    pub payload: u64,
}

impl JobOutcome {
    fn add(&mut self, Start { work, at, .. }: &Start, finished: &Finished, now: Time) {
        self.spent += finished.spent * (f64::from(work.ranks) / f64::from(self.senders));
        self.pod_bytes += finished.pod_bytes;
        self.network_bytes += finished.network_bytes;
        let phase = &mut self.phases[usize::from(work.phase)];
        phase.start = phase.start.min(*at);
        phase.end = now;
        phase.operations = phase.operations.saturating_add(work.operations);
        phase.payload = phase.payload.saturating_add(work.payload);
    }
}

/// Runs workloads together. `goes_on` is told the share that is done now and then, and returns whether to go on.
pub fn run(
    mut model: ClusterModel,
    workloads: &[&dyn ClusterWorkload],
    goes_on: &mut dyn FnMut(f64) -> bool,
) -> Result<ClusterOutcome, Diagnostic> {
    let mut jobs: Vec<Box<dyn Job>> = Vec::new();
    let mut outcomes = Vec::new();
    for workload in workloads {
        let job = workload.job(&mut model)?;
        let unused_phase = PhaseTotals { start: Time::NEVER, end: Time::ZERO, operations: 0, payload: 0 };
        let phases = vec![unused_phase; workload.info().all_phases()];
        outcomes.push(JobOutcome { senders: job.senders(), phases, ..JobOutcome::default() });
        jobs.push(job);
    }

    let mut engine = Engine::new(model.links.into_patterns());
    let mut under_way = Pool::new();
    let mut is_due = vec![true; jobs.len()];
    let mut now = Time::ZERO;
    let mut is_halted = false;
    for instant in 0.. {
        for (owner, job) in jobs.iter_mut().enumerate() {
            if std::mem::take(&mut is_due[owner]) || job.next_deadline() <= now {
                outcomes[owner].end = now;
                for start in job.poll(now) {
                    let stages = start.work.stages.clone();
                    engine.start(
                        Activity { stages, owner: owner as u32, label: under_way.next_number().into() },
                        start.at,
                    );
                    under_way.insert(start);
                }
            }
        }
        let next = jobs.iter().map(|job| job.next_deadline()).fold(engine.next_event(), Time::min);
        if next == Time::NEVER {
            break;
        }
        if next > MAX_END {
            return Err(Diagnostic::new(
                "the run would last more than fifty days",
                "use a smaller workload, or a faster network",
            ));
        }
        if instant % INSTANTS_BETWEEN_REPORTS == 0 {
            is_halted = !goes_on(jobs.iter().map(|job| job.share_done()).fold(1.0, f64::min));
            if is_halted {
                break;
            }
        }
        now = next;
        for finished in engine.advance(now) {
            let owner = finished.activity.owner as usize;
            let slot = finished.activity.label as u32;
            outcomes[owner].add(&under_way[slot], &finished, now);
            jobs[owner].on_finished(now, under_way[slot].label);
            under_way.release(slot);
            is_due[owner] = true;
        }
    }

    for (outcome, job) in outcomes.iter_mut().zip(&mut jobs).filter(|_| !is_halted) {
        outcome.report = job.report()?;
    }
    Ok(ClusterOutcome {
        end: outcomes.iter().map(|outcome| outcome.end).max().unwrap_or_default(),
        jobs: outcomes,
        busiest_links: engine.busiest_links(),
        is_halted,
        uses_in_network: model.pod.uses_in_network,
        warnings: model.pod.notes.warnings().to_vec(),
        assumptions: model.pod.notes.assumptions().to_vec(),
    })
}
