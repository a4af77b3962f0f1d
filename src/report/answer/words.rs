//! Phrases and sentences about a job, its layouts and its systems.

use flitwise_base::support::text::{counted, list};
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_workload::job_keys::{SEQUENCE, SERVING};
use flitwise_workload::{JobFigures, Mode};

use crate::report::format::{assumption, significant, time, with_suffix};
use crate::study::{Evaluation, Layouts, SystemResult, SystemSize};

/// Names the workload, as in `decode of deepseek-v3 in fp8 with 4096-token sequences at up to 50 ms a token`.
pub fn workload(evaluation: &Evaluation) -> String {
    let Some(job) = evaluation.systems.iter().find_map(SystemResult::job) else { return "this workload".into() };
    let limit = evaluation.max_tpot_ns.map(|limit| format!(" at up to {} a token", round_time(limit)));
    let step = match job.mode {
        Mode::Training => "training",
        Mode::Prefill => "prefill of",
        Mode::Decode => "decode of",
    };
    let details_of = |system: &SystemResult| {
        Some(format!(" in {} with {}-token sequences", system.job()?.precision, system.setting(&SEQUENCE)?.text()))
    };
    // The files of the systems may give them different jobs, of which a warning tells.
    let mut all = evaluation.systems.iter().filter_map(details_of);
    let details = all.next().filter(|first| all.all(|other| other == *first));
    format!("{step} {}{}{}", job.model, details.unwrap_or_default(), limit.unwrap_or_default())
}

/// Writes a time that a user has chosen, without trailing zeros.
pub fn round_time(nanos: f64) -> String {
    let text = time(nanos);
    let (number, unit) = text.split_once(' ').unwrap_or_default();
    format!("{} {unit}", without_trailing_zeros(number))
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// Says how much larger one figure is than another, as in `12% more than` or `2.5 times as many as`. Any `things` go
/// before the last word, with a space before them.
pub fn more_than(ratio: f64, things: &str) -> String {
    match 100.0 * (ratio - 1.0) {
        percent @ ..9.95 => format!("{percent:.1}% more{things} than"),
        percent @ ..99.5 => format!("{percent:.0}% more{things} than"),
        _ => format!("{ratio:.1} times as many{things} as"),
    }
}

/// Writes a job's rate, as in `2785 tokens/s for each accelerator`.
pub fn rate(tokens_per_s_per_accelerator: f64) -> String {
    format!("{} tokens/s for each accelerator", with_suffix(tokens_per_s_per_accelerator))
}

/// Describes a size, as in `2 pods of 72`.
pub fn pods(size: SystemSize) -> String {
    format!("{} of {}", counted(size.pods, "pod"), size.pod_size)
}

pub fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

/// Writes the number of sequences that each accelerator of a job works on.
pub fn sequences_per_accelerator(job: &JobFigures) -> String {
    without_trailing_zeros(&significant(job.layout.batch as f64 / f64::from(job.layout.accelerators))).into()
}

/// Says what was tried on some systems, and what did not fit.
pub fn what_was_tried(systems: &[SystemResult]) -> Option<String> {
    let searched = Vec::from_iter(systems.iter().filter_map(|system| system.layouts.as_ref()));
    let total = |count: fn(&Layouts) -> usize| searched.iter().copied().map(count).sum::<usize>();
    let subject = match searched.len() {
        0 => return None,
        1 => "The search".into(),
        searches => format!("In all, {searches} searches"),
    };
    let misfits = match total(|layouts| layouts.too_large) {
        0 => String::new(),
        too_large => format!(", of which {too_large} did not fit in memory,"),
    };
    let estimated = counted(total(|layouts| layouts.estimated), "layout");
    let simulated = total(|layouts| layouts.distinct().len());
    let mut sentences = vec![format!("{subject} estimated {estimated}{misfits} and simulated {simulated}.")];
    for system in systems {
        let Some(misfit) = system.layouts.as_ref().and_then(|layouts| layouts.nearest_misfit.as_ref()) else {
            continue;
        };
        let place = if systems.len() > 1 { format!(" on {}", system.name) } else { String::new() };
        sentences
            .push(format!("With more memory{place}, {} might be quicker, but {}.", misfit.description, misfit.reason));
    }
    Some(sentences.join(" "))
}

/// Gives a sentence for each system that has no rank, with the reason.
pub fn unranked(evaluation: &Evaluation) -> Vec<String> {
    let reason = |system: &SystemResult| {
        let name = &system.name;
        if let Some(refusal) = &system.refusal {
            return Some(format!("{name} cannot run the workload: {}.", refusal.summary()));
        }
        system.run.as_ref().filter(|_| system.performance().is_none())?;
        Some(match (system.job(), evaluation.max_tpot_ns) {
            (Some(job), Some(limit)) => format!(
                "{name} is not ranked: its quickest layout takes {} for a token, and the limit is {}.",
                time(job.step_ns),
                round_time(limit)
            ),
            _ => format!("{name} is not ranked, since not all its work was done."),
        })
    };
    evaluation.systems.iter().filter_map(reason).collect()
}

/// Lists what a study has chosen for the user, and which accelerators are idle.
pub fn notes(evaluation: &Evaluation) -> Vec<String> {
    let mut notes = Vec::new();
    if evaluation.mode.is_none() {
        let description = evaluation.systems.iter().find_map(|system| system.figures()?.heading.first());
        notes.extend(description.map(|description| format!("The workload is {description}.")));
    }
    let has_default_batch = |job: &&JobFigures| Some(job.layout.batch) == evaluation.default_batch;
    if let Some(job) = evaluation.systems.iter().filter_map(SystemResult::job).find(has_default_batch) {
        notes.push(format!(
            "`workload.batch` is not set, so every layout takes {} in a step, which is {} tokens.",
            counted(job.layout.batch, "sequence"),
            with_suffix(job.tokens as f64)
        ));
    }
    if let Some(limit) = evaluation.max_tpot_ns {
        notes.push(format!("A token may take up to {}; `--max-tpot` sets that limit.", round_time(limit)));
    }
    let leaves_out_prefill = |system: &SystemResult| {
        let is_colocated = system.setting(&SERVING).is_some_and(|serving| serving.value == "colocated");
        system.job().is_some_and(|job| job.mode == Mode::Decode) && !is_colocated
    };
    if evaluation.systems.iter().any(leaves_out_prefill) {
        notes.push("The cost of a token is that of decode alone, and leaves out the accelerators of prefill.".into());
    }
    for system in &evaluation.systems {
        let Some(size) = system.size.filter(|_| system.run.is_some()) else { continue };
        let used = system.job().map_or(size.accelerators, |job| job.layout.accelerators);
        if used < size.installed() {
            notes.push(format!(
                "{} has {} accelerators in {}, and the workload uses {used}. The price and the power are those of all.",
                system.name,
                size.installed(),
                pods(size)
            ));
        }
    }
    let assumptions = evaluation
        .merged_lines(|system| system.figures().map(|run| run.modelling_assumptions().to_vec()).unwrap_or_default());
    notes.extend(assumptions.iter().map(|text| assumption(text)));
    notes
}

/// Says which figures of `flitwise run` differ from a system's, since some of its accelerators are idle.
pub fn difference_from_run(system: &SystemResult) -> Option<String> {
    let size = system.size?;
    let mut differences = Vec::new();
    if let Some(job) = system.job().filter(|job| job.layout.accelerators < size.accelerators) {
        differences.push(format!(
            "counts only the {} accelerators in use, and so gives {}",
            job.layout.accelerators,
            rate(job.tokens_per_s_per_accelerator)
        ));
    }
    let pod_share = system.settings.get(ACCELERATORS.name()).and_then(|share| share.as_u64());
    if let Some(share) = pod_share.filter(|&share| share < size.pod_size.into()) {
        differences.push(format!("prices pods of {share} in place of {}", size.pod_size));
    }
    (!differences.is_empty()).then(|| format!("That run {}.", differences.join(". It also ")))
}

/// Joins the names of systems for a sentence.
pub fn names<'a>(systems: impl IntoIterator<Item = &'a SystemResult>) -> String {
    list(systems.into_iter().map(|system| &system.name))
}
