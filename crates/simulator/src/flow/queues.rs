//! What waits at each source, and the flows that drain it.
//!
//! A flow's rate is that at which its target gets it. Two things happen before that, and both matter to transfers
//! that are not much larger than the window of tags:
//!
//! - Transactions are *issued* as long as there are tags, and leave in that order. Whatever is issued next, even a
//!   flag, waits in line behind them.
//! - While a target is busy, its source runs ahead into the switch's buffers. A flow that is all in there no longer
//!   needs its source's links.

use std::collections::VecDeque;

use super::sharing::{Claim, Sharing};
use flitwise_base::support::{PeerMap, Pool};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

/// On a link with more flows than this, one more or fewer changes little. New rates may then wait for this share of
/// the flow's life, so that many changes share one solution.
const CROWD: usize = 8;
const SLACK: f64 = 0.005;
/// In bytes.
const ROUNDING: f64 = 2.0;
const NONE: u32 = u32::MAX;

/// Bytes that grow at a steady rate, in bytes a picosecond.
#[derive(Clone, Copy, Default)]
struct Progress {
    bytes: f64,
    rate: f64,
}

impl Progress {
    /// When it reaches `bytes`, if it stands as it is at `now`. With a `delay`, what ends then does so first.
    #[inline]
    fn reaches(self, bytes: f64, now: Time, delay: f64) -> Time {
        if self.rate > 0.0 { now + Picos(((bytes - self.bytes) / self.rate + delay) as u64) } else { Time::NEVER }
    }
}

/// What the tags allow.
#[derive(Clone, Copy, Default)]
pub struct Window {
    /// The bytes that can be issued and not delivered, beside those that a round trip holds at full rate.
    pub room: f64,
    pub in_flight: f64,
    pub round_trip: Picos,
}

/// One stream's writes, or its reads. Bytes are counted from when it was last empty.
#[derive(Default)]
struct Queue {
    flows: Vec<u32>,
    /// The last flow to each target, which later transfers may join.
    latest: PeerMap<Option<u32>>,
    /// All that it has taken, and what it had taken before this round.
    taken: f64,
    settled: f64,
    /// The bytes of the flows that have ended. They are whole numbers, so their sum does not drift as progress does.
    ended: f64,
    /// When its progress, and that of its flows, was last brought up to date.
    since: Time,
    sent: Progress,
    delivered: Progress,
    window: Window,
    /// From when it was last empty until it took more.
    idle: (Time, Time),
    /// Transfers, each with the bytes that must be sent before it.
    line: VecDeque<(f64, u32)>,
    unissued: Vec<u32>,
    is_retimed: bool,
}

/// Transfers of one kind from one queue to one target, one after another.
struct Flow {
    queue: usize,
    target: EndpointId,
    kind: (usize, usize),
    first: u32,
    last: u32,
    /// The bytes up to the end of the first, and of the last.
    first_end: f64,
    end: f64,
    sent: Progress,
    delivered: Progress,
    /// How much faster than its target takes it its source could send it. `None` if it never runs ahead.
    spare: Option<f64>,
    is_at_source: bool,
    started: Time,
}

/// A transfer, under the caller's number. A flag has no size.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub target: EndpointId,
    /// Those with the same target, kind and group take the same links.
    pub kind: (usize, usize),
    pub size: u64,
    /// It waits its turn at the source. Small operations, whose order matters to nobody, need not.
    pub keeps_line: bool,
    /// Its driver is told when it is issued.
    pub is_followed: bool,
}

#[derive(Clone, Copy, Default)]
struct Place {
    entry: Entry,
    flow: u32,
    /// The one after it in its flow.
    next: u32,
}

#[derive(Clone, Copy)]
pub enum News {
    Issued(u32),
    /// Its turn has come, and it needs `start`.
    Starts(u32),
    /// It follows another in that one's flow.
    Joins(u32),
    /// Its last byte is on its last link, or will be after a wait in the switch.
    Ends(u32, Picos),
}

pub struct Queues {
    queues: Vec<Queue>,
    places: Vec<Place>,
    flows: Pool<Flow>,
    sharing: Sharing,
    /// When rates must next be worked out.
    pub share_by: Time,
    pub news: VecDeque<News>,
}

impl Queues {
    pub fn new(queues: usize, links: usize) -> Self {
        let (queues, sharing) = ((0..queues).map(|_| Queue::default()).collect(), Sharing::new(links));
        Self { queues, places: Vec::new(), flows: Pool::new(), sharing, share_by: Time::NEVER, news: VecDeque::new() }
    }

    #[inline]
    pub fn is_empty(&self, queue: usize) -> bool {
        self.queues[queue].taken == 0.0
    }

    /// Whether it has more to send. That does not depend on whether it has been drained at this instant.
    #[inline]
    pub fn is_sending(&self, now: Time, queue: usize) -> bool {
        let Queue { taken, sent, since, .. } = self.queues[queue];
        taken > 0.0 && taken - sent.bytes - sent.rate * (now - since).0 as f64 > ROUNDING
    }

    /// Whether all that it has could be issued.
    #[inline]
    pub fn has_room(&self, now: Time, queue: usize) -> bool {
        let Queue { taken, delivered, since, window: Window { room, .. }, .. } = self.queues[queue];
        taken - delivered.bytes - delivered.rate * (now - since).0 as f64 <= room + ROUNDING
    }

    #[inline]
    fn catch_up(&mut self, now: Time, queue: usize) {
        let queue = &mut self.queues[queue];
        let elapsed = (now - std::mem::replace(&mut queue.since, now)).0 as f64;
        if elapsed == 0.0 {
            return;
        }
        for &flow in &queue.flows {
            let Flow { sent, delivered, end, .. } = &mut self.flows.items[flow as usize];
            let step = |progress: &mut Progress| {
                let bytes = (progress.rate * elapsed).min(*end - progress.bytes);
                progress.bytes += bytes;
                bytes
            };
            queue.sent.bytes += step(sent);
            queue.delivered.bytes += step(delivered);
        }
    }

    #[inline]
    pub fn add(&mut self, now: Time, index: usize, transfer: u32, entry: Entry, window: Window) {
        self.catch_up(now, index);
        if self.places.len() <= transfer as usize {
            self.places.resize(transfer as usize + 1, Place::default());
        }
        self.places[transfer as usize] = Place { entry, flow: NONE, next: NONE };
        let queue = &mut self.queues[index];
        if entry.size > 0 {
            queue.idle.1 = if queue.taken == 0.0 { now } else { queue.idle.1 };
            (queue.window, queue.taken) = (window, queue.taken + entry.size as f64);
            queue.unissued.extend(entry.is_followed.then_some(transfer));
        } else if entry.is_followed {
            self.news.push_back(News::Issued(transfer));
        }
        // Idle time in the last round trip has left more tags free.
        let (Window { room, in_flight, round_trip }, (from, until)) = (queue.window, queue.idle);
        let idle = until.0.saturating_sub(from.0.max(now.0.saturating_sub(round_trip.0))) as f64;
        let ahead = queue.settled.min(queue.delivered.bytes + room + in_flight * idle / (round_trip.0 + 1) as f64);
        match queue.line.back() {
            _ if !entry.keeps_line => self.let_go(index, transfer),
            None if ahead <= queue.sent.bytes + ROUNDING => self.let_go(index, transfer),
            last => queue.line.push_back((last.map_or(ahead, |last| last.0.max(ahead)), transfer)),
        }
    }

    /// A transfer's turn has come. It follows what is on its way to its target, unless the two are issued side by side.
    #[inline]
    fn let_go(&mut self, index: usize, transfer: u32) {
        let (queue, Entry { target, kind, size, .. }) = (&self.queues[index], self.places[transfer as usize].entry);
        let latest =
            queue.latest.get(target).copied().flatten().map(|number| (number, &mut self.flows.items[number as usize]));
        if size == 0 {
            // Without a line, all that is issued to its target is ahead of it.
            let buffered = |(_, flow): (u32, &mut Flow)| {
                let ahead = if flow.spare.is_some() {
                    flow.sent.bytes
                } else {
                    flow.end.min(flow.delivered.bytes + queue.window.room)
                };
                (ahead - flow.delivered.bytes) / flow.delivered.rate
            };
            let wait = latest.map(buffered).filter(|wait| wait.is_finite()).unwrap_or(0.0);
            return self.news.push_back(News::Ends(transfer, Picos(wait as u64)));
        }
        let Some((number, flow)) = latest.filter(|(_, flow)| flow.kind == kind && !queue.unissued.contains(&flow.last))
        else {
            return self.news.push_back(News::Starts(transfer));
        };
        flow.end += size as f64;
        self.places[std::mem::replace(&mut flow.last, transfer) as usize].next = transfer;
        self.places[transfer as usize].flow = number;
        self.news.push_back(News::Joins(transfer));
    }

    /// Makes a flow for a transfer. It would last `alone` picoseconds with its links to itself.
    #[inline]
    pub fn start(&mut self, now: Time, queue: usize, transfer: u32, (claims, cap): (&[Claim], f64), alone: f64) {
        let Entry { target, kind, size, keeps_line, .. } = self.places[transfer as usize].entry;
        let (end, (sent, delivered)) = (size as f64, Default::default());
        let (first, last, spare) = (transfer, transfer, keeps_line.then_some(0.0));
        let flow = Flow {
            queue,
            target,
            kind,
            first,
            last,
            first_end: end,
            end,
            sent,
            delivered,
            spare,
            is_at_source: true,
            started: now,
        };
        let (number, queue) = (self.flows.insert(flow), &mut self.queues[queue]);
        (*queue.latest.entry(target), self.places[transfer as usize].flow) = (Some(number), number);
        queue.flows.push(number);
        self.sharing.add(number, claims, cap);
        self.ask_for_rates(now, number, |crowd| alone * crowd as f64);
    }

    /// A flow has changed. `life` is how long it lasts among a crowd of so many, in picoseconds.
    #[inline]
    fn ask_for_rates(&mut self, now: Time, flow: u32, life: impl FnOnce(usize) -> f64) {
        if self.share_by > now {
            let crowd = self.sharing.crowd(flow);
            let slack = if crowd > CROWD { SLACK * life(crowd) } else { 0.0 };
            self.share_by = self.share_by.min(now + Picos(slack as u64));
        }
    }

    /// Works out the rates, and adds the queues that need `next` again to `retimed`.
    pub fn share(&mut self, now: Time, retimed: &mut Vec<usize>) {
        self.share_by = Time::NEVER;
        self.sharing.solve();
        for place in 0..self.sharing.solved().len() {
            let number = self.sharing.solved()[place];
            let (rate, Flow { queue, delivered, spare: before, .. }) =
                (self.sharing.rate(number), &self.flows.items[number as usize]);
            let (index, spare) = (*queue, before.map(|_| self.sharing.spare(number)));
            if (rate, spare) != (delivered.rate, *before) {
                self.catch_up(now, index);
                let flow = &mut self.flows.items[number as usize];
                (flow.delivered.rate, flow.spare) = (rate, spare);
                retimed.extend((!std::mem::replace(&mut self.queues[index].is_retimed, true)).then_some(index));
            }
        }
        retimed.iter().for_each(|&queue| self.queues[queue].is_retimed = false);
    }

    /// Sets the pace at which a queue's flows are sent. Says when it next has news, or with `wants_room`, room.
    #[inline]
    pub fn next(&mut self, now: Time, index: usize, wants_room: bool) -> Time {
        if self.queues[index].flows.is_empty() {
            return Time::NEVER;
        }
        self.catch_up(now, index);
        let wants_room = wants_room && !self.has_room(now, index);
        let (queue, flows) = (&mut self.queues[index], &mut self.flows.items);
        if let [only] = queue.flows[..]
            && flows[only as usize].delivered.rate == 0.0
        {
            return Time::NEVER;
        }
        let (mut spare, mut draining) = (0.0, 0.0);
        for flow in queue.flows.iter().map(|&flow| &flows[flow as usize]) {
            if flow.is_at_source { spare += flow.spare.unwrap_or(0.0) } else { draining += flow.delivered.rate }
        }
        // With the buffers full, it gains only the tags of what they deliver.
        let buffered = Progress { bytes: queue.sent.bytes - queue.delivered.bytes, rate: spare - draining };
        let is_full = buffered.bytes >= queue.window.room - ROUNDING;
        let share = if is_full && spare > draining { draining / spare } else { 1.0 };
        let (mut ends, mut next) =
            (Time::NEVER, if is_full { Time::NEVER } else { buffered.reaches(queue.window.room, now, 1.0) });
        (queue.sent.rate, queue.delivered.rate) = (0.0, 0.0);
        for &flow in &queue.flows {
            let Flow { sent, delivered, first_end, end, spare, is_at_source, .. } = &mut flows[flow as usize];
            sent.rate = if *is_at_source { delivered.rate + share * spare.unwrap_or(0.0) } else { 0.0 };
            (queue.sent.rate, queue.delivered.rate) =
                (queue.sent.rate + sent.rate, queue.delivered.rate + delivered.rate);
            ends = ends.min(delivered.reaches(*first_end, now, 1.0));
            if sent.rate > delivered.rate || sent.bytes > delivered.bytes {
                next = next.min(sent.reaches(*end, now, 3.0));
            }
        }
        next = queue.line.front().map_or(next, |&(ahead, _)| queue.sent.reaches(ahead, now, 3.0).min(next));
        // Among many small transfers, room can wait for the next to end.
        let room_by = |share: f64| queue.delivered.reaches(queue.taken - share * queue.window.room, now, 3.0);
        if !queue.unissued.is_empty() || wants_room && room_by(0.9) < ends {
            next = next.min(room_by(1.0));
        }
        let queue = &self.queues[index];
        queue.unissued.iter().map(|&transfer| self.issue_time(queue, transfer)).fold(next.min(ends), Time::min)
    }

    /// Of a transfer that ends sooner than those beside it.
    #[inline]
    fn issue_time(&self, queue: &Queue, transfer: u32) -> Time {
        match self.flows.items.get(self.places[transfer as usize].flow as usize) {
            Some(flow) if flow.first == transfer && queue.flows.len() > 1 => flow.delivered.reaches(
                flow.first_end - queue.window.room * flow.delivered.rate / queue.delivered.rate,
                queue.since,
                0.0,
            ),
            _ => Time::NEVER,
        }
    }

    /// Ends the transfers that are delivered.
    #[inline]
    pub fn drain(&mut self, now: Time, index: usize) {
        self.catch_up(now, index);
        let mut place = 0;
        while let Some(&number) = self.queues[index].flows.get(place) {
            let (flow, queue) = (&mut self.flows.items[number as usize], &mut self.queues[index]);
            if flow.delivered.bytes < flow.first_end - ROUNDING / 4.0 {
                place += 1;
                continue;
            }
            let (ended, age) = (flow.first, (now - flow.started).0 as f64);
            if let Some(unissued) = queue.unissued.iter().position(|&other| other == ended) {
                self.news.push_back(News::Issued(queue.unissued.remove(unissued)));
            }
            self.news.push_back(News::Ends(ended, Picos(0)));
            if let Some(next) = self.places.get(self.places[ended as usize].next as usize) {
                (flow.first, flow.first_end) =
                    (self.places[ended as usize].next, flow.first_end + next.entry.size as f64);
                continue;
            }
            queue.sent.bytes += flow.end - flow.sent.bytes;
            queue.delivered.bytes += flow.end - flow.delivered.bytes;
            queue.ended += flow.end;
            queue.flows.swap_remove(place);
            if queue.flows.is_empty() {
                (queue.sent.bytes, queue.delivered.bytes) = (queue.ended, queue.ended);
            }
            queue.latest.entry(flow.target).take_if(|latest| *latest == number);
            self.ask_for_rates(now, number, |_| age);
            self.sharing.remove(number);
            self.flows.release(number);
        }
        self.settle(now, index);
    }

    /// Ends a round: lets go what is due, and issues what there is room for. What comes later is behind all that.
    #[inline]
    pub fn settle(&mut self, now: Time, index: usize) {
        self.catch_up(now, index);
        while let queue = &mut self.queues[index]
            && let Some((_, transfer)) = queue.line.pop_front_if(|(ahead, _)| *ahead <= queue.sent.bytes + ROUNDING)
        {
            self.let_go(index, transfer);
        }
        for place in 0..self.queues[index].flows.len() {
            let number = self.queues[index].flows[place];
            let flow = &mut self.flows.items[number as usize];
            let (is_at_source, age) =
                (flow.spare.is_none() || flow.sent.bytes < flow.end - ROUNDING / 4.0, now - flow.started);
            if std::mem::replace(&mut flow.is_at_source, is_at_source) != is_at_source {
                self.sharing.set_at_source(number, is_at_source);
                self.ask_for_rates(now, number, |_| age.0 as f64);
            }
        }
        if !self.queues[index].unissued.is_empty() {
            let (has_room, mut unissued) =
                (self.has_room(now, index), std::mem::take(&mut self.queues[index].unissued));
            unissued.retain(|&transfer| {
                let is_issued = has_room || self.issue_time(&self.queues[index], transfer) <= now;
                self.news.extend(is_issued.then_some(News::Issued(transfer)));
                !is_issued
            });
            self.queues[index].unissued = unissued;
        }
        let queue = &mut self.queues[index];
        if queue.flows.is_empty() && queue.taken > 0.0 && queue.delivered.bytes > queue.taken - 0.5 {
            queue.idle = (now, now);
            (queue.taken, queue.ended, queue.sent, queue.delivered) = Default::default();
        }
        queue.settled = queue.taken;
    }
}
