//! What a scorecard's figures come to: a ranking for each kind of work, and a verdict on two claims that are often made
//! about flit fabrics and Ethernet. The public types are the JSON format.

use flitwise_base::support::text::{list, size};
use flitwise_protocol::Family;
use serde::Serialize;

use super::exchange::ExchangeStyle;
use super::runner::{FabricHandle, Hardware, TrialRunner};
use super::table::{Row, ScoreTable, Unit};
use super::trials::{
    ALGORITHMS, ALL_REDUCE_SIZES, EXCHANGE_SIZES, IN_NETWORK, LARGE_ALL_REDUCE_SIZES, collective_ns, exchange_ns,
    fence_ns,
};
use crate::study::comparison::{Entry, Verdict};

/// Ethernet comes close if it takes no more than this many times as long as a flit fabric. Otherwise the flit fabric
/// wins.
const CLOSE: f64 = 1.1;

/// The fabrics' times for one kind of work.
#[derive(Clone, Debug, Serialize)]
pub struct Ranking {
    pub work: &'static str,
    /// What was measured, in words.
    pub measure: String,
    /// Each fabric's time, as a multiple of the best fabric's.
    pub as_configured: Vec<Option<f64>>,
    pub equal_hardware: Vec<Option<f64>>,
    /// The verdict, or `None` if fewer than two fabrics have a figure.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    pub claim: &'static str,
    pub verdict: String,
    pub cases: Vec<Case>,
}

/// The evidence on a claim from one kind of work.
#[derive(Clone, Debug, Serialize)]
pub struct Case {
    pub work: &'static str,
    /// The size at which the claim is judged.
    pub at: String,
    pub as_configured: Option<Finding>,
    pub equal_hardware: Option<Finding>,
    /// The times at every size, as configured and then on equal hardware.
    pub tables: [ScoreTable; 2],
}

/// The comparison of the best Ethernet fabric with the best flit fabric.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Whether the claim holds.
    pub holds: bool,
    /// The name of the best flit fabric.
    pub flit: String,
    /// The name of the best Ethernet fabric.
    pub ethernet: String,
    /// The Ethernet fabric's time, as a multiple of the flit fabric's.
    pub ratio: f64,
    /// The sizes at which that ratio crosses the line between close and not close, found by interpolation.
    pub crossovers: Vec<f64>,
    /// The sizes at which Ethernet is close, in words.
    pub crossover: String,
}

/// What a claim says of some kinds of work.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prediction {
    FlitWins,
    EthernetIsClose,
}

/// A kind of work, at a range of sizes.
#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    description: &'static str,
    /// What the sizes count, or `None` for bytes.
    noun: Option<&'static str>,
    sizes: &'static [u64],
    /// The one of `sizes` at which fabrics are ranked and claims are judged.
    typical_size: u64,
    time_ns: fn(FabricHandle, u64) -> Option<f64>,
}

const SIGNAL: Work = Work {
    name: "fine-grained synchronisation",
    description: "Stores with a signal, until the peer sees it",
    noun: None,
    sizes: &EXCHANGE_SIZES,
    typical_size: 8,
    time_ns: |handle, bytes| exchange_ns(handle, ExchangeStyle::DirectStores, bytes, ""),
};
const ATOMICS: Work = Work {
    name: "atomics",
    description: "Mean round trip of atomics to random peers",
    noun: Some("in flight"),
    sizes: &[1, 16, 256, 1024, 4096],
    typical_size: 1,
    time_ns: |handle, outstanding| {
        let keys = format!(
            "workload.op=atomic workload.pattern=uniform workload.span=16MiB workload.outstanding={outstanding} \
             workload.count={}",
            5 * outstanding + 200
        );
        Some(handle.run(&keys)?.totals.latency_ns?.mean)
    },
};
const FENCES: Work = Work {
    name: "fences",
    description: "A quiet after this many bytes of stores",
    noun: None,
    sizes: &[256, 2 << 10, 32 << 10, 256 << 10],
    typical_size: 2 << 10,
    time_ns: |handle, bytes| fence_ns(handle, "quiet", bytes, ""),
};
const TENSOR: Work = Work {
    name: "tensor parallel",
    description: "An all-reduce by each fabric's best algorithm",
    noun: None,
    sizes: &ALL_REDUCE_SIZES,
    typical_size: 128 << 10,
    time_ns: |handle, bytes| best_all_reduce_ns(handle, bytes, handle.computes_in_network()),
};
const KV_CACHE: Work = Work {
    name: "KV-cache reads",
    description: "Reading 256 scattered pages, 32 at a time",
    noun: None,
    sizes: &[256, 1 << 10, 4 << 10, 16 << 10, 64 << 10],
    typical_size: 16 << 10,
    time_ns: |handle, bytes| {
        Some(handle.run(&format!("workload.kind=kv-cache workload.size={bytes} workload.count=256"))?.completion_ns)
    },
};
const EXPERT: Work = Work {
    name: "expert parallel",
    description: "Dispatch and combine of DeepSeek-V3",
    noun: Some("tokens"),
    sizes: &[1, 8, 32, 128],
    typical_size: 128,
    time_ns: |handle, tokens| Some(handle.run(&format!("workload.kind=moe workload.tokens={tokens}"))?.completion_ns),
};
const BULK: Work = Work {
    name: "bulk copy",
    description: "One copy to a peer",
    noun: None,
    sizes: &[4 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20],
    typical_size: 16 << 20,
    time_ns: |handle, bytes| Some(handle.run(&format!("workload.size={bytes} workload.count=1"))?.completion_ns),
};
const DATA: Work = Work { name: "data parallel", sizes: &LARGE_ALL_REDUCE_SIZES, typical_size: 1 << 30, ..TENSOR };
const DATA_AT_ENDPOINTS: Work = Work {
    name: "data parallel without in-network compute",
    description: "An all-reduce by the best algorithm that needs no help from the switch",
    time_ns: |handle, bytes| best_all_reduce_ns(handle, bytes, false),
    ..DATA
};

fn best_all_reduce_ns(handle: FabricHandle, bytes: u64, allows_in_network: bool) -> Option<f64> {
    let algorithms = ALGORITHMS.into_iter().filter(|&algorithm| algorithm != IN_NETWORK || allows_in_network);
    algorithms.filter_map(|algorithm| collective_ns(handle, "all-reduce", algorithm, bytes)).reduce(f64::min)
}

/// The best Ethernet fabric's time as a multiple of the best flit fabric's, at one size.
#[derive(Clone, Copy)]
struct RatioAtSize {
    size: f64,
    ratio: f64,
}

impl Work {
    /// Writes one of the sizes with its unit.
    fn describe_size(&self, amount: u64) -> String {
        match self.noun {
            None => size(amount),
            Some(noun) if amount == 1 => format!("1 {}", noun.strip_suffix('s').unwrap_or(noun)),
            Some(noun) => format!("{amount} {noun}"),
        }
    }

    fn table(&self, runner: &TrialRunner, hardware: Hardware) -> ScoreTable {
        let row = |&amount: &u64| Row {
            label: self.describe_size(amount),
            x: None,
            unit: Unit::Ns,
            values: runner.handles(hardware).map(|handle| (self.time_ns)(handle, amount)).collect(),
        };
        let title = format!("{}{}", self.name, if hardware == Hardware::Equal { ", on equal hardware" } else { "" });
        let axis = if self.noun.is_some() { Unit::Count } else { Unit::Bytes };
        ScoreTable::new(title, format!("{}.", self.description), self.sizes.iter().map(row))
            .curve(axis, self.sizes.iter().map(|&amount| amount as f64))
    }

    fn case(&self, runner: &TrialRunner, prediction: Prediction) -> Case {
        let tables = [Hardware::AsConfigured, Hardware::Equal].map(|hardware| self.table(runner, hardware));
        let [as_configured, equal_hardware] = tables.each_ref().map(|table| self.finding(runner, table, prediction));
        Case { work: self.name, at: self.describe_size(self.typical_size), as_configured, equal_hardware, tables }
    }

    /// Returns `None` unless both families have a figure at the typical size.
    fn finding(&self, runner: &TrialRunner, table: &ScoreTable, prediction: Prediction) -> Option<Finding> {
        let typical = table.rows.iter().find(|row| row.x == Some(self.typical_size as f64))?;
        let (flit, flit_time) = best_of_family(runner, typical, Family::Flit)?;
        let (ethernet, ethernet_time) = best_of_family(runner, typical, Family::Ethernet)?;
        let ratio = ethernet_time / flit_time;

        let ratio_in = |row: &Row| {
            let best_time = |family| best_of_family(runner, row, family).map(|(_, time)| time);
            Some(RatioAtSize { size: row.x?, ratio: best_time(Family::Ethernet)? / best_time(Family::Flit)? })
        };
        let ratios: Vec<RatioAtSize> = table.rows.iter().filter_map(ratio_in).collect();
        let crossovers = crossovers(&ratios);
        Some(Finding {
            holds: (ratio > CLOSE) == (prediction == Prediction::FlitWins),
            flit: flit.into(),
            ethernet: ethernet.into(),
            ratio,
            crossover: self.describe_where_close(&ratios, &crossovers),
            crossovers,
        })
    }

    /// Says at which sizes Ethernet is close, as in "up to about 2 KiB and from about 1 MiB".
    fn describe_where_close(&self, ratios: &[RatioAtSize], crossovers: &[f64]) -> String {
        let mut is_close = ratios[0].ratio <= CLOSE;
        if crossovers.is_empty() {
            let smallest = self.describe_size(ratios[0].size as u64);
            let largest = self.describe_size(ratios[ratios.len() - 1].size as u64);
            return format!("{} from {smallest} to {largest}", if is_close { "all the way" } else { "nowhere" });
        }
        let mut phrases = Vec::new();
        for &crossover in crossovers {
            let words = match (phrases.is_empty(), is_close) {
                (true, true) => "up to",
                (true, false) => "from",
                (false, true) => "to",
                (false, false) => "and from",
            };
            phrases.push(format!("{words} about {}", self.describe_size(rounded(crossover, self.noun.is_none()))));
            is_close = !is_close;
        }
        phrases.join(" ")
    }
}

/// Returns the name and the time of a family's fastest fabric in one row of a table.
fn best_of_family<'a>(runner: &'a TrialRunner, row: &Row, family: Family) -> Option<(&'a str, f64)> {
    let members =
        runner.candidates.iter().zip(&row.values).filter(|(candidate, _)| candidate.protocol.family == family);
    let times = members.filter_map(|(candidate, &time)| Some((candidate.name.as_str(), time?)));
    times.min_by(|(_, one), (_, other)| one.total_cmp(other))
}

/// Returns the sizes at which the ratio crosses [`CLOSE`]. Between two measured sizes, the ratio is taken to be linear
/// in the logarithm of the size.
fn crossovers(ratios: &[RatioAtSize]) -> Vec<f64> {
    let mut sizes = Vec::new();
    for [before, after] in ratios.array_windows() {
        if (before.ratio > CLOSE) != (after.ratio > CLOSE) {
            let share_of_step = (CLOSE - before.ratio) / (after.ratio - before.ratio);
            sizes.push(before.size * libm::pow(after.size / before.size, share_of_step));
        }
    }
    sizes
}

/// Rounds to two digits. Bytes are rounded in the largest binary unit of which there are ten or more.
fn rounded(amount: f64, is_bytes: bool) -> u64 {
    let unit = if is_bytes { 1u64 << ((amount as u64 / 10).max(1).ilog2() / 10 * 10) } else { 1 };
    let step = unit * 10u64.pow((amount as u64 / unit).max(10).ilog10() - 1);
    (amount / step as f64).round() as u64 * step
}

/// Ranks the fabrics by the geometric mean of their times for `parts`. The first part names the ranking.
fn ranking(runner: &TrialRunner, parts: &[Work]) -> Ranking {
    let mean_time = |fabric: usize, hardware| {
        // All the parts are asked for before any is missed, so that their trials run together.
        let handle = runner.handle(fabric, hardware);
        let times: Vec<Option<f64>> = parts.iter().map(|part| (part.time_ns)(handle, part.typical_size)).collect();
        let product = times.into_iter().product::<Option<f64>>()?;
        Some(libm::pow(product, 1.0 / parts.len() as f64))
    };
    let relative_times = |hardware| {
        let means: Vec<Option<f64>> = (0..runner.candidates.len()).map(|fabric| mean_time(fabric, hardware)).collect();
        let best = means.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        means.iter().map(|&mean| Some(mean? / best)).collect()
    };
    let mut entries = Vec::new();
    for (index, candidate) in runner.candidates.iter().enumerate() {
        if let Some(as_configured) = mean_time(index, Hardware::AsConfigured) {
            entries.push(Entry {
                index,
                fabric: &candidate.name,
                port_gbps: candidate.parts.port_gbps,
                assumptions: &candidate.assumptions,
                as_configured,
                equal_hardware: mean_time(index, Hardware::Equal),
            });
        }
    }
    let verdict = Verdict::of(&entries, &mut |fabric, factor| mean_time(fabric, Hardware::EqualIn(factor)));
    let describe = |part: &Work| format!("{} ({})", part.description, part.describe_size(part.typical_size));
    let measures: Vec<String> = parts.iter().map(describe).collect();
    Ranking {
        work: parts[0].name,
        measure: measures.join(". ") + if parts.len() > 1 { ". Their geometric mean." } else { "." },
        as_configured: relative_times(Hardware::AsConfigured),
        equal_hardware: relative_times(Hardware::Equal),
        verdict,
    }
}

/// Judges a claim that makes one `prediction` for each of `works`. An `aside` is a variation on the last of those,
/// which can explain why the claim fails there.
fn claim(
    runner: &TrialRunner,
    claim: &'static str,
    prediction: Prediction,
    works: &[Work],
    aside: Option<Work>,
) -> Claim {
    let mut cases: Vec<Case> = works.iter().map(|work| work.case(runner, prediction)).collect();
    let as_configured = summarise(&cases, |case| case.as_configured.as_ref());
    let equal_hardware = summarise(&cases, |case| case.equal_hardware.as_ref());
    let mut verdict = if as_configured == equal_hardware {
        format!("It {as_configured}. The same is true on equal hardware.")
    } else {
        format!("It {as_configured}. On equal hardware it {equal_hardware}.")
    };
    if let Some(work) = aside {
        let holds = |case: &Case| case.as_configured.as_ref().is_some_and(|finding| finding.holds);
        let case = work.case(runner, prediction);
        if holds(&case) && !cases.last().is_some_and(holds) {
            verdict += &format!(" It also holds for {}.", case.work);
        }
        cases.push(case);
    }
    Claim { claim, verdict, cases }
}

/// Completes the sentence "It ...", as in "holds for atomics; it does not hold for fences".
fn summarise(cases: &[Case], finding: fn(&Case) -> Option<&Finding>) -> String {
    let mut clauses = Vec::new();
    for outcome in [Some(true), Some(false), None] {
        let (verb, every_case) = match outcome {
            Some(true) => ("holds for", "all of them"),
            Some(false) => ("does not hold for", "any of them"),
            None => ("cannot be judged for", "any of them"),
        };
        let matching = cases.iter().filter(|case| finding(case).map(|finding| finding.holds) == outcome);
        let names: Vec<&str> = matching.map(|case| case.work).collect();
        if names.len() == cases.len() {
            clauses.push(format!("{verb} {every_case}"));
        } else if !names.is_empty() {
            clauses.push(format!("{verb} {}", list(names)));
        }
    }
    clauses.join("; it ")
}

/// Works out the rankings and the verdicts from the trials that have run so far, and asks for the rest.
pub fn all(runner: &TrialRunner) -> (Vec<Ranking>, Vec<Claim>) {
    let mut rankings = vec![ranking(runner, &[SIGNAL, ATOMICS, FENCES])];
    rankings.extend([TENSOR, KV_CACHE, EXPERT, BULK, DATA].map(|work| ranking(runner, &[work])));
    let claims = vec![
        claim(
            runner,
            "Flit fabrics win fine-grained synchronisation, atomics, fences, tensor parallelism and KV-cache sharing",
            Prediction::FlitWins,
            &[SIGNAL, ATOMICS, FENCES, TENSOR, KV_CACHE],
            None,
        ),
        claim(
            runner,
            "Ethernet comes close on bulk copy, and on expert and data parallelism",
            Prediction::EthernetIsClose,
            &[BULK, EXPERT, DATA],
            Some(DATA_AT_ENDPOINTS),
        ),
    ];
    (rankings, claims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crossover_lies_between_its_neighbours_on_a_logarithmic_scale() {
        let ratios = [(1.0, 1.5), (100.0, 1.2), (10_000.0, 1.0), (1e6, 1.4)];
        let ratios = ratios.map(|(size, ratio)| RatioAtSize { size, ratio });
        let found = crossovers(&ratios);
        assert_eq!(found.iter().map(|size| size.round()).collect::<Vec<_>>(), [1000.0, 31_623.0]);
        assert_eq!(EXPERT.describe_where_close(&ratios, &found), "from about 1000 tokens to about 32000 tokens");
    }

    #[test]
    fn a_size_is_rounded_to_two_digits_of_its_unit() {
        assert_eq!([rounded(350_000.0, true), rounded(1000.0, true), rounded(17.4, false)], [340 << 10, 1000, 17]);
    }
}
