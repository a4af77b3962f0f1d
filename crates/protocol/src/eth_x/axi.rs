//! The manager (requesting) side of one AXI interface: the AR and AW channels, their credits, and ordering by ID.

use std::collections::VecDeque;

use flitwise_base::support::{PeerMap, prefetch};
use flitwise_base::transaction::{Access, EndpointId, Engine, Op, Request};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The most transactions that may be outstanding to one destination: first reads, then writes.
    pub credits: [u32; 2],
    /// The most reads, and the most writes, that may be outstanding to all destinations together.
    pub total_credits: u32,
    /// The number of AXI IDs. APB has none, and allows one access at a time to each destination.
    pub ids: Option<u16>,
}

/// A request that has its credit and its ID, and may be sent.
pub struct Admitted {
    pub request: Request,
    pub id: u16,
    pub entropy: u8,
}

/// A transaction that waits for its response.
#[derive(Clone, Copy)]
pub struct Outstanding {
    pub tag: u16,
    pub op: Op,
    pub len: u16,
    /// The low bits of the address, which give the data's offset in a beat.
    pub low_address: u8,
    /// The number of beats that have arrived on the R channel.
    pub beats: u16,
    key: OrderingKey,
    /// The tag of the next transaction with the same ID.
    next: u16,
}

/// What transactions must have in common for the fabric to answer them in order.
#[derive(Clone, Copy, PartialEq, Eq)]
struct OrderingKey {
    target: EndpointId,
    engine: Engine,
    writes: bool,
    port: u8,
    entropy: u8,
}

/// The outstanding transactions with one ID. They form a list by tag, which `Outstanding::next` links.
#[derive(Clone, Copy)]
struct Chain {
    oldest: u16,
    newest: u16,
}

/// Admits requests as credits and IDs allow, and matches responses to them.
///
/// The caller passes each request to `offer`. For each response it calls `match_response`, and `close` if the response
/// is complete. After `close` or `forget`, it calls `poll` for the requests that may now go.
///
/// Arrays of two are indexed by channel: AR, then AW.
pub struct Interface {
    config: Config,
    /// The stalled requests, each with its Flow Entropy. A stalled request blocks those behind it.
    held: [VecDeque<(Request, u8)>; 2],
    /// The credits in use for all destinations together.
    in_use: [u32; 2],
    /// The credits in use for each destination.
    in_use_to: PeerMap<[u32; 2]>,
    /// The outstanding transactions of each ID.
    chains: Vec<Option<Chain>>,
    /// The outstanding transactions, indexed by tag.
    open: Vec<Option<Outstanding>>,
    /// The number of requests that could not go at once.
    pub stalls: u64,
}

impl Interface {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            held: Default::default(),
            in_use: [0; 2],
            in_use_to: PeerMap::default(),
            chains: Vec::new(),
            open: Vec::new(),
            stalls: 0,
        }
    }

    /// Returns the request with its ID if it may go at once, and holds it otherwise.
    #[inline(always)]
    pub fn offer(&mut self, request: Request, entropy: u8) -> Option<Admitted> {
        let channel = usize::from(request.access.op.sends_data());
        if self.held[channel].is_empty()
            && let Some(id) = self.admit(&request.access, entropy)
        {
            return Some(Admitted { request, id, entropy });
        }
        self.stalls += 1;
        self.held[channel].push_back((request, entropy));
        None
    }

    #[inline(always)]
    pub fn is_holding(&self) -> bool {
        self.held.iter().any(|held| !held.is_empty())
    }

    /// Returns a held request that may go by now.
    pub fn poll(&mut self) -> Option<Admitted> {
        for channel in 0..self.held.len() {
            if let Some(&(Request { access, .. }, entropy)) = self.held[channel].front()
                && let Some(id) = self.admit(&access, entropy)
            {
                let (request, _) = self.held[channel].pop_front()?;
                return Some(Admitted { request, id, entropy });
            }
        }
        None
    }

    /// Takes a credit and an ID for a request, if it can have both, and returns the ID.
    ///
    /// Responses with one ID must arrive in order, even from different destinations. A request therefore waits while
    /// its ID is in use by transactions with another ordering key.
    #[inline(always)]
    fn admit(
        &mut self,
        &Access { op, target, tag, address, len, engine, port, .. }: &Access,
        entropy: u8,
    ) -> Option<u16> {
        let Config { credits, total_credits, .. } = self.config;
        let writes = op.sends_data();
        let channel = usize::from(writes);
        let id = self.id_of(tag, target);
        let key = OrderingKey { target, engine, writes, port, entropy };
        let in_use_to = &mut self.in_use_to.entry(target)[channel];
        if *in_use_to >= credits[channel] || self.in_use[channel] >= total_credits {
            return None;
        }
        if usize::from(id) >= self.chains.len() || usize::from(tag) >= self.open.len() {
            self.chains.resize(self.chains.len().max(usize::from(id) + 1), None);
            self.open.resize(self.open.len().max(usize::from(tag) + 1), None);
        }
        let mut chain = Chain { oldest: tag, newest: tag };
        if let Some(Chain { oldest, newest }) = self.chains[usize::from(id)] {
            let previous = self.open[usize::from(newest)].as_mut()?;
            if previous.key != key {
                return None;
            }
            previous.next = tag;
            chain.oldest = oldest;
        }
        self.chains[usize::from(id)] = Some(chain);
        self.open[usize::from(tag)] =
            Some(Outstanding { tag, op, len, low_address: address as u8, beats: 0, key, next: tag });
        *in_use_to += 1;
        self.in_use[channel] += 1;
        Some(id)
    }

    /// Returns the transaction that a response with this ID belongs to. That is the oldest with the ID, unless the
    /// oldest's request or response has been lost. `is_answered` says whether the response can belong to a tag.
    #[inline(always)]
    pub fn match_response(&mut self, id: u16, is_answered: impl Fn(u16) -> bool) -> Option<&mut Outstanding> {
        let Chain { oldest, newest } = (*self.chains.get(usize::from(id))?)?;
        let mut tag = oldest;
        if oldest != newest && !is_answered(oldest) {
            std::hint::cold_path();
            tag = self.chain(oldest, newest).find(|&later| is_answered(later)).unwrap_or(oldest);
        }
        let open = &mut self.open[usize::from(tag)];
        prefetch::after(open);
        open.as_mut()
    }

    /// Returns the tags of the transactions that share an ID, from the oldest to the newest.
    fn chain(&self, oldest: u16, newest: u16) -> impl Iterator<Item = u16> {
        let next = move |&tag: &u16| self.open[usize::from(tag)].filter(|_| tag != newest).map(|open| open.next);
        std::iter::successors(Some(oldest), next)
    }

    /// Ends a transaction, and frees its credit.
    #[inline(always)]
    pub fn close(&mut self, id: u16, Outstanding { tag, key, next, .. }: Outstanding) {
        let Some(Chain { oldest, newest }) = self.chains[usize::from(id)] else { return };
        if tag == oldest {
            self.chains[usize::from(id)] = (tag != newest).then_some(Chain { oldest: next, newest });
        } else if let Some(before) = self.chain(oldest, newest).take_while(|&other| other != tag).last() {
            std::hint::cold_path();
            if let Some(before) = &mut self.open[usize::from(before)] {
                before.next = next;
            }
            self.chains[usize::from(id)] = Some(Chain { oldest, newest: if tag == newest { before } else { newest } });
        }
        self.open[usize::from(tag)] = None;
        self.in_use[usize::from(key.writes)] -= 1;
        self.in_use_to.entry(key.target)[usize::from(key.writes)] -= 1;
    }

    /// Drops a transaction that the accelerator has failed, if it belongs to this interface, and frees its credit.
    pub fn forget(&mut self, tag: u16) {
        for held in &mut self.held {
            held.retain(|(request, _)| request.access.tag != tag);
        }
        if let Some(&Some(open)) = self.open.get(usize::from(tag)) {
            self.close(self.id_of(tag, open.key.target), open);
        }
    }

    /// Returns the ID of a transaction. APB has no IDs, so its one access to a destination goes by that destination.
    #[inline(always)]
    fn id_of(&self, tag: u16, target: EndpointId) -> u16 {
        match self.config.ids {
            None => target,
            Some(ids) if tag < ids => tag,
            Some(ids) => tag % ids,
        }
    }

    /// Reports the credits that are still in use once all traffic has drained.
    pub fn audit(&self, name: &str, findings: &mut Vec<String>) {
        if self.in_use != [0, 0] {
            let [reads, writes] = self.in_use;
            findings.push(format!("waits for {reads} AR and {writes} AW credits of its {name}"));
        }
    }
}
