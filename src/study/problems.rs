//! Why a run cannot be trusted.

use flitwise_base::transaction::EndpointId;
use flitwise_simulator::pod::{Integrity, Outcome};

/// More of the fabric's findings than this are only counted.
const MAX_FINDINGS: usize = 24;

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
    problems.extend(waits(outcome).filter(|_| !outcome.aborted));
    problems
}

pub fn waits(outcome: &Outcome) -> impl Iterator<Item = String> {
    by_accelerator(outcome.waits.iter().map(|(id, what)| (*id, format!("waits for {what}"))))
}

/// A line for each text, which names all the accelerators that have it. They must come in order.
pub fn by_accelerator(texts: impl IntoIterator<Item = (EndpointId, String)>) -> impl Iterator<Item = String> {
    let mut groups: Vec<(String, Vec<EndpointId>)> = Vec::new();
    for (id, text) in texts {
        match groups.iter_mut().find(|(known, _)| *known == text) {
            Some((_, ids)) => ids.push(id),
            None => groups.push((text, vec![id])),
        }
    }
    groups.into_iter().map(|(text, ids)| {
        let run = |run: &[EndpointId]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let runs: Vec<String> = ids.chunk_by(|id, next| id + 1 == *next).map(run).collect();
        let who = if ids.len() == 1 { "accelerator" } else { "each of accelerators" };
        format!("{who} {}: {text}", runs.join(", "))
    })
}
