//! What a scorecard's figures come to: rankings, and the field's two claims. These types are the JSON format.

use serde::Serialize;

use super::exchange::ExchangeStyle;
use super::runner::{FabricHandle, Hardware, TrialRunner};
use super::sections::{ALGORITHMS, ALL_REDUCE_SIZES, EXCHANGE_SIZES, collective, exchange, fence};
use super::{Row, ScoreTable, Unit};
use crate::study::comparison::{Entry, Verdict};
use flitwise_base::support::text::{list, size};

/// Ethernet comes close if it takes no more than this times as long. Otherwise the flit fabric wins.
const CLOSE: f64 = 1.1;

#[derive(Clone, Debug, Serialize)]
pub struct Ranking {
    pub work: &'static str,
    pub measure: String,
    /// By fabric: its time over the best's.
    pub as_configured: Vec<Option<f64>>,
    pub equal_hardware: Vec<Option<f64>>,
    /// `None` if fewer than two fabrics have a figure.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    pub claim: &'static str,
    pub verdict: String,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Case {
    pub work: &'static str,
    pub at: String,
    pub as_configured: Option<Finding>,
    pub equal_hardware: Option<Finding>,
    /// Its times as configured, and on equal hardware.
    pub tables: [ScoreTable; 2],
}

/// The best Ethernet fabric against the best flit fabric.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub holds: bool,
    pub flit: String,
    pub ethernet: String,
    /// Ethernet's time over the other's.
    pub ratio: f64,
    /// Where that ratio passes `CLOSE`, by interpolation; and the same in words.
    pub crossovers: Vec<f64>,
    pub crossover: String,
}

/// A kind of work, at a range of sizes.
#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    what: &'static str,
    /// What the sizes count, if not bytes.
    noun: Option<&'static str>,
    sizes: &'static [u64],
    usual: u64,
    time: fn(FabricHandle, u64) -> Option<f64>,
}

fn all_reduce(handle: FabricHandle, bytes: u64, in_network: bool) -> Option<f64> {
    let algorithms =
        ALGORITHMS.iter().filter(|&&own| own != "in-network" || in_network && handle.computes_in_network());
    algorithms.filter_map(|algorithm| collective(handle, "all-reduce", algorithm, bytes)).reduce(f64::min)
}

const SIGNAL: Work = Work {
    name: "fine-grained synchronisation",
    what: "Stores with a signal, until the peer sees it",
    noun: None,
    sizes: &EXCHANGE_SIZES,
    usual: 8,
    time: |handle, bytes| exchange(handle, ExchangeStyle::DirectStores, bytes, ""),
};
const ATOMICS: Work = Work {
    name: "atomics",
    what: "Mean round trip of atomics to random peers",
    noun: Some("in flight"),
    sizes: &[1, 16, 256, 1024, 4096],
    usual: 1,
    time: |handle, open| {
        let keys = format!(
            "workload.op=atomic workload.pattern=uniform workload.span=16MiB workload.outstanding={open} workload.count={}",
            5 * open + 200
        );
        Some(handle.run(&keys)?.whole.latency_ns?.mean)
    },
};
const FENCES: Work = Work {
    name: "fences",
    what: "A quiet after so many bytes of stores",
    noun: None,
    sizes: &[256, 2 << 10, 32 << 10, 256 << 10],
    usual: 2 << 10,
    time: |handle, bytes| fence(handle, "quiet", bytes, ""),
};
const TENSOR: Work = Work {
    name: "tensor parallel",
    what: "An all-reduce by each fabric's best algorithm",
    noun: None,
    sizes: &ALL_REDUCE_SIZES,
    usual: 128 << 10,
    time: |handle, bytes| all_reduce(handle, bytes, true),
};
const KV_CACHE: Work = Work {
    name: "KV-cache reads",
    what: "Reading 256 scattered pages, 32 at a time",
    noun: None,
    sizes: &[256, 1 << 10, 4 << 10, 16 << 10, 64 << 10],
    usual: 16 << 10,
    time: |handle, bytes| {
        Some(handle.run(&format!("workload.kind=kv-cache workload.size={bytes} workload.count=256"))?.completion_ns)
    },
};
const EXPERT: Work = Work {
    name: "expert parallel",
    what: "Dispatch and combine of DeepSeek-V3",
    noun: Some("tokens"),
    sizes: &[1, 8, 32, 128],
    usual: 128,
    time: |handle, tokens| Some(handle.run(&format!("workload.kind=moe workload.tokens={tokens}"))?.completion_ns),
};
const BULK: Work = Work {
    name: "bulk copy",
    what: "One copy to a peer",
    noun: None,
    sizes: &[4 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20],
    usual: 16 << 20,
    time: |handle, bytes| Some(handle.run(&format!("workload.size={bytes} workload.count=1"))?.completion_ns),
};
const DATA: Work = Work { name: "data parallel", usual: 1 << 30, ..TENSOR };
const DATA_AT_ENDS: Work = Work {
    name: "data parallel without in-network compute",
    what: "An all-reduce by the best algorithm that needs no help from the switch",
    time: |handle, bytes| all_reduce(handle, bytes, false),
    ..DATA
};

impl Work {
    fn words(&self, amount: u64) -> String {
        self.noun.map_or_else(
            || size(amount),
            |noun| format!("{amount} {}", noun.strip_suffix('s').filter(|_| amount == 1).unwrap_or(noun)),
        )
    }

    fn table(&self, runner: &TrialRunner, hardware: Hardware) -> ScoreTable {
        let row = |&amount: &u64| Row {
            label: self.words(amount),
            x: None,
            unit: Unit::Ns,
            values: runner.handles(hardware).map(|handle| (self.time)(handle, amount)).collect(),
        };
        let title = format!("{}{}", self.name, if hardware == Hardware::Equal { ", on equal hardware" } else { "" });
        let axis = if self.noun.is_some() { Unit::Count } else { Unit::Bytes };
        ScoreTable::new(title, format!("{}.", self.what), self.sizes.iter().map(row))
            .curve(axis, self.sizes.iter().map(|&amount| amount as f64))
    }

    /// `flit_wins` is what the claim says.
    fn finding(&self, runner: &TrialRunner, table: &ScoreTable, flit_wins: bool) -> Option<Finding> {
        let best = |row: &Row, is_ethernet: bool| {
            let family =
                runner.candidates.iter().zip(&row.values).filter(|(own, _)| own.protocol.is_ethernet() == is_ethernet);
            family.filter_map(|(own, time)| Some((own.name.clone(), (*time)?))).min_by(|a, b| a.1.total_cmp(&b.1))
        };
        let ratios = Vec::from_iter(
            table.rows.iter().filter_map(|row| Some((row.x?, best(row, true)?.1 / best(row, false)?.1))),
        );
        let usual = table.rows.iter().find(|row| row.x == Some(self.usual as f64))?;
        let ((flit, flit_time), (ethernet, ethernet_time)) = (best(usual, false)?, best(usual, true)?);
        let (ratio, crossovers) = (ethernet_time / flit_time, crossovers(&ratios));
        let ([from, to], is_close) =
            ([ratios[0], ratios[ratios.len() - 1]].map(|(x, _)| self.words(x as u64)), ratios[0].1 <= CLOSE);
        let about = |x: &f64| format!("about {}", self.words(rounded(*x, self.noun.is_none())));
        let turns = crossovers.iter().enumerate().map(|(index, x)| match (index, is_close == (index % 2 == 0)) {
            (_, true) if index > 0 => format!("to {}", about(x)),
            (_, true) => format!("up to {}", about(x)),
            (0, false) => format!("from {}", about(x)),
            (_, false) => format!("and from {}", about(x)),
        });
        let crossover = match (crossovers.is_empty(), is_close) {
            (true, true) => format!("all the way from {from} to {to}"),
            (true, false) => format!("nowhere from {from} to {to}"),
            (false, _) => Vec::from_iter(turns).join(" "),
        };
        Some(Finding { holds: (ratio > CLOSE) == flit_wins, flit, ethernet, ratio, crossovers, crossover })
    }
}

/// Between neighbours, the ratio is taken to be straight against the logarithm of the size.
fn crossovers(ratios: &[(f64, f64)]) -> Vec<f64> {
    let crosses = |[(_, before), (_, after)]: &&[(f64, f64); 2]| (*before > CLOSE) != (*after > CLOSE);
    let place = |&[(low, before), (high, after)]: &[(f64, f64); 2]| {
        low * libm::pow(high / low, (CLOSE - before) / (after - before))
    };
    ratios.array_windows().filter(crosses).map(place).collect()
}

/// To two digits, in a unit of which it has ten or more.
fn rounded(amount: f64, is_bytes: bool) -> u64 {
    let unit = if is_bytes { 1u64 << ((amount as u64 / 10).max(1).ilog2() / 10 * 10) } else { 1 };
    let step = unit * 10u64.pow((amount as u64 / unit).max(10).ilog10() - 1);
    (amount / step as f64).round() as u64 * step
}

fn ranking(runner: &TrialRunner, work: &'static str, parts: &[Work]) -> Ranking {
    let mean_time = |fabric: usize, hardware| {
        // All the parts are asked for before any is missed, so that their trials run together.
        let times = Vec::from_iter(parts.iter().map(|part| (part.time)(runner.handle(fabric, hardware), part.usual)));
        let product = times.into_iter().product::<Option<f64>>()?;
        Some(libm::pow(product, 1.0 / parts.len() as f64))
    };
    let relative = |hardware| {
        let means = Vec::from_iter((0..runner.candidates.len()).map(|fabric| mean_time(fabric, hardware)));
        let best = means.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        means.iter().map(|mean| Some((*mean)? / best)).collect()
    };
    let mut entries = Vec::new();
    for (index, candidate) in runner.candidates.iter().enumerate() {
        if let Some(as_configured) = mean_time(index, Hardware::AsConfigured) {
            let equal_hardware = mean_time(index, Hardware::Equal);
            let port_gbps = candidate.parts.port_gbps;
            entries.push(Entry {
                index,
                fabric: &candidate.name,
                port_gbps,
                assumptions: &candidate.assumptions,
                as_configured,
                equal_hardware,
            });
        }
    }
    let verdict = Verdict::of(&entries, &mut |fabric, factor| mean_time(fabric, Hardware::EqualIn(factor)));
    let measures = Vec::from_iter(parts.iter().map(|part| format!("{} ({})", part.what, part.words(part.usual))));
    let measure = measures.join(". ") + if parts.len() > 1 { ". Their geometric mean." } else { "." };
    Ranking {
        work,
        measure,
        as_configured: relative(Hardware::AsConfigured),
        equal_hardware: relative(Hardware::Equal),
        verdict,
    }
}

/// The first `counted` of `works` are what it claims, and the rest explain the last of those.
fn claim(runner: &TrialRunner, claim: &'static str, flit_wins: bool, works: &[Work], counted: usize) -> Claim {
    let case = |work: &Work| {
        let tables = [Hardware::AsConfigured, Hardware::Equal].map(|hardware| work.table(runner, hardware));
        let [as_configured, equal_hardware] = tables.each_ref().map(|table| work.finding(runner, table, flit_wins));
        Case { work: work.name, at: work.words(work.usual), as_configured, equal_hardware, tables }
    };
    let cases: Vec<Case> = works.iter().map(case).collect();
    let judge = |finding: fn(&Case) -> &Option<Finding>| {
        let names = |holds| {
            Vec::from_iter(
                cases[..counted]
                    .iter()
                    .filter(|case| finding(case).as_ref().map(|own| own.holds) == holds)
                    .map(|case| case.work),
            )
        };
        let groups = [("holds for", Some(true)), ("does not hold for", Some(false)), ("cannot be judged for", None)];
        let said =
            groups.map(|(words, holds)| (words, names(holds))).into_iter().filter(|(_, names)| !names.is_empty());
        Vec::from_iter(said.map(|(words, names)| {
            format!("{words} {}", if names.len() == counted { "any of them".into() } else { list(names) })
        }))
        .join("; it ")
        .replace("holds for any", "holds for all")
    };
    let (given, equal) = (judge(|case| &case.as_configured), judge(|case| &case.equal_hardware));
    let verdict = match given == equal {
        true => format!("It {given}. The same is true on equal hardware."),
        false => format!("It {given}. On equal hardware it {equal}."),
    };
    let holds = |case: &Case| case.as_configured.as_ref().is_some_and(|own| own.holds);
    let aside = cases[counted..].iter().find(|case| holds(case) && !holds(&cases[counted - 1]));
    Claim {
        claim,
        verdict: verdict + &aside.map_or(String::new(), |case| format!(" It also holds for {}.", case.work)),
        cases,
    }
}

pub fn all(runner: &TrialRunner) -> (Vec<Ranking>, Vec<Claim>) {
    let others = [TENSOR, KV_CACHE, EXPERT, BULK, DATA].map(|work| ranking(runner, work.name, &[work]));
    let rankings = [ranking(runner, SIGNAL.name, &[SIGNAL, ATOMICS, FENCES])].into_iter().chain(others).collect();
    let claims = vec![
        claim(
            runner,
            "Flit fabrics win fine-grained synchronisation, atomics, fences, tensor parallelism and KV-cache sharing",
            true,
            &[SIGNAL, ATOMICS, FENCES, TENSOR, KV_CACHE],
            5,
        ),
        claim(
            runner,
            "Ethernet comes close on bulk copy, and on expert and data parallelism",
            false,
            &[BULK, EXPERT, DATA, DATA_AT_ENDS],
            3,
        ),
    ];
    (rankings, claims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crossover_lies_between_its_neighbours_on_a_logarithmic_scale() {
        let found = crossovers(&[(1.0, 1.5), (100.0, 1.2), (10_000.0, 1.0), (1e6, 1.4)]);
        assert_eq!(found.iter().map(|x| x.round()).collect::<Vec<_>>(), [1000.0, 31_623.0]);
        assert_eq!([rounded(350_000.0, true), rounded(1000.0, true), rounded(17.4, false)], [340 << 10, 1000, 17]);
    }
}
