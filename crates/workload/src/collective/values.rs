//! One member's buffers at `wire`, where collectives move real numbers, and the check of that member's result.

use std::collections::BTreeMap;
use std::ops::Range;

use super::plan::CollectivePlan;
use super::reference::{ExpectedSums, input_bits};
use super::schedule::{Buffers, ScheduleShape, Step};

/// Every byte of a flag that has been raised holds this value.
pub const RAISED_FLAG: u8 = 0xFF;

pub struct MemberValues {
    buffers: Buffers,
    bytes: Vec<u8>,
    /// The messages that have arrived and that no step has stored yet, keyed by their address.
    staged: BTreeMap<u64, Vec<u8>>,
}

/// The position in a member's output of the first element that is wrong.
#[derive(Debug, PartialEq, Eq)]
pub struct WrongElement(pub u64);

/// Returns where the bytes `range` of a block lie among all of a member's bytes.
fn locate(plan: &CollectivePlan, block: u32, range: &Range<u64>) -> Range<usize> {
    let start = u64::from(block) * plan.block_bytes;
    (start + range.start) as usize..(start + range.end) as usize
}

impl MemberValues {
    /// Fills the member's input with its seeded numbers, and all its other blocks with zeros.
    pub fn new(plan: &CollectivePlan, member: u32) -> Self {
        let ScheduleShape { collective, members, blocks, .. } = plan.shape;
        let data_type = plan.reduction.data_type;
        let buffers = plan.schedule.buffers(member);
        let block_bytes = plan.block_bytes as usize;
        let input_bytes = collective.input_blocks(members, blocks) as usize * block_bytes;

        let mut bytes = vec![0; buffers.end as usize * block_bytes];
        let input = &mut bytes[buffers.input as usize * block_bytes..][..input_bytes];
        for (element, place) in (0..).zip(input.chunks_mut(data_type.width())) {
            place.copy_from_slice(&input_bits(data_type, member, element).to_le_bytes()[..place.len()]);
        }
        Self { buffers, bytes, staged: BTreeMap::new() }
    }

    /// Returns the bytes `range` of a block, for a peer's load.
    pub fn read(&self, plan: &CollectivePlan, block: u32, range: &Range<u64>) -> Option<&[u8]> {
        self.bytes.get(locate(plan, block, range))
    }

    /// Stores `data` in the bytes `range` of the block `into`, after any reduction with the block `reduce_with`.
    pub fn store(
        &mut self,
        plan: &CollectivePlan,
        range: &Range<u64>,
        data: &[u8],
        reduce_with: Option<u32>,
        into: u32,
    ) {
        let reduced = reduce_with.map(|block| plan.reduction.combine(&[&self.bytes[locate(plan, block, range)], data]));
        self.bytes[locate(plan, into, range)].copy_from_slice(reduced.as_deref().unwrap_or(data));
    }

    /// Keeps the `data` that a peer wrote at `address`, as part of the message that starts at `message_start`.
    pub fn stage(&mut self, message_start: u64, address: u64, data: &[u8]) {
        let message = self.staged.entry(message_start).or_default();
        let offset = (address - message_start) as usize;
        message.resize(message.len().max(offset + data.len()), 0);
        message[offset..][..data.len()].copy_from_slice(data);
    }

    /// Carries out the receives and copies of `step`, which has this `index`, for one slice in one channel.
    pub fn receive_and_copy(&mut self, plan: &CollectivePlan, step: &Step, cursor: u32, index: u32) {
        let range = plan.slice_range(cursor / plan.shape.channels);
        let length = range.end - range.start;
        let framed_length = plan.framing.framed(length) as usize;
        let line_bytes = plan.framing.line_bytes() as usize;
        let data_bytes = plan.framing.data_bytes_per_line() as usize;
        for receive in &step.receives {
            let message = self.staged.remove(&plan.message_address(cursor, index, receive.slot)).unwrap_or_default();
            for (offset, lines) in (0..receive.count).zip(message.chunks_exact(framed_length.max(1))) {
                let without_flags = lines.chunks(line_bytes).flat_map(|line| &line[..data_bytes]);
                let data: Vec<u8> = without_flags.copied().take(length as usize).collect();
                self.store(plan, &range, &data, receive.reduce_with.map(|first| first + offset), receive.into + offset);
            }
        }
        for copy in &step.copies {
            for offset in 0..copy.count {
                let data = self.bytes[locate(plan, copy.from + offset, &range)].to_vec();
                self.store(plan, &range, &data, copy.reduce_with.map(|first| first + offset), copy.into + offset);
            }
        }
    }

    /// Returns the message that carries one slice of some blocks, with the flags of its framing among the data.
    pub fn message(&self, plan: &CollectivePlan, blocks: Range<u32>, slice: u32) -> Vec<u8> {
        let range = plan.slice_range(slice);
        let framed_length = plan.framing.framed(range.end - range.start) as usize;
        let mut message = Vec::new();
        for block in blocks {
            let start = message.len();
            message.resize(start + framed_length, RAISED_FLAG);
            let lines = message[start..].chunks_mut(plan.framing.line_bytes() as usize);
            let pieces = self.bytes[locate(plan, block, &range)].chunks(plan.framing.data_bytes_per_line() as usize);
            for (line, piece) in lines.zip(pieces) {
                line[..piece.len()].copy_from_slice(piece);
            }
        }
        message
    }

    /// Checks the member's output, and returns the number of elements that were checked.
    pub fn check(&self, plan: &CollectivePlan, member: u32) -> Result<u64, WrongElement> {
        let ScheduleShape { collective, members, blocks, .. } = plan.shape;
        let data_type = plan.reduction.data_type;
        let elements_per_block = plan.block_bytes / data_type.width() as u64;
        let compute_sums = || ExpectedSums::new(plan.reduction, members, u64::from(blocks) * elements_per_block);
        let sums = collective.reduces().then(|| plan.expected_sums.get_or_init(compute_sums));

        let mut checked = 0;
        for block in 0..collective.output_blocks(members, blocks) {
            let Some(sources) = collective.sources(members, blocks, member, block) else { continue };
            let output = &self.bytes[locate(plan, self.buffers.output + block, &(0..plan.block_bytes))];
            for (offset, found) in (0..).zip(output.chunks(data_type.width())) {
                let element = u64::from(sources.block) * elements_per_block + offset;
                let is_right = match sums {
                    Some(sums) => sums.accepts(data_type, element, found),
                    None => {
                        *found == input_bits(data_type, sources.members.start, element).to_le_bytes()[..found.len()]
                    }
                };
                if !is_right {
                    return Err(WrongElement(u64::from(block) * elements_per_block + offset));
                }
            }
            checked += elements_per_block;
        }
        Ok(checked)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use flitwise_base::transaction::{DataType, Reduction};

    use super::*;
    use crate::collective::costs::Costs;
    use crate::collective::direct::Direct;
    use crate::collective::plan::{PlanChoice, ScheduleSource, Slicing};
    use crate::collective::schedule::Schedule;
    use crate::collective_kind::{Algorithm, Collective};
    use crate::software::{Framing, Software};

    #[test]
    fn the_check_fails_until_all_of_a_thousand_members_are_in_the_sum() {
        const MEMBERS: u32 = 1000;
        const SIZE: u64 = 128;
        for data_type in [DataType::Fp32, DataType::Bf16, DataType::Fp16, DataType::Int8, DataType::Int64] {
            let schedule = Arc::new(Direct::one_shot(Collective::AllReduce, MEMBERS, false));
            let output = schedule.buffers(0).output;
            let costs = Costs::generic(&schedule.shape(), false, Framing::Simple, &Software::default());
            let source = ScheduleSource::BuiltIn(Algorithm::OneShot);
            let choice = PlanChoice { source, schedule, framing: Framing::Simple };
            let reduction = Reduction { data_type, ..Reduction::default() };
            let plan = CollectivePlan::new(choice, SIZE, Slicing::Count(1), reduction, costs);

            let mut values = MemberValues::new(&plan, 0);
            for member in 0..MEMBERS {
                assert!(values.check(&plan, 0).is_err(), "{data_type:?} passes with {member} members");
                let peer = MemberValues::new(&plan, member);
                let input = peer.read(&plan, 0, &(0..SIZE)).unwrap();
                values.store(&plan, &(0..SIZE), input, Some(output), output);
            }
            assert_eq!(values.check(&plan, 0), Ok(SIZE / data_type.width() as u64));
        }
    }
}
