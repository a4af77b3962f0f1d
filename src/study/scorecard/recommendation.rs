//! Writes the sentences with which a scorecard opens. They say which fabric to choose for which work.

use flitwise_base::support::text::list;

use super::Ranking;
use crate::scenario::title;
use crate::study::comparison::{Measure, margin};

/// All the fabrics count as close if the slowest takes at most this many times as long as the fastest.
const MAX_CLOSE_SPREAD: f64 = 1.05;

/// Recommends a fabric only for the kinds of work at which it is first on equal hardware too.
pub fn of(fabrics: &[String], rankings: &[Ranking]) -> String {
    // Each group of leading fabrics, with the kinds of work at which it leads.
    let mut choices: Vec<(&[String], Vec<String>)> = Vec::new();
    let mut others = Vec::new();
    for ranking in rankings {
        let Some(verdict) = &ranking.verdict else { continue };
        let configured = RelativeTimes { fabrics, ratios: &ranking.as_configured };
        let equal = RelativeTimes { fabrics, ratios: &ranking.equal_hardware };
        let work = ranking.work;
        if verdict.first.is_empty() {
            others.push(format!("For {work} there is no clear winner: {}.", lost_lead(&configured, &equal)));
        } else if let Some(lead) = configured.lead_of(&verdict.first)
            && let Some(equal_lead) = equal.lead_of(&verdict.first)
        {
            let work = format!("{work} ({lead} ahead of the next, and {equal_lead} on equal hardware)");
            match choices.iter_mut().find(|(first, _)| **first == verdict.first) {
                Some((_, works)) => works.push(work),
                None => choices.push((&verdict.first, vec![work])),
            }
        } else {
            others.push(format!("For {work} the fabrics are tied."));
        }
    }

    let mut sentences = Vec::new();
    for (first, works) in &choices {
        let names = Vec::from_iter(first.iter().map(|fabric| title(fabric))).join(" or ");
        sentences.push(format!("Choose {names} for {}.", list(works)));
    }
    sentences.extend(others);
    if sentences.is_empty() {
        return "Fewer than two fabrics could be ranked, so there is no recommendation.".into();
    }
    sentences.join(" ")
}

/// Each fabric's time divided by the best fabric's time, on one kind of hardware.
struct RelativeTimes<'a> {
    fabrics: &'a [String],
    ratios: &'a [Option<f64>],
}

impl RelativeTimes<'_> {
    fn ranked(&self) -> impl Iterator<Item = (&String, f64)> {
        self.fabrics.iter().zip(self.ratios).filter_map(|(fabric, ratio)| Some((fabric, (*ratio)?)))
    }

    fn leaders(&self) -> Vec<String> {
        self.ranked()
            .filter(|&(_, ratio)| Measure::order(1.0, ratio).is_eq())
            .map(|(fabric, _)| fabric.clone())
            .collect()
    }

    /// Returns the margin of `leaders` over the best of the other fabrics, or `None` if there are no others.
    fn lead_of(&self, leaders: &[String]) -> Option<String> {
        self.ranked()
            .filter(|(fabric, _)| !leaders.contains(fabric))
            .map(|(_, ratio)| ratio)
            .reduce(f64::min)
            .map(margin)
    }
}

/// Describes a lost lead, as in `NVLink leads by 8.6% as configured, but on equal hardware all are within 2.9%`.
fn lost_lead(configured: &RelativeTimes, equal: &RelativeTimes) -> String {
    let names = |fabrics: &[String]| list(fabrics.iter().map(|fabric| title(fabric)));
    let leaders = configured.leaders();
    let verb = if leaders.len() == 1 { "leads" } else { "lead" };
    let lead = configured.lead_of(&leaders).map_or(String::new(), |lead| format!(" by {lead}"));
    let spread = equal.ranked().map(|(_, ratio)| ratio).fold(1.0, f64::max);
    let equal_leaders = equal.leaders();
    let outcome = if equal.ranked().count() < configured.ranked().count() {
        "not all could be ranked on equal hardware".into()
    } else if spread <= MAX_CLOSE_SPREAD {
        format!("on equal hardware all are within {}", margin(spread))
    } else if equal_leaders == leaders {
        "the faster ports could account for that".into()
    } else if let [only] = &equal_leaders[..] {
        format!("on equal hardware {} is ahead", title(only))
    } else {
        format!("on equal hardware {} are tied", names(&equal_leaders))
    };
    format!("{} {verb}{lead} as configured, but {outcome}", names(&leaders))
}
