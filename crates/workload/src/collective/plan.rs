//! A schedule at one size: its slices, its framing, its addresses and what software charges for it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::costs::{Costs, Turn};
use super::values::Sums;
use super::{Collective, Layout, Peer, Schedule, Step};
use crate::software::Framing;
use flitwise_base::transaction::Reduction;
use flitwise_base::units::Picos;

pub const FLAG_BYTES: u64 = 8;
/// Slices and messages start on a boundary that no fabric cuts inside.
const ALIGNMENT: u64 = 256;
/// The end of a message whose flags are among its data. It is held back until software is done.
const LAST_LINE: u64 = 128;

/// Every block is cut into slices. Each slice runs through a lane's steps on its own, as a *strand*, so that one
/// can be sent while the next is worked on.
pub struct Plan {
    pub schedule: Arc<dyn Schedule>,
    pub layout: Layout,
    pub algorithm: &'static str,
    pub in_network: bool,
    pub framing: Framing,
    pub reduction: Reduction,
    /// As nccl-tests counts it.
    pub size: u64,
    pub block: u64,
    pub slices: u32,
    slice: u64,
    /// From one message's address to the next.
    pitch: u64,
    pub costs: Costs,
    pub(super) sums: OnceLock<Sums>,
}

/// How a block is cut into slices.
#[derive(Clone, Copy)]
pub enum Slicing {
    /// Into this many slices of equal size.
    Count(u64),
    /// Into slices of this many bytes, and a last one that has the rest.
    Bytes(u64),
}

/// What all members move.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// By operations that are not flags.
    pub issued: u64,
    /// The user's own bytes among all that is issued, and among what is delivered.
    pub user: u64,
    pub delivered: u64,
}

impl Plan {
    /// `schedule` comes with the name of its algorithm.
    pub fn new(
        (algorithm, schedule): (&'static str, Arc<dyn Schedule>),
        size: u64,
        slicing: Slicing,
        framing: Framing,
        reduction: Reduction,
        costs: Costs,
    ) -> Self {
        let (layout, in_network) = (schedule.layout(), algorithm == super::Algorithm::InNetwork.name());
        let block = Self::block(&layout, size, reduction);
        let slice = match slicing {
            Slicing::Count(count) => block.div_ceil(count),
            Slicing::Bytes(bytes) => bytes,
        };
        let slice = slice.next_multiple_of(ALIGNMENT).min(block);
        Self {
            costs,
            pitch: (u64::from(layout.longest) * framing.framed(slice) + 2 * FLAG_BYTES).next_multiple_of(ALIGNMENT),
            slices: block.div_ceil(slice.max(1)).max(1) as u32,
            sums: OnceLock::new(),
            schedule,
            layout,
            algorithm,
            in_network,
            framing,
            reduction,
            size,
            block,
            slice,
        }
    }

    /// Whether software neither delays its steps nor limits their rate.
    pub fn is_free(&self) -> bool {
        self.costs.are_free()
    }

    /// Built-in plans that agree in this take the same time on one pod.
    pub fn signature(&self) -> String {
        let Self { layout, algorithm, framing, size, slice, costs, .. } = self;
        format!("{layout:?} {algorithm} {framing:?} {size} {slice} {costs:?}")
    }

    /// A size that does not divide into whole elements is rounded up.
    pub fn block(layout: &Layout, size: u64, reduction: Reduction) -> u64 {
        let size = if layout.collective == Collective::Barrier { 0 } else { size };
        size.div_ceil(layout.blocks.into()).next_multiple_of(reduction.data_type.width() as u64)
    }

    /// The bytes of each block that a slice has.
    #[inline]
    pub fn part(&self, slice: u32) -> Range<u64> {
        let start = u64::from(slice) * self.slice;
        start..self.block.min(start + self.slice)
    }

    /// The two writes of a message of `count` blocks: its body, and the flag or last line that closes it.
    #[inline]
    pub fn message(&self, count: u32, slice: u32) -> (u64, u64) {
        let Range { start, end } = self.part(slice);
        if self.framing == Framing::Simple {
            return (u64::from(count) * (end - start), FLAG_BYTES);
        }
        match (self.framing.framed(end - start), u64::from(count)) {
            (0, _) | (_, 0) => (0, FLAG_BYTES),
            (framed @ ..=LAST_LINE, count) => (count * framed, 0),
            (framed, count) => (count * framed - LAST_LINE, LAST_LINE),
        }
    }

    /// A slice's part in `step`, which has the place `number` in its lane.
    #[inline]
    fn turn<'a>(&self, step: &'a Step, number: u32, slice: u32) -> Turn<'a> {
        let Range { start, end } = self.part(slice);
        Turn {
            step,
            bytes: end - start,
            is_first: number == 0 && slice == 0,
            is_last: number + 1 == self.layout.steps && slice + 1 == self.slices,
        }
    }

    /// The time before a step of a slice does anything.
    #[inline]
    pub fn fixed_time(&self, step: &Step, number: u32, slice: u32) -> Picos {
        self.costs.fixed_time(self.turn(step, number, slice))
    }

    /// The time for the channels to move a step's blocks.
    #[inline]
    pub fn work_time(&self, step: &Step, number: u32, slice: u32) -> Picos {
        self.costs.work_time(self.turn(step, number, slice))
    }

    /// The number of slices, where a last slice that is short counts as a fraction.
    pub fn full_slices(&self) -> f64 {
        (self.block as f64 / self.slice.max(1) as f64).max(1.0)
    }

    /// A member's addresses start with a place for each message that it can get.
    #[inline]
    pub fn message_address(&self, strand: u32, step: u32, position: u32) -> u64 {
        let Layout { steps, width, .. } = self.layout;
        ((u64::from(strand) * u64::from(steps) + u64::from(step)) * u64::from(width) + u64::from(position)) * self.pitch
    }

    /// The strand and the step that a write is for, and the start of its message.
    #[inline]
    pub fn message_at(&self, address: u64) -> (u32, u32, u64) {
        let (Layout { steps, width, .. }, place) = (self.layout, address / self.pitch);
        let step = if width == 1 { place } else { place / u64::from(width) };
        let strand = if step < steps.into() { 0 } else { step / u64::from(steps) };
        (strand as u32, (step - strand * u64::from(steps)) as u32, place * self.pitch)
    }

    /// After those come its blocks, for others to load.
    pub fn block_address(&self, block: u32) -> u64 {
        self.message_address(self.slices * self.layout.lanes, 0, 0) + u64::from(block) * self.block_pitch()
    }

    pub fn block_pitch(&self) -> u64 {
        self.block.next_multiple_of(ALIGNMENT)
    }

    /// The end of its addresses. It saturates, so that a plan whose addresses would wrap is refused.
    pub fn extent(&self) -> u64 {
        let Layout { lanes, steps, width, blocks, .. } = self.layout;
        let messages =
            [self.slices, lanes, steps, width].map(u64::from).into_iter().fold(self.pitch, u64::saturating_mul);
        messages.saturating_add(self.block_pitch().saturating_mul(2 * u64::from(blocks)))
    }

    /// Shows `visit` every step of every member.
    pub fn for_each_step(&self, mut visit: impl FnMut(u32, &Step)) {
        let (Layout { members, lanes, .. }, step) = (self.layout, &mut Step::default());
        for (member, lane) in (0..members).flat_map(|member| (0..lanes).map(move |lane| (member, lane))) {
            for number in 0..self.schedule.length(member, lane) {
                visit(member, step.load(&*self.schedule, member, lane, number));
            }
        }
    }

    pub fn totals(&self) -> Totals {
        let (mut messages, mut sent, mut loaded, mut copies) = <(u64, u64, u64, u64)>::default();
        self.for_each_step(|_, step| {
            for send in step.sends.iter().filter(|send| send.count > 0) {
                (messages, sent) = (messages + 1, sent + u64::from(send.count));
                copies += if send.peer == Peer::Group { u64::from(self.layout.members) - 1 } else { 0 };
            }
            loaded += step.loads.len() as u64;
        });
        // A body grows by the same for each further block.
        let bodies = |count| (0..self.slices).map(|slice| self.message(count, slice).0).sum::<u64>();
        let (user, further) = ((sent + loaded).saturating_mul(self.block), bodies(2) - bodies(1));
        Totals {
            issued: messages
                .saturating_mul(bodies(1))
                .saturating_add((sent - messages) * further + loaded * self.block),
            user,
            delivered: user.saturating_add(copies.saturating_mul(self.block)),
        }
    }
}
