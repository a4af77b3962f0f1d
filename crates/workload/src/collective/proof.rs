//! Runs a schedule without time, to show that it ends and gives the right result.
//!
//! Each block of input is a random word and a reduction adds them, so equal words mean equal sets of inputs.

use std::collections::BTreeMap;

use super::{Layout, Peer, Schedule, Step};
use flitwise_base::support::mix;

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The member, lane and step of each lane that never ends.
    Deadlock(Vec<(u32, u32, u32)>),
    /// A member, and a block of its output.
    Wrong(u32, u32),
}

fn input(member: u32, block: u32) -> u64 {
    mix(1 << 63 | u64::from(member) << 32 | u64::from(block))
}

struct Proof<'a> {
    schedule: &'a dyn Schedule,
    /// By member: its blocks, and the next step of each lane.
    blocks: Vec<Vec<u64>>,
    next: Vec<Vec<u32>>,
    /// By member, lane, step and position.
    messages: BTreeMap<[u32; 4], Vec<u64>>,
    /// The members that may be able to go on.
    roused: Vec<u32>,
}

pub fn prove(schedule: &dyn Schedule) -> Result<(), Flaw> {
    let Layout { collective, members, blocks: whole, lanes, .. } = schedule.layout();
    let (inputs, outputs) = collective.lengths(members, whole);
    let start = |member: u32| {
        let buffers = schedule.buffers(member);
        let value = |block: u32| block.checked_sub(buffers.input).filter(|&block| block < inputs);
        // What nobody has written must not pass for zero.
        (0..buffers.end)
            .map(|block| value(block).map_or(mix(u64::from(block) + 1), |block| input(member, block)))
            .collect()
    };
    let (blocks, next) = ((0..members).map(start).collect(), vec![vec![0; lanes as usize]; members as usize]);
    let mut proof = Proof { schedule, blocks, next, messages: BTreeMap::new(), roused: (0..members).collect() };
    let step = &mut Step::default();
    while let Some(member) = proof.roused.pop() {
        while (0..lanes).filter(|&lane| proof.try_step(member, lane, step)).count() > 0 {}
    }

    let all_lanes = (0..members).flat_map(|member| (0..lanes).map(move |lane| (member, lane)));
    let stopped = all_lanes.map(|(member, lane)| (member, lane, proof.next[member as usize][lane as usize]));
    let stuck: Vec<_> = stopped.filter(|&(member, lane, next)| next < schedule.length(member, lane)).collect();
    if !stuck.is_empty() {
        return Err(Flaw::Deadlock(stuck));
    }
    for (member, block) in (0..members).flat_map(|member| (0..outputs).map(move |block| (member, block))) {
        let found = proof.blocks[member as usize][(schedule.buffers(member).output + block) as usize];
        let sum = |(sources, from): (std::ops::Range<u32>, u32)| {
            sources.map(|source| input(source, from)).fold(0, u64::wrapping_add)
        };
        if collective.sources(members, whole, member, block).is_some_and(|sources| sum(sources) != found) {
            return Err(Flaw::Wrong(member, block));
        }
    }
    Ok(())
}

impl Proof<'_> {
    /// Takes a lane's next step, if it can.
    fn try_step(&mut self, member: u32, lane: u32, step: &mut Step) -> bool {
        let (own, number) = (member as usize, self.next[member as usize][lane as usize]);
        if number == self.schedule.length(member, lane) {
            return false;
        }
        let step = step.load(self.schedule, member, lane, number);
        let has_come = |position| self.messages.contains_key(&[member, lane, number, position]);
        if step.after.is_some_and(|(lane, number)| self.next[own][lane as usize] <= number)
            || !step.receives.iter().all(|receive| has_come(receive.position))
        {
            return false;
        }
        let members = self.blocks.len() as u32;
        let peers = |peer| if let Peer::Member(peer) = peer { peer..peer + 1 } else { 0..members };
        for receive in &step.receives {
            let values = self.messages.remove(&[member, lane, number, receive.position]).unwrap_or_default();
            self.store(own, &values, receive.with, receive.into);
        }
        for copy in &step.copies {
            self.store(own, &self.read(own, copy.from, copy.count), copy.with, copy.into);
        }
        for load in &step.loads {
            let values = peers(load.peer).map(|peer| self.blocks[peer as usize][load.from as usize]);
            self.store(own, &[values.fold(0, u64::wrapping_add)], load.with, load.into);
        }
        for (send, peer) in step.sends.iter().flat_map(|send| peers(send.peer).map(move |peer| (send, peer))) {
            self.messages.insert([peer, send.lane, send.step, send.position], self.read(own, send.from, send.count));
            self.roused.push(peer);
        }
        self.next[own][lane as usize] += 1;
        true
    }

    fn read(&self, member: usize, first: u32, count: u32) -> Vec<u64> {
        self.blocks[member][first as usize..][..count as usize].to_vec()
    }

    fn store(&mut self, member: usize, values: &[u64], with: Option<u32>, into: u32) {
        let blocks = &mut self.blocks[member];
        for (offset, value) in values.iter().enumerate() {
            blocks[into as usize + offset] = value.wrapping_add(with.map_or(0, |with| blocks[with as usize + offset]));
        }
    }
}
