//! Says why one run of a job is quicker than another, from the difference in how their steps divide.

use flitwise_base::support::text::{counted, list};
use flitwise_workload::Mode;

use super::words::{gibibytes, sequences_per_accelerator};
use crate::report::format::time;
use crate::study::Trial;

/// A part of a step is named if it differs by at least this share of the part that differs most.
const MIN_NAMED_SHARE: f64 = 0.15;
const IDLE: &str = "idle accelerators";

/// Explains the lead of `winner` over `other`, which go by these names. The winner must make more tokens a second for
/// each accelerator.
pub fn explain(winner_name: &str, winner: &Trial, other_name: &str, other: &Trial) -> String {
    let (ours, theirs) = (&winner.job, &other.job);
    let is_same_step = ours.tokens == theirs.tokens
        && ours.layout.accelerators == theirs.layout.accelerators
        && available(winner) == available(other);
    // Steps of unequal size are compared by the time of one accelerator for one token.
    let (unit, scale) = match is_same_step {
        true => ("In a step", ours.tokens as f64 / f64::from(ours.layout.accelerators)),
        false => ("In an accelerator's time for each token", 1.0),
    };
    let differences = parts(winner).into_iter().zip(parts(other));
    let mut savings = Vec::from_iter(differences.map(|((name, own), (_, others))| (name, scale * (others - own))));
    savings.retain(|(name, _)| !is_same_step || name != IDLE);
    savings.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
    let min_named = MIN_NAMED_SHARE * savings[0].1.abs();
    // The largest saving is named even if a loss dwarfs it, since the savings together outweigh the losses.
    let largest_saving = savings.iter().map(|&(_, nanos)| nanos).fold(0.0, f64::max);
    savings.retain(|&(_, nanos)| nanos.abs() >= min_named || nanos == largest_saving && nanos > 0.0);
    let phrases = |sign: f64, word: &str| {
        let of_sign = savings.iter().filter(|&&(_, nanos)| sign * nanos > 0.0);
        list(of_sign.map(|(name, nanos)| format!("{} {word} on {name}", time(nanos.abs()))))
    };
    let mut text = format!("{unit}, compared with {other_name}, {winner_name} spends {}", phrases(1.0, "less"));
    match phrases(-1.0, "more") {
        losses if losses.is_empty() => text += ".",
        losses => text += &format!(", and {losses}."),
    }
    decode_causes([(winner_name, winner), (other_name, other)]) + &text
}

/// Returns the number of accelerators that a trial could have used.
fn available(trial: &Trial) -> f64 {
    (trial.job.tokens_per_s / trial.tokens_per_s_per_accelerator).round()
}

/// Divides the accelerators' time for one token into parts. They add up to the inverse of the trial's rate.
fn parts(trial: &Trial) -> Vec<(String, f64)> {
    let job = &trial.job;
    let used = f64::from(job.layout.accelerators);
    let tokens = job.tokens as f64;
    let named = |name: &str| match name {
        "compute" => name.to_owned(),
        _ if name.ends_with("communication") => format!("exposed {name}"),
        _ => format!("the {name}"),
    };
    let mut parts = Vec::from(job.step_split_ns.parts().map(|(name, nanos)| (named(name), nanos * used / tokens)));
    parts.push((IDLE.into(), job.step_ns * (available(trial) - used) / tokens));
    parts
}

/// Gives the causes of a lead in decode, with a space after each sentence. A step reads the weights whatever its batch,
/// so the weights and the batch decide much of the compute for a token.
fn decode_causes(named: [(&str, &Trial); 2]) -> String {
    let [(winner_name, winner), (other_name, other)] = named;
    let (ours, theirs) = (&winner.job, &other.job);
    let mut text = String::new();
    if ours.mode != Mode::Decode {
        return text;
    }
    let [own, others] = [winner, other].map(expert_group);
    if own != others {
        text += &format!("With {winner_name}, an expert group is {own}; with {other_name}, it is {others}. ");
    }
    let [own, others] = [ours, theirs].map(|job| gibibytes(job.memory.weights));
    if own != others {
        text += &format!("With {winner_name}, a rank has {own} of weights to read, against {others}. ");
    }
    let halving = match (winner.hides_exchange, other.hides_exchange) {
        (true, true) => (own != others).then_some("each"),
        (true, false) => Some(winner_name),
        (false, true) => Some(other_name),
        (false, false) => None,
    };
    if let Some(name) = halving {
        text += &format!(
            "To hide the exchange of tokens, {name} runs its batch in two halves, and so reads its weights twice. "
        );
    }
    let [own, others] = [ours, theirs].map(sequences_per_accelerator);
    if own != others {
        text += &format!(
            "Within the limits of time and memory, {winner_name} takes {own} sequences for each accelerator, against \
             {others}. "
        );
    }
    text
}

/// Says how wide a trial's expert group is, and where it lies.
fn expert_group(trial: &Trial) -> String {
    let ranks = counted(trial.job.layout.expert_parallel, "rank");
    match trial.expert_pods {
        _ if trial.job.layout.expert_parallel == 1 => ranks,
        Some(1) => format!("{ranks} within one pod"),
        Some(pods) => format!("{ranks} in {pods} pods, whose tokens cross the network"),
        None => ranks,
    }
}
