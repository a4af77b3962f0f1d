//! The XML of MSCCL and RCCL: a whole schedule of one collective. It is proved right before it is run.

mod parse;

use std::path::Path;
use std::sync::Arc;

use super::collective::{Buffers, Copy, Flaw, Layout, Receive, Schedule, Send, Step, prove};
use super::graph::{Replay, Tuning};
use super::software::Framing;
use super::trace::{at_line, check_ranks};
use super::{Context, Error, Platform, Reading, Settings, WorkloadInfo, repeated};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{DataType, EndpointId};
use flitwise_base::units::Bytes;

pub struct File {
    algorithm: Arc<Algorithm>,
    framing: Framing,
    /// The sizes for which a library picks it.
    sizes: (u64, u64),
    names_collective: bool,
    /// Whether it says if it works in place. The oldest files do not.
    names_placement: bool,
}

struct Algorithm {
    layout: Layout,
    gpus: Vec<Gpu>,
}

struct Gpu {
    buffers: Buffers,
    line: usize,
    /// The steps of each thread block.
    lanes: Vec<Vec<Instruction>>,
}

struct Instruction {
    after: Option<(u32, u32)>,
    receive: Option<Receive>,
    copy: Option<Copy>,
    send: Option<Send>,
    count: u32,
    kind: &'static str,
    line: usize,
    /// Its `s`. The steps that carry out a rank's `<copy>` elements have none.
    number: Option<u32>,
    /// Whether it tells the other thread blocks when it has ended: its `hasdep`.
    signals: bool,
}

impl Schedule for Algorithm {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn length(&self, member: u32, lane: u32) -> u32 {
        self.gpus[member as usize].lanes.get(lane as usize).map_or(0, |steps| steps.len() as u32)
    }

    fn step(&self, member: u32, lane: u32, number: u32, step: &mut Step) {
        let &Instruction { after, receive, copy, send, count, .. } =
            &self.gpus[member as usize].lanes[lane as usize][number as usize];
        (step.after, step.work) = (after, count);
        step.receives.extend(receive);
        step.copies.extend(copy);
        step.sends.extend(send);
    }

    fn buffers(&self, member: u32) -> Buffers {
        self.gpus[member as usize].buffers
    }
}

impl File {
    pub fn parse(path: &Path, text: &str, settings: &Settings) -> Result<Self, Error> {
        let locate = |(line, cause, remedy): parse::Mistake| at_line(path, text, line, cause, remedy);
        let file = parse::file(text, settings.collective, false).map_err(locate)?;
        let proof = prove(&*file.algorithm);
        if matches!(proof, Err(Flaw::Wrong(..)))
            && !file.names_placement
            && let Ok(in_place) = parse::file(text, settings.collective, true)
            && prove(&*in_place.algorithm).is_ok()
        {
            return Ok(in_place);
        }
        let Algorithm { layout, gpus } = &*file.algorithm;
        match proof {
            Ok(()) => Ok(file),
            Err(Flaw::Wrong(rank, chunk)) => {
                let cause = format!(
                    "the schedule is no {}: chunk {chunk} of rank {rank}'s output is wrong",
                    layout.collective.name()
                );
                Err(locate((
                    gpus[rank as usize].line,
                    cause,
                    "check the steps that lead to that chunk, their dependencies, and `inplace`",
                )))
            }
            Err(Flaw::Deadlock(stuck)) => {
                let instruction =
                    |(rank, lane, step): (u32, u32, u32)| &gpus[rank as usize].lanes[lane as usize][step as usize];
                let name = |&place: &(u32, u32, u32)| {
                    let step = instruction(place).number.unwrap_or_default();
                    format!("rank {}, thread block {}, step {step}", place.0, place.1)
                };
                let names: Vec<String> = stuck.iter().take(4).map(name).collect();
                let cause = format!(
                    "the schedule deadlocks: {} thread blocks never end, and wait at {}",
                    stuck.len(),
                    names.join("; ")
                );
                let line = instruction(stuck[0]).line;
                Err(locate((line, cause, "check the order of sends and receives, and `depid` and `deps`")))
            }
        }
    }

    pub fn ranks(&self) -> u32 {
        self.algorithm.layout.members
    }

    pub fn build(
        &self,
        name: &str,
        given: &Settings,
        used: &mut Settings,
        context: Context,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<Replay, Invalid> {
        let (Layout { collective, members, blocks, .. }, (least, most)) = (self.algorithm.layout, self.sizes);
        check_ranks(name, members, context, warnings)?;
        used.collective = (!self.names_collective).then_some(collective);
        let mut tuning = Tuning::new(given, used, platform, DataType::Fp32, false)?;
        let unit = u64::from(blocks) * tuning.planner.reduction.data_type.width() as u64;
        let size = repeated::size(
            given,
            used,
            Bytes(((1 << 20).max(least.next_multiple_of(unit)).min(most) / unit).max(1) * unit),
        )?;
        if !(least..=most).contains(&size) {
            warnings
                .push(format!("{name} is meant for {least} to {most} B, so a library would not pick it for {size} B"));
        }
        if !size.is_multiple_of(unit) {
            warnings.push(format!(
                "{size} B is not {blocks} chunks of whole elements, so {name} runs on {} B",
                size.next_multiple_of(unit)
            ));
        }
        let plan = tuning.planner.plan_given(("msccl", Arc::clone(&self.algorithm) as _), self.framing, size);
        let size_convention = format!("the whole buffer, in {blocks} chunks of {} B", plan.block);
        let mut reading = Reading { format: "msccl", ranks: members, groups: 1, size_convention, ..Reading::default() };
        let steps = self.algorithm.gpus.iter().flat_map(|gpu| &gpu.lanes).flatten();
        for step in steps.filter(|step| step.number.is_some()) {
            reading.nodes += 1;
            reading.count(step.kind, u64::from(step.count) * plan.block);
        }
        tuning.given = Some(Arc::new(plan));
        let description = format!("MSCCL algorithm {name}: {} of {}", collective.name(), Bytes(size));
        let info = WorkloadInfo { description, reading: Some(reading), ..WorkloadInfo::default() };
        repeated::repeat((collective, size), members as EndpointId, (given, used), &tuning, info, warnings)
    }
}
