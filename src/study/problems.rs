//! The messages that say why the result of a run cannot be trusted.

use flitwise_base::transaction::EndpointId;
use flitwise_simulator::pod::{Integrity, Outcome};

/// At most this many of the fabric's findings are listed. The rest are only counted.
const MAX_FINDINGS: usize = 24;

/// Lists the problems of a run: an early stop, a stall, or a check that failed.
pub fn of(outcome: &Outcome) -> Vec<String> {
    if outcome.halted {
        return vec![format!("the run was stopped after {}, so its figures are partial", outcome.end.since_start())];
    }
    let mut problems = Vec::new();
    if outcome.stalled {
        problems.push(format!("the run stalled, and was given up after {}", outcome.end.since_start()));
    }
    if outcome.integrity != Integrity::default() {
        let Integrity { lost, duplicated, corrupted, misordered } = outcome.integrity;
        problems.push(format!(
            "transactions: {lost} lost, {duplicated} duplicated, {corrupted} corrupted, {misordered} misordered"
        ));
    }
    problems.extend(outcome.findings.iter().take(MAX_FINDINGS).cloned());
    if outcome.findings.len() > MAX_FINDINGS {
        problems.push(format!("and {} more", outcome.findings.len() - MAX_FINDINGS));
    }
    if !outcome.aborted {
        problems.extend(waits(outcome));
    }
    problems
}

/// Says what the accelerators were still waiting for when the run ended.
pub fn waits(outcome: &Outcome) -> impl Iterator<Item = String> {
    by_accelerator(outcome.waits.iter().map(|(id, what)| (*id, format!("waits for {what}"))))
}

/// Gives one line for each distinct message, which names all the accelerators that have that message. The messages must
/// be in the order of their accelerators' ids.
pub fn by_accelerator(messages: impl IntoIterator<Item = (EndpointId, String)>) -> impl Iterator<Item = String> {
    let mut groups: Vec<(String, Vec<EndpointId>)> = Vec::new();
    for (id, message) in messages {
        match groups.iter_mut().find(|(known, _)| *known == message) {
            Some((_, ids)) => ids.push(id),
            None => groups.push((message, vec![id])),
        }
    }
    groups.into_iter().map(|(message, ids)| {
        let subject = if ids.len() == 1 { "accelerator" } else { "each of accelerators" };
        format!("{subject} {}: {message}", id_ranges(&ids))
    })
}

/// Writes ascending ids with consecutive ones joined, as in `0-3, 6`.
fn id_ranges(ids: &[EndpointId]) -> String {
    let range = |consecutive: &[EndpointId]| match consecutive {
        [first, .., last] => format!("{first}-{last}"),
        _ => consecutive[0].to_string(),
    };
    Vec::from_iter(ids.chunk_by(|id, next| id + 1 == *next).map(range)).join(", ")
}
