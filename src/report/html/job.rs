//! The sentences, charts and tables about a whole job, on one system or on several side by side.

use flitwise_base::support::text::counted;
use flitwise_workload::{JobFigures, MemoryParts, Mode, StepSplit};

use super::chart::{Axis, Chart, Dot, Plot, Series};
use super::{Block, Page};
use crate::cost::{Part, PartGroup};
use crate::report::answer::words::gibibytes;
use crate::report::format::{dollars, percent, time, watts, with_suffix};
use crate::report::grid::Grid;
use crate::study::{Figures, Unit};

pub const DECODE_TITLE: &str = "Throughput against the time for each output token";
pub const COST_TITLE: &str = "Performance against cost";

/// A run that has a job, with the name under which charts and tables show it.
pub struct NamedJob<'a> {
    pub name: String,
    pub run: &'a Figures,
    pub job: &'a JobFigures,
}

impl<'a> NamedJob<'a> {
    /// Returns `None` if the run has no job, or did not do all its work.
    pub fn of(name: impl Into<String>, run: &'a Figures) -> Option<Self> {
        let is_complete = !(run.stalled || run.aborted || run.partial) && run.totals.operations.failed == 0;
        Some(Self { name: name.into(), run, job: run.graph.job.as_ref().filter(|_| is_complete)? })
    }

    pub fn labelled(&self) -> (String, &'a JobFigures) {
        (self.name.clone(), self.job)
    }

    /// Says in one sentence how fast the job runs.
    pub fn headline(&self) -> String {
        let JobFigures { model, accelerator, layout, .. } = self.job;
        let rate = with_suffix(self.job.tokens_per_s);
        let system = counted(layout.accelerators, &format!("{accelerator} accelerator"));
        match self.job.mode {
            Mode::Training => format!("{model} trains at {rate} tokens a second on {system}"),
            Mode::Prefill => format!("{model} prefills {rate} tokens a second on {system}"),
            Mode::Decode => {
                let step = time(self.job.step_ns);
                format!("{model} decodes {rate} tokens a second on {system}, at {step} for each output token")
            }
        }
    }

    /// Returns the job's main figures, each with its label. The tokens are shared among so many `accelerators`.
    pub fn key_figures(&self, accelerators: u32) -> Vec<(String, &'static str)> {
        let job = self.job;
        let step = if job.mode == Mode::Decode { "for each output token" } else { "for a step" };
        let mut figures = vec![
            (with_suffix(job.tokens_per_s / f64::from(accelerators)), "tokens a second for each accelerator"),
            (time(job.step_ns), step),
            (percent(job.mfu), "model FLOPs utilisation (MFU)"),
            (dollars(self.run.hardware.bill.cost_usd), "for the whole system"),
            (watts(self.run.hardware.bill.power_w), "of power"),
        ];
        if let Some(economics) = &self.run.economics {
            figures.push((dollars(economics.usd_per_million_tokens), "for a million tokens"));
            figures.push((percent(economics.availability.useful_share), "of a month is useful time"));
        }
        figures
    }

    /// Says where the step's time goes, and how full the memory is.
    pub fn findings(&self) -> Vec<String> {
        let JobFigures { step_split_ns: split, step_ns, memory, memory_bytes, .. } = self.job;
        let share = |nanos: f64| percent(nanos / step_ns);
        let exposed = (step_ns - split.compute - split.bubble).max(0.0);
        let mut step = format!(
            "A step is {} compute, {} exposed communication and {} pipeline bubble.",
            share(split.compute),
            share(exposed),
            share(split.bubble)
        );
        let kinds = split.parts();
        let longest = kinds[1..kinds.len() - 1].iter().max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((name, nanos)) = longest.filter(|(_, nanos)| *nanos >= 0.001 * step_ns) {
            step +=
                &format!(" The largest part of that communication is the {name}, at {} of the step.", share(*nanos));
        }
        let fullest = format!(
            "The fullest accelerator needs {} and has {}.",
            gibibytes(*memory_bytes),
            gibibytes(memory.capacity)
        );
        vec![step, fullest]
    }
}

/// Adds the sections on the step, the memory and the cost.
pub fn add_sections(page: &mut Page, jobs: &[NamedJob]) {
    if jobs.is_empty() {
        return;
    }
    let labelled = Vec::from_iter(jobs.iter().map(NamedJob::labelled));
    page.section("The step", [Block::Charts(vec![step_chart(&labelled)]), Block::Table(step_table(jobs))]);
    page.section("Memory", [Block::Charts(vec![memory_chart(&labelled)]), Block::Table(memory_table(jobs))]);
    page.section("Cost and power", cost_blocks(jobs));
}

fn step_table(jobs: &[NamedJob]) -> Grid {
    let mut grid = Grid::new("Part of a step", jobs.iter().map(|named| &named.name));
    for (index, (name, _)) in StepSplit::default().parts().into_iter().enumerate() {
        let nanos = |named: &NamedJob| Some(named.job.step_split_ns.parts()[index].1).filter(|&nanos| nanos > 0.0);
        let cell = |named: &NamedJob| match nanos(named) {
            Some(nanos) => format!("{} ({})", time(nanos), percent(nanos / named.job.step_ns)),
            None => "-".into(),
        };
        if jobs.iter().any(|named| nanos(named).is_some()) {
            grid.row(name, jobs.iter().map(cell));
        }
    }
    grid.row("the whole step", jobs.iter().map(|named| time(named.job.step_ns)));
    grid
}

fn memory_table(jobs: &[NamedJob]) -> Grid {
    let mut grid = Grid::new("Part of the memory", jobs.iter().map(|named| &named.name));
    for (index, (name, _)) in MemoryParts::default().parts().into_iter().enumerate() {
        let bytes = |named: &NamedJob| named.job.memory.parts()[index].1;
        if jobs.iter().any(|named| bytes(named) > 0) {
            grid.row(name, jobs.iter().map(|named| gibibytes(bytes(named))));
        }
    }
    grid.row("all the parts", jobs.iter().map(|named| gibibytes(named.job.memory_bytes)));
    grid.row("the capacity", jobs.iter().map(|named| gibibytes(named.job.memory.capacity)));
    grid
}

/// Draws the parts of each job's step, under its label.
pub fn step_chart(jobs: &[(String, &JobFigures)]) -> Chart {
    let names = StepSplit::default().parts().map(|(name, _)| name);
    let plot = stacked(jobs, Unit::Ns, &names, |job| job.step_split_ns.parts().map(|(_, nanos)| nanos).to_vec());
    let mut caption = String::from("Communication counts only where it is exposed, and so lengthens the step.");
    if jobs.iter().any(|(_, job)| job.tokens != jobs[0].1.tokens) {
        caption += " These steps have different numbers of tokens, so a shorter step need not make more of them.";
    }
    Chart::new("Where a step's time goes", caption, plot).wide()
}

/// Draws what fills the memory of each job's fullest accelerator, under its label.
pub fn memory_chart(jobs: &[(String, &JobFigures)]) -> Chart {
    let names = Vec::from_iter(MemoryParts::default().parts().iter().map(|&(name, _)| name).chain(["free"]));
    let plot = stacked(jobs, Unit::Memory, &names, |job| {
        let free = job.memory.capacity.saturating_sub(job.memory.total());
        job.memory.parts().iter().map(|&(_, bytes)| bytes).chain([free]).map(|bytes| bytes as f64).collect()
    });
    let caption = if jobs.iter().all(|(_, job)| job.memory.total() <= job.memory.capacity) {
        "A whole bar is the accelerator's capacity."
    } else {
        "A bar without a free part is a job that needs more memory than the accelerator has."
    };
    Chart::new("Memory of the fullest accelerator", caption, plot).wide()
}

/// Draws the price and the power of each system and what failures cost it, and lists its parts.
pub fn cost_blocks(jobs: &[NamedJob]) -> Vec<Block> {
    if jobs.is_empty() {
        return Vec::new();
    }
    let runs = Vec::from_iter(jobs.iter().map(|named| (named.name.clone(), named.run)));
    let groups = PartGroup::ALL.map(PartGroup::title);
    let by_group = |run: &Figures, figure: fn(&Part) -> f64| {
        PartGroup::ALL.map(|group| run.hardware.bill.parts_of(group).map(figure).sum()).to_vec()
    };
    let price = stacked(&runs, Unit::Usd, &groups, |run| by_group(run, |part| part.cost_usd));
    let power = stacked(&runs, Unit::Watts, &groups, |run| by_group(run, |part| part.power_w));
    let uses = ["useful", "checkpoints", "lost work", "restarts", "waiting for repair"];
    let month = stacked(&runs, Unit::Share, &uses, |run| {
        let Some(availability) = run.economics.map(|economics| economics.availability) else { return Vec::new() };
        let lost = availability.lost_share;
        vec![availability.useful_share, lost.checkpoints, lost.lost_work, lost.restarts, lost.waiting_for_repair]
    });
    let mut blocks = vec![Block::Charts(vec![
        Chart::new("Price of the whole system", "Every price is a key, and most are estimates.", price),
        Chart::new("Power of the whole system", "", power),
        Chart::new("A month with failures", "The cost of a token counts only the useful time.", month).wide(),
    ])];
    for named in jobs {
        let mut grid = Grid::new("Part", ["Count", "Price of one", "Price", "Power"]);
        for part in &named.run.hardware.bill.parts {
            let cells =
                [part.count.to_string(), dollars(part.unit_cost_usd), dollars(part.cost_usd), watts(part.power_w)];
            grid.row(&part.name, cells);
        }
        blocks.push(Block::FoldedTable(format!("The bill of materials of {}", named.name), grid));
    }
    blocks
}

/// Plots tokens a second for each accelerator against the time for each output token, and marks any limit of that time.
pub fn decode_plot(series: Vec<Series<Dot>>, limit_ns: Option<f64>) -> Plot {
    let marks = Vec::from_iter(limit_ns.map(|limit| (limit, "limit".into())));
    let x = Axis { marks, ..Axis::new("time for each output token", Unit::Ns) };
    Plot::Dots { x, y: Axis::new("tokens a second for each accelerator", Unit::Number), series, are_joined: true }
}

/// Plots the performance of whole systems against their prices.
pub fn cost_plot(performance: Axis, series: Vec<Series<Dot>>) -> Plot {
    Plot::Dots { x: Axis::new("price of the whole system", Unit::Usd), y: performance, series, are_joined: false }
}

pub fn throughput_axis() -> Axis {
    Axis::new("tokens a second", Unit::Number)
}

/// Draws a stacked bar for each labelled item. `parts` gives an item's figure for each of `names`.
fn stacked<T>(items: &[(String, &T)], unit: Unit, names: &[&str], parts: impl Fn(&T) -> Vec<f64>) -> Plot {
    let rows = Vec::from_iter(items.iter().map(|(_, item)| parts(item)));
    let series = |(index, name): (usize, &&str)| Series::new(*name, rows.iter().map(|row| row.get(index).copied()));
    let labels = items.iter().map(|(label, _)| label.clone()).collect();
    Plot::Bars { unit, labels, series: names.iter().enumerate().map(series).collect() }
}
