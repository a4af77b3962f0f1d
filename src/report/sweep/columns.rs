//! The columns of numbers that a sweep's tables and charts show.

use crate::study::{Cell, Measure, PointStatus, SweepResults, SweepRow, Unit};

#[derive(Clone, Copy, PartialEq)]
pub struct FigureColumn {
    pub title: &'static str,
    pub column: &'static str,
    pub unit: Unit,
}

pub const TOKENS: FigureColumn =
    FigureColumn { title: "Tokens/s per accelerator", column: "tokens_per_s_per_accelerator", unit: Unit::Number };
pub const STEP: FigureColumn = FigureColumn { title: "Step", column: "step_ns", unit: Unit::Ns };
pub const PRICE: FigureColumn = FigureColumn { title: "Price", column: "cost_usd", unit: Unit::Usd };
const TIME: FigureColumn = FigureColumn { title: "Time", column: "completion_ns", unit: Unit::Ns };
const COLLECTIVE: FigureColumn =
    FigureColumn { title: "Time of a collective", column: "collective_time_ns", unit: Unit::Ns };
const TAIL: FigureColumn = FigureColumn { title: "P99 latency", column: "latency_p99_ns", unit: Unit::Ns };

const OF_JOB: [FigureColumn; 6] = [
    TOKENS,
    STEP,
    FigureColumn { title: "MFU", column: "mfu", unit: Unit::Share },
    FigureColumn { title: "Memory", column: "memory_bytes", unit: Unit::Memory },
    PRICE,
    FigureColumn { title: "Cost of 1M tokens", column: "usd_per_million_tokens", unit: Unit::Usd },
];

const OF_FABRIC: [FigureColumn; 7] = [
    TIME,
    COLLECTIVE,
    FigureColumn { title: "Goodput of a sender", column: "goodput_gbps", unit: Unit::Gbps },
    FigureColumn { title: "Load carried", column: "carried_load", unit: Unit::Share },
    FigureColumn { title: "P50 latency", column: "latency_p50_ns", unit: Unit::Ns },
    TAIL,
    FigureColumn { title: "P99.9 latency", column: "latency_p999_ns", unit: Unit::Ns },
];

impl FigureColumn {
    /// Lists the columns that have something to show. Those of a job come first.
    pub fn shown(sweep: &SweepResults) -> Vec<Self> {
        let is_filled = |figure: &Self| sweep.rows.iter().any(|row| *row.cell(figure.column) != Cell::Empty);
        let mut shown = Vec::from_iter(OF_JOB.into_iter().filter(|_| is_filled(&TOKENS)).chain(OF_FABRIC));
        shown.retain(is_filled);
        let is_one_step = |row: &SweepRow| match (STEP.read(row), TIME.read(row)) {
            (Some(step), Some(time)) => Measure::order(step, time).is_eq(),
            (step, time) => step == time,
        };
        if sweep.rows.iter().all(is_one_step) {
            shown.retain(|&figure| figure != TIME);
        }
        shown
    }

    /// Returns the figure by which the points that did all their work are ranked.
    pub fn measure(sweep: &SweepResults) -> Self {
        let complete = || sweep.rows.iter().filter(|row| row.status == PointStatus::Ok);
        let all_have = |figure: Self| complete().all(|row| figure.read(row).is_some());
        match Measure::for_settings(&sweep.settings) {
            _ if all_have(TOKENS) => TOKENS,
            Measure::Tail if all_have(TAIL) => TAIL,
            Measure::Collective if all_have(COLLECTIVE) => COLLECTIVE,
            _ => TIME,
        }
    }

    pub fn read(self, row: &SweepRow) -> Option<f64> {
        row.cell(self.column).number()
    }
}
