//! The tables of searches and of comparisons of systems.

use flitwise_workload::{JobFigures, LayoutFigures, Mode, StepSplit};

use super::words::{gibibytes, pods, sequences_per_accelerator};
use crate::cost::{EconomicsFigures, PartGroup};
use crate::report::format::{dollars, share, time, watts, with_suffix};
use crate::report::grid::Grid;
use crate::study::{Figures, SystemResult, Trial};

/// Builds a table that has a column for each system.
pub fn systems(systems: &[SystemResult]) -> Grid {
    let mut table = Columns { systems, grid: Grid::new("", systems.iter().map(|system| &system.name)) };
    table.row("Pods", |system| system.size.map(pods));
    if systems.iter().any(|system| system.run.is_none()) {
        table.row("Outcome", |system| Some(outcome(system).into()));
    }
    if systems.iter().any(|system| system.profile().is_some()) {
        table.row("Software", |system| system.run.as_ref().map(|_| system.profile().unwrap_or("no profile".into())));
    }
    match systems.iter().find_map(SystemResult::job) {
        Some(job) => table.add_job(job.mode),
        None => table.of_run("Time", |run| time(run.completion_ns)),
    }
    table.grid.section("The whole system");
    table.of_run("  price", |run| dollars(run.hardware.bill.cost_usd));
    for group in PartGroup::ALL {
        let price = |run: &Figures| run.hardware.bill.parts_of(group).fold(0.0, |sum, part| sum + part.cost_usd);
        if systems.iter().filter_map(SystemResult::figures).any(|run| price(run) > 0.0) {
            table.of_run(&format!("    {}", group.title()), |run| {
                if price(run) > 0.0 { dollars(price(run)) } else { "0".into() }
            });
        }
    }
    table.of_run("  power", |run| watts(run.hardware.bill.power_w));
    table.of_economics("  useful time, with failures", |figures| share(figures.availability.useful_share));
    table.of_economics("  useful tokens for each dollar", |figures| with_suffix(figures.tokens_per_usd));
    table.of_economics("  cost of a million tokens", |figures| dollars(figures.usd_per_million_tokens));
    table.of_economics("  useful tokens/s for each watt", |figures| with_suffix(figures.tokens_per_joule));
    table.grid
}

/// Says in a few words what became of a system's workload.
pub fn outcome(system: &SystemResult) -> &'static str {
    match (&system.run, &system.refusal) {
        (Some(_), _) => "ran",
        (None, Some(_)) => "cannot run it",
        (None, None) => "not run",
    }
}

pub fn step_name(mode: Mode) -> &'static str {
    if mode == Mode::Decode { "Time for a token" } else { "Step" }
}

/// Builds a table that has a row for each of some trials, of which the first is the best.
pub fn trials<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Grid {
    let mut trials = trials.into_iter().peekable();
    let Some(&best) = trials.peek() else { return Grid::default() };
    let header = ["Batch", step_name(best.job.mode), "Tokens/s each", "Behind", "Memory"];
    let mut grid = Grid::new("The best layouts", header);
    for trial in trials {
        let behind = match 1.0 - trial.tokens_per_s_per_accelerator / best.tokens_per_s_per_accelerator {
            _ if !trial.within_limit => "too slow".into(),
            ..0.0 => "tied".into(),
            gap => format!("{:.1}%", 100.0 * gap),
        };
        let job = &trial.job;
        let rate = with_suffix(trial.tokens_per_s_per_accelerator);
        let cells = [job.layout.batch.to_string(), time(job.step_ns), rate, behind, gibibytes(job.memory_bytes)];
        grid.row(format!("  {}", trial.description), cells);
    }
    grid
}

/// Builds the table of a system's best layout in decode, as its batch grows.
pub fn curve(system: &SystemResult) -> Grid {
    let header = ["Sequences each", step_name(Mode::Decode), "Tokens/s each", "Memory", ""];
    let mut grid = Grid::new(&format!("Batch on {}", system.name), header);
    let best_batch = system.job().map(|job| job.layout.batch);
    for point in system.layouts.iter().flat_map(|layouts| &layouts.curve) {
        let job = &point.job;
        let remark = match point.within_limit {
            false => "too slow",
            true if Some(job.layout.batch) == best_batch => "chosen",
            true => "",
        };
        let sequences = sequences_per_accelerator(job);
        let rate = with_suffix(point.tokens_per_s_per_accelerator);
        let cells = [sequences, time(job.step_ns), rate, gibibytes(job.memory_bytes), remark.into()];
        grid.row(format!("  {}", job.layout.batch), cells);
    }
    grid
}

struct Columns<'a> {
    systems: &'a [SystemResult],
    grid: Grid,
}

impl Columns<'_> {
    fn add_job(&mut self, mode: Mode) {
        self.of_job("Accelerator", |job| format!("{}, {}", job.accelerator, job.precision));
        self.of_job(step_name(mode), |job| time(job.step_ns));
        self.row("Tokens/s for each accelerator", |system| {
            system.best_trial().map(|best| with_suffix(best.tokens_per_s_per_accelerator))
        });
        self.of_job("Model FLOP/s utilisation (MFU)", |job| share(job.mfu));
        self.of_job("Memory of the fullest accelerator", |job| gibibytes(job.memory_bytes));
        self.of_job("  of its capacity", |job| share(job.memory_bytes as f64 / job.memory.capacity as f64));

        self.grid.section("Layout");
        self.of_job("  accelerators in use", |job| job.layout.accelerators.to_string());
        let counts: [(&str, Count); 7] = [
            ("  tensor parallel", |layout| layout.tensor_parallel),
            ("  context parallel", |layout| layout.context_parallel),
            ("  pipeline parallel", |layout| layout.pipeline_parallel),
            ("    virtual stages", |layout| layout.virtual_stages),
            ("  data parallel", |layout| layout.data_parallel),
            ("  expert parallel", |layout| layout.expert_parallel),
            ("  micro-batch", |layout| layout.micro_batch),
        ];
        for (label, count) in counts {
            if self.any_job(|job| count(&job.layout) > 1) {
                self.of_job(label, |job| count(&job.layout).to_string());
            }
        }
        self.of_job("  batch", |job| job.layout.batch.to_string());

        self.grid.section("Step split (exposed communication)");
        for (index, (name, _)) in StepSplit::default().parts().into_iter().enumerate() {
            let nanos = |job: &JobFigures| job.step_split_ns.parts()[index].1;
            if self.any_job(|job| nanos(job) > 0.0) {
                self.of_job(&format!("  {name}"), |job| if nanos(job) > 0.0 { time(nanos(job)) } else { "0".into() });
            }
        }
    }

    fn any_job(&self, test: impl Fn(&JobFigures) -> bool) -> bool {
        self.systems.iter().filter_map(SystemResult::job).any(test)
    }

    /// Adds a row, unless no system has a cell for it.
    fn row(&mut self, label: &str, cell: impl Fn(&SystemResult) -> Option<String>) {
        let cells = Vec::from_iter(self.systems.iter().map(cell));
        if cells.iter().any(Option::is_some) {
            self.grid.row(label, cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())));
        }
    }

    fn of_run(&mut self, label: &str, cell: impl Fn(&Figures) -> String) {
        self.row(label, |system| system.figures().map(&cell));
    }

    fn of_job(&mut self, label: &str, cell: impl Fn(&JobFigures) -> String) {
        self.row(label, |system| system.job().map(&cell));
    }

    fn of_economics(&mut self, label: &str, cell: impl Fn(&EconomicsFigures) -> String) {
        self.row(label, |system| system.figures()?.economics.as_ref().map(&cell));
    }
}

type Count = fn(&LayoutFigures) -> u32;
