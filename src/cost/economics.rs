//! What a job's tokens cost in dollars and in energy. The serialised type here is the JSON field `economics`.

use flitwise_base::config::{Diagnostic, Resolver};
use serde::Serialize;

use super::availability::{Availability, HOURS_PER_YEAR, Occupancy};
use super::bill::Bill;
use super::keys;
use super::system::System;

/// The cost of a job's tokens over a month, with failures. Idle accelerators and spare pods are paid for and powered.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct EconomicsFigures {
    /// The price of the system and its spare pods, spread over their lifetime, and their electricity.
    pub usd_per_hour: f64,
    #[serde(flatten)]
    pub availability: Availability,
    pub useful_tokens_per_s: f64,
    pub tokens_per_usd: f64,
    /// This is infinite if failures leave no useful time.
    pub usd_per_million_tokens: f64,
    pub tokens_per_joule: f64,
    pub tokens_per_s_per_kw: f64,
}

/// What it takes to keep a job running, however quick the job is.
#[derive(Clone, Copy, Debug)]
pub struct Upkeep {
    usd_per_hour: f64,
    power_w: f64,
    availability: Availability,
}

impl Upkeep {
    pub fn configure(
        resolver: &mut Resolver,
        system: &System,
        bill: &Bill,
        job: Occupancy,
    ) -> Result<Self, Diagnostic> {
        let availability = Availability::configure(resolver, system, bill, job)?;
        let with_spares = f64::from(system.pods + availability.spare_pods) / f64::from(system.pods);
        let power_w = with_spares * bill.power_w;
        let purchase = with_spares * bill.cost_usd / (resolver.get(&keys::LIFETIME_YEARS)? * HOURS_PER_YEAR);
        let electricity = power_w / 1000.0 * resolver.get(&keys::ELECTRICITY_PRICE)?;
        Ok(Self { usd_per_hour: purchase + electricity, power_w, availability })
    }

    /// Returns the figures of a job that makes so many tokens a second while nothing fails.
    pub fn economics(&self, tokens_per_s: f64) -> EconomicsFigures {
        let useful_tokens_per_s = tokens_per_s * self.availability.useful_share;
        let tokens_per_usd = 3600.0 * useful_tokens_per_s / self.usd_per_hour;
        let tokens_per_joule = useful_tokens_per_s / self.power_w;
        EconomicsFigures {
            usd_per_hour: self.usd_per_hour,
            availability: self.availability,
            useful_tokens_per_s,
            tokens_per_usd,
            usd_per_million_tokens: 1e6 / tokens_per_usd,
            tokens_per_joule,
            tokens_per_s_per_kw: 1000.0 * tokens_per_joule,
        }
    }
}
