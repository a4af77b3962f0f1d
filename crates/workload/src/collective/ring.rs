//! Rings: at each step every member passes a block to the next.

use super::{Collective, Layout, Peer, Schedule, Send, Step};

pub struct Ring {
    collective: Collective,
    members: u32,
    /// How far on the next member is, in each lane. Where a pair has only some of the ports, more rings use the rest.
    strides: Vec<u32>,
}

impl Ring {
    pub fn new(collective: Collective, members: u32, strides: Vec<u32>) -> Option<Self> {
        use Collective::*;
        let strides = if matches!(collective, AllToAll | Barrier) { vec![1] } else { strides };
        let is_known = matches!(collective, AllReduce | AllGather | ReduceScatter | AllToAll | Barrier);
        is_known.then_some(Self { collective, members, strides })
    }

    fn steps(&self) -> u32 {
        if self.collective == Collective::AllReduce { 2 * self.members - 1 } else { self.members }
    }
}

impl Schedule for Ring {
    fn layout(&self) -> Layout {
        let lanes = self.strides.len() as u32;
        Layout { lanes, ..Layout::plain(self.collective, self.members, self.members * lanes, self.steps(), 1) }
    }

    fn length(&self, _member: u32, _lane: u32) -> u32 {
        self.steps()
    }

    fn step(&self, member: u32, lane: u32, number: u32, step: &mut Step) {
        let (n, lanes, stride) = (self.members, self.strides.len() as u32, self.strides[lane as usize]);
        // This lane's block of the share of the member so many places back.
        let behind = |places: u32| (member + places * (n - stride)) % n * lanes + lane;
        let output =
            if matches!(self.collective, Collective::AllGather | Collective::Barrier) { lanes } else { n * lanes };
        let mut next = (member + stride).checked_sub(n).unwrap_or(member + stride);
        let held = match (self.collective, number) {
            (Collective::AllToAll, _) => {
                // Nothing is gained by passing blocks on, so each step has another peer.
                if number == 0 {
                    step.copy(member, output + member)
                } else {
                    step.receive(0, None, output + behind(number))
                }
                next = (member + number + 1) % n;
                next
            }
            (Collective::AllGather | Collective::Barrier, 0) => {
                step.copy(lane, output + behind(0));
                lane
            }
            (Collective::AllGather | Collective::Barrier, _) => {
                step.receive(0, None, output + behind(number));
                output + behind(number)
            }
            (_, 0) => behind(1),
            _ => {
                let block = behind(number + 1);
                let into = output + if self.collective == Collective::AllReduce { block } else { lane };
                step.receive(0, (number < n).then_some(block), into);
                into
            }
        };
        step.work = 1;
        if number + 1 < self.steps() {
            step.sends.push(Send {
                peer: Peer::Member(next),
                from: held,
                count: 1,
                lane,
                step: number + 1,
                position: 0,
            });
        }
    }
}
