//! The requesting side of one AXI interface: the AR and AW channels, their credits, and ordering by ID.

use std::collections::VecDeque;

use flitwise_base::support::{PeerMap, prefetch};
use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Request};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// For reads and for writes: to one destination, and in all.
    pub credits: [u32; 2],
    pub total_credits: u32,
    /// Requests take their IDs from this many. APB has none, and one access at a time for each destination.
    pub ids: Option<u16>,
}

/// A transaction that has been let through.
#[derive(Clone, Copy)]
pub struct Open {
    pub tag: u16,
    pub op: Op,
    pub len: u16,
    /// Of its address, as much as finds its place in a beat.
    pub low_address: u8,
    /// Of R, so far.
    pub beats: u16,
    way: Way,
    /// The tag of the next with the same ID.
    next: u16,
}

/// Transactions that go the same way are answered in order.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Way {
    target: EndpointId,
    engine: Engine,
    writes: bool,
    port: u8,
    entropy: u8,
}

pub struct Interface {
    config: Config,
    /// AR and AW. A request that is held up holds up those behind it.
    held: [VecDeque<(Request, u8)>; 2],
    in_use: [u32; 2],
    in_use_to: PeerMap<[u32; 2]>,
    /// By ID, the tags of its oldest and newest transactions.
    chains: Vec<Option<(u16, u16)>>,
    /// By tag.
    open: Vec<Option<Open>>,
    pub stalls: u64,
}

impl Interface {
    pub fn new(config: Config) -> Self {
        let (held, in_use, in_use_to, chains, open) = Default::default();
        Self { config, held, in_use, in_use_to, chains, open, stalls: 0 }
    }

    /// Gives the request back with its ID if it may go now, and holds it otherwise.
    #[inline(always)]
    pub fn offer(&mut self, request: Request, entropy: u8) -> Option<(Request, u16)> {
        let channel = usize::from(request.access.op.sends_data());
        if self.held[channel].is_empty()
            && let Some(id) = self.admit(&request.access, entropy)
        {
            return Some((request, id));
        }
        self.stalls += 1;
        self.held[channel].push_back((request, entropy));
        None
    }

    #[inline(always)]
    pub fn is_holding(&self) -> bool {
        self.held.iter().any(|held| !held.is_empty())
    }

    /// A held request that may now go, with its ID and entropy.
    pub fn poll(&mut self) -> Option<(Request, u16, u8)> {
        (0..2).find_map(|channel| {
            let (access, entropy) = self.held[channel].front().map(|(request, entropy)| (request.access, *entropy))?;
            let id = self.admit(&access, entropy)?;
            self.held[channel].pop_front().map(|(request, _)| (request, id, entropy))
        })
    }

    /// Responses with one ID must come in order, even from different destinations. So a request waits
    /// while its ID is in use on another way.
    #[inline(always)]
    fn admit(
        &mut self,
        &Access { op, target, tag, address, len, engine, port, .. }: &Access,
        entropy: u8,
    ) -> Option<u16> {
        let (Config { credits, total_credits, .. }, writes, id) =
            (self.config, op.sends_data(), self.id_of(tag, target));
        let (channel, way) = (usize::from(writes), Way { target, engine, writes, port, entropy });
        let in_use_to = &mut self.in_use_to.entry(target)[channel];
        if *in_use_to >= credits[channel] || self.in_use[channel] >= total_credits {
            return None;
        }
        if usize::from(id) >= self.chains.len() || usize::from(tag) >= self.open.len() {
            self.chains.resize(self.chains.len().max(usize::from(id) + 1), None);
            self.open.resize(self.open.len().max(usize::from(tag) + 1), None);
        }
        let (oldest, newest) = self.chains[usize::from(id)].unzip();
        if let Some(newest) = newest {
            self.open[usize::from(newest)].as_mut().filter(|open| open.way == way)?.next = tag;
        }
        self.chains[usize::from(id)] = Some((oldest.unwrap_or(tag), tag));
        self.open[usize::from(tag)] = Some(Open { tag, op, len, low_address: address as u8, beats: 0, way, next: tag });
        (*in_use_to, self.in_use[channel]) = (*in_use_to + 1, self.in_use[channel] + 1);
        Some(id)
    }

    /// The transaction that a response with this ID belongs to. That is the oldest with the ID, unless the oldest's
    /// request or response has been lost. `is_answered` says of a tag whether the response is its own.
    #[inline(always)]
    pub fn answered(&mut self, id: u16, is_answered: impl Fn(u16) -> bool) -> Option<&mut Open> {
        let (oldest, newest) = (*self.chains.get(usize::from(id))?)?;
        let mut tag = oldest;
        if oldest != newest && !is_answered(oldest) {
            std::hint::cold_path();
            tag = self.chain(oldest, newest).find(|&later| is_answered(later)).unwrap_or(oldest);
        }
        let open = &mut self.open[usize::from(tag)];
        prefetch::after(open);
        open.as_mut()
    }

    /// The tags of the transactions that share an ID, from the oldest to the newest.
    fn chain(&self, oldest: u16, newest: u16) -> impl Iterator<Item = u16> {
        let next = move |&tag: &u16| self.open[usize::from(tag)].filter(|_| tag != newest).map(|open| open.next);
        std::iter::successors(Some(oldest), next)
    }

    /// Ends a transaction, which gives back its credit.
    #[inline(always)]
    pub fn close(&mut self, id: u16, Open { tag, way, next, .. }: Open) {
        let Some((oldest, newest)) = self.chains[usize::from(id)] else { return };
        if tag == oldest {
            self.chains[usize::from(id)] = (tag != newest).then_some((next, newest));
        } else if let Some(before) = self.chain(oldest, newest).take_while(|&other| other != tag).last() {
            std::hint::cold_path();
            if let Some(before) = &mut self.open[usize::from(before)] {
                before.next = next;
            }
            self.chains[usize::from(id)] = Some((oldest, if tag == newest { before } else { newest }));
        }
        self.open[usize::from(tag)] = None;
        self.in_use[usize::from(way.writes)] -= 1;
        self.in_use_to.entry(way.target)[usize::from(way.writes)] -= 1;
    }

    /// Drops a transaction that has been failed, if it is this interface's, and gives back its credit.
    pub fn forget(&mut self, tag: u16) {
        self.held.iter_mut().for_each(|held| held.retain(|(request, _)| request.access.tag != tag));
        if let Some(&Some(open)) = self.open.get(usize::from(tag)) {
            self.close(self.id_of(tag, open.way.target), open);
        }
    }

    #[inline(always)]
    fn id_of(&self, tag: u16, target: EndpointId) -> u16 {
        self.config.ids.map_or(target, |ids| if tag < ids { tag } else { tag % ids })
    }

    pub fn audit(&self, name: &str, findings: &mut Vec<String>) {
        if self.in_use != [0, 0] {
            let [reads, writes] = self.in_use;
            findings.push(format!("waits for {reads} AR and {writes} AW credits of its {name}"));
        }
    }
}
