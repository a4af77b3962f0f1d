//! The price, the power and the availability of a whole system, and what a job's tokens cost on it.
//!
//! None of this changes a simulated time. An experiment counts the parts of its [`System`], and makes a [`Costing`] of
//! it. That gives the [`Bill`] in the JSON field `hardware`, and for a job the [`EconomicsFigures`].
//!
//! A study of sensitivity therefore needs no further simulation. For the `Figures` of a finished run:
//!
//! 1. `figures.costing.moves()` lists each key that the run has used, with a low and a high value.
//! 2. `figures.repriced(key, value)` gives the economics with that one key changed, and
//!    `figures.costing.with(key, value)` has the bill.
//! 3. `figures.cost_settings` has the value and the basis of each of those keys.
//!
//! A comparison of fabrics ranks times, so `figures.settings` has only those of the keys that the user has set.

mod availability;
mod bill;
mod binomial;
mod economics;
pub mod keys;
mod medium;
mod moves;
mod system;
#[cfg(test)]
mod tests;

use flitwise_base::config::{Diagnostic, KeyNames, Resolver, Table, Value, Values};

pub use self::availability::Occupancy;
pub use self::bill::{Bill, Part, PartGroup};
pub use self::economics::EconomicsFigures;
use self::economics::Upkeep;
pub use self::moves::CostMove;
pub use self::system::System;

static TABLES: [&Table; 3] = [&keys::ACCELERATOR_TABLE, &keys::TABLE, &keys::RELIABILITY_TABLE];

/// Returns whether the key with this name bears only on cost, power or availability.
pub fn is_cost_key(name: &str) -> bool {
    TABLES.iter().flat_map(|table| table.keys).any(|key| key.name() == name)
}

/// A system with its prices, and with all that it takes to price it again.
#[derive(Clone, Debug)]
pub struct Costing {
    pub bill: Bill,
    /// This is present if the system runs a job.
    upkeep: Option<Upkeep>,
    system: System,
    job: Option<Occupancy>,
    /// The keys of cost and reliability, as they were given and as they were read.
    record: Resolver,
}

impl Costing {
    /// Reads the keys that bear on `system`, and on the `job` if it has one.
    pub fn configure(resolver: &mut Resolver, system: System, job: Option<Occupancy>) -> Result<Self, Diagnostic> {
        let mut given = resolver.given_values().clone();
        given.retain(|name, _| is_cost_key(name));
        let costing = Self::new(given, system, job)?;
        resolver.record_all(costing.record.recorded_values().clone());
        Ok(costing)
    }

    fn new(given: Values, system: System, job: Option<Occupancy>) -> Result<Self, Diagnostic> {
        let mut record = Resolver::new(given, KeyNames::default());
        let bill = Bill::configure(&mut record, &system)?;
        let upkeep = job.map(|job| Upkeep::configure(&mut record, &system, &bill, job)).transpose()?;
        Ok(Self { bill, upkeep, system, job, record })
    }

    /// Returns what the job's tokens cost if it makes so many a second while nothing fails, or `None` without a job.
    pub fn economics(&self, tokens_per_s: f64) -> Option<EconomicsFigures> {
        self.upkeep.map(|upkeep| upkeep.economics(tokens_per_s))
    }

    /// Lists the keys that have been read, each with a low and a high value: powers move by 25%, and all else by a
    /// factor of two. The user's own values are among them.
    pub fn moves(&self) -> Vec<CostMove> {
        moves::moves(&self.record, self.system.pod.accelerators)
    }

    /// Prices the same job on the system of `other`, which has as many pods and more accelerators in each.
    pub fn on_system_of(&self, other: &Self) -> Result<Self, Diagnostic> {
        Self::new(self.record.given_values().clone(), other.system.clone(), self.job)
    }

    /// Prices the same system and job with one key changed. Unless the user has set the number of spare pods or the
    /// time between checkpoints, those are chosen again.
    pub fn with(&self, key: &'static str, value: Value) -> Result<Self, Diagnostic> {
        let mut given = self.record.given_values().clone();
        given.insert(key, value);
        Self::new(given, self.system.clone(), self.job)
    }
}
