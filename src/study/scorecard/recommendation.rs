//! The sentences with which a scorecard opens: which fabric for which work.

use super::Ranking;
use crate::scenario::title;
use crate::study::comparison::margin;
use crate::support::text::list;

/// Recommends a fabric only for the kinds of work at which it is first on equal hardware too.
pub fn of(fabrics: &[String], rankings: &[Ranking]) -> String {
    let mut choices: Vec<(&[String], Vec<String>)> = Vec::new();
    let mut tied = Vec::new();
    let mut open = Vec::new();
    for ranking in rankings {
        let Some(verdict) = &ranking.verdict else { continue };
        if verdict.first.is_empty() {
            open.push(ranking.work);
        } else if let Some(lead) = lead(fabrics, ranking, &verdict.first) {
            let work = format!("{} ({lead})", ranking.work);
            match choices.iter_mut().find(|(first, _)| **first == verdict.first) {
                Some((_, works)) => works.push(work),
                None => choices.push((&verdict.first, vec![work])),
            }
        } else {
            tied.push(ranking.work);
        }
    }

    let mut sentences = Vec::new();
    for (first, works) in &choices {
        let names = Vec::from_iter(first.iter().map(|fabric| title(fabric))).join(" or ");
        sentences.push(format!("Choose {names} for {}.", list(works)));
    }
    if !choices.is_empty() {
        sentences.push("Each such lead is over the next fabric, and survives equal hardware.".into());
    }
    if !tied.is_empty() {
        sentences.push(format!("For {}, the fabrics are tied.", list(tied)));
    }
    if !open.is_empty() {
        sentences.push(format!(
            "For {}, the lead does not survive equal hardware, so choose by the measured figures of real products.",
            list(open)
        ));
    }
    if sentences.is_empty() {
        return "Fewer than two fabrics could be ranked, so there is no recommendation.".into();
    }
    sentences.join(" ")
}

/// The margin of the first fabrics over the next, as `by 11%, and by 4.0% on equal hardware`. `None` if all are first.
fn lead(fabrics: &[String], ranking: &Ranking, first: &[String]) -> Option<String> {
    let over_next = |ratios: &[Option<f64>]| {
        let others = fabrics.iter().zip(ratios).filter(|(fabric, _)| !first.contains(fabric));
        others.filter_map(|(_, ratio)| *ratio).reduce(f64::min).map(margin)
    };
    Some(format!(
        "by {}, and by {} on equal hardware",
        over_next(&ranking.as_configured)?,
        over_next(&ranking.equal_hardware)?
    ))
}
