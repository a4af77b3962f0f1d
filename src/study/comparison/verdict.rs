//! Which fabric is first, by how much, and whether that survives equal hardware. `Verdict` is the JSON format.

use serde::Serialize;

use super::equal::Factor;
use super::measure::Measure;
use crate::scenario::title;
use flitwise_base::support::text::list;

/// A factor is named as a cause if it alone removes this share of what equal hardware removes from a gap.
const MIN_SHARE_OF_GAP: f64 = 0.25;
/// The cause of the last fabric's gap is looked for if the gap is this large, and equal hardware at least halves it.
const MIN_GAP_TO_EXPLAIN: f64 = 0.05;

const FASTER_PORTS: &str = "a faster port, since the fabrics do not offer the same rates";
const SEVERAL_FACTORS: &str = "several differences of hardware together";

/// One fabric that did all its work. Its figures are times in any one unit, so less is better.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The caller's number for the fabric.
    pub index: usize,
    pub fabric: &'a str,
    pub port_gbps: f64,
    pub assumptions: &'a [String],
    pub as_configured: f64,
    /// `None` if the fabric could not do the work on equal hardware.
    pub equal_hardware: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// It calls a fabric first only if that is so on equal hardware too.
    pub headline: String,
    /// The margins, in whole sentences.
    pub detail: String,
    /// The fabrics that are first, both as configured and on equal hardware. It is empty if the lead does not survive.
    pub first: Vec<String>,
    /// If the lead does not survive, what it rests on.
    pub rests_on: Vec<&'static str>,
}

/// Gives the figure of the fabric with this index when only one factor is made equal.
pub type WithFactor<'a> = &'a mut dyn FnMut(usize, Factor) -> Option<f64>;

impl Verdict {
    /// `None` if there are fewer than two fabrics to rank.
    pub fn of(entries: &[Entry], with_factor: WithFactor) -> Option<Self> {
        let configured = Ranking::new(entries, |entry| Some(entry.as_configured))?;
        let Some(equal) = Ranking::new(entries, |entry| entry.equal_hardware) else {
            return Some(Self::unconfirmed(entries, &configured));
        };
        let leaders = configured.leaders();
        let equal_leaders = equal.leaders_at_equal_rates();
        let mut sentences = vec![format!("As configured, {}.", configured.describe())];
        sentences.push(format!("On equal hardware, {}.", equal.describe()));

        let challengers = equal_leaders.iter().filter(|entry| leaders.iter().all(|leader| leader.index != entry.index));
        let strongest = challengers.min_by(|a, b| a.as_configured.total_cmp(&b.as_configured)).copied();
        let (headline, first, rests_on) = match strongest {
            None => (first_place(&equal_leaders, entries.len()), equal_leaders, Vec::new()),
            Some(challenger) => {
                let causes = causes_of_lost_lead(&configured, &equal, challenger, with_factor);
                (format!("The lead of {} rests on {}", names(&leaders), list(&causes)), Vec::new(), causes)
            }
        };

        let last = configured.last();
        let is_explained = strongest.is_some_and(|challenger| challenger.index == last.index);
        let (gap, _) = gaps(leaders[0], last);
        if !is_explained && gap >= MIN_GAP_TO_EXPLAIN && is_halved(leaders[0], last) {
            let causes = list(causes(leaders[0], last, with_factor));
            sentences.push(format!("Most of the gap to {} rests on {causes}.", title(last.fabric)));
        }
        sentences.extend(equal.caveats());
        Some(Self { headline, detail: sentences.join(" "), first: ids(&first), rests_on })
    }

    /// The verdict of a comparison that ran only on equal hardware.
    pub fn on_equal_hardware(entries: &[Entry]) -> Option<Self> {
        let ranking = Ranking::new(entries, |entry| entry.equal_hardware)?;
        let leaders = ranking.leaders();
        let mut sentences = vec![format!("On equal hardware, {}.", ranking.describe())];
        sentences.extend(ranking.caveats());
        let detail = sentences.join(" ");
        if ranking.leaders_at_equal_rates().len() > leaders.len() {
            let headline = format!("The lead of {} rests on {FASTER_PORTS}", names(&leaders));
            return Some(Self { headline, detail, first: Vec::new(), rests_on: vec![FASTER_PORTS] });
        }
        Some(Self {
            headline: first_place(&leaders, entries.len()),
            detail,
            first: ids(&leaders),
            rests_on: Vec::new(),
        })
    }

    fn unconfirmed(entries: &[Entry], configured: &Ranking) -> Self {
        let missing = Vec::from_iter(entries.iter().copied().filter(|entry| entry.equal_hardware.is_none()));
        let detail = format!(
            "As configured, {}. On equal hardware, {} could not be ranked.",
            configured.describe(),
            names(&missing)
        );
        let headline = format!("The lead of {} could not be confirmed", names(&configured.leaders()));
        Self { headline, detail, first: Vec::new(), rests_on: Vec::new() }
    }
}

/// Two or more fabrics with their figures, the best first.
struct Ranking<'a>(Vec<(Entry<'a>, f64)>);

impl<'a> Ranking<'a> {
    /// `None` if any fabric lacks the figure.
    fn new(entries: &[Entry<'a>], figure: impl Fn(&Entry) -> Option<f64>) -> Option<Self> {
        let mut ranked = entries.iter().map(|entry| Some((*entry, figure(entry)?))).collect::<Option<Vec<_>>>()?;
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        (ranked.len() > 1).then_some(Self(ranked))
    }

    /// The fabrics that are tied with the best.
    fn leaders(&self) -> Vec<Entry<'a>> {
        let best = self.0[0].1;
        self.0.iter().filter(|(_, figure)| Measure::order(best, *figure).is_eq()).map(|(entry, _)| *entry).collect()
    }

    /// The leaders, and any fabric whose whole gap could come from its slower ports.
    fn leaders_at_equal_rates(&self) -> Vec<Entry<'a>> {
        let beats = |(one, figure): &(Entry, f64), (other, other_figure): &(Entry, f64)| {
            let advantage = (one.port_gbps / other.port_gbps).max(1.0);
            Measure::order(figure * advantage, *other_figure).is_lt()
        };
        let unbeaten = self.0.iter().filter(|other| self.0.iter().all(|one| !beats(one, other)));
        unbeaten.map(|(entry, _)| *entry).collect()
    }

    fn last(&self) -> Entry<'a> {
        self.0[self.0.len() - 1].0
    }

    /// If the last fabric is far behind, a sentence for each assumption that its result has and the best one's lacks.
    fn caveats(&self) -> Vec<String> {
        let (best, best_figure) = self.0[0];
        let (last, last_figure) = self.0[self.0.len() - 1];
        if last_figure / best_figure - 1.0 < MIN_GAP_TO_EXPLAIN {
            return Vec::new();
        }
        let own = last.assumptions.iter().filter(|line| !best.assumptions.contains(line));
        own.map(|line| format!("The figure of {} also depends on an assumption: {line}.", title(last.fabric))).collect()
    }

    /// Describes the ranking, as in `A is ahead of B by 2.0%, and of F, the last, by 15%`.
    fn describe(&self) -> String {
        let leaders = self.leaders();
        let behind = |(entry, figure): &(Entry, f64), remark: &str| {
            format!("of {}{remark} by {}", title(entry.fabric), margin(figure / self.0[0].1))
        };
        let subject = format!("{} {}", names(&leaders), if leaders.len() == 1 { "is" } else { "are tied," });
        match &self.0[leaders.len()..] {
            [] => "all are tied".into(),
            [only] => format!("{subject} ahead {}", behind(only, "")),
            [next, .., last] => format!("{subject} ahead {}, and {}", behind(next, ""), behind(last, ", the last,")),
        }
    }
}

/// How much longer one time is than another, from their ratio.
pub fn margin(ratio: f64) -> String {
    match 100.0 * (ratio - 1.0) {
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent @ ..99.5 => format!("{percent:.0}%"),
        _ => format!("a factor of {ratio:.1}"),
    }
}

fn names(entries: &[Entry]) -> String {
    list(entries.iter().map(|entry| title(entry.fabric)))
}

fn ids(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(|entry| entry.fabric.into()).collect()
}

fn first_place(leaders: &[Entry], fabrics: usize) -> String {
    match leaders.len() {
        1 => format!("{} is first", names(leaders)),
        count if count == fabrics => "The fabrics are tied".into(),
        _ => format!("{} are tied for first", names(leaders)),
    }
}

/// The share by which `behind` takes longer than `ahead`: as configured, and on equal hardware.
fn gaps(ahead: Entry, behind: Entry) -> (f64, f64) {
    let gap = behind.as_configured / ahead.as_configured - 1.0;
    let equal = behind.equal_hardware.zip(ahead.equal_hardware);
    (gap, equal.map_or(gap, |(behind, ahead)| behind / ahead - 1.0))
}

/// Whether equal hardware closes at least half of the gap between two fabrics.
fn is_halved(ahead: Entry, behind: Entry) -> bool {
    let (gap, equal_gap) = gaps(ahead, behind);
    equal_gap <= gap / 2.0
}

/// What the lead as configured rests on, given a `challenger` that is not behind on equal hardware.
fn causes_of_lost_lead(
    configured: &Ranking,
    equal: &Ranking,
    challenger: Entry,
    with_factor: WithFactor,
) -> Vec<&'static str> {
    let leaders = configured.leaders();
    let is_beaten = equal.leaders().iter().all(|entry| entry.index != challenger.index);
    let mut all = if is_beaten { vec![FASTER_PORTS] } else { causes(leaders[0], challenger, with_factor) };
    // The leads over the fabric that was second, and over the one that is now first, may have other causes.
    for rival in [configured.0[leaders.len()].0, equal.0[0].0] {
        let was_behind = leaders.iter().all(|leader| leader.index != rival.index);
        if was_behind && rival.index != challenger.index && is_halved(leaders[0], rival) {
            let mut more = causes(leaders[0], rival, with_factor);
            more.retain(|cause| !all.contains(cause) && *cause != SEVERAL_FACTORS);
            all.extend(more);
        }
    }
    all
}

/// Makes one factor equal at a time, and names those that close much of the gap between two fabrics.
fn causes(ahead: Entry, behind: Entry, with_factor: WithFactor) -> Vec<&'static str> {
    let (gap, equal_gap) = gaps(ahead, behind);
    let mut closed = Vec::new();
    for factor in Factor::ALL {
        let figures = [ahead, behind].map(|entry| with_factor(entry.index, factor));
        if let [Some(ahead), Some(behind)] = figures {
            closed.push((factor, gap - (behind / ahead - 1.0)));
        }
    }
    closed.retain(|&(_, part)| part > 0.0 && part >= MIN_SHARE_OF_GAP * (gap - equal_gap));
    closed.sort_by(|a, b| b.1.total_cmp(&a.1));
    if closed.is_empty() {
        return vec![SEVERAL_FACTORS];
    }
    closed.into_iter().map(|(factor, _)| factor.describe()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each fabric has its time as configured and on equal hardware. Only the links' delays make a difference.
    fn verdict(times: &[(&'static str, f64, f64)], port_gbps: impl Fn(&str) -> f64) -> Verdict {
        let entry = |(index, &(fabric, as_configured, equal))| Entry {
            index,
            fabric,
            port_gbps: port_gbps(fabric),
            assumptions: &[],
            as_configured,
            equal_hardware: Some(equal),
        };
        let entries = Vec::from_iter(times.iter().enumerate().map(entry));
        let mut with_factor =
            |index: usize, factor| Some(if factor == Factor::Links { times[index].2 } else { times[index].1 });
        Verdict::of(&entries, &mut with_factor).unwrap()
    }

    #[test]
    fn a_fabric_is_first_only_if_it_stays_first() {
        let holds = verdict(&[("sue", 112.0, 110.0), ("ualink", 100.0, 100.0), ("eth-x", 250.0, 240.0)], |_| 800.0);
        assert_eq!((&*holds.headline, &holds.first[..]), ("UALink 200G is first", &["ualink".to_owned()][..]));
        assert!(holds.detail.starts_with(
            "As configured, UALink 200G is ahead of SUE by 12%, and of ETH-X, the last, by a factor of 2.5."
        ));

        for equal_time in [100.2, 90.0] {
            let lost = verdict(&[("nvlink", 80.0, 100.0), ("ualink", 100.0, equal_time)], |_| 800.0);
            assert_eq!(lost.headline, "The lead of NVLink rests on the assumed delays of links");
            assert!(lost.first.is_empty());
        }
    }

    #[test]
    fn a_lead_within_the_difference_of_port_rates_is_not_a_win() {
        let rate = |fabric: &str| if fabric == "ualink-128g" { 416.0 } else { 400.0 };
        assert_eq!(verdict(&[("ualink-128g", 100.0, 100.0), ("sue", 103.0, 103.0)], rate).rests_on, [FASTER_PORTS]);
        assert_eq!(verdict(&[("ualink-128g", 100.0, 100.0), ("sue", 106.0, 106.0)], rate).first, ["ualink-128g"]);
    }

    #[test]
    fn the_last_fabric_is_told_what_its_gap_rests_on() {
        let found = verdict(&[("ualink", 100.0, 100.0), ("nvlink", 104.0, 104.0), ("sue", 162.0, 105.0)], |_| 800.0);
        assert!(found.detail.ends_with("Most of the gap to SUE rests on the assumed delays of links."));
    }
}
