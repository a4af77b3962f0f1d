//! Direct algorithms, in which data goes straight to where it is wanted, and those that the switch takes part in.
//!
//! Each is one or two *shots* of two steps. To push, members write, and then wait for what the others wrote. To pull,
//! they flag that their data is ready, and then read. A pull that comes last is followed by flags that it is over.

use super::schedule::Load;
use super::{Collective, Layout, Peer, Receive, Schedule, Send, Step};

pub struct Direct {
    collective: Collective,
    members: u32,
    blocks: u32,
    shots: Vec<Shot>,
    in_network: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shot {
    Push(Part),
    Pull(Part),
    Flags,
}

/// An all-reduce in two shots scatters the sums, and then gathers them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Whole,
    Sums,
    Gathering,
}

impl Direct {
    pub fn new(collective: Collective, members: u32, two_shots: bool, pulls: bool) -> Option<Self> {
        let parts: &[Part] = if two_shots { &[Part::Sums, Part::Gathering] } else { &[Part::Whole] };
        let pulls = pulls && collective != Collective::Barrier;
        let shots = parts.iter().map(|&part| if pulls { Shot::Pull(part) } else { Shot::Push(part) });
        let shots = shots.chain(pulls.then_some(Shot::Flags)).collect();
        let blocks = if two_shots || collective.has_shares() { members } else { 1 };
        (!two_shots || collective == Collective::AllReduce).then_some(Self {
            collective,
            members,
            blocks,
            shots,
            in_network: false,
        })
    }

    /// It pulls with load-reduces and pushes with multicast stores.
    pub fn in_network(collective: Collective, members: u32) -> Option<Self> {
        let shots = match collective {
            Collective::AllReduce => vec![Shot::Pull(Part::Sums), Shot::Push(Part::Gathering)],
            Collective::ReduceScatter | Collective::Reduce => vec![Shot::Pull(Part::Whole), Shot::Flags],
            Collective::AllGather | Collective::Broadcast | Collective::Barrier => vec![Shot::Push(Part::Whole)],
            _ => return None,
        };
        let blocks = if collective == Collective::AllReduce || collective.has_shares() { members } else { 1 };
        Some(Self { collective, members, blocks, shots, in_network: true })
    }

    /// Cuts an in-network all-reduce into `count` blocks, so that only the first `count` members load and multicast.
    pub fn with_reducers(self, count: u32) -> Self {
        if self.collective == Collective::AllReduce { Self { blocks: count, ..self } } else { self }
    }

    /// The block that one member has for another, if any, and where it belongs there.
    fn piece(&self, part: Part, from: u32, to: u32) -> Option<(u32, u32)> {
        use Collective::*;
        let output = self.collective.lengths(self.members, self.blocks).0;
        let (block, into) = match (part, self.collective) {
            (Part::Sums, _) if to >= self.blocks => return None,
            (Part::Gathering, _) if from >= self.blocks => return None,
            (Part::Sums, _) => (to, to),
            (Part::Gathering, _) => (output + from, from),
            (_, Reduce | Gather) if to != 0 => return None,
            (_, Broadcast | Scatter) if from != 0 => return None,
            (_, Send) if (from, to) != (0, 1) => return None,
            (_, SendRecv) if (from + 1) % self.members != to => return None,
            (_, AllGather | Gather | Barrier) => (0, from),
            (_, ReduceScatter | Scatter) => (to, 0),
            (_, AllToAll) => (to, from),
            (_, AllReduce | Reduce | Broadcast | SendRecv | Send) => (0, 0),
        };
        Some((block, output + into))
    }

    /// The others, from the next one round, so that not all start on the same.
    fn peers(&self, member: u32) -> impl Iterator<Item = u32> {
        (member + 1..self.members).chain(0..member)
    }

    /// The first step of a shot.
    fn open(&self, shot: Shot, member: u32, number: u32, step: &mut Step) {
        let part = if let Shot::Push(part) | Shot::Pull(part) = shot { part } else { Part::Whole };
        let count = u32::from(matches!(shot, Shot::Push(_)));
        let message = |peer, from| Send { peer, from, count, lane: 0, step: number + 1, position: member };
        let own = self.piece(part, member, member);
        if self.in_network {
            step.sends.extend(
                if count == 0 { Some(0) } else { own.map(|piece| piece.0) }.map(|from| message(Peer::Group, from)),
            );
            step.work = count * step.sends.len() as u32;
            return;
        }
        let piece =
            |peer| if shot == Shot::Flags { self.piece(part, peer, member) } else { self.piece(part, member, peer) };
        step.sends.extend(self.peers(member).filter_map(|peer| Some(message(Peer::Member(peer), piece(peer)?.0))));
        if let Some((from, into)) = own.filter(|(from, into)| from != into && shot != Shot::Flags) {
            step.copy(from, into);
        }
        step.work = count * step.sends.len() as u32 + step.copies.len() as u32;
    }

    /// The second.
    fn close(&self, shot: Shot, member: u32, step: &mut Step) {
        let part = if let Shot::Push(part) | Shot::Pull(part) = shot { part } else { Part::Whole };
        let with = |into| (self.collective.reduces() && part != Part::Gathering).then_some(into);
        for peer in self.peers(member).chain(self.in_network.then_some(member)) {
            let flag = Receive { position: peer, count: 0, with: None, into: 0 };
            match (shot, self.piece(part, peer, member)) {
                (Shot::Push(_), piece) => piece.into_iter().for_each(|(_, into)| step.receive(peer, with(into), into)),
                _ if self.in_network => step.receives.push(flag),
                (Shot::Flags, _) => step.receives.extend(self.piece(part, member, peer).map(|_| flag)),
                (Shot::Pull(_), Some((from, into))) => {
                    step.receives.push(flag);
                    step.loads.push(Load { peer: Peer::Member(peer), from, with: with(into), into });
                }
                (Shot::Pull(_), None) => {}
            }
        }
        let own = self.piece(part, member, member).filter(|_| self.in_network && matches!(shot, Shot::Pull(_)));
        step.loads.extend(own.map(|(from, into)| Load { peer: Peer::Group, from, with: None, into }));
        // What is pushed and not reduced lands where it belongs.
        step.work = match shot {
            Shot::Push(_) => step.receives.iter().filter(|receive| receive.with.is_some()).count() as u32,
            // The pace of a load-reduce is that of all the copies that it reads.
            _ if self.in_network => step.loads.len() as u32 * self.blocks,
            _ => step.loads.len() as u32,
        };
    }
}

impl Schedule for Direct {
    fn layout(&self) -> Layout {
        Layout::plain(self.collective, self.members, self.blocks, 2 * self.shots.len() as u32, self.members)
    }

    fn step(&self, member: u32, _lane: u32, number: u32, step: &mut Step) {
        let shot = self.shots[number as usize / 2];
        if number.is_multiple_of(2) { self.open(shot, member, number, step) } else { self.close(shot, member, step) }
    }
}
