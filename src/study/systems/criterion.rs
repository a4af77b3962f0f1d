//! The figures by which the systems of a comparison rank.

use serde::Serialize;

use crate::cost::EconomicsFigures;
use crate::study::search::{SystemResult, is_tied};

/// A figure of a job that counts its failures. More is better. In JSON, its name is that of the figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Criterion {
    #[serde(rename = "useful_tokens_per_s_per_accelerator")]
    Speed,
    #[serde(rename = "tokens_per_usd")]
    Cost,
    #[serde(rename = "tokens_per_joule")]
    Energy,
}

impl Criterion {
    pub const ALL: [Self; 3] = [Self::Speed, Self::Cost, Self::Energy];

    /// Returns the words that follow "the most tokens".
    pub fn words(self) -> &'static str {
        match self {
            Self::Speed => "for each accelerator",
            Self::Cost => "for each dollar",
            Self::Energy => "for each watt",
        }
    }

    /// Returns a system's figure, unless the system is not ranked.
    pub fn read(self, system: &SystemResult) -> Option<f64> {
        self.read_with(system, system.figures()?.economics.as_ref()?)
    }

    /// Returns the figure that a system would have with other `economics`.
    pub fn read_with(self, system: &SystemResult, economics: &EconomicsFigures) -> Option<f64> {
        let performance = system.performance()?;
        Some(match self {
            Self::Speed => performance * economics.availability.useful_share,
            Self::Cost => economics.tokens_per_usd,
            Self::Energy => economics.tokens_per_joule,
        })
    }
}

/// Returns the names of those that have the highest figure, or are tied with it.
pub fn leaders<'a>(figures: &[(&'a str, f64)]) -> Vec<&'a str> {
    let best = figures.iter().map(|&(_, figure)| figure).fold(0.0, f64::max);
    figures.iter().filter(|&&(_, figure)| is_tied(figure, best)).map(|&(name, _)| name).collect()
}
