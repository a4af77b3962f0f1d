//! Moves each price, power and failure rate, to find those on which the winners of a comparison rest.

use serde::Serialize;

use super::criterion::{Criterion, leaders};
use crate::cost::{CostMove, EconomicsFigures};
use crate::study::search::{Evaluation, SystemResult};

#[derive(Clone, Debug, Serialize)]
pub struct PriceSensitivity {
    /// The winners before any move.
    pub winners: Vec<Winners>,
    pub moves: Vec<PriceMove>,
}

/// The systems that are first by one criterion.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Winners {
    pub criterion: Criterion,
    pub systems: Vec<String>,
}

/// One key, made lower or higher.
#[derive(Clone, Debug, Serialize)]
pub struct PriceMove {
    pub key: &'static str,
    pub factor: f64,
    /// The only system whose value is moved, or `None` if it is moved in all that have the key.
    pub system: Option<String>,
    /// The new winners, by the criteria whose winners change.
    pub changes: Vec<Winners>,
}

/// A system that is ranked, with the keys that it can move.
struct Contender<'a> {
    system: &'a SystemResult,
    economics: EconomicsFigures,
    moves: Vec<CostMove>,
}

impl PriceSensitivity {
    /// Moves each key in all the systems at once. If their values differ, each is a guess of its own, and is also moved
    /// alone.
    pub fn of(evaluation: &Evaluation) -> Self {
        let contenders = Vec::from_iter(evaluation.systems.iter().filter_map(Contender::of));
        let winners = winners_of(&contenders, |contender| contender.economics);
        if contenders.len() < 2 {
            return Self { winners, moves: Vec::new() };
        }
        let mut keys: Vec<&CostMove> = Vec::new();
        for change in contenders.iter().flat_map(|contender| &contender.moves) {
            if keys.iter().all(|known| known.key != change.key) {
                keys.push(change);
            }
        }

        let mut moves = Vec::new();
        for &CostMove { key, factors, ref low, .. } in keys {
            let owners = contenders.iter().filter(|contender| contender.move_of(key).is_some());
            let mut targets = vec![None];
            if owners.clone().any(|owner| owner.move_of(key).is_some_and(|own| own.low != *low)) {
                targets.extend(owners.map(|owner| Some(&owner.system.name)));
            }
            for target in targets {
                for factor in factors {
                    let moved = |contender: &Contender| {
                        let is_target = target.is_none_or(|name| *name == contender.system.name);
                        contender.repriced(key, factor).filter(|_| is_target).unwrap_or(contender.economics)
                    };
                    let mut changes = winners_of(&contenders, moved);
                    changes.retain(|new| !winners.contains(new));
                    moves.push(PriceMove { key, factor, system: target.cloned(), changes });
                }
            }
        }
        Self { winners, moves }
    }
}

impl<'a> Contender<'a> {
    fn of(system: &'a SystemResult) -> Option<Self> {
        let run = system.figures().filter(|_| system.performance().is_some())?;
        Some(Self { system, economics: run.economics?, moves: run.costing.moves() })
    }

    fn move_of(&self, key: &str) -> Option<&CostMove> {
        self.moves.iter().find(|change| change.key == key)
    }

    /// Returns the economics with a key at its low value if `factor` is below 1, and otherwise at its high value.
    fn repriced(&self, key: &'static str, factor: f64) -> Option<EconomicsFigures> {
        let change = self.move_of(key)?;
        let value = if factor < 1.0 { &change.low } else { &change.high };
        self.system.figures()?.repriced(key, value.clone()).ok()?
    }
}

fn winners_of(contenders: &[Contender], economics_of: impl Fn(&Contender) -> EconomicsFigures) -> Vec<Winners> {
    let all = Vec::from_iter(contenders.iter().map(|contender| (contender.system, economics_of(contender))));
    let by = |criterion: Criterion| {
        let figure =
            |(system, economics): &(&'_ SystemResult, _)| criterion.read_with(system, economics).unwrap_or(0.0);
        let figures = Vec::from_iter(all.iter().map(|each| (each.0.name.as_str(), figure(each))));
        Winners { criterion, systems: leaders(&figures).into_iter().map(Into::into).collect() }
    };
    Criterion::ALL.map(by).into()
}
