//! Says which fabric is first, by how much, and whether that lead survives equal hardware.

use flitwise_base::support::text::list;
use serde::Serialize;

use super::equal::Factor;
use super::measure::Measure;
use crate::scenario::title;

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
    /// The figure on equal hardware, or `None` if the fabric could not do the work there.
    pub equal_hardware: Option<f64>,
}

/// The conclusion of a comparison. This is the JSON format, field for field.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// The conclusion in one sentence, which calls a fabric first only if that is so on equal hardware too.
    pub headline: String,
    /// The margins, in whole sentences.
    pub detail: String,
    /// The fabrics that are first, both as configured and on equal hardware. It is empty if the lead does not survive.
    pub first: Vec<String>,
    /// The causes that the lead rests on, if it does not survive.
    pub rests_on: Vec<&'static str>,
}

/// A function that gives the figure of the fabric with this index when only one factor is made equal.
pub type WithFactor<'a> = &'a mut dyn FnMut(usize, Factor) -> Option<f64>;

impl Verdict {
    /// Judges fabrics by their figures as configured and on equal hardware. It returns `None` if there are fewer than
    /// two fabrics to rank.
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
        let verdict = match strongest {
            None => Self::first_place(&equal_leaders, entries.len()),
            Some(challenger) => {
                Self::lost_lead(&leaders, causes_of_lost_lead(&configured, &equal, challenger, with_factor))
            }
        };

        let last = configured.last();
        let is_explained = strongest.is_some_and(|challenger| challenger.index == last.index);
        let gap = Gap::between(leaders[0], last);
        if !is_explained && gap.as_configured >= MIN_GAP_TO_EXPLAIN && gap.is_halved() {
            let causes = list(causes(leaders[0], last, with_factor));
            sentences.push(format!("Most of the gap to {} rests on {causes}.", title(last.fabric)));
        }
        sentences.extend(equal.caveats());
        Some(Self { detail: sentences.join(" "), ..verdict })
    }

    /// Judges a comparison that ran only on equal hardware.
    pub fn on_equal_hardware(entries: &[Entry]) -> Option<Self> {
        let ranking = Ranking::new(entries, |entry| entry.equal_hardware)?;
        let leaders = ranking.leaders();
        let mut sentences = vec![format!("On equal hardware, {}.", ranking.describe())];
        sentences.extend(ranking.caveats());
        let verdict = if ranking.leaders_at_equal_rates().len() > leaders.len() {
            Self::lost_lead(&leaders, vec![FASTER_PORTS])
        } else {
            Self::first_place(&leaders, entries.len())
        };
        Some(Self { detail: sentences.join(" "), ..verdict })
    }

    /// Returns a verdict, with no detail yet, that calls `leaders` first among this many `fabrics`.
    fn first_place(leaders: &[Entry], fabrics: usize) -> Self {
        let headline = match leaders.len() {
            1 => format!("{} is first", names(leaders)),
            count if count == fabrics => "The fabrics are tied".into(),
            _ => format!("{} are tied for first", names(leaders)),
        };
        let first = leaders.iter().map(|entry| entry.fabric.into()).collect();
        Self { headline, detail: String::new(), first, rests_on: Vec::new() }
    }

    /// Returns a verdict, with no detail yet, that the lead of `leaders` rests on `causes` and not on the protocol.
    fn lost_lead(leaders: &[Entry], causes: Vec<&'static str>) -> Self {
        let headline = format!("The lead of {} rests on {}", names(leaders), list(&causes));
        Self { headline, detail: String::new(), first: Vec::new(), rests_on: causes }
    }

    /// Returns the verdict for when some fabric has no figure on equal hardware.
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
    /// Ranks the fabrics by `figure`. It returns `None` if there are fewer than two, or if any lacks that figure.
    fn new(entries: &[Entry<'a>], figure: impl Fn(&Entry) -> Option<f64>) -> Option<Self> {
        let mut ranked = entries.iter().map(|entry| Some((*entry, figure(entry)?))).collect::<Option<Vec<_>>>()?;
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        (ranked.len() > 1).then_some(Self(ranked))
    }

    /// Returns the fabrics that are tied with the best.
    fn leaders(&self) -> Vec<Entry<'a>> {
        let best = self.0[0].1;
        self.0.iter().filter(|(_, figure)| Measure::order(best, *figure).is_eq()).map(|(entry, _)| *entry).collect()
    }

    /// Returns the leaders, and any fabric whose whole gap could come from its slower ports.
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

    /// If the last fabric is far behind, returns a sentence for each assumption that it makes and the best does not.
    fn caveats(&self) -> Vec<String> {
        let (best, best_figure) = self.0[0];
        let (last, last_figure) = self.0[self.0.len() - 1];
        if last_figure / best_figure - 1.0 < MIN_GAP_TO_EXPLAIN {
            return Vec::new();
        }
        let extra = last.assumptions.iter().filter(|line| !best.assumptions.contains(line));
        extra
            .map(|line| format!("The figure of {} also depends on an assumption: {line}.", title(last.fabric)))
            .collect()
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

/// Says how much longer one time is than another, given their ratio.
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

/// The share by which one fabric takes longer than another.
struct Gap {
    as_configured: f64,
    /// This is the gap as configured if either fabric has no figure on equal hardware.
    equal_hardware: f64,
}

impl Gap {
    fn between(ahead: Entry, behind: Entry) -> Self {
        let as_configured = behind.as_configured / ahead.as_configured - 1.0;
        let figures = behind.equal_hardware.zip(ahead.equal_hardware);
        let equal_hardware = figures.map_or(as_configured, |(behind, ahead)| behind / ahead - 1.0);
        Self { as_configured, equal_hardware }
    }

    /// Returns whether equal hardware closes at least half of the gap.
    fn is_halved(&self) -> bool {
        self.equal_hardware <= self.as_configured / 2.0
    }
}

/// Finds what the lead as configured rests on, given a `challenger` that is not behind on equal hardware.
fn causes_of_lost_lead(
    configured: &Ranking,
    equal: &Ranking,
    challenger: Entry,
    with_factor: WithFactor,
) -> Vec<&'static str> {
    let leaders = configured.leaders();
    let is_beaten = equal.leaders().iter().all(|entry| entry.index != challenger.index);
    let mut all = if is_beaten { vec![FASTER_PORTS] } else { causes(leaders[0], challenger, with_factor) };
    // The leads over the fabric that was second, and over the one that is first on equal hardware, may have other
    // causes.
    for rival in [configured.0[leaders.len()].0, equal.0[0].0] {
        let was_behind = leaders.iter().all(|leader| leader.index != rival.index);
        if was_behind && rival.index != challenger.index && Gap::between(leaders[0], rival).is_halved() {
            let mut more = causes(leaders[0], rival, with_factor);
            more.retain(|cause| !all.contains(cause) && *cause != SEVERAL_FACTORS);
            all.extend(more);
        }
    }
    all
}

/// Makes one factor equal at a time, and names those that close much of the gap between two fabrics.
fn causes(ahead: Entry, behind: Entry, with_factor: WithFactor) -> Vec<&'static str> {
    let gap = Gap::between(ahead, behind);
    let mut closed = Vec::new();
    for factor in Factor::ALL {
        let figures = [ahead, behind].map(|entry| with_factor(entry.index, factor));
        if let [Some(ahead), Some(behind)] = figures {
            closed.push((factor, gap.as_configured - (behind / ahead - 1.0)));
        }
    }
    closed.retain(|&(_, part)| part > 0.0 && part >= MIN_SHARE_OF_GAP * (gap.as_configured - gap.equal_hardware));
    closed.sort_by(|a, b| b.1.total_cmp(&a.1));
    if closed.is_empty() {
        return vec![SEVERAL_FACTORS];
    }
    closed.into_iter().map(|(factor, _)| factor.describe()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges fabrics, each of which is given with its time as configured and on equal hardware. Only the links'
    /// delays make a difference.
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
        assert_eq!(holds.headline, "UALink 200G is first");
        assert_eq!(holds.first, ["ualink"]);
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
