//! The rows about the price and the power of the whole system, and about what a job's tokens cost on it.

use super::rows::Rows;
use crate::cost::{EconomicsFigures, PartGroup};
use crate::report::format::{dollars, long_time, share, watts, with_suffix};
use crate::study::Figures;

/// Adds the price and the power of the system. A job also has its availability and the cost of its tokens.
pub fn add_cost(rows: &mut Rows) {
    add_bill(rows);
    if rows.any(|run| run.economics.is_some()) {
        add_availability(rows);
        add_tokens(rows);
    }
}

fn add_bill(rows: &mut Rows) {
    rows.section("The whole system");
    rows.row("  price", |run| dollars(run.hardware.bill.cost_usd));
    for group in PartGroup::ALL {
        let cost_usd = |run: &Figures| run.hardware.bill.parts_of(group).map(|part| part.cost_usd).sum::<f64>();
        if rows.any(|run| cost_usd(run) > 0.0) {
            rows.row(&format!("    {}", group.title()), |run| dollars(cost_usd(run)));
        }
    }
    rows.row("  power", |run| watts(run.hardware.bill.power_w));
    rows.row("  optical modules", |run| run.hardware.bill.optical_modules);
}

fn add_availability(rows: &mut Rows) {
    rows.section("A month with failures");
    row(rows, "  time between stops", |figures| {
        figures.availability.hours_between_stops.map_or("-".into(), |hours| long_time(3600.0 * hours))
    });
    row(rows, "  idle accelerators", |figures| figures.availability.spare_accelerators.to_string());
    row(rows, "  spare pods", |figures| figures.availability.spare_pods.to_string());
    row(rows, "  useful time", |figures| share(figures.availability.useful_share));
    if rows.any(|run| run.economics.is_some_and(|figures| figures.availability.checkpoint_interval_s.is_some())) {
        row(rows, "  checkpoints", |figures| share(figures.availability.lost_share.checkpoints));
        row(rows, "  lost work", |figures| share(figures.availability.lost_share.lost_work));
    }
    row(rows, "  restarts", |figures| share(figures.availability.lost_share.restarts));
    row(rows, "  waiting for repair", |figures| share(figures.availability.lost_share.waiting_for_repair));
}

fn add_tokens(rows: &mut Rows) {
    rows.section("Useful tokens");
    row(rows, "  for each second", |figures| with_suffix(figures.useful_tokens_per_s));
    row(rows, "  for each second and kW", |figures| with_suffix(figures.tokens_per_s_per_kw));
    row(rows, "  for each dollar", |figures| with_suffix(figures.tokens_per_usd));
    row(rows, "  cost of a million", |figures| dollars(figures.usd_per_million_tokens));
    row(rows, "  cost of an hour, with spares", |figures| dollars(figures.usd_per_hour));
}

fn row(rows: &mut Rows, label: &str, cell: fn(&EconomicsFigures) -> String) {
    rows.row(label, |run| run.economics.as_ref().map_or("-".into(), cell));
}
