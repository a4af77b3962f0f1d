//! What came of a run's faults. These types are the JSON format, field for field.

use serde::Serialize;

use super::experiment::Experiment;
use super::figures::nanos;
use flitwise_base::units::Time;
use flitwise_simulator::pod::{Event, FaultKind, Outcome, Plan};

#[derive(Clone, Debug, Serialize)]
pub struct FaultFigures {
    pub kind: FaultKind,
    pub place: String,
    pub at_ns: f64,
    pub time_to_detect_ns: Option<f64>,
    pub time_to_recover_ns: Option<f64>,
    pub events: Vec<EventFigures>,
}

#[derive(Clone, Debug, Serialize)]
pub struct EventFigures {
    pub event: Event,
    pub count: u64,
    pub first_ns: f64,
    pub last_ns: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct GoodputOverTime {
    pub step_ns: f64,
    pub pod_gbps: Vec<f64>,
}

/// What `link.ber` comes to, if its errors are independent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ExpectedErrors {
    pub codeword_loss: f64,
    /// Over all the links of the pod.
    pub seconds_between_losses: f64,
}

pub fn expected_errors(
    Plan { hardware, capabilities, wiring, .. }: &Plan,
    warnings: &mut Vec<String>,
) -> Option<ExpectedErrors> {
    let codeword_loss =
        Some(capabilities.coding.fec.loss(hardware.ber)).filter(|&loss| loss > 0.0 && hardware.burst_length == 1.0)?;
    if codeword_loss > 0.05 {
        warnings
            .push(format!("`link.ber` is beyond this FEC, which loses {:.0}% of its codewords", 100.0 * codeword_loss));
    }
    let senders = wiring.ports() + wiring.places.len() - usize::from(wiring.nodes());
    let seconds_between_losses = capabilities.coding.codeword_time.as_nanos() / 1e9 / senders as f64 / codeword_loss;
    Some(ExpectedErrors { codeword_loss, seconds_between_losses })
}

pub fn faults(
    experiment: &Experiment,
    outcome: &Outcome,
    assumptions: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Vec<FaultFigures> {
    let (plan, mut all) = (&experiment.plan, Vec::new());
    for (index, fault) in plan.schedule.faults.iter().map(|fault| &fault.checked).enumerate() {
        let (kind, at, entries) = (fault.kind, fault.times.start, outcome.journal.entries.iter());
        let mut events: Vec<_> =
            entries.filter(|(key, _)| key.0 == index).map(|(&(_, event), &entry)| (event, entry)).collect();
        // An aborted run is simulated until it is plain that nothing more will come.
        let is_late = |time: Time| outcome.aborted && time > outcome.end;
        let was_pending = events.iter().any(|(event, entry)| *event == Event::Recovery && is_late(entry.last));
        events.retain(|(_, entry)| !is_late(entry.first));
        events.sort_by_key(|(_, entry)| entry.first);
        // Where links lose codewords anyway, a replay says nothing of a fault.
        let has_background = plan.hardware.is_noisy(plan.capabilities.coding.fec);
        let is_reaction = |event| match event {
            Event::Replay | Event::Resend => !has_background,
            Event::LinkUp | Event::Admission => false,
            _ => true,
        };
        let reactions = events.iter().filter(|&&(event, _)| is_reaction(event));
        // What is still resent into a dead link after traffic has left it holds nothing up.
        let has_moved = events.iter().any(|(event, _)| matches!(event, Event::FailoverDone | Event::Recovery));
        let endings = reactions
            .clone()
            .filter(|(event, _)| !has_moved || !matches!(event, Event::Replay | Event::Resend | Event::Flush));
        let (mut first, mut last) =
            (reactions.map(|(_, entry)| entry.first).min(), endings.map(|(_, entry)| entry.last).max());
        let is_dark = matches!(
            kind,
            FaultKind::LinkDown | FaultKind::DeadSwitch | FaultKind::DeadAccelerator | FaultKind::SwappedCables
        );
        if kind == FaultKind::LateAccelerator {
            (first, last) =
                (None, events.iter().find(|(event, _)| *event == Event::Admission).map(|(_, entry)| entry.last));
        } else if is_dark && at == Time::ZERO {
            // Management knows of it before the run starts.
            (first, last) = (Some(at), Some(at));
        }
        let lingers = kind.is_noise() && fault.times.end > outcome.end || was_pending || last.is_some_and(is_late);
        let since = |time: Time| Some((time - at.min(time)).as_nanos());
        if at > outcome.end {
            warnings.push(format!(
                "fault {} is at {}, and the run had ended at {}",
                index + 1,
                at.since_start(),
                outcome.end.since_start()
            ));
        }
        all.push(FaultFigures {
            kind,
            place: fault.place.clone(),
            at_ns: nanos(at),
            time_to_detect_ns: first.and_then(since),
            time_to_recover_ns: last
                .filter(|_| !lingers && !outcome.journal.unrecovered.contains(&index))
                .and_then(since),
            events: Vec::from_iter(events.iter().map(|&(event, entry)| EventFigures {
                event,
                count: entry.count,
                first_ns: nanos(entry.first),
                last_ns: nanos(entry.last),
            })),
        });
    }
    if all.len() > 1 && outcome.journal.entries.keys().any(|(_, event)| !event.is_of_link()) {
        assumptions.push(
            "a time-out, a resend or a failover is put down to the latest fault before it, which need not be its cause"
                .into(),
        );
    }
    let timeout = plan.timeout.filter(|_| !experiment.scenario.is_set("endpoint.timeout"));
    if let (count @ 1.., Some(timeout)) = (outcome.counters.get("response_timeouts"), timeout) {
        warnings
            .push(format!("{count} transactions were given up after `endpoint.timeout`, {timeout}, which is assumed"));
    }
    all
}

/// The last step runs on to the end.
pub fn goodput(outcome: &Outcome) -> GoodputOverTime {
    let mut deliveries = outcome.deliveries.clone();
    deliveries.record(outcome.end, 0);
    let (step_ns, end_ns) = (deliveries.step().as_nanos(), nanos(outcome.end));
    if let [.., before, last] = &mut deliveries.values[..] {
        // A sliver of a step would give a wild rate, so it is joined to the one before.
        *before += std::mem::take(last);
        deliveries.values.pop();
    }
    let steps = deliveries.values.len();
    let length = |index: usize| if index + 1 == steps { (end_ns - step_ns * index as f64).max(1.0) } else { step_ns };
    let rate = |(index, &bytes): (usize, &u64)| 8.0 * bytes as f64 / length(index);
    GoodputOverTime { step_ns, pod_gbps: deliveries.values.iter().enumerate().map(rate).collect() }
}
