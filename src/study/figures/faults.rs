//! The effects of a run's faults and bit errors.

use flitwise_base::config::Choice;
use flitwise_base::topology::Link;
use flitwise_base::units::Time;
use flitwise_protocol::Counter;
use flitwise_simulator::pod::{FaultKind, FaultReaction, Outcome, PodConfig, PortConfig};
use serde::Serialize;

use crate::study::experiment::Experiment;

/// A run warns if its FEC loses more than this share of the codewords.
const MAX_CODEWORD_LOSS: f64 = 0.05;

/// How the pod reacted to one fault.
#[derive(Clone, Debug, Serialize)]
pub struct FaultFigures {
    #[serde(serialize_with = "Choice::serialize_name")]
    pub kind: FaultKind,
    /// The link, switch or accelerator that has the fault.
    pub place: String,
    pub at_ns: f64,
    /// The time from the fault until the first reaction to it, or `None` if there was no reaction.
    pub time_to_detect_ns: Option<f64>,
    /// The time from the fault until the last reaction to it, or `None` if the pod did not recover during the run.
    pub time_to_recover_ns: Option<f64>,
    /// The events that are attributed to the fault, in the order of their first occurrence.
    pub events: Vec<EventFigures>,
}

/// How often one kind of event occurred, and when.
#[derive(Clone, Debug, Serialize)]
pub struct EventFigures {
    pub event: FaultReaction,
    pub count: u64,
    pub first_ns: f64,
    pub last_ns: f64,
}

/// The goodput of the whole pod in consecutive intervals.
#[derive(Clone, Debug, Serialize)]
pub struct GoodputOverTime {
    /// The length of each interval but the last, which extends to the end of the run.
    pub step_ns: f64,
    pub pod_gbps: Vec<f64>,
}

impl GoodputOverTime {
    pub fn of(outcome: &Outcome) -> Self {
        let mut deliveries = outcome.deliveries.clone();
        deliveries.record(outcome.end, 0);
        let step_ns = deliveries.step().as_nanos();
        let mut bytes = deliveries.values;
        // A very short last interval would give a meaningless rate, so it is joined to the one before it.
        if let [.., before, last] = &mut bytes[..] {
            *before += *last;
            bytes.pop();
        }
        let mut pod_gbps = Vec::new();
        for (index, &delivered) in bytes.iter().enumerate() {
            let is_last = index + 1 == bytes.len();
            let length_ns = if is_last { (nanos(outcome.end) - step_ns * index as f64).max(1.0) } else { step_ns };
            pod_gbps.push(8.0 * delivered as f64 / length_ns);
        }
        Self { step_ns, pod_gbps }
    }
}

/// The losses that `link.ber` causes in theory, if bit errors are independent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ExpectedErrors {
    /// The probability that the FEC cannot correct a codeword.
    pub codeword_loss: f64,
    /// The mean time between uncorrectable codewords anywhere in the pod.
    pub seconds_between_losses: f64,
}

impl ExpectedErrors {
    /// Returns `None` if the links lose nothing, or if their errors come in bursts.
    pub fn of(pod: &PodConfig, warnings: &mut Vec<String>) -> Option<Self> {
        let PortConfig { hardware, capabilities, .. } = pod.main();
        let codeword_loss = capabilities.coding.fec.loss(hardware.ber);
        let has_independent_losses = codeword_loss > 0.0 && hardware.burst_length == 1.0;
        if !has_independent_losses {
            return None;
        }
        if codeword_loss > MAX_CODEWORD_LOSS {
            let percent = 100.0 * codeword_loss;
            warnings.push(format!("`link.ber` is too high for this FEC, which loses {percent:.0}% of its codewords"));
        }
        // Both ends of each link send codewords, and a faster link sends more of them.
        let codeword_time = capabilities.coding.codeword_time;
        let senders_like_main = |link: &Link| {
            2.0 * codeword_time.0 as f64 / pod.of_class(link.class).capabilities.coding.codeword_time.0 as f64
        };
        let senders: f64 = pod.wiring.network.links().iter().map(senders_like_main).sum();
        let seconds_between_losses = codeword_time.as_nanos() / 1e9 / senders / codeword_loss;
        Some(Self { codeword_loss, seconds_between_losses })
    }
}

/// Works out the figures of each fault, and adds what the user should know about them to `assumptions` and `warnings`.
pub fn fault_figures(
    experiment: &Experiment,
    outcome: &Outcome,
    assumptions: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Vec<FaultFigures> {
    let Experiment { pod, faults, .. } = experiment;
    let has_background_errors = pod.main().hardware.is_noisy(pod.main().capabilities.coding.fec);
    let mut figures = Vec::new();
    for (index, fault) in faults.plan.faults.iter().map(|fault| &fault.fault).enumerate() {
        let start = fault.times.start;
        if start > outcome.end {
            warnings.push(format!(
                "fault {} is at {}, and the run had ended at {}",
                index + 1,
                start.since_start(),
                outcome.end.since_start()
            ));
        }

        // An aborted run is simulated past its reported end, until it is certain that nothing more will happen.
        let is_after_end = |time: Time| outcome.aborted && time > outcome.end;
        let mut events = events_of(index, outcome);
        let recovery_was_pending =
            events.iter().any(|span| span.event == FaultReaction::Recovery && is_after_end(span.last));
        events.retain(|span| !is_after_end(span.first));
        events.sort_by_key(|span| span.first);

        let reaction = Reaction::to(fault.kind, start, &events, has_background_errors);
        let outlasts_run = fault.kind.is_noise() && fault.times.end > outcome.end;
        let is_unrecovered = outlasts_run
            || recovery_was_pending
            || reaction.recovered.is_some_and(is_after_end)
            || outcome.journal.unrecovered.contains(&index);
        let since_fault = |time: Time| (time - start.min(time)).as_nanos();
        figures.push(FaultFigures {
            kind: fault.kind,
            place: fault.place.clone(),
            at_ns: nanos(start),
            time_to_detect_ns: reaction.detected.map(since_fault),
            time_to_recover_ns: if is_unrecovered { None } else { reaction.recovered.map(since_fault) },
            events: events.iter().map(EventSpan::figures).collect(),
        });
    }

    if figures.len() > 1 && outcome.journal.entries.keys().any(|(_, event)| !event.is_link_event()) {
        let assumption = "a time-out, a resend or a failover is attributed to the latest fault before it, which need \
                          not be its cause";
        assumptions.push(assumption.into());
    }
    let timeouts = outcome.counters.get(Counter::ResponseTimeouts);
    if timeouts > 0
        && let Some(timeout) = faults.timeout
        && !experiment.scenario.is_set("endpoint.timeout")
    {
        warnings.push(format!(
            "{timeouts} transactions timed out after {timeout}, which is the assumed default of `endpoint.timeout`"
        ));
    }
    figures
}

/// The occurrences of one kind of event that are attributed to one fault.
struct EventSpan {
    event: FaultReaction,
    count: u64,
    first: Time,
    last: Time,
}

impl EventSpan {
    fn figures(&self) -> EventFigures {
        EventFigures { event: self.event, count: self.count, first_ns: nanos(self.first), last_ns: nanos(self.last) }
    }
}

fn events_of(fault_index: usize, outcome: &Outcome) -> Vec<EventSpan> {
    let mut events = Vec::new();
    for (&(fault, event), entry) in &outcome.journal.entries {
        if fault == fault_index {
            events.push(EventSpan { event, count: entry.count, first: entry.first, last: entry.last });
        }
    }
    events
}

/// The times when the pod first reacted to a fault, and when it last did.
struct Reaction {
    detected: Option<Time>,
    recovered: Option<Time>,
}

impl Reaction {
    fn to(kind: FaultKind, start: Time, events: &[EventSpan], has_background_errors: bool) -> Self {
        if kind == FaultKind::LateAccelerator {
            let admission = events.iter().find(|span| span.event == FaultReaction::Admission);
            return Self { detected: None, recovered: admission.map(|span| span.last) };
        }
        let takes_links_down = matches!(
            kind,
            FaultKind::LinkDown | FaultKind::DeadSwitch | FaultKind::DeadAccelerator | FaultKind::SwappedCables
        );
        if takes_links_down && start == Time::ZERO {
            // The fabric manager knows of the fault before the run starts.
            return Self { detected: Some(start), recovered: Some(start) };
        }

        let is_reaction = |span: &&EventSpan| match span.event {
            // If links lose codewords anyway, a retransmission says nothing about a fault.
            FaultReaction::Replay | FaultReaction::Resend => !has_background_errors,
            FaultReaction::LinkUp | FaultReaction::Admission => false,
            _ => true,
        };
        // Retransmissions into a dead link delay nothing once the traffic has moved to other links.
        let has_moved =
            events.iter().any(|span| matches!(span.event, FaultReaction::FailoverDone | FaultReaction::Recovery));
        let delays_recovery = |span: &&EventSpan| {
            !has_moved || !matches!(span.event, FaultReaction::Replay | FaultReaction::Resend | FaultReaction::Flush)
        };
        Self {
            detected: events.iter().filter(is_reaction).map(|span| span.first).min(),
            recovered: events.iter().filter(is_reaction).filter(delays_recovery).map(|span| span.last).max(),
        }
    }
}

fn nanos(time: Time) -> f64 {
    time.since_start().as_nanos()
}
