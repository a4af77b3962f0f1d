//! An originator's transactions in flight: their tags, their limits, and the posted writes that wait to be confirmed.

use std::collections::BTreeMap;

use crate::pod::Plan;
use flitwise_base::support::{PeerMap, Pool, prefetch};
use flitwise_base::transaction::{Access, EndpointId, Op};
use flitwise_protocol::Confirm;

/// With QoS, copies are a class apart from all else.
const CLASSES: usize = 2;

pub struct Tags {
    stacks: Vec<Stack>,
    per_stack: usize,
    /// The transactions and bytes that each class may still send by each stack, or each gang of them. The last may
    /// overdraw the bytes.
    room: Vec<[(u32, i64); CLASSES]>,
    /// Posted writes that may wait on one stack for a request that asks for a response.
    most_unconfirmed: u32,
    /// By stack, class and target: the flush, but for its tag, of posted writes that only a fence will confirm.
    unfenced: BTreeMap<(usize, u8, EndpointId), Access>,
}

struct Stack {
    pieces: Pool<Piece>,
    /// Its place in `Tags::room`.
    links_per_port: usize,
    /// By target and class: the latest posted write that no request for a response has followed yet.
    latest_posted: PeerMap<[Option<u16>; CLASSES]>,
    unconfirmed: u32,
    /// By tag, for drivers that want values back.
    addresses: Vec<u64>,
}

/// A transaction in flight.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub operation: u32,
    pub len: u16,
    pub class: u8,
    /// The tag of the posted write before it, which is done when this is.
    pub after: Option<u16>,
}

impl Tags {
    pub fn new(Plan { hardware, capabilities, .. }: &Plan, stacks: usize) -> Self {
        let room = hardware.outstanding * capabilities.ports_per_stack as u32;
        // Copies leave a few of the tags that the fabric can name, so that a load need not wait for one.
        let for_copies = room.min(capabilities.tags * capabilities.links_per_port as u32 / 16 * 15);
        let bytes = hardware.outstanding_bytes.0 * capabilities.ports_per_stack as u64;
        let stack = |number: usize| Stack {
            pieces: Pool::new(),
            links_per_port: number / capabilities.links_per_port,
            latest_posted: PeerMap::default(),
            unconfirmed: 0,
            addresses: Vec::new(),
        };
        Self {
            stacks: (0..stacks).map(stack).collect(),
            per_stack: capabilities.tags as usize,
            room: vec![[room, for_copies].map(|room| (room, bytes as i64)); stacks / capabilities.links_per_port],
            // Few enough to leave most tags in use, and enough that responses take no room to speak of.
            most_unconfirmed: room.min((bytes / 256) as u32) / capabilities.links_per_port as u32 / 8,
            unfenced: BTreeMap::new(),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::start::<2, _>(&self.stacks);
        prefetch::start::<1, _>(&self.room);
    }

    pub fn stacks(&self) -> usize {
        self.stacks.len()
    }

    /// A tag, if there is room.
    #[inline(always)]
    pub fn take(&mut self, stack: usize, piece: Piece) -> Option<u16> {
        let Stack { pieces, links_per_port, .. } = &mut self.stacks[stack];
        let (room, bytes) = &mut self.room[*links_per_port][usize::from(piece.class) % CLASSES];
        if *room == 0 || *bytes <= 0 || pieces.len() == self.per_stack {
            return None;
        }
        (*room, *bytes) = (*room - 1, *bytes - i64::from(piece.len));
        Some(pieces.insert(piece) as u16)
    }

    #[inline(always)]
    pub fn release(&mut self, stack: usize, tag: u16) -> Piece {
        let Stack { pieces, links_per_port, .. } = &mut self.stacks[stack];
        prefetch::after(&pieces[u32::from(tag)]);
        let piece = pieces[u32::from(tag)];
        pieces.release(tag.into());
        let (room, bytes) = &mut self.room[*links_per_port][usize::from(piece.class) % CLASSES];
        (*room, *bytes) = (*room + 1, *bytes + i64::from(piece.len));
        piece
    }

    /// Takes away far more room than there is, or gives it back.
    pub fn withhold(&mut self, withholds: bool) {
        self.room.iter_mut().flatten().for_each(|(_, bytes)| *bytes += if withholds { -1 << 48 } else { 1 << 48 });
    }

    pub fn are_all_free(&self) -> bool {
        self.stacks.iter().all(|stack| stack.pieces.is_empty())
    }

    /// The last posted write that nothing has followed, for each stack, target and class that has one.
    pub fn latest_posted(&self) -> Vec<(usize, EndpointId, Piece)> {
        let mut latest = Vec::new();
        for (number, Stack { pieces, latest_posted, .. }) in self.stacks.iter().enumerate() {
            for (target, tags) in latest_posted.iter() {
                latest.extend(tags.iter().flatten().map(|&tag| (number, target, pieces[u32::from(tag)])));
            }
        }
        latest
    }

    pub fn note_address(&mut self, stack: usize, access: &Access) {
        let Stack { pieces, addresses, .. } = &mut self.stacks[stack];
        addresses.resize(pieces.slots(), 0);
        addresses[usize::from(access.tag)] = access.address;
    }

    pub fn address(&self, stack: usize, tag: u16) -> u64 {
        self.stacks[stack].addresses[usize::from(tag)]
    }

    /// Posts a write if something later will confirm it, and if not too many wait already. Otherwise it confirms
    /// those before it, or gives the flush that does.
    #[inline(always)]
    pub fn post(
        &mut self,
        stack: usize,
        write: &mut Access,
        confirmed_later: bool,
        confirm: Confirm,
    ) -> Option<Access> {
        let stack = &mut self.stacks[stack];
        let piece = &mut stack.pieces[u32::from(write.tag)];
        let latest = &mut stack.latest_posted.entry(write.target)[usize::from(piece.class) % CLASSES];
        write.posted = confirmed_later && stack.unconfirmed < self.most_unconfirmed;
        piece.after = std::mem::replace(latest, write.posted.then_some(write.tag));
        if write.posted {
            stack.unconfirmed += 1;
            return None;
        }
        let earlier = piece.after;
        stack.confirm(earlier);
        write.posted = confirm == Confirm::Flush;
        write.posted.then(|| flush_after(write, write.tag))
    }

    #[inline(always)]
    pub fn leave_to_fence(&mut self, stack: usize, write: &Access) {
        let class = self.stacks[stack].pieces[u32::from(write.tag)].class;
        self.unfenced.insert((stack, class, write.target), Access { followed: false, ..flush_after(write, 0) });
    }

    /// The flush, with its stack, that confirms the posted writes that have gone the way of `write` by `stack`.
    #[inline(always)]
    pub fn flush(&mut self, stack: usize, class: u8, write: &Access) -> Option<(usize, Access)> {
        let latest = self.stacks[stack].latest_posted.entry(write.target)[usize::from(class)].take();
        self.stacks[stack].confirm(latest);
        Some((stack, flush_after(write, latest?)))
    }

    /// A flush for each link and target with writes that were left to a fence.
    pub fn flush_unfenced(&mut self) -> impl Iterator<Item = (usize, Access)> {
        let unfenced = std::mem::take(&mut self.unfenced).into_iter();
        unfenced.filter_map(|((stack, class, _), write)| self.flush(stack, class, &write))
    }
}

impl Stack {
    /// A response is on its way for this posted write, and for those before it.
    #[inline(always)]
    fn confirm(&mut self, latest: Option<u16>) {
        let chain = std::iter::successors(latest, |&tag| self.pieces[u32::from(tag)].after);
        self.unconfirmed -= chain.count() as u32;
    }
}

/// A posted write has no tag on the wire, so its flush takes that of the last.
#[inline(always)]
fn flush_after(write: &Access, tag: u16) -> Access {
    Access {
        engine: write.engine,
        followed: write.followed,
        ..Access::new(Op::Flush, write.source, write.target, tag, 0, 0)
    }
}
