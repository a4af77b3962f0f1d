//! One member's part in one collective: its steps as writes, reads, fences and flags.
//!
//! Software and the ports work side by side. A step's data goes as fast as the ports take it, and what closes each
//! message is held back until software could have moved that much.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::plan::FLAG_BYTES;
use super::transfers::{CLOSING, Outlet, Transfer, Transfers};
use super::values::Values;
use super::{Peer, Plan, Step};
use crate::software::Framing;
use flitwise_base::transaction::{Data, EndpointId, Engine, Issued, Op, Operation};
use flitwise_base::units::{Picos, Time};

/// A collective among some accelerators. It has the same addresses on each.
#[derive(Clone)]
pub struct Site {
    pub plan: Arc<Plan>,
    pub members: Arc<[EndpointId]>,
    pub base: u64,
}

/// What all the calls of one accelerator share.
pub struct Surroundings {
    pub now: Time,
    pub engine: Engine,
    pub operations: VecDeque<Operation>,
    /// Each with the number of its call.
    pub timers: BinaryHeap<Reverse<(Time, u32, Timer)>>,
    pub transfers: Transfers,
    /// The last step that was made, and its call, lane and number. It is often wanted twice.
    pub step: Step,
    pub loaded: Option<[u32; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Start,
    /// Of a lane: the fixed time of its step is over, and then its work.
    Begin(u32),
    End(u32),
    /// Software is done with a transfer.
    Worked(u32),
}

pub struct Call {
    site: Site,
    /// Its number among its accelerator's.
    number: u32,
    member: u32,
    /// By slice, and then by lane.
    strands: Vec<Strand>,
    lanes: Vec<Lane>,
    /// For writes, and for reads.
    outlets: [Outlet; 2],
    /// Strands that have steps left, and transfers that have yet to be closed or loaded.
    unfinished: u32,
    values: Option<Box<Values>>,
}

#[derive(Default)]
struct Strand {
    step: u32,
    /// Whether it waits for messages or for another lane, and the bytes that its step is to get.
    is_waiting: bool,
    expected: u64,
    after: Option<(u32, u32)>,
    /// The bytes that have come for its step, and for those after it.
    arrived: u64,
    early: VecDeque<u64>,
    /// What its step has yet to finish: its work, and each load.
    holds: u32,
}

#[derive(Default)]
struct Lane {
    /// The strand that software is busy with, and those that are ready for it. Early slices go first.
    busy: Option<u32>,
    ready: BinaryHeap<Reverse<u32>>,
}

impl Call {
    /// It can be sent messages before it starts.
    pub fn new(site: Site, number: u32, member: u32, with_values: bool) -> Self {
        let (plan, lanes) = (&site.plan, site.plan.layout.lanes);
        Self {
            strands: (0..plan.slices * lanes).map(|_| Strand::default()).collect(),
            lanes: (0..lanes).map(|_| Lane::default()).collect(),
            outlets: Default::default(),
            unfinished: plan.slices * lanes,
            values: with_values.then(|| Box::new(Values::new(plan, member))),
            site,
            number,
            member,
        }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// At `wire`, the number of elements of its result that are right, or the first that is not.
    pub fn check(&self) -> Result<u64, u64> {
        self.values.as_ref().map_or(Ok(0), |values| values.check(&self.site.plan, self.member))
    }

    /// The slice and the lane of a strand.
    #[inline]
    fn split(&self, strand: u32) -> (u32, u32) {
        match self.lanes.len() as u32 {
            1 => (strand, 0),
            lanes => (strand / lanes, strand % lanes),
        }
    }

    pub fn on_timer(&mut self, timer: Timer, around: &mut Surroundings) {
        match timer {
            Timer::Start => (0..self.strands.len() as u32).for_each(|strand| self.enter(strand, around)),
            Timer::Begin(lane) => self.begin(lane, false, around),
            Timer::End(lane) => self.end(lane, around),
            Timer::Worked(transfer) => self.release(transfer, around),
        }
        self.advance(around);
    }

    /// A strand has come to a step.
    #[inline]
    fn enter(&mut self, number: u32, around: &mut Surroundings) {
        let ((slice, lane), plan) = (self.split(number), &*self.site.plan);
        let strand = &mut self.strands[number as usize];
        if strand.step == plan.schedule.length(self.member, lane) {
            self.unfinished -= 1;
            return;
        }
        let step = around.step.load(&*plan.schedule, self.member, lane, strand.step);
        around.loaded = Some([self.number, lane, strand.step]);
        let sizes = step.receives.iter().map(|receive| plan.message(receive.count, slice));
        strand.expected = sizes.map(|(body, closing)| body + closing).sum();
        (strand.is_waiting, strand.after) = (true, step.after);
        self.review(number);
    }

    /// Puts a strand in line for software if it has all that it waits for.
    #[inline]
    fn review(&mut self, number: u32) {
        let ((slice, lane), strand) = (self.split(number), &self.strands[number as usize]);
        let is_past =
            |(lane, step): (u32, u32)| self.strands[slice as usize * self.lanes.len() + lane as usize].step > step;
        if strand.is_waiting && strand.arrived >= strand.expected && strand.after.is_none_or(is_past) {
            self.strands[number as usize].is_waiting = false;
            self.lanes[lane as usize].ready.push(Reverse(number));
        }
    }

    /// Starts every step and every transfer that can start.
    #[inline]
    fn advance(&mut self, around: &mut Surroundings) {
        while let Some(lane) = self.lanes.iter().position(|lane| lane.busy.is_none() && !lane.ready.is_empty()) {
            let Lane { busy, ready } = &mut self.lanes[lane];
            *busy = ready.pop().map(|next| next.0);
            self.begin(lane as u32, true, around);
        }
        let (channels, engine) = (self.site.plan.costs.channels, around.engine);
        for Outlet { waiting, active, .. } in &mut self.outlets {
            while let Some(&Reverse((slice, _, number))) = waiting.peek()
                && let Transfer { op, target, address, body, closing, holds, .. } = around.transfers.0[number]
                && active.len() < channels
                // Slices for one peer go in turn, so that it can start on the first.
                && active.iter().all(|&other| other.0 != target || other.1 == slice)
            {
                waiting.pop();
                active.push((target, slice));
                let flag = if holds == 1 && body.is_multiple_of(FLAG_BYTES) { closing as u8 } else { 0 };
                around.operations.push_back(Operation {
                    label: number << 1,
                    flag,
                    ..Operation::new(op, engine, target, address, body)
                });
            }
        }
    }

    /// Carries out the step of a lane's busy strand, unless it `is_new` and has a fixed time to wait first.
    fn begin(&mut self, lane: u32, is_new: bool, around: &mut Surroundings) {
        let Some(strand) = self.lanes[lane as usize].busy else { return };
        let (slice, number, now) = (self.split(strand).0, self.strands[strand as usize].step, around.now);
        let Self { site: Site { plan, members, base }, outlets, values, member, .. } = self;
        let wanted = [self.number, lane, number];
        let is_loaded = around.loaded.replace(wanted) == Some(wanted);
        let step = if is_loaded { &around.step } else { around.step.load(&*plan.schedule, *member, lane, number) };
        let fixed_time = if is_new { plan.fixed_time(step, number, slice) } else { Picos(0) };
        if fixed_time.0 > 0 {
            return around.timers.push(Reverse((now + fixed_time, self.number, Timer::Begin(lane))));
        }
        values.iter_mut().for_each(|values| values.take_in(plan, step, (strand, number, slice)));
        let (worked, part) = (now + plan.work_time(step, number, slice), plan.part(slice));
        let id = |peer| members[if let Peer::Member(peer) = peer { peer } else { *member } as usize];
        let (call, is_fenced) = (self.number, plan.framing == Framing::Simple);
        let blank = |op, peer, address: u64, body| {
            let (target, (closing, holds, open, place, data)) = (id(peer), Default::default());
            Transfer {
                call,
                op,
                target,
                address: *base + address,
                body,
                closing,
                strand,
                holds,
                open,
                is_fenced,
                place,
                data,
            }
        };
        for load in &step.loads {
            let (address, body) = (plan.block_address(load.from) + part.start, part.end - part.start);
            let data = if values.is_some() { vec![0; body as usize] } else { Vec::new() };
            let transfer =
                Transfer { open: 1, place: (load.with, load.into), data, ..blank(Op::Read, load.peer, address, body) };
            outlets[1].push(slice, around.transfers.0.insert(transfer));
        }
        self.strands[strand as usize].holds = 1 + step.loads.len() as u32;
        self.unfinished += step.sends.len() as u32;
        for send in &step.sends {
            let (body, closing) = plan.message(send.count, slice);
            let address = plan.message_address(slice * plan.layout.lanes + send.lane, send.step, send.position);
            let data = values.as_ref().map(|values| values.message(plan, send.from..send.from + send.count, slice));
            let worked = worked.max(now + plan.costs.peer_time(u64::from(send.count) * (part.end - part.start)));
            // A message of one line has nothing to send ahead, so all of it waits for software.
            let (has_two, is_held) = (body > 0 && closing > 0, worked > now);
            let number = around.transfers.0.insert(Transfer {
                closing,
                holds: u8::from(has_two) + u8::from(is_held),
                open: 1 + u8::from(has_two),
                data: data.unwrap_or_default(),
                ..blank(Op::Write, send.peer, address, body)
            });
            if has_two {
                outlets[0].push(slice, number);
            } else if !is_held {
                around.operations.push_back(around.transfers.0[number].last(number, around.engine));
            }
            if is_held {
                around.timers.push(Reverse((worked, call, Timer::Worked(number))));
            }
        }
        if worked > now {
            around.timers.push(Reverse((worked, call, Timer::End(lane))))
        } else {
            self.end(lane, around)
        }
    }

    /// Software is done with a lane's step.
    #[inline]
    fn end(&mut self, lane: u32, around: &mut Surroundings) {
        if let Some(strand) = self.lanes[lane as usize].busy.take() {
            self.finish_part(strand, around);
        }
    }

    #[inline]
    fn finish_part(&mut self, number: u32, around: &mut Surroundings) {
        let strand = &mut self.strands[number as usize];
        strand.holds -= 1;
        if strand.holds == 0 {
            (strand.step, strand.arrived) = (strand.step + 1, strand.early.pop_front().unwrap_or(0));
            self.enter(number, around);
            if self.site.plan.layout.lanes_are_channels {
                let first = number - self.split(number).1;
                (first..first + self.lanes.len() as u32).for_each(|strand| self.review(strand));
            }
        }
    }

    /// One thing that held a message's last operation is over.
    #[inline]
    fn release(&mut self, number: u32, around: &mut Surroundings) {
        let transfer = &mut around.transfers.0[number];
        transfer.holds -= 1;
        if transfer.holds == 0 {
            around.operations.push_back(transfer.last(number, around.engine));
        }
    }

    /// The fence of a message costs nothing if its body is ordered. Otherwise it waits until that is done.
    pub fn on_issued(&mut self, label: u32, how: Issued, around: &mut Surroundings) {
        if label & CLOSING != 0 {
            self.unfinished -= 1;
            return;
        }
        let transfer = &mut around.transfers.0[label >> 1];
        transfer.is_fenced &= how == Issued::Loose;
        let (active, entry) =
            (self.split(transfer.strand).0, &mut self.outlets[usize::from(transfer.op == Op::Read)].active);
        entry.iter().position(|&other| other == (transfer.target, active)).map(|place| entry.swap_remove(place));
        if how == Issued::WithFlag {
            (transfer.open, self.unfinished) = (transfer.open - 1, self.unfinished - 1);
        } else if transfer.op == Op::Write && !transfer.is_fenced {
            self.release(label >> 1, around);
        }
        self.advance(around);
    }

    /// Only for what `Transfers::on_completed` says that the call must hear of.
    pub fn on_completed(&mut self, label: u32, around: &mut Surroundings) {
        let transfer = &mut around.transfers.0[label >> 1];
        if transfer.op == Op::Write {
            return self.release(label >> 1, around);
        }
        let (strand, (with, into), data) = (transfer.strand, transfer.place, std::mem::take(&mut transfer.data));
        around.transfers.0.release(label >> 1);
        let (plan, slice) = (&self.site.plan, self.split(strand).0);
        self.values.iter_mut().for_each(|values| values.store(plan, &plan.part(slice), &data, with, into));
        self.finish_part(strand, around);
        self.advance(around);
    }

    /// A peer's write has landed.
    #[inline]
    pub fn on_written(&mut self, bytes: Range<u64>, around: &mut Surroundings) {
        let (number, step, _) = self.site.plan.message_at(bytes.start - self.site.base);
        let Some(strand) = self.strands.get_mut(number as usize) else { return };
        if let Some(ahead) = step.checked_sub(strand.step + 1).map(|ahead| ahead as usize) {
            strand.early.resize(strand.early.len().max(ahead + 1), 0);
            strand.early[ahead] += bytes.end - bytes.start;
            return;
        }
        strand.arrived += bytes.end - bytes.start;
        if strand.arrived >= strand.expected {
            self.review(number);
            self.advance(around);
        }
    }

    /// At `wire`: carries out a peer's access. `None` if it is for no place of this call.
    pub fn serve(&mut self, op: Op, bytes: Range<u64>, data: &[u8]) -> Option<Data> {
        let (plan, values, address) = (&self.site.plan, self.values.as_mut()?, bytes.start - self.site.base);
        if op == Op::Write {
            values.stage(plan.message_at(address).2, address, data);
            return Some(None);
        }
        let offset = address.checked_sub(plan.block_address(0))?;
        let (block, start) = (offset.checked_div(plan.block_pitch())?, offset % plan.block_pitch());
        Some(Some(values.read(plan, block as u32, &(start..start + bytes.end - bytes.start))?.into()))
    }

    pub fn waits_for(&self) -> String {
        let Plan { layout, size, .. } = &*self.site.plan;
        let step = self.strands.iter().filter(|strand| strand.is_waiting).map(|strand| strand.step).min();
        let step = step.map_or(String::new(), |step| format!("step {step} of "));
        format!("{step}{} of {size} B among {} ranks", layout.collective.with_article(), layout.members)
    }
}
