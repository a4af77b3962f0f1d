//! Moves long transfers as a fluid, at the rates that fair sharing gives their sources.
//!
//! A transfer that is many times what its source can have outstanding spends nearly all its time in a steady state. So
//! its cost here does not depend on its size. The transfers of one source take turns, a transaction each, and so move
//! at rates in proportion to the sizes of their transactions.

use std::collections::VecDeque;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use super::claims::{ClaimBuilder, Traffic};
use super::event_queue::EventQueue;
use super::routes::Routes;
use super::sharing::Sharing;
use super::transfer::{Carrier, Context, Notice, Transfer};
use crate::pod::FlowMethod;

/// A transfer with less than this many picoseconds of work left has ended.
const END_TOLERANCE: f64 = 1.0;

/// The transfers of one node that draw on the same tags. A unit of its work is one transaction of each.
#[derive(Default)]
struct Source {
    flows: Vec<Flow>,
    /// The time when the work that the flows have left was last brought up to date, and their rate since then.
    updated: Time,
    rate: f64,
    /// The time when the next flow ends. The source's events at other times are stale.
    due: Time,
    has_new_flows: bool,
    /// How long a new transaction waits behind those that the source has issued, while it writes.
    backlog: Picos,
}

struct Flow {
    transfer: u32,
    /// The transactions that are left.
    work: f64,
}

impl Source {
    fn catch_up(&mut self, now: Time) {
        let done = self.rate * (now - self.updated).0 as f64;
        self.updated = now;
        for flow in &mut self.flows {
            flow.work -= done;
        }
    }
}

pub struct Fluid {
    /// Two sources for each node, of which the second has the copies that are kept apart.
    sources: Vec<Source>,
    sharing: Sharing,
    claims: ClaimBuilder,
    /// The targets of the source whose claims are being worked out.
    targets: Vec<EndpointId>,
    /// The sources whose flows have changed at the present instant.
    changed: Vec<u32>,
    events: EventQueue<u32>,
    notices: VecDeque<Notice>,
}

fn source_of(node: EndpointId, is_apart: bool) -> u32 {
    2 * u32::from(node) + u32::from(is_apart)
}

impl Fluid {
    pub fn new(routes: &Routes) -> Self {
        let sources = 2 * usize::from(routes.nodes());
        Self {
            sources: (0..sources).map(|_| Source::default()).collect(),
            sharing: Sharing::new(sources, ClaimBuilder::solver_links(routes)),
            claims: ClaimBuilder::new(routes),
            targets: Vec::new(),
            changed: Vec::new(),
            events: EventQueue::new(),
            notices: VecDeque::new(),
        }
    }

    fn note_change(&mut self, number: u32) {
        if !std::mem::replace(&mut self.sources[number as usize].has_new_flows, true) {
            self.changed.push(number);
        }
    }

    fn deliver(&mut self, since: Time, number: u32, context: &Context) {
        let transfer = &context.transfers[number];
        let target = source_of(context.symmetry.nodes.representative(transfer.trip.to), false);
        let target_is_sending = self.sources[target as usize].backlog > Picos(0);
        let wait = context.costs[transfer.cost_entry].path.response_wait;
        self.notices.push_back(Notice::Issued { transfer: number });
        self.notices.push_back(Notice::Delivered {
            transfer: number,
            since,
            response_wait: if target_is_sending { wait } else { Picos(0) },
        });
    }

    /// Tells the solver what a source's flows now need.
    fn claim(&mut self, number: u32, context: &Context) {
        let source = &mut self.sources[number as usize];
        source.has_new_flows = false;
        source.backlog = Picos(0);
        let transfers = source.flows.iter().map(|flow| &context.transfers[flow.transfer]);
        self.targets.clear();
        self.targets.extend(transfers.clone().map(|transfer| transfer.trip.to));
        self.targets.sort_unstable();
        self.targets.dedup();
        let peers = self.targets.len();
        let trips = source.flows.len();
        let mut max_rate = f64::INFINITY;
        for Transfer { trip, cost_entry, is_apart, .. } in transfers.clone() {
            let entry = &context.costs[*cost_entry];
            let weight = entry.path.transaction as f32;
            let traffic = Traffic { trip, entry, weight, is_apart: *is_apart, peers, trips };
            self.claims.add(context.routes, traffic, context.memory_cost);
            if let Some(limit) = entry.path.pair_limit {
                let is_same_pair = |other: &&Transfer| other.trip.to == trip.to && other.trip.reads == trip.reads;
                let bytes = weight * transfers.clone().filter(is_same_pair).count() as f32;
                max_rate = max_rate.min(trip.route.ports as f64 / f64::from(limit.cost * bytes));
            }
            if !trip.reads {
                let window_time = (entry.path.window * f64::from(entry.path.links)) as u64;
                source.backlog = Picos(window_time.saturating_sub(entry.path.tag_time.0).max(1));
            }
        }
        let claims = self.claims.finish((number / 2) as EndpointId, context.symmetry);
        self.sharing.set(number, claims, max_rate);
    }
}

impl Carrier for Fluid {
    fn add(&mut self, now: Time, number: u32, context: &Context) {
        let transfer = &context.transfers[number];
        let entry = &context.costs[transfer.cost_entry];
        let index = source_of(transfer.trip.from, transfer.is_apart);
        let source = &mut self.sources[index as usize];
        if !entry.is_data() || transfer.size == 0 {
            let since = if source.flows.is_empty() { now } else { now + source.backlog };
            self.deliver(since, number, context);
            return;
        }
        source.catch_up(now);
        source.flows.push(Flow { transfer: number, work: transfer.size as f64 / entry.path.transaction as f64 });
        self.note_change(index);
    }

    fn issue(&mut self, _now: Time, _node: EndpointId, _context: &Context) {}

    #[inline]
    fn next_deadline(&self) -> Time {
        self.events.next_deadline()
    }

    fn step(&mut self, now: Time, context: &Context) -> bool {
        let Some(index) = self.events.pop_at(now) else { return false };
        let source = &mut self.sources[index as usize];
        if source.due != now {
            return true;
        }
        source.due = Time::NEVER;
        source.catch_up(now);
        // Rounding must not keep the flow that this event is for from ending.
        let least_work = source.flows.iter().map(|flow| flow.work).fold(f64::INFINITY, f64::min);
        let max_work = least_work.max(0.0) + END_TOLERANCE * source.rate;
        let backlog = if source.flows.iter().any(|flow| flow.work > max_work) { source.backlog } else { Picos(0) };
        let mut flows = std::mem::take(&mut source.flows);
        for flow in flows.extract_if(.., |flow| flow.work <= max_work) {
            let transfer = &context.transfers[flow.transfer];
            // A short transfer is issued at once, and then waits behind what the longer ones have issued.
            let is_short = (transfer.size as f64) < context.costs[transfer.cost_entry].path.window;
            self.deliver(if is_short { now + backlog } else { now }, flow.transfer, context);
        }
        self.sources[index as usize].flows = flows;
        self.note_change(index);
        true
    }

    fn settle(&mut self, now: Time, context: &Context) {
        if self.changed.is_empty() {
            return;
        }
        let mut changed = std::mem::take(&mut self.changed);
        for &number in &changed {
            self.claim(number, context);
        }
        self.sharing.solve(&mut changed);
        for number in changed.drain(..) {
            let source = &mut self.sources[number as usize];
            source.catch_up(now);
            let Some(work) = source.flows.iter().map(|flow| flow.work).reduce(f64::min) else {
                source.rate = 0.0;
                continue;
            };
            source.rate = self.sharing.rate(number);
            let due = now + Picos((work / source.rate).round().max(1.0) as u64);
            if due != source.due {
                source.due = due;
                self.events.push(due, 0, number);
            }
        }
        self.changed = changed;
    }

    #[inline]
    fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    fn method(&self) -> FlowMethod {
        FlowMethod::Fluid
    }
}
