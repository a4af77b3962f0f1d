//! Real numbers, at `wire`: one member's buffers, and the check of its result.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Buffers, Layout, Plan, Step};
use flitwise_base::support::mix;
use flitwise_base::transaction::{DataType, Operator, integer};

/// What flags hold.
pub const RAISED: u8 = 0xFF;

pub struct Values {
    buffers: Buffers,
    bytes: Vec<u8>,
    /// Messages that no step has taken in yet, by their address.
    staged: BTreeMap<u64, Vec<u8>>,
}

/// For each element of the input, its reduction over all members. It shares no arithmetic with what it checks.
pub enum Sums {
    Integers(Vec<i64>),
    /// Each with the most that rounding can have moved it.
    Floats(Vec<(f64, f64)>),
}

/// The bits of one element of a member's input. Every other float is -1, 0 or 1, whose sums are exact even in BF16.
fn input(data_type: DataType, member: u32, element: u64) -> i64 {
    let random = mix(element << 10 | u64::from(member) | 1 << 63);
    match data_type.rounding() {
        None => random as i64 >> (64 - 8 * data_type.width()),
        Some(_) if element.is_multiple_of(2) => data_type.bits((random % 3) as f32 - 1.0),
        Some(_) => data_type.bits((random as i64 >> 40) as f32 / (1 << 23) as f32),
    }
}

impl Sums {
    fn new(plan: &Plan) -> Self {
        let (data_type, operator, members) = (plan.reduction.data_type, plan.reduction.operator, plan.layout.members);
        let elements = 0..u64::from(plan.layout.blocks) * plan.block / data_type.width() as u64;
        let inputs = |element| (0..members).map(move |member| input(data_type, member, element));
        let Some(rounding) = data_type.rounding() else {
            let spare = 64 - 8 * data_type.width();
            let sum = |element| match operator {
                Operator::Min => inputs(element).fold(i64::MAX, i64::min),
                Operator::Max => inputs(element).fold(i64::MIN, i64::max),
                _ => (inputs(element).map(i128::from).sum::<i128>() as i64) << spare >> spare,
            };
            return Self::Integers(elements.map(sum).collect());
        };
        let sum = |element: u64| {
            let values = inputs(element).map(|bits| f64::from(data_type.float(&bits.to_le_bytes())));
            let additions = if element.is_multiple_of(2) { 0 } else { members };
            match operator {
                Operator::Min => (values.fold(f64::MAX, f64::min), 0.0),
                Operator::Max => (values.fold(f64::MIN, f64::max), 0.0),
                _ => (values.clone().sum(), f64::from(additions) * rounding * values.map(f64::abs).sum::<f64>()),
            }
        };
        Self::Floats(elements.map(sum).collect())
    }
}

impl Values {
    pub fn new(plan: &Plan, member: u32) -> Self {
        let (Layout { collective, members, blocks, .. }, data_type) = (plan.layout, plan.reduction.data_type);
        let (buffers, block) = (plan.schedule.buffers(member), plan.block as usize);
        let mut bytes = vec![0; buffers.end as usize * block];
        let own =
            &mut bytes[buffers.input as usize * block..][..collective.lengths(members, blocks).0 as usize * block];
        for (element, bytes) in (0..).zip(own.chunks_mut(data_type.width())) {
            bytes.copy_from_slice(&input(data_type, member, element).to_le_bytes()[..bytes.len()]);
        }
        Self { buffers, bytes, staged: BTreeMap::new() }
    }

    fn range(plan: &Plan, block: u32, part: &Range<u64>) -> Range<usize> {
        let start = u64::from(block) * plan.block;
        (start + part.start) as usize..(start + part.end) as usize
    }

    /// Some of a block, for a peer's load.
    pub fn read(&self, plan: &Plan, block: u32, part: &Range<u64>) -> Option<&[u8]> {
        self.bytes.get(Self::range(plan, block, part))
    }

    pub fn store(&mut self, plan: &Plan, part: &Range<u64>, data: &[u8], with: Option<u32>, into: u32) {
        let reduced = with.map(|with| plan.reduction.combine(&[&self.bytes[Self::range(plan, with, part)], data]));
        self.bytes[Self::range(plan, into, part)].copy_from_slice(reduced.as_deref().unwrap_or(data));
    }

    /// Part of the message that starts at `start`.
    pub fn stage(&mut self, start: u64, address: u64, data: &[u8]) {
        let (message, offset) = (self.staged.entry(start).or_default(), (address - start) as usize);
        message.resize(message.len().max(offset + data.len()), 0);
        message[offset..][..data.len()].copy_from_slice(data);
    }

    /// Carries out a step's receives and copies.
    pub fn take_in(&mut self, plan: &Plan, step: &Step, (strand, number, slice): (u32, u32, u32)) {
        let (part, (data, line)) = (plan.part(slice), plan.framing.line());
        let (length, framed) = ((part.end - part.start) as usize, plan.framing.framed(part.end - part.start) as usize);
        for receive in &step.receives {
            let message =
                self.staged.remove(&plan.message_address(strand, number, receive.position)).unwrap_or_default();
            for (block, lines) in (0..receive.count).zip(message.chunks_exact(framed.max(1))) {
                let bytes: Vec<u8> =
                    lines.chunks(line as usize).flat_map(|line| &line[..data as usize]).copied().take(length).collect();
                self.store(plan, &part, &bytes, receive.with.map(|with| with + block), receive.into + block);
            }
        }
        for (copy, block) in step.copies.iter().flat_map(|copy| (0..copy.count).map(move |block| (copy, block))) {
            let bytes = self.bytes[Self::range(plan, copy.from + block, &part)].to_vec();
            self.store(plan, &part, &bytes, copy.with.map(|with| with + block), copy.into + block);
        }
    }

    /// A slice of some blocks, with the flags of its framing.
    pub fn message(&self, plan: &Plan, blocks: Range<u32>, slice: u32) -> Vec<u8> {
        let (part, (data, line), mut message) = (plan.part(slice), plan.framing.line(), Vec::new());
        for block in blocks {
            let start = message.len();
            message.resize(start + plan.framing.framed(part.end - part.start) as usize, RAISED);
            let pieces = self.bytes[Self::range(plan, block, &part)].chunks(data as usize);
            message[start..]
                .chunks_mut(line as usize)
                .zip(pieces)
                .for_each(|(line, piece)| line[..piece.len()].copy_from_slice(piece));
        }
        message
    }

    /// The number of elements of output that are right, or the first that is not.
    pub fn check(&self, plan: &Plan, member: u32) -> Result<u64, u64> {
        let (Layout { collective, members, blocks, .. }, data_type) = (plan.layout, plan.reduction.data_type);
        let (in_block, mut checked) = (plan.block / data_type.width() as u64, 0);
        let sums = collective.reduces().then(|| plan.sums.get_or_init(|| Sums::new(plan)));
        for block in 0..collective.lengths(members, blocks).1 {
            let Some((sources, from)) = collective.sources(members, blocks, member, block) else { continue };
            let found = &self.bytes[Self::range(plan, self.buffers.output + block, &(0..plan.block))];
            for (offset, found) in (0..).zip(found.chunks(data_type.width())) {
                let element = u64::from(from) * in_block + offset;
                let is_right = match sums {
                    None => *found == input(data_type, sources.start, element).to_le_bytes()[..found.len()],
                    Some(Sums::Integers(sums)) => integer(found) == sums[element as usize],
                    Some(Sums::Floats(sums)) => {
                        let (sum, error) = sums[element as usize];
                        (f64::from(data_type.float(found)) - sum).abs() <= error
                    }
                };
                if !is_right {
                    return Err(u64::from(block) * in_block + offset);
                }
            }
            checked += in_block;
        }
        Ok(checked)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::collective::costs::Costs;
    use crate::collective::direct::Direct;
    use crate::collective::plan::Slicing;
    use crate::collective::{Collective, Schedule};
    use crate::software::{Framing, Software};
    use flitwise_base::transaction::Reduction;

    #[test]
    fn the_check_sees_one_member_of_a_thousand_left_out() {
        for data_type in [DataType::Fp32, DataType::Bf16, DataType::Fp16, DataType::Int8, DataType::Int64] {
            let schedule = Arc::new(Direct::new(Collective::AllReduce, 1000, false, false).unwrap());
            let reduction = Reduction { data_type, ..Reduction::default() };
            let costs = Costs::generic(&schedule.layout(), false, Framing::Simple, &Software::default());
            let plan = Plan::new(("", schedule), 128, Slicing::Count(1), Framing::Simple, reduction, costs);
            let (mut values, part) = (Values::new(&plan, 0), 0..128);
            for member in 0..1000 {
                assert!(values.check(&plan, 0).is_err(), "{data_type:?} passes with {member} members");
                values.store(&plan, &part, Values::new(&plan, member).read(&plan, 0, &part).unwrap(), Some(1), 1);
            }
            assert_eq!(values.check(&plan, 0), Ok(128 / data_type.width() as u64));
        }
    }
}
